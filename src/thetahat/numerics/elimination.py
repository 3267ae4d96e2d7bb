"""Block elimination of a bordered matrix, by the Schur complement (Golub and Van Loan, section 4.2.9).

Each block is turned to its eigenvectors, which leaves [[D, Eᵀ], [E, C]] with D diagonal. That is congruent to D beside
the Schur complement C - E·D⁻¹·Eᵀ, so by Sylvester's law those two show whether the whole is definite or singular.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array
from thetahat.numerics.blas import eigh
from thetahat.numerics.bordered import BlockLayout, BorderedMatrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: From this size on, a Cholesky factor of the complement is tried before its eigenvectors.
_LARGE_BORDER = 100
#: A large border is multiplied as a sparse matrix if less than this share of its coupling is filled.
_SPARSE_SHARE = 0.08


class Diagonalised(NamedTuple):
    """Columns of `vectors`, V, such that VᵀSV is diagonal with the `values`."""

    values: Array
    vectors: Array


def diagonalise(matrices: Array, least: float) -> Diagonalised:
    """By eigenvectors. A large matrix whose eigenvalues are clearly above `least` gets the values 1, more cheaply."""
    size = matrices.shape[-1]
    if size < _LARGE_BORDER:
        return Diagonalised(*eigh(matrices))
    from scipy.linalg import lapack

    values, vectors = np.ones(matrices.shape[:-1]), np.empty(matrices.shape)
    for at in np.ndindex(matrices.shape[:-2]):
        root, failed = lapack.dpotrf(matrices[at])
        if not failed:
            vectors[at] = lapack.dtrtri(root, overwrite_c=True)[0]
        # The trace of the inverse bounds the least eigenvalue from below.
        if failed or not least * np.vdot(vectors[at], vectors[at]) < 1:
            values[at], vectors[at] = eigh(matrices[at])
    return Diagonalised(values, vectors)


def slogdet(matrix: csr_array, layout: BlockLayout) -> tuple[float, float]:
    """The sign and the logarithm of a determinant. The matrix need not be symmetric, and may have a wider border."""
    rows, columns, filled = layout.entries
    blocks = np.tile(np.eye(layout.slots.shape[1]), (len(layout.slots), 1, 1))
    if filled.any():
        blocks[filled] = matrix[rows[filled], columns[filled]]
    signs, logs = np.linalg.slogdet(blocks)
    if not signs.all():
        return 0.0, -np.inf
    border = np.append(layout.border, np.arange(layout.size, matrix.shape[0]))
    below, beside = matrix[border].toarray(), matrix[:, border].toarray().T
    solved = np.linalg.inv(blocks) @ layout.by_block(beside).transpose(1, 2, 0)
    slots = layout.slots.size
    taken = layout.by_block(below).reshape(len(border), slots) @ solved.reshape(slots, len(border))
    sign, log = np.linalg.slogdet(below[:, border] - taken)
    return float(sign * signs.prod()), float(log + logs.sum())


class Elimination:
    """A bordered matrix along the eigenvectors of its blocks. A vector is then a local part and a border part.

    An empty slot gets the eigenvalue `filler`.
    """

    def __init__(self, matrix: BorderedMatrix, filler: float = 1.0) -> None:
        self.layout = layout = matrix.layout
        width = layout.slots.shape[1]
        blocks = matrix.blocks + filler * (layout.slots < 0)[..., None] * np.eye(width)
        values, self.axes = (blocks, np.ones(blocks.shape)) if width == 1 else eigh(blocks)
        #: D, E and C.
        self.values: Array = values.reshape(*matrix.batch, layout.slots.size)
        self.coupling = self.local_part(matrix.edge)
        self.corner = matrix.edge[..., layout.border]

    def local_part(self, vectors: Array) -> Array:
        """From rows of shape (..., k, size) to (..., k, slots)."""
        local = self.layout.by_block(vectors)
        if local.shape[-1] > 1:
            local = np.einsum("...kli,...lij->...klj", local, self.axes)
        return local.reshape(*vectors.shape[:-1], self.layout.slots.size)

    def joined(self, local: Array, border: Array | float) -> Array:
        """Rows of shape (..., k, size), from their two parts."""
        local = local.reshape(*local.shape[:-1], *self.layout.slots.shape)
        if local.shape[-1] > 1:
            local = np.einsum("...klj,...lij->...kli", local, self.axes)
        return self.layout.joined(local, border)

    @cached_property
    def _sparse_couplings(self) -> list[csr_array] | None:
        """Two crossed sets of levels meet in few of their cells."""
        count, slots = self.coupling.shape[-2:]
        if count < _LARGE_BORDER or np.count_nonzero(self.coupling) > _SPARSE_SHARE * self.coupling.size:
            return None
        from scipy import sparse

        return [sparse.csr_array(each) for each in self.coupling.reshape(-1, count, slots)]

    def complement(self, reciprocals: Array) -> Array:
        """C - E·D⁻¹·Eᵀ, with the `reciprocals` for D⁻¹."""
        if self._sparse_couplings is None:
            taken = (self.coupling * reciprocals[..., None, :]) @ self.coupling.swapaxes(-1, -2)
            return np.asarray(self.corner - taken)
        each = zip(self._sparse_couplings, reciprocals.reshape(-1, reciprocals.shape[-1]), strict=True)
        products = [(coupling.multiply(weights) @ coupling.T).toarray() for coupling, weights in each]
        return np.asarray(self.corner - np.reshape(products, self.corner.shape))

    def solve(self, right: Array, reciprocals: Array, vectors: Array, weights: Array) -> Array:
        """H⁻¹ times rows (..., k, size), given D⁻¹ and the complement's inverse as vectors·weights·vectorsᵀ."""
        local = self.local_part(right) * reciprocals[..., None, :]
        remaining = right[..., self.layout.border] - local @ self.coupling.swapaxes(-1, -2)
        border = (remaining @ vectors * weights[..., None, :]) @ vectors.swapaxes(-1, -2)
        return self.joined(local - border @ self.coupling * reciprocals[..., None, :], border)

    def followed(self, border: Array, reciprocals: Array) -> Array:
        """Moves of the border (..., k, border), each with the blocks following to their conditional maxima."""
        if self._sparse_couplings is None:
            pulled = border @ self.coupling
        else:
            each = zip(
                border.reshape(len(self._sparse_couplings), *border.shape[-2:]), self._sparse_couplings, strict=True
            )
            pulled = np.reshape(
                [moves @ coupling for moves, coupling in each], (*border.shape[:-1], reciprocals.shape[-1])
            )
        pulled *= -reciprocals[..., None, :]
        return self.joined(pulled, border)
