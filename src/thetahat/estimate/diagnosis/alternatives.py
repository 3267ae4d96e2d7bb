"""A line of model text to try instead, in the user's own names."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace

from thetahat import families
from thetahat.families.derived import is_constant
from thetahat.language.binding import Binding
from thetahat.language.syntax import Node, parse
from thetahat.language.vocabulary import is_family
from thetahat.likelihood.base import LogLikelihood

_STUDENT = "student_t([df], {0}, {1})"
_SKEWED = "skew_normal({0}, {1}, [skew])"
_GEV = "gev({0}, {1}, [shape])"
_NEGATIVE_BINOMIAL = "negative_binomial({0}, [size])"
_BETA_BINOMIAL = "beta_binomial({0}, [k]*({1}), [k]*(1 - ({1})))"
#: Family -> the line to try, or one for each way in which it fails. {0}, {1} are its arguments, [name] is a new name.
_WIDER: dict[str, str | dict[str, str]] = {
    "normal": {"tails": _STUDENT, "skew": _SKEWED},
    "logistic": {"tails": _STUDENT, "skew": _SKEWED},
    "laplace": {"tails": _STUDENT, "skew": _SKEWED, "flat": "normal({0}, {1})"},
    "cauchy": _STUDENT,
    "gumbel": _GEV,
    "exponential": "gamma([shape], {0})",
    "rayleigh": "weibull([shape], {0})",
    "weibull": dict.fromkeys(("skew", "tails"), "burr({0}, [k], {1})"),
    "loglogistic": dict.fromkeys(("skew", "tails"), "burr({0}, [k], {1})"),
    "lognormal": dict.fromkeys(("skew", "tails"), "burr([c], [k], exp({0}))"),
    "poisson": {"spread": _NEGATIVE_BINOMIAL, "zeros": "zero_inflated(poisson({0}), [p_zero])"},
    "geometric": "negative_binomial(1/({0}) - 1, [size])",
    "negative_binomial": dict.fromkeys(("spread", "zeros"), "zero_inflated(negative_binomial({0}, {1}), [p_zero])"),
    "binomial": {"spread": _BETA_BINOMIAL, "zeros": "zero_inflated(binomial({0}, {1}), [p_zero])"},
}
#: No family of counts scatters less than these do, and no mixture of them, so a rounded normal stands in.
_NARROWER = {
    "poisson": "normal({0}, [spread])",
    "negative_binomial": "normal({0}, [spread])",
    "binomial": "normal(({0})*({1}), [spread])",
}
_ROBUST = {
    "normal": _STUDENT,
    "logistic": _STUDENT,
    "gumbel": _GEV,
    "poisson": _NEGATIVE_BINOMIAL,
    "binomial": _BETA_BINOMIAL,
    "bernoulli": "bernoulli([slip] + (1 - 2*[slip])*({0})); 0 < [slip] < 0.5",
}


class Alternatives:
    """Sentences that suggest what to write in place of one line. New names avoid the model's and the `headers`."""

    def __init__(self, likelihood: LogLikelihood, line: int, headers: Iterable[str]) -> None:
        binding, self._law = likelihood.model.binding, likelihood.observations[line]
        self._left, self._right = _statement(binding, self._law.label)
        self._own = {*binding.unknowns, *binding.definitions}
        self._taken = {name.strip().casefold() for name in (*self._own, *binding.columns, *headers)}

    def for_misfit(self, shape: str) -> str:
        """A family with more freedom of the needed kind."""
        exact = self._law.kind == "exact"
        if shape == "narrow" and exact and (narrower := self._filled(_NARROWER.get(self._right.text), self._right)):
            return f"Try: rounded({self._left}, 1) ~ {narrower}"
        return f"Try: {self._left} ~ {self._wider(self._right, shape)}"

    def for_outliers(self) -> str:
        """A family with heavy tails."""
        left, right, family = str(self._left), self._right, self._law.distribution
        form = _ROBUST.get(right.text)
        if self._filled(form, right) is None and self._law.kind == "exact" and not family.discrete:
            low = family.support().low
            left = f"log({left})" if is_constant(low) and low.number == 0 else left
            if right.text == "lognormal":
                form = _STUDENT
            elif right.text != "zero_inflated" and not any(argument.expr.by_row for argument in family.arguments()):
                form = "student_t([df], [centre], [spread])"
        if robust := self._filled(form, right):
            return f"For a fit that resists such values, try: {left} ~ {robust}"
        return f"To give such values a component of their own, try: {self._left} ~ {self._wider(right, None)}"

    def for_ties(self, step: float) -> str:
        """The rounding, put in the model."""
        return f"Try: rounded({self._left}, {step:.6g}) ~ {self._right}"

    def for_heap(self) -> str:
        """What to do about one value that stands for a range."""
        advice = "If that is a limit of measurement or a code, give each row two ends and try"
        return f"{advice}: between(low, high) ~ {self._right}"

    def _wider(self, call: Node, shape: str | None) -> str:
        """A family that allows for the shape, or else two copies of this one, the second with parameters of its own."""
        if call.text == "zero_inflated":  # a hurdle has to stay outermost
            inner = next(node for node in call.walk() if node is not call and is_family(node))
            return str(call).replace(str(inner), self._wider(inner, shape), 1)
        forms = _WIDER.get(call.text, {})
        form = None if shape is None else forms if isinstance(forms, str) else forms.get(shape)
        return self._filled(form, call) or f"mixture({self._fresh('w')}, {call}, {self._renamed(call)})"

    def _fresh(self, name: str) -> str:
        choices = itertools.chain([name], (f"{name}{i}" for i in itertools.count(2)))
        return next(choice for choice in choices if choice.casefold() not in self._taken)

    def _filled(self, form: str | None, call: Node) -> str | None:
        """A form with the call's arguments in it. None if there is no form, or it needs those of another spelling."""
        if form is None:
            return None
        order = list(families.FAMILIES[call.text].arguments) if call.text in families.FAMILIES else []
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


def _statement(binding: Binding, label: str) -> tuple[Node, ...]:
    for statement in binding.laws:
        left = statement.children[0]
        named = [left, *left.children[:1]] if left.text in ("censored", "rounded") else [left]
        if label in [binding.columns.get(node.text, str(node)) for node in named] or label == str(left):
            return statement.children
    return binding.laws[0].children
