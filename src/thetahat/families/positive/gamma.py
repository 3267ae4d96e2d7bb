"""The gamma family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr, Primitive
from thetahat.engine.ops import exp, log, sqrt, where
from thetahat.engine.special.stable import ln, log_gamma_kernel, over
from thetahat.engine.special.tails import gamma_tails
from thetahat.families.base import POSITIVE
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.numerics.arrays import Array

_BELOW, _ABOVE = Primitive("gammaincinv", special.gammaincinv), Primitive("gammainccinv", special.gammainccinv)


def near_gamma_quantile(lower: Expr, upper: Expr, shape: Expr) -> Expr:
    """scipy's quantile at rate 1, from log p and log(1 - p). It has no derivative."""
    left = lower < upper
    return where(left, _BELOW(shape, where(left, exp(lower), 0)), _ABOVE(shape, where(left, 0, exp(upper))))


def gamma_shape(summary: SampleSummary, ratios: Values) -> float:
    """Nearly the maximum likelihood shape, from the values over their means (Minka 2002)."""
    gap = summary.mean(ratios - 1 - np.log(ratios))
    return (3 - gap + math.hypot(gap - 3, math.sqrt(24 * gap))) / (12 * gap) if 1e-30 < gap < 1e6 else 1.0


class Gamma(Family):
    """Density rate^shape · y^(shape - 1) · exp(-rate·y) / Γ(shape) for y > 0."""

    name, group, linked_argument, support = "gamma", "positive", "rate", POSITIVE
    arguments: ClassVar = {"shape": POSITIVE, "rate": POSITIVE}
    formula = "rate^shape y^(shape - 1) exp(-rate y) / Γ(shape)"
    scipy, r = "gamma(shape, scale=1/rate)", "dgamma(y, shape, rate)"
    aliases: ClassVar = {"alpha": "shape", "k": "shape", "beta": "rate", "theta": "scale", "mu": "mean"}
    spellings = (
        Spelling({"shape": POSITIVE, "scale": POSITIVE}, lambda k, scale: (k, 1 / scale), lambda k, b: (k, 1 / b)),
        Spelling({"shape": POSITIVE, "mean": POSITIVE}, lambda k, mean: (k, k / mean), lambda k, b: (k, k / b)),
        Spelling(
            {"mean": POSITIVE, "sd": POSITIVE},
            lambda mean, sd: ((mean / sd) ** 2, (mean / sd) ** 2 / mean),
            lambda k, b: (k / b, sqrt(k) / b),
            "mean",
        ),
        Spelling(
            {"mean": POSITIVE, "cv": POSITIVE},
            lambda m, cv: (cv**-2, cv**-2 / m),
            lambda k, b: (k / b, k**-0.5),
            "mean",
        ),
    )

    def logpdf(self, y: Expr, shape: Expr, rate: Expr) -> Expr:
        mean = over(shape, rate)
        return log_gamma_kernel(shape, y * (1 / mean), log(y) - ln(mean)) - log(y)

    def tails(self, y: Expr, shape: Expr, rate: Expr) -> tuple[Expr, Expr]:
        return gamma_tails(shape, log(y) - ln(over(shape, rate)))

    def quantile_start(self, lower: Expr, upper: Expr, shape: Expr, rate: Expr) -> Expr:
        return near_gamma_quantile(lower, upper, shape) / rate

    def moments(self, shape: Expr, rate: Expr) -> tuple[Expr, Expr]:
        return over(shape, rate), over(shape, rate) / rate

    def draw(self, rng: np.random.Generator, shape: Array, rate: Array) -> Array:
        return np.maximum(rng.standard_gamma(shape) / rate, np.finfo(float).tiny)  # a small shape underflows to 0

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        y = positive(summary.y)
        if "rate" in summary.known:
            return summary.vary(summary.mean(y * summary.known["rate"])), summary.known["rate"]
        mean = summary.given("mean", summary.mean(y))
        shape = summary.given("shape", summary.vary(gamma_shape(summary, y / mean)))
        return shape, shape / mean * (1 if "mean" in summary.known else summary.vary(1, 0.3))

    def mustart(self, y: Array, shape: Values, rate: Values) -> Array:
        return shape / positive(y)
