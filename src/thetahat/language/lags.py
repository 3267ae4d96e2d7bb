"""`lag`, and the recursions that a text declares.

A lag of a function of columns is that function of lagged columns, so an autoregression is a regression on hidden
columns. Only a lag that depends on itself needs a state.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from thetahat.engine.graph import CONSTANT, GATHER, ZERO, Expr, column, constant, substitute, unknowns, walk
from thetahat.engine.implicit import dependents
from thetahat.engine.opaque import opaque_functions
from thetahat.engine.ops import equal, where
from thetahat.engine.scan import bodies_of, inputs_of, new_state, scan
from thetahat.engine.sweep import Recursion
from thetahat.errors import ModelError
from thetahat.language.binding import Binding
from thetahat.language.series import POSITION, SeriesOrder
from thetahat.language.statements import LAG, references
from thetahat.language.syntax import Node
from thetahat.tables.data import codes_of

#: The kind of node that an indexed name becomes where it stands alone in a lag.
OWN_LEVEL = "own level"
MAX_STEPS = 10_000
#: A lag of a recursion takes a state for each step, and an indexed parameter in one takes a term for each level.
MAX_STATES, MAX_LEVELS = 200, 100
_USAGE = "Write lag(x), lag(x, 2), or lag(x, first=0) to give the first row a value."


class Reader(Protocol):
    """What a lag needs of an `ExpressionReader`."""

    @property
    def binding(self) -> Binding: ...
    @property
    def recursions(self) -> Recursions: ...
    def expr(self, node: Node) -> Expr: ...
    def elements(self, name: str) -> list[Expr]: ...
    def error(self, message: str, node: Node) -> ModelError: ...
    def arguments(self, node: Node) -> tuple[list[Node], dict[str, Node]]: ...


class Recursions:
    """The states that are declared while a text is read. Graphs hold their leaves until they are `closed`."""

    def __init__(self) -> None:
        self._declared: dict[Expr, Recursion] = {}
        #: The lags that have states, by the `_structure` of their calls.
        self.of_lags: dict[Hashable, Expr] = {}
        #: Each hidden chain -> the states of its filter.
        self.of_chains: dict[str, list[Expr]] = {}
        #: What is left to read: a definition cannot be read for its lag while it is itself being read.
        self.pending: list[Callable[[], None]] = []

    def declare(self, *recursions: Recursion) -> None:
        """Add recursions, whose states come from `new_state`. They may use each other's, and any declared before."""
        self._declared |= {recursion.state: recursion for recursion in recursions}

    def holds_state(self, expr: Expr) -> bool:
        """Whether an expression depends on a state."""
        return not {*self._declared, *self.of_lags.values()}.isdisjoint(walk([expr]))

    def bodies(self) -> list[Expr]:
        """The first and the next value of each state."""
        while self.pending:
            self.pending.pop()()
        return bodies_of(self._declared.values())

    def closer(self, reader: Reader, latents: Collection[str]) -> Callable[[Expr], Expr]:
        """The function that puts a scan in place of each state."""
        bodies = self.bodies()
        series = reader.binding.series
        if series is None or not self._declared:
            return lambda expr: expr
        of_states = dependents(bodies, self._declared)
        if untraced := opaque_functions(node for node in of_states if not node.op.rowwise):
            raise ModelError(
                f"The function {untraced[0].name} is not made of NumPy's ufuncs, so it cannot be part of a recursion, "
                "which runs one row at a time. Write it with ufuncs or in the model text."
            )
        bodies = substitute(bodies, _by_indicators(reader, series, bodies, latents))
        nodes = scan(list(map(Recursion, self._declared, bodies[::2], bodies[1::2])), series.starts)
        return lambda expr: substitute([expr], nodes)[0]


def _by_indicators(
    reader: Reader, series: SeriesOrder, bodies: Sequence[Expr], latents: Collection[str]
) -> dict[Expr, Expr]:
    """Each indexed parameter that may change along a series -> a sum over its levels, as a scan requires."""
    constant_along = {column(codes_of(header)) for header in series.by}
    sums = {}
    for leaf in unknowns(bodies):
        if leaf.name in latents and leaf.args[0] not in constant_along:
            raise ModelError(
                f"The latent {leaf.name} feeds a recursion or a filter, so it must be indexed by the column after "
                "`by`. Or drop its family, so that each level has its own parameter."
            )
        if not leaf.by_row or leaf.args[0] in constant_along:
            continue
        elements = reader.elements(leaf.name)
        if len(elements) > MAX_LEVELS:
            raise ModelError(
                f"{leaf.name} has {len(elements):,} levels and feeds a recursion, where the limit is {MAX_LEVELS}. "
                "There is none for a parameter that is indexed by the column after `by`."
            )
        sums[leaf] = sum((equal(leaf.args[0], at) * element for at, element in enumerate(elements)), ZERO)
    return sums


