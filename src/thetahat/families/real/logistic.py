"""The logistic family."""

import math
from collections.abc import Sequence
from typing import ClassVar

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    log_expit,
)
from thetahat.engine.special.stable import ln
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import LocationScaleFamily
from thetahat.families.real.normal import SKEW_NORMAL, STUDENT_T
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    AlternativeFamilies,
    Fisher,
    StandardLaw,
    diagonal,
)

#: The information of one value about the logarithm of the scale.
LOG_SCALE_INFORMATION = (math.pi**2 + 3) / 9


class Logistic(LocationScaleFamily):
    """P(Y <= y) = expit((y - loc)/scale)."""

    name = "logistic"
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE}
    formula = "exp(-z) / (scale (1 + exp(-z))²), z = (y - loc)/scale"
    scipy = "logistic(loc, scale)"
    r = "dlogis(y, loc, scale)"
    aliases: ClassVar = {"mu": "loc", "mean": "loc", "s": "scale"}
    standard = StandardLaw.LOGISTIC
    vanishing_scale = "scale"
    alternatives = AlternativeFamilies({"tails": STUDENT_T, "skew": SKEW_NORMAL}, robust=STUDENT_T)

    def logpdf(self, y: Expr, loc: Expr, scale: Expr) -> Expr:
        z = (y - loc) * (1 / scale)
        return 2 * log_expit(z) - z - ln(scale)

    def tails(self, y: Expr, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return log_expit((y - loc) / scale), log_expit((loc - y) / scale)

    def quantile(self, lower: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc + scale * (lower - upper)

    def moments(self, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return loc, math.pi**2 / 3 * scale * scale

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        loc = summary.given("loc", summary.locate(summary.y))
        return loc, summary.vary(summary.size(summary.y - loc) / math.log(4))

    def fisher(self, loc: Expr, scale: Expr) -> Fisher:
        return diagonal((loc, 1 / 3 * scale**-2), (ln(scale), LOG_SCALE_INFORMATION))
