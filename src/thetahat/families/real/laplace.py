"""The Laplace, or double exponential, family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    log1p,
    where,
)
from thetahat.engine.special.stable import ln
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import LocationScaleFamily
from thetahat.families.profiles import Points, SortedSample
from thetahat.families.real.normal import SKEW_NORMAL, STUDENT_T
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    AlternativeFamilies,
    Fisher,
    diagonal,
)


def _log_tail(z: Expr) -> Expr:
    return where(z > 0, -z - math.log(2), log1p(-exp(z) / 2))


class Laplace(LocationScaleFamily):
    """Density exp(-|z|) / (2·scale), with z = (y - loc)/scale."""

    name = "laplace"
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE}
    formula = "exp(-|z|) / (2 scale), z = (y - loc)/scale"
    scipy = "laplace(loc, scale)"
    r = "extraDistr::dlaplace(y, loc, scale)"
    aliases: ClassVar = {"mu": "loc", "b": "scale"}
    kink = "loc"
    alternatives = AlternativeFamilies({"tails": STUDENT_T, "skew": SKEW_NORMAL, "flat": "normal({0}, {1})"})

    def logpdf(self, y: Expr, loc: Expr, scale: Expr) -> Expr:
        return -abs((y - loc) * (1 / scale)) - (ln(scale) + math.log(2))

    def tails(self, y: Expr, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return _log_tail((loc - y) / scale), _log_tail((y - loc) / scale)

    def quantile(self, lower: Expr, upper: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc + scale * where(lower < upper, lower + math.log(2), -upper - math.log(2))

    def moments(self, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return loc, 2 * scale * scale

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        loc = summary.given("loc", summary.locate(summary.y))
        return loc, summary.vary(summary.size(summary.y - loc))

    def maxima(self, sample: SortedSample) -> Points:
        """Where the two middle values differ, any location between them is as good."""
        median = sample.y[np.searchsorted(sample.shares.cumsum(), 0.5 + np.array([-0.1, 0.1]) / sample.n)].mean()
        return [(median, float(sample.average(np.abs(sample.y - median))))]

    def fisher(self, loc: Expr, scale: Expr) -> Fisher:
        return diagonal((loc, scale**-2), (ln(scale), 1))
