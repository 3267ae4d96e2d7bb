"""The split of integrated squared error, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression

import thetahat as th
from thetahat.learn import KDE

X = np.linspace(0, 2, 20)


def agrees(found, key, truth):
    return abs(found[key] - truth) < 3.5 * found[f"{key}_se"] + 1e-3 * found["mse"]


def kernel(h):
    return lambda y: lambda x: np.exp(-(((x[:, None] - y) / h) ** 2) / 2).mean(axis=1) / h / math.sqrt(math.tau)


def test_kernel_estimate_of_a_normal_has_its_exact_mise():
    found = th.audit(
        "y ~ normal(0, 1)", n=20, estimators={h: kernel(h) for h in (0.1, 0.6, 2.0)}, curve="density", reps=300
    )
    for row, h in zip(found.rows, (0.1, 0.6, 2.0), strict=True):  # Marron and Wand (1992)
        smoothed, unit = (1 + h * h) ** -0.5, 2 * math.sqrt(math.pi)
        assert agrees(row, "variance", (1 / h - smoothed) / 20 / unit)
        assert agrees(row, "bias_squared", (smoothed - 2**1.5 / math.sqrt(2 + h * h) + 1) / unit)
        assert row["mse"] == pytest.approx(row["bias_squared"] + row["variance"])
    assert found.best == found.to_dict()["best"] == "0.6"


def test_estimators_of_every_form_agree():
    estimators = {"own": kernel(0.5), "kde": KDE(0.5), "ml": "ml", "text": "normal"}
    estimators["frozen"] = lambda y: stats.norm(y.mean(), y.std()).pdf
    found = th.audit(
        "normal", {"mean": 0, "sd": 1}, 30, estimators, curve="density", grid=np.linspace(-6, 6, 99), reps=5
    )
    own, kde, *others = (row["mse"] for row in found.rows)
    assert own == pytest.approx(kde, rel=1e-3)
    assert others == pytest.approx([others[0]] * 3, rel=1e-5)


def test_density_that_jumps_is_integrated_closely():
    found = th.audit("y ~ exponential(2)", estimators=lambda y: stats.norm(0, 1).pdf, curve="density", reps=2)
    exact = 1 + 1 / (2 * math.sqrt(math.pi)) - 4 * math.exp(2) * stats.norm.sf(2)
    assert found.rows[0]["bias_squared"] == pytest.approx(exact, rel=2e-3)


def test_polynomials_have_the_bias_and_variance_of_a_projection():
    texts = {1: "y ~ normal(a + b*x, s)", 3: "y ~ normal(a + b*x + c*x^2 + d*x^3, s)"}
    found = th.audit("y ~ normal(sin(3*x), 0.5)", data={"x": X}, estimators=texts, curve="mean", reps=600, workers=2)
    for row, degree in zip(found.rows, texts, strict=True):
        left = np.sin(3 * X) - np.polynomial.Polynomial.fit(X, np.sin(3 * X), degree)(X)
        assert agrees(row, "bias_squared", np.mean(left**2))
        assert agrees(row, "variance", 0.25 * (degree + 1) / 20)
        assert row["prediction_error"] == pytest.approx(row["mse"] + 0.25)
    assert "prediction error" in str(found)


def test_regression_on_another_grid():
    estimators = {
        "ml": "ml",
        "sklearn": LinearRegression(),
        "numpy": lambda d: np.poly1d(np.polyfit(d["x"], d["y"], 1)),
    }
    found = th.audit(
        "y ~ normal(a + b*x, 1)", {"a": 0, "b": 1}, None, estimators, data={"x": X}, curve="mean", grid=[5.0], reps=100
    )
    assert found.table()["mse"].to_list() == pytest.approx([found.rows[0]["mse"]] * 3)
    assert agrees(found.rows[0], "variance", (1 + 16 / X.var()) / 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curve": "mean"}, "with covariates"),
        ({"grid": [2, 1]}, "rising order"),
        ({"estimators": 3}, "for a curve it must be"),
        ({"estimators": "y ~ norml(a, b)"}, "In the estimator"),
        ({"estimators": np.sort}, "must return a function"),
        ({"estimators": np.mean}, "must return a function"),
        ({"intervals": ["wald"]}, "go without it"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(th.Error, match=message):
        th.audit("y ~ normal(mu, 1)", {"mu": 0}, **{"curve": "density", "reps": 3} | options)


def test_needless_covariate_costs_variance_and_must_be_in_the_model():
    data, texts = {"x": X, "z": np.cos(9 * X)}, {"wide": "y ~ normal(a + b*x + c*z, s)"}
    with pytest.raises(th.ModelError, match="coefficient of 0"):
        th.audit("y ~ normal(x, 1)", data=data, estimators=texts, curve="mean")
    found = th.audit("y ~ normal(x + 0*z, 1)", data=data, estimators=texts, curve="mean", reps=200)
    assert agrees(found.rows[0], "variance", 3 / 20)
