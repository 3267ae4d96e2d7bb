"""A solver's `Routine` as machine code. Each lane of a vector is one trajectory.

    kernel(memory, stops, outputs, scratch, trajectories, number of stops, first, last)

The first four are contiguous arrays, as for `loop.py`. The trajectories are a whole number of vectors, and `scratch`
has room for every register of one vector, and one more vector.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, Expr, unknowns, walk
from thetahat.engine.kernel import jit
from thetahat.engine.kernel.code import Code, Value, muladd
from thetahat.engine.kernel.forms import form
from thetahat.engine.kernel.library import python_function
from thetahat.engine.kernel.loop import ARRAY_DATA, module
from thetahat.engine.ode.routine import OUTPUT, STOP, AssignCall, AssignSum, Formulas, Instruction, Routine, spans
from thetahat.engine.threads import share
from thetahat.numerics.arrays import Array
from thetahat.numerics.chunks import slices

#: Trajectories in one piece of work, after which Python can see Ctrl-C.
_PIECE = 256


def is_compilable(routine: Routine) -> bool:
    """Whether each of its operations has a compiled form."""
    return all(form(node) is not None for node in walk(routine.expressions()) if node.args)


class CompiledRoutine:
    """It is called as the routine is."""

    def __init__(self, routine: Routine) -> None:
        self._lanes = jit.lanes()
        self._room = (sum(routine.sizes.values()) + 1) * self._lanes
        self._function = jit.build(_RoutineWriter(routine, self._lanes, jit.has_fma()).source())

    def __call__(self, memory: Array, stops: Array, outputs: Array) -> None:
        count = memory.shape[1]
        width = count + -count % self._lanes
        arrays = [memory, stops, outputs]
        if width > count or not all(array.flags.c_contiguous for array in arrays):
            arrays = [array.take(np.arange(width), axis=-1, mode="clip") for array in arrays]

        def run(piece: slice) -> None:
            self._function(*arrays, np.zeros(self._room), width, len(stops), piece.start, piece.stop)

        if width > _PIECE:
            share(run, slices(width, _PIECE))
        else:
            run(slice(0, width))
        if arrays[0] is not memory:
            memory[:] = arrays[0][..., :count]
            outputs[:] = arrays[2][..., :count]


class _Address(NamedTuple):
    """A register's first vector, and the doubles from one to the next."""

    pointer: str
    stride: Value | int


class _VectorCode:
    """The body of one function."""

    def __init__(self, lanes: int, has_fma: bool) -> None:
        self.code, self.lanes = Code(has_fma), lanes
        self.vector = Value(self.code, "", lanes)
        self.code.begin("entry")

    def integer(self, value: str | int) -> Value:
        return Value(self.code, str(value), 1, "i64")

    def at(self, address: _Address, index: Value | int) -> str:
        """The pointer to one of a register's vectors."""
        offset = (self.integer(index) if isinstance(index, int) else index) * address.stride
        return self.code.let(f"getelementptr double, ptr {address.pointer}, {offset}")

    def load(self, pointer: str) -> Value:
        return self.vector.derive(f"load {self.vector.type}, ptr {pointer}, align 8")

    def store(self, value: Value, pointer: str) -> None:
        self.code.write(f"store {value}, ptr {pointer}, align 8")

    def evaluate(self, root: Expr, known: dict[Expr, Value], read: Callable[[Expr], Value]) -> Value:
        """An expression, with `read` for its leaves. Its nodes are added to those that are `known`."""
        for node in walk([root], stop=known):
            if node in known:
                continue
            if not node.args:
                known[node] = self.vector.like(node.number) if node.op is CONSTANT else read(node)
            elif node.op is ops.add and node.args[1].op is ops.multiply:
                first, second = node.args[1].args
                known[node] = muladd(known[first], known[second], known[node.args[0]])
            else:
                found = form(node)
                assert found is not None
                known[node] = found.write(*(known[arg] for arg in node.args))
        return known[root]

    @contextmanager
    def loop(self, first: Value, last: Value, stride: int = 1, carried: str = "") -> Iterator[Value]:
        """A body that runs at least once. `carried` names a vector that starts at 0, and goes on as `carried`.next."""
        code = self.code
        before, label = code.block, f"loop{len(code.lines)}"
        code.write(f"br label %{label}")
        code.begin(label)
        code.write(f"%{label}.i = phi i64 [{first.text}, %{before}], [%{label}.next, %{label}.tail]")
        if carried:
            sources = f"[zeroinitializer, %{before}], [{carried}.next, %{label}.tail]"
            code.write(f"{carried} = phi {self.vector.type} {sources}")
        with code.apart():
            yield self.integer(f"%{label}.i")
        code.write(f"br label %{label}.tail")
        code.begin(f"{label}.tail")
        code.write(f"%{label}.next = add i64 %{label}.i, {stride}")
        code.write(f"%{label}.more = icmp slt i64 %{label}.next, {last.text}")
        code.write(f"br i1 %{label}.more, label %{label}, label %{label}.end")
        code.begin(f"{label}.end")

    def indices(self, size: int, carried: str = "") -> Iterator[Value | int]:
        """The index of a register's numbers, once, for a body that is to run on each."""
        if size == 1 and not carried:
            with self.code.apart():
                yield 0
        else:
            with self.loop(self.integer(0), self.integer(size), carried=carried) as index:
                yield index


