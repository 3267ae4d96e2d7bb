"""Laplace's method over all the nodes at once, with its exact gradient. It is exact if the latents are normal.

The mode is a saddle point in x and λ, found by Newton's method. The determinant of the saddle-point matrix M is that of
the curvature times that of the latents' own covariance, which is all that the integral needs.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.program import program
from thetahat.likelihood.marginal.integrand import codes_in
from thetahat.likelihood.processes.proxies import proxies_of
from thetahat.likelihood.processes.system import DensityExpansion, LatentSystem, summed
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.kernels import KernelMatrix
from thetahat.numerics.saddle import SaddleFactor

#: After a step of this Newton decrement, the next would be lost in rounding.
_LAST_DECREMENT = 1e-10
_ITERATIONS = 60
#: A run from another problem's mode that takes longer than this begins again in the usual way.
_FEW_ITERATIONS = 8
#: A step is cut to a quarter at most this often.
_CUTS = 20
#: A step must gain this share of what its slope promises.
_SUFFICIENT_GAIN = 0.1
#: The error of a value, and the part of that which grows with its size.
_ROUNDING, _RELATIVE_ROUNDING = 1e-7, 1e-11
#: Where the curvature is not positive, these shares of its diagonal are added in turn (Marquardt 1963).
_DAMPINGS = np.array([0.0, 1e-3, 1e-2, 0.1, 0.5, 2.0, 10.0, 100.0])


class SaddlePoint(NamedTuple):
    """The `point` (2, problems, nodes), and there the joint density by block, its slopes and the factors of M."""

    point: Array
    value: Array
    slopes: Array
    factor: SaddleFactor
    kernels: list[KernelMatrix]
    converged: Mask

    def integrals(self, system: LatentSystem) -> Array:
        """The log of each block's integral, shape (problems, blocks): -inf where there is none."""
        volumes = system.unpaired * math.log(2 * math.pi) - self.factor.log_pivots
        values = self.value + system.by_block(volumes) / 2
        return np.where(self.converged[:, None] & ~np.isnan(values), values, -np.inf)


def innovations_solver(system: LatentSystem, blocks: Array, covariance: Array | None = None) -> SaddleFactor:
    """The factors of M without H. They move the paired nodes as their innovations ask, and leave the others be."""
    bare = blocks.copy()
    bare[0, 0] = 0
    bare[0, 0][:, np.flatnonzero(system.unpaired)] = 1
    return SaddleFactor(system.pattern, bare, covariance)


def saddle_of(system: LatentSystem, theta: Array, dataset_index: Index, near: Array | None = None) -> SaddlePoint:
    """The mode. `near` is that of a similar problem, and only saves some steps."""
    kernels = system.kernel_matrices(theta)
    covariance = system.covariance(kernels)
    start = np.zeros((2, len(theta), system.size))
    if system.density.is_gaussian:
        point, found, factor = _after_one_step(system, theta, dataset_index, covariance, start)
        return SaddlePoint(point, found.value, found.slopes, factor, kernels, factor.is_positive)
    if near is None:
        if system.unpaired.any():
            start[0] = proxies_of(system).at(theta) * system.unpaired
        point, found = _at_means(system, theta, dataset_index, covariance, start)
    else:
        point, found, _ = _after_one_step(system, theta, dataset_index, covariance, near)
    converged = _newton(
        system, theta, dataset_index, covariance, point, found, _ITERATIONS if near is None else _FEW_ITERATIONS
    )
    if near is not None and len(failed := np.flatnonzero(~converged)):
        again = saddle_of(system, theta[failed], dataset_index[failed])
        point[:, failed], converged[failed] = again.point, again.converged
        found = system.expansion(theta, point, dataset_index, covariance)
    factor = SaddleFactor(system.pattern, found.blocks, covariance)
    return SaddlePoint(point, found.value, found.slopes, factor, kernels, converged & factor.is_positive)


def moved_saddle(system: LatentSystem, theta: Array, dataset_index: Index, start: Array) -> SaddlePoint:
    """The mode after so small a change of theta that one step from the old one, `start`, corrects it."""
    kernels = system.kernel_matrices(theta)
    covariance = system.covariance(kernels)
    point, found, factor = _after_one_step(system, theta, dataset_index, covariance, start)
    if not system.density.is_gaussian:
        factor = SaddleFactor(system.pattern, found.blocks, covariance)
    return SaddlePoint(point, found.value, found.slopes, factor, kernels, factor.is_positive)


def _after_one_step(
    system: LatentSystem, theta: Array, dataset_index: Index, covariance: Array | None, start: Array
) -> tuple[Array, DensityExpansion, SaddleFactor]:
    """The point after a whole Newton step, the expansion there, and the factors that gave the step."""
    point = np.array(np.broadcast_to(start, (2, len(theta), system.size)))
    found = system.expansion(theta, point, dataset_index, covariance)
    factor = SaddleFactor(system.pattern, found.blocks, covariance)
    point += factor.solve(found.slopes)
    return point, system.expansion(theta, point, dataset_index, covariance), factor


