"""Candidate frequencies for waves that are known."""

import numpy as np

from thetahat.estimate.starts.frequencies import likely_frequencies


def test_many_candidates_lie_in_the_main_lobe_despite_a_trend_and_uneven_times():
    rng = np.random.default_rng(0)
    time = 1e6 + rng.uniform(0, 100, 400)
    candidates = likely_frequencies(time, np.sin(2.5 * time) + 0.3 * time, 1000, rng)
    assert np.mean(np.abs(candidates - 2.5) < np.pi / 100) > 0.3


def test_without_a_signal_the_candidates_reach_nyquists_frequency():
    candidates = likely_frequencies(np.arange(0, 50, 0.5), None, 1000, np.random.default_rng(0))
    assert 0 < candidates.min() < 2 * np.pi / 50
    assert 0.9 * 2 * np.pi < candidates.max() <= 2 * np.pi
