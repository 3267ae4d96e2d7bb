"""The peaks and dips of a curve that is their sum with a background."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import SUMS, factors
from thetahat.engine.graph import ONE, Expr
from thetahat.numerics.arrays import Array
from thetahat.predict.views.plot_data import Series

#: A background below this share of the curve's height is only rounding.
_NO_BACKGROUND = 1e-9
_MOST_PEAKS = 24


def is_peak(values: Array) -> bool:
    """Whether a term's size has its maximum inside the range, and is above half of that in one stretch only.

    One side may be cut off by the end of the range before it has fallen by half.
    """
    size = np.abs(values)
    if not np.isfinite(size).all() or not size.max() > max(size[0], size[-1]):
        return False
    high = np.flatnonzero(size > size.max() / 2)
    return bool(len(high) < len(size) and np.ptp(high) + 1 == len(high))


def _peaks(expr: Expr, evaluate: Callable[[Expr], Array]) -> list[Array]:
    """The values of each peak, with any factor outside its bracket multiplied in."""
    if expr.op in SUMS:
        return [peak for term in ops.terms(expr) for peak in _peaks(term, evaluate)]
    parts = factors(expr)
    for bracket in (base for base, power in parts.items() if power == 1 and base.op in SUMS):
        inner = _peaks(bracket, evaluate)
        places = {int(np.abs(peak).argmax()) for peak in inner}
        if len(places) > 1 or (places and not is_peak(evaluate(bracket))):  # a blend of shapes at one place is one peak
            outside = math.prod((base**power for base, power in parts.items() if base is not bracket), start=ONE)
            return [evaluate(outside) * peak for peak in inner]
    values = evaluate(expr)
    return [values] if expr.has_parameters and is_peak(values) else []


def peak_components(curve: Expr, grid: Array, evaluate: Callable[[Expr], Array]) -> list[Series]:
    """The background, and each peak on top of it, from left to right. Nothing that would repeat the curve itself."""
    peaks = sorted(_peaks(curve, evaluate), key=lambda peak: np.abs(peak).argmax())
    if not 0 < len(peaks) <= _MOST_PEAKS:
        return []
    whole = evaluate(curve)
    background = whole - np.sum(peaks, axis=0)
    found = []
    if np.abs(background).max() > _NO_BACKGROUND * np.abs(whole).max():
        found.append(Series(grid, background, name="background"))
    if len(peaks) > 1:
        found += [Series(grid, background + peak, name=f"peak {k}") for k, peak in enumerate(peaks, 1)]
    return found
