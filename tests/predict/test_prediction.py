import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th

RNG = np.random.default_rng(0)
X = np.linspace(0, 2, 12)
Y = 1 + 2 * X + RNG.normal(size=12)
NEW = np.array([-1.0, 0.7, 9.0])
BANDS = ["mean", "mean_low", "mean_high", "low", "high"]


def textbook(y, design, new, level=0.95):
    frame = sm.OLS(y, design).fit().get_prediction(new).summary_frame(1 - level)
    return frame.drop(columns="mean_se").to_numpy()


@pytest.mark.parametrize("level", [0.5, 0.95])
@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_linear_regression_has_the_t_bands(level, shift):
    x, new = X + shift, NEW + shift
    found = th.fit("y ~ normal(a + b*x, sd)", {"x": x, "y": Y}).predict({"x": new}, level)
    assert_allclose(found[BANDS], textbook(Y, sm.add_constant(x - shift), sm.add_constant(new - shift), level), 1e-6)


def test_variance_splits_into_noise_and_parameters():
    fit = th.fit("y ~ normal(a + b*x, sd)", {"x": X, "y": Y})
    found, slopes = fit.predict({"x": NEW}), np.column_stack([np.ones(3), NEW, np.zeros(3)])
    assert_allclose(found["noise_variance"], fit.estimate["sd"] ** 2)
    assert_allclose(found["parameter_variance"], np.diag(slopes @ fit.cov @ slopes.T))


def test_an_untraced_python_function_has_the_same_bands():
    functions = {"line": lambda x, a, b: np.array([float(a) + float(b) * value for value in x])}
    found = th.fit("y ~ normal(line(x, a, b), sd)", {"x": X, "y": Y}, functions=functions).predict({"x": NEW})
    assert_allclose(found[BANDS], textbook(Y, sm.add_constant(X), sm.add_constant(NEW)), 1e-4)


def test_lognormal_regression_has_the_t_band_on_the_log_scale():
    found = th.fit("y ~ lognormal(a + b*x, s)", {"x": X, "y": np.exp(Y)}).predict({"x": NEW})
    assert_allclose(np.log(found["low", "high"]), textbook(Y, sm.add_constant(X), sm.add_constant(NEW))[:, 3:], 1e-6)


def test_levels_and_weights_keep_the_t_bands():
    group, weights = np.arange(12) % 3, RNG.integers(1, 4, 12)
    fit = th.fit("y ~ normal(a[g] + b*x, sd)", {"x": X, "y": Y, "g": group, "w": weights}, weights="w")
    design = np.repeat(np.column_stack([np.eye(3)[group], X]), weights, axis=0)
    expected = textbook(np.repeat(Y, weights), design, np.column_stack([np.eye(3)[[2, 0, 1]], NEW]))
    assert_allclose(fit.predict({"x": NEW, "g": [2, 0, 1]})[BANDS], expected, 1e-6)


def test_each_group_with_its_own_sd_has_its_own_degrees_of_freedom():
    fit = th.fit("y ~ normal(m[g], s[g])", {"y": Y, "g": ["a"] * 4 + ["b"] * 8})
    assert_allclose(fit.predict({"g": "a"})[BANDS], textbook(Y[:4], np.ones(4), np.ones((1, 1))), 1e-6)


def test_exponential_band_is_the_exact_one():
    y = RNG.exponential(size=5)
    found = th.fit("exponential", y).predict({})
    assert_allclose(found["low", "high"].row(0), y.mean() * stats.f.ppf([0.025, 0.975], 2, 10), 0.05)


def test_small_weibull_band_is_the_pivotal_one():
    y = RNG.weibull(2, 8)
    fit = th.fit("weibull", y)
    logs = np.log(RNG.exponential(size=(20_000, 8)))  # shape and scale 1, refitted by a fixed-point iteration
    shape = np.ones((20_000, 1))
    for _ in range(40):
        tilted = (special.softmax(shape * logs, axis=1) * logs).sum(axis=1, keepdims=True)
        shape = np.sqrt(shape / (tilted - logs.mean(axis=1, keepdims=True)))
    log_scale = np.log(np.exp(shape * logs).mean(axis=1, keepdims=True)) / shape
    pivots = np.log(fit.predict({})["low", "high"].to_numpy() / fit.estimate["scale"]) * fit.estimate["shape"]
    below = -np.expm1(-np.exp(log_scale + pivots / shape)).mean(axis=0)
    assert_allclose(below, [0.025, 0.975], atol=0.005)


