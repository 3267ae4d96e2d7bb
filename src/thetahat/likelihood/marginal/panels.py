"""Quadrature in one latent when the integrand has kinks or jumps: Gauss-Legendre panels that end at each of them.

Any other latents of the block are integrated at each of those nodes, by a rule about their mode given that node.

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
from thetahat.likelihood.marginal.blocks import N_ROWS, ROW_NUMBER, BlockBatch, LevelBlocks, places_within
from thetahat.likelihood.marginal.differences import differenced_information
from thetahat.likelihood.marginal.layout import LatentLayout
from thetahat.likelihood.marginal.method import Integrals
from thetahat.likelihood.marginal.modes import LatentMode, find_modes
from thetahat.likelihood.marginal.quadrature import WIDEST, Nodes, Quadrature, hermite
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
#: The most latents in a block if the inner ones are normal given the outer; and else the nodes on each inner axis.
_WIDEST_NORMAL = 4
_INNER_NODES = {1: 11, 2: 7}


def _breaks_in_block(grouping: LevelBlocks) -> int:
    return int(np.bincount(grouping.block_of_row).max()) * len(grouping.integrand.breaks)


def suits_panels(grouping: LevelBlocks) -> bool:
    """Whether each block has one level of each term, just one of which moves the breaks, and few enough of both."""
    integrand = grouping.integrand
    widest = _WIDEST_NORMAL if integrand.gaussian_between_breaks else WIDEST
    one_of_each = len(integrand.latents) == len(integrand.effects) == grouping.width
    is_small = grouping.width <= widest and _breaks_in_block(grouping) <= MOST_BREAKS
    return one_of_each and is_small and len(integrand.broken) == 1


def _inner_rule(axes: int, gaussian: bool) -> tuple[Array, Array]:
    """Points (nodes, axes) and log weights. A normal integrand's score is quadratic, and needs two points an axis."""
    if gaussian:
        return math.sqrt(axes) * np.vstack([np.eye(axes), -np.eye(axes)]), np.full(
            2 * axes, axes / 2 - math.log(2 * axes)
        )
    rule = hermite(_INNER_NODES[axes], axes)
    return rule.points, rule.weights[:, -1]


