"""Coordinates for correlation matrices: Fisher's z of the canonical partial correlations.

The partial correlation p[i,j] is that of the variables i > j given those before j. Any values in (-1, 1) make a valid
matrix, whose Cholesky factor is L[i,j] = p[i,j]·Π √(1 - p[i,k]²) over k < j (Lewandowski, Kurowicka and Joe 2009).
With p = tanh(z) that is smooth everywhere, and a singular matrix is a limit, as a variance of 0 is in its logarithm.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, ZERO, Expr, constant, gather, unknowns
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS
from thetahat.families.vector import choose
from thetahat.language.covariance import Triangle, correlation_root, dot
from thetahat.language.factor import Constraint
from thetahat.language.parameter import CorrelationBlock, Parameter
from thetahat.numerics.arrays import Array, Mask

#: The longest step in a z. It changes 1 - p² by as much as the longest step in a logarithm changes a parameter.
Z_STEP = 1.5
_NEARLY_ONE = np.nextafter(1.0, 0.0)
#: The Cholesky factor of a singular matrix keeps half of the digits.
_SAME_CORRELATION = 1e-6


class CorrelationCoordinates:
    """For all the blocks of one parameter. Arrays have its elements along the last axis.

    A fixed correlation settles its own partial correlation, given the others. Its coordinate is held at 0.
    """

    def __init__(self, correlations: Parameter) -> None:
        self._parameter = correlations
        self._leaves = [gather(correlations.name, at) for at in range(correlations.size)]
        self._free = correlations.low < correlations.high
        #: The entries of the Cholesky factors, as the model's graphs hold them -> the same in the coordinates.
        self.stable_forms: dict[Expr, Expr] = {}
        #: The log of the determinant of d(free correlations)/d(coordinates).
        self.log_jacobian = ZERO
        #: Each correlation in terms of the coordinates, and each partial correlation in terms of the correlations.
        self._values = [ZERO] * correlations.size
        self._partials = [ZERO] * correlations.size
        #: Where the partial correlation is the correlation itself, so that its bounds are sides of the box.
        self._direct = np.zeros(correlations.size, dtype=bool)
        for block in correlations.blocks:
            self._add_block(block)

    def _add_block(self, block: CorrelationBlock) -> None:
        root: Triangle = []
        for i, written in enumerate(correlation_root(self._parameter.name, block)):
            row: list[Expr] = []
            log_length = ZERO  # of the rest of the row, which has length 1 in all
            for j in range(i):
                at = block.position(i, j)
                if self._free[at]:
                    partial, log_cosine = _tanh_and_log_sech(self._leaves[at])
                    self._partials[at] = written[j] / ops.sqrt(1 - dot(written[:j], written))
                    self.log_jacobian += 2 * log_cosine + log_length + ops.log(root[j][j])
                    row.append(partial * ops.exp(log_length))
                    self._values[at] = dot(row, root[j])
                else:
                    self._values[at] = constant(self._parameter.low[at])
                    row.append((self._values[at] - dot(row, root[j])) / root[j][j])
                    log_cosine = ops.log1p(-((row[j] / ops.exp(log_length)) ** 2)) / 2
                self._direct[at] = j == 0
                log_length += log_cosine
            root.append([*row, ops.exp(log_length)])
            self.stable_forms |= {old: new for old, new in zip(written, root[i], strict=True) if old.op is not CONSTANT}

    def element(self, index: Expr) -> Expr:
        """The correlation at a position, or at a column of positions."""
        return self._values[int(index.number)] if index.op is CONSTANT else choose(self._values, index)

    def box(self) -> Array:
        """The lower and the upper bounds of the coordinates, as two rows."""
        bounds = np.where(self._direct, [self._parameter.low, self._parameter.high], [[-1.0], [1.0]])
        with np.errstate(divide="ignore"):
            return np.where(self._free, np.arctanh(bounds), 0.0)

    def conditions(self) -> list[Constraint]:
        """The correlations' bounds that the box does not express."""
        found = []
        for at in np.flatnonzero(self._free & ~self._direct):
            low, high, label = self._parameter.low[at], self._parameter.high[at], self._parameter.labels[at]
            if low > -1:
                found.append(Constraint(self._leaves[at] - low, True, f"{label} = {low:g}"))
            if high < 1:
                found.append(Constraint(high - self._leaves[at], True, f"{label} = {high:g}"))
        return found

    def _evaluate(self, exprs: Sequence[Expr], points: Array) -> Array:
        flat = np.ascontiguousarray(points.reshape(-1, len(self._leaves)), dtype=float)
        values = program(exprs, {self._parameter.name: 0}, "interpreter").values(flat, NO_ROWS)
        return np.asarray(values[..., 0].T.reshape(*points.shape[:-1], len(exprs)))

    def constrain(self, z: Array) -> Array:
        """The correlations."""
        return np.clip(self._evaluate(self._values, z), -1, 1)

    def unconstrain(self, values: Array) -> Array:
        """The coordinates. They are NaN where the correlations make no valid matrix."""
        # In a singular matrix, rounding takes partial correlations past 1, and leaves the later ones undefined.
        partials = np.nan_to_num(self._evaluate(self._partials, values))
        z = np.arctanh(np.clip(partials, -_NEARLY_ONE, _NEARLY_ONE))
        is_reproduced = (np.abs(self.constrain(z) - values) < _SAME_CORRELATION) | ~self._free
        return np.where(is_reproduced, z, np.nan)

    @cached_property
    def _slopes(self) -> list[Expr]:
        return [slope for value in self._values for slope in gradient(value, self._leaves)]

    def jacobian(self, z: Array) -> Array:
        """d(correlations)/d(coordinates), shape (..., size, size)."""
        return self._evaluate(self._slopes, z).reshape(*z.shape, len(self._leaves))

    def log_determinant(self, z: Array) -> Array:
        """The values of `log_jacobian`."""
        return self._evaluate([self.log_jacobian], z)[..., 0]

    def depends_on(self, marked: Mask) -> Mask:
        """Which correlations depend on the marked coordinates."""
        leaves = {self._leaves[at] for at in np.flatnonzero(marked)}
        return np.array([not leaves.isdisjoint(unknowns([value])) for value in self._values])


def _tanh_and_log_sech(z: Expr) -> tuple[Expr, Expr]:
    """p and log √(1 - p²), which stays accurate where p rounds to 1."""
    return ops.tanh(z), math.log(2) + (ops.log_expit(2 * z) + ops.log_expit(-2 * z)) / 2
