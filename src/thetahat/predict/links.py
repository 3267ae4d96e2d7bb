"""Scales on which an estimate is nearly normal: the argument of a link, or the log or logit of a range."""

from __future__ import annotations

import math

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr, column, substitute
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.families.base import Distribution
from thetahat.numerics.arrays import Array

#: Functions that level off at both ends, and those that keep or reverse the order of their one uncertain argument.
SQUASHING = (ops.expit, ops.ndtr, ops.erf, ops.tanh, ops.arctan)
_LINEAR = (ops.add, ops.subtract, ops.multiply, ops.times, ops.negative, ops.divide)
_INNER = "#inner"


def inner_part(expr: Expr, links: tuple[object, ...] = SQUASHING) -> Expr:
    """The argument of a link such as expit, if the expression is a linear function of one. Otherwise itself."""
    node = expr
    while len(varying := [arg for arg in node.args if arg.has_parameters]) == 1:
        if node.op in links:
            return varying[0]
        if node.op not in _LINEAR or (node.op is ops.divide and varying[0] is node.args[1]):
            break
        node = varying[0]
    return expr


def outer_part(expr: Expr, inner: Expr, values: Array, rows: Rows) -> Array:
    """The expression where its inner part takes the given values."""
    return on_rows(substitute([expr], {inner: column(_INNER)})[0], rows, {_INNER: values})


def move(value: Array, step: Array, low: Array | float, high: Array | float) -> Array:
    """value + step to first order, but on a scale that cannot leave the range: a logit, a log, or the identity."""
    with np.errstate(all="ignore"):
        room = 1 / (1 / (value - low) + 1 / (high - value))
        distance = step / room  # on the logit or log scale
        change = np.where(np.isinf(room), step, room / (1 / np.expm1(distance) + room / (high - value)))
        moved = value + np.where((room == 0) | (step == 0), 0.0, change)
        # Close to an end, value + change cancels to rounding error. The gap that is left to that end does not.
        end, other_end = np.where(step < 0, low, high), np.where(step < 0, high, low)
        share = room / np.abs(other_end - value)
        gap = (value - end) / (share + (1 - share) * np.exp(np.abs(distance)))
        near_end = np.isfinite(end) & (room > 0) & (np.abs(gap) < np.abs(value - end) / 2)
        return np.asarray(np.clip(np.where(near_end, end + gap, moved), low, high))


def fixed_ends(distribution: Distribution, rows: Rows) -> tuple[Array, Array]:
    """The ends of the support on each row, or infinite where the parameters move them."""
    low, high = (
        np.full(rows.size, far) if end.has_parameters else on_rows(end, rows)
        for far, end in zip((-math.inf, math.inf), distribution.support()[:2], strict=True)
    )
    return low, high
