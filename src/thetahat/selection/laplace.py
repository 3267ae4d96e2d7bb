"""The evidence of many settings at once, by Laplace's method, with the spreads at their most probable (MacKay 1992)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import DenseCurvature
from thetahat.numerics.differences import central_difference
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

#: The spreads are updated until no log evidence changes by more than this.
_TOLERANCE = 1e-7
#: The step of the difference quotient in a log spread.
_STEP = 1e-4


@dataclass
class _Tilted:
    """An objective plus a linear term. A problem's `dataset_index` chooses its row of `tilt`."""

    inner: Objective
    tilt: Array

    def __post_init__(self) -> None:
        self.low, self.high, self.max_step = self.inner.low, self.inner.high, self.inner.max_step

    def value(self, theta: Array, dataset_index: Index) -> Array:
        linear = (theta * self.tilt[dataset_index]).sum(axis=1)
        return np.asarray(self.inner.value(theta, first_dataset(len(theta))) + linear)

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        value, score, information = self.inner.value_grad_hess(theta, first_dataset(len(theta)))
        return value + (theta * self.tilt[dataset_index]).sum(axis=1), score + self.tilt[dataset_index], information

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        """Laplace's method needs a smooth maximum anyway."""


def _log_volume(information: Array, integrated: Mask) -> Array:
    """The log of the Gaussian integral over some coordinates; NaN where their information is singular."""
    curvature = DenseCurvature(information, integrated)
    logs = (integrated.sum() * math.log(2 * math.pi) - curvature.log_determinant()) / 2
    return np.where(curvature.is_singular, np.nan, logs)


def _volume_slope(objective: Objective, modes: OptimizeResult, integrated: Mask, at: int) -> Array:
    """The derivative of the log volume in one other coordinate, as the integrated ones follow their mode."""
    direction = -DenseCurvature(modes.information, integrated).solve(modes.information[..., at])
    direction[:, at] += 1

    def volume(step: float) -> Array:
        information = objective.value_grad_hess(modes.theta + step * direction, np.arange(len(modes)))[2]
        return _log_volume(information, integrated)

    return np.nan_to_num(central_difference(volume, _STEP))


@np.errstate(all="ignore")
def log_evidences(likelihood: LogLikelihood, theta: Array, held: Mask) -> Array:
    """From each setting's posterior mode: the likelihood integrated over the parameters, up to one constant.

    Positive parameters without a prior, such as the noise's sd, are set to maximise that integral. Others without one
    count as flat. Where the mode is not a smooth maximum the result is NaN.
    """
    transform = likelihood.transform
    has_prior = np.isin(np.arange(transform.size), transform.positions(likelihood.priors))
    free = likelihood.free & ~held
    spreads = free & transform.logged & ~has_prior
    integrated = free & ~spreads
    # A positive parameter is integrated over its logarithm, whose log Jacobian is linear and so moves the mode.
    slopes = (integrated & transform.logged).astype(float)
    tilted = _Tilted(likelihood, np.tile(slopes, (len(theta), 1)))
    evidence = np.full(len(theta), np.inf)
    for _ in range(50):
        modes = maximise(tilted, theta, np.arange(len(theta)), held=held)
        theta = modes.theta
        previous = evidence
        log_posterior = modes.value - (theta * tilted.tilt).sum(axis=1)
        log_jacobian = transform.log_jacobian(np.where(integrated, theta, 0.0))  # a coordinate at 0 adds nothing
        evidence = log_posterior + log_jacobian + _log_volume(modes.information, integrated)
        if not spreads.any() or not (np.abs(evidence - previous) > _TOLERANCE).any():
            break
        # The volume enters as its tangent in the spreads. For a normal's sd that is MacKay's update.
        for at in np.flatnonzero(spreads).tolist():
            tilted.tilt[:, at] = _volume_slope(tilted, modes, integrated, at)
    inside = likelihood.interior(theta)[:, integrated].all(axis=1)
    return np.where(modes.converged & inside, evidence, np.nan)
