"""A weighted sum over rows that holds recursions, with its gradient and Hessian in three passes.

With states s, a term ℓ and a transition f, the forward pass gives the states. The backward pass gives the adjoints
λ = ∂(Σℓ)/∂s and the gradient. The Hessian is then Σ Jᵀ∇²(ℓ + λ·f)J, where J holds the first derivatives of the states
by the parameters, which a last forward pass carries along. No second derivative of a state is needed. This is the
second-order adjoint method of discrete optimal control.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from thetahat.engine.assembly import unguarded
from thetahat.engine.derivatives import Pairs, gradient, hessian
from thetahat.engine.graph import ZERO, Expr, column, gather, substitute, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.ops import equal, times
from thetahat.engine.rows import Rows
from thetahat.engine.scan import bodies_of, has_scans, inputs_of, opened, sensitivities
from thetahat.engine.sweep import Recursion, Sweep
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks

#: An indexed parameter is written out level by level up to this many. Beyond it, the graph's own derivatives are used.
_MOST_LEVELS = 30
_WEIGHT, _STARTS, _ENDS = column("@weight"), column("@starts"), column("@ends")


class _Streams(NamedTuple):
    """The data of a sum: for each leaf, one row of values or one for each data set."""

    values: dict[Expr, Array]
    #: A gap holds NaN, which ordinary products would spread.
    has_gaps: bool


class ScanSum:
    """Σ w·value, with derivatives by the names in `only`, by default all. Every parameter in it is a single number."""

    def __init__(self, value: Expr, recursions: list[Recursion], starts: Expr, only: Collection[str] | None) -> None:
        self._states = [each.state for each in recursions]
        roots = [value, *bodies_of(recursions)]
        parts = [part for part in inputs_of(roots, self._states) if not part.has_parameters]
        stand_ins = {part: column(f"@data {k}") for k, part in enumerate(parts)}
        self._data = {leaf: part for part, leaf in stand_ins.items()} | {_STARTS: starts}
        self._value, *bodies = substitute(roots, stand_ins)
        self._recursions = list(map(Recursion, self._states, bodies[::2], bodies[1::2]))
        self._scalars = unknowns(roots)
        self._variables = [leaf for leaf in self._scalars if only is None or leaf.name in only]
        #: The adjoint of each state at the following row, or 0 at the end of a series.
        self._adjoints = [column(f"{state.name} adjoint") for state in self._states]
        self._streams: WeakKeyDictionary[Rows, _Streams] = WeakKeyDictionary()

    def __call__(
        self, theta: Array, layout: Mapping[str, int], rows: Rows, dataset_index: Index, size: int, order: int
    ) -> tuple[Array, ...]:
        """Up to this order: the sum, its gradient and minus its Hessian, by the first `size` columns of theta."""
        streams = self._streams.get(rows) or self._streams.setdefault(rows, self._read(rows))
        places = {leaf: layout[leaf.name] + (int(leaf.args[0].number) if leaf.args else 0) for leaf in self._scalars}
        count = len(self._variables)
        found = np.empty((len(theta), (1, 1 + count, 1 + count + len(self._pairs))[order]))
        with np.errstate(all="ignore"):
            for some in chunks(len(theta), rows.size * (1 + 2 * len(self._states) * bool(order))):
                given = {leaf: x if len(x) == 1 else x[dataset_index[some]] for leaf, x in streams.values.items()}
                given |= {leaf: theta[some, at, None] for leaf, at in places.items()}
                found[some] = self._passes(given, len(theta[some]), rows.size, order, not streams.has_gaps)
        if order == 0:
            return (found[:, 0],)
        at = np.array([places[leaf] for leaf in self._variables], dtype=np.intp)
        score = np.zeros((len(theta), size))
        score[:, at] = found[:, 1 : 1 + count]
        if order == 1:
            return found[:, 0], score
        first, second = at[np.array(self._pairs, dtype=np.intp).reshape(-1, 2).T]
        information = np.zeros((len(theta), size, size))
        information[:, first, second] = information[:, second, first] = -found[:, 1 + count :]
        return found[:, 0], score, information

    def _read(self, rows: Rows) -> _Streams:
        values = {leaf: data_values(part, rows) for leaf, part in self._data.items()}
        values[_WEIGHT] = np.ones(rows.size) if rows.weights is None else rows.weights
        values[_ENDS] = np.roll(values[_STARTS], -1, axis=-1)
        arrays = {leaf: np.ascontiguousarray(np.atleast_2d(x), dtype=float) for leaf, x in values.items()}
        return _Streams(arrays, any(np.isnan(x).any() for x in arrays.values()))

    def _passes(self, given: dict[Expr, Any], problems: int, size: int, order: int, plain: bool) -> Array:
        """Each problem's sum, gradient and distinct second derivatives, side by side."""
        terms, *states = (self._forward if order else self._value_alone)(given, problems, size)[0]
        value = terms.sum(axis=1, keepdims=True)  # pairwise, so that rounding does not grow with the rows
        if order == 0:
            return value
        given |= zip(self._states, states, strict=True)
        found = self._derivatives(given, problems, size, order, plain)
        again = np.flatnonzero(np.isnan(found).any(axis=1) & np.isfinite(value[:, 0]))
        if plain and len(again):
            some = {leaf: x if len(x) == 1 else x[again] for leaf, x in given.items()}
            found[again] = self._derivatives(some, len(again), size, order, False)
        return np.hstack([value, found])

    def _derivatives(self, given: Mapping[Expr, Any], problems: int, size: int, order: int, plain: bool) -> Array:
        adjoints, slopes = self._backward(given, problems, size, plain)
        if order == 1:
            return slopes
        given = {**given, **dict(zip(self._adjoints, adjoints, strict=True))}
        return np.hstack([slopes, self._second_forward(given, problems, size, plain)[1]])

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations_with_replacement(range(len(self._variables)), 2))

    @cached_property
    def _value_alone(self) -> Sweep:
        stored = [times(_WEIGHT, self._value)]
        return Sweep(self._recursions, _STARTS, self._scalars, [*self._data, _WEIGHT], stored)

    @cached_property
    def _forward(self) -> Sweep:
        stored = [times(_WEIGHT, self._value), *self._states]
        return Sweep(self._recursions, _STARTS, self._scalars, [*self._data, _WEIGHT], stored)

    @cached_property
    def _hamiltonian(self) -> Expr:
        """ℓ + λ·f: all that one row adds, directly and through the rows after it."""
        carried = (times(adjoint, each.next) for adjoint, each in zip(self._adjoints, self._recursions, strict=True))
        return sum(carried, times(_WEIGHT, unguarded(self._value)))

    @cached_property
    def _own_adjoints(self) -> list[Expr]:
        """The adjoint of each state at the row itself."""
        return gradient(self._hamiltonian, [*self._states, *self._variables])[: len(self._states)]

    def _at_starts(self, of_firsts: list[Expr]) -> Expr:
        """What a derivative of each state's first value adds to that of the sum."""
        return sum(map(times, self._own_adjoints, of_firsts), ZERO)

    @cached_property
    def _backward(self) -> Sweep:
        slopes = gradient(self._hamiltonian, [*self._states, *self._variables])[len(self._states) :]
        of_firsts = [gradient(each.first, self._variables) for each in self._recursions]
        rare = [self._at_starts([own[i] for own in of_firsts]) for i in range(len(slopes))]
        recursions = [Recursion(leaf, ZERO, own) for leaf, own in zip(self._adjoints, self._own_adjoints, strict=True)]
        streams = [*self._data, _WEIGHT, _ENDS, *self._states]
        return Sweep(recursions, _ENDS, self._scalars, streams, self._adjoints, slopes, rare, _STARTS, backward=True)

    @cached_property
    def _second_forward(self) -> Sweep:
        tangents = sensitivities(self._recursions, self._variables)
        count = len(self._states)
        bends = hessian(self._hamiltonian, [*self._states, *self._variables])[1]

        def tangent(k: int, i: int) -> Expr:
            return tangents[k, i].state if (k, i) in tangents else ZERO

        def half(k: int, i: int) -> Expr:
            """An entry of M, for which the terms that hold a tangent are JᵀM + MᵀJ."""
            through_states = sum((times(_entry(bends, k, j), tangent(j, i)) for j in range(count)), ZERO)
            return _entry(bends, k, count + i) + 0.5 * through_states

        halves = {(k, i): half(k, i) for k in range(count) for i in range(len(self._variables))}
        summed = []
        for i, j in self._pairs:
            total = _entry(bends, count + i, count + j)
            for k in range(count):
                total += times(tangent(k, i), halves[k, j])
                total += times(tangent(k, j), halves[k, i])
            summed.append(total)
        of_firsts = [hessian(each.first, self._variables)[1] for each in self._recursions]
        rare = [self._at_starts([_entry(own, i, j) for own in of_firsts]) for i, j in self._pairs]
        streams = [*self._data, _WEIGHT, *self._states, *self._adjoints]
        return Sweep(list(tangents.values()), _STARTS, self._scalars, streams, (), summed, rare, _STARTS)


