"""Quadrature in one latent when the integrand has kinks or jumps: Gauss-Legendre panels that end at each of them.

Averages over the nodes miss what happens at the breaks. So the score gains a term for each jump, and the information
is a difference of scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import Expr, column, substitute
from thetahat.engine.ops import where
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.likelihood.marginal.blocks import N_ROWS, ROW_NUMBER, BlockBatch, Grouping, places_within
from thetahat.likelihood.marginal.differences import differenced_information
from thetahat.likelihood.marginal.layout import LatentLayout
from thetahat.likelihood.marginal.method import Integrals
from thetahat.likelihood.marginal.modes import LatentMode, find_modes
from thetahat.likelihood.marginal.quadrature import Nodes, Quadrature
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks
from thetahat.numerics.quadrature.rules import gauss_legendre
from thetahat.numerics.roots import newton

MOST_BREAKS = 400
#: The ends of the panels that there are anyway, in standard deviations from the mean.
_GRID = 3 * np.sinh(np.linspace(-3.6, 3.6, 17))
_POINTS, _WEIGHTS = gauss_legendre(8)
#: How far to either side of a jump the integrand is taken, relative to the jump's place.
_OFFSET = 1e-9
#: By row: the z at which the row jumps, and the weight of that jump in the score.
_JUMPS = LatentLayout("weight", length=N_ROWS)
_Z = column("#z")


class Panels(Quadrature):
    """For blocks of one latent."""

    resolves_breaks = True

    def __init__(self, grouping: Grouping) -> None:
        super().__init__(1, gaussian=False)
        self._most_rows = int(np.bincount(grouping.block_of_row).max())
        breaks = self._most_rows * len(grouping.integrand.breaks)
        if breaks > MOST_BREAKS:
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
            scores += self._jump_scores(batch, theta, dataset_index, mode, values)
        if order < 2:
            return Integrals(values, scores)

        def near(points: Array, problems: Index) -> tuple[Array, Array]:
            found = self.integrate(batch, points, dataset_index[problems], 1)
            assert found.scores is not None
            return found.values, found.scores

        return Integrals(values, scores, differenced_information(near, batch, theta, dataset_index, mode.z, scores))

    def _jump_scores(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode, values: Array
    ) -> Array:
        """The terms of Leibniz's rule: the fall of the integrand at each jump, times the speed of that jump."""
        term, integrand = batch.terms[0], batch.integrand
        places = self._breaks(batch, theta, dataset_index, mode.z, integrand.jumps)
        offset = _OFFSET * (1 + np.abs(places))

        def density(z: Array) -> Array:
            logs = self._log_integrand(batch, theta, dataset_index, np.nan_to_num(z))
            return np.asarray(np.exp(logs - values) / math.sqrt(2 * math.pi))

        def by_row(x: Array) -> Array:
            """From shape (breaks, problems, blocks) to (jumps, problems, rows)."""
            x = x.reshape(-1, self._most_rows, *x.shape[1:])
            return x[:, places_within(term.block), :, term.block].transpose(1, 2, 0)

        ties = sum(np.abs(places - other) < offset for other in places)
        falls = np.where(np.isfinite(places), (density(places - offset) - density(places + offset)) / ties, 0.0)
        at_jump = dict.fromkeys(integrand.variables, _JUMPS.read("z", ROW_NUMBER))
        weight = _JUMPS.read("weight", ROW_NUMBER)
        counts = term.rows.counts(dataset_index)
        scores = np.zeros((*theta.shape, batch.blocks))
        for gap, place, fall in zip(integrand.jumps, by_row(places), by_row(falls), strict=True):
            gap, slope = substitute([gap, *gradient(gap, integrand.variables[:1])], at_jump)
            weighted_slopes = term.values([slope], _JUMPS.pack(theta, place), dataset_index)[0]
            weights = np.where((fall != 0) & (counts > 0), -fall / weighted_slopes, 0.0)
            inputs = _JUMPS.pack(theta, place, weight=weights)
            scores += term.scores(where(weight * weight > 0, weight * gap, 0), inputs, dataset_index)
        return scores

    def nodes(self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode) -> Iterator[Nodes]:
        """A first pass finds each block's mean and spread, since the curvature at the mode says little of them."""
        for some in chunks(len(theta), self.effort * batch.blocks * (theta.shape[1] + 1) // 2):
            at = np.arange(len(theta))[some]
            breaks = self._breaks(batch, theta[at], dataset_index[at], mode.z[at], batch.integrand.breaks)
            centre = mode.z[at]
            spread = np.fmin(mode.factor.pivots[at] ** -0.5, 1.0)
            for _ in range(2):
                grid = centre + spread * _GRID[:, None, None]
                ends = np.sort(np.concatenate([grid, np.fmin(np.fmax(breaks, grid[0]), grid[-1])]), axis=0)
                widths = np.diff(ends, axis=0)[:, None]
                z = (ends[:-1, None] + widths * _POINTS[:, None, None]).reshape(-1, *centre.shape)
                log_weights = np.log(widths * _WEIGHTS[:, None, None] / math.sqrt(2 * math.pi)).reshape(z.shape)
                values, weights = self._sum(batch, theta[at], dataset_index[at], z, log_weights)
                centre = (weights * z).sum(axis=0)
                spread = np.fmax(np.sqrt((weights * (z - centre) ** 2).sum(axis=0)), spread / 100)
            yield Nodes(at, z, weights, values, np.zeros_like(values))

    def _breaks(self, batch: BlockBatch, theta: Array, dataset_index: Index, start: Array, gaps: list[Expr]) -> Array:
        """Shape (breaks, problems, blocks), with NaN where there is none."""
        term, integrand = batch.terms[0], batch.integrand
        place = places_within(term.block)
        absent = term.rows.counts(dataset_index) == 0
        columns = {name: x[dataset_index] if x.ndim == 2 else x for name, x in term.rows.columns.items()}
        breaks = np.full((len(gaps), self._most_rows, len(theta), batch.blocks), np.nan)
        for found, gap in zip(breaks, substitute(gaps, dict.fromkeys(integrand.variables, _Z)), strict=True):
            roots = _root(gap, integrand.layout, theta, columns, start[:, term.block])
            found[place, :, term.block] = np.where(absent, np.nan, roots).T
        return breaks.reshape(-1, len(theta), batch.blocks)


def _root(gap: Expr, layout: dict[str, int], theta: Array, columns: dict[str, Array], start: Array) -> Array:
    """Where each row's gap is 0. The gap is usually linear, and a false root does no harm."""
    evaluate = program([gap, *gradient(gap, [_Z])], layout).values
    each = np.arange(len(theta))
    return newton(lambda z: list(evaluate(theta, Rows(z.shape[1], {**columns, _Z.name: z}), each)), start)
