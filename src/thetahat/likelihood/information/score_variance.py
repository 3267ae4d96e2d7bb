"""The information of one row where it has no closed form: the variance of the score, by quadrature and summation.

Its entries are nodes of the graph whose arguments are the distribution's, so a regression on hundreds of columns costs
no more integrals than a plain sample. Their derivatives are central differences in those few arguments.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, ZERO, Expr, Primitive, substitute
from thetahat.engine.implicit import Integral, dependents, variable
from thetahat.engine.ops import exp, times, where
from thetahat.engine.special.stable import greater, lesser
from thetahat.families.combinators.affine import Shifted
from thetahat.families.combinators.density import Density
from thetahat.families.derived import INF, MINUS_INF, Derived
from thetahat.families.traits import Fisher
from thetahat.likelihood.information.expectation import (
    USUAL,
    Given,
    Points,
    at_points,
    by_case,
    components,
    continuous_points,
    edge_power,
    lattice_points,
)
from thetahat.likelihood.information.schemes import CensoringDesign
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import slices
from thetahat.numerics.differences import CentralDifferences
from thetahat.numerics.quadrature.rules import tanh_sinh

_Y, _LOW, _HIGH = variable(), variable(), variable()
_TO_THE_EDGE = tanh_sinh(1 / 8, 48)
_CASES = 256  # at a time
_KEPT = 8  # results, for the other entries that are asked for next
#: The step of a difference, as a share of the distance over which an argument changes the distribution.
_STEP = 4e-4
#: A score whose mean is this many of its standard deviations shows that probability crosses a moving edge.
_OFF_CENTRE = 1e-3
#: If the outcomes' probabilities miss 1 by more than this, the quadrature has failed.
_LOST_PROBABILITY = 1e-5
#: The information about an edge is finite only if the probability near it vanishes as a power above 2 (Smith 1985).
_REGULAR_POWER = 2.001


def _itself(h: Expr) -> Expr:
    return h


class ScoreVariance:
    """A distribution under any design with the same `watched` stretches. `fisher` gives the nodes for one of them."""

    def __init__(self, distribution: Derived, watched: tuple[bool, ...]) -> None:
        #: Each argument -> the variable that stands for it, so that the integrals know nothing of the model.
        self._blanks: dict[Expr, Expr] = {}
        self._distribution = distribution.map(
            lambda x: x if x.op is CONSTANT else self._blanks.setdefault(x, variable())
        )
        #: The arguments, with the `_inputs` first: those with parameters. Their blanks are `_leaves` and `_moving`.
        self._arguments = sorted(self._blanks, key=lambda x: not x.has_parameters)
        self._inputs = tuple(x for x in self._arguments if x.has_parameters)
        self._leaves = [self._blanks[x] for x in self._arguments]
        self._moving = self._leaves[: len(self._inputs)]
        self._watched = watched
        self._pairs = list(itertools.combinations_with_replacement(range(len(self._inputs)), 2))
        self._density = self._distribution.logpdf_inside(_Y)
        self._scores = gradient(self._density, self._moving)
        mass = self._distribution.log_between(_LOW, _HIGH)
        self._cell = [exp(mass), *gradient(mass, self._moving)]
        self._count = [exp(self._distribution.logpdf(_Y)), *self._scores]
        self._shift = self._own_shift()
        self._node = cache(self._primitive)
        self._recent: dict[tuple[bytes, bool], Array] = {}

    def _own_shift(self) -> int | None:
        """The position of a leaf that does nothing but shift a density."""
        distribution = self._distribution
        if not isinstance(distribution, Shifted) or distribution.discrete or distribution.by not in self._leaves:
            return None
        shared = dependents([argument.expr for argument in distribution.inner.arguments()], [distribution.by])
        return None if shared else self._leaves.index(distribution.by)

    def fisher(self, design: CensoringDesign) -> Fisher:
        """The information about the distribution's arguments."""
        if design.step is ZERO and any(isinstance(part.base, Density) for part in components(self._distribution)):
            return self._integrated(design)
        args = [*self._arguments, design.step, design.origin, *design.edges]
        return Fisher(self._inputs, {pair: self._node(k, ())(*args) for k, pair in enumerate(self._pairs)})

    def _integrated(self, design: CensoringDesign) -> Fisher:
        """A `density` has no cheap quantiles, but integrals of its own that find its modes."""
        entries = dict.fromkeys(self._pairs, ZERO)
        means = [ZERO] * len(self._moving)
        start, stop = self._distribution.span()
        for low, high, watched in zip(design.edges, design.edges[1:], design.watched, strict=False):
            if watched:
                integral = Integral(self._density, _Y, greater(low, start), lesser(high, stop))
                mass = exp(integral.log_total())
                scores = self._scores
                mean = integral.average
            else:  # the stretch is one outcome, so there is nothing to average
                mass, *scores = substitute(self._cell, {_LOW: low, _HIGH: high})
                mean = _itself
            entries = {(i, j): x + times(mass, mean(scores[i] * scores[j])) for (i, j), x in entries.items()}
            means = [x + times(mass, mean(score)) for x, score in zip(means, scores, strict=True)]
        for i, x in enumerate(means):
            edge = bool(dependents([start, stop], [self._moving[i]])) and any(design.watched)
            entries[i, i] = INF if edge else where(x * x > _OFF_CENTRE**2 * entries[i, i], INF, entries[i, i])
        filled = substitute(list(entries.values()), {blank: x for x, blank in self._blanks.items()})
        return Fisher(self._inputs, dict(zip(entries, filled, strict=True)))

    def _primitive(self, entry: int, by: tuple[int, ...]) -> Primitive:
        """An entry's derivative by the inputs at the positions `by`."""

        def partials(out: Expr, *args: Expr) -> list[Expr]:
            slopes = [self._node(entry, tuple(sorted((*by, i))))(*args) for i in range(len(self._inputs))]
            return slopes + [ZERO] * (len(args) - len(slopes))

        return Primitive("information", partial(self._value, entry, by), partials if len(by) < 2 else None, costly=True)

    def _value(self, entry: int, by: tuple[int, ...], *args: Any) -> Array:
        arrays = np.broadcast_arrays(*args)
        table = np.array(arrays, dtype=float).reshape(len(args), -1)
        key = table.tobytes(), bool(by)
        recent = self._recent  # it is replaced and never changed, since threads share it
        found = recent.get(key)
        if found is None:
            distinct, which = np.unique(table, axis=1, return_inverse=True)
            chunks = [distinct[:, some] for some in slices(max(1, distinct.shape[1]), _CASES)]
            with np.errstate(all="ignore"):
                parts = [self._derivatives(x) if by else self._variance(x)[0][None] for x in chunks]
            found = np.concatenate(parts, axis=-1)[..., which.ravel()]
            self._recent = dict(list(recent.items())[-_KEPT:]) | {key: found}
        return np.asarray(found[self._row_of(by), entry].reshape(arrays[0].shape))

    def _row_of(self, by: tuple[int, ...]) -> int:
        """Where a derivative stands in the result of `_derivatives`. The value itself has a single row."""
        if len(by) == 2:
            return len(self._inputs) + self._pairs.index((by[0], by[1]))
        return by[0] if by else 0

    def _derivatives(self, table: Array) -> Array:
        """The first derivatives and then the second, shape (inputs + pairs, entries, cases)."""
        centre, length = self._variance(table)
        given = self._given(table)
        for expr, domain, _ in self._distribution.arguments():
            value, *slopes = (x[:, 0] for x in by_case([expr, *gradient(expr, self._moving)], given))
            length = np.fmin(length, np.fmin(value - domain.low, domain.high - value) / np.abs(slopes))
        inputs = table[: len(length)]
        step = (inputs + _STEP * np.where(np.isfinite(length), length, np.abs(inputs))) - inputs

        def moved(moves: Array) -> Array:
            others = table[len(inputs) :]
            return np.array([self._variance(np.vstack([inputs + move, others]))[0] for move in moves])

        differences = CentralDifferences(moved, centre, step)
        return np.concatenate([differences.gradient(), differences.hessian()[np.triu_indices(len(inputs))]])

    def _given(self, table: Array) -> Given:
        """A table has a column for each case. Its rows are the arguments, and the design's step, origin and edges."""
        return dict(zip(self._leaves, table, strict=False))

    def _variance(self, table: Array) -> tuple[Array, Array]:
        """The entries, and for each input the distance over which it changes the distribution."""
        size, cases = len(self._inputs), table.shape[1]
        if self._shift is not None:  # only at 0 can floating point follow the values right up to a threshold
            table = table.copy()
            table[len(self._leaves) + 1 :] -= table[self._shift]
            table[self._shift] = 0.0
        entries = np.zeros((len(self._pairs), cases))
        means = np.zeros((size, cases))
        sizes = np.zeros((size, cases))  # the means of the absolute scores
        total = np.zeros(cases)
        for case, weight, scores in self._outcomes(table):
            # Points that rounding has put on an end of the support carry next to no probability.
            kept = (np.abs(weight) > 0) & np.isfinite(scores.sum(axis=0))
            case, weight, scores = case[kept], weight[kept], scores[:, kept]
            total += np.bincount(case, weight, cases)
            entries += [np.bincount(case, weight * scores[i] * scores[j], cases) for i, j in self._pairs]
            means += [np.bincount(case, weight * score, cases) for score in scores]
            sizes += [np.bincount(case, weight * np.abs(score), cases) for score in scores]
        own = [self._pairs.index((i, i)) for i in range(size)]
        variances = entries[own]
        complete = np.abs(total - 1) < _LOST_PROBABILITY
        entries[:, ~complete] = np.nan
        crossing = (means**2 > _OFF_CENTRE**2 * variances) & (sizes > 0) & complete
        entries[own] = np.where((crossing & self._has_edges) | self._on_edges(table), math.inf, entries[own])
        return entries, sizes / variances

    @property
    def _has_edges(self) -> bool:
        """Whether an end of a component's support moves, and values near it may be seen exactly."""
        parts = components(self._distribution)
        ends = [end for part in parts for end in (part.low, part.high)]
        for part in parts:
            if finite := [end for end in part.base.support()[:2] if end is not INF and end is not MINUS_INF]:
                ends += [*finite, part.shift, part.scale]
        return any(self._watched) and not self._distribution.discrete and bool(dependents(ends, self._moving))

    def _on_edges(self, table: Array) -> Mask:
        """Which inputs move an end of the support at which the density vanishes no faster than the distance."""
        given = self._given(table)
        step, _, *edges = table[len(self._leaves) :]
        found = np.zeros((len(self._moving), table.shape[1]), dtype=bool)
        for upper, end in enumerate(self._distribution.support()[:2]):
            if dependents([end], self._moving) and self._has_edges:
                place, *slopes = (x[:, 0] for x in by_case([end, *gradient(end, self._moving)], given))
                stretches = zip(edges, edges[1:], self._watched, strict=False)
                inside = [(low <= place) & (place <= high) & (low < high) for low, high, on in stretches if on]
                seen = np.any(inside, axis=0)
                sharp = edge_power(self._distribution, given, bool(upper)) < _REGULAR_POWER
                found |= seen & (step == 0) & np.isfinite(place) & sharp & (np.array(slopes) != 0)
        return found

    def _outcomes(self, table: Array) -> Iterator[tuple[Index, Array, Array]]:
        """What may be recorded: the cases, their probabilities, and their scores."""
        given = self._given(table)
        design = table[len(self._leaves) :]
        step, origin, edges = design[0], design[1], design[2:]
        hidden = ~np.array(self._watched)[:, None] & (edges[:-1] < edges[1:])
        yield self._cells(given, np.nonzero(hidden)[1], edges[:-1][hidden], edges[1:][hidden], np.ones(hidden.sum()))
        for at in np.flatnonzero(self._watched):
            low, high = edges[at], edges[at + 1]
            for exact in (True, False):
                cases = np.flatnonzero((low < high) & ((step == 0) == exact))
                if not len(cases):
                    continue
                some = {leaf: x[cases] for leaf, x in given.items()}
                if exact:
                    case, weight, scores = self._exact(some, low[cases], high[cases])
                else:
                    case, weight, scores = self._rounded(some, low[cases], high[cases], step[cases], origin[cases])
                yield cases[case], weight, scores

    def _cells(self, given: Given, case: Index, low: Array, high: Array, weight: Array) -> tuple[Index, Array, Array]:
        if not len(case):
            return case, weight, np.empty((len(self._moving), 0))
        values = at_points(self._cell, given, case, {_LOW: low, _HIGH: high})
        return case, weight * values[0], values[1:]

    def _exact(self, given: Given, low: Array, high: Array) -> tuple[Index, Array, Array]:
        if not self._distribution.discrete:
            rule = USUAL if self._shift is None else _TO_THE_EDGE
            case, value, weight = continuous_points(self._distribution, given, low, high, rule)
            weight = np.where((value != 0) & (np.abs(value) < 1e-306), 0.0, weight)  # lost to underflow
            return case, weight, at_points(self._scores, given, case, {_Y: value})
        case, value, weight = lattice_points(self._distribution, given, np.floor(low) + 1, high, np.floor)
        values = at_points(self._count, given, case, {_Y: value})
        return case, weight * values[0] * ((low[case] < value) & (value <= high[case])), values[1:]

    def _rounded(self, given: Given, low: Array, high: Array, step: Array, origin: Array) -> tuple[Index, Array, Array]:
        found: Points = lattice_points(
            self._distribution, given, low, high, lambda y: np.floor((y - origin[:, None]) / step[:, None] + 0.5)
        )
        case = found.case
        ends = [origin[case] + step[case] * (found.value + side) for side in (-0.5, 0.5)]
        if self._distribution.discrete:
            ends = [np.ceil(end) - 1 for end in ends]
        start, stop = (np.clip(end, low[case], high[case]) for end in ends)
        return self._cells(given, case, start, stop, found.weight * (start < stop))
