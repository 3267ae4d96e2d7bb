"""Optima that are no parabola: which coordinates run to a limit, which do not matter, and which rise for ever."""

from dataclasses import dataclass, field, replace

import numpy as np

from thetahat.estimate.diagnosis.regularity import is_regular_maximum, uneven_coordinates
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective, rounding_noise
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.scan import ProfileScan, scan_profile
from thetahat.optimize.trust_region import first_dataset

#: Walks in which the other coordinates follow are costly, so only this many coordinates get them.
_MOST_FOLLOWED = 10
_ROUNDS = 4


@dataclass
class Divergence:
    """The best end found, and what became of each coordinate that was in doubt."""

    end: OptimizeResult
    #: Position -> the value that it tends to.
    diverging: dict[int, float] = field(default_factory=dict)
    flat: list[int] = field(default_factory=list)
    unbounded: list[int] = field(default_factory=list)
    #: The likelihood falls both ways, but not as a parabola.
    uneven: list[int] = field(default_factory=list)


def detect_divergence(objective: Objective, end: OptimizeResult, logged: Mask, held: Mask) -> Divergence:
    """Explore around one climb's end, leaving the `held` coordinates alone, and move on if there is better ground."""
    for _ in range(_ROUNDS):
        theta, result = end.theta[0], Divergence(end)
        free = ~held & (theta > objective.low) & (theta < objective.high)
        if is_regular_maximum(objective, end, first_dataset(1), free)[0]:
            return result
        tolerance = 1e-5 + 1e-12 * abs(end.value[0]) + 20 * rounding_noise(objective, end.theta, first_dataset(1))[0]
        doubtful = uneven_coordinates(objective, end, free)
        walks = scan_profile(objective, theta, logged, doubtful, None, tolerance)
        if end.converged[0] and walks.gain.max(initial=0) < tolerance:
            doubtful = _classify(result, objective, logged, doubtful, walks, tolerance, False)
        if len(doubtful):
            followed = doubtful[:_MOST_FOLLOWED]
            settled = held | np.isin(np.arange(len(theta)), [*result.diverging, *result.flat])
            walks = scan_profile(objective, theta, logged, followed, settled, tolerance)
            result.uneven = [
                *_classify(result, objective, logged, followed, walks, tolerance, True),
                *doubtful[_MOST_FOLLOWED:],
            ]
            _follow_the_rest(result, logged, walks)
        if not any(np.isinf(limit) for limit in result.diverging.values()):  # alone, passing through 0 is no limit
            passing = [at for at in result.diverging if objective.low[at] < result.diverging[at] < objective.high[at]]
            result.uneven += [at for at in passing if result.diverging.pop(at) == 0]
        if walks.gain.max(initial=0) < tolerance:
            if result.diverging:  # Newton's method never ends on a plateau, but there is nothing left to gain
                result.end = replace(end, converged=np.ones(1, dtype=bool))
            return result
        best = walks.theta[walks.gain.argmax()][None]
        if result.diverging or result.unbounded:
            result.end = OptimizeResult(
                best, *objective.value_grad_hess(best, first_dataset(1)), np.zeros(1), np.ones(1, dtype=bool)
            )
            return result
        end = maximise(objective, best, held=held[None])
    end.converged[:] = False
    return Divergence(end)


def _classify(
    result: Divergence,
    objective: Objective,
    logged: Mask,
    moved: Index,
    walks: ProfileScan,
    tolerance: float,
    followed: bool,
) -> Index:
    """Record the coordinates whose walks show a limit, a plain or an endless rise. Returns the others."""
    theta, closed = result.end.theta[0], list[int]()
    # A rise that had all but ended, or ended with the solver lost, was stopped by rounding and not by a maximum.
    spent = (walks.gain > tolerance) & (walks.last_gain < 1e-3)
    faded = (walks.distance >= 1.2) & (spent | ~walks.settled)
    reached = walks.last[np.arange(len(faded)), np.repeat(moved, 2)]
    stopped = (reached <= np.repeat(objective.low[moved], 2)) | (reached >= np.repeat(objective.high[moved], 2))
    opened = (~walks.fell & (walks.distance >= 1.2)) | (~walks.fell & stopped) | faded
    opened &= (walks.last_gain < 1e-2) | walks.endless  # a walk cut short proves nothing
    level = (walks.distance >= 0.1) & (np.abs(walks.last_gain) + walks.gain < 1e-9) & followed
    for pair, at in enumerate(moved.tolist()):
        sides = [k for k in (0, 1) if opened[2 * pair + k]]
        if not sides:
            (result.flat if level[2 * pair : 2 * pair + 2].any() else closed).append(at)
        elif len(sides) == 2 and walks.gain[2 * pair : 2 * pair + 2].max() < tolerance:
            result.flat.append(at)
        else:
            side = max(sides, key=lambda k: walks.gain[2 * pair + k])
            outward = np.inf * (-1 if side else 1)
            limit = outward if logged[at] or theta[at] == 0 else 0.0 if side else np.copysign(np.inf, theta[at])
            result.diverging[at] = float(np.clip(limit, objective.low[at], objective.high[at]))
            if walks.endless[2 * pair + side]:
                result.unbounded.append(at)
    return np.array(closed, dtype=np.intp)


def _follow_the_rest(result: Divergence, logged: Mask, walks: ProfileScan) -> None:
    """A coordinate that ran off in the company of another has a limit too, even if its own walk failed."""
    opened = ~walks.fell | (walks.gain > 1e-5)
    if not result.diverging or not opened.any():
        return
    theta: Array = result.end.theta[0]
    far = walks.last[np.where(opened, walks.distance + walks.gain, -1).argmax()]
    for at in list(result.uneven):
        if abs(far[at] - theta[at]) > 1 if logged[at] else abs(far[at]) > 3 * abs(theta[at]):
            result.uneven.remove(at)
            result.diverging[at] = float(np.copysign(np.inf, far[at] - theta[at]))
