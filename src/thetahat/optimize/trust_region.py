"""A trust-region Newton method that advances a batch of problems together, inside a box.

Coordinates are scaled by the information's diagonal and progress is measured by the Newton decrement gᵀH⁻¹g, which is
twice the log-likelihood still to gain. Neither depends on the units of the data or the parameters.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thetahat.engine.program import batch_size_hint
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.stacked import is_crowded
from thetahat.optimize.objective import Objective
from thetahat.optimize.subproblem import Step, blocked, step_from

TOLERANCE = 1e-13
#: A decrement that counts as converged when rounding allows no further progress.
_GOOD_ENOUGH = 1e-6
#: A coordinate that has gone this many times its reach is running away.
_RUNAWAY = 25
#: A climb whose hope is this far below a maximum is no rival of it.
_HOPELESS = 30.0
#: A last step that will change the information by less than this share is not evaluated.
_UNCHANGED = 1e-6


@dataclass
class OptimizeResult:
    """Where each problem of a batch ended. `value` is -inf for one whose start was impossible."""

    theta: Array
    value: Array
    score: Array
    information: Array
    decrement: Array
    converged: Mask

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, which: Index | Mask | slice | list[int]) -> OptimizeResult:
        return OptimizeResult(*(part[which] for part in vars(self).values()))

    def __setitem__(self, which: Index | Mask, other: OptimizeResult) -> None:
        for name, part in vars(self).items():
            part[which] = getattr(other, name)

    @property
    def sharp(self) -> Mask:
        """Whether some coordinate is determined to within its last few digits, as on a spike."""
        with np.errstate(all="ignore"):
            curvature = np.abs(self.information.diagonal(0, 1, 2))
            return np.asarray(((np.abs(self.theta) * np.sqrt(curvature) > 1e12) & (curvature < np.inf)).any(axis=1))

    @property
    def best_value(self) -> float:
        """The highest value at which a climb converged, spikes apart."""
        return float(self.value.max(where=self.converged & ~self.sharp, initial=-np.inf))

    @property
    def dominated(self) -> Mask:
        """Among climbs on one problem, those that another has left far behind."""
        return _is_hopeless(self.value, self.decrement, self.best_value)

    @staticmethod
    def join(parts: Sequence[OptimizeResult]) -> OptimizeResult:
        """Several batches as one."""
        return OptimizeResult(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])))


def optimistic_value(value: Array, decrement: Array) -> Array:
    """The most that a climb can be expected to reach: ten times the gain that its next Newton step predicts."""
    return value + 5 * decrement


def _is_hopeless(value: Array, decrement: Array, best_value: float) -> Mask:
    return optimistic_value(value, decrement) < best_value - _HOPELESS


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
    """Climb from each row of `start` to a local maximum. Coordinates marked in `held` keep their start values.

    In a `prune`, all climb on one problem, and those that fall hopelessly behind are given up.
    """
    with np.errstate(all="ignore"), batch_size_hint(len(start)):
        dataset_index = first_dataset(len(start)) if dataset_index is None else dataset_index
        theta = start.clip(objective.low, objective.high)
        pinned = False if held is None else held
        low, high = np.where(pinned, theta, objective.low), np.where(pinned, theta, objective.high)
        value, score, information = objective.value_grad_hess(theta, dataset_index)
        usable = _usable(theta, value, score, information, low, high)
        value[~np.isfinite(value)] = -np.inf
        result = OptimizeResult(
            theta, value, score, information, np.full(len(theta), np.inf), np.zeros(len(theta), dtype=bool)
        )
        climbs, best_value = _Climbs(result, dataset_index, low, high), -np.inf
        if not usable.all():
            climbs.keep(usable)
        for left in range(iterations if usable.any() else -1, -1, -1):
            step = climbs.propose(objective.max_step)
            converged, stuck = climbs.judge(step, tolerance, objective.max_step)
            if best_value > -np.inf:
                stuck |= _is_hopeless(climbs.value, step.decrement, best_value)
            if (ended := converged | stuck).any() or not left:
                result[climbs.at] = OptimizeResult(*climbs.point, step.decrement, converged)
                if ended.all() or not left:
                    break
                best_value = result.best_value if prune else best_value
                climbs.keep(~ended)
                step = Step(*(_some(part, ~ended) for part in step))
            climbs.advance(step, *objective.value_grad_hess(step.to, climbs.dataset_index))
    return result


class _Climbs:
    """The state of the problems that are still climbing. Every attribute has a row for each."""

    def __init__(self, start: OptimizeResult, dataset_index: Index, low: Array, high: Array) -> None:
        count = len(start)
        #: Their positions in the batch.
        self.at: Index = np.arange(count)
        self.dataset_index, self.low, self.high = dataset_index, _arranged(low), _arranged(high)
        self.theta, self.score, self.information = map(_arranged, (start.theta, start.score, start.information))
        self.value, self.origin, self.scale = start.value, self.theta.copy("K"), np.zeros_like(self.theta)
        self.radius = np.full(count, np.nan)
        self.theta_before, self.curvature_before = self.origin, self.scale
        #: The decrement when there was last real progress, and the number of steps since.
        self.least, self.idle = np.full(count, np.inf), np.zeros(count, dtype=int)

    @property
    def point(self) -> tuple[Array, Array, Array, Array]:
        return self.theta, self.value, self.score, self.information

    @property
    def noise(self) -> Array:
        """Gains below this cannot be told from rounding."""
        return 1e-8 + 1e-13 * np.abs(self.value)

    def keep(self, chosen: Mask) -> None:
        vars(self).update({name: _some(rows, chosen) for name, rows in vars(self).items()})

    def propose(self, max_step: Array) -> Step:
        curvature = np.sqrt(np.abs(self.information.diagonal(0, 1, 2)))
        # The old scale fades slowly: at an inflection the diagonal alone would allow a step of any length.
        self.scale = np.fmax(np.where(curvature > 0, curvature, np.abs(self.score)), self.scale / 2)
        return step_from(
            self.theta, self.score, self.information, self.scale, self.radius, self.low, self.high, max_step
        )

    def judge(self, step: Step, tolerance: float, max_step: Array) -> tuple[Mask, Mask]:
        """Which have converged, and which have stalled or are running away."""
        converged = step.concave & (step.decrement < tolerance)
        stuck = np.asarray((np.abs(self.theta - self.origin) > _RUNAWAY * max_step).any(axis=1))
        if not (little := step.gain < 30 * self.noise).any():
            self.idle[:], self.least = 0, step.decrement
            return converged, stuck
        if (last := step.concave & ~converged & (step.decrement < _GOOD_ENOUGH)).any():
            converged |= self._finish(step, last)
        slow = little & (step.decrement > self.least / 2)
        self.idle, self.least = np.where(slow, self.idle + 1, 0), np.where(slow, self.least, step.decrement)
        stalled = self.idle >= 5
        return converged | (stalled & step.concave & (step.decrement < _GOOD_ENOUGH)), stuck | stalled

    def _finish(self, step: Step, chosen: Mask) -> Mask:
        """Take those of the chosen steps that need no evaluating, which on a large table saves a pass in four.

        They are whole Newton steps, and in each coordinate a small part of the step before, which showed how fast the
        information changes.
        """
        move, curvature = step.to - self.theta, self.information.diagonal(0, 1, 2)
        part = np.abs(move / (self.theta - self.theta_before)).max(axis=1, where=move != 0, initial=0.0)
        change = np.abs(self.curvature_before / curvature - 1).max(axis=1, where=move != 0, initial=0.0)
        chosen &= (step.gain > 0.499 * step.decrement) & (part < 0.01) & (part * change < _UNCHANGED)
        if chosen.any():
            fall = np.einsum("bij,bj->bi", self.information, move)
            self.score = np.where(chosen[:, None] & np.isfinite(fall), self.score - fall, self.score)
            self.theta = np.where(chosen[:, None], step.to, self.theta)
            self.value = np.where(chosen, self.value + step.gain, self.value)
        return chosen

    def advance(self, step: Step, value: Array, score: Array, information: Array) -> None:
        """Take the steps that gain, and resize each trust region by how well the gain was predicted."""
        theta, score, information, noise = step.to, _arranged(score), _arranged(information), self.noise
        gain = np.where(_usable(theta, value, score, information, self.low, self.high), value - self.value, -np.inf)
        ratio = np.where((step.gain < noise) & (gain > -noise), 1.0, gain / np.maximum(step.gain, 0))
        if (ratio > 0.7).all():
            self.radius = np.fmax(self.radius, 3 * step.length)
        else:
            grown = np.fmax(self.radius, np.where(ratio > 0.7, 3, 1) * step.length)
            self.radius = np.where(ratio > 0.2, grown, step.length / np.where(ratio > -10, 3, 8))
            refused, theta = ~(ratio > 1e-4), theta.copy("K")
            for new, old in zip((theta, value, score, information), self.point, strict=True):
                new[refused] = old[refused]
        self.theta_before, self.curvature_before = self.theta, self.information.diagonal(0, 1, 2)
        self.theta, self.value, self.score, self.information = theta, value, score, information


def _arranged(rows: Array) -> Array:
    """The array with the problems side by side in memory, if they are many: NumPy is slow along a short axis."""
    return np.asfortranarray(rows) if is_crowded(*rows.shape[:2]) else rows


def _some(rows: NDArray[Any], chosen: Mask) -> NDArray[Any]:
    """The chosen problems, arranged as they were."""
    return rows[chosen] if rows.flags.c_contiguous else rows.T.compress(chosen, axis=-1).T


def _usable(theta: Array, value: Array, score: Array, information: Array, low: Array, high: Array) -> Mask:
    usable: Mask = np.isfinite(value + score.sum(axis=1) + information.sum(axis=(1, 2)))
    if not usable.all():  # derivatives may be infinite in a coordinate that its bound holds anyway
        free = ~blocked(theta, score, low, high)
        usable = np.isfinite(
            value + score.sum(axis=1, where=free) + information.sum(axis=(1, 2), where=free[:, None] & free[..., None])
        )
    return usable


def distinct(values: Array, count: int, apart: float = 1e-4) -> Index:
    """The positions of up to `count` of the largest finite values, skipping near repeats."""
    order = np.argsort(-values, kind="stable")
    order = order[np.isfinite(values[order])]
    ranked = values[order]
    return np.concatenate([order[:1], order[1:][ranked[1:] - ranked[:-1] < -apart]])[:count]
