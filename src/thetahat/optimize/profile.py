"""Ends of profile-likelihood intervals, for any expressions, data sets and cut-offs in one batch.

The maximum of the quadratic penalty loglik - ½·rho·(target - centre)² lies exactly on the target's profile, whatever
rho and the centre, and its Lagrange multiplier rho·(target - centre) is the profile's slope there. So nothing is
reparametrised, and each solve gives a point and a slope for a bracketed Newton's method on the signed root
r = √(2·drop), which is nearly linear. Distances are measured from the estimate, toward the wanted end.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import Symmetric, plus_outer
from thetahat.numerics.bordered_curvature import curvature_of
from thetahat.optimize.constrained import QuadraticPenalty, Targets
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective, best_of, compact_derivatives
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.subproblem import blocked
from thetahat.work import progress

_MOST_ROUNDS = 45
#: Solves that may fail before an end is given up. Each runs to its last iteration, so they are what takes the time.
_MOST_FAILURES = 6
#: A solve whose supremum lies at a limit of the model never converges. With this little to gain, it has the value.
_NEGLIGIBLE_DECREMENT = 1e-3
#: A failed solve that beats the maximum by this much is heading for an infinite likelihood, and counts as three.
_UNBOUNDED_EXCESS = 1.0
#: rho over the profile's own curvature: enough to land near the wanted distance, and still well conditioned.
_RELATIVE_RHO = 30.0
#: A trial goes at most this many times as far as the last.
_MOST_GROWTH = 4
#: Newton's step may cross this share of a bracket. Longer ones can swing between its ends, which then stay apart.
_LONGEST_NEWTON = 0.8
#: The relative width of a bracket at which its outer end is checked.
_NARROW_BRACKET = 0.02
#: Below this signed root, the slope of the root is 0 over 0.
_LEAST_ROOT = 1e-3
#: An end is reached if the root is this near the cut-off, and Newton's correction is below this share of the distance.
_ROOT_TOLERANCE = 2e-3
_DISTANCE_TOLERANCE = 0.01
#: The target is on a bound if it makes less than this share of the wanted move. The second holds for a shorter retry.
_LEAST_MOVE = 1e-7
_LEAST_RETRY_MOVE = 1e-5
#: A bracket whose relative width is below this holds a jump.
_JUMP_WIDTH = 1e-7
#: A profile is flat if, this many standard errors out, a trial this many times as far as the last
_FLAT_DISTANCE = 300
_FLAT_GROWTH = 1.5
#: changes the root so little that this many such trials would neither reach the cut-off nor add `_FLAT_RISE`.
_FLAT_TRIALS = 30
_FLAT_RISE = 0.1
#: A profile that cannot be followed further is open if, over this last share of its distance, the root gained less
#: than this share of its size: a fifth of what a parabola gains.
_LAST_STRETCH = 0.25
_LEVEL_GAIN = 0.05
#: This many standard errors out, one failed solve shows that a profile cannot be followed further.
_LEVEL_DISTANCE = 30
#: Past this many standard errors the profile is far from quadratic, and the target may have a pole ahead.
_POLE_DISTANCE = 3


class ProfileOutcome(IntEnum):
    """How the search for one end stands. One that is still SEARCHING when the effort is spent has no answer."""

    SEARCHING = 0
    #: The profile crosses the cut-off.
    REACHED = 1
    #: The profile is above the cut-off, and a bound, an edge or a sheer drop lets the target go no farther.
    AT_BOUND = 2
    #: The bracket has closed with no point near the cut-off, so the profile jumps across it.
    JUMP = 3
    #: The profile stays above the cut-off until the target is infinite.
    OPEN = 4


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
    maximum: Array | None = None,
    near: ProfileLimits | None = None,
) -> ProfileLimits:
    """Follow each problem's target from its maximum `theta` until the signed root of the deviance is `root`.

    `root` is negative for a lower end. `scale` is a rough standard error of the target. If `theta` is a little short
    of the maximum, `maximum` is the value there. `near` holds the ends for other cut-offs, which saves steps.
    """
    with np.errstate(all="ignore"):
        solver = ProfileSolver(objective, targets, theta, dataset_index, root, scale, held, maximum)
        if near is not None:
            solver.warm_start(near)
        return solver.run()


class _ProfilePoint(NamedTuple):
    """A point of each profile: the penalised maximum, and the target's gradient and distance there."""

    solve: OptimizeResult
    gradient: Array
    distance: Array
    #: The objective's drop from its maximum, the root √(2·drop), and that root's slope in the distance.
    drop: Array
    root: Array
    slope: Array
    #: Newton's estimate of the distance at which the root is the cut-off.
    newton: Array

    @property
    def is_on_profile(self) -> Mask:
        """Whether the solve reached its maximum, or as good as reached its supremum."""
        return self.solve.converged | (self.solve.decrement < _NEGLIGIBLE_DECREMENT)


