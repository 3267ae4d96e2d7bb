"""Dimensional analysis of a Python function of one column, by trials.

A formula with no built-in units keeps its values when x is multiplied by λ and each parameter by a power of λ: 1 for a
position or a width, -1 for a rate. At λ = 1 that is a linear equation in the derivatives (Euler's theorem for
homogeneous functions), which gives the powers. A shift of x shows the positions and phases in the same way. The trials
are made where x and all the parameters are near 1, so that the curve responds to each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import Expr, column_names
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.engine.whole_table import rows_as_given
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.random_draws import log_uniform

#: Functions that undo an outer function of a curve. A height is a parameter in which one of them makes it linear.
LINKS: tuple[Callable[[Array], Array], ...] = (
    np.positive,
    np.reciprocal,
    np.log,
    np.exp,
    np.square,
    np.arctanh,
    np.tan,
)

#: The column and the range of the parameters in a trial; the points that are drawn, and those that are used.
_COLUMN = np.linspace(0.05, 4, 48)
_LOW, _HIGH = 0.2, 1.5
_DRAWN, _USED = 120, 6
#: The relative step of a central difference, and of the second difference that shows whether a curve is linear.
_STEP, _LONG_STEP = 1e-4, 0.02
#: An identity holds if it is off by less than this share. It allows for the differences and for a careful solver.
_HOLDS = 1e-5
#: A parameter that moves by less than this with a unit shift of the column is no offset.
_LEAST_FACTOR = 0.01
#: The most parameters for which the trials are worth their calls, and the most in a component, with its height.
_MOST_PARAMETERS, _LARGEST_COMPONENT = 30, 3
#: A parameter is tried as a frequency at this rate, on a column that is fine enough for 2π times as much.
_FAST = 60.0
_FINE_COLUMN = np.linspace(0.05, 4, 1024)
#: The radians that a unit of such a parameter may stand for.
_UNITS = np.array([1, np.pi, 2 * np.pi])
#: It is one if this share of the power of the curve's response lies within this share of the frequency.
_WAVE_POWER, _WAVE_WIDTH = 0.5, 0.2


class Offset(NamedTuple):
    """A parameter that is `factor` × a position, as c in x - c; and × a rate, if there is one, as d in d - k*x."""

    factor: float
    rate: int | None = None


@dataclass(frozen=True, eq=False)
class Dimensions:
    """What each of some parameters does. They are known by their places in the list of names."""

    #: The power of the column's unit in each one's own. It is 0 for those in which the curve is linear.
    powers: Array
    heights: Mask
    offsets: dict[int, Offset]
    #: The frequencies and periods -> the angular frequency at which the parameter is 1.
    waves: dict[int, float]
    #: Small sets of parameters that act only through one part of the curve, such as a peak.
    components: list[list[int]]


class CurveOfValues:
    """A curve of one column as a function of some parameters' values, where the solver may hold their logarithms."""

    def __init__(self, curve: Expr, transform: Transform, base: Array, names: Sequence[str]) -> None:
        self._program, self._base = program([curve], transform.layout), base
        (self.column,) = column_names([curve])
        self.at = transform.positions(names)
        self.logged = transform.logged[self.at]
        self.low, self.high = self.values(np.array([transform.low, transform.high]))

    def values(self, theta: Array) -> Array:
        """The values of the parameters at points in all the coordinates."""
        return np.where(self.logged, np.exp(theta[..., self.at]), theta[..., self.at])

    def coordinates(self, values: Array) -> Array:
        """The reverse, for rows of values."""
        theta = np.tile(self._base, (len(values), 1))
        theta[:, self.at] = np.where(self.logged, np.log(np.abs(values)), values)
        return theta

    def on(self, rows: Rows, values: Array) -> Array:
        """The curve for each set of values along the last axis, with the rows in its place."""
        theta = self.coordinates(values.reshape(-1, values.shape[-1]))
        return np.asarray(self._program.values(theta, rows)[0].reshape(*values.shape[:-1], rows.size))

    def along(self, column: Array, values: Array) -> Array:
        """The same on a column that is not the data's."""
        with rows_as_given():
            return self.on(Rows(len(column), {self.column: column}), values)


def find_dimensions(curve: CurveOfValues, rng: np.random.Generator) -> Dimensions | None:
    """None if the function has units of its own, or if the trials are not possible within the bounds."""
    points = _trial_points(curve, rng)
    if points is None:
        return None
    down, up = _moved(curve, points, _LONG_STEP)
    centre = curve.along(_COLUMN, points)[:, None]
    linear_behind = np.array([_is_straight(link(down), link(centre), link(up)) for link in LINKS])
    linear = linear_behind[0]
    slopes = _slopes(curve, points)
    ahead, behind = (curve.along(_COLUMN * (1 + step), points) for step in (_STEP, -_STEP))
    by_log_column = (ahead - behind) / (2 * _STEP)
    solved = _solve_identity(slopes[:, ~linear], slopes[:, linear], -by_log_column)
    if solved is None:
        return None
    powers = np.zeros(len(linear))
    powers[~linear] = np.round(solved, 2)
    heights = linear_behind.any(axis=0) & (powers == 0)
    offsets = _offsets(points, slopes, by_log_column / _COLUMN, powers, heights)
    rates = [at for at in np.flatnonzero(np.abs(powers) == 1).tolist() if at not in offsets]
    waves = {at: unit for at in rates if (unit := _frequency_unit(curve, points, at, powers[at]))}
    return Dimensions(powers, heights, offsets, waves, _components(curve, points[0], slopes[0]))


