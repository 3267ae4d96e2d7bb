"""The `order` statement, and the hidden columns that rows in an order have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import Expr, column, column_names, substitute
from thetahat.engine.interpreter import on_rows
from thetahat.engine.ops import equal
from thetahat.engine.rows import Rows
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables.data import codes_of

#: Each row's series, numbered from 0; its value of the order column, in days if that holds dates; and how many rows of
#: its series come before it.
SERIES, TIME, POSITION = "#series", "#time", "#position"
#: 1 on the rows that are in the likelihood, and 0 on gaps and on rows that are only conditioned on.
SEEN = "#seen"
#: In new rows: 1 on those that follow the last response of their series, and so are yet to happen.
AHEAD = "#ahead"
#: In new rows: 1 on those whose factors can be evaluated without any such response.
KNOWN = "#known"
#: Among the steps: 1 on those that are only conditioned on, so that several models count the same rows.
HELD = "#held"
_LAGGED = "#lag"


@dataclass(frozen=True)
class SeriesOrder:
    """The header that orders the rows, and those whose labels tell one series from another."""

    order: str
    by: tuple[str, ...] = ()

    @property
    def starts(self) -> Expr:
        """1 on the first row of each series."""
        return equal(column(POSITION), 0)

    @property
    def seen(self) -> Expr:
        """1 on the rows whose responses count. On the others a filter skips its update."""
        return column(SEEN)

    def shifted(self, expr: Expr, steps: int) -> Expr:
        """An expression without states, that many rows earlier."""
        earlier = {}
        for name in set(column_names([expr])) - set(map(codes_of, self.by)):
            source, already = LaggedColumn.named(name)
            earlier[column(name)] = column(LaggedColumn(source, already + steps).name)
        return substitute([expr], earlier)[0]


class LaggedColumn(NamedTuple):
    """The values of the column `source`, `steps` rows earlier in the same series. NaN where there is no such row."""

    source: str
    steps: int

    @property
    def name(self) -> str:
        """The name under which rows hold it."""
        return f"{_LAGGED} {self.steps} {self.source}" if self.steps else self.source

    @staticmethod
    def named(name: str) -> LaggedColumn:
        """The column of this name. Any other than a lagged one has 0 steps."""
        if not name.startswith(f"{_LAGGED} "):
            return LaggedColumn(name, 0)
        _, steps, source = name.split(" ", 2)
        return LaggedColumn(source, int(steps))


def positions_in(series: Array) -> Index:
    """How many rows of its own series come before each row."""
    rows = np.arange(len(series))
    return rows - np.maximum.accumulate(np.where(np.diff(series, prepend=-1) != 0, rows, 0))


def any_so_far(marked: Mask, series: Array) -> Mask:
    """Whether each row is marked, or an earlier one of its own series is."""
    rows = np.arange(len(series))
    latest = np.maximum.accumulate(np.where(marked, rows, -1))
    return np.asarray(latest >= rows - positions_in(series))


def with_lagged(columns: Mapping[str, Array], lags: Iterable[LaggedColumn]) -> dict[str, Array]:
    """Columns of whole series, with each row's position and these lagged columns."""
    position = positions_in(columns[SERIES])
    found = {**columns, POSITION: position.astype(float)}
    for lagged in lags:
        found[lagged.name] = np.where(position < lagged.steps, np.nan, np.roll(found[lagged.source], lagged.steps, -1))
    return found


def rows_with_values(expr: Expr, rows: Rows) -> Rows:
    """The rows on which any lags in an expression have values, with those lags. Gaps have been closed up."""
    lags = [lagged for lagged in map(LaggedColumn.named, column_names([expr])) if lagged.steps]
    if not lags:
        return rows
    extended = Rows(rows.size, with_lagged(rows.columns, lags))
    return extended.take(np.isfinite(on_rows(expr, extended)))
