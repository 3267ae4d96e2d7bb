"""Quick fits to simulated data sets, where only the maximum's value matters, and only to a hundredth."""

from __future__ import annotations

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.continuation import QUICK, follow_central_path
from thetahat.optimize.objective import Objective, best_of
from thetahat.optimize.result import ROUGHLY_LINEAR, OptimizeResult
from thetahat.optimize.trust_region import trust_region_newton

#: The Newton decrement at which a run stops, and the one that is accepted from a run that ended for another reason.
_TOLERANCE = 1e-5
_LOOSE_TOLERANCE = 1e-2


def approximate_maxima(
    objective: Objective,
    start: Array,
    dataset_index: Index,
    held: Mask | None = None,
    rough: bool = False,
    retry: bool = True,
    iterations: int = 40,
) -> OptimizeResult:
    """Maximise from each start. With `rough`, the maxima are expected on edges or kinks, and a continuation is used.

    With `retry`, it is also used for the problems on which Newton's method has not converged in `iterations`.
    A run that heads for an infinite likelihood, or comes nowhere near a maximum, does not count as converged.
    """
    held = np.broadcast_to(False if held is None else held, start.shape)
    if rough and (smoothed := _by_continuation(objective, start, dataset_index, held)) is not None:
        return smoothed
    reached = trust_region_newton(
        objective, start, dataset_index, held=held, iterations=iterations, tolerance=_TOLERANCE
    )
    reached.converged |= reached.decrement < _LOOSE_TOLERANCE
    stalled = np.flatnonzero(~reached.converged & np.isfinite(reached.value))
    if retry and len(stalled):
        smoothed = _by_continuation(objective, start[stalled], dataset_index[stalled], held[stalled])
        if smoothed is not None:
            reached[stalled] = smoothed
    return reached


def _by_continuation(objective: Objective, start: Array, dataset_index: Index, held: Mask) -> OptimizeResult | None:
    """The quick continuation. The values are the objective's own, and the derivatives those of the last stage."""
    path = follow_central_path(objective, QUICK, start, start[None], dataset_index, held)
    if path is None:
        return None
    reached = path.last_stage
    reached.theta, reached.value = best_of(objective, np.concatenate([path.candidates, [start]]), dataset_index)
    reached.converged = (reached.converged | (reached.decrement < _LOOSE_TOLERANCE)) & np.isfinite(reached.value)
    return reached


def is_spike(ends: OptimizeResult, logged: Mask) -> Mask:
    """Which quick runs were heading for an infinite likelihood when they were stopped."""
    return np.asarray(ends.rising_logarithms(logged, ROUGHLY_LINEAR).any(axis=1))
