"""A Dask DataFrame as a sequence of tables, which are only ever looked at where they are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar, cast

import numpy as np

from thetahat.errors import DataError, Error, FitError
from thetahat.tables.cells import strip
from thetahat.tables.columns import Labels, TextColumn
from thetahat.tables.frames import declared_order, read_frame, series_column
from thetahat.tables.table import Table

Summary = TypeVar("Summary")
_Census = tuple[list[int], dict[str, Any]]
_Cells = Mapping[str, tuple[Any, Labels]]

MAX_LABELS = 100_000
_FAN = 8  # summaries merged by one task


def outline(collection: Any) -> tuple[Any, Table]:
    """The Dask frame that a collection is, and a table of one made-up row, with its columns' types and orders."""
    single = getattr(collection, "ndim", None) == 1 and hasattr(collection, "to_frame")
    frame = collection.to_frame("y" if collection.name is None else collection.name) if single else collection
    if not hasattr(frame, "columns"):
        raise DataError(f"Cannot fit a Dask {type(collection).__name__}. Make it a Dask DataFrame, with named columns.")
    if not len(frame.columns):
        raise DataError("The table is empty: it has no columns.")
    columns = []
    for dtype in frame.dtypes:
        column = TextColumn(["text" if dtype.kind in "OSU" else "0"])
        if getattr(dtype, "ordered", False):
            column.categories = declared_order(dtype.categories)
        columns.append(column)
    return frame, Table(tuple(strip(str(name)) for name in frame.columns), 1, columns, unnamed=single)


class Partitions:
    """The named columns of a Dask frame. Those that are `labelled` get the same levels in every partition."""

    def __init__(self, frame: Any, headers: Iterable[str], labelled: Sequence[str]) -> None:
        wanted = set(headers)
        used = dict.fromkeys(name for name in frame.columns if strip(str(name)) in wanted)
        try:
            self._parts = frame[list(used)].to_delayed()
        except Exception as error:  # a lazy query can fail in any way
            raise _unreadable(error) from error
        self.sizes, cells = cast(_Census, self._merged([partial(_census, labelled)] * len(self._parts), _join_censuses))
        if not sum(self.sizes):
            raise DataError("The table is empty: it has no rows.")
        #: Header -> its distinct cells, and their labels.
        self.labels = {header: (values, series_column(values).labels) for header, values in cells.items()}

    def summarise(self, look: Callable[[Partition], Summary], merge: Callable[[Summary, Summary], Summary]) -> Summary:
        """One pass: what `look` finds in each partition, merged in order. Only that comes back from the workers."""
        starts, visit = np.cumsum([0, *self.sizes]).tolist(), partial(_visit, look, self.labels)
        visits = [partial(visit, i, starts[i], size) if size else None for i, size in enumerate(self.sizes)]
        return cast(Summary, self._merged(visits, merge))

    def _merged(self, visits: Sequence[Callable[[Any], Any] | None], merge: Callable[[Any, Any], Any]) -> Any:
        from dask.delayed import delayed

        pairs = [(visit, part) for visit, part in zip(visits, self._parts, strict=True) if visit]
        level = [delayed(partial(_attempt, visit), "thetahat-look", pure=False)(part) for visit, part in pairs]
        fold = delayed(partial(_fold, merge), "thetahat-merge", pure=False)
        while len(level) > 1:
            level = [fold(*level[i : i + _FAN]) for i in range(0, len(level), _FAN)]
        try:
            found = level[0].compute()
        except Exception as error:
            raise _unreadable(error) from error
        if isinstance(found, Error):
            raise found
        return found


@dataclass(frozen=True, eq=False, repr=False)
class Partition(Table):
    """The partition `number`, whose first row is at `start` in the whole table."""

    number: int = 0
    start: int = 0

    def place(self, index: int) -> str:
        """Where a row is, in the whole table and by Dask's count of the partitions."""
        return f"row {self.start + index + 1} (partition {self.number})"


def _unreadable(error: Exception) -> Error:
    if type(error).__module__.startswith("distributed"):
        advice = "Check that the cluster is running, and that a few partitions fit in each worker's memory."
        return FitError(f"The workers stopped before a pass over the table was done: {error}\n{advice}")
    return DataError(f"Cannot get the rows of this Dask frame: {type(error).__name__}: {error}")


def _attempt(visit: Callable[[Any], Any], frame: Any) -> Any:
    """An error travels as a value, so that the first in the table is reported and not the first to happen."""
    try:
        return visit(frame)
    except Error as error:
        return error.with_traceback(None)


def _fold(merge: Callable[[Any, Any], Any], *summaries: Any) -> Any:
    errors = [summary for summary in summaries if isinstance(summary, Error)]
    return errors[0] if errors else _attempt(partial(reduce, merge), summaries)


def _series(frame: Any, header: str) -> Any:
    return frame.iloc[:, [strip(str(name)) for name in frame.columns].index(header)]


def _census(labelled: Sequence[str], frame: Any) -> _Census:
    return [len(frame)], {header: _distinct(header, _series(frame, header)) for header in labelled}


def _join_censuses(first: _Census, second: _Census) -> _Census:
    return first[0] + second[0], {header: _distinct(header, first[1][header], second[1][header]) for header in first[1]}


def _distinct(header: str, *series: Any) -> Any:
    import pandas as pd

    filled = [part for part in (each.drop_duplicates().dropna() for each in series) if len(part)]
    values = pd.concat(filled or [series[0].iloc[:0]], ignore_index=True).drop_duplicates()
    if len(values) > MAX_LABELS:
        message = f"Column {header} has more than {MAX_LABELS:,} labels, the limit for a Dask frame."
        raise DataError(f"{message} Merge the rare ones.", header)
    return values


def _visit(look: Callable[[Partition], Any], labels: _Cells, number: int, start: int, size: int, frame: Any) -> Any:
    import pandas as pd

    changed = "The Dask frame gives other rows each time it is read. Seed what is random in it, or call .persist()."
    if len(frame) != size:
        raise DataError(changed)
    table = read_frame(frame)
    if table is None:
        raise DataError(f"A partition is a {type(frame).__name__}, and not a data frame.")
    for header, (values, (codes, levels)) in labels.items():
        cells, distinct = _series(frame, header).factorize()  # -1 where a cell is empty
        places = pd.Index(values.astype(object)).get_indexer(distinct.astype(object))
        if (places < 0).any():
            raise DataError(changed, header)
        table.columns[table.names.index(header)].labels = np.append(codes[places], -1)[cells], levels
    try:
        return look(Partition(table.names, size, table.columns, kind="pandas", number=number, start=start))
    except DataError as error:
        if error.row is None:
            raise
        message = f"{error}\nOnly that partition's rows are counted here. Later ones may have more."
        raise DataError(message, error.column, start + error.row, error.value) from None
