"""Candidate frequencies for waves that are known."""

import numpy as np
import pytest

import thetahat as th
from thetahat.estimate.starts.frequencies import FrequencyBand, band_beyond, likely_frequencies, periodogram, usual_band


def test_many_candidates_lie_in_the_main_lobe_despite_a_trend_and_uneven_times():
    rng = np.random.default_rng(0)
    time = 1e6 + rng.uniform(0, 100, 400)
    candidates, _ = likely_frequencies(time, [np.sin(2.5 * time) + 0.3 * time], usual_band(time), 1000, rng)
    assert np.mean(np.abs(candidates - 2.5) < np.pi / 100) > 0.3


def test_without_a_signal_the_candidates_reach_nyquists_frequency():
    time = np.arange(0, 50, 0.5)
    candidates, _ = likely_frequencies(time, [], usual_band(time), 1000, np.random.default_rng(0))
    assert 0 < candidates.min() < 2 * np.pi / 50
    assert 0.9 * 2 * np.pi < candidates.max() <= 2 * np.pi


def test_only_uneven_times_tell_frequencies_above_nyquists():
    assert band_beyond(np.arange(50) / 3) is None
    assert band_beyond(np.array([0.0, 1, 4, 7, 10, 14])) == pytest.approx((np.pi / 3, np.pi))
    assert band_beyond(np.random.default_rng(0).uniform(0, 50, 50)).high > 20 * np.pi


def test_the_periodogram_is_the_share_that_least_squares_explains():
    rng = np.random.default_rng(0)
    time = np.append(0, rng.integers(1, 400, 15)) / 4  # on the periodogram's own grid, so that nothing is rounded
    noise = rng.normal(size=16)
    signal = noise - np.polyval(np.polyfit(time, noise, 1), time)
    frequencies, power = periodogram(time, signal, FrequencyBand(0.2, np.pi))
    for frequency, share in zip(frequencies[::20], power[::20], strict=True):
        basis = np.column_stack([np.ones(16), np.sin(frequency * time), np.cos(frequency * time)])
        assert share == pytest.approx(1 - np.linalg.lstsq(basis, signal)[1][0] / (signal @ signal), abs=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_a_product_of_a_long_wave_and_one_shorter_than_the_gaps(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 100, 90)
    y = 3 + 2 * np.sin(0.7 * x + 1) * np.sin(9.3 * x - 0.4) + rng.normal(0, 0.1, 90)
    fit = th.fit("y ~ normal(b + a*sin(v*x + p)*sin(w*x + q), s)", {"x": x, "y": y})
    assert sorted(abs(fit.estimate[name]) for name in "vw") == pytest.approx([0.7, 9.3], abs=0.01)