def test_poisson_bands_are_the_glm_one_and_the_predictive_quantiles():
    counts = RNG.poisson(np.exp(2 + X))
    new = np.array([0.0, 1.0, 6.0])
    found = th.fit("y ~ poisson(exp(a + b*x))", {"x": X, "y": counts}).predict({"x": new})
    glm = sm.GLM(counts, sm.add_constant(X), sm.families.Poisson()).fit(tol=1e-14)
    frame = glm.get_prediction(sm.add_constant(new)).summary_frame()
    assert_allclose(found[BANDS[:3]], frame.drop(columns="mean_se"), 1e-6)
    draws = RNG.multivariate_normal(glm.params, glm.cov_params(), 200_000) @ sm.add_constant(new).T
    expected = np.quantile(RNG.poisson(np.exp(draws)), [0.025, 0.975], axis=0).T
    assert_allclose(found["low", "high"], expected, rtol=0.01, atol=1)


@pytest.mark.parametrize(
    ("law", "draw", "low", "high", "whole"),
    [
        ("bernoulli(expit(a + b*x))", lambda x: RNG.random(len(x)) < special.expit(2 * x - 2), 0, 1, True),
        ("binomial(9, expit(a + b*x))", lambda x: RNG.binomial(9, special.expit(x - 1)), 0, 9, True),
        ("zero_inflated(poisson(exp(a + b*x)), p)", lambda x: RNG.poisson(3 + x) * (x * 7 % 1 < 0.7), 0, np.inf, True),
        ("zero_inflated(gamma(k, exp(b*x)), p)", lambda x: RNG.gamma(3, 1 + x) * (x * 7 % 1 < 0.7), 0, np.inf, False),
        ("beta(exp(a + b*x), c)", lambda x: RNG.beta(1 + x, 2), 0, 1, False),
        ("shifted(weibull(k, exp(b*x)), 5)", lambda x: 5 + RNG.weibull(2, len(x)), 5, np.inf, False),
        ("truncated(normal(a + b*x, s), 0, 4)", lambda x: 4 * RNG.beta(3 + x, 4), 0, 4, False),
    ],
)
def test_bands_stay_in_the_support_and_cover(law, draw, low, high, whole):
    x, fresh = np.linspace(0, 2, 150), np.linspace(0, 2, 40)
    found = th.fit(f"y ~ {law}", {"x": x, "y": draw(x)}).predict({"x": [*fresh, -8, 8]})
    values = found[BANDS].to_numpy()
    assert ((low <= values) & (values <= high)).all()
    assert ((values[:, 1] <= values[:, 0]) & (values[:, 0] <= values[:, 2])).all()
    assert not whole or (values[:, 3:] % 1 == 0).all()
    y = draw(np.tile(fresh, 100)).reshape(100, -1)
    assert ((values[:40, 3] <= y) & (y <= values[:40, 4])).mean() > 0.91


def test_uniform_band_passes_the_largest_value():
    y = RNG.uniform(size=10)
    high = th.fit("y ~ uniform(0, t)", y).predict({})["high"][0]
    assert 0.01 < (y.max() / high) ** 10 / 11 < 0.04  # the exact chance that a new value is above


