"""The Bernoulli family."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import ONE, ZERO, Expr
from thetahat.engine.ops import (
    equal,
    expit,
    log,
    log1p,
    ndtr,
    times,
    where,
)
from thetahat.engine.special.stable import logit
from thetahat.families.base import PROBABILITY, REAL, Domain
from thetahat.families.counts.binomial import Binomial
from thetahat.families.counts.poisson import CountFamily
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values, clip
from thetahat.families.traits import (
    AlternativeFamilies,
    Conjugacy,
    ConjugateKernel,
    Fisher,
    Trials,
)
from thetahat.numerics.arrays import Array


class Bernoulli(CountFamily):
    """1 with probability p, and otherwise 0."""

    name = "bernoulli"
    linked_argument = "p"
    support = Domain(0, 1, closed_low=True, closed_high=True, whole=True)
    arguments: ClassVar = {"p": PROBABILITY}
    formula = "p^y (1 - p)^(1 - y)"
    scipy = "bernoulli(p)"
    r = "dbinom(y, 1, p)"
    spellings = (Spelling({"logit": REAL}, lambda x: (expit(x),), lambda p: (logit(p),)),)
    is_linear_in_count = True
    alternatives = AlternativeFamilies(robust="bernoulli([slip] + (1 - 2*[slip])*({0})); 0 < [slip] < 0.5")

    def logpdf(self, y: Expr, p: Expr) -> Expr:
        if p.op is expit or p.op is ndtr:  # a symmetric link needs one call, not two
            return log(p.op((2 * y - 1) * p.args[0]))
        return times(y, log(p)) + times(1 - y, log1p(-p))

    def tails(self, y: Expr, p: Expr) -> tuple[Expr, Expr]:
        return log1p(-p), log(p)

    def quantile(self, lower: Expr, upper: Expr, p: Expr) -> Expr:
        return where(equal(p, p), upper + 1e-12 < log(p), p)

    def moments(self, p: Expr) -> tuple[Expr, Expr]:
        return p, p * (1 - p)

    def size_biased(self, p: Expr) -> tuple[Family, Sequence[Expr]]:
        return Binomial(), (ZERO, p)

    def draw(self, rng: np.random.Generator, p: Array) -> Array:
        return np.asarray(rng.random(np.shape(p)) < p, dtype=float)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        margin = 0.5 / (len(summary.y) + 1)
        return (1 / (1 + summary.vary(1 / clip(summary.mean(summary.y), margin, 1 - margin) - 1)),)

    def mustart(self, y: Array, p: Values) -> Array:
        return (y + 0.5) / 2

    def trials(self, p: Expr) -> Trials:
        return Trials(ONE, p)

    def fisher(self, p: Expr) -> Fisher:
        return Binomial().fisher(ONE, p)

    def conjugate_kernel(self, y: Expr, p: Expr) -> ConjugateKernel:
        return ConjugateKernel(Conjugacy.BETA, p, y, 1 - y, jeffreys=0.5)

    def compound(self, a: Expr, b: Expr, p: Expr) -> tuple[str, Sequence[Expr]]:
        return Binomial().compound(a, b, ONE, p)

    def divergence(self, p: Array, other_p: Array) -> Array:
        return np.asarray(special.rel_entr(p, other_p) + special.rel_entr(1 - p, 1 - other_p))
