"""The beta-binomial family."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import ZERO, Expr, Operand
from thetahat.engine.implicit import Integral, variable
from thetahat.engine.ops import (
    log,
    log1mexp,
    log1p,
    where,
)
from thetahat.engine.special.stable import greater, log1pmx, over, stirling
from thetahat.engine.special.tails import tail_primitives
from thetahat.families.base import COUNT, POSITIVE
from thetahat.families.bounded.beta import OPEN_UNIT
from thetahat.families.counts.binomial import UP_TO_N, Binomial, guess_trials, log_binomial
from thetahat.families.counts.poisson import CountFamily
from thetahat.families.family import Family, Spelling
from thetahat.families.summary import SampleSummary, Values, clip
from thetahat.families.traits import (
    Trials,
)
from thetahat.numerics.arrays import Array
from thetahat.numerics.quadrature import counting


def _summed_tails(n: Expr, a: Expr, b: Expr, y: Expr) -> tuple[Expr, Expr]:
    count = variable()
    mass = BetaBinomial().logpdf(count, n, a, b)
    below, above = (
        Integral(mass, count, *ends, counting, [], (n, a, b)).log_total() for ends in ((ZERO, y), (y + 1, n))
    )
    return where(above < below, log1mexp(above), below), where(below < above, log1mexp(below), above)


_TAILS = tail_primitives("beta_binomial", _summed_tails, 4, None)


class BetaBinomial(CountFamily):
    """A binomial count whose p is beta(a, b). It tends to a binomial as a and b grow.

    Its tails are sums, so they and its quantiles are NaN for an n past about four million.
    """

    name = "beta_binomial"
    linked_argument = "a"
    support = UP_TO_N
    reliable = False
    arguments: ClassVar = {"n": COUNT, "a": POSITIVE, "b": POSITIVE}
    formula = "C(n, y) B(y + a, n - y + b) / B(a, b)"
    scipy = "betabinom(n, a, b)"
    r = "extraDistr::dbbinom(y, n, a, b)"
    aliases: ClassVar = {
        "size": "n",
        "trials": "n",
        "alpha": "a",
        "beta": "b",
        "mean": "p",
        "mu": "p",
        "phi": "precision",
    }
    spellings = (
        Spelling(
            {"n": COUNT, "p": OPEN_UNIT, "precision": POSITIVE},
            lambda n, p, total: (n, p * total, (1 - p) * total),
            lambda n, a, b: (n, a / (a + b), a + b),
        ),
    )
    trials_argument = "n"

    def support_bounds(self, n: Expr, a: Expr, b: Expr) -> tuple[Operand, Operand]:
        return 0, n

    def logpdf(self, y: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        # Likelihood times prior over posterior, at the posterior mean x: each factor has a form that does not cancel.
        p, q, total, rest = 1 / (1 + over(b, a)), 1 / (1 + over(a, b)), a + b, n - y
        shrink = 1 / (1 + n / total)
        gain, loss = log1p(y / a) - log1p(n / total), log1p(rest / b) - log1p(n / total)
        # Each form of x keeps the derivatives by the larger of n and a + b from cancelling.
        x = where(total < n, (a + y) / (total + n), (p + y / total) * shrink)
        other = where(total < n, (b + rest) / (total + n), (q + rest / total) * shrink)
        excess = (y * q - rest * p) * shrink
        binomial = log_binomial(y, n, x, other, log(p) + gain, log(q) + loss)
        ratio = a * log1pmx(excess / a, gain) + b * log1pmx(-excess / b, loss) - (gain + log1p(rest / b)) / 2
        heights = [stirling(shape + count) - stirling(shape) for shape, count in ((a, y), (b, rest), (total, n))]
        return binomial + ratio + (heights[0] + heights[1] - heights[2])

    def tails(self, y: Expr, n: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        return _TAILS(n, a, b, y)

    def moments(self, n: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        mean = n / (1 + over(b, a))
        return mean, mean / (1 + over(a, b)) * (1 + (n - 1) / (a + b + 1))

    def size_biased(self, n: Expr, a: Expr, b: Expr) -> tuple[Family, Sequence[Expr]]:
        return self, (greater(n - 1, 0), a + 1, b)

    def draw(self, rng: np.random.Generator, n: Array, a: Array, b: Array) -> Array:
        return Binomial().draw(rng, n, np.nan_to_num(rng.beta(a, b), nan=0.5))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        n, share = guess_trials(summary)
        p = summary.given("p", 1 / (1 + summary.vary(1 / share - 1, 0.3)))
        if "a" in summary.known or "b" in summary.known:
            return n, summary.given("b", 1.0) * p / (1 - p), summary.given("a", 1.0) * (1 - p) / p
        excess = summary.mean((summary.y - n * p) ** 2 / (p * (1 - p)) - n) / summary.mean(n * (n - 1))
        total = summary.given("precision", summary.vary(1 / clip(excess, 0.05 / max(summary.mean(n), 1), 0.9) - 1, 1))
        return n, p * total, (1 - p) * total

    def mustart(self, y: Array, n: Values, a: Values, b: Values) -> Array:
        return b * (y + 0.5) / (n - y + 0.5)

    def trials(self, n: Expr, a: Expr, b: Expr) -> Trials:
        return Trials(n, None)
