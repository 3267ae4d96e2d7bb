"""Python functions in a model give the fit of the same formula written in the text."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize

import thetahat as th

T = np.linspace(0, 10, 25)
DATA = {"t": T, "y": 5 * np.exp(-0.4 * T) + np.random.default_rng(1).normal(0, 0.1, 25)}


def traced(t, a, k):
    return a * np.exp(-k * t)


def solved(t, a, k):
    return integrate.odeint(lambda y, _: -k * y, a, t, rtol=1e-11, atol=1e-12)[:, 0]


@pytest.fixture(scope="module")
def written():
    return th.fit("y ~ normal(a*exp(-k*t), sd); half = log(2)/k", DATA)


@pytest.mark.parametrize(
    ("function", "start"),
    [(traced, None), (np.vectorize(lambda t, a, k: a * math.exp(-k * t)), None), (solved, {"a": 1, "k": 1})],
    ids=["traced", "vectorized", "ode"],
)
def test_a_function_fits_as_its_formula(function, start, written):
    functions = {"decay": function, "half_life": lambda k: math.log(2) / k}
    fit = th.fit("y ~ normal(decay(t, a, k=k), sd); half = half_life(k)", DATA, functions=functions, start=start)
    assert fit.ok
    assert fit.estimate == pytest.approx(written.estimate, rel=1e-6)
    assert fit.se == pytest.approx(written.se, rel=1e-3)


def test_an_estimate_of_exactly_zero_has_its_error():
    x = np.linspace(-1, 1, 24)
    data, text = {"x": x, "y": 2 + 0.01 * np.sin(7 * x)}, "y ~ normal({}, sd)"
    fit = th.fit(text.format("f(x, a, b)"), data, functions={"f": lambda x, a, b: a + b * np.asarray(x) ** 2})
    assert fit.se == pytest.approx(th.fit(text.format("a + b*x^2"), data).se, rel=1e-4)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (traced, th.ModelError, "missing a required argument"),
        (3.0, th.ModelError, "cannot be called"),
        (lambda t, a: np.asarray(t)[:3] * a, th.FitError, "for 25 rows"),
    ],
)
def test_a_wrong_function_gets_a_clear_error(function, error, words):
    with pytest.raises(error, match=words):
        th.fit("y ~ normal(f(t, a), sd)", DATA, functions={"f": function})


def test_an_opaque_function_of_a_latent_alone():
    rng, group = np.random.default_rng(2), np.repeat(np.arange(6), 4)
    data, text = (
        {"g": group, "y": rng.normal(size=6)[group] + rng.normal(0, 0.3, 24)},
        "y ~ normal(a + {}, s); u[g] ~ normal(0, t)",
    )
    fit = th.fit(text.format("same(u[g])"), data, functions={"same": lambda u: np.asarray(u, dtype=float)})
    assert fit.estimate == pytest.approx(th.fit(text.format("u[g]"), data).estimate, rel=1e-4)


BLUR = np.exp(-np.abs(np.subtract.outer(T, T)))
SETS = np.arange(25) // 5


def shares(utility, dataset_index):
    return np.exp(utility) / np.bincount(dataset_index.astype(int), np.exp(utility))[dataset_index.astype(int)]


@pytest.mark.parametrize(
    ("mean", "curve"),
    [
        ("blur(a*exp(-k*t))", lambda t, a, k: BLUR @ traced(t, a, k)),
        ("blur(a*blur(exp(-k*t)))", lambda t, a, k: BLUR @ BLUR @ traced(t, a, k)),
        ("a*shares(k*t, set)", lambda t, a, k: a * shares(k * t, SETS)),
    ],
)
def test_a_function_that_mixes_rows_may_be_given_a_curve(mean, curve):
    y = curve(T, 5, 0.4) + np.random.default_rng(3).normal(0, 0.1, 25)
    functions = {"blur": lambda v: BLUR @ v, "shares": shares}
    fit = th.fit(f"y ~ normal({mean}, sd)", {"t": T, "y": y, "set": SETS}, functions=functions)
    estimates, covariance = optimize.curve_fit(curve, T, y, [5, 0.4])
    errors = fit.standard_errors("least_squares")
    assert fit.ok
    assert [fit.estimate["a"], fit.estimate["k"]] == pytest.approx(estimates, rel=1e-5)
    assert [errors["a"], errors["k"]] == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-3)


@pytest.mark.parametrize("mean", ["blur(a[set]*exp(-k*t))", "blur(a[set])*exp(-k*t)", "shares(a[set], t > 5)"])
def test_a_function_that_mixes_levels_is_refused(mean):
    functions = {"blur": lambda v: BLUR @ v, "shares": shares}
    with pytest.raises(th.ModelError, match="mixes the levels of a"):
        th.fit(f"y ~ normal({mean}, sd)", DATA | {"set": SETS}, functions=functions)


def test_a_function_may_mix_the_rows_within_each_level():
    within = BLUR * (SETS[:, None] == SETS)
    fit = th.fit("y ~ normal(blur(a[set]*t), 0.1)", DATA | {"set": SETS}, functions={"blur": lambda v: within @ v})
    design = within @ (T[:, None] * np.eye(5)[SETS])
    assert list(fit.estimate.values()) == pytest.approx(np.linalg.lstsq(design, DATA["y"])[0], rel=1e-6)
    assert list(fit.se.values()) == pytest.approx(0.1 / np.linalg.norm(design, axis=0), rel=1e-4)


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_a_row_without_a_value_leaves_the_bands_of_the_others():
    functions = {"root": lambda t, a: a * np.sqrt(np.asarray(t))}
    fit = th.fit("y ~ normal(root(t, a), sd)", {"t": T, "y": 30 * np.sqrt(T) + DATA["y"]}, functions=functions)
    assert fit.predict({"t": [4, -1]})["parameter_variance"][0] == pytest.approx(4 * fit.se["a"] ** 2, rel=1e-4)


def test_a_function_that_fails_only_at_some_values_is_not_blamed():
    functions = {"f": lambda t, a: np.asarray(t) * math.sqrt(a) + 1}
    with pytest.raises(th.FitError, match=r"No parameter values .* At some values, f raised ValueError"):
        th.fit("y ~ normal(f(t, a), -1 - b^2)", DATA, functions=functions)
