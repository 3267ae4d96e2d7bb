"""The most probable standard variables given the data, by Newton's method on every block of every problem at once."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import ZERO, Expr
from thetahat.likelihood.marginal.blocks import BLOCK, Part, entry_column
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.sparse import SparseCurvature

#: After a step of this decrement, the next would be lost in rounding.
_LAST_STEP = 1e-11
#: A peak at a kink or a jump is approached slowly, and only serves to place the first nodes.
_ITERATIONS, _ROUGH_ITERATIONS = 100, 6
_FIRST_REACH = 4.0
_OTHER_STARTS = (1.0, -1.0, 3.0, -3.0, 8.0, -8.0)


class Mode(NamedTuple):
    """By problem: the peak z; by block, the log integrand there and whether it is a peak; its slopes and curvature."""

    z: Array
    height: Array
    found: Mask
    slope: Array
    factor: SparseCurvature

    def laplace(self, part: Part) -> Array:
        """Laplace's approximation to the log of each block's integral."""
        return np.asarray(self.height - part.by_block(np.log(self.factor.pivots)) / 2)


class Bends(NamedTuple):
    """A formula's first derivatives by the standard variables, and minus its second, keyed by positions in `uses`."""

    slopes: dict[int, Expr]
    curvatures: dict[tuple[int, int], Expr]


@lru_cache(maxsize=256)
def bends(formula: Expr, variables: tuple[Expr, ...]) -> Bends:
    """Those that are not zero."""
    slopes, curvatures = hessian(formula, variables)
    return Bends({a: s for a, s in enumerate(slopes) if s is not ZERO}, {key: -c for key, c in curvatures.items()})


def _expand(part: Part, theta: Array, z: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
    """The log integrand by block, its gradient by slot, and the entries of minus its Hessian."""
    variables, inputs = tuple(use.z for use in part.integrand.uses), np.hstack([theta, z])
    slope = -z * part.normal
    height, entries = part.by_block(slope * z / 2), np.zeros((len(z), part.pattern.entries))
    entries[:, : part.slots] = part.normal
    for piece in part.pieces:
        slopes, curvatures = bends(piece.formula, variables)
        values = iter(piece.values([piece.formula, *slopes.values(), *curvatures.values()], inputs, dataset_index))
        piece.scatter(BLOCK).add(height, next(values))
        for a in slopes:
            piece.scatter(entry_column(a, a)).add(slope, next(values))
        for a, b in curvatures:
            twice = a != b and part.integrand.uses[a].name == part.integrand.uses[b].name
            on_diagonal = piece.rows.columns[entry_column(a, b)] < part.slots if twice else 0
            piece.scatter(entry_column(a, b)).add(entries, next(values) * (1 + on_diagonal) if twice else next(values))
    usable = np.isfinite(height + part.by_block(slope + entries[:, : part.slots]))
    return np.where(usable, height, -np.inf), slope, entries


def find_modes(part: Part, theta: Array, dataset_index: Index, start: Array | None = None) -> Mode:
    """Without a start the result depends on theta alone, not on any earlier call."""
    z = np.zeros((len(theta), part.slots)) if start is None else start.copy()
    height, slope, entries = _expand(part, theta, z, dataset_index)
    if part.integrand.gaussian:
        factor = SparseCurvature(part.pattern, entries)
        z = z + factor.solve(slope)
        height, slope, _ = _expand(part, theta, z, dataset_index)
        return Mode(z, height, part.by_block(factor.modified_pivots * 1.0) == 0, slope, factor)

    spread = part.block_of_slot
    for other in _OTHER_STARTS if part.integrand.edges else ():
        if len(lost := np.flatnonzero(np.isinf(height).any(axis=1))):
            z[lost] = np.where(np.isinf(height[lost])[:, spread], other, z[lost])
            height[lost], slope[lost], entries[lost] = _expand(part, theta[lost], z[lost], dataset_index[lost])

    reach, done = np.full(height.shape, _FIRST_REACH), np.isinf(height)
    sizes, live = np.bincount(spread), np.flatnonzero(~done.all(axis=1))
    for _ in range(_ROUGH_ITERATIONS if part.integrand.cusps else _ITERATIONS):
        if not len(live):
            break
        step = np.where(done[live][:, spread], 0.0, SparseCurvature(part.pattern, entries[live]).solve(slope[live]))
        decrement, length = part.by_block(step * slope[live]), np.sqrt(part.by_block(step * step) / sizes)
        share = np.minimum(1.0, reach[live] / length)
        there = z[live] + share[:, spread] * step
        trial = _expand(part, theta[live], there, dataset_index[live])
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
            entries[live] = np.where(taken[:, spread[part.pattern.row]], trial[2], entries[live])
        live = live[~done[live].all(axis=1)]
    factor = SparseCurvature(part.pattern, entries)
    return Mode(z, height, done & (part.by_block(factor.modified_pivots * 1.0) == 0), slope, factor)
