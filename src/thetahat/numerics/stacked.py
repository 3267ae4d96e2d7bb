"""Linear systems for a large batch of small matrices, where NumPy's own solvers spend their time looping."""

import numpy as np

from thetahat.numerics.arrays import Array

FEW_COORDINATES = 12


def is_crowded(problems: int, size: int) -> bool:
    """Whether NumPy does better to loop over the coordinates, with all problems at once, than over the problems."""
    return problems > 8 * size and size <= FEW_COORDINATES


def eliminate(matrix: Array, right: Array, least: float) -> Array:
    """matrix⁻¹ × right for a stack of small positive definite matrices. NaN where a pivot is `least` or less.

    NumPy's stacked solvers take the matrices one by one, and raise for the whole batch.
    """
    count, size, _ = matrix.shape
    rows = np.empty((size, size + right.shape[2], count))
    rows[:, :size], rows[:, size:] = matrix.transpose(1, 2, 0), right.transpose(1, 2, 0)
    for k in range(size):
        pivot = rows[k, k + 1 :] / np.where(rows[k, k] > least, rows[k, k], np.nan)
        rows[:, k + 1 :] -= rows[:, k, None] * pivot
        rows[k, k + 1 :] = pivot
    return rows[:, size:].transpose(2, 0, 1)
