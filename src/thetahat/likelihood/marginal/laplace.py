"""Laplace's method on large blocks: the integrand's peak and the determinant of its sparse curvature H.

It is exact when the latents are normal given the data. So is its gradient, which needs only those entries of H⁻¹ that
lie in the pattern (Kristensen et al. 2016). The information is a difference of gradients.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, column, gather
from thetahat.engine.ops import times
from thetahat.likelihood.marginal.blocks import N_LEVELS, BlockBatch, entry_column
from thetahat.likelihood.marginal.differences import Differences, rough_errors
from thetahat.likelihood.marginal.integrand import EXTRA
from thetahat.likelihood.marginal.method import Integrals
from thetahat.likelihood.marginal.modes import LatentMode, bends, find_modes
from thetahat.likelihood.marginal.quadrature import Quadrature
from thetahat.numerics.arrays import Array, Index

#: A latent's variance, over its variance given the data, past which Louis's formula keeps fewer than six digits.
_DWARFING = 1e6


@lru_cache(maxsize=256)
def _adjusted(formula: Expr, variables: tuple[Expr, ...]) -> tuple[list[Expr], Expr]:
    """With H⁻¹ held fixed, the slopes of -½·trace(H⁻¹H) in z; and what has the whole score as its gradient.

    EXTRA holds z, then how far the peak's move counts (H⁻¹ times the slopes in z), then the entries of H⁻¹.
    """
    slopes, curvatures = bends(formula, variables)
    n_levels, trace, pull = column(N_LEVELS), ZERO, ZERO
    for (a, b), curvature in curvatures.items():
        trace -= times(gather(EXTRA, 2 * n_levels + column(entry_column(a, b))), curvature) * (0.5 if a == b else 1)
    for a, slope in slopes.items():
        pull += times(gather(EXTRA, n_levels + column(entry_column(a, a))), slope)
    return gradient(trace, variables), formula + trace + pull


class LaplaceIntegral:
    """For blocks of any size."""

    effort = 40

    def __init__(self, gaussian: bool, differences: Differences) -> None:
        self.name, self._differences = "exact" if gaussian else "laplace", differences

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        mode = find_modes(batch, theta, dataset_index)
        values = np.where(mode.found, mode.laplace(batch), -np.inf)
        if not order:
            return Integrals(values)
        scores = _scores(batch, theta, dataset_index, mode)
        if order < 2:
            return Integrals(values, scores)

        def near(points: Array, problems: Index) -> Array:
            moved = find_modes(batch, points, dataset_index[problems], mode.z[problems])
            found = np.where(
                np.isfinite(moved.height)[:, None], _scores(batch, points, dataset_index[problems], moved), np.nan
            )
            return batch.total(found, dataset_index[problems])

        unit = rough_errors(batch, theta, dataset_index, mode.z, scores)
        return Integrals(
            values,
            scores,
            self._differences.information(near, theta, batch.total(scores, dataset_index), unit, batch.room),
        )


def _scores(batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode) -> Array:
    variables, size = tuple(effect.z for effect in batch.integrand.effects), theta.shape[1]
    inputs = np.hstack([theta, mode.z, np.zeros_like(mode.z), mode.factor.inverse()])
    slope = mode.slope.copy()  # 0 but for rounding, which this then cancels
    for term in () if batch.integrand.gaussian else batch.terms:
        for a, values in enumerate(term.values(_adjusted(term.formula, variables)[0], inputs, dataset_index)):
            term.scatter(entry_column(a, a)).add(slope, values)
    inputs[:, size + batch.n_levels : size + 2 * batch.n_levels] = mode.factor.solve(slope)
    return np.asarray(
        sum(term.scores(_adjusted(term.formula, variables)[1], inputs, dataset_index) for term in batch.terms)
    )


class LinearGaussian:
    """For small blocks of latents that are normal given the data, on which three nodes an axis are exact.

    Their information is then a difference of two sums, which cancels where the latents dwarf the noise.
    """

    name = "exact"

    def __init__(self, width: int, differences: Differences) -> None:
        self._quick, self._careful = Quadrature(width, gaussian=True), LaplaceIntegral(True, differences)
        self.effort = self._quick.effort

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        mode = find_modes(batch, theta, dataset_index)
        if not order:
            return Integrals(mode.laplace(batch))
        if (mode.factor.pivots > _DWARFING).any():
            return self._careful.integrate(batch, theta, dataset_index, order)
        return self._quick.about(mode, batch, theta, dataset_index, order)
