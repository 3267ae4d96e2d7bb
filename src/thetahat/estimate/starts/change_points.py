"""Change points. A step gives its position no gradient, and a corner gives it a local maximum at almost every row."""

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.kinks import kink_gap, switches
from thetahat.language.factor import arguments_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.maximise import maximise
from thetahat.optimize.result import OptimizeResult, distinct
from thetahat.optimize.trust_region import trust_region_newton

_NEAR, _SPREAD, _POLISHED, _ROUNDS = 50, 60, 12, 10


def scan_switches(likelihood: LogLikelihood, found: OptimizeResult) -> OptimizeResult:
    """`found`, and the better ends that come of trying each change point between every two rows."""
    arguments = arguments_of(likelihood.observations)
    gaps = [kink_gap(node) for node in [*likelihood.row_term.kinks, *switches(arguments)] if node.by_row]
    for _ in range(_ROUNDS):
        count = len(found)
        for gap in gaps:
            best = found[[int(np.where(found.converged, found.value, found.value - 1e3).argmax())]]
            for at, theta, room in _across(likelihood, gap, best.theta[0]):
                chosen = distinct(likelihood.value(theta), _POLISHED, apart=0.0)
                theta, room, held = theta[chosen], room[chosen], np.arange(theta.shape[1]) == at
                rough = trust_region_newton(likelihood, theta, held=held, iterations=6, tolerance=1e-7)
                # Up to the next row the likelihood is smooth, so a parabola shows how much there is to gain.
                slope, curvature = np.abs(rough.score[:, at]), rough.information[:, at, at]
                hope = np.where(rough.converged, room * (slope + room * np.fmax(-curvature, 0) / 2), 0.05)
                promising = distinct(np.where(rough.value + hope > best.value[0] + 1e-4, rough.value, -np.inf), 3)
                if not len(promising):
                    continue
                reached = maximise(likelihood, rough.theta[promising], iterations=15)
                found = OptimizeResult.join(
                    [found, reached[reached.converged & (reached.value > best.value[0] + 1e-6)]]
                )
        if len(found) == count:
            break
    return found


def _tried(count: int, current: int) -> Index:
    """Which of many places to try: all the near ones, fewer and fewer farther off, and some all over."""
    offsets = np.concatenate([np.arange(_NEAR), np.geomspace(_NEAR, max(count, _NEAR), _SPREAD)]).astype(np.intp)
    chosen = np.concatenate([current - offsets, current + offsets, np.arange(0, count, 1 + count // _SPREAD)])
    return np.unique(chosen[(chosen >= 0) & (chosen < count)])


def _across(likelihood: LogLikelihood, gap: Expr, theta: Array) -> list[tuple[int, Array, Array]]:
    """For each coordinate that moves the change point: copies of theta with it between rows, and its room there."""
    transform, result = likelihood.transform, []
    sizes = likelihood.evaluate([gap], theta[None], likelihood.rows)[0, 0]
    slopes = likelihood.jacobian(gap, theta[None], likelihood.rows)[0]
    moving = np.abs(slopes[np.nan_to_num(np.abs(sizes), nan=np.inf).argmin()]) > 0.2 * np.median(np.abs(slopes), axis=0)
    for at in np.flatnonzero(moving)[:8].tolist():
        crossings = theta[at] - sizes / slopes[:, at]
        crossings = np.unique(crossings[np.isfinite(crossings)])
        places = (crossings[1:] + crossings[:-1]) / 2
        chosen = _tried(len(places), int(np.searchsorted(places, theta[at])))
        copies = np.tile(theta, (len(chosen), 1))
        copies[:, at] = np.clip(places[chosen], transform.low[at], transform.high[at])
        result.append((at, copies, np.diff(crossings)[chosen] / 2))
    return result
