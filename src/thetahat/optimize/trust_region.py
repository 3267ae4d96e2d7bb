"""A trust-region Newton method for a batch of problems inside a box (Nocedal and Wright, algorithm 4.1).

It maximises, so the book's reductions are gains here. Coordinates are scaled by the information's diagonal (section
4.5), and progress is measured by the Newton decrement gᵀH⁻¹g, which is twice the log-likelihood still to gain. Neither
depends on the units of the data or the parameters.
"""

from __future__ import annotations

from typing import Any, TypeVar, cast

import numpy as np

from thetahat.engine.program import batch_size_hint
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import BorderedMatrix, Symmetric, diagonal, entry_sums, multiply, restricted
from thetahat.numerics.stacked import is_crowded
from thetahat.optimize.objective import Objective, compact_derivatives
from thetahat.optimize.result import OptimizeResult, is_dominated
from thetahat.optimize.subproblem import Step, blocked, trust_region_step
from thetahat.work import progress

_Batch = TypeVar("_Batch", bound=Symmetric)

# When a run ends.
#: A run has converged where the objective is concave and the decrement is below this: 3e-7 standard errors away.
TOLERANCE = 1e-13
#: The decrement that is accepted when rounding allows no further progress: 1e-3 standard errors away.
_LOOSE_TOLERANCE = 1e-6
#: A gain below the absolute noise plus the relative noise times the value cannot be told from rounding.
_ABSOLUTE_NOISE = 1e-8
_RELATIVE_NOISE = 1e-13
#: A step is idle if it predicts a gain below this many times the noise, and the decrement has not halved.
_SMALL_GAIN = 30
#: A run has stalled after this many idle steps in a row.
_MOST_IDLE_STEPS = 5
#: A run is diverging, and is stopped, once a coordinate has moved this many times its `max_step`.
_MOST_DISTANCE = 25
#: A last Newton step is taken without evaluating the objective if it is below this share of the step before it,
_LAST_STEP_SHARE = 0.01
#: and will change the information by less than this share.
_LAST_STEP_CHANGE = 1e-6

# How rho, the actual gain over the predicted gain, decides a step and the next trust radius.
#: Above this the step is accepted. It is the book's eta.
_RHO_ACCEPT = 1e-4
#: Above this the radius grows to `_RADIUS_FACTOR` times the step's length.
_RHO_GOOD = 0.7
#: Below this the radius shrinks to the step's length over `_RADIUS_FACTOR`.
_RHO_POOR = 0.2
#: Below this, as when the step left the support, it shrinks by `_FAILED_RADIUS_FACTOR`.
_RHO_FAILED = -10
_RADIUS_FACTOR = 3
_FAILED_RADIUS_FACTOR = 8


def first_dataset(count: int) -> Index:
    """`dataset_index` for problems that all run on the one data set."""
    return np.zeros(count, dtype=np.intp)


def trust_region_newton(
    objective: Objective,
    start: Array,
    dataset_index: Index | None = None,
    *,
    held: Mask | None = None,
    iterations: int = 200,
    tolerance: float = TOLERANCE,
    prune: bool = False,
) -> OptimizeResult:
    """Find a local maximum from each row of `start`. Coordinates marked in `held` keep their start values.

    With `prune`, the rows are starts for one problem, and a run is stopped once a converged one dominates it.
    """
    with np.errstate(all="ignore"), batch_size_hint(len(start)), progress("Maximising", len(start)) as advance:
        count = len(start)
        dataset_index = first_dataset(count) if dataset_index is None else dataset_index
        theta = start.clip(objective.low, objective.high)
        fixed = False if held is None else held
        low, high = np.where(fixed, theta, objective.low), np.where(fixed, theta, objective.high)
        value, score, information = compact_derivatives(objective, theta, dataset_index)
        usable = _is_usable(theta, value, score, information, low, high)
        value[~np.isfinite(value)] = -np.inf
        result = OptimizeResult(theta, value, score, information, np.full(count, np.inf), np.zeros(count, dtype=bool))
        if not usable.any():
            return result
        state = _TrustRegionState(result, dataset_index, low, high)
        if not usable.all():
            state.keep(usable)

        best_value = -np.inf
        for iteration in range(iterations + 1):
            step = state.propose(objective.max_step)
            converged, stopped = state.check_termination(step, tolerance, objective.max_step)
            if best_value > -np.inf:
                stopped |= is_dominated(state.value, step.decrement, best_value)
            ended = converged | stopped
            if iteration == iterations or ended.any():
                result[state.position] = OptimizeResult(*state.point, step.decrement, converged)
                if iteration == iterations or ended.all():
                    break
                if prune:
                    best_value = result.best_value
                advance(int(ended.sum()))
                running = ~ended
                state.keep(running)
                step = Step(*(_select(part, running) for part in step))
            state.update(step, *compact_derivatives(objective, step.theta, state.dataset_index))
    return result


