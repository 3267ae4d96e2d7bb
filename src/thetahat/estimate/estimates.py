"""`Estimates`: the optima of one model on many data sets. What is not asked for is never computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.estimate.diagnosis.active import outside_regular_regions
from thetahat.estimate.diagnosis.counting import are_plenty
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.diagnosis.regularity import is_regular_maximum
from thetahat.estimate.diagnosis.signal import without_signal
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status, Statuses, flag, flagged
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import require_dense
from thetahat.numerics.bordered_curvature import BorderedCurvature, curvature_of
from thetahat.numerics.covariance import FactoredCovariance
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset


@dataclass(frozen=True, eq=False)
class Estimates:
    """Member b is the maximum `theta[b]` on the data set `dataset_index[b]` of the likelihood's rows."""

    likelihood: LogLikelihood
    theta: Array
    dataset_index: Index
    #: What the solver left, if these come from it. Otherwise the points are taken to be maxima.
    solved: OptimizeResult | None = None

    @staticmethod
    def of(optimum: Optimum) -> Estimates:
        """A single optimum as a batch."""
        return Estimates(optimum.likelihood, optimum.theta[None], first_dataset(1))

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, members: Index | Mask | slice) -> Estimates:
        solved = None if self.solved is None else self.solved[members]
        return Estimates(self.likelihood, self.theta[members], self.dataset_index[members], solved)

    def replaced(self, members: Mask, other: Estimates) -> Estimates:
        """These estimates, with some members taken from another batch on the same data sets."""
        result = self.result[np.arange(len(self))]
        result[members] = other.result[members]
        return Estimates(self.likelihood, result.theta, self.dataset_index, result)

    @property
    def rows(self) -> Rows:
        """All the data sets."""
        return self.likelihood.rows

    @cached_property
    def result(self) -> OptimizeResult:
        """The value, score and information of each member, and whether it converged."""
        if self.solved is not None:
            return self.solved
        derivatives = self.likelihood.compact_derivatives(self.theta, self.dataset_index)
        return OptimizeResult(self.theta, *derivatives, np.zeros(len(self)), np.ones(len(self), dtype=bool))

    @property
    def value(self) -> Array:
        """The log-likelihood plus the log prior."""
        return self.result.value

    @property
    def converged(self) -> Mask:
        """Whether the solver reached a maximum."""
        return self.result.converged

    @cached_property
    def loglik(self) -> Array:
        """The log-likelihood alone."""
        return self.likelihood.loglik(self.theta, self.dataset_index) if self.likelihood.has_prior else self.value

    @cached_property
    def curvature(self) -> DenseCurvature | BorderedCurvature:
        """The information about the coordinates that no bound holds."""
        return curvature_of(self.result.compact_information, self.likelihood.interior(self.theta))

    @cached_property
    def covariance(self) -> Array:
        """In the coordinates, shape (members, coordinates, coordinates)."""
        curvature = self.curvature
        if isinstance(curvature, BorderedCurvature):
            require_dense(curvature.size, curvature.size)
            matrices = [self._factored_covariance(member).dense() for member in range(len(self))]
            return np.reshape(matrices, (len(self), curvature.size, curvature.size))
        return self.likelihood.sampling_covariance(curvature.inverse(), curvature.matrix, self.dataset_index)

    def _factored_covariance(self, member: int) -> FactoredCovariance:
        assert isinstance(self.curvature, BorderedCurvature)
        return BorderedCurvature(self.curvature.matrix[member], self.curvature.free[member]).inverse()

    def times_covariance(self, gradients: Array) -> Array:
        """Rows of shape (members, k, coordinates), each times its member's covariance."""
        if isinstance(self.curvature, BorderedCurvature):
            return self.curvature.solve_rows(gradients)
        return np.asarray(gradients @ self.covariance)

    @cached_property
    def status(self) -> Statuses:
        """What checks of the whole batch suspect of each coordinate. `optimum` settles it for one member."""
        likelihood, result, index = self.likelihood, self.result, self.dataset_index
        interior = self.curvature.free
        converged = result.converged & np.isfinite(result.value)
        of_member = flag(Status.NOT_CONVERGED, ~converged)
        with np.errstate(all="ignore"):
            regular = is_regular_maximum(likelihood, result, index, interior)
            of_member |= flag(Status.NOT_QUADRATIC, converged & ~regular)
            of_member |= flag(Status.ON_SPIKE, result.sharp)
            for irregular in outside_regular_regions(likelihood, self.theta, index).values():
                of_member |= flag(Status.IRREGULAR_REGION, irregular)
            status = of_member[:, None] | flag(Status.NO_SIGNAL, without_signal(likelihood, self.theta, index))
        status |= flag(Status.AT_BOUND, likelihood.free & ~interior)
        status |= flag(Status.NO_STANDARD_ERROR, status != 0)
        return status | flag(Status.TOO_FEW_DATA, ~are_plenty(likelihood)[index, None])

    def has(self, status: Status) -> Mask:
        """The members in which any coordinate has any of these flags."""
        return np.asarray(flagged(self.status, status).any(axis=1))

    @cached_property
    def regular(self) -> Mask:
        """The members that are smooth maxima inside all bounds, about which there is nothing to report."""
        return np.asarray(~self.status.any(axis=1) & self.converged)

    def optimum(self, member: int, rows: Rows | None = None) -> Optimum:
        """One member, diagnosed in full unless it is regular. `rows` are its data set, if the caller has it at hand."""
        likelihood = self.likelihood.on(rows or self.rows.single(int(self.dataset_index[member])))
        if not self.regular[member]:
            return diagnose(likelihood, self.result[[member]])
        is_bordered = isinstance(self.curvature, BorderedCurvature)
        return Optimum(
            likelihood,
            self.theta[member],
            float(self.value[member]),
            float(self.loglik[member]),
            self.result.compact_information[member],
            self._factored_covariance(member) if is_bordered else self.covariance[member],
            self.status[member],
            ridges=np.empty((likelihood.transform.size, 0)),
        ).with_findings(likelihood.findings())

    def values(self, exprs: Sequence[Expr]) -> Array:
        """The estimates of expressions in the user's parameters, shape (members, expressions)."""
        rewritten = [self.likelihood.transform.rewrite(expr) for expr in exprs]
        return self.likelihood.evaluate(rewritten, self.theta)[..., 0].T.copy()

    def gradients(self, exprs: Sequence[Expr]) -> Array:
        """Their gradients in the coordinates, shape (members, expressions, coordinates)."""
        gradients = np.empty((len(self), len(exprs), self.likelihood.transform.size))
        for k, expr in enumerate(exprs):
            gradients[:, k] = self.likelihood.jacobian(self.likelihood.transform.rewrite(expr), self.theta)[:, 0]
        return gradients

    def errors(self, exprs: Sequence[Expr], covariance: Array | None = None) -> Array:
        """Their standard errors by the delta method, whatever the status. `covariance` replaces the observed one."""
        gradients = self.gradients(exprs)
        with np.errstate(all="ignore"):
            pulled = self.times_covariance(gradients) if covariance is None else gradients @ covariance
            return np.asarray(np.sqrt((pulled * gradients).sum(axis=2)))

    def parameters(self) -> tuple[Array, Array]:
        """The estimates and standard errors of all the user's parameters, each of shape (members, parameters)."""
        transform = self.likelihood.transform
        with np.errstate(all="ignore"):
            if isinstance(self.curvature, BorderedCurvature):
                jacobians = enumerate(map(transform.sparse_jacobian, self.theta))
                variances = np.array([self._factored_covariance(at).variances(each) for at, each in jacobians])
            else:
                variances = self.parameter_covariance().diagonal(0, 1, 2)
            return transform.constrain(self.theta), np.sqrt(variances).reshape(self.theta.shape)

    def parameter_covariance(self) -> Array:
        """Their covariance matrices, whatever the status."""
        transform = self.likelihood.transform
        return transform.jvp(self.theta, transform.jvp(self.theta, self.covariance).swapaxes(1, 2))
