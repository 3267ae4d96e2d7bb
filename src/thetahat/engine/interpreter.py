"""The reference evaluator: one NumPy call per node, on blocks of problems by rows that fit in the cache."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import COLUMN, CONSTANT, GATHER, PARAMETER, Expr, Primitive, walk
from thetahat.engine.rows import Rows
from thetahat.numerics.arrays import Array, Index, Mask

#: Problems × rows. An array of 128 KiB or more would come fresh from the system each time, and not from the cache.
_BLOCK = 8_192
_LONG = 1_000_000  # rows, past which the interpreter spends time on data-only terms rather than memory

#: Operations that hand on a NaN in any argument.
_KEEP_NAN = {ops.add, ops.subtract, ops.multiply, ops.times, ops.divide, ops.negative, ops.series, ops.exp, ops.log}

#: np.power is slow, above all on negative numbers.
_POWERS: dict[float, Callable[[Array, Array], Any]] = {
    2: lambda x, _: x * x,
    3: lambda x, _: x * x * x,
    4: lambda x, _: np.square(x * x),
    -1: lambda x, _: 1 / x,
    -2: lambda x, _: np.square(1 / x),
}
#: On arrays these are NumPy's functions, and on single numbers they are ten times quicker.
_OPERATORS: dict[Primitive, Callable[..., Any]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.negative: operator.neg,
}


def data_values(expr: Expr, rows: Rows) -> Array:
    """An expression without parameters, computed once per `rows`: shape (), (size,) or (datasets, size)."""
    if expr.op is COLUMN:
        return rows.columns[expr.name]
    if not expr.by_row:
        return np.asarray(expr.number)
    if expr not in rows.cache:
        nodes = list(walk([expr]))
        if rows.size <= _BLOCK or not all(node.op.rowwise for node in nodes):
            values = _data_span(nodes, rows, slice(None))
        else:  # in blocks, so that the intermediate terms take no memory
            values = np.empty((*_data_span(nodes, rows, slice(1)).shape[:-1], rows.size))
            for row in range(0, rows.size, _BLOCK):
                values[..., row : row + _BLOCK] = _data_span(nodes, rows, slice(row, row + _BLOCK))
        rows.cache[expr] = values if values.ndim else np.broadcast_to(values, rows.size)
    return rows.cache[expr]


def _data_span(nodes: Sequence[Expr], rows: Rows, span: slice) -> Array:
    """The last of the nodes, which come arguments first, on some of the rows."""
    known: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            if node.args:
                known[node] = _function(node)(*(known[arg] for arg in node.args))
            elif node.op is CONSTANT:
                known[node] = np.float64(node.number)
            else:
                known[node] = np.asarray(rows.columns[node.name][..., span], dtype=float)
    return np.asarray(known[nodes[-1]], dtype=float)


def _data_block(expr: Expr, rows: Rows, dataset_index: Index, span: slice) -> Array:
    if rows.size > _LONG and expr not in rows.cache:
        nodes = list(walk([expr]))
        if all(node.op.rowwise for node in nodes):
            values = _data_span(nodes, rows, span)
            return values[dataset_index] if values.ndim == 2 else values
    values = data_values(expr, rows)
    return values[dataset_index, span] if values.ndim == 2 else values[span]


def plain_products(outputs: Sequence[Expr]) -> set[Expr]:
    """The `times` nodes that may first be tried as plain products: where that differs, an output shows a NaN."""
    nodes = list(walk(outputs))
    hiding = (node.args[: 1 if node.op is ops.where else None] for node in nodes if node.op not in _KEEP_NAN)
    return {node for node in nodes if node.op is ops.times} - set(walk(arg for args in hiding for arg in args))


def spoilt(outputs: Array, guarded: bool) -> Mask:
    """The problems that need a second try with `times`. The shape is (outputs, problems, ...)."""
    axes = 0, *range(2, outputs.ndim)
    lost = np.isnan(outputs).any(axis=axes)
    return np.asarray(lost & ~(outputs[:1] == -np.inf).any(axis=axes) if guarded else lost)


def _function(node: Expr) -> Callable[..., Any]:
    if node.op is ops.power and node.args[1].op is CONSTANT:
        return _POWERS.get(node.args[1].number, np.power)
    return _OPERATORS.get(node.op, node.op.function)


class Interpreter:
    """Evaluates expressions for a batch of problems. See `Program` for the interface."""

    def __init__(self, outputs: Sequence[Expr], layout: Mapping[str, int], guarded: bool = False) -> None:
        varying = [node for node in walk(outputs) if node.has_parameters]
        given = dict.fromkeys(
            x for x in [*outputs, *(arg for node in varying for arg in node.args)] if not x.has_parameters
        )
        slot = {node: i for i, node in enumerate([*given, *varying])}
        self._blank: list[Any] = [np.float64(node.number) if node.op is CONSTANT else None for node in slot]
        self._data = [(slot[node], node) for node in given if node.op is not CONSTANT]
        self._parameters = [(slot[node], layout[node.name]) for node in varying if node.op is PARAMETER]
        self._gathers = [(slot[node], layout[node.name], slot[node.args[0]]) for node in varying if node.op is GATHER]
        self._outputs = [slot[node] for node in outputs]
        self._rowwise = all(node.op.rowwise for node in varying)

        computed = [node for node in varying if node.op is not PARAMETER and node.op is not GATHER]
        last_use = {arg: node for node in computed for arg in node.args} | dict.fromkeys(outputs)
        self._steps = [
            (
                slot[node],
                _function(node),
                [slot[arg] for arg in node.args],
                [slot[arg] for arg in node.args if last_use[arg] is node],
            )
            for node in computed
        ]
        plain = {slot[node] for node in plain_products(outputs) if node.has_parameters}
        self._quick = [(to, operator.mul if to in plain else function, *rest) for to, function, *rest in self._steps]
        self._retries, self._guarded = bool(plain), guarded

    def sums(self, theta: Array, rows: Rows, dataset_index: Index) -> Array:
        """The weighted sums over rows, shape (problems, outputs)."""
        total = np.zeros((len(self._outputs), len(theta)))
        with np.errstate(all="ignore"):
            for problems, span in self._blocks(len(theta), rows.size):
                total[:, problems] += self._tried(self._sum, theta[problems], rows, dataset_index[problems], span)
        return total.T

    def values(self, theta: Array, rows: Rows, dataset_index: Index) -> Array:
        """The values by row, shape (outputs, problems, rows)."""
        out = np.empty((len(self._outputs), len(theta), rows.size))
        with np.errstate(all="ignore"):
            for problems, span in self._blocks(len(theta), rows.size):
                out[:, problems, span] = self._tried(self._run, theta[problems], rows, dataset_index[problems], span)
        return out

    def _blocks(self, problems: int, size: int) -> Iterator[tuple[slice, slice]]:
        width = max(1, min(size, _BLOCK) if self._rowwise else size)
        height = max(1, _BLOCK // width)
        for first in range(0, problems, height):
            for row in range(0, size, width):
                yield slice(first, first + height), slice(row, min(row + width, size))

    def _tried(self, run: Callable[..., Array], theta: Array, rows: Rows, dataset_index: Index, span: slice) -> Array:
        found = run(self._quick, theta, rows, dataset_index, span)
        if self._retries and math.isnan(found.min()) and (again := spoilt(found, self._guarded)).any():
            found[:, again] = run(self._steps, theta[again], rows, dataset_index[again], span)
        return found

    def _sum(
        self, steps: Sequence[Sequence[Any]], theta: Array, rows: Rows, dataset_index: Index, span: slice
    ) -> Array:
        block = self._run(steps, theta, rows, dataset_index, span)
        if rows.weights is not None:
            weights = rows.weights[dataset_index, span] if rows.weights.ndim == 2 else rows.weights[span]
            block *= weights
            if not weights.all():
                np.copyto(block, 0.0, where=weights == 0)
        return np.asarray(block.sum(axis=2))

    def _run(
        self, steps: Sequence[Sequence[Any]], theta: Array, rows: Rows, dataset_index: Index, span: slice
    ) -> Array:
        memory = self._blank.copy()
        for to, node in self._data:
            memory[to] = _data_block(node, rows, dataset_index, span)
        # One problem's parameters go as single numbers, on which NumPy is quicker than on arrays that broadcast.
        parameters = theta[0] if len(theta) == 1 and self._rowwise else theta.T[:, :, None]
        for to, offset in self._parameters:
            memory[to] = parameters[offset]
        for to, offset, index in self._gathers:
            positions = offset + np.fmax(memory[index], 0).astype(np.intp)  # a row of weight 0 may hold NaN
            if positions.ndim == 2:
                memory[to] = np.take_along_axis(theta, positions, axis=1)
            else:
                memory[to] = theta.take(positions.reshape(-1), axis=1)
        function: Callable[..., Any]
        for to, function, args, spent in steps:
            if len(args) == 2:  # the usual case, spared the cost of a list
                memory[to] = function(memory[args[0]], memory[args[1]])
            else:
                memory[to] = function(*[memory[arg] for arg in args])
            for arg in spent:
                memory[arg] = None
        block = np.empty((len(self._outputs), len(theta), span.stop - span.start))
        for k, output in enumerate(self._outputs):
            block[k] = memory[output]
        return block


def on_rows(expr: Expr, rows: Rows, added: Mapping[str, Array] | None = None) -> Array:
    """An expression without parameters on each row. `added` gives further columns."""
    extended = Rows(rows.size, {**rows.columns, **(added or {})})
    return np.array(np.broadcast_to(data_values(expr, extended), rows.size), dtype=float)
