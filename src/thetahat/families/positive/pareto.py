"""The Pareto family, type I."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr, Operand
from thetahat.engine.ops import (
    exp,
    log,
    where,
)
from thetahat.engine.special.stable import ln
from thetahat.families.base import NON_NEGATIVE, POSITIVE
from thetahat.families.family import Family
from thetahat.families.profiles import Points, SortedSample
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    Fisher,
    diagonal,
)
from thetahat.numerics.arrays import Array


class Pareto(Family):
    """P(Y > y) = (scale/y)^shape for y >= scale."""

    name = "pareto"
    group = "positive"
    linked_argument = "shape"
    support = NON_NEGATIVE
    arguments: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    formula = "shape scale^shape / y^(shape + 1)"
    scipy = "pareto(shape, scale=scale)"
    r = "actuar::dpareto1(y, shape, scale)"
    aliases: ClassVar = {"alpha": "shape", "xmin": "scale", "minimum": "scale"}
    dimensions: ClassVar = {"scale": 1}
    hazard_factor = "shape"

    def support_bounds(self, shape: Expr, scale: Expr) -> tuple[Operand, Operand]:
        return scale, math.inf

    def logpdf(self, y: Expr, shape: Expr, scale: Expr) -> Expr:
        return ln(shape) - shape * (log(y) - ln(scale)) - log(y)

    def logsf(self, y: Expr, shape: Expr, scale: Expr) -> Expr:
        return -shape * log(y / scale)

    def quantile(self, lower: Expr, upper: Expr, shape: Expr, scale: Expr) -> Expr:
        return scale * exp(-upper / shape)

    def moments(self, shape: Expr, scale: Expr) -> tuple[Expr, Expr]:
        excess = scale / (shape - 1)
        return where(shape > 1, shape * excess, math.inf), where(shape > 2, excess**2 * shape / (shape - 2), math.inf)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        logs = summary.logs()
        margin = summary.vary(max(summary.median(logs) - logs.min(), 1e-6) / (len(logs) + 1))
        edge = np.log(summary.given("scale", np.exp(logs.min() - margin)))
        return summary.vary(1 / summary.mean(logs - edge)), np.exp(edge)

    def maxima(self, sample: SortedSample) -> Points:
        least = sample.y[0]
        return [(float(1 / sample.average(np.log1p((sample.y - least) / least))), least)]

    def mustart(self, y: Array, shape: Values, scale: Values) -> Array:
        return 1 / (np.maximum(np.log(positive(y) / scale), 0) + 0.1 / shape)

    def fisher(self, shape: Expr, scale: Expr) -> Fisher:
        return diagonal((ln(shape), 1), (scale, math.inf))
