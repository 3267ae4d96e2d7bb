"""The log-logistic, or Fisk, family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import ONE, Expr
from thetahat.engine.ops import (
    exp,
    log,
    log_expit,
)
from thetahat.engine.special.stable import ln
from thetahat.families.base import POSITIVE
from thetahat.families.family import Family
from thetahat.families.positive.burr import burr_moments
from thetahat.families.real.logistic import LOG_SCALE_INFORMATION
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


class Loglogistic(Family):
    """P(Y <= y) = t / (1 + t), with t = (y/scale)^shape, for y > 0."""

    name = "loglogistic"
    group = "positive"
    linked_argument = "scale"
    support = POSITIVE
    arguments: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    formula = "(shape/y) t / (1 + t)², t = (y/scale)^shape"
    scipy = "fisk(shape, scale=scale)"
    r = "actuar::dllogis(y, shape, scale = scale)"
    aliases: ClassVar = {"median": "scale"}
    dimensions: ClassVar = {"scale": 1}
    alternatives = AlternativeFamilies(dict.fromkeys(("skew", "tails"), "burr({0}, [k], {1})"))
    common_forms = ("shifted",)

    def logpdf(self, y: Expr, shape: Expr, scale: Expr) -> Expr:
        z = shape * (log(y) - ln(scale))
        return 2 * log_expit(z) - z + ln(shape) - log(y)

    def tails(self, y: Expr, shape: Expr, scale: Expr) -> tuple[Expr, Expr]:
        z = shape * (log(y) - ln(scale))
        return log_expit(z), log_expit(-z)

    def quantile(self, lower: Expr, upper: Expr, shape: Expr, scale: Expr) -> Expr:
        return scale * exp((lower - upper) / shape)

    def moments(self, shape: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return burr_moments(shape, ONE, scale)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        logs = summary.logs()
        centre = np.log(summary.given("scale", np.exp(summary.locate(logs))))
        return summary.vary(math.pi / math.sqrt(3) / summary.log_sd(logs - centre)), np.exp(centre)

    def mustart(self, y: Array, shape: Values, scale: Values) -> Array:
        return positive(y)

    def location_scale(self, shape: Expr, scale: Expr) -> LocationScale:
        return LocationScale(ln(scale), 1 / shape, LOG, StandardLaw.LOGISTIC)

    def fisher(self, shape: Expr, scale: Expr) -> Fisher:
        return diagonal((ln(shape), LOG_SCALE_INFORMATION), (ln(scale), shape * shape / 3))
