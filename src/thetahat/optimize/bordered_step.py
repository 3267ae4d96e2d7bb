"""The linear systems of the trust-region subproblem for a bordered matrix, solved by block elimination.

The eigenvalues of the blocks and of their Schur complement are replaced by their absolute values. That is a modified
factorisation (Nocedal and Wright, section 3.4), which gives a positive definite matrix.
"""

import numpy as np

from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.bordered import BorderedMatrix
from thetahat.numerics.curvature import singular_below
from thetahat.numerics.elimination import Elimination, diagonalise


class ModifiedSystem:
    """(|H| + λI)·p = g for a batch of scaled matrices, at the damping λ that was last set. At first that is 0."""

    def __init__(self, matrix: BorderedMatrix) -> None:
        self._parts = parts = Elimination(matrix)
        #: Eigenvalues below this are rounding error.
        self.floor = singular_below(matrix.layout.size) / 10
        self._pivots = np.maximum(np.abs(parts.values), self.floor)
        self._identity = np.eye(len(matrix.layout.border))
        #: What the modification adds to the corner. The floor lets a Cholesky factor serve for aliased levels too.
        self._added = self.floor * self._identity
        self._values, self._vectors = self._undamped = self._factorise(np.zeros(len(parts.values)))
        if (self._values < 0).any():
            lifted = self._vectors * (-2 * np.minimum(self._values, 0))[:, None]
            self._added = self._added + lifted @ self._vectors.swapaxes(1, 2)
        #: Each matrix's least eigenvalue, roughly and with the right sign.
        self.least: Array = np.minimum(parts.values.min(axis=1), self._values.min(axis=1, initial=np.inf))

    def _factorise(self, damping: Array) -> tuple[Array, Array]:
        self._reciprocals = 1 / (self._pivots + damping[:, None])
        complement = self._parts.complement(self._reciprocals) + self._added + damping[:, None, None] * self._identity
        return diagonalise(complement, 0.0)

    def damp(self, damping: Array) -> None:
        """Set each problem's λ."""
        self._values, self._vectors = self._factorise(damping)

    def solve(self, right: Array) -> Array:
        """p, for one g to each problem."""
        weights = 1 / np.maximum(np.abs(self._values), self.floor)
        return self._parts.solve(right[:, None], self._reciprocals, self._vectors, weights)[:, 0]

    def most_convex(self) -> tuple[Array, Array]:
        """For each problem, the direction of the `least` eigenvalue, of length 1, and the curvature along it."""
        parts, (values, vectors) = self._parts, self._undamped
        local: Mask = parts.values == self.least[:, None]
        border = (vectors @ (values == self.least[:, None])[..., None]).swapaxes(1, 2)
        direction = (parts.joined(local[:, None].astype(float), 0.0) + parts.followed(border, 1 / self._pivots))[:, 0]
        length = np.linalg.norm(direction, axis=1)
        return direction / length[:, None], self.least / length**2