def _at_means(
    system: LatentSystem, theta: Array, dataset_index: Index, covariance: Array | None, start: Array
) -> tuple[Array, DensityExpansion]:
    """`start` with the paired nodes moved to their means, where the value is the joint density; and the expansion."""
    point = np.array(np.broadcast_to(start, (2, len(theta), system.size)))
    found = system.expansion(theta, point, dataset_index, covariance)
    if not found.slopes[1].any():
        return point, found
    innovations = np.array([np.zeros(point.shape[1:]), found.slopes[1]])
    point += innovations_solver(system, found.blocks, covariance).solve(innovations)
    return point, system.expansion(theta, point, dataset_index, covariance)


def _is_ascent(gain: Array, share: float, decrement: Array, value: Array) -> Mask:
    """Armijo's condition for this share of Newton's step, unless the whole gain would be lost in rounding."""
    rounding = _ROUNDING + _RELATIVE_ROUNDING * np.abs(value)
    return (gain > _SUFFICIENT_GAIN * share * decrement) | ((decrement < rounding) & (gain > -rounding))


def _newton(
    system: LatentSystem,
    theta: Array,
    dataset_index: Index,
    covariance: Array | None,
    point: Array,
    found: DensityExpansion,
    iterations: int,
) -> Mask:
    """Move `point` and `found` to the mode, in place. The constraints are linear, so every step keeps them."""
    converged = np.zeros(len(theta), dtype=bool)
    running = np.isfinite(found.value.sum(axis=1))
    damping = np.zeros(len(theta), dtype=np.intp)
    for _ in range(iterations):
        at = np.flatnonzero(running)
        if not len(at):
            break
        blocks = found.blocks[:, :, at]
        diagonal = blocks[0, 0, :, : system.size]
        diagonal += _DAMPINGS[damping[at], None] * np.abs(diagonal)
        factor = SaddleFactor(system.pattern, blocks, None if covariance is None else covariance[at])
        step = factor.solve(found.slopes[:, at])
        decrement = (step[0] * found.slopes[0, at]).sum(axis=1)
        is_uphill = factor.is_positive & (decrement > -_LAST_DECREMENT)
        converged[at] = is_uphill & (decrement < _LAST_DECREMENT) & (damping[at] == 0)
        damping[at] = np.where(is_uphill, np.maximum(damping[at] - 1, 0), damping[at] + 2)
        pending = np.flatnonzero(is_uphill)
        for share in 0.25 ** np.arange(_CUTS):
            if not len(pending):
                break
            own = at[pending]
            moved = point[:, own] + share * step[:, pending]
            new = system.expansion(
                theta[own], moved, dataset_index[own], None if covariance is None else covariance[own]
            )
            value = found.value[own].sum(axis=1)
            accepted = _is_ascent(new.value.sum(axis=1) - value, share, decrement[pending], value)
            accepted &= np.isfinite(new.slopes.sum(axis=(0, 2)))
            taken = own[accepted]
            point[:, taken] = moved[:, accepted]
            found.value[taken] = new.value[accepted]
            found.slopes[:, taken] = new.slopes[:, accepted]
            found.blocks[:, :, taken] = new.blocks[:, :, accepted]
            pending = pending[~accepted]
        running[at[pending]] = False
        running &= ~converged & (damping < len(_DAMPINGS))
    return converged


def block_scores(system: LatentSystem, theta: Array, dataset_index: Index, saddle: SaddlePoint) -> Array:
    """The gradient of each block's integral, shape (problems, blocks, coordinates)."""
    inverse = saddle.factor.inverse()
    slopes = saddle.slopes.copy()  # 0 but for rounding, which the adjoint then cancels
    if not system.density.is_gaussian:
        inputs = system.inputs(theta, saddle.point, slopes, inverse)
        for term in system.terms:
            if any(slope.has_parameters for slope in term.score_graphs[0]):
                slopes += system.as_vector(
                    summed(term.to_slopes, term.values(term.score_graphs[0], inputs, dataset_index))
                )
    adjoint = saddle.factor.solve(slopes)
    inputs = system.inputs(theta, saddle.point, adjoint, inverse)
    scores = np.asarray(sum(term.gradients(term.score_graphs[1], inputs, dataset_index) for term in system.terms))
    if system.kernels:
        scores[:, 0] += _kernel_scores(system, theta, saddle, adjoint)
    return scores


def _kernel_scores(system: LatentSystem, theta: Array, saddle: SaddlePoint, adjoint: Array) -> Array:
    """The share of the score that comes through the covariances of Gaussian processes."""
    scores = np.zeros(theta.shape)
    for term, matrix in zip(system.kernels, saddle.kernels, strict=True):
        nodes = system.pattern.core[term.span]
        multipliers, moves = saddle.point[1][:, nodes], adjoint[1][:, nodes]
        weights = multipliers[..., None] * (multipliers + 2 * moves)[:, None]
        weights -= saddle.factor.core_precision()[:, term.span, term.span]
        by_input = matrix.slopes(weights + weights.swapaxes(1, 2)) / 4
        for expr, slope in zip(term.exprs, by_input, strict=True):
            leaves = system.density.parameters_in(expr)
            partials = program(gradient(expr, leaves), system.density.layout).values(theta, term.rows) if leaves else ()
            for leaf, partial in zip(leaves, partials, strict=True):
                levels = codes_in(leaf.args[0], term.rows) if leaf.args else np.zeros(term.rows.size, dtype=np.intp)
                np.add.at(scores.T, system.density.layout[leaf.name] + levels, (slope * partial).T)
    return scores
