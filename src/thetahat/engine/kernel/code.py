"""LLVM IR as text, written through arithmetic on values. Text is many times quicker to make than llvmlite's objects."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

Number: TypeAlias = "Value | float"


class Code:
    """The body of one function. An instruction that was written before is not written again."""

    def __init__(self, has_fma: bool) -> None:
        #: Whether the processor has a fused multiply-add.
        self.has_fma = has_fma
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.block = "entry"
        self._known: dict[str, str] = {}
        #: Values that one operation has computed beside its own, for others to use.
        self.shared: dict[str, list[Value]] = {}
        #: The highest derivative of the Voigt profile that the function needs.
        self.voigt_order = 0

    def write(self, *lines: str) -> None:
        """Append lines as they stand."""
        self.lines += lines

    def let(self, instruction: str) -> str:
        """The register that holds the result of an instruction."""
        if instruction not in self._known:
            self._known[instruction] = f"%v{len(self.lines)}"
            self.lines.append(f"{self._known[instruction]} = {instruction}")
        return self._known[instruction]

    def begin(self, label: str) -> None:
        """Start a basic block."""
        self.block = label
        self.lines.append(f"{label}:")

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For code that may be jumped over: later instructions do not reuse its results."""
        known = self._known.copy()
        shared = self.shared.copy()
        yield
        self._known = known
        self.shared = shared

    def call(self, result: str, function: str, *args: tuple[str, str]) -> str:
        """Call a named function with (type, register) arguments."""
        self.declarations.add(f"declare {result} @{function}({', '.join(kind for kind, _ in args)})")
        return self.let(f"call {result} @{function}({', '.join(map(' '.join, args))})")


@dataclass(eq=False, slots=True)
class Value:
    """A register or a literal of `lanes` doubles, 64-bit integers or truth values. One lane is a plain scalar."""

    code: Code
    text: str
    lanes: int
    element: str = "double"
    #: The number, if this is a literal.
    number: float | None = None
    #: A value of the same magnitude, so that expit(x) and expit(-x) share their exponential.
    mirror: Value | None = None

    @property
    def type(self) -> str:
        """The type in IR."""
        return self.type_of(self.element)

    def type_of(self, element: str) -> str:
        """The type in IR with as many lanes of another element."""
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, other: Number) -> Value:
        """A number as a literal of this value's type."""
        if isinstance(other, Value):
            return other
        text = f"0x{struct.pack('>d', other).hex()}" if self.element == "double" else str(other)
        text = text if self.lanes == 1 else f"splat ({self.element} {text})"
        return Value(self.code, text, self.lanes, self.element, other)

    def derive(self, instruction: str, element: str | None = None) -> Value:
        """The result of an instruction, with as many lanes."""
        return Value(self.code, self.code.let(instruction), self.lanes, element or self.element)

    def apply(self, opcode: str, other: Number) -> Value:
        """An instruction of two operands."""
        return self.derive(f"{opcode} {self}, {self.like(other).text}")

    def compare(self, predicate: str, other: Number) -> Value:
        """A comparison by one of LLVM's predicates."""
        opcode = "fcmp" if self.element == "double" else "icmp"
        return self.derive(f"{opcode} {predicate} {self}, {self.like(other).text}", "i1")

    def cast(self, opcode: str, element: str) -> Value:
        """A conversion to another element."""
        return self.derive(f"{opcode} {self} to {self.type_of(element)}", element)

    def intrinsic(self, name: str, *others: Number) -> Value:
        """One of LLVM's functions of doubles."""
        suffix = "f64" if self.lanes == 1 else f"v{self.lanes}f64"
        args = [(self.type, self.like(arg).text) for arg in (self, *others)]
        return Value(self.code, self.code.call(self.type, f"llvm.{name}.{suffix}", *args), self.lanes)

    def spread(self, lanes: int) -> Value:
        """A scalar in every lane."""
        vector = Value(self.code, "poison", lanes, self.element)
        if self.number is not None:
            return vector.like(self.number)
        first = vector.derive(f"insertelement {vector}, {self}, i32 0")
        return first.derive(f"shufflevector {first}, {vector}, <{lanes} x i32> zeroinitializer")

    def any(self) -> str:
        """The register that says whether any lane is true."""
        if self.lanes == 1:
            return self.text
        return self.code.let(f"icmp ne i{self.lanes} {self.code.let(f'bitcast {self} to i{self.lanes}')}, 0")

    def __add__(self, other: Number) -> Value:
        return self.apply("fadd" if self.element == "double" else "add", other)

    def __sub__(self, other: Number) -> Value:
        return self.apply("fsub" if self.element == "double" else "sub", other)

    def __mul__(self, other: Number) -> Value:
        return self.apply("fmul" if self.element == "double" else "mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __truediv__(self, other: Number) -> Value:
        return self.apply("fdiv", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return Value(self.code, self.code.let(f"fneg {self}"), self.lanes, mirror=self.mirror or self)

    def __abs__(self) -> Value:
        return (self.mirror or self).intrinsic("fabs")

    def __lt__(self, other: Number) -> Value:
        return self.compare("olt" if self.element == "double" else "slt", other)

    def __gt__(self, other: Number) -> Value:
        return self.compare("ogt" if self.element == "double" else "sgt", other)

    def __and__(self, other: Number) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Number) -> Value:
        return self.apply("or", other)


def select(condition: Value, yes: Number, no: Number) -> Value:
    """`yes` in the lanes where the condition holds, `no` in the others."""
    model = next((x for x in (yes, no) if isinstance(x, Value)), Value(condition.code, "", condition.lanes))
    return model.derive(f"select {condition}, {model.like(yes)}, {model.like(no)}")


def muladd(a: Value, b: Number, c: Number) -> Value:
    """a·b + c, fused if the processor can."""
    return a.intrinsic("fmuladd", b, c)


def product_residual(a: Value, b: Value, near: Value) -> Value:
    """a·b - near, where the two nearly cancel, without the rounding of the product.

    A processor with no fused multiply-add would emulate one in a call to the C library for each lane. There the
    factors are split into halves, whose products are exact (Dekker 1971).
    """
    if a.code.has_fma:
        return a.intrinsic("fma", b, -near)
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    return ((a_high * b_high - near) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(x: Value) -> tuple[Value, Value]:
    """The leading 26 bits of x, and the rest. A mask cannot overflow, as Veltkamp's multiplication can."""
    high = (x.cast("bitcast", "i64") & -(1 << 27)).cast("bitcast", "double")
    return high, x - high


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial with these coefficients, lowest first, by Estrin's scheme: its steps overlap, Horner's do not."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while True:
        terms = [muladd(x, terms[i + 1], terms[i]) if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        if len(terms) == 1:
            return terms[0]
        x = x * x
