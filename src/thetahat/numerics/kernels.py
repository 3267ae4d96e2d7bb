"""The correlation functions of Gaussian processes (Rasmussen and Williams 2006, section 4.2)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from thetahat.numerics.arrays import Array

#: Added to each point's correlation with itself. Without it, that of a smooth process is singular in rounding.
NUGGET = 1e-10
#: A correlation below exp(-this) is held there, since products of smaller numbers underflow, which is slow.
_FARTHEST = 100.0


def _squared_exponential(squares: Array) -> tuple[Array, Array]:
    correlations = np.exp(-np.minimum(squares / 2, _FARTHEST))
    return correlations, correlations


def _matern(twice_smoothness: int, squares: Array) -> tuple[Array, Array]:
    distances = np.minimum(math.sqrt(twice_smoothness) * np.sqrt(squares), _FARTHEST)
    decay = np.exp(-distances)
    if twice_smoothness == 1:
        return decay, np.divide(decay, distances, out=np.zeros(decay.shape), where=distances > 0)
    once = (1 + distances) * decay
    if twice_smoothness == 3:
        return once, 3 * decay
    return once + distances * distances * decay / 3, 5 / 3 * once


#: From squared distances r², in lengths: the correlation, and its rate of decline -2·d/d(r²).
KERNELS: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "exponential": partial(_matern, 1),
    "matern32": partial(_matern, 3),
    "matern52": partial(_matern, 5),
    "squared_exponential": _squared_exponential,
}


class KernelMatrix:
    """The covariances of points, given their `sds` (problems, points) and `places` (axes, problems, points)."""

    def __init__(self, kernel: str, sds: Array, places: Array) -> None:
        self._sds = sds
        self._places = places
        squares = sum(self._differences(axis) ** 2 for axis in range(len(places)))
        self._correlations, self._declines = KERNELS[kernel](np.asarray(squares))

    def _differences(self, axis: int) -> Array:
        return np.asarray(self._places[axis][:, None] - self._places[axis][..., None])

    def covariances(self) -> Array:
        """Shape (problems, points, points)."""
        matrices = self._correlations * self._sds[:, None] * self._sds[..., None]
        own = np.arange(matrices.shape[-1])
        matrices[:, own, own] *= 1 + NUGGET
        return np.asarray(matrices)

    def slopes(self, weights: Array) -> Array:
        """For symmetric weights: the derivatives of Σ weights·covariances by the sds, and then by the places."""
        scaled = weights * self._sds[:, None]
        by_sds = np.einsum("bij,bij->bi", scaled, self._correlations) + NUGGET * np.einsum("bii->bi", scaled)
        scaled *= self._declines
        by_places = [np.einsum("bij,bij->bi", scaled, self._differences(axis)) for axis in range(len(self._places))]
        return np.array([2 * by_sds, *(2 * self._sds * each for each in by_places)])


def semidefinite_root(matrix: Array) -> Array:
    """R with R·Rᵀ equal to a covariance matrix that may be singular, by Cholesky's method with pivoting."""
    from scipy.linalg.lapack import dpstrf

    triangle, order, rank, _ = dpstrf(matrix, lower=True)
    root = np.zeros(matrix.shape)
    root[order - 1, :rank] = np.tril(triangle)[:, :rank]
    return root
