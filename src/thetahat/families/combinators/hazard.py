"""A lifetime given by its hazard: any expression of the time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import INEQUALITIES, linear_names, names_in
from thetahat.engine.cumulative import log_cumulative
from thetahat.engine.graph import GATHER, ONE, ZERO, Expr, substitute, walk
from thetahat.engine.implicit import dependents, free_parts, frozen, root, variable
from thetahat.engine.ops import equal, exp, log, log1mexp, times, where
from thetahat.engine.separation import SeparatedTerm, factored, separated
from thetahat.engine.special.stable import greater, ln
from thetahat.errors import ModelError
from thetahat.families.base import NON_NEGATIVE, POSITIVE, REAL, Argument, Sample, Support
from thetahat.families.combinators.call import LIMIT, Call, Combinator, Named, Positional
from thetahat.families.derived import INF, MINUS_INF, Derived, is_constant
from thetahat.families.traits import Conjugacy, ConjugateKernel, WrittenHazard
from thetahat.numerics.arrays import Array

_TIME = variable()
#: A quantile is sought as this plus its logarithm. Floats are evenly spaced there, so bisection halves the logarithm.
_OFFSET, _REACH = 1536.0, 500.0
#: A root that misses the log of the cumulative hazard by more than this is only the time at which it turns negative.
_MISSED = 1e-6


class Hazard(Derived):
    """P(Y > y) = exp(-∫ rate) from 0 to y, for y >= 0. It is NaN from the time at which the rate turns negative.

    It is never renormalised: if the whole integral is finite, the rest is a mass at infinity. With an `entry` it is the
    lifetime given that it lasts so long, and the integral starts there.
    """

    name = "hazard"
    discrete = False

    def __init__(self, rate: Expr, entry: Expr = ZERO) -> None:
        self.rate = rate
        self.entry = entry
        self._start = greater(entry, ZERO)
        self.parts = free_parts([rate], [_TIME])
        self._integrand = _with_jumps_held(rate)
        self._terms = separated(self._integrand, _TIME)
        # The log-likelihood is concave in the parameters of a linear log hazard.
        names = names_in(*self.parts)
        self.reliable = len(linear_names(ln(rate), names)) == len(names)

    @property
    def _may_turn_negative(self) -> bool:
        if len(self._terms) == 1:
            return self._terms[0].signed is not ONE
        return any(term.weight is not ONE for term in self._terms)

    @cached_property
    def _at_origin(self) -> Expr | None:
        """The rate at time 0, unless that takes a limit."""
        value = substitute([self.rate], {_TIME: ZERO})[0]
        for node in walk([value]):
            if is_constant(node) and not math.isfinite(node.number):
                return None
            if (node.op is ops.power and node.args[0] is ZERO) or (node.op is ops.divide and node.args[1] is ZERO):
                return None
        return value

    def arguments(self) -> list[Argument]:
        found = [Argument(part, REAL, "a term of hazard's expression") for part in self.parts]
        if self.entry is not ZERO:
            found.append(Argument(self.entry, LIMIT, "truncated's low"))
        weight = self._terms[0].weight
        if self._may_turn_negative:
            if self._at_origin is not None:
                first = substitute([self.rate], {_TIME: self._start})[0]
                found.append(Argument(first, NON_NEGATIVE, "the hazard at the start"))
        elif len(self._terms) == 1 and weight is not ONE:
            may_vanish = weight.by_row and weight.op is not GATHER
            found.append(Argument(weight, NON_NEGATIVE if may_vanish else POSITIVE, "the hazard's factor"))
        return found

    def map(self, change: Callable[[Expr], Expr]) -> Hazard:
        return Hazard(
            substitute([self.rate], {part: change(part) for part in self.parts})[0], self._mapped_entry(change)
        )

    def _mapped_entry(self, change: Callable[[Expr], Expr]) -> Expr:
        return ZERO if self.entry is ZERO else change(self.entry)

    def given_above(self, low: Expr) -> Hazard:
        return Hazard(self.rate, low if self.entry is ZERO else greater(self.entry, low))

    def late_entry(self) -> tuple[Hazard, Expr] | None:
        return None if self.entry is ZERO else (Hazard(self.rate), self.entry)

    def support(self) -> Support:
        return Support(self._start, INF, self._start is not ZERO or self._at_origin not in (None, ZERO), False)

    def _cumulative(self, low: Expr, high: Expr) -> Expr:
        """The integral of the rate, for limits of at least 0."""
        total = sum((_integral(term, low, high) for term in self._terms), ZERO)
        if len(self._terms) == 1 and not self._may_turn_negative:
            return where(self._terms[0].weight < 0, math.nan, total)
        if len(self._terms) == 1 or not self._may_turn_negative:
            return total
        # Only a term with a negative weight can take the sum below 0, so only then is the whole rate looked at.
        suspect = sum((term.weight < 0 for term in self._terms), ZERO)
        whole = _integral(factored(self._integrand, _TIME), low, where(suspect, high, low))
        return where(whole >= 0, total, math.nan)

    def log_hazard(self, y: Expr) -> Expr:
        return where(y < self._start, MINUS_INF, substitute([ln(self.rate)], {_TIME: y})[0])

    def logpdf_inside(self, y: Expr) -> Expr:
        return substitute([ln(self.rate)], {_TIME: y})[0] - self._cumulative(self._start, y)

    def logsf(self, y: Expr) -> Expr:
        if y is INF:
            return MINUS_INF
        return where(y >= INF, MINUS_INF, -self._cumulative(self._start, where(y >= INF, 0, y)))

    def logcdf(self, y: Expr) -> Expr:
        return log1mexp(self.logsf(y))

    def log_between(self, low: Expr, high: Expr) -> Expr:
        if low is MINUS_INF or high is INF:
            return super().log_between(low, high)
        start = greater(low, self._start)
        fails = log1mexp(-self._cumulative(start, where(high >= INF, start, high)))
        return self.logsf(start) + where(high >= INF, 0, fails)

    def log_mass_at_infinity(self) -> Expr:
        log_mass = -self._cumulative(self._start, INF)
        return where(equal(exp(log_mass), 0), MINUS_INF, log_mass)

    def solve(self, lower: Expr, upper: Expr) -> Expr:
        """Newton's method on the log of the cumulative hazard against log time, where a Weibull is a line."""
        shifted = variable()
        time = self._start + exp(shifted - _OFFSET)
        log_total = log(self._cumulative(self._start, time))
        never = upper <= self.log_mass_at_infinity()
        wanted = where(never, log(self._cumulative(self._start, self._start + 1)), log(-upper))
        excess = log_total - wanted
        slope = exp(self.log_hazard(time) + shifted - _OFFSET - log_total)
        if self._may_turn_negative:
            excess = where(equal(log_total, log_total), excess, INF)
        found = root(excess, shifted, _OFFSET - _REACH, _OFFSET + _REACH, _OFFSET, slope)
        value = self._start + exp(found - _OFFSET)
        if self._may_turn_negative:
            value = where(substitute([excess * excess], {shifted: found})[0] < _MISSED**2, value, math.nan)
        return where(never, INF, value)

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        """One that outlasts the time at which the rate turns negative does not fail."""
        drawn = super().draw(evaluate, rng)
        valid = np.all([evaluate(ZERO) == 0, *(np.isfinite(evaluate(part)) for part in self.parts)], axis=0)
        return np.where(np.isnan(drawn) & valid & self._may_turn_negative, np.inf, drawn)

    def linked_argument(self, sample: Sample) -> None:
        return None

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        """Its parts have no meaning on their own. The search matches the `written_hazards` to the data instead."""
        return []

    def written_hazards(self, y: Expr) -> list[WrittenHazard]:
        return [WrittenHazard(substitute([self.rate], {_TIME: y})[0], self._may_turn_negative)]

    def conjugate_kernel(self, y: Expr, seen: Expr | None = None) -> ConjugateKernel | None:
        term = factored(self.rate, _TIME)
        others = (term.log_factor, *free_parts([term.log_shape, term.signed], [_TIME]))
        if term.weight is ONE:
            return None
        return ConjugateKernel(Conjugacy.GAMMA, term.weight, ONE if seen is None else seen, -self.logsf(y), others)


