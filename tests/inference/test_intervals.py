import math

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.estimate.estimates import Estimates
from thetahat.inference.batch import batch_intervals

Z = stats.norm.ppf(0.975)
TAILS = np.array([0.025, 0.975])
X = np.linspace(0, 5, 12)
LINE = {"x": X, "y": 1 + 2 * X + np.random.default_rng(0).normal(size=12)}
FLOODS = stats.genextreme.rvs(-0.1, 10, 2, size=50, random_state=1)


def rng(seed=0):
    return np.random.default_rng(seed)


def close(interval, exact, share):
    return np.abs(np.array([*interval]) - exact).max() <= share * (exact[1] - exact[0])


def test_normal_mean_and_sd_get_the_t_and_chi_squared_intervals():
    y = rng().normal(size=4)
    fit = th.fit("y ~ normal(m, s)", y)
    assert close(fit.interval("m"), stats.t.interval(0.95, 3, y.mean(), stats.sem(y)), 1e-4)
    sd = np.sqrt(4 * y.var() / stats.chi2.isf(TAILS, 3))
    assert close(fit.interval("s"), sd, 1e-4)
    assert close(fit.interval("1/s^2"), sd[::-1] ** -2, 1e-4)


def test_regression_gets_t_intervals_on_any_linear_expression():
    fit, line = th.fit("y ~ normal(a + b*x, s)", LINE), stats.linregress(X, LINE["y"])
    assert close(fit.interval("b", 0.9), stats.t.interval(0.9, 10, line.slope, line.stderr), 1e-4)
    assert close(fit.interval("mean(y, x=0)"), stats.t.interval(0.95, 10, line.intercept, line.intercept_stderr), 1e-4)


def test_normal_quantile_matches_the_noncentral_t():
    y = rng().normal(size=8)
    exact = y.mean() + stats.sem(y) * stats.nct.ppf(TAILS, 7, stats.norm.ppf(0.9) * 8**0.5)
    assert close(th.fit("normal", y).interval("quantile(y, 0.9)"), exact, 0.03)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_exponential_rate_matches_the_gamma_pivot(unit):
    y = unit * rng().exponential(size=5)
    found = th.fit("exponential", y).interval("rate")
    assert (found.method, found.detail) == ("calibrated", "r*")
    assert close(found, stats.gamma.ppf(TAILS, 5) / y.sum(), 0.005)


@pytest.mark.parametrize("n", [3, 8])
def test_weibull_shape_and_gumbel_scale_get_the_interval_of_their_pivot(n):
    logs = np.log(rng(1).exponential(size=(30_000, n)))
    logs, ratios = logs - logs.mean(axis=1, keepdims=True), np.ones((30_000, 1))
    for _ in range(20):
        ratios = np.sqrt(ratios / (special.softmax(ratios * logs, axis=1) * logs).sum(axis=1, keepdims=True))
    for seed in range(3):
        y = 1e4 * rng(seed).weibull(2, n)
        fit = th.fit("weibull", y)
        exact = fit.estimate["shape"] / np.quantile(ratios, TAILS[::-1])
        assert close(fit.interval("shape"), exact, 0.012)
        assert close(1 / np.array(th.fit("gumbel", -np.log(y)).interval("scale"))[::-1], exact, 0.012)


def test_the_pivot_counts_weights():
    weighted = th.fit("y ~ weibull(k, s)", {"y": [1.0, 2, 4, 9], "w": [3, 1, 2, 0]}, weights="w").interval("k")
    assert close(weighted, th.fit("weibull", [1.0, 1, 1, 2, 4, 4]).interval("shape"), 1e-4)


@pytest.mark.parametrize("seed", range(2))
def test_r_star_matches_the_exact_conditional_interval_of_a_weibull_shape(seed):
    y = rng(seed).weibull(2, 8)
    shape, logs = np.linspace(1e-3, 30, 30_000), np.log(y) - np.log(y).mean()
    density = 6 * np.log(shape) - 8 * special.logsumexp(shape[:, None] * logs, axis=1)  # Lawless 1972
    cdf = integrate.cumulative_trapezoid(np.exp(density - density.max()), shape, initial=0)
    fit = th.fit("y ~ weibull(shape, scale*x)", {"y": y, "x": np.ones(8)})  # a covariate rules out the pivot
    assert close(fit.interval("shape"), np.interp(TAILS, cdf / cdf[-1], shape), 0.01)