def _trial_points(curve: CurveOfValues, rng: np.random.Generator) -> Array | None:
    """A few points at which the curve is defined, and far from any pole."""
    low, high = np.maximum(_LOW, 1.2 * curve.low), np.minimum(_HIGH, curve.high / 1.2)
    if len(low) > _MOST_PARAMETERS or not (low < high).all():
        return None
    points = log_uniform(rng, low, high, (_DRAWN, len(low)))
    values = curve.along(_COLUMN, points)
    roughness = np.abs(np.diff(values, 2)).max(axis=1) / np.ptp(values, axis=1)
    defined = np.isfinite(roughness)
    if defined.sum() < 2 * _USED:
        return None
    return np.asarray(points[roughness <= np.median(roughness[defined])][:_USED])


def _moved(curve: CurveOfValues, points: Array, step: float) -> Array:
    """The curve with each parameter in turn lowered and raised: shape (2, points, parameters, rows)."""
    steps = step * np.eye(points.shape[1])
    return curve.along(_COLUMN, np.array([points[:, None] * (1 - steps), points[:, None] * (1 + steps)]))


def _slopes(curve: CurveOfValues, points: Array) -> Array:
    """The derivatives by the parameters' logarithms: shape (points, parameters, rows)."""
    down, up = _moved(curve, points, _STEP)
    return np.asarray((up - down) / (2 * _STEP))


def _is_straight(down: Array, centre: Array, up: Array) -> Mask:
    """By parameter: whether the second difference vanishes at all the points."""
    bend = np.nan_to_num(np.abs(up + down - 2 * centre)).max(axis=(0, 2))
    return np.asarray(bend < _HOLDS * _LONG_STEP * np.nan_to_num(np.abs(up - down)).max(axis=(0, 2)))


def _solve_identity(shared: Array, own: Array, target: Array) -> Array | None:
    """Coefficients of the `shared` terms that give the target at every point, with any multiples of the `own` terms."""
    both = np.concatenate([shared, target[:, None]], axis=1)
    if not (np.isfinite(both).all() and np.isfinite(own).all() and target.any()):
        return None
    scale = np.linalg.norm(target)
    if own.shape[1]:
        both = both - both @ np.linalg.pinv(own, _HOLDS) @ own
    stacked = both.swapaxes(1, 2).reshape(-1, both.shape[1])
    coefficients = np.linalg.lstsq(stacked[:, :-1], stacked[:, -1])[0]
    return coefficients if np.linalg.norm(stacked[:, :-1] @ coefficients - stacked[:, -1]) < _HOLDS * scale else None


def _offsets(points: Array, slopes: Array, by_column: Array, powers: Array, heights: Mask) -> dict[int, Offset]:
    """The parameters that must move with the column for the curve to stay as it is. Empty if none can do that."""
    lengths = np.flatnonzero(np.abs(powers) == 1).tolist()
    numbers = np.flatnonzero((powers == 0) & ~heights).tolist()
    terms: list[tuple[int, int | None]] = [(at, None) for at in lengths if powers[at] == 1]
    terms += [(at, rate) for at in numbers for rate in lengths]
    shared = np.empty((len(points), len(terms), len(_COLUMN)))
    for k, (at, rate) in enumerate(terms):
        speed = 1.0 if rate is None else points[:, rate] ** -powers[rate]
        shared[:, k] = slopes[:, at] * (speed / points[:, at])[:, None]
    factors = _solve_identity(shared, slopes[:, heights], -by_column)
    if factors is None:
        return {}
    return {
        at: Offset(f, rate) for (at, rate), f in zip(terms, factors.tolist(), strict=True) if abs(f) > _LEAST_FACTOR
    }


def _frequency_unit(curve: CurveOfValues, points: Array, at: int, power: float) -> float | None:
    """1, π or 2π, if the curve's response to a parameter is a wave of that many radians for each unit of its rate.

    One of the points suffices, since at others a pole may come so near that the harmonics drown the wave.
    """
    if not curve.low[at] < _FAST**-power < curve.high[at]:
        return None
    fast = np.stack([points, points])
    fast[..., at] = _FAST**-power * np.array([[1], [1 + _STEP]])
    before, after = curve.along(_FINE_COLUMN, fast)
    spectra = np.abs(np.fft.rfft(after - before)) ** 2
    angular = 2 * np.pi * np.fft.rfftfreq(len(_FINE_COLUMN), _FINE_COLUMN[1] - _FINE_COLUMN[0])
    near = np.abs(angular / (_UNITS[:, None] * _FAST) - 1) < _WAVE_WIDTH
    shares = np.nan_to_num(spectra @ near.T / spectra.sum(axis=1, keepdims=True)).max(axis=0)
    return float(_UNITS[shares.argmax()]) if shares.max() > _WAVE_POWER else None


def _components(curve: CurveOfValues, point: Array, slopes: Array) -> list[list[int]]:
    """If two parameters act through one part, the ratio of their slopes depends on that part's parameters alone."""
    size = len(point)
    changed = _slopes(curve, point * (1 + _LONG_STEP * np.eye(size)))
    found = set()
    for i, j in combinations(range(size), 2):
        one, other = changed[:, i] * slopes[j], changed[:, j] * slopes[i]
        matters: Index = np.flatnonzero(~(np.abs(one - other).max(axis=1) < _HOLDS * np.abs(one).max(axis=1)))
        if len(part := frozenset([i, j, *matters.tolist()])) <= _LARGEST_COMPONENT:
            found.add(part)
    return sorted(sorted(part) for part in found if not any(part < larger for larger in found))
