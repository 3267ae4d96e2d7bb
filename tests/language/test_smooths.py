"""smooth(x) against learn.Smoother, scipy's smoothing spline and the truth of simulations."""

import numpy as np
import pytest
from scipy import interpolate

import thetahat as th
from thetahat.language.linear.smooths import place_smooth, smooth_function
from thetahat.learn import Smoother

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 7, 120)
DATA = {"x": X, "y": np.sin(X) + 0.3 * X + RNG.normal(0, 0.3, 120), "g": np.tile(["a", "b"], 60)}
MODEL = "y ~ normal(linear(smooth(x, knots=10)), s)"
GRID = np.linspace(-1, 8, 19)


def curve(fit, x, **others):
    return np.asarray(fit.predict({"x": x, **others})["mean"])


@pytest.fixture(scope="module")
def fit():
    return th.fit(MODEL, DATA)


@pytest.fixture(scope="module")
def smoother():
    return Smoother(n_knots=10).fit(X[:, None], DATA["y"])


def test_reml_gives_the_curve_of_smoother(smoother):
    fit = th.fit(MODEL, DATA, method="reml")
    assert curve(fit, GRID) == pytest.approx(smoother.predict(GRID[:, None]), abs=1e-5)
    assert fit.estimate["s"] ** 2 == pytest.approx(smoother.noise_variance_, rel=1e-4)


def test_by_default_the_curve_and_its_band_are_close_to_those_of_smoother():
    fit = th.fit("y ~ normal(linear(smooth(x)), s)", DATA)
    inside = GRID[3:-3]
    mean, se = Smoother().fit(X[:, None], DATA["y"]).predict(inside[:, None], return_std=True)
    found = fit.predict({"x": inside})
    assert not fit.findings
    assert (np.abs(np.asarray(found["mean"]) - mean) < 0.15 * se).all()  # Smoother has 100 knots, and uses REML
    assert np.asarray(found["parameter_variance"]) ** 0.5 == pytest.approx(se, rel=0.06)


def test_with_a_knot_at_each_value_it_is_the_smoothing_spline():
    x = np.array([0, 0.1, 0.25, 0.5, 0.6, 0.8, 1])
    y = np.sin(4 * x) + np.random.default_rng(1).normal(0, 0.1, (4, 7))
    fit = th.fit("y ~ normal(linear(smooth(x)), s)", {"x": np.tile(x, 4), "y": y.ravel()}, method="reml")
    alpha = Smoother().fit(np.tile(x, 4)[:, None], y.ravel()).alpha_
    assert curve(fit, x) == pytest.approx(
        interpolate.make_smoothing_spline(x, y.mean(axis=0), lam=alpha / 4)(x), abs=1e-5
    )
    assert "few_groups" not in {finding.kind for finding in fit.findings}


def test_the_intercept_is_the_mean_and_the_slope_that_of_least_squares(fit):
    assert fit.estimate["b[Intercept]"] == pytest.approx(DATA["y"].mean())
    assert fit.estimate["b[smooth(x).slope]"] == pytest.approx(np.polyfit(X, DATA["y"], 1)[0])
    assert fit.optimum.likelihood.n_groups(np.zeros(1, dtype=int)) == np.inf


def test_timestamps_need_no_rescaling(fit):
    moved = th.fit(MODEL, DATA | {"x": 1.7e9 + 60 * X})
    assert curve(moved, 1.7e9 + 60 * GRID) == pytest.approx(curve(fit, GRID), abs=1e-5)


def test_a_saved_fit_keeps_its_basis(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    assert curve(th.load(tmp_path / "fit.json"), GRID) == pytest.approx(curve(fit, GRID))


def test_two_smooths_and_a_group_term_for_counts():
    rng = np.random.default_rng(2)
    x, z = rng.uniform(-1, 1, (2, 200))
    g = np.arange(200) % 10
    eta = 3 + np.sin(2 * x) - z**2 + rng.normal(0, 0.3, 10)[g]
    data = {"x": x, "z": z, "g": g, "y": rng.poisson(np.exp(eta))}
    fit = th.fit("y ~ poisson(exp(linear(smooth(x, knots=6) + smooth(z, knots=6) + (1 | g))))", data)
    assert fit.ok
    assert np.sqrt(np.mean((np.log(curve(fit, x, z=z, g=g)) - eta) ** 2)) < 0.1
    assert fit.estimate["b.sd[Intercept|g]"] == pytest.approx(0.3, abs=0.15)


def test_a_straight_line_is_a_boundary():
    y = 1 + 2 * X + np.resize([0.3, -0.3], 120)[np.argsort(np.argsort(X))]
    fit = th.fit(MODEL, {"x": X, "y": y})
    assert fit.ok
    assert fit.estimate["b.sd[smooth(x)]"] == 0
    assert curve(fit, GRID) == pytest.approx(np.polyval(np.polyfit(X, y, 1), GRID), abs=1e-5)


def test_too_few_knots_are_a_finding():
    fit = th.fit(MODEL, DATA | {"y": DATA["y"] + 5 * np.sin(3 * X)})
    assert any("smooth(x, knots=20)" in finding.message for finding in fit.findings)


def test_means_are_refused_where_they_would_leave_out_the_error_of_the_curve():
    data = DATA | {"x": X.round()}
    fit = th.fit("y ~ normal(linear(g + smooth(x)), s)", data)
    assert np.mean(list(fit.means("g").estimate.values())) == pytest.approx(DATA["y"].mean())
    with pytest.raises(th.ModelError, match="depend on the curve smooth"):
        fit.means("x")


def test_a_basis_function_has_its_own_derivatives():
    basis = place_smooth("smooth(x)", X, np.ones(120), 8)
    value, slope, bend = (smooth_function(basis.knots, basis.functions[1], order).function for order in range(3))
    for function, derivative in [(value, slope), (slope, bend)]:
        assert derivative(GRID) == pytest.approx((function(GRID + 1e-6) - function(GRID - 1e-6)) / 2e-6, abs=1e-6)


def test_a_users_own_smooth_keeps_its_meaning():
    fit = th.fit("y ~ normal(linear(smooth(x)), s)", DATA, functions={"smooth": np.sin})
    assert fit.estimate["b[smooth(x)]"] == pytest.approx(np.polyfit(np.sin(X), DATA["y"], 1)[0])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("g*smooth(x)", "stands alone in the sum"),
        ("(smooth(x) | g)", "stands alone in the sum"),
        ("smooth(x, x)", "It takes one column"),
        ("smooth(x, knots=2)", "3 to 100 knots"),
        ("smooth(x > 3)", "at least 3 distinct values, but has 2"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(f"y ~ normal(linear({formula}), s)", DATA)
