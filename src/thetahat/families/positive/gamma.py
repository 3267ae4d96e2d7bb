"""The gamma family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    log,
    polygamma,
    series,
    sqrt,
    where,
)
from thetahat.engine.special.inverses import gammainccinv, gammaincinv
from thetahat.engine.special.stable import (
    expm1mx_over,
    ln,
    log_gamma_kernel,
    over,
    stirling,
)
from thetahat.engine.special.tails import gamma_tails
from thetahat.families.base import POSITIVE
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    Conjugacy,
    ConjugateKernel,
    ConjugatePrior,
    Fisher,
    Standardised,
    UnconstrainedForm,
    diagonal,
)
from thetahat.numerics.arrays import Array


def gamma_quantile_start(lower: Expr, upper: Expr, shape: Expr) -> Expr:
    """scipy's quantile at rate 1, from log p and log(1 - p). It has no derivative."""
    left = lower < upper
    return where(left, gammaincinv(shape, where(left, exp(lower), 0)), gammainccinv(shape, where(left, 0, exp(upper))))


def gamma_shape(summary: SampleSummary, ratios: Values) -> float:
    """Nearly the maximum likelihood shape, from the values over their means (Minka 2002)."""
    gap = summary.mean(ratios - 1 - np.log(ratios))
    return (3 - gap + math.hypot(gap - 3, math.sqrt(24 * gap))) / (12 * gap) if 1e-30 < gap < 1e6 else 1.0


def approximate_trigamma(shape: Expr) -> Expr:
    """Roughly the variance of the logarithm of a gamma variable. It is right in both limits of the shape."""
    return (1 + 1 / shape) / shape


def standardised_gamma(z: Expr, shape: Expr, rate: Expr, power: int = 1) -> Standardised:
    """The non-centred form of a gamma variable to this power. Its logarithm is linear in z."""
    spread = exp(-ln(shape) / 2)
    logarithm = ln(over(shape, rate)) + spread * z
    return Standardised(exp(power * logarithm), -expm1mx_over(z, spread) - stirling(shape))


class Gamma(Family):
    """Density rate^shape · y^(shape - 1) · exp(-rate·y) / Γ(shape) for y > 0."""

    name = "gamma"
    group = "positive"
    linked_argument = "rate"
    support = POSITIVE
    arguments: ClassVar = {"shape": POSITIVE, "rate": POSITIVE}
    formula = "rate^shape y^(shape - 1) exp(-rate y) / Γ(shape)"
    scipy = "gamma(shape, scale=1/rate)"
    r = "dgamma(y, shape, rate)"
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
    dimensions: ClassVar = {"rate": -1, "scale": 1, "mean": 1, "sd": 1}
    common_forms = ("shifted", "mixture")

    def logpdf(self, y: Expr, shape: Expr, rate: Expr) -> Expr:
        mean = over(shape, rate)
        return log_gamma_kernel(shape, y * (1 / mean), log(y) - ln(mean)) - log(y)

    def tails(self, y: Expr, shape: Expr, rate: Expr) -> tuple[Expr, Expr]:
        return gamma_tails(shape, log(y) - ln(over(shape, rate)))

    def quantile_start(self, lower: Expr, upper: Expr, shape: Expr, rate: Expr) -> Expr:
        return gamma_quantile_start(lower, upper, shape) / rate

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

    def standardised(self, z: Expr, shape: Expr, rate: Expr) -> Standardised:
        return standardised_gamma(z, shape, rate)

    def unconstrained_form(self, shape: Expr, rate: Expr) -> UnconstrainedForm:
        return UnconstrainedForm(log(shape / rate), sqrt(approximate_trigamma(shape)), 0, math.inf)

    def fisher(self, shape: Expr, rate: Expr) -> Fisher:
        large = series(1 / shape, 1 / 2, 1 / 6, 0, -1 / 30, 0, 1 / 42, 0, -1 / 30)
        own = where(shape > 50, large, shape * (shape * polygamma(1, shape) - 1))
        return diagonal((ln(shape), own), (ln(over(shape, rate)), shape))

    def conjugate_kernel(self, y: Expr, shape: Expr, rate: Expr) -> ConjugateKernel:
        return ConjugateKernel(Conjugacy.GAMMA, rate, shape, rate * y, (shape,), jeffreys=0.0)

    def conjugate_prior(self, shape: Expr, rate: Expr) -> ConjugatePrior:
        return ConjugatePrior(Conjugacy.GAMMA, shape, rate)

    def entropy(self, shape: Array, rate: Array) -> Array:
        return np.asarray(shape - np.log(rate) + special.gammaln(shape) + (1 - shape) * special.digamma(shape))

    def divergence(self, shape: Array, rate: Array, other_shape: Array, other_rate: Array) -> Array:
        shapes = (shape - other_shape) * special.digamma(shape) - special.gammaln(shape) + special.gammaln(other_shape)
        return np.asarray(shapes + other_shape * np.log(rate / other_rate) + shape * (other_rate - rate) / rate)
