"""Laplace's method on large blocks: the integrand at its mode, and the determinant of its sparse curvature H.

It is exact when the latents are normal given the data. Its gradient is always exact, and needs only those entries of
H⁻¹ that lie in the sparsity pattern (Kristensen et al. 2016). The information is a difference of gradients.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.ops import times
from thetahat.likelihood.marginal.blocks import BlockBatch
from thetahat.likelihood.marginal.differences import differenced_information
from thetahat.likelihood.marginal.layout import LatentLayout, entry_column
from thetahat.likelihood.marginal.method import Integrals, IntegrationMethod
from thetahat.likelihood.marginal.modes import LatentMode, find_modes, latent_derivatives
from thetahat.likelihood.marginal.quadrature import Quadrature
from thetahat.numerics.arrays import Array, Index

#: A latent's variance, over its variance given the data, past which Louis's formula keeps fewer than six digits.
_LARGEST_VARIANCE_RATIO = 1e6
#: The adjoint is H⁻¹ times the slopes in z, and accounts for the move of the mode. The inverse is H⁻¹, by entry.
_LAYOUT = LatentLayout("adjoint", "inverse")


@lru_cache(maxsize=256)
def _score_graphs(formula: Expr, variables: tuple[Expr, ...]) -> tuple[list[Expr], Expr]:
    """With H⁻¹ held fixed: the slopes of -½·trace(H⁻¹H) in z, and a function whose gradient is the whole score."""
    slopes, curvatures = latent_derivatives(formula, variables)
    trace = implicit = ZERO
    for (a, b), curvature in curvatures.items():
        trace -= times(_LAYOUT.read("inverse", entry_column(a, b)), curvature) * (0.5 if a == b else 1)
    for a, slope in slopes.items():
        implicit += times(_LAYOUT.read("adjoint", entry_column(a, a)), slope)
    return gradient(trace, variables), formula + trace + implicit


def _scores(batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode) -> Array:
    graphs = [(term, *_score_graphs(term.formula, batch.integrand.variables)) for term in batch.terms]
    inverse = mode.factor.inverse()
    slope = mode.slope.copy()  # 0 but for rounding, which this then cancels
    if not batch.integrand.gaussian:
        inputs = _LAYOUT.pack(theta, mode.z, inverse=inverse)
        for term, trace_slopes, _ in graphs:
            for a, values in enumerate(term.values(trace_slopes, inputs, dataset_index)):
                term.scatter(entry_column(a, a)).add(slope, values)
    inputs = _LAYOUT.pack(theta, mode.z, adjoint=mode.factor.solve(slope), inverse=inverse)
    return np.asarray(sum(term.scores(whole, inputs, dataset_index) for term, _, whole in graphs))


class LaplaceIntegral(IntegrationMethod):
    """For blocks of any size."""

    effort = 40
    arrays_held = 4

    def __init__(self, gaussian: bool) -> None:
        self.is_exact = gaussian
        self.approximates_by_normal = not gaussian

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        mode = find_modes(batch, theta, dataset_index)
        values = np.where(mode.converged, mode.laplace(batch), -np.inf)
        if not order:
            return Integrals(values)
        scores = _scores(batch, theta, dataset_index, mode)
        if order < 2:
            return Integrals(values, scores)

        def near(points: Array, problems: Index) -> tuple[Array, Array]:
            moved = find_modes(batch, points, dataset_index[problems], mode.z[problems])
            return moved.value, _scores(batch, points, dataset_index[problems], moved)

        return Integrals(values, scores, differenced_information(near, batch, theta, dataset_index, mode.z, scores))


class LinearGaussian(IntegrationMethod):
    """For small blocks of latents that are normal given the data, on which three nodes an axis are exact.

    Their information is then a difference of two sums. Where that would cancel, Laplace's method takes over.
    """

    is_exact = True

    def __init__(self, width: int) -> None:
        self._quadrature = Quadrature(width, gaussian=True)
        self.effort = self._quadrature.effort

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        mode = find_modes(batch, theta, dataset_index)
        if not order:
            return Integrals(mode.laplace(batch))
        if (mode.factor.pivots > _LARGEST_VARIANCE_RATIO).any():
            return LaplaceIntegral(gaussian=True).integrate(batch, theta, dataset_index, order)
        return self._quadrature.about(mode, batch, theta, dataset_index, order)
