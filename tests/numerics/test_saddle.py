"""The block factorisation of a saddle-point matrix, against NumPy on the dense matrix."""

import numpy as np
import pytest

from thetahat.numerics.kernels import KERNELS, KernelMatrix, semidefinite_root
from thetahat.numerics.saddle import SaddleFactor, SaddlePattern

SIZE = 30


@pytest.mark.parametrize("n_dense", [0, 6, 20])
@pytest.mark.parametrize("variance", [1.0, 1e-30])
def test_solve_determinant_and_inverse(n_dense, variance):
    rng = np.random.default_rng(0)
    nodes = np.arange(SIZE)
    dense, unpaired = nodes < n_dense, np.isin(nodes, [23, 25])
    paired = ~dense & ~unpaired
    design = np.eye(SIZE) * (nodes % 3 > 0) + np.eye(SIZE, k=1) * (nodes % 5 == 1)
    transition = np.diag(1.0 * ~unpaired) - paired[:, None] * (0.7 * np.eye(SIZE, k=-1) + 0.2 * np.eye(SIZE, k=-3))
    root = rng.standard_normal((n_dense, 3))
    covariance = np.diag(np.where(unpaired, 1.0, variance * paired))
    whole = np.block([[design.T @ design, transition.T], [transition, -covariance]])
    parts = whole.reshape(2, SIZE, 2, SIZE).transpose(0, 2, 1, 3)
    pattern = SaddlePattern(SIZE, *np.nonzero(parts.any(axis=(0, 1))), unpaired, dense)
    blocks = parts[:, :, None, pattern.row, pattern.column]
    whole[SIZE : SIZE + n_dense, SIZE : SIZE + n_dense] -= root @ root.T

    with np.errstate(all="ignore"):
        factor = SaddleFactor(pattern, blocks, (root @ root.T)[None] if n_dense else None)
    right = rng.standard_normal((2, 1, SIZE))
    inverse = np.linalg.inv(whole).reshape(2, SIZE, 2, SIZE).transpose(0, 2, 1, 3)
    assert factor.is_positive.all()
    assert factor.log_pivots.sum() == pytest.approx(np.linalg.slogdet(whole)[1])
    assert factor.solve(right).ravel() == pytest.approx(np.linalg.solve(whole, right.ravel()), abs=1e-9)
    assert factor.inverse()[:, :, 0] == pytest.approx(inverse[:, :, pattern.row, pattern.column], abs=1e-9)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_slopes_of_a_kernel_are_its_differences(kernel):
    rng = np.random.default_rng(0)
    inputs, move = rng.uniform(1, 2, (3, 1, 5)), 1e-6 * rng.standard_normal((3, 1, 5))
    weights = np.cov(rng.standard_normal((5, 8)))[None]
    up, down = (
        (KernelMatrix(kernel, x[0], x[1:]).covariances() * weights).sum() for x in (inputs + move, inputs - move)
    )
    slopes = KernelMatrix(kernel, inputs[0], inputs[1:]).slopes(weights)
    assert (slopes * move).sum() == pytest.approx((up - down) / 2, rel=1e-6)


def test_a_singular_matrix_has_a_root():
    factor = np.random.default_rng(0).standard_normal((6, 2))
    root = semidefinite_root(factor @ factor.T)
    assert root @ root.T == pytest.approx(factor @ factor.T)
