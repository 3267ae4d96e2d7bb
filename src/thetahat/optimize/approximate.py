"""Quick fits to simulated data sets, where only the maximum's height matters, and to a hundredth at that."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.maximise import best_of
from thetahat.optimize.objective import Objective
from thetahat.optimize.trust_region import OptimizeResult, trust_region_newton

_SOFTNESS = (1e-1, 1e-2, 1e-3)
_TOLERANCE = 1e-5


def refit(
    objective: Objective,
    start: Array,
    dataset_index: Index,
    held: Mask | None = None,
    rough: bool = False,
    retry: bool = True,
    iterations: int = 40,
) -> OptimizeResult:
    """Climb from each start. With `rough`, the maxima are expected on edges or kinks, which are then softened.

    With `retry`, so are those on which the plain climb has not ended after its `iterations`.
    A climb that runs into an infinite likelihood, or goes nowhere near a maximum, does not count as converged.
    """
    held = np.broadcast_to(False if held is None else held, start.shape)
    if not rough or objective.smoothed(1.0, start, dataset_index) is None:
        reached = trust_region_newton(
            objective, start, dataset_index, held=held, iterations=iterations, tolerance=_TOLERANCE
        )
        reached.converged |= reached.decrement < 1e-2
        again = np.flatnonzero(~reached.converged & np.isfinite(reached.value))
        if retry and len(again) and objective.smoothed(1.0, start, dataset_index) is not None:
            reached[again] = refit(objective, start[again], dataset_index[again], held[again], rough=True)
        return reached
    theta = previous = start
    for barrier_mu in _SOFTNESS:
        soft = objective.smoothed(barrier_mu, start, dataset_index)
        assert soft is not None
        # The path of the maxima is nearly linear in the softness, which falls tenfold each time.
        guess = best_of(soft, np.stack([theta, theta + (theta - previous) / 10]), dataset_index)[0]
        reached = trust_region_newton(soft, guess, dataset_index, held=held, iterations=30, tolerance=barrier_mu / 10)
        previous, theta = theta, reached.theta
    reached.theta, reached.value = best_of(
        objective, np.stack([theta, theta + (theta - previous) / 9.01, start]), dataset_index
    )
    reached.converged = (reached.converged | (reached.decrement < 1e-2)) & np.isfinite(reached.value)
    return reached


def chunks(reps: int, size: int, seed: int) -> Iterator[tuple[int, np.random.Generator]]:
    """The size of each batch of replicates, with a generator of its own, so that workers do not change a result."""
    for number, first in enumerate(range(0, reps, size)):
        yield min(size, reps - first), np.random.default_rng([seed, number])


def affordable_reps(cost: float) -> int:
    """The replicates of a test, if each takes as long as a fit to `cost` rows: 999, or as few as 199."""
    return int(np.clip(2e7 // (100 * cost), 2, 10)) * 100 - 1


def is_spike(ends: OptimizeResult, logged: Mask) -> Mask:
    """Which climbs stopped with a logarithm still rising steadily, as it does into an infinite likelihood."""
    curvature = np.abs(np.einsum("bii->bi", ends.information))
    return np.asarray(
        ~ends.converged & (logged & (np.abs(ends.score) > 0.1) & (curvature < np.abs(ends.score))).any(axis=1)
    )
