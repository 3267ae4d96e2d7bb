"""Symmetric matrices that are block diagonal but for a dense border, as the information about many levels is.

The coordinates of one level form a block, and no row of the table joins two blocks. The coordinates that the levels
share are the border. Memory grows as size × border, and not as size².
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from thetahat.errors import FitError
from thetahat.numerics.arrays import Array, Index, Mask

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The most coordinates of a dense matrix, which then takes 800 MB.
MOST_DENSE = 10_000


def fits_densely(rows: int, columns: int) -> bool:
    """Whether an array with a column for each coordinate is within the limit."""
    return columns <= MOST_DENSE or rows * columns <= MOST_DENSE**2


def require_dense(rows: int, columns: int) -> None:
    """Refuse an array with a column for each coordinate, unless it `fits_densely`."""
    if not fits_densely(rows, columns):
        raise FitError(
            f"This needs a dense matrix of {rows:,} by {columns:,}, and such a matrix is made only for a model of up "
            f"to {MOST_DENSE:,} parameters. Use the standard errors, intervals and tests of single quantities, or fit "
            "fewer levels."
        )


@dataclass(frozen=True, eq=False)
class BlockLayout:
    """Which coordinates form each block. The others are the border."""

    size: int
    #: Shape (blocks, width): the positions of each block's coordinates. An empty slot holds -1.
    slots: Index

    @cached_property
    def cell(self) -> Index:
        """By coordinate: its place among the flattened slots, or -1 if it is in the border."""
        cell = np.full(self.size + 1, -1)
        cell[self.slots.ravel()] = np.arange(self.slots.size)
        return cell[:-1]

    @cached_property
    def border(self) -> Index:
        """The positions of the border's coordinates."""
        return np.flatnonzero(self.cell < 0)

    @cached_property
    def place(self) -> Index:
        """By coordinate: its place in the border, or -1 if it is in a block."""
        return np.where(self.cell < 0, np.cumsum(self.cell < 0) - 1, -1)

    def without(self, positions: Index) -> BlockLayout:
        """The layout with these coordinates in the border."""
        cells = self.cell[positions]
        if (cells < 0).all():
            return self
        slots = self.slots.copy()
        slots.flat[cells[cells >= 0]] = -1
        return BlockLayout(self.size, slots)

    def shared_with(self, other: BlockLayout) -> BlockLayout:
        """A layout that can hold the matrices of both."""
        if other is self or np.array_equal(self.slots, other.slots):
            return self
        if self.slots.shape == other.slots.shape:
            return self.without(np.flatnonzero(self.cell != other.cell))
        return self.without(np.arange(self.size))

    def by_block(self, vectors: Array) -> Array:
        """From shape (..., size) to (..., blocks, width), with 0 in the empty slots."""
        taken = vectors.take(self.slots.ravel(), axis=-1)
        taken[..., self.slots.ravel() < 0] = 0
        return taken.reshape(*vectors.shape[:-1], *self.slots.shape)

    def joined(self, by_block: Array, border: Array | float) -> Array:
        """Vectors of shape (..., size), from their parts in the blocks and in the border."""
        vectors = by_block.reshape(*by_block.shape[:-2], self.slots.size).take(self.cell, axis=-1)
        vectors[..., self.border] = border
        return vectors

    @property
    def entries(self) -> tuple[Index, Index, Mask]:
        """For the entries of the blocks, shape (blocks, width, width): their rows, their columns, and which exist."""
        rows, columns = np.broadcast_arrays(self.slots[..., None], self.slots[:, None])
        return rows, columns, (rows >= 0) & (columns >= 0)

    def block_diagonal(self, blocks: Array) -> csr_array:
        """The matrix that has these blocks, and zeros in the border."""
        from scipy import sparse

        rows, columns, filled = self.entries
        return sparse.csr_array((blocks[filled], (rows[filled], columns[filled])), shape=(self.size, self.size))