def lag(reader: Reader, call: Node) -> Expr:
    """The graph of a call of `lag`."""
    series = reader.binding.series
    if series is None:
        raise reader.error("lag needs the order of the rows. Add a line such as: order year", call)
    operand, steps, first = lag_arguments(reader, call)
    # The rows at the start of a series on which the operand itself has no value.
    late = _rows_without_value(reader, operand, frozenset())
    if not _is_recursive(operand, reader.binding.definitions):
        value = reader.expr(_at_own_levels(operand, reader.binding))
        if not reader.recursions.holds_state(value):
            return _of_columns(value, steps, first, steps + late, series)
    if steps > MAX_STATES:
        raise reader.error(f"A recursion can be lagged by at most {MAX_STATES} rows.", call)
    return _of_states(reader, call, operand, steps, constant(math.nan) if first is None else first, late)


def _at_own_levels(node: Node, binding: Binding) -> Node:
    """In a lag, an indexed name alone stands for its value on the row: lag(level) is lag(level[year])."""
    if node.kind == "name" and node.text in binding.indexed:
        return replace(node, kind=OWN_LEVEL)
    if node.kind == "index":
        return node
    named = node.children[:1] if node.kind == "assign" else ()
    return replace(node, children=(*named, *(_at_own_levels(child, binding) for child in node.children[len(named) :])))


def lag_arguments(reader: Reader, call: Node) -> tuple[Node, int, Expr | None]:
    """What is lagged, by how many rows, and any value for the rows that have none."""
    ordered, named = reader.arguments(call)
    if not 1 <= len(ordered) <= 2 or named.keys() - {"first"}:
        raise reader.error(_USAGE, call)
    if "first" not in named:
        return ordered[0], _steps(reader, call), None
    node = named["first"].children[1]
    if _is_recursive(node, reader.binding.definitions) or reader.recursions.holds_state(first := reader.expr(node)):
        raise reader.error("first= is a number, a parameter or a column. It cannot hold a recursion.", node)
    return ordered[0], _steps(reader, call), first


def _steps(reader: Reader, call: Node) -> int:
    ordered = reader.arguments(call)[0]
    if len(ordered) < 2:
        return 1
    count = reader.expr(ordered[1])
    if count.op is not CONSTANT or not 1 <= count.number <= MAX_STEPS or not count.number.is_integer():
        message = f"lag counts rows, by a whole number from 1 to {MAX_STEPS:,}, not {ordered[1]}. {_USAGE}"
        raise reader.error(message, ordered[1])
    return int(count.number)


def _is_recursive(node: Node, definitions: Mapping[str, Node]) -> bool:
    """Whether a node depends on a definition that depends on itself."""

    def reached(root: Node) -> set[str]:
        found: set[str] = set()
        stack = [root]
        while stack:
            new = {name.text for name in references(stack.pop()) if name.kind != "quoted"} & definitions.keys() - found
            found |= new
            stack += [definitions[name].children[1] for name in new]
        return found

    return any(name in reached(definitions[name].children[1]) for name in reached(node))


def _rows_without_value(reader: Reader, node: Node, entered: frozenset[str]) -> int:
    """How many rows at the start of a series the lags in a node leave without a value."""
    definitions = reader.binding.definitions
    if node.calls(LAG) and node.children:
        if reader.arguments(node)[1]:
            return 0
        return _steps(reader, node) + _rows_without_value(reader, node.children[0], entered)
    if node.kind in ("name", "index") and node.text in definitions.keys() - entered:
        return _rows_without_value(reader, definitions[node.text].children[1], entered | {node.text})
    return max((_rows_without_value(reader, child, entered) for child in node.children), default=0)


def _of_columns(value: Expr, steps: int, first: Expr | None, supplied: int, series: SeriesOrder) -> Expr:
    """A lag of an expression without states. `first` stands in on the first `supplied` rows of each series."""
    shifted = series.shifted(value, steps)
    has_none = column(POSITION) < supplied
    if first is None:
        return where(has_none, math.nan, value) if shifted is value else shifted
    if shifted.has_parameters:  # a NaN in the branch that is not taken would keep a kernel from its plain products
        parts = (part for part in inputs_of([shifted], ()) if part.by_row and not part.has_parameters)
        indexed = {leaf: leaf for leaf in walk([shifted]) if leaf.op is GATHER}
        shifted = substitute([shifted], {part: where(has_none, 1, part) for part in parts} | indexed)[0]
    return where(has_none, first, shifted)


def _structure(node: Node) -> Hashable:
    """A node without its positions. Its text would not do, as a sum prints as written, whatever its indices are."""
    return node.kind, node.text, tuple(map(_structure, node.children))


def _of_states(reader: Reader, call: Node, operand: Node, steps: int, first: Expr, late: int) -> Expr:
    """A lag as a chain of states, each of which hands its value on to the next."""
    recursions, key = reader.recursions, _structure(call)
    if key not in recursions.of_lags:
        states = [new_state() for _ in range(steps)]
        recursions.of_lags[key] = states[-1]

        def declare() -> None:
            value = reader.expr(operand)
            if late and not (first.op is CONSTANT and math.isnan(first.number)):
                value = where(column(POSITION) < late, first, value)
            recursions.declare(*map(Recursion, states, [first] * steps, [value, *states]))

        recursions.pending.append(declare)
    if first.by_row and steps + late > 1:  # each row that has no earlier value takes its own
        return where(column(POSITION) < steps + late, first, recursions.of_lags[key])
    return recursions.of_lags[key]
