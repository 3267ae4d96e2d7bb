"""The conditional modes of the standard variables, by Newton's method in a trust region, on all blocks at once."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import ZERO, Expr
from thetahat.likelihood.marginal.blocks import BLOCK, BlockBatch
from thetahat.likelihood.marginal.layout import Z_ALONE, entry_column
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.sparse import SparseCurvature

#: After a step of this Newton decrement, the next would be lost in rounding.
LAST_DECREMENT = 1e-11
#: A mode at a kink or a jump is approached slowly, and only serves to place the first nodes.
_ITERATIONS, _ROUGH_ITERATIONS = 100, 6
_FIRST_RADIUS = 4.0
_OTHER_STARTS = (1.0, -1.0, 3.0, -3.0, 8.0, -8.0)


class LatentMode(NamedTuple):
    """The mode `z`, and there the log integrand's `value` by block, its `slope` by level, and its curvature."""

    z: Array
    value: Array
    converged: Mask
    slope: Array
    factor: SparseCurvature

    def log_volume(self, batch: BlockBatch) -> Array:
        """-½·log det of each block's curvature."""
        return -batch.by_block(np.log(self.factor.pivots)) / 2

    def laplace(self, batch: BlockBatch) -> Array:
        """Laplace's approximation to the log of each block's integral."""
        return self.value + self.log_volume(batch)


class LatentDerivatives(NamedTuple):
    """First derivatives by the standard variables, and minus the second, keyed by the variables' positions."""

    slopes: dict[int, Expr]
    curvatures: dict[tuple[int, int], Expr]


@lru_cache(maxsize=256)
def latent_derivatives(formula: Expr, variables: tuple[Expr, ...]) -> LatentDerivatives:
    """Those that are not zero."""
    slopes, curvatures = hessian(formula, variables)
    nonzero = {a: slope for a, slope in enumerate(slopes) if slope is not ZERO}
    return LatentDerivatives(nonzero, {pair: -second for pair, second in curvatures.items()})


def _value_grad_hess(
    batch: BlockBatch, theta: Array, z: Array, dataset_index: Index, held: Index | None
) -> tuple[Array, Array, Array]:
    """The log integrand by block, its gradient by level, and the entries of minus its Hessian."""
    inputs = Z_ALONE.pack(theta, z)
    slope = -z * batch.normal
    value = batch.by_block(slope * z / 2)
    entries = np.zeros((len(z), batch.pattern.entries))
    entries[:, : batch.n_levels] = batch.normal
    for term in batch.terms:
        slopes, curvatures = latent_derivatives(term.formula, batch.integrand.variables)
        exprs = [term.formula, *slopes.values(), *curvatures.values()]
        # Held levels come at hundreds of nodes each, which repays a kernel at once.
        by_row = iter(term.values(exprs, inputs, dataset_index, "auto" if held is None else "kernel"))
        term.scatter(BLOCK).add(value, next(by_row))
        for a in slopes:
            term.scatter(entry_column(a, a)).add(slope, next(by_row))
        for a, b in curvatures:
            term.add_curvature(entries, a, b, next(by_row))
    if held is not None:
        slope[:, held] = 0
        entries[:, np.isin(batch.pattern.row, held) | np.isin(batch.pattern.column, held)] = 0
        entries[:, held] = 1
    usable = np.isfinite(value + batch.by_block(slope + entries[:, : batch.n_levels]))
    return np.where(usable, value, -np.inf), slope, entries


def _is_concave(batch: BlockBatch, factor: SparseCurvature) -> Mask:
    return np.asarray(batch.by_block(factor.modified_pivots * 1.0) == 0)


def _is_accepted(gain: Array, length: Array, decrement: Array, value: Array) -> Mask:
    """Armijo's condition for a step of this share of Newton's, unless the whole gain would be lost in rounding."""
    rounding = 1e-6 + 1e-10 * np.abs(value)
    return (gain > 0.1 * length * decrement) | ((decrement < rounding) & (gain > -rounding))


def find_modes(
    batch: BlockBatch,
    theta: Array,
    dataset_index: Index,
    start: Array | None = None,
    held: Index | None = None,
    last_decrement: float = LAST_DECREMENT,
    earlier: SparseCurvature | None = None,
) -> LatentMode:
    """Without a start the result depends on theta alone, not on any earlier call.

    `held` names the levels that move the integrand's breaks, if they are to keep their values in `start`. An
    `earlier` factorisation is used again if the latents are normal and their curvature is the same.
    """
    derivatives = partial(_value_grad_hess, batch, held=held)
    z = np.zeros((len(theta), batch.n_levels)) if start is None else start.copy()
    value, slope, entries = derivatives(theta, z, dataset_index)
    if batch.integrand.gaussian if held is None else batch.integrand.gaussian_between_breaks:
        factor = earlier if earlier and earlier.has_entries(entries) else SparseCurvature(batch.pattern, entries)
        z = z + factor.solve(slope)
        value, slope, _ = derivatives(theta, z, dataset_index)
        return LatentMode(z, value, _is_concave(batch, factor), slope, factor)

    block = batch.block_of_level
    for other in _OTHER_STARTS if batch.integrand.edges and held is None else ():
        if len(at := np.flatnonzero(np.isinf(value).any(axis=1))):
            z[at] = np.where(np.isinf(value[at])[:, block], other, z[at])
            value[at], slope[at], entries[at] = derivatives(theta[at], z[at], dataset_index[at])

    sizes = np.bincount(block)
    radius = np.full(value.shape, _FIRST_RADIUS)
    done = np.isinf(value)
    for _ in range(_ROUGH_ITERATIONS if batch.integrand.cusps and held is None else _ITERATIONS):
        at = np.flatnonzero(~done.all(axis=1))
        if not len(at):
            break
        step = np.where(done[at][:, block], 0.0, SparseCurvature(batch.pattern, entries[at]).solve(slope[at]))
        decrement = batch.by_block(step * slope[at])
        norm = np.sqrt(batch.by_block(step * step) / sizes)
        length = np.minimum(1.0, radius[at] / norm)
        new_z = z[at] + length[:, block] * step
        new_value, new_slope, new_entries = derivatives(theta[at], new_z, dataset_index[at])
        accepted = _is_accepted(new_value - value[at], length, decrement, value[at])
        radius[at] = np.where(accepted, np.maximum(radius[at], 3 * length * norm), length * norm / 4)
        done[at] |= ~(decrement > last_decrement) | (length * decrement < 1e-3 * LAST_DECREMENT)
        if not (accepted | (norm == 0) | ~np.isfinite(value[at])).all():
            new_z = np.where(accepted[:, block], new_z, z[at])
            new_value = np.where(accepted, new_value, value[at])
            new_slope = np.where(accepted[:, block], new_slope, slope[at])
            new_entries = np.where(accepted[:, block[batch.pattern.row]], new_entries, entries[at])
        z[at], value[at], slope[at], entries[at] = new_z, new_value, new_slope, new_entries
    factor = SparseCurvature(batch.pattern, entries)
    return LatentMode(z, value, done & _is_concave(batch, factor), slope, factor)
