"""Recursions along the rows as nodes of the graph, differentiable to any order.

A node's arguments are the largest parts of the recursions that are data alone or parameters alone, so substitution
and the chain rule treat it like any other. Its derivatives are further states of a larger system: the sensitivities.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, GATHER, ZERO, Expr, Primitive, column, substitute, walk
from thetahat.engine.implicit import blank, dependents
from thetahat.engine.ops import times
from thetahat.engine.sweep import Recursion, Sweep
from thetahat.numerics.arrays import Array


def new_state() -> Expr:
    """A leaf for a state. It varies by row, as a column does."""
    return column(f"@state {uuid4().hex}")


def scan(recursions: Sequence[Recursion], starts: Expr) -> dict[Expr, Expr]:
    """Each state's leaf -> a node of its values along the rows. `starts` is 1 on the first row of each series.

    An element of a parameter vector that a column chooses must be the same all along a series.
    """
    inner = opened(bodies_of(recursions))
    own = [Recursion(each.state, *inner.roots[2 * k : 2 * k + 2]) for k, each in enumerate(recursions)]
    every = [*own, *inner.recursions]
    states = {each.state: _state(k) for k, each in enumerate(every)}
    args = [starts, *inputs_of(bodies_of(every), states)]
    blanks = {arg: blank(i) for i, arg in enumerate(args) if arg.op is not CONSTANT}
    bodies = substitute(bodies_of(every), states | blanks)
    varying = tuple(i for i, arg in enumerate(args) if arg.has_parameters)
    system = _System(tuple(bodies[::2]), tuple(bodies[1::2]), len(args), varying)
    return {each.state: _primitive(system, k)(*args) for k, each in enumerate(own)}


def inputs_of(roots: Sequence[Expr], states: Iterable[Expr]) -> list[Expr]:
    """The largest parts of the roots that are data alone, parameters alone, or an element of a parameter vector."""
    leaves = dict.fromkeys(states)
    bound = dependents(roots, leaves)

    def is_input(node: Expr) -> bool:
        return node not in bound and (node.op is GATHER or not (node.by_row and node.has_parameters))

    stops = {node for node in walk(roots) if is_input(node)}
    return [node for node in walk(roots, stop=stops) if node in stops and node.op is not CONSTANT]


class Opened(NamedTuple):
    """Expressions with a leaf in place of each scan, and the recursions of those leaves."""

    roots: list[Expr]
    recursions: list[Recursion]
    starts: Expr

    @property
    def everything(self) -> list[Expr]:
        """The roots, and the recursions' first and next values."""
        return [*self.roots, *bodies_of(self.recursions)]


def has_scans(roots: Iterable[Expr]) -> bool:
    """Whether the roots hold a recursion."""
    return any(isinstance(node.op.function, _StateValues) for node in walk(roots))


def opened(roots: Sequence[Expr]) -> Opened:
    """The inverse of `scan`. The same roots always get the same leaves."""
    return _opened(tuple(roots))


@lru_cache(maxsize=256)
def _opened(roots: tuple[Expr, ...]) -> Opened:
    leaves: dict[Expr, Expr] = {}
    instances: dict[tuple[_System, tuple[Expr, ...]], list[Recursion]] = {}
    starts = ZERO
    for node in walk(roots):
        values = node.op.function
        if not isinstance(values, _StateValues):
            continue
        system, starts = values.system, node.args[0]
        if (system, node.args) not in instances:
            states = [column(f"@state {len(instances)}.{k}") for k in range(len(system.firsts))]
            filling = {blank(i): arg for i, arg in enumerate(substitute(node.args, leaves))}
            filling |= {_state(k): state for k, state in enumerate(states)}
            firsts, nexts = substitute(system.firsts, filling), substitute(system.nexts, filling)
            instances[system, node.args] = list(map(Recursion, states, firsts, nexts))
        leaves[node] = instances[system, node.args][values.position].state
    plain_roots = substitute(roots, leaves)
    every = [recursion for recursions in instances.values() for recursion in recursions]
    return Opened(plain_roots, needed_by(plain_roots, every), starts)


def needed_by(roots: Sequence[Expr], recursions: Sequence[Recursion]) -> list[Recursion]:
    """The recursions on whose states the roots depend, directly or through others."""
    nexts = {recursion.state: recursion.next for recursion in recursions}
    needed: set[Expr] = set()
    while new := (nexts.keys() & walk(roots)) - needed:
        needed |= new
        roots = [nexts[state] for state in new]
    return [recursion for recursion in recursions if recursion.state in needed]


