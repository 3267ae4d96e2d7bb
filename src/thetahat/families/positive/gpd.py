"""The generalised Pareto family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr, Operand
from thetahat.engine.ops import (
    where,
)
from thetahat.engine.special.stable import (
    expm1_over,
    ln,
    log1p_over,
)
from thetahat.families.base import NON_NEGATIVE, POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.summary import SampleSummary, Values, clip, inside_support, positive
from thetahat.families.traits import (
    Fisher,
    two_by_two,
)
from thetahat.numerics.arrays import Array


def gpd_start(summary: SampleSummary, y: Values, least: float) -> tuple[float, float]:
    """The scale, and a shape of at least `least`, from the median and the upper quartile (Pickands 1975)."""
    middle, high = summary.quantiles(y, 0.5, 0.75)
    shape = clip(np.log2(high / middle - 1), least, 3)
    shape = summary.choose(shape, least, max(shape, 0) + 1)
    return summary.spread(y) / (math.log(2) * special.exprel(shape * math.log(2))), shape


class Gpd(Family):
    """P(Y > y) = (1 + shape·y/scale)^(-1/shape) for y >= 0. A positive shape is a heavy tail."""

    name = "gpd"
    group = "positive"
    linked_argument = "scale"
    support = NON_NEGATIVE
    reliable = False
    guesses = 1
    arguments: ClassVar = {"scale": POSITIVE, "shape": REAL}
    formula = "(1 + shape y/scale)^(-1/shape - 1) / scale"
    scipy = "genpareto(shape, scale=scale)"
    r = "evd::dgpd(y, 0, scale, shape)"
    aliases: ClassVar = {"sigma": "scale", "xi": "shape"}
    dimensions: ClassVar = {"scale": 1}
    regular_region = ("shape", -0.5, -1.0)
    is_extreme_value = True

    def support_bounds(self, scale: Expr, shape: Expr) -> tuple[Operand, Operand]:
        return 0, where(shape < 0, -scale / shape, math.inf)

    def logpdf(self, y: Expr, scale: Expr, shape: Expr) -> Expr:
        return -(1 + shape) * log1p_over(y * (1 / scale), shape) - ln(scale)

    def logsf(self, y: Expr, scale: Expr, shape: Expr) -> Expr:
        return -log1p_over(y * (1 / scale), shape)

    def quantile(self, lower: Expr, upper: Expr, scale: Expr, shape: Expr) -> Expr:
        return scale * expm1_over(-upper, shape)

    def moments(self, scale: Expr, shape: Expr) -> tuple[Expr, Expr]:
        mean = scale / (1 - shape)
        return where(shape < 1, mean, math.inf), where(shape < 0.5, mean * mean / (1 - 2 * shape), math.inf)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        scale, shape = gpd_start(summary, summary.y / summary.given("scale", 1.0), -0.4)
        names = ("loc", "scale", "shape")
        return inside_support(summary, names, 0.0, summary.given("scale", scale), summary.given("shape", shape))[1:]

    def mustart(self, y: Array, scale: Values, shape: Values) -> Array:
        return positive(y)

    def fisher(self, scale: Expr, shape: Expr) -> Fisher:
        first = where(shape > -0.5, 1 / (1 + 2 * shape), math.inf)
        both = where(shape > -0.5, first / (1 + shape), math.inf)
        return two_by_two(ln(scale), shape, first, both, 2 * both)
