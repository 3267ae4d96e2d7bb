"""The Weibull family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import exp, expm1, lgamma, log
from thetahat.engine.special.stable import lgamma_remainder, ln, log1mexp_exp
from thetahat.families.base import POSITIVE
from thetahat.families.clues import Clues, Values, positive
from thetahat.families.family import Family, Spelling
from thetahat.families.real.gumbel import log_hazard
from thetahat.numerics.arrays import Array


class Weibull(Family):
    """P(Y > y) = exp(-(y/scale)^shape) for y > 0."""

    name, group, pilot, support = "weibull", "positive", "scale", POSITIVE
    arguments: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    formula = "(shape/y) t exp(-t), t = (y/scale)^shape"
    scipy, r = "weibull_min(shape, scale=scale)", "dweibull(y, shape, scale)"
    aliases: ClassVar = {"k": "shape"}
    spellings = (
        Spelling({"shape": POSITIVE, "rate": POSITIVE}, lambda k, rate: (k, 1 / rate), lambda k, s: (k, 1 / s)),
    )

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

    def start(self, clues: Clues) -> Sequence[Values]:
        logs = clues.logs() - np.log(clues.given("scale", 1.0))
        highest = logs.max() - (0 if "scale" in clues.known else clues.mean(logs))
        width = max(clues.vary(clues.log_sd(logs) * math.sqrt(6) / math.pi), highest / 8)
        shape = clues.given("shape", 1 / width)
        return shape, clues.vary(clues.size(positive(clues.y), clues.median(shape)), min(width, 0.5))

    def rough(self, y: Array, shape: Values, scale: Values) -> Array:
        return positive(y)
