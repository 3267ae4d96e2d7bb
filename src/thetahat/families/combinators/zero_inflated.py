"""A distribution with extra zeros."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.engine.graph import ZERO, Expr, constant
from thetahat.engine.ops import equal, log, log1mexp, log1p, where
from thetahat.engine.special.stable import lesser
from thetahat.families.base import PROBABILITY, Argument, Domain, Sample
from thetahat.families.combinators.call import Call, Combinator, Named, Positional
from thetahat.families.combinators.mixture import Mixture
from thetahat.families.derived import MINUS_INF, Derived, log_weighted_sum
from thetahat.families.family import Family
from thetahat.families.member import Member
from thetahat.families.summary import SampleSummary, clip
from thetahat.numerics.arrays import Array


class _Zero(Family):
    """Always 0."""

    name = "zero"
    support = Domain(0, 0, closed_low=True, closed_high=True, whole=True)

    def logpdf(self, y: Expr) -> Expr:
        return ZERO

    def tails(self, y: Expr) -> tuple[Expr, Expr]:
        return ZERO, MINUS_INF

    def moments(self) -> tuple[Expr, Expr]:
        return ZERO, ZERO

    def size_biased(self) -> tuple[Family, Sequence[Expr]]:
        return self, ()

    def draw(self, rng: np.random.Generator) -> Array:
        return np.zeros(())


AT_ZERO = Member(_Zero(), ())


class ZeroInflated(Mixture):
    """0 with probability p_zero, and otherwise a value from the inner distribution.

    If that has a density, this is semicontinuous: a zero counts by its mass, and any other value by its density.
    """

    name = "zero_inflated"

    def __init__(self, written: Sequence[Expr], components: Sequence[Derived]) -> None:
        super().__init__(written, components)
        self.p_zero = written[0]
        self.inner = components[1]
        self.is_semicontinuous = not self.discrete

    @property
    def inner_has_zeros(self) -> bool:
        """Whether a 0 may have come from the inner distribution."""
        return self.discrete

    def arguments(self) -> list[Argument]:
        return [*self.inner.arguments(), Argument(self.p_zero, PROBABILITY, f"{self.name}'s p_zero")]

    def logpdf_inside(self, y: Expr) -> Expr:
        zero = equal(y, 0)
        inner = self.inner
        covered = inner.support()[:2] == self.support()[:2]
        logpdf = inner.logpdf_inside if covered and self.discrete else inner.logpdf
        if not self.inner_has_zeros:
            harmless = where(zero, 1 if self.discrete else 0.5, y)
            return where(zero, log(self.p_zero), log1p(-self.p_zero) + logpdf(harmless))
        return where(zero, log_weighted_sum(self.weights, [ZERO, logpdf(y)]), log1p(-self.p_zero) + logpdf(y))

    def solve(self, lower: Expr, upper: Expr) -> Expr:
        lower, upper = (lesser(tail - log1p(-self.p_zero), 0) for tail in (lower, upper))
        negative = lower <= self.inner.logcdf(constant(-1 if self.discrete else 0))
        beyond = upper + (1e-12 if self.discrete else 0) < self.inner.logsf(ZERO)
        value = self.inner.solve(where(negative, lower, log1mexp(upper)), where(negative, log1mexp(lower), upper))
        return where(negative + beyond, value, where(equal(lower + upper, lower + upper), 0, lower + upper))

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        if not self.inner_has_zeros:  # a zero says nothing of the inner distribution
            with np.errstate(all="ignore"):
                summary = SampleSummary(sample.values, sample.weights * (sample.values != 0), {})
                sample = replace(sample, values=np.where(sample.values == 0, summary.median(summary.y), sample.values))
        return self.inner.linked_argument(sample)

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        with np.errstate(all="ignore"):
            summary = SampleSummary(sample.values, sample.weights, {}, rng)
            extra = summary.choose(0.5, 0.02, 1) if self.inner_has_zeros else 1  # the share of the zeros that are extra
            own = [(self.p_zero, clip(extra * summary.mean(1.0 * (summary.y == 0)), 0.01, 0.99))]
        inner = replace(sample, weights=sample.weights * np.where(sample.values == 0, 1 - extra, 1))
        found = self.inner.guess(inner, rng)
        return found + own if sample.known(self.p_zero) is None else found


def _build(args: Positional, named: Named, response: Expr) -> ZeroInflated:
    call = Call(ZERO_INFLATED.signature, args, named)
    inner = call.distribution("f")
    return ZeroInflated([call.expression("p_zero")], [AT_ZERO, inner])


ZERO_INFLATED = Combinator(
    "zero_inflated", "zero_inflated(f, p_zero)", "0 with probability p_zero, and otherwise a value from f", _build
)
