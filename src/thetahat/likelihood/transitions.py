"""Coordinates for a transition matrix: each row by stick-breaking.

A row's free chances take, in turn, a share u of what the earlier ones have left, and the last takes the rest. Every
share ranges over [0, 1], so a chance of exactly 0 or 1 is a side of the box.
"""

from __future__ import annotations

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import constant
from thetahat.language.factor import Constraint
from thetahat.language.parameter import Parameter
from thetahat.likelihood.joint_coordinates import JointCoordinates
from thetahat.numerics.arrays import Array, Mask


class TransitionCoordinates(JointCoordinates):
    """The chance of staying comes last in its row. The coordinates of that one and of fixed ones are held at 0."""

    def __init__(self, matrix: Parameter) -> None:
        super().__init__([matrix])
        self._matrix = matrix
        self._free = matrix.low < matrix.high
        self._values = [constant(value) for value in matrix.low]
        self._box = np.zeros((2, matrix.size))
        #: The elements whose bounds the box expresses.
        self._direct = np.zeros(matrix.size, dtype=bool)
        #: For each row, the positions of its free elements in the order in which they take their shares.
        self._turns: list[list[int]] = []
        for row, turns in matrix.transition_rows:
            self._add_row(turns, max(0.0, 1 - sum(matrix.low[at] for at in row if at not in turns)))

    def _add_row(self, turns: list[int], total: float) -> None:
        self._turns.append(turns)
        left = constant(total)
        for at in turns[:-1] if total else ():
            self._values[at] = left * self._leaves[at]
            self.log_jacobians[self._matrix.name] += ops.log(left)
            self._box[1, at] = 1.0
            left = left * (1 - self._leaves[at])
        self._values[turns[-1]] = left
        if len(turns) == 1 or not total:
            self._direct[turns] = True
            return
        low, high = self._matrix.low[turns] / total, self._matrix.high[turns] / total
        self._box[:, turns[0]] = low[0], min(high[0], 1.0)
        self._direct[turns[0]] = True
        if len(turns) == 2:
            self._box[:, turns[0]] = max(low[0], 1 - high[1]), min(high[0], 1 - low[1])
            self._direct[turns[1]] = True

    def box(self) -> Array:
        return self._box

    def conditions(self) -> list[Constraint]:
        return self._bounds_as_conditions(self._matrix, self._free & ~self._direct, 0.0, 1.0)

    def unconstrain(self, values: Array) -> Array:
        """Rows that do not add up to 1 are scaled so that they do. A share of nothing is taken as a half."""
        shares = np.zeros(values.shape)
        for turns in self._turns:
            chances = values[..., turns]
            left = np.cumsum(chances[..., ::-1], axis=-1)[..., ::-1]
            shares[..., turns] = np.divide(chances, left, out=np.full(chances.shape, 0.5), where=left != 0)
        shares = np.where((values < 0) | (values > 1), np.nan, shares)
        return np.where(self._box[0] < self._box[1], shares, self._box[0])

    def on_sides(self, coordinates: Array, marked: Mask) -> Mask:
        """A chance that is 0 leaves the others of its row as regular as they were, unless one is left with all."""
        moving = ~marked & (self._box[0] < self._box[1])
        slopes = self.jacobian(coordinates)[:, moving]
        return np.asarray(self.depends_on(marked) & ~slopes.any(axis=1))
