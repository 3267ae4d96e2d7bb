"""Finite differences against derivatives in closed form."""

import numpy as np
import pytest

from thetahat.numerics.differences import CentralDifferences, adaptive_stencil, bounded_jacobian, central_difference


def test_a_central_difference():
    assert central_difference(lambda h: np.sin(1 + h), 1e-5) == pytest.approx(np.cos(1), rel=1e-9)


def test_the_gradient_and_hessian_of_a_batch():
    slopes = np.array([[1.0, -2.0], [0.5, 3.0], [2.0, 0.25]])  # exp(slopes·x) for two problems
    found = CentralDifferences(lambda moves: np.exp((slopes * moves).sum(axis=1)), np.ones(2), 1e-3 / np.abs(slopes))
    assert found.gradient() == pytest.approx(slopes, rel=1e-6)
    assert found.extrapolated_gradient() == pytest.approx(slopes, rel=1e-11)
    assert found.hessian() == pytest.approx(slopes * slopes[:, None], rel=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_adaptive_step_suits_any_units(unit):
    stencil = adaptive_stencil(lambda h: np.arctan(np.array([1 + h / unit])), np.arctan([1.0]), 1e-4)
    assert stencil.first() * unit == pytest.approx([0.5], rel=1e-6)
    assert stencil.second() * unit**2 == pytest.approx([-0.5], rel=1e-3)


def test_a_jacobian_is_one_sided_at_a_bound_and_at_the_end_of_the_domain():
    def f(points, problems):
        assert (points[:, 0] >= 1).all()
        return np.where(points[:, 1:] > 2, np.nan, points[:, :1] * points[:, 1:])

    x = np.array([[1.0, 2.0], [3.0, 1.0]])
    bounds = np.array([1.0, -np.inf]), np.full(2, np.inf)
    found = bounded_jacobian(f, x, f(x, None), np.full(x.shape, 1e-4), bounds, 1)
    assert found[..., 0] == pytest.approx(x[:, ::-1], rel=1e-9)
