"""Curvature: an information matrix, or a batch of them, and the few questions that statistics asks of one.

Matrices are judged after scaling to a unit diagonal, so that no answer depends on the units of the coordinates.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.blas import eigh
from thetahat.numerics.bordered import Symmetric, diagonal
from thetahat.numerics.stacked import eliminate, is_crowded

#: A scaled eigenvalue below this leaves fewer than three digits of a standard error.
_SINGULAR = 1e-13
#: Rounding error in an eigenvalue grows with the matrix, and past this many coordinates the threshold grows with it.
_SMALL_MATRIX = 5
#: Scaled eigenvalues above this are so far from singular that a factorisation needs no second look.
WELL_CONDITIONED = 1e-6
#: From this many coordinates on, a Cholesky factor is tried first. It costs a tenth of the eigenvectors.
_LARGE_MATRIX = 200
#: A smaller change along a null direction, in conditional standard errors, is rounding error in that direction.
_NEGLIGIBLE_CHANGE = 1e-5
#: Entries are clipped to this, so that an infinite one cannot stop LAPACK.
LARGEST_ENTRY = 1e100


def singular_below(size: int) -> float:
    """The one definition of "singular": a scaled eigenvalue of a matrix of this size that is no more than this."""
    return _SINGULAR * max(1.0, size / _SMALL_MATRIX)


def conditional_errors(information: Symmetric) -> Array:
    """Each coordinate's standard error if the others were known: 1/√diagonal, or 1 where there is none."""
    sizes = np.abs(diagonal(information))
    return np.asarray(1 / np.sqrt(np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)))


class Curvature(ABC):
    """Minus the Hessian of a log-likelihood, for a batch of problems. Every result has the batch axes first."""

    @property
    @abstractmethod
    def is_singular(self) -> Mask:
        """Whether a matrix fails to be positive definite beyond rounding error."""

    @abstractmethod
    def solve(self, right: Array) -> Array:
        """H⁻¹·right, for one vector to each problem."""

    @abstractmethod
    def log_determinant(self) -> Array:
        """log det H."""

    @abstractmethod
    def inverse_diagonal(self) -> Array:
        """The diagonal of H⁻¹: the variances."""

    @abstractmethod
    def null_directions(self) -> Array:
        """For a batch of one: columns that span the directions without curvature."""


class Spectrum(NamedTuple):
    """The ascending eigenvalues of the scaled matrix, and its eigenvectors (columns) in the original coordinates."""

    values: Array
    vectors: Array


