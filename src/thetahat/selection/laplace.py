"""The evidence of many settings at once, by Laplace's method, with the spreads at their most probable (MacKay 1992)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

_ROUNDS, _SETTLED, _NUDGE = 50, 1e-7, 1e-4


@dataclass
class _Tilted:
    """An objective plus a linear term. A problem's set chooses its tilt."""

    inner: Objective
    tilt: Array

    def __post_init__(self) -> None:
        self.low, self.high, self.max_step = self.inner.low, self.inner.high, self.inner.max_step

    def value(self, theta: Array, dataset_index: Index) -> Array:
        return np.asarray(
            self.inner.value(theta, first_dataset(len(theta))) + (theta * self.tilt[dataset_index]).sum(axis=1)
        )

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        value, score, information = self.inner.value_grad_hess(theta, first_dataset(len(theta)))
        return value + (theta * self.tilt[dataset_index]).sum(axis=1), score + self.tilt[dataset_index], information

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        """Laplace's method needs a smooth peak anyway."""


def _log_volume(information: Array, inner: Mask) -> Array:
    """The log of the Gaussian integral over the inner coordinates; NaN where they have no peak."""
    eigenvalues = DenseCurvature(information, inner).spectrum[0]
    logs = np.log(np.where(eigenvalues > 1e-14, eigenvalues, np.nan)).sum(axis=1)
    return np.asarray(
        np.log(math.sqrt(2 * math.pi) * conditional_errors(information)).sum(axis=1, where=inner) - logs / 2
    )


def log_evidences(likelihood: LogLikelihood, peaks: OptimizeResult, held: Mask) -> Array:
    """For each setting's posterior mode: the likelihood integrated over the parameters, up to one constant.

    Positive parameters without a prior, such as the noise's sd, are set to maximise that integral. Others without one
    count as flat. Where the peak is no smooth one the result is NaN.
    """
    transform, objective, dataset_index = likelihood.transform, likelihood, np.arange(len(peaks))
    covered = np.isin(np.arange(transform.size), transform.positions(likelihood.priors))
    free = ~held & (objective.low < objective.high)
    outer = free & transform.logged & ~covered
    inner, jacobian = free & ~outer, (free & transform.logged & covered) * 1.0
    tilted, theta = _Tilted(objective, np.tile(jacobian, (len(dataset_index), 1))), peaks.theta
    found = np.full(len(dataset_index), np.inf)
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            # The volume enters as its tangent in the outer coordinates. For a normal's sd that is MacKay's update.
            ends = maximise(tilted, theta, dataset_index, held=held)
            theta, volume = ends.theta, _log_volume(ends.information, inner)
            before, found = found, ends.value - (theta * tilted.tilt)[:, outer].sum(axis=1) + volume
            if not outer.any() or not (np.abs(found - before) > _SETTLED).any():
                break
            covariance = DenseCurvature(ends.information, inner).inverse()
            for at in np.flatnonzero(outer):
                along = np.eye(transform.size)[at] - (covariance @ ends.information[..., at, None])[..., 0]
                up, down = (
                    _log_volume(tilted.value_grad_hess(theta + h * along, dataset_index)[2], inner)
                    for h in (_NUDGE, -_NUDGE)
                )
                tilted.tilt[:, at] = np.nan_to_num((up - down) / (2 * _NUDGE))
    inside = ((theta > objective.low) & (theta < objective.high))[:, inner].all(axis=1)
    return np.where(ends.converged & inside, found, np.nan)
