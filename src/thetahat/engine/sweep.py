"""One pass along the rows that carries some states from each row to the next, compiled or on NumPy."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.engine.graph import ZERO, Expr, walk
from thetahat.engine.implicit import compute, free_parts
from thetahat.engine.program import can_compile
from thetahat.numerics.arrays import Array

if TYPE_CHECKING:
    from thetahat.engine.kernel.sequential import SequentialKernel


@dataclass(frozen=True)
class Recursion:
    """A quantity that each row hands on to the next."""

    #: A leaf of its own, which stands for the state's value at a row.
    state: Expr
    #: Its value at the first row of each series. It may use parameters and that row's columns, but no state.
    first: Expr
    #: Its value at the following row, from this row's states, columns and parameters.
    next: Expr


@dataclass(frozen=True, eq=False)
class Sweep:
    """Runs recursions along the rows for a batch of problems, and stores or sums expressions of their states.

    Every leaf is a state, or lies under one of the `scalars` (one value a problem) or `streams` (one value a row).
    """

    recursions: Sequence[Recursion]
    #: Not 0 on the rows at which the states take their first values. They also do at the first row that is visited.
    restarts: Expr
    scalars: Sequence[Expr]
    streams: Sequence[Expr]
    stored: Sequence[Expr] = ()
    summed: Sequence[Expr] = ()
    #: Added to the sums, term by term, on the few rows where `rarely` is not 0. Other rows do not pay for them.
    rare: Sequence[Expr] = ()
    rarely: Expr = ZERO
    backward: bool = False

    def __call__(self, given: Mapping[Expr, Any], problems: int, size: int, plain: bool = False) -> tuple[Array, Array]:
        """The stored values (expressions, problems, rows) and the sums (problems, expressions).

        `given` holds each scalar and stream, as an array that broadcasts to (problems, rows). A stream may also have
        one row of values for every k problems. With `plain`, `times` may be an ordinary product, which is quicker, and
        gives NaN where the two differ.
        """
        if problems and size and self._kernel is not None:
            return self._kernel.run(given, problems, size, plain)
        shared = (leaf for leaf in self.streams if 1 < len(np.atleast_2d(given[leaf])) < problems)
        given = {**given, **{leaf: given[leaf].repeat(problems // len(given[leaf]), axis=0) for leaf in shared}}
        states = self._states(given, problems, size)
        values = compute([*self.stored, *self.summed, *self.rare, self.rarely], {**given, **states})
        *terms, rarely = (np.broadcast_to(value, (problems, size)) for value in values)
        stored = np.array(terms[: len(self.stored)]).reshape(len(self.stored), problems, size)
        sums = np.zeros((problems, len(self.summed)))
        with np.errstate(all="ignore"):
            for k, term in enumerate(terms[len(self.stored) :]):
                is_rare = k >= len(self.summed)
                sums[:, k % len(self.summed)] += (np.where(rarely, term, 0.0) if is_rare else term).sum(axis=1)
        return stored, sums

    @property
    def states(self) -> list[Expr]:
        """The states' leaves."""
        return [recursion.state for recursion in self.recursions]

    @property
    def roots(self) -> list[Expr]:
        """Everything that it computes."""
        bodies = [body for recursion in self.recursions for body in (recursion.first, recursion.next)]
        return [*bodies, self.restarts, *self.stored, *self.summed, *self.rare, self.rarely]

    def nodes(self, stop: Collection[Expr] = ()) -> list[Expr]:
        """The nodes that it computes, arguments first."""
        leaves = {*self.states, *self.scalars, *self.streams, *stop}
        return [node for node in walk(self.roots, stop=leaves) if node not in leaves]

    @cached_property
    def _kernel(self) -> SequentialKernel | None:
        if not can_compile():
            return None
        from thetahat.engine.kernel.sequential import compiled

        return compiled(self)

    @cached_property
    def _states_alone(self) -> Sweep:
        return Sweep(self.recursions, self.restarts, self.scalars, self.streams, self.states, backward=self.backward)

    def _states(self, given: Mapping[Expr, Any], problems: int, size: int) -> dict[Expr, Array]:
        """Each state's values. The recursions may have a compiled form though what is made of them has none."""
        kernel = self._states_alone._kernel if problems and size else None
        values = self._stepped(given, problems, size) if kernel is None else kernel.run(given, problems, size, False)[0]
        return dict(zip(self.states, values, strict=True))

    def _stepped(self, given: Mapping[Expr, Any], problems: int, size: int) -> Array:
        """The states on NumPy, row by row. All that is free of them is computed beforehand, for all rows at once."""
        nexts = [recursion.next for recursion in self.recursions]
        parts = free_parts(nexts, self.states)
        roots = [self.restarts, *(recursion.first for recursion in self.recursions), *parts]
        restarts, *by_row = (np.broadcast_to(value, (problems, size)).T for value in compute(roots, given))
        firsts, inputs = by_row[: len(nexts)], by_row[len(nexts) :]
        values = np.empty((len(nexts), size, problems))
        current: list[Any] = []
        for row in reversed(range(size)) if self.backward else range(size):
            if not current:
                current = [first[row] for first in firsts]
            elif restarts[row].any():
                current = [np.where(restarts[row], first[row], x) for first, x in zip(firsts, current, strict=True)]
            for k, value in enumerate(current):
                values[k, row] = value
            known = dict(zip([*self.states, *parts], [*current, *(x[row] for x in inputs)], strict=True))
            current = compute(nexts, known)
        return values.swapaxes(1, 2)
