"""The meaning of expressions: from syntax to graph."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from thetahat.engine import ops
from thetahat.engine.averages import average
from thetahat.engine.graph import (
    CONSTANT,
    ONE,
    Expr,
    column,
    column_names,
    constant,
    gather,
    parameter,
    substitute,
    walk,
)
from thetahat.engine.rows import Rows
from thetahat.engine.special.stable import ndtri_exp
from thetahat.errors import ModelError, listing, suggestion
from thetahat.families.traits import Event
from thetahat.language import equations
from thetahat.language.binding import AVERAGE, ROW, Binding
from thetahat.language.competing import compete
from thetahat.language.dates import at_date, converted
from thetahat.language.densities import PDF
from thetahat.language.events import of_events
from thetahat.language.factor import Factor, Recording, expressions_of
from thetahat.language.forward_filter import over_chains
from thetahat.language.functions import Functions, apply
from thetahat.language.lags import OWN_LEVEL, Recursions, lag
from thetahat.language.linear.coding import find_level, level_text
from thetahat.language.linear.expansion import Expander
from thetahat.language.linear.predictor import LinearPredictor
from thetahat.language.own_families import own_families
from thetahat.language.series import LaggedColumn
from thetahat.language.statements import CONSTANTS, LAG, index_parts
from thetahat.language.states import StateReader, is_state
from thetahat.language.summaries import RESPONSE, SUMMARIES, ResponseSummary, SummaryFunction
from thetahat.language.sums import element_name, written_out
from thetahat.language.syntax import Node, parse
from thetahat.language.vocabulary import is_family
from thetahat.tables.data import Levels, codes_of
from thetahat.tables.dates import UNITS

#: A way of recording a value -> the names of its two arguments.
RECORDINGS: dict[str, tuple[str, str]] = {
    Recording.CENSORED: ("t", "event"),
    Recording.BETWEEN: ("lo", "hi"),
    Recording.ROUNDED: ("y", "step"),
}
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
    **{op.name: (1, op) for op in (ops.sinh, ops.cosh, ops.arcsin, ops.arccos, ops.floor, ops.lambertw)},
    "arctan2": (2, ops.arctan2),
    "erfc": (1, ops.erfc),
    "abs": (1, ops.absolute),
    "log10": (1, lambda x: ops.log(x) / math.log(10)),
    "logit": (1, lambda p: ops.log(p) - ops.log1p(-p)),
    "Phi": (1, ops.ndtr),
    "probit": (1, lambda p: ndtri_exp(ops.log(p))),
    "min": (None, lambda *xs: reduce(ops.minimum, xs)),
    "max": (None, lambda *xs: reduce(ops.maximum, xs)),
    "where": (3, ops.where),
}
_NOT_A_CALL = "A product needs a *, and a column with brackets in its name goes in `backquotes`."
BUILT_IN = (*_FUNCTIONS, *SUMMARIES, PDF)
#: Functions that other tools have, and how to write them here.
_INSTEAD = {
    "ln": "log(x)",
    "log2": "log(x)/log(2)",
    "pow": "x^y",
    "atan": "arctan(x)",
    "atan2": "arctan2(y, x)",
    "asin": "arcsin(x)",
    "acos": "arccos(x)",
    **dict.fromkeys(("ceil", "ceiling"), "-floor(-x)"),
    "voigt_profile": "pdf(voigt(loc, sigma, gamma), x)",
    "ifelse": "where(condition, yes, no)",
    "pmin": "min(x, y)",
    "pmax": "max(x, y)",
    "sum": "sum(a[k]*x^k, k=1:3) for a sum of terms, or average(x) for a mean over the rows",
    "c": "the values alone, between commas",
    **dict.fromkeys(("sigmoid", "plogis", "inv_logit", "invlogit", "ilogit"), "expit(x)"),
    **dict.fromkeys(("pnorm", "phi", "ndtr", "normcdf", "norm.cdf", "normal_cdf", "inv_probit", "invprobit"), "Phi(x)"),
    **dict.fromkeys(("qnorm", "inv_Phi", "ndtri", "norminv", "norm.ppf"), "probit(p)"),
}
#: Functions that other tools call by a family's name.
_NAMESAKES = {"logistic": "expit", "gamma": "exp(lgamma(x))"}


@dataclass(frozen=True, eq=False)
class ExpressionReader(ABC):
    """Gives a model's names their meaning, in the model's own text and in later expressions about it."""

    #: The text whose nodes are read, so that errors can point into it.
    text: str
    binding: Binding
    levels: Levels
    fixed: Mapping[str, float]
    functions: Functions
    #: Definitions that are given as graphs, beside those of the text.
    given: dict[str, Expr] = field(default_factory=dict)
    #: The text's definitions that have been read.
    definitions: dict[str, Expr] = field(default_factory=dict)
    #: The formulas that have been read, by the name of their coefficients.
    predictors: dict[str, LinearPredictor] = field(default_factory=dict)
    #: What average(...) runs over.
    rows: Rows | None = field(default=None, kw_only=True)
    #: The states that the statements read so far have declared.
    recursions: Recursions = field(default_factory=Recursions, kw_only=True)
    #: Gives the graph that stands for a function of a response.
    summarise: Callable[[ResponseSummary], Expr] = field(default=operator.attrgetter("expr"), kw_only=True)
    #: Whether such a function is about a row given those before it, as in a prediction, and not about the long run.
    given_past: bool = field(default=False, kw_only=True)

    @abstractmethod
    def factors(self, statement: Node) -> list[Factor]:
        """The meaning of a `~` statement, which an expression such as mean(y) refers to."""

    @abstractmethod
    def density(self, call: Node) -> Expr:
        """The meaning of pdf(f, x)."""

    def error(self, message: str, node: Node) -> ModelError:
        """An error with a caret under the node."""
        return ModelError(message, self.text, node.position)

    @property
    def at_fixed_values(self) -> str:
        """Words for an error that the fixed values may have caused."""
        return " at the fixed values" if self.fixed else ""

    def is_function(self, name: str) -> bool:
        """Whether a name is that of a built-in function or of the user's."""
        return name in BUILT_IN or name in self.functions

    def is_own_family(self, node: Node) -> bool:
        """Whether a node calls one of the user's families."""
        return node.kind == "call" and node.text in own_families(self.functions)

    def expression(self, text: str) -> Expr:
        """The graph of another text, which is one expression in the model's names."""
        statements = written_out(parse(text), text, self.binding.definitions.values())
        if len(statements) != 1 or statements[0].kind in ("follows", "latent", "data", "order", "assign"):
            raise ModelError(f"Expected one name or expression, not {text!r}.")
        return self.read(statements[0], text)

    def read(self, node: Node, text: str) -> Expr:
        """The graph of a node of another text."""
        return replace(self, text=text).expr(node)

    def expr(self, node: Node) -> Expr:
        """The graph of a node."""
        result = self._meaning(node)
        if result.op is CONSTANT and math.isnan(result.number):
            raise self.error(f"{node} is not a number{self.at_fixed_values}.", node)
        return result

    def all_levels(self, node: Node) -> Expr:
        """As `expr`, for the left of a prior or a side of a bound, where an indexed name alone means all its levels."""
        if node.kind == "name" and node.text in self.binding.indexed and not self.header(node):
            return self.element(node.text, self._own_index(node.text))
        return self.expr(node)

    def defined(self, name: str) -> Expr:
        """The graph of a definition."""
        if name not in self.definitions:
            self.definitions[name] = self.read(self.binding.definitions[name].children[1], self.binding.text)
        return self.definitions[name]

    def predictor(self, name: str) -> LinearPredictor:
        """The graphs of the formula whose coefficients have this name."""
        if name not in self.predictors:
            binding = self.binding
            own = replace(self, text=binding.text)
            expander = Expander(own.expr, self.element, binding.columns, self.levels, binding.knots, binding.smooths)
            self.predictors[name] = expander.predictor(binding.codings[name])
        return self.predictors[name]

    def labels(self, index: str) -> tuple[str, ...]:
        """The levels of a column, or the columns of a group."""
        return self.binding.groups.get(index) or self.levels[index]

    def levels_of(self, name: str) -> tuple[str, ...]:
        """The labels of an indexed name."""
        return self.labels(self.binding.indexed[name][0])

    def elements(self, name: str) -> list[Expr]:
        """An indexed parameter or definition at each of its levels."""
        return [self.element(name, constant(j)) for j in range(len(self.levels_of(name)))]

    def element(self, name: str, index: Expr) -> Expr:
        """An indexed parameter or definition at a level's position, or at a column of positions."""
        if name in self.binding.definitions:
            return substitute([self.defined(name)], {self._own_index(name): index})[0]
        return constant(self.fixed[name]) if name in self.fixed else gather(name, index)

    def _own_index(self, name: str) -> Expr:
        return column(codes_of(self.binding.indexed[name][0]))

    def _meaning(self, node: Node) -> Expr:
        if node.kind in equations.KINDS or (node.kind == "call" and is_state(node.text, self.binding.definitions)):
            return StateReader(self.binding.definitions, self.expr, self.defined, self.error).meaning(node)
        if node.kind == OWN_LEVEL:
            return self.all_levels(replace(node, kind="name"))
        match node.kind:
            case "number":
                return constant(float(node.text))
            case "name" | "quoted":
                return self._name(node)
            case "index":
                return self._index(node)
            case "call":
                return self._call(node)
            case "linear":
                return self.predictor(self.binding.formulas[node].name).expr
            case "terms":
                return sum(map(self.expr, node.children), constant(0))
            case "compare":
                return reduce(operator.mul, [self._compare(*link) for link in node.comparisons()])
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
        if not node.is_name or (node.kind == "name" and node.text in self.binding.definitions):
            return None
        columns = self.binding.columns
        if node.text in columns:
            return columns[node.text]
        return node.text if node.text in columns.values() else None

    def _name(self, node: Node) -> Expr:
        name, binding = node.text, self.binding
        if header := self.header(node):
            return column(header)
        if name in binding.chains:
            return binding.chains[name].codes() + 1
        if name in binding.codings and name in binding.indexed:
            one = f"{name}[{self.levels_of(name)[-1]}]"
            raise self.error(
                f"{name} names the coefficients of linear(...), such as {one}. Give another parameter another name.",
                node,
            )
        if name in binding.indexed:
            index = binding.indexed[name][0]
            index = f'"{binding.groups[index][0]}"' if index in binding.groups else index
            raise self.error(f"{name} has one value per level. Write {name}[{index}].", node)
        if name in self.given:
            return self.given[name]
        if name in binding.definitions:
            return self.defined(name)
        if name in binding.unknowns:
            return constant(self.fixed[name]) if name in self.fixed else parameter(name)
        if name in CONSTANTS:
            return constant(CONSTANTS[name])
        raise self.error(f"The model has no {name}.{suggestion(name, [*binding.unknowns, *binding.definitions])}", node)

    def _index(self, node: Node) -> Expr:
        name, index = node.text, node.children[0]
        element = replace(node, kind="name", text=element_name(name, index_parts(node)), children=())
        if element.text in self.binding.unknowns or element.text in self.binding.definitions:
            return self._name(element)
        if name not in self.binding.indexed:
            raise self.error(
                f"{name} has no levels. To give it one value per level of a column, write {name}[column].", node
            )
        if index.kind == "tuple":
            return self.element(name, self._joined_index(node))
        header = self.header(index)
        if header is None and index.kind == "name" and (index.text == ROW or index.text in self.binding.chains):
            header = index.text
        if header is not None and header in self.binding.indexed[name]:
            return self.element(name, column(codes_of(header)))
        return self.element(name, self._level(index, self.levels_of(name), name))

    def _level(self, node: Node, levels: tuple[str, ...], owner: str) -> Expr:
        found = find_level(node, levels)
        if found is None:
            label = level_text(node)
            raise self.error(f"{owner} has no level {label}.{suggestion(label, levels)}", node)
        return constant(found)

    def _joined_index(self, node: Node) -> Expr:
        """The position that several indices give. Each is a column, or one of that column's levels."""
        parts = index_parts(node)
        headers = [self.header(part) for part in parts]
        joins = [self.binding.joins[by] for by in self.binding.indexed[node.text] if by in self.binding.joins]
        for join in joins:
            if len(join.headers) == len(parts) and any(map(operator.eq, headers, join.headers)):
                held = {
                    column(codes_of(own)): self._level(part, self.levels[own], own)
                    for part, header, own in zip(parts, headers, join.headers, strict=True)
                    if header != own
                }
                return self._joined_codes(join.header, held, node)
        return self._level(node.children[0], self.levels_of(node.text), node.text)

    def _joined_codes(self, header: str, held: Mapping[Expr, Expr], node: Node) -> Expr:
        try:
            return self.binding.joins[header].codes(held, self.levels)
        except ModelError as error:
            raise self.error(error.message, node) from None

    def _compare(self, left: Node, symbol: str, right: Node) -> Expr:
        if "string" not in (left.kind, right.kind):
            return _OPERATORS[symbol](self.expr(left), self.expr(right))
        label, name = (left, right) if left.kind == "string" else (right, left)
        header = self.header(name)
        if header is None or header not in self.levels:
            raise self.error(f"{name} is compared with text, but the data have no such column of labels.", name)
        if symbol not in ("==", "!="):
            raise self.error("Labels are compared with == or !=.", label)
        return _OPERATORS[symbol](column(codes_of(header)), self._level(label, self.levels[header], header))

    def arguments(self, node: Node) -> tuple[list[Node], dict[str, Node]]:
        """A call's arguments: those in order, and the named ones."""
        ordered: list[Node] = []
        named: dict[str, Node] = {}
        for child in node.children:
            if child.kind != "assign":
                if named:
                    raise self.error("An argument without a name cannot follow a named one.", child)
                ordered.append(child)
            elif not child.children[0].is_name:
                raise self.error("The left of = is an argument's name. To compare, write ==.", child)
            elif named.setdefault(child.children[0].text, child) is not child:
                raise self.error(f"{child.children[0].text} is given twice.", child)
        return ordered, named

    def _call(self, node: Node) -> Expr:
        """The user's function wins over a built-in one of the same name."""
        name = node.text
        ordered, named = self.arguments(node)
        if self.is_own_family(node):
            raise self.error(self._no_function(node), node)
        if name in self.functions:
            return self._user_function(node, ordered, named)
        if name in SUMMARIES:
            return self._summary(node, ordered, named)
        if name == LAG:
            return lag(self, node)
        if name == PDF:
            return self.density(node)
        if name == AVERAGE:
            return self._average(node, ordered, named)
        if name in UNITS:
            return converted(node, self.binding.numeric, self.text)
        if name not in _FUNCTIONS:
            raise self.error(self._no_function(node), node)
        count, function = _FUNCTIONS[name]
        suits = len(ordered) >= 2 if count is None else len(ordered) == count
        if named or not suits:
            needed = "1 argument" if count == 1 else f"{count or '2 or more'} arguments"
            raise self.error(f"{name} takes {needed}, by position.", node)
        return function(*map(self.expr, ordered))

    def _no_function(self, node: Node) -> str:
        name = node.text
        if is_family(node) or self.is_own_family(node):
            hint = f" The function is {_NAMESAKES[name]}." if name in _NAMESAKES else ""
            return f"{name} is a family, so it stands alone on the right of ~, or in a combinator or pdf(f, x).{hint}"
        if name == "linear":
            return "linear(...) stands in the model's own text. Elsewhere, use its coefficients, or mean(y, x=1)."
        if name in RECORDINGS:
            return f"{name}(...) stands alone on the left of ~. For a mix of them, use between(lo, hi)."
        if name in _INSTEAD and name not in self.binding.unknowns:
            return f"There is no function {name}. Write {_INSTEAD[name]}. A product needs a *."
        return (
            f"There is no function {name}.{suggestion(name, [*BUILT_IN, AVERAGE, LAG, *self.functions])} {_NOT_A_CALL}"
        )

    def _user_function(self, node: Node, ordered: list[Node], named: dict[str, Node]) -> Expr:
        args = [self.expr(argument) for argument in ordered]
        keywords = {keyword: self.expr(argument.children[1]) for keyword, argument in named.items()}
        try:
            return apply(node.text, self.functions[node.text], args, keywords)
        except ModelError as error:
            raise self.error(error.message, node) from error.__cause__

    def _average(self, node: Node, ordered: list[Node], named: dict[str, Node]) -> Expr:
        if named or len(ordered) != 1:
            raise self.error("average takes one expression, as in average(mean(y, x=1) - mean(y, x=0)).", node)
        body = self.expr(ordered[0])
        rows = self.rows
        if self.recursions.holds_state(body) or any(LaggedColumn.named(name).steps for name in column_names([body])):
            raise self.error("average(...) cannot hold a lag, or the mean of a response that depends on one.", node)
        if rows is None or not rows.columns.keys() >= set(column_names([body])):
            raise self.error("average(...) needs a table of data whose rows are all in memory.", node)
        return average(body, rows)

    def _summary(self, node: Node, ordered: list[Node], named: dict[str, Node]) -> Expr:
        function = SummaryFunction(node.text)
        count = 1 if function.is_moment else 2
        usage = f"Write {function.signature}, and name only the covariates."
        if len(ordered) < count:
            raise self.error(usage, node)
        given = {leaf: value for setting in named.values() for leaf, value in self._covariate(*setting.children)}
        factors, value = self._described(ordered[0], function, given)
        events = ordered[count:]
        if len(events) > 1 or (events and not factors[0].is_censored):
            raise self.error(usage, node)
        cause = self._cause(factors, events, given, node)
        for header in self.binding.joins if given else ():
            if codes_of(header) in column_names(expressions_of(factors)):
                given[column(codes_of(header))] = self._joined_codes(header, given, node)
        argument = substitute([value], given)[0] if function.is_moment else self.expr(ordered[1])
        if function is SummaryFunction.QUANTILE and argument.op is CONSTANT and not 0 <= argument.number <= 1:
            raise self.error(f"A quantile's probability lies between 0 and 1, not at {argument.number:g}.", ordered[1])
        alone = (each.distribution.marginal if self.given_past else each.distribution.stationary for each in factors)
        settled = (distribution.map(lambda expr: substitute([expr], given)[0]) for distribution in alone)
        predicted = self.recursions.of_chains if self.given_past else {}
        causes = tuple(over_chains(self.binding.chains, predicted, distribution) for distribution in settled)
        return self.summarise(ResponseSummary(function, argument, causes, cause))

    def _cause(self, factors: list[Factor], events: list[Node], given: Mapping[Expr, Expr], node: Node) -> int | None:
        """The competing cause that a call names: by its event as written, or by a value for the event's column."""
        seen = [factor.seen for factor in factors]
        if events:
            found = [at for at, event in enumerate(seen) if event is self.expr(events[0])]
        elif len(factors) > 1 and (settled := substitute(seen, given)) != seen:
            found = [at for at, event in enumerate(settled) if event is ONE]
        else:
            return None
        if len(found) != 1:
            known = listing(factor.event_label for factor in factors)
            raise self.error(f"This names no event of {factors[0].label}. The model has {known}.", node)
        return found[0]

    def _described(
        self, node: Node, function: SummaryFunction, given: Mapping[Expr, Expr]
    ) -> tuple[list[Factor], Expr]:
        """The factors of the response that a call is about, and the call's first argument in terms of `RESPONSE`."""
        observations = [s for s in self.binding.factor_statements if not self.binding.is_prior(s)]
        names = [(s, name, position) for s in observations for name, position in _response_names(s.children[0])]
        wanted = self.header(node) or str(node)
        found = {s: position for s, name, position in names if wanted == (self.header(name) or str(name))}
        value = RESPONSE
        if not found and function.is_moment and not self.header(node):
            value = self.expr(node)
            inside = set(walk([value])) - given.keys()
            is_recording = [name.calls(*RECORDINGS) or name.kind == "number" for _, name, _ in names]
            held = [
                each
                for each, skip in zip(names, is_recording, strict=True)
                if not skip and self.expr(each[1]) in inside
            ]
            found = {statement: position for statement, _, position in held}
            value = substitute([value], {self.expr(name): RESPONSE for _, name, _ in held})[0]
            if len({self.factors(statement)[position].response for statement, _, position in held}) > 1:
                raise self.error(f"{function}() takes an expression of one response. Give the others values.", node)
        factors = [of_events(self.factors(statement)[position]) for statement, position in found.items()]
        if not factors:
            responses = listing([str(statement.children[0]) for statement in observations])
            hint = " For a column's own mean, write average(...)." if self.header(node) else ""
            raise self.error(f"{function}() describes a response ({responses}), not {node}.{hint}", node)
        if factors[0].distribution.event is Event.LABEL:
            raise self.error(f"{wanted} holds labels, which have no {function}.", node)
        return [factors[0], *(other for other in factors if compete(factors[0], other))], value

    def _covariate(self, name: Node, value: Node) -> list[tuple[Expr, Expr]]:
        if name.text in self.binding.chains:
            return [(self.binding.chains[name.text].codes(), self._level(value, self.labels(name.text), name.text))]
        header = self.header(name)
        if header is None and (dated := at_date(name, value, self.binding.numeric, self.text)):
            return dated
        if header is None:
            raise self.error(
                f"The model uses no column {name.text}.{suggestion(name.text, self.binding.columns)}", name
            )
        settings = [(column(header), self.expr(value))] if header in self.binding.numeric else []
        if header in self.levels:
            settings.append((column(codes_of(header)), self._level(value, self.levels[header], header)))
        return settings


def _response_names(left: Node) -> list[tuple[Node, int]]:
    """What the left of a `~` may be called, each with the position of its factor. A bin goes by either of its ends."""
    if left.kind == "tuple":
        return [(name, position) for position, name in enumerate(left.children)]
    names = [left]
    if left.calls(Recording.BETWEEN):
        names += left.children[:2]
    elif left.calls(*RECORDINGS):
        names += left.children[:1]
    return [(name, 0) for name in names]
