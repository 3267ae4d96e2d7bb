import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th
from thetahat.predict.views.empirical import Recorded, estimate_steps, sample_histogram, turnbull
from thetahat.predict.views.marginal import marginal_of
from thetahat.predict.views.regression import RegressionView

RNG = np.random.default_rng(0)
TIMES, SEEN = RNG.integers(2, 30, 80).astype(float), RNG.random(80) < 0.7
CENSORED = Recorded(TIMES, np.where(SEEN, TIMES, np.inf), SEEN, np.ones(80))


def test_turnbull_is_kaplan_meier_under_right_censoring():
    expected = estimate_steps(CENSORED).after
    assert_allclose(turnbull(CENSORED).after[: len(expected)], expected, atol=1e-5)


def test_turnbull_is_isotonic_regression_on_current_status():
    times = np.sort(RNG.random(30))
    failed = RNG.random(30) < times
    steps = turnbull(
        Recorded(np.where(failed, -np.inf, times), np.where(failed, times, np.inf), times < 0, np.ones(30))
    )
    found = np.append(0, steps.after)[np.searchsorted(steps.stop, times, side="right")]
    assert_allclose(found, optimize.isotonic_regression(failed).x, atol=2e-3)


def test_a_histogram_of_rounded_values_has_no_comb():
    bars = sample_histogram(np.repeat(np.arange(21.0), 50), np.ones(1050))
    assert bars.heights @ np.diff(bars.edges) == pytest.approx(1)
    assert np.ptp(bars.heights[:-1]) < 1e-12


def test_residuals_of_counts_are_standard_normal():
    x = RNG.random(2000)
    fit = th.fit("y ~ poisson(exp(a + b*x))", {"x": x, "y": RNG.poisson(np.exp(x - 1))})
    assert stats.kstest(RegressionView(fit.optimum, fit.dataset, 0, 0).residuals[1], "norm").pvalue > 0.01


def test_the_band_of_return_levels_is_the_profile_interval():
    fit = th.fit("gev", stats.genextreme(-0.1).rvs(60, random_state=1))
    found = marginal_of(fit.optimum, 0).quantiles(np.array([0.5, 0.99, 0.999]), 0.95)
    assert_allclose(np.array(found.band)[:, 1], tuple(fit.interval("quantile(y, 0.99)", method="profile")), 0.005)
