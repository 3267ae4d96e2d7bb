"""Derivatives by central differences (Abramowitz and Stegun, section 25.3).

The caller knows the scale of its problem, and so chooses the steps. `adaptive_stencil` is for one that does not.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks

_STEP_TRIALS = 6
#: A step is too short if it changes the function by less than this share of its size, as rounding then takes over.
_LEAST_CHANGE = 1e-7
#: A step is too long if the second difference is more than this share of the first, and is itself more than rounding.
_MOST_BEND, _ROUNDING = 1e-3, 1e-11
#: What a corrected step aims at: well inside both limits.
_WANTED_CHANGE, _WANTED_BEND = 1e-5, 2e-4


def central_difference(f: Callable[[float], Array], step: float) -> Array:
    """The derivative of f at 0."""
    return (f(step) - f(-step)) / (2 * step)


class Stencil(NamedTuple):
    """A function's values a step down, at the centre, and a step up, along one coordinate."""

    step: Array | float
    down: Array
    centre: Array
    up: Array

    def second_difference(self) -> Array:
        """The step squared times the second derivative."""
        return self.up + self.down - 2 * self.centre

    def first(self) -> Array:
        """The first derivative."""
        return (self.up - self.down) / (2 * self.step)

    def second(self) -> Array:
        """The second derivative."""
        return self.second_difference() / self.step / self.step

    def mixed(self, other: Stencil, both_down: Array, both_up: Array) -> Array:
        """The derivative by this coordinate and another, given the values where both take their steps."""
        diagonal = both_up + both_down - 2 * self.centre
        return (diagonal - self.second_difference() - other.second_difference()) / 2 / self.step / other.step


class CentralDifferences:
    """The derivatives of a batch of functions by several coordinates. `steps` has shape (coordinates, problems).

    f takes moves from the centre, of shape (moves, coordinates, problems), and gives values (moves, ..., problems).
    """

    def __init__(self, f: Callable[[Array], Array], centre: Array, steps: Array) -> None:
        self._f = f
        self._centre = centre
        self._steps = steps
        self._moves = np.eye(len(steps))[:, :, None] * steps
        sides = zip(steps, *self._both_sides(self._moves), strict=True)
        #: One for each coordinate.
        self.stencils = [Stencil(step, down, centre, up) for step, down, up in sides]

    def _both_sides(self, moves: Array) -> Array:
        values = self._f(np.concatenate([-moves, moves])) if len(moves) else np.empty(0)
        return values.reshape(2, len(moves), *self._centre.shape)

    def gradient(self) -> Array:
        """Shape (coordinates, ..., problems)."""
        return np.array([stencil.first() for stencil in self.stencils]).reshape(-1, *self._centre.shape)

    def extrapolated_gradient(self) -> Array:
        """The gradient with an error of fourth order, by Richardson's extrapolation from steps twice as long."""
        coarse = CentralDifferences(self._f, self._centre, 2 * self._steps).gradient()
        return (4 * self.gradient() - coarse) / 3

    def hessian(self) -> Array:
        """Shape (coordinates, coordinates, ..., problems)."""
        size = len(self.stencils)
        result = np.empty((size, size, *self._centre.shape))
        for i, stencil in enumerate(self.stencils):
            result[i, i] = stencil.second()
        first, second = np.triu_indices(size, 1)
        corners = self._both_sides(self._moves[first] + self._moves[second])
        for (i, j), down, up in zip(itertools.combinations(range(size), 2), *corners, strict=True):
            result[i, j] = result[j, i] = self.stencils[i].mixed(self.stencils[j], down, up)
        return result


def largest_where_finite(values: Array, centre: Array) -> float:
    """The largest size among the values, in the places where the function is finite at the centre."""
    return float(np.where(np.isfinite(centre), np.abs(values), 0).max())


