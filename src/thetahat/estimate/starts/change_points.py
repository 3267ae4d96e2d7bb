"""Change points. A step gives its position no gradient, and a corner gives it a local maximum at almost every row."""

from collections.abc import Iterator

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.kinks import kink_gap, switches
from thetahat.language.factor import arguments_of, hazards_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.maximise import maximise
from thetahat.optimize.result import OptimizeResult, distinct
from thetahat.optimize.trust_region import trust_region_newton

#: Places that are all tried on each side of the current one, and places that are spread over the rest.
_NEAR, _SPREAD = 50, 60
#: How far to the side of a row a jump is put, as a share of the way to the next row.
_BESIDE = 1e-7
#: A coordinate moves a change point if its slope at the nearest row is this share of its typical slope.
_MOVING_SHARE = 0.2

# These are in units of log-likelihood.
#: The scan goes on from an unfinished run only if that is this far above all that converged.
_UNFINISHED_HANDICAP = 1e3
#: What a short run that has not converged is assumed still to gain.
_ASSUMED_GAIN = 0.05
#: A place is maximised in full if it may gain the first of these, and kept if it does gain the second.
_WORTH_TRYING, _WORTH_KEEPING = 1e-4, 1e-6


def scan_switches(likelihood: LogLikelihood, found: OptimizeResult) -> OptimizeResult:
    """`found`, and the better maxima that come of trying each change point between every two rows."""
    arguments = arguments_of(likelihood.observations)
    gaps = [kink_gap(node) for node in [*likelihood.row_term.kinks, *switches(arguments)] if node.by_row]
    jumps = [kink_gap(node) for node in switches(hazards_of(likelihood.observations))]
    for _ in range(10):
        count = len(found)
        for gap in dict.fromkeys(gaps + jumps):
            best = np.where(found.converged, found.value, found.value - _UNFINISHED_HANDICAP).argmax()
            better = _better_maxima(likelihood, gap, found.theta[best], found.value[best], at_rows=gap not in gaps)
            found = OptimizeResult.join([found, *better])
        if len(found) == count:
            break
    return found


def _better_maxima(
    likelihood: LogLikelihood, gap: Expr, theta: Array, value: float, at_rows: bool
) -> Iterator[OptimizeResult]:
    """Those with the zero of `gap` elsewhere. Places are screened by value, then by a short run with the place held."""
    for at, starts, room in _placements(likelihood, gap, theta, at_rows):
        chosen = distinct(likelihood.value(starts), 12, apart=0.0)
        held = np.arange(len(theta)) == at
        rough = trust_region_newton(likelihood, starts[chosen], held=held, iterations=6, tolerance=1e-7)
        may_win = rough.value + possible_gain(rough, at, room[chosen]) > value + _WORTH_TRYING
        promising = distinct(np.where(may_win, rough.value, -np.inf), 3)
        if len(promising):
            reached = maximise(likelihood, rough.theta[promising], iterations=15)
            yield reached[reached.converged & (reached.value > value + _WORTH_KEEPING)]


def possible_gain(results: OptimizeResult, at: int, room: Array) -> Array:
    """The most that moving one coordinate by `room` can add. Up to the next row the likelihood is near a parabola."""
    slope = np.abs(results.score[:, at])
    convexity = np.fmax(-results.information_diagonal[:, at], 0)
    return np.where(results.converged, room * (slope + room * convexity / 2), _ASSUMED_GAIN)


def places_to_try(count: int, current: int) -> Index:
    """Among `count` places: all the near ones, fewer and fewer farther off, and some all over."""
    offsets = np.concatenate([np.arange(_NEAR), np.geomspace(_NEAR, max(count, _NEAR), _SPREAD)]).astype(np.intp)
    chosen = np.concatenate([current - offsets, current + offsets, np.arange(0, count, 1 + count // _SPREAD)])
    return np.unique(chosen[(chosen >= 0) & (chosen < count)])


def _placements(
    likelihood: LogLikelihood, gap: Expr, theta: Array, at_rows: bool
) -> Iterator[tuple[int, Array, Array]]:
    """For each coordinate that moves the change point: copies of theta with it between rows, and its room there.

    A hazard's jump is tried `at_rows`, just to each side, since the likelihood is monotone between two times. The last
    time is left out: a jump just before it makes the likelihood infinite (Nguyen, Rogers and Walker 1984).
    """
    gaps = likelihood.evaluate([gap], theta[None], likelihood.rows)[0, 0]
    slopes = likelihood.jacobian(gap, theta[None], likelihood.rows)[0]
    nearest_row = np.nan_to_num(np.abs(gaps), nan=np.inf).argmin()
    moving = np.abs(slopes[nearest_row]) > _MOVING_SHARE * np.median(np.abs(slopes), axis=0)
    for at in np.flatnonzero(moving)[:8].tolist():
        crossings = theta[at] - gaps / slopes[:, at]
        crossings = np.unique(crossings[np.isfinite(crossings)])
        places, room = (crossings[1:] + crossings[:-1]) / 2, np.diff(crossings) / 2
        if at_rows:
            places = (crossings[:-1, None] + np.outer(room, [-_BESIDE, _BESIDE])).ravel()
            room = np.zeros(len(places))
        chosen = places_to_try(len(places), int(np.searchsorted(places, theta[at])))
        copies = np.tile(theta, (len(chosen), 1))
        copies[:, at] = np.clip(places[chosen], likelihood.low[at], likelihood.high[at])
        yield at, copies, room[chosen]
