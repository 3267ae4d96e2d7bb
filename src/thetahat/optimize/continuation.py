"""Maxima on an edge of the support or at a kink, by a barrier method (Nocedal and Wright, section 19.6).

`Objective.smoothed(mu)` puts a logarithmic barrier on each edge and rounds each kink. Its maxima for falling mu form
the central path, which is nearly linear in mu. So the path's slope predicts each next maximum, and the one at mu = 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.objective import Objective, best_of, rounding_noise
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import trust_region_newton

#: A stage may fail for rounding alone if the objective's rounding noise is at least this share of its mu.
_NOISE_SHARE = 1e-3


@dataclass(frozen=True)
class BarrierSchedule:
    """The stages of a continuation, and the effort that goes into each."""

    mus: tuple[float, ...]
    #: Each stage's iterations, and its tolerance on the Newton decrement as a multiple of its mu.
    iterations: int = 100
    tolerance: float = 1e-7
    #: The shares of the predicted move that are tried as a stage's start. The whole of it may cross an edge.
    predictions: tuple[float, ...] = (1, 0.97, 0.7, 0)
    #: The shares by which the candidates for the answer stop short of mu = 0, for the same reason.
    shortfalls: tuple[float, ...] = (-1e-6, 0, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1)
    #: The mu for which the start is taken to lie on the path. If infinite, the first stage gives no slope.
    start_mu: float = np.inf
    #: Whether a problem leaves the path at the first stage that does not converge.
    strict: bool = True


#: To full precision.
PRECISE = BarrierSchedule((3e-2, 1e-3, 3e-5, 1e-6))
#: For a second try. Strong smoothing can lead away from a maximum that lies among many kinks.
LOCAL = BarrierSchedule((1e-5, 1e-6, 1e-7))
#: To about a hundredth in the value.
QUICK = BarrierSchedule(
    (1e-1, 1e-2, 1e-3),
    iterations=30,
    tolerance=0.1,
    predictions=(0, 1),
    shortfalls=(1, 1e-3),
    start_mu=1.0,
    strict=False,
)


class PathEnd(NamedTuple):
    """Where a continuation ended."""

    #: Extrapolations toward mu = 0 (shortfalls × problems × coordinates), for `best_of` to choose from.
    candidates: Array
    #: Whether each path was followed for two stages or more, and then as far as rounding allows.
    followed: Mask
    #: The last stage's runs on its smoothed objective. Under a strict schedule, only those that got so far.
    last_stage: OptimizeResult


def follow_central_path(
    objective: Objective, schedule: BarrierSchedule, theta: Array, starts: Array, dataset_index: Index, held: Mask
) -> PathEnd | None:
    """Maximise ever less smoothed objectives. None if the objective is smooth already.

    The smoothing is sized at `theta`. The first stage takes the best of `starts` (options × problems × coordinates).
    """
    path = theta.copy()
    slope = np.zeros(theta.shape)
    solved_mu = np.full(len(theta), np.inf)
    live = np.arange(len(theta))
    previous_mu = schedule.start_mu
    for stage, mu in enumerate(schedule.mus):
        smoothed = objective.smoothed(mu, theta, dataset_index)
        if smoothed is None:
            return None
        change = mu - previous_mu
        if stage:
            starts = path[live] + np.array(schedule.predictions)[:, None, None] * change * slope[live]
        start, _ = best_of(smoothed, starts, dataset_index[live])
        reached = trust_region_newton(
            smoothed,
            start,
            dataset_index[live],
            held=held[live],
            iterations=schedule.iterations,
            tolerance=schedule.tolerance * mu,
        )
        solved = reached.converged | (not schedule.strict)
        if stage and not solved.all():  # the stages before still count if it was rounding that stopped this one
            failed = live[~solved]
            noise = rounding_noise(objective, path[failed], dataset_index[failed])
            solved_mu[failed[noise < _NOISE_SHARE * mu]] = np.inf
        live = live[solved]
        slope[live] = (reached.theta[solved] - path[live]) / change
        path[live] = reached.theta[solved]
        solved_mu[live] = previous_mu = mu
        if not len(live):
            break
    followed = solved_mu < schedule.mus[0]
    shares = 1 - np.array(schedule.shortfalls)[:, None, None]
    return PathEnd(path - shares * np.where(followed, solved_mu, 0)[:, None] * slope, followed, reached)
