"""The Weibull family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    expm1,
    lgamma,
    log,
)
from thetahat.engine.special.stable import (
    lgamma_remainder,
    ln,
    log1mexp_exp,
)
from thetahat.families.base import POSITIVE
from thetahat.families.family import Family, Spelling
from thetahat.families.real.gumbel import EULER_GAP, LOG_SCALE_INFORMATION, log_hazard
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    LOG,
    AlternativeFamilies,
    Fisher,
    LocationScale,
    StandardLaw,
    two_by_two,
)
from thetahat.numerics.arrays import Array


class Weibull(Family):
    """P(Y > y) = exp(-(y/scale)^shape) for y > 0."""

    name = "weibull"
    group = "positive"
    linked_argument = "scale"
    support = POSITIVE
    arguments: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    formula = "(shape/y) t exp(-t), t = (y/scale)^shape"
    scipy = "weibull_min(shape, scale=scale)"
    r = "dweibull(y, shape, scale)"
    aliases: ClassVar = {"k": "shape"}
    spellings = (
        Spelling({"shape": POSITIVE, "rate": POSITIVE}, lambda k, rate: (k, 1 / rate), lambda k, s: (k, 1 / s)),
    )
    dimensions: ClassVar = {"scale": 1, "rate": -1}
    alternatives = AlternativeFamilies(dict.fromkeys(("skew", "tails"), "burr({0}, [k], {1})"))
    common_forms = ("shifted", "mixture")

    def logpdf(self, y: Expr, shape: Expr, scale: Expr) -> Expr:
        z = shape * (log(y) - ln(scale))
        return z - exp(z) + ln(shape) - log(y)

    def tails(self, y: Expr, shape: Expr, scale: Expr) -> tuple[Expr, Expr]:
        z = shape * (log(y) - ln(scale))
        return log1mexp_exp(z), -exp(z)

    def quantile(self, lower: Expr, upper: Expr, shape: Expr, scale: Expr) -> Expr:
        return scale * exp(log_hazard(upper, lower) / shape)

    def moments(self, shape: Expr, scale: Expr) -> tuple[Expr, Expr]:
        k = 1 / shape
        mean = scale * exp(lgamma(1 + k))
        return mean, mean * mean * expm1(k * k * (4 * lgamma_remainder(-2 * k) - 2 * lgamma_remainder(-k)))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        logs = summary.logs() - np.log(summary.given("scale", 1.0))
        highest = logs.max() - (0 if "scale" in summary.known else summary.mean(logs))
        width = max(summary.vary(summary.log_sd(logs) * math.sqrt(6) / math.pi), highest / 8)
        shape = summary.given("shape", 1 / width)
        return shape, summary.vary(summary.size(positive(summary.y), summary.median(shape)), min(width, 0.5))

    def mustart(self, y: Array, shape: Values, scale: Values) -> Array:
        return positive(y)

    def location_scale(self, shape: Expr, scale: Expr) -> LocationScale:
        return LocationScale(ln(scale), 1 / shape, LOG, StandardLaw.SMALLEST_EXTREME_VALUE)

    def fisher(self, shape: Expr, scale: Expr) -> Fisher:
        return two_by_two(ln(shape), ln(scale), LOG_SCALE_INFORMATION, -EULER_GAP * shape, shape * shape)
