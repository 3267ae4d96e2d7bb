"""A family applied to its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from thetahat.engine.graph import ONE, ZERO, Expr, lift
from thetahat.engine.implicit import Integral, blank, compute, dependents, variable
from thetahat.engine.ops import (
    equal,
    exp,
    floor,
    log,
    log1mexp,
    logaddexp,
    times,
    where,
)
from thetahat.engine.special.stable import greater, lesser
from thetahat.families.base import Argument, Distribution, Domain, Sample, Support
from thetahat.families.derived import INF, LOG_HALF, MINUS_INF, Derived, is_finite
from thetahat.families.family import Family, Spelling
from thetahat.families.profiles import SortedSample
from thetahat.families.registry import FAMILIES
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    Conjugacy,
    ConjugateKernel,
    ConjugatePrior,
    Fisher,
    LocationScale,
    ProbabilityPaper,
    RegularRegion,
    Standardised,
    StandardLaw,
    Trials,
    UnconstrainedForm,
)
from thetahat.numerics.arrays import Array


class Member(Derived):
    """A family with its arguments as the user wrote them, in one of its spellings."""

    def __init__(self, family: Family, written: Sequence[Expr], spelling: Spelling | None = None) -> None:
        self.family = family
        self.written = tuple(written)
        self.spelling = spelling or family.usual
        #: The usual arguments, in order.
        self.args = tuple(self.spelling.to_usual(*written))
        self.name = family.name
        self.discrete = family.discrete
        self.reliable = family.reliable
        self.period = family.period
        self.is_circular = family.period is not None
        self.is_semicontinuous = family.is_semicontinuous
        self.cost = family.cost
        self.is_flat = family.is_flat
        self.is_extreme_value = family.is_extreme_value
        self.is_linear_in_count = family.is_linear_in_count

    def __reduce__(self) -> tuple[Callable[..., Member], tuple[object, ...]]:
        # A registered family travels by name, so that its copy shares the cached formulas.
        family = self.name if FAMILIES.get(self.name) is self.family else self.family
        return _unpickle, (family, self.written, tuple(self.spelling.arguments))

    def arguments(self) -> list[Argument]:
        return list(self._arguments)

    @cached_property
    def _arguments(self) -> list[Argument]:
        own = zip(self.spelling.arguments.items(), self.written, strict=True)
        ranges = {name: (expr, domain) for (name, domain), expr in own} | dict(self.family.implied(*self.args))
        return [Argument(expr, domain, f"{self.name}'s {name}") for name, (expr, domain) in ranges.items()]

    def map(self, change: Callable[[Expr], Expr]) -> Member:
        return Member(self.family, [change(expr) for expr in self.written], self.spelling)

    def span(self) -> tuple[Expr, Expr]:
        return _span(self.family, self.args)

    def support(self) -> Support:
        low, high = (MINUS_INF, INF) if self.family.period else self.span()
        return Support(low, high, self.family.support.closed_low, self.family.support.closed_high)

    def logpdf_inside(self, y: Expr) -> Expr:
        return _logpdf(self.family, y, self.args)

    def logcdf(self, y: Expr) -> Expr:
        return self._tail(y, upper=False)

    def logsf(self, y: Expr) -> Expr:
        return self._tail(y, upper=True)

    def _tail(self, y: Expr, upper: bool) -> Expr:
        low, high = self.span()
        y = floor(y) if self.discrete else y
        below = y < low if self.discrete or self.is_semicontinuous else y <= low
        above = high <= y
        # A harmless value on rows outside the support spares the evaluators their slow path for NaN.
        safe = y if (below + above).has_parameters else where(below + above, 0 if self.discrete else 0.5, y)
        first, last = (ZERO, MINUS_INF) if upper else (MINUS_INF, ZERO)
        return where(below, first, where(above, last, _tails(self.family, safe, self.args)[upper]))

    def log_mass_at_infinity(self) -> Expr:
        return lift(self.family.log_mass_at_infinity(*self.args))

    def log_between(self, low: Expr, high: Expr) -> Expr:
        period = self.family.period
        on_line = super().log_between
        if not period or low is MINUS_INF or high is INF:
            return on_line(low, high)
        # An arc is turned until it starts on the cdf's own turn. What then runs past the end comes round again.
        finite = is_finite(high - low)
        turns = where(finite, period * floor((low - self.span()[0]) / period), 0)
        wrapped = where(finite, self.logcdf(high - turns - period), MINUS_INF)
        return where(finite * (high - low >= period), 0, logaddexp(on_line(low - turns, high - turns), wrapped))

    def refine_between(self, low: Expr, high: Expr, difference: Expr, gap: Expr) -> Expr:
        if self.discrete:
            return where(equal(floor(high) - floor(low), 1), self.logpdf(floor(high)), difference)
        if not self.family.smooth:
            return difference
        # On a very narrow interval the tails cancel, and two Gauss points are exact to rounding.
        width = where(high - low < INF, high - low, 0)
        span = self.span()
        middle = where(width > 0, low + width / 2, 0.5)
        left, right = (self.logpdf_inside(middle + side * width / math.sqrt(12)) for side in (-1, 1))
        step = right - left
        narrow = (gap < 1e-3) * (step * step < 1e-6) * (width > 0) * (span[0] < low) * (high < span[1])
        return where(narrow, log(width) + (left + right) / 2 + step * step / 8, difference)

    def solve(self, lower: Expr, upper: Expr) -> Expr:
        closed = self.family.quantile(lower, upper, *self.args)
        if closed is not None:
            return closed
        if not self.is_semicontinuous:
            return super().solve(lower, upper)
        # There is no root within the mass at 0, so those rows solve for the median of the other values.
        at_zero = where(lower < upper, lower <= self.logcdf(ZERO), self.logsf(ZERO) <= upper)
        harmless = self.logsf(ZERO) + LOG_HALF
        value = super().solve(where(at_zero, log1mexp(harmless), lower), where(at_zero, harmless, upper))
        return where(at_zero, 0, value)

    def quantile_start(self, lower: Expr, upper: Expr) -> Expr:
        closed = self.family.quantile(lower, upper, *self.args)
        return lift(self.family.quantile_start(lower, upper, *self.args)) if closed is None else closed

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        if low is MINUS_INF and high is INF and (closed := self.family.moments(*self.args)) is not None:
            return closed
        if self.discrete:
            if summed := self.family.count_moments(low, high, *self.args):
                return summed
            once = Member(*self.family.size_biased(*self.args))
            twice = Member(*once.family.size_biased(*once.args))
            mass = self.log_between(low, high)
            mean = times(self.mean(), exp(once.log_between(low - 1, high - 1) - mass))
            pairs = times(times(self.mean(), once.mean()), exp(twice.log_between(low - 2, high - 2) - mass))
            return mean, pairs + mean - mean * mean
        return super().moments_between(low, high)

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        values = [evaluate(arg) for arg in self.args]
        domains = [replace(domain, closed_high=True) for domain in self.family.arguments.values()]
        with np.errstate(all="ignore"):
            # An estimate may land on an upper limit, as a df does on the normal's and a power on the gamma's.
            checks = [holds(domain, np.clip(x, -1e308, 1e308)) for domain, x in zip(domains, values, strict=True)]
            checks += [holds(domain, evaluate(x)) for x, domain in self.family.implied(*self.args).values()]
            valid = np.all([evaluate(ZERO) == 0, *checks], axis=0)
            # NumPy's generators raise on an invalid argument. Here it gives NaN, as it does everywhere else.
            drawn = self.family.draw(rng, *(np.where(valid, x, 1.0) for x in values))
        return np.where(valid, super().draw(evaluate, rng) if drawn is None else drawn, np.nan)

    def draw_between(
        self, low: Expr, high: Expr, evaluate: Callable[[Expr], Array], rng: np.random.Generator
    ) -> Array | None:
        if self.family.has_costly_tails and not self.discrete:
            low, high = greater(low, self.span()[0]), lesser(high, self.span()[1])
        elif not self.family.period or low is MINUS_INF or high is INF:
            return None
        y = variable()
        return Integral(self.logpdf_inside(y), y, low, high).draw(evaluate, rng)

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        if self.family.linked_argument is None:
            return None
        names = list(self.family.arguments)
        known = self._known(sample)
        place = names.index(self.family.linked_argument)
        with np.errstate(all="ignore"):
            summary = SampleSummary(sample.values, sample.weights, known)
            starts = zip(names, self.family.start(summary), strict=True)
            usual: list[Values] = [known.get(name, summary.median(x)) for name, x in starts]
            usual[place] = self.family.mustart(sample.values, *usual)
            if self.spelling.linked_argument:
                place = list(self.spelling.arguments).index(self.spelling.linked_argument)
            values = np.broadcast_to(self._as_written(usual)[place], sample.values.shape)
            return self.written[place], interior(list(self.spelling.arguments.values())[place], values)

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        known = self._known(sample)
        with np.errstate(all="ignore"):
            summary = SampleSummary(sample.values, sample.weights, known, rng)
            starts = zip(self.family.arguments, self.family.start(summary), strict=True)
            values = self._as_written([summary.given(name, x) for name, x in starts])
            return [
                (expr, float(interior(domain, summary.median(x))))
                for (name, domain), expr, x in zip(self.spelling.arguments.items(), self.written, values, strict=True)
                if name not in known
            ]

    def maxima(self, sample: SortedSample) -> list[Array]:
        """The values of each written argument at `Family.maxima`. It is empty if the family gives none."""
        with np.errstate(all="ignore"):
            points = self.family.maxima(sample)
            return self._as_written(list(np.transpose(points))) if points else []

    def _as_written(self, usual: Sequence[Values]) -> list[Array]:
        """Values of the usual arguments, turned into those of the spelling."""
        if self.spelling.arguments is self.family.arguments:
            return [np.asarray(x, float) for x in usual]
        given = {blank(i): np.asarray(x, float) for i, x in enumerate(usual)}
        return compute(_formulas(self.spelling.from_usual, len(usual)), given)

    def _known(self, sample: Sample) -> dict[str, Array]:
        """The arguments that are known, under the names that were written and under the usual ones."""
        written = [sample.known(expr) for expr in self.written]
        known = {name: x for name, x in zip(self.spelling.arguments, written, strict=True) if x is not None}
        if self.spelling.arguments is self.family.arguments:
            return known
        given = {blank(i): x for i, x in enumerate(written) if x is not None}
        missing = [blank(i) for i, x in enumerate(written) if x is None]
        for name, formula in zip(self.family.arguments, _formulas(self.spelling.to_usual, len(written)), strict=True):
            if name not in known and not dependents([formula], missing):
                known[name] = compute([formula], given)[0]
        return known

    def shifted(self, by: Expr) -> Member | None:
        """The distribution of by + Y, if the family is closed under shifts."""
        return self._transformed(self.family.shifted, by)

    def scaled(self, by: Expr) -> Member | None:
        """The distribution of by·Y, if the family is closed under scaling."""
        return self._transformed(self.family.scaled, by)

    def _transformed(self, rule: Callable[..., dict[str, Expr] | None], by: Expr) -> Member | None:
        """Another spelling is taken if `by` then stands alone: scaled(gamma(a, 1), s) is gamma(a, scale=s)."""
        own = rule(by, dict(zip(self.spelling.arguments, self.written, strict=True)))
        if own is None:
            return None
        if by in own.values():
            return Member(self.family, list(own.values()), self.spelling)
        for spelling in (self.family.usual, *self.family.spellings):
            other = rule(by, dict(zip(spelling.arguments, spelling.from_usual(*self.args), strict=True))) or {}
            if by in other.values() and all(x is by or x in self.written for x in other.values()):
                return Member(self.family, list(other.values()), spelling)
        return Member(self.family, list(own.values()), self.spelling)

    def _argument(self, name: str) -> Expr:
        return self.args[list(self.family.arguments).index(name)]

    @property
    def may_jump_at_ends(self) -> bool:
        return not self.discrete and not self.family.vanishes_at_ends

    def location_scale(self) -> LocationScale | None:
        return self.family.location_scale(*self.args)

    def probability_paper(self) -> ProbabilityPaper | None:
        form = self.location_scale()
        if form is None or form.standard is StandardLaw.OTHER:
            return self.family.paper
        return ProbabilityPaper(form.standard, form.link.logarithmic)

    def point_mass(self) -> Expr | None:
        form = self.location_scale() if self.family.vanishing_scale else None
        return form.link.inverse(form.location) if form and form.scale is ZERO else None

    def standardised(self, z: Expr) -> Standardised:
        return self.family.standardised(z, *self.args) or super().standardised(z)

    def unconstrained_form(self) -> UnconstrainedForm | None:
        return self.family.unconstrained_form(*self.args)

    def regular_regions(self) -> list[RegularRegion]:
        if self.family.regular_region is None:
            return []
        name, regular_above, bounded_above = self.family.regular_region
        return [RegularRegion(self._argument(name), f"{self.name}'s {name}", regular_above, bounded_above)]

    def kinks(self) -> list[Expr]:
        return [] if self.family.kink is None else [self._argument(self.family.kink)]

    def tail_index(self) -> Expr | None:
        return self.family.tail_index(*self.args)

    def binomial_trials(self) -> Trials | None:
        return self.family.trials(*self.args)

    def fisher(self) -> Fisher | None:
        return self.family.fisher(*self.args)

    def conjugate_kernel(self, y: Expr, seen: Expr | None = None) -> ConjugateKernel | None:
        if self.family.hazard_factor is None:
            return self.family.conjugate_kernel(y, *self.args) if seen is None else None
        factor = self._argument(self.family.hazard_factor)
        others = tuple(self._argument(name) for name in self.family.arguments if name != self.family.hazard_factor)
        if seen is None:
            return ConjugateKernel(Conjugacy.GAMMA, factor, ONE, -self.logsf(y), others, jeffreys=0.0)
        # Under censoring the expected information, and so Jeffreys' prior, depends on how the limits came about.
        return ConjugateKernel(Conjugacy.GAMMA, factor, seen, -self.logsf(y), others)

    def conjugate_prior(self) -> ConjugatePrior | None:
        return self.family.conjugate_prior(*self.args)

    def compound(self, *prior: Expr) -> Member | None:
        found = self.family.compound(*prior, *self.args)
        return None if found is None else Member(FAMILIES[found[0]], found[1])

    def entropy(self, evaluate: Callable[[Expr], Array]) -> Array | None:
        return self.family.entropy(*map(evaluate, self.args))

    def divergence(self, other: Distribution, evaluate: Callable[[Expr], Array]) -> Array | None:
        if not isinstance(other, Member) or type(self.family).divergence is not type(other.family).divergence:
            return None
        return self.family.divergence(*map(evaluate, self.args + other.args))


@lru_cache(maxsize=256)
def _logpdf(family: Family, y: Expr, args: tuple[Expr, ...]) -> Expr:
    """Stable forms take milliseconds to build, and every fit asks for them several times."""
    return family.logpdf(y, *args)


@lru_cache(maxsize=256)
def _span(family: Family, args: tuple[Expr, ...]) -> tuple[Expr, Expr]:
    low, high = family.support_bounds(*args)
    return lift(low), lift(high)


@lru_cache(maxsize=256)
def _tails(family: Family, y: Expr, args: tuple[Expr, ...]) -> tuple[Expr, Expr]:
    return family.tails(y, *args)


@lru_cache(maxsize=256)
def _formulas(conversion: Callable[..., Sequence[Expr]], size: int) -> Sequence[Expr]:
    return conversion(*map(blank, range(size)))


def holds(domain: Domain, x: Values) -> Array:
    """Where x lies in the domain."""
    above = np.greater_equal(x, domain.low) if domain.closed_low else np.greater(x, domain.low)
    below = np.less_equal(x, domain.high) if domain.closed_high else np.less(x, domain.high)
    return np.asarray(above & below & (np.floor(x) == x if domain.whole else True))


def interior(domain: Domain, x: Values) -> Array:
    """x, with a default value of the domain wherever x is not strictly inside it."""
    default = 0.0 if domain.low == -math.inf else min(domain.low + 1, (domain.low + domain.high) / 2)
    x = np.ceil(x) if domain.whole else x
    return np.where((x > domain.low) & (x < domain.high), x, default)


def _unpickle(family: Family | str, written: tuple[Expr, ...], names: tuple[str, ...]) -> Member:
    """A spelling's conversions cannot be pickled, so it is found again by the names of its arguments."""
    family = FAMILIES[family] if isinstance(family, str) else family
    spelling = next((s for s in family.spellings if tuple(s.arguments) == names), family.usual)
    return Member(family.special_case(*spelling.to_usual(*written)), written, spelling)
