"""Misfit, outlying rows and outlying groups, for rows that depend on each other through latents.

Given the true latents, the rows' ranks are independent and uniform. Each statistic here is the mean, given the data, of
one that would use those ranks. It has the same expectation and no more variance (Rao and Blackwell), so its test stays
valid however much the residuals of small groups shrink.
"""

from functools import partial

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.interpreter import data_values
from thetahat.errors import listing
from thetahat.estimate.adequacy.alternatives import Alternatives, Misfit
from thetahat.estimate.adequacy.fitted import FALSE_ALARM_RATE, FittedFactor
from thetahat.estimate.adequacy.misfit import (
    FEWEST_ROWS,
    POLYNOMIALS,
    misfit_finding,
    misfit_of_counts,
    misfit_of_density,
)
from thetahat.estimate.adequacy.outliers import LEAST_INFLUENCE, MOST_OUTLIERS, critical_value, outlier_finding
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import refit
from thetahat.findings import Finding
from thetahat.likelihood.predictive import LatentDeviates, Predictive
from thetahat.likelihood.ranks import log_tails
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.quadrature.rules import gauss_legendre
from thetahat.optimize.trust_region import trust_region_newton

#: About this many rows are tested for misfit, as each costs a quadrature.
_MOST_ROWS = 2_000
#: The bias that is allowed for in the mean of each polynomial: from the quadrature, and from Laplace's method.
_BIAS, _APPROXIMATE_BIAS = 0.01, 0.04
#: A residual that keeps less than this share of its variance is mostly the rounding error of a difference.
_LEAST_VARIANCE_LEFT = 1e-4
#: A group is left out and tested if its deviate is above this. Among few groups one hides by widening their spread.
_SUSPECT_DEVIATE = 2.2
_FEWEST_GROUPS = 6


def conditional_misfit(fitted: FittedFactor, predictive: Predictive, alternatives: Alternatives) -> list[Finding]:
    """Neyman's smooth test, less the polynomial of degree 1, which the latents and any intercept take up."""
    factor, weights = fitted.factor, fitted.weights
    if np.count_nonzero(weights) > _MOST_ROWS:
        weights = np.random.default_rng(0).binomial(weights.astype(np.int64), _MOST_ROWS / weights.sum()).astype(float)
    chosen = np.flatnonzero(weights)
    n = weights.sum()
    if n < FEWEST_ROWS:
        return []
    below, up_to, _, _ = log_tails(factor)
    exprs = _mean_polynomials(ops.exp(below), ops.exp(up_to))[1:]
    if factor.distribution.discrete:
        exprs.append(ops.exp(factor.distribution.logpdf(ZERO)))
    means = predictive.expectations(exprs, chosen)
    if means is None:
        return []
    sums = means @ weights[chosen]
    bias = _APPROXIMATE_BIAS if fitted.optimum.likelihood.is_approximate else _BIAS
    scores = sums[:3] / np.sqrt(n + (bias * n) ** 2)
    pvalue = float(special.chdtrc(3, scores @ scores))
    if not pvalue < FALSE_ALARM_RATE:
        return []
    kind: Misfit = misfit_of_density(*scores)
    if factor.distribution.discrete:
        kind = misfit_of_counts(fitted, scores[0], sums[3] / n)
    return [misfit_finding(fitted, kind, pvalue, alternatives)]


def _mean_polynomials(low: Expr, high: Expr) -> list[Expr]:
    """Each polynomial's mean over a row's range of ranks, as in `polynomial_sums`."""
    points, shares = gauss_legendre(1 if low is high else 3)
    means = []
    for column in POLYNOMIALS.T:
        mean = ZERO
        for point, share in zip(points.tolist(), shares.tolist(), strict=True):
            x, value = 2 * (low + point * (high - low)) - 1, ZERO
            for coefficient in np.polynomial.legendre.leg2poly(column)[::-1].tolist():
                value = value * x + coefficient
            mean += share * value
        means.append(mean)
    return means


