"""Integrals whose limits differ from row to row, while the integrand is often the same.

Rows with equal arguments share one pass along their sorted limits. So do all the derivatives, which are averages under
the integrand on the same nodes.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import ARITHMETIC, INEQUALITIES
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, ONE, PARAMETER, ZERO, Expr, Primitive, constant, substitute, unknowns, walk
from thetahat.engine.implicit import (
    BOUND,
    blank,
    close,
    compute,
    dependents,
    distinct_columns,
    edge_terms,
    fill,
    frozen,
    landmarks,
    variable,
)
from thetahat.engine.ops import where
from thetahat.engine.special.stable import expm1_over, greater, lesser
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.quadrature.ranges import RangeSums, integrate_pieces, partition

#: More marks than this would cost more than finding the rough places by subdivision.
_MOST_MARKS = 128
#: The nodes, and the sets of them, that are kept for the derivatives that follow a value.
_MOST_NODES = 1 << 20
_FEWEST_KEPT, _MOST_KEPT = 4, 32
_CHEAP = (*ARITHMETIC, ops.times)
_RECENT = threading.local()
_LOG_X = variable()
_MINUS_INF = constant(-math.inf)
#: Each step doubles the size of a closed form.
_MOST_STEPS = 3


def log_cumulative(g: Expr, x: Expr, low: Expr, high: Expr, inputs: Sequence[Expr] = ()) -> Expr:
    """The log of the integral of exp(g) over x from low to high. The `inputs` are as for `Integral`.

    It is -inf unless low < high, inf if it diverges, and NaN if g is NaN anywhere between finite limits.
    """
    if (closed := _in_closed_form(g, x, low, high)) is not None:
        return closed
    marks = [ZERO, *landmarks(g, x)[:_MOST_MARKS]]
    (body,), parts = close([g], x, 2 + len(marks), inputs)
    return _log_total(_SharedIntegrand(body, len(marks)))(low, high, *map(frozen, marks), *parts)


def _in_closed_form(g: Expr, x: Expr, low: Expr, high: Expr) -> Expr | None:
    """The log integral of an exponential or of a power, which may change at a few values of x."""
    varying = dependents([g], [x])
    steps = [node for node in varying if node.args and not node.op.partials]
    if not steps:
        return _of_one_piece(g, x, low, high)
    step = steps[0]
    places = [arg for arg in step.args if arg not in varying]
    if len(steps) > _MOST_STEPS or step.op not in INEQUALITIES or x not in step.args or not places:
        return None
    before, after = (ONE, ZERO) if step.args[0] is x else (ZERO, ONE)
    first = _in_closed_form(substitute([g], {step: before})[0], x, low, lesser(high, places[0]))
    second = _in_closed_form(substitute([g], {step: after})[0], x, greater(low, places[0]), high)
    return None if first is None or second is None else ops.logaddexp(first, second)


def _of_one_piece(g: Expr, x: Expr, low: Expr, high: Expr) -> Expr | None:
    if _MINUS_INF in ops.terms(g):
        return _MINUS_INF
    is_empty = high <= low
    (in_logs,) = substitute([g], {ops.log(x): _LOG_X})
    if dependents([in_logs], [_LOG_X]) and not dependents([in_logs], [x]):
        g, x, low, high = in_logs + _LOG_X, _LOG_X, ops.log(low), ops.log(high)
    (slope,) = gradient(g, [x])
    if dependents([slope], [x]):
        return None
    rises = slope > 0
    width = where(is_empty, 1, high - low)
    (top,) = substitute([g], {x: where(rises, high, low)})
    log_width = ops.log(expm1_over(width, where(rises, -slope, slope)))
    diverges = ops.equal(slope, 0) * (width >= math.inf) * (top > -math.inf)
    return where(is_empty, _MINUS_INF, where(diverges, math.inf, top + log_width))


@dataclass(frozen=True)
class _SharedIntegrand:
    """exp(body). Its arguments are the two limits, the marks, then the body's own."""

    body: Expr
    marks: int

    def nodes(self, args: Sequence[Any]) -> _SharedNodes:
        arrays = [np.asarray(arg, dtype=float) for arg in args]
        kept: dict[object, _SharedNodes] = vars(_RECENT).setdefault("nodes", {})
        key = (self, *((array.shape, array.tobytes()) for array in arrays))
        found = kept.pop(key, None) or _SharedNodes(self, arrays)
        kept[key] = found
        while len(kept) > _MOST_KEPT or (len(kept) > _FEWEST_KEPT and sum(x.size for x in kept.values()) > _MOST_NODES):
            del kept[next(iter(kept))]
        return found


def _groups(args: Sequence[Array]) -> tuple[Index, Array]:
    """A number for each distinct combination of the arguments, and those combinations: (arguments, groups)."""
    arrays = np.broadcast_arrays(*args)
    table, group = distinct_columns(np.array(arrays).reshape(len(args), -1))
    return (group.reshape(arrays[0].shape) if table.shape[1] > 1 else np.zeros((), dtype=np.intp)), table


