"""The Cauchy family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import ONE, Expr, constant
from thetahat.engine.ops import (
    arctan,
    exp,
    log,
    log1p,
    tan,
    where,
)
from thetahat.engine.special.stable import lesser, ln
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import LocationScaleFamily
from thetahat.families.real.normal import STUDENT_T
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    AlternativeFamilies,
    Fisher,
    diagonal,
)
from thetahat.numerics.arrays import Array


def log_arctan_tail(z: Expr) -> Expr:
    """log(½ - arctan(z)/π), the upper tail of the standard Cauchy."""
    far = arctan(1 / z) / math.pi
    return where(z > 1, log(far), where(z < -1, log1p(far), log(0.5 - arctan(z) / math.pi)))


class Cauchy(LocationScaleFamily):
    """Density 1 / (π·scale·(1 + z²)), with z = (y - loc)/scale."""

    name = "cauchy"
    reliable = False
    guesses = 1
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE}
    formula = "1 / (π scale (1 + z²)), z = (y - loc)/scale"
    scipy = "cauchy(loc, scale)"
    r = "dcauchy(y, loc, scale)"
    aliases: ClassVar = {"mu": "loc", "gamma": "scale", "sigma": "scale"}
    vanishing_scale = "scale"
    alternatives = AlternativeFamilies(STUDENT_T)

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

    def tail_index(self, loc: Expr, scale: Expr) -> Expr:
        return ONE

    def fisher(self, loc: Expr, scale: Expr) -> Fisher:
        return diagonal((loc, 1 / 2 * scale**-2), (ln(scale), 1 / 2))

    def divergence(self, loc: Array, scale: Array, other_loc: Array, other_scale: Array) -> Array:
        distance = ((scale - other_scale) / scale) ** 2 + ((loc - other_loc) / scale) ** 2
        return np.asarray(np.log1p(distance * (scale / other_scale) / 4))
