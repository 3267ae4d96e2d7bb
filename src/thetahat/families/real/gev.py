"""The generalised extreme value family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import exp, where
from thetahat.engine.special.stable import expm1_over, lgamma_remainder, ln, log1mexp_exp, log1p_over
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.clues import Clues, Values, clear_the_edge, clip
from thetahat.families.family import Family
from thetahat.families.real.gumbel import log_hazard


def _by_l_moments(clues: Clues) -> tuple[float, float, float] | None:
    """Hosking, Wallis and Wood's (1985) estimates, which are close to the maximum unless the tail is heavy."""
    order = np.argsort(clues.y)
    weights, mean = clues.weights[order], clues.mean(clues.y)
    place, parts = 2 * np.cumsum(weights) - weights - 1, weights * (clues.y[order] - mean)
    second, third = np.float64(parts @ place), np.float64(1.5 * parts @ place**2)
    c = 2 / (3 + third / second) - math.log(2) / math.log(3)
    shape = -7.859 * c - 2.9554 * c * c
    if not 0 < abs(shape) < 0.5:
        return None
    scale = second / (math.log(2) * special.exprel(shape * math.log(2)) * math.gamma(1 - shape))
    return mean - scale * math.expm1(math.lgamma(1 - shape)) / shape, scale, shape


def _by_quantiles(clues: Clues) -> tuple[Values, Values, Values]:
    # At these levels -log p is 2, ½ and ⅛, so the gaps between the quantiles grow by 4^shape.
    residuals = clues.y - clues.given("loc", 0.0)
    low, centre, middle, high = clues.quantiles(residuals, *np.exp([-2, -1, -1 / 2, -1 / 8]))
    shape = clip(np.log((high - middle) / (middle - low)) / math.log(4), -0.4, 2)
    shape = clues.median(clues.given("shape", clues.choose(shape, min(shape, 0) - 0.4, max(shape, 0) + 0.5)))
    unit = math.log(16) * 2**-shape * special.exprel(shape * math.log(16))
    scale = clues.given("scale", clues.vary((high - low) / unit if high > low else clues.sd(residuals), 0.3))
    return clues.given("loc", centre), scale, shape


class Gev(Family):
    """P(Y <= y) = exp(-(1 + shape·z)^(-1/shape)), with z = (y - loc)/scale. A positive shape is a heavy tail."""

    name, group, pilot, reliable = "gev", "real", "loc", False
    guesses = 1
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE, "shape": REAL}
    formula = "t^(1 + shape) exp(-t) / scale, t = (1 + shape (y - loc)/scale)^(-1/shape)"
    scipy, r = "genextreme(-shape, loc, scale)", "evd::dgev(y, loc, scale, shape)"
    aliases: ClassVar = {"mu": "loc", "sigma": "scale", "xi": "shape"}

    def limits(self, loc: Expr, scale: Expr, shape: Expr) -> tuple[Expr, Expr]:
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

    def start(self, clues: Clues) -> Sequence[Values]:
        free = len(clues.y) >= 20 and not (clues.known or clues.rng)
        loc, scale, shape = (_by_l_moments(clues) if free else None) or _by_quantiles(clues)
        if "scale" not in clues.known:  # a row far below the rest would make exp(-z) enormous
            scale = max(scale, float(np.max(loc - clues.y)) / 6)
        return clear_the_edge(clues, ("loc", "scale", "shape"), loc, scale, clues.given("shape", shape))
