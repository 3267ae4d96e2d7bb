"""An entry of a table of constants, chosen by a whole number."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from thetahat.engine.graph import Expr, Primitive, constant
from thetahat.numerics.arrays import Array


def lookup(table: Iterable[float], index: Expr) -> Expr:
    """table[index]. An index outside the table, which a row of weight 0 may hold, gives the nearest entry."""
    entries = tuple(map(float, table))
    return constant(entries[0]) if len(set(entries)) == 1 else _primitive(entries)(index)


@lru_cache(maxsize=4096)
def _primitive(entries: tuple[float, ...]) -> Primitive:
    table = np.array(entries)

    def function(index: Array) -> Array:
        return np.asarray(table[np.fmin(np.fmax(index, 0), len(table) - 1).astype(np.intp)])

    return Primitive("lookup", function, origin=(_primitive, (entries,)))
