"""The half-normal family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import ONE, Expr
from thetahat.engine.ops import (
    erf,
    exp,
    log,
    log1mexp,
    log1p,
    log_ndtr,
    where,
)
from thetahat.engine.special.inverses import erfinv
from thetahat.engine.special.stable import LOG_ROOT_2PI, ln, ndtri_exp
from thetahat.families.base import NON_NEGATIVE, POSITIVE
from thetahat.families.family import Family
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    LOG,
    Fisher,
    LocationScale,
    diagonal,
)
from thetahat.numerics.arrays import Array


class HalfNormal(Family):
    """The absolute value of normal(0, scale)."""

    name = "half_normal"
    group = "positive"
    linked_argument = "scale"
    support = NON_NEGATIVE
    arguments: ClassVar = {"scale": POSITIVE}
    formula = "√(2/π) exp(-y² / (2 scale²)) / scale"
    scipy = "halfnorm(scale=scale)"
    r = "2*dnorm(y, 0, scale)"
    aliases: ClassVar = {"sd": "scale", "sigma": "scale"}
    dimensions: ClassVar = {"scale": 1}

    def logpdf(self, y: Expr, scale: Expr) -> Expr:
        return -((y * (1 / scale)) ** 2) / 2 - (ln(scale) + (LOG_ROOT_2PI - math.log(2)))

    def tails(self, y: Expr, scale: Expr) -> tuple[Expr, Expr]:
        z = y / scale
        below, above = erf(z / math.sqrt(2)), math.log(2) + log_ndtr(-z)
        return where(z < 1, log(below), log1mexp(above)), where(z < 1, log1p(-below), above)

    def quantile(self, lower: Expr, upper: Expr, scale: Expr) -> Expr:
        return scale * where(lower < upper, math.sqrt(2) * erfinv(exp(lower)), -ndtri_exp(upper - math.log(2)))

    def moments(self, scale: Expr) -> tuple[Expr, Expr]:
        return math.sqrt(2 / math.pi) * scale, (1 - 2 / math.pi) * scale * scale

    def draw(self, rng: np.random.Generator, scale: Array) -> Array:
        return np.abs(rng.normal(0, scale))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        return (summary.vary(summary.size(summary.y, 2)),)

    def mustart(self, y: Array, scale: Values) -> Array:
        return positive(y) * math.sqrt(math.pi / 2)

    def location_scale(self, scale: Expr) -> LocationScale:
        return LocationScale(ln(scale), ONE, LOG)

    def fisher(self, scale: Expr) -> Fisher:
        return diagonal((ln(scale), 2))
