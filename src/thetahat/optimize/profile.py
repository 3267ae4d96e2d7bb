"""Ends of profile-likelihood intervals, for any expressions, data sets and cut-offs in one batch.

The maximum of loglik - ½·k·(target - t)² lies exactly on the target's profile, whatever the stiffness k and the
anchor t, and the spring's pull k·(t - target) is the profile's slope there. So nothing is reparametrised, and each
solve gives a point and a slope for Newton's method on the signed root r = √(2·drop), which is nearly linear.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from thetahat.engine.assembly import assembler
from thetahat.engine.graph import Expr
from thetahat.engine.rows import NO_ROWS
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.maximise import best_of, maximise
from thetahat.optimize.objective import Objective
from thetahat.optimize.trust_region import OptimizeResult

_ROUNDS = 45
#: Solves that may fail before an end is given up. Each runs to its last iteration, so they are what takes the time.
_FAILURES = 6
_STIFFNESS = 30.0
_CLOSE = 2e-3


@dataclass(frozen=True)
class Targets:
    """Expressions in the coordinates, and which of them each problem follows."""

    exprs: Sequence[Expr]
    layout: Mapping[str, int]
    which: Index

    def value_grad_hess(self, theta: Array, problems: Index) -> tuple[Array, Array, Array]:
        """Each problem's target, its gradient and minus its Hessian."""
        count, size = theta.shape
        parts = np.empty(count), np.empty((count, size)), np.empty((count, size, size))
        for which in np.unique(self.which[problems]):
            at = np.flatnonzero(self.which[problems] == which)
            found = assembler(self.exprs[which], self.layout)(theta[at], NO_ROWS, np.zeros_like(at), size)
            for part, values in zip(parts, found, strict=True):
                part[at] = values
        return parts


@dataclass
class QuadraticPenalty:
    """An objective less ½·stiffness·(target - anchor)². Its `dataset_index` are positions in these arrays."""

    base: Objective
    base_index: Index
    targets: Targets
    stiffness: Array
    anchor: Array

    def __post_init__(self) -> None:
        self.low, self.high, self.max_step = self.base.low, self.base.high, self.base.max_step

    def value(self, theta: Array, dataset_index: Index) -> Array:
        with np.errstate(all="ignore"):
            stretch = self.targets.value_grad_hess(theta, dataset_index)[0] - self.anchor[dataset_index]
            return np.asarray(
                self.base.value(theta, self.base_index[dataset_index]) - self.stiffness[dataset_index] * stretch**2 / 2
            )

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        value, score, information = self.base.value_grad_hess(theta, self.base_index[dataset_index])
        target, slope, bend = self.targets.value_grad_hess(theta, dataset_index)
        with np.errstate(all="ignore"):
            stretch, stiffness = target - self.anchor[dataset_index], self.stiffness[dataset_index]
            pull = stiffness * stretch
            spring = stiffness[:, None, None] * slope[:, None] * slope[..., None] - pull[:, None, None] * bend
            return value - pull * stretch / 2, score - pull[:, None] * slope, information + spring

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> QuadraticPenalty | None:
        soft = self.base.smoothed(barrier_mu, theta, self.base_index[dataset_index])
        return None if soft is None else replace(self, base=soft)


@dataclass(frozen=True)
class ProfileLimits:
    """Where each profile reaches its cut-off: infinite if it never does, NaN if that could not be settled."""

    target: Array
    #: The point at the interval's end, or else the last one inside it, with the signed root and its slope there.
    theta: Array
    root: Array
    slope: Array
    #: How much a point on the way beat the supposed maximum, or 0.
    excess: Array

    def __getitem__(self, which: Index) -> ProfileLimits:
        return ProfileLimits(*(part[which] for part in vars(self).values()))

    def __setitem__(self, which: Index, other: ProfileLimits) -> None:
        for name, part in vars(self).items():
            part[which] = getattr(other, name)


def profile_limits(
    objective: Objective,
    targets: Targets,
    theta: Array,
    dataset_index: Index,
    root: Array,
    scale: Array,
    held: Mask | None = None,
    *,
    peak: Array | None = None,
    near: ProfileLimits | None = None,
) -> ProfileLimits:
    """Follow each problem's target from its maximum `theta` until the signed root of the deviance is `root`.

    `root` is negative for a lower end. `scale` is a rough standard error of the target. If `theta` is a little short
    of the maximum, `peak` is the maximum's value. `near` holds the ends for other cut-offs, which saves steps.
    """
    with np.errstate(all="ignore"):
        tracer = _Tracer(objective, targets, theta, dataset_index, root, scale, held, peak)
        if near is not None:
            tracer.recall(near)
        return tracer.run()


class _Point(NamedTuple):
    """Where each spring's climb ended, as a point of the profile."""

    reached: OptimizeResult
    #: The target's gradient and its distance; the drop in the objective, its root and that root's slope.
    gradient: Array
    distance: Array
    drop: Array
    root: Array
    slope: Array


