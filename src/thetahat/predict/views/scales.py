"""The scale on which a covariate enters an expression: as it is, by its logarithm, or by its reciprocal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, Expr, column, walk
from thetahat.numerics.arrays import Array

#: A line is straight if it departs from its chord by less than this share of its rise.
_STRAIGHT = 1e-4


class Spacing(Enum):
    """The function of a covariate in which steps along an axis are even."""

    LINEAR = "linear"
    LOGARITHMIC = "logarithmic"
    RECIPROCAL = "reciprocal"


@dataclass(frozen=True)
class AxisScale:
    """The `spacing` applies to x + shift. `forward` rises with x, so an axis keeps its direction."""

    spacing: Spacing = Spacing.LINEAR
    shift: float = 0.0

    @np.errstate(all="ignore")
    def forward(self, x: Array) -> Array:
        """The position of each value."""
        if self.spacing is Spacing.LINEAR:
            return x
        shifted = np.maximum(x + self.shift, 1e-300)  # the margin of an axis may reach past the pole
        return np.log(shifted) if self.spacing is Spacing.LOGARITHMIC else -1 / shifted

    @np.errstate(all="ignore")
    def back(self, position: Array) -> Array:
        """The value at each position."""
        if self.spacing is Spacing.LINEAR:
            return position
        shifted = np.exp(position) if self.spacing is Spacing.LOGARITHMIC else -1 / np.minimum(position, -1e-300)
        return shifted - self.shift

    def grid(self, low: float, high: float, count: int) -> Array:
        """Evenly placed values, whose ends are exactly the given ones."""
        first, last = self.forward(np.array([low, high]))
        return np.concatenate([[low], self.back(np.linspace(first, last, count)[1:-1]), [high]])


@dataclass(frozen=True)
class _ShiftedPower:
    """A node that equals factor·(x + shift)^power. The factor is free of x, and NaN unless it is a number."""

    factor: float = 1.0
    shift: float = 0.0
    power: float = 1.0

    def raised(self, exponent: float) -> _ShiftedPower:
        return _ShiftedPower(float(np.float64(self.factor) ** exponent), self.shift, self.power * exponent)

    def plus(self, number: float) -> _ShiftedPower | None:
        shift = float(self.shift + number / np.float64(self.factor))
        return replace(self, shift=shift) if self.power == 1 and np.isfinite(shift) else None

    @property
    def scale(self) -> AxisScale:
        """The scale on which the node itself is a straight line, if that is the reciprocal one."""
        return AxisScale(Spacing.RECIPROCAL, self.shift) if self.power == -1 else AxisScale()


def _number(node: Expr) -> float:
    return node.number if node.op is CONSTANT else np.nan


def _as_power(node: Expr, forms: dict[Expr, _ShiftedPower]) -> _ShiftedPower | None:
    """The form of a node, each of whose arguments has a form or is free of x."""
    first, last = node.args[0], node.args[-1]
    if node.op is ops.negative:
        return replace(forms[first], factor=-forms[first].factor)
    if node.op is ops.sqrt or (node.op is ops.power and last.op is CONSTANT):
        return forms[first].raised(0.5 if node.op is ops.sqrt else last.number)
    if node.op in (ops.multiply, ops.times, ops.divide):
        shifts = {forms[arg].shift for arg in node.args if arg in forms}
        one, other = (forms.get(arg) or _ShiftedPower(_number(arg), power=0) for arg in node.args)
        other = other.raised(-1) if node.op is ops.divide else other
        product = _ShiftedPower(one.factor * other.factor, min(shifts), one.power + other.power)
        return product if len(shifts) == 1 else None
    if node.op in (ops.add, ops.subtract):
        sign = -1 if node.op is ops.subtract else 1
        if first in forms:
            return forms[first].plus(sign * _number(last))
        return replace(forms[last], factor=sign * forms[last].factor).plus(_number(first))
    return None


def _use(node: Expr, argument: Expr, form: _ShiftedPower) -> AxisScale:
    """The scale on which a node that is no power of x reads an argument that is one."""
    if node.op is ops.log or (node.op is ops.power and argument is node.args[0]):  # x^b is exp(b·log x)
        return AxisScale(Spacing.LOGARITHMIC, form.shift)
    if node.op is ops.log1p and (moved := form.plus(1.0)):
        return AxisScale(Spacing.LOGARITHMIC, moved.shift)
    return form.scale


@np.errstate(all="ignore")
def entering_scale(roots: Sequence[Expr], name: str, values: Array) -> AxisScale:
    """The scale that all uses of a column share, if its `values` suit it. Otherwise the linear one.

    A comparison, such as x > 0, is the same on every scale, so it is no use.
    """
    forms = {column(name): _ShiftedPower()}
    holding = set(forms)
    uses: set[AxisScale] = set()
    for node in walk(roots):
        inner = [arg for arg in node.args if arg in holding]
        if not inner or node.op in (ops.less, ops.less_equal, ops.equal):
            continue
        holding.add(node)
        if all(arg in forms for arg in inner) and (form := _as_power(node, forms)):
            forms[node] = form
        else:
            uses.update(_use(node, arg, forms[arg]) for arg in inner if arg in forms)
    uses.update(forms[root].scale for root in roots if root in forms)
    found = uses.pop() if len(uses) == 1 else AxisScale()
    return found if values.min() + found.shift > 0 or _is_dose(found, values) else AxisScale()


def _is_dose(scale: AxisScale, values: Array) -> bool:
    """Whether only some zeros keep the values off a logarithmic axis. They can have a place beside it."""
    return scale == AxisScale(Spacing.LOGARITHMIC) and values.min() == 0 and len(np.unique(values)) > 2


def is_straight_in_logarithm(scale: AxisScale, x: Array, y: Array) -> bool:
    """Whether a positive curve is a straight line once its y axis is logarithmic too, as a power law is."""
    if scale.spacing is Spacing.LINEAR or len(x) < 3 or not (y > 0).all() or x.min() + scale.shift <= 0:
        return False
    positions, heights = scale.forward(x), np.log(y)
    chord = np.interp(positions, positions[[0, -1]], heights[[0, -1]])
    return bool(np.abs(heights - chord).max() < _STRAIGHT * np.ptp(heights))
