"""The value of a state at a time, as a node of the graph that is differentiable to any order.

The node's arguments are the time since the initial time, and the largest parts of the equations that are free of the
states and the time. So substitution, hoisting and the chain rule treat it like any other. Its function solves once for
each distinct combination of those parts, and the nodes of all the states share the solve.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from operator import is_
from typing import Any

import numpy as np

from thetahat.engine.graph import ZERO, Expr, Primitive, substitute, walk
from thetahat.engine.implicit import distinct_columns
from thetahat.engine.ode.augmented import AugmentedSystem, augmented
from thetahat.engine.ode.corners import corner_terms
from thetahat.engine.ode.solver import SolverLimits, solve
from thetahat.engine.ode.system import ELAPSED, Component, OdeSystem, closed_system, components_in, differentiated
from thetahat.numerics.arrays import Array
from thetahat.numerics.chunks import chunks

#: For results, and for the candidates of a search, most of which are wild.
PRECISE = SolverLimits(tolerance=1e-10, sensitivity_tolerance=1e-8, most_steps=50_000, most_switches=5_000)
ROUGH = SolverLimits(tolerance=1e-6, sensitivity_tolerance=1e-3, most_steps=600, most_switches=200)
_LIMITS = ContextVar("solver_limits", default=PRECISE)
#: How many calls, and how many numbers in all, are kept for the derivatives that follow a value.
_MOST_CALLS, _MOST_KEPT = 48, 1 << 22


@contextmanager
def solver_limits(limits: SolverLimits) -> Iterator[None]:
    """Within this, differential equations are solved to these limits."""
    token = _LIMITS.set(limits)
    try:
        yield
    finally:
        _LIMITS.reset(token)


def solution(
    rates: Sequence[Expr], initial: Sequence[Expr], states: Sequence[Expr], time: Expr, start: Expr
) -> list[Expr]:
    """The states at `time`, if d(states)/d(time) = rates and they have the initial values at `start`.

    `states` are the leaves that stand for them in the rates. A value is NaN where the solution cannot be continued.
    """
    system, arguments = closed_system(rates, initial, states, time, start)
    return list(map(Solved(system, time - start, tuple(arguments)).value, range(len(states))))


@dataclass(frozen=True)
class Solved:
    """A system with its arguments in place: what the nodes of its states have in common."""

    system: OdeSystem
    elapsed: Expr
    arguments: tuple[Expr, ...]

    def node(self, component: Component) -> Expr:
        """A state, or one of its derivatives by the arguments."""
        return _primitive(self.system, component)(self.elapsed, *self.arguments) if self.system.has(component) else ZERO

    @property
    def states(self) -> list[Expr]:
        """The node of each state."""
        return [self.node((state, ())) for state in range(len(self.system.rates))]

    def value(self, state: int) -> Expr:
        """A state as a model holds it: its node, and terms of 0 that mark its corners."""
        return self.node((state, ())) + corner_terms(self.system, state, self.fill)

    def fill(self, body: Expr) -> Expr:
        """One of the system's expressions, such as a rate, along the solution."""
        given = {leaf: self.node(component) for leaf, component in components_in(body).items()}
        given.update(zip(self.system.blanks, self.arguments, strict=True))
        return substitute([body], given | {ELAPSED: self.elapsed})[0]


def solved_in(roots: Iterable[Expr]) -> list[Solved]:
    """The systems whose states are under the roots, inner ones first."""
    nodes = ((node.op.function, node.args) for node in walk(roots))
    found = (Solved(each.system, args[0], args[1:]) for each, args in nodes if isinstance(each, _ComponentFunction))
    return list(dict.fromkeys(found))


@lru_cache(maxsize=16_384)
def _primitive(system: OdeSystem, component: Component) -> Primitive:
    def partials(out: Expr, elapsed: Expr, *arguments: Expr) -> list[Expr]:
        solved = Solved(system, elapsed, arguments)
        further = (solved.node(differentiated(component, argument)) for argument in range(len(arguments)))
        return [solved.fill(system.rate(component)), *further]

    def at_start(elapsed: Expr, *arguments: Expr) -> Expr | None:
        return Solved(system, elapsed, arguments).fill(system.start(component)) if elapsed is ZERO else None

    function = _ComponentFunction(system, component)
    return Primitive("state", function, partials, at_start, costly=True, origin=(_primitive, (system, component)))