class BorderedMatrix:
    """Matrices of one layout, with any batch axes first. Indexing chooses among them, as it does for a dense stack."""

    #: NumPy then leaves `array + matrix` to this class.
    __array_ufunc__ = None

    def __init__(self, layout: BlockLayout, entries: Array) -> None:
        self.layout = layout
        #: Each matrix as one vector: its `edge`, then its `blocks`.
        self.entries = np.ascontiguousarray(entries)

    @staticmethod
    def zeros(layout: BlockLayout, batch: tuple[int, ...]) -> BorderedMatrix:
        """Matrices of zeros."""
        require_dense(len(layout.border), layout.size)
        count = len(layout.border) * layout.size + layout.slots.size * layout.slots.shape[1]
        return BorderedMatrix(layout, np.zeros((*batch, count)))

    @property
    def batch(self) -> tuple[int, ...]:
        """The shape of the batch axes."""
        return self.entries.shape[:-1]

    @property
    def edge(self) -> Array:
        """A view of the border's whole rows, shape (..., border, size)."""
        count, size = len(self.layout.border), self.layout.size
        return self.entries[..., : count * size].reshape(*self.batch, count, size)

    @property
    def blocks(self) -> Array:
        """A view of the blocks, shape (..., blocks, width, width). An empty slot has zeros."""
        count, width = self.layout.slots.shape
        return self.entries[..., len(self.layout.border) * self.layout.size :].reshape(*self.batch, count, width, width)

    def __getitem__(self, which: Any) -> BorderedMatrix:
        return BorderedMatrix(self.layout, self.entries[which])

    def __setitem__(self, which: Any, other: Symmetric) -> None:
        own, other = _in_one_layout(self, other)
        self.layout, self.entries = own.layout, own.entries
        self.entries[which] = other.entries

    def __add__(self, other: Symmetric) -> BorderedMatrix:
        own, other = _in_one_layout(self, other)
        return BorderedMatrix(own.layout, own.entries + other.entries)

    __radd__ = __add__

    def diagonal(self) -> Array:
        """Shape (..., size)."""
        border = self.layout.border
        return self.layout.joined(self.blocks.diagonal(0, -2, -1), self.edge[..., np.arange(len(border)), border])

    def add_to_diagonal(self, values: Array) -> None:
        """Add `values`, shape (..., size), in place."""
        border = self.layout.border
        self.edge[..., np.arange(len(border)), border] += values[..., border]
        np.einsum("...ii->...i", self.blocks)[...] += self.layout.by_block(values)

    def add_at(self, rows: Index, columns: Index, values: Array) -> None:
        """Add to single entries of a batch, in place. All have the shape (batch, entries), and must be symmetric."""
        layout, width = self.layout, self.layout.slots.shape[1]
        in_border, row_cell, column_cell = layout.place[rows], layout.cell[rows], layout.cell[columns]
        in_blocks = len(layout.border) * layout.size + row_cell * width + column_cell % width
        flat = np.where(in_border >= 0, in_border * layout.size + columns, in_blocks)
        flat += self.entries.shape[1] * np.arange(len(flat))[:, None]
        stored = (in_border >= 0) | (column_cell >= 0)
        np.add.at(self.entries.reshape(-1), flat[stored], values[stored])

    def add_rows(self, rows: Index, columns: Index, values: Array, *, mirrored: bool) -> None:
        """Add `values` (batch, rows, columns) to rows of the border, in place. If `mirrored`, add the transpose too."""
        place = self.layout.place
        if len(columns) == self.layout.size and (np.diff(columns) == 1).all():
            self.edge[:, place[rows]] += values
        else:
            self.edge[:, place[rows, None], columns] += values
        if mirrored:
            stored = np.flatnonzero(place[columns] >= 0)
            self.edge[:, place[columns[stored], None], rows] += values[..., stored].swapaxes(1, 2)

    def rows(self, positions: Index) -> Array:
        """Whole rows, shape (..., positions, size)."""
        layout, width = self.layout, self.layout.slots.shape[1]
        require_dense(len(positions), layout.size)
        rows = np.zeros((*self.batch, len(positions), layout.size))
        shared, own = (np.flatnonzero(side) for side in (layout.cell[positions] < 0, layout.cell[positions] >= 0))
        rows[..., shared, :] = self.edge[..., layout.place[positions[shared]], :]
        rows[..., own[:, None], layout.border] = self.edge[..., positions[own]].swapaxes(-1, -2)
        block, slot = np.divmod(layout.cell[positions[own]], width)
        for other in range(width):
            filled = layout.slots[block, other] >= 0
            values = self.blocks[..., block[filled], slot[filled], other]
            rows[..., own[filled], layout.slots[block[filled], other]] = values
        return rows

    def sparse(self) -> csr_array:
        """One matrix in scipy's form."""
        from scipy import sparse

        layout = self.layout
        at, columns = np.nonzero(self.edge)
        rows, values, own = layout.border[at], self.edge[at, columns], layout.place[columns] < 0
        places = np.append(rows, columns[own]), np.append(columns, rows[own])
        edge = sparse.csr_array((np.append(values, values[own]), places), shape=(layout.size, layout.size))
        return sparse.csr_array(edge + layout.block_diagonal(self.blocks))

    def in_layout(self, layout: BlockLayout) -> BorderedMatrix:
        """The same matrices in a layout whose border holds this one's."""
        if layout is self.layout or np.array_equal(layout.slots, self.layout.slots):
            return self
        moved = BorderedMatrix.zeros(layout, self.batch)
        moved.edge[...] = self.rows(layout.border)
        if (layout.slots >= 0).any():
            moved.blocks[...] = np.where(layout.entries[2], self.blocks, 0.0)
        return moved

    def scaled(self, factors: Array) -> BorderedMatrix:
        """With each row and column times its factor. A factor of 0 clears them, whatever they hold."""
        layout, result = self.layout, BorderedMatrix(self.layout, np.empty_like(self.entries))
        in_border, by_block = factors[..., layout.border], layout.by_block(factors)
        for part, scaled, left, right in (
            (self.edge, result.edge, in_border[..., None], factors[..., None, :]),
            (self.blocks, result.blocks, by_block[..., None], by_block[..., None, :]),
        ):
            np.multiply(part, left, out=scaled)
            scaled *= right
            if not factors.all():
                np.copyto(scaled, 0.0, where=(left == 0) | (right == 0))
        return result

    def times(self, vectors: Array) -> Array:
        """Each matrix times its vector, shape (..., size)."""
        layout = self.layout
        own = np.einsum("...ij,...j->...i", self.blocks, layout.by_block(vectors))
        product = layout.joined(own, 0.0) + (vectors[..., None, layout.border] @ self.edge)[..., 0, :]
        product[..., layout.border] = (self.edge @ vectors[..., None])[..., 0]
        return np.asarray(product)


