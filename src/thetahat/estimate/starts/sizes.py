"""The natural size of each parameter of a Python function, learnt by trials.

Nothing says which argument is a position, a rate or a height, and blind draws seldom give all of them a sensible size
at once. At sensible sizes the curve is as large as the data, and responds to every parameter. That can be had one
parameter at a time, by coordinate ascent.
"""

from collections.abc import Sequence

import numpy as np

from thetahat.engine.graph import column_names
from thetahat.engine.program import program
from thetahat.estimate.starts.curve_problem import CurveProblem
from thetahat.numerics.arrays import Array

#: Ascents, passes over the parameters, and the values that are tried for each parameter in a pass.
_CHAINS, _SWEEPS, _TRIALS = 5, 3, 8
#: The relative change of a parameter to which the curve should respond, by the same share of the data's spread.
_NUDGE = 0.1
#: A parameter with no effect at all counts as this many e-folds too weak.
_DEAD = 30.0


class NaturalSizes:
    """A few points at which the curve responds to each of `names`, and draws around them."""

    def __init__(self, problem: CurveProblem, starts: Array, names: Sequence[str]) -> None:
        curve, transform, rows, rng = problem.curve, problem.transform, problem.rows, problem.rng
        self._curve, self._rows, self._rng = program([curve], transform.layout), rows, rng
        self._transform = transform
        self._at = transform.positions(names)
        self._working = problem.working
        self._scales = _data_scales([rows.columns[name] for name in column_names([curve])], self._working)
        values = np.where(transform.logged, np.exp(starts), starts)
        points = values[np.argsort(-self._merit(values))[:_CHAINS]]
        for _ in range(_SWEEPS):
            for at in rng.permutation(self._at):
                points = self._best_along(points, at)
        self._points = points[np.argsort(-self._merit(points))[: 1 + _CHAINS // 2]]

    def _coordinates(self, values: Array) -> Array:
        theta = np.where(self._transform.logged, np.log(np.abs(values)), values)
        return np.asarray(theta.clip(self._transform.low, self._transform.high))

    def _merit(self, values: Array) -> Array:
        """Minus the e-folds by which the responses are too weak, and by which the curve is too far from the data."""
        nudged = np.repeat(values[:, None], 1 + len(self._at), axis=1)
        nudged[:, 1 + np.arange(len(self._at)), self._at] *= 1 - _NUDGE
        curves = self._curve.values(self._coordinates(nudged.reshape(-1, values.shape[1])), self._rows)[0]
        curves = curves.reshape(*nudged.shape[:2], -1)
        distance = np.sqrt(np.mean((curves[:, 0] - self._working) ** 2, axis=1))
        spread = np.fmax(self._working.std(), distance)
        responses = np.abs(curves[:, 1:] - curves[:, :1]).mean(axis=2) / (_NUDGE * spread[:, None])
        # A weak response is spread over few rows, or is small. Any above a third is as good as another.
        weakness = np.nan_to_num(-np.log(3 * responses), nan=_DEAD).clip(0, _DEAD).sum(axis=1)
        merit = -weakness - 2 * np.log(spread / self._working.std())
        return np.where(np.isfinite(merit), merit, -np.inf)

    def _best_along(self, points: Array, at: int) -> Array:
        shape = (len(points), _TRIALS)
        from_data = self._rng.choice(self._scales, shape) * np.exp(self._rng.normal(0, 0.5, shape))
        from_here = points[:, at, None] * 10 ** self._rng.normal(0, 1.5, shape)
        signs = np.where(self._rng.random(shape) < 0.2, -1.0, 1.0)
        trials = np.repeat(points[:, None], _TRIALS, axis=1)
        trials[:, 1:, at] = (signs * np.where(self._rng.random(shape) < 0.65, from_data, from_here))[:, 1:]
        merits = self._merit(trials.reshape(-1, points.shape[1])).reshape(shape)
        return np.asarray(trials[np.arange(len(points)), merits.argmax(axis=1)])

    def draw(self, count: int, waves: Array) -> Array:
        """Coordinates near the points. A parameter of about the size of one of the `waves` may be given that."""
        rng = self._rng
        centres = self._points[rng.integers(len(self._points), size=count)]
        spreads = rng.choice([0.4, 1.0], (count, 1))
        values = centres * np.exp(rng.normal(0, spreads, centres.shape))
        values *= np.where(rng.random(centres.shape) < 0.25, -1.0, 1.0)
        if len(waves):
            offered = rng.choice(waves, centres.shape)
            suits = np.abs(np.log(offered / np.abs(centres))) < 5
            values = np.where(suits & (rng.random(centres.shape) < 0.3), offered, values)
        return self._coordinates(values)


def _data_scales(columns: Sequence[Array], working: Array) -> Array:
    """Numbers, heights, positions, widths and rates, and the powers of them that a parameter often is."""
    level, spread = working.mean(), working.std()
    scales = [1.0, 1.0, 0.3, level, spread, 3 * spread, 1 / level, level**2, np.exp(level)]
    for x in columns:
        width = np.ptp(x) / 8
        scales += [np.median(x), np.median(x), width, 1 / width, width**2, width**-2, spread / width]
    found = np.array(scales)
    return np.asarray(found[np.isfinite(found) & (found != 0)])
