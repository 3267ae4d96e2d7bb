"""The generalised Pareto family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr, Operand
from thetahat.engine.ops import (
    where,
)
from thetahat.engine.special.stable import (
    expm1_over,
    ln,
    log1p_over,
)
from thetahat.families.base import NON_NEGATIVE, POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.profiles import Points, SortedSample, peaks, refined
from thetahat.families.summary import SampleSummary, Values, clip, inside_support, positive
from thetahat.families.traits import (
    Fisher,
    two_by_two,
)
from thetahat.numerics.arrays import Array

#: A profile's grid, in log(1 + shape·greatest value/scale): its step, where it meets the pole, and how far it goes
#: beyond the ratio of the greatest value to the least.
_STEP, _AT_POLE, _BEYOND = 0.2, -18.0, 5.0


def gpd_profile(sample: SortedSample, grid: Array) -> tuple[Array, Array, Array]:
    """Given their ratio, the best scale and shape and their mean log-likelihood (Grimshaw 1993)."""
    ratio = np.expm1(grid) / sample.y[-1]
    shape = sample.average(np.log1p(ratio[:, None] * sample.y))
    scale = shape / ratio
    return scale, shape, -np.log(scale) - shape - 1


def gpd_maxima(sample: SortedSample, heavy_only: bool) -> Array | None:
    """Where on the grid `gpd_profile` is highest, with NaN for the exponential at the end of the heavy tails.

    It is None if the scale may collapse on the least value.
    """
    least = sample.y[sample.y > 0][0]
    grid = np.arange(0 if heavy_only else _AT_POLE, np.log(sample.y[-1] / least) + _BEYOND, _STEP) + _STEP / 2
    profile = gpd_profile(sample.condensed(), grid)[2]
    at = peaks(profile, sample.n, ends_are_poles=not heavy_only)
    if not len(at) or profile[-1] > profile[-2]:
        return None
    return np.where(heavy_only & (at == 0) & (sample.sd <= sample.mean), np.nan, refined(grid, profile, at))


def gpd_start(summary: SampleSummary, y: Values, least: float) -> tuple[float, float]:
    """The scale, and a shape of at least `least`, from the median and the upper quartile (Pickands 1975)."""
    middle, high = summary.quantiles(y, 0.5, 0.75)
    shape = clip(np.log2(high / middle - 1), least, 3)
    shape = summary.choose(shape, least, max(shape, 0) + 1)
    return summary.spread(y) / (math.log(2) * special.exprel(shape * math.log(2))), shape


class Gpd(Family):
    """P(Y > y) = (1 + shape·y/scale)^(-1/shape) for y >= 0. A positive shape is a heavy tail."""

    name = "gpd"
    group = "positive"
    linked_argument = "scale"
    support = NON_NEGATIVE
    reliable = False
    guesses = 1
    arguments: ClassVar = {"scale": POSITIVE, "shape": REAL}
    formula = "(1 + shape y/scale)^(-1/shape - 1) / scale"
    scipy = "genpareto(shape, scale=scale)"
    r = "evd::dgpd(y, 0, scale, shape)"
    aliases: ClassVar = {"sigma": "scale", "xi": "shape"}
    dimensions: ClassVar = {"scale": 1}
    regular_region = ("shape", -0.5, -1.0)
    is_extreme_value = True

    def support_bounds(self, scale: Expr, shape: Expr) -> tuple[Operand, Operand]:
        return 0, where(shape < 0, -scale / shape, math.inf)

    def logpdf(self, y: Expr, scale: Expr, shape: Expr) -> Expr:
        return -(1 + shape) * log1p_over(y * (1 / scale), shape) - ln(scale)

    def logsf(self, y: Expr, scale: Expr, shape: Expr) -> Expr:
        return -log1p_over(y * (1 / scale), shape)

    def quantile(self, lower: Expr, upper: Expr, scale: Expr, shape: Expr) -> Expr:
        return scale * expm1_over(-upper, shape)

    def moments(self, scale: Expr, shape: Expr) -> tuple[Expr, Expr]:
        mean = scale / (1 - shape)
        return where(shape < 1, mean, math.inf), where(shape < 0.5, mean * mean / (1 - 2 * shape), math.inf)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        scale, shape = gpd_start(summary, summary.y / summary.given("scale", 1.0), -0.4)
        names = ("loc", "scale", "shape")
        return inside_support(summary, names, 0.0, summary.given("scale", scale), summary.given("shape", shape))[1:]

    def maxima(self, sample: SortedSample) -> Points:
        found = gpd_maxima(sample, heavy_only=False)
        return [] if found is None else list(zip(*gpd_profile(sample, found)[:2], strict=True))

    def mustart(self, y: Array, scale: Values, shape: Values) -> Array:
        return positive(y)

    def fisher(self, scale: Expr, shape: Expr) -> Fisher:
        first = where(shape > -0.5, 1 / (1 + 2 * shape), math.inf)
        both = where(shape > -0.5, first / (1 + shape), math.inf)
        return two_by_two(ln(scale), shape, first, both, 2 * both)
