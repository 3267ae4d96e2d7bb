"""The logistic family."""

import math
from collections.abc import Sequence
from typing import ClassVar

from thetahat.engine.graph import Expr
from thetahat.engine.ops import log_expit
from thetahat.engine.special.stable import ln
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.summary import SampleSummary, Values


class Logistic(Family):
    """P(Y <= y) = expit((y - loc)/scale)."""

    name, group, linked_argument = "logistic", "real", "loc"
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE}
    formula = "exp(-z) / (scale (1 + exp(-z))²), z = (y - loc)/scale"
    scipy, r = "logistic(loc, scale)", "dlogis(y, loc, scale)"
    aliases: ClassVar = {"mu": "loc", "mean": "loc", "s": "scale"}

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
