"""A weighted sum over rows that holds recursions, with its gradient and Hessian in three passes.

With states s, a term ℓ and a transition f, the forward pass gives the states. The backward pass gives the adjoints
λ = ∂(Σℓ)/∂s and the gradient. The Hessian is then Σ Jᵀ∇²(ℓ + λ·f)J, where J holds the first derivatives of the states
by the parameters, which a last forward pass carries along. No second derivative of a state is needed. This is the
second-order adjoint method of discrete optimal control.

That last pass grows with states × parameters². So a large system differentiates its first two passes along one
parameter at a time instead, which takes longer to run and far less time to compile.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from thetahat.engine.assembly import unguarded
from thetahat.engine.derivatives import Pairs, directional, gradient, hessian
from thetahat.engine.graph import ZERO, Expr, column, parameter, substitute, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.ops import times, where
from thetahat.engine.rows import Rows
from thetahat.engine.scan import bodies_of, has_scans, inputs_of, opened, sensitivities
from thetahat.engine.sweep import Recursion, Sweep
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunk_size, chunks, slices

_WEIGHT, _STARTS, _ENDS = column("@weight"), column("@starts"), column("@ends")

#: The most states × parameters whose derivatives one pass carries.
_MOST_CARRIED = 120
#: Directions are taken at least this many at a time, which fills a vector.
_LANES = 4

#: The positions among the variables of an entry of the gradient, or of the Hessian.
_Key = tuple[int, ...]


class _Streams(NamedTuple):
    """The data of a sum: for each leaf, one row of values or one for each data set."""

    values: dict[Expr, Array]
    #: For each indexed parameter's leaf: the level of each row.
    levels: dict[Expr, Index]
    #: A gap holds NaN, which ordinary products would spread.
    has_gaps: bool


class _Pass(NamedTuple):
    """A sweep that gives derivatives. Those by an indexed parameter are stored by row, after any other values."""

    sweep: Sweep
    summed: list[_Key]
    stored: list[_Key]

    def __call__(
        self, given: Mapping[Expr, Any], problems: int, size: int, plain: bool
    ) -> tuple[Array, dict[_Key, Array]]:
        """The other values, and each derivative: shape (problems, 1) or (problems, rows)."""
        values, sums = self.sweep(given, problems, size, plain)
        count = len(values) - len(self.stored)
        others, by_row = values[:count], values[count:]
        return others, dict(zip([*self.summed, *self.stored], [*sums.T[..., None], *by_row], strict=True))


class ScanSum:
    """Σ w·value, with derivatives by the named parameters."""

    def __init__(self, value: Expr, recursions: list[Recursion], starts: Expr, names: Collection[str]) -> None:
        self._states = [each.state for each in recursions]
        roots = [value, *bodies_of(recursions)]
        parts = [part for part in inputs_of(roots, self._states) if not part.has_parameters]
        stand_ins = {part: column(f"@data {k}") for k, part in enumerate(parts)}
        self._data = {leaf: part for part, leaf in stand_ins.items()} | {_STARTS: starts}
        leaves = unknowns(roots)
        self._scalars = [leaf for leaf in leaves if not leaf.by_row]
        #: The stand-in of each indexed parameter, which holds its element on each row -> its leaf.
        self._indexed = {column(f"@element {k}"): leaf for k, leaf in enumerate(leaves) if leaf.by_row}
        self._value, *bodies = substitute(roots, stand_ins | {leaf: own for own, leaf in self._indexed.items()})
        self._recursions = list(map(Recursion, self._states, bodies[::2], bodies[1::2]))
        self._variables = [*(leaf for leaf in self._scalars if leaf.name in names), *self._indexed]
        #: The adjoint of each state at the following row, or 0 at the end of a series.
        self._adjoints = [column(f"{state.name} adjoint") for state in self._states]
        self._inputs = [*self._data, _WEIGHT, *self._indexed]
        self._streams: WeakKeyDictionary[Rows, _Streams] = WeakKeyDictionary()

    def __call__(
        self, theta: Array, layout: Mapping[str, int], rows: Rows, dataset_index: Index, size: int, order: int
    ) -> tuple[Array, ...]:
        """Up to this order: the sum, its gradient and minus its Hessian, by the first `size` columns of theta."""
        streams = self._streams.get(rows) or self._streams.setdefault(rows, self._read(rows))
        found = tuple(np.zeros((len(theta), *[size] * k)) for k in range(order + 1))
        by_row = 1 + 2 * len(self._states) + len(self._indexed) * (1 + order * len(self._variables))
        with np.errstate(all="ignore"):
            for some in chunks(len(theta), rows.size * by_row):
                own, datasets = theta[some], dataset_index[some]
                places: dict[Expr, Any] = {
                    x: layout[x.name] + int(x.args[0].number if x.args else 0) for x in self._scalars
                }
                given = {leaf: own[:, at, None] for leaf, at in places.items()}
                given |= {leaf: x if len(x) == 1 else x[datasets] for leaf, x in streams.values.items()}
                for leaf, levels in streams.levels.items():
                    places[leaf] = layout[self._indexed[leaf].name] + (levels if len(levels) == 1 else levels[datasets])
                    given[leaf] = np.take_along_axis(own, places[leaf], axis=1)
                found[0][some], entries = self._passes(given, len(own), rows.size, order, not streams.has_gaps)
                for key, entry in entries.items():
                    _add_entry(
                        found[len(key)][some], [places[self._variables[i]] for i in key], entry, len(set(key)) > 1
                    )
        return found

    def _read(self, rows: Rows) -> _Streams:
        values = {leaf: data_values(part, rows) for leaf, part in self._data.items()}
        values[_WEIGHT] = np.ones(rows.size) if rows.weights is None else rows.weights
        values[_ENDS] = np.roll(values[_STARTS], -1, axis=-1)
        arrays = {leaf: np.ascontiguousarray(np.atleast_2d(x), dtype=float) for leaf, x in values.items()}
        codes = {own: np.atleast_2d(data_values(leaf.args[0], rows)) for own, leaf in self._indexed.items()}
        levels = {own: np.nan_to_num(x).astype(np.intp) for own, x in codes.items()}
        return _Streams(arrays, levels, any(np.isnan(x).any() for x in arrays.values()))

    def _passes(
        self, given: dict[Expr, Any], problems: int, size: int, order: int, plain: bool
    ) -> tuple[Array, dict[_Key, Array]]:
        """Each problem's sum, and its derivatives."""
        terms, *states = self._forward(given, problems, size)[0]
        value = terms.sum(axis=1)  # pairwise, so that rounding does not grow with the rows
        if order == 0:
            return value, {}
        given |= zip(self._states, states, strict=True)
        entries = self._derivatives(given, problems, size, order, plain)
        if plain and entries and np.isnan(np.hstack(list(entries.values()))[np.isfinite(value)]).any():
            entries = self._derivatives(given, problems, size, order, False)
        return value, entries

    def _derivatives(
        self, given: Mapping[Expr, Any], problems: int, size: int, order: int, plain: bool
    ) -> dict[_Key, Array]:
        adjoints, entries = self._backward(given, problems, size, plain)
        if order == 1:
            return entries
        given = {**given, **dict(zip(self._adjoints, adjoints, strict=True))}
        if self._indexed or len(self._states) * len(self._variables) <= _MOST_CARRIED:
            return entries | self._second_forward(given, problems, size, plain)[1]
        return entries | self._along_each(given, problems, size, plain)

    def _along_each(self, given: Mapping[Expr, Any], problems: int, size: int, plain: bool) -> dict[_Key, Array]:
        """The second derivatives, with each problem and direction as a problem of the sweeps."""
        forward, backward = self._directional
        count = len(self._variables)
        entries: dict[_Key, Array] = {}
        for some in slices(count, max(_LANES, chunk_size(problems * size * len(self._states)))):
            directions = np.eye(count)[some]
            own = {**given, **{leaf: given[leaf].repeat(len(directions), axis=0) for leaf in self._scalars}}
            own |= zip(map(_slope_of, self._variables), np.tile(directions.T, problems)[..., None], strict=True)
            slopes = forward(own, problems * len(directions), size, plain)[0]
            own |= zip(map(_slope_of, self._states), slopes, strict=True)
            sums = backward(own, problems * len(directions), size, plain)[1].reshape(problems, len(directions), -1, 1)
            for (at, (i,)), j in product(enumerate(self._backward.summed), range(some.start, some.stop)):
                if i <= j:
                    entries[i, j] = sums[:, j - some.start, at]
        return entries

    @cached_property
    def _directional(self) -> tuple[Sweep, Sweep]:
        """The derivatives along one direction of the forward pass's states, and of the backward pass's sums."""
        seeds = {leaf: _slope_of(leaf) for leaf in (*self._variables, *self._states, *self._adjoints)}
        scalars = [*self._scalars, *map(_slope_of, self._variables)]

        def carried(recursions: Sequence[Recursion]) -> list[Recursion]:
            bodies = directional(bodies_of(recursions), seeds)
            return list(map(Recursion, (seeds[each.state] for each in recursions), bodies[::2], bodies[1::2]))

        slopes = [seeds[state] for state in self._states]
        forward = Sweep(carried(self._recursions), _STARTS, scalars, [*self._inputs, *self._states], slopes)
        first = self._backward.sweep
        backward = replace(
            first,
            recursions=carried(first.recursions),
            scalars=scalars,
            streams=[*first.streams, *self._adjoints, *slopes],
            stored=(),
            summed=directional(first.summed, seeds),
            rare=directional(first.rare, seeds),
        )
        return forward, backward

    @cached_property
    def _forward(self) -> Sweep:
        stored = [times(_WEIGHT, self._value), *self._states]
        return Sweep(self._recursions, _STARTS, self._scalars, self._inputs, stored)

    def _pass(self, sweep: Sweep, terms: Mapping[_Key, Expr], at_starts: Mapping[_Key, Expr]) -> _Pass:
        """The sweep with these derivatives added to what it gives."""
        keys = [key for key in terms if terms[key] is not ZERO or at_starts[key] is not ZERO]
        stored = [key for key in keys if self._variables[key[-1]] in self._indexed]
        summed = [key for key in keys if key not in stored]
        sweep = replace(
            sweep,
            stored=[*sweep.stored, *(terms[key] + where(_STARTS, at_starts[key], 0) for key in stored)],
            summed=[terms[key] for key in summed],
            rare=[at_starts[key] for key in summed],
            rarely=_STARTS,
        )
        return _Pass(sweep, summed, stored)

    @cached_property
    def _hamiltonian(self) -> Expr:
        """ℓ + λ·f: all that one row adds, directly and through the rows after it."""
        carried = (times(adjoint, each.next) for adjoint, each in zip(self._adjoints, self._recursions, strict=True))
        return sum(carried, times(_WEIGHT, unguarded(self._value)))

    @cached_property
    def _own_adjoints(self) -> list[Expr]:
        """The adjoint of each state at the row itself."""
        return gradient(self._hamiltonian, [*self._states, *self._variables])[: len(self._states)]

    @cached_property
    def _of_firsts(self) -> Expr:
        """Σ λ·first, with the adjoints' leaves standing for those at the row itself."""
        return sum(map(times, self._adjoints, (each.first for each in self._recursions)), ZERO)

    def _at_starts(self, derivatives: Mapping[_Key, Expr]) -> dict[_Key, Expr]:
        """What the derivatives of `_of_firsts` add to those of the sum."""
        own = dict(zip(self._adjoints, self._own_adjoints, strict=True))
        return dict(zip(derivatives, substitute(list(derivatives.values()), own), strict=True))

    @cached_property
    def _backward(self) -> _Pass:
        slopes = gradient(self._hamiltonian, [*self._states, *self._variables])[len(self._states) :]
        terms: dict[_Key, Expr] = {(i,): slope for i, slope in enumerate(slopes)}
        at_starts = self._at_starts(dict(zip(terms, gradient(self._of_firsts, self._variables), strict=True)))
        recursions = [Recursion(leaf, ZERO, own) for leaf, own in zip(self._adjoints, self._own_adjoints, strict=True)]
        streams = [*self._inputs, _ENDS, *self._states]
        return self._pass(
            Sweep(recursions, _ENDS, self._scalars, streams, self._adjoints, backward=True), terms, at_starts
        )

    @cached_property
    def _second_forward(self) -> _Pass:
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
        terms: dict[_Key, Expr] = {}
        for i, j in combinations_with_replacement(range(len(self._variables)), 2):
            terms[i, j] = _entry(bends, count + i, count + j)
            for k in range(count):
                terms[i, j] += times(tangent(k, i), halves[k, j])
                terms[i, j] += times(tangent(k, j), halves[k, i])
        of_firsts = hessian(self._of_firsts, self._variables)[1]
        at_starts = self._at_starts({key: _entry(of_firsts, *key) for key in terms})
        streams = [*self._inputs, *self._states, *self._adjoints]
        return self._pass(Sweep(list(tangents.values()), _STARTS, self._scalars, streams), terms, at_starts)