class _TrustRegionState:
    """The runs that have not ended. Every attribute is an array with a row for each."""

    def __init__(self, start: OptimizeResult, dataset_index: Index, low: Array, high: Array) -> None:
        count = len(start)
        #: Each run's position in the batch.
        self.position: Index = np.arange(count)
        self.dataset_index = dataset_index
        self.low, self.high = _arranged(low), _arranged(high)
        self.theta = _arranged(start.theta)
        self.value = start.value
        self.score = _arranged(start.score)
        self.information = _arranged(start.compact_information)
        self.start = self.theta.copy("K")
        #: The trust region is the ellipsoid |scale · step| <= trust_radius. The radius is NaN until the first step.
        self.scale = np.zeros_like(self.theta)
        self.trust_radius = np.full(count, np.nan)
        #: The iterate before this one, and the diagonal of its information.
        self.previous_theta = self.start
        self.previous_curvature = self.scale
        #: The decrement at the last step that was not idle, and the number of steps since.
        self.reference_decrement = np.full(count, np.inf)
        self.idle_steps = np.zeros(count, dtype=int)

    @property
    def point(self) -> tuple[Array, Array, Array, Symmetric]:
        return self.theta, self.value, self.score, self.information

    @property
    def noise(self) -> Array:
        return _ABSOLUTE_NOISE + _RELATIVE_NOISE * np.abs(self.value)

    def keep(self, chosen: Mask) -> None:
        """Drop all runs but the chosen."""
        vars(self).update({name: _select(rows, chosen) for name, rows in vars(self).items()})

    def propose(self, max_step: Array) -> Step:
        """Rescale the coordinates, and solve the trust-region subproblem."""
        root_curvature = np.sqrt(np.abs(diagonal(self.information)))
        # The old scale fades slowly: at an inflection the diagonal alone would allow a step of any length.
        self.scale = np.fmax(np.where(root_curvature > 0, root_curvature, np.abs(self.score)), self.scale / 2)
        return trust_region_step(
            self.theta, self.score, self.information, self.scale, self.trust_radius, self.low, self.high, max_step
        )

    def check_termination(self, step: Step, tolerance: float, max_step: Array) -> tuple[Mask, Mask]:
        """Which runs have converged, and which are to be stopped because they have stalled or are diverging."""
        converged = step.concave & (step.decrement < tolerance)
        diverging = np.asarray((np.abs(self.theta - self.start) > _MOST_DISTANCE * max_step).any(axis=1))
        small_gain = step.predicted_gain < _SMALL_GAIN * self.noise
        if not small_gain.any():
            self.idle_steps[:] = 0
            self.reference_decrement = step.decrement
            return converged, diverging

        close = step.concave & ~converged & (step.decrement < _LOOSE_TOLERANCE)
        if close.any():
            converged |= self._take_last_step(step, close)
        idle = small_gain & (step.decrement > self.reference_decrement / 2)
        self.idle_steps = np.where(idle, self.idle_steps + 1, 0)
        self.reference_decrement = np.where(idle, self.reference_decrement, step.decrement)
        stalled = self.idle_steps >= _MOST_IDLE_STEPS
        return converged | (stalled & close), diverging | stalled

    def _take_last_step(self, step: Step, close: Mask) -> Mask:
        """Finish the runs whose last step needs no evaluation, and say which. It saves a pass over the rows in four.

        The step before showed how fast the information changes, and so bounds the error of the quadratic model.
        """
        move = step.theta - self.theta
        moved = move != 0
        curvature = diagonal(self.information)
        share = np.abs(move / (self.theta - self.previous_theta)).max(axis=1, where=moved, initial=0.0)
        change = np.abs(self.previous_curvature / curvature - 1).max(axis=1, where=moved, initial=0.0)
        undamped = step.predicted_gain > 0.499 * step.decrement  # a full Newton step gains half the decrement
        taken: Mask = close & undamped & (share < _LAST_STEP_SHARE) & (share * change < _LAST_STEP_CHANGE)
        if taken.any():
            score_change = multiply(self.information, move)
            self.score = np.where(taken[:, None] & np.isfinite(score_change), self.score - score_change, self.score)
            self.theta = np.where(taken[:, None], step.theta, self.theta)
            self.value = np.where(taken, self.value + step.predicted_gain, self.value)
        return taken

    def update(self, step: Step, value: Array, score: Array, information: Symmetric) -> None:
        """Accept or reject each step, given the objective at its end, and resize the trust region."""
        theta = step.theta
        score, information = _arranged(score), _arranged(information)
        usable = _is_usable(theta, value, score, information, self.low, self.high)
        actual_gain = np.where(usable, value - self.value, -np.inf)
        noise = self.noise
        within_noise = (step.predicted_gain < noise) & (actual_gain > -noise)
        rho = np.where(within_noise, 1.0, actual_gain / np.maximum(step.predicted_gain, 0))  # equation 4.4

        good = rho > _RHO_GOOD
        if good.all():  # the usual case, in fewer operations
            self.trust_radius = np.fmax(self.trust_radius, _RADIUS_FACTOR * step.length)
        else:
            grown = np.fmax(self.trust_radius, np.where(good, _RADIUS_FACTOR, 1) * step.length)
            shrunk = step.length / np.where(rho > _RHO_FAILED, _RADIUS_FACTOR, _FAILED_RADIUS_FACTOR)
            self.trust_radius = np.where(rho > _RHO_POOR, grown, shrunk)
            rejected = ~(rho > _RHO_ACCEPT)
            theta = theta.copy("K")
            reached: tuple[Any, ...] = theta, value, score, information
            for new, old in zip(reached, self.point, strict=True):
                new[rejected] = old[rejected]
        self.previous_theta = self.theta
        self.previous_curvature = diagonal(self.information)
        self.theta, self.value, self.score, self.information = theta, value, score, information


def _arranged(rows: _Batch) -> _Batch:
    """The array with the problems side by side in memory, if they are many: NumPy is slow along a short axis."""
    if isinstance(rows, np.ndarray) and is_crowded(*rows.shape[:2]):
        return cast(_Batch, np.asfortranarray(rows))
    return rows


def _select(rows: Any, chosen: Mask) -> Any:
    """The chosen problems, in the same memory order."""
    if isinstance(rows, BorderedMatrix) or rows.flags.c_contiguous:
        return rows[chosen]
    return rows.T.compress(chosen, axis=-1).T


def _is_usable(theta: Array, value: Array, score: Array, information: Symmetric, low: Array, high: Array) -> Mask:
    """Whether the value and its derivatives are finite, leaving out the coordinates that a bound holds anyway."""
    usable: Mask = np.isfinite(value + score.sum(axis=1) + entry_sums(information))
    if not usable.all():
        free = ~blocked(theta, score, low, high)
        usable = np.isfinite(value + score.sum(axis=1, where=free) + entry_sums(restricted(information, free)))
    return usable
