"""Profiles of several expressions on several data sets, traced together to any cut-offs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr, unknowns
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Solution
from thetahat.estimate.search import generic_points
from thetahat.likelihood.base import Criterion
from thetahat.likelihood.transformed import Problem
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import invert
from thetahat.optimize.profile import Ends, Targets, profile_ends
from thetahat.optimize.trust_region import ascend, first_set


@dataclass(frozen=True)
class Peaks:
    """Maxima of one problem: row b of `theta` belongs to the data set `sets[b]` of `rows`."""

    problem: Problem
    rows: Rows
    objective: Criterion
    theta: Array
    sets: Index

    @staticmethod
    def of(solution: Solution) -> Peaks:
        """A single fit as a batch."""
        return Peaks(solution.problem, solution.problem.rows, solution.objective, solution.theta[None], first_set(1))

    @cached_property
    def expansion(self) -> tuple[Array, Array, Array]:
        """The value, score and information at each maximum."""
        return self.objective.expand(self.theta, self.sets)

    def inside(self, theta: Array) -> Mask:
        """The coordinates that no bound holds."""
        return (theta > self.objective.low) & (theta < self.objective.high)


class Profiles:
    """One profile for each peak, expression and end, in that order. A path is a position in that list.

    An expression of the form exp(x) is traced as x, whose profile is tamer. `scales` (peaks × expressions) are rough
    standard errors on that scale, `start` replaces the peaks as the place to set out from.
    """

    def __init__(
        self, peaks: Peaks, exprs: Sequence[Expr], scales: Array | None = None, start: Array | None = None
    ) -> None:
        self.peaks, self.shape = peaks, (len(peaks.theta), len(exprs), 2)
        self.exprs, self.logged = targets_of(peaks.problem, exprs)
        #: Each path's peak, its expression, and -1 for a lower end or 1 for an upper one.
        self.owner, self.which, upper = np.indices(self.shape).reshape(3, -1)
        self.side: Array = 2.0 * upper - 1
        self._start = peaks.theta if start is None else start
        if scales is None:
            gradients = np.stack([peaks.problem.jacobian(expr, self._start)[:, 0] for expr in self.exprs], axis=1)
            covariance = invert(peaks.objective.expand(self._start, peaks.sets)[2], peaks.inside(self._start))
            with np.errstate(all="ignore"):
                scales = np.sqrt(((gradients @ covariance) * gradients).sum(axis=2))
        self.scale = np.where((scales > 0) & np.isfinite(scales), scales, 1.0)[self.owner, self.which]
        count = len(self.owner)
        #: The paths that stopped before their cut-off without being open, or whose end is unknown.
        self.short = np.zeros(count, dtype=bool)
        self.ends = Ends(np.full(count, np.nan), self._start[self.owner], *np.zeros((3, count)))

    def targets(self, paths: Index) -> Targets:
        """The expressions that the given paths follow."""
        return Targets(self.exprs, self.peaks.problem.coordinates.layout, self.which[paths])

    def trace(self, paths: Index, roots: Array) -> None:
        """Move the ends of some paths to where the signed root is `roots`."""
        if not len(paths):
            return
        peaks, owner, before = self.peaks, self.owner[paths], self.ends[paths]
        self.ends[paths] = profile_ends(
            peaks.objective,
            self.targets(paths),
            self._start[owner],
            peaks.sets[owner],
            roots,
            self.scale[paths],
            peak=peaks.expansion[0][owner],
            near=before,
        )
        self.ends.excess[paths] = np.maximum(self.ends.excess[paths], before.excess)
        reached = np.abs(self.ends.root[paths]) > np.abs(roots) - 0.05
        self.short[paths] = np.isnan(self.ends.target[paths]) | ~(reached | np.isinf(self.ends.target[paths]))

    def values(self) -> Array:
        """The ends, shape (peaks, expressions, 2)."""
        with np.errstate(over="ignore"):
            return np.where(self.logged[self.which], np.exp(self.ends.target), self.ends.target).reshape(self.shape)


def involved(peaks: Peaks, expr: Expr) -> Mask:
    """The coordinates in an expression."""
    coordinates = peaks.problem.coordinates
    found = np.zeros(coordinates.size, dtype=bool)
    for leaf in unknowns([expr]):
        if leaf.name in coordinates.layout and leaf.args and not leaf.by_row:
            found[coordinates.layout[leaf.name] + int(leaf.args[0].number)] = True
        else:
            found[coordinates.positions(set(names_in(leaf)) & coordinates.layout.keys())] = True
    return found


def targets_of(problem: Problem, exprs: Sequence[Expr]) -> tuple[list[Expr], Mask]:
    """The expressions in the coordinates, and which of them were replaced by their logarithm."""
    internal = [problem.coordinates.internal(expr) for expr in exprs]
    logged = np.array([expr.op is ops.exp for expr in internal], dtype=bool)
    return [expr.args[0] if expr.op is ops.exp else expr for expr in internal], logged


def profiles_of(solution: Solution, exprs: Sequence[Expr]) -> Profiles:
    """The profiles of a single fit, which may be on a bound, at a limit or on a ridge."""
    if (start := _foothold(solution)) is not None:
        return Profiles(Peaks.of(solution), exprs, start=start)
    return Profiles(Peaks.of(solution), exprs, rough_scales(solution, targets_of(solution.problem, exprs)[0])[None])


def _foothold(solution: Solution) -> Array | None:
    """Where parameters have run off very far, a point almost as good at which rounding still allows a step."""
    lone_logarithm = len(solution.limits) == 1 and solution.problem.coordinates.logged[list(solution.limits)].all()
    if not solution.limits or lone_logarithm or solution.has("separation"):
        return None
    starts = generic_points(solution.problem, np.random.default_rng(0))
    for tolerance in (1e-2, 1e-3, 1e-4):
        reached = ascend(solution.objective, starts, iterations=150, tolerance=tolerance)
        starts = reached.theta[[reached.value.argmax()]]
        if reached.value.max() > solution.value - 0.2:
            return starts
    return None


def rough_scales(solution: Solution, targets: Sequence[Expr]) -> Array:
    """A first step for each target's profile: its standard error, or a stand-in where that is none or vast."""
    problem, theta = solution.problem, solution.theta
    gradients = np.nan_to_num(np.array([problem.jacobian(target, theta[None])[0, 0] for target in targets]))
    covariance = solution.covariance
    size = np.where(problem.coordinates.logged, 1.0, np.inf)
    if solution.doubtful.any() or solution.ridges.size:
        outer = solution.objective.outer(theta[None], first_set(1))[0]
        covariance = covariance + invert(outer, solution.free)
        lost = solution.doubtful | (solution.ridges != 0).any(axis=1)
        size = np.where(lost & np.isinf(size), np.where(theta == 0, solution.unit, np.abs(theta) / 4), size)
    with np.errstate(all="ignore"):
        errors = np.sqrt(((gradients @ covariance) * gradients).sum(axis=1))
        most = np.where(gradients != 0, np.abs(gradients) * size, 0.0).sum(axis=1)
    scales = np.where(errors > 0, np.minimum(errors, most), most)
    return np.where((scales > 0) & np.isfinite(scales), scales, 1.0)
