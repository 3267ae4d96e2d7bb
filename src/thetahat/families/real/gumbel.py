"""The Gumbel family, for maxima."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    log,
    where,
)
from thetahat.engine.special.stable import ln, log1mexp_exp
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import LocationScaleFamily
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    AlternativeFamilies,
    Fisher,
    StandardLaw,
    two_by_two,
)

EULER_GAP = 1 - np.euler_gamma
#: The information of one value about the logarithm of the scale.
LOG_SCALE_INFORMATION = EULER_GAP**2 + math.pi**2 / 6
_GEV = "gev({0}, {1}, [shape])"


def log_hazard(log_tail: Expr, log_other: Expr) -> Expr:
    """log(-log_tail), still accurate when the other tail is so small that log_tail rounds to 0."""
    return where(log_other < -40, log_other, log(-log_tail))


class Gumbel(LocationScaleFamily):
    """Density exp(-z - exp(-z)) / scale, with z = (y - loc)/scale."""

    name = "gumbel"
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE}
    formula = "exp(-z - exp(-z)) / scale, z = (y - loc)/scale"
    scipy = "gumbel_r(loc, scale)"
    r = "evd::dgumbel(y, loc, scale)"
    aliases: ClassVar = {"mu": "loc", "sigma": "scale", "beta": "scale"}
    standard = StandardLaw.LARGEST_EXTREME_VALUE
    is_extreme_value = True
    alternatives = AlternativeFamilies(_GEV, robust=_GEV)

    def logpdf(self, y: Expr, loc: Expr, scale: Expr) -> Expr:
        below = (loc - y) * (1 / scale)
        return below - exp(below) - ln(scale)

    def tails(self, y: Expr, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return -exp((loc - y) / scale), log1mexp_exp((loc - y) / scale)

    def quantile(self, lower: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc - scale * log_hazard(lower, upper)

    def moments(self, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return loc + np.euler_gamma * scale, math.pi**2 / 6 * scale * scale

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        residuals = summary.y - summary.given("loc", 0.0)
        lowest = residuals.min() - (0 if "loc" in summary.known else summary.mean(residuals))
        scale = summary.given("scale", max(summary.vary(summary.sd(residuals) * math.sqrt(6) / math.pi), -lowest / 8))
        return summary.mean(summary.y - np.euler_gamma * scale), scale

    def standardised(self, z: Expr, *args: Expr) -> None:
        return None  # the quantile is smooth and in closed form, and leaves z normal

    def fisher(self, loc: Expr, scale: Expr) -> Fisher:
        return two_by_two(loc, ln(scale), scale**-2, -EULER_GAP / scale, LOG_SCALE_INFORMATION)
