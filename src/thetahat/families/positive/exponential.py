"""The exponential family."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import ONE, Expr
from thetahat.engine.ops import (
    log,
)
from thetahat.engine.special.stable import ln, log1mexp_exp, over
from thetahat.families.base import NON_NEGATIVE, POSITIVE
from thetahat.families.family import Family, Spelling
from thetahat.families.positive.gamma import standardised_gamma
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    LOG,
    AlternativeFamilies,
    Conjugacy,
    ConjugatePrior,
    Fisher,
    LocationScale,
    Standardised,
    StandardLaw,
    diagonal,
)
from thetahat.numerics.arrays import Array


class Exponential(Family):
    """Density rate·exp(-rate·y) for y >= 0."""

    name = "exponential"
    group = "positive"
    linked_argument = "rate"
    support = NON_NEGATIVE
    arguments: ClassVar = {"rate": POSITIVE}
    formula = "rate exp(-rate y)"
    scipy = "expon(scale=1/rate)"
    r = "dexp(y, rate)"
    aliases: ClassVar = {"lambda": "rate"}
    spellings = (
        Spelling({"mean": POSITIVE}, lambda mean: (1 / mean,), lambda rate: (1 / rate,)),
        Spelling({"scale": POSITIVE}, lambda scale: (1 / scale,), lambda rate: (1 / rate,)),
    )
    dimensions: ClassVar = {"rate": -1, "mean": 1, "scale": 1}
    hazard_factor = "rate"
    alternatives = AlternativeFamilies("gamma([shape], {0})")
    common_forms = ("shifted", "mixture")

    def logpdf(self, y: Expr, rate: Expr) -> Expr:
        return ln(rate) - rate * y

    def tails(self, y: Expr, rate: Expr) -> tuple[Expr, Expr]:
        return log1mexp_exp(ln(rate) + log(y)), -(rate * y)

    def quantile(self, lower: Expr, upper: Expr, rate: Expr) -> Expr:
        return -upper / rate

    def moments(self, rate: Expr) -> tuple[Expr, Expr]:
        return over(1, rate), over(1, rate) ** 2

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        return (summary.vary(1 / summary.size(summary.y)),)

    def mustart(self, y: Array, rate: Values) -> Array:
        return 1 / positive(y)

    def location_scale(self, rate: Expr) -> LocationScale:
        return LocationScale(-ln(rate), ONE, LOG, StandardLaw.SMALLEST_EXTREME_VALUE)

    def standardised(self, z: Expr, rate: Expr) -> Standardised:
        return standardised_gamma(z, ONE, rate)

    def fisher(self, rate: Expr) -> Fisher:
        return diagonal((ln(rate), 1))

    def conjugate_prior(self, rate: Expr) -> ConjugatePrior:
        return ConjugatePrior(Conjugacy.GAMMA, ONE, rate)

    def compound(self, a: Expr, b: Expr, rate: Expr) -> tuple[str, Sequence[Expr]]:
        return "lomax", (a, b / rate)

    def entropy(self, rate: Array) -> Array:
        return np.asarray(1 - np.log(rate))

    def divergence(self, rate: Array, other_rate: Array) -> Array:
        return np.asarray(special.kl_div(1.0, other_rate / rate))
