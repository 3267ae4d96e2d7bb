"""Fixed quadrature rules: points and weights, for which Σ weight·f(point) approximates an integral of f.

A rule on (0, 1) gives an expectation under any continuous distribution, since E f(Y) = ∫ f(quantile(u)) du.
Rules are cached and shared, so their arrays must not be changed.
"""

from __future__ import annotations

import math
from functools import cache, lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, hermite_e, legendre
from scipy.special import log_expit

from thetahat.numerics.arrays import Array

#: The corners of a product rule that weigh less than this are lost in the rounding of its sum.
_NEGLIGIBLE_CORNER = 1e-15
#: Points of less probability are left out of `normal_rule`. Some integrands grow fast, so this is far below rounding.
_NEGLIGIBLE_TAIL = 1e-40
#: The end of the range of t for each `extent` of `sinh_trapezoid`. They reach z = 21, 82, 605, 3e4 and 1e8.
_EXTENTS = (8, 12, 18, 30, 54)
#: Dimensions -> Gauss-Hermite points on each axis, which keeps a product rule to several hundred points.
_POINTS_PER_AXIS = {2: 15, 3: 7, 4: 5}
_RANDOM_POINTS = 1024


class QuadratureRule(NamedTuple):
    """Points, with the axes of a rule in several dimensions last, and their weights."""

    points: Array
    weights: Array


class LogitRule(NamedTuple):
    """A rule on (0, 1) whose points are too near the ends for floats: their logits, and the logs of the weights."""

    logits: Array
    log_weights: Array


@cache
def gauss_legendre(count: int) -> QuadratureRule:
    """On (0, 1). It is exact for polynomials of degree below 2·count."""
    points, weights = legendre.leggauss(count)
    return QuadratureRule((points + 1) / 2, weights / 2)


def clenshaw_curtis(degree: int) -> QuadratureRule:
    """On [0, 1], ends included. Every other one of its degree + 1 points belongs to the rule of half the degree."""
    orders = np.arange(degree + 1)
    angles = np.pi * orders / degree
    moments = np.array([0 if k % 2 else 1 / (1 - k * k) for k in orders])
    return QuadratureRule((1 - np.cos(angles)) / 2, np.linalg.solve(np.cos(np.outer(orders, angles)), moments))


def tanh_sinh(step: float, count: int) -> LogitRule:
    """On (0, 1), with `count` points on each side of ½. It allows poles at the ends (Takahasi and Mori 1974)."""
    grid = np.arange(-count, count + 1) * step
    logits = math.pi * np.sinh(grid)
    return LogitRule(logits, np.log(step * math.pi * np.cosh(grid)) + log_expit(logits) + log_expit(-logits))


@cache
def sinh_trapezoid(fineness: int, extent: int) -> QuadratureRule:
    """For ∫ f(z) dz over the real line: the trapezoid rule in t, where z = 3·sinh(t/3). Points have shape (count, 1).

    Unlike Gauss-Hermite it converges fast on skewed and heavy tails too. Each unit of `fineness` halves the step.
    """
    step = 0.5 ** (fineness + 1)
    t = np.arange(-_EXTENTS[extent], _EXTENTS[extent] + step / 2, step)
    return QuadratureRule(3 * np.sinh(t / 3)[:, None], step * np.cosh(t / 3))


@cache
def gauss_hermite(count: int, axes: int, corners: bool = False) -> QuadratureRule:
    """For a mean under the standard normal in `axes` dimensions: the product rule with `count` points on each axis.

    Points of negligible weight are left out unless `corners` is set, as it must be for heavier tails than the normal's.
    """
    line, weights = hermite_e.hermegauss(count)
    points = np.stack(np.meshgrid(*[line] * axes, indexing="ij"), axis=-1).reshape(-1, axes)
    product = reduce(np.multiply.outer, [weights / weights.sum()] * axes).ravel()
    kept = product > (0 if corners else _NEGLIGIBLE_CORNER)
    return QuadratureRule(points[kept], product[kept])


def normal_trapezoid(count: int, reach: float) -> QuadratureRule:
    """For a mean under the standard normal: `count` evenly spaced points from -reach to reach."""
    points = np.linspace(-reach, reach, count)
    density = np.exp(-(points**2) / 2)
    return QuadratureRule(points, density / density.sum())


@lru_cache(maxsize=32)
def normal_rule(axes: int, fineness: int | None, seed: int) -> QuadratureRule:
    """For a mean under the standard normal in any number of dimensions, by the rule that suits that number.

    `fineness` refines the rule for one dimension. With None, the rule is exact only up to cubic polynomials
    (Stroud 1957). Past four dimensions the points are random, with exactly the right mean and covariance.
    """
    if not axes:
        return QuadratureRule(np.zeros((1, 0)), np.ones(1))
    if fineness is None:
        return _antithetic(math.sqrt(axes) * np.eye(axes))
    if axes > max(_POINTS_PER_AXIS):
        draws = np.random.default_rng(seed).standard_normal((_RANDOM_POINTS // 2, axes))
        return _antithetic(np.linalg.qr(draws)[0] * math.sqrt(len(draws)))
    if axes == 1:
        points, widths = sinh_trapezoid(fineness, 0)
        weights = widths * np.exp(-(points[:, 0] ** 2) / 2) / math.sqrt(2 * math.pi)
    else:
        points, weights = gauss_hermite(_POINTS_PER_AXIS[axes], axes)
    kept = weights > _NEGLIGIBLE_TAIL
    return QuadratureRule(points[kept], weights[kept] / weights.sum())


def _antithetic(points: Array) -> QuadratureRule:
    """The points and their mirror images, with equal weights."""
    return QuadratureRule(np.concatenate([points, -points]), np.full(2 * len(points), 0.5 / len(points)))


def lattice_rules(lengths: Array, count: int) -> QuadratureRule:
    """For each length L, a row of `count` whole numbers, and weights that stand for the sum over 0 … L - 1.

    The sum is exact for polynomials of degree below `count`. If L is less than `count`, the spare weights are 0.
    """
    order = np.arange(count)
    size = np.maximum(lengths, count)[:, None]
    points = order + np.round((size - count) * (1 - np.cos(np.pi * order / (count - 1))) / 2)
    # The sums of the Chebyshev polynomials, by the Gauss rule of the discrete uniform measure (Golub and Welsch 1969).
    k = order[1:]
    jacobi = np.zeros((len(lengths), count, count))
    jacobi[:, k, k - 1] = k * np.sqrt((1 - (k / size) ** 2) / (4 * k**2 - 1))
    nodes, vectors = np.linalg.eigh(jacobi)
    sums = size * np.einsum("lk,lkj->lj", vectors[:, 0] ** 2, chebyshev.chebvander(nodes, count - 1))
    basis = chebyshev.chebvander((2 * points + 1) / size - 1, count - 1)
    weights = np.linalg.solve(basis.swapaxes(1, 2), sums[..., None])[..., 0]
    return QuadratureRule(points, np.where(size > count, weights, order < lengths[:, None]))