@dataclass
class _BracketEnd:
    """One side of the bracket around each wanted end."""

    theta: Array
    distance: Array
    root: Array

    def move(self, at: Index | Mask, theta: Array, distance: Array, root: Array) -> None:
        self.theta[at], self.distance[at], self.root[at] = theta, distance, root


def _has_reached(trial: _ProfilePoint, cutoff: Array) -> Mask:
    near_cutoff = np.abs(trial.root - cutoff) < _ROOT_TOLERANCE
    small_correction = np.abs(trial.newton - trial.distance) < _DISTANCE_TOLERANCE * trial.distance
    return trial.is_on_profile & near_cutoff & small_correction


def _has_not_moved(trial: _ProfilePoint, inner: Array, wanted: Array, retried: Mask) -> Mask:
    least_move = np.where(retried, _LEAST_RETRY_MOVE, _LEAST_MOVE) * (wanted - inner)
    return trial.solve.converged & (trial.distance - inner <= least_move)


def _is_flat(trial: _ProfilePoint, inner: Array, inner_root: Array, cutoff: Array, scale: Array) -> Mask:
    far = (trial.distance > _FLAT_DISTANCE * scale) & (trial.distance > _FLAT_GROWTH * inner)
    return far & (_FLAT_TRIALS * np.abs(trial.root - inner_root) < np.minimum(cutoff - trial.root, _FLAT_RISE))


def has_levelled(distances: Array, roots: Array, cutoff: float) -> bool:
    """Whether the trials of one profile show its root levelling off below the cut-off.

    A solve that failed overstates the root, so each is capped by the farther ones, and any in the outer half may do.
    """
    inside = np.flatnonzero((roots <= cutoff) & (distances > 0))
    order = inside[np.argsort(distances[inside])]
    distances = np.append(0, distances[order])
    roots = np.append(0, np.minimum.accumulate(roots[order][::-1])[::-1])
    gains = roots - np.interp((1 - _LAST_STRETCH) * distances, distances, roots)
    return bool(((gains < _LEVEL_GAIN * roots) & (distances > distances[-1] / 2)).any())


def is_jump(inner: Array, outer: Array, target: Array) -> Mask:
    """Whether a bracket has closed, relative to its distance, or to the target's value there if that is smaller."""
    size: Array = np.clip(np.abs(target), 1e-6 * outer, outer)
    return np.isfinite(outer) & (outer - inner < _JUMP_WIDTH * size)


