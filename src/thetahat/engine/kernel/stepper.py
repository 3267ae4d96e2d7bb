"""A solver's `Routine` as machine code. Each lane of a vector is one trajectory.

    kernel(memory, stops, outputs, scratch, table, trajectories, number of stops, first, last)

The first five are contiguous arrays, as for `loop.py`. The trajectories are a whole number of vectors, and `scratch`
has room for every register of one vector, and one more vector. `table` holds the addresses of the routine's formulas,
and the places and sizes of its registers. So one kernel serves most systems, and only their formulas are built anew.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from thetahat.engine.graph import Expr, unknowns, walk
from thetahat.engine.kernel import jit
from thetahat.engine.kernel.code import Value
from thetahat.engine.kernel.forms import form
from thetahat.engine.kernel.library import python_function
from thetahat.engine.kernel.loop import module
from thetahat.engine.kernel.vector_code import Address, VectorCode
from thetahat.engine.routine import (
    OUTPUT,
    STOP,
    Assign,
    AssignCall,
    AssignSum,
    Formulas,
    Instruction,
    Routine,
    spans,
)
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
        writer = _RoutineWriter(routine, self._lanes, jit.has_fma())
        self._function = _shared_kernel(module(writer.code, self._lanes))
        self._table = np.array(writer.table, dtype=np.int64)
        #: It owns the code that the table points to.
        self._formulas = jit.build(_formulas_source(writer.functions, self._lanes, jit.has_fma()))
        self._formulas(self._table)

    def __call__(self, memory: Array, stops: Array, outputs: Array) -> None:
        count = memory.shape[1]
        width = count + -count % self._lanes
        arrays = [memory, stops, outputs]
        if width > count or not all(array.flags.c_contiguous for array in arrays):
            arrays = [array.take(np.arange(width), axis=-1, mode="clip") for array in arrays]

        def run(piece: slice) -> None:
            self._function(*arrays, np.zeros(self._room), self._table, width, len(stops), piece.start, piece.stop)

        if width > _PIECE:
            share(run, slices(width, _PIECE))
        else:
            run(slice(0, width))
        if arrays[0] is not memory:
            memory[:] = arrays[0][..., :count]
            outputs[:] = arrays[2][..., :count]


@lru_cache(maxsize=64)
def _shared_kernel(source: str) -> Callable[..., int]:
    return jit.build(source)


class _RoutineWriter(VectorCode):
    """Writes the kernel as it is made. Each instruction is written `apart`, so no load is reused after a store."""

    def __init__(self, routine: Routine, lanes: int, has_fma: bool) -> None:
        super().__init__(lanes, has_fma)
        self.routine = routine
        #: The numbers that the kernel reads from its table, and the position there of each function's address.
        self.table: list[int] = []
        self.functions: dict[Formulas, int] = {}
        # Single numbers come first, at places that are the same for all systems. The kept registers stay together.
        sizes = routine.sizes
        singles = [register for register, size in sizes.items() if size == 1 and register not in routine.kept]
        self._spans = spans({register: sizes[register] for register in [*singles, *routine.kept, *sizes]})
        self._is_fixed = {register: span.start == at for at, (register, span) in enumerate(self._spans.items())}

        code = self.code
        memory, stops, outputs, scratch, self._table = map(self.array, range(5))
        width, n_stops, first, last = (
            self.integer(code.let(python_function("i64", "PyLong_AsLongLong", f"ptr {self.argument(k)}")))
            for k in range(5, 9)
        )
        thread = code.let(python_function("ptr", "PyEval_SaveThread"))
        # A vector that straddles two cache lines is slow to load.
        padding = (0 - self.integer(code.let(f"ptrtoint ptr {scratch} to i64"))) & (8 * lanes - 1)
        self._scratch = Address(code.let(f"getelementptr i8, ptr {scratch}, {padding}"), lanes)
        with self.loop(first, last, lanes) as lane:
            memory_at, stops_at, outputs_at = (
                Address(self.at(Address(array, 1), lane), width) for array in (memory, stops, outputs)
            )
            kept, n_kept = self._address(next(iter(routine.kept))), sum(routine.kept.values())
            self._copy(memory_at, kept, n_kept)
            self._write(routine.begin)
            with self.loop(self.integer(0), n_stops) as stop:
                self._copy(Address(self.at(stops_at, stop), width), self._address(STOP), 1)
                self._while_running()
                self._output = Address(self.at(outputs_at, stop * self._looked_up(sizes[OUTPUT])), width)
                self._write(routine.record)
            self._copy(kept, memory_at, n_kept)
        code.write(python_function("void", "PyEval_RestoreThread", f"ptr {thread}"))
        self.finish()

    def _entry(self, position: int, element: str) -> Value:
        return self.integer("").derive(f"load {element}, ptr {self.at(Address(self._table, 1), position)}", element)

    def _looked_up(self, number: int) -> Value:
        """A number that differs between systems."""
        self.table.append(number)
        return self._entry(len(self.table) - 1, "i64")

    def _address(self, register: Expr) -> Address:
        if register is OUTPUT:
            return self._output
        start = self._spans[register].start
        offset = start * self.lanes if self._is_fixed[register] else self._looked_up(start * self.lanes)
        return Address(self.at(Address(self._scratch.pointer, 1), offset), self.lanes)

    def _indices(self, size: int, carried: Sequence[Value] = ()) -> Iterator[Value | int]:
        """The index of a register's numbers, once, for a body that is to run on each."""
        if size == 1 and not carried:
            yield 0
        else:
            with self.loop(self.integer(0), self._looked_up(size), carried=carried) as index:
                yield index

    def _copy(self, source: Address, target: Address, size: int) -> None:
        for index in self._indices(size):
            self.store(self.load(self.at(source, index)), self.at(target, index))

    def _while_running(self) -> None:
        code = self.code
        code.write("br label %test")
        code.begin("test")
        with code.apart():
            running = self._reader(self.routine.running)(0).compare("une", 0).any()
        code.write(f"br i1 {running}, label %step, label %reached")
        code.begin("step")
        self._write(self.routine.step)
        code.write("br label %test")
        code.begin("reached")

    def _reader(self, expr: Expr) -> Callable[[Value | int], Value]:
        """What gives the expression at an index. The registers' addresses are found first, outside any loop."""
        addresses = {register: self._address(register) for register in unknowns([expr])}

        def at_index(index: Value | int) -> Value:
            def read(register: Expr) -> Value:
                return self.load(self.at(addresses[register], index if self.routine.sizes[register] > 1 else 0))

            return self.evaluate(expr, {}, read)

        return at_index

    def _write(self, instructions: Sequence[Instruction]) -> None:
        for instruction in instructions:
            with self.code.apart():
                if isinstance(instruction, AssignCall):
                    self._call(instruction)
                else:
                    self._assign(instruction)

    def _call(self, call: AssignCall) -> None:
        if call.formulas not in self.functions:
            self.functions[call.formulas] = len(self.table)
            self.table.append(0)
        pointers = [f"ptr {self._address(register).pointer}" for register in (*call.registers, call.target)]
        self.code.write(f"call void {self._entry(self.functions[call.formulas], 'ptr').text}({', '.join(pointers)})")

    def _assign(self, instruction: Assign | AssignSum) -> None:
        sizes = self.routine.sizes
        target, value_at = self._address(instruction.target), self._reader(instruction.value)
        if isinstance(instruction, Assign):
            for index in self._indices(sizes[instruction.target]):
                self.store(value_at(index), self.at(target, index))
            return
        (total,) = self.accumulators(1)
        for index in self._indices(max(sizes[register] for register in unknowns([instruction.value])), [total]):
            last = self.carry(total, total + value_at(index))
        self.store(last, target.pointer)