def test_an_empty_cell_gives_an_empty_row_in_a_frame_of_the_same_kind():
    fit = th.fit("y ~ normal(a + b*x, sd)", {"x": X, "y": Y})
    found = fit.predict(pd.DataFrame({"x": [1.0, None, 2.0], "y": None, "sd": "text"}))
    assert found.isna().all(axis=1).tolist() == [False, True, False]
    assert_allclose(found.dropna(), fit.predict([1.0, 2.0]))
    assert np.isnan(fit.predict({"x": [None]}).to_numpy()).all()


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ({"x": 1, "g": ["a", "c"]}, {}, "level 'c' in row 2"),
        ({"g": "a"}, {}, "no column x"),
        ({"x": np.inf, "g": "a"}, {}, "x must be finite"),
        ({"x": "high", "g": "a"}, {}, "must hold numbers"),
        (None, {"level": 95}, "probability"),
        (None, {"response": "z"}, "no response z"),
    ],
)
def test_bad_input_is_explained(new, options, message):
    fit = th.fit("y ~ normal(a[g] + b*x, sd)", {"x": X, "y": Y, "g": ["a", "b"] * 6})
    with pytest.raises(th.Error, match=message):
        fit.predict(new, **options)


def test_an_impossible_argument_gives_an_empty_row_and_a_warning():
    fit = th.fit("y ~ poisson(a + b*x)", {"x": X, "y": RNG.poisson(5 + 9 * X)})
    with pytest.warns(th.FitWarning, match="poisson's mean"):
        found = fit.predict({"x": [1, -50]})
    assert np.isnan(found.to_numpy()).all(axis=1).tolist() == [False, True]


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_only_what_is_unidentified_is_open():
    fit = th.fit("y ~ normal(a + b*x + c*z, sd)", {"x": X, "z": 2 * X, "y": Y})
    with pytest.warns(th.FitWarning, match="unidentified"):
        found = fit.predict({"x": [0.7, 0.7], "z": [1.4, 0]})
    assert_allclose(found[BANDS][0], textbook(Y, sm.add_constant(X), np.array([[1, 0.7]])), 1e-6)
    assert found[BANDS[1:]].row(1) == (-np.inf, np.inf, -np.inf, np.inf)
    assert np.isnan(found["parameter_variance"][1])


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_a_separated_level_has_its_profile_band():
    fit = th.fit("y ~ bernoulli(expit(b[g]))", {"g": ["a"] * 6 + ["b"] * 6, "y": [0, 1] * 3 + [1] * 6})
    found = fit.predict({"g": "b"})
    assert_allclose(found[BANDS].row(0), [1, np.exp(-stats.chi2.ppf(0.95, 1) / 12), 1, 0, 1], atol=1e-4)


def test_a_categorical_response_gives_each_probability():
    found = th.fit("x ~ categorical(p)", {"x": list("a" * 10 + "b" * 20 + "c" * 10)}).predict({})
    half = stats.norm.ppf(0.975) / np.sqrt(10)
    assert_allclose(found["p[b]", "low[b]", "high[b]"].row(0), special.expit([0, -half, half]), 1e-6)


def test_latents_predict_seen_and_new_groups():
    group = np.repeat(np.arange(8), 6)
    y = np.repeat(np.linspace(-6, 6, 8), 6) + RNG.normal(size=48)
    fit = th.fit("y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", {"y": y, "g": group})
    found = fit.predict({"g": ["7", "other"]})
    assert_allclose(found["mean"], [fit.estimate["m"] + fit.latent["u[7]"][0], fit.estimate["m"]], atol=1e-6)
    sd = np.hypot(fit.estimate["s"], fit.estimate["tau"])
    assert_allclose(fit.log_predictive({"g": "other", "y": 1}), stats.norm.logpdf(1, fit.estimate["m"], sd))
    drawn = fit.simulate({"g": ["other", "other"]}, reps=4000)["y"].to_numpy().reshape(-1, 2)
    assert_allclose(np.cov(drawn.T), np.diag([fit.estimate["s"] ** 2] * 2) + fit.estimate["tau"] ** 2, 0.1)


@pytest.mark.parametrize("level", [0.5, 0.999])
def test_count_bands_from_a_precise_fit_are_the_quantiles(level):
    table = {"x": [0, 0, 1, 1], "y": [1, 9, 20, 400], "n": [10**12] * 4}
    fit = th.fit("y ~ negative_binomial(exp(a + b*x), k)", table, weights="n")
    found, k = fit.predict({"x": np.linspace(-2, 1.5, 15)}, level=level), fit.estimate["k"]
    law = stats.nbinom(k, k / (k + np.asarray(found["mean"])))
    assert_allclose([found["low"], found["high"]], law.interval(level))
