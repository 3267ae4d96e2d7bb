"""The Pearson type III family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    log1p,
    where,
)
from thetahat.engine.special.stable import LOG_ROOT_2PI, ln, log1pmx_over, stirling
from thetahat.engine.special.tails import standard_gamma_tails
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.profiles import Points, SortedSample, peaks, refined
from thetahat.families.real.normal import normal_quantile
from thetahat.families.summary import SampleSummary, Values, clip, inside_support
from thetahat.families.traits import (
    LocationScale,
)
from thetahat.numerics.arrays import Array

#: The logarithm of the gap between the end of the support and the nearest value, in standard deviations.
_LOG_GAPS = np.linspace(-18.0, 7.0, 101)


def _gamma_fits(standard: SortedSample, side: Array, log_gaps: Array) -> tuple[Array, Array, Array]:
    """For ends below (side 1) or above (-1) standardised values: the best sd and skew, and their mean log-likelihood.

    The distances from the end are a gamma sample, whose shape a solves log a - ψ(a) = -mean log(distance/mean).
    """
    nearest = np.where(side > 0, standard.y[0], standard.y[-1])[:, None]
    gaps = np.exp(log_gaps)
    reach = gaps - side * nearest[:, 0]
    ratios = (side[:, None] * (standard.y - nearest) + gaps[:, None]) / reach[:, None]
    spread = standard.average(ratios - 1 - np.log(ratios))
    shape = (3 - spread + np.sqrt((spread - 3) ** 2 + 24 * spread)) / (12 * spread)  # within 1.5 % (Minka 2002)
    for _ in range(2):
        shape *= (np.log(shape) - special.digamma(shape)) / spread
    value = shape * (np.log(shape) - 1) - special.gammaln(shape) - (shape - 1) * spread - np.log(reach)
    return reach / np.sqrt(shape), 2 * side / np.sqrt(shape), value


class Pearson3(Family):
    """A gamma with shape 4/skew², moved and scaled to this mean and sd, and mirrored if skew < 0. It is normal at 0."""

    name = "pearson3"
    group = "real"
    linked_argument = "mean"
    reliable = False
    arguments: ClassVar = {"mean": REAL, "sd": POSITIVE, "skew": REAL}
    formula = "√a x^(a - 1) exp(-x) / (sd Γ(a)), a = 4/skew², x = a + 2 (y - mean)/(sd skew)"
    scipy = "pearson3(skew, mean, sd)"
    r = "dgamma(4/skew^2 + 2*(y - mean)/(sd*skew), 4/skew^2)*2/abs(sd*skew)"
    aliases: ClassVar = {"mu": "mean", "sigma": "sd", "skewness": "skew"}
    locations = ("mean",)
    dimensions: ClassVar = {"mean": 1, "sd": 1}
    vanishes_at_ends = True

    def support_bounds(self, mean: Expr, sd: Expr, skew: Expr) -> tuple[Expr, Expr]:
        edge = mean - 2 * sd / skew
        return where(skew > 0, edge, -math.inf), where(skew < 0, edge, math.inf)

    def logpdf(self, y: Expr, mean: Expr, sd: Expr, skew: Expr) -> Expr:
        z, k = (y - mean) * (1 / sd), skew / 2
        return log1pmx_over(z, k) - log1p(k * z) - (stirling(1 / (k * k)) + LOG_ROOT_2PI + ln(sd))

    def tails(self, y: Expr, mean: Expr, sd: Expr, skew: Expr) -> tuple[Expr, Expr]:
        return standard_gamma_tails(skew / 2, (y - mean) / sd)

    def quantile_start(self, lower: Expr, upper: Expr, mean: Expr, sd: Expr, skew: Expr) -> Expr:
        x, k = normal_quantile(lower, upper) - skew / 6, skew / 6
        return mean + sd * x * (1 + k * x + (k * x) ** 2 / 3)  # Wilson and Hilferty (1931)

    def moments(self, mean: Expr, sd: Expr, skew: Expr) -> tuple[Expr, Expr]:
        return mean, sd * sd

    def draw(self, rng: np.random.Generator, mean: Array, sd: Array, skew: Array) -> Array:
        k = np.where(np.abs(skew) < 1e-8, 1e-8, skew) / 2
        return mean + sd * (k * rng.standard_gamma(k**-2) - 1 / k)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        mean = summary.given("mean", summary.mean(summary.y))
        skew = clip(summary.skewness(summary.y - mean), -1.8, 1.8)
        sd = summary.given("sd", summary.vary(summary.sd(summary.y - mean), 0.2))
        k = summary.given("skew", summary.choose(skew, -2, 2)) / 2
        mean, sd, k = inside_support(summary, ("mean", "sd", "skew"), mean, sd, k)
        return mean, sd, 2 * k

    def maxima(self, sample: SortedSample) -> Points:
        """By a profile over the end of the support, from just above the values, by way of infinity, to just below."""
        standard = sample.standardised()
        side, log_gaps = np.repeat([-1.0, 1.0], len(_LOG_GAPS)), np.append(_LOG_GAPS, _LOG_GAPS[::-1])
        profile = _gamma_fits(standard.condensed(), side, log_gaps)[2]
        at = peaks(profile, sample.n, ends_are_poles=True)
        places = np.arange(len(profile), dtype=float)
        sd, skew, _ = _gamma_fits(standard, side[at], np.interp(refined(places, profile, at), places, log_gaps))
        return [(sample.mean, sample.sd * each, own) for each, own in zip(sd, skew, strict=True)]

    def location_scale(self, mean: Expr, sd: Expr, skew: Expr) -> LocationScale:
        return LocationScale(mean, sd)
