"""The Poisson family, and the saddle-point form of its mass (Loader 2000), which the other counts share."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.ops import (
    log,
    log1p,
    sqrt,
    where,
)
from thetahat.engine.special.stable import (
    LOG_ROOT_2PI,
    deviance,
    ln,
    log1mexp_exp,
    stirling,
)
from thetahat.engine.special.tails import gamma_tails
from thetahat.families.base import COUNT, NON_NEGATIVE
from thetahat.families.family import Family
from thetahat.families.real.normal import normal_quantile
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    AlternativeFamilies,
    Conjugacy,
    ConjugateKernel,
    Fisher,
    diagonal,
)
from thetahat.numerics.arrays import Array


def log_saturated(y: Expr) -> Expr:
    """The log mass at y of the Poisson whose mean is y."""
    return where(y > 0, -stirling(y) - log(y) / 2 - LOG_ROOT_2PI, 0)


def log_shortfall(y: Expr, mean: Expr, log_mean: Expr) -> Expr:
    """y·log(mean/y) - mean + y: how far the log mass falls short of that. It does not cancel for huge counts."""
    some = where(y > 0, y, 1)
    return where(y > 0, some * deviance(mean * (1 / some), log_mean - log(some)), -mean)


def poisson_draws(rng: np.random.Generator, mean: Array) -> Array:
    """Poisson values for any means: NumPy refuses those near the end of its integers, where a normal is exact."""
    huge = ~(mean < 1e18)
    counts = np.asarray(rng.poisson(np.where(huge, 0, mean)), dtype=float)
    return np.where(huge, mean + np.sqrt(mean) * rng.standard_normal(np.shape(mean)), counts) if huge.any() else counts


class CountFamily(Family):
    """A family on 0, 1, 2, …"""

    group = "counts"
    support = COUNT

    def quantile_start(self, lower: Expr, upper: Expr, *args: Expr) -> Expr:
        mean, variance = self.moments(*args) or (ZERO, ZERO)
        return mean + sqrt(variance) * normal_quantile(lower, upper)


class Poisson(CountFamily):
    """Mass mean^y · exp(-mean) / y!."""

    name = "poisson"
    linked_argument = "mean"
    arguments: ClassVar = {"mean": NON_NEGATIVE}
    formula = "mean^y exp(-mean) / y!"
    scipy = "poisson(mean)"
    r = "dpois(y, mean)"
    aliases: ClassVar = {"mu": "mean", "lambda": "mean", "rate": "mean"}
    is_linear_in_count = True
    alternatives = AlternativeFamilies(
        {"spread": "negative_binomial({0}, [size])", "zeros": "zero_inflated(poisson({0}), [p_zero])"},
        narrower="normal({0}, [spread])",
        robust="negative_binomial({0}, [size])",
    )
    common_forms = ("zero_inflated", "mixture")

    def logpdf(self, y: Expr, mean: Expr) -> Expr:
        return log_shortfall(y, mean, ln(mean)) + log_saturated(y)

    def tails(self, y: Expr, mean: Expr) -> tuple[Expr, Expr]:
        if y is ZERO:
            return -mean, log1mexp_exp(ln(mean))
        above, below = gamma_tails(y + 1, ln(mean) - log1p(y))
        return where(y * mean > 0, below, where(y > 0, 0, -mean)), where(mean > 0, above, -math.inf)

    def moments(self, mean: Expr) -> tuple[Expr, Expr]:
        return mean, mean

    def size_biased(self, mean: Expr) -> tuple[Family, Sequence[Expr]]:
        return self, (mean,)

    def draw(self, rng: np.random.Generator, mean: Array) -> Array:
        return poisson_draws(rng, mean)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        return (summary.vary(summary.mean(summary.y) or 0.5 / len(summary.y)),)

    def mustart(self, y: Array, mean: Values) -> Array:
        return y + 0.5

    def fisher(self, mean: Expr) -> Fisher:
        return diagonal((ln(mean), mean))

    def conjugate_kernel(self, y: Expr, mean: Expr) -> ConjugateKernel:
        return ConjugateKernel(Conjugacy.GAMMA, mean, y, mean, jeffreys=0.5)

    def compound(self, a: Expr, b: Expr, mean: Expr) -> tuple[str, Sequence[Expr]]:
        return "negative_binomial", (a * (mean / b), a)

    def divergence(self, mean: Array, other_mean: Array) -> Array:
        return np.asarray(special.kl_div(mean, other_mean))
