"""Single steps against the solutions of the subproblem."""

import numpy as np
import pytest

from thetahat.optimize.subproblem import trust_region_step

GRADIENT = np.array([1.0, -2.0])
MATRIX = np.array([[2.0, 0.9], [0.9, 1.0]])


def step_from_zero(gradient, matrix, radius, low=-np.inf, count=1):
    ones = np.ones((count, len(gradient)))
    matrices, radii = np.tile(matrix, (count, 1, 1)), np.full(count, radius)
    return trust_region_step(0 * ones, gradient * ones, matrices, ones, radii, low * ones, np.inf * ones, np.inf)


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("radius", [100.0, np.nan])
def test_inside_the_region_the_step_is_newtons(radius, count):
    step, newton = step_from_zero(GRADIENT, MATRIX, radius, count=count), np.linalg.solve(MATRIX, GRADIENT)
    assert step.theta[-1] == pytest.approx(newton)
    assert step.decrement[-1] == pytest.approx(GRADIENT @ newton)
    assert step.predicted_gain[-1] == pytest.approx(GRADIENT @ newton / 2)
    assert step.concave.all()


def test_many_coordinates_get_newtons_step_too():
    matrix = np.eye(50) + 0.1
    step = step_from_zero(np.arange(50.0), matrix, np.inf)
    assert step.theta[0] == pytest.approx(np.linalg.solve(matrix, np.arange(50.0)))


@pytest.mark.parametrize("count", [1, 200])
def test_a_limited_step_is_the_best_of_its_length(count):
    step = step_from_zero(GRADIENT, MATRIX, 0.5, count=count)
    angles = np.linspace(0, 2 * np.pi, 20_000)
    circle = step.length[0] * np.column_stack([np.cos(angles), np.sin(angles)])
    assert 0.5 <= step.length[0] <= 0.55
    assert step.predicted_gain[0] == pytest.approx(((GRADIENT - circle @ MATRIX / 2) * circle).sum(axis=1).max())


def test_a_saddle_is_left_along_its_negative_curvature():
    step = step_from_zero(np.zeros(2), np.diag([1.0, -1.0]), 0.5)
    assert not step.concave[0]
    assert np.abs(step.theta[0]) == pytest.approx([0, 0.5])


@pytest.mark.parametrize("slope", [-2.0, 0.1])  # at 0.1 the gradient points into the box, and Newton's step out of it
def test_a_coordinate_stays_on_the_bound_that_holds_it(slope):
    step = step_from_zero(np.array([1.0, slope]), MATRIX, 100.0, low=np.array([-np.inf, 0]))
    assert step.theta[0] == pytest.approx([0.5, 0])
