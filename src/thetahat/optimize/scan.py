"""A profile scan: whether the likelihood falls, stays level or goes on rising as one coordinate leaves an optimum.

The coordinate is moved by ever larger factors, and the others are maximised at each point. Near a limit, such as a
Weibull turning into an extreme-value distribution, they follow a + b·exp(k·s) in the distance s, so earlier points
predict the next where Newton's method alone would be slow.

Distances are in e-folds: a coordinate that is a logarithm is shifted by s, and any other is multiplied by exp(±s).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.objective import Objective, best_of, rounding_noise, values_when_moved
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

#: The distances, in units of `_UNIT` e-folds. From the fourth on, each has three equally spaced predecessors.
_GRID = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024, 1280)
_UNIT = 0.05
#: A step that gains less than this is level. Farther out, rounding would soon make up gains of its own.
_LEVEL_GAIN = 2e-5
#: A step that gains more than this is still on the way up.
_STEEP_GAIN = 0.05
#: A level scan ends at this distance (a factor of 11) if the opposite one fell, which shows where the plateau lies.
_ONE_SIDED_DISTANCE = 2.4
#: Otherwise it ends at this one (a factor of 15,000). A logarithm goes on, as it may lie deep inside its plateau.
_TWO_SIDED_DISTANCE = 9.6
#: Past this distance, a scan is given up after this many failed maximisations in a row.
_FAILURE_DISTANCE = 1
_MOST_FAILURES = 2
#: A rise is endless if, past this distance, it gains this much per e-fold and keeps this share of its previous rate.
#: The rate toward a finite supremum decays geometrically, and that of an unbounded likelihood is constant.
_ENDLESS_DISTANCE = 3
_ENDLESS_RATE = 0.05
_ENDLESS_SHARE = 0.8
#: A point replaces the best one only if it is higher by more than rounding.
_LEAST_IMPROVEMENT = 1e-9
#: A step that changes the value by less than this shows by itself that it was well predicted, and free of noise.
_STILL = 1e-9


@dataclass(frozen=True)
class ProfileScan:
    """A row for each scan. Scans 2i and 2i + 1 move the i-th of the moved coordinates in opposite directions.

    For a logarithm, or a coordinate at 0, these are up and down. For any other they are away from 0 and toward it.
    If the other coordinates stay, a point holds the moved one alone.
    """

    #: The best point met (scans × coordinates), and how far its value is above the optimum's: 0 if none was.
    theta: Array
    gain: Array
    #: The last point that a step with a large gain led to. Beyond it the likelihood has all but levelled off.
    shoulder: Array
    #: The last point before any fall, its distance in e-folds, and how much the step to it gained.
    last: Array
    distance: Array
    last_gain: Array
    #: Whether the scan ended because the likelihood fell below the best value met, by more than the tolerance.
    fell: Mask
    #: Whether the other coordinates were maximised at the last point tried. If they were not, a fall is unproved.
    settled: Mask
    #: Whether the likelihood was still rising at an undiminished rate at `last`, as an unbounded one does.
    endless: Mask


def scan_profile(
    objective: Objective,
    theta: Array,
    logged: Mask,
    moved: Index,
    held: Mask | None,
    tolerance: float,
    when_moved: Callable[[Array, Index, Array], Array] | None = None,
) -> ProfileScan:
    """Scan each of the `moved` coordinates both ways from `theta`. `logged` marks the coordinates that are logarithms.

    The others are maximised unless `held`; with None they all stay, and `when_moved` may stand in for
    `values_when_moved`. A change below `tolerance` is not a fall.
    """
    when_moved = when_moved or partial(values_when_moved, objective)
    coordinate = np.repeat(moved, 2)
    side = np.tile([1.0, -1.0], len(moved))
    count = len(coordinate)
    each = np.arange(count)
    opposite = each ^ 1
    start_value = objective.value(theta[None], first_dataset(1))[0]
    path = {0: theta[coordinate, None] if held is None else np.tile(theta, (count, 1))}
    scan = _unstarted(path[0])
    last_value = np.full(count, start_value)
    last_rate = np.zeros(count)
    failures = np.zeros(count, dtype=int)
    way = np.zeros(count, dtype=np.intp)  # which of the predictions served last

    live = each
    for knot in _GRID:
        previous = max(path)
        distance = knot * _UNIT
        wanted = _moved_by(theta[coordinate], logged[coordinate], side, distance)
        allowed = np.clip(wanted, objective.low[coordinate], objective.high[coordinate])
        if held is None:
            point, settled = allowed[live, None], np.ones(len(live), dtype=bool)
            value = when_moved(theta, coordinate[live], allowed[live])
            value[~np.isfinite(value)] = -np.inf
        else:
            options = _predictions(path, knot, logged, side)
            options[:, each, coordinate] = allowed
            options[:, :, held] = theta[held]
            is_still = np.abs(scan.last_gain[live]) < _STILL
            way[live] = _best_ways(objective, options[:, live], way[live], np.where(is_still, last_value[live], np.nan))
            point = options[way[live], live]
            fixed = held | (np.arange(len(theta)) == coordinate[live, None])
            reached = trust_region_newton(objective, point, held=fixed, iterations=40, tolerance=1e-10)
            # A scan ends where rounding is large enough to fake a rise.
            precise = np.abs(reached.value - last_value[live]) < _STILL
            if len(changed := reached.theta[~precise]):
                precise[~precise] = rounding_noise(objective, changed, first_dataset(len(changed))) < tolerance
            live, reached = live[precise], reached[precise]
            point, value, settled = reached.theta, reached.value, reached.converged
        path[knot] = path[previous].copy()
        path[knot][live] = point

        fell = value < start_value + scan.gain[live] - tolerance
        scan.fell[live] = fell
        scan.settled[live] = settled
        failures[live] = np.where(settled, 0, failures[live] + 1)
        live, value = live[~fell], value[~fell]

        scan.last[live] = path[knot][live]
        scan.distance[live] = distance
        scan.last_gain[live] = value - last_value[live]
        steep = live[scan.last_gain[live] > _STEEP_GAIN]
        scan.shoulder[steep] = path[knot][steep]
        rate = scan.last_gain[live] / (max(knot - previous, 1) * _UNIT)
        scan.endless[live] = _is_endless(distance, rate, last_rate[live])
        last_rate[live] = rate
        last_value[live] = value
        better = live[value > start_value + scan.gain[live] + _LEAST_IMPROVEMENT]
        scan.theta[better] = path[knot][better]
        scan.gain[better] = last_value[better] - start_value

        level = _is_level(distance, scan.last_gain, scan.fell[opposite], logged[coordinate])
        given_up = (failures >= _MOST_FAILURES) & (distance > _FAILURE_DISTANCE)
        at_bound = allowed != wanted
        live = live[~(level | given_up | at_bound)[live]]
        if not len(live):
            break
    return scan


def _best_ways(objective: Objective, options: Array, previous: Index, plateau: Array) -> Index:
    """Each scan's best prediction. The `previous` way will do if it stays on the `plateau`, which is NaN if none."""
    options = options.clip(objective.low, objective.high)
    ways, is_open = previous.copy(), np.isnan(plateau)
    if len(level := np.flatnonzero(~is_open)):
        values = objective.value(options[previous[level], level], first_dataset(len(level)))
        is_open[level] = ~(np.abs(values - plateau[level]) < _STILL)
    if is_open.any():
        best = best_of(objective, options[:, is_open], first_dataset(int(is_open.sum())))[0]
        ways[is_open] = (options[:, is_open] == best).all(axis=2).argmax(axis=0)
    return ways


