"""Model text to try instead of one statement, in the user's own names."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum, auto

from thetahat.engine.graph import unknowns
from thetahat.families import FAMILIES
from thetahat.families.base import POSITIVE, REAL, Domain
from thetahat.families.combinators.extended import EXTENDED
from thetahat.families.derived import is_constant
from thetahat.families.traits import AlternativeFamilies
from thetahat.language.arma import ARMA
from thetahat.language.binding import ROW
from thetahat.language.factor import Factor
from thetahat.language.model import Model
from thetahat.language.syntax import Node, parse
from thetahat.language.vocabulary import is_family
from thetahat.tables.dates import conversion_of

#: No combinator takes arma, and it has no form with other innovations.
_FOR_ARMA = "Transform the response, as by log or sqrt, or make the process a latent series under another family."


class Misfit(StrEnum):
    """How values differ from their family. A family's `alternatives` are keyed by these."""

    SPREAD = auto()
    NARROW = auto()
    ZEROS = auto()
    SKEW = auto()
    TAILS = auto()
    FLAT = auto()


class Alternatives:
    """Sentences that suggest another statement. New names avoid the model's and the `headers`.

    `has_zero` says that some value is 0, which rules out a logarithm and the families that need y > 0.
    """

    def __init__(self, model: Model, factor: Factor, headers: Iterable[str], has_zero: bool = False) -> None:
        statement = None if factor.distribution.known_covariance else model.statement(factor.label, factor.event_label)
        #: The two sides of the statement. There are no suggestions without a text, or for one of several columns.
        self._sides = () if statement is None or statement.children[0].kind == "tuple" else statement.children
        self._factor = factor
        self._has_zero = has_zero
        self._own = set(model.names) - model.latents.keys()
        self._taken = {name.strip().casefold() for name in (*model.names, *model.columns, *headers)}

    @property
    def family(self) -> str:
        """The family's name, inside those of any combinators: truncated(normal)."""
        return _outline(self._sides[1]) if self._sides else self._factor.distribution.name

    def for_misfit(self, misfit: Misfit) -> str:
        """A family with more freedom of the needed kind."""
        if not self._sides:
            return ""
        left, right = self._sides
        if right.calls(ARMA):
            return _FOR_ARMA
        narrower = self._filled(_declared(right).narrower, right)
        if misfit is Misfit.NARROW and self._factor.is_exact and narrower:
            return f"Try: rounded({left}, 1) ~ {narrower}"
        return f"Try: {left} ~ {self._wider(right, misfit)}"

    def for_error_bars(self, misfit: Misfit) -> str:
        """Known errors times a free factor, in a family with heavy tails if that is the misfit."""
        if not self._sides:
            return ""
        left, right = self._sides
        call = _core(right)
        text = self._filled(f"{call.text}({{0}}, [scale]*({{1}}))", call)
        if text and misfit is Misfit.TAILS:
            text = self._filled(_declared(call).wider_for(misfit), parse(text)[0])
        return f"Try: {left} ~ {_with_core(right, text)}" if text else ""

    def for_outliers(self) -> str:
        """A family with heavy tails."""
        if not self._sides:
            return ""
        left, right = self._sides
        if right.calls(ARMA):
            return _FOR_ARMA
        distribution = self._factor.distribution
        response = str(left)
        robust = self._filled(_declared(_core(right)).robust, _core(right))
        if robust:
            robust = _with_core(right, robust)
        elif self._factor.is_exact and not distribution.discrete and not distribution.is_semicontinuous:
            low = distribution.support().low
            logged = is_constant(low) and low.number == 0
            form = _declared(right).robust_for_log
            if form is None and not any(x.expr.by_row for x in distribution.arguments()):
                form = "student_t([df], [centre], [spread])"
            if not (logged and self._has_zero):
                response = f"log({left})" if logged else response
                robust = self._filled(form, right)
        if robust:
            return f"For a fit that resists such values, try: {response} ~ {robust}"
        return f"To give such values a component of their own, try: {left} ~ {self._wider(right, None)}"

    def for_ties(self, step: float) -> str:
        """The rounding, put in the model."""
        return f"Try: rounded({self._sides[0]}, {step:.6g}) ~ {self._sides[1]}" if self._sides else ""

    def for_heap(self, value: float, low: float | None, high: float | None) -> str:
        """What to do about a heap on one value. `low` and `high` are the extreme values, if they are heaps too."""
        if not self._sides:
            return ""
        left, right = self._sides
        limit = ""
        if value in (low, high):
            lower = str(left) if low is None else f"where({left} <= {low!r}, -inf, {left})"
            upper = str(left) if high is None else f"where({left} >= {high!r}, inf, {left})"
            limit = f"If that is a limit of measurement, try: between({lower}, {upper}) ~ {right}"
        if value == 0 and high is None:
            zeros = (
                f"If the zeros have a cause of their own, try: {left} ~ zero_inflated({right}, {self._fresh('p_zero')})"
            )
            return f"{limit}. {zeros}" if limit else zeros
        return limit or "If that is a code for a missing value, leave those cells empty."

    def for_series(self, header: str | None) -> str:
        """Autoregressive errors along a column, or in the order of the table. Most families take them as a latent."""
        if not self._sides:
            return ""
        left, right = self._sides
        order = f"order {ROW if header is None else _spelt(header)}"
        serial = self._filled(_declared(right).serial, right)
        has_free_spread = all(argument.expr.has_parameters for argument in self._factor.distribution.arguments()[1:])
        if serial and self._factor.is_exact and has_free_spread:
            return f"Try: {order}; {left} ~ {serial}"
        latent = self._with_latent(f"arma(0, {self._fresh('tau')}, ar = {self._fresh('phi')})")
        return f"Try: {order}; {latent}" if latent else ""

    def for_scattered(self, header: str) -> str:
        """A Gaussian process along a column whose values are not evenly spaced."""
        latent = self._with_latent(f"gp({self._fresh('tau')}, {self._fresh('length')}, at = {_spelt(header)})")
        return f"Try: {latent}" if latent else ""

    def _with_latent(self, law: str) -> str | None:
        """The statement with a latent for each row in the argument that best moves the mean, and that latent's law."""
        call = _core(self._sides[1]) if self._sides else None
        if call is None or call.text not in FAMILIES:
            return None
        domains = list(FAMILIES[call.text].arguments.values())
        arguments = self._factor.distribution.arguments()[: len(domains)]
        in_mean = set(unknowns([self._factor.distribution.mean()]))
        free = [at for at, argument in enumerate(arguments) if in_mean.intersection(unknowns([argument.expr]))]
        if not free:
            return None
        free = [at for at in free if arguments[at].expr.by_row] or free
        # A location comes before a shape, and a scale or a chance after one.
        chosen = next((at for at in free if domains[at] == REAL), free[-1])
        latent = f"{self._fresh('u')}[{ROW}]"
        forms = [f"{{{at}}}" for at in range(len(domains))]
        forms[chosen] = _shifted(forms[chosen], domains[chosen], latent)
        text = self._filled(f"{call.text}({', '.join(forms)})", call)
        if text is None:
            return None
        return f"{self._sides[0]} ~ {_with_core(self._sides[1], text)}; {latent} ~ {law}"

    def _wider(self, whole: Node, misfit: Misfit | None) -> str:
        """A family that allows for the misfit, or else one more component, with parameters of its own."""
        call = _core(whole)
        text = self._filled(None if misfit is None else _declared(call).wider_for(misfit), call)
        if text and self._has_zero and not self._factor.distribution.is_semicontinuous and _excludes_zero(text):
            text = None
        # A combinator around the family already settles its zeros, so a second one would not be determined.
        if text is None or (call is not whole and _families_in(parse(text)[0])):
            weight, components = self._fresh("w"), _families_in(call)
            if whole.calls(EXTENDED.name):
                added = f"{self._fresh('n')}, {self._renamed(_families_in(whole)[-1])}"
                return f"{whole.text}({', '.join(map(str, whole.children))}, {added})"
            if components and all(child.kind != "assign" for child in call.children):
                text = f"mixture({weight}, {self._renamed(components[-1])}, {', '.join(map(str, call.children))})"
            else:
                text = f"mixture({weight}, {call}, {self._renamed(call)})"
        return _with_core(whole, text)

    def _fresh(self, name: str) -> str:
        choices = itertools.chain([name], (f"{name}{i}" for i in itertools.count(2)))
        return next(choice for choice in choices if choice.casefold() not in self._taken)

    def _filled(self, form: str | None, call: Node) -> str | None:
        """A form with the call's arguments in it. None if there is no form, or it needs those of another spelling."""
        if form is None:
            return None
        order = list(FAMILIES[call.text].arguments) if call.text in FAMILIES else []
        given = {name: child for name, child in zip(order, call.children, strict=False) if child.kind != "assign"}
        given |= {child.children[0].text: child.children[1] for child in call.children if child.kind == "assign"}
        if "{" in form and given.keys() != set(order):
            return None
        form = re.sub(r"(?<!\w)\[(\w+)\]", lambda match: self._fresh(match[1]), form)
        return "; ".join(map(str, parse(form.format(*(given.get(name) for name in order)))))

    def _renamed(self, node: Node) -> Node:
        if node.kind == "assign":
            return replace(node, children=(node.children[0], self._renamed(node.children[1])))
        whole = node.kind == "name" or (node.kind == "index" and node.children[0].kind in ("name", "quoted"))
        text = self._fresh(f"{node.text}_2") if whole and node.text in self._own else node.text
        return replace(node, text=text, children=tuple(map(self._renamed, node.children)))


