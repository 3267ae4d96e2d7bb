"""The Lomax family, or Pareto type II."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    expm1,
    log1p,
    where,
)
from thetahat.engine.special.stable import ln
from thetahat.families.base import NON_NEGATIVE, POSITIVE
from thetahat.families.family import Family
from thetahat.families.positive.gpd import gpd_maxima, gpd_profile, gpd_start
from thetahat.families.profiles import NEAR_LIMIT, Points, SortedSample
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    Fisher,
    two_by_two,
)
from thetahat.numerics.arrays import Array


class Lomax(Family):
    """P(Y > y) = (1 + y/scale)^-shape for y >= 0. It tends to an exponential as both arguments grow."""

    name = "lomax"
    group = "positive"
    linked_argument = "scale"
    support = NON_NEGATIVE
    reliable = False
    guesses = 1
    arguments: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    formula = "(shape/scale) (1 + y/scale)^(-shape - 1)"
    scipy = "lomax(shape, scale=scale)"
    r = "actuar::dpareto(y, shape, scale)"
    aliases: ClassVar = {"alpha": "shape", "lambda": "scale"}
    dimensions: ClassVar = {"scale": 1}
    hazard_factor = "shape"

    def logpdf(self, y: Expr, shape: Expr, scale: Expr) -> Expr:
        return (ln(shape) - ln(scale)) - (shape + 1) * log1p(y * (1 / scale))

    def logsf(self, y: Expr, shape: Expr, scale: Expr) -> Expr:
        return -shape * log1p(y * (1 / scale))

    def quantile(self, lower: Expr, upper: Expr, shape: Expr, scale: Expr) -> Expr:
        return scale * expm1(-upper / shape)

    def moments(self, shape: Expr, scale: Expr) -> tuple[Expr, Expr]:
        mean = scale / (shape - 1)
        return where(shape > 1, mean, math.inf), where(shape > 2, mean * mean * shape / (shape - 2), math.inf)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        if "scale" in summary.known:
            return summary.vary(1 / summary.size(np.log1p(summary.y / summary.known["scale"]))), summary.known["scale"]
        shape = summary.given("shape", 1 / gpd_start(summary, summary.y, 0.05)[1])
        return shape, summary.spread(summary.y) / np.expm1(math.log(2) / shape)

    def maxima(self, sample: SortedSample) -> Points:
        if (found := gpd_maxima(sample, heavy_only=True)) is None:
            return []
        scales, shapes, _ = gpd_profile(sample, found)
        exponential = NEAR_LIMIT, NEAR_LIMIT * sample.mean
        return [(1 / k, scale / k) if k > 0 else exponential for scale, k in zip(scales, shapes, strict=True)]

    def mustart(self, y: Array, shape: Values, scale: Values) -> Array:
        return np.asarray(positive(y) / np.expm1(math.log(2) / shape))

    def fisher(self, shape: Expr, scale: Expr) -> Fisher:
        return two_by_two(ln(shape), ln(scale), 1, -shape / (shape + 1), shape / (shape + 2))
