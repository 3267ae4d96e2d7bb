"""The likelihood of a multivariate normal or t with missing cells: its maximum by EM, and its information.

After Little and Rubin, Statistical Analysis with Missing Data, and Liu and Rubin (1995) for the t.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import digamma, gammaln, zeta

from thetahat.learn.base import Floats
from thetahat.learn.covariance import FLAT, LOG_2PI, Ellipsoid, scatter

_DF = (0.1, 1e4)  # beyond the upper end a t is taken to be normal
_COLLAPSED = 1e-20  # a share of the standardised variance
_TOL = 1e-10


@dataclass(frozen=True)
class Prior:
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
class Estimate:
    """A location, a scale matrix and degrees of freedom (infinite for a normal), and how EM ended."""

    mean: Floats
    scale: Floats
    df: float
    steps: int = 1
    converged: bool = True


class Incomplete:
    """Rows grouped by the cells that they have."""

    def __init__(self, rows: Floats) -> None:
        self.rows, self.seen = rows, ~np.isnan(rows)
        self.complete, self.sizes = bool(self.seen.all()), self.seen.sum(axis=1)
        if self.complete:
            self.patterns, self.pattern = np.ones((1, rows.shape[1]), dtype=bool), np.zeros(len(rows), dtype=np.intp)
        else:
            self.patterns, self.pattern = np.unique(self.seen, axis=0, return_inverse=True)
        self.groups = np.split(np.argsort(self.pattern, kind="stable"), np.cumsum(np.bincount(self.pattern))[:-1])

    def distances(self, mean: Floats, scale: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """By row: the squared Mahalanobis distance, log det Σ and Σ⁻¹(x - μ). By pattern: the W with W'W = Σ⁻¹."""
        whole = Ellipsoid.of(scale)
        correlation = (whole.axes * whole.variances) @ whole.axes.T
        both = self.patterns[:, :, None] & self.patterns[:, None, :]
        roots = np.linalg.cholesky(np.where(both, correlation, np.eye(len(mean))))
        log_dets = 2 * (np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1) + self.patterns @ np.log(whole.sd))
        whiteners = np.linalg.inv(roots) * both / whole.sd
        residuals = np.where(self.seen, self.rows - mean, 0.0)
        white, pulls = np.empty_like(residuals), np.empty_like(residuals)
        for group, whitener in zip(self.groups, whiteners, strict=True):
            white[group] = residuals[group] @ whitener.T
            pulls[group] = white[group] @ whitener
        return (white**2).sum(axis=1), log_dets[self.pattern], pulls, whiteners

    def log_density(self, at: Estimate) -> Floats:
        """The log density of the cells that each row has."""
        squares, log_dets, _, _ = self.distances(at.mean, at.scale)
        return _radial(squares, self.sizes, at.df) - log_dets / 2

    def filled(self, mean: Floats, scale: Floats, pulls: Floats) -> Floats:
        """The rows, with each missing cell at its conditional centre."""
        return np.where(self.seen, self.rows, mean + pulls @ scale)


