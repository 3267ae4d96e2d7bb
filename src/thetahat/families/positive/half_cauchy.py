"""The half-Cauchy family."""

import math
from collections.abc import Sequence
from typing import ClassVar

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


class HalfCauchy(Family):
    """The absolute value of cauchy(0, scale)."""

    name = "half_cauchy"
    group = "positive"
    linked_argument = "scale"
    support = NON_NEGATIVE
    arguments: ClassVar = {"scale": POSITIVE}
    formula = "2 / (π scale (1 + (y/scale)²))"
    scipy = "halfcauchy(scale=scale)"
    r = "2*dcauchy(y, 0, scale)"
    aliases: ClassVar = {"sigma": "scale"}
    dimensions: ClassVar = {"scale": 1}

    def logpdf(self, y: Expr, scale: Expr) -> Expr:
        return -log1p((y * (1 / scale)) ** 2) - (ln(scale) + math.log(math.pi / 2))

    def tails(self, y: Expr, scale: Expr) -> tuple[Expr, Expr]:
        below, above = 2 / math.pi * arctan(y / scale), 2 / math.pi * arctan(scale / y)
        return where(y < scale, log(below), log1p(-above)), where(y < scale, log1p(-below), log(above))

    def quantile(self, lower: Expr, upper: Expr, scale: Expr) -> Expr:
        slope = tan(math.pi / 2 * exp(lesser(lower, upper)))
        return scale * where(upper < lower, 1 / slope, slope)

    def moments(self, scale: Expr) -> tuple[Expr, Expr]:
        return constant(math.inf), constant(math.inf)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        return (summary.vary(summary.spread(summary.y)),)

    def mustart(self, y: Array, scale: Values) -> Array:
        return positive(y)

    def location_scale(self, scale: Expr) -> LocationScale:
        return LocationScale(ln(scale), ONE, LOG)

    def fisher(self, scale: Expr) -> Fisher:
        return diagonal((ln(scale), 1 / 2))