class _RoutineWriter(_VectorCode):
    """Every instruction is written `apart`, so that no load is reused after a store."""

    def __init__(self, routine: Routine, lanes: int, has_fma: bool) -> None:
        super().__init__(lanes, has_fma)
        self.routine = routine
        self.addresses: dict[Expr, _Address] = {}
        self.functions: dict[Formulas, str] = {}

    def source(self) -> str:
        """The module in LLVM IR."""
        self._write_kernel()
        helpers = [line for formulas, name in self.functions.items() for line in self._function(formulas, name)]
        return module(self.code, self.lanes, helpers)

    def _write_kernel(self) -> None:
        code, routine = self.code, self.routine
        args = [code.let(f"load ptr, ptr {self.at(_Address('%args', 1), k)}") for k in range(8)]
        memory, stops, outputs, scratch = (
            code.let(f"load ptr, ptr {self.at(_Address(array, 1), ARRAY_DATA)}") for array in args[:4]
        )
        width, n_stops, first, last = (
            self.integer(code.let(python_function("i64", "PyLong_AsLongLong", f"ptr {number}"))) for number in args[4:]
        )
        thread = code.let(python_function("ptr", "PyEval_SaveThread"))
        # A vector that straddles two cache lines is slow to load.
        misalignment = (self.integer(0) - self.integer(code.let(f"ptrtoint ptr {scratch} to i64"))) & (
            8 * self.lanes - 1
        )
        aligned = _Address(code.let(f"getelementptr i8, ptr {scratch}, {misalignment}"), self.lanes)
        local = spans(routine.sizes)

        with self.loop(first, last, self.lanes) as lane:
            self.addresses = {name: _Address(self.at(aligned, at.start), self.lanes) for name, at in local.items()}
            memory_at, stops_at, outputs_at = (
                _Address(self.at(_Address(array, 1), lane), width) for array in (memory, stops, outputs)
            )
            n_kept = sum(routine.kept.values())  # they come first in both
            self._copy(memory_at, aligned, n_kept)
            self._write(routine.begin)
            with self.loop(self.integer(0), n_stops) as stop:
                self._copy(_Address(self.at(stops_at, stop), width), self.addresses[STOP], 1)
                self._while_running()
                self.addresses[OUTPUT] = _Address(self.at(outputs_at, stop * routine.sizes[OUTPUT]), width)
                self._write(routine.record)
            self._copy(aligned, memory_at, n_kept)
        code.write(python_function("void", "PyEval_RestoreThread", f"ptr {thread}"))
        code.write(f"%result = {python_function('ptr', 'PyLong_FromLongLong', 'i64 0')}", "ret ptr %result")

    def _copy(self, source: _Address, target: _Address, size: int) -> None:
        for index in self.indices(size):
            self.store(self.load(self.at(source, index)), self.at(target, index))

    def _while_running(self) -> None:
        code = self.code
        code.write("br label %test")
        code.begin("test")
        with code.apart():
            running = self._value(self.routine.running, 0).compare("une", 0).any()
        code.write(f"br i1 {running}, label %step, label %reached")
        code.begin("step")
        self._write(self.routine.step)
        code.write("br label %test")
        code.begin("reached")

    def _value(self, expr: Expr, index: Value | int) -> Value:
        def read(register: Expr) -> Value:
            return self.load(self.at(self.addresses[register], index if self.routine.sizes[register] > 1 else 0))

        return self.evaluate(expr, {}, read)

    def _write(self, instructions: Sequence[Instruction]) -> None:
        sizes = self.routine.sizes
        for each in instructions:
            target = self.addresses[each.target]
            if isinstance(each, AssignCall):
                name = self.functions.setdefault(each.formulas, f"formulas{len(self.functions)}")
                pointers = [f"ptr {self.addresses[register].pointer}" for register in (*each.registers, each.target)]
                self.code.write(f"call void @{name}({', '.join(pointers)})")
            elif isinstance(each, AssignSum):
                total = Value(self.code, f"%total{len(self.code.lines)}", self.lanes)
                for index in self.indices(max(sizes[leaf] for leaf in unknowns([each.value])), total.text):
                    self.code.write(f"{total.text}.next = fadd {total}, {self._value(each.value, index).text}")
                self.store(Value(self.code, f"{total.text}.next", self.lanes), target.pointer)
            else:
                for index in self.indices(sizes[each.target]):
                    self.store(self._value(each.value, index), self.at(target, index))

    def _function(self, formulas: Formulas, name: str) -> list[str]:
        """The formulas as a function of pointers to their registers, the result's last."""
        body = _VectorCode(self.lanes, self.code.has_fma)
        addresses = [_Address(f"%register{k}", self.lanes) for k in range(len(formulas.inputs) + 1)]
        places = {
            leaf: (addresses[k], at) for k, leaves in enumerate(formulas.inputs) for at, leaf in enumerate(leaves)
        }
        known: dict[Expr, Value] = {}
        for at, output in enumerate(formulas.outputs):
            value = body.evaluate(output, known, lambda leaf: body.load(body.at(*places[leaf])))
            body.store(value, body.at(addresses[-1], at))
        self.code.declarations |= body.code.declarations
        pointers = ", ".join(f"ptr noalias {address.pointer}" for address in addresses)
        return [f"define internal void @{name}({pointers}) #0 {{", *body.code.lines, "ret void", "}"]
