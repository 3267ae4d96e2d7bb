"""The generalised extreme value family."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    digamma,
    exp,
    lgamma,
    series,
    where,
)
from thetahat.engine.special.stable import (
    expm1_over,
    lgamma_remainder,
    ln,
    log1mexp_exp,
    log1p_over,
)
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import LocationScaleFamily
from thetahat.families.real.gumbel import EULER_GAP, log_hazard
from thetahat.families.summary import SampleSummary, Values, clip, inside_support
from thetahat.families.traits import (
    Fisher,
    ProbabilityPaper,
    StandardLaw,
)


def _by_l_moments(summary: SampleSummary) -> tuple[float, float, float] | None:
    """Hosking, Wallis and Wood's (1985) estimates, which are close to the maximum unless the tail is heavy."""
    order = np.argsort(summary.y)
    weights, mean = summary.weights[order], summary.mean(summary.y)
    place, parts = 2 * np.cumsum(weights) - weights - 1, weights * (summary.y[order] - mean)
    second, third = np.float64(parts @ place), np.float64(1.5 * parts @ place**2)
    c = 2 / (3 + third / second) - math.log(2) / math.log(3)
    shape = -7.859 * c - 2.9554 * c * c
    if not 0 < abs(shape) < 0.5:
        return None
    scale = second / (math.log(2) * special.exprel(shape * math.log(2)) * math.gamma(1 - shape))
    return mean - scale * math.expm1(math.lgamma(1 - shape)) / shape, scale, shape


def _by_quantiles(summary: SampleSummary) -> tuple[Values, Values, Values]:
    # At these levels -log p is 2, ½ and ⅛, so the gaps between the quantiles grow by 4^shape.
    residuals = summary.y - summary.given("loc", 0.0)
    low, centre, middle, high = summary.quantiles(residuals, *np.exp([-2, -1, -1 / 2, -1 / 8]))
    shape = clip(np.log((high - middle) / (middle - low)) / math.log(4), -0.4, 2)
    shape = summary.median(summary.given("shape", summary.choose(shape, min(shape, 0) - 0.4, max(shape, 0) + 0.5)))
    unit = math.log(16) * 2**-shape * special.exprel(shape * math.log(16))
    scale = summary.given("scale", summary.vary((high - low) / unit if high > low else summary.sd(residuals), 0.3))
    return summary.given("loc", centre), scale, shape


def _information(k: Any, gamma: Callable[[Any], Any], psi: Callable[[Any], Any]) -> list[Any]:
    """The upper triangle of the information at scale 1 and shape k (Prescott and Walden 1980)."""
    g, p = gamma(2 + k), (1 + k) ** 2 * gamma(1 + 2 * k)
    q = g * (psi(1 + k) + (1 + k) / k)
    mixed = -(EULER_GAP + (1 - g) / k - q + p / k) / k**2
    last = (math.pi**2 / 6 + (EULER_GAP + 1 / k) ** 2 - 2 * q / k + p / k**2) / k**2
    return [p, (g - p) / k, (p / k - q) / k, (1 - 2 * g + p) / k**2, mixed, last]


@cache
def _information_series() -> list[list[float]]:
    """The entries' Taylor coefficients at shape 0, where the formulas cancel: Cauchy's integral on a circle."""
    radius, points, terms = 0.3, 128, 24
    entries = _information(radius * np.exp(2j * np.pi * np.arange(points) / points), special.gamma, special.digamma)
    return list((np.fft.fft(entries).real[:, :terms] / points / radius ** np.arange(terms)).tolist())


class Gev(LocationScaleFamily):
    """P(Y <= y) = exp(-(1 + shape·z)^(-1/shape)), with z = (y - loc)/scale. A positive shape is a heavy tail."""

    name = "gev"
    reliable = False
    guesses = 1
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE, "shape": REAL}
    formula = "t^(1 + shape) exp(-t) / scale, t = (1 + shape (y - loc)/scale)^(-1/shape)"
    scipy = "genextreme(-shape, loc, scale)"
    r = "evd::dgev(y, loc, scale, shape)"
    aliases: ClassVar = {"mu": "loc", "sigma": "scale", "xi": "shape"}
    regular_region = ("shape", -0.5, -1.0)
    is_extreme_value = True
    vanishes_at_ends = True
    paper = ProbabilityPaper(StandardLaw.LARGEST_EXTREME_VALUE, logarithmic=False)

    def support_bounds(self, loc: Expr, scale: Expr, shape: Expr) -> tuple[Expr, Expr]:
        edge = loc - scale / shape
        return where(shape > 0, edge, -math.inf), where(shape < 0, edge, math.inf)

    def logpdf(self, y: Expr, loc: Expr, scale: Expr, shape: Expr) -> Expr:
        reduced = log1p_over((y - loc) * (1 / scale), shape)
        return -(1 + shape) * reduced - exp(-reduced) - ln(scale)

    def tails(self, y: Expr, loc: Expr, scale: Expr, shape: Expr) -> tuple[Expr, Expr]:
        reduced = log1p_over((y - loc) * (1 / scale), shape)
        return -exp(-reduced), log1mexp_exp(-reduced)

    def quantile(self, lower: Expr, upper: Expr, loc: Expr, scale: Expr, shape: Expr) -> Expr:
        return loc + scale * expm1_over(-log_hazard(lower, upper), shape)

    def moments(self, loc: Expr, scale: Expr, shape: Expr) -> tuple[Expr, Expr]:
        slope = np.euler_gamma + shape * lgamma_remainder(shape)  # lgamma(1 - shape)/shape
        excess = 4 * lgamma_remainder(2 * shape) - 2 * lgamma_remainder(shape)
        mean = loc + scale * expm1_over(slope, shape)
        variance = scale * scale * exp(2 * shape * slope) * expm1_over(excess, shape * shape)
        return where(shape < 1, mean, math.inf), where(shape < 0.5, variance, math.inf)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        free = len(summary.y) >= 20 and not (summary.known or summary.rng)
        loc, scale, shape = (_by_l_moments(summary) if free else None) or _by_quantiles(summary)
        if "scale" not in summary.known:  # a row far below the rest would make exp(-z) enormous
            scale = max(scale, float(np.max(loc - summary.y)) / 6)
        return inside_support(summary, ("loc", "scale", "shape"), loc, scale, summary.given("shape", shape))

    def standardised(self, z: Expr, *args: Expr) -> None:
        return None  # the quantile is smooth and in closed form, and leaves z normal

    def fisher(self, loc: Expr, scale: Expr, shape: Expr) -> Fisher:
        exact = _information(shape, lambda x: exp(lgamma(x)), digamma)
        places = [(i, j) for i in range(3) for j in range(i, 3)]
        entries = {}
        for place, coefficients, formula in zip(places, _information_series(), exact, strict=True):
            entry = where(shape * shape < 0.01, series(shape, *coefficients), formula)
            entries[place] = where(shape > -0.5, entry, math.inf) * scale ** -place.count(0)
        return Fisher((loc, ln(scale), shape), entries)
