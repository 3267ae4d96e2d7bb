import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.inference.nesting import embedding

RNG = np.random.default_rng(0)
TABLE = {"x": RNG.normal(size=18), "z": RNG.normal(size=18), "g": np.tile(list("abc"), 6)}
TABLE["y"] = 1 + 0.5 * TABLE["x"] + RNG.normal(size=18)
FULL = "y ~ normal(a + b*x + c*z, s)"


def squares(*columns):
    return np.linalg.lstsq(np.column_stack([np.ones(18), *columns]), TABLE["y"])[1][0]


@pytest.mark.parametrize(
    ("null", "kept"),
    [
        ("c = 0", [TABLE["x"]]),
        ("b == c", [TABLE["x"] + TABLE["z"]]),
        ("b/c = 2", [2 * TABLE["x"] + TABLE["z"]]),
        ("mean(y, x=1, z=0) = a", [TABLE["z"]]),
        ("b = c = 0", []),
        ("b = 0, c = 0; b + c = 0", []),
        (["b = 0", "c = 0"], []),
    ],
)
def test_linear_constraints_get_the_f_test(null, kept):
    found, df = th.fit(FULL, TABLE).test(null), 2 - len(kept)
    ratio = squares(*kept) / squares(TABLE["x"], TABLE["z"])
    assert (found.df, found.method) == (df, "f")
    assert found.statistic == pytest.approx(18 * np.log(ratio), rel=1e-6)
    assert found.p_value == found.pvalue == pytest.approx(stats.f.sf((ratio - 1) * 15 / df, df, 15), rel=1e-5)


def test_levels_and_nested_fits_give_the_analysis_of_variance():
    fit, pooled = th.fit("y ~ normal(m[g], s)", TABLE), th.fit("y ~ normal(mu, sd)", TABLE)
    exact = stats.f_oneway(*TABLE["y"].reshape(6, 3).T).pvalue
    for found in (fit.test('m["a"] = m["b"] = m["c"]'), fit.test(pooled), pooled.test(fit)):
        assert (found.df, found.pvalue) == (2, pytest.approx(exact, rel=1e-5))
    assert fit.test("m = 1").df == 3


def test_a_regular_test_uses_chi_squared():
    y = RNG.gamma(1.3, size=200)
    fit, simple = th.fit("gamma", y), th.fit("exponential", y)
    statistic = 2 * (fit.loglik - stats.expon(scale=y.mean()).logpdf(y).sum())
    for found in (fit.test("shape = 1"), fit.test(simple)):
        assert (found.method, found.statistic) == ("chi2", pytest.approx(statistic))
        assert found.to_dict()["pvalue"] == pytest.approx(stats.chi2.sf(statistic, 1))


def test_a_tiny_sample_gets_bartlett_s_correction():
    y = RNG.exponential(size=3)
    found = th.fit("exponential", y).test("rate = 3", reps=20_000)
    assert found.method == "bartlett"
    assert stats.chi2.isf(found.pvalue, 1) == pytest.approx(found.statistic / (1 + 1 / 18), rel=0.03)


def test_a_boundary_halves_the_p_value():
    fit = th.fit("y ~ normal(m, 1); m > 0", np.linspace(-1, 1.4, 25))
    found = fit.test("m = 0", reps=4000)
    assert (found.method, found.statistic) == ("simulation", pytest.approx(1))
    assert found.pvalue == pytest.approx(stats.norm.sf(1), abs=0.02)


def test_a_limit_is_a_boundary_as_a_constraint_and_as_a_nested_fit():
    y = np.random.default_rng(4).negative_binomial(12, 0.75, 150)
    fit = th.fit("negative_binomial", y)
    for found in (fit.test("size = inf", reps=400), fit.test(th.fit("poisson", y), reps=400)):
        assert (found.method, found.reps) == ("chernoff", 400)  # no replicate reaches the statistic
        assert found.statistic == pytest.approx(2 * (fit.loglik - stats.poisson(y.mean()).logpmf(y).sum()), abs=1e-3)
        assert found.pvalue == pytest.approx(stats.chi2.sf(found.statistic, 1) / 2, abs=0.05)


