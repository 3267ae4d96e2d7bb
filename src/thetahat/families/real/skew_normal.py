"""Azzalini's skew normal family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    arctan,
    log_ndtr,
    sin,
    sqrt,
    times,
)
from thetahat.engine.special.stable import (
    LOG_ROOT_2PI,
    greater,
    lesser,
    ln,
)
from thetahat.engine.special.tails import skew_normal_tails
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import LocationScaleFamily
from thetahat.families.real.normal import normal_quantile
from thetahat.families.summary import SampleSummary, Values, clip
from thetahat.numerics.arrays import Array

_HALF_MEAN = math.sqrt(2 / math.pi)


class SkewNormal(LocationScaleFamily):
    """Density 2·φ(z)·Φ(shape·z) / scale, with z = (y - loc)/scale. It is half-normal at shape = ±inf."""

    name = "skew_normal"
    reliable = False
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE, "shape": REAL}
    formula = "2 φ(z) Φ(shape z) / scale, z = (y - loc)/scale"
    scipy = "skewnorm(shape, loc, scale)"
    r = "sn::dsn(y, loc, scale, shape)"
    aliases: ClassVar = {"xi": "loc", "omega": "scale", "alpha": "shape"}

    def logpdf(self, y: Expr, loc: Expr, scale: Expr, shape: Expr) -> Expr:
        z = (y - loc) * (1 / scale)
        return log_ndtr(times(shape, z)) - 0.5 * (z * z) - (ln(scale) + (LOG_ROOT_2PI - math.log(2)))

    def tails(self, y: Expr, loc: Expr, scale: Expr, shape: Expr) -> tuple[Expr, Expr]:
        return skew_normal_tails(greater(lesser(shape, 1e20), -1e20), (y - loc) / scale)

    def quantile_start(self, lower: Expr, upper: Expr, loc: Expr, scale: Expr, shape: Expr) -> Expr:
        mean, variance = self.moments(loc, scale, shape)
        return mean + sqrt(variance) * normal_quantile(lower, upper)

    def moments(self, loc: Expr, scale: Expr, shape: Expr) -> tuple[Expr, Expr]:
        shift = _HALF_MEAN * sin(arctan(shape))
        return loc + scale * shift, scale * scale * (1 - shift * shift)

    def draw(self, rng: np.random.Generator, loc: Array, scale: Array, shape: Array) -> Array:
        folded, symmetric = rng.standard_normal((2, *np.shape(loc)))
        return np.asarray(loc + scale * (np.sin(np.arctan(shape)) * np.abs(folded) + symmetric / np.hypot(1, shape)))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        residuals = summary.y - summary.given("loc", 0.0)
        skew = summary.skewness(residuals)
        size = clip(abs(skew), 0.03, 0.9)  # kept off 0, where the score always vanishes
        ratio = (2 * size / (4 - math.pi)) ** (1 / 3)
        delta = ratio / math.hypot(1, ratio) / _HALF_MEAN
        shape = summary.vary(delta / math.sqrt(1 - delta * delta), 1.2) * (-1 if skew < 0 else 1)
        shape = summary.median(summary.given("shape", shape if summary.choose(1, 0, 1) > 0.25 else -shape))
        shift = _HALF_MEAN * math.sin(math.atan(shape))
        scale = summary.given("scale", summary.sd(residuals) / math.sqrt(1 - shift * shift))
        return summary.mean(summary.y - shift * scale), scale, shape
