"""r* under right censoring."""

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.estimate.refit import refit
from thetahat.inference.batch import batch_intervals

WEIBULL = "censored(t, failed) ~ weibull(k, s)"


def test_few_failures_among_staggered_units_miss_each_tail_alike():
    rng = np.random.default_rng(0)
    lives, limits = 100 * rng.weibull(2, (1500, 40)), rng.uniform(0, 72, (1500, 40))
    times, failed = np.minimum(lives, limits), 1.0 * (lives < limits)
    fit = th.fit(WEIBULL, {"t": times[0], "failed": failed[0]})
    kept = failed.sum(axis=1) >= 2
    rows = Rows(40, {"t": times[kept], "failed": failed[kept]})
    estimates = refit(fit.optimum.likelihood.on(rows), fit.optimum.theta)
    low, high = batch_intervals(estimates, [fit.target("k")]).ends[:, 0].T
    assert (np.mean(low > 2), np.mean(high < 2)) == pytest.approx((0.025, 0.025), abs=0.012)


@pytest.mark.parametrize("survivors", [1000, 6000])
def test_rare_failures_before_a_fixed_time_get_their_conditional_interval(survivors):
    """Given their number, each -k·log(t) is a standard exponential."""
    failures = np.array([0.3, 0.55, 0.7, 0.8, 0.95])
    times = np.r_[failures, np.ones(survivors)]
    exact = stats.gamma.ppf([0.025, 0.975], 5) / -np.log(failures).sum()
    assert tuple(th.fit(WEIBULL, {"t": times, "failed": times < 1}).interval("k")) == pytest.approx(exact, rel=0.01)


def test_rare_failures_get_the_mid_p_interval_of_their_rate():
    def mid_p(mean, tail):
        return stats.poisson.sf(4, mean) + stats.poisson.pmf(4, mean) / 2 - tail

    times = np.random.default_rng(0).uniform(0, 1, 400)
    fit = th.fit("censored(t, failed) ~ exponential(r)", {"t": times, "failed": np.arange(400) < 4})
    exact = [optimize.brentq(mid_p, 0.01, 30, args=(tail,)) / times.sum() for tail in (0.025, 0.975)]
    assert tuple(fit.interval("r")) == pytest.approx(exact, abs=0.015 * np.ptp(exact))


def test_censored_weights_are_repeats():
    table = {"t": np.array([2.0, 3, 4, 5, 7, 9]), "failed": np.array([1, 0, 1, 0, 1, 0])}
    weights = np.array([1, 9, 2, 3, 2, 5])
    repeated = th.fit(WEIBULL, {name: values.repeat(weights) for name, values in table.items()})
    weighted = th.fit(WEIBULL, table | {"w": weights}, weights="w")
    assert tuple(weighted.interval("k")) == pytest.approx(tuple(repeated.interval("k")), rel=1e-4)


@pytest.mark.parametrize("target", ["k", "s"])
def test_what_late_entry_leaves_open_reaches_zero(target):
    """As the shape and the scale go to 0, the lives tend to a Pareto distribution that starts at each entry."""
    entry = np.linspace(10, 80, 8)
    times = entry * np.array([3, 1.2, 2.4, 1.1, 1.6, 1.3, 2, 1.05])
    fit = th.fit("t ~ truncated(weibull(k, s), entry, inf)", {"t": times, "entry": entry})
    limiting = stats.pareto.logpdf(times, 1 / np.log(times / entry).mean(), scale=entry).sum()
    assert 2 * (fit.loglik - limiting) < stats.chi2.ppf(0.95, 1)
    assert fit.interval(target, method="profile").low == 0
