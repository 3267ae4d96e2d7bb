"""The normal family."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import log_ndtr, sqrt, where
from thetahat.engine.special.stable import LOG_ROOT_2PI, lesser, ln, ndtri_exp, over
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values
from thetahat.numerics.arrays import Array


def normal_quantile(lower: Expr, upper: Expr) -> Expr:
    """The standard normal quantile, from log p and log(1 - p)."""
    return where(lower < upper, 1, -1) * ndtri_exp(lesser(lower, upper))


class Normal(Family):
    """Density exp(-z²/2) / (sd·√(2π)), with z = (y - mean)/sd."""

    name, group, linked_argument = "normal", "real", "mean"
    arguments: ClassVar = {"mean": REAL, "sd": POSITIVE}
    formula, scipy, r = "exp(-z²/2) / (sd √(2π)), z = (y - mean)/sd", "norm(mean, sd)", "dnorm(y, mean, sd)"
    aliases: ClassVar = {
        "mu": "mean",
        "loc": "mean",
        "sigma": "sd",
        "scale": "sd",
        "var": "variance",
        "tau": "precision",
    }
    spellings = (
        Spelling({"mean": REAL, "variance": POSITIVE}, lambda m, v: (m, sqrt(v)), lambda m, sd: (m, sd * sd)),
        Spelling({"mean": REAL, "precision": POSITIVE}, lambda m, t: (m, 1 / sqrt(t)), lambda m, sd: (m, sd**-2)),
    )

    def logpdf(self, y: Expr, mean: Expr, sd: Expr) -> Expr:
        z = (y - mean) * over(1, sd)
        return -0.5 * (z * z) - (ln(sd) + LOG_ROOT_2PI)

    def tails(self, y: Expr, mean: Expr, sd: Expr) -> tuple[Expr, Expr]:
        return log_ndtr((y - mean) / sd), log_ndtr((mean - y) / sd)

    def quantile(self, lower: Expr, upper: Expr, mean: Expr, sd: Expr) -> Expr:
        return mean + sd * normal_quantile(lower, upper)

    def moments(self, mean: Expr, sd: Expr) -> tuple[Expr, Expr]:
        return mean, sd * sd

    def draw(self, rng: np.random.Generator, mean: Array, sd: Array) -> Array:
        return rng.normal(mean, sd)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        mean = summary.given("mean", summary.locate(summary.y) if summary.rng else summary.mean(summary.y))
        return mean, summary.vary(summary.size(summary.y - mean if np.ptp(summary.y) or summary.known else 0.0, 2))