class _Tracer:
    """Distances are measured from the estimate, in the direction of the wanted end."""

    def __init__(
        self,
        objective: Objective,
        targets: Targets,
        theta: Array,
        dataset_index: Index,
        root: Array,
        scale: Array,
        held: Mask | None,
        peak: Array | None,
    ) -> None:
        count = len(theta)
        self.objective, self.dataset_index, self.scale = objective, dataset_index, scale
        self.held = np.broadcast_to(held is not None and held, theta.shape)
        self.side, self.cutoff = np.where(root < 0, -1.0, 1.0), np.abs(root)
        self.tether = QuadraticPenalty(objective, dataset_index, targets, np.ones(count), np.zeros(count))
        value, _, information = objective.value_grad_hess(theta, dataset_index)
        self.peak = value if peak is None else peak
        self.estimate, slope, _ = targets.value_grad_hess(theta, np.arange(count))
        # The farthest point known to be inside, and the nearest known to be outside.
        self.origin, self.theta, self.inner = theta, theta.copy(), np.zeros(count)
        self.inner_root = np.sqrt(2 * np.maximum(self.peak - value, 0))
        self.outer, self.outer_root, self.outer_theta = np.full(count, np.inf), np.full(count, np.inf), theta.copy()
        spring = slope[:, None] * slope[..., None] / scale[:, None, None] ** 2
        self.tangent = self._tangent(theta, information + spring, slope, np.arange(count))
        self.wanted, self.slope = self.cutoff * scale, 1 / scale
        self.end, self.excess = np.where(root == 0, 0.0, np.nan), np.zeros(count)
        self.failures, self.pressed = np.zeros(count, dtype=int), np.zeros(count, dtype=bool)

    def recall(self, near: ProfileLimits) -> None:
        """Take points of the same profiles as known."""
        distance = self.side * (
            self.tether.targets.value_grad_hess(near.theta, np.arange(len(self.end)))[0] - self.estimate
        )
        root = self.side * near.root
        useful = np.isfinite(near.target) & (distance > 0) & (root > 0) & (near.slope > 0)
        wanted = np.clip(distance + (self.cutoff - root) / near.slope, distance / 4, 4 * distance)
        chord = (near.theta - self.theta) / distance[:, None]
        self.wanted[useful], self.slope[useful] = wanted[useful], near.slope[useful]
        self.tangent[useful] = chord[useful]
        at = useful & (root <= self.cutoff)
        self.theta[at], self.inner[at], self.inner_root[at] = near.theta[at], distance[at], root[at]
        at = useful & (root > self.cutoff)
        self.outer_theta[at], self.outer[at], self.outer_root[at] = near.theta[at], distance[at], root[at]

    def _tangent(self, theta: Array, information: Array, slope: Array, at: Index) -> Array:
        """How the coordinates move per unit of distance."""
        pushed = slope * self.side[at, None]
        free = (
            ~self.held[at]
            & ((theta > self.objective.low) | (pushed > 0))
            & ((theta < self.objective.high) | (pushed < 0))
        )
        direction = (DenseCurvature(information, free).inverse() @ pushed[..., None])[..., 0]
        tangent: Array = direction / (direction * pushed).sum(axis=1, keepdims=True)
        return np.nan_to_num(tangent, posinf=0.0, neginf=0.0)

    def run(self) -> ProfileLimits:
        for _ in range(_ROUNDS):
            if not len(live := np.flatnonzero(np.isnan(self.end) & (self.failures < _FAILURES))):
                break
            self._advance(live)
            strained = (self.inner[live] > 3 * self.scale[live]) | (self.failures[live] > 0)
            self._open_at_poles(live[strained & ~np.isinf(self.end[live])])
        return ProfileLimits(
            self.estimate + self.side * self.end, self.theta, self.side * self.inner_root, self.slope, self.excess
        )

    def _open_at_poles(self, at: Index) -> None:
        """Look past the last point inside: the target may be infinite there, as a quantile is if some never fail."""
        if not len(at):
            return
        steps = np.array([1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 0.1])[:, None, None]
        onward = steps * (self.theta[at] - self.origin[at])
        ahead = np.array([0.3, 1, 3, 10])[:, None, None] * self.scale[at, None] * self.tangent[at]
        points = self.theta[at] + np.concatenate([onward, ahead])
        points = np.clip(points, self.objective.low, self.objective.high).reshape(-1, self.theta.shape[1])
        owners = np.tile(at, len(onward) + len(ahead))
        if (pole := self.side[owners] * self.tether.targets.value_grad_hess(points, owners)[0] == np.inf).any():
            owners = owners[pole]
            drop = self.peak[owners] - self.objective.value(points[pole], self.dataset_index[owners])
            self.end[owners[2 * drop <= self.cutoff[owners] ** 2]] = np.inf

    def _climb(self, at: Index) -> _Point:
        """Anchor each spring so that it comes to rest near the wanted distance."""
        inner, wanted, cutoff, side = self.inner[at], self.wanted[at], self.cutoff[at], self.side[at]
        stiffness = _STIFFNESS * np.maximum(self.slope[at], 1 / wanted) ** 2
        self.tether.stiffness[at] = stiffness
        self.tether.anchor[at] = self.estimate[at] + side * (wanted + cutoff * self.slope[at] / stiffness)
        shares = np.array([1, 0.5, 0.2, 0])[:, None, None]
        ahead = self.theta[at] + shares * (wanted - inner)[:, None] * self.tangent[at]
        across = (wanted - inner) / (self.outer[at] - inner)
        between = self.theta[at] + across[:, None] * (self.outer_theta[at] - self.theta[at])
        start, _ = best_of(self.tether, np.concatenate([ahead, [between]]), at)
        reached = maximise(self.tether, start, at, held=self.held[at], iterations=60, tolerance=1e-9)

        target, gradient, _ = self.tether.targets.value_grad_hess(reached.theta, at)
        stretch = side * (self.tether.anchor[at] - target)
        drop = self.peak[at] - reached.value - stiffness * stretch**2 / 2
        root, distance = np.sqrt(2 * np.maximum(drop, 0)), side * (target - self.estimate[at])
        slope = np.where(root > 1e-3, np.maximum(stiffness * stretch, 0) / root, 0.0)
        return _Point(reached, gradient, distance, drop, root, slope)

    def _narrow(self, at: Index, point: _Point, inside: Mask, outside: Mask) -> None:
        """Move the two ends of the brackets."""
        there, theta = at[inside], point.reached.theta[inside]
        self.theta[there], self.inner[there], self.inner_root[there] = theta, point.distance[inside], point.root[inside]
        self.tangent[there] = self._tangent(theta, point.reached.information[inside], point.gradient[inside], there)
        beyond = at[outside]
        self.outer[beyond], self.outer_root[beyond] = point.distance[outside], point.root[outside]
        self.outer_theta[beyond] = point.reached.theta[outside]

    def _following(self, at: Index, newton: Array, slope: Array) -> Array:
        """The next distance to try: Newton's if it is in the bracket, else the secant's, or a limited step outward."""
        low, high = self.inner[at], self.outer[at]
        share = (self.cutoff[at] - self.inner_root[at]) / (self.outer_root[at] - self.inner_root[at])
        secant, farthest = low + (high - low) * np.clip(share, 0.1, 0.9), 4 * np.maximum(low, self.wanted[at])
        expanding = np.where((newton > low) & (slope > 0), np.minimum(newton, farthest), farthest)
        return np.where(np.isinf(high), expanding, np.where((low < newton) & (newton < high), newton, secant))

    def _advance(self, at: Index) -> None:
        """Find one more point of each profile, and settle the ends that it shows."""
        inner, wanted, cutoff, side = self.inner[at], self.wanted[at], self.cutoff[at], self.side[at]
        point = self._climb(at)
        reached, _, distance, drop, root, slope = point
        newton, rise = distance + (cutoff - root) / slope, root - self.inner_root[at]
        self.excess[at] = np.fmax(self.excess[at], np.where(np.isfinite(drop), -drop, 0.0))

        # A point above the cut-off proves that the interval reaches it; one below, only if it is a maximum.
        # A climb that is running into an infinite likelihood proves nothing.
        inside = (root <= cutoff) & (distance > inner) & (reached.converged | (drop > -1))
        outside = (root > cutoff) & reached.converged
        least_move = np.where(self.pressed[at], 1e-5, 1e-7) * (wanted - inner)
        stuck = reached.converged & ~outside & (distance - inner <= least_move)
        self._narrow(at, point, inside, outside)

        low, high, following = self.inner[at], self.outer[at], self._following(at, newton, slope)
        trusted = reached.converged & (inside | outside)
        self.wanted[at] = np.where(
            trusted, following, np.where(inside, np.minimum(2 * low, following), (low + wanted) / 2)
        )
        self.slope[at] = np.where(trusted & np.isfinite(slope), slope, self.slope[at])

        arrived = reached.converged & (np.abs(root - cutoff) < _CLOSE) & (np.abs(newton - distance) < 0.01 * distance)
        level = (
            inside
            & np.isinf(high)
            & (distance > 300 * self.scale[at])
            & (distance > 1.5 * inner)
            & (30 * np.abs(rise) < np.minimum(cutoff - root, 0.1))
        )
        # From an edge the likelihood falls at once, perhaps more steeply than the spring pulls: pull harder first.
        again = stuck & ~self.pressed[at] & (inner == 0)
        self.wanted[at[again]], self.slope[at[again]], self.pressed[at[again]] = wanted[again] / 100, 0.0, True
        stuck &= ~again
        # The profile jumps across the cut-off. Coming from a far estimate, the end's own size sets the precision.
        cliff = high - low < 1e-7 * np.clip(np.abs(self.estimate[at] + side * low), 1e-6 * high, high)
        self.failures[at] += ~reached.converged * np.where(drop < -1, 3, 1)
        self.theta[at[arrived]], self.inner_root[at[arrived]] = reached.theta[arrived], root[arrived]
        self.end[at] = np.select([arrived, stuck | (cliff & np.isfinite(high)), level], [newton, low, np.inf], np.nan)
