"""The meaning of the nodes that `equations.py` makes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from thetahat.engine.graph import Expr, column, column_names, walk
from thetahat.engine.implicit import dependents, free_parts
from thetahat.engine.ode.states import solution, solved_in
from thetahat.errors import ModelError
from thetahat.language.equations import SIBLING, STATE, STATE_AT, SYSTEM
from thetahat.language.syntax import Node


def is_state(name: str, definitions: Mapping[str, Node]) -> bool:
    """Whether a name has a differential equation."""
    return name in definitions and definitions[name].children[1].kind in (SYSTEM, SIBLING)


def _stand_in(state: str) -> Expr:
    """A state inside its equations. It is a column, so that a user's function takes it for one that varies."""
    return column(f"#state {state}")


@dataclass(frozen=True)
class StateReader:
    """Reads states, with an expression reader's own methods."""

    definitions: Mapping[str, Node]
    expr: Callable[[Node], Expr]
    defined: Callable[[str], Expr]
    error: Callable[[str, Node], ModelError]

    def meaning(self, node: Node) -> Expr:
        """The graph of a node of one of the kinds in `equations`, or of a call of a state."""
        if node.kind == STATE:
            return _stand_in(node.text)
        if node.kind == SYSTEM:
            return self._solution(node)
        if node.kind == SIBLING:
            return self._state(node.text, None)
        if node.kind == "call" and len(node.children) != 1:
            raise self.error(f"{node.text} is a state, which takes one time, as in {node.text}(10).", node)
        if node.kind in (STATE_AT, "call"):
            return self._state(node.text, self.expr(node.children[-1]))
        return self.expr(node.children[0])

    def _state(self, name: str, time: Expr | None) -> Expr:
        """A state at a given time, or else at the row's."""
        own = self.definitions[name].children[1]
        first = own.children[0].text if own.kind == SIBLING else name
        system = self.definitions[first].children[1]
        solved = solved_in([self.defined(first)])[-1]
        if time is not None:
            solved = replace(solved, elapsed=time - self.expr(system.children[1]))
        return solved.value(system.text.split().index(name))

    def _solution(self, system: Node) -> Expr:
        """The first state of a system."""
        states = list(map(_stand_in, system.text.split()))
        time_node, *nodes = system.children
        time = self.expr(time_node)
        if time.has_parameters or not time.by_row:
            raise self.error(
                f"What follows /d is a column, or is defined by columns alone. {time_node} is not.", system
            )
        parts = [self.expr(node) for node in nodes]
        start, rates, initial = parts[0], parts[1 : 1 + len(states)], parts[1 + len(states) :]
        times = set(column_names([time]))
        for node, part in zip(nodes, parts, strict=True):
            constant_parts = free_parts([part], [time, *states]) if part in rates else [part]
            # Another system's state at the row's time would pass for a constant.
            if not times.isdisjoint(column_names(constant_parts)):
                raise self.error(
                    f"This changes with {time_node.text}, but only a right side may, through {time_node.text} itself "
                    "and the states.",
                    node,
                )
            changing = dependents([part], [time, *states])
            if across_rows := [each.op for each in walk([part]) if each in changing and not each.op.rowwise]:
                raise self.error(
                    f"{across_rows[0].name} needs whole columns, but a right side is computed between the rows. "
                    "Write it with NumPy's ufuncs and np.where, or in the text.",
                    node,
                )
        return solution(rates, initial, states, time, start)[0]
