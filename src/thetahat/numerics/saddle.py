"""Saddle-point matrices [[H, Jᵀ], [J, -K]] with one pattern, factorised in blocks of 2 by 2.

They stand for the curvature H + JᵀK⁻¹J without inverting K, and so stay accurate as a variance in K, or one in H⁻¹,
goes to 0 (Benzi, Golub and Liesen 2005). Each node has a variable and its Lagrange multiplier. If H and K are positive
semi-definite and J is a unit triangle, every block of nodes is regular, so the order of elimination can be fixed in
advance. The nodes of a dense part of K, the core, are left to the end and go to LAPACK.

Blocks have the shape (2, 2, problems, entries), and vectors (2, problems, nodes).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from thetahat.errors import ModelError
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.blas import blas_threads_for
from thetahat.numerics.curvature import singular_below
from thetahat.numerics.sparse import Pattern, links_of

#: The most updates of one factorisation: this many, and some for each node. Their indices take 50 bytes apiece.
_MOST_UPDATES, _MOST_PER_NODE = 5_000_000, 30
#: Up to this size, a call from Python costs more than the factorisation of a core.
_SMALL = 16


class SaddlePattern(Pattern):
    """The nodes `dense` are the core. Those that are `unpaired` have no row in J, so they go after their neighbours."""

    def __init__(self, size: int, i: Index, j: Index, unpaired: Mask, dense: Mask) -> None:
        self.unpaired = unpaired
        self._dense = dense
        self._updates = 0
        super().__init__(size, i, j)
        self.core = np.flatnonzero(dense)
        self.outside = ~dense
        places = np.flatnonzero(dense[self.row] & dense[self.column])
        rows, columns = (np.searchsorted(self.core, end[places]) for end in (self.row, self.column))
        self.dense = rows, columns, places

    def _choose(self, edges: Index, left: Mask, shuffled: Index) -> tuple[Mask, Index, Index, Index, Index] | None:
        low, high = divmod(edges, self.size)
        degree = np.bincount(low, minlength=self.size) + np.bincount(high, minlength=self.size)
        rank = (degree + self.size * (self.unpaired + 2 * self._dense)) * self.size + shuffled
        chosen = left & (degree > 0) & ~self._dense
        chosen[np.where(rank[low] > rank[high], low, high)] = False
        if not chosen.any():
            return None
        self._updates += int((degree * (degree + 1) // 2)[chosen].sum())
        if self._updates > _MOST_UPDATES + _MOST_PER_NODE * self.size:
            raise ModelError(
                "These latents tie too many levels together to be integrated out, as long lags do, or a latent series "
                "beside a Gaussian process or beside many crossed groups. Leave one out, or fit a part of the data."
            )
        return chosen, *links_of(chosen, low, high)


def _product(a: Array, b: Array) -> Array:
    return np.asarray(a[:, :1] * b[:1] + a[:, 1:] * b[1:])


def _applied(a: Array, x: Array) -> Array:
    return np.asarray(a[:, 0] * x[0] + a[:, 1] * x[1])


def _transposed(a: Array) -> Array:
    return a.swapaxes(0, 1)


def _determinant(a: Array) -> Array:
    return np.asarray(a[0, 0] * a[1, 1] - a[0, 1] * a[0, 1])


def _inverted(a: Array) -> Array:
    return np.asarray(np.array([[a[1, 1], -a[0, 1]], [-a[0, 1], a[0, 0]]]) / _determinant(a))


class SaddleFactor:
    """The factors of matrices given by their `blocks`, which it overwrites, and a dense `covariance` in K on the core.

    A block holds the rows of its lower node and the columns of its higher one. On the core J is the identity.
    """

    def __init__(self, pattern: SaddlePattern, blocks: Array, covariance: Array | None = None) -> None:
        self.pattern = pattern
        self._lower = []
        unpaired = np.flatnonzero(pattern.unpaired)
        largest = np.abs(blocks[0, 0][:, unpaired])
        for step in pattern.rounds:
            links = blocks.take(step.entries, axis=-1)
            links = np.where(step.ends > step.owners, _transposed(links), links)
            lower = _product(links, _inverted(blocks.take(step.owners, axis=-1)))
            self._lower.append(lower)
            update = _product(lower.take(step.first, axis=-1), _transposed(links.take(step.second, axis=-1)))
            step.to_between.add(blocks, -update)
            if len(unpaired):
                largest = np.fmax(largest, blocks[0, 0][:, unpaired])
        pivots = blocks[..., : pattern.size]
        self._inverse_pivots = _inverted(pivots)
        determinants = -_determinant(pivots)
        #: For each problem: whether an unpaired node has no curvature left, but for rounding.
        self.is_singular = (np.abs(pivots[0, 0][:, unpaired]) <= singular_below(1) * largest).any(axis=1)
        self._core = None if covariance is None else _DenseCore(pattern, blocks, covariance)
        #: Each node's share of log|det|. It is NaN where H + JᵀK⁻¹J is found not to be positive definite.
        self.log_pivots = np.log(np.where(determinants > 0, determinants, np.nan))
        if self._core is not None:
            self.log_pivots[:, pattern.core] = self._core.log_determinant[:, None] / len(pattern.core)

    @property
    def is_positive(self) -> Mask:
        """For each problem: whether H + JᵀK⁻¹J is positive definite. On the core only its determinant tells."""
        return np.asarray(np.isfinite(self.log_pivots).all(axis=1) & ~self.is_singular)

    def solve(self, right: Array) -> Array:
        """M⁻¹·right."""
        x, rounds = right.copy(), self.pattern.rounds
        for step, lower in zip(rounds, self._lower, strict=True):
            step.to_end.add(x, -_applied(lower, x.take(step.owners, axis=-1)))
        solved = _applied(self._inverse_pivots, x)
        if self._core is not None:
            solved[..., self.pattern.core] = self._core.solve(x[..., self.pattern.core])
        for step, lower in zip(rounds[::-1], self._lower[::-1], strict=True):
            step.to_owner.add(solved, -_applied(_transposed(lower), solved.take(step.ends, axis=-1)))
        return solved

    def inverse(self) -> Array:
        """The blocks of M⁻¹ that lie in the pattern, by Takahashi's recurrence."""
        pattern = self.pattern
        blocks = np.zeros((2, 2, len(self.log_pivots), pattern.entries))
        blocks[..., : pattern.size] = self._inverse_pivots
        if self._core is not None:
            blocks[..., pattern.dense[2]] = self._core.inverse_blocks()
        for step, lower in zip(pattern.rounds[::-1], self._lower[::-1], strict=True):
            between, links = blocks.take(step.between, axis=-1), np.zeros(lower.shape)
            step.to_first.add(links, -_product(between, lower.take(step.second, axis=-1)))
            mirrored = _transposed(between) * (step.first != step.second)
            step.to_second.add(links, -_product(mirrored, lower.take(step.first, axis=-1)))
            blocks[..., step.entries] = np.where(step.ends > step.owners, _transposed(links), links)
            step.to_owner.add(blocks, -_product(_transposed(lower), links))
        return blocks

    def core_precision(self) -> Array:
        """Minus the multipliers' part of M⁻¹ on all the core: (K + H⁻¹)⁻¹."""
        assert self._core is not None
        return self._core.precision


