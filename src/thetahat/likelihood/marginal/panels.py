"""Quadrature in one latent when the integrand has kinks or jumps: Gauss-Legendre panels that end at each of them.

Averages over the nodes miss what happens at the breaks. So the score gains a term for each jump, and the information
is a difference of scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.polynomial.legendre import leggauss

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import Expr, column, gather, substitute
from thetahat.engine.ops import where
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.likelihood.marginal.blocks import ROW_NUMBER, BlockBatch, Grouping, places_within, spans
from thetahat.likelihood.marginal.differences import Differences, rough_errors
from thetahat.likelihood.marginal.integrand import EXTRA
from thetahat.likelihood.marginal.method import Integrals
from thetahat.likelihood.marginal.modes import LatentMode, find_modes
from thetahat.likelihood.marginal.quadrature import Nodes, Quadrature
from thetahat.numerics.arrays import Array, Index

MOST_BREAKS = 400
#: The ends of the panels that there are anyway, in standard deviations from the mean.
_GRID = 3 * np.sinh(np.linspace(-3.6, 3.6, 17))
_POINTS, _WEIGHTS = leggauss(8)
_NEWTON_STEPS = 30
#: How far to either side of a jump the integrand is taken, relative to the jump's place.
_NUDGE = 1e-9
_Z = "#z"


class Panels(Quadrature):
    """For blocks of one latent."""

    def __init__(self, grouping: Grouping, differences: Differences) -> None:
        super().__init__(1, gaussian=False)
        self._differences = differences
        self._tallest = int(np.bincount(grouping.block_of_row).max())
        if (breaks := self._tallest * len(grouping.integrand.breaks)) > MOST_BREAKS:
            raise ModelError(
                f"The likelihood of one group has {breaks:,} kinks or jumps, and the limit is {MOST_BREAKS}. Use a "
                "smooth family, such as student_t or logistic. Groups this large can also have a parameter each."
            )
        self.effort = 2 * len(_POINTS) * (len(_GRID) + breaks)

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        mode = find_modes(batch, theta, dataset_index)
        values, scores, _ = self.about(mode, batch, theta, dataset_index, min(order, 1))
        assert scores is not None
        if order and batch.integrand.jumps:
            scores += self._across_jumps(batch, theta, dataset_index, mode, values)
        if order < 2:
            return Integrals(values, scores)

        def near(points: Array, problems: Index) -> Array:
            found = self.integrate(batch, points, dataset_index[problems], 1)
            assert found.scores is not None
            return batch.total(
                np.where(np.isfinite(found.values)[:, None], found.scores, np.nan), dataset_index[problems]
            )

        unit, total = rough_errors(batch, theta, dataset_index, mode.z, scores), batch.total(scores, dataset_index)
        return Integrals(values, scores, self._differences.information(near, theta, total, unit, batch.room))

    def _across_jumps(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode, values: Array
    ) -> Array:
        """Leibniz's terms of the score: the fall of the integrand at each jump, times the speed of that jump."""
        term, integrand, z = batch.terms[0], batch.integrand, batch.integrand.effects[0].z
        breaks = self._breaks(batch, theta, dataset_index, mode.z, integrand.jumps)
        nudge = _NUDGE * (1 + np.abs(breaks))
        sides = (self._logs(batch, theta, dataset_index, np.nan_to_num(breaks + side * nudge)) for side in (-1, 1))
        below, above = (np.exp(logs - values) / math.sqrt(2 * math.pi) for logs in sides)
        ties = sum(np.abs(breaks - other) < nudge for other in breaks)
        falls = np.where(np.isfinite(breaks), (below - above) / ties, 0.0)

        scores, row = np.zeros((*theta.shape, batch.blocks)), column(ROW_NUMBER)
        by_row = (
            x.reshape(-1, self._tallest, *x.shape[1:])[:, places_within(term.block), :, term.block]
            for x in (breaks, falls)
        )
        for gap, place, fall in zip(integrand.jumps, *(x.transpose(1, 2, 0) for x in by_row), strict=True):
            moves, held = {effect.z: gather(EXTRA, 2 * row) for effect in integrand.effects}, gather(EXTRA, 2 * row + 1)
            gap, slope = substitute([gap, *gradient(gap, [z])], moves)
            extra = np.stack([place, fall], axis=2).reshape(len(theta), -1)
            inputs = np.hstack([theta, extra])
            slopes = program([slope], integrand.layout).values(
                inputs, term.rows, dataset_index if term.rows.n_datasets > 1 else None
            )[0]
            weights = term.rows.counts(dataset_index)
            inputs[:, theta.shape[1] + 1 :: 2] = np.where((fall != 0) & (weights > 0), -fall / slopes / weights, 0.0)
            scores += term.scores(where(held * held > 0, held * gap, 0), inputs, dataset_index)
        return scores

    def nodes(self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode) -> Iterator[Nodes]:
        """A first pass finds each block's mean and spread, since the curvature at the peak says little of them."""
        for some in spans(len(theta), self.effort * batch.blocks * (theta.shape[1] + 1) // 2):
            at = np.arange(len(theta))[some]
            breaks = self._breaks(batch, theta[at], dataset_index[at], mode.z[at], batch.integrand.breaks)
            centre, spread = mode.z[at], np.fmin(mode.factor.pivots[at] ** -0.5, 1.0)
            for _ in range(2):
                grid = centre + spread * _GRID[:, None, None]
                ends = np.sort(np.concatenate([grid, np.fmin(np.fmax(breaks, grid[0]), grid[-1])]), axis=0)
                half = np.diff(ends, axis=0)[:, None] / 2
                z = (ends[:-1, None] + half * (1 + _POINTS[:, None, None])).reshape(-1, *centre.shape)
                weights = np.log(half * _WEIGHTS[:, None, None] / math.sqrt(2 * math.pi)).reshape(z.shape)
                values, shares = self._weigh(batch, theta[at], dataset_index[at], z, weights)
                centre = (shares * z).sum(axis=0)
                spread = np.fmax(np.sqrt((shares * (z - centre) ** 2).sum(axis=0)), spread / 100)
            yield Nodes(at, z, shares, values, np.zeros_like(values))

    def _breaks(self, batch: BlockBatch, theta: Array, dataset_index: Index, start: Array, gaps: list[Expr]) -> Array:
        """Shape (breaks, problems, blocks), with NaN where there is none."""
        term, integrand = batch.terms[0], batch.integrand
        place, absent = places_within(term.block), term.rows.counts(dataset_index) == 0
        columns = {
            name: values[dataset_index] if values.ndim == 2 else values for name, values in term.rows.columns.items()
        }
        breaks = np.full((len(gaps), self._tallest, len(theta), batch.blocks), np.nan)
        for found, gap in zip(breaks, gaps, strict=True):
            gap = substitute([gap], {effect.z: column(_Z) for effect in integrand.effects})[0]
            roots = _root(gap, integrand.layout, theta, columns, start[:, term.block])
            found[place, :, term.block] = np.where(absent, np.nan, roots).T
        return breaks.reshape(-1, len(theta), batch.blocks)


def _root(gap: Expr, layout: dict[str, int], theta: Array, columns: dict[str, Array], z: Array) -> Array:
    """Where each row's gap is 0, by Newton's method. The gap is usually linear, and a false root does no harm."""
    evaluate = program([gap, *gradient(gap, [column(_Z)])], layout)
    for _ in range(_NEWTON_STEPS):
        value, slope = evaluate.values(theta, Rows(z.shape[1], {**columns, _Z: z}), np.arange(len(theta)))
        step = value / slope
        z = z - step
        if not (np.abs(step) > 1e-9 * (1 + np.abs(z))).any():
            break
    return z
