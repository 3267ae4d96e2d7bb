"""The geometric family."""

from collections.abc import Sequence
from typing import ClassVar

from thetahat.engine.graph import ONE, Expr, constant
from thetahat.engine.ops import (
    expit,
    floor,
    log,
    log1p,
    times,
)
from thetahat.engine.special.stable import ln
from thetahat.families.base import POSITIVE
from thetahat.families.counts.negative_binomial import SUCCESS, NegativeBinomial
from thetahat.families.counts.poisson import CountFamily
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    AlternativeFamilies,
    Conjugacy,
    ConjugateKernel,
    Fisher,
    diagonal,
)
from thetahat.numerics.arrays import Array


class Geometric(CountFamily):
    """The number of failures before the first success: mass p·(1 - p)^y."""

    name = "geometric"
    linked_argument = "p"
    arguments: ClassVar = {"p": SUCCESS}
    formula = "p (1 - p)^y"
    scipy = "geom(p, loc=-1)"
    r = "dgeom(y, p)"
    spellings = (Spelling({"mean": POSITIVE}, lambda mean: (expit(-ln(mean)),), lambda p: ((1 - p) / p,)),)
    is_linear_in_count = True
    alternatives = AlternativeFamilies("negative_binomial(1/({0}) - 1, [size])")

    def logpdf(self, y: Expr, p: Expr) -> Expr:
        return log(p) + times(y, log1p(-p))

    def logsf(self, y: Expr, p: Expr) -> Expr:
        return (y + 1) * log1p(-p)

    def quantile(self, lower: Expr, upper: Expr, p: Expr) -> Expr:
        return floor(upper / log1p(-p) * (1 - 1e-14))

    def moments(self, p: Expr) -> tuple[Expr, Expr]:
        return (1 - p) / p, (1 - p) / (p * p)

    def size_biased(self, p: Expr) -> tuple[Family, Sequence[Expr]]:
        return NegativeBinomial(), (2 * (1 - p) / p, constant(2))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        return (1 / (1 + summary.vary(summary.mean(summary.y) or 0.5 / len(summary.y))),)

    def mustart(self, y: Array, p: Values) -> Array:
        return 1 / (y + 1.5)

    def fisher(self, p: Expr) -> Fisher:
        return diagonal((log1p(-p), (1 - p) / (p * p)))

    def conjugate_kernel(self, y: Expr, p: Expr) -> ConjugateKernel:
        return ConjugateKernel(Conjugacy.BETA, p, ONE, y)
