"""The meaning of expressions: from syntax to graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

from thetahat import families
from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, Expr, column, constant, parameter, substitute
from thetahat.errors import ModelError, listing, suggestion
from thetahat.families.vector import VECTORS
from thetahat.language.binding import ROW
from thetahat.language.factor import Factor
from thetahat.language.functions import apply
from thetahat.language.statements import CONSTANTS
from thetahat.language.syntax import Node
from thetahat.tables.data import codes_of

if TYPE_CHECKING:
    from thetahat.language.scope import Scope

_OPERATORS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": ops.equal,
    "!=": lambda a, b: 1 - ops.equal(a, b),
}
#: Name -> number of arguments (None: two or more), and meaning.
_FUNCTIONS: dict[str, tuple[int | None, Callable[..., Expr]]] = {
    **{op.name: (1, op) for op in (ops.exp, ops.log, ops.log1p, ops.expm1, ops.sqrt, ops.erf, ops.lgamma, ops.expit)},
    **{op.name: (1, op) for op in (ops.sin, ops.cos, ops.tan, ops.arctan, ops.tanh)},
    "abs": (1, ops.absolute),
    "log10": (1, lambda x: ops.log(x) / math.log(10)),
    "logit": (1, lambda p: ops.log(p) - ops.log1p(-p)),
    "min": (None, lambda *xs: reduce(ops.minimum, xs)),
    "max": (None, lambda *xs: reduce(ops.maximum, xs)),
    "where": (3, ops.where),
}
#: Functions of a response: the number of further arguments, and the meaning.
_SUMMARIES: dict[str, tuple[int, Callable[..., Expr]]] = {
    "quantile": (1, lambda law, p: law.quantile(p)),
    "cdf": (1, lambda law, value: ops.exp(law.logcdf(value))),
    "survival": (1, lambda law, value: ops.exp(law.logsf(value))),
    "mean": (0, lambda law: law.mean()),
    "sd": (0, lambda law: ops.sqrt(law.variance())),
}
_NOT_A_CALL = "A product needs a *, and a column with brackets in its name goes in `backquotes`."
BUILT_IN = (*_FUNCTIONS, *_SUMMARIES)
#: Functions that other tools have, and how to write them here.
_INSTEAD = {
    "ln": "log(x)",
    "log2": "log(x)/log(2)",
    "pow": "x^y",
    "atan": "arctan(x)",
    "ifelse": "where(condition, yes, no)",
    "pmin": "min(x, y)",
    "pmax": "max(x, y)",
    "c": "the values alone, between commas",
    **dict.fromkeys(("sigmoid", "plogis", "inv_logit", "invlogit", "ilogit"), "expit(x)"),
    **dict.fromkeys(("pnorm", "Phi"), "(1 + erf(x/sqrt(2)))/2"),
}


def is_family(node: Node) -> bool:
    """Whether a node calls a family or a combinator."""
    return node.kind == "call" and any(
        node.text in known for known in (families.FAMILIES, families.COMBINATORS, VECTORS)
    )


class Reader:
    """Reads the nodes of one text, so that errors can point into it."""

    def __init__(self, scope: Scope, text: str) -> None:
        self.scope, self.binding, self.text = scope, scope.binding, text

    def error(self, message: str, node: Node) -> ModelError:
        """An error with a caret under the node."""
        return ModelError(message, self.text, node.position)

    def all_levels(self, node: Node) -> Node:
        """An indexed name alone, as the left of a prior or a side of a bound, means all its levels."""
        if node.kind != "name" or node.text not in self.binding.indexed:
            return node
        index = Node("levels", self.binding.indexed[node.text][0], node.position)
        return Node("index", node.text, node.position, (index,))

    def expr(self, node: Node) -> Expr:
        """The graph of a node."""
        result = self._meaning(node)
        if result.op is CONSTANT and math.isnan(result.number):
            raise self.error(f"{node} is not a number{' at the fixed values' * bool(self.scope.fixed)}.", node)
        return result

    def _meaning(self, node: Node) -> Expr:
        match node.kind:
            case "number":
                return constant(float(node.text))
            case "name" | "quoted":
                return self._name(node)
            case "index":
                return self._index(node)
            case "call":
                return self._call(node)
            case "compare":
                pairs = zip(node.children, node.operators, node.children[1:], strict=False)
                return reduce(operator.mul, [self._compare(*pair) for pair in pairs])
            case "negate":
                return -self.expr(node.children[0])
            case "power":
                return self.expr(node.children[0]) ** self.expr(node.children[1])
            case "sum" | "product":
                result = self.expr(node.children[0])
                for symbol, child in zip(node.operators, node.children[1:], strict=True):
                    result = _OPERATORS[symbol](result, self.expr(child))
                return result
            case "string":
                raise self.error(
                    f'Text is only for levels, as in (sex == "f"). A column is written `{node.text}`.', node
                )
        raise self.error(f"Expected a number here, not {node}.", node)

    def header(self, node: Node) -> str | None:
        """The column that a node names, if it names one."""
        if node.kind not in ("name", "quoted") or (node.kind == "name" and node.text in self.binding.definitions):
            return None
        return self.binding.columns.get(node.text, node.text if node.text in self.binding.columns.values() else None)

    def _name(self, node: Node) -> Expr:
        name, binding = node.text, self.binding
        if header := self.header(node):
            return column(header)
        if name in binding.indexed:
            index = binding.indexed[name][0]
            index = f'"{binding.groups[index][0]}"' if index in binding.groups else index
            raise self.error(f"{name} has one value per level. Write {name}[{index}].", node)
        if name in binding.definitions:
            return self.scope.defined(name)
        if name in binding.unknowns:
            return constant(self.scope.fixed[name]) if name in self.scope.fixed else parameter(name)
        if name in CONSTANTS:
            return constant(CONSTANTS[name])
        raise self.error(f"The model has no {name}.{suggestion(name, [*binding.unknowns, *binding.definitions])}", node)

    def _index(self, node: Node) -> Expr:
        name, index = node.text, node.children[0]
        if name not in self.binding.indexed:
            raise self.error(
                f"{name} has no levels. To give it one value per level of a column, write {name}[column].", node
            )
        spelt = index.kind == "levels" or (index.kind == "name" and index.text == ROW)
        header = self.header(index) or (index.text if spelt else None)
        if header is not None and header in self.binding.indexed[name]:
            return self.scope.element(name, column(codes_of(header)))
        return self.scope.element(name, self._level(index, self.scope.levels_of(name), name))

    def _level(self, node: Node, levels: tuple[str, ...], owner: str) -> Expr:
        label = node.text if node.kind in ("string", "quoted") else str(node)
        for spelling in (label, label.strip(), label.removesuffix(".0")):
            if spelling in levels:
                return constant(levels.index(spelling))
        raise self.error(f"{owner} has no level {label}.{suggestion(label, levels)}", node)

    def _compare(self, left: Node, symbol: str, right: Node) -> Expr:
        if "string" not in (left.kind, right.kind):
            return _OPERATORS[symbol](self.expr(left), self.expr(right))
        label, name = (left, right) if left.kind == "string" else (right, left)
        header = self.header(name)
        if header is None or header not in self.scope.levels:
            raise self.error(f"{name} is compared with text, but the data have no such column of labels.", name)
        if symbol not in ("==", "!="):
            raise self.error("Labels are compared with == or !=.", label)
        return _OPERATORS[symbol](column(codes_of(header)), self._level(label, self.scope.levels[header], header))

    def arguments(self, node: Node) -> tuple[list[Node], dict[str, Node]]:
        """A call's arguments: those in order, and the named ones."""
        ordered: list[Node] = []
        named: dict[str, Node] = {}
        for child in node.children:
            if child.kind != "assign":
                if named:
                    raise self.error("An argument without a name cannot follow a named one.", child)
                ordered.append(child)
            elif child.children[0].kind not in ("name", "quoted"):
                raise self.error("The left of = is an argument's name. To compare, write ==.", child)
            elif named.setdefault(child.children[0].text, child) is not child:
                raise self.error(f"{child.children[0].text} is given twice.", child)
        return ordered, named

    def _call(self, node: Node) -> Expr:
        name, (ordered, named) = node.text, self.arguments(node)
        if name in self.scope.functions:
            args, keywords = [self.expr(n) for n in ordered], {k: self.expr(n.children[1]) for k, n in named.items()}
            try:
                return apply(name, self.scope.functions[name], args, keywords)
            except ModelError as error:
                raise self.error(error.message, node) from error.__cause__
        if name in _SUMMARIES:
            return self._summary(node, ordered, named)
        if is_family(node):
            hint = {"logistic": " The function is expit.", "gamma": " The function is exp(lgamma(x))."}.get(name, "")
            raise self.error(
                f"{name} is a family, so it stands alone on the right of ~, or in a combinator.{hint}", node
            )
        if name in ("censored", "between", "rounded"):
            raise self.error(
                f"{name}(...) stands alone on the left of ~. For a mix of them, use between(lo, hi).", node
            )
        if name in _INSTEAD and name not in self.binding.unknowns:
            raise self.error(f"There is no function {name}. Write {_INSTEAD[name]}. A product needs a *.", node)
        if name not in _FUNCTIONS:
            hint = suggestion(name, [*BUILT_IN, *self.scope.functions])
            raise self.error(f"There is no function {name}.{hint} {_NOT_A_CALL}", node)
        count, function = _FUNCTIONS[name]
        if named or (len(ordered) != count if count else len(ordered) < 2):
            raise self.error(f"{name} takes {count or '2 or more'} argument{'s' * (count != 1)}, by position.", node)
        return function(*map(self.expr, ordered))

    def _summary(self, node: Node, ordered: list[Node], named: dict[str, Node]) -> Expr:
        count, summary = _SUMMARIES[node.text]
        if len(ordered) != count + 1:
            further = ", probability" if node.text == "quantile" else ", value"
            raise self.error(f"Write {node.text}(y{further * count}), and name only the covariates.", node)
        law = self._law_of(ordered[0], node.text)
        given = {leaf: value for setting in named.values() for leaf, value in self._covariate(*setting.children)}
        args = [self.expr(arg) for arg in ordered[1:]]
        if node.text == "quantile" and args[0].op is CONSTANT and not 0 <= args[0].number <= 1:
            raise self.error(f"A quantile's probability lies between 0 and 1, not at {args[0].number:g}.", ordered[1])
        return summary(law.distribution.map(lambda expr: substitute([expr], given)[0]), *args)

    def _law_of(self, response: Node, function: str) -> Factor:
        """The statement about a response. A censored, binned or rounded one goes by any of its columns."""
        wanted, found = self.header(response) or str(response), []
        for statement in self.binding.laws:
            left = statement.children[0]
            if left.kind in ("name", "index") and left.text in self.binding.unknowns:
                continue
            found.append(str(left))
            inner = left.children[: {"between": 2, "censored": 1, "rounded": 1}.get(left.text, 0)]
            for position, name in enumerate(left.children if left.kind == "tuple" else (left, *inner)):
                if wanted == (self.header(name) or str(name)):
                    law = self.scope.laws(statement)[position if left.kind == "tuple" else 0]
                    if law.distribution.name == "categorical":
                        raise self.error(f"{wanted} holds labels, which have no {function}.", response)
                    return law
        hint = " For a column's own mean or sd, write the number." * bool(self.header(response))
        raise self.error(f"{function}() describes a response ({listing(found)}), not {response}.{hint}", response)

    def _covariate(self, name: Node, value: Node) -> list[tuple[Expr, Expr]]:
        header = self.header(name)
        if header is None:
            raise self.error(
                f"The model uses no column {name.text}.{suggestion(name.text, self.binding.columns)}", name
            )
        settings = [(column(header), self.expr(value))] if header in self.binding.numeric else []
        if header in self.scope.levels:
            settings.append((column(codes_of(header)), self._level(value, self.scope.levels[header], header)))
        return settings
