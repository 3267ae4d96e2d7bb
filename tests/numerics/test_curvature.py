"""DenseCurvature against NumPy's own linear algebra, on matrices whose coordinates have wildly different units."""

import numpy as np
import pytest

from thetahat.numerics.curvature import DenseCurvature, conditional_errors


def information(rng, batch, size, rank=None):
    """Matrices JᵀJ before and after a change of units, and the units."""
    jacobian = rng.normal(size=(*batch, rank or 2 * size, size))
    plain, units = jacobian.swapaxes(-1, -2) @ jacobian, 10.0 ** rng.uniform(-8, 8, size)
    return plain, plain * units * units[:, None], units


@pytest.mark.parametrize(("batch", "size"), [((), 4), ((3,), 5), ((200,), 3), ((), 210), ((1,), 210)])
def test_agrees_with_numpy_in_any_units(batch, size):
    rng = np.random.default_rng(size)
    plain, matrix, units = information(rng, batch, size)
    curvature, inverse, right = DenseCurvature(matrix), np.linalg.inv(plain), rng.normal(size=(*batch, size))
    assert not curvature.is_singular.any()
    assert not curvature.nullity.any()
    assert curvature.inverse() * units * units[:, None] == pytest.approx(inverse, abs=1e-9)
    assert curvature.inverse_diagonal() * units**2 == pytest.approx(inverse.diagonal(0, -2, -1))
    assert curvature.solve(right * units) * units == pytest.approx((inverse @ right[..., None])[..., 0], abs=1e-9)
    assert curvature.log_determinant() == pytest.approx(np.linalg.slogdet(plain)[1] + 2 * np.log(units).sum())
    root = curvature.inverse_root() * units[:, None]
    assert root @ root.swapaxes(-1, -2) == pytest.approx(inverse, abs=1e-9)


def test_coordinates_that_are_not_free_count_as_known():
    plain, free = information(np.random.default_rng(0), (), 5)[0], np.array([1, 0, 1, 1, 0], dtype=bool)
    curvature, part = DenseCurvature(plain, free), plain[np.ix_(free, free)]
    assert curvature.inverse()[np.ix_(free, free)] == pytest.approx(np.linalg.inv(part))
    assert not curvature.inverse()[~free].any()
    assert curvature.log_determinant() == pytest.approx(np.linalg.slogdet(part)[1])


@pytest.mark.parametrize("size", [6, 210])
def test_finds_the_null_space_in_any_units(size):
    plain, matrix, units = information(np.random.default_rng(1), (), size, rank=size - 2)
    curvature = DenseCurvature(matrix)
    assert curvature.is_singular
    assert curvature.nullity == 2
    assert curvature.log_determinant() == -np.inf
    assert plain @ (curvature.null_directions() * units[:, None]) == pytest.approx(0, abs=1e-8)


def test_a_saddle_is_singular_without_a_null_direction():
    curvature = DenseCurvature(np.array([[1.0, 2.0], [2.0, 1.0]]))
    assert curvature.is_singular
    assert curvature.nullity == 0


def test_a_coordinate_without_curvature_has_the_scale_one():
    assert conditional_errors(np.diag([4.0, 0.0, np.inf])).tolist() == [0.5, 1.0, 1.0]
