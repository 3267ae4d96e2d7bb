"""A Solution: the optimum of a problem, with what is known about how far to trust it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from thetahat.engine.graph import Expr, unknowns
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import conditional_errors


@dataclass(frozen=True, eq=False)
class Optimum:
    """All arrays are in the solver's coordinates, and all expressions in the user's parameters."""

    likelihood: LogLikelihood
    #: Always finite. At a limit it is a point so far out that the likelihood no longer changes.
    theta: Array
    value: float
    loglik: float
    information: Array
    #: The inverse of the information, within the directions that bounds, edges and ridges leave free.
    covariance: Array
    #: Coordinates that have no standard error.
    doubtful: Mask
    #: Columns: directions along which the likelihood is constant, each of length 1 in units of `unit`.
    ridges: Array
    #: Position -> where a coordinate that runs off would end: ±inf, or 0.
    diverging: dict[int, float] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    #: Rows: other distinct local maxima, best first.
    rivals: Array = field(default_factory=lambda: np.empty((0, 0)))

    @property
    def free(self) -> Mask:
        """Coordinates that `fixed` does not hold."""
        return self.likelihood.low < self.likelihood.high

    @property
    def unit(self) -> Array:
        """Each coordinate's standard error if the others were known."""
        return conditional_errors(self.information)

    @property
    def degenerate(self) -> bool:
        """Whether there is no peak to measure an interval from: the likelihood is infinite, or a plateau.

        When all rows are censored, the data are certain over an open region. With several unbounded parameters a
        profile has no slope to follow there, and would end wherever the climb happened to leave the others.
        """
        if self.has("too_few_data") and -1e-6 < self.loglik <= 0:
            return bool(np.isinf(self.likelihood.high - self.likelihood.low).sum() > 1)
        return not np.isfinite(self.loglik)

    def has(self, *kinds: str) -> bool:
        """Whether there is a finding of one of these kinds."""
        return any(finding.kind in kinds for finding in self.findings)

    def _at_limits(self) -> Array:
        theta = self.theta.copy()
        theta[list(self.diverging)] = list(self.diverging.values())
        return theta

    def parameters(self) -> Array:
        """The estimate of each of the user's parameters."""
        transform = self.likelihood.transform
        near, limit = transform.constrain(self.theta), transform.constrain(self._at_limits())
        running = transform.depends_on(np.isinf(self._at_limits()))
        return np.where(np.isnan(limit), np.where(running, np.copysign(np.inf, near), near), limit)

    def estimates(self, exprs: Sequence[Expr]) -> Array:
        """The value of each expression. One of several parameters that run off together is taken near their limit."""
        internal = [self.likelihood.transform.rewrite(expr) for expr in exprs]
        near, limit = self.likelihood.evaluate(internal, np.stack([self.theta, self._at_limits()]))[..., 0].T
        running = {self.likelihood.transform.leaf(at) for at in self.diverging}
        several = np.array([len(running.intersection(unknowns([expr]))) > 1 for expr in internal], dtype=bool)
        return np.asarray(np.where(np.isnan(limit) | several, near, limit))

    def gradients(self, exprs: Sequence[Expr]) -> Array:
        """Each expression's gradient in the coordinates, shape (expressions, coordinates)."""
        rows = [
            self.likelihood.jacobian(self.likelihood.transform.rewrite(expr), self.theta[None])[0, 0] for expr in exprs
        ]
        return np.array(rows).reshape(len(exprs), len(self.theta))

    def unit_scores(self, cluster: Index | None = None) -> Array:
        """The score of one occurrence of each independent unit, or its sums within clusters."""
        scores = self.likelihood.scores(self.theta[None])[0]
        return scores if cluster is None else self.likelihood.units.totals(scores, cluster)

    def undetermined(self, gradients: Array) -> Mask:
        """Which quantities, given their gradients, have no standard error."""
        along = np.abs(gradients @ self.ridges).max(axis=1, initial=0.0)
        on_ridge = along > 1e-5 * np.linalg.norm(gradients * self.unit, axis=1)
        empty = self.doubtful & self.likelihood.transform.emptied(self.theta)  # it leaves other categories regular
        resting = self.doubtful & self.likelihood.transform.centred_at_bound(self.theta)
        masks = self.doubtful & ~empty & ~resting, empty, ~self.doubtful
        lost, emptied, regular = ((gradients[:, mask] != 0).any(axis=1) for mask in masks)
        return np.asarray(
            on_ridge | lost | (emptied & ~regular) | self.likelihood.transform.varies_with(gradients, resting)
        )

    def errors(self, exprs: Sequence[Expr], covariance: Array | None = None) -> Array:
        """Standard errors of expressions, by the delta method. `covariance` replaces the observed one."""
        covariance = self.covariance if covariance is None else covariance
        with np.errstate(all="ignore"):
            gradients = self.gradients(exprs)
            return np.where(
                self.undetermined(gradients), np.nan, np.sqrt(((gradients @ covariance) * gradients).sum(axis=1))
            )

    def parameter_covariance(self, covariance: Array | None = None) -> Array:
        """The covariance of the user's parameters, NaN for those that have no standard error."""
        transform = self.likelihood.transform
        half = transform.jvp(self.theta, self.covariance if covariance is None else covariance)
        result = transform.jvp(self.theta, half.T)
        if self.doubtful.any() or self.ridges.size:
            lost = affected(self.likelihood, self.theta, self.doubtful)
            lost |= self.likelihood.transform.changes_along(self.theta, self.ridges, self.unit)
            result[lost], result[:, lost] = np.nan, np.nan
        return result


def affected(likelihood: LogLikelihood, theta: Array, marked: Mask) -> Mask:
    """Which of the user's parameters share the doubt about the marked coordinates."""
    resting = marked & likelihood.transform.centred_at_bound(theta)
    return np.asarray(likelihood.transform.depends_on(marked & ~resting) | resting)
