"""A distribution moved, or stretched."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from thetahat.engine.graph import ZERO, Expr, constant
from thetahat.engine.special.stable import ln
from thetahat.errors import ModelError
from thetahat.families.base import POSITIVE, REAL, Argument, Domain, Sample, Support
from thetahat.families.combinators.call import Call, Combinator, Named, Positional
from thetahat.families.derived import INF, MINUS_INF, Derived, is_constant
from thetahat.families.member import Member, interior
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    ConjugateKernel,
    ConjugatePrior,
    Fisher,
    Link,
    LocationScale,
    ProbabilityPaper,
    RegularRegion,
    Standardised,
    UnconstrainedForm,
    WrittenHazard,
)
from thetahat.numerics.arrays import Array


class _ShiftedOrScaled(Derived):
    """The distribution of an increasing linear function of the inner one."""

    domain: Domain

    def __init__(self, inner: Derived, by: Expr) -> None:
        self.inner = inner
        self.by = by
        self.discrete = inner.discrete
        self.is_circular = inner.is_circular
        self.is_flat = inner.is_flat
        self.is_extreme_value = inner.is_extreme_value
        self.is_linear_in_count = inner.is_linear_in_count
        self.reliable = inner.reliable and not by.has_parameters
        self.shift, self.scale = (by, constant(1)) if isinstance(self, Shifted) else (ZERO, by)

    def _inward(self, y: Expr) -> Expr:
        return y if y is INF or y is MINUS_INF else (y - self.shift) / self.scale

    def _outward(self, x: Expr) -> Expr:
        return x if x is INF or x is MINUS_INF else self.shift + self.scale * x

    def arguments(self) -> list[Argument]:
        domain = replace(self.domain, whole=self.discrete)
        return [*self.inner.arguments(), Argument(self.by, domain, f"{self.name}'s by")]

    def map(self, change: Callable[[Expr], Expr]) -> Derived:
        return type(self)(self.inner.map(change), change(self.by))

    def support(self) -> Support:
        low, high, *closed = self.inner.support()
        return Support(self._outward(low), self._outward(high), *closed)

    def span(self) -> tuple[Expr, Expr]:
        low, high = self.inner.span()
        return self._outward(low), self._outward(high)

    def logpdf_inside(self, y: Expr) -> Expr:
        return self.inner.logpdf_inside(self._inward(y)) - ln(self.scale)

    def logpdf(self, y: Expr) -> Expr:
        return self.inner.logpdf(self._inward(y)) - ln(self.scale)

    def logcdf(self, y: Expr) -> Expr:
        return self.inner.logcdf(self._inward(y))

    def logsf(self, y: Expr) -> Expr:
        return self.inner.logsf(self._inward(y))

    def log_mass_at_infinity(self) -> Expr:
        return self.inner.log_mass_at_infinity()

    def log_between(self, low: Expr, high: Expr) -> Expr:
        return self.inner.log_between(self._inward(low), self._inward(high))

    def solve(self, lower: Expr, upper: Expr) -> Expr:
        return self._outward(self.inner.solve(lower, upper))

    def quantile_start(self, lower: Expr, upper: Expr) -> Expr:
        return self._outward(self.inner.quantile_start(lower, upper))

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        mean, variance = self.inner.moments_between(self._inward(low), self._inward(high))
        return self._outward(mean), self.scale * self.scale * variance

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        return evaluate(self.shift) + evaluate(self.scale) * self.inner.draw(evaluate, rng)

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        if self.by.by_row and self.by.has_parameters:
            estimates = sample.values if isinstance(self, Shifted) else positive(np.abs(sample.values))
            return self.by, interior(self.domain, estimates)
        return self.inner.linked_argument(self._undo(sample, None)[0])

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        inner, own = self._undo(sample, rng)
        return self.inner.guess(inner, rng) + own

    def _undo(self, sample: Sample, rng: np.random.Generator | None) -> tuple[Sample, list[tuple[Expr, float]]]:
        """The sample as the inner distribution sees it, and the guess at `by` that this took, if any."""
        by: Values | None = sample.known(self.by)
        own = []
        with np.errstate(all="ignore"):
            if by is None:
                low, high = self.inner.support()[:2]
                wanted = {"low": low, "high": high}
                if not any(sample.known(expr) is None for expr, _, _ in self.inner.arguments()):
                    wanted["quartile"] = self.inner.quantile(constant(0.75))
                known = {name: x for name, expr in wanted.items() if (x := sample.known(expr)) is not None}
                by = float(interior(self.domain, self._start(SampleSummary(sample.values, sample.weights, known, rng))))
                own = [(self.by, by)]
            return replace(sample, values=sample.values - by if isinstance(self, Shifted) else sample.values / by), own

    @abstractmethod
    def _start(self, summary: SampleSummary) -> float:
        """A guess at `by`, given whichever of the inner low, high and upper quartile are known."""

    @property
    def may_jump_at_ends(self) -> bool:
        return self.inner.may_jump_at_ends

    def probability_paper(self) -> ProbabilityPaper | None:
        paper = self.inner.probability_paper()
        return None if paper and paper.logarithmic and self.shift is not ZERO else paper

    def location_scale(self) -> LocationScale | None:
        form = self.inner.location_scale()
        if form is None:
            return None
        if not form.link.logarithmic:
            return form._replace(location=self._outward(form.location), scale=self.scale * form.scale)
        threshold = self.shift if form.link.threshold is ZERO else self._outward(form.link.threshold)
        if threshold.has_parameters:
            return None
        return form._replace(location=form.location + ln(self.scale), link=Link(True, threshold))

    def standardised(self, z: Expr) -> Standardised:
        inner = self.inner.standardised(z)
        return inner._replace(value=self._outward(inner.value))

    def written_hazards(self, y: Expr) -> list[WrittenHazard]:
        return self.inner.written_hazards(self._inward(y))

    def regular_regions(self) -> list[RegularRegion]:
        return self.inner.regular_regions()

    def kinks(self) -> list[Expr]:
        return [self._outward(kink) for kink in self.inner.kinks()]

    def tail_index(self) -> Expr | None:
        return self.inner.tail_index()

    def conjugate_kernel(self, y: Expr, seen: Expr | None = None) -> ConjugateKernel | None:
        kernel = self.inner.conjugate_kernel(self._inward(y), seen)
        return None if kernel is None else kernel._replace(others=(*kernel.others, self.by))

    def compound(self, *prior: Expr) -> Derived | None:
        inner = self.inner.compound(*prior)
        return None if inner is None else type(self)(inner, self.by)

    def entropy(self, evaluate: Callable[[Expr], Array]) -> Array | None:
        inner = self.inner.entropy(evaluate)
        return None if inner is None else inner + np.log(evaluate(self.scale))

    def mixture_components(self) -> Sequence[tuple[Expr, Derived]]:
        return [(weight, type(self)(part, self.by)) for weight, part in self.inner.mixture_components()]

    @cached_property
    def _member(self) -> Member | None:
        """The same distribution with composed arguments, if the inner family is closed under this operation."""
        inner = self.inner._member if isinstance(self.inner, _ShiftedOrScaled) else self.inner
        if not isinstance(inner, Member):
            return None
        return inner.shifted(self.by) if isinstance(self, Shifted) else inner.scaled(self.by)

    def simplified(self) -> Derived:
        """It stays as written if a domain would be lost: normal(0, a*b) does not say that a and b are positive."""
        if self._member is None:
            return self
        kept = {(expr, domain) for expr, domain, _ in self._member.arguments()}
        needed = {(expr, domain) for expr, domain, _ in self.arguments() if domain != REAL and not is_constant(expr)}
        return self._member if needed <= kept else self

    def fisher(self) -> Fisher | None:
        return self._member.fisher() if self._member else None

    def unconstrained_form(self) -> UnconstrainedForm | None:
        return self._member.unconstrained_form() if self._member else None

    def conjugate_prior(self) -> ConjugatePrior | None:
        return self._member.conjugate_prior() if self._member else None


class Shifted(_ShiftedOrScaled):
    """by + X."""

    name = "shifted"
    domain = REAL

    def _start(self, summary: SampleSummary) -> float:
        y = summary.y
        most = float(np.min(y - summary.given("low", -np.inf if "high" in summary.known or y.min() > 0 else 0.0)))
        least = float(np.max(y - summary.given("high", np.inf)))
        if (
            "quartile" in summary.known
            and least < (by := summary.quantiles(y - summary.known["quartile"], 0.75)[0]) < most
        ):
            return float(by)
        if np.isfinite(most - least):
            return least + (most - least) * summary.choose(0.5, 0, 1)
        # The threshold may lie anywhere from just outside the values to many spreads away.
        gap = summary.spread(y - summary.median(y)) * np.exp(
            summary.choose(-np.log(len(y)) / 3, -np.log(10 * len(y)), 3)
        )
        if np.isfinite(most):
            return float(np.nextafter(most - gap, -np.inf))
        return float(np.nextafter(least + gap, np.inf)) if np.isfinite(least) else 0.0


class Scaled(_ShiftedOrScaled):
    """by·X, for by > 0."""

    name = "scaled"
    domain = POSITIVE

    def _start(self, summary: SampleSummary) -> float:
        y, low, high = summary.y, summary.given("low", -np.inf), summary.given("high", np.inf)
        least = np.max(np.where(y > 0, y / high, np.where(y < 0, y / low, 0)), initial=0)
        most = np.min(np.where(np.greater(low, 0), y / low, np.where(np.less(high, 0), y / high, np.inf)))
        by = summary.quantiles(y / summary.given("quartile", np.nan), 0.75)[0]
        by = summary.vary(by if by > 0 else summary.spread(y))
        if least < by < most:
            return by
        step = min(summary.vary(len(y) ** -0.5, 1.5), (most / least - 1) / 2)
        return float(least * (1 + step) if by <= least else most / (1 + step))


def _build_shifted(args: Positional, named: Named, response: Expr) -> Shifted:
    call = Call(SHIFTED.signature, args, named)
    built = Shifted(call.distribution("f"), call.expression("by"))
    if built.discrete and built.by.has_parameters:
        raise ModelError("A shift of counts cannot be estimated. Give it as a whole number or a column.")
    return built


def _build_scaled(args: Positional, named: Named, response: Expr) -> Scaled:
    call = Call(SCALED.signature, args, named)
    built = Scaled(call.distribution("f"), call.expression("by"))
    if built.discrete:
        raise ModelError(
            f"scaled cannot take {built.inner.name}, whose values are whole numbers. "
            "Scale its mean instead, as in poisson(rate*exposure), or divide the column before fitting."
        )
    return built


SHIFTED = Combinator("shifted", "shifted(f, by)", "by + a value from f", _build_shifted)
SCALED = Combinator("scaled", "scaled(f, by)", "by times a value from f, for by > 0", _build_scaled)