class PanelQuadrature(Quadrature):
    """For blocks in which one latent, the outer one, moves all the breaks."""

    resolves_breaks = True

    def __init__(self, grouping: LevelBlocks) -> None:
        super().__init__(1, gaussian=False)
        self._most_rows = int(np.bincount(grouping.block_of_row).max())
        breaks = _breaks_in_block(grouping)
        if breaks > MOST_BREAKS:
            raise ModelError(
                f"The likelihood of one group has {breaks:,} kinks or jumps, and the limit is {MOST_BREAKS}. Use a "
                "smooth family, such as student_t or logistic. Groups this large can also have a parameter each."
            )
        self.effort = 2 * len(_POINTS) * (len(_GRID) + breaks)
        self._outer = grouping.integrand.broken[0]
        self._inner = None
        if grouping.width > 1:
            self._inner = _inner_rule(grouping.width - 1, grouping.integrand.gaussian_between_breaks)
            self.effort *= len(self._inner[0])

    def _levels(self, batch: BlockBatch) -> Index:
        """Shape (terms, blocks): each block's levels."""
        columns = batch.first_rows.rows.columns
        return np.array([columns[effect.level_column] for effect in batch.integrand.effects], dtype=np.intp)

    def _with_inner(self, batch: BlockBatch, theta: Array, dataset_index: Index, outer: Array) -> tuple[Array, Array]:
        """For outer values (nodes, problems, blocks): z and log weights, with a first axis of inner nodes."""
        if self._inner is None:
            return outer[None], np.zeros((1, *outer.shape))
        points, log_weights = self._inner
        levels, count = self._levels(batch), len(outer)
        start = np.zeros((count * len(theta), batch.n_levels))
        start[:, levels[self._outer]] = outer.reshape(len(start), -1)
        white = np.zeros((len(points), 1, batch.n_levels))
        white[:, 0, np.delete(levels, self._outer, axis=0)] = points[..., None]
        thetas, datasets = np.tile(theta, (count, 1)), np.tile(dataset_index, count)
        z, log_volume = np.empty((len(points), *start.shape)), np.empty((len(start), batch.blocks))
        for some in chunks(len(start), batch.room):
            mode = find_modes(batch, thetas[some], datasets[some], start[some], held=levels[self._outer])
            z[:, some] = mode.z + mode.factor.solve_Lt(white, np.arange(len(mode.z)))
            log_volume[some] = mode.log_volume(batch)
        return z.reshape(len(points), *outer.shape[:2], -1), log_weights[:, None, None, None] + log_volume.reshape(
            outer.shape
        )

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
            z, log_weights = self._with_inner(batch, theta, dataset_index, np.nan_to_num(z))
            logs = self._log_integrand(batch, theta, dataset_index, z.reshape(-1, *z.shape[2:]))
            terms = np.exp(log_weights + logs.reshape(log_weights.shape) - values)
            return np.asarray(terms.sum(axis=0) / math.sqrt(2 * math.pi))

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
            gap, slope = substitute([gap, *gradient(gap, [integrand.variables[self._outer]])], at_jump)
            weighted_slopes = term.values([slope], _JUMPS.pack(theta, place), dataset_index)[0]
            weights = np.where((fall != 0) & (counts > 0), -fall / weighted_slopes, 0.0)
            inputs = _JUMPS.pack(theta, place, weight=weights)
            scores += term.scores(where(weight * weight > 0, weight * gap, 0), inputs, dataset_index)
        return scores

    def nodes(self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode) -> Iterator[Nodes]:
        """A first pass finds each block's mean and spread, since the curvature at the mode says little of them."""
        own = self._levels(batch)[self._outer]
        variances = mode.factor.inverse()[:, own]
        for some in chunks(len(theta), self.effort * batch.blocks * (theta.shape[1] + 1) // 2):
            at = np.arange(len(theta))[some]
            breaks = self._breaks(batch, theta[at], dataset_index[at], mode.z[at], batch.integrand.breaks)
            centre = mode.z[at][:, own]
            spread = np.fmin(np.sqrt(variances[at]), 1.0)
            for _ in range(2):
                grid = centre + spread * _GRID[:, None, None]
                ends = np.sort(np.concatenate([grid, np.fmin(np.fmax(breaks, grid[0]), grid[-1])]), axis=0)
                widths = np.diff(ends, axis=0)[:, None]
                outer = (ends[:-1, None] + widths * _POINTS[:, None, None]).reshape(-1, *centre.shape)
                z, log_weights = self._with_inner(batch, theta[at], dataset_index[at], outer)
                log_weights += np.log(widths * _WEIGHTS[:, None, None] / math.sqrt(2 * math.pi)).reshape(outer.shape)
                z, log_weights = z.reshape(-1, *z.shape[2:]), log_weights.reshape(-1, *centre.shape)
                values, weights = self._sum(batch, theta[at], dataset_index[at], z, log_weights)
                centre = (weights * z[..., own]).sum(axis=0)
                spread = np.fmax(np.sqrt((weights * (z[..., own] - centre) ** 2).sum(axis=0)), spread / 100)
            yield Nodes(at, z, weights, values, np.zeros_like(values))

    def _breaks(self, batch: BlockBatch, theta: Array, dataset_index: Index, start: Array, gaps: list[Expr]) -> Array:
        """Shape (breaks, problems, blocks), with NaN where there is none."""
        term, integrand = batch.terms[0], batch.integrand
        place = places_within(term.block)
        absent = term.rows.counts(dataset_index) == 0
        columns = {name: x[dataset_index] if x.ndim == 2 else x for name, x in term.rows.columns.items()}
        breaks = np.full((len(gaps), self._most_rows, len(theta), batch.blocks), np.nan)
        for found, gap in zip(breaks, substitute(gaps, dict.fromkeys(integrand.variables, _Z)), strict=True):
            roots = _root(gap, integrand.layout, theta, columns, start[:, self._levels(batch)[self._outer, term.block]])
            found[place, :, term.block] = np.where(absent, np.nan, roots).T
        return breaks.reshape(-1, len(theta), batch.blocks)


def _root(gap: Expr, layout: dict[str, int], theta: Array, columns: dict[str, Array], start: Array) -> Array:
    """Where each row's gap is 0. The gap is usually linear, and a false root does no harm."""
    evaluate = program([gap, *gradient(gap, [_Z])], layout).values
    each = np.arange(len(theta))
    return newton(lambda z: list(evaluate(theta, Rows(z.shape[1], {**columns, _Z.name: z}), each)), start)
