"""The restricted likelihood, in the coordinates of the ordinary one. Its joint maximum has the REML variances and the
generalised least squares estimates of the fixed effects.

Only the total is restricted. The terms by unit, simulation and prediction are the ordinary likelihood's.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.errors import FitError, ModelError
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import check_dense
from thetahat.likelihood.marginal.likelihood import MarginalLikelihood
from thetahat.likelihood.restricted.design import FixedDesign, fixed_design
from thetahat.likelihood.restricted.objective import RestrictedObjective
from thetahat.likelihood.rows import RowSum
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.objective import Objective
from thetahat.optimize.trust_region import first_dataset


def restricted(likelihood: LogLikelihood) -> LogLikelihood:
    """The restricted form of a likelihood without priors. Refuses a model that has none."""
    check_dense(likelihood.model)
    result: RestrictedLikelihood
    if isinstance(likelihood, MarginalLikelihood):
        result = RestrictedMarginal(likelihood.transformed, likelihood.rows, likelihood.shared)
    elif likelihood.factorises:
        result = RestrictedRowSum(likelihood.transformed, likelihood.rows)
    else:
        raise ModelError('method="reml" is for independent rows or groups, which these are not. Use method="ml".')
    result.check_rows_remain()
    return result


@dataclass(frozen=True, eq=False)
class RestrictedLikelihood(LogLikelihood):
    """What restricts a kind of likelihood. It comes before that kind among the base classes."""

    is_restricted = True

    @property
    @abstractmethod
    def design(self) -> FixedDesign:
        """The fixed effects and their design matrix."""

    @property
    def fixed_effects(self) -> Mask:
        return self.design.mask

    def fixed_design(self) -> tuple[Array, Array]:
        return self.design.matrix(self)

    @cached_property
    def _independent(self) -> Mask:
        return self.design.independent(self)

    def check_rows_remain(self) -> None:
        """Refuse data that the fixed effects use up, since the restricted likelihood is then constant."""
        n = sum(rows.frequencies.sum() for rows in self.design.rows)
        rank = self._independent.sum(axis=1).max()
        if n <= rank and (self.free & ~self.fixed_effects).any():
            raise FitError(
                f"The fixed effects take up all {n:g} observations, so REML has none left for the variances. "
                "Remove some terms, or add rows."
            )

    @cached_property
    def _objective(self) -> RestrictedObjective:
        return RestrictedObjective(self.unrestricted, self.fixed_effects, self._independent)

    @property
    def cost(self) -> float:
        return self.unrestricted.cost * (2 + int(self.fixed_effects.sum()))

    def coarse(self) -> LogLikelihood:
        return self.unrestricted

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._objective.value(theta, _or_first(dataset_index, theta))

    def loglik(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self.value(theta, dataset_index)

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        return self._objective.value_grad_hess(theta, _or_first(dataset_index, theta))

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index | None = None) -> Objective | None:
        return self._objective.smoothed(barrier_mu, theta, _or_first(dataset_index, theta))

    def sampling_covariance(self, inverse: Array, information: Array, dataset_index: Index | None = None) -> Array:
        fixed = np.flatnonzero(self.fixed_effects)
        covariance = np.where(self.fixed_effects | self.fixed_effects[:, None], 0.0, inverse)
        curvature = self._objective.curvature(information, _or_first(dataset_index, inverse))
        covariance[:, fixed[:, None], fixed] = curvature.inverse()
        return covariance

    def fixed_covariance_slopes(self, theta: Array) -> Array:
        return self._objective.covariance_slopes(theta)


def _or_first(dataset_index: Index | None, problems: Array) -> Index:
    return first_dataset(len(problems)) if dataset_index is None else dataset_index


@dataclass(frozen=True, eq=False)
class RestrictedRowSum(RestrictedLikelihood, RowSum):
    """Of independent rows."""

    @cached_property
    def unrestricted(self) -> RowSum:
        return RowSum(self.transformed, self.rows)

    @cached_property
    def design(self) -> FixedDesign:
        return fixed_design(self, None)


@dataclass(frozen=True, eq=False)
class RestrictedMarginal(RestrictedLikelihood, MarginalLikelihood):
    """Of a linear mixed model."""

    @cached_property
    def unrestricted(self) -> MarginalLikelihood:
        return MarginalLikelihood(self.transformed, self.rows, self.shared)

    @cached_property
    def design(self) -> FixedDesign:
        return fixed_design(self, self.integrand)