def adaptive_stencil(f: Callable[[float], Array], centre: Array, step: float) -> Stencil:
    """A stencil about 0, with the step adapted until f changes well above its rounding and is still nearly straight."""
    size = largest_where_finite(centre, centre)
    has_shrunk = False
    for _ in range(_STEP_TRIALS):
        step = float(2.0 ** np.round(np.log2(step)))  # a power of 2 adds almost without rounding
        stencil = Stencil(step, up=f(step), centre=centre, down=f(-step))
        change = largest_where_finite(stencil.up - stencil.down, centre)
        bend = largest_where_finite(stencil.second_difference(), centre)
        if not np.isfinite(change):
            step *= 1e-2
            has_shrunk = True
        elif change < _LEAST_CHANGE * size and not has_shrunk:
            step *= 1e4 if change == 0 else min(1e4, _WANTED_CHANGE * size / change)
        elif bend > _MOST_BEND * change > _ROUNDING * size:
            step *= max(1e-3, _WANTED_BEND * change / bend)
            has_shrunk = True
        else:
            break
    return _one_sided_at_ends(stencil)


def _one_sided_at_ends(stencil: Stencil) -> Stencil:
    """At the end of the function's domain, one side has to do."""
    up = np.where(np.isfinite(stencil.up), stencil.up, 2 * stencil.centre - stencil.down)
    down = np.where(np.isfinite(stencil.down), stencil.down, 2 * stencil.centre - stencil.up)
    return stencil._replace(up=up, down=down)


def elementwise_stencil(f: Callable[[Index, Array], Array], centre: Array, x: Array) -> Stencil:
    """As `adaptive_stencil`, for logarithms that each depend on one element of x. Each gets a step of its own.

    f takes some elements and their steps. A logarithm has no units, so a step aims at a fixed change of it.
    """
    wanted = _WANTED_BEND * np.sqrt(np.maximum(np.abs(centre), 1))
    step = _WANTED_BEND * np.where(x == 0, 1.0, np.abs(x))
    down, up = centre.copy(), centre.copy()
    pending = np.flatnonzero(np.isfinite(centre) & np.isfinite(x))
    for trial in range(_STEP_TRIALS):
        step[pending] = 2.0 ** np.round(np.log2(step[pending]))
        down[pending] = f(pending, -step[pending])
        up[pending] = f(pending, step[pending])
        change = np.maximum(np.abs(up - down) / 2, np.sqrt(np.abs(up + down - 2 * centre)))[pending]
        factor = np.where(np.isfinite(change), np.clip(wanted[pending] / change, 1e-6, 1e3), 1e-2)
        # A function that barely changes may still bend within the size of x, so only a tiny change buys a longer step.
        is_off = (factor < 1 / 8) | ((factor > 200) & (trial < _STEP_TRIALS // 2))
        pending = pending[is_off]
        if not len(pending) or trial == _STEP_TRIALS - 1:
            break
        step[pending] *= factor[is_off]
    return _one_sided_at_ends(Stencil(step, down, centre, up))


def bounded_jacobian(
    f: Callable[[Array, Index], Array], x: Array, centre: Array, steps: Array, bounds: tuple[Array, Array], each: int
) -> Array:
    """The derivatives (problems, coordinates, outputs) of a function that is `centre` at x (problems, coordinates).

    f takes points and the problem of each, and holds `each` numbers for a point. The points stay within the bounds,
    and a difference is one-sided where f is not finite on both sides.
    """
    ends = np.clip([x + steps, x - steps], *bounds)
    values = np.empty((2, *x.shape, centre.shape[1]))
    values[:] = centre[:, None]
    wanted = np.nonzero((ends != x) & np.isfinite(centre).all(axis=1, keepdims=True))
    for some in chunks(len(wanted[0]), each):
        side, problem, coordinate = (index[some] for index in wanted)
        at = side, problem, coordinate
        points = x[problem]
        points[np.arange(len(points)), coordinate] = ends[at]
        found = f(points, problem)
        finite = np.isfinite(found.sum(axis=1))
        values[at] = np.where(finite[:, None], found, values[at])
        ends[at] = np.where(finite, ends[at], x[problem, coordinate])
    widths = (ends[0] - ends[1])[..., None]
    return np.where(widths > 0, (values[0] - values[1]) / widths, 0.0)
