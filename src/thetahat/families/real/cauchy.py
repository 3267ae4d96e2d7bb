"""The Cauchy family."""

import math
from collections.abc import Sequence
from typing import ClassVar

from thetahat.engine.graph import Expr, constant
from thetahat.engine.ops import arctan, exp, log, log1p, tan, where
from thetahat.engine.special.stable import lesser, ln
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.summary import SampleSummary, Values


def log_arctan_tail(z: Expr) -> Expr:
    """log(½ - arctan(z)/π), the upper tail of the standard Cauchy."""
    far = arctan(1 / z) / math.pi
    return where(z > 1, log(far), where(z < -1, log1p(far), log(0.5 - arctan(z) / math.pi)))


class Cauchy(Family):
    """Density 1 / (π·scale·(1 + z²)), with z = (y - loc)/scale."""

    name, group, linked_argument, reliable = "cauchy", "real", "loc", False
    guesses = 1
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE}
    formula = "1 / (π scale (1 + z²)), z = (y - loc)/scale"
    scipy, r = "cauchy(loc, scale)", "dcauchy(y, loc, scale)"
    aliases: ClassVar = {"mu": "loc", "gamma": "scale", "sigma": "scale"}

    def logpdf(self, y: Expr, loc: Expr, scale: Expr) -> Expr:
        z = (y - loc) * (1 / scale)
        return -log1p(z * z) - (ln(scale) + math.log(math.pi))

    def tails(self, y: Expr, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return log_arctan_tail((loc - y) / scale), log_arctan_tail((y - loc) / scale)

    def quantile(self, lower: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        tail = exp(lesser(lower, upper))
        distance = where(tail < 0.25, 1 / tan(math.pi * tail), tan(math.pi * (0.5 - tail)))
        return loc + where(lower < upper, -scale, scale) * distance

    def moments(self, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return constant(math.nan), constant(math.nan)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        loc = summary.given("loc", summary.locate(summary.y))
        return loc, summary.vary(summary.spread(summary.y - loc), 1)