def outlying_rows(fitted: FittedFactor, predictive: Predictive) -> Index:
    """The rows that are far out even after their latents have moved toward them."""
    likelihood, factor = fitted.optimum.likelihood, fitted.factor
    which = likelihood.observations.index(factor)
    if factor.is_exact and predictive.is_normal(which):
        mean, noise, latent = predictive.moments(which)
        residuals = data_values(factor.response, likelihood.rows) - mean
        squares = np.where(noise - latent > _LEAST_VARIANCE_LEFT * noise, residuals**2 / (noise - latent), 0.0)
        squares[fitted.weights == 0] = 0
        chosen = np.argsort(-squares)[:MOST_OUTLIERS]
        squares = squares[chosen]
    else:
        _, up_to, from_, _ = log_tails(factor)
        exprs = [ops.exp(up_to), ops.exp(from_)]
        present = np.flatnonzero(fitted.weights)
        rough = predictive.expectations(exprs, present, rough=True)
        if rough is None:
            return present[:0]
        chosen = present[np.argsort(rough.min(axis=0))[:MOST_OUTLIERS]]
        tails = predictive.expectations(exprs, chosen)
        assert tails is not None
        squares = special.ndtri(np.fmin(tails.min(axis=0), 0.5)) ** 2
    # A far row drags its group's latent along, which leaves the rest of the group out on the other side.
    far = squares > max(critical_value(fitted.dataset.n), min(squares.max() / 4, 1e3))
    return np.sort(chosen[far])


def conditional_outliers(fitted: FittedFactor, rows: Index, alternatives: Alternatives) -> list[Finding]:
    """The finding about these rows, if they also move the estimates."""
    if not len(rows):
        return []
    without, gain = _refit_without(fitted.optimum, np.isin(np.arange(len(fitted.weights)), rows))
    return [outlier_finding(fitted, rows, without.theta[0], alternatives)] if gain > LEAST_INFLUENCE else []


def _refit_without(optimum: Optimum, left_out: Mask) -> tuple[Estimates, float]:
    """The fit to the other rows, and the log-likelihood that they gain by it."""
    likelihood = optimum.likelihood
    rest = likelihood.on(likelihood.units.reweighted((likelihood.rows.frequencies * ~left_out)[None]))
    without = refit(rest, optimum.theta, partial(trust_region_newton, iterations=15, tolerance=1e-2))
    return without, float(without.value[0] - rest.value(optimum.theta[None])[0])


def outlying_groups(optimum: Optimum, predictive: Predictive, explained: Index) -> list[Finding]:
    """For each latent, the finding if its farthest level is too far out. Groups of `explained` rows are passed over."""
    likelihood = optimum.likelihood
    normal = all(predictive.is_normal(at) for at, factor in enumerate(likelihood.observations) if factor.by_row)
    weights = np.asarray(likelihood.rows.frequencies)
    found = []
    for latent in predictive.latent_deviates():
        n_groups = len(latent.levels)
        deviates = _deviates(latent, normal)
        farthest = int(np.abs(deviates).argmax())
        rows = latent.level_of_row == latent.levels[farthest]
        if n_groups < _FEWEST_GROUPS or not abs(deviates[farthest]) > _SUSPECT_DEVIATE or rows[explained].any():
            continue
        if n_groups > _MOST_ROWS // 4 and deviates[farthest] ** 2 < critical_value(n_groups) - 2:
            continue  # one of so many cannot hide, so the refit is spared
        _, gain = _refit_without(optimum, rows)
        share = weights[rows].sum() / weights.sum()
        statistic = shift_statistic(deviates[farthest], gain, share, n_groups, int(optimum.free.sum()))
        if gain > LEAST_INFLUENCE and statistic > critical_value(n_groups):
            found.append(likelihood.model.latents[latent.name].labels[latent.levels[farthest]])
    if not found:
        return []
    message = (
        f"The group of {listing(dict.fromkeys(found))} lies far from the others, and widens their estimated spread. "
        "Check the data there, or give the latent heavy tails with student_t."
    )
    return [Finding("outliers", (), message)]


def _deviates(latent: LatentDeviates, normal: bool) -> Array:
    """Each level's estimate over its sd in repeated samples. That is too skewed unless the response is normal."""
    if not normal:
        return np.nan_to_num(latent.mean)
    left = 1 - latent.variance
    return np.where(left > _LEAST_VARIANCE_LEFT, latent.mean / np.sqrt(left), 0.0)


def shift_statistic(deviate: float, gain: float, share: float, n_groups: int, n_parameters: int) -> float:
    """The test of a shift in one group: its squared deviate, plus twice what the others gain without it.

    A group with this `share` of the rows also bears on every other parameter, which adds to the gain by chance. The
    Bartlett factor allows for as many predictors of the groups as there could be.
    """
    others = n_groups - 1
    bartlett_factor = (others - min(n_parameters - 2, others // 2) - 0.5) / others
    return (deviate**2 + 2 * max(gain - share * n_parameters, 0.0)) * min(bartlett_factor, 1.0)