class _SharedNodes:
    """The quadrature for one set of arguments."""

    def __init__(self, integrand: _SharedIntegrand, args: Sequence[Array]) -> None:
        low, high = args[:2]
        self._shape = np.broadcast_shapes(*(arg.shape for arg in args))
        group, table = _groups(args[2:])
        self._by_group = {blank(2 + i): row for i, row in enumerate(table)}
        pieces = partition(group, low, high, table[: integrand.marks].T)
        self._needed = np.flatnonzero(pieces.needed)
        self._group = pieces.group[self._needed]
        self._ranges_shape = pieces.start.shape
        self._count = len(pieces.needed)

        def g(piece: Index, points: Array) -> Array:
            given = {leaf: self._argument(leaf, piece[:, None]) for leaf in _blanks(integrand.body)}
            return np.broadcast_to(compute([integrand.body], given | {BOUND: points})[0], points.shape)

        log_mass = np.full(self._count, -np.inf)
        log_mass[self._needed], self._panels = integrate_pieces(g, pieces.low[self._needed], pieces.high[self._needed])
        self._sums = RangeSums(log_mass, pieces.start.ravel(), pieces.stop.ravel())
        self.log_total = np.where(np.isnan(low) | np.isnan(high), np.nan, self._shaped(self._sums.log_total))
        self.size = sum(panels.points.size for panels in self._panels) + 4 * self._count

    def _argument(self, leaf: Expr, piece: Index) -> Array:
        values = self._by_group[leaf]
        return np.asarray(values[0] if len(values) == 1 else values[self._group[piece]])

    def _shaped(self, values: Array) -> Array:
        return np.broadcast_to(values.reshape(self._ranges_shape), self._shape)

    @cached_property
    def _known(self) -> list[dict[Expr, Array]]:
        """For each set of panels, the terms that several averages have in common."""
        return [{BOUND: panels.points} for panels in self._panels]

    def average(self, h: Expr) -> Array:
        """The mean of h under the integrand, on each range."""
        means = np.zeros(len(self._needed))
        for (piece, points, shares), known in zip(self._panels, self._known, strict=True):
            for node, inputs in _stages(h):
                if node in known:
                    values = known[node]
                elif node.op is PARAMETER:
                    values = known[node] = self._argument(node, piece[:, None])
                else:
                    values = compute([node], {each: known[each] for each in inputs})[0]
                    if node is not h:
                        known[node] = values
            values = np.broadcast_to(values, points.shape)
            sums = np.einsum("pn,pn->p", shares, values)
            if (lost := np.isnan(sums)).any():  # h may be undefined where the integrand is 0
                sums[lost] = np.where(shares[lost] > 1e-200, shares[lost] * values[lost], 0).sum(axis=1)
            means += np.bincount(piece, sums, len(means))
        by_piece = np.zeros(self._count)
        by_piece[self._needed] = means
        return np.array(self._shaped(self._sums.average(by_piece)))


@lru_cache(maxsize=2048)
def _blanks(body: Expr) -> list[Expr]:
    return [leaf for leaf in unknowns([body]) if leaf is not BOUND]


@lru_cache(maxsize=2048)
def _stages(h: Expr) -> list[tuple[Expr, list[Expr]]]:
    """The leaves, the terms worth keeping (functions of the variable alone) and h, each with those that it needs."""
    with_arguments = dependents([h], _blanks(h))
    kept = [
        node
        for node in walk([h])
        if node is h
        or node.op is PARAMETER
        or (node not in with_arguments and node.op is not CONSTANT and node.op not in _CHEAP)
    ]
    among = set(kept)
    return [(node, [each for each in walk(node.args, stop=among) if each in among]) for node in kept]


def _mean(integrand: _SharedIntegrand, h: Expr, args: Sequence[Expr]) -> Expr:
    return _average(integrand, h)(*args) if dependents([h], [BOUND]) else fill([h], args)[0]


@lru_cache(maxsize=512)
def _log_total(integrand: _SharedIntegrand) -> Primitive:
    def function(*args: Any) -> Array:
        if np.all(args[1] <= args[0]):
            return np.full(np.broadcast_shapes(*map(np.shape, args)), -np.inf)
        with np.errstate(all="ignore"):
            return integrand.nodes(args).log_total.copy()

    def partials(out: Expr, *args: Expr) -> list[Expr]:
        scores = gradient(integrand.body, [blank(i) for i in range(len(args))])
        edges = edge_terms(integrand.body, ONE, args, out)
        return [_mean(integrand, score, args) + edge for score, edge in zip(scores, edges, strict=True)]

    return Primitive("log_cumulative", function, partials, costly=True, origin=(_log_total, (integrand,)))


@lru_cache(maxsize=2048)
def _average(integrand: _SharedIntegrand, h: Expr) -> Primitive:
    def function(*args: Any) -> Array:
        with np.errstate(all="ignore"):
            return integrand.nodes(args).average(h)

    def partials(out: Expr, *args: Expr) -> list[Expr]:
        # d E[h] = E[dh + h·dg] - E[h]·E[dg]. Centring h first would give each row an integrand of its own.
        blanks = [blank(i) for i in range(len(args))]
        log_total = _log_total(integrand)(*args)
        edges = edge_terms(integrand.body, h - blank(len(args)), [*args, out], log_total)
        found = []
        for slope, score, edge in zip(gradient(h, blanks), gradient(integrand.body, blanks), edges, strict=False):
            if dependents([score], [BOUND]):
                change = _mean(integrand, slope + h * score, args) - out * _mean(integrand, score, args)
            else:
                change = _mean(integrand, slope, args)
            found.append(change + edge)
        return found

    return Primitive("cumulative_average", function, partials, costly=True, origin=(_average, (integrand, h)))
