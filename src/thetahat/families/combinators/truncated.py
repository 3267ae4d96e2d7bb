"""A distribution kept between two limits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.implicit import variable
from thetahat.engine.ops import (
    exp,
    floor,
    log1mexp,
    logaddexp,
    where,
)
from thetahat.engine.special.stable import (
    greater,
    lesser,
)
from thetahat.errors import ModelError
from thetahat.families.base import Argument, Domain, Sample, Support
from thetahat.families.bounded.uniform import enclose
from thetahat.families.combinators.call import LIMIT, Call, Combinator, Named, Positional
from thetahat.families.derived import INF, MINUS_INF, Derived, integrated_moments, is_constant
from thetahat.families.summary import SampleSummary
from thetahat.families.traits import (
    RegularRegion,
    WrittenHazard,
)
from thetahat.numerics.arrays import Array


def limit_arguments(name: str, low: Expr, high: Expr, discrete: bool = False) -> list[Argument]:
    """Those of two limits that limit anything, and their order."""
    found = []
    if low is not MINUS_INF:
        found.append(Argument(low, LIMIT, f"{name}'s low"))
    if high is not INF:
        found.append(Argument(high, LIMIT, f"{name}'s high"))
    width = Argument(high - low, Domain(0, closed_low=discrete, closed_high=True), f"{name}'s width (high - low)")
    return [*found, width] if len(found) == 2 else found


def guess_limits(low: Expr, high: Expr, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
    """Starts just outside the values, for those of two limits that are not known."""
    wanted = [i for i, end in enumerate((low, high)) if sample.known(end) is None]
    with np.errstate(all="ignore"):
        ends = enclose(SampleSummary(sample.values, sample.weights, {}, rng)) if wanted else (0, 0)
    return [((low, high)[i], float(ends[i])) for i in wanted]


class Truncated(Derived):
    """The inner distribution, given low <= y <= high."""

    name = "truncated"
    reliable = False

    def __init__(self, inner: Derived, low: Expr, high: Expr) -> None:
        self.inner = inner
        self.low, self.high = low, high
        self.discrete = inner.discrete
        self.is_circular = inner.is_circular
        self.is_flat = inner.is_flat
        #: The largest value that is cut off below.
        self.below = -floor(-low) - 1 if self.discrete else low

    def log_kept(self) -> Expr:
        """The log of the inner distribution's probability between the limits."""
        return self.inner.log_between(self.below, self.high)

    def arguments(self) -> list[Argument]:
        return self.inner.arguments() + limit_arguments(self.name, self.low, self.high, self.discrete)

    def map(self, change: Callable[[Expr], Expr]) -> Truncated:
        return Truncated(self.inner.map(change), change(self.low), change(self.high))

    def support(self) -> Support:
        inner = self.inner.support()
        low, high = (self.below + 1, floor(self.high)) if self.discrete else (self.low, self.high)
        low, high = greater(inner.low, low), lesser(inner.high, high)
        return Support(low, high, inner.closed_low or low is not inner.low, inner.closed_high or high is not inner.high)

    def logpdf_inside(self, y: Expr) -> Expr:
        return self.inner.logpdf_inside(y) - self.log_kept()

    def logpdf(self, y: Expr) -> Expr:
        return where((y < self.low) + (self.high < y), MINUS_INF, self._given_kept(self.inner.logpdf(y)))

    def logcdf(self, y: Expr) -> Expr:
        return where(self.high <= y, 0, self.log_between(MINUS_INF, y))

    def logsf(self, y: Expr) -> Expr:
        return where(y <= self.below, 0, self.log_between(y, INF))

    def log_mass_at_infinity(self) -> Expr:
        return where(self.high < INF, MINUS_INF, self._given_kept(self.inner.log_mass_at_infinity()))

    def log_between(self, low: Expr, high: Expr) -> Expr:
        return lesser(self._given_kept(self.inner.log_between(greater(low, self.below), lesser(high, self.high))), 0)

    def _given_kept(self, logarithm: Expr) -> Expr:
        return where(logarithm <= MINUS_INF, MINUS_INF, logarithm - self.log_kept())

    def span(self) -> tuple[Expr, Expr]:
        if self._is_arc():
            return self.low, self.high
        (low, high), support = self.inner.span(), self.support()
        return greater(low, support.low), lesser(high, support.high)

    def _is_arc(self) -> bool:
        """Whether the inner distribution is of an angle, so that the limits may straddle the end of its turn."""
        circular = self.inner.support().high is INF and self.inner.span()[1] is not INF
        return circular and self.low is not MINUS_INF and self.high is not INF

    def solve(self, lower: Expr, upper: Expr) -> Expr:
        if self._is_arc():
            return super().solve(lower, upper)
        lower = logaddexp(self.inner.logcdf(self.below), lower + self.log_kept())
        upper = logaddexp(self.inner.logsf(self.high), upper + self.log_kept())
        left = lower < upper
        low, high = self.span()
        value = self.inner.solve(where(left, lower, log1mexp(upper)), where(left, log1mexp(lower), upper))
        return lesser(greater(value, low), high)

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        low, high = greater(low, self.below), lesser(high, self.high)
        if self._is_arc():
            y = variable()
            return integrated_moments(self.inner.logpdf_inside(y), y, low, high, ())
        return self.inner.moments_between(low, high)

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        drawn = self.inner.draw_between(self.low, self.high, evaluate, rng)
        return super().draw(evaluate, rng) if drawn is None else drawn

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        return self.inner.linked_argument(sample)

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        return self.inner.guess(sample, rng) + guess_limits(self.low, self.high, sample, rng)

    def late_entry(self) -> tuple[Derived, Expr] | None:
        return (self.inner, self.below) if self.high is INF else None

    def written_hazards(self, y: Expr) -> list[WrittenHazard]:
        return self.inner.written_hazards(y)

    def regular_regions(self) -> list[RegularRegion]:
        return self.inner.regular_regions()

    def kinks(self) -> list[Expr]:
        return self.inner.kinks()

    def mixture_components(self) -> Sequence[tuple[Expr, Derived]]:
        found = []
        for weight, component in self.inner.mixture_components():
            part = Truncated(component, self.low, self.high)
            found.append((weight * exp(part.log_kept() - self.log_kept()), part))
        return found

    def simplified(self) -> Derived:
        later = None if self.low is MINUS_INF or self.low.has_parameters else self.inner.given_above(self.low)
        if later is None:
            return self
        return later if self.high is INF else Truncated(later, self.low, self.high)


def _build(args: Positional, named: Named, response: Expr) -> Truncated:
    call = Call(TRUNCATED.signature, args, named)
    inner = call.distribution("f")
    if not named and len(args) < 3:
        raise call.error("truncated needs both limits: use -inf or inf for an open end, or name the one you mean.")
    built = Truncated(inner, call.expression("low", MINUS_INF), call.expression("high", INF))
    if built.discrete and (built.low.has_parameters or built.high.has_parameters):
        raise ModelError("A limit of truncated counts cannot be estimated. Give it as a number or a column.")
    low, high = built.support()[:2]
    empty = (high < low if built.discrete else high <= low) * (1 - (built.high < built.low))
    if is_constant(empty) and empty.number:
        raise ModelError(f"truncated's limits leave none of {inner.name}'s probability. Widen them.")
    return built


TRUNCATED = Combinator(
    "truncated", "truncated(f, low, high)", "f, given low <= y <= high; the limits may be columns", _build
)
