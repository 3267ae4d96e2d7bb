"""Each finding, with the values that go with it, against closed forms and the simpler model that a limit leads to."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

X = np.linspace(0, 10, 60)
Z, OTHER = np.random.default_rng(0).normal(size=(2, 60))
GROUP, ODD = np.repeat(list("abcd"), 15), np.arange(60) % 2


ABOUT_THE_MODEL = ("misfit", "outliers", "ties", "dependent")


def draw():
    return np.random.default_rng(1)


def found(fit, kind):
    """The finding of this kind, which must be the only one about the optimum."""
    findings = [finding for finding in fit.findings if finding.kind not in ABOUT_THE_MODEL]
    assert [finding.kind for finding in findings] == [kind]
    assert findings[0].grave != fit.ok
    return findings[0]


def best(law, y, **fixed):
    return law.logpdf(y, *law.fit(y, **fixed)).sum()


@pytest.mark.parametrize(
    ("model", "y", "limits", "simpler"),
    [
        ("student_t(df, m, s)", draw().uniform(size=100), {"df": math.inf}, lambda y: best(stats.norm, y)),
        (
            "lomax(a, s)",
            draw().weibull(1.5, 100),
            {"a": math.inf, "s": math.inf},
            lambda y: best(stats.expon, y, floc=0),
        ),
        ("burr(c, k, s)", draw().beta(3, 1.5, 200), {"k": math.inf}, lambda y: best(stats.weibull_min, y, floc=0)),
        (
            "shifted(gamma(k, r), m)",
            -draw().gamma(6, size=300),
            {"k": math.inf, "m": -math.inf},
            lambda y: best(stats.norm, y),
        ),
        (
            "shifted(lognormal(a, s), m)",
            -draw().gamma(6, size=200),
            {"s": 0, "m": -math.inf},
            lambda y: best(stats.norm, y),
        ),
        (
            "truncated(normal(m, s), 0, inf)",
            draw().pareto(2.5, 300),
            {"m": -math.inf},
            lambda y: best(stats.expon, y, floc=0),
        ),
        (
            "skew_normal(m, s, a)",
            1e-7 * draw().exponential(size=50),
            {"a": math.inf},
            lambda y: best(stats.halfnorm, y),
        ),
        (
            "negative_binomial(m, k)",
            draw().binomial(8, 0.5, 100),
            {"k": math.inf},
            lambda y: stats.poisson.logpmf(y, y.mean()).sum(),
        ),
        (
            "zero_inflated(poisson(m), p)",
            draw().binomial(8, 0.5, 100),
            {"p": 0},
            lambda y: stats.poisson.logpmf(y, y.mean()).sum(),
        ),
        ("normal(m, sqrt(1 + v)); v > 0", Z / 2, {"v": 0}, lambda y: best(stats.norm, y, fscale=1)),
        ("poisson(m)", np.zeros(20), {"m": 0}, lambda y: 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_limit_is_a_boundary_with_the_likelihood_of_the_simpler_model(model, y, limits, simpler):
    fit = th.fit(f"y ~ {model}", y)
    assert set(limits) <= set(found(fit, "boundary").names)
    assert fit.ok
    assert {name: fit.estimate[name] for name in limits} == limits
    assert all(math.isnan(fit.se[name]) for name in limits)
    assert fit.loglik == pytest.approx(simpler(y), abs=2e-3)


def test_the_other_parameters_of_a_limit_keep_their_errors():
    y = draw().uniform(size=100)
    fit = th.fit("student_t", y)
    assert (fit.se["loc"], fit.se["scale"]) == pytest.approx((y.std() / 10, y.std() / math.sqrt(200)), rel=1e-5)


def test_a_bound_in_a_centred_polynomial_leaves_the_others_their_errors():
    x = 1990 + X
    fit = th.fit("y ~ normal(a + b*x + c*x^2, s); c > 0.1; twice = 2*b; bend = b + c", {"x": x, "y": Z})
    line = stats.linregress(x, Z - 0.1 * x**2)
    errors = np.array([line.intercept_stderr, line.stderr, 2 * line.stderr]) * math.sqrt(58 / 60)
    assert found(fit, "boundary").names == ("c",)
    assert [fit.se[name] for name in ("a", "b", "twice")] == pytest.approx(errors)
    assert math.isnan(fit.se["bend"])


def test_an_ordering_that_the_data_contradict_pools_the_means():
    fit = th.fit("a ~ normal(m1, 1); b ~ normal(m2, 1); m1 < m2", {"a": Z + 1, "b": OTHER})
    assert "m1 < m2" in found(fit, "boundary").message
    assert fit.estimate == pytest.approx(dict.fromkeys(["m1", "m2"], (Z.mean() + 1 + OTHER.mean()) / 2))


def test_a_constraint_of_the_rows_is_a_boundary():
    y = draw().poisson(np.maximum(0, X - 3) ** 2 / 5)
    fit = th.fit("y ~ poisson(a + b*x)", {"x": X, "y": y})
    assert "mean = 0" in found(fit, "boundary").message
    assert fit.estimate == pytest.approx({"a": 0, "b": y.sum() / X.sum()}, abs=1e-8)


@pytest.mark.parametrize(
    ("model", "data", "limits"),
    [
        ("y ~ bernoulli(expit(a + b*x))", {"x": X, "y": X > 4}, {"a": -math.inf, "b": math.inf}),
        ("y ~ bernoulli(expit(a + b*x))", {"x": 1.7e9 + X, "y": X < 4}, {"a": math.inf, "b": -math.inf}),
        ("y ~ bernoulli(1 - exp(-exp(a + b*x)))", {"x": 1e6 * X, "y": X > 4}, {"a": -math.inf, "b": math.inf}),
        ("y ~ bernoulli((1 + erf((x - m)/s))/2); s > 0", {"x": X, "y": X > 4}, {"s": 0}),
        ("y ~ binomial(10, expit(a + b*x))", {"x": range(6), "y": [0, 0, 4, 10, 10, 10]}, {"b": math.inf}),
        ("y ~ bernoulli(expit(a[g]))", {"g": GROUP, "y": (GROUP == "c") | ODD}, {"a[c]": math.inf}),
        ("y ~ poisson(exp(a + c*d))", {"d": ODD, "y": draw().poisson(3, 60) * ODD}, {"a": -math.inf, "c": math.inf}),
        ("censored(t, e) ~ weibull(k, exp(a + c*d))", {"d": ODD, "t": np.exp(Z), "e": 1 - ODD}, {"c": math.inf}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_separation(model, data, limits):
    fit = th.fit(model, data)
    finding = found(fit, "separation")
    assert finding.grave
    assert "jeffreys" in finding.message
    assert {name: fit.estimate[name] for name in limits} == limits
    assert {name for name, error in fit.se.items() if math.isnan(error)} == set(finding.names) >= set(limits)


@pytest.mark.parametrize(
    ("model", "data", "names", "words"),
    [
        ("y ~ normal(a + b*c*x, s)", {"x": X, "y": X + Z}, "b c", "b*c"),
        ("y ~ normal(a + b*d + c*(1 - d), s)", {"d": ODD, "y": Z}, "a b c", "a + c"),
        ("y ~ normal(a + b*x + c*w, s)", {"x": X, "w": 0.1 * X + 3, "y": X + Z}, "a b c", "determine only"),
        ("y ~ normal(a + b*x, s)", {"x": 0 * X, "y": Z}, "b", "range of b"),
        ("y ~ normal(a*exp(c - k*x), s)", {"x": X, "y": 5 * np.exp(-0.3 * X) + Z / 10}, "a c", "determine only"),
        ("y ~ normal(m, sqrt(s1^2 + s2^2))", {"y": Z}, "s1 s2", "determine only"),
        ("y ~ zero_inflated(bernoulli(p), q)", {"y": ODD}, "p q", "determine only"),
        ("y ~ gamma(k, r/c)", {"y": np.exp(Z)}, "r c", "r/c"),
    ],
    ids=lambda value: value if isinstance(value, str) and "~" in value else "",
)
def test_unidentified(model, data, names, words):
    fit = th.fit(model, data)
    finding = found(fit, "unidentified")
    assert finding.grave
    assert words in finding.message
    assert {name for name, error in fit.se.items() if math.isnan(error)} == set(finding.names) == set(names.split())


def test_a_determined_combination_has_its_error():
    fit = th.fit("y ~ normal(a + b*c*x, s); slope = b*c", {"x": X, "y": X + Z})
    line = stats.linregress(X, X + Z)
    assert (fit.estimate["slope"], fit.se["slope"]) == pytest.approx((line.slope, line.stderr * math.sqrt(58 / 60)))
    assert fit.aic == pytest.approx(6 - 2 * fit.loglik)


def test_edges_and_kinks_are_nonregular():
    y = 3e8 * draw().uniform(size=30)
    for model, shift, expected in [
        ("uniform(0, t)", 0, {"t": y.max()}),
        ("uniform(a, b)", 0, {"a": y.min(), "b": y.max()}),
        ("shifted(exponential(mean=s), m)", 1e17, {"m": (y + 1e17).min()}),
        ("pareto(k, m)", 0, {"m": y.min()}),
    ]:
        fit = th.fit(f"y ~ {model}", y + shift)
        assert set(found(fit, "nonregular").names) == set(expected)
        assert {name: fit.estimate[name] for name in expected} == pytest.approx(expected, rel=1e-9)


def test_least_absolute_deviations_match_a_linear_programme():
    y, design = X + Z, np.column_stack([np.ones(60), X])
    costs, signed = np.r_[0, 0, np.ones(120)], np.hstack([design, np.eye(60), -np.eye(60)])
    exact = optimize.linprog(costs, A_eq=signed, b_eq=y, bounds=[(None, None)] * 2 + [(0, None)] * 120)
    fit = th.fit("y ~ laplace(a + b*x, s)", {"x": X, "y": y})
    assert found(fit, "nonregular").names == ("a", "b")
    assert list(fit.estimate.values()) == pytest.approx([*exact.x[:2], exact.fun / 60], abs=1e-6)
    assert fit.se["s"] == pytest.approx(exact.fun / 60**1.5, rel=1e-5)


def test_a_step_is_placed_between_the_best_two_rows():
    x = np.arange(600.0)
    y = (x > 411) + draw().normal(size=600)
    split = min(range(1, 600), key=lambda k: k * y[:k].var() + (600 - k) * y[k:].var())
    fit = th.fit("y ~ normal(a + b*(x > c), s)", {"x": x, "y": y})
    assert found(fit, "nonregular").names == ("c",)
    assert split - 1 <= fit.estimate["c"] < split


def test_a_steep_upper_end_is_nonregular():
    fit = th.fit("gev", stats.genextreme(0.7).rvs(300, random_state=0))
    assert "-1/2" in found(fit, "nonregular").message


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("y ~ shifted(weibull(k, s), m)", {"y": 5 + draw().weibull(0.6, 100)}),
        ("y ~ gpd(s, k)", {"y": draw().beta(1, 0.4, 80)}),
        ("y ~ cauchy(m, s)", {"y": np.r_[np.full(70, 7.0), Z]}),
        ("y ~ normal(m[g], s[g])", {"g": [*GROUP, "e"], "y": [*Z, 1]}),
        ("censored(t, e) ~ lognormal(m, s)", {"t": np.arange(1, 9), "e": np.arange(8) == 7}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_spike_without_a_regular_maximum_is_grave(model, data):
    with pytest.warns(th.FitWarning, match="without limit"):
        fit = th.fit(model, data)
    assert found(fit, "unbounded").grave
    assert fit.loglik == math.inf
    assert all(map(math.isnan, fit.se.values()))


def test_an_exact_curve_is_found_although_its_likelihood_is_infinite():
    fit = th.fit("y ~ normal(a*sin(w*x), s)", {"x": X, "y": 2 * np.sin(3 * X)})
    assert found(fit, "unbounded").names == ("s",)
    assert fit.estimate == pytest.approx({"a": 2, "w": 3, "s": 0}, abs=1e-10)


def test_a_second_maximum_is_reported_and_a_relabelled_one_is_not():
    fit = th.fit("y ~ cauchy(m, 0.1)", [-5, -5.1, -4.9, 5, 5.1, 4.89])
    assert fit.estimate["m"] == pytest.approx(-5, abs=0.01)
    assert "m = 4.99" in found(fit, "multimodal").message
    mixture = th.fit("y ~ mixture(w, normal(m1, s), normal(m2, s))", Z + 8 * ODD)
    assert "multimodal" not in {finding.kind for finding in mixture.findings}


@pytest.mark.parametrize("family", ["normal", "gamma", "weibull", "laplace", "uniform", "beta", "gev"])
@pytest.mark.parametrize("y", [[0.7] * 12, [0.3, 0.6]], ids=["constant", "two rows"])
def test_too_little_never_looks_like_a_fit(family, y):
    fit = th.fit(family, y)
    assert not fit.ok
    assert fit.findings[0].kind == "too_few_data"


def test_two_exponential_values_suffice_unless_all_are_equal():
    assert th.fit("exponential", [0.7] * 12).findings[0].kind == "too_few_data"
    fit = th.fit("exponential", [0.3, 0.6])
    assert fit.ok
    assert list(fit.interval("rate")) == pytest.approx(stats.gamma.ppf([0.025, 0.975], 2) / 0.9, rel=0.02)


@pytest.mark.parametrize("family", ["exponential(r)", "weibull(k, s)", "lognormal(m, s)"])
def test_all_censored(family):
    fit = th.fit(f"censored(t, e) ~ {family}", {"t": X + 1, "e": 0 * X})
    assert not fit.ok
    assert "censored" in fit.findings[0].message


@pytest.mark.parametrize("family", ["weibull(k, s)", "gamma(k, s)", "lognormal(k, s)"])
def test_all_censored_data_give_no_limits_for_two_free_parameters(family):
    fit = th.fit(f"censored(t, e) ~ {family}", {"t": X + 1, "e": 0 * X})
    assert np.isnan([*fit.interval("k"), *fit.interval("s")]).all()
    assert np.isnan(fit.predict()["mean_low"].to_numpy()).all()


@pytest.mark.parametrize("model", ["weibull(3, s)", "weibull(k, s); 1 < k < 3"])
def test_all_censored_data_limit_the_scale_of_a_known_shape(model):
    t = np.linspace(1, 10, 20)
    fit = th.fit(f"censored(t, e) ~ {model}", {"t": t, "e": 0 * t})
    # At the limit, no failure at all has probability 0.05.
    assert list(fit.interval("s")) == pytest.approx([(np.sum(t**3) / math.log(20)) ** (1 / 3), math.inf], rel=1e-4)


def test_one_binomial_row_is_enough():
    fit = th.fit("k ~ binomial(n, p)", {"k": [7], "n": [20]})
    assert not fit.findings
    assert fit.se["p"] == pytest.approx(math.sqrt(0.35 * 0.65 / 20))


def test_a_curve_through_noise_gets_no_position():
    data = {"x": np.geomspace(0.01, 100, 16), "y": Z[:16]}
    fit = th.fit("y ~ normal(low + (top - low)/(1 + ec50/x), s); ec50 > 0", data)
    assert not fit.ok
    assert math.isnan(fit.se["ec50"])


def test_an_impossible_row_is_named():
    with pytest.raises(th.DataError, match=r"log is finite.*row 1, value -1"):
        th.fit("y ~ normal(a + b*log(x), s)", {"x": np.r_[-1, X[1:]], "y": Z})


def test_a_warning_points_at_the_line_that_called():
    with pytest.warns(th.FitWarning) as fitting:
        fit = th.fit("y ~ normal(a + b, sd)", {"y": [1.0, 2, 4, 3, 7]})
    with pytest.warns(th.FitWarning) as predicting:
        fit.predict({"y": [1.0]})
    assert {warning.filename for warning in [*fitting, *predicting]} == {__file__}


def test_a_failed_fit_of_levels_with_a_prior_suggests_a_latent():
    table = {"y": [1.0, 2, 3, 4, 2, 3], "g": list("aabbcc"), "x": [1, 2, 3, 4, 5, 6]}
    with pytest.warns(th.FitWarning, match="u has a prior.*the word latent"):
        th.fit("y ~ normal(a*c + u[g], 1); u[g] ~ normal(0, 1)", table)
    with pytest.warns(th.FitWarning) as caught:
        th.fit("y ~ normal(a*c + linear(x), 1); b ~ normal(0, 1)", table)
    assert "latent" not in str(caught[0].message)
