"""The `Curvature` of a bordered matrix."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import BorderedMatrix, Symmetric, require_dense
from thetahat.numerics.covariance import FactoredCovariance
from thetahat.numerics.curvature import (
    LARGEST_ENTRY,
    WELL_CONDITIONED,
    Curvature,
    DenseCurvature,
    conditional_errors,
    singular_below,
)
from thetahat.numerics.elimination import Diagonalised, Elimination, diagonalise


class BorderedCurvature(Curvature):
    """As `DenseCurvature`. In place of the whole matrix's eigenvalues it has those of the blocks and the complement.

    With a unit diagonal the two sets are small together, and by about the same amounts.
    """

    def __init__(self, matrix: BorderedMatrix, free: Mask | None = None) -> None:
        self.matrix, self.size = matrix, matrix.layout.size
        self.free: Mask = np.broadcast_to(True if free is None else free, (*matrix.batch, self.size))
        self.threshold = singular_below(self.size)
        self._scale = conditional_errors(matrix) * self.free
        with np.errstate(all="ignore"):
            scaled = matrix.scaled(self._scale)
        scaled.entries.clip(-LARGEST_ENTRY, LARGEST_ENTRY, out=scaled.entries)
        scaled.entries[np.isnan(scaled.entries)] = 0.0
        # This is above a block's own eigenvalues, so no eigenvector mixes free coordinates with others.
        self._filler = matrix.layout.slots.shape[1] + 1.0
        scaled.add_to_diagonal(self._filler * ~self.free)
        self._parts = Elimination(scaled, self._filler)
        self._reciprocals = _reciprocal(self._parts.values, np.abs(self._parts.values) > self.threshold)

    @cached_property
    def _complement(self) -> Diagonalised:
        return diagonalise(self._parts.complement(self._reciprocals), WELL_CONDITIONED)

    @cached_property
    def eigenvalues(self) -> Array:
        """Those of the blocks, then those of the complement."""
        return np.concatenate([self._parts.values, self._complement.values], axis=-1)

    @property
    def is_well_conditioned(self) -> bool:
        """Whether all the matrices are far from singular."""
        return bool((self.eigenvalues > WELL_CONDITIONED).all())

    @property
    def is_singular(self) -> Mask:
        return np.asarray((self.eigenvalues <= self.threshold).any(axis=-1))

    @property
    def nullity(self) -> Index:
        """The number of directions without curvature."""
        return np.asarray((np.abs(self.eigenvalues) <= self.threshold).sum(axis=-1))

    def eigenvectors(self, which: Index) -> Array:
        """For one matrix: columns for these `eigenvalues`, each of length 1 in conditional standard errors."""
        require_dense(len(which), self.size)
        slots = self._parts.values.size
        in_blocks, rows = which < slots, np.empty((len(which), self.size))
        rows[in_blocks] = self._parts.joined((which[in_blocks, None] == np.arange(slots)).astype(float), 0.0)
        border = self._complement.vectors[:, which[~in_blocks] - slots].T
        rows[~in_blocks] = self._parts.followed(border, self._reciprocals)
        return np.asarray((rows / np.linalg.norm(rows, axis=1, keepdims=True) * self._scale).T)

    def null_directions(self) -> Array:
        return self.eigenvectors(np.flatnonzero(np.abs(self.eigenvalues) <= self.threshold))

    def null_shares(self) -> Array:
        """For each coordinate: its largest squared entry in a null direction of length 1, shape (..., size)."""
        count, width = self.matrix.layout.slots.shape
        is_null = np.abs(self.eigenvalues) <= self.threshold
        chosen = np.where(is_null[..., None, : count * width], np.tile(np.eye(width), count), 0.0)
        own = self._parts.joined(chosen, 0.0) ** 2
        shared = self._parts.followed(self._complement.vectors.swapaxes(-1, -2), self._reciprocals) ** 2
        shared *= is_null[..., count * width :, None] / shared.sum(axis=-1, keepdims=True)
        return np.asarray(np.concatenate([own, shared], axis=-2).max(axis=-2))

    def block_steps(self) -> Array:
        """Shape (..., width, size). Row k moves every block by one standard error along its kth eigenvector."""
        count, width = self.matrix.layout.slots.shape
        values = self._parts.values
        lengths = np.where(np.isclose(values, self._filler), 0.0, self._standard_errors(values))
        lengths = lengths[..., None, :] * np.tile(np.eye(width), count)
        return self._parts.joined(lengths, 0.0) * self._scale[..., None, :]

    def border_steps(self, weights: Array | None = None) -> Array:
        """Shape (..., border, size): steps of one standard error along the complement's vectors.

        With `weights`, shape (k, border), it gives those k combinations of them.
        """
        values, vectors = self._complement
        border = vectors.swapaxes(-1, -2) * self._standard_errors(values)[..., None]
        border = border if weights is None else weights @ border
        return self._parts.followed(border, self._reciprocals) * self._scale[..., None, :]

    def _standard_errors(self, values: Array) -> Array:
        """A singular direction gets a huge one."""
        return np.asarray(1 / np.sqrt(np.maximum(np.abs(values), self.threshold / 10)))

    def solve_rows(self, right: Array) -> Array:
        """H⁻¹ times rows of shape (..., k, size), without the directions that have no curvature."""
        values, vectors = self._complement
        scale = self._scale[..., None, :]
        reciprocals, weights = np.maximum(self._reciprocals, 0.0), _reciprocal(values, values > self.threshold)
        return self._parts.solve(np.where(scale > 0, right, 0.0) * scale, reciprocals, vectors, weights) * scale

    def solve(self, right: Array) -> Array:
        return self.solve_rows(right[..., None, :])[..., 0, :]

    def _block_inverses(self, threshold: float) -> Array:
        layout, parts = self.matrix.layout, self._parts
        weights = _reciprocal(parts.values, parts.values > threshold).reshape(*self.matrix.batch, *layout.slots.shape)
        axes = parts.axes * layout.by_block(self._scale)[..., None]
        return np.asarray(np.einsum("...ik,...k,...jk->...ij", axes, weights, axes))

    def _loadings(self, threshold: float) -> Array:
        return np.asarray(self.border_steps() * (self._complement.values > threshold)[..., None])

    def inverse(self, threshold: float | None = None) -> FactoredCovariance:
        """For one matrix: its covariance. Directions whose eigenvalue is `threshold` or less are left out."""
        threshold = max(self.threshold, threshold or 0.0)
        return FactoredCovariance(self.matrix.layout, self._block_inverses(threshold), self._loadings(threshold))

    def inverse_diagonal(self) -> Array:
        own = self.matrix.layout.joined(self._block_inverses(self.threshold).diagonal(0, -2, -1), 0.0)
        return np.asarray(own + (self._loadings(self.threshold) ** 2).sum(axis=-2))

    def log_determinant(self) -> Array:
        """log det of the free part: -inf if it is singular."""
        values = self._parts.values
        fillers = (~self.free).sum(axis=-1) + np.count_nonzero(self.matrix.layout.slots < 0)
        logs = np.log(np.where(values > self.threshold, values, 1.0)).sum(axis=-1) - fillers * np.log(self._filler)
        logs += np.linalg.slogdet(self._parts.complement(self._reciprocals))[1]
        logs -= 2 * np.log(conditional_errors(self.matrix)).sum(axis=-1, where=self.free)
        return np.where(self.is_singular, -np.inf, logs)


def _reciprocal(values: Array, kept: Mask) -> Array:
    return np.asarray(kept / np.where(kept, values, 1.0))


def curvature_of(matrix: Symmetric, free: Mask | None = None) -> DenseCurvature | BorderedCurvature:
    """The curvature of matrices in either form."""
    return BorderedCurvature(matrix, free) if isinstance(matrix, BorderedMatrix) else DenseCurvature(matrix, free)
