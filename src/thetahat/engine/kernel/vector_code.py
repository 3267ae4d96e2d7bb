"""The body of a function in LLVM IR, written as loops and branches over arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, Expr, walk
from thetahat.engine.kernel.code import Code, Value, muladd
from thetahat.engine.kernel.forms import form
from thetahat.engine.kernel.library import python_function
from thetahat.engine.kernel.loop import ARRAY_DATA


class Address(NamedTuple):
    """A register's first vector, and the doubles from one to the next."""

    pointer: str
    stride: Value | int


class VectorCode:
    """The body of one function."""

    def __init__(self, lanes: int, has_fma: bool) -> None:
        self.code, self.lanes = Code(has_fma), lanes
        self.vector = Value(self.code, "", lanes)
        self.code.begin("entry")

    def integer(self, value: str | int) -> Value:
        return Value(self.code, str(value), 1, "i64")

    def at(self, address: Address, index: Value | int) -> str:
        """The pointer to one of a register's vectors."""
        offset = index if address.stride == 1 else index * address.stride
        if offset == 0:
            return address.pointer
        return self.code.let(f"getelementptr double, ptr {address.pointer}, {self.integer(0).like(offset)}")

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
    def loop(self, first: Value, last: Value, stride: int = 1, carried: Sequence[Value] = ()) -> Iterator[Value]:
        """A body that runs at least once. Each `carried` accumulator starts at 0, and the body must `carry` it on."""
        code = self.code
        before, label = code.block, f"loop{len(code.lines)}"
        code.write(f"br label %{label}")
        code.begin(label)
        code.write(f"%{label}.i = phi i64 [{first.text}, %{before}], [%{label}.next, %{label}.tail]")
        for each in carried:
            sources = f"[zeroinitializer, %{before}], [{each.text}.next, %{label}.tail]"
            code.write(f"{each.text} = phi {each.type} {sources}")
        with code.apart():
            yield self.integer(f"%{label}.i")
        code.write(f"br label %{label}.tail")
        code.begin(f"{label}.tail")
        code.write(f"%{label}.next = add i64 %{label}.i, {stride}")
        code.write(f"%{label}.more = icmp slt i64 %{label}.next, {last.text}")
        code.write(f"br i1 %{label}.more, label %{label}, label %{label}.end")
        code.begin(f"{label}.end")

    def accumulators(self, count: int) -> list[Value]:
        """Vectors for the next loop to carry."""
        return [Value(self.code, f"%sum{len(self.code.lines)}.{k}", self.lanes) for k in range(count)]

    def carry(self, accumulator: Value, value: Value) -> Value:
        """Hand a value on to the next turn of the loop. What this gives holds the last one, after the loop."""
        self.code.write(f"{accumulator.text}.next = bitcast {value} to {value.type}")
        return Value(self.code, f"{accumulator.text}.next", self.lanes)

    @contextmanager
    def when(self, condition: Value, then_to: str = "") -> Iterator[None]:
        """A body that runs only if the condition holds, and may then jump to a label."""
        label = f"when{len(self.code.lines)}"
        self.code.write(f"br i1 {condition.text}, label %{label}, label %{label}.end")
        self.code.begin(label)
        with self.code.apart():
            yield
        self.code.write(f"br label %{then_to or f'{label}.end'}")
        self.code.begin(f"{label}.end")

    def offset(self, pointer: str, index: Value | int) -> str:
        """The pointer to a number of an array."""
        return self.at(Address(pointer, 1), index)

    def read(self, pointer: str, index: Value | int, element: str = "double", lanes: int = 1) -> Value:
        """Numbers of an array. Unlike `load`, it never reuses an earlier load, so they may have been written since."""
        place = self.offset(pointer, index)
        value = Value(self.code, f"%read{len(self.code.lines)}", lanes, element)
        self.code.write(f"{value.text} = load {value.type}, ptr {place}, align 8")
        return value

    def write(self, value: Value, pointer: str, index: Value | int) -> None:
        """Store numbers in an array."""
        self.store(value, self.offset(pointer, index))

    def whole_number(self, position: int) -> Value:
        """An argument that is a Python integer."""
        return self.integer(
            self.code.let(python_function("i64", "PyLong_AsLongLong", f"ptr {self.argument(position)}"))
        )

    @contextmanager
    def without_gil(self) -> Iterator[None]:
        """A body during which other Python threads run."""
        self.code.write(f"%thread = {python_function('ptr', 'PyEval_SaveThread')}")
        yield
        self.code.write(python_function("void", "PyEval_RestoreThread", "ptr %thread"))

    def argument(self, position: int) -> str:
        """One of the Python objects that the kernel is called with."""
        return self.code.let(f"load ptr, ptr {self.at(Address('%args', 1), position)}")

    def array(self, position: int) -> str:
        """The data of an argument that is an array."""
        return self.code.let(f"load ptr, ptr {self.at(Address(self.argument(position), 1), ARRAY_DATA)}")

    def finish(self) -> None:
        self.code.write(f"%result = {python_function('ptr', 'PyLong_FromLongLong', 'i64 0')}", "ret ptr %result")
