"""A family from a Python function that gives its log density."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from thetahat.engine.elementwise import Elementwise
from thetahat.engine.graph import Expr, Operand, column, is_costly, lift, substitute
from thetahat.engine.implicit import blank, fill
from thetahat.engine.ops import log1mexp
from thetahat.engine.special.stable import lesser
from thetahat.engine.tracing import trace
from thetahat.errors import ModelError, suggestion
from thetahat.families.base import COUNT, REAL, Domain
from thetahat.families.user import probing
from thetahat.families.user.base import UNTRACED_COST, UserFamily, in_blanks
from thetahat.numerics.arrays import Array

#: The supports that are tried if none is given. Among equals the first wins, so a narrower one comes before a wider.
_USUAL_SUPPORTS = (
    Domain(0, 1),
    Domain(0, math.inf),
    REAL,
    Domain(0, 1, whole=True),
    Domain(0, math.inf, whole=True),
    Domain(1, math.inf, whole=True),
)
#: Quadrature may miss at a few odd arguments. A density is refused if it is wrong at more than this share of them.
_MOST_WRONG = 0.2
#: A distance from an end of the support, at which no formula is likely to be special.
_INSIDE = 0.7


def graph_of(name: str, function: Callable[..., object], count: int) -> tuple[Expr, Elementwise | None]:
    """A function of `count` numbers in blanks: traced if it can be, and otherwise with what calls it."""
    columns = [column(f"#argument{i}") for i in range(count)]
    graph = trace(function, columns)
    if graph is not None and not is_costly([graph]):
        return substitute([graph], {leaf: blank(i) for i, leaf in enumerate(columns)})[0], None
    called = Elementwise(name, function)
    return in_blanks(called.primitive(), count), called


class FunctionFamily(UserFamily):
    """See `thetahat.family` for the arguments."""

    def __init__(
        self,
        logpdf: Callable[..., object],
        support: object,
        discrete: bool | None,
        ranges: object,
        logcdf: Callable[..., object] | None,
    ) -> None:
        self._label = getattr(logpdf, "__name__", "the function").replace("<lambda>", "the function")
        names, defaults = _signature(logpdf, self._label)
        self._logpdf, called = graph_of(self._label, logpdf, len(names) + 1)
        self._logcdf = None if logcdf is None else graph_of("logcdf", logcdf, len(names) + 1)[0]
        self.declare(arguments=dict.fromkeys(names, REAL), defaults=defaults, cost=UNTRACED_COST if called else 1.0)
        stated = _stated_ranges(ranges, names)
        choices: list[tuple[Sequence[Operand], bool]]
        choices = [((each.low, each.high), each.whole) for each in _USUAL_SUPPORTS if discrete in (None, each.whole)]
        if support is not None:
            ends = _stated_ends(support, names)
            kinds = (False, True) if discrete is None else (bool(discrete),)
            choices = [(ends, whole) for whole in kinds if not whole or ends[0] != -math.inf]
        if not choices:
            raise ModelError("Counts need a lowest value. Give one, as in support=(0, inf).")
        trials = [self._tried(ends, whole, stated) for ends, whole in choices]
        best = max(range(len(trials)), key=lambda at: _merit(*trials[at]))
        self._set_support(*choices[best])
        if called and called.failure and not any(np.isfinite(masses).any() for _, masses in trials):
            raise ModelError(f"{self._label} raised {called.failure!r} at the values tried.") from called.failure
        valid = self._settle_arguments(*trials[best], stated, is_guessed=support is None)
        self._settle_ends(valid)
        self._check_logcdf(valid)
        self._stop_before_rounding(valid[0])
        self.learn_traits(valid)

    def _set_support(self, ends: Sequence[Operand], whole: bool) -> None:
        self._ends = tuple(ends)
        low, high = (
            side if isinstance(end, Expr) else end for end, side in zip(ends, (-math.inf, math.inf), strict=True)
        )
        self.declare(support=Domain(low, high, whole, whole, whole), group="counts" if whole else "real")

    def _domains(self, stated: Mapping[str, Domain]) -> list[Domain | None]:
        """The ranges that are known without probing. An end of counts is itself a count."""
        ends = self._ends if self.discrete else ()
        return [COUNT if blank(i) in ends else stated.get(name) for i, name in enumerate(self.arguments)]

    def _log_masses(self, probes: Array) -> Array:
        return probing.values_at(self.log_mass(*self._blanks), probes)[:, 0] if len(probes) else np.empty(0)

    def _tried(self, ends: Sequence[Operand], whole: bool, stated: Mapping[str, Domain]) -> tuple[Array, Array]:
        self._set_support(ends, whole)
        probes = probing.random_probes(self._domains(stated))
        return probes, self._log_masses(probes)

    def _settle_arguments(self, probes: Array, masses: Array, stated: Mapping[str, Domain], is_guessed: bool) -> Array:
        """Give each argument its range, refuse a density that is not normalised, and give the valid probes."""
        known = self._domains(stated)
        if not probing.is_normalised(masses).any():
            raise self._not_normalised(probes, masses, is_guessed)
        open_places = [i for i, domain in enumerate(known) if domain is None]
        more = probing.varied(probes[probing.is_normalised(masses)], open_places)
        valid = np.vstack([probes, more])[probing.is_normalised(np.append(masses, self._log_masses(more)))]
        domains = [domain or probing.apparent_domain(valid[:, i]) for i, domain in enumerate(known)]
        self.declare(arguments=dict(zip(self.arguments, domains, strict=True)))
        low, high = np.array([(domain.low, domain.high) for domain in domains]).reshape(-1, 2).T
        counted = ((probes >= low) & (probes <= high)).all(axis=1) & np.isfinite(masses)
        if (~probing.is_normalised(masses[counted])).sum() > _MOST_WRONG * counted.sum():
            raise self._not_normalised(probes[counted], masses[counted], is_guessed)
        return probes[probing.is_normalised(masses)]

    def _not_normalised(self, probes: Array, masses: Array, is_guessed: bool) -> ModelError:
        wrong = np.flatnonzero(np.isfinite(masses) & ~probing.is_normalised(masses))
        verb = "add up" if self.discrete else "integrate"
        if len(wrong):
            at = wrong[np.argsort(np.abs(masses[wrong]))[len(wrong) // 2]]
            low, high = (probing.values_at(lift(end), probes[[at]]).item() for end in self._ends)
            values = ", ".join(f"{name}={value:.3g}" for name, value in zip(self.arguments, probes[at], strict=True))
            found = f"from {low:g} to {high:g} it gives {np.exp(masses[at]):.6g}" + (f" at {values}" if values else "")
        else:
            found = "it gives no finite total at any of the arguments tried"
        place = "give its support=(low, high)" if is_guessed else "check its support"
        return ModelError(
            f"The density of {self._label} does not {verb} to 1: {found}. The function must return the logarithm of "
            f"the density, with all its constants. If it does, {place} and the ranges of its arguments. "
            "To have an expression normalised for you, write density(expr, low, high) in the model."
        )

    def _settle_ends(self, valid: Array) -> None:
        """An end belongs to the support if the density is finite there."""
        if not self.discrete:
            at_ends = (probing.values_at(self.logpdf(lift(end), *self._blanks), valid) for end in self._ends)
            closed_low, closed_high = (bool(np.isfinite(logs).all()) for logs in at_ends)
            self.declare(support=Domain(self.support.low, self.support.high, closed_low, closed_high))

    def _stop_before_rounding(self, base: Array) -> None:
        low, high = (lift(end) for end in self._ends)
        logpdf = self.logpdf(low + 1 if self.discrete else _within(low, high), *self._blanks)
        arguments = dict(self.arguments)
        for position, (name, domain) in enumerate(self.arguments.items()):
            if domain.high == math.inf and domain.low >= 0 and not domain.whole:
                largest = probing.largest_accurate(logpdf, base, position)
                arguments[name] = replace(domain, high=largest, closed_high=largest < math.inf)
        self.declare(arguments=arguments)

    def _check_logcdf(self, valid: Array) -> None:
        if self._logcdf is None:
            return
        low, high = (lift(end) for end in self._ends)
        middle = low if self.discrete else _within(low, high)
        given = probing.values_at(self.tails(middle, *self._blanks)[0], valid)
        true = probing.values_at(self._integral(low, middle, self._blanks).log_total(), valid)
        if (~probing.is_normalised(np.exp(given) - np.exp(true))).mean() > _MOST_WRONG:
            raise ModelError(
                f"logcdf is not the logarithm of the integral of {self._label}'s density. It takes the same "
                "arguments. Correct it, or leave it out to have it found by quadrature."
            )

    def logpdf(self, y: Expr, *args: Expr) -> Expr:
        return fill([self._logpdf], [y, *args])[0]

    def support_bounds(self, *args: Expr) -> tuple[Operand, Operand]:
        low, high = (fill([end], args)[0] if isinstance(end, Expr) else end for end in self._ends)
        return low, high

    def tails(self, y: Expr, *args: Expr) -> tuple[Expr, Expr]:
        if self._logcdf is None or self._closed_form(args):
            return super().tails(y, *args)
        lower = lesser(fill([self._logcdf], [y, *args])[0], 0)
        return lower, log1mexp(lower)


def _within(low: Expr, high: Expr) -> Expr:
    """Some point between two ends."""
    if low is lift(-math.inf):
        return lift(_INSIDE) if high is lift(math.inf) else high - _INSIDE
    return low + _INSIDE if high is lift(math.inf) else (low + high) / 2


def _merit(probes: Array, log_masses: Array) -> tuple[int, float]:
    """How well a support suits. If the density is normalised on none, the error speaks of the one with most mass.

    Negative arguments do not count, since they can mirror a family of positive values onto the negative ones.
    """
    usual = (probes > 0).all(axis=1)
    log_masses = log_masses[usual] if usual.any() else log_masses
    finite = log_masses[np.isfinite(log_masses)]
    count = int(probing.is_normalised(log_masses).sum())
    return count, 0.0 if count else len(finite) + float(np.tanh(finite).mean() if len(finite) else 0) / 2


def _signature(function: Callable[..., object], label: str) -> tuple[list[str], dict[str, float]]:
    """The names of the arguments after the value, and the defaults that are numbers."""
    try:
        found = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        found = []
    named = [each for each in found if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if not named or any(each.kind is each.VAR_POSITIONAL for each in found):
        raise ModelError(f"{label} must take the value and then each argument by name, as in logpdf(y, loc, scale).")
    defaults = {each.name: float(each.default) for each in named[1:] if isinstance(each.default, Real)}
    return [each.name for each in named[1:]], defaults


def _pair(given: Any, what: str) -> tuple[Any, Any]:
    """Two ends, in which None is no limit."""
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise ModelError(f"{what} is a pair (low, high), such as (0, math.inf), not {given!r:.60}.")
    low = -math.inf if given[0] is None else given[0]
    high = math.inf if given[1] is None else given[1]
    if isinstance(low, Real) and isinstance(high, Real) and not float(low) < float(high):
        raise ModelError(f"{what} is {given!r}, which holds no values. Its low end comes first.")
    return low, high


def _stated_ranges(ranges: object, names: list[str]) -> dict[str, Domain]:
    if not isinstance(ranges, Mapping | None):
        raise ModelError(f'ranges is a dict such as {{"scale": (0, math.inf)}}, not a {type(ranges).__name__}.')
    found = {}
    for name, given in (ranges or {}).items():
        if name not in names:
            raise ModelError(f"ranges names {name}, which is no argument.{suggestion(str(name), names)}")
        low, high = _pair(given, f"The range of {name}")
        if not (isinstance(low, Real) and isinstance(high, Real)):
            raise ModelError(f"The range of {name} is a pair of numbers, not {given!r:.60}.")
        is_bounded = math.isfinite(float(high) - float(low))
        found[name] = Domain(float(low), float(high), is_bounded, is_bounded)
    return found


def _stated_ends(support: object, names: list[str]) -> tuple[Operand, Operand]:
    ends: list[Operand] = []
    for end in _pair(support, "support"):
        if isinstance(end, Real):
            ends.append(float(end))
        elif isinstance(end, str) and end in names:
            ends.append(blank(names.index(end)))
        else:
            raise ModelError(f"An end of the support is a number or the name of an argument, not {end!r:.60}.")
    return ends[0], ends[1]