def sensitivities(recursions: Sequence[Recursion], variables: Sequence[Expr]) -> dict[tuple[int, int], Recursion]:
    """(state, variable), by position -> the recursion of that derivative, unless it is always 0."""
    states = [recursion.state for recursion in recursions]
    firsts = [gradient(recursion.first, variables) for recursion in recursions]
    nexts = [gradient(recursion.next, [*variables, *states]) for recursion in recursions]
    couplings = [slopes[len(variables) :] for slopes in nexts]
    found = {}
    for i in range(len(variables)):
        live = {k for k in range(len(states)) if firsts[k][i] is not ZERO or nexts[k][i] is not ZERO}
        while new := {k for k, row in enumerate(couplings) if any(row[j] is not ZERO for j in live)} - live:
            live |= new
        leaves = {k: column(f"{states[k].name}/{i} of {len(states)}") for k in sorted(live)}
        for k, leaf in leaves.items():
            carried = sum((times(couplings[k][j], other) for j, other in leaves.items()), nexts[k][i])
            found[k, i] = Recursion(leaf, firsts[k][i], carried)
    return found


def bodies_of(recursions: Iterable[Recursion]) -> list[Expr]:
    """The first and the next value of each recursion in turn."""
    return [body for recursion in recursions for body in (recursion.first, recursion.next)]


def _state(position: int) -> Expr:
    return column(f"@state {position}")


@dataclass(frozen=True)
class _System:
    """Recursions over numbered states and blanks. Blank 0 marks the starts, and the `varying` ones hold parameters."""

    firsts: tuple[Expr, ...]
    nexts: tuple[Expr, ...]
    arity: int
    varying: tuple[int, ...]

    @property
    def recursions(self) -> list[Recursion]:
        return list(map(Recursion, map(_state, range(len(self.firsts))), self.firsts, self.nexts))


@lru_cache(maxsize=256)
def _with_sensitivities(system: _System) -> tuple[_System, dict[tuple[int, int], int]]:
    """The system with its states' derivatives as further states, and (state, argument) -> the position of each."""
    found = sensitivities(system.recursions, [blank(i) for i in system.varying])
    every = [*system.recursions, *found.values()]
    bodies = substitute(bodies_of(every), {each.state: _state(k) for k, each in enumerate(every)})
    places = {(k, system.varying[i]): len(system.firsts) + at for at, (k, i) in enumerate(found)}
    return _System(tuple(bodies[::2]), tuple(bodies[1::2]), system.arity, system.varying), places


@lru_cache(maxsize=4096)
def _primitive(system: _System, position: int) -> Primitive:
    def partials(out: Expr, *args: Expr) -> list[Expr]:
        larger, places = _with_sensitivities(system)
        keys = ((position, i) for i in range(len(args)))
        return [_primitive(larger, places[key])(*args) if key in places else ZERO for key in keys]

    values = _StateValues(system, position, _runner(system))
    return Primitive("scan", values, partials, rowwise=False, origin=(_primitive, (system, position)))


class _Runner:
    """Evaluates a system. One pass serves all its states, which the interpreter asks for one after another."""

    def __init__(self, system: _System) -> None:
        self._system = system
        self._sweeps: dict[tuple[bool, ...], Sweep] = {}
        self._last: tuple[Sequence[Any], Array] | None = None

    def __call__(self, args: Sequence[Any]) -> Array:
        last = self._last
        if last is None or not all(map(operator.is_, args, last[0])):
            last = self._last = args, self._run(args)
        return last[1]

    def _run(self, args: Sequence[Any]) -> Array:
        shape = np.broadcast_shapes((1,), *map(np.shape, args))
        arrays = [np.atleast_1d(arg) for arg in args]
        by_row = tuple(x.shape[-1] > 1 for x in arrays)
        if by_row not in self._sweeps:
            recursions = self._system.recursions
            scalars = [blank(i) for i, varies in enumerate(by_row) if not varies]
            streams = [blank(i) for i, varies in enumerate(by_row) if varies]
            self._sweeps[by_row] = Sweep(recursions, blank(0), scalars, streams, [each.state for each in recursions])
        if len(shape) > 2:
            arrays = [np.broadcast_to(x, (*shape[:-1], x.shape[-1])).reshape(-1, x.shape[-1]) for x in arrays]
        given = {blank(i): x for i, x in enumerate(arrays)}
        stored = self._sweeps[by_row](given, math.prod(shape[:-1]), shape[-1])[0]
        return stored.reshape(len(stored), *shape)


_runner = lru_cache(maxsize=256)(_Runner)


@dataclass(frozen=True)
class _StateValues:
    """The function of a scan's node."""

    system: _System
    position: int
    runner: _Runner

    def __call__(self, *args: Any) -> Array:
        return np.asarray(self.runner(args)[self.position])
