"""A `Sweep` as one compiled function: a loop over problems around a loop over rows, with the states in registers.

    kernel(scalars, table, stored, sums, problems, size, first, last)

The first four arguments are contiguous NumPy arrays, and the call is made as in `loop`. `scalars` has a row for each
problem. `table` holds an address for each stream, and how many problems in turn share each of its rows of values.
A row needs the one before it, so vector lanes run across problems. Spare lanes repeat the last problem.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, ZERO, Expr, walk
from thetahat.engine.implicit import compute, dependents
from thetahat.engine.interpreter import plain_products
from thetahat.engine.kernel import jit
from thetahat.engine.kernel.code import Code, Value, select
from thetahat.engine.kernel.forms import form
from thetahat.engine.kernel.library import python_function
from thetahat.engine.kernel.loop import ARRAY_DATA, module
from thetahat.engine.threads import share
from thetahat.numerics.arrays import Array

if TYPE_CHECKING:
    from thetahat.engine.sweep import Sweep

#: Rows × nodes in one call. A thread is worth that much work, and Ctrl-C is seen after it.
_PIECE = 4_000_000
#: The flag lets LLVM fuse a product with a sum, which shortens the chain from one row's states to the next's.
_FUSED = {ops.add: "fadd contract", ops.subtract: "fsub contract", ops.multiply: "fmul contract"}
#: Problems to a vector. A function with vectors is a second one to build, which this many problems × rows repay.
_LANES, _WORTH_VECTORS = 4, 8_000


def compiled(sweep: Sweep) -> SequentialKernel | None:
    """The kernel of a sweep, or None if an operation on its states has no compiled form."""
    uncompiled = [node for node in sweep.nodes() if node.args and form(node) is None]
    if not dependents(sweep.roots, dict.fromkeys(sweep.states)).keys().isdisjoint(uncompiled):
        return None
    return SequentialKernel(sweep, uncompiled)


class SequentialKernel:
    """The `extras` are free of the states and have no compiled form, so NumPy computes them beforehand."""

    def __init__(self, sweep: Sweep, extras: Sequence[Expr]) -> None:
        self._sweep, self._extras = sweep, extras
        by_row = dependents(extras, dict.fromkeys(sweep.streams))
        self._scalars = [*sweep.scalars, *(node for node in extras if node not in by_row)]
        self._streams = [*sweep.streams, *(node for node in extras if node in by_row)]
        self._work = len(sweep.nodes(extras)) + 1
        self._functions: dict[tuple[bool, int, bool], Callable[..., int]] = {}

    def run(self, given: Mapping[Expr, Any], problems: int, size: int, plain: bool) -> tuple[Array, Array]:
        """As `Sweep.__call__`."""
        if self._extras:
            given = {**given, **dict(zip(self._extras, compute(self._extras, given), strict=True))}
        scalars = np.empty((problems, len(self._scalars)))
        for k, node in enumerate(self._scalars):
            scalars[:, k : k + 1] = given[node]
        streams = [_stream(given[node], problems, size) for node in self._streams]
        table = np.array([(x.ctypes.data, problems // len(x)) for x in streams], dtype=np.int64)
        stored = np.empty((len(self._sweep.stored), problems, size))
        sums = np.empty((problems, len(self._sweep.summed)))
        lanes = _LANES if 2 * problems > _LANES and problems * size >= _WORTH_VECTORS else 1
        in_step = lanes > 1 and all(len(x) == 1 or problems // len(x) % lanes == 0 for x in streams)
        function = self._function(plain, lanes, in_step)
        step = lanes * max(1, _PIECE // (size * self._work))

        def piece(first: int) -> None:
            function(scalars, table, stored, sums, problems, size, first, min(first + step, problems))

        if step >= problems:
            piece(0)
        else:
            share(piece, range(0, problems, step))
        return stored, sums

    def _function(self, plain: bool, lanes: int, in_step: bool) -> Callable[..., int]:
        """With `in_step`, all lanes read the same values of each stream."""
        if (plain, lanes, in_step) not in self._functions:
            code = Code(jit.has_fma())
            products = plain_products(self._sweep.roots) if plain else set()
            _SequentialLoop(code, self._sweep, self._scalars, self._streams, products, lanes, in_step)
            self._functions[plain, lanes, in_step] = jit.build(module(code, lanes))
        return self._functions[plain, lanes, in_step]


def _stream(values: Any, problems: int, size: int) -> Array:
    """Contiguous, with rows of `size` values, whose number divides that of the problems. The kernel trusts that."""
    array = np.asarray(values, dtype=np.float64)
    count = len(array) if array.ndim == 2 else 1
    shape = (problems if problems % count else count), size
    if array.shape == shape and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(np.broadcast_to(array, shape), order="C")


class _SequentialLoop:
    """Writes the function into `code` as it is made."""

    def __init__(
        self,
        code: Code,
        sweep: Sweep,
        scalars: Sequence[Expr],
        streams: Sequence[Expr],
        plain: Collection[Expr],
        lanes: int,
        in_step: bool,
    ) -> None:
        self.code, self.sweep, self.plain = code, sweep, plain
        self.in_step = in_step
        self.lanes, self.zero = lanes, Value(code, "", lanes).like(0)
        self.known: dict[Expr, Value] = {}
        self._open_problem(scalars, streams)
        varying = dependents(sweep.roots, dict.fromkeys([*sweep.states, *streams]))
        self._values(node for node in sweep.nodes([*scalars, *streams]) if node not in varying)
        self._close_problem(self._rows())

    def _integer(self, text: str) -> Value:
        return Value(self.code, text, 1, "i64")

    def _at(self, pointer: str, index: Value | int) -> str:
        return self.code.let(f"getelementptr double, ptr {pointer}, {self._integer('').like(index)}")

    def _load(self, pointer: str, index: Value | int, element: str = "double") -> Value:
        return Value(self.code, self.code.let(f"load {element}, ptr {self._at(pointer, index)}"), 1, element)

    def _gather(self, pointers: Sequence[str], index: Value | int) -> Value:
        """Each lane's number from its own array, or from one that all share."""
        if self.lanes == 1:
            return self._load(pointers[0], index)
        if len(pointers) == 1:
            return self._load(pointers[0], index).spread(self.lanes)
        vector = Value(self.code, "poison", self.lanes)
        for lane, pointer in enumerate(pointers):
            vector = vector.derive(f"insertelement {vector}, {self._load(pointer, index)}, i32 {lane}")
        return vector

    def _scatter(self, value: Value, pointers: Sequence[str], index: Value | int) -> None:
        for lane, pointer in enumerate(pointers):
            number = value.text if self.lanes == 1 else self.code.let(f"extractelement {value}, i32 {lane}")
            self.code.write(f"store double {number}, ptr {self._at(pointer, index)}")

    def _own(self, pointer: str, stride: Value | int) -> list[str]:
        """Where each lane's problem has its part of an array."""
        return [self._at(pointer, problem * stride) for problem in self.problems]

    def _values(self, roots: Iterable[Expr]) -> list[Value]:
        roots, known = list(roots), self.known
        for node in walk(roots, stop=known):
            if node in known:
                continue
            if node.op is CONSTANT:
                known[node] = self.zero.like(node.number)
            elif node in self.plain or node.op in _FUSED:
                known[node] = known[node.args[0]].apply(_FUSED.get(node.op, _FUSED[ops.multiply]), known[node.args[1]])
            else:
                found = form(node)
                assert found is not None
                known[node] = found.write(*(known[arg] for arg in node.args))
        return [known[root] for root in roots]

    def _open_problem(self, scalars: Sequence[Expr], streams: Sequence[Expr]) -> None:
        code = self.code
        code.begin("entry")
        args = [self._load("%args", k, "ptr") for k in range(8)]
        inputs, table, self.stored, self.sums = (self._load(array.text, ARRAY_DATA, "ptr").text for array in args[:4])
        for name, number in zip(("problems", "size", "first", "last"), args[4:], strict=True):
            code.write(f"%{name} = {python_function('i64', 'PyLong_AsLongLong', str(number))}")
        code.write(f"%thread = {python_function('ptr', 'PyEval_SaveThread')}", "br label %problem")
        code.begin("problem")
        code.write("%i = phi i64 [%first, %entry], [%i.next, %problem.end]")
        first, last = self._integer("%i"), self._integer("%last") - 1
        self.problems = [select(first + lane < last, first + lane, last) for lane in range(self.lanes)]
        self.known |= {node: self._gather(self._own(inputs, len(scalars)), k) for k, node in enumerate(scalars)}
        self.streams = {}
        readers = self.problems[:1] if self.in_step else self.problems
        for k, node in enumerate(streams):
            address, sharing = self._load(table, 2 * k, "ptr").text, self._load(table, 2 * k + 1, "i64")
            places = (problem.apply("udiv", sharing) * self._integer("%size") for problem in readers)
            self.streams[node] = [self._at(address, place) for place in places]

    def _close_problem(self, sums: Sequence[Value]) -> None:
        code = self.code
        for k, total in enumerate(sums):
            self._scatter(total, self._own(self.sums, len(sums)), k)
        code.write("br label %problem.end")
        code.begin("problem.end")
        code.write(f"%i.next = add i64 %i, {self.lanes}", "%more = icmp slt i64 %i.next, %last")
        code.write("br i1 %more, label %problem, label %exit")
        code.begin("exit")
        code.write(python_function("void", "PyEval_RestoreThread", "ptr %thread"))
        code.write(f"%result = {python_function('ptr', 'PyLong_FromLongLong', 'i64 0')}", "ret ptr %result")

    def _rows(self) -> list[Value]:
        """The loop over the rows. Gives the sums."""
        code, sweep, lanes = self.code, self.sweep, self.lanes
        size, step = self._integer("%size"), self._integer("%step")
        stride = self._integer("%problems") * size
        outputs = [self._own(self._at(self.stored, stride * k), size) for k in range(len(sweep.stored))]
        states = [Value(code, f"%state{k}", lanes) for k in range(len(sweep.recursions))]
        sums = [Value(code, f"%sum{k}", lanes) for k in range(len(sweep.summed))]
        code.write("br label %rows.before")
        code.begin("rows.before")
        code.write("br label %rows")
        code.begin("rows")
        code.write("%step = phi i64 [0, %rows.before], [%step.next, %rows.end]")
        phis = len(code.lines)  # they are written last, once the values that they carry have names
        code.write(*[""] * len(states + sums))
        row = size - step - 1 if sweep.backward else step
        self.known |= {node: self._gather(pointers, row) for node, pointers in self.streams.items()}

        is_first = step.compare("eq", 0)
        restarts = self._values([sweep.restarts])[0].compare("une", 0) | (
            is_first.spread(lanes) if lanes > 1 else is_first
        )
        firsts = [recursion.first for recursion in sweep.recursions]
        current = self._if("restart", restarts, states, lambda: self._values(firsts))
        self.known |= zip(sweep.states, current, strict=True)
        for pointers, term in zip(outputs, sweep.stored, strict=True):
            self._scatter(self._values([term])[0], pointers, row)
        nexts = self._values(recursion.next for recursion in sweep.recursions)
        totals = [self._plus(total, term) for total, term in zip(sums, sweep.summed, strict=True)]
        if any(term is not ZERO for term in sweep.rare):
            rarely, usual = self._values([sweep.rarely])[0].compare("une", 0), totals
            totals = self._if("rare", rarely, usual, lambda: list(map(self._plus, usual, sweep.rare)))

        # Naming each value by a bitcast to its own type would not do: LLVM miscompiles scalar phis that are so joined.
        for k, (carried, value) in enumerate(zip(states + sums, nexts + totals, strict=True)):
            sources = f"[zeroinitializer, %rows.before], [{value.text}, %rows.end]"
            code.lines[phis + k] = f"{carried.text} = phi {carried.type} {sources}"
        code.write("br label %rows.end")
        code.begin("rows.end")
        code.write("%step.next = add i64 %step, 1", "%left = icmp slt i64 %step.next, %size")
        code.write("br i1 %left, label %rows, label %epilogue")
        code.begin("epilogue")
        return totals

    def _plus(self, total: Value, term: Expr) -> Value:
        return total if term is ZERO else total.apply(_FUSED[ops.add], self._values([term])[0])

    def _if(self, label: str, condition: Value, usual: list[Value], write: Callable[[], list[Value]]) -> list[Value]:
        """What `write` computes where a condition holds, which is seldom, and elsewhere the usual values."""
        code, known, before = self.code, self.known.copy(), self.code.block
        code.write(f"br i1 {condition.any()}, label %{label}, label %{label}.end, !prof !0")
        code.begin(label)
        with code.apart():
            changed = write()
            if self.lanes > 1:
                changed = [select(condition, new, old) for new, old in zip(changed, usual, strict=True)]
        inside, self.known = code.block, known
        code.write(f"br label %{label}.end")
        code.begin(f"{label}.end")
        for k, (old, new) in enumerate(zip(usual, changed, strict=True)):
            code.write(f"%{label}{k} = phi {old.type} [{old.text}, %{before}], [{new.text}, %{inside}]")
        return [Value(code, f"%{label}{k}", self.lanes) for k in range(len(usual))]