def _formulas_source(functions: dict[Formulas, int], lanes: int, has_fma: bool) -> str:
    """The functions, and a kernel that writes their addresses at these positions of its argument."""
    kernel = VectorCode(lanes, has_fma)
    table = Address(kernel.array(0), 1)
    lines = []
    for formulas, position in functions.items():
        body = VectorCode(lanes, has_fma)
        lines += _function(body, formulas, f"@formulas{position}")
        kernel.code.declarations |= body.code.declarations
        kernel.code.write(f"store ptr @formulas{position}, ptr {kernel.at(table, position)}")
    kernel.finish()
    return module(kernel.code, lanes, lines)


def _function(body: VectorCode, formulas: Formulas, name: str) -> list[str]:
    """The formulas as a function of pointers to their registers, the result's last."""
    addresses = [Address(f"%register{k}", body.lanes) for k in range(len(formulas.inputs) + 1)]
    places = {leaf: (addresses[k], at) for k, leaves in enumerate(formulas.inputs) for at, leaf in enumerate(leaves)}
    known: dict[Expr, Value] = {}
    for at, output in enumerate(formulas.outputs):
        value = body.evaluate(output, known, lambda leaf: body.load(body.at(*places[leaf])))
        body.store(value, body.at(addresses[-1], at))
    pointers = ", ".join(f"ptr noalias {address.pointer}" for address in addresses)
    return [f"define internal void {name}({pointers}) #0 {{", *body.code.lines, "ret void", "}"]
