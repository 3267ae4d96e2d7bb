"""Differential equations in the text, rewritten as definitions of their states.

Equations that hold each other's states form a system. Its first state is defined by a node of kind "system", whose
children are the time, the initial time, the right sides and the initial values. Inside it a state is a node of kind
"state", which is no use of a definition, and the definitions that hold states are written out. Each other state is
defined by a "sibling" of the first. So the binder sees what a state depends on as it does for any definition.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from thetahat.errors import ModelError, suggestion
from thetahat.language.syntax import MAX_DEPTH, MAX_LENGTH, Node, too_deep

SYSTEM, STATE, SIBLING = "system", "state", "sibling"
#: S(10), whose children are the state's name and the time; and a definition that is written out.
STATE_AT, WRITTEN_OUT = "state_at", "written_out"
KINDS = (SYSTEM, STATE, SIBLING, STATE_AT, WRITTEN_OUT)


class _Equation(NamedTuple):
    """d(state)/d(time) = rate."""

    state: Node
    time: Node
    rate: Node


def with_states_defined(statements: tuple[Node, ...], text: str) -> tuple[Node, ...]:
    """The statements with definitions in place of any differential equations and their initial values."""
    if not any(statement.kind == "assign" and _is_derivative(statement.children[0]) for statement in statements):
        return statements
    return _EquationFinder(statements, text).rewritten()


def time_columns(definitions: Iterable[Node]) -> list[Node]:
    """The columns that follow /d."""
    systems = (definition.children[1] for definition in definitions if definition.children[1].kind == SYSTEM)
    return [system.children[0] for system in systems if system.children[0].kind == "quoted"]


def names_in_equations(definitions: Iterable[Node]) -> set[str]:
    """The states, and the definitions that their equations use."""
    nodes = [node for definition in definitions for node in definition.walk()]
    return {name for node in nodes if node.kind in (SYSTEM, WRITTEN_OUT) for name in node.text.split()}


def _is_derivative(left: Node) -> bool:
    if left.kind != "product" or left.operators != ["/"]:
        return False
    return all(side.text.startswith("d") and len(side.text) > 1 for side in left.children)


class _EquationFinder:
    """Sorts the statements into equations, initial values and the rest."""

    def __init__(self, statements: tuple[Node, ...], text: str) -> None:
        self.text = text
        self.equations: dict[str, _Equation] = {}
        #: A state -> its statement S(0) = ...
        self.initial: dict[str, Node] = {}
        self.others: list[Node] = []
        for statement in statements:
            if statement.kind == "assign" and _is_derivative(statement.children[0]):
                self._add_equation(*statement.children)
        for statement in statements:
            if statement.kind == "assign" and statement.children[0].kind == "call":
                self._add_initial(statement)
            elif statement.kind != "assign" or not _is_derivative(statement.children[0]):
                self.others.append(statement)
        lines = (statement.children for statement in self.others if statement.kind == "assign")
        self.definitions = {left.text: right for left, right in lines}
        self._written_out: dict[str, Node | None] = {}
        for name, equation in self.equations.items():
            self._check(name, equation)

    def error(self, message: str, node: Node) -> ModelError:
        return ModelError(message, self.text, node.position)

    def _add_equation(self, left: Node, rate: Node) -> None:
        state, time = (replace(side, text=side.text[1:], position=side.position + 1) for side in left.children)
        if state.kind == "index":
            raise self.error(
                f"A state has no levels. Write d{state.text}/d{time.text}: it is solved once for each level that its "
                "right side or its initial value uses.",
                left,
            )
        if not all(side.kind == "name" and not side.text[0].isdigit() for side in (state, time)):
            raise self.error(
                f"{left} is not a first derivative, such as dx/dt. For a second one, write dx/dt = v and dv/dt = ...",
                left,
            )
        if state.text in self.equations:
            raise self.error(f"{state} has two equations. Add their right sides in one.", left)
        self.equations[state.text] = _Equation(state, time, rate)

    def _add_initial(self, statement: Node) -> None:
        left = statement.children[0]
        if left.text not in self.equations:
            message = f"{left} is an initial value, but there is no equation for {left.text}."
            raise self.error(message + suggestion(left.text, self.equations), left)
        if len(left.children) != 1 or left.children[0].kind == "assign":
            raise self.error(f"An initial value has one time, as in {left.text}(0) = ...", left)
        if left.text in self.initial:
            message = f"{left.text} has two initial values. For one measured later, write 3.1 ~ normal({left}, 0.2)."
            raise self.error(message, left)
        self.initial[left.text] = statement

    def _check(self, name: str, equation: _Equation) -> None:
        if name in self.definitions:
            raise self.error(f"{name} has an equation, so it cannot be defined too.", equation.state)
        if equation.time.text in self.equations:
            raise self.error(f"What follows /d is a column, but {equation.time} is a state.", equation.time)
        if name not in self.initial:
            message = f"{name} has no initial value. Add {name}(0) = 1, or {name}(0) = {name}0 to estimate it."
            raise self.error(message, equation.state)
        for node in equation.rate.walk():
            for left, symbol, right in node.comparisons() if node.kind == "compare" else ():
                if symbol == "==" and equation.time.text in (str(left), str(right)):
                    raise self.error(
                        f"{node} holds for an instant, which adds nothing to {name}. Give a pulse a length, as in "
                        f"where(5 < {equation.time} < 5.01, dose/0.01, 0).",
                        node,
                    )

    def rewritten(self) -> tuple[Node, ...]:
        rates = {name: self._inside(equation.rate, 0) for name, equation in self.equations.items()}
        found = [self._outside(statement) for statement in self.others]
        for first, *others in _connected({name: self._states_in(rate) for name, rate in rates.items()}):
            state = self.equations[first].state
            found.append(_definition(state, self._system([first, *others], rates)))
            for other in others:
                own = self.equations[other].state
                found.append(_definition(own, Node(SIBLING, other, own.position, (state,))))
        return tuple(sorted(found, key=lambda statement: statement.position))

    def _states_in(self, rate: Node) -> set[str]:
        nodes = list(islice(rate.walk(), MAX_LENGTH + 1))
        if len(nodes) > MAX_LENGTH:
            raise self.error(f"With its definitions written out, this has more than {MAX_LENGTH:,} parts.", rate)
        return {node.text for node in nodes if node.kind == STATE}

    def _system(self, names: list[str], rates: dict[str, Node]) -> Node:
        first = names[0]
        time, start = self.equations[first].time, self._start(first)
        for name in names:
            if self.equations[name].time.text != time.text:
                message = f"{name} and {first} are solved together, so both follow d{time}."
                raise self.error(message, self.equations[name].time)
            if not _is_same(self._start(name), start):
                message = f"{name} and {first} are solved together, so they start at one time. Write {name}({start})."
                raise self.error(message, self._start(name))
            for node in rates[name].walk():
                if node.kind == STATE_AT and node.text in names:
                    raise self.error(
                        f"A right side holds the states at the present time, and not {node}. For a delay, add a chain "
                        "of states that pass the amount on. For an initial value, use its own expression.",
                        node,
                    )
        if time.text not in self.definitions:
            time = replace(time, kind="quoted")
        initial = [self._initial_value(self.initial[name].children[1], names, (name,)) for name in names]
        children = (time, start, *(rates[name] for name in names), *initial)
        return Node(SYSTEM, " ".join(names), time.position, children, 1 + max(child.depth for child in children))

    def _start(self, name: str) -> Node:
        return self.initial[name].children[0].children[0]

    def _is_state_at(self, node: Node) -> bool:
        return node.calls(*self.equations) and len(node.children) == 1 and node.children[0].kind != "assign"

    def _outside(self, node: Node) -> Node:
        """A part of another statement. On the left of ~, a state's name means the column of that name."""
        if node.calls("linear"):  # where I(x) is the formula's own
            return node
        children = tuple(map(self._outside, node.children))
        if node.kind == "follows":
            children = self._as_columns(node.children[0]), children[1]
        if self._is_state_at(node):
            return replace(node, kind=STATE_AT, children=(Node("name", node.text, node.position), *children))
        return replace(node, children=children)

    def _as_columns(self, node: Node) -> Node:
        if self._is_state_at(node):
            message = f"The left of ~ is data or one parameter. Write {node} = {node.text}0, and give that a prior."
            raise self.error(message, node)
        if node.kind == "name" and node.text in self.equations:
            return replace(node, kind="quoted")
        return replace(node, children=tuple(map(self._as_columns, node.children)))

    def _inside(self, node: Node, depth: int) -> Node:
        """A part of a right side."""
        if depth > MAX_DEPTH:
            raise too_deep(node.position, self.text)
        if node.kind == "name" and node.text in self.equations:
            return replace(node, kind=STATE)
        if node.kind == "name" and node.text in self.definitions:
            return self._definition_inside(node, depth) or node
        if node.kind == "index" or node.calls("linear") or self._is_state_at(node):
            return self._outside(node)
        kept = 1 if node.kind == "assign" else 0  # the keyword of an argument
        children = (*node.children[:kept], *(self._inside(child, depth + 1) for child in node.children[kept:]))
        return replace(node, children=children, depth=max((child.depth + 1 for child in children), default=0))

    def _definition_inside(self, name: Node, depth: int) -> Node | None:
        """A definition written out, if it holds a state. One that holds itself is left for a later check."""
        if name.text not in self._written_out:
            self._written_out[name.text] = None
            body = self._inside(self.definitions[name.text], depth + 1)
            if self._states_in(body):
                self._written_out[name.text] = Node(WRITTEN_OUT, name.text, name.position, (body,), body.depth)
        return self._written_out[name.text]

    def _initial_value(self, node: Node, names: list[str], waiting: tuple[str, ...]) -> Node:
        """A part of an initial value, with the others of its system written out, as in S(0) = n - I(0)."""
        if node.kind == "name" and self._states_in(self._inside(node, 0)):
            example = f"{names[-1]}({self._start(names[0])})"
            raise self.error(f"An initial value cannot hold {node}, which changes. It may hold {example}.", node)
        if not (self._is_state_at(node) and node.text in names):
            if node.kind == "index" or node.calls("linear") or self._is_state_at(node):
                return self._outside(node)
            return replace(node, children=tuple(self._initial_value(child, names, waiting) for child in node.children))
        if node.text in waiting or not _is_same(node.children[0], self._start(node.text)):
            raise self.error(f"The initial value of {waiting[-1]} cannot hold {node}, which depends on it.", node)
        return self._initial_value(self.initial[node.text].children[1], names, (*waiting, node.text))


def _definition(name: Node, right: Node) -> Node:
    return Node("assign", "", name.position, (name, right))


def _is_same(a: Node, b: Node) -> bool:
    return float(a.text) == float(b.text) if a.kind == b.kind == "number" else str(a) == str(b)


def _connected(uses: dict[str, set[str]]) -> Sequence[list[str]]:
    """The groups of names that are linked by use, in either direction, each in the order of the text."""
    groups = {name: frozenset([name]) for name in uses}
    for name, used in uses.items():
        joined = groups[name].union(*(groups[other] for other in used))
        groups |= dict.fromkeys(joined, joined)
    return [[name for name in uses if name in group] for group in dict.fromkeys(groups.values())]
