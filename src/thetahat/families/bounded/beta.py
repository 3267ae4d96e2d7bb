"""The beta family."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    expit,
    expm1,
    log,
    log1p,
    polygamma,
    sqrt,
)
from thetahat.engine.special.inverses import betaincinv
from thetahat.engine.special.stable import (
    ln,
    log1pmx,
    log_beta_kernel,
    logit,
    over,
    stirling,
)
from thetahat.engine.special.tails import beta_tails
from thetahat.families.base import POSITIVE, Domain
from thetahat.families.family import Family, Spelling
from thetahat.families.positive.gamma import approximate_trigamma
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    Conjugacy,
    ConjugatePrior,
    Fisher,
    Standardised,
    UnconstrainedForm,
    two_by_two,
)
from thetahat.numerics.arrays import Array

OPEN_UNIT = Domain(0, 1)


def _shortfall(share: Expr, step: Expr) -> Expr:
    """log(r) - r + 1 for r = 1/(1 + x), the ratio of the variable, or of 1 less it, to its mean."""
    x = share * expm1(step)
    return log1pmx(-x / (1 + x), -log1p(x))


class Beta(Family):
    """Density y^(a - 1) · (1 - y)^(b - 1) / B(a, b) for 0 < y < 1."""

    name = "beta"
    group = "bounded"
    linked_argument = "a"
    support = OPEN_UNIT
    arguments: ClassVar = {"a": POSITIVE, "b": POSITIVE}
    formula = "y^(a - 1) (1 - y)^(b - 1) / B(a, b)"
    scipy = "beta(a, b)"
    r = "dbeta(y, a, b)"
    aliases: ClassVar = {"alpha": "a", "beta": "b", "shape1": "a", "shape2": "b", "mu": "mean", "phi": "precision"}
    spellings = (
        Spelling(
            {"mean": OPEN_UNIT, "precision": POSITIVE},
            lambda m, t: (m * t, (1 - m) * t),
            lambda a, b: (a / (a + b), a + b),
        ),
    )

    def logpdf(self, y: Expr, a: Expr, b: Expr) -> Expr:
        return log_beta_kernel(a, b, y, 1 - y, log(y), log1p(-y)) - (log(y) + log1p(-y))

    def tails(self, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        return beta_tails(a, b, logit(y))

    def quantile_start(self, lower: Expr, upper: Expr, a: Expr, b: Expr) -> Expr:
        return betaincinv(a, b, exp(lower))

    def moments(self, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        mean = 1 / (1 + over(b, a))
        return mean, mean / (1 + over(a, b)) / (a + b + 1)

    def draw(self, rng: np.random.Generator, a: Array, b: Array) -> Array:
        return np.clip(rng.beta(a, b), np.finfo(float).tiny, np.nextafter(1, 0))  # small shapes round to the ends

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        y = summary.y
        mean = summary.given("mean", summary.mean(y))
        ratio = summary.mean((y - mean) ** 2 / (mean * (1 - mean)))
        precision = summary.given("precision", summary.vary(1 / ratio - 1 if np.ptp(y) and 0 < ratio < 0.99 else 2.0))
        if "a" in summary.known or "b" in summary.known:
            a, b = summary.given("a", 1.0), summary.given("b", 1.0)
            odds = summary.mean(y / a) / summary.mean((1 - y) / b)
            return summary.given("a", summary.vary(odds)), summary.given("b", summary.vary(1 / odds))
        return mean * precision, (1 - mean) * precision

    def mustart(self, y: Array, a: Values, b: Values) -> Array:
        return b * positive(y) / positive(1 - y)

    def standardised(self, z: Expr, a: Expr, b: Expr) -> Standardised:
        step = sqrt(1 / a + 1 / b) * z
        log_odds = ln(over(a, b))
        density = a * _shortfall(expit(-log_odds), -step) + b * _shortfall(expit(log_odds), step)
        return Standardised(expit(log_odds + step), density + (stirling(a + b) - stirling(a) - stirling(b)))

    def unconstrained_form(self, a: Expr, b: Expr) -> UnconstrainedForm:
        return UnconstrainedForm(log(a / b), sqrt(approximate_trigamma(a) + approximate_trigamma(b)), 0, 1)

    def fisher(self, a: Expr, b: Expr) -> Fisher:
        both = polygamma(1, a + b)
        return two_by_two(a, b, polygamma(1, a) - both, -both, polygamma(1, b) - both)

    def conjugate_prior(self, a: Expr, b: Expr) -> ConjugatePrior:
        return ConjugatePrior(Conjugacy.BETA, a, b)

    def entropy(self, a: Array, b: Array) -> Array:
        return -self.divergence(a, b, np.ones(()), np.ones(()))

    def divergence(self, a: Array, b: Array, other_a: Array, other_b: Array) -> Array:
        both = special.digamma(a + b)
        mean_logs = (a - other_a) * (special.digamma(a) - both) + (b - other_b) * (special.digamma(b) - both)
        return np.asarray(special.betaln(other_a, other_b) - special.betaln(a, b) + mean_logs)