class _DenseCore:
    """[[H, I], [I, -K]]. With X = (I + KH)⁻¹, its inverse is [[XK, X], [Xᵀ, -HX]]."""

    def __init__(self, pattern: SaddlePattern, blocks: Array, covariance: Array) -> None:
        self._rows, self._columns, places = pattern.dense
        self._size = size = len(pattern.core)
        if (own := blocks[1, 1][:, pattern.core]).any():
            covariance = covariance - own[..., None] * np.eye(size)
        self._covariance = covariance
        self._is_diagonal = len(places) == size
        self._curvature = blocks[0, 0][:, places]
        if not self._is_diagonal:
            entries, self._curvature = self._curvature, np.zeros(covariance.shape)
            self._curvature[:, self._rows, self._columns] = self._curvature[:, self._columns, self._rows] = entries
        with blas_threads_for(size, size):
            transposed = self._times_curvature(covariance)
            transposed[:, np.arange(size), np.arange(size)] += 1
            self._factors = (_SmallSystems if size <= _SMALL else _LargeSystems)(transposed.swapaxes(1, 2))
        self.log_determinant = self._factors.log_determinant

    def _times_curvature(self, matrices: Array) -> Array:
        return np.asarray(self._curvature[..., None] * matrices if self._is_diagonal else self._curvature @ matrices)

    def solve(self, right: Array) -> Array:
        with blas_threads_for(self._size, 1):
            first = (self._covariance @ right[0][..., None])[..., 0] + right[1]
            second = right[0] - self._times_curvature(right[1][..., None])[..., 0]
            return np.array([self._factors.solve(first, False), self._factors.solve(second, True)])

    @cached_property
    def _inverse(self) -> Array:
        with blas_threads_for(self._size, self._size):
            return self._factors.inverse()

    @cached_property
    def precision(self) -> Array:
        with blas_threads_for(self._size, self._size):
            return self._times_curvature(self._inverse)

    def inverse_blocks(self) -> Array:
        rows, columns, inverse = self._rows, self._columns, self._inverse
        if self._is_diagonal:
            variances = np.einsum("bij,bij->bi", inverse, self._covariance)
        else:
            with blas_threads_for(self._size, self._size):
                variances = (inverse @ self._covariance)[:, rows, columns]
        lower = [inverse[:, columns, rows], -self.precision[:, rows, columns]]
        return np.array([[variances, inverse[:, rows, columns]], lower])


