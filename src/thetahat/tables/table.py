"""The table that models are fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from thetahat.errors import DataError, suggestion
from thetahat.tables.columns import Column, Labels
from thetahat.tables.output import make_frame

_SHOWN = 60  # characters of a cell that a message shows


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length, each converted only when it is asked for.

    `unnamed` says that the data was one bare sequence, and `kind` names the library whose frames results should be.
    """

    names: tuple[str, ...]
    size: int
    _columns: Sequence[Column] = field(repr=False)
    unnamed: bool = False
    kind: str = "polars"
    _lines: Sequence[int] | None = field(default=None, repr=False)  # where each original row stands in its file
    _line_word: str = field(default="line", repr=False)
    _rows: NDArray[np.intp] | None = field(default=None, repr=False)  # the original rows, in a subset
    #: For each blank row that a file has among its data, the index of the row that follows it.
    blank_rows: tuple[int, ...] = field(default=(), repr=False, kw_only=True)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as floats, NaN where it is empty. The array is read-only: it may be the user's own memory."""
        column = self._column(name).numbers
        bad = self._bad_rows(name)
        if len(bad) and column.why:
            first = int(bad[0])
            text, reason = column.why(self._original(first))
            shown = repr(text if len(text) <= _SHOWN else text[:_SHOWN] + "…")
            others = f" (the first of {len(bad)} such cells)" if len(bad) > 1 else ""
            if text == name:
                reason = "The header is repeated there. Remove that row."
            raise DataError(
                f"Column {name} must hold numbers, but {self.place(first)} has {shown}{others}.\n{reason}",
                name,
                self._original(first) + 1,
                text,
            )
        values = self._subset(column.values).view()
        values.flags.writeable = False
        return values

    def is_numeric(self, name: str) -> bool:
        """Whether `numbers` would succeed."""
        return not len(self._bad_rows(name))

    def labels(self, name: str) -> Labels:
        """A column as codes (-1 where it is empty) into its sorted levels. Only levels that occur are listed."""
        codes, levels = self._column(name).labels
        if self._rows is None:
            return codes.copy(), levels
        codes = codes[self._rows]
        present = np.unique(codes[codes >= 0])
        return np.where(codes < 0, -1, np.searchsorted(present, codes)), tuple(levels[code] for code in present)

    def place(self, index: int) -> str:
        """Where a row is, for a message: "row 17", with the file's line unless that is simply one more."""
        row = self._original(index)
        if self._lines is None or self._lines[row] == row + 2:
            return f"row {row + 1}"
        return f"row {row + 1} ({self._line_word} {self._lines[row]})"

    def take(self, indices: ArrayLike) -> "Table":
        """The rows at these indices, or where this mask is true. They keep their places."""
        chosen = np.asarray(indices)
        if chosen.dtype == bool:
            chosen = np.flatnonzero(chosen)
        rows = chosen.astype(np.intp)
        rows = np.where(rows < 0, rows + self.size, rows) if self._rows is None else self._rows[rows]
        return replace(self, size=len(rows), _rows=rows, blank_rows=())

    def frame(self, columns: Mapping[str, Sequence[Any] | NDArray[Any]]) -> Any:
        """A new frame of the kind that came in."""
        return make_frame(columns, self.kind)

    def _column(self, name: str) -> Column:
        count = self.names.count(name)
        if count == 0:
            raise DataError(f"The table has no column {name}.{suggestion(name, self.names)}", name)
        if count > 1:
            raise DataError(f"The table has {count} columns named {name}. Rename all but the one to use.", name)
        return self._columns[self.names.index(name)]

    def _bad_rows(self, name: str) -> NDArray[np.intp]:
        bad = self._column(name).numbers.bad
        return np.empty(0, dtype=np.intp) if bad is None else np.flatnonzero(self._subset(bad))

    def _subset(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._rows is None else values[self._rows]

    def _original(self, index: int) -> int:
        return int(index if self._rows is None else self._rows[index])
