"""Walks away from an optimum, to learn whether the likelihood falls, stays level or goes on rising.

One coordinate is moved by ever larger factors, and the others follow. Near a limit, such as a Weibull turning into an
extreme-value law, they follow a + b·exp(k·s), so earlier points predict the next where Newton's method would crawl.
"""

from dataclasses import dataclass

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.maximise import best_of, rounding_noise
from thetahat.optimize.objective import Objective
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

#: Distances in twentieths of an e-fold. From the fourth on, each has three equally spaced predecessors.
_STOPS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024, 1280)
_UNIT = 0.05
#: A rise this small ends a walk: farther out, rounding would soon make up gains of its own.
_SPENT = 2e-5


@dataclass(frozen=True)
class ProfileScan:
    """One entry per walk. Walks 2i and 2i + 1 move the same coordinate up and down, or out and toward 0."""

    #: The best point met, and how much it gains on the optimum.
    theta: Array
    gain: Array
    #: The last point before any fall, its distance in e-folds, and the gain of the step to it.
    last: Array
    distance: Array
    last_gain: Array
    #: Whether the likelihood fell, and whether the other coordinates were maximised in the last step tried.
    fell: Mask
    settled: Mask
    #: Whether it was still rising at an undiminished rate.
    endless: Mask


def scan_profile(
    objective: Objective, theta: Array, logged: Mask, moved: Index, held: Mask | None, tolerance: float
) -> ProfileScan:
    """Walk each of the `moved` coordinates both ways. The others follow unless `held`; with None they all stay."""
    at, side = np.repeat(moved, 2), np.tile([1.0, -1.0], len(moved))
    count, each, origin = len(at), np.arange(len(at)), theta[at]
    level = objective.value(theta[None], first_dataset(1))[0]
    path, values, lost = {0: np.tile(theta, (count, 1))}, np.full(count, level), np.zeros(count, dtype=int)
    gain, distance, last_gain, rates = np.zeros((4, count))
    walks = ProfileScan(path[0].copy(), gain, path[0].copy(), distance, last_gain, *np.zeros((3, count), dtype=bool))
    live, previous = each, 0
    for stop in _STOPS:
        s = stop * _UNIT
        scaled = np.where(origin == 0, side * np.expm1(s), origin * np.exp(side * s))
        wanted = np.where(logged[at], origin + side * s, scaled)
        target = np.clip(wanted, objective.low[at], objective.high[at])
        options = path[previous][None].copy() if held is None else _predictions(path, stop, logged, side)
        options[:, each, at] = target
        if held is not None:
            options[:, :, held] = theta[held]
        point, value = best_of(objective, options[:, live], first_dataset(len(live)))
        settled = np.ones(len(live), dtype=bool)
        if held is not None:
            pinned = held | (np.arange(len(theta)) == at[live, None])
            reached = trust_region_newton(objective, point, held=pinned, iterations=40, tolerance=1e-10)
            point, value, settled = reached.theta, reached.value, reached.converged
            sound = rounding_noise(objective, point, first_dataset(len(live))) < tolerance  # or it would fake a rise
            live, point, value, settled = live[sound], point[sound], value[sound], settled[sound]
        path[stop], step, previous = path[previous].copy(), stop - previous, stop
        path[stop][live] = point

        fell = value < level + walks.gain[live] - tolerance
        walks.fell[live], walks.settled[live], lost[live] = fell, settled, np.where(settled, 0, lost[live] + 1)
        on, value = live[~fell], value[~fell]
        walks.last[on], walks.distance[on], walks.last_gain[on] = path[stop][on], s, value - values[on]
        rate = walks.last_gain[on] / max(step * _UNIT, _UNIT)
        walks.endless[on], rates[on], values[on] = (s > 3) & (rate > np.maximum(0.05, 0.8 * rates[on])), rate, value
        better = on[value > level + walks.gain[on] + 1e-9]
        walks.theta[better], walks.gain[better] = path[stop][better], values[better] - level

        # On level ground a walk goes on until its twin falls, which shows on which side the plateau lies.
        far_enough = np.where(walks.fell[each ^ 1], 2.4, np.where(logged[at], np.inf, 9.6))
        done = ((walks.last_gain < _SPENT) & (s >= far_enough)) | ((lost > 1) & (s > 1)) | (target != wanted)
        if not len(live := on[~done[on]]):
            break
    return walks


def _predictions(path: dict[int, Array], stop: int, logged: Mask, side: Array) -> Array:
    """Guesses at the next point of each walk."""
    previous = max(path)
    step = stop - previous
    last, before, earliest = (path[max(0, previous - k * step)] for k in range(3))
    factor = np.exp(side * step * _UNIT)[:, None]
    with np.errstate(all="ignore"):
        change, ratio = last - before, (last - before) / (before - earliest)
        geometric = last + change * np.where((ratio > 0) & (ratio < 1e3), ratio, 1.0)
        steady_ratio = np.where(~logged & (last * before > 0), last * last / before, last + change)
        straight = last + np.where(logged, np.log1p(-factor * np.expm1(-change)), factor * change)  # as the user's
    return np.stack([last, np.where(logged, last, last * factor), last + change, steady_ratio, straight, geometric])