def test_a_test_stopped_at_a_failure_gets_its_exact_interval():
    lives = np.sort(rng().exponential(size=200))
    t, seen = np.minimum(lives, lives[5]), lives <= lives[5]
    fit = th.fit("censored(t, seen) ~ exponential(r)", {"t": t, "seen": seen})
    assert close(fit.interval("r"), stats.gamma.ppf(TAILS, 6) / t.sum(), 0.005)


@pytest.mark.parametrize("family", ["poisson(m)", "truncated(poisson(m), 0, 1000)"])
def test_counts_get_the_mid_p_interval(family):
    def mid_p(mean, tail):
        return stats.poisson.sf(7, 5 * mean) + stats.poisson.pmf(7, 5 * mean) / 2 - tail

    exact = [optimize.brentq(mid_p, 0.01, 10, args=(tail,)) for tail in TAILS]
    assert close(th.fit(f"y ~ {family}", [0, 1, 1, 2, 3]).interval("m"), exact, 0.01)


def test_no_events_give_a_one_sided_mid_p_interval():
    found = th.fit("k ~ binomial(n, p)", {"k": [0, 0], "n": [10, 20]}).interval("p")
    assert [*found] == pytest.approx([0, 1 - 0.05 ** (1 / 30)], rel=1e-4)


def test_weights_are_repeats():
    y, w = np.array([0.5, 1.0, 2.5, 4.0]), np.array([2, 3, 1, 2])
    weighted = th.fit("y ~ gamma(k, r)", {"y": y, "w": w}, weights="w")
    assert [*weighted.interval("k")] == pytest.approx([*th.fit("y ~ gamma(k, r)", y.repeat(w)).interval("k")], rel=1e-4)


def test_angles_may_be_given_on_any_turn():
    y = rng().vonmises(3, 2, 12)
    one, other = (th.fit("von_mises", angles).interval("kappa") for angles in (y, y % (2 * np.pi)))
    assert [*one] == pytest.approx([*other], rel=1e-3)


def test_profile_of_a_return_level_drops_by_the_chi_squared_cut_off():
    fit = th.fit("y ~ gev(loc, scale, shape); z100 = quantile(y, 0.99)", FLOODS)

    def deviance(point, level):
        law = stats.genextreme(-point[1], 0, point[0])
        return 2 * (fit.loglik - law.logpdf(FLOODS - level + law.ppf(0.99)).sum())

    for end in fit.interval("z100", method="profile"):
        best = optimize.minimize(deviance, [2, 0.1], args=(end,), method="Nelder-Mead", options={"xatol": 1e-3})
        assert best.fun == pytest.approx(Z**2, abs=2e-3)


def test_the_default_is_calibrated_below_40_informative_rows_per_parameter():
    y = rng().gamma(3, size=80)
    assert [th.fit("gamma", y[:n]).interval("shape").method for n in (79, 80)] == ["calibrated", "profile"]
    assert th.fit("gamma", y).interval("shape", method="calibrated").method == "calibrated"
    assert th.fit("bernoulli", np.arange(1000) < 5).interval("p").method == "calibrated"
    assert "profile intervals" in repr(th.fit("normal", rng().normal(size=100)))


@pytest.mark.parametrize("method", ["auto", "wald", "profile", "sandwich", "bootstrap"])
def test_a_one_sided_limit_is_an_end_of_the_interval_with_twice_the_tail(method):
    fit = th.fit("gamma", rng().gamma(3, size=15))
    options = {"method": method, "reps": 200 if method == "bootstrap" else None}
    low, high = fit.interval("mean(y)", 0.9, **options)
    assert [*fit.interval("mean(y)", side="lower", **options)] == pytest.approx([low, math.inf], rel=1e-3)
    assert [*fit.interval("mean(y)", side="upper", **options)] == pytest.approx([-math.inf, high], rel=1e-3)


def test_the_end_of_a_uniform_gets_the_exact_interval():
    y = rng().uniform(0, 5, 10)
    fit = th.fit("y ~ uniform(0, t)", y)
    found = fit.interval("t")
    assert found.low == pytest.approx(y.max())
    assert close(found, [y.max(), y.max() / 0.05**0.1], 0.08)
    assert (found.detail, found.reps) == ("simulation", 2000)
    assert fit.interval("t", method="bootstrap").method == "calibrated"