class _LargeSystems:
    """LU factors, one matrix at a time. It overwrites the matrices. A negative determinant has the logarithm NaN."""

    def __init__(self, matrices: Array) -> None:
        self._factors = [lapack.dgetrf(matrix, overwrite_a=True)[:2] for matrix in matrices]
        pivots = np.array([triangles.diagonal() for triangles, _ in self._factors])
        exchanges = np.array([order for _, order in self._factors]) != np.arange(matrices.shape[1])
        is_negative = ((pivots < 0).sum(axis=1) + exchanges.sum(axis=1)) % 2 == 1
        self.log_determinant: Array = np.where(is_negative, np.nan, np.log(np.abs(pivots)).sum(axis=1))

    def solve(self, right: Array, transposed: bool) -> Array:
        pairs = zip(self._factors, right, strict=True)
        return np.array([lapack.dgetrs(*factors, vector, trans=int(transposed))[0] for factors, vector in pairs])

    def inverse(self) -> Array:
        room = int(lapack.dgetri_lwork(len(self._factors[0][1]))[0])
        return np.array([lapack.dgetri(*factors, lwork=room)[0] for factors in self._factors])


class _SmallSystems:
    """The same for a whole batch in each call, which factorises anew. NumPy would raise for one bad matrix."""

    def __init__(self, matrices: Array) -> None:
        signs, logs = np.linalg.slogdet(matrices)
        self.log_determinant: Array = np.where(signs > 0, logs, np.nan)
        self._matrices = np.where(np.isfinite(logs)[:, None, None], matrices, np.eye(matrices.shape[1]))

    def solve(self, right: Array, transposed: bool) -> Array:
        matrices = self._matrices.swapaxes(1, 2) if transposed else self._matrices
        try:
            return np.asarray(np.linalg.solve(matrices, right[..., None])[..., 0], dtype=float)
        except np.linalg.LinAlgError:  # the transpose of a nearly singular matrix may meet a pivot of exactly 0
            return _LargeSystems(self._matrices.copy()).solve(right, transposed)

    def inverse(self) -> Array:
        return np.asarray(np.linalg.inv(self._matrices), dtype=float)
