"""`GradientPasses` as one function, which other compiled code can call.

    total = gradient(memory, table)

`memory` is the passes' array, with the parameters filled in. `table` holds the function's own address, and then for
each pass the number of its rows and the addresses of their weights, streams and positions. Python calls it for a batch,
as `kernel(table, memory, problems)`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thetahat.engine.graph import CONSTANT, GATHER, PARAMETER, Expr, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.kernel import jit
from thetahat.engine.kernel.code import Value, muladd, select
from thetahat.engine.kernel.loop import add_lanes, module, position, write_node
from thetahat.engine.kernel.plan import KernelPlan, plan
from thetahat.engine.kernel.vector_code import VectorCode
from thetahat.engine.kernel.voigt import highest_order
from thetahat.engine.passes import TOTAL, GradientPasses
from thetahat.engine.rows import Rows
from thetahat.numerics.arrays import Array
from thetahat.numerics.chunks import chunks

#: The first entries of the table.
_ADDRESS, _FIRST_PASS = range(2)


class _PlannedPass(NamedTuple):
    """Each term of the plan is added to one of the `targets`."""

    plan: KernelPlan
    targets: tuple[Expr, ...]

    @property
    def indexed(self) -> list[Expr]:
        """The leaves that it reads or adds to, whose places differ by row."""
        return [node for node in dict.fromkeys([*self.plan.nodes, *self.targets]) if node.op is GATHER and node.by_row]


class GradientKernel:
    """The total of some sums over one data set, and its gradient by the first `size` of `width` parameters."""

    def __init__(
        self, passes: GradientPasses, function: Callable[..., int], planned: Sequence[_PlannedPass], size: int
    ) -> None:
        self._function, self.size = function, size
        #: The length of the memory, which ends with the gradient. The total follows the parameters.
        self.length, self.width = passes.length, passes.layout[TOTAL.name]
        pairs = [(each, rows) for each, (_, rows) in zip(planned, passes.passes, strict=True)]
        #: What the table points to, kept alive.
        self._arrays = [_laid_out(each, rows, passes) for each, rows in pairs]
        entries = [0]
        for arrays in self._arrays:
            entries += [len(arrays[0]), *(array.ctypes.data for array in arrays)]
        self.table = np.array(entries, dtype=np.int64)
        #: Rows × instructions in one call.
        self.work = sum(rows.size * each.plan.cost for each, rows in pairs)
        function(self.table, np.empty(0), 0)  # any call fills in the function's address

    @staticmethod
    def of(
        sums: Sequence[tuple[Expr, Rows]], layout: Mapping[str, int], size: int, width: int
    ) -> GradientKernel | None:
        """None if some operation has no compiled form."""
        passes = GradientPasses(sums, layout, size, width)
        terms = tuple(tuple(each.terms.items()) for each in passes.passes)
        compiled = _compiled(terms, tuple(passes.layout.items()), passes.length)
        return None if compiled is None else GradientKernel(passes, *compiled, size)

    def __call__(self, theta: Array) -> Array:
        """Each problem's gradient, with the total as a last column."""
        out = np.empty((len(theta), self.size + 1))
        for some in chunks(len(theta), self.length):
            memory = np.empty((some.stop - some.start, self.length))
            memory[:, : self.width] = theta[some]
            self._function(self.table, memory, len(memory))
            out[some, :-1], out[some, -1] = memory[:, -self.size :], memory[:, self.width]
        return out


def call_gradient(body: VectorCode, memory: str, table: str) -> Value:
    """Write a call of the function whose table this is."""
    address = body.read(table, _ADDRESS, "ptr").text
    total = Value(body.code, f"%total{len(body.code.lines)}", 1)
    body.code.write(f"{total.text} = call double {address}(ptr {memory}, ptr {table})")
    return total


def _laid_out(each: _PlannedPass, rows: Rows, passes: GradientPasses) -> list[NDArray[Any]]:
    """The weights, streams and positions, filled up to whole vectors with rows of weight 0.

    Each lane gets a stretch of the rows, since neighbours often share a level, and additions to one place must queue.
    """
    lanes = jit.lanes()
    order = np.arange(rows.size + -rows.size % lanes).reshape(lanes, -1).T.ravel()

    def by_row(values: Array) -> Array:
        return np.broadcast_to(values, rows.size).astype(float).take(order, mode="clip")

    weights = by_row(rows.frequencies) * (order < rows.size)
    streams = [by_row(data_values(node, rows)) for node in each.plan.streams]
    places = [passes.layout[leaf.name] + np.fmax(by_row(data_values(leaf.args[0], rows)), 0) for leaf in each.indexed]
    if any(place.max() >= passes.length for place in places):
        raise IndexError("an index points past the parameters")
    return [weights, *streams, *(place.astype(np.int64) for place in places)]


