import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th

Y = np.random.default_rng(0).normal(0.3, 1, 12)
LOW, HIGH = stats.t.interval(0.95, 11, Y.mean(), stats.sem(Y))


@pytest.mark.parametrize(
    ("target", "exact"),
    [
        ("max(m, 0.6)", (0.6, HIGH)),
        ("min(m, 0.6)", (LOW, 0.6)),
        ("abs(m)", (0, HIGH)),
        ("max(m, -2*m)", (0, max(HIGH, -2 * LOW))),
        ("min(m, -2*m)", (-2 * HIGH, 0)),
        ("where(m > 0, m, -2*m)", (0, max(HIGH, -2 * LOW))),
        ("m > 0", (0, 1)),
        ("m > 9", (0, 0)),
        ("log(m)", (-math.inf, math.log(HIGH))),
    ],
)
def test_a_function_of_the_mean_gets_the_image_of_the_t_interval(target, exact):
    assert_allclose(th.fit("y ~ normal(m, s)", Y).interval(target), exact, atol=1e-3)


PAIR = {"x": Y - Y.mean() + 0.3, "y": Y - Y.mean() + 0.1}


@pytest.mark.parametrize(
    ("target", "function"),
    [
        ("max(a, b)", np.maximum),
        ("min(a, b)", np.minimum),
        ("abs(a) + b", lambda a, b: abs(a) + b),
        ("abs(a) + abs(b)", lambda a, b: abs(a) + abs(b)),
        ("a*(a > 0) + b", lambda a, b: a * (a > 0) + b),
    ],
)
def test_an_end_on_a_kink_is_the_extreme_over_the_confidence_disc(target, function):
    disc = 0.3 + 0.1j + 1.96 / math.sqrt(12) * np.outer(np.linspace(0, 1, 400), np.exp(np.linspace(0, 6.3j, 2000)))
    values = function(disc.real, disc.imag)
    found = th.fit("x ~ normal(a, 1); y ~ normal(b, 1)", PAIR).interval(target, method="profile")
    assert_allclose(found, (values.min(), values.max()), atol=3e-3)


def test_an_end_on_a_kink_keeps_the_t_cut_off():
    low = th.fit("x ~ normal(a, s); y ~ normal(b, s)", PAIR).interval("max(a, b)").low
    squares = 12 * ((0.3 - low) ** 2 + (0.1 - low) ** 2)
    assert math.sqrt(squares / Y.var(ddof=1)) == pytest.approx(stats.t.ppf(0.975, 22), abs=0.01)


def test_three_parameters_meet_on_a_kink():
    fit = th.fit("x ~ normal(a, 1); y ~ normal(b, 1); z ~ normal(c, 1)", PAIR | {"z": PAIR["x"] - 0.05})
    low = fit.interval("max(a, b, c)", method="profile").low
    assert 12 * ((np.array([0.3, 0.1, 0.25]) - low) ** 2).sum() == pytest.approx(3.841, abs=0.02)
    best = optimize.minimize_scalar(lambda t: 12 * ((0.3 - t) ** 2 + (0.1 - t) ** 2 + (0.45 + t) ** 2))
    assert fit.test("max(a, b) + c = -0.2", method="chi2").statistic == pytest.approx(best.fun, abs=1e-3)
    assert fit.test("max(a, b) = 0", method="chi2").statistic == pytest.approx(12 * (0.3**2 + 0.1**2), abs=1e-3)


def test_an_audit_follows_a_kink_as_a_fit_does():
    model = "x ~ normal(a, 1); y ~ normal(b, 1)"

    def single(data):
        return tuple(th.fit(model, dict(data)).interval("max(a, b)", method="profile"))

    study = th.audit(model, {"a": 0, "b": 0}, 12, intervals=["profile", single], targets=["max(a, b)"], reps=4)
    batch, one_by_one = study.table("intervals")["width"]
    assert batch == pytest.approx(one_by_one, rel=2e-3)


def test_a_counts_quantile_moves_with_its_parameter():
    fit = th.fit("k ~ poisson(m); q = quantile(k, 0.9)", [3, 5, 2, 4, 6, 3])
    assert_allclose(fit.interval("q"), stats.poisson.ppf(0.9, fit.interval("m")))
    assert math.isnan(fit.se["q"])
    with pytest.warns(th.FitWarning, match="no standard error"):
        assert not fit.interval("q", method="wald").ok


def test_the_chance_of_passing_the_fitted_upper_end_is_the_inverse_of_a_quantiles_limit():
    fit = th.fit("y ~ gev(m, s, k)", stats.genextreme.rvs(0.25, size=30, random_state=2))
    top = fit.estimate["m"] - fit.estimate["s"] / fit.estimate["k"]
    for value in (0.99 * top, 1.05 * top):
        low, high = fit.interval(f"survival(y, {value})", method="profile")
        assert low == 0
        assert_allclose(fit.interval(f"quantile(y, {1 - high})", method="profile").high, value, rtol=2e-3)


def test_an_infinite_mean_has_a_finite_lower_end():
    y = stats.fisk.rvs(0.9, size=40, random_state=0)
    found = th.fit("y ~ loglogistic(k, s)", y).interval("mean(y)", method="profile")

    def cost(k):
        return -stats.fisk.logpdf(y, k, scale=found.low * np.sinc(1 / k)).sum()

    best = stats.fisk.logpdf(y, *stats.fisk.fit(y, floc=0)).sum()
    assert (found.estimate, found.high) == (math.inf, math.inf)
    assert_allclose(2 * (best + optimize.minimize_scalar(cost, bounds=(1.001, 3)).fun), 3.841, atol=0.02)


@pytest.mark.parametrize("level", [0.9, 0.998])
def test_a_quantile_is_open_above_if_enough_may_never_fail(level):
    fit = th.fit("duration ~ gompertz(shape, rate)", Path(__file__).parents[2] / "examples/data/strikes.csv")
    assert fit.test("rate = shape*log(0.01)", method="chi2").pvalue > 1 - level
    assert fit.interval("quantile(duration, 0.99)", level, "profile").high == math.inf