def _with_jumps_held(rate: Expr) -> Expr:
    """The rate without a derivative by the time of a jump.

    The likelihood itself jumps wherever that time passes an event, so its slope in between would only mislead a solver.
    """
    jumps = [node for node in dependents([rate], [_TIME]) if node.op in INEQUALITIES]
    held = {}
    for jump in jumps:
        parts = [part for part in free_parts([jump], [_TIME]) if part.has_parameters]
        held[jump] = substitute([jump], {part: frozen(part) for part in parts})[0]
    return substitute([rate], held)[0]


def _integral(term: SeparatedTerm, low: Expr, high: Expr) -> Expr:
    """The integral of one term. Its factors stay outside, so that rows which differ only in them share the work."""
    weight, log_shape = term.weight, term.log_shape
    if term.signed is not ONE:
        sign = where(weight < 0, -1, 1)
        weight, log_shape = sign * weight, log_shape + log(sign * term.signed)
    if log_shape is ZERO:
        return times(weight * exp(term.log_factor), where(high <= low, 0, high - low))
    return times(weight, exp(term.log_factor + log_cumulative(log_shape, _TIME, low, high)))


def _build(args: Positional, named: Named, response: Expr) -> Hazard:
    rate = Call(HAZARD.signature, args, named).expression("expr")
    if any(not node.op.rowwise for node in dependents([rate], [response])):
        raise ModelError(
            "hazard cannot integrate a Python function that is not traced. "
            "Write it with NumPy's elementwise functions, or in the model text."
        )
    return Hazard(substitute([rate], {response: _TIME})[0])


HAZARD = Combinator("hazard", "hazard(expr)", "the lifetime whose hazard is this expression of the response", _build)
