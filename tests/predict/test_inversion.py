import math

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.predict.inversion import _end, _is_extreme

X = np.linspace(1, 10, 12)
NOISE = np.random.default_rng(0).normal(size=12)


@pytest.mark.parametrize("observed", [False, True])
@pytest.mark.parametrize("wanted", [9.0, -4.0])
def test_a_line_has_fiellers_interval(observed, wanted):
    y = 1 + 2 * X + NOISE
    ols = sm.OLS(y, sm.add_constant(X)).fit()
    (a, b), cov, square = ols.params, ols.cov_params(), stats.t.ppf(0.975, 10) ** 2
    terms = [b * b, 2 * b * (a - wanted), (a - wanted) ** 2]
    ends = np.roots(terms - square * np.array([cov[1, 1], 2 * cov[0, 1], cov[0, 0] + observed * ols.scale]))
    found = th.fit("y ~ normal(a + b*x, s)", {"x": X, "y": y}).invert("x", {"y": wanted}, observed=observed)
    assert_allclose([found.estimate, *found], [(wanted - a) / b, *sorted(ends)], 1e-6)


def test_a_doubtful_slope_gives_an_open_interval():
    found = th.fit("y ~ normal(a + b*x, s)", {"x": X, "y": NOISE}).invert("x", {"y": NOISE.mean()})
    assert tuple(found) == (-np.inf, np.inf)


def test_a_pole_is_no_solution():
    fit = th.fit("y ~ normal(top*x/(k + x), s)", {"x": X, "y": 10 * X / (2 + X) + NOISE / 10})
    assert_allclose(fit.invert("x", {"y": 6}).estimate, 6 * fit.estimate["k"] / (fit.estimate["top"] - 6))
    with pytest.raises(th.FitError, match="not 12 at any x"):
        fit.invert("x", {"y": 12})


def test_a_second_solution_is_reported():
    fit = th.fit("y ~ normal(a + b*x + c*x^2, s)", {"x": X, "y": (X - 5) ** 2 + NOISE / 100})
    found = fit.invert("x", {"y": 4})
    assert_allclose(found.estimate, 3, 0.01)
    assert [finding.kind for finding in found.findings] == ["multimodal"]


def test_other_covariates_are_given():
    fit = th.fit("y ~ normal(a[g] + b*x, s)", {"x": X, "y": X + NOISE, "g": ["p", "q"] * 6})
    assert_allclose(fit.invert("x", {"y": 5, "g": "q"}).estimate, (5 - fit.estimate["a[q]"]) / fit.estimate["b"])
    for column, given, message in [
        ("x", {"y": 5}, "no column g"),
        ("g", {"y": 5, "x": 1}, "no numeric covariate"),
        ("x", {"g": "p"}, "value of the response"),
        ("x", {"y": "a", "g": "p"}, "finite number"),
    ]:
        with pytest.raises(th.Error, match=message):
            fit.invert(column, given)


def test_a_row_that_overflows_a_python_function_spoils_no_other():
    def decay(x, a, k):
        return np.array([a * math.exp(-k * v) for v in x])

    data = {"x": X, "y": 3 * np.exp(-X / 4) + NOISE / 20}
    untraced = th.fit("y ~ normal(decay(x, a, k), s)", data, functions={"decay": decay})
    traced = th.fit("y ~ normal(a*exp(-k*x), s)", data)
    assert_allclose(tuple(untraced.invert("x", {"y": 1.8})), tuple(traced.invert("x", {"y": 1.8})), 1e-4)
    with pytest.warns(th.FitWarning, match="out of its range on 1 of the rows"):
        found = untraced.predict({"x": [-1e5, 0.5]})
    expected = traced.predict({"x": [0.5]})
    for name in ("mean", "mean_low", "high"):
        assert_allclose(found[name], [np.nan, expected[name][0]], 1e-4)


def test_a_function_that_mixes_rows_is_not_called_on_some_of_them():
    def running(x, a, k):
        return np.cumsum([a * math.exp(-k * v) for v in x])

    data = {"x": X, "y": running(X, 3, 0.25) + NOISE / 20}
    fit = th.fit("y ~ normal(running(x, a, k), s)", data, functions={"running": running})
    with pytest.raises(th.DataError, match="running reads across rows"):
        fit.predict({"x": [-1e5, 0.5]})


def test_a_mean_is_extreme_only_far_from_the_data():
    grid = np.array([-500.0, -50, 0, 1, 50, 500])
    assert _is_extreme(grid, np.exp(grid), np.array([0.0, 1])).tolist() == [True, False, False, False, False, True]


@pytest.mark.parametrize(("last", "expected"), [(1e3, 1e3), (1e9, math.inf)])
def test_a_band_that_always_covers_ends_with_the_mean_or_never(last, expected):
    path = np.array([2.0, last])
    assert _end(lambda x: x > 0, 0.5, path, np.zeros(2, dtype=bool), np.array([0.0, 1])) == expected
