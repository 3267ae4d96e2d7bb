"""The exponential family."""

from collections.abc import Sequence
from typing import ClassVar

from thetahat.engine.graph import Expr
from thetahat.engine.ops import log
from thetahat.engine.special.stable import ln, log1mexp_exp, over
from thetahat.families.base import NON_NEGATIVE, POSITIVE
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.numerics.arrays import Array


class Exponential(Family):
    """Density rate·exp(-rate·y) for y >= 0."""

    name, group, linked_argument, support = "exponential", "positive", "rate", NON_NEGATIVE
    arguments: ClassVar = {"rate": POSITIVE}
    formula, scipy, r = "rate exp(-rate y)", "expon(scale=1/rate)", "dexp(y, rate)"
    aliases: ClassVar = {"lambda": "rate"}
    spellings = (
        Spelling({"mean": POSITIVE}, lambda mean: (1 / mean,), lambda rate: (1 / rate,)),
        Spelling({"scale": POSITIVE}, lambda scale: (1 / scale,), lambda rate: (1 / rate,)),
    )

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
