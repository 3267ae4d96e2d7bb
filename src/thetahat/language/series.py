"""The `order` statement, and the hidden columns that rows in an order have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from thetahat.engine.graph import Expr, column
from thetahat.engine.ops import equal

#: Each row's series, numbered from 0; its value of the order column, in days if that holds dates; and how many rows of
#: its series come before it.
SERIES, TIME, POSITION = "#series", "#time", "#position"
#: 1 on the rows that are in the likelihood, and 0 on gaps and on rows that are only conditioned on.
SEEN = "#seen"
#: In new rows: 1 on those that follow the last response of their series, and so are yet to happen.
AHEAD = "#ahead"
#: In new rows: 1 on those whose factors can be evaluated without any such response.
KNOWN = "#known"
_LAGGED = "#lag"


@dataclass(frozen=True)
class Series:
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
