"""The mixture cure model (Boag 1949; Berkson and Gage 1952)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.ops import log, log1mexp, log1p, where
from thetahat.families.base import PROBABILITY, Argument, Sample, Support
from thetahat.families.combinators.call import Call, Combinator, Named, Positional
from thetahat.families.derived import INF, LOG_HALF, MINUS_INF, Derived, log_difference, log_weighted_sum
from thetahat.families.summary import SampleSummary
from thetahat.families.traits import RegularRegion, WrittenHazard
from thetahat.numerics.arrays import Array


class Cured(Derived):
    """Infinite with probability p, and otherwise a value from the inner distribution."""

    name = "cured"
    reliable = False

    def __init__(self, inner: Derived, p: Expr) -> None:
        self.inner = inner
        self.p = p
        self.discrete = inner.discrete
        self.cost = inner.cost

    def arguments(self) -> list[Argument]:
        return [*self.inner.arguments(), Argument(self.p, PROBABILITY, "cured's p")]

    def map(self, change: Callable[[Expr], Expr]) -> Cured:
        return Cured(self.inner.map(change), change(self.p))

    def support(self) -> Support:
        return self.inner.support()._replace(high=INF, closed_high=False)

    def span(self) -> tuple[Expr, Expr]:
        return self.inner.span()[0], INF

    def logpdf_inside(self, y: Expr) -> Expr:
        logpdf = self.inner.logpdf_inside if self.inner.support().high is INF else self.inner.logpdf
        return log1p(-self.p) + logpdf(y)

    def _with_cured(self, log_share: Expr) -> Expr:
        return log_weighted_sum([self.p, 1 - self.p], [ZERO, log_share])

    def logcdf(self, y: Expr) -> Expr:
        return where(y >= INF, 0, log1p(-self.p) + self.inner.logcdf(y))

    def logsf(self, y: Expr) -> Expr:
        return where(y >= INF, MINUS_INF, self._with_cured(self.inner.logsf(y)))

    def log_mass_at_infinity(self) -> Expr:
        inner = self.inner.log_mass_at_infinity()
        return log(self.p) if inner is MINUS_INF else self._with_cured(inner)

    def log_between(self, low: Expr, high: Expr) -> Expr:
        return where(high >= INF, self.logsf(low), log1p(-self.p) + self.inner.log_between(low, high))

    def solve(self, lower: Expr, upper: Expr) -> Expr:
        never = upper <= log(self.p)
        lower = where(never, LOG_HALF, lower - log1p(-self.p))
        upper = where(never, LOG_HALF, log_difference(upper, log(self.p)) - log1p(-self.p))
        left = lower < upper
        value = self.inner.solve(where(left, lower, log1mexp(upper)), where(left, log1mexp(lower), upper))
        return where(never, INF, value)

    def quantile_start(self, lower: Expr, upper: Expr) -> Expr:
        return self.inner.quantile_start(lower, upper)

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        endless = (self.p > 0) * (high >= INF)
        mean, variance = self.inner.moments_between(low, high)
        return where(endless, INF, mean), where(endless, INF, variance)

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        p = evaluate(self.p)
        drawn = np.where(rng.random(np.shape(p)) < p, np.inf, self.inner.draw(evaluate, rng))
        return np.where((p >= 0) & (p <= 1), drawn, np.nan)

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        return self.inner.linked_argument(sample)

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        """The latest times are taken for those of the cured."""
        with np.errstate(all="ignore"):
            summary = SampleSummary(sample.values, sample.weights, {}, rng)
            share = summary.choose(0.3, 0.02, 0.9)
            latest = summary.quantiles(summary.y, 1 - share)[0]
        found = self.inner.guess(replace(sample, weights=sample.weights * (sample.values <= latest)), rng)
        return found if sample.known(self.p) is not None else [*found, (self.p, share)]

    @property
    def may_jump_at_ends(self) -> bool:
        return self.inner.may_jump_at_ends

    def regular_regions(self) -> list[RegularRegion]:
        return self.inner.regular_regions()

    def kinks(self) -> list[Expr]:
        return self.inner.kinks()

    def written_hazards(self, y: Expr) -> list[WrittenHazard]:
        return self.inner.written_hazards(y)


def _build(args: Positional, named: Named, response: Expr) -> Cured:
    call = Call(CURED.signature, args, named)
    inner = call.distribution("f")
    if inner.is_circular:
        raise call.error("cured takes a lifetime, not an angle.")
    return Cured(inner, call.expression("p"))


CURED = Combinator("cured", "cured(f, p)", "never fails with probability p, and otherwise follows f", _build)
