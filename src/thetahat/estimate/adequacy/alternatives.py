"""Model text to try instead of one statement, in the user's own names."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum, auto

from thetahat.families import FAMILIES
from thetahat.families.derived import is_constant
from thetahat.families.traits import AlternativeFamilies
from thetahat.language.factor import Factor
from thetahat.language.model import Model
from thetahat.language.syntax import Node, parse
from thetahat.language.vocabulary import is_family

#: The calls that have to stay outermost in any suggestion.
_OUTERMOST = ("zero_inflated", "hurdle")


class Misfit(StrEnum):
    """How values differ from their family. A family's `alternatives` are keyed by these."""

    SPREAD = auto()
    NARROW = auto()
    ZEROS = auto()
    SKEW = auto()
    TAILS = auto()
    FLAT = auto()


class Alternatives:
    """Sentences that suggest another statement. New names avoid the model's and the `headers`."""

    def __init__(self, model: Model, factor: Factor, headers: Iterable[str]) -> None:
        statement = model.statement(factor.label)
        #: The two sides of the statement. A model that has no text gets no suggestions.
        self._sides = () if statement is None else statement.children
        self._factor = factor
        self._own = set(model.names)
        self._taken = {name.strip().casefold() for name in (*model.names, *model.columns, *headers)}

    def for_misfit(self, misfit: Misfit) -> str:
        """A family with more freedom of the needed kind."""
        if not self._sides:
            return ""
        left, right = self._sides
        narrower = self._filled(_declared(right).narrower, right)
        if misfit is Misfit.NARROW and self._factor.is_exact and narrower:
            return f"Try: rounded({left}, 1) ~ {narrower}"
        return f"Try: {left} ~ {self._wider(right, misfit)}"

    def for_outliers(self) -> str:
        """A family with heavy tails."""
        if not self._sides:
            return ""
        left, right = self._sides
        distribution = self._factor.distribution
        response, robust = str(left), self._filled(_declared(right).robust, right)
        if robust is None and self._factor.is_exact and not distribution.discrete:
            low = distribution.support().low
            if is_constant(low) and low.number == 0:
                response = f"log({left})"
            form = _declared(right).robust_for_log
            if (
                form is None
                and right.text not in _OUTERMOST
                and not any(x.expr.by_row for x in distribution.arguments())
            ):
                form = "student_t([df], [centre], [spread])"
            robust = self._filled(form, right)
        if robust:
            return f"For a fit that resists such values, try: {response} ~ {robust}"
        return f"To give such values a component of their own, try: {left} ~ {self._wider(right, None)}"

    def for_ties(self, step: float) -> str:
        """The rounding, put in the model."""
        return f"Try: rounded({self._sides[0]}, {step:.6g}) ~ {self._sides[1]}" if self._sides else ""

    def for_heap(self) -> str:
        """What to do about one value that stands for a range."""
        advice = "If that is a limit of measurement or a code, give each row two ends and try"
        return f"{advice}: between(low, high) ~ {self._sides[1]}" if self._sides else ""

    def _wider(self, call: Node, misfit: Misfit | None) -> str:
        """A family that allows for the misfit, or else two copies of this one, each with parameters of its own."""
        if call.text in _OUTERMOST:
            inner = next(node for node in call.walk() if node is not call and is_family(node))
            return str(call).replace(str(inner), self._wider(inner, misfit), 1)
        form = None if misfit is None else _declared(call).wider_for(misfit)
        return self._filled(form, call) or f"mixture({self._fresh('w')}, {call}, {self._renamed(call)})"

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
        form = re.sub(r"\[(\w+)\]", lambda match: self._fresh(match[1]), form)
        return "; ".join(map(str, parse(form.format(*(given.get(name) for name in order)))))

    def _renamed(self, node: Node) -> Node:
        if node.kind == "assign":
            return replace(node, children=(node.children[0], self._renamed(node.children[1])))
        whole = node.kind == "name" or (node.kind == "index" and node.children[0].kind in ("name", "quoted"))
        text = self._fresh(f"{node.text}_2") if whole and node.text in self._own else node.text
        return replace(node, text=text, children=tuple(map(self._renamed, node.children)))


def _declared(call: Node) -> AlternativeFamilies:
    return FAMILIES[call.text].alternatives if call.text in FAMILIES else AlternativeFamilies()
