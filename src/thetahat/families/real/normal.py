"""The normal family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr, constant
from thetahat.engine.ops import (
    log_ndtr,
    sqrt,
    where,
)
from thetahat.engine.special.stable import (
    LOG_ROOT_2PI,
    lesser,
    ln,
    ndtri_exp,
    over,
)
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    IDENTITY,
    AlternativeFamilies,
    Conjugacy,
    ConjugateKernel,
    Fisher,
    LocationScale,
    Standardised,
    StandardLaw,
    diagonal,
)
from thetahat.numerics.arrays import Array

#: Model text for the wider families of a location and a scale.
STUDENT_T = "student_t([df], {0}, {1})"
SKEW_NORMAL = "skew_normal({0}, {1}, [skew])"


def normal_quantile(lower: Expr, upper: Expr) -> Expr:
    """The standard normal quantile, from log p and log(1 - p)."""
    return where(lower < upper, 1, -1) * ndtri_exp(lesser(lower, upper))


class Normal(Family):
    """Density exp(-z²/2) / (sd·√(2π)), with z = (y - mean)/sd."""

    name = "normal"
    group = "real"
    linked_argument = "mean"
    arguments: ClassVar = {"mean": REAL, "sd": POSITIVE}
    formula = "exp(-z²/2) / (sd √(2π)), z = (y - mean)/sd"
    scipy = "norm(mean, sd)"
    r = "dnorm(y, mean, sd)"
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
    locations = ("mean",)
    dimensions: ClassVar = {"mean": 1, "sd": 1, "variance": 2, "precision": -2}
    vanishing_scale = "sd"
    alternatives = AlternativeFamilies(
        {"tails": STUDENT_T, "skew": SKEW_NORMAL}, robust=STUDENT_T, serial="arma({0}, {1}, ar=[phi])"
    )
    common_forms = ("mixture",)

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

    def location_scale(self, mean: Expr, sd: Expr) -> LocationScale:
        return LocationScale(mean, sd, IDENTITY, StandardLaw.NORMAL)

    def standardised(self, z: Expr, mean: Expr, sd: Expr) -> Standardised:
        return Standardised(mean + sd * z)

    def fisher(self, mean: Expr, sd: Expr) -> Fisher:
        return diagonal((mean, sd**-2), (ln(sd), 2))

    def conjugate_kernel(self, y: Expr, mean: Expr, sd: Expr) -> ConjugateKernel:
        half_square = ((y - mean) / sd) ** 2 / 2
        return ConjugateKernel(Conjugacy.GAMMA, sd, constant(0.5), half_square, (mean,), power=-0.5, jeffreys=0.0)

    def compound(self, a: Expr, b: Expr, mean: Expr, sd: Expr) -> tuple[str, Sequence[Expr]]:
        return "student_t", (2 * a, mean, sd * sqrt(b / a))

    def entropy(self, mean: Array, sd: Array) -> Array:
        return np.asarray(math.log(2 * math.pi * math.e) / 2 + np.log(sd))

    def divergence(self, mean: Array, sd: Array, other_mean: Array, other_sd: Array) -> Array:
        excess = (sd - other_sd) / other_sd * (sd + other_sd) / other_sd
        log_ratio = np.where(abs(excess) < 0.5, np.log1p(excess) / 2, np.log(sd / other_sd))
        return np.asarray((excess + ((mean - other_mean) / other_sd) ** 2) / 2 - log_ratio)
