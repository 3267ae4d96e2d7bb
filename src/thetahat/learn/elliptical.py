"""The likelihood of a multivariate normal or t with missing cells: its maximum by EM, and its information.

After Little and Rubin, Statistical Analysis with Missing Data, and Liu and Rubin (1995) for the t.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import digamma, gammaln, zeta

from thetahat.learn.base import Floats
from thetahat.learn.covariance import FLAT, LOG_2PI, Ellipsoid, scatter

_DF = (0.1, 1e4)  # beyond the upper end a t is taken to be normal
_COLLAPSED = 1e-20  # a share of the standardised variance
_TOL = 1e-10  # the largest change in a standardised estimate at convergence
_SHRINKING = 1e-4  # a least variance that falls by this share in a step may be collapsing
_START_DF = 4.0
_STEPS_AT_START_DF = 5  # distances say little about the tails until the scale is about right


@dataclass(frozen=True)
class NormalInverseWishart:
    """Normal-inverse-Wishart: Σ ~ IW(scale, df), and μ ~ N(mean, Σ / rows)."""

    mean: Floats
    rows: float
    scale: Floats
    df: float

    @property
    def power(self) -> float:
        """The number of rows that the prior adds to the power of det Σ."""
        return self.df + len(self.mean) + 2


@dataclass(frozen=True)
class EllipticalEstimate:
    """A location, a scale matrix and degrees of freedom (infinite for a normal), and how EM ended."""

    mean: Floats
    scale: Floats
    df: float
    steps: int = 1
    converged: bool = True


class Mahalanobis(NamedTuple):
    """Distances and their by-products, with Σ cut down to the cells that are present."""

    squares: Floats  # by row: (x - μ)'Σ⁻¹(x - μ)
    log_dets: Floats  # by row: log det Σ
    gradients: Floats  # by row: Σ⁻¹(x - μ)
    whiteners: Floats  # by pattern: the W with W'W = Σ⁻¹


class Incomplete:
    """Rows grouped by the cells that they have."""

    def __init__(self, rows: Floats) -> None:
        self.rows = rows
        self.seen = ~np.isnan(rows)
        self.complete = bool(self.seen.all())
        self.sizes = self.seen.sum(axis=1)
        if self.complete:
            self.patterns = np.ones((1, rows.shape[1]), dtype=bool)
            self.pattern = np.zeros(len(rows), dtype=np.intp)
        else:
            self.patterns, self.pattern = np.unique(self.seen, axis=0, return_inverse=True)
        self.groups = np.split(np.argsort(self.pattern, kind="stable"), np.cumsum(np.bincount(self.pattern))[:-1])

    def distances(self, mean: Floats, scale: Floats) -> Mahalanobis:
        """Each row's distance from the mean, over the cells that it has."""
        whole = Ellipsoid.of(scale)
        correlation = (whole.axes * whole.variances) @ whole.axes.T
        both = self.patterns[:, :, None] & self.patterns[:, None, :]
        roots = np.linalg.cholesky(np.where(both, correlation, np.eye(len(mean))))
        log_dets = 2 * (np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1) + self.patterns @ np.log(whole.sd))
        whiteners = np.linalg.inv(roots) * both / whole.sd
        residuals = np.where(self.seen, self.rows - mean, 0.0)
        white, gradients = np.empty_like(residuals), np.empty_like(residuals)
        for group, whitener in zip(self.groups, whiteners, strict=True):
            white[group] = residuals[group] @ whitener.T
            gradients[group] = white[group] @ whitener
        return Mahalanobis((white**2).sum(axis=1), log_dets[self.pattern], gradients, whiteners)

    def log_density(self, at: EllipticalEstimate) -> Floats:
        """The log density of the cells that each row has."""
        squares, log_dets, _, _ = self.distances(at.mean, at.scale)
        return _log_generator(squares, self.sizes, at.df) - log_dets / 2

    def filled(self, mean: Floats, scale: Floats, gradients: Floats) -> Floats:
        """The rows, with each missing cell at its conditional centre."""
        return np.where(self.seen, self.rows, mean + gradients @ scale)


def _log_generator(squares: Floats, sizes: NDArray[np.intp], df: float) -> Floats:
    """The log density of a spherical t or normal in `sizes` dimensions, at squared distances from its centre."""
    if math.isinf(df):
        return np.asarray(-(squares + sizes * LOG_2PI) / 2)
    constant = gammaln((df + sizes) / 2) - gammaln(df / 2) - sizes * math.log(df * math.pi) / 2
    return np.asarray(constant - (df + sizes) / 2 * np.log1p(squares / df))


def _best_df(squares: Floats, sizes: NDArray[np.intp], weights: Floats) -> float:
    """The degrees of freedom that maximise the likelihood at the given distances (ECME)."""
    counts = np.bincount(sizes, weights)

    def slope(log_df: float) -> float:
        df = math.exp(log_df)
        constant = counts @ (digamma((df + np.arange(len(counts))) / 2) - digamma(df / 2))
        return float(constant + weights @ ((squares - sizes) / (df + squares) - np.log1p(squares / df)))

    low, high = np.log(_DF)
    if slope(high) >= 0:
        return math.inf
    return _DF[0] if slope(low) <= 0 else math.exp(brentq(slope, low, high))