#: Matrices in whichever form is the smaller: a dense stack of shape (..., size, size), or bordered.
Symmetric: TypeAlias = Array | BorderedMatrix


def _in_one_layout(matrix: BorderedMatrix, other: Symmetric) -> tuple[BorderedMatrix, BorderedMatrix]:
    if isinstance(other, BorderedMatrix):
        layout = matrix.layout.shared_with(other.layout)
        return matrix.in_layout(layout), other.in_layout(layout)
    layout = matrix.layout.without(np.arange(matrix.layout.size))
    converted = BorderedMatrix.zeros(layout, other.shape[:-2])
    converted.edge[...] = other
    return matrix.in_layout(layout), converted


def dense(matrix: Symmetric) -> Array:
    """Shape (..., size, size). A FitError refuses that past the limit."""
    return matrix.rows(np.arange(matrix.layout.size)) if isinstance(matrix, BorderedMatrix) else matrix


def diagonal(matrix: Symmetric) -> Array:
    """Shape (..., size)."""
    return matrix.diagonal() if isinstance(matrix, BorderedMatrix) else matrix.diagonal(0, -2, -1)


def multiply(matrix: Symmetric, vectors: Array) -> Array:
    """Each matrix times its vector, shape (..., size)."""
    if isinstance(matrix, BorderedMatrix):
        return matrix.times(vectors)
    return np.asarray(np.einsum("...ij,...j->...i", matrix, vectors))


def times_each(matrix: Symmetric, factors: Array) -> Symmetric:
    """Each matrix of a batch times its number."""
    if isinstance(matrix, BorderedMatrix):
        return BorderedMatrix(matrix.layout, factors[:, None] * matrix.entries)
    return np.asarray(factors[:, None, None] * matrix)


def submatrix(matrix: Symmetric, positions: Index) -> Symmetric:
    """The rows and columns at these positions."""
    if not isinstance(matrix, BorderedMatrix):
        return matrix[..., positions[:, None], positions]
    renumbered = np.full(matrix.layout.size + 1, -1)
    renumbered[positions] = np.arange(len(positions))
    layout = BlockLayout(len(positions), renumbered[matrix.layout.slots])
    part = BorderedMatrix.zeros(layout, matrix.batch)
    part.edge[...] = matrix.edge[..., matrix.layout.place[positions[layout.border]], :].take(positions, axis=-1)
    part.blocks[...] = np.where(layout.entries[2], matrix.blocks, 0.0)
    return part


def restricted(matrix: Symmetric, kept: Mask) -> Symmetric:
    """With zeros in the rows and columns of the other coordinates."""
    if isinstance(matrix, BorderedMatrix):
        return matrix.scaled(kept.astype(float))
    return np.where(kept[..., None, :] & kept[..., None], matrix, 0.0)


def finite_part(matrix: Symmetric) -> Symmetric:
    """With zeros for the entries that are not finite."""
    if isinstance(matrix, BorderedMatrix):
        return BorderedMatrix(matrix.layout, np.nan_to_num(matrix.entries, posinf=0.0, neginf=0.0))
    return np.nan_to_num(matrix, posinf=0.0, neginf=0.0)


def entry_sums(matrix: Symmetric) -> Array:
    """For each matrix, a sum that is finite only if all its entries are."""
    return np.asarray(matrix.entries.sum(axis=-1) if isinstance(matrix, BorderedMatrix) else matrix.sum(axis=(-2, -1)))


def plus_outer(matrix: Symmetric, vectors: Array, weights: Array) -> Symmetric:
    """matrix + weight·vector·vectorᵀ, for a batch. The coordinates in the vectors join the border."""
    if not isinstance(matrix, BorderedMatrix):
        return np.asarray(matrix + weights[:, None, None] * vectors[:, None] * vectors[..., None])
    used = np.flatnonzero(vectors.any(axis=0))
    moved = matrix.in_layout(matrix.layout.without(used))
    result = BorderedMatrix(moved.layout, moved.entries.copy())
    outer = weights[:, None, None] * vectors[:, None, used] * vectors[:, used, None]
    result.add_rows(used, used, outer, mirrored=False)
    return result


def concatenate(parts: list[Symmetric]) -> Symmetric:
    """Several batches as one."""
    bordered = [part for part in parts if isinstance(part, BorderedMatrix)]
    if len(bordered) < len(parts):
        return np.concatenate([dense(part) for part in parts])
    layout = bordered[0].layout
    for part in bordered:
        layout = layout.shared_with(part.layout)
    return BorderedMatrix(layout, np.concatenate([part.in_layout(layout).entries for part in bordered]))
