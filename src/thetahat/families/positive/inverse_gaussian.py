"""The inverse Gaussian, or Wald, family."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    log,
    log1mexp,
    log_ndtr,
    sqrt,
    where,
)
from thetahat.engine.special.stable import (
    LOG_ROOT_2PI,
    lesser,
    ln,
    log_mills,
    softplus,
)
from thetahat.families.base import POSITIVE
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    Fisher,
    diagonal,
)
from thetahat.numerics.arrays import Array


class InverseGaussian(Family):
    """Density √(shape / (2π·y³)) · exp(-shape·(y/mean - 1)² / (2y)) for y > 0."""

    name = "inverse_gaussian"
    group = "positive"
    linked_argument = "mean"
    support = POSITIVE
    arguments: ClassVar = {"mean": POSITIVE, "shape": POSITIVE}
    formula = "√(shape / (2π y³)) exp(-shape (y/mean - 1)² / (2 y))"
    scipy = "invgauss(mean/shape, scale=shape)"
    r = "statmod::dinvgauss(y, mean, shape)"
    aliases: ClassVar = {"mu": "mean", "lambda": "shape"}
    spellings = (
        Spelling({"mean": POSITIVE, "dispersion": POSITIVE}, lambda m, d: (m, 1 / d), lambda m, k: (m, 1 / k)),
    )
    dimensions: ClassVar = {"mean": 1, "shape": 1, "dispersion": -1}
    common_forms = ("shifted",)

    def logpdf(self, y: Expr, mean: Expr, shape: Expr) -> Expr:
        excess = y * (1 / mean) - 1
        return (ln(shape) / 2 - LOG_ROOT_2PI) - 1.5 * log(y) - shape * (0.5 / y) * (excess * excess)

    def tails(self, y: Expr, mean: Expr, shape: Expr) -> tuple[Expr, Expr]:
        # Φ(a) + exp(2·shape/mean)·Φ(-b), in which the huge factor and the tiny one cancel by Mills' ratio.
        a, b = sqrt(shape / y) * (y / mean - 1), sqrt(shape / y) * (y / mean + 1)
        below = log_ndtr(a) + softplus(log_mills(b) - log_mills(-a))
        above = log_ndtr(-a) + log1mexp(log_mills(b) - log_mills(a))
        return where(below < -1, below, log1mexp(above)), where(below < -1, log1mexp(below), above)

    def quantile_start(self, lower: Expr, upper: Expr, mean: Expr, shape: Expr) -> Expr:
        return lesser(mean, shape)

    def moments(self, mean: Expr, shape: Expr) -> tuple[Expr, Expr]:
        return mean, mean * mean * (mean / shape)

    def draw(self, rng: np.random.Generator, mean: Array, shape: Array) -> Array:
        # Michael, Schucany and Haas (1976), with the smaller root in a form that does not cancel.
        half = rng.standard_normal(np.shape(mean)) ** 2 / (2 * shape)
        smaller = 1 / (1 / mean + half + np.sqrt(half * (half + 2 / mean)))
        return np.where(rng.random(np.shape(mean)) * (1 + smaller / mean) <= 1, smaller, mean * (mean / smaller))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        y = positive(summary.y)
        mean = summary.given("mean", summary.vary(summary.mean(y), 0.3))
        return mean, summary.vary(1 / summary.size((y / mean - 1) ** 2 / y) if np.ptp(y) else summary.mean(y))

    def mustart(self, y: Array, mean: Values, shape: Values) -> Array:
        return positive(y)

    def fisher(self, mean: Expr, shape: Expr) -> Fisher:
        return diagonal((ln(mean), shape / mean), (ln(shape), 1 / 2))
