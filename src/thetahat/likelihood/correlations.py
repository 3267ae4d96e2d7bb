"""Coordinates for correlation matrices: Fisher's z of the canonical partial correlations.

The partial correlation p[i,j] is that of the variables i > j given those before j. Any values in (-1, 1) make a valid
matrix, whose Cholesky factor is L[i,j] = p[i,j]·Π √(1 - p[i,k]²) over k < j (Lewandowski, Kurowicka and Joe 2009).
With p = tanh(z) that is smooth everywhere, and a singular matrix is a limit, as a variance of 0 is in its logarithm.
"""

from __future__ import annotations

import math

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, ZERO, Expr, constant
from thetahat.language.covariance import Triangle, correlation_root, dot
from thetahat.language.factor import Constraint
from thetahat.language.parameter import CorrelationBlock, Parameter
from thetahat.likelihood.joint_coordinates import JointCoordinates
from thetahat.numerics.arrays import Array, Mask

_NEARLY_ONE = np.nextafter(1.0, 0.0)
#: The Cholesky factor of a singular matrix keeps half of the digits.
_SAME_CORRELATION = 1e-6


class CorrelationCoordinates(JointCoordinates):
    """For all the blocks of one parameter. The `stable_forms` are the entries of the Cholesky factors.

    A fixed correlation settles its own partial correlation, given the others. Its coordinate is held at 0.
    """

    #: It changes 1 - p² by as much as the longest step in a logarithm changes a parameter.
    max_step = 1.5

    def __init__(self, correlations: Parameter) -> None:
        super().__init__([correlations])
        self._parameter = correlations
        self._free = correlations.low < correlations.high
        #: Each partial correlation in terms of the correlations.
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
                    self.log_jacobians[self._parameter.name] += 2 * log_cosine + log_length + ops.log(root[j][j])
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

    def box(self) -> Array:
        bounds = np.where(self._direct, [self._parameter.low, self._parameter.high], [[-1.0], [1.0]])
        with np.errstate(divide="ignore"):
            return np.where(self._free, np.arctanh(bounds), 0.0)

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        """Correlations start at 0, or as near to it as they may."""
        return np.tile(np.clip(0.0, *self.box()), (count, 1))

    def idle(self, coordinates: Array) -> Mask:
        """A singular matrix is a limit of these coordinates, and no side of their box."""
        return np.zeros(len(coordinates), dtype=bool)

    def conditions(self) -> list[Constraint]:
        return self._bounds_as_conditions(self._parameter, self._free & ~self._direct, -1.0, 1.0)

    def constrain(self, coordinates: Array) -> Array:
        return np.clip(super().constrain(coordinates), -1, 1)

    def unconstrain(self, values: Array) -> Array:
        """The coordinates. They are NaN where the correlations make no valid matrix."""
        # In a singular matrix, rounding takes partial correlations past 1, and leaves the later ones undefined.
        partials = np.nan_to_num(self._evaluate(self._partials, values))
        z = np.arctanh(np.clip(partials, -_NEARLY_ONE, _NEARLY_ONE))
        is_reproduced = (np.abs(self.constrain(z) - values) < _SAME_CORRELATION) | ~self._free
        return np.where(is_reproduced, z, np.nan)


def _tanh_and_log_sech(z: Expr) -> tuple[Expr, Expr]:
    """p and log √(1 - p²), which stays accurate where p rounds to 1."""
    return ops.tanh(z), math.log(2) + (ops.log_expit(2 * z) + ops.log_expit(-2 * z)) / 2
