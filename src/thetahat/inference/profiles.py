"""Profiles of several expressions on several data sets, traced together to any cut-offs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr, unknowns
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.search import plausible_points
from thetahat.estimate.status import Status
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import require_dense, restricted
from thetahat.numerics.bordered_curvature import curvature_of
from thetahat.optimize.constrained import Targets
from thetahat.optimize.profile import ProfileLimits, profile_limits
from thetahat.optimize.trust_region import trust_region_newton

#: A profile whose signed root ends this far from the cut-off was stopped by something else, such as a bound.
SHORT_OF_CUTOFF = 0.05


def beats_maximum(excess: float, maximum: float) -> bool:
    """Whether a point is higher than a supposed maximum by more than the solvers' tolerance and rounding explain."""
    return excess > 1e-3 + 1e-9 * abs(maximum)


class Profiles:
    """One profile for each member, expression and end, in that order. A path is a position in that list.

    An expression exp(x) is traced as x, and -exp(x) as -x, whose profiles are tamer. `scales` (members × expressions)
    are rough standard errors on that scale, `start` replaces the maxima as the first points.
    """

    def __init__(
        self, estimates: Estimates, exprs: Sequence[Expr], scales: Array | None = None, start: Array | None = None
    ) -> None:
        self.estimates, self.shape = estimates, (len(estimates.theta), len(exprs), 2)
        self.exprs, self._signs = targets_of(estimates.likelihood, exprs)
        #: Each path's member, its expression, and -1 for a lower end or 1 for an upper one.
        self.member, self.which, upper = np.indices(self.shape).reshape(3, -1)
        self.side: Array = 2.0 * upper - 1
        self._start = estimates.theta if start is None else start
        if scales is None:
            first = estimates if start is None else Estimates(estimates.likelihood, start, estimates.dataset_index)
            gradients = np.stack([first.likelihood.jacobian(expr, first.theta)[:, 0] for expr in self.exprs], axis=1)
            with np.errstate(all="ignore"):
                scales = np.sqrt((first.times_covariance(gradients) * gradients).sum(axis=2))
        self.scale = np.where((scales > 0) & np.isfinite(scales), scales, 1.0)[self.member, self.which]
        count = len(self.member)
        #: The paths that stopped before their cut-off without being open, or whose end is unknown.
        self.short = np.zeros(count, dtype=bool)
        self.ends = ProfileLimits(np.full(count, np.nan), self._start[self.member], *np.zeros((3, count)))

    def targets(self, paths: Index) -> Targets:
        """The expressions that the given paths follow."""
        return Targets(self.exprs, self.estimates.likelihood.transform.layout, self.which[paths])

    def gradients(self, paths: Index) -> Array:
        """The gradient of each path's expression at its member's maximum."""
        theta = self.estimates.theta[self.member[paths]]
        return self.targets(paths).value_grad(theta, np.arange(len(paths)))[1]

    def involved(self) -> Mask:
        """The coordinates in each path's expression."""
        return np.array([involved(self.estimates.likelihood, expr) for expr in self.exprs])[self.which]

    def trace(self, paths: Index, roots: Array) -> None:
        """Move the ends of some paths to where the signed root is `roots`."""
        if not len(paths):
            return
        estimates, member, before = self.estimates, self.member[paths], self.ends[paths]
        self.ends[paths] = profile_limits(
            estimates.likelihood,
            self.targets(paths),
            self._start[member],
            estimates.dataset_index[member],
            roots,
            self.scale[paths],
            maximum=estimates.value[member],
            near=before,
        )
        self.ends.excess[paths] = np.maximum(self.ends.excess[paths], before.excess)
        reached = np.abs(self.ends.root[paths]) > np.abs(roots) - SHORT_OF_CUTOFF
        self.short[paths] = np.isnan(self.ends.target[paths]) | ~(reached | np.isinf(self.ends.target[paths]))

    def values(self) -> Array:
        """The ends, shape (members, expressions, 2)."""
        sign, target = self._signs[self.which], self.ends.target
        with np.errstate(all="ignore"):
            return np.where(sign == 0, target, sign * np.exp(sign * target)).reshape(self.shape)

    def as_traced(self, values: Array) -> Array:
        """Values of the expressions, for each path and on the scale on which it is traced."""
        sign, values = self._signs[self.which], values[self.which]
        with np.errstate(all="ignore"):
            return np.where(sign == 0, values, sign * np.log(sign * values))