def _radial(squares: Floats, sizes: NDArray[np.intp], df: float) -> Floats:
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
    prior: Prior | None,
    max_iter: int,
    free: NDArray[np.bool_] | bool = True,
) -> Estimate:
    """The mode for standardised rows. `df` is estimated if None; covariances outside the blocks `free` are zero."""
    d, counts = data.rows.shape[1], np.bincount(data.pattern, weights)
    absent = ~data.patterns[:, :, None] & ~data.patterns[:, None, :]
    mean, scale, current = np.zeros(d), np.eye(d), 4.0 if df is None else df
    thinnest = 1.0
    for step in range(1, max_iter + 1):
        squares, _, pulls, whiteners = data.distances(mean, scale)
        if df is None and step > 5:  # distances say little about the tails until the scale is about right
            current = _best_df(squares, data.sizes, weights)
        # Dividing by the sum of these rather than by n is faster, with the same limit (Kent, Tyler and Vardi, 1994).
        trust = weights if math.isinf(current) else weights * (current + data.sizes) / (current + squares)
        filled, total = data.filled(mean, scale, pulls), float(trust.sum())
        centre = trust @ filled / total
        sums = scatter(filled - centre, trust)
        if not data.complete:
            explained = whiteners @ scale
            sums += np.tensordot(counts, (scale - explained.mT @ explained) * absent, 1)
        if prior is not None:
            gap, share = prior.mean - centre, prior.rows / (prior.rows + total)
            centre, sums = centre + share * gap, sums + prior.scale + share * total * np.outer(gap, gap)
            total += prior.power
        following = np.where(free, sums / total, 0.0)
        np.fill_diagonal(following, np.maximum(np.diag(following), _COLLAPSED))
        sd = np.sqrt(np.diag(following))
        change = max(np.abs((centre - mean) / sd).max(), np.abs((following - scale) / np.outer(sd, sd)).max())
        mean, scale = centre, following
        exact = data.complete and df == math.inf
        # A collapse also moves by small steps, so go on while the thinnest direction is still shrinking.
        before, thinnest = thinnest, float(Ellipsoid.of(scale).variances[0])
        settled = change < _TOL and thinnest > (1 - 1e-4) * before
        if exact or ((df is not None or step > 5) and (settled or thinnest <= 4 * FLAT or collapsed(scale).any())):
            return Estimate(mean, scale, current, step)
    return Estimate(mean, scale, current, max_iter, converged=False)


def collapsed(scale: Floats) -> NDArray[np.bool_]:
    """The standardised columns whose scale has shrunk to nothing."""
    return np.asarray(np.diag(scale) <= _COLLAPSED)


def information(
    data: Incomplete, weights: Floats, at: Estimate, prior: Prior | None, free_df: bool, basis: Floats
) -> Floats:
    """The observed information of m, the upper triangle of S and, if free, df, where μ = Bm and Σ = BSB'.

    A basis B that is a root of Σ keeps the matrix well conditioned however close the columns are.
    """
    d, df = len(at.mean), at.df
    i, j = np.triu_indices(d)
    twice = np.where(i == j, 1.0, 2.0)  # an entry off the diagonal stands in two places
    squares, _, pulls, whiteners = data.distances(at.mean, at.scale)
    pulls, whiteners = pulls @ basis, whiteners @ basis
    precisions = whiteners.mT @ whiteners
    trust = weights if math.isinf(df) else weights * (df + data.sizes) / (df + squares)
    counts, masses = np.bincount(data.pattern, weights), np.bincount(data.pattern, trust)
    firsts = np.array([trust[group] @ pulls[group] for group in data.groups])
    seconds = np.array([scatter(pulls[group], trust[group]) for group in data.groups])
    if prior is not None:  # it acts as one more pattern, with every cell present
        whitener = Ellipsoid.of(at.scale).whitener
        pulling = basis.T @ whitener @ whitener.T
        precision, pull = pulling @ basis, pulling @ (prior.mean - at.mean)
        second = pulling @ prior.scale @ pulling.T + prior.rows * np.outer(pull, pull)
        counts, masses = np.append(counts, prior.power), np.append(masses, prior.rows)
        firsts, seconds = np.vstack([firsts, prior.rows * pull]), np.concatenate([seconds, second[None]])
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
    for some in np.array_split(np.arange(len(pulls)), 1 + len(pulls) // 2048):
        slopes = -np.hstack([2 * pulls[some], pulls[some][:, i] * pulls[some][:, j] * twice])  # of the squared distance
        matrix -= scatter(slopes, trust[some] / (df + squares[some]) / 2)
        with_df += (weights[some] * (squares[some] - data.sizes[some]) / (df + squares[some]) ** 2 / 2) @ slopes
    if not free_df:
        return matrix
    bend = (zeta(2, (df + data.sizes) / 2) - zeta(2, df / 2)) / 2
    bend = bend + squares / (df * (df + squares)) - (squares - data.sizes) / (df + squares) ** 2
    return np.block([[matrix, with_df[:, None]], [with_df, np.array(-weights @ bend / 2)]])
