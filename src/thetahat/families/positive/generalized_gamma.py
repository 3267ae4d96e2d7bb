"""The generalised gamma family, in the form of Prentice (1974), which is smooth through the lognormal at q = 0."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import exp, expm1, log, log1p, where
from thetahat.engine.special.stable import ln, log1p_over, log1pmx_over, stirling
from thetahat.engine.special.tails import log_gamma_density, log_gamma_tails
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.profiles import Points, SortedSample, is_within_reach, location_scale_maxima, peaks, refined
from thetahat.families.real.normal import normal_quantile
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import LOG, LocationScale
from thetahat.numerics.arrays import Array

#: Nearer to 0 than this, q changes a draw or a start by less than the rounding of the formulas that hold it.
_LEAST_Q = 1e-6
#: The values among which a start is chosen.
_SHAPES = np.linspace(-3, 3, 61)
#: A start keeps q·w below this on every row, since the density falls as exp(-exp(q·w)/q²).
_FARTHEST = 5.0
#: The grid of a profile over asinh(q). It leaves out 0.
_GRID = np.linspace(-2.5, 2.5, 26)


def _standard_law(w: Array, q: Array) -> tuple[Array, Array, Array]:
    """The log density of W, and two derivatives."""
    excess, shape = np.expm1(q * w), q**-2
    constant = np.log(np.abs(q)) + shape * (np.log(shape) - 1) - special.gammaln(shape)
    return constant + shape * (q * w - excess), -excess / q, -1 - excess


def _log_moment(power: Expr, q: Expr) -> Expr:
    """log E[exp(power·W)], where 1 + power·q > 0."""
    step = power * q
    remainder = stirling(1 / (q * q / (1 + step))) - stirling(1 / (q * q))
    return log1pmx_over(power, q) + power * log1p_over(power, q) - log1p(step) / 2 + remainder


def _nonzero(q: Values) -> Array:
    return np.where(np.abs(q) < _LEAST_Q, _LEAST_Q, q)


def _cumulants(q: Values) -> tuple[Array, Array, Array]:
    """The mean, the sd and the skewness of W."""
    q = _nonzero(q)
    shape = q**-2
    variance = special.zeta(2, shape)
    mean = np.where(np.abs(q) < 0.01, -q / 2, (special.digamma(shape) - np.log(shape)) / q)
    return mean, np.sqrt(variance * shape), -2 * np.sign(q) * special.zeta(3, shape) / variance**1.5


class GeneralizedGamma(Family):
    """log Y = mu + sigma·W, where exp(q·W)/q² is a gamma with shape 1/q².

    It is the lognormal at q = 0, the Weibull at q = 1 and the gamma at q = sigma.
    """

    name = "generalized_gamma"
    group = "positive"
    linked_argument = "mu"
    support = POSITIVE
    reliable = False
    is_log_concave = True
    has_own_units = False
    arguments: ClassVar = {"mu": REAL, "sigma": POSITIVE, "q": REAL}
    formula = "abs(q) x^a exp(-x) / (sigma y Γ(a)), a = 1/q², x = a exp(q (log y - mu)/sigma)"
    scipy = "gengamma(1/q**2, q/sigma, scale=exp(mu)*(q**2)**(sigma/q))"
    r = "flexsurv::dgengamma(y, mu, sigma, q)"
    aliases: ClassVar = {"Q": "q"}

    def logpdf(self, y: Expr, mu: Expr, sigma: Expr, q: Expr) -> Expr:
        return log_gamma_density(q, (log(y) - mu) * (1 / sigma)) - ln(sigma) - log(y)

    def tails(self, y: Expr, mu: Expr, sigma: Expr, q: Expr) -> tuple[Expr, Expr]:
        return log_gamma_tails((log(y) - mu) / sigma, q)

    def quantile_start(self, lower: Expr, upper: Expr, mu: Expr, sigma: Expr, q: Expr) -> Expr:
        return exp(mu + sigma * log1p_over(normal_quantile(lower, upper) - q / 3, q / 3))  # Wilson and Hilferty (1931)

    def moments(self, mu: Expr, sigma: Expr, q: Expr) -> tuple[Expr, Expr]:
        once, twice = _log_moment(sigma, q), _log_moment(2 * sigma, q)
        mean = exp(mu + once)
        variance = mean * mean * expm1(twice - 2 * once)
        return where(sigma * q > -1, mean, math.inf), where(2 * sigma * q > -1, variance, math.inf)

    def draw(self, rng: np.random.Generator, mu: Array, sigma: Array, q: Array) -> Array:
        q = _nonzero(q)
        shape = q**-2
        # A gamma of small shape underflows, so it is made from one whose shape is greater by 1.
        logarithm = np.log(rng.standard_gamma(shape + 1) / shape) - rng.standard_exponential(shape.shape) / shape
        return np.asarray(np.maximum(np.exp(mu + sigma * logarithm / q), np.finfo(float).tiny))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        logs = summary.logs() - summary.given("mu", 0.0)
        closest = _SHAPES[np.argmin(np.abs(_cumulants(_SHAPES)[2] - summary.skewness(logs)))]
        q = summary.given("q", summary.choose(closest, -2, 2))
        mean, sd, _ = _cumulants(q)
        if "mu" in summary.known:
            sigma = summary.given("sigma", summary.vary(summary.size(logs / np.hypot(mean, sd), 2), 0.3))
            centre = 0.0
        else:
            sigma = summary.given("sigma", summary.vary(summary.log_sd(logs) / summary.median(sd), 0.3))
            centre = summary.mean(logs - sigma * mean)
        reach = max(float(np.max(q * (logs - centre) / sigma)) / _FARTHEST, 1.0)
        if "q" in summary.known:
            return summary.given("mu", centre), sigma * reach, q
        return summary.given("mu", centre), sigma, q / reach

    def maxima(self, sample: SortedSample) -> Points:
        """By a profile over q, given which the logarithms are a log-concave location-scale family."""
        logs = sample.with_values(np.log(sample.y))
        standard, q = logs.standardised().condensed(), np.sinh(_GRID)
        farthest = np.where(q > 0, standard.y[-1], standard.y[0])
        sigma = np.maximum(1 / _cumulants(q)[1], q * farthest / _FARTHEST)
        mu = sigma / q * np.log(standard.average(np.exp((q / sigma)[:, None] * standard.y)))  # the best, given sigma
        mu, sigma, profile = location_scale_maxima(standard, _standard_law, q, mu, sigma)
        if is_within_reach(-np.log(np.abs(standard.y[[0, -1]]).min()) - 1, profile.max(), sample.n):
            return []  # towards a Pareto or a power law, whose likelihood that is, the profile has many maxima
        places = refined(_GRID, profile, peaks(profile, sample.n))
        mu, sigma = np.interp(places, _GRID, mu), np.interp(places, _GRID, sigma)
        return list(zip(logs.mean + logs.sd * mu, logs.sd * sigma, np.sinh(places), strict=True))

    def mustart(self, y: Array, mu: Values, sigma: Values, q: Values) -> Array:
        return np.asarray(np.log(positive(y)) - sigma * _cumulants(q)[0])

    def scaled(self, by: Expr, named: Mapping[str, Expr]) -> dict[str, Expr]:
        return {**named, "mu": named["mu"] + ln(by)}

    def location_scale(self, mu: Expr, sigma: Expr, q: Expr) -> LocationScale:
        return LocationScale(mu, sigma, LOG)