def test_a_large_sample_on_an_edge_uses_the_limiting_distribution():
    y = rng().uniform(0, 5, 50_000)
    assert close(th.fit("y ~ uniform(0, t)", y).interval("t"), [y.max(), y.max() / 0.05 ** (1 / len(y))], 0.01)


def test_pareto_matches_its_pivots():
    y = 3 * (1 + rng().pareto(2, 12))
    fit, total = th.fit("pareto", y), np.log(y / y.min()).sum()
    assert close(fit.interval("shape"), stats.gamma.ppf(TAILS, 11) / total, 0.05)
    lowest = y.min() * np.exp(-stats.f.ppf(0.95, 2, 22) * total / (12 * 11))
    assert close(fit.interval("scale"), [lowest, y.min()], 0.08)


def test_laplace_scale_matches_its_simulated_pivot():
    y, drawn = rng().laplace(size=9), rng(1).laplace(size=(100_000, 9))
    pivot = np.abs(drawn - np.median(drawn, axis=1, keepdims=True)).mean(axis=1)
    exact = np.abs(y - np.median(y)).mean() / np.quantile(pivot, TAILS[::-1])
    assert close(th.fit("laplace", y).interval("scale"), exact, 0.08)


def test_a_steep_gev_is_simulated_and_keeps_the_replicates_that_reach_a_shape_of_minus_one():
    fit = th.fit("gev", stats.genextreme.rvs(0.7, size=60, random_state=1))
    found = fit.interval("shape", reps=100)
    assert found.detail == "simulation"
    assert found.low < -0.7 < found.high
    assert found.failed <= 2


def test_replicates_without_a_maximum_are_reported():
    y = np.sort(stats.genextreme.rvs(0.7, size=60, random_state=1))
    # With the largest value censored the likelihood is finite below a shape of -1, so refits are not kept from it.
    fit = th.fit("censored(y, seen) ~ gev(loc, scale, k)", {"y": y, "seen": np.arange(60) < 59})
    found = fit.interval("k", reps=100)
    assert f"{found.failed} of 100" in found.findings[-1].message


def test_profiles_stop_at_a_shape_of_minus_one_and_say_so():
    y = stats.genextreme.rvs(0.9, 10, 2, size=30, random_state=3)
    fit = th.fit("gev", y)
    shape, scale = (fit.interval(name, method="profile") for name in ("shape", "scale"))
    assert shape.low == pytest.approx(-1)
    assert shape.ok
    assert "unbounded" in [finding.kind for finding in scale.findings]
    # At that shape the GEV is an exponential that runs down from the largest value.
    loglik = stats.expon.logpdf(y.max() - y, scale=scale.high).sum()
    assert 2 * (fit.loglik - loglik) == pytest.approx(Z**2, abs=0.01)


def test_intervals_end_at_bounds_and_limits():
    bounded = th.fit("y ~ normal(a - b*x, s); b > 0", LINE).interval("b")
    assert bounded.low == 0 < bounded.high < math.inf
    limit = th.fit("student_t", rng().uniform(size=130)).interval("df")
    assert 2 < limit.low < limit.high == math.inf


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_a_ridge_is_open_but_what_it_determines_is_not():
    fit, line = th.fit("y ~ normal(a + (b + c)*x, s)", LINE), stats.linregress(X, LINE["y"])
    assert [*fit.interval("b")] == [-math.inf, math.inf]
    assert close(fit.interval("b + c"), stats.t.interval(0.95, 10, line.slope, line.stderr), 1e-3)


def test_parameters_that_diverge_together_get_finite_inner_ends():
    y = 10 - rng(3).gamma(2, size=80)
    fit = th.fit("y ~ shifted(weibull(k, s), start); k > 1", y)
    low, high = fit.interval("start", method="profile")
    assert low == -math.inf < high < y.min()
    held = th.fit("y ~ weibull(k, s)", y - high)
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(Z**2, abs=0.02)


def test_an_unknown_end_has_a_finding():
    fit = th.fit("y ~ uniform(0, t)", rng().uniform(size=10))
    with pytest.warns(th.FitWarning, match="no standard error"):
        found = fit.interval("t", method="wald")
    assert math.isnan(found.low)
    assert not found.ok


