"""Each kind of statement, fitted and compared with a closed form or with scipy."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, 40)
Y = 1 + 2 * X + RNG.normal(size=40)
T = 3 * RNG.weibull(1.5, 40)
EVENT = RNG.random(40) < 0.7
DATA = {"x": X, "y": Y, "t": T, "event": EVENT * 1, "g": ["north", "south"] * 20, "site": [1, 2, 3, 4] * 10}
LINE = np.polyfit(X, Y, 1)[::-1]


def assert_maximum(fit, loglik):
    """The fit is at the maximum of a log-likelihood that is written by hand, in the order of its names."""
    found = np.array([fit.estimate[name] for name in fit.names])
    assert fit.loglik == pytest.approx(np.sum(loglik(*found)), abs=1e-7)
    best = optimize.minimize(lambda theta: -np.sum(loglik(*theta)), found * 1.02, method="Nelder-Mead")
    assert fit.loglik > -best.fun - 1e-6


@pytest.mark.parametrize(
    "text",
    [
        "y ~ normal(a + b*x, sd)",
        "mu = a + b*x; y ~ normal(mu, sd)",
        "# a line; straight\r\ny ~ normal(mu, sd)  # noise\r\n\r\nmu = a +\n  b*x;",
        "y ~ normal(a\n + b*x, sd=sd)",
        "y ~ normal(sd=density, mean=lambda + μ*x); a = lambda; b = μ",
        "Y ~ normal(a + b*`x`, sd)",
        "data Y, ` X `; Y ~ normal(a + b*` X `, site)",
        "y ~ normal(data + latent*x, sd); a = data; b = latent",
    ],
)
def test_ways_to_write_a_line(text):
    fit = th.fit(text, DATA)
    assert [fit.estimate["a"], fit.estimate["b"]] == pytest.approx(LINE)
    assert set(fit.columns) == {"x", "y"}


EXPRESSIONS = {
    "-m^2": -0.09,
    "2^-m": 2**-0.3,
    "2**m**2": 2**0.09,
    "1 - m - m": 0.4,
    "6/m/2*m": 3,
    "1e-1 + .5 + 2.": 2.6,
    "(m > 0.2) + (m >= 0.4) + (0 < m < 1) + (m != 1) + (m == 1)": 3,
    "pi*(m < inf)": math.pi,
    "min(m, 1, 2) + max(m, 1) + where(m > 1, 5, 7) + abs(-m)": 8.6,
    **{
        f"{name}(m)": getattr(np, name)(0.3)
        for name in ["exp", "log", "log1p", "expm1", "log10", "sqrt", "sin", "cos", "tan", "arctan", "tanh"]
    },
    **{f"{name}(m)": getattr(special, name)(0.3) for name in ("expit", "logit", "erf")},
    "lgamma(m)": math.lgamma(0.3),
}


def test_operators_and_functions():
    fit = th.fit("0.3 ~ normal(m, 1);" + ";".join(f"z{i} = {text}" for i, text in enumerate(EXPRESSIONS)), None)
    assert {text: fit.estimate[f"z{i}"] for i, text in enumerate(EXPRESSIONS)} == pytest.approx(EXPRESSIONS)


def test_derived_quantities_have_errors_and_others_a_note():
    fit = th.fit("y ~ normal(m, sd); twice = 2*m; mu = m*x", DATA)
    assert fit.se["twice"] == pytest.approx(2 * Y.std() / math.sqrt(40))
    assert "mu" not in fit.estimate
    assert "mu varies with x" in str(fit)


def test_functions_of_a_response_include_its_truncation():
    fit = th.fit(
        "y ~ truncated(normal(a + b*x, sd), 0, inf); q = quantile(y, 0.9, x=0); c = cdf(y, 2, x=0);"
        "s = survival(y, 2, x=0); m = mean(y, x=0); d = sd(y, x=0)",
        DATA,
    )
    a, sd = fit.estimate["a"], fit.estimate["sd"]
    law = stats.truncnorm(-a / sd, np.inf, a, sd)
    expected = [law.ppf(0.9), law.cdf(2), law.sf(2), law.mean(), law.std()]
    assert [fit.estimate[name] for name in "qcsmd"] == pytest.approx(expected)


def test_levels():
    fit = th.fit('y ~ normal(b[g], sd); d = b["north"] - b[south]; m = mean(y, g="south")', DATA)
    north, south = Y[::2].mean(), Y[1::2].mean()
    assert [fit.estimate[name] for name in ("b[north]", "d", "m")] == pytest.approx([north, north - south, south])
    assert th.fit("y ~ normal(b[site], sd); c = b[3]", DATA).estimate["c"] == pytest.approx(Y[2::4].mean())
    assert th.fit('y ~ normal(a + b*(g == "north"), sd)', DATA).estimate["b"] == pytest.approx(north - south)


def test_two_columns_share_one_set_of_levels():
    games = {"home": list("ABCA"), "away": list("BCAC"), "lead": [1.0, 2.0, -3.0, 3.0]}
    fit = th.fit("lead ~ normal(s[home] - s[away], 1)", games, fixed={"s[C]": 0})
    assert [fit.estimate["s[A]"], fit.estimate["s[B]"]] == pytest.approx([3, 2])


@pytest.mark.parametrize(
    ("bound", "m"), [("m < 3", 3), ("9 <= m <= 10", 9), ("-m > 1", -1), ("m + 2*m < 3", 1), ("m < x", X.min())]
)
def test_an_estimate_lands_on_its_bound(bound, m):
    fit = th.fit(f"y ~ normal(m, 2); {bound}", DATA)
    assert fit.estimate["m"] == pytest.approx(m, rel=1e-5)
    assert fit.findings[0].kind == "boundary"


@pytest.mark.parametrize(
    "bounds", ["m1 < m2 < m3 < m4", "m4 > m3; m2 > m1; m3 > m2", "0 < m1 < m2 < m3 < m4 < 99; m2 < 50"]
)
def test_orderings_give_the_isotonic_regression(bounds):
    mean = " + ".join(f"m{j}*(site == {j})" for j in range(1, 5))
    fit = th.fit(f"y ~ normal({mean}, sd); {bounds}", DATA)
    expected = optimize.isotonic_regression(Y.reshape(10, 4).mean(axis=0)).x
    assert [fit.estimate[f"m{j}"] for j in range(1, 5)] == pytest.approx(expected, rel=1e-4)


def test_a_long_chain_of_orderings():
    y = np.random.default_rng(1).normal(np.arange(60) / 30, 1, (3, 60))
    mean, chain = " + ".join(f"m{j}*(j == {j})" for j in range(60)), " < ".join(f"m{j}" for j in range(60))
    fit = th.fit(f"y ~ normal({mean}, sd); {chain}", {"y": y.ravel(), "j": np.tile(np.arange(60), 3)})
    assert [fit.estimate[f"m{j}"] for j in range(60)] == pytest.approx(optimize.isotonic_regression(y.mean(axis=0)).x)


def test_priors_give_the_posterior_mode():
    fit = th.fit("y ~ normal(m, 1); m ~ normal(0, 0.5)", DATA)
    assert (fit.estimate["m"], fit.se["m"]) == pytest.approx((Y.sum() / 44, 44**-0.5))
    assert fit.loglik == pytest.approx(stats.norm.logpdf(Y, Y.sum() / 44).sum())
    for left in ("b[g]", "b"):
        fit = th.fit(f"y ~ normal(b[g], 1); {left} ~ normal(0, 0.5)", DATA)
        assert fit.estimate["b[south]"] == pytest.approx(Y[1::2].sum() / 24)
    assert th.fit("y ~ normal(m, 1); m ~ uniform(0, 2)", DATA).estimate["m"] == 2


def test_a_bound_renormalises_a_prior():
    fit = th.fit("y ~ normal(m, 3); m ~ normal(c, 5); m > 4; c ~ normal(0, 3)", DATA)

    def loss(theta):
        m, c = theta
        prior = stats.truncnorm.logpdf(m, (4 - c) / 5, np.inf, c, 5) + stats.norm.logpdf(c, 0, 3)
        return -stats.norm.logpdf(Y, m, 3).sum() - prior

    assert [fit.estimate["m"], fit.estimate["c"]] == pytest.approx(optimize.minimize(loss, [7, 0]).x, abs=1e-3)


def test_several_lines_multiply_and_an_outside_measurement_counts_once():
    fit = th.fit("y ~ normal(m, 2); x ~ normal(m, 1); 3.1 ~ normal(m, 0.2)", DATA)
    assert (fit.estimate["m"], fit.se["m"]) == pytest.approx(((Y.sum() / 4 + X.sum() + 3.1 * 25) / 75, 75**-0.5))
    assert_maximum(fit, lambda m: stats.norm.logpdf([*Y, *X, 3.1], m, [2] * 40 + [1] * 40 + [0.2]))


@pytest.mark.parametrize(
    "left", ["censored(t, event)", "censored(t, event=event == 1)", "between(t, where(event, t, inf))"]
)
def test_censoring(left):
    fit = th.fit(f"{left} ~ exponential(rate)", DATA)
    rate = EVENT.sum() / T.sum()
    assert (fit.estimate["rate"], fit.se["rate"]) == pytest.approx((rate, rate / math.sqrt(EVENT.sum())))


def test_late_entry_with_censoring_and_weights():
    entry, w = T * X / 6, np.arange(40) % 3
    fit = th.fit(
        "censored(t, event) ~ truncated(weibull(k, s), entry, inf)", DATA | {"entry": entry, "w": w}, weights="w"
    )

    def loglik(k, s):
        law = stats.weibull_min(k, scale=s)
        return w * (np.where(EVENT, law.logpdf(T), law.logsf(T)) - law.logsf(entry))

    assert_maximum(fit, loglik)
    assert fit.n == w.sum()


@pytest.mark.parametrize("family", ["gamma(k, r)", "density(lo^(k - 1)*exp(-r*lo), 0, inf)"])
def test_between_reads_empty_cells_and_equal_ends(family):
    lo, hi = [None, 1, 2, 2.5, 4, 0, None, 1.5], [1, 2, 4, 2.5, None, 3, None, 1.5]
    fit = th.fit(f"between(lo, hi) ~ {family}", {"lo": lo, "hi": hi})

    def loglik(k, r):
        law = stats.gamma(k, scale=1 / r)
        return np.log([*(law.cdf([1, 2, 4, np.inf, 3]) - law.cdf([0, 1, 2, 4, 0])), *law.pdf([2.5, 1.5])])

    assert_maximum(fit, loglik)
    assert (fit.n, fit.dropped) == (7, 1)


def test_a_bin_of_counts_includes_both_ends():
    bins = {"lo": [0, 1, 3, 5], "hi": [0, 2, 4, None], "n": [5, 20, 12, 3]}
    fit = th.fit("between(lo, hi) ~ poisson(m)", bins, weights="n")
    assert_maximum(fit, lambda m: bins["n"] * np.log(np.diff(stats.poisson.cdf([-1, 0, 2, 4, np.inf], m))))


def test_rounded():
    t = np.round(T * 2) / 2
    fit = th.fit("rounded(t, 0.5) ~ lognormal(m, s)", {"t": np.r_[t, 0]})
    ends = np.r_[t, 0] + [[-0.25], [0.25]]
    assert_maximum(fit, lambda m, s: np.log(np.diff(stats.lognorm.cdf(ends, s, scale=np.exp(m)), axis=0)))


def test_density_normalises_any_expression():
    fit = th.fit("x ~ density(x^k, 1, 5)", DATA)
    assert_maximum(fit, lambda k: np.log(X**k * (k + 1) / (5 ** (k + 1) - 1)))


def test_other_spellings_and_a_name_alone():
    shape, _, scale = stats.gamma.fit(T, floc=0)
    assert list(th.fit("t ~ gamma(shape=k, scale=s)", DATA).estimate.values()) == pytest.approx([shape, scale])
    assert th.fit("t ~ exponential(mean=m)", DATA).estimate["m"] == pytest.approx(T.mean())
    assert th.fit("gamma", T).estimate == pytest.approx({"shape": shape, "rate": 1 / scale})
    for header in ("rate", "Rate", "pi", "Flow (m3/s)"):
        assert list(th.fit("exponential", {header: T}).estimate.values()) == pytest.approx([1 / T.mean()])


def test_an_empty_cell_drops_its_row_only_where_the_column_is_used():
    fit = th.fit("y ~ normal(b[g], sd)", {"y": [1, None, 3, 9, 5], "g": ["u", "u", "u", None, "u"], "z": [None] * 5})
    assert (fit.estimate["b[u]"], fit.n, fit.dropped) == (pytest.approx(3), 3, 2)


def test_a_parameter_spelt_like_an_unused_column_is_pointed_out():
    assert "Did you mean the unused column event?" in str(th.fit("y ~ normal(evnt, sd)", DATA))


@pytest.mark.parametrize("count", [3, 500])
def test_a_sum_of_500_terms(count):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(560, 500))
    y = x.sum(axis=1) + rng.normal(size=560)
    mean = " + ".join(f"b{j % count}*x{j}" for j in range(500))
    fit = th.fit(f"y ~ normal({mean}, sd)", {f"x{j}": x[:, j] for j in range(500)} | {"y": y})
    design = x @ (np.arange(500)[:, None] % count == np.arange(count))
    assert [fit.estimate[f"b{j}"] for j in range(count)] == pytest.approx(np.linalg.lstsq(design, y)[0])
