"""curve_fit against scipy's, which gets good start values where ours gets none."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import thetahat as th

X = np.linspace(0.2, 8, 40)
NOISE = np.random.default_rng(0).normal(0, 0.05, 40)
ERRORS = np.linspace(0.5, 2, 40)
CORRELATED = 0.6 ** np.abs(np.subtract.outer(np.arange(40), np.arange(40))) * np.outer(ERRORS, ERRORS)
TIGHT = {"ftol": 1e-14, "xtol": 1e-14}


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def looped(x, a, k, c):
    return np.array([a * math.exp(-k * value) + c for value in x])


def in_place(x, a, k, c):
    y = np.zeros_like(x)
    y += a * np.exp(-k * x)
    y += c
    return y


def type_dependent(x, a, k, c):
    return decay(x, a, k, c) if isinstance(x, np.ndarray) else a * x + k + c


def peak(x, height, centre, width):
    return height * np.exp(-(((x - centre) / width) ** 2) / 2)


Y = decay(X, 3, 0.7, 1) + NOISE


def assert_same(ours, theirs):
    errors = np.sqrt(np.diag(theirs[1]))
    assert np.abs((ours[0] - theirs[0]) / errors).max() < 1e-3
    assert np.abs((ours[1] - theirs[1]) / np.outer(errors, errors)).max() < 1e-3


@pytest.mark.parametrize("f", [decay, looped, in_place, type_dependent])
def test_any_function_needs_no_start(f):
    assert_same(th.curve_fit(f, X, Y), optimize.curve_fit(decay, X, Y, [3, 0.7, 1], **TIGHT))


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("sigma", [0.3, ERRORS, CORRELATED], ids=["scalar", "1-D", "2-D"])
def test_sigma(sigma, absolute):
    options = {"sigma": sigma, "absolute_sigma": absolute}
    assert_same(th.curve_fit(decay, X, Y, **options), optimize.curve_fit(decay, X, Y, [3, 0.7, 1], **options, **TIGHT))


@pytest.mark.parametrize("bounds", [(0, [10, 0.5, 10]), optimize.Bounds([0, 0, 0], [10, 5, 10])])
def test_bounds(bounds):
    assert_same(th.curve_fit(decay, X, Y, bounds=bounds), optimize.curve_fit(decay, X, Y, bounds=bounds, **TIGHT))


@pytest.mark.parametrize(
    ("f", "arrange"),
    [
        (lambda x, a, k, c: a * np.exp(-k * x[0]) + c * x[1], lambda u, v: (u, v)),
        (lambda x, a, k, c: a * np.exp(-k * x[:, 0]) + c * x[:, 1], lambda u, v: np.column_stack([u, v])),
        (lambda x, a, k, c: a * np.exp(-k * x["u"]) + c * x["v"], lambda u, v: pd.DataFrame({"u": u, "v": v})),
        (lambda x, a, k, c: a * np.exp(-k * x["u"]) + c * x["v"], lambda u, v: {"u": u, "v": v}),
    ],
    ids=["tuple", "columns", "frame", "dict"],
)
def test_several_columns_of_x(f, arrange):
    x, y = arrange(X, ERRORS**3), Y + ERRORS**3 - 1
    assert_same(th.curve_fit(f, x, y), optimize.curve_fit(f, x, y, [3, 0.7, 1], **TIGHT))


def test_a_special_function_stays_in_the_graph():
    def f(x, a, k):
        return a * special.j0(k * x)

    y = f(X, 2, 1.7) + NOISE
    assert_same(th.curve_fit(f, X, y), optimize.curve_fit(f, X, y, [2, 1.7], **TIGHT))


@pytest.mark.parametrize("opaque", [False, True])
def test_a_narrow_peak_far_from_zero(opaque):
    def f(x, height, centre, width):
        return peak(np.asarray(x) if opaque else x, height, centre, width)

    x, y = 6560 + X, peak(X, 1e-9, 3, 0.4) + 1e-9 * NOISE
    estimates, covariance = th.curve_fit(f, x, y)
    shifted, expected = optimize.curve_fit(peak, X, y * 1e9, [1, 3, 0.4], **TIGHT)
    assert estimates == pytest.approx(shifted * [1e-9, 1, 1] + [0, 6560, 0], rel=1e-5)
    assert np.diag(covariance) == pytest.approx(np.diag(expected) * [1e-18, 1, 1], rel=1e-3, abs=0)


def test_missing_values():
    y = np.where(np.arange(40) == 3, np.nan, Y)
    options = {"sigma": ERRORS, "nan_policy": "omit"}
    assert_same(th.curve_fit(decay, X, y, **options), optimize.curve_fit(decay, X, y, [3, 0.7, 1], **options, **TIGHT))
    with pytest.raises(ValueError, match="Point 4"):
        th.curve_fit(decay, X, y)


def test_full_output_and_solver_options():
    ours = th.curve_fit(decay, list(X), list(Y), sigma=ERRORS, method="lm", maxfev=10, ftol=1e-3, full_output=True)
    theirs = optimize.curve_fit(decay, X, Y, [3, 0.7, 1], sigma=ERRORS, full_output=True, **TIGHT)
    assert ours[2].keys() == theirs[2].keys()
    assert ours[2]["fvec"] == pytest.approx(theirs[2]["fvec"], abs=1e-6)
    assert ours[4] in (1, 2, 3, 4)


@pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning")
@pytest.mark.parametrize("width", [0.5, -0.5])
@pytest.mark.parametrize("noise", [0, 1])
def test_p0_chooses_among_twins_and_an_exact_fit_is_no_fault(width, noise):
    y = peak(X, 2, 3, 0.6) + noise * NOISE
    with warnings.catch_warnings(action="error"):
        estimates, _ = th.curve_fit(peak, X, y, [1.5, 3.2, width])
    assert estimates == pytest.approx(optimize.curve_fit(peak, X, y, [2, 3, 1.2 * width], **TIGHT)[0], rel=1e-7)


def test_a_robust_loss_is_honoured():
    y, options = Y + 3 * (np.arange(40) == 9), {"loss": "soft_l1", "f_scale": 0.1, "method": "trf", **TIGHT}
    assert_same(th.curve_fit(decay, X, y, **options), optimize.curve_fit(decay, X, y, [3, 0.7, 1], **options))


def test_p0_counts_the_parameters():
    estimates, _ = th.curve_fit(lambda x, *p: np.polyval(p, x), X, Y, [1, 1, 1])
    assert estimates == pytest.approx(np.polyfit(X, Y, 2))


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_redundant_parameters_have_no_covariance():
    with pytest.warns(optimize.OptimizeWarning):
        estimates, covariance = th.curve_fit(lambda x, a, b: a * b * x, X, Y)
    assert estimates.prod() == pytest.approx(X @ Y / (X @ X))
    assert np.isinf(covariance).all()


def test_a_broken_function_shows_its_own_error():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        th.curve_fit(lambda x, a: len(x) / 0, X, Y)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a, b: np.where(x > 0.2, a * special.k0(b * (x - 0.2)), 0),
        lambda x, a, b: a + b * ((x > 3) + (x > 6)),
        lambda x, a, b: a + b * (1 * (x > 3) + (x > 6)),
        lambda x, a, b: a + b * (np.zeros_like(x > 0) + (x > 3) + (x > 6)),
    ],
    ids=["pole left out", "sum of masks", "sum of numbers", "mask filled in"],
)
def test_a_function_means_what_it_does_in_numpy(f):
    y = f(X, 3, 0.7) + NOISE
    assert_same(th.curve_fit(f, X, y), optimize.curve_fit(f, X, y, [3, 0.7], **TIGHT))


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="Did you mean absolute_sigma"):
        th.curve_fit(decay, X, Y, absolute_sgima=True)


@pytest.mark.parametrize("value", [0, math.inf, math.nan])
def test_a_bad_sigma_is_named(value):
    with pytest.raises(th.DataError, match=r"sigma must be finite and above 0, but is \w+ at point 4"):
        th.curve_fit(decay, X, Y, sigma=np.where(np.arange(40) == 3, value, 1))


def test_a_single_y_stands_for_every_point():
    assert_same(th.curve_fit(lambda x, a, k, c: decay(x, a, k, c) - Y, X, 0), th.curve_fit(decay, X, Y))


def test_missing_values_on_a_grid():
    def plane(grid, a, b):
        return np.ravel(a * grid[0] + b * grid[1])

    grid = np.array(np.meshgrid(np.arange(5.0), np.arange(8.0)))
    y = plane(grid, 2, 3) + NOISE
    expected = np.linalg.lstsq(grid.reshape(2, -1).T[1:], y[1:], rcond=None)[0]
    y[0] = np.nan
    assert th.curve_fit(plane, grid, y, nan_policy="omit")[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (2, 1)}, "bounds puts a between 2 and 1"),
        ({"bounds": (0, 2), "p0": [1, 3, 1]}, "p0 puts k at 3, outside its bounds"),
    ],
)
def test_bad_bounds_are_named(options, message):
    with pytest.raises(th.ModelError, match=message):
        th.curve_fit(decay, X, Y, **options)