@lru_cache(maxsize=64)
def _compiled(
    passes: tuple[tuple[tuple[Expr, Expr], ...], ...], layout: tuple[tuple[str, int], ...], length: int
) -> tuple[Callable[..., int], list[_PlannedPass]] | None:
    planned = []
    for pairs in passes:
        found = plan([term for _, term in pairs], summed=False)
        if found is None or found.extras:
            return None
        planned.append(_PlannedPass(found, tuple(target for target, _ in pairs)))
    body, kernel = _GradientWriter(planned, dict(layout), length), _batch_kernel(length)
    kernel.code.declarations |= body.code.declarations
    function = ["define internal double @gradient(ptr %memory, ptr %table) #0 {", *body.code.lines, "}"]
    return jit.build(module(kernel.code, kernel.lanes, function)), planned


def _batch_kernel(length: int) -> VectorCode:
    kernel = VectorCode(jit.lanes(), jit.has_fma())
    table, memory, problems = kernel.array(0), kernel.array(1), kernel.whole_number(2)
    kernel.code.write(f"store ptr @gradient, ptr {kernel.offset(table, _ADDRESS)}")
    with kernel.without_gil(), kernel.when(problems > 0), kernel.loop(kernel.integer(0), problems) as problem:
        call_gradient(kernel, kernel.offset(memory, problem * length), table)
    kernel.finish()
    return kernel


class _GradientWriter(VectorCode):
    """Writes the function as it is made."""

    def __init__(self, passes: Sequence[_PlannedPass], layout: Mapping[str, int], length: int) -> None:
        super().__init__(jit.lanes(), jit.has_fma())
        self.code.voigt_order = highest_order(walk([term for each in passes for term in each.plan.terms]))
        self._layout = layout
        self._entries = count(_FIRST_PASS)
        self._scalars: dict[Expr, Value] = {}
        self._zero = Value(self.code, "", 1).like(0)
        total = layout[TOTAL.name]
        self.code.declarations.add("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        rest = self.offset("%memory", total)
        self.code.write(f"call void @llvm.memset.p0.i64(ptr {rest}, i8 0, i64 {8 * (length - total)}, i1 false)")
        for each in passes:
            self._write_pass(each)
        self.code.write(f"ret {self.read('%memory', total)}")

    def _next_entry(self, element: str) -> Value:
        return self.read("%table", next(self._entries), element)

    def _scalar(self, root: Expr) -> Value:
        known = self._scalars
        for node in walk([root], stop=known):
            if node in known:
                continue
            if node.op is CONSTANT:
                known[node] = self._zero.like(node.number)
            elif node.op is PARAMETER or node.op is GATHER:
                known[node] = self.read("%memory", position(node, self._layout))
            else:
                known[node] = write_node(node, known)
        return known[root]

    def _write_pass(self, each: _PlannedPass) -> None:
        size, weights = self._next_entry("i64"), self._next_entry("ptr").text
        streams = {node: self._next_entry("ptr").text for node in each.plan.streams}
        positions = {leaf: self._next_entry("ptr").text for leaf in each.indexed}
        by_row = [node for node in each.plan.nodes if node.by_row and node not in streams]
        args = (arg for node in by_row if node not in positions for arg in node.args)
        used = dict.fromkeys([*each.plan.terms, *args])
        known = {node: self._scalar(node).spread(self.lanes) for node in used if not node.by_row}
        terms = dict(zip(each.targets, each.plan.terms, strict=True))
        single = [target for target in terms if not target.by_row]
        sums = dict(zip(single, self.accumulators(len(single)), strict=True))

        with self.loop(self.integer(0), size, self.lanes, list(sums.values())) as row:
            weight = self.read(weights, row, lanes=self.lanes)
            counts = weight.compare("une", 0)
            known |= {node: self.read(pointer, row, lanes=self.lanes) for node, pointer in streams.items()}
            for node in by_row:
                known[node] = self._gather(positions[node], row) if node in positions else write_node(node, known)
            for target, term in terms.items():
                if target.by_row:
                    self._scatter(select(counts, known[term] * weight, 0), positions[target], row)
                else:
                    old = sums[target]
                    sums[target] = self.carry(old, select(counts, muladd(known[term], weight, old), old))

        for target, vector in sums.items():
            self._add_to(position(target, self._layout), add_lanes(vector))

    def _places(self, positions: str, row: Value) -> list[Value]:
        first = self.offset(positions, row)
        return [self.read(first, lane, "i64") for lane in range(self.lanes)]

    def _gather(self, positions: str, row: Value) -> Value:
        vector = Value(self.code, "poison", self.lanes)
        for lane, place in enumerate(self._places(positions, row)):
            vector = vector.derive(f"insertelement {vector}, {self.read('%memory', place)}, i32 {lane}")
        return vector

    def _scatter(self, vector: Value, positions: str, row: Value) -> None:
        for lane, place in enumerate(self._places(positions, row)):
            self._add_to(place, self._zero.derive(f"extractelement {vector}, i32 {lane}"))

    def _add_to(self, place: Value | int, number: Value) -> None:
        self.write(self.read("%memory", place) + number, "%memory", place)
