"""Neyman's smooth test of a family, less what the estimated parameters can absorb (Thomas and Pierce 1979)."""

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, column
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.estimate.adequacy.alternatives import Alternatives, Misfit
from thetahat.estimate.adequacy.fitted import FALSE_ALARM_RATE, SCREEN_SLACK, FittedBatch, FittedFactor, chance
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.curvature import DenseCurvature
from thetahat.numerics.quadrature.rules import gauss_legendre

#: With fewer rows the statistic is far from χ².
FEWEST_ROWS = 20
#: Legendre polynomials of degree 1 to 4 in 2u - 1, as columns of coefficients, with variance 1 under the uniform.
POLYNOMIALS = np.diag(np.sqrt(np.arange(1, 10, 2)))[:, 1:]
#: Added to each variance, for the error of the quadrature; and over n, for the terms of second order.
_VARIANCE_FLOOR, _SECOND_ORDER = 0.02, 2
#: Each fitted level draws its own rows toward the middle, which moves a sum by up to about this much. With many levels
#: that bias outgrows the sums' standard errors (Neyman and Scott 1948).
_BIAS_PER_LEVEL = 0.5
#: Tails that are lighter by this normal score mean two humps, which no skewed family mends.
_TWO_HUMPS = 4
#: Rows × parameters past which estimation is not allowed for. That makes the test conservative.
_MOST_SCORES = 50_000
#: The values of one row at which its scores are taken.
QUADRATURE_POINTS = 40

_WORDING = {
    Misfit.SPREAD: "they are more spread out",
    Misfit.NARROW: "they are more concentrated",
    Misfit.ZEROS: "too many of them are 0",
    Misfit.SKEW: "their skew is different",
    Misfit.TAILS: "they have heavier tails",
    Misfit.FLAT: "they have another shape",
}


def smooth_test(fitted: FittedFactor) -> tuple[Misfit, float] | None:
    """The kind of misfit and its p-value, if the ranks of the rows are not uniform."""
    n = fitted.dataset.n
    if n < FEWEST_ROWS:
        return None
    sums = polynomial_sums(np.exp(fitted.ranks.below), np.exp(fitted.ranks.up_to), fitted.weights)
    if not np.isfinite(sums).all():
        return None
    variance = _variance(residual_covariance(fitted), np.array(n))
    if (blocks := fitted.optimum.likelihood.blocks) is not None:
        variance += (_BIAS_PER_LEVEL * (blocks.size - len(blocks.border))) ** 2 * np.eye(len(sums))
    pvalue = float(_pvalue(sums, variance))
    if not pvalue < FALSE_ALARM_RATE:
        return None
    _, spread, skew, tails = sums / np.sqrt(np.diag(variance))
    if fitted.factor.distribution.discrete:
        return misfit_of_counts(fitted, spread, np.average(fitted.density(ZERO), weights=fitted.weights)), pvalue
    return misfit_of_density(spread, skew, tails), pvalue


def may_misfit(batch: FittedBatch) -> Mask:
    """The data sets for which `smooth_test` may find something."""
    suspect = batch.n >= FEWEST_ROWS
    if not suspect.any():
        return suspect
    sums = polynomial_sums(np.exp(batch.ranks.below), np.exp(batch.ranks.up_to), batch.weights)
    level = SCREEN_SLACK * FALSE_ALARM_RATE
    if batch.factor.distribution.gaussian() is not None:
        suspect &= ~(_pvalue(sums, _variance(_least_gaussian_covariance(), batch.n)) > level)
    if len(at := np.flatnonzero(suspect)):
        rows, theta = batch.estimates.rows, batch.estimates.theta[at]
        likelihood = batch.estimates.likelihood.on(Rows(rows.size, {name: x[at] for name, x in rows.columns.items()}))
        kept = _residual_covariances(likelihood, batch.factor, theta, likelihood.free, batch.weights[at])
        suspect[at] = ~(_pvalue(sums[at], _variance(kept, batch.n[at])) > level)
    return suspect


def _least_gaussian_covariance() -> Array:
    """A lower bound on `residual_covariance`: any score of a normal row is a combination of z and z²."""
    points, shares = gauss_legendre(QUADRATURE_POINTS)
    scores = special.ndtri(points) ** np.array([[1], [2]])
    scores -= (scores @ shares)[:, None]
    crossed = (scores * shares) @ legendre.legval(2 * points - 1, POLYNOMIALS).T
    return np.asarray(np.eye(POLYNOMIALS.shape[1]) - crossed.T @ np.linalg.solve((scores * shares) @ scores.T, crossed))


def _variance(kept: Array, n: Array) -> Array:
    """Of the sums over n rows, given the covariance that one row keeps."""
    n = n[..., None, None]
    return n * (kept + (_VARIANCE_FLOOR + _SECOND_ORDER / n) * np.eye(POLYNOMIALS.shape[1]))


def _pvalue(sums: Array, variance: Array) -> Array:
    statistic = np.vecdot(sums, np.linalg.solve(variance, sums[..., None])[..., 0])
    return np.asarray(special.chdtrc(POLYNOMIALS.shape[1], statistic))