def maximise(
    data: Incomplete,
    weights: Floats,
    df: float | None,
    prior: NormalInverseWishart | None,
    max_iter: int,
    free: NDArray[np.bool_] | bool = True,
) -> EllipticalEstimate:
    """The mode for standardised rows. `df` is estimated if None; covariances outside the blocks `free` are zero."""
    d = data.rows.shape[1]
    counts = np.bincount(data.pattern, weights)
    absent = ~data.patterns[:, :, None] & ~data.patterns[:, None, :]
    mean = np.zeros(d)
    scale = np.eye(d)
    current_df = _START_DF if df is None else df
    least_variance = 1.0
    for step in range(1, max_iter + 1):
        squares, _, gradients, whiteners = data.distances(mean, scale)
        warming_up = df is None and step <= _STEPS_AT_START_DF
        if df is None and not warming_up:
            current_df = _best_df(squares, data.sizes, weights)
        # Dividing by the sum of these rather than by n is faster, with the same limit (Kent, Tyler and Vardi, 1994).
        em_weights = weights if math.isinf(current_df) else weights * (current_df + data.sizes) / (current_df + squares)
        filled = data.filled(mean, scale, gradients)
        total = float(em_weights.sum())
        centre = em_weights @ filled / total
        sums = scatter(filled - centre, em_weights)
        if not data.complete:
            explained = whiteners @ scale
            sums += np.tensordot(counts, (scale - explained.mT @ explained) * absent, 1)
        if prior is not None:
            gap = prior.mean - centre
            share = prior.rows / (prior.rows + total)
            centre = centre + share * gap
            sums = sums + prior.scale + share * total * np.outer(gap, gap)
            total += prior.power
        following = np.where(free, sums / total, 0.0)
        np.fill_diagonal(following, np.maximum(np.diag(following), _COLLAPSED))
        sd = np.sqrt(np.diag(following))
        change = max(np.abs((centre - mean) / sd).max(), np.abs((following - scale) / np.outer(sd, sd)).max())
        mean, scale = centre, following
        if data.complete and df == math.inf:  # the closed form
            return EllipticalEstimate(mean, scale, current_df, step)
        # A collapse also moves by small steps, so go on while the least variance is still shrinking.
        before = least_variance
        least_variance = float(Ellipsoid.of(scale).variances[0])
        converged = change < _TOL and least_variance > (1 - _SHRINKING) * before
        degenerate = least_variance <= 4 * FLAT or collapsed(scale).any()
        if (converged or degenerate) and not warming_up:
            return EllipticalEstimate(mean, scale, current_df, step)
    return EllipticalEstimate(mean, scale, current_df, max_iter, converged=False)


def collapsed(scale: Floats) -> NDArray[np.bool_]:
    """The standardised columns whose scale has shrunk to nothing."""
    return np.asarray(np.diag(scale) <= _COLLAPSED)


def information(
    data: Incomplete,
    weights: Floats,
    at: EllipticalEstimate,
    prior: NormalInverseWishart | None,
    free_df: bool,
    basis: Floats,
) -> Floats:
    """The observed information of m, the upper triangle of S and, if free, df, where μ = Bm and Σ = BSB'.

    A basis B that is a root of Σ keeps the matrix well conditioned however close the columns are.
    """
    d = len(at.mean)
    df = at.df
    i, j = np.triu_indices(d)
    twice = np.where(i == j, 1.0, 2.0)  # an entry off the diagonal stands in two places
    squares, _, gradients, whiteners = data.distances(at.mean, at.scale)
    gradients = gradients @ basis
    whiteners = whiteners @ basis
    precisions = whiteners.mT @ whiteners
    em_weights = weights if math.isinf(df) else weights * (df + data.sizes) / (df + squares)
    counts = np.bincount(data.pattern, weights)
    masses = np.bincount(data.pattern, em_weights)
    firsts = np.array([em_weights[group] @ gradients[group] for group in data.groups])
    seconds = np.array([scatter(gradients[group], em_weights[group]) for group in data.groups])
    if prior is not None:  # it acts as one more pattern, with every cell present
        whitener = Ellipsoid.of(at.scale).whitener
        to_gradient = basis.T @ whitener @ whitener.T
        precision = to_gradient @ basis
        gradient = to_gradient @ (prior.mean - at.mean)
        second = to_gradient @ prior.scale @ to_gradient.T + prior.rows * np.outer(gradient, gradient)
        counts = np.append(counts, prior.power)
        masses = np.append(masses, prior.rows)
        firsts = np.vstack([firsts, prior.rows * gradient])
        seconds = np.concatenate([seconds, second[None]])
        precisions = np.concatenate([precisions, precision[None]])

    cross = np.tensordot(precisions, firsts, (0, 0))
    cross = (cross[:, i, j] + cross[:, j, i]) * twice / 2
    inner = np.tensordot(precisions, seconds - counts[:, None, None] * precisions / 2, (0, 0)).transpose(0, 2, 1, 3)
    inner = inner[i, j] + inner[j, i]
    inner = (inner[:, i, j] + inner[:, j, i]) * np.outer(twice, twice) / 4
    matrix = np.block([[np.tensordot(masses, precisions, 1), cross], [cross.T, inner]])
    if math.isinf(df):
        return matrix

    with_df = np.zeros(len(matrix))
    for some in np.array_split(np.arange(len(gradients)), 1 + len(gradients) // 2048):
        slopes = -np.hstack(
            [2 * gradients[some], gradients[some][:, i] * gradients[some][:, j] * twice]
        )  # of the squared distance
        matrix -= scatter(slopes, em_weights[some] / (df + squares[some]) / 2)
        with_df += (weights[some] * (squares[some] - data.sizes[some]) / (df + squares[some]) ** 2 / 2) @ slopes
    if not free_df:
        return matrix
    df_curvature = (zeta(2, (df + data.sizes) / 2) - zeta(2, df / 2)) / 2
    df_curvature = df_curvature + squares / (df * (df + squares)) - (squares - data.sizes) / (df + squares) ** 2
    return np.block([[matrix, with_df[:, None]], [with_df, np.array(-weights @ df_curvature / 2)]])
