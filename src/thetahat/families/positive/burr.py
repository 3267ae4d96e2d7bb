"""The Burr type XII family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    expm1,
    lgamma,
    log,
    log_expit,
    where,
)
from thetahat.engine.special.stable import (
    lgamma_remainder,
    ln,
    log1mexp_exp,
    log_gamma_ratio,
    softplus,
)
from thetahat.families.base import POSITIVE
from thetahat.families.family import Family
from thetahat.families.profiles import Points, SortedSample, is_within_reach, location_scale_maxima, peaks
from thetahat.families.real.gumbel import log_hazard
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.numerics.arrays import Array

#: The grid of a profile over k. Its last point is far enough out to show whether the Weibull is a local maximum.
_KS = np.append(np.geomspace(0.03, 500, 22), 1e7)
#: A k at which Newton's method has nothing left to gain on the way to the Weibull.
_WEIBULL_K = 1e15


def _standard_law(z: Array, k: Array) -> tuple[Array, Array, Array]:
    """The log density of c·log(Y/scale), and two derivatives."""
    log_sf, share = special.log_expit(-z), special.expit(z)
    return np.log(k) + z + (k + 1) * log_sf, 1 - (k + 1) * share, -(k + 1) * share * np.exp(log_sf)


def burr_moments(c: Expr, k: Expr, scale: Expr) -> tuple[Expr, Expr]:
    """The mean and the variance, from E[Yʳ] = scaleʳ·Γ(1 + r/c)·Γ(k - r/c)/Γ(k)."""
    step = 1 / c
    once, twice = log_gamma_ratio(k, -step), log_gamma_ratio(k, -2 * step)
    mean = scale * exp(lgamma(1 + step) + once - step * ln(k))
    excess = step * step * (4 * lgamma_remainder(-2 * step) - 2 * lgamma_remainder(-step)) + twice - 2 * once
    return where(c * k > 1, mean, math.inf), where(c * k > 2, mean * mean * expm1(excess), math.inf)


class Burr(Family):
    """P(Y > y) = (1 + (y/scale)^c)^-k for y > 0. It tends to a Weibull as k grows, and to a Pareto as c does."""

    name = "burr"
    group = "positive"
    linked_argument = "scale"
    support = POSITIVE
    reliable = False
    arguments: ClassVar = {"c": POSITIVE, "k": POSITIVE, "scale": POSITIVE}
    formula = "(c k/y) t / (1 + t)^(k + 1), t = (y/scale)^c"
    scipy = "burr12(c, k, scale=scale)"
    r = "actuar::dburr(y, k, c, scale = scale)"
    dimensions: ClassVar = {"scale": 1}

    def logpdf(self, y: Expr, c: Expr, k: Expr, scale: Expr) -> Expr:
        z = c * (log(y) - ln(scale))
        return log_expit(z) - k * softplus(z) + (ln(c) + ln(k)) - log(y)

    def tails(self, y: Expr, c: Expr, k: Expr, scale: Expr) -> tuple[Expr, Expr]:
        z = c * (log(y) - ln(scale))
        return log1mexp_exp(ln(k) + where(z < -30, z - exp(z) / 2, log(softplus(z)))), -k * softplus(z)

    def quantile(self, lower: Expr, upper: Expr, c: Expr, k: Expr, scale: Expr) -> Expr:
        return scale * exp((log1mexp_exp(log_hazard(upper, lower) - ln(k)) - upper / k) / c)

    def moments(self, c: Expr, k: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return burr_moments(c, k, scale)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        # c·log(Y/scale) has cumulants ψ⁽ʲ⁾(1) ± ψ⁽ʲ⁾(k), so its skewness gives k.
        logs = summary.logs() - np.log(summary.given("scale", 1.0))
        candidates = np.array([1, 0.2, 0.5, 2, 4, 10])
        variances = special.zeta(2) + special.zeta(2, candidates)
        skews = 2 * (special.zeta(3, candidates) - special.zeta(3)) / variances**1.5
        k = summary.median(
            summary.given("k", summary.vary(candidates[np.argmin(np.abs(skews - summary.skewness(logs)))], 1.2))
        )
        c = summary.given("c", np.sqrt(special.zeta(2) + special.zeta(2, k)) / summary.log_sd(logs))
        if "scale" in summary.known:
            return c, 1 / summary.mean(np.logaddexp(0, c * logs)), summary.known["scale"]
        return c, k, np.exp(summary.mean(summary.logs() - (special.digamma(1) - special.digamma(k)) / c))

    def maxima(self, sample: SortedSample) -> Points:
        """By a profile over k, given which the logarithms are a log-concave location-scale family."""
        logs = sample.with_values(np.log(sample.y))
        standard = logs.standardised().condensed()
        scale = 1 / np.sqrt(special.zeta(2) + special.zeta(2, _KS))
        # By moments alone, the greatest value could be far out in a Weibull's tail, and none near a Pareto's end.
        scale = np.maximum(scale, np.where(_KS > 1, standard.y[-1] / 4, 0.0))
        at_corner = standard.y[np.searchsorted(standard.shares.cumsum(), 1 - 0.5 ** np.minimum(_KS, 1))]
        loc = np.where(_KS > 1, scale * (special.digamma(_KS) - special.digamma(1)), at_corner)
        loc, scale, profile = location_scale_maxima(standard, _standard_law, _KS, loc, scale)
        if is_within_reach(-np.log(-standard.y[0]) - 1, profile.max(), sample.n):
            return []  # towards the Pareto, whose likelihood that is, the profile has many maxima
        loc[-1] += scale[-1] * math.log(_WEIBULL_K / _KS[-1])
        c, k = 1 / (logs.sd * scale), np.append(_KS[:-1], _WEIBULL_K)
        return [(c[at], k[at], np.exp(logs.mean + logs.sd * loc[at])) for at in peaks(profile, sample.n)]

    def mustart(self, y: Array, c: Values, k: Values, scale: Values) -> Array:
        return np.asarray(positive(y) * np.exp((special.digamma(k) - special.digamma(1)) / c))
