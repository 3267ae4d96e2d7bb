"""Azzalini's skew normal family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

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
from thetahat.families.profiles import Points, SortedSample, location_scale_maxima, peaks
from thetahat.families.real.normal import normal_quantile
from thetahat.families.summary import SampleSummary, Values, clip
from thetahat.numerics.arrays import Array

_HALF_MEAN = math.sqrt(2 / math.pi)
#: The grid of shapes on either side of 0: its least one, its greatest as a multiple of n, and its ratio.
_LEAST_SHAPE, _MOST_SHAPE, _SHAPE_RATIO = 0.1, 5.0, 1.6
#: The shape that stands for the half-normal, unless the values have too few digits for so steep a side.
_HALF_NORMAL_SHAPE, _DIGITS = 1e12, 1e14


def _standard_law(z: Array, shape: Array) -> tuple[Array, Array, Array]:
    """The log density without its constant, and two derivatives."""
    x = shape * z
    log_cdf = special.log_ndtr(x)
    ratio = np.exp(-x * x / 2 - LOG_ROOT_2PI - log_cdf)
    return log_cdf - z * z / 2, shape * ratio - z, -1 - shape * shape * (ratio * (ratio + x)).clip(0, 1)


def _near_half_normal(sample: SortedSample, shapes: Array) -> tuple[Array, Array]:
    """The location and scale for a large shape: the pull of the nearest value on the steep side balances the rest."""
    end = np.where(shapes > 0, sample.y[0], sample.y[-1])
    scale = np.hypot(sample.sd, sample.mean - end)
    clearance = np.sqrt(2 * np.log(np.maximum(np.abs(shapes) / (2 * sample.n), 1.0)))
    return end - scale * clearance / shapes, scale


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

    def maxima(self, sample: SortedSample) -> Points:
        """By a profile over the shape. Newton's method alone may stop at 0, where the score always vanishes."""
        standard = sample.standardised().condensed()
        sizes = np.exp(np.arange(math.log(_LEAST_SHAPE), math.log(_MOST_SHAPE * sample.n), math.log(_SHAPE_RATIO)))
        shapes = np.concatenate([-sizes[::-1], sizes])
        shift = _HALF_MEAN * np.sin(np.arctan(shapes))
        by_moments = np.array([-shift, np.ones(len(shapes))]) / np.sqrt(1 - shift * shift)
        starts = np.array([by_moments, _near_half_normal(standard, shapes)])
        densities = _standard_law((standard.y - starts[:, 0, :, None]) / starts[:, 1, :, None], shapes[:, None])[0]
        best = (standard.average(densities) - np.log(starts[:, 1])).argmax(axis=0)
        loc, scale, profile = location_scale_maxima(
            standard, _standard_law, shapes, *starts[best, :, np.arange(len(shapes))].T
        )
        loc, scale = sample.mean + sample.sd * loc, sample.sd * scale

        steepest = min(_HALF_NORMAL_SHAPE, _DIGITS * sample.sd / np.abs(sample.y).max())
        shapes[[0, -1]] = -steepest, steepest
        loc[[0, -1]], scale[[0, -1]] = _near_half_normal(sample, shapes[[0, -1]])
        profile[[0, -1]] = -np.log(scale[[0, -1]] / sample.sd) - 0.5
        return [(loc[at], scale[at], shapes[at]) for at in peaks(profile, sample.n)]
