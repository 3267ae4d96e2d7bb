"""A system of differential equations with its initial values, over blanks that a node's arguments fill."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from thetahat.engine import ops
from thetahat.engine.algebra import ARITHMETIC
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, ZERO, Expr, parameter, substitute, walk
from thetahat.engine.implicit import blank, dependents, free_parts

#: The time since the initial time.
ELAPSED = parameter("@elapsed")
_STATE = "@state"

#: The positions of the arguments by which a state is differentiated, in rising order. It is empty for the state itself.
By = tuple[int, ...]
#: A state's position, and what it is differentiated by.
Component = tuple[int, By]


@dataclass(frozen=True, eq=False)
class OdeSystem:
    """dy/d(ELAPSED) = rates, and y = initial at 0. Equal systems are one object: make them with `closed_system`."""

    rates: tuple[Expr, ...]
    initial: tuple[Expr, ...]
    #: The initial time, if the rates use the time. Its size says how finely times can be told apart.
    origin: Expr
    n_arguments: int
    #: The arguments that hold parameters. One solve gives the derivatives by all of them.
    estimated: By

    def __reduce__(self) -> tuple[Callable[..., OdeSystem], tuple[Any, ...]]:
        return _shared, (self.rates, self.initial, self.origin, self.n_arguments, self.estimated)

    @property
    def states(self) -> list[Expr]:
        """The leaves that stand for the states in `rates`."""
        return [leaf_of((state, ())) for state in range(len(self.rates))]

    @property
    def blanks(self) -> list[Expr]:
        """The leaves that stand for the arguments."""
        return [blank(position) for position in range(self.n_arguments)]

    @cached_property
    def _reach(self) -> list[set[int]]:
        """For each state, the arguments that it depends on, directly or through other states."""
        under = [set(walk(pair)) for pair in zip(self.rates, self.initial, strict=True)]
        for middle, leaf in enumerate(self.states):  # Warshall's transitive closure
            for nodes in under:
                if leaf in nodes:
                    nodes |= under[middle]
        return [{position for position, leaf in enumerate(self.blanks) if leaf in nodes} for nodes in under]

    def has(self, component: Component) -> bool:
        """Whether a component may be other than 0."""
        state, by = component
        return self._reach[state].issuperset(by)

    def sensitivity(self, expr: Expr, argument: int) -> Expr:
        """The derivative of an expression by an argument at a fixed time, where the components move with it."""
        leaves = components_in(expr)
        slopes = gradient(expr, [*leaves, *self.blanks])
        total = slopes[len(leaves) + argument]
        for component, slope in zip(leaves.values(), slopes, strict=False):
            further = differentiated(component, argument)
            if self.has(further):
                total += ops.times(slope, leaf_of(further))
        return total

    def rate(self, component: Component) -> Expr:
        """The right side of a component's own equation: for a derivative, its forward sensitivity equation."""
        return self.differentiate(self.rates[component[0]], component[1])

    def start(self, component: Component) -> Expr:
        """A component's initial value."""
        return self.differentiate(self.initial[component[0]], component[1])

    def differentiate(self, expr: Expr, by: By) -> Expr:
        """`sensitivity`, by each of these arguments in turn."""
        for argument in by:
            expr = self.sensitivity(expr, argument)
        return expr


def leaf_of(component: Component) -> Expr:
    """The leaf that stands for a component. Its name holds the component's numbers."""
    state, by = component
    return parameter(" ".join(map(str, (_STATE, state, *by))))


def components_in(expr: Expr) -> dict[Expr, Component]:
    """The leaves under an expression that stand for components."""
    found = {}
    for node in walk([expr]):
        if node.name.startswith(_STATE):
            state, *by = map(int, node.name.split()[1:])
            found[node] = state, tuple(by)
    return found


def differentiated(component: Component, argument: int) -> Component:
    """A component's derivative by one more argument."""
    state, by = component
    return state, tuple(sorted((*by, argument)))


def closed_system(
    rates: Sequence[Expr], initial: Sequence[Expr], states: Sequence[Expr], time: Expr, start: Expr
) -> tuple[OdeSystem, list[Expr]]:
    """The system d(states)/d(time) = rates with these initial values at `start`, and the arguments of its blanks."""
    leaves = [leaf_of((state, ())) for state in range(len(states))]
    origin = start if dependents(rates, [time]) else ZERO
    rates = substitute(rates, {**dict(zip(states, leaves, strict=True)), time: start + ELAPSED})
    roots = [*rates, *initial, origin]
    arguments = _fewest(free_parts(roots, [ELAPSED, *leaves]))
    *bodies, origin = substitute(roots, {part: blank(position) for position, part in enumerate(arguments)})
    estimated = tuple(position for position, part in enumerate(arguments) if part.has_parameters)
    system = _shared(tuple(bodies[: len(rates)]), tuple(bodies[len(rates) :]), origin, len(arguments), estimated)
    return system, arguments


@lru_cache(maxsize=256)
def _shared(
    rates: tuple[Expr, ...], initial: tuple[Expr, ...], origin: Expr, n_arguments: int, estimated: By
) -> OdeSystem:
    return OdeSystem(rates, initial, origin, n_arguments, estimated)


def _fewest(parts: Sequence[Expr]) -> list[Expr]:
    """The parts without their signs, less those that are arithmetic on others, as -(a + b) is beside a and b.

    Each argument costs a set of sensitivity equations.
    """
    kept = dict.fromkeys(part.args[0] if part.op is ops.negative else part for part in parts)
    for part in list(kept):
        others = kept.keys() - {part}
        steps = [node for node in walk([part], stop=others) if node not in others]
        if all(node.op is CONSTANT or node.op in ARITHMETIC for node in steps):
            del kept[part]
    return list(kept)
