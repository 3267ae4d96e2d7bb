"""Local maximisation that also settles where Newton's method stalls: at an edge, a kink, or the rounding level."""

from collections.abc import Sequence

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.objective import Objective
from thetahat.optimize.trust_region import TOLERANCE, OptimizeResult, first_dataset, trust_region_newton

_SOFTNESS = (3e-2, 1e-3, 3e-5, 1e-6)
#: Much rounding can lead away from a maximum that lies among many kinks, so a second try stays close.
_SLIGHT_SOFTNESS = (1e-5, 1e-6, 1e-7)
#: Where rounding alone changes the value this much, the climb is on a spike, which no softening mends.
_SPIKE_NOISE = 1e-2
_ULP = float(np.finfo(float).eps)


def maximise(
    objective: Objective,
    start: Array,
    dataset_index: Index | None = None,
    *,
    held: Mask | None = None,
    iterations: int = 200,
    tolerance: float = TOLERANCE,
) -> OptimizeResult:
    """As `trust_region_newton`, and then finishes the problems on which that stalled."""
    dataset_index = first_dataset(len(start)) if dataset_index is None else dataset_index
    held = np.broadcast_to(False if held is None else held, start.shape)
    result = trust_region_newton(objective, start, dataset_index, held=held, iterations=iterations, tolerance=tolerance)
    noise, left = np.zeros(len(start)), np.flatnonzero(~result.converged & np.isfinite(result.value))
    if not len(left):
        return result
    noise[left] = rounding_noise(objective, result.theta[left], dataset_index[left])
    result.converged |= (result.decrement < np.minimum(0.05, 20 * noise)) & (noise > 1e-8)
    for schedule, origin in ((_SOFTNESS, start), (_SLIGHT_SOFTNESS, result.theta)):
        stalled = np.flatnonzero(~result.converged & np.isfinite(result.value) & (noise < _SPIKE_NOISE))
        if not len(stalled):
            break
        ends = np.stack([origin[stalled], result.theta[stalled]])
        if (softened := _from_soft(objective, ends, dataset_index[stalled], held[stalled], schedule)) is None:
            break
        better = softened.converged & (softened.value > result.value[stalled] - 1e-6)
        result[stalled[better]] = softened[better]
    return result


def smoothed_peaks(objective: Objective, start: Array) -> OptimizeResult | None:
    """The ends of climbs on the objective as `maximise` first softens it, or None if it is smooth already."""
    soft = objective.smoothed(_SOFTNESS[0], start, first_dataset(len(start)))
    return None if soft is None else trust_region_newton(soft, start, iterations=100, tolerance=1e-6)


def best_of(objective: Objective, options: Array, dataset_index: Index) -> tuple[Array, Array]:
    """Each problem's best among `options` (options × problems × coordinates), and its value. The first wins ties."""
    count, problems, size = options.shape
    options = np.clip(options, objective.low, objective.high)
    values = objective.value(options.reshape(count * problems, size), np.tile(dataset_index, count)).reshape(
        count, problems
    )
    values = np.where(np.isfinite(values), values, -np.inf)
    chosen = values.argmax(axis=0), np.arange(problems)
    return options[chosen], values[chosen]


def jiggled(theta: Array) -> Array:
    """Six copies of `theta`, each moved in the last bit or two of its coordinates."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (3, 1, theta.shape[1]))
    return np.asarray(theta * (1 + _ULP * np.concatenate([signs, -signs])))


def rounding_noise(objective: Objective, theta: Array, dataset_index: Index) -> Array:
    """How much the objective changes when its argument changes only by rounding."""
    points = np.clip(np.concatenate([theta[None], jiggled(theta)]), objective.low, objective.high)
    values = objective.value(
        points.reshape(len(points) * len(theta), theta.shape[1]), np.tile(dataset_index, len(points))
    ).reshape(len(points), -1)
    with np.errstate(invalid="ignore"):
        changes = np.abs(values - values[0])
    return np.asarray(changes.max(axis=0, where=np.isfinite(changes), initial=0.0))


def _from_soft(
    objective: Objective, ends: Array, dataset_index: Index, held: Mask, schedule: Sequence[float]
) -> OptimizeResult | None:
    """Follow the maxima of ever less softened objectives, and extrapolate their path, which is linear in the end.

    `ends` holds where each plain climb started, and where it stalled.
    """
    start, stop = ends
    theta, slope, live = stop.copy(), np.zeros(stop.shape), np.arange(len(stop))
    least = np.full(len(stop), np.inf)  # the least softness solved: rounding may rule out the last ones
    for stage, barrier_mu in enumerate(schedule):
        if (soft := objective.smoothed(barrier_mu, stop, dataset_index)) is None:
            return None
        if stage:
            change = barrier_mu - schedule[stage - 1]
            options = theta[live] + np.array([1, 0.97, 0.7, 0])[:, None, None] * change * slope[live]
        else:  # a barrier needs a start strictly inside the limits, and both known points may lie on one
            sizes = np.repeat([1e-2, 1e-4, 1e-8], 8)[:, None, None] * np.where(stop == 0, 1.0, np.abs(stop)) * ~held
            nearby = stop + sizes * np.random.default_rng(0).standard_normal((len(sizes), 1, stop.shape[1]))
            change, options = np.inf, np.concatenate([[start, (start + stop) / 2, stop], nearby])
        guess, _ = best_of(soft, options, dataset_index[live])
        reached = trust_region_newton(
            soft, guess, dataset_index[live], held=held[live], iterations=100, tolerance=1e-7 * barrier_mu
        )
        if stage and len(lost := live[~reached.converged]):
            least[lost[rounding_noise(objective, theta[lost], dataset_index[lost]) < 1e-3 * barrier_mu]] = np.inf
        live, solved = live[reached.converged], reached.theta[reached.converged]
        slope[live], theta[live], least[live] = (solved - theta[live]) / change, solved, barrier_mu
        if not len(live):
            break
    if not (converged := least < schedule[0]).any():
        return None
    shortfalls = np.array([-1e-6, 0, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1])[:, None, None]
    theta, _ = best_of(
        objective, theta - (1 - shortfalls) * np.where(converged, least, 0)[:, None] * slope, dataset_index
    )
    return OptimizeResult(
        theta, *objective.value_grad_hess(theta, dataset_index), np.where(converged, 0.0, np.inf), converged
    )
