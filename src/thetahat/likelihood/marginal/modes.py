"""The most probable standard variables given the data, by Newton's method on every block of every problem at once."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import ZERO, Expr
from thetahat.likelihood.marginal.blocks import BLOCK, BlockBatch, entry_column
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.sparse import SparseCurvature

#: After a step of this decrement, the next would be lost in rounding.
_LAST_STEP = 1e-11
#: A peak at a kink or a jump is approached slowly, and only serves to place the first nodes.
_ITERATIONS, _ROUGH_ITERATIONS = 100, 6
_FIRST_REACH = 4.0
_OTHER_STARTS = (1.0, -1.0, 3.0, -3.0, 8.0, -8.0)


class LatentMode(NamedTuple):
    """By problem: the peak z; by block, the log integrand there and whether it is a peak; its slopes and curvature."""

    z: Array
    height: Array
    found: Mask
    slope: Array
    factor: SparseCurvature

    def laplace(self, batch: BlockBatch) -> Array:
        """Laplace's approximation to the log of each block's integral."""
        return np.asarray(self.height - batch.by_block(np.log(self.factor.pivots)) / 2)


class LatentDerivatives(NamedTuple):
    """The derivatives of a log density in the standard variables."""

    slopes: dict[int, Expr]
    curvatures: dict[tuple[int, int], Expr]


@lru_cache(maxsize=256)
def bends(formula: Expr, variables: tuple[Expr, ...]) -> LatentDerivatives:
    """Those that are not zero."""
    slopes, curvatures = hessian(formula, variables)
    return LatentDerivatives(
        {a: s for a, s in enumerate(slopes) if s is not ZERO}, {key: -c for key, c in curvatures.items()}
    )


def _expand(batch: BlockBatch, theta: Array, z: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
    """The log integrand by block, its gradient by level, and the entries of minus its Hessian."""
    variables, inputs = tuple(effect.z for effect in batch.integrand.effects), np.hstack([theta, z])
    slope = -z * batch.normal
    height, entries = batch.by_block(slope * z / 2), np.zeros((len(z), batch.pattern.entries))
    entries[:, : batch.n_levels] = batch.normal
    for term in batch.terms:
        slopes, curvatures = bends(term.formula, variables)
        values = iter(term.values([term.formula, *slopes.values(), *curvatures.values()], inputs, dataset_index))
        term.scatter(BLOCK).add(height, next(values))
        for a in slopes:
            term.scatter(entry_column(a, a)).add(slope, next(values))
        for a, b in curvatures:
            twice = a != b and batch.integrand.effects[a].name == batch.integrand.effects[b].name
            on_diagonal = term.rows.columns[entry_column(a, b)] < batch.n_levels if twice else 0
            term.scatter(entry_column(a, b)).add(entries, next(values) * (1 + on_diagonal) if twice else next(values))
    usable = np.isfinite(height + batch.by_block(slope + entries[:, : batch.n_levels]))
    return np.where(usable, height, -np.inf), slope, entries


def find_modes(batch: BlockBatch, theta: Array, dataset_index: Index, start: Array | None = None) -> LatentMode:
    """Without a start the result depends on theta alone, not on any earlier call."""
    z = np.zeros((len(theta), batch.n_levels)) if start is None else start.copy()
    height, slope, entries = _expand(batch, theta, z, dataset_index)
    if batch.integrand.gaussian:
        factor = SparseCurvature(batch.pattern, entries)
        z = z + factor.solve(slope)
        height, slope, _ = _expand(batch, theta, z, dataset_index)
        return LatentMode(z, height, batch.by_block(factor.modified_pivots * 1.0) == 0, slope, factor)

    spread = batch.block_of_level
    for other in _OTHER_STARTS if batch.integrand.edges else ():
        if len(lost := np.flatnonzero(np.isinf(height).any(axis=1))):
            z[lost] = np.where(np.isinf(height[lost])[:, spread], other, z[lost])
            height[lost], slope[lost], entries[lost] = _expand(batch, theta[lost], z[lost], dataset_index[lost])

    reach, done = np.full(height.shape, _FIRST_REACH), np.isinf(height)
    sizes, live = np.bincount(spread), np.flatnonzero(~done.all(axis=1))
    for _ in range(_ROUGH_ITERATIONS if batch.integrand.cusps else _ITERATIONS):
        if not len(live):
            break
        step = np.where(done[live][:, spread], 0.0, SparseCurvature(batch.pattern, entries[live]).solve(slope[live]))
        decrement, length = batch.by_block(step * slope[live]), np.sqrt(batch.by_block(step * step) / sizes)
        share = np.minimum(1.0, reach[live] / length)
        there = z[live] + share[:, spread] * step
        trial = _expand(batch, theta[live], there, dataset_index[live])
        gain, noise = trial[0] - height[live], 1e-9 + 1e-13 * np.abs(height[live])
        taken = (gain > 0.1 * share * decrement) | ((decrement < 1e3 * noise) & (gain > -1e3 * noise))
        reach[live] = np.where(taken, np.maximum(reach[live], 3 * share * length), share * length / 4)
        done[live] |= ~(decrement > _LAST_STEP) | (share * decrement < 1e-3 * _LAST_STEP)
        if (taken | (length == 0) | ~np.isfinite(height[live])).all():
            z[live], (height[live], slope[live], entries[live]) = there, trial
        else:
            z[live] = np.where(taken[:, spread], there, z[live])
            height[live] = np.where(taken, trial[0], height[live])
            slope[live] = np.where(taken[:, spread], trial[1], slope[live])
            entries[live] = np.where(taken[:, spread[batch.pattern.row]], trial[2], entries[live])
        live = live[~done[live].all(axis=1)]
    factor = SparseCurvature(batch.pattern, entries)
    return LatentMode(z, height, done & (batch.by_block(factor.modified_pivots * 1.0) == 0), slope, factor)
