"""The information by central differences of the score, for the integrals that have no formula for it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thetahat.likelihood.marginal.blocks import BlockBatch
from thetahat.likelihood.marginal.layout import Z_ALONE
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.differences import bounded_jacobian

#: The step, in standard errors, and the longest in a logarithm, as a share of the optimiser's longest step.
_STEP, _LOG_STEP = 3e-4, 3e-5
#: With fewer blocks, the sum of their squared scores says too little of the information.
_MANY_BLOCKS = 8


def _rough_errors(batch: BlockBatch, theta: Array, dataset_index: Index, z: Array, scores: Array) -> Array:
    """About each coordinate's standard error: from the blocks' scores if there are enough, or else from the rows'."""
    inputs = Z_ALONE.pack(theta, z)
    outer = sum(term.curvature(term.formula, inputs, dataset_index, squared=True) for term in batch.terms)
    by_row = np.einsum("bii->bi", outer)
    by_block = batch.total(scores**2, dataset_index)
    enough = np.count_nonzero(scores, axis=2) >= _MANY_BLOCKS
    unit = np.where(enough, np.maximum(by_block, 1e-16 * by_row), np.where(by_row > 0, by_row, by_block)) ** -0.5
    return np.where((unit > 0) & (unit < np.inf), unit, np.where(theta == 0, 1.0, np.abs(theta)))


def differenced_information(
    scores_near: Callable[[Array, Index], tuple[Array, Array]],
    batch: BlockBatch,
    theta: Array,
    dataset_index: Index,
    z: Array,
    scores: Array,
) -> Array:
    """Minus the Hessian. The steps stay within the bounds, and are one-sided where the other side is not finite.

    `scores_near` takes points and the problem that each is near. By block, it gives a value and the scores.
    """

    def total_score(points: Array, problems: Index) -> Array:
        values, nearby = scores_near(points, problems)
        return batch.total(np.where(np.isfinite(values)[:, None], nearby, np.nan), dataset_index[problems])

    box = batch.integrand.transform
    unit = _rough_errors(batch, theta, dataset_index, z, scores)
    steps = np.maximum(np.minimum(_STEP * unit, _LOG_STEP * box.max_step), 1e-13 * np.abs(theta))
    score = batch.total(scores, dataset_index)
    information = -bounded_jacobian(total_score, theta, score, steps, (box.low, box.high), batch.room)
    # An entry is found twice. The step that is longer, in standard errors, loses less to rounding.
    weights = np.where(box.low < box.high, (steps / unit) ** 2, 0.0)[..., None] + 1e-300
    weighted = weights * information
    return np.asarray((weighted + weighted.swapaxes(1, 2)) / (weights + weights.swapaxes(1, 2)))
