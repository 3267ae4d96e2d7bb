"""The Voigt profile and its derivatives in vector code. See `engine/special/voigt.py` for the recurrences.

Faddeeva's function comes from the trapezoid rule with a correction for its pole, on whichever of two grids keeps its
nodes further from the argument (Al Azah and Chandler-Wilde 2021). Unlike a rational approximation, that keeps the real
part's relative accuracy next to the real axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from thetahat.engine.graph import Expr
from thetahat.engine.kernel.code import Value, muladd, polynomial, select
from thetahat.engine.kernel.elementary import exp
from thetahat.engine.kernel.library import where_needed
from thetahat.engine.special.voigt import (
    ROOT_2,
    ROOT_PI,
    THIN,
    UNDERFLOW,
    WINGS,
    backwards,
    forwards,
    voigt_imag,
    voigt_real,
)

#: The rule's step, and its nodes on each side of 0. The error is about exp(-π²/step²).
_STEP, _NODES = 0.5, 12
#: cos(πr), and sin(πr)/r, as polynomials in r² for |r| <= ½.
_COS = [(-1) ** k * math.pi ** (2 * k) / math.factorial(2 * k) for k in range(11)]
_SIN = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10)]


@dataclass(frozen=True)
class _Complex:
    """The arithmetic that the recurrences need."""

    real: Value
    imag: Value

    def __add__(self, other: _Complex | complex) -> _Complex:
        if isinstance(other, _Complex):
            return _Complex(self.real + other.real, self.imag + other.imag)
        real = self.real + other.real if other.real else self.real
        return _Complex(real, self.imag + other.imag if other.imag else self.imag)

    def __mul__(self, other: _Complex | Value) -> _Complex:
        if isinstance(other, Value):
            return _Complex(self.real * other, self.imag * other)
        real = muladd(self.real, other.real, -(self.imag * other.imag))
        return _Complex(real, muladd(self.real, other.imag, self.imag * other.real))

    def __rmul__(self, number: complex) -> _Complex:
        """By a real or a purely imaginary number."""
        if number.imag:
            return _Complex(self.imag * -number.imag, self.real * number.imag)
        return _Complex(self.real * number.real, self.imag * number.real)

    def __truediv__(self, other: _Complex) -> _Complex:
        return self * other.reciprocal()

    def reciprocal(self) -> _Complex:
        """1 over it."""
        scale = 1 / muladd(self.real, self.real, self.imag * self.imag)
        return _Complex(self.real * scale, -self.imag * scale)


def _clockwise(half_turns: Value) -> tuple[_Complex, Value]:
    """exp(-iπr) for what is left of `half_turns` after the nearest whole number, and whether that number is odd."""
    whole = half_turns.intrinsic("rint")
    r = half_turns - whole
    is_odd = (whole * 0.5).intrinsic("floor").compare("une", whole * 0.5)
    return _Complex(polynomial(r * r, _COS), -r * polynomial(r * r, _SIN)), is_odd


def _faddeeva(x: Value, y: Value) -> _Complex:
    """w(x + iy), for 0 <= y < WINGS."""
    phase, on_whole_steps = _clockwise(x * (2 / _STEP))
    real_square, imag_square = (x - y) * (x + y), 2 * x * y
    # Σ weight/(z² - node²) over a common denominator, since a division costs as much as many products.
    plain, weighted, denominator = x.like(0), x.like(0), x.like(1)
    for k in range(_NODES):
        whole, half = (k * _STEP) ** 2, ((k + 0.5) * _STEP) ** 2
        gap = real_square - select(on_whole_steps, whole, half)
        size = muladd(gap, gap, imag_square * imag_square)
        weight = select(on_whole_steps, math.exp(-whole) / (1 if k else 2), math.exp(-half)) * denominator
        plain = muladd(plain, size, weight)
        weighted = muladd(weighted, size, weight * gap)
        denominator = denominator * size
    total = _Complex(weighted, -imag_square * plain) * ((2 * _STEP / math.pi) / denominator)
    turn, is_reversed = _clockwise(imag_square * (1 / math.pi))
    gaussian = turn * (select(is_reversed, -2, 2) * exp(-real_square))
    pole = gaussian / (phase * exp(y * (2 * math.pi / _STEP)) + 1.0)
    return _Complex(-y, x) * total + pole


def _derivatives(order: int, x: Value, sigma: Value, gamma: Value) -> list[Value]:
    """The real and the imaginary part of each derivative up to `order`, in turn."""
    scale = (1 / ROOT_2) / sigma
    real, imag = x * scale, gamma * scale
    near = (muladd(real, real, imag * imag) < WINGS**2) | ((imag < THIN) & (abs(real) < UNDERFLOW))

    def central() -> list[Value]:
        z = _Complex(select(near, real, 0), select(near, imag, 0))
        parts, factor = [], scale * (1 / ROOT_PI)
        for derivative in forwards(order, z, _faddeeva(z.real, z.imag)):
            parts += [derivative.real * factor, derivative.imag * factor]
            factor = factor * scale
        return parts

    def wings() -> list[Value]:
        found = backwards(order, _Complex(x, gamma).reciprocal(), sigma * sigma)
        return [part for derivative in found for part in (derivative.real, derivative.imag)]

    invalid = (sigma < 0) | (gamma < 0)
    parts = [x.like(math.nan)] * (2 * order + 2)
    parts = where_needed((near | invalid).apply("xor", 1), wings, parts)
    return where_needed(near & invalid.apply("xor", 1), central, parts)


def highest_order(nodes: Iterable[Expr]) -> int:
    """The highest derivative of the profile among the nodes."""
    return max((int(node.args[0].number) for node in nodes if node.op in (voigt_real, voigt_imag)), default=0)


def voigt_part(imaginary: bool, order: Value, x: Value, sigma: Value, gamma: Value) -> Value:
    """One part of one derivative. All those that the kernel needs at these arguments are computed together."""
    assert order.number is not None
    code = x.code
    key = f"voigt {x} {sigma} {gamma}"
    if key not in code.shared:
        code.shared[key] = _derivatives(code.voigt_order, x, sigma, gamma)
    return code.shared[key][2 * int(order.number) + imaginary]
