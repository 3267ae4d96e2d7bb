"""What kind of optimum one run of the solver ended on: the status of each coordinate, and their covariance."""

from __future__ import annotations

import numpy as np

from thetahat.engine.graph import GATHER, PARAMETER
from thetahat.estimate.diagnosis.active import active_constraints
from thetahat.estimate.diagnosis.divergence import detect_divergence
from thetahat.estimate.diagnosis.regularity import spike_coordinates
from thetahat.estimate.diagnosis.ridges import find_ridges
from thetahat.estimate.optimum import CERTAIN, Optimum
from thetahat.estimate.status import Status, Statuses, flag
from thetahat.language.factor import arguments_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Mask
from thetahat.numerics.bordered import Symmetric, dense, diagonal
from thetahat.numerics.bordered_curvature import curvature_of
from thetahat.numerics.covariance import Covariance
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.result import OptimizeResult

#: At a limit, the direction of divergence keeps a curvature of about this size, which is not to be inverted.
_CURVATURE_AT_LIMIT = 1e-9
#: Gradients of active constraints, of length 1, are dependent where a singular value is below this.
_DEPENDENT_NORMALS = 1e-8
#: To see whether rows grow certain, the diverging coordinates are taken back by this factor.
_STEP_BACK = 1e3

_CONSTRAINED = Status.ON_CONSTRAINT | Status.ON_EDGE
_WITHOUT_CURVATURE = _CONSTRAINED | Status.ON_KINK | Status.IRREGULAR_REGION
_NONSMOOTH = _WITHOUT_CURVATURE | Status.ON_CORNER


