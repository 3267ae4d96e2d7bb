"""Variable projection against linear least squares, and the curves that its random starts recover."""

import numpy as np
import pytest

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.curve_problem import CurveProblem
from thetahat.estimate.starts.curves import CurveSearch
from thetahat.estimate.starts.sampler import WORKING, StartSampler
from thetahat.estimate.starts.varpro import VariableProjection
from thetahat.optimize.trust_region import first_dataset

X = np.linspace(0, 10, 60)
NOISE = np.random.default_rng(0).normal(0, 0.01, len(X))
DECAY = 3 * np.exp(-0.7 * X) - 1 + NOISE


def curve_of(mean, y, extra=""):
    """The curve in the coordinates, their transform, and the rows."""
    likelihood = th.fit(f"y ~ normal({mean}, 1){extra}", {"x": X, "y": y}).optimum.likelihood
    return likelihood.observations[0].distribution.mean(), likelihood.transform, Rows(len(X), {"x": X, WORKING: y})


def projected_decay(extra=""):
    curve, transform, rows = curve_of("a*exp(-k*x) + c", DECAY, extra)
    return VariableProjection(curve, transform, rows, np.zeros(3), ["a", "c"], ["k"])


def least_squares(rate):
    """The best linear parameters, and the log-likelihood that is left, up to a constant."""
    linear, (squares,), *_ = np.linalg.lstsq(np.column_stack([np.exp(-rate * X), np.ones(len(X))]), DECAY, rcond=None)
    return linear, -len(X) / 2 * np.log(squares / 2)


@pytest.mark.parametrize("rate", [0.2, 2.0])
def test_the_value_and_its_slope_are_those_of_linear_least_squares(rate):
    objective, point = projected_decay(), np.array([[rate]])
    linear, expected = least_squares(rate)
    value, score, _ = objective.value_grad_hess(point, first_dataset(1))
    assert objective.complete(point)[0, objective.linear] == pytest.approx(linear)
    assert [value[0], objective.value(point, first_dataset(1))[0]] == pytest.approx([expected, expected])
    assert score[0, 0] == pytest.approx((least_squares(rate + 1e-6)[1] - least_squares(rate - 1e-6)[1]) / 2e-6, 1e-5)


def test_a_linear_parameter_stays_on_its_bound_and_the_other_adapts():
    objective, basis = projected_decay("; c >= -0.5"), np.exp(-0.7 * X)
    linear = objective.complete(np.array([[0.7]]))[0, objective.linear]
    assert linear == pytest.approx([basis @ (DECAY + 0.5) / (basis @ basis), -0.5])


@pytest.mark.parametrize(
    ("mean", "y", "truth"),
    [
        ("a*exp(-((x - m)/w)^2)", 2e6 * np.exp(-(((X - 7) / 0.5) ** 2)), {"a": 2e6, "m": 7, "w": 0.5}),
        ("a*sin(w*x) + b*cos(w*x)", np.sin(11 * X) - 2 * np.cos(11 * X), {"a": 1, "b": -2, "w": 11}),
    ],
    ids=["peak", "wave"],
)
def test_a_curve_is_found_with_positive_widths_and_frequencies(mean, y, truth):
    curve, transform, rows = curve_of(mean, y + NOISE)
    with np.errstate(all="ignore"):
        problem = CurveProblem(curve, transform, rows, np.zeros(3), list(truth), np.random.default_rng(0))
        fits = CurveSearch(problem).run().theta
    assert fits[0, transform.positions(truth)] == pytest.approx(list(truth.values()), rel=0.01)


def test_every_drawn_curve_passes_through_its_reference_row():
    curve, transform, rows = curve_of("a*x^2 + b*x + c", DECAY)
    theta = np.zeros((50, 3))
    with np.errstate(all="ignore"):
        sampler = StartSampler(transform, rows, theta, "abc", np.random.default_rng(0))
        sampler.match_curve(curve)
    a, b, c = np.array([transform.constrain(point) for point in theta])[:, transform.positions("abc")].T
    x = X[sampler.reference_rows]
    assert a * x**2 + b * x + c == pytest.approx(DECAY[sampler.reference_rows])
    assert len(np.unique(a)) > 25
