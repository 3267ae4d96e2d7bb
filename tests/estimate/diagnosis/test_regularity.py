"""The tests for a regular maximum and for a spike, on objectives whose shape is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from thetahat.estimate.diagnosis import regularity
from thetahat.estimate.edges import is_pole
from thetahat.optimize.maximise import is_stationary, maximise
from thetahat.optimize.result import OptimizeResult

FIRST = np.zeros(1, dtype=int)
BOTH = np.ones(2, dtype=bool)


def at_origin(function, information, converged=True):
    objective = SimpleNamespace(value=lambda theta, _: function(*theta.T), max_step=np.ones(2))
    origin = np.zeros((1, 2))
    information = np.array([information], dtype=float)
    return objective, OptimizeResult(origin, np.zeros(1), origin, information, np.zeros(1), np.array([converged]))


@pytest.mark.parametrize(
    ("function", "information", "regular"),
    [
        (lambda x, y: -(x**2 + 1e12 * y**2) / 2, [[1, 0], [0, 1e12]], True),
        (lambda x, y: 1 + x - np.exp(x) - y**2 / 2, np.eye(2), True),
        (lambda x, y: -((x - y) ** 2) / 2, [[1, -1], [-1, 1]], False),
        (lambda x, y: (x**2 - y**2) / 2, [[-1, 0], [0, 1]], False),
        (lambda x, y: -np.abs(x) - y**2 / 2, np.eye(2), False),
        (lambda x, y: 1e-12 * (1 - np.exp(-x)) - y**2 / 2, [[1e-12, 0], [0, 1]], False),
    ],
    ids=["other units", "skewed", "ridge", "saddle", "kink", "plateau"],
)
def test_a_regular_maximum_is_strict_and_quadratic(function, information, regular):
    objective, result = at_origin(function, information)
    assert regularity.is_regular_maximum(objective, result, FIRST, BOTH)[0] == regular
    assert regularity.is_regular_maximum(objective, result, FIRST, np.array([False, True]))[0]


def test_an_unfinished_run_is_no_maximum():
    objective, result = at_origin(lambda x, y: -(x**2 + y**2) / 2, np.eye(2), converged=False)
    assert not regularity.is_regular_maximum(objective, result, FIRST, BOTH)[0]
    assert not is_stationary(result)[0]


def test_only_the_coordinate_without_curvature_is_singled_out():
    objective, result = at_origin(lambda x, y: -(x**2) / 2 - y**4, [[1, 0], [0, 0]])
    assert regularity.nonquadratic_coordinates(objective, result, BOTH).tolist() == [1]


@pytest.mark.parametrize(
    ("power", "slack", "others", "pole"),
    [(-0.5, 1e-4, False, True), (-1e-4, 1e-9, False, False), (0, 1e-9, True, True), (0, 1e-4, True, False)],
)
def test_a_negative_power_of_the_slack_is_a_pole(power, slack, others, pole):
    assert is_pole(power, slack, others) == pole


@pytest.mark.parametrize(("y", "spike"), [([1, 2, 3, 4], True), ([1, 2, 3, 5], False)])
def test_a_line_through_every_point_is_a_spike_in_the_spread(likelihood_of, y, spike):
    likelihood = likelihood_of("y ~ normal(b*x, s)", {"x": [1, 2, 3, 4], "y": y})
    found = regularity.spike_coordinates(likelihood, maximise(likelihood, np.array([[0.5, 0.0]])))
    assert found.tolist() == [False, spike]
