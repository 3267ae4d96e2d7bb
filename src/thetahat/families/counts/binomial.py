"""The binomial family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr, Operand
from thetahat.engine.ops import (
    expit,
    log,
    log1p,
    where,
)
from thetahat.engine.special.stable import greater, logit
from thetahat.engine.special.tails import beta_tails
from thetahat.families.base import COUNT, PROBABILITY, REAL, Domain
from thetahat.families.counts.poisson import CountFamily, log_saturated, log_shortfall
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values, clip
from thetahat.families.traits import (
    AlternativeFamilies,
    Conjugacy,
    ConjugateKernel,
    Fisher,
    Trials,
    diagonal,
)
from thetahat.numerics.arrays import Array

UP_TO_N = Domain(0, closed_low=True, closed_high=True, whole=True)
_BETA_BINOMIAL = "beta_binomial({0}, [k]*({1}), [k]*(1 - ({1})))"


def log_binomial(y: Expr, n: Expr, p: Expr, q: Expr, log_p: Expr, log_q: Expr) -> Expr:
    """The log mass, given p, 1 - p and their logarithms: two Poisson counts, given their sum."""
    shortfall = log_shortfall(y, n * p, log(n) + log_p) + log_shortfall(n - y, n * q, log(n) + log_q)
    return shortfall + (log_saturated(y) + log_saturated(n - y) - log_saturated(n))


def guess_trials(summary: SampleSummary) -> tuple[Values, float]:
    """The number of trials, and the share of them that succeed, kept off 0 and 1."""
    n = summary.given("n", np.ceil(max(summary.y.max(), 1) * summary.choose(1.5, 1, 4)))
    margin = 0.5 / len(summary.y)
    successes, total = summary.mean(summary.y), summary.mean(n)
    return n, clip(successes, margin, total - margin) / total if total > 2 * margin else 0.5


class Binomial(CountFamily):
    """Mass C(n, y) · p^y · (1 - p)^(n - y)."""

    name = "binomial"
    linked_argument = "p"
    support = UP_TO_N
    arguments: ClassVar = {"n": COUNT, "p": PROBABILITY}
    formula = "C(n, y) p^y (1 - p)^(n - y)"
    scipy = "binom(n, p)"
    r = "dbinom(y, n, p)"
    aliases: ClassVar = {"size": "n", "trials": "n"}
    spellings = (Spelling({"n": COUNT, "logit": REAL}, lambda n, x: (n, expit(x)), lambda n, p: (n, logit(p))),)
    is_linear_in_count = True
    trials_argument = "n"
    alternatives = AlternativeFamilies(
        {"spread": _BETA_BINOMIAL, "zeros": "zero_inflated(binomial({0}, {1}), [p_zero])"},
        narrower="normal(({0})*({1}), [spread])",
        robust=_BETA_BINOMIAL,
    )
    common_forms = ("zero_inflated", "mixture")

    def support_bounds(self, n: Expr, p: Expr) -> tuple[Operand, Operand]:
        return 0, n

    def logpdf(self, y: Expr, n: Expr, p: Expr) -> Expr:
        return log_binomial(y, n, p, 1 - p, log(p), log1p(-p))

    def tails(self, y: Expr, n: Expr, p: Expr) -> tuple[Expr, Expr]:
        above, below = beta_tails(y + 1, n - y, logit(p))
        never, always = log(p) <= -math.inf, log1p(-p) <= -math.inf
        below = where(y > 0, where(never, 0, where(always, -math.inf, below)), n * log1p(-p))
        return below, where(y < n - 1, where(never, -math.inf, where(always, 0, above)), n * log(p))

    def moments(self, n: Expr, p: Expr) -> tuple[Expr, Expr]:
        return n * p, n * p * (1 - p)

    def size_biased(self, n: Expr, p: Expr) -> tuple[Family, Sequence[Expr]]:
        return self, (greater(n - 1, 0), p)

    def draw(self, rng: np.random.Generator, n: Array, p: Array) -> Array:
        return np.where(n < 2**62, rng.binomial(np.minimum(n, 2**62).astype(np.int64), p), np.nan)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        n, p = guess_trials(summary)
        if "p" in summary.known:
            n = max(summary.y.max(), summary.mean(summary.y) / summary.mean(summary.known["p"]))
        return n, 1 / (1 + summary.vary(1 / p - 1))

    def mustart(self, y: Array, n: Values, p: Values) -> Array:
        return (y + 0.5) / (n + 1)

    def trials(self, n: Expr, p: Expr) -> Trials:
        return Trials(n, p)

    def fisher(self, n: Expr, p: Expr) -> Fisher:
        return diagonal((logit(p), n * p * (1 - p)))

    def conjugate_kernel(self, y: Expr, n: Expr, p: Expr) -> ConjugateKernel:
        return ConjugateKernel(Conjugacy.BETA, p, y, n - y, (n,), jeffreys=0.5)

    def compound(self, a: Expr, b: Expr, n: Expr, p: Expr) -> tuple[str, Sequence[Expr]]:
        return "beta_binomial", (n, a, b)
