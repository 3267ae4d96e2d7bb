"""Local maximisation that also converges where Newton's method stalls: at an edge, a kink, or the rounding level."""

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered_curvature import curvature_of
from thetahat.optimize.continuation import LOCAL, PRECISE, follow_central_path
from thetahat.optimize.objective import Objective, best_of, compact_derivatives, rounding_noise
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import TOLERANCE, first_dataset, trust_region_newton

#: Rounding noise below this cannot be what stopped a run: the trust-region method allows for that much itself.
_LEAST_NOISE = 1e-8
#: A noisy run has converged if its decrement is below this many times the noise, and below `_MOST_DECREMENT`.
NOISE_MULTIPLE = 20
_MOST_DECREMENT = 0.05
#: A run that converged with a decrement above this was stopped by rounding, and perhaps not at a maximum.
_STATIONARY_DECREMENT = 1e-6
#: Where rounding alone changes the value this much, the likelihood is nearly infinite, which no smoothing mends.
_MOST_NOISE = 1e-2
#: The continuation's maximum replaces the point at which a run stalled unless it is lower by more than this.
_MOST_LOSS = 1e-6
#: The score on an edge is near 0 if the Newton decrement is below this. The edge is then found on ever finer grids.
_WEAK_EDGE, _GRID, _REFINEMENTS = 0.05, 8, 5
#: A maximum is on a bound if it is within this share of both its standard error and its range.
_ON_BOUND = 1e-5


def maximise(
    objective: Objective,
    start: Array,
    dataset_index: Index | None = None,
    *,
    held: Mask | None = None,
    iterations: int = 200,
    tolerance: float = TOLERANCE,
) -> OptimizeResult:
    """Run `trust_region_newton`, and finish the problems on which it stalled by a barrier continuation."""
    dataset_index = first_dataset(len(start)) if dataset_index is None else dataset_index
    held = np.broadcast_to(False if held is None else held, start.shape)
    result = trust_region_newton(objective, start, dataset_index, held=held, iterations=iterations, tolerance=tolerance)
    _settle_on_bounds(objective, result, dataset_index, held)
    stalled = np.flatnonzero(~result.converged & np.isfinite(result.value))
    if not len(stalled):
        return result
    noise = rounding_noise(objective, result.theta[stalled], dataset_index[stalled])
    result.converged[stalled] = is_limited_by_rounding(result.decrement[stalled], noise)
    stalled = stalled[noise < _MOST_NOISE]

    for schedule, origin in ((PRECISE, start), (LOCAL, result.theta)):
        stalled = stalled[~result.converged[stalled]]
        if not len(stalled):
            break
        stop, datasets = result.theta[stalled], dataset_index[stalled]
        starts = _interior_starts(origin[stalled], stop, held[stalled])
        path = follow_central_path(objective, schedule, stop, starts, datasets, held[stalled])
        if path is None or not path.followed.any():
            break
        theta, _ = best_of(objective, path.candidates, datasets)
        derivatives = compact_derivatives(objective, theta, datasets)
        finished = OptimizeResult(theta, *derivatives, np.zeros(len(theta)), path.followed)
        _reach_weak_edges(objective, finished, datasets, held[stalled])
        better = finished.converged & (finished.value > result.value[stalled] - _MOST_LOSS)
        result[stalled[better]] = finished[better]
    return result


def _reach_weak_edges(objective: Objective, ends: OptimizeResult, dataset_index: Index, held: Mask) -> None:
    """Where the score on an edge is near 0, a central path stops short of it. Newton's step leads on to it."""
    interior = (objective.low < ends.theta) & (ends.theta < objective.high)
    with np.errstate(all="ignore"):
        curvature = curvature_of(ends.compact_information, interior & ~held)
        steps = curvature.solve(ends.score)
        at = np.flatnonzero(ends.converged & ~curvature.is_singular & ((steps * ends.score).sum(axis=1) < _WEAK_EDGE))
    if not len(at):
        return
    theta = ends.theta[at]
    for refinement in range(1, _REFINEMENTS + 1):
        options = theta + np.arange(_GRID)[:, None, None] * steps[at] / _GRID**refinement
        theta = best_of(objective, options.clip(objective.low, objective.high), dataset_index[at])[0]
    ends[at] = OptimizeResult(
        theta, *compact_derivatives(objective, theta, dataset_index[at]), ends.decrement[at], ends.converged[at]
    )


def _settle_on_bounds(objective: Objective, result: OptimizeResult, dataset_index: Index, held: Mask) -> None:
    """Where the score is 0 on a bound, as at a unit root of a moving average, Newton's method ends just short."""
    theta, low, high = result.theta, objective.low, objective.high
    has_both = np.isfinite(low) & np.isfinite(high)
    if not has_both.any():
        return
    with np.errstate(all="ignore"):
        distance = np.minimum(theta - low, high - theta)
        near = (distance > 0) & (distance * np.sqrt(result.information_diagonal) < _ON_BOUND)
        near &= has_both & (distance < _ON_BOUND * (high - low)) & ~held & result.converged[:, None]
    at = np.flatnonzero(near.any(axis=1))
    if len(at):
        moved = np.where(near, np.where(theta - low < high - theta, low, high), theta)[at]
        as_high = np.abs(objective.value(moved, dataset_index[at]) - result.value[at]) < _LEAST_NOISE
        result.theta[at[as_high]] = moved[as_high]


def is_limited_by_rounding(decrement: Array, noise: Array) -> Mask:
    """Whether what a stalled run has still to gain is small, and is hidden by the objective's rounding noise."""
    return (noise > _LEAST_NOISE) & (decrement < np.minimum(_MOST_DECREMENT, NOISE_MULTIPLE * noise))


def is_stationary(results: OptimizeResult) -> Mask:
    """The runs that converged because the score vanished."""
    return results.converged & (results.decrement < _STATIONARY_DECREMENT)


def smoothed_maxima(objective: Objective, start: Array) -> OptimizeResult | None:
    """Local maxima of the objective as `maximise` first smooths it, or None if it is smooth already."""
    smoothed = objective.smoothed(PRECISE.mus[0], start, first_dataset(len(start)))
    if smoothed is None:
        return None
    return trust_region_newton(smoothed, start, iterations=PRECISE.iterations, tolerance=1e-6)


def _interior_starts(start: Array, stop: Array, held: Mask) -> Array:
    """Starts for a barrier, which must be strictly inside every edge, although both ends of a run may lie on one."""
    sizes = np.repeat([1e-2, 1e-4, 1e-8], 8)[:, None, None] * np.where(stop == 0, 1.0, np.abs(stop)) * ~held
    nearby = stop + sizes * np.random.default_rng(0).standard_normal((len(sizes), 1, stop.shape[1]))
    return np.concatenate([[start, (start + stop) / 2, stop], nearby])
