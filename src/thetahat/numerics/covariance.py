"""Covariance matrices of many levels, which are dense, and are kept as factors of the information's size."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.blas import eigh
from thetahat.numerics.bordered import BlockLayout, require_dense
from thetahat.numerics.chunks import chunks

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class FactoredCovariance:
    """blocks + loadingsᵀ·loadings: each level's covariance given the border, plus what the border's errors add."""

    layout: BlockLayout
    #: Shapes (blocks, width, width) and (k, size).
    blocks: Array
    loadings: Array

    #: NumPy then leaves `gradients @ covariance` to this class.
    __array_ufunc__ = None

    @staticmethod
    def zeros(layout: BlockLayout) -> FactoredCovariance:
        """No variance at all."""
        count, width = layout.slots.shape
        return FactoredCovariance(layout, np.zeros((count, width, width)), np.empty((0, layout.size)))

    def __rmatmul__(self, rows: Array) -> Array:
        own = np.einsum("...li,lij->...lj", self.layout.by_block(rows), self.blocks)
        return np.asarray(self.layout.joined(own, 0.0) + (rows @ self.loadings.T) @ self.loadings)

    @cached_property
    def conditional(self) -> csr_array:
        """The blocks as one matrix."""
        return self.layout.block_diagonal(self.blocks)

    def variances(self, gradients: csr_array) -> Array:
        """Those of the quantities whose gradients are these rows."""
        own = (gradients @ self.conditional).multiply(gradients).sum(axis=1)
        return np.asarray(own + ((gradients @ self.loadings.T) ** 2).sum(axis=1))

    def whitened(self, gradients: Array) -> Array:
        """Rows whose inner products are the covariances of the quantities that have these gradients."""
        errors = np.sqrt(self.blocks.diagonal(0, 1, 2))
        unit = np.where(errors > 0, errors, 1.0)
        sizes, axes = eigh(self.blocks / unit[:, None] / unit[..., None])
        roots = errors[..., None] * axes * np.sqrt(np.maximum(sizes, 0))[:, None]
        own = np.einsum("kli,lij->klj", self.layout.by_block(gradients), roots).reshape(len(gradients), -1)
        return np.hstack([own, gradients @ self.loadings.T])

    def __getitem__(self, pairs: tuple[Index, Index]) -> Array:
        """Single entries, by two arrays of positions that broadcast together."""
        rows, columns = np.broadcast_arrays(*pairs)
        width = self.layout.slots.shape[1]
        (block, slot), (other, other_slot) = (np.divmod(self.layout.cell[at.ravel()], width) for at in (rows, columns))
        entries = np.where((block == other) & (block >= 0), self.blocks[block, slot, other_slot], 0.0)
        for some in chunks(rows.size, len(self.loadings)):
            entries[some] += (self.loadings[:, rows.flat[some]] * self.loadings[:, columns.flat[some]]).sum(axis=0)
        return entries.reshape(rows.shape)

    def restricted(self, kept: Mask) -> FactoredCovariance:
        """With zeros in the rows and columns of the other coordinates."""
        own = self.layout.by_block(kept.astype(float)) > 0
        blocks = np.where(own[:, None] & own[..., None], self.blocks, 0.0)
        return replace(self, blocks=blocks, loadings=np.where(kept, self.loadings, 0.0))

    def dense(self) -> Array:
        """Shape (size, size). A FitError refuses that past the limit."""
        require_dense(self.layout.size, self.layout.size)
        matrix, own = self.loadings.T @ self.loadings, self.conditional.tocoo()
        matrix[own.row, own.col] += own.data
        return matrix


#: The covariance matrix of one problem, in whichever form is the smaller.
Covariance: TypeAlias = Array | FactoredCovariance


@dataclass(frozen=True, eq=False)
class SandwichCovariance:
    """bread·(meat + scoresᵀ·scores)·bread. The scores stay apart, as a cluster's product may join all the levels."""

    bread: FactoredCovariance
    meat: csr_array
    scores: csr_array

    __array_ufunc__ = None

    def _times_meat(self, rows: Array) -> Array:
        return np.asarray(self.meat @ rows.T + self.scores.T @ (self.scores @ rows.T)).T

    def __rmatmul__(self, rows: Array) -> Array:
        return self._times_meat(rows @ self.bread) @ self.bread

    def variances(self, gradients: csr_array) -> Array:
        """Those of the quantities whose gradients are these rows."""
        loadings = self.bread.loadings
        own, shared = gradients @ self.bread.conditional, gradients @ loadings.T
        pulled = self._times_meat(loadings).T
        of_own = (own @ self.meat).multiply(own).sum(axis=1) + (own @ self.scores.T).power(2).sum(axis=1)
        return np.asarray(of_own + ((2 * (own @ pulled) + shared @ (loadings @ pulled)) * shared).sum(axis=1))
