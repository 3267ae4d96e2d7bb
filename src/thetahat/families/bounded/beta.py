"""The beta family."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr, Primitive
from thetahat.engine.ops import exp, log, log1p
from thetahat.engine.special.stable import log_beta_kernel, logit, over
from thetahat.engine.special.tails import beta_tails
from thetahat.families.base import POSITIVE, Domain
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.numerics.arrays import Array

_BETAINCINV = Primitive("betaincinv", special.betaincinv)
OPEN_UNIT = Domain(0, 1)


class Beta(Family):
    """Density y^(a - 1) · (1 - y)^(b - 1) / B(a, b) for 0 < y < 1."""

    name, group, linked_argument, support = "beta", "bounded", "a", OPEN_UNIT
    arguments: ClassVar = {"a": POSITIVE, "b": POSITIVE}
    formula, scipy, r = "y^(a - 1) (1 - y)^(b - 1) / B(a, b)", "beta(a, b)", "dbeta(y, a, b)"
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
        return _BETAINCINV(a, b, exp(lower))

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
