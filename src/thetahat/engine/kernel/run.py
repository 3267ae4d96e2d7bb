"""Calling a kernel: its data laid out in memory, and its work cut into pieces."""

from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import NDArray

from thetahat.engine.graph import GATHER, PARAMETER, Expr, walk
from thetahat.engine.interpreter import Interpreter, data_values, plain_products, spoilt
from thetahat.engine.kernel import jit
from thetahat.engine.kernel.loop import CHUNK, INFINITE_FACTOR, NAN_SUM, NO_SUCH_DATASET, position, source
from thetahat.engine.kernel.plan import KernelPlan, total
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.engine.threads import share
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import slices

# Work is counted in rows × instructions, of which a core does ten or twenty in a nanosecond.
WORTH_A_THREAD = 4_000_000
_LONGEST_PIECE = 100_000_000
_PIECES = 16
_MOST_PARTIAL_SUMS = 1_000_000


class _BoundRows(NamedTuple):
    """A kernel's view of some rows."""

    table: NDArray[np.int64]
    #: What the table points to, kept alive.
    arrays: list[Array]
    chunks: int
    #: The work in one chunk.
    work: int
    #: How many parameters a problem must have.
    width: int


class Kernel:
    """A compiled plan. It never reads outside an array: what does not fit is an IndexError, as on the interpreter.

    Sums are first tried with plain products, which is nearly twice as quick. Where no NaN comes of it, `times` would
    have given the same bits.
    """

    def __init__(self, plan: KernelPlan, layout: Mapping[str, int], guarded: bool) -> None:
        self._plan, self._layout, self._lanes, self._outputs = plan, layout, jit.lanes(), plan.outputs
        plain = plain_products(plan.terms) if plan.finish is not None else ()
        self._quick, self._guarded = jit.build(source(plan, layout, self._lanes, jit.has_fma(), plain)), guarded
        #: Rows on which the first try has failed, as it does every time on a dose of zero.
        self._awkward: WeakSet[Rows] = WeakSet()
        self._extras = Interpreter(plan.extras, layout) if plan.extras else None
        self._bindings: WeakKeyDictionary[Rows, _BoundRows] = WeakKeyDictionary()
        stop = {*plan.extras, *map(total, range(len(plan.terms)))}
        nodes = [node for node in walk([*plan.terms, *(plan.finish or ()), *plan.factors], stop) if node not in stop]
        fixed = [node for node in nodes if node.op is PARAMETER or (node.op is GATHER and not node.by_row)]
        self._width = 1 + max((position(node, layout) for node in fixed), default=-1)

    def sums(self, theta: Array, rows: Rows, dataset_index: Index) -> tuple[Array, Mask | None]:
        """The weighted sums, and the problems (if any) for which an infinite factor makes them unreliable."""
        binding = self._bindings.get(rows) or self._bind(rows)
        out, status = self._sum(self._strong if rows in self._awkward else self._quick, theta, dataset_index, binding)
        if status & NAN_SUM and (again := spoilt(out.T, self._guarded)).any():
            out[again] = self._sum(self._strong, theta[again], dataset_index[again], binding)[0]
            if not np.isnan(out).any():
                self._awkward.add(rows)
        if status & INFINITE_FACTOR:
            return out, np.asarray(np.isinf(_by_problem(self._factors, theta)).any(axis=1))
        return out, None

    def _sum(
        self, function: Callable[..., int], theta: Array, dataset_index: Index, binding: _BoundRows
    ) -> tuple[Array, int]:
        out, status = np.empty((len(theta), self._outputs)), 0
        if binding.chunks == 1:
            return out, self._run(function, theta, dataset_index, out, binding)
        step = max(1, _MOST_PARTIAL_SUMS // (self._outputs * binding.chunks))
        for some in slices(len(theta), step):
            partial = np.empty((*out[some].shape, binding.chunks))
            status |= self._run(function, theta[some], dataset_index[some], partial, binding)
            with np.errstate(all="ignore"):
                partial.sum(axis=2, out=out[some])
        return out, status

    def values(self, theta: Array, rows: Rows, dataset_index: Index) -> Array:
        """The values by row."""
        out = np.empty((self._outputs, len(theta), max(rows.size, self._lanes)))
        self._run(self._quick, theta, dataset_index, out, self._bindings.get(rows) or self._bind(rows))
        return np.ascontiguousarray(out[:, :, : rows.size])

    @cached_property
    def _strong(self) -> Callable[..., int]:
        return jit.build(source(self._plan, self._layout, self._lanes, jit.has_fma()))

    @cached_property
    def _factors(self) -> Interpreter:
        return Interpreter(self._plan.factors, self._layout)

    def _run(
        self, function: Callable[..., int], theta: Array, dataset_index: Index, out: Array, binding: _BoundRows
    ) -> int:
        table, _, chunks, work, needed = binding
        problems, width = theta.shape
        dataset_index = np.ascontiguousarray(dataset_index, np.int64)
        if width < needed or dataset_index.shape != (problems,):
            raise IndexError(
                f"theta of shape {theta.shape} needs {needed} columns and one data set a row, not {dataset_index.shape}"
            )
        if self._extras is not None:
            theta = np.concatenate([theta, _by_problem(self._extras, theta)], axis=1)
            width = theta.shape[1]
        theta, items = np.ascontiguousarray(theta, np.float64), problems * chunks
        if items * work < WORTH_A_THREAD:
            status = function(theta, dataset_index, out, table, problems, width, 0, items)
        else:
            step = max(1, min(max(items // _PIECES, WORTH_A_THREAD // 4 // work), _LONGEST_PIECE // work))
            status = _in_pieces(function, (theta, dataset_index, out, table, problems, width), items, step)
        if status & NO_SUCH_DATASET:
            raise IndexError(
                f"data sets run from {dataset_index.min()} to {dataset_index.max()}, but there are {table[2]}"
            )
        return status

    def _bind(self, rows: Rows) -> _BoundRows:
        lanes, short = self._lanes, rows.size < self._lanes
        streams = [_stream(node, rows) for node in self._plan.streams]
        weights = np.ones(min(rows.size, lanes)) if rows.weights is None else _contiguous(rows.weights, rows.size)
        arrays = [_padded(array, lanes) if short else array for array in (weights, *streams)]
        chunks = -(-rows.size // CHUNK)
        n_datasets = min((len(array) for array in arrays if array.ndim == 2), default=np.iinfo(np.int64).max)
        table = [rows.size, chunks, n_datasets, rows.weights is not None]
        for array in arrays:
            table += [array.ctypes.data, array.strides[0] // 8 if array.ndim == 2 else 0]
        width = self._width
        for node in self._plan.nodes:
            if node.op is GATHER and node.by_row:
                highest = np.fmax.reduce(data_values(node.args[0], rows), axis=None, initial=0)
                width = max(width, self._layout[node.name] + int(min(highest, 2**62)) + 1)
        work = (min(rows.size, CHUNK) + 2 * lanes) * (self._plan.cost + 10)
        binding = _BoundRows(np.array(table, dtype=np.int64), arrays, chunks, work, width)
        return self._bindings.setdefault(rows, binding)


def _in_pieces(function: Callable[..., int], args: tuple[object, ...], items: int, step: int) -> int:
    found: set[int] = set()
    share(lambda first: found.add(function(*args, first, min(first + step, items))), range(0, items, step))
    return reduce(or_, found)


def _by_problem(interpreter: Interpreter, theta: Array) -> Array:
    return interpreter.values(theta, NO_ROWS, np.zeros(len(theta), dtype=np.intp))[:, :, 0].T


def _stream(node: Expr, rows: Rows) -> Array:
    """A data-only term. If it has to be copied, the copy is kept for other kernels."""
    values = rows.cache[node] if node in rows.cache else data_values(node, rows)
    if (stream := _contiguous(values, rows.size)) is not values:
        rows.cache[node] = stream
    return stream


def _contiguous(array: Array, size: int) -> Array:
    """The array with each data set's rows side by side."""
    if array.ndim not in (1, 2) or array.shape[-1] != size:
        raise IndexError(f"an array of shape {array.shape} does not hold {size} rows")
    fits = array.dtype == np.float64 and array.strides[-1] == 8 and array.flags.aligned
    return array if fits else np.array(array, dtype=np.float64, order="C")


def _padded(array: Array, lanes: int) -> Array:
    """Filled up to one vector with zeros, which as weights leave the new rows out."""
    padded = np.zeros((*array.shape[:-1], lanes))
    padded[..., : array.shape[-1]] = array
    return padded
