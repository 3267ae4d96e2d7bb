"""`days(date)` and `years(date)` in a text. Each is a column of numbers, which loading makes from the dates."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from thetahat.engine.graph import Expr, column, constant
from thetahat.errors import DataError, ModelError, suggestion
from thetahat.language.syntax import Node
from thetahat.tables.dates import UNITS, converted_header, in_unit


class DateFinder:
    """Replaces each conversion of a column of dates by the name of the converted column."""

    def __init__(self, text: str, headers: Sequence[str] | None, functions: Collection[str] | None) -> None:
        self.text = text
        self.headers = headers
        #: With None for `functions`, any call may be of the user's function.
        self.units = () if functions is None else [unit for unit in UNITS if unit not in functions]
        #: The names that stand for converted columns.
        self.found: list[Node] = []

    def rewrite(self, node: Node) -> Node:
        """The node with its conversions found."""
        if node.calls(*self.units) and len(node.children) == 1 and node.children[0].is_name:
            self.found.append(Node("name", self._header(node.text, node.children[0]), node.position))
            return self.found[-1]
        children = tuple(map(self.rewrite, node.children))
        return node if children == node.children else replace(node, children=children)

    def _header(self, unit: str, name: Node) -> str:
        header = converted_header(unit, name.text)
        if self.headers is None or name.text in self.headers or header in self.headers:
            return header
        message = f"{unit} takes a column of dates, but the data have no {name.text}."
        raise ModelError(message + suggestion(name.text, self.headers), self.text, name.position)


def converted(call: Node, headers: Collection[str], text: str) -> Expr:
    """The graph of a call that is left: of one date in quotes, or of a column in a later expression."""
    if len(call.children) == 1:
        (argument,) = call.children
        header = converted_header(call.text, argument.text)
        if argument.kind == "string":
            return _constant(call.text, argument, text)
        if argument.is_name and header in headers:
            return column(header)
    message = f'{call.text} takes one of the model\'s columns of dates, or a date in quotes: {call.text}("2021-03-04").'
    raise ModelError(f"{message} A product needs a *.", text, call.position)


def at_date(name: Node, value: Node, headers: Collection[str], text: str) -> list[tuple[Expr, Expr]]:
    """For a setting such as date="2021-03-04": each column that is converted from those dates, and its value."""
    units = [unit for unit in UNITS if converted_header(unit, name.text) in headers]
    if units and value.kind != "string":
        raise ModelError(f'{name} holds dates. Write {name}="2021-03-04".', text, value.position)
    return [(column(converted_header(unit, name.text)), _constant(unit, value, text)) for unit in units]


def _constant(unit: str, date: Node, text: str) -> Expr:
    try:
        return constant(in_unit(unit, date.text))
    except DataError as error:
        raise ModelError(str(error), text, date.position) from None