def _spelt(header: str) -> str:
    return header if header.isidentifier() or conversion_of(header) else f"`{header}`"


def _shifted(argument: str, domain: Domain, shift: str) -> str:
    """An argument that is moved on the scale that keeps it in its domain."""
    if domain.high == 1:
        return f"expit(logit({argument}) + {shift})"
    return f"({argument})*exp({shift})" if domain.low == 0 else f"{argument} + {shift}"


def _families_in(call: Node) -> list[Node]:
    """The arguments that are distributions themselves."""
    values = (child.children[1] if child.kind == "assign" else child for child in call.children)
    return [value for value in values if is_family(value)]


def _core(call: Node) -> Node:
    """What lies inside any combinators that only modify one distribution, as a truncation does."""
    inner = _families_in(call)
    return _core(inner[0]) if len(inner) == 1 else call


def _with_core(call: Node, text: str) -> str:
    """The call with another core. Any further statements in `text` follow it."""
    core, separator, rest = text.partition(";")
    return str(call).replace(str(_core(call)), core, 1) + separator + rest


def _excludes_zero(text: str) -> bool:
    family = FAMILIES.get(parse(text)[0].text)
    return family is not None and family.support == POSITIVE


def _outline(call: Node) -> str:
    inner = _families_in(call)
    return f"{call.text}({', '.join(map(_outline, inner))})" if inner else call.text


def _declared(call: Node) -> AlternativeFamilies:
    return FAMILIES[call.text].alternatives if call.text in FAMILIES else AlternativeFamilies()