class DenseCurvature(Curvature):
    """Matrices of shape (..., size, size). Coordinates that are not `free` are taken as known, and get no variance."""

    def __init__(self, matrix: Array, free: Mask | None = None) -> None:
        self.matrix, self.size = matrix, matrix.shape[-1]
        self.free: Mask = np.broadcast_to(True if free is None else free, matrix.shape[:-1])
        self.threshold = singular_below(self.size)

    @cached_property
    def _scaled(self) -> tuple[Array, Array]:
        """The free part with a unit diagonal and the identity elsewhere, and the scale of each free coordinate."""
        scale = conditional_errors(self.matrix) * self.free
        with np.errstate(all="ignore"):
            scaled = self.matrix * scale[..., None]
            scaled *= scale[..., None, :]
        scaled.clip(-LARGEST_ENTRY, LARGEST_ENTRY, out=scaled)
        scaled[np.isnan(scaled)] = 0.0
        np.einsum("...ii->...i", scaled)[...] += ~self.free
        return scaled, scale

    @cached_property
    def spectrum(self) -> Spectrum:
        """Each coordinate that is not free adds an eigenvalue of 1, whose vector is zero."""
        scaled, scale = self._scaled
        values, vectors = eigh(scaled)
        return Spectrum(values, vectors * scale[..., None])

    @cached_property
    def large_inverse(self) -> Array | None:
        """The inverse by Cholesky's method, if this is one large matrix that is well conditioned. Otherwise None."""
        if self.size < _LARGE_MATRIX or self.matrix.size != self.size**2:
            return None
        from scipy.linalg import lapack

        scaled, scale = self._scaled[0].reshape(self.size, self.size), self._scaled[1].ravel()
        del self._scaled  # it is as large as the matrix
        root, failed = lapack.dpotrf(scaled)
        if failed:
            return None
        reciprocal_condition = lapack.dpocon(root, np.abs(scaled).sum(axis=0).max())[0]
        if not reciprocal_condition > WELL_CONDITIONED / self.size:
            return None
        upper = lapack.dpotri(root, overwrite_c=True)[0]
        return np.asarray((upper + np.triu(upper, 1).T) * scale * scale[:, None]).reshape(self.matrix.shape)

    @property
    def eigenvalues(self) -> Array:
        """Those of the `spectrum`."""
        return self.spectrum.values

    def eigenvectors(self, which: Index) -> Array:
        """For one matrix: the columns for these `eigenvalues`."""
        return self.spectrum.vectors[:, which]

    @property
    def is_well_conditioned(self) -> bool:
        """True only if that is known without the `spectrum`."""
        return self.large_inverse is not None

    @property
    def is_singular(self) -> Mask:
        if self.large_inverse is not None:
            return np.zeros(self.matrix.shape[:-2], dtype=bool)
        return np.asarray((self.spectrum.values <= self.threshold).any(axis=-1))

    @property
    def nullity(self) -> Index:
        """The number of directions without curvature."""
        if self.large_inverse is not None:
            return np.zeros(self.matrix.shape[:-2], dtype=np.intp)
        return np.asarray((np.abs(self.spectrum.values) <= self.threshold).sum(axis=-1))

    def null_directions(self) -> Array:
        if self.large_inverse is not None:
            return np.empty((self.size, 0))
        values, vectors = self.spectrum
        return vectors.reshape(self.size, self.size)[:, np.abs(values.ravel()) <= self.threshold]

    def inverse(self, threshold: float | None = None) -> Array:
        """The covariance matrix. Directions whose scaled eigenvalue is `threshold` or less are left out."""
        threshold = self.threshold if threshold is None else threshold
        if self.large_inverse is not None:
            return self.large_inverse
        with np.errstate(all="ignore"):
            if self.matrix.ndim != 3 or not is_crowded(len(self.matrix), self.size):
                return self._inverse_by_spectrum(threshold)
            scaled, scale = self._scaled
            inverse = eliminate(scaled, np.eye(self.size)[None], 0.0)
            # The trace of the inverse bounds the least eigenvalue from below.
            unsafe = ~(np.einsum("bii->b", inverse) < 1 / max(threshold, WELL_CONDITIONED))
            inverse = inverse * scale[..., None] * scale[:, None]
            inverse[unsafe] = DenseCurvature(self.matrix[unsafe], self.free[unsafe])._inverse_by_spectrum(threshold)
            return inverse

    def _inverse_by_spectrum(self, threshold: float) -> Array:
        values, vectors = self.spectrum
        weighted = vectors * np.where(values > threshold, 1 / values, 0.0)[..., None, :]
        return np.asarray(weighted @ vectors.swapaxes(-1, -2))

    def inverse_root(self) -> Array:
        """L such that L·Lᵀ is `inverse()`. It turns standard normal vectors into ones of that covariance."""
        values, vectors = self.spectrum
        kept = values > self.threshold
        return np.asarray(vectors * (kept / np.sqrt(np.where(kept, values, 1.0)))[..., None, :])

    def solve(self, right: Array) -> Array:
        return np.asarray((self.inverse() @ right[..., None])[..., 0])

    def solve_rows(self, right: Array) -> Array:
        """H⁻¹ times rows of shape (..., k, size)."""
        return np.asarray(right @ self.inverse())

    def inverse_diagonal(self) -> Array:
        return self.inverse().diagonal(0, -2, -1)

    def log_determinant(self) -> Array:
        """log det of the free part: -inf if it is singular."""
        values = self.spectrum.values
        logs = np.log(np.where(values > self.threshold, values, 1.0)).sum(axis=-1)
        logs -= 2 * np.log(conditional_errors(self.matrix)).sum(axis=-1, where=self.free)
        return np.where((values > self.threshold).all(axis=-1), logs, -np.inf)


def is_change(change: Array, conditional_error: Array) -> Mask:
    """Whether quantities really change along null directions of length 1, so that the data do not determine them."""
    return np.asarray(change > _NEGLIGIBLE_CHANGE * conditional_error)