def test_a_prior_gives_the_profile_of_the_posterior_and_calibration_undoes_it():
    y = rng().normal(1, 1, 6)
    fit = th.fit("y ~ normal(m, 1); m ~ normal(0, 1)", y)
    assert close(fit.interval("m"), stats.norm.interval(0.95, y.sum() / 7, 7**-0.5), 1e-4)
    assert close(fit.interval("m", method="calibrated"), stats.norm.interval(0.95, y.mean(), 6**-0.5), 0.05)


def test_a_balanced_random_intercept_gets_the_t_interval_of_its_group_means():
    y = (2 * rng().normal(size=(6, 1)) + rng(1).normal(size=(6, 4))).ravel()
    fit = th.fit("y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", {"y": y, "g": np.arange(24) // 4})
    means = y.reshape(6, 4).mean(axis=1)
    assert close(fit.interval("m"), stats.t.interval(0.95, 5, y.mean(), stats.sem(means)), 0.04)
    assert fit.to_dict(intervals=False)["latent"].keys() == {f"u[{g}]" for g in range(6)}
    with pytest.raises(th.ModelError, match="latent"):
        fit.interval("u[1]")


@pytest.mark.parametrize("method", ["auto", "profile", "wald", "sandwich"])
def test_a_batch_gives_each_data_set_its_own_fit_s_interval(method):
    y, weights = rng().gamma(2, size=(3, 12)), 1.0 * (np.arange(12) < np.array([[12], [9], [7]]))
    fits = [th.fit("gamma", values[used > 0]) for values, used in zip(y, weights, strict=True)]
    theta, rows = np.array([fit.optimum.theta for fit in fits]), Rows(12, {"y": y}, weights)
    found = batch_intervals(
        Estimates(fits[0].optimum.likelihood.on(rows), theta, np.arange(len(theta))),
        [fits[0].target("mean(y)")],
        method=method,
    )
    assert found.ends[:, 0] == pytest.approx(
        np.array([[*f.interval("mean(y)", method=method)] for f in fits]), rel=1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "probability"),
        ({"method": "profle"}, "Did you mean profile"),
        ({"side": "left"}, "no side"),
        ({"method": "wald", "reps": 100}, "no meaning"),
        ({"method": "bootstrap", "reps": 2.5}, "whole number"),
        ({"method": "bootstrap", "resample": "cluster"}, "needs the column"),
        ({"method": "bootstrap", "cluster": "site"}, "no column site"),
        ({"seed": -1}, "seed"),
        ({"target": "b*x"}, "varies with x"),
    ],
)
def test_bad_requests_are_explained(options, message):
    with pytest.raises(th.Error, match=message):
        th.fit("y ~ normal(a + b*x, s)", LINE).interval(**{"target": "b"} | options)


def test_an_infinite_estimate_gets_an_accurate_inner_end():
    y = np.abs(rng().normal(size=30)) ** 1.3
    fit = th.fit("y ~ skew_normal(loc, scale, shape)", y)
    low, high = fit.interval("shape", method="profile")
    best = optimize.minimize(lambda at: -stats.skewnorm.logpdf(y, low, *at).sum(), [0, 1], method="Nelder-Mead")
    assert high == math.inf
    assert 2 * (fit.loglik + best.fun) == pytest.approx(Z**2, abs=0.01)


def test_an_end_is_found_where_the_profile_lies_at_a_limit_of_the_family():
    """As q grows, the generalised gamma becomes the power law (t/exp(mu))^s below exp(mu)."""
    rng = np.random.default_rng(2)
    life, limit = rng.weibull(1.5, 100), rng.uniform(0, 1.5, 100)
    t, failed = np.minimum(life, limit), life < limit
    fit = th.fit("censored(t, failed) ~ generalized_gamma(mu, sigma, q)", {"t": t, "failed": failed})
    end = fit.interval("mu", 0.975, "profile", "upper").high
    s = np.linspace(0.5, 3, 2000)[:, None]
    log_cdf = s * (np.log(t) - end)
    highest = np.where(failed, np.log(s / t) + log_cdf, np.log1p(-np.exp(log_cdf))).sum(axis=1).max()
    assert 2 * (fit.loglik - highest) == pytest.approx(3.8415, abs=0.01)
