"""What all users' families have in common: everything is derived from a log density."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from thetahat.engine.graph import ZERO, Expr, Operand, lift
from thetahat.engine.implicit import Integral, blank, compute, frozen, variable
from thetahat.engine.ops import floor, log, log1mexp, logaddexp, where
from thetahat.engine.special.stable import LOG_ROOT_2PI, greater, lesser
from thetahat.families.base import Domain
from thetahat.families.derived import MINUS_INF
from thetahat.families.family import Family
from thetahat.families.member import Member
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import LocationScale, Standardised, StandardLaw
from thetahat.families.user.probing import FoundForm, find_location_scale, is_linear_in_count, standard_member
from thetahat.families.user.starts import estimates_by_row, guessed_arguments
from thetahat.numerics.arrays import Array
from thetahat.numerics.quadrature.integrators import MOST_TERMS, counting

#: An upper tail of counts below the first is summed, as 1 minus the rest has lost its digits. The sum has the second
#: number of terms.
_SMALL_TAIL, _TAIL_TERMS = 1e-6, 2048
#: The probability that the sums for the moments of counts leave out.
_NEGLIGIBLE = 1e-15
#: The time of a density that is called in Python and differenced, against a compiled one.
UNTRACED_COST = 30.0


class UserFamily(Family):
    """A family that is described by an instance, not by a class. `th.family` makes one.

    A subclass gives `logpdf` and `support_bounds`, and calls `declare` and then `learn_traits`.
    """

    name = "family"
    reliable = False
    has_costly_tails = True
    _form: FoundForm | None = None

    def declare(self, **attributes: object) -> None:
        """Set what a built-in family states in its class."""
        vars(self).update(attributes)

    def changed(self, **attributes: object) -> Self:
        """A copy with other attributes."""
        other = copy.copy(self)
        other.declare(**attributes)
        return other

    def learn_traits(self, probes: Array) -> None:
        """Find the traits that make intervals exact, given some valid sets of arguments."""
        low, high = (lift(end) for end in self.support_bounds(*self._blanks))
        if self.discrete:
            self.declare(is_linear_in_count=low is ZERO and is_linear_in_count(self.logpdf, probes))
        elif high is lift(math.inf) and low in (ZERO, MINUS_INF):
            self._form = find_location_scale(self.logpdf, probes, logarithmic=low is ZERO)

    def __repr__(self) -> str:
        ranges = ", ".join(f"{name} in {_interval(domain)}" for name, domain in self.arguments.items())
        ends = (end if isinstance(end, float | int) else "..." for end in self.support_bounds(*self._blanks))
        return f"<family of {'counts' if self.discrete else 'values'} from {' to '.join(map(str, ends))}: {ranges}>"

    @property
    def _blanks(self) -> list[Expr]:
        return [blank(i) for i in range(len(self.arguments))]

    def _numbers(self, y: Array, *args: Values) -> Array:
        """The log density on arrays: -inf outside the support."""
        value = blank(len(args))
        graph = Member(self, self._blanks).logpdf(value)
        return np.asarray(compute([graph], dict(zip([*self._blanks, value], [*args, y], strict=True)))[0])

    def special_case(self, *args: Expr) -> Family:
        """The argument that a regression models is the first that varies by row."""
        varying = (name for name, x in zip(self.arguments, args, strict=True) if x.by_row and x.has_parameters)
        linked = next(varying, None)
        return self if linked in (None, self.linked_argument) else self.changed(linked_argument=linked)

    def _integral(self, low: Operand, high: Operand, args: Sequence[Expr]) -> Integral:
        """Over the values from low to high, both included."""
        y = variable()
        if self.discrete:
            return Integral(self.logpdf(y, *args), y, lift(low), lift(high), counting, [], args)
        places = [self._form.at(args).link.inverse(self._form.at(args).location)] if self._form else None
        return Integral(self.logpdf(y, *args), y, lift(low), lift(high), marks=places, inputs=args)

    def log_mass(self, *args: Expr) -> Expr:
        """The log of the density's integral, which should be 0. Far counts are integrated rather than summed."""
        low, high = self.support_bounds(*args)
        if not self.discrete:
            return self._integral(low, high, args).log_total()
        y, last = variable(), lesser(high, lift(low) + _TAIL_TERMS)
        rest = Integral(self.logpdf(y, *args), y, last + 0.5, greater(lift(high) + 0.5, last + 0.5)).log_total()
        return logaddexp(self._integral(low, last, args).log_total(), where(rest > MINUS_INF, rest, MINUS_INF))

    def _closed_form(self, args: Sequence[Expr]) -> LocationScale | None:
        form = self.location_scale(*args)
        return None if form is None or form.standard is StandardLaw.OTHER else form

    def tails(self, y: Expr, *args: Expr) -> tuple[Expr, Expr]:
        if form := self._closed_form(args):
            family, value, standard = standard_member(form.standard, (form.link(y) - form.location) / form.scale)
            return family.tails(value, *standard)
        low, high = self.support_bounds(*args)
        lower = lesser(self._integral(low, y, args).log_total(), 0)
        if not self.discrete:
            return lower, lesser(self._integral(y, high, args).log_total(), 0)
        is_far = lower > -_SMALL_TAIL
        last = where(is_far, lesser(high, y + _TAIL_TERMS), y + 1)
        return lower, where(is_far, self._integral(y + 1, last, args).log_total(), log1mexp(lower))

    def quantile(self, lower: Expr, upper: Expr, *args: Expr) -> Expr | None:
        form = self._closed_form(args)
        if form is None:
            return None
        family, value, standard = standard_member(form.standard, ZERO)
        z = family.quantile(lower, upper, *standard)
        assert z is not None
        return form.link.inverse(form.location + form.scale * (z if value is ZERO else log(z)))

    def quantile_start(self, lower: Expr, upper: Expr, *args: Expr) -> Operand:
        form = self.location_scale(*args)
        return math.nan if form is None else form.link.inverse(form.location)

    def count_moments(self, low: Expr, high: Expr, *args: Expr) -> tuple[Expr, Expr]:
        member, y = Member(self, args), variable()
        far = frozen(member.invert(lift(-_NEGLIGIBLE), lift(math.log(_NEGLIGIBLE))))
        first = greater(floor(low) + 1, member.span()[0])
        weight = Integral(self.logpdf(y, *args), y, first, lesser(high, greater(far, first)), counting, [], args)
        mean = weight.average(y)
        return mean, weight.average((y - mean) ** 2)

    def draw(self, rng: np.random.Generator, *args: Array) -> Array | None:
        if self._closed_form(self._blanks):
            return None
        evaluate = partial(_on_arrays, dict(zip(self._blanks, args, strict=True)))
        low, high = (lift(end) for end in self.support_bounds(*self._blanks))
        if self.discrete:
            return self._drawn_counts(evaluate(low), args, rng) if args else None
        return self._integral(low, high, self._blanks).draw(evaluate, rng) if args else None

    def _drawn_counts(self, low: Array, args: Sequence[Array], rng: np.random.Generator) -> Array:
        """By inversion: the masses are added up, in ever longer stretches, until they pass a uniform number."""
        table = np.array([low, *args]).reshape(len(args) + 1, -1)
        left = rng.random(table.shape[1])
        drawn, waiting = np.full(len(left), np.nan), np.arange(len(left))
        first = 0
        while len(waiting) and first < MOST_TERMS:
            length = max(8, min(first, MOST_TERMS // len(waiting)))
            counts = table[0, waiting, None] + first + np.arange(length)
            totals = np.exp(self._numbers(counts, *table[1:, waiting, None])).cumsum(axis=1)
            passed = totals >= left[waiting, None]
            done = passed[:, -1]
            drawn[waiting[done]] = counts[done, passed[done].argmax(axis=1)]
            left[waiting] -= totals[:, -1]
            waiting = waiting[~done & np.isfinite(totals[:, -1])]
            first += length
        return drawn.reshape(low.shape)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        return guessed_arguments(self._numbers, self.arguments, summary)

    def mustart(self, y: Array, *args: Values) -> Array:
        position = list(self.arguments).index(self.linked_argument or "")
        if self._form and self._form.position == position:
            return self._form.argument_of(np.log(y) if self._form.form.link.logarithmic else y)
        return estimates_by_row(self._numbers, y, list(args), position, list(self.arguments.values())[position])

    def location_scale(self, *args: Expr) -> LocationScale | None:
        return self._form.at(args) if self._form else None

    def standardised(self, z: Expr, *args: Expr) -> Standardised | None:
        form = self.location_scale(*args)
        if form is None:
            return None
        linear = form.location + form.scale * z
        value = form.link.inverse(linear)
        if form.standard is StandardLaw.NORMAL:
            return Standardised(value)
        stretch = log(form.scale) + (linear if form.link.logarithmic else ZERO)
        return Standardised(value, self.logpdf(value, *args) + stretch + LOG_ROOT_2PI)


def _on_arrays(given: dict[Expr, Array], expr: Expr) -> Array:
    return np.broadcast_to(compute([expr], given)[0], next(iter(given.values())).shape)


def _interval(domain: Domain) -> str:
    return f"({domain.low:g}, {domain.high:g})"


def in_blanks(build: Callable[..., Any], count: int) -> Any:
    """What a function of expressions gives for that many blanks."""
    return build(*map(blank, range(count)))