def misfit_finding(fitted: FittedFactor, kind: Misfit, pvalue: float, alternatives: Alternatives) -> Finding:
    """A misfit in words."""
    label = fitted.factor.label
    message = f"The values of {label} do not look like {alternatives.family}: {_WORDING[kind]} ({chance(pvalue)})."
    return Finding("misfit", (), f"{message} {alternatives.for_misfit(kind)}")


def polynomial_sums(low: Array, high: Array, weights: Array) -> Array:
    """The sum of each polynomial over the rows (the last axis), whose ranks lie between `low` and `high`.

    A count or a censored row stands for the average over that range, which only lowers the variance.
    """
    points, shares = gauss_legendre(1 if np.array_equal(low, high) else 3)  # three are exact for degree 4
    values = (legendre.legvander(2 * (low + point * (high - low)) - 1, len(POLYNOMIALS) - 1) for point in points)
    sums = np.array([(weights[..., None, :] @ each)[..., 0, :] for each in values])
    return np.asarray(np.tensordot(shares, sums, 1) @ POLYNOMIALS)


def misfit_of_density(spread: float, skew: float, tails: float) -> Misfit:
    """The kind of a misfit, from the normal scores of the polynomials of degree 2 to 4."""
    if abs(skew) > max(abs(spread), abs(tails)) and tails > -_TWO_HUMPS:
        return Misfit.SKEW
    return Misfit.TAILS if tails > 0 else Misfit.FLAT


def misfit_of_counts(fitted: FittedFactor, spread: float, expected_zeros: float) -> Misfit:
    """The kind of a misfit, from the normal score of degree 2 and the share of zeros that the fit expects."""
    if spread > 0:
        return Misfit.SPREAD
    # Where most counts are 0, their ranks are the middle ones, so extra zeros also crowd the ranks together.
    is_zero = data_values(fitted.factor.seen * ops.equal(fitted.factor.response, 0), fitted.optimum.likelihood.rows)
    if np.average(is_zero, weights=fitted.weights) > max(expected_zeros, 0.5):
        return Misfit.ZEROS
    return Misfit.TAILS if _pearson_dispersion(fitted) > 1 else Misfit.NARROW


def _pearson_dispersion(fitted: FittedFactor) -> float:
    """The scatter over the family's. If it is above 1 while the ranks bunch together, a few large counts make it up."""
    likelihood, factor = fitted.optimum.likelihood, fitted.factor
    if not (likelihood.factorises and factor.is_exact):
        return np.nan
    square = (factor.response - factor.distribution.mean()) ** 2 / factor.distribution.variance()
    values = likelihood.evaluate([square], fitted.optimum.theta[None], likelihood.rows)[0, 0]
    return float(np.average(values, weights=fitted.weights))


def residual_covariance(fitted: FittedFactor) -> Array:
    """The covariance that the polynomials keep after regression on the scores, for one row, by quadrature."""
    optimum = fitted.optimum
    estimated = optimum.free & ~optimum.doubtful
    theta, weights = optimum.theta[None], fitted.weights[None]
    return np.asarray(_residual_covariances(optimum.likelihood, fitted.factor, theta, estimated, weights)[0])


def _residual_covariances(
    likelihood: LogLikelihood, factor: Factor, theta: Array, estimated: Mask, weights: Array
) -> Array:
    """The same for each data set of the likelihood, given a row of `theta` and of `weights` for each."""
    distribution, rows, dataset_index = factor.distribution, likelihood.rows, np.arange(len(theta))
    whole = np.tile(np.eye(POLYNOMIALS.shape[1]), (len(theta), 1, 1))
    if likelihood.has_prior or not estimated.any() or needs_all_rows(factor.expressions):
        return whole
    varies = any(argument.expr.by_row for argument in distribution.arguments())
    count = min(rows.size, max(100, 10 * len(estimated))) if varies else 1
    if count * len(estimated) > _MOST_SCORES:
        return whole

    chosen = np.random.default_rng(0).choice(rows.size, count, replace=False)
    points, shares = gauss_legendre(QUADRATURE_POINTS)
    grid = Rows(count * len(points), {**rows.take(chosen.repeat(len(points))).columns, "#u": np.tile(points, count)})
    values = likelihood.evaluate([distribution.quantile(column("#u"))], theta, grid, dataset_index)[0]
    grid = Rows(grid.size, {**grid.columns, "#value": values})
    scores = likelihood.jacobian(distribution.logpdf_inside(column("#value")), theta, grid, dataset_index)
    if not np.isfinite(scores.sum()):
        scores = np.nan_to_num(scores, posinf=0, neginf=0)
    scores = scores.swapaxes(1, 2).reshape(len(theta), len(estimated), count, len(points))
    scores -= (scores @ shares)[..., None]
    row_shares = weights[:, chosen] / weights[:, chosen].sum(axis=1, keepdims=True)
    weighted = scores * (row_shares[..., None] * shares)[:, None]
    crossed = weighted.sum(axis=2) @ legendre.legval(2 * points - 1, POLYNOMIALS).T
    flat = len(theta), len(estimated), grid.size
    information = weighted.reshape(flat) @ scores.reshape(flat).swapaxes(1, 2)
    return np.asarray(whole - crossed.swapaxes(1, 2) @ DenseCurvature(information, estimated).inverse() @ crossed)