def involved(likelihood: LogLikelihood, expr: Expr) -> Mask:
    """The coordinates in an expression."""
    transform = likelihood.transform
    found = np.zeros(transform.size, dtype=bool)
    for leaf in unknowns([expr]):
        if leaf.name in transform.layout and leaf.args and not leaf.by_row:
            found[transform.layout[leaf.name] + int(leaf.args[0].number)] = True
        else:
            found[transform.positions(set(names_in(leaf)) & transform.layout.keys())] = True
    return found


def targets_of(likelihood: LogLikelihood, exprs: Sequence[Expr]) -> tuple[list[Expr], Array]:
    """What to trace for each expression, in the coordinates; and the sign of a ±exp(x) that became ±x, or else 0."""
    targets, signs = [], []
    for expr in map(likelihood.transform.rewrite, exprs):
        if expr.op is ops.exp:
            target, sign = expr.args[0], 1
        elif (-expr).op is ops.exp:
            target, sign = -(-expr).args[0], -1
        else:
            target, sign = expr, 0
        targets.append(target)
        signs.append(sign)
    return targets, np.array(signs, dtype=float)


def profiles_of(optimum: Optimum, exprs: Sequence[Expr], start: Array | None = None) -> Profiles:
    """The profiles of a single fit, which may be on a bound, at a limit or on a ridge."""
    start = _finite_start(optimum) if start is None else start
    if start is not None:
        return Profiles(Estimates.of(optimum), exprs, start=start)
    return Profiles(Estimates.of(optimum), exprs, rough_scales(optimum, targets_of(optimum.likelihood, exprs)[0])[None])


def _finite_start(optimum: Optimum) -> Array | None:
    """Where parameters diverge, a point almost as good at which rounding still allows a step."""
    lone_logarithm = len(optimum.diverging) == 1 and optimum.likelihood.transform.logged[list(optimum.diverging)].all()
    if not optimum.diverging or lone_logarithm or optimum.has(Status.SEPARATED):
        return None
    starts = plausible_points(optimum.likelihood, np.random.default_rng(0))
    for tolerance in (1e-2, 1e-3, 1e-4):
        reached = trust_region_newton(optimum.likelihood, starts, iterations=150, tolerance=tolerance)
        starts = reached.theta[[reached.value.argmax()]]
        if reached.value.max() > optimum.value - 0.2:
            return starts
    return None


def rough_scales(optimum: Optimum, targets: Sequence[Expr]) -> Array:
    """A first step for each target's profile: its standard error, or a stand-in where that is none or vast."""
    likelihood, theta = optimum.likelihood, optimum.theta
    require_dense(len(targets), len(theta))
    gradients = np.nan_to_num(np.array([likelihood.jacobian(target, theta[None])[0, 0] for target in targets]))
    with np.errstate(all="ignore"):
        pulled = gradients @ optimum.compact_covariance
    size = np.where(likelihood.transform.logged, 1.0, np.inf)
    if optimum.doubtful.any() or optimum.ridges.size:
        lost = optimum.doubtful | (optimum.ridges != 0).any(axis=1)
        # The scores of a few rows can all vanish at the estimate, so the curvature is added where it is sound.
        sound = restricted(optimum.compact_information, ~lost)
        outer = optimum.likelihood.compact_outer_product(theta[None])[0]
        with np.errstate(all="ignore"):
            pulled = pulled + curvature_of(outer + sound, optimum.free).solve_rows(gradients)
        # A bound or a constraint can hold a coordinate at or next to 0, where its value says nothing of its scale.
        least = np.where((theta == 0) | optimum.where(Status.AT_BOUND | Status.ON_CONSTRAINT), optimum.unit, 0.0)
        size = np.where(lost & np.isinf(size), np.maximum(np.abs(theta) / 4, least), size)
    with np.errstate(all="ignore"):
        errors = np.sqrt((pulled * gradients).sum(axis=1))
        most = np.where(gradients != 0, np.abs(gradients) * size, 0.0).sum(axis=1)
    scales = np.where(errors > 0, np.minimum(errors, most), most)
    return np.where((scales > 0) & np.isfinite(scales), scales, 1.0)
