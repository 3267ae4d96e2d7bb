import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th
from thetahat.predict.views.empirical import (
    Recorded,
    estimate_steps,
    needs_log_scale,
    order_statistic_band,
    sample_histogram,
    turnbull,
)
from thetahat.predict.views.marginal import marginal_of
from thetahat.predict.views.plot_data import shared_histograms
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


@pytest.mark.parametrize(
    ("values", "logged"), [([1, 2, 3, 1000], True), ([0, 1, 2, 3, 1000], False), ([1, 2, 3, 40], False), ([], False)]
)
def test_only_positive_and_very_skewed_values_need_a_log_scale(values, logged):
    assert needs_log_scale(np.array(values, dtype=float)) == logged


def test_the_band_of_the_largest_of_ten_is_a_root():
    assert_allclose(np.ravel(order_statistic_band(np.array([0.95]), 10, 0.9)), np.array([0.05, 0.95]) ** 0.1)


def test_shared_histograms_count_what_they_leave_out():
    found = shared_histograms({"wild": np.r_[np.arange(99.0), 1e6, np.nan], "failed": np.array([np.nan])}, [0.0])
    assert list(found) == ["wild"]
    assert found["wild"].hidden == 1
    assert found["wild"].heights @ np.diff(found["wild"].edges) == pytest.approx(0.99)


@pytest.mark.parametrize("family", ["normal", "lognormal", "logistic", "loglogistic", "weibull", "gumbel"])
def test_a_family_is_straight_on_its_paper(family):
    fit = th.fit(family, stats.gamma(4).rvs(40, random_state=0))
    view = marginal_of(fit.optimum, 0)
    values = view.quantile(view.paper.back(np.linspace(-2, 2, 5)))
    assert_allclose(np.diff(np.log(values) if view.paper.logged else values, 2), 0, atol=1e-8)