def _unstarted(theta: Array) -> ProfileScan:
    gain, distance, last_gain = np.zeros((3, len(theta)))
    fell, settled, endless = np.zeros((3, len(theta)), dtype=bool)
    return ProfileScan(theta.copy(), gain, theta.copy(), theta.copy(), distance, last_gain, fell, settled, endless)


def _moved_by(origin: Array, logged: Mask, side: Array, distance: float) -> Array:
    scaled = np.where(origin == 0, side * np.expm1(distance), origin * np.exp(side * distance))
    return np.where(logged, origin + side * distance, scaled)


def _is_endless(distance: float, rate: Array, previous_rate: Array) -> Mask:
    undiminished: Mask = rate > np.maximum(_ENDLESS_RATE, _ENDLESS_SHARE * previous_rate)
    return undiminished & (distance > _ENDLESS_DISTANCE)


def _is_level(distance: float, last_gain: Array, opposite_fell: Mask, logged: Mask) -> Mask:
    far_enough = np.where(opposite_fell, _ONE_SIDED_DISTANCE, np.where(logged, np.inf, _TWO_SIDED_DISTANCE))
    return (last_gain < _LEVEL_GAIN) & (distance >= far_enough)


def _predictions(path: dict[int, Array], knot: int, logged: Mask, side: Array) -> Array:
    """Guesses at the next point of each scan, by each of the ways in which one coordinate may follow another."""
    previous = max(path)
    step = knot - previous
    last, before, earliest = (path[max(0, previous - k * step)] for k in range(3))
    factor = np.exp(side * step * _UNIT)[:, None]
    with np.errstate(all="ignore"):
        change = last - before
        ratio = change / (before - earliest)
        proportional = np.where(logged, last, last * factor)
        linear_in_distance = last + change
        power_law = np.where(~logged & (last * before > 0), last * last / before, linear_in_distance)
        linear_in_parameter = last + np.where(logged, np.log1p(-factor * np.expm1(-change)), factor * change)
        geometric_changes = last + change * np.where((ratio > 0) & (ratio < 1e3), ratio, 1.0)
    return np.stack([last, proportional, linear_in_distance, power_law, linear_in_parameter, geometric_changes])
