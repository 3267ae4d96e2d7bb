"""Random start values for a Python function whose `Dimensions` are known.

Positions, widths, rates and frequencies are drawn in the column's units. The heights then follow from Gauss-Newton
steps that begin at a flat curve, which is variable projection if they enter linearly, and near it if they do not.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thetahat.engine.graph import column_names
from thetahat.estimate.starts.curve_problem import CurveProblem
from thetahat.estimate.starts.dimensions import LINKS, CurveOfValues, Dimensions, find_dimensions
from thetahat.estimate.starts.hints import Hints
from thetahat.estimate.starts.varpro import solve_in_box
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.random_draws import log_uniform

#: The ranges of a width, in units of the column's span, and of a number that has no unit.
_WIDTHS, _NUMBERS = (0.01, 1.5), (0.2, 5.0)
#: That of a position's distance from a row, in the same units as a width.
_NEAR_ROW = (1e-3, 0.1)
#: The share of the draws that takes the unusual case: a negative sign, or a length that is a position after all.
_UNUSUAL = 0.15
#: Gauss-Newton steps for the heights, and the lengths at which each is tried.
_STEPS, _LENGTHS = 2, np.array([0.0, 0.4, 1.0])
#: In units of the height that would change the curve by the data's spread: a difference, and the least positive one.
_DIFFERENCE, _LEAST_HEIGHT = 1e-5, 1e-2
#: The shapes from which the flat curve is chosen, and the frequencies over which a wave is averaged out.
_SHAPES, _AVERAGED = 3, 32


class DimensionSampler:
    """Draws any of the open parameters of a curve of one column."""

    def __init__(self, problem: CurveProblem, curve: CurveOfValues, dimensions: Dimensions) -> None:
        self._curve, self._dimensions, self._rows, self._rng = curve, dimensions, problem.rows, problem.rng
        self._names = list(problem.names)
        self._x, self._y = problem.rows.columns[curve.column], problem.working
        self._heights = np.flatnonzero(dimensions.heights)
        #: The parameters of each part of the curve, and those that are frequencies or periods.
        self.components = [[self._names[at] for at in part] for part in dimensions.components]
        self.waves = [self._names[at] for at in dimensions.waves]
        #: The heights at which the curve is about flat at the data's level, and the size of a change in each.
        self._flat, self._sizes = self._flat_heights()

    @staticmethod
    def of(problem: CurveProblem) -> DimensionSampler | None:
        """None unless the curve has one column that varies and only scalar parameters, and trials show their units."""
        transform, rows, names = problem.transform, problem.rows, problem.names
        columns = column_names([problem.curve])
        if len(columns) != 1 or len(transform.positions(names)) != len(names) or not np.ptp(rows.columns[columns[0]]):
            return None
        of_values = CurveOfValues(problem.curve, transform, problem.base, names)
        dimensions = find_dimensions(of_values, problem.rng)
        return None if dimensions is None else DimensionSampler(problem, of_values, dimensions)

    def draw(
        self, names: Sequence[str], around: Array, count: int, hints: Hints, solved: Sequence[str]
    ) -> tuple[Array, Index]:
        """Points that differ from `around` in `names` and the heights, and each one's maximum of a periodogram.

        The heights are left out if the caller will find them all, as they are among the `solved`.
        """
        values = np.tile(self._curve.values(around), (count, 1))
        lobes = self._draw_shapes(values, [self._names.index(name) for name in names], hints)
        values[:, self._heights] = self._flat
        if any(self._names[at] not in solved for at in self._heights):
            for _ in range(_STEPS):
                values = self._with_better_heights(values)
        return self._curve.coordinates(values), lobes

    def without_waves(self, theta: Array, names: Sequence[str]) -> Array:
        """The curve at a point, averaged over many values of the frequencies among `names`."""
        values = np.tile(self._curve.values(theta), (_AVERAGED, 1))
        for at in self._dimensions.waves:
            if self._names[at] in names:
                cycles = self._rng.uniform(10, 100, _AVERAGED)
                values[:, at] = (cycles / np.ptp(self._x)) ** -self._dimensions.powers[at]
        return np.asarray(self._curve.on(self._rows, values.clip(self._curve.low, self._curve.high)).mean(axis=0))

    def _draw_shapes(self, values: Array, chosen: list[int], hints: Hints) -> Index:
        """Fill in the chosen parameters that are no heights. An offset comes last, as it may depend on a rate."""
        dimensions, curve, count = self._dimensions, self._curve, len(values)
        lobes = np.zeros(count, dtype=np.intp)
        for at in sorted(set(chosen) - set(self._heights.tolist()), key=lambda at: (at in dimensions.offsets, at)):
            power = dimensions.powers[at]
            if offset := dimensions.offsets.get(at):
                rate = 1.0 if offset.rate is None else values[:, offset.rate] ** -dimensions.powers[offset.rate]
                drawn = offset.factor * rate * self._positions(count, hints)
                if offset.rate in dimensions.waves:
                    drawn = self._rng.uniform(-np.pi, np.pi, count)
            elif at in dimensions.waves and (found := hints.frequencies(self._x, count, self._rng)):
                angular, lobes = found
                drawn = (angular / dimensions.waves[at]) ** -power
            else:
                drawn = self._sized(power, count, hints)
            if curve.logged[at]:
                drawn = np.abs(drawn)
            values[:, at] = drawn.clip(curve.low[at], curve.high[at])
        return lobes

    def _sized(self, power: float, count: int, hints: Hints) -> Array:
        """A parameter whose unit is this power of the column's."""
        signs = np.where(self._rng.random(count) < _UNUSUAL, -1.0, 1.0)
        if not power:
            return signs * log_uniform(self._rng, *_NUMBERS, count)
        widths = np.ptp(self._x) * log_uniform(self._rng, *_WIDTHS, count)
        # Where no shift of the column could be made up for, a position has not been told from a width.
        is_position = self._rng.random(count) < (_UNUSUAL if self._dimensions.offsets else 0.5)
        positions = self._positions(count, hints)
        if power == 1:
            return np.where(is_position, positions, signs * widths)
        return np.asarray(signs * np.where(is_position, np.abs(positions), widths) ** power)

    def _positions(self, count: int, hints: Hints) -> Array:
        """Near the rows, half of which are drawn in proportion to their squared residuals."""
        rows = self._rng.integers(len(self._x), size=count)
        if hints.residual is not None and 0 < (total := np.sum(hints.residual**2)) < np.inf:
            rows[::2] = self._rng.choice(len(self._x), len(rows[::2]), p=hints.residual**2 / total)
        offsets = np.ptp(self._x) * log_uniform(self._rng, *_NEAR_ROW, count) * self._rng.normal(size=count)
        return np.asarray(self._x[rows] + offsets)

    def _squares(self, values: Array) -> Array:
        squares = (self._y - self._curve.on(self._rows, values)) ** 2 @ self._rows.frequencies
        return np.where(np.isnan(squares), np.inf, squares)

    def _flat_heights(self) -> tuple[Array, Array]:
        """One height gives the curve the data's level, through one of the links, and the others are about 0."""
        heights, curve = self._heights, self._curve
        if not len(heights):
            return np.empty(0), np.empty(0)
        shapes = np.ones((_SHAPES, len(self._names)))
        self._draw_shapes(shapes, list(range(len(self._names))), Hints())
        level = np.asarray(np.average(self._y, weights=self._rows.frequencies))
        levels = np.array([sign * link(level) for link in LINKS for sign in (1, -1)])
        levels = np.append(levels[np.isfinite(levels)], 1.0)
        options = levels[:, None, None] * np.eye(len(heights))
        options = np.where(options == 0, 1e-9 * np.minimum(1, np.abs(levels))[:, None, None], options)
        options = np.where(curve.logged[heights], np.abs(options), options).reshape(-1, len(heights))
        trials = np.repeat(shapes[:, None], len(options), axis=1)
        trials[..., heights] = options.clip(curve.low[heights], curve.high[heights])
        flat = trials[:, self._squares(trials).max(axis=0).argmin()]

        sizes = np.full(len(heights), np.abs(flat[0, heights]).max())
        for _ in range(3):
            responses = np.median(np.abs(self._changes(flat, _DIFFERENCE * sizes)[1]).max(axis=2), axis=0)
            sizes = sizes * np.nan_to_num(_DIFFERENCE * self._y.std() / responses, nan=1e-3).clip(1e-6, 1e6)
        return flat[0, heights], sizes

    def _changes(self, values: Array, steps: Array) -> tuple[Array, Array]:
        """The curve at each point, and its change with a step in each height: shape (points, heights, rows)."""
        moved = np.repeat(values[:, None], 1 + len(steps), axis=1)
        moved[:, 1:, self._heights] += np.diag(steps)
        curves = self._curve.on(self._rows, moved)
        return curves[:, 0], curves[:, 1:] - curves[:, :1]

    def _with_better_heights(self, values: Array) -> Array:
        """One Gauss-Newton step for each point, shortened where that is better."""
        heights, curve = self._heights, self._curve
        steps = _DIFFERENCE * self._sizes
        centre, changes = self._changes(values, steps)
        slopes = np.nan_to_num(changes / steps[:, None], posinf=0, neginf=0)
        weighted = slopes * self._rows.frequencies
        residual = np.nan_to_num(self._y - centre, posinf=0, neginf=0)
        low = np.where(
            curve.logged[heights], np.fmax(curve.low[heights], _LEAST_HEIGHT * self._sizes), curve.low[heights]
        )
        now = values[:, heights]
        gram, right = weighted @ slopes.swapaxes(1, 2), weighted @ residual[..., None]
        step = solve_in_box(gram, right, np.fmin(low, curve.high[heights]) - now, curve.high[heights] - now)
        trials = np.repeat(values[:, None], len(_LENGTHS), axis=1)
        trials[..., heights] += _LENGTHS[:, None] * step[:, None]
        squares = np.column_stack(
            [np.nan_to_num((self._y - centre) ** 2 @ self._rows.frequencies, nan=np.inf), self._squares(trials[:, 1:])]
        )
        return np.asarray(trials[np.arange(len(values)), squares.argmin(axis=1)])
