"""Root finding for a batch of problems.

`real_zero` and `whole_zero` solve increasing functions with no knowledge of their units. `bisect` needs only a
condition, which may jump. For a continuous function that has a bracket and no slope, use scipy's `find_root`.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask

#: The values (then the slopes, if they are wanted) of the given problems' functions, each at its own point.
Increasing: TypeAlias = Callable[[Index, Array], Sequence[Array]]

_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 1e-9


def _middle(low: Array, high: Array) -> Array:
    """The float with as many floats below it as above it in the interval."""
    ranks = [np.abs(x).view(np.int64) * np.where(x < 0, -1, 1) for x in (low, high)]
    rank = (ranks[0] >> 1) + (ranks[1] >> 1) + (ranks[0] & ranks[1] & 1)
    return np.asarray(np.copysign(np.abs(rank).view(np.float64), rank))


def real_zero(f: Increasing, low: Array, high: Array, start: Array) -> Array:
    """Where a dimensionless f crosses 0: Newton's method while it halves |f|, and otherwise bisection."""
    x = np.where((low < start) & (start < high), start, _middle(low, high))
    found, active, previous = np.full(len(x), np.nan), np.arange(len(x)), np.full(len(x), np.inf)
    valid, strayed = np.full((2, len(x)), np.nan)  # each problem's last point with a value, and its last without
    for _ in range(200):
        value, slope = f(active, x)
        valid[active] = np.where(np.isnan(value), valid[active], x)
        strayed[active] = np.where(np.isnan(value), x, strayed[active])
        # Bisection may stray to where f overflows, which is past the zero.
        value = np.where(np.isnan(value), (x - valid[active]) * np.inf, value)
        low, high = np.where(value < 0, x, low), np.where(value >= 0, x, high)
        newton, middle = x - value / slope, _middle(low, high)
        inside = (low <= newton) & (newton <= high) & np.isfinite(newton) & np.isfinite(slope)
        close = inside & ((np.abs(value) < 1e-10) | (np.abs(newton - x) <= 2 * np.abs(np.spacing(x))))
        lost = np.isnan(value) | (low == strayed[active]) | (high == strayed[active])
        found[active] = np.where(close, newton, np.where(lost, np.nan, high))
        going = ~(close | np.isnan(value) | (middle <= low) | (middle >= high))
        if not going.any():
            break
        trusted = inside & (np.abs(value) < previous / 2)
        x, previous = np.where(trusted, newton, middle)[going], np.where(trusted, np.abs(value), np.inf)[going]
        active, low, high = active[going], low[going], high[going]
    return found


def whole_zero(f: Increasing, low: Array, high: Array, start: Array) -> Array:
    """The smallest whole number from low to high where f >= 0: doubling steps away from the start, then bisection."""
    x = np.clip(np.where(np.isfinite(start), np.floor(start), low), low, high)
    found, active, low = np.full(len(x), np.nan), np.arange(len(x)), low - 1
    for doubling in range(1024):
        value = f(active, x)[0]
        low, high = np.where(value < 0, x, low), np.where(value >= 0, x, high)
        found[active] = np.where(np.isnan(value), np.nan, high)
        middle, step = np.floor(low / 2 + high / 2), np.maximum(2.0**doubling, np.spacing(x))
        x = np.where(value < 0, np.minimum(x + step, middle), np.maximum(x - step, middle))
        going = (low < x) & (x < high) & ~np.isnan(value)
        if not going.any():
            break
        active, x, low, high = active[going], x[going], low[going], high[going]
    return found


def newton(f: Callable[[Array], Sequence[Array]], start: Array) -> Array:
    """Newton's method with no safeguard, for a nearly linear f of either slope. f gives its values and its slopes."""
    x = start
    for _ in range(_NEWTON_STEPS):
        value, slope = f(x)
        step = value / slope
        x = x - step
        if not (np.abs(step) > _NEWTON_TOLERANCE * (1 + np.abs(x))).any():
            break
    return x


def bisect(
    holds: Callable[[Array], Mask], inside: Array | float, outside: Array | float, calls: int, sections: int = 2
) -> tuple[Array, Array]:
    """A narrower bracket (inside, outside) about the first point from `inside` at which a condition fails.

    Each call cuts every bracket into equal sections: `holds` gets the cuts, of shape (sections - 1, *inside.shape).
    Many sections suit a condition that costs no more at many points than at one.
    """
    ends = np.array([inside, outside], dtype=float)
    shares = np.arange(1, sections) / sections
    for _ in range(calls):
        cuts = np.multiply.outer(1 - shares, ends[0]) + np.multiply.outer(shares, ends[1])
        passed = np.logical_and.accumulate(holds(cuts), axis=0).sum(axis=0)
        points = np.concatenate([ends[:1], cuts, ends[1:]])
        ends = np.take_along_axis(points, np.array([passed, passed + 1]), axis=0)
    return ends[0], ends[1]