class _ComponentFunction:
    """Each order has a solve of its own, so a state's value does not depend on which derivatives are asked for."""

    def __init__(self, system: OdeSystem, component: Component) -> None:
        self.system, self._component = system, component
        by = component[1]
        self._wanted = tuple(sorted({*system.estimated, *by})) if by else ()

    def __call__(self, *args: Any) -> Array:
        system = augmented(self.system, self._wanted, len(self._component[1]))
        values: Array = _RECENT.request(args).values(system)[system.position[self._component]]
        return values


class _Request:
    """The arguments of one call, sorted into trajectories and the distinct times of each."""

    def __init__(self, elapsed: Array, *arguments: Array) -> None:
        self._shape = np.broadcast_shapes(elapsed.shape, *(argument.shape for argument in arguments))
        table = np.empty((len(arguments) + 2, *self._shape))
        for at, values in enumerate([*arguments, np.where(elapsed < 0, -1.0, 1.0), np.abs(elapsed)]):
            table[at] = values
        table = table.reshape(len(table), -1)
        self._undefined = np.isnan(table).any(axis=0) | np.isinf(table[-1])
        table[:, self._undefined] = 0.0

        # Rows of one trajectory are usually neighbours, so only the first of each run is sorted.
        begins_run = np.ones(table.shape[1], dtype=bool)
        begins_run[1:] = (table[:-1, 1:] != table[:-1, :-1]).any(axis=0)
        self._arguments, owner_of_run = distinct_columns(table[:-1, begins_run])
        owners = owner_of_run[np.cumsum(begins_run) - 1]
        (owners, self._times), self._place = distinct_columns(np.array([owners, table[-1]]))
        self._owners = owners.astype(np.intp)
        #: Where each trajectory's times begin, and each time's position among them.
        self._firsts = np.searchsorted(self._owners, np.arange(self._arguments.shape[1] + 1))
        self._ranks = np.arange(len(self._owners)) - self._firsts[self._owners]
        self._solved: dict[tuple[AugmentedSystem, SolverLimits], Array] = {}
        #: About how many numbers it holds.
        self.size = 2 * table.size

    def values(self, system: AugmentedSystem) -> Array:
        """Shape (components, *the call's shape), read-only."""
        key = system, _LIMITS.get()
        if key not in self._solved:
            found = self._solve(*key).take(self._place, axis=1)
            found[:, self._undefined] = np.nan
            found.flags.writeable = False
            self._solved[key] = found.reshape(len(found), *self._shape)
            self.size += found.size
        return self._solved[key]

    def _solve(self, system: AugmentedSystem, limits: SolverLimits) -> Array:
        found = np.empty((len(system.components), len(self._times)))
        for some in chunks(self._arguments.shape[1], len(found) * (self._ranks.max(initial=0) + 1)):
            own = slice(self._firsts[some.start], self._firsts[some.stop])
            ranks, owners = self._ranks[own], self._owners[own] - some.start
            stops = np.zeros((ranks.max() + 1, some.stop - some.start))
            stops[ranks, owners] = self._times[own]
            outputs = solve(system, self._arguments[:, some], np.maximum.accumulate(stops), limits)
            found[:, own] = outputs[ranks, :, owners].T
        return found


class _RecentRequests(threading.local):
    """The nodes of one evaluation get the very same arrays, and a later evaluation may get equal ones."""

    def __init__(self) -> None:
        self._last: tuple[Sequence[Any], _Request] | None = None
        self._by_content: dict[tuple[object, ...], _Request] = {}

    def request(self, args: Sequence[Any]) -> _Request:
        if self._last and len(args) == len(self._last[0]) and all(map(is_, args, self._last[0])):
            return self._last[1]
        arrays = [np.asarray(arg, dtype=float) for arg in args]
        key = tuple((array.shape, array.tobytes()) for array in arrays)
        kept = self._by_content
        if key not in kept:
            while len(kept) >= _MOST_CALLS or sum(request.size for request in kept.values()) > _MOST_KEPT:
                del kept[next(iter(kept))]
            kept[key] = _Request(*arrays)
        self._last = args, kept[key]
        return kept[key]


_RECENT = _RecentRequests()
