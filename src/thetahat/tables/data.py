"""The usable rows of a table, as arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import DataError, FitError, suggestion
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables.table import Table

Levels = Mapping[str, tuple[str, ...]]

#: The column in which a sample of a Dask frame holds each row's position in the frame.
PLACE = "#place"
IN_MEMORY = "If the rows fit in memory, or a sample will do, fit frame.compute() or frame.sample(frac=0.01).compute()."


def refuse_sample(what: str) -> NoReturn:
    """Raise the error for work that a sample of a Dask frame cannot answer."""
    raise FitError(f"{what} needs all the rows at once, and those of a Dask frame are never gathered. {IN_MEMORY}")


def codes_of(header: str) -> str:
    """The name under which rows hold a column's labels, as positions in its levels."""
    return f"[{header}]"


def header_of(name: str) -> str:
    """The header of a column of the rows, whether it holds numbers or `codes_of` labels."""
    return name[1:-1] if name.startswith("[") and name.endswith("]") else name


def ranks_in(labels: Sequence[str], order: Sequence[str]) -> Index:
    """Each label's position once they are put in the given order. Those that it lacks follow, as they are."""
    place = {label: at for at, label in enumerate(order)}
    return np.argsort(np.argsort([place.get(label, len(place)) for label in labels], kind="stable"))


class FrameSize(NamedTuple):
    """The usable rows of a Dask frame, and the sum of their weights."""

    size: int
    n: int


@dataclass(frozen=True)
class Data:
    """The usable rows of a table."""

    table: Table
    rows: Rows
    #: Header -> its labels. Columns that index the same parameter share one list.
    levels: Levels
    #: The table's rows that were kept (None: all), and how many were dropped for an empty cell.
    kept: Index | None
    dropped: int
    #: For a Dask frame: its size. The `rows` are then a weighted sample of it, and the `table` has no cells.
    whole: FrameSize | None = None
    #: For rows in an order: all that have a place in it, with weight 0 on those that have an empty cell. Both these and
    #: the `rows` are sorted, so `kept` need not rise. Those `rows` that have weight 0 only carry a state along.
    steps: Data | None = None

    @property
    def size(self) -> int:
        """The number of usable rows, whether or not they are all held here."""
        return self.rows.size if self.whole is None else self.whole.size

    @property
    def n(self) -> int:
        """The number of observations: the sum of the weights."""
        if self.whole is not None:
            return self.whole.n
        return self.rows.size if self.rows.weights is None else round(float(self.rows.weights.sum()))

    def require_all_rows(self, what: str) -> None:
        """Refuse `what` if these are the data of a Dask frame."""
        if self.whole is not None:
            refuse_sample(what)

    def with_sample(self, sample: Rows) -> Data:
        """The data of the same Dask frame, with other rows to stand for it."""
        return replace(self, rows=sample, kept=sample.columns[PLACE].astype(np.intp))

    def in_table_order(self, values: Array) -> Array:
        """Values by row (the last axis) as a user gets them: for the rows that count, in the order of the table."""
        if self.steps is None or self.kept is None:
            return values
        return values[..., self.counted_rows()]

    def counted_rows(self) -> Index:
        """For a series: the positions among the `rows` of those that count, in the order of the table."""
        assert self.kept is not None
        counted = np.flatnonzero(self.rows.frequencies)
        return counted[np.argsort(self.kept[counted])]

    def counted(self) -> Data:
        """The rows that count, in the order of the table, as if they had no other."""
        if self.steps is None or self.kept is None:
            return self
        rows = self.counted_rows()
        return replace(self, rows=Rows(self.rows.size, self.rows.columns).take(rows), kept=self.kept[rows], steps=None)

    def original(self, row: int) -> int:
        """A row's position in the table."""
        return row if self.kept is None else int(self.kept[row])

    def ranks(self, header: str) -> Index:
        """Where each of a column's `levels` stands in a picture: in an ordered categorical's order, if it is one."""
        order = self.table.order(header) if header in self.table.names else ()
        return ranks_in(self.levels[header], order)

    def only(self, chosen: Mask) -> Data:
        """Some of the rows, which keep their places in the table."""
        if chosen.all():
            return self
        kept = np.flatnonzero(chosen) if self.kept is None else self.kept[chosen]
        return replace(self, rows=self.rows.take(chosen), kept=kept)

    def clusters(self, name: object) -> Index | None:
        """Each row's cluster, numbered from 0, given the name of their column. None for no name."""
        if name is None:
            return None
        self.require_all_rows("The option cluster")
        header = find_column(self.table, name, "cluster")
        codes = self.table.labels(header)[0]
        if self.kept is not None:
            codes = codes[self.kept]
        if (codes < 0).any():
            row = self.original(int(np.argmax(codes < 0)))
            message = f"Every row needs a cluster, but {header} is empty in {self.table.place(row)}."
            raise DataError(message, header, row + 1)
        return np.asarray(np.unique(codes, return_inverse=True)[1])

    def error(self, need: str, header: str, bad: Mask, values: Array, hint: str = "") -> DataError:
        """The error for rows that fail a requirement, which shows the first of them."""
        first, count = int(np.argmax(bad)), int(np.count_nonzero(bad))
        row = self.original(first)
        value = float(np.broadcast_to(values, bad.shape)[first])
        where = f"{self.table.place(row)}, value {value:.10g}"
        rows = f"1 row is not ({where})" if count == 1 else f"{count} rows are not (first: {where})"
        return DataError(f"{need}, but {rows}." + (f"\n{hint}" if hint else ""), header, row + 1, value)


def find_column(table: Table, name: object, role: str) -> str:
    """The header that an option such as `weights` names."""
    if not isinstance(name, str):
        raise DataError(f"{role} is the name of a column, not a {type(name).__name__}.")
    matches = [name] if name in table.names else [h for h in table.names if h.casefold() == name.strip().casefold()]
    if len(matches) != 1:
        raise DataError(f"The data have no column {name} for {role}.{suggestion(name, table.names)}", name)
    return matches[0]