class ProfileSolver:
    """The search behind `profile_limits`. Its arrays have a row for each end, and `at` holds positions in them."""

    def __init__(
        self,
        objective: Objective,
        targets: Targets,
        theta: Array,
        dataset_index: Index,
        root: Array,
        scale: Array,
        held: Mask | None = None,
        maximum: Array | None = None,
    ) -> None:
        count = len(theta)
        self.objective = objective
        self.targets = targets
        self.theta_hat = theta
        self.dataset_index = dataset_index
        self.scale = scale
        self.held = np.broadcast_to(False if held is None else held, theta.shape)
        self.side = np.where(root < 0, -1.0, 1.0)
        self.cutoff = np.abs(root)
        self.penalised = QuadraticPenalty(objective, dataset_index, targets, np.ones(count), np.zeros(count))
        value, _, information = compact_derivatives(objective, theta, dataset_index)
        self.maximum = value if maximum is None else maximum
        self.estimate, gradient = targets.value_grad(theta, np.arange(count))
        #: The farthest point known to be inside the interval, and the nearest known to be outside it.
        self.inner = _BracketEnd(theta.copy(), np.zeros(count), np.sqrt(2 * np.maximum(self.maximum - value, 0)))
        self.outer = _BracketEnd(theta.copy(), np.full(count, np.inf), np.full(count, np.inf))
        self.tangent = self._tangent(np.arange(count), theta, plus_outer(information, gradient, 1 / scale**2), gradient)
        #: The distance of the next trial, and the slope that the root is expected to have there.
        self.wanted = self.cutoff * scale
        self.slope = 1 / scale
        self.outcome = np.where(root == 0, ProfileOutcome.REACHED, ProfileOutcome.SEARCHING)
        #: The distance of each end that has been settled.
        self.end = np.where(root == 0, 0.0, np.nan)
        self.excess = np.zeros(count)
        self.failures = np.zeros(count, dtype=int)
        self.retried = np.zeros(count, dtype=bool)
        #: Whether the outer end of a narrow bracket has been tried again from the inner one.
        self.rechecked = np.zeros(count, dtype=bool)

    def warm_start(self, near: ProfileLimits) -> None:
        """Take the ends of the same profiles at other cut-offs as known points."""
        target = self.targets.value_grad(near.theta, np.arange(len(self.end)))[0]
        distance = self.side * (target - self.estimate)
        root = self.side * near.root
        useful = np.isfinite(near.target) & (distance > 0) & (root > 0) & (near.slope > 0)
        newton = distance + (self.cutoff - root) / near.slope
        self.wanted[useful] = np.clip(newton, distance / _MOST_GROWTH, _MOST_GROWTH * distance)[useful]
        self.slope[useful] = near.slope[useful]
        self.tangent[useful] = ((near.theta - self.inner.theta) / distance[:, None])[useful]
        for end, at in ((self.inner, useful & (root <= self.cutoff)), (self.outer, useful & (root > self.cutoff))):
            end.move(at, near.theta[at], distance[at], root[at])

    def run(self) -> ProfileLimits:
        distances, roots = np.full((2, len(self.end), _MOST_ROUNDS), np.nan)
        live = self._searching()
        with progress("Profiling", len(live)) as advance:
            for turn in range(_MOST_ROUNDS):
                if not len(live):
                    break
                trial = self._solve(live)
                distances[live, turn], roots[live, turn] = trial.distance, trial.root
                self._advance(live, trial)
                irregular = (self.inner.distance[live] > _POLE_DISTANCE * self.scale[live]) | (self.failures[live] > 0)
                self._open_at_poles(live[irregular & ~np.isinf(self.end[live])])
                is_far = self.inner.distance[live] > _LEVEL_DISTANCE * self.scale[live]
                self._open_if_levelled(live[is_far & (self.failures[live] > 0)], distances, roots)
                before, live = len(live), self._searching()
                advance(before - len(live))
        self._open_if_levelled(np.arange(len(self.end)), distances, roots)
        target = self.estimate + self.side * self.end
        return ProfileLimits(target, self.inner.theta, self.side * self.inner.root, self.slope, self.excess)

    def _open_if_levelled(self, at: Index, distances: Array, roots: Array) -> None:
        """Toward a limit of the model the other coordinates run off ever faster, until the solves cannot keep up."""
        lost = at[(self.outcome[at] == ProfileOutcome.SEARCHING) & np.isinf(self.outer.distance[at])]
        level = [has_levelled(distances[end], roots[end], self.cutoff[end]) for end in lost]
        self._settle(lost[np.array(level, dtype=bool)], ProfileOutcome.OPEN, np.inf)

    def _searching(self) -> Index:
        return np.flatnonzero((self.outcome == ProfileOutcome.SEARCHING) & (self.failures < _MOST_FAILURES))

    def _advance(self, at: Index, trial: _ProfilePoint) -> None:
        """Take one more point of each profile, and settle the ends that it shows."""
        converged, cutoff = trial.is_on_profile, self.cutoff[at]
        inner, inner_root, wanted = self.inner.distance[at], self.inner.root[at], self.wanted[at]
        self.excess[at] = np.fmax(self.excess[at], np.where(np.isfinite(trial.drop), -trial.drop, 0.0))
        self.failures[at] += np.where(converged, 0, np.where(trial.drop < -_UNBOUNDED_EXCESS, 3, 1))

        # Any point above the cut-off proves that the interval reaches it; one below proves the opposite only if it is
        # a maximum. A solve that is heading for an infinite likelihood proves nothing.
        inside = (trial.root <= cutoff) & (trial.distance > inner) & (converged | (trial.drop > -_UNBOUNDED_EXCESS))
        outside = (trial.root > cutoff) & converged
        self._narrow_bracket(at, trial, inside, outside)
        self._choose_next_trial(at, trial, inside, outside)

        # Where several outcomes apply, the last of these holds.
        low, high = self.inner.distance[at], self.outer.distance[at]
        flat = inside & np.isinf(high) & _is_flat(trial, inner, inner_root, cutoff, self.scale[at])
        self._settle(at[flat], ProfileOutcome.OPEN, np.inf)
        jump = is_jump(low, high, self.estimate[at] + self.side[at] * low)
        self._settle(at[jump], ProfileOutcome.JUMP, low[jump])
        unmoved = ~outside & _has_not_moved(trial, inner, wanted, self.retried[at])
        if unmoved.any():
            self._retry_or_stop_at_bound(at[unmoved], inner[unmoved], wanted[unmoved])
        reached = _has_reached(trial, cutoff)
        self._settle(at[reached], ProfileOutcome.REACHED, trial.newton[reached])
        self.inner.theta[at[reached]] = trial.solve.theta[reached]
        self.inner.root[at[reached]] = trial.root[reached]

    def _settle(self, at: Index, outcome: ProfileOutcome, distance: Array | float) -> None:
        if len(at):
            self.outcome[at] = outcome
            self.end[at] = distance

    def _solve(self, at: Index) -> _ProfilePoint:
        """Maximise a penalised objective whose maximum should lie near the wanted distance."""
        wanted, cutoff, side = self.wanted[at], self.cutoff[at], self.side[at]
        rho = _RELATIVE_RHO * np.maximum(self.slope[at], 1 / wanted) ** 2
        # The maximum falls short of the centre by the multiplier over rho, and the multiplier is root × slope.
        centre = self.estimate[at] + side * (wanted + cutoff * self.slope[at] / rho)
        self.penalised.rho[at] = rho
        self.penalised.centre[at] = centre
        start, _ = best_of(self.penalised, self._predictions(at), at)
        solve = maximise(self.penalised, start, at, held=self.held[at], iterations=60, tolerance=1e-9)

        target, gradient = self.targets.value_grad(solve.theta, at)
        shortfall = side * (centre - target)
        distance = side * (target - self.estimate[at])
        drop = self.maximum[at] - solve.value - rho * shortfall**2 / 2
        root = np.sqrt(2 * np.maximum(drop, 0))
        slope = np.where(root > _LEAST_ROOT, np.maximum(rho * shortfall, 0) / root, 0.0)
        return _ProfilePoint(solve, gradient, distance, drop, root, slope, distance + (cutoff - root) / slope)

    def _predictions(self, at: Index) -> Array:
        """Starts for the next solve: along the tangent at the inner point, and on the chord across the bracket."""
        theta, inner = self.inner.theta[at], self.inner.distance[at]
        step = self.wanted[at] - inner
        along_tangent = theta + np.array([1, 0.5, 0.2, 0])[:, None, None] * step[:, None] * self.tangent[at]
        share = step / (self.outer.distance[at] - inner)
        on_chord = theta + share[:, None] * (self.outer.theta[at] - theta)
        return np.concatenate([along_tangent, [on_chord]])

    def _tangent(self, at: Index, theta: Array, information: Symmetric, gradient: Array) -> Array:
        """How the coordinates move along the profile, per unit of distance."""
        outward = gradient * self.side[at, None]
        free = ~self.held[at] & ~blocked(theta, outward, self.objective.low, self.objective.high)
        direction = curvature_of(information, free).solve(outward)
        tangent: Array = direction / (direction * outward).sum(axis=1, keepdims=True)
        return np.nan_to_num(tangent, posinf=0.0, neginf=0.0)

    def _narrow_bracket(self, at: Index, trial: _ProfilePoint, inside: Mask, outside: Mask) -> None:
        theta, information = trial.solve.theta, trial.solve.compact_information
        self.inner.move(at[inside], theta[inside], trial.distance[inside], trial.root[inside])
        self.outer.move(at[outside], theta[outside], trial.distance[outside], trial.root[outside])
        refuted = at[inside & (trial.distance >= self.outer.distance[at])]
        self.outer.distance[refuted] = self.outer.root[refuted] = np.inf
        self.tangent[at[inside]] = self._tangent(at[inside], theta[inside], information[inside], trial.gradient[inside])

    def _choose_next_trial(self, at: Index, trial: _ProfilePoint, inside: Mask, outside: Mask) -> None:
        """Newton's distance if it is in the bracket, else the secant's, or a limited step outward if there is none."""
        low, high, wanted, newton = self.inner.distance[at], self.outer.distance[at], self.wanted[at], trial.newton
        share = (self.cutoff[at] - self.inner.root[at]) / (self.outer.root[at] - self.inner.root[at])
        secant = low + (high - low) * np.clip(share, 0.1, 0.9)
        is_short = np.abs(newton - trial.distance) < _LONGEST_NEWTON * (high - low)
        bracketed = np.where((low < newton) & (newton < high) & is_short, newton, secant)
        farthest = _MOST_GROWTH * np.maximum(low, wanted)
        outward = np.where((newton > low) & (trial.slope > 0), np.minimum(newton, farthest), farthest)
        following = np.where(np.isinf(high), outward, bracketed)
        # The outer end may be a lesser local maximum, if the inner one is close to it and points beyond it.
        recheck = inside & (newton > high) & (high - low < _NARROW_BRACKET * high) & ~self.rechecked[at]
        following[recheck] = (high + (high - low) / 2)[recheck]
        self.rechecked[at[recheck]] = True
        # After a solve that failed or showed nothing, at most double the distance, or halve the step.
        cautious = np.where(inside, np.minimum(2 * low, following), (low + wanted) / 2)
        trusted = trial.is_on_profile & (inside | outside)
        self.wanted[at] = np.where(trusted, following, cautious)
        self.slope[at] = np.where(trusted & np.isfinite(trial.slope), trial.slope, self.slope[at])

    def _retry_or_stop_at_bound(self, at: Index, inner: Array, wanted: Array) -> None:
        """For targets that the penalty did not move from the distance `inner` toward `wanted`.

        From an estimate on an edge or a kink the likelihood falls at once, perhaps too steeply for that penalty. So
        such a target gets one more trial, much nearer and therefore with a much larger rho.
        """
        retry = ~self.retried[at] & (inner == 0)
        self.wanted[at[retry]] = wanted[retry] / 100
        self.slope[at[retry]] = 0.0
        self.retried[at[retry]] = True
        self._settle(at[~retry], ProfileOutcome.AT_BOUND, self.inner.distance[at[~retry]])

    def _open_at_poles(self, at: Index) -> None:
        """Look past the last point inside: the target may be infinite there, as a quantile is if some never fail."""
        if not len(at):
            return
        theta = self.inner.theta[at]
        along_chord = np.array([1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 0.1])[:, None, None] * (theta - self.theta_hat[at])
        along_tangent = np.array([0.3, 1, 3, 10])[:, None, None] * self.scale[at, None] * self.tangent[at]
        points = np.clip(theta + np.concatenate([along_chord, along_tangent]), self.objective.low, self.objective.high)
        owners = np.tile(at, len(points))
        points = points.reshape(len(owners), -1)
        pole = self.side[owners] * self.targets.value_grad(points, owners)[0] == np.inf
        if pole.any():
            owners = owners[pole]
            drop = self.maximum[owners] - self.objective.value(points[pole], self.dataset_index[owners])
            self._settle(owners[2 * drop <= self.cutoff[owners] ** 2], ProfileOutcome.OPEN, np.inf)