def _slope_of(leaf: Expr) -> Expr:
    """The leaf of another's derivative along a direction."""
    name = f"@slope of {leaf.name} {leaf.args[0].number if leaf.args else ''}"
    return column(name) if leaf.by_row else parameter(name)


def _add_entry(total: Array, places: list[Any], entry: Array, mirrored: bool) -> None:
    """Add a derivative to the score, or take it from the information. A place is one number, or one for each row."""
    entry = entry if len(places) == 1 else -entry
    for own in (places, places[::-1]) if mirrored else (places,):
        if isinstance(places[-1], int):
            total[:, *own] += entry[:, 0]
        else:
            np.add.at(total, (np.arange(len(total))[:, None], *own), entry)


def _entry(pairs: Pairs, i: int, j: int) -> Expr:
    return pairs.get((min(i, j), max(i, j)), ZERO)


@lru_cache(maxsize=512)
def holds_recursions(value: Expr) -> bool:
    """`has_scans`, remembered."""
    return has_scans([value])


@lru_cache(maxsize=128)
def scan_sum(value: Expr, names: tuple[str, ...]) -> ScanSum | None:
    """The sum of an expression with recursions. None if it holds another function that reads across the rows."""
    found = opened([value])
    return None if needs_all_rows(found.everything) else ScanSum(found.roots[0], found.recursions, found.starts, names)