def test_a_variance_component_matches_the_exact_f_test():
    rng = np.random.default_rng(2)
    y = 0.5 * rng.normal(size=(8, 1)) + rng.normal(size=(8, 4))
    data = {"y": y.ravel(), "g": np.arange(32) // 4}
    fit = th.fit("y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", data)
    for found in (fit.test("tau = 0", reps=500), fit.test(th.fit("y ~ normal(m, s)", data), reps=500)):
        assert found.pvalue == pytest.approx(stats.f_oneway(*y).pvalue, abs=0.04)


def test_fits_with_latents_must_be_nested_too():
    rng, g = np.random.default_rng(0), np.arange(120) % 12
    x, z = rng.normal(size=(2, 120))
    data = {"y": x + 2 * z + rng.normal(size=12)[g] + rng.normal(size=120), "x": x, "z": z, "g": g}
    data["h"] = np.arange(120) // 10
    large = th.fit("y ~ normal(a + c*z + d*z^2 + u[g], s); u[g] ~ normal(0, tau)", data)
    renamed = th.fit("y ~ normal(m + slope*z + u[g], sd); u[g] ~ normal(0, t)", data)
    nested, constrained = (large.test(null, method="chi2") for null in (renamed, "d = 0"))
    assert nested.statistic == pytest.approx(constrained.statistic, abs=1e-6)
    for other in ("a + b*x + u[g], s); u[g]", "a + c*z + u[h], s); u[h]"):
        with pytest.raises(th.FitError, match="not to be nested"):
            large.test(th.fit(f"y ~ normal({other} ~ normal(0, tau)", data))


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_a_peak_of_unknown_position_allows_for_looking_elsewhere():
    x, rng = np.linspace(0, 10, 60), np.random.default_rng(1)
    y = 1.2 * np.exp(-((x - 4) ** 2) / 0.18) + rng.normal(size=60)
    fit = th.fit("y ~ normal(h*exp(-(x - at)^2/0.18), 1); h > 0; 0 < at < 10", {"x": x, "y": y})
    shapes = np.exp(-((x - np.linspace(0, 10, 500)[:, None]) ** 2) / 0.18)
    largest = (rng.normal(size=(20_000, 60)) @ (shapes.T / np.linalg.norm(shapes, axis=1))).max(axis=1)
    found = fit.test("h = 0", reps=600)
    assert found.pvalue == pytest.approx(np.mean(largest > found.statistic**0.5), abs=0.05)
    assert found.pvalue > 5 * stats.chi2.sf(found.statistic, 1)


def test_an_edge_is_simulated_and_an_impossible_null_is_rejected():
    y = RNG.uniform(0, 5, 10)
    fit = th.fit("y ~ uniform(0, t)", y)
    assert fit.test("t = 5.5").pvalue == pytest.approx((y.max() / 5.5) ** 10, abs=0.04)
    assert fit.test("t = 1").pvalue == 0


@pytest.mark.parametrize(
    ("null", "message"),
    [
        ("b > 0", "equality"),
        ("d = 0", "no d"),
        ("s = -1", "outside its range"),
        ("b = x", "column"),
        ("b = 0; b = 1", "two values"),
        ("a + b = 1; a + b = 2", "No parameter values"),
        (3, "not a int"),
    ],
)
def test_bad_constraints_are_explained(null, message):
    with pytest.raises(th.Error, match=message):
        th.fit(FULL, TABLE).test(null)


@pytest.mark.parametrize(
    ("other", "message"),
    [("y ~ normal(a + b*x^3, s)", "not to be nested"), ("x ~ normal(a, s)", "same observations"), (FULL, "equally")],
)
def test_fits_that_are_not_nested_are_refused(other, message):
    with pytest.raises(th.FitError, match=message):
        th.fit(FULL, TABLE).test(th.fit(other, TABLE))


@pytest.mark.parametrize("reference", "abc")
def test_a_fixed_level_adds_no_constraint(reference):
    table = {"g": np.repeat(list("abc"), 2), "y": [1, 3, 2, 4, 6, 2]}
    fit = th.fit("y ~ poisson(exp(m + r[g]))", table, fixed={f"r[{reference}]": 0})
    result = fit.test("r = 0", method="chi2")
    assert result.df == 2
    assert result.statistic == pytest.approx(stats.power_divergence([4, 6, 8], lambda_=0).statistic)
    with pytest.raises(th.ModelError, match="no free parameter"):
        fit.test(f"r[{reference}] = 0")


def test_a_line_lies_in_a_smooth_where_its_spread_vanishes():
    x = np.linspace(0, 1, 40)
    table = {"x": x, "y": np.random.default_rng(0).normal(3 * x + np.sin(6 * x), 0.3)}
    line, smooth = (th.fit(f"y ~ normal(linear({term}), s)", table) for term in ("x", "smooth(x, knots=4)"))
    theta, _ = embedding(line.optimum, smooth.optimum)
    _, slope, spread, noise = smooth.optimum.likelihood.transform.constrain(theta)
    assert (slope, spread, noise) == pytest.approx((np.polyfit(x, table["y"], 1)[0], 0, line.estimate["s"]), abs=1e-5)


def test_the_fitted_parameters_of_a_single_block_are_not_taken_to_have_vanished():
    rng = np.random.default_rng(0)
    g, h = np.divmod(np.arange(36), 6)
    x = rng.normal(size=36)
    table = {"x": x, "g": g, "h": h, "y": rng.normal(0.3 * x + rng.normal(size=6)[g] + rng.normal(size=6)[h])}
    fit = th.fit("y ~ normal(a + b*x + u[g] + v[h], s); u[g] ~ normal(0, su); v[h] ~ normal(0, sv)", table)
    assert [fit.test(null, method="asymptotic").method for null in ("b = 0", "su = 0")] == ["chi2", "chernoff"]
