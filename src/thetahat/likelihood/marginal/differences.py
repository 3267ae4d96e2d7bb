"""Derivatives by central differences, for the integrals that have no formula for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thetahat.likelihood.marginal.blocks import BlockBatch
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.differences import bounded_jacobian

#: The step, in standard errors, and the longest in a logarithm, as a share of the optimiser's longest step.
_STEP, _LOG_STEP = 3e-4, 3e-5
_MANY_BLOCKS = 8

#: Given points, and the problem that each is near: an array for each point.
Near = Callable[[Array, Index], Array]


def rough_errors(batch: BlockBatch, theta: Array, dataset_index: Index, z: Array, scores: Array) -> Array:
    """About each coordinate's standard error: from the blocks' scores if there are enough, or else from the rows'."""
    inputs = np.hstack([theta, z])
    by_row = np.einsum(
        "bii->bi", sum(term.curvature(term.formula, inputs, dataset_index, True) for term in batch.terms)
    )
    by_block = batch.total(scores**2, dataset_index)
    enough = np.count_nonzero(scores, axis=2) >= _MANY_BLOCKS
    unit = np.where(enough, np.maximum(by_block, 1e-16 * by_row), np.where(by_row > 0, by_row, by_block)) ** -0.5
    return np.where((unit > 0) & (unit < np.inf), unit, np.where(theta == 0, 1.0, np.abs(theta)))


@dataclass(frozen=True)
class Differences:
    """They stay within the coordinates' box, and are one-sided where the function is not finite on both sides."""

    low: Array
    high: Array
    max_step: Array

    def _steps(self, theta: Array, unit: Array) -> Array:
        return np.asarray(np.maximum(np.minimum(_STEP * unit, _LOG_STEP * self.max_step), 1e-13 * np.abs(theta)))

    def information(self, near: Near, theta: Array, score: Array, unit: Array, room: int) -> Array:
        """Minus the Hessian, from the scores at nearby points."""
        steps = self._steps(theta, unit)
        information = -bounded_jacobian(near, theta, score, steps, (self.low, self.high), room)
        # An entry is found twice. The step that is longer, in standard errors, loses less to rounding.
        trust = np.where(self.low < self.high, (steps / unit) ** 2, 0.0)[..., None] + 1e-300
        blended = trust * information
        return np.asarray((blended + blended.swapaxes(1, 2)) / (trust + trust.swapaxes(1, 2)))
