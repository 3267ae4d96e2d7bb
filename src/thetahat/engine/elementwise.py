"""An untraced Python function of single numbers that gives a logarithm, such as a user's log density.

Unlike an `Opaque` function, it is known to act on each element alone. So a whole batch takes one call, and each element
gets a step of its own for central differences, which a quadrature over many orders of magnitude needs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from thetahat.engine.graph import Expr, Primitive
from thetahat.errors import ModelError
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.differences import Stencil, elementwise_stencil
from thetahat.work import ignore_warnings

#: A function is called on single numbers only if it fails on this many of them at once.
_TRIAL_SIZE = 3


class Elementwise:
    """`function(y, *others)`. It may take arrays for all its arguments, for y alone, or for none.

    Where it raises, its value is NaN.
    """

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self.name = name
        self.function = function
        #: What the function last raised on single numbers.
        self.failure: Exception | None = None
        self._primitives: dict[tuple[int, ...], Primitive] = {}
        # The value and all the derivatives at a point are asked for in a row, and share their calls.
        self._values = lru_cache(maxsize=2)(lambda key: self._call(_unpacked(key)))
        self._stencil = lru_cache(maxsize=8)(self._new_stencil)

    def __reduce__(self) -> tuple[type[Elementwise], tuple[Any, ...]]:
        return Elementwise, (self.name, self.function)

    def primitive(self, by: tuple[int, ...] = ()) -> Primitive:
        """The function, or its derivative by the arguments at the given positions."""
        if by not in self._primitives:

            def partials(out: Expr, *args: Expr) -> list[Expr]:
                if len(by) == 2:
                    raise ModelError(f"This needs third derivatives of {self.name}. Write it with NumPy's ufuncs.")
                return [self.primitive(tuple(sorted((*by, i))))(*args) for i in range(len(args))]

            origin = Elementwise.primitive, (self, by)
            self._primitives[by] = Primitive(self.name, partial(self._at, by), partials, costly=True, origin=origin)
        return self._primitives[by]

    def _at(self, by: tuple[int, ...], *args: Any) -> Array:
        arrays = np.broadcast_arrays(*args)
        key = tuple(np.asarray(array, dtype=float).tobytes() for array in arrays)
        with ignore_warnings(), np.errstate(all="ignore"):
            return np.array(self._derivative(by, key)).reshape(arrays[0].shape)

    def _derivative(self, by: tuple[int, ...], key: tuple[bytes, ...]) -> Array:
        if not by:
            return self._values(key)
        stencil = self._stencil(key, by[0])
        if len(by) == 1:
            found = stencil.first()
        elif by[0] == by[1]:
            found = stencil.second()
        else:
            other = self._stencil(key, by[1])
            moves = np.zeros((len(key), len(stencil.centre)))
            moves[list(by)] = stencil.step, other.step
            point = _unpacked(key)
            found = stencil.mixed(other, self._call(point - moves), self._call(point + moves))
        return np.where(np.isfinite(found), found, 0.0)

    def _new_stencil(self, key: tuple[bytes, ...], position: int) -> Stencil:
        point = _unpacked(key)

        def moved(elements: Index, steps: Array) -> Array:
            table = point[:, elements]
            table[position] += steps
            return self._call(table)

        return elementwise_stencil(moved, self._values(key), point[position])

    def _call(self, table: Array) -> Array:
        """The values on a table that has a row for each argument."""
        found = self._attempt(table.shape[1], *table.copy())
        if found is not None:
            return found
        values = np.empty(table.shape[1])
        order = np.lexsort(table)
        starts = np.flatnonzero((table[1:, order[1:]] != table[1:, order[:-1]]).any(axis=0)) + 1
        for alike in np.split(order, starts) if len(order) else ():
            values[alike] = self._at_one_setting(table[0, alike], table[1:, alike[0]])
        return values

    def _at_one_setting(self, y: Array, others: Array) -> Array:
        found = self._attempt(len(y), y.copy(), *others) if len(y) >= _TRIAL_SIZE else None
        return np.array([self._at_numbers(value, *others) for value in y]) if found is None else found

    def _attempt(self, size: int, *args: object) -> Array | None:
        try:
            found = np.asarray(self.function(*args), dtype=float)
        except Exception:  # it may not take arrays
            return None
        return found if found.shape == (size,) else None

    def _at_numbers(self, *args: float) -> float:
        try:
            return float(np.asarray(self.function(*args), dtype=float).item())
        except Exception as error:  # the search tries absurd values, at which a user's code may raise anything
            self.failure = error
            return np.nan


def _unpacked(key: tuple[bytes, ...]) -> Array:
    return np.array([np.frombuffer(values) for values in key])
