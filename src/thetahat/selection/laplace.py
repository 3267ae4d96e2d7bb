"""The evidence of many settings at once, by Laplace's method, with the spreads at their most probable (MacKay 1992)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from thetahat.likelihood.build import criterion
from thetahat.likelihood.transformed import Problem
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import invert, scaled_spectrum, units
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective
from thetahat.optimize.trust_region import Ascent, first_set

_ROUNDS, _SETTLED, _NUDGE = 50, 1e-7, 1e-4


@dataclass
class _Tilted:
    """An objective plus a linear term. A problem's set chooses its tilt."""

    inner: Objective
    tilt: Array

    def __post_init__(self) -> None:
        self.low, self.high, self.reach = self.inner.low, self.inner.high, self.inner.reach

    def value(self, theta: Array, sets: Index) -> Array:
        return np.asarray(self.inner.value(theta, first_set(len(theta))) + (theta * self.tilt[sets]).sum(axis=1))

    def expand(self, theta: Array, sets: Index) -> tuple[Array, Array, Array]:
        value, score, information = self.inner.expand(theta, first_set(len(theta)))
        return value + (theta * self.tilt[sets]).sum(axis=1), score + self.tilt[sets], information

    def soften(self, softness: float, theta: Array, sets: Index) -> None:
        """Laplace's method needs a smooth peak anyway."""


def _log_volume(information: Array, inner: Mask) -> Array:
    """The log of the Gaussian integral over the inner coordinates; NaN where they have no peak."""
    eigenvalues = scaled_spectrum(information, inner)[0]
    logs = np.log(np.where(eigenvalues > 1e-14, eigenvalues, np.nan)).sum(axis=1)
    return np.asarray(np.log(math.sqrt(2 * math.pi) * units(information)).sum(axis=1, where=inner) - logs / 2)


def log_evidences(problem: Problem, peaks: Ascent, held: Mask) -> Array:
    """For each setting's posterior mode: the likelihood integrated over the parameters, up to one constant.

    Positive parameters without a prior, such as the noise's sd, are set to maximise that integral. Others without one
    count as flat. Where the peak is no smooth one the result is NaN.
    """
    coordinates, objective, sets = problem.coordinates, criterion(problem), np.arange(len(peaks))
    covered = np.isin(np.arange(coordinates.size), coordinates.positions(problem.priors))
    free = ~held & (objective.low < objective.high)
    outer = free & coordinates.logged & ~covered
    inner, jacobian = free & ~outer, (free & coordinates.logged & covered) * 1.0
    tilted, theta = _Tilted(objective, np.tile(jacobian, (len(sets), 1))), peaks.theta
    found = np.full(len(sets), np.inf)
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            # The volume enters as its tangent in the outer coordinates. For a normal's sd that is MacKay's update.
            ends = maximise(tilted, theta, sets, held=held)
            theta, volume = ends.theta, _log_volume(ends.information, inner)
            before, found = found, ends.value - (theta * tilted.tilt)[:, outer].sum(axis=1) + volume
            if not outer.any() or not (np.abs(found - before) > _SETTLED).any():
                break
            covariance = invert(ends.information, inner)
            for at in np.flatnonzero(outer):
                along = np.eye(coordinates.size)[at] - (covariance @ ends.information[..., at, None])[..., 0]
                up, down = (_log_volume(tilted.expand(theta + h * along, sets)[2], inner) for h in (_NUDGE, -_NUDGE))
                tilted.tilt[:, at] = np.nan_to_num((up - down) / (2 * _NUDGE))
    inside = ((theta > objective.low) & (theta < objective.high))[:, inner].all(axis=1)
    return np.where(ends.converged & inside, found, np.nan)
