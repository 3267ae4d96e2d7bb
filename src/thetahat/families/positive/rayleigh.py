"""The Rayleigh family."""

import math
from collections.abc import Sequence
from typing import ClassVar

from thetahat.engine.graph import Expr, constant
from thetahat.engine.ops import (
    exp,
    log,
)
from thetahat.engine.special.stable import ln, log1mexp_exp
from thetahat.families.base import POSITIVE
from thetahat.families.family import Family
from thetahat.families.real.gumbel import log_hazard
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    LOG,
    AlternativeFamilies,
    Fisher,
    LocationScale,
    StandardLaw,
    diagonal,
)
from thetahat.numerics.arrays import Array


class Rayleigh(Family):
    """Density y/scale² · exp(-y² / (2·scale²)) for y > 0."""

    name = "rayleigh"
    group = "positive"
    linked_argument = "scale"
    support = POSITIVE
    arguments: ClassVar = {"scale": POSITIVE}
    formula = "(y/scale²) exp(-y² / (2 scale²))"
    scipy = "rayleigh(scale=scale)"
    r = "dweibull(y, 2, sqrt(2)*scale)"
    aliases: ClassVar = {"sigma": "scale"}
    dimensions: ClassVar = {"scale": 1}
    alternatives = AlternativeFamilies("weibull([shape], {0})")
    common_forms = ("shifted",)

    def logpdf(self, y: Expr, scale: Expr) -> Expr:
        return log(y) - 2 * ln(scale) - (y * (1 / scale)) ** 2 / 2

    def tails(self, y: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return log1mexp_exp(2 * (log(y) - ln(scale)) - math.log(2)), -((y * (1 / scale)) ** 2) / 2

    def quantile(self, lower: Expr, upper: Expr, scale: Expr) -> Expr:
        return scale * math.sqrt(2) * exp(log_hazard(upper, lower) / 2)

    def moments(self, scale: Expr) -> tuple[Expr, Expr]:
        return math.sqrt(math.pi / 2) * scale, (2 - math.pi / 2) * scale * scale

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        return (summary.vary(summary.size(summary.y, 2) / math.sqrt(2)),)

    def mustart(self, y: Array, scale: Values) -> Array:
        return positive(y) / math.sqrt(math.pi / 2)

    def location_scale(self, scale: Expr) -> LocationScale:
        return LocationScale(ln(scale) + math.log(2) / 2, constant(0.5), LOG, StandardLaw.SMALLEST_EXTREME_VALUE)

    def fisher(self, scale: Expr) -> Fisher:
        return diagonal((ln(scale), 4))
