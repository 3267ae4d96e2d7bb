"""The table that models are fitted to."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from thetahat.errors import DataError, listing, suggestion
from thetahat.findings import Finding
from thetahat.printable import encodable
from thetahat.tables.cells import explain, is_number, look_alikes
from thetahat.tables.columns import Column, Labels, subset_codes
from thetahat.tables.output import make_frame

_SHOWN = 60  # characters of a cell that a message shows


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length, each converted only when it is asked for. `thetahat.read` gives one.

    Attributes:
        names: The columns' names.
        size: The number of rows.
        notes: Which lines of the file were not data.
    """

    names: tuple[str, ...]
    size: int
    columns: Sequence[Column]
    unnamed: bool = False  # whether the data was one bare sequence
    kind: str = "polars"  # the library whose frames results should be
    notes: tuple[str, ...] = ()
    doubts: tuple[Finding, ...] = ()  # about how the file was read
    blank_rows: tuple[int, ...] = ()  # for each blank row among a file's data, the index of the row that follows it
    lines: NDArray[np.intp] | None = None  # where each row stands in its file
    line_word: str = "line"
    starts: tuple[int, ...] = ()  # in a stack of several tables, the first row of each
    _rows: NDArray[np.intp] | None = None  # in a subset, where its rows are in the columns
    _origins: NDArray[np.intp] | None = None  # in a subset, where its rows were in the whole table
    matrices: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)  # known covariances between its rows

    def __repr__(self) -> str:
        summary = f"Table of {self.size:,} rows: {listing(map(repr, self.names), 40)}"
        return encodable("\n".join([summary, *self.notes, *map(str, self.doubts)]))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds only the table's own rows, with no tie to the file or frame that they came from."""
        rows = np.arange(self.size) if self._rows is None else self._rows
        own: dict[str, Any] = {"columns": [column.detached(rows) for column in self.columns], "_rows": None}
        return partial(type(self), **vars(self) | own), ()

    def findings(self, labelled: Iterable[str] = ()) -> tuple[Finding, ...]:
        """The doubts about how the file was read, and about the labels of these columns."""
        found = list(self.doubts)
        for name in dict.fromkeys(labelled):
            if name in self.names and (groups := look_alikes(self.labels(name)[1])):
                shown = listing((" and ".join(map(repr, group)) for group in groups), 5)
                message = f"Column {name} has labels that look alike and are kept apart: {shown}."
                found.append(Finding("similar_labels", (), f"{message} If they mean the same, spell them the same."))
        return tuple(found)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as floats, NaN where it is empty. The array is read-only: it may be the user's own memory."""
        column = self._column(name).numbers
        if column.faults is not None and not self.is_numeric(name):
            faults = self._subset(column.faults)
            bad = np.flatnonzero(faults >= 0).tolist()
            text, trouble = column.troubles[faults[bad[0]]]
            shown = repr(text if len(text) <= _SHOWN else text[:_SHOWN] + "…")
            others = f" (the first of {len(bad)} such cells)" if len(bad) > 1 else ""
            reason = "The header is repeated there. Remove that row." if text == name else explain(text, trouble)
            message = f"Column {name} must hold numbers, but {self.place(bad[0])} has {shown}{others}.\n{reason}"
            raise DataError(message, name, self._original(bad[0]) + 1, text)
        values = self._subset(column.values).view()
        values.flags.writeable = False
        return values

    def is_numeric(self, name: str) -> bool:
        """Whether `numbers` would succeed."""
        faults = self._column(name).numbers.faults
        return faults is None or not (self._subset(faults) >= 0).any()

    def is_text(self, name: str) -> bool:
        """Whether a column is categorical, or mostly words. Dates, and numbers with a few bad cells, are not."""
        column = self._column(name)
        if column.categories is not None:
            return True
        if self.is_numeric(name) or any(trouble == "time" for _, trouble in column.numbers.troubles):
            return False
        levels = column.labels[1]
        return 2 * sum(map(is_number, levels)) < len(levels)

    def order(self, name: str) -> tuple[str, ...]:
        """The labels of an ordered categorical, in its own order. It is empty for any other column."""
        return self._column(name).categories or ()

    def labels(self, name: str) -> Labels:
        """A column as codes (-1 where it is empty) into its sorted levels. Only levels that occur are listed."""
        codes, levels = self._column(name).labels
        return (codes.copy(), levels) if self._rows is None else subset_codes(codes[self._rows], levels)

    def place(self, index: int) -> str:
        """Where a row is, for a message: "row 17", with the file's line unless that is simply one more."""
        row = self._original(index)
        if self.starts:
            number = self.number_of_table(index)
            return f"row {row - self.starts[number - 1] + 1} of table {number}"
        if self.lines is None or self.lines[index] == row + 2:
            return f"row {row + 1}"
        return f"row {row + 1} ({self.line_word} {self.lines[index]})"

    def number_of_table(self, index: int) -> int:
        """Which of several stacked tables a row is from, counted from 1."""
        return bisect_right(self.starts, self._original(index))

    def in_own_table(self, indices: NDArray[np.intp]) -> NDArray[np.intp]:
        """Rows' indices, each counted within the one of several stacked tables that it is from."""
        starts = np.array(self.starts or [0])
        return np.asarray(indices - starts[np.searchsorted(starts, indices, side="right") - 1])

    def own_cells(self, name: str) -> Column:
        """A column, with a cell for each of this table's rows and no others."""
        column = self._column(name)
        return column if self._rows is None else column.detached(self._rows)

    def take(self, indices: ArrayLike) -> "Table":
        """The rows at these indices, or where this mask is true. They keep their places."""
        chosen = np.asarray(indices)
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.intp)
        rows = np.where(rows < 0, rows + self.size, rows)
        own, origins = (rows if known is None else known[rows] for known in (self._rows, self._origins))
        lines = None if self.lines is None else self.lines[rows]
        matrices = {name: matrix[np.ix_(rows, rows)] for name, matrix in self.matrices.items()}
        return replace(self, size=len(rows), blank_rows=(), lines=lines, _rows=own, _origins=origins, matrices=matrices)

    def with_column(self, name: str, column: Column) -> "Table":
        """The table with a further column, which has a cell for each of its rows."""
        columns = self.columns if self._rows is None else [each.detached(self._rows) for each in self.columns]
        return replace(self, names=(*self.names, name), columns=[*columns, column], _rows=None)

    def frame(self, columns: Mapping[str, Sequence[Any] | NDArray[Any]]) -> Any:
        """A new frame of the kind that came in."""
        return make_frame(columns, self.kind)

    def _column(self, name: str) -> Column:
        count = self.names.count(name)
        if count == 0:
            raise DataError(f"The table has no column {name}.{suggestion(name, self.names)}", name)
        if count > 1:
            raise DataError(f"The table has {count} columns named {name}. Rename all but the one to use.", name)
        return self.columns[self.names.index(name)]

    def _subset(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._rows is None else values[self._rows]

    def _original(self, index: int) -> int:
        return int(index if self._origins is None else self._origins[index])
