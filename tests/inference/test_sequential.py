"""A default test stops simulating once its answer is clear, and that changes no verdict."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.inference import sequential
from thetahat.inference.test_result import simulated

X = np.linspace(-1, 1, 24)
COUNTS = {"x": X, "y": np.random.default_rng(1).poisson(np.exp(2 + 0.5 * X))}


@pytest.fixture
def nothing_is_quick(monkeypatch):
    monkeypatch.setattr(sequential, "_QUICK", 3000)


def test_stopped_pvalues_are_valid_and_small_ones_are_those_of_all_the_replicates():
    draws = np.random.default_rng(0).exponential(100, size=(3000, 200))
    stopped = [simulated("", "", row[0], 1, row[1:], (), 199) for row in draws]
    pvalues = np.array([test.pvalue for test in stopped])
    full = (draws >= draws[:, :1]).mean(axis=1)
    assert pvalues[full <= 0.05] == pytest.approx(full[full <= 0.05])
    assert (pvalues[full > 0.05] > 0.05).all()
    for level in (0.1, 0.25, 0.5):
        assert np.mean(pvalues <= level) == pytest.approx(level, abs=3 * np.sqrt(level / 3000))
    assert np.mean([test.reps for test in stopped]) < 45  # h·(1 + log(200/h)) is 40


def test_a_mean_is_simulated_for_longer_near_a_usual_level():
    drawn = [stats.chi2.ppf((np.arange(400) + 0.5) / 400, 1)]
    assert [sequential.mean_suffices(stats.chi2.isf(p, 1), 1, drawn) for p in (0.025, 0.045)] == [True, False]
    assert not sequential.mean_suffices(stats.chi2.isf(0.025, 1), 1, [drawn[0][::4]])


def test_bartletts_correction_is_left_out_or_cut_short_unless_replicates_are_asked_for(nothing_is_quick):
    fit = th.fit("y ~ poisson(exp(a + b*x + c*x^2))", COUNTS)
    far, near, null = (f"b = {fit.estimate['b'] - z * fit.se['b']}" for z in (5, 2.25, 0.5))
    assert [(test.method, test.reps) for test in map(fit.test, (far, null))] == [("chi2", 0)] * 2
    assert (fit.test(far, reps=300).method, fit.test(near, reps=900).reps) == ("bartlett", 900)
    short = fit.test(near)
    assert short.method == "bartlett"
    assert 200 <= short.reps < 900
    assert 0.01 < short.pvalue < 0.05


def test_a_null_on_a_bound_stops_early_unless_simulation_is_asked_for(nothing_is_quick):
    fit = th.fit("y ~ poisson(exp(a + b*x)); b >= 0", COUNTS)
    assert (fit.test("b = 0").method, fit.test("b = 0").reps) == ("chernoff", 0)
    assert fit.test("b = 0", method="simulation").reps == 999
    bound = fit.estimate["b"] - 0.5 * fit.se["b"]
    test = th.fit(f"y ~ poisson(exp(a + b*x)); b >= {bound}", COUNTS).test(f"b = {bound}")
    assert test.method == "simulation"
    assert test.reps < 300
    assert test.pvalue == pytest.approx(stats.norm.sf(0.5), rel=0.35)


def test_goodness_stops_early_for_a_family_that_fits(nothing_is_quick):
    fit = th.fit("y ~ normal(m, s)", np.random.default_rng(0).normal(size=40))
    short, full = fit.goodness(), fit.goodness(reps=999)
    assert short.reps < 500 < full.reps
    assert short.pvalue == pytest.approx(full.pvalue, rel=0.35)
