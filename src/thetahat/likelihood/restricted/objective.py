"""A log-likelihood that is quadratic in the fixed effects β, plus log √det(2π·I⁻¹), where I is their information.

Its maximum over β is the log of the likelihood's integral over β, which is the restricted likelihood (Harville 1974).
The added term's derivatives are moments of the likelihood's own when β is normal with covariance I⁻¹ (Louis 1982).
Those are at most quadratic in β, so their means over the corners of a regular simplex are exact.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.objective import Objective


class Expectations(NamedTuple):
    """For each problem, with β drawn about its given value. The others are the coordinates outside β."""

    #: The mean score (others) and the mean information (others, others).
    score: Array
    information: Array
    #: Rᵀ·(∂I/∂other)·R, shape (others, fixed, fixed), where R·Rᵀ is the inverse of I.
    slopes: Array


class RestrictedObjective:
    """`fixed` marks the fixed effects. `independent` (data sets, fixed effects) leaves out those that are aliased."""

    def __init__(self, base: Objective, fixed: Mask, independent: Mask) -> None:
        self._base = base
        self._mask = fixed
        self._fixed = np.flatnonzero(fixed)
        self._others = np.flatnonzero(~fixed)
        self._independent = independent
        self.low, self.high, self.max_step = base.low, base.high, base.max_step

    def curvature(self, information: Array, dataset_index: Index) -> DenseCurvature:
        """The fixed effects' block of the information."""
        own = dataset_index if len(self._independent) > 1 else np.zeros_like(dataset_index)
        return DenseCurvature(information[:, self._fixed[:, None], self._fixed], self._independent[own])

    @staticmethod
    def _restricted(value: Array, curvature: DenseCurvature) -> Array:
        added = (curvature.free.sum(axis=1) * math.log(2 * math.pi) - curvature.log_determinant()) / 2
        usable = np.isfinite(added) & np.isfinite(curvature.matrix).all(axis=(1, 2))
        return np.where(usable, value + added, -np.inf)

    @np.errstate(all="ignore")
    def value(self, theta: Array, dataset_index: Index) -> Array:
        """The restricted log-likelihood, less what the fixed effects lose by not being at their estimates."""
        values = np.empty(len(theta))
        for some in chunks(len(theta), theta.shape[1] ** 2):
            value, _, information = self._base.value_grad_hess(theta[some], dataset_index[some])
            values[some] = self._restricted(value, self.curvature(information, dataset_index[some]))
        return values

    @np.errstate(all="ignore")
    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        """The value, the score and the information."""
        value, score, information = self._base.value_grad_hess(theta, dataset_index)
        curvature = self.curvature(information, dataset_index)
        value = self._restricted(value, curvature)
        at = np.flatnonzero(np.isfinite(value))
        if len(at) and len(self._others):
            means = self._expectations(theta[at], dataset_index[at], curvature.inverse_root()[at])
            score[np.ix_(at, self._others)] = means.score
            variance = np.einsum("baij,bcij->bac", means.slopes, means.slopes) / 2
            information[np.ix_(at, self._others, self._others)] = means.information - variance
        return value, score, information

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> Objective | None:
        """The restricted form of the base's smooth objective, if it has one."""
        smooth = self._base.smoothed(barrier_mu, theta, dataset_index)
        return None if smooth is None else RestrictedObjective(smooth, self._mask, self._independent)

    @np.errstate(all="ignore")
    def covariance_slopes(self, theta: Array) -> Array:
        """At one point: the derivative of I⁻¹ by each of the other coordinates, shape (others, fixed, fixed)."""
        first = np.zeros(1, dtype=np.intp)
        root = self.curvature(self._base.value_grad_hess(theta[None], first)[2], first).inverse_root()
        return np.asarray(-root @ self._expectations(theta[None], first, root).slopes[0] @ root[0].T)

    def _expectations(self, theta: Array, dataset_index: Index, root: Array) -> Expectations:
        fixed, others = self._fixed, self._others
        count, size = theta.shape
        n_corners = len(fixed) + 1
        corners = math.sqrt(n_corners) * helmert(n_corners).T  # with mean 0 and unit covariance
        points = np.repeat(theta[:, None], n_corners, axis=1)
        points[..., fixed] += corners @ root.swapaxes(1, 2)
        points = points.reshape(-1, size)
        index = np.repeat(dataset_index, n_corners)

        scores: Array = np.empty((len(points), len(others)))
        rows: Array = np.empty((len(points), len(others), size))
        for some in chunks(len(points), size**2):
            _, score, information = self._base.value_grad_hess(points[some], index[some])
            scores[some] = score[:, others]
            rows[some] = information[:, others]
        scores = scores.reshape(count, n_corners, len(others))
        rows = rows.reshape(count, n_corners, len(others), size)
        # The information between β and another coordinate is linear in β, and its slope is that coordinate's ∂I.
        slopes = corners.T @ rows[..., fixed].swapaxes(1, 2) @ root[:, None] / n_corners
        return Expectations(scores.mean(axis=1), rows[..., others].mean(axis=1), slopes)
