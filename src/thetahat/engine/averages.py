"""The weighted mean of an expression over some rows, as one node of the graph, differentiable to any order.

The node holds the rows. Its arguments are the parameters, and the elements of vectors, that the expression uses, so the
size of the graph does not depend on the number of rows.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from thetahat.engine import ops
from thetahat.engine.assembly import assembler
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, Primitive, column_names, gather, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.numerics.arrays import Array
from thetahat.numerics.bordered import require_dense


def average(body: Expr, rows: Rows) -> Expr:
    """The mean of `body` over the rows. It does not vary by row."""
    if not body.by_row:
        return body
    elements: dict[str, list[Expr]] = {}
    for leaf in unknowns([body]):
        if not leaf.args:
            elements[leaf.name] = [leaf]
        elif (count := int(np.nanmax(data_values(leaf.args[0], rows))) + 1) > len(elements.get(leaf.name, ())):
            require_dense(count, count)  # for the second derivatives
            elements[leaf.name] = [gather(leaf.name, at) for at in range(count)]
    args: list[Expr] = []
    layout = {}
    for name, own in elements.items():
        layout[name] = len(args)
        args += own
    used = Rows(rows.size, {name: rows.columns[name] for name in column_names([body])}, rows.weights)
    return _RowAverage(body, layout, used).primitive(())(*args)


def average_and_gradient(body: Expr, layout: Mapping[str, int], theta: Array, rows: Rows) -> tuple[float, Array]:
    """The same mean at one point, and its gradient."""
    leaves = unknowns([body])
    levels = [leaf.args[0] if leaf.args else ZERO for leaf in leaves]
    present = rows.frequencies > 0
    found = program([body, *gradient(body, leaves), *levels], layout).values(theta[None], rows)[:, 0, present]
    shares = rows.frequencies[present] / rows.frequencies.sum()
    slopes = np.zeros(len(theta))
    for leaf, slope, level in zip(leaves, found[1:], found[1 + len(leaves) :], strict=False):
        slopes += np.bincount(layout[leaf.name] + level.astype(np.intp), shares * slope, len(theta))
    return float(found[0] @ shares), slopes


class _RowAverage:
    """The mean as a function of its arguments. One pass over the rows serves all its first and second derivatives."""

    def __init__(self, body: Expr, layout: Mapping[str, int], rows: Rows) -> None:
        self._body, self._layout, self._rows = body, layout, rows
        self._primitives: dict[tuple[int, ...], Primitive] = {}
        #: The arguments of the last pass, and the gradient and the Hessian there.
        self._last: tuple[Sequence[Any], tuple[Array, Array]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _RowAverage, (self._body, self._layout, self._rows)

    def primitive(self, by: tuple[int, ...]) -> Primitive:
        """The derivative by the arguments at these positions: none, one or two."""
        if by not in self._primitives:
            function = partial(self._derivative, by) if by else self._value
            partials = lru_cache(maxsize=4)(partial(self._partials, by))
            origin = _RowAverage.primitive, (self, by)
            self._primitives[by] = Primitive("average", function, partials, costly=True, origin=origin)
        return self._primitives[by]

    def _partials(self, by: tuple[int, ...], result: Expr, *args: Expr) -> list[Expr]:
        if len(by) < 2:
            return [self.primitive(tuple(sorted((*by, at))))(*args) for at in range(len(args))]
        second = _RowAverage(self._slope(self._slope(self._body, by[0]), by[1]), self._layout, self._rows)
        return second._partials((), result, *args)

    def _slope(self, body: Expr, at: int) -> Expr:
        """The derivative of one row's value by the argument at a position."""
        first, name = max((first, name) for name, first in self._layout.items() if first <= at)
        leaves = [leaf for leaf in unknowns([body]) if leaf.name == name]
        total = ZERO
        for leaf, slope in zip(leaves, gradient(body, leaves), strict=True):
            total += ops.where(ops.equal(leaf.args[0], at - first), slope, 0) if leaf.args else slope
        return total

    def _value(self, *args: Any) -> Array:
        points, shape = _points(args)
        sums = program([self._body], self._layout).sums(points, self._rows)
        return np.asarray(sums.reshape(shape) / self._rows.frequencies.sum())

    def _derivative(self, by: tuple[int, ...], *args: Any) -> Array:
        last = self._last
        if last is None or not all(map(operator.is_, args, last[0])):
            points, shape = _points(args)
            size, total = len(args), self._rows.frequencies.sum()
            first = np.zeros(len(points), dtype=np.intp)
            _, slopes, minus_hessian = assembler(self._body, self._layout)(points, self._rows, first, size)
            derivatives = slopes.reshape(*shape, size) / total, minus_hessian.reshape(*shape, size, size) / -total
            last = self._last = args, derivatives
        slopes, hessian = last[1]
        return np.array(slopes[..., by[0]] if len(by) == 1 else hessian[..., by[0], by[1]])


def _points(args: Sequence[Any]) -> tuple[Array, tuple[int, ...]]:
    """The arguments as one row for each problem, and the shape to which they broadcast."""
    if not args:
        return np.zeros((1, 0)), ()
    stacked = np.stack(np.broadcast_arrays(*args), axis=-1, dtype=float)
    return stacked.reshape(-1, len(args)), stacked.shape[:-1]