def _entry(pairs: Pairs, i: int, j: int) -> Expr:
    return pairs.get((min(i, j), max(i, j)), ZERO)


@lru_cache(maxsize=512)
def holds_recursions(value: Expr) -> bool:
    """`has_scans`, remembered."""
    return has_scans([value])


@lru_cache(maxsize=128)
def scan_sum(value: Expr, sizes: tuple[tuple[str, int], ...]) -> ScanSum | None:
    """The sum of an expression with recursions, differentiated by the parameters of these names and sizes.

    None if it has too many levels, or holds a function that reads across the rows.
    """
    (root,), recursions, starts = opened([value])
    roots, size_of = [root, *bodies_of(recursions)], dict(sizes)
    indexed = [leaf for leaf in unknowns(roots) if leaf.by_row]
    if needs_all_rows(roots) or any(size_of[leaf.name] > _MOST_LEVELS for leaf in indexed):
        return None
    sums = {
        leaf: sum((equal(leaf.args[0], at) * gather(leaf.name, at) for at in range(size_of[leaf.name])), ZERO)
        for leaf in indexed
    }
    root, *bodies = substitute(roots, sums)
    states = (each.state for each in recursions)
    return ScanSum(root, list(map(Recursion, states, bodies[::2], bodies[1::2])), starts, size_of)
