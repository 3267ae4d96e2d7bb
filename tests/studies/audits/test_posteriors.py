"""Posterior means and credible intervals of replicates, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th


def test_conjugate_posterior_is_exact():
    estimators = {"mean": "posterior_mean", "count": np.sum}
    found = th.audit("y ~ bernoulli(p); p ~ beta(2, 3)", {"p": 0.2}, 8, estimators, ["credible"], reps=50)
    count = found.estimates("p", "count")
    exact = stats.beta(2 + count, 11 - count)
    np.testing.assert_allclose(found.estimates("p", "mean"), exact.mean())
    np.testing.assert_allclose(found.pulls("p", "mean"), (exact.mean() - 0.2) / exact.std())
    assert found.intervals[0]["width"] == pytest.approx(np.mean(exact.ppf(0.975) - exact.ppf(0.025)))


def test_importance_sampled_posterior_agrees_with_quadrature():
    grid = np.linspace(0.005, 15, 3000)

    def weights(y):
        density = grid ** len(y) * np.exp(-grid * y.sum() - np.log(grid) ** 2 / 2) / grid
        return density / density.sum()

    estimators = {"mean": "posterior_mean", "exact": lambda y: weights(y) @ grid}
    intervals = {"credible": "credible", "quad": lambda y: np.interp([0.025, 0.975], weights(y).cumsum(), grid)}
    found = th.audit("y ~ exponential(r); r ~ lognormal(0, 1)", {"r": 1}, 5, estimators, intervals, reps=50)
    ratios = found.estimates("r", "mean") / found.estimates("r", "exact")
    assert np.abs(ratios - 1).max() < 0.02
    assert ratios.mean() == pytest.approx(1, abs=0.002)
    assert found.intervals[0]["width"] == pytest.approx(found.intervals[1]["width"], rel=0.02)


def test_posterior_with_its_mode_on_an_edge():
    estimators = {"mean": "posterior_mean", "exact": lambda y: 12 / 11 * y.max()}
    found = th.audit("y ~ uniform(0, t); t ~ pareto(2, 0.01)", {"t": 1}, 10, estimators, reps=30)
    np.testing.assert_allclose(found.estimates("t", "mean"), found.estimates("t", "exact"), rtol=0.02)