class OptimumDiagnostics:
    """Explores around one result, which may lead to a higher `result`. Unless that is on a `spike`, see `optimum`."""

    def __init__(self, likelihood: LogLikelihood, result: OptimizeResult) -> None:
        self.likelihood = likelihood
        theta = result.theta[0]
        self.active = active_constraints(likelihood, result) if result.converged[0] else []
        self._nonsmooth = self._held_by(_NONSMOOTH)
        #: The information, or where that means nothing, the variance of the score.
        self.curvature = result.compact_information[0]
        if self._nonsmooth.any():
            self.curvature = likelihood.compact_outer_product(result.theta)[0]
        on_step = self._held_by(Status.ON_KINK) & (diagonal(self.curvature) == 0)
        set_by_score = likelihood.interior(theta) & ~self._held_by(_CONSTRAINED | Status.IRREGULAR_REGION) & ~on_step
        held_by_sides = likelihood.transform.idle(theta)
        self.ridges = find_ridges(likelihood, theta, self.curvature, set_by_score & ~held_by_sides)

        held = self._nonsmooth | self.ridges.redundant | held_by_sides
        found = detect_divergence(likelihood, result, likelihood.transform.logged, held)
        self.result, self.theta, self.limits = found.result, found.result.theta[0], found.diverging
        self._at_bound = (likelihood.free & ~likelihood.interior(self.theta)) | held_by_sides
        self._flat = self._mask(found.flat)
        self._diverging = self._mask(list(found.diverging))
        self._not_quadratic = self._mask(found.not_quadratic)
        # A singular covariance matrix leaves some correlations without effect, which is part of that limit.
        beside = likelihood.transform.correlations_beside(self._diverging)
        idle = self._flat & beside
        self._not_quadratic |= idle
        self._flat &= ~idle
        if self._diverging.any() and not (self._diverging & ~beside).any():  # it leaves the other coordinates regular
            self._not_quadratic &= beside
        #: The coordinates through which the likelihood is infinite.
        self.spike = self._mask(found.unbounded)
        if found.result is not result and not found.diverging:
            self.spike = spike_coordinates(likelihood, found.result)

    def _mask(self, positions: list[int]) -> Mask:
        marked = np.zeros(len(self.theta), dtype=bool)
        marked[positions] = True
        return marked

    def _held_by(self, status: Status) -> Mask:
        """The free coordinates in the active constraints of these kinds."""
        held = np.zeros(self.likelihood.transform.size, dtype=bool)
        for constraint in self.active:
            if constraint.status & status:
                held |= constraint.coordinates
        return held & self.likelihood.free

    def optimum(self) -> Optimum:
        """The optimum with its status, and no findings yet."""
        likelihood, result = self.likelihood, self.result
        value, information = float(result.value[0]), result.compact_information[0]
        loglik = float(likelihood.loglik(result.theta)[0]) if likelihood.has_prior else value
        separated = self._is_completely_separated(loglik)
        if separated:
            self._mark_complete_separation(loglik)
        else:
            separated = self._is_partly_separated()

        held = self._at_bound | self.ridges.redundant | self._flat | self._held_by(Status.ON_KINK)
        varying = likelihood.free & ~held
        if self._not_quadratic.any() and not (separated or self._diverging.any()):
            # A skewed likelihood still has its curvature.
            self._not_quadratic &= curvature_of(information, varying & ~self._nonsmooth).is_singular
        covariance = self._covariance(information, varying)
        if isinstance(covariance, np.ndarray):
            covariance = likelihood.sampling_covariance(covariance[None], dense(information)[None])[0]
        status = self._status(separated)
        return Optimum(
            likelihood, self.theta, value, loglik, information, covariance, status, self.ridges.directions, self.limits
        )

    def _status(self, separated: bool) -> Statuses:
        status = flag(Status.AT_BOUND, self._at_bound)
        status |= flag(Status.FLAT, self._flat) | flag(Status.ON_RIDGE, self.ridges.redundant)
        for constraint in self.active:
            status |= flag(constraint.status, constraint.coordinates & self.likelihood.free)
        # A coordinate that is no parabola shares the cause of any that diverge.
        unsettled = self._diverging | self._not_quadratic
        if separated:
            status |= flag(Status.SEPARATED, unsettled)
        elif self._diverging.any():
            status |= flag(Status.DIVERGING, unsettled)
        elif self.result.converged[0]:
            status |= flag(Status.NOT_QUADRATIC, unsettled)
        if not self.result.converged[0]:
            return status | flag(Status.NOT_CONVERGED | Status.NO_STANDARD_ERROR, self.likelihood.free)
        without_error = self._at_bound | self._flat | unsettled | self._held_by(_WITHOUT_CURVATURE)
        return status | flag(Status.NO_STANDARD_ERROR, without_error)

    def _covariance(self, information: Symmetric, varying: Mask) -> Covariance:
        """The inverse information, within the null space of the active constraints' gradients."""
        threshold = _CURVATURE_AT_LIMIT if self._diverging.any() else None
        normals = [constraint.normals for constraint in self.active if constraint.status & _CONSTRAINED]
        if not normals:
            return curvature_of(information, varying).inverse(threshold)
        information = dense(information)
        scale = conditional_errors(information) * varying
        scaled = np.concatenate(normals) * scale
        _, sizes, directions = np.linalg.svd(np.nan_to_num(scaled / np.linalg.norm(scaled, axis=1, keepdims=True)))
        basis = scale[:, None] * directions[np.count_nonzero(sizes > _DEPENDENT_NORMALS) :].T
        reduced = basis.T @ np.nan_to_num(information) @ basis
        return np.asarray(basis @ DenseCurvature(reduced).inverse(threshold) @ basis.T)

    def _has_probabilities(self) -> bool:
        """Whether some rows have a probability, not a density, so that they can be certain."""
        return any(factor.distribution.discrete or not factor.is_exact for factor in self.likelihood.observations)

    def _is_completely_separated(self, loglik: float) -> bool:
        """Whether a predictor makes every outcome certain."""
        if not (-CERTAIN < loglik <= 0 and self._has_probabilities()):
            return False
        arguments = arguments_of(self.likelihood.observations)
        return any(x.has_parameters and x.by_row and x.op not in (PARAMETER, GATHER) for x in arguments)

    def _mark_complete_separation(self, loglik: float) -> None:
        """The likelihood is then a plateau, on which bounds, kinks and flat coordinates mean nothing."""
        logged, free = self.likelihood.transform.logged, self.likelihood.free
        doubled = np.where(logged | ~free, self.theta, 2 * self.theta)
        if self.likelihood.loglik(doubled[None])[0] >= loglik - CERTAIN:  # the coefficients diverge together
            self._diverging |= free & ~logged & ~self._at_bound
            coefficients = np.flatnonzero(self._diverging & ~logged).tolist()
            self.limits = self.limits | {at: float(np.copysign(np.inf, self.theta[at])) for at in coefficients}
        self._not_quadratic = free & ~self._diverging
        self._flat = self._at_bound = self._mask([])
        self.active = []

    def _is_partly_separated(self) -> bool:
        """Whether diverging coefficients make some outcomes certain (quasi-complete separation)."""
        if all(self.likelihood.transform.logged[at] for at in self.limits) or not self._has_probabilities():
            return False
        before = self.theta.copy()
        for at, limit in self.limits.items():
            before[at] *= _STEP_BACK if limit == 0 else 1 / _STEP_BACK
        now, earlier = self.likelihood.pointwise(np.stack([self.theta, before]))
        return bool(((np.abs(now) < CERTAIN) & ~(earlier >= now)).any())
