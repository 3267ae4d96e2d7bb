"""The linear part of a `Transform`: a matrix that is triangular in some order, with a unit diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: A matrix that mixes more coordinates than this is kept sparse. Centring a column shifts each of many intercepts.
_LARGEST_DENSE = 200
#: A sum of slopes that is a smaller share of its terms is rounding error.
CANCELLED = 1e-9


class MixingMatrix:
    """The identity but for some `entries` (rows, columns, weights), all within the ascending `positions`.

    `depth` is the longest chain of coordinates in which each passes something to the next.
    """

    def __init__(self, positions: Index, entries: Sequence[tuple[Index, Index, Array]], depth: int) -> None:
        self.positions, self._depth = positions, depth
        count = len(positions)
        #: The matrix on those positions, and the identity of the same form.
        self._matrix: Any
        self._identity: Any
        rows, columns, weights = np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp), np.empty(0)
        if entries:
            rows, columns, weights = (np.concatenate(part) for part in zip(*entries, strict=True))
            rows, columns = np.searchsorted(positions, [rows, columns])
        if count <= _LARGEST_DENSE:
            self._identity, self._matrix = np.eye(count), np.eye(count)
            self._matrix[rows, columns] = weights
        else:
            from scipy import sparse

            self._identity = sparse.eye_array(count, format="csr")
            shifts = weights - (rows == columns)
            self._matrix = self._identity + sparse.csr_array((shifts, (rows, columns)), shape=(count, count))

    def times(self, vectors: Array) -> Array:
        """The matrix times vectors of shape (..., positions)."""
        return _times(self._matrix, vectors)

    def times_columns(self, columns: Array) -> Array:
        """The matrix times others of shape (..., positions, k)."""
        if isinstance(self._matrix, np.ndarray):
            return np.asarray(self._matrix @ columns)
        return self.times(columns.swapaxes(-1, -2)).swapaxes(-1, -2)

    def solve(self, vectors: Array) -> Array:
        """The inverse of `times`, by substitution: each pass settles one more level of the triangle."""
        shift, solution = self._matrix - self._identity, vectors
        for _ in range(self._depth):
            solution = vectors - _times(shift, solution)
        return solution

    def whole(self, size: int) -> csr_array:
        """The matrix on all the coordinates."""
        from scipy import sparse

        shift = sparse.coo_array(self._matrix - self._identity)
        places = self.positions[shift.row], self.positions[shift.col]
        return sparse.csr_array(sparse.eye_array(size) + sparse.csr_array((shift.data, places), shape=(size, size)))

    def reads(self, marked: Mask) -> Mask:
        """The rows that have an entry in the marked columns."""
        return np.asarray(abs(self._matrix) @ marked.astype(float) > 0)

    def varies_with(self, slopes: Array, marked: Mask) -> Mask:
        """Which quantities, given their slopes in what the matrix multiplies, change with the marked results."""
        shift, inverse = self._matrix - self._identity, self._identity
        for _ in range(self._depth):
            inverse = self._identity - shift @ inverse
        alone = inverse[:, np.flatnonzero(marked)]
        return np.asarray((np.abs(slopes @ alone) > CANCELLED * np.abs(slopes) @ abs(alone)).any(axis=1))


def _times(matrix: Any, vectors: Array) -> Array:
    if isinstance(matrix, np.ndarray):
        return np.asarray(vectors @ matrix.T)
    return np.asarray((matrix @ vectors.reshape(-1, vectors.shape[-1]).T).T.reshape(vectors.shape))
