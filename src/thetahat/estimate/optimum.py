"""`Optimum`: one member of a batch of estimates, with all that its diagnosis found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from thetahat.engine.graph import Expr, unknowns
from thetahat.estimate.status import Status, Statuses, flagged, statuses_of
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import Symmetric, dense, require_dense
from thetahat.numerics.covariance import Covariance, FactoredCovariance, SandwichCovariance
from thetahat.numerics.curvature import conditional_errors, is_change

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: Data whose log-likelihood is this close to 0 have probability 1.
CERTAIN = 1e-6
#: A fall in log-likelihood that shows a point to be off the path to a limit.
_STEEP_FALL = 1.0


@dataclass(frozen=True, eq=False)
class Optimum:
    """All arrays are in the solver's coordinates, and all expressions in the user's parameters."""

    likelihood: LogLikelihood
    #: Always finite. At a limit it is a point so far out that the likelihood no longer changes.
    theta: Array
    value: float
    loglik: float
    compact_information: Symmetric
    #: The inverse of the information, within the directions that bounds, edges and ridges leave free.
    compact_covariance: Covariance
    status: Statuses
    #: Columns: directions along which the likelihood is constant, each of length 1 in units of `unit`.
    ridges: Array
    #: Position -> where a coordinate that diverges would end: ±inf, or 0.
    diverging: dict[int, float] = field(default_factory=dict)
    #: The status in words, for the user. Code asks `has`.
    findings: tuple[Finding, ...] = ()
    #: Rows: other distinct local maxima, best first.
    rivals: Array = field(default_factory=lambda: np.empty((0, 0)))

    @staticmethod
    def failed(likelihood: LogLikelihood, finding: Finding) -> Optimum:
        """No estimates at all, for the reason that the finding gives."""
        size = likelihood.transform.size
        unknown = np.broadcast_to(np.nan, (size, size))
        status = np.full(size, int(Status.NO_STANDARD_ERROR))
        empty = Optimum(likelihood, np.full(size, np.nan), np.nan, np.nan, unknown, unknown, status, unknown[:, :0])
        return empty.with_findings([finding])

    @cached_property
    def information(self) -> Array:
        """As a dense matrix. A FitError refuses that if there are too many levels."""
        return dense(self.compact_information)

    @cached_property
    def covariance(self) -> Array:
        """Likewise."""
        covariance = self.compact_covariance
        return covariance.dense() if isinstance(covariance, FactoredCovariance) else covariance

    def has(self, status: Status) -> bool:
        """Whether any coordinate has any of these flags."""
        return bool(self._all_flags & status)

    @cached_property
    def _all_flags(self) -> int:
        return int(np.bitwise_or.reduce(self.status, initial=0))

    def where(self, status: Status) -> Mask:
        """The coordinates that have any of these flags."""
        return flagged(self.status, status)

    def with_status(self, added: Statuses) -> Optimum:
        """The optimum with further flags."""
        return replace(self, status=self.status | added)

    @property
    def stepwise(self) -> Optimum:
        """For series, the same optimum of the likelihood's `stepwise` form. Otherwise itself."""
        likelihood = self.likelihood.stepwise
        return self if likelihood is None else replace(self, likelihood=likelihood)

    def with_findings(self, findings: Sequence[Finding]) -> Optimum:
        """The optimum with findings that come worded, before its own, and with the status that they state."""
        if not findings:
            return self
        status = self.status | statuses_of(findings, self.likelihood.transform.labels)
        return replace(self, status=status, findings=(*findings, *self.findings))

    @cached_property
    def doubtful(self) -> Mask:
        """The coordinates that have no standard error."""
        return self.where(Status.NO_STANDARD_ERROR)

    @property
    def free(self) -> Mask:
        """The coordinates that `fixed` does not hold."""
        return self.likelihood.free

    @property
    def n_determined(self) -> int:
        """The number of free parameters, less those that are redundant."""
        return int(self.free.sum() - self.ridges.shape[1])

    @property
    def unit(self) -> Array:
        """Each coordinate's standard error if the others were known."""
        return conditional_errors(self.compact_information)

    @property
    def degenerate(self) -> bool:
        """Whether there is no maximum to measure an interval from: the likelihood is infinite, or a plateau.

        When all rows are censored, the data are certain over an open region. With several unbounded parameters a
        profile has no slope to follow there, and would end wherever the solver happened to leave the others.
        """
        if self.has(Status.TOO_FEW_DATA) and -CERTAIN < self.loglik <= 0:
            return bool(np.isinf(self.likelihood.high - self.likelihood.low).sum() > 1)
        return not np.isfinite(self.loglik)

    def _at_limits(self) -> Array:
        theta = self.theta.copy()
        theta[list(self.diverging)] = list(self.diverging.values())
        return theta

    def parameters(self) -> Array:
        """The estimate of each of the user's parameters."""
        transform = self.likelihood.transform
        near = transform.constrain(self.theta)
        limit = transform.constrain(self._at_limits())
        infinite = transform.depends_on(np.isinf(self._at_limits()))
        return np.where(np.isnan(limit), np.where(infinite, np.copysign(np.inf, near), near), limit)

    def values(self, exprs: Sequence[Expr]) -> Array:
        """The estimate of each expression. One of several parameters that move to a limit is taken near it."""
        transform = self.likelihood.transform
        rewritten = [transform.rewrite(expr) for expr in exprs]
        near, limit = self.likelihood.evaluate(rewritten, np.stack([self.theta, self._at_limits()]))[..., 0].T
        leaves = [set(unknowns([expr])) for expr in rewritten]
        if not self._others_follow():
            diverging = {transform.leaf(at) for at in self.diverging}
            leaves = [each & diverging for each in leaves]
        several = np.array([len(each) > 1 for each in leaves], dtype=bool)
        return np.asarray(np.where(np.isnan(limit) | several, near, limit))

    def _others_follow(self) -> bool:
        """Whether the likelihood falls if the diverging coordinates go further while the others stay."""
        if not self.diverging:
            return False
        limits = self._at_limits()
        further = np.where(np.isinf(limits), self.theta + np.sign(limits) * np.abs(self.theta), limits)
        here, there = self.likelihood.value(np.stack([self.theta, further]))
        return bool(there < here - _STEEP_FALL)

    def gradients(self, exprs: Sequence[Expr]) -> Array:
        """Each expression's gradient in the coordinates, shape (expressions, coordinates)."""
        require_dense(len(exprs), len(self.theta))
        rewrite = self.likelihood.transform.rewrite
        rows = [self.likelihood.jacobian(rewrite(expr), self.theta[None])[0, 0] for expr in exprs]
        return np.array(rows).reshape(len(exprs), len(self.theta))

    def unit_scores(self, cluster: Index | None = None) -> Array:
        """The score of one occurrence of each independent unit, or its sums within clusters."""
        scores = self.likelihood.scores(self.theta[None])[0]
        return scores if cluster is None else self.likelihood.units.totals(scores, cluster)

    def sparse_unit_scores(self, cluster: Index | None = None) -> csr_array:
        """The same for a sum over rows with many levels, with 0 where a score is undefined."""
        from scipy import sparse

        likelihood = self.likelihood
        scores = likelihood.sparse_jacobian(likelihood.row_term.formula, self.theta, likelihood.rows)
        scores.data = np.nan_to_num(scores.data)
        if cluster is None:
            return scores
        members = sparse.csr_array((likelihood.units.counts, (cluster, np.arange(len(cluster)))))
        return sparse.csr_array(members @ scores)

    def undetermined(self, gradients: Array) -> Mask:
        """Which quantities, given their gradients, have no standard error."""
        transform = self.likelihood.transform

        def uses(marked: Mask) -> Mask:
            return np.asarray((gradients[:, marked] != 0).any(axis=1))

        along_ridges = np.abs(gradients @ self.ridges).max(axis=1, initial=0.0)
        lost = is_change(along_ridges, np.linalg.norm(gradients * self.unit, axis=1))
        empty_category = self.doubtful & transform.emptied(self.theta)
        centred = self.doubtful & transform.centred_at_bound(self.theta)
        lost |= uses(self.doubtful & ~empty_category & ~centred)
        # A category with no counts leaves the others as regular as they were.
        lost |= uses(empty_category) & ~uses(~self.doubtful)
        return lost | transform.varies_with(gradients, centred)

    def errors(self, exprs: Sequence[Expr], covariance: Covariance | SandwichCovariance | None = None) -> Array:
        """Standard errors of expressions, by the delta method. `covariance` replaces the observed one."""
        covariance = self.compact_covariance if covariance is None else covariance
        with np.errstate(all="ignore"):
            gradients = self.gradients(exprs)
            variances = ((gradients @ covariance) * gradients).sum(axis=1)
            return np.where(self.undetermined(gradients), np.nan, np.sqrt(variances))

    def affected(self, marked: Mask) -> Mask:
        """Which of the user's parameters share the doubt about the marked coordinates."""
        transform = self.likelihood.transform
        centred = marked & transform.centred_at_bound(self.theta)
        return transform.with_blocks_on_sides(transform.depends_on(marked & ~centred) | centred, self.theta, marked)

    def parameter_covariance(self, covariance: Array | None = None) -> Array:
        """The covariance of the user's parameters, NaN for those that have no standard error."""
        transform = self.likelihood.transform
        half = transform.jvp(self.theta, self.covariance if covariance is None else covariance)
        result = transform.jvp(self.theta, half.T)
        result[self._without_errors], result[:, self._without_errors] = np.nan, np.nan
        return result

    @np.errstate(invalid="ignore")
    def parameter_errors(self, covariance: Covariance | SandwichCovariance | None = None) -> Array:
        """The roots of its diagonal, which are known however many levels there are."""
        covariance = self.compact_covariance if covariance is None else covariance
        if isinstance(covariance, np.ndarray):
            return np.asarray(np.sqrt(np.diag(self.parameter_covariance(covariance))))
        variances = covariance.variances(self.likelihood.transform.sparse_jacobian(self.theta))
        return np.where(self._without_errors, np.nan, np.sqrt(variances))

    @cached_property
    def _without_errors(self) -> Mask:
        """Among the user's parameters."""
        if not (self.doubtful.any() or self.ridges.size):
            return np.zeros(len(self.theta), dtype=bool)
        on_ridges = self.likelihood.transform.changes_along(self.theta, self.ridges, self.unit)
        return self.affected(self.doubtful) | on_ridges
