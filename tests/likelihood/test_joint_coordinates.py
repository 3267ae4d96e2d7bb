"""The coordinates of ARMA coefficients and of transition matrices."""

import numpy as np
import pytest

from thetahat.engine.graph import parameter
from thetahat.engine.rows import NO_ROWS
from thetahat.language.lag_polynomial import LagPolynomial
from thetahat.language.parameter import Parameter
from thetahat.likelihood.transform import Transform


def coefficients(order, is_moving_average):
    polynomial = LagPolynomial(tuple(parameter(f"c{lag}") for lag in range(order)), is_moving_average)
    each = zip(polynomial.names, polynomial.limits, strict=True)
    return [Parameter(name, None, np.array(-limit), np.array(limit), polynomial=polynomial) for name, limit in each]


def matrix(size, held=()):
    low, high = np.zeros(size**2), np.ones(size**2)
    for at, value in held:
        low[at] = high[at] = value
    return [Parameter("p", tuple(map(str, range(size**2))), low, high, n_states=size)]


def points(transform, count):
    return np.random.default_rng(0).uniform(transform.low, transform.high, (count, transform.size))


@pytest.mark.parametrize("sign", [-1, 1])
def test_every_point_of_the_box_has_its_roots_outside_the_unit_circle(sign):
    transform = Transform(coefficients(4, is_moving_average=sign == 1), [], [], NO_ROWS)
    for values in transform.constrain(points(transform, 50)):
        assert np.abs(np.roots([1, *(sign * values)])).max() < 1


def test_a_polynomial_on_the_edge_has_coordinates():
    transform = Transform(coefficients(3, is_moving_average=True), [], [], NO_ROWS)
    values = transform.constrain(np.array([[0.3, -0.2, 1.0], [0.3, -1.0, 0.5], [1.0, 0.1, 0.5]]))
    assert transform.constrain(transform.unconstrain(values)) == pytest.approx(values, abs=1e-6)


def test_rows_of_a_transition_matrix_add_up_to_one_beside_fixed_chances():
    transform = Transform(matrix(3, [(2, 0.0), (4, 0.25)]), [], [], NO_ROWS)
    values = transform.constrain(points(transform, 20))
    assert (transform.low < transform.high).sum() == 4
    assert values.reshape(-1, 3, 3).sum(axis=2) == pytest.approx(1)
    assert (values[:, [2, 4]] == [0, 0.25]).all()


@pytest.mark.parametrize("unknowns", [coefficients(5, False), coefficients(4, True), matrix(4), matrix(3, [(1, 0.2)])])
def test_inverse_and_jacobian_agree_with_the_map(unknowns):
    transform = Transform(unknowns, [], [], NO_ROWS)
    theta, free = points(transform, 1)[0], transform.low < transform.high
    assert transform.unconstrain(transform.constrain(theta)) == pytest.approx(theta)
    steps = 1e-6 * np.eye(transform.size)[free]
    slopes = (transform.constrain(theta + steps) - transform.constrain(theta - steps)).T / 2e-6
    assert transform.jvp(theta, np.eye(transform.size)[:, free]) == pytest.approx(slopes, abs=1e-7)
    assert transform.log_jacobian(theta) == pytest.approx(np.linalg.slogdet(slopes[free])[1], abs=1e-6)
    assert (transform.inverse_jacobian(theta) @ slopes)[free] == pytest.approx(np.eye(free.sum()), abs=1e-6)
