"""The inverse gamma family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    log,
    where,
)
from thetahat.engine.special.stable import (
    ln,
    log_gamma_kernel,
)
from thetahat.engine.special.tails import gamma_tails
from thetahat.families.base import POSITIVE
from thetahat.families.family import Family
from thetahat.families.positive.gamma import Gamma, gamma_quantile_start, gamma_shape, standardised_gamma
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    Conjugacy,
    ConjugatePrior,
    Fisher,
    Standardised,
)
from thetahat.numerics.arrays import Array


class InverseGamma(Family):
    """1/y is gamma(shape, rate=scale)."""

    name = "inverse_gamma"
    group = "positive"
    linked_argument = "scale"
    support = POSITIVE
    arguments: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    formula = "scale^shape y^(-shape - 1) exp(-scale/y) / Γ(shape)"
    scipy = "invgamma(shape, scale=scale)"
    r = "dgamma(1/y, shape, scale)/y^2"
    aliases: ClassVar = {"alpha": "shape", "beta": "scale"}
    dimensions: ClassVar = {"scale": 1}

    def logpdf(self, y: Expr, shape: Expr, scale: Expr) -> Expr:
        return log_gamma_kernel(shape, scale / shape * (1 / y), ln(scale) - ln(shape) - log(y)) - log(y)

    def tails(self, y: Expr, shape: Expr, scale: Expr) -> tuple[Expr, Expr]:
        above, below = gamma_tails(shape, ln(scale) - ln(shape) - log(y))
        return below, above

    def quantile_start(self, lower: Expr, upper: Expr, shape: Expr, scale: Expr) -> Expr:
        return scale / gamma_quantile_start(upper, lower, shape)

    def moments(self, shape: Expr, scale: Expr) -> tuple[Expr, Expr]:
        mean = scale / (shape - 1)
        return where(shape > 1, mean, math.inf), where(shape > 2, mean * mean / (shape - 2), math.inf)

    def draw(self, rng: np.random.Generator, shape: Array, scale: Array) -> Array:
        return np.minimum(scale / rng.standard_gamma(shape), np.finfo(float).max)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        inverse = summary.given("scale", 1.0) / positive(summary.y)
        mean = summary.mean(inverse)
        shape = summary.given(
            "shape", summary.vary(mean if "scale" in summary.known else gamma_shape(summary, inverse / mean))
        )
        return shape, shape / mean * summary.vary(1, 0.3)

    def mustart(self, y: Array, shape: Values, scale: Values) -> Array:
        return shape * positive(y)

    def standardised(self, z: Expr, shape: Expr, scale: Expr) -> Standardised:
        return standardised_gamma(z, shape, scale, power=-1)

    def fisher(self, shape: Expr, scale: Expr) -> Fisher:
        return Gamma().fisher(shape, scale)

    def conjugate_prior(self, shape: Expr, scale: Expr) -> ConjugatePrior:
        return ConjugatePrior(Conjugacy.GAMMA, shape, scale, power=-1)

    def divergence(self, *args: Array) -> Array:
        return Gamma().divergence(*args)
