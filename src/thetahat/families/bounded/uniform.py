"""The uniform family."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    log,
    log1p,
    where,
)
from thetahat.families.base import POSITIVE, REAL, Domain
from thetahat.families.family import Family
from thetahat.families.profiles import Points, SortedSample
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    Fisher,
    diagonal,
)
from thetahat.numerics.arrays import Array


def enclose(summary: SampleSummary) -> tuple[Values, Values]:
    """A low and a high a little outside the values, unless they are known."""
    margin = (np.ptp(summary.y) or summary.size(summary.y)) / len(summary.y)
    low, high = summary.y.min() - summary.vary(margin, 1.5), summary.y.max() + summary.vary(margin, 1.5)
    return summary.given("low", np.nextafter(low, -np.inf)), summary.given("high", np.nextafter(high, np.inf))


class Uniform(Family):
    """Density 1 / (high - low) for low <= y <= high."""

    name = "uniform"
    group = "bounded"
    support = Domain(closed_low=True, closed_high=True)
    arguments: ClassVar = {"low": REAL, "high": REAL}
    formula = "1 / (high - low)"
    scipy = "uniform(low, high - low)"
    r = "dunif(y, low, high)"
    aliases: ClassVar = {"min": "low", "max": "high", "lower": "low", "upper": "high", "a": "low", "b": "high"}
    locations = ("low", "high")
    dimensions: ClassVar = {"low": 1, "high": 1}
    is_flat = True

    def support_bounds(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        return low, high

    def implied(self, low: Expr, high: Expr) -> Mapping[str, tuple[Expr, Domain]]:
        return {"width (high - low)": (high - low, POSITIVE)}

    def logpdf(self, y: Expr, low: Expr, high: Expr) -> Expr:
        return -log(high - low)

    def tails(self, y: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        below, above = (y - low) / (high - low), (high - y) / (high - low)
        return where(below < 0.5, log(below), log1p(-above)), where(below < 0.5, log1p(-below), log(above))

    def quantile(self, lower: Expr, upper: Expr, low: Expr, high: Expr) -> Expr:
        return where(lower < upper, low + (high - low) * exp(lower), high - (high - low) * exp(upper))

    def moments(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        return (low + high) / 2, (high - low) ** 2 / 12

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        return enclose(summary)

    def maxima(self, sample: SortedSample) -> Points:
        return [(sample.y[0], sample.y[-1])]

    def fisher(self, low: Expr, high: Expr) -> Fisher:
        return diagonal((low, math.inf), (high, math.inf))

    def entropy(self, low: Array, high: Array) -> Array:
        return np.asarray(np.log(high - low))
