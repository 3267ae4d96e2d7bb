"""The meaning of expressions: from syntax to graph."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from thetahat.engine.averages import average
from thetahat.engine.graph import CONSTANT, Expr, column, column_names, constant, gather, parameter, substitute
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, suggestion
from thetahat.language import equations
from thetahat.language.binding import AVERAGE, ROW, Binding
from thetahat.language.built_in import BUILT_IN, FUNCTIONS, OPERATORS, misplaced_family, no_function
from thetahat.language.dates import converted
from thetahat.language.densities import PDF
from thetahat.language.factor import Factor
from thetahat.language.functions import Functions, apply
from thetahat.language.lags import OWN_LEVEL, Recursions, lag
from thetahat.language.linear.coding import find_level, level_text
from thetahat.language.linear.expansion import Expander
from thetahat.language.linear.predictor import LinearPredictor
from thetahat.language.own_families import own_families
from thetahat.language.series import LaggedColumn
from thetahat.language.statements import CONSTANTS, LAG, index_parts
from thetahat.language.states import StateReader, is_state
from thetahat.language.summaries import SUMMARIES, ResponseSummary
from thetahat.language.summary_calls import read_summary
from thetahat.language.sums import element_name, written_out
from thetahat.language.syntax import Node, parse
from thetahat.language.vocabulary import is_family
from thetahat.tables.data import Levels, codes_of
from thetahat.tables.dates import UNITS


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
                    result = OPERATORS[symbol](result, self.expr(child))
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
        return self.element(name, self.level(index, self.levels_of(name), name))

    def level(self, node: Node, levels: tuple[str, ...], owner: str) -> Expr:
        """The position of the level that a node names, among those of `owner`."""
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
                    column(codes_of(own)): self.level(part, self.levels[own], own)
                    for part, header, own in zip(parts, headers, join.headers, strict=True)
                    if header != own
                }
                return self.joined_codes(join.header, held, node)
        return self.level(node.children[0], self.levels_of(node.text), node.text)

    def joined_codes(self, header: str, held: Mapping[Expr, Expr], node: Node) -> Expr:
        """The codes of a column of joined labels, with those of some of its parts `held`."""
        try:
            return self.binding.joins[header].codes(held, self.levels)
        except ModelError as error:
            raise self.error(error.message, node) from None

    def _compare(self, left: Node, symbol: str, right: Node) -> Expr:
        if "string" not in (left.kind, right.kind):
            return OPERATORS[symbol](self.expr(left), self.expr(right))
        label, name = (left, right) if left.kind == "string" else (right, left)
        header = self.header(name)
        if header is None or header not in self.levels:
            raise self.error(f"{name} is compared with text, but the data have no such column of labels.", name)
        if symbol not in ("==", "!="):
            raise self.error("Labels are compared with == or !=.", label)
        return OPERATORS[symbol](column(codes_of(header)), self.level(label, self.levels[header], header))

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
            raise self.error(misplaced_family(name), node)
        if name in self.functions:
            return self._user_function(node, ordered, named)
        if name in SUMMARIES:
            return read_summary(self, node, ordered, named)
        if name == LAG:
            return lag(self, node)
        if name == PDF:
            return self.density(node)
        if name == AVERAGE:
            return self._average(node, ordered, named)
        if name in UNITS:
            return converted(node, self.binding.numeric, self.text)
        if name not in FUNCTIONS:
            if is_family(node):
                raise self.error(misplaced_family(name), node)
            raise self.error(no_function(name, self.binding.unknowns, self.functions), node)
        count, function = FUNCTIONS[name]
        suits = len(ordered) >= 2 if count is None else len(ordered) == count
        if named or not suits:
            needed = "1 argument" if count == 1 else f"{count or '2 or more'} arguments"
            raise self.error(f"{name} takes {needed}, by position.", node)
        return function(*map(self.expr, ordered))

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
