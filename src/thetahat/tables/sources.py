"""Whatever a user hands over as data, made into a Table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.tables.cells import strip
from thetahat.tables.columns import Column, LazyColumn, array_column, list_column
from thetahat.tables.table import Table

_NESTED = (list, tuple, dict, set, np.ndarray)


def read(data: object) -> Table:
    """A table from a path, "-" for standard input, a frame, a dict of columns, or one sequence of values."""
    if isinstance(data, Table):
        return data
    table = _table(data)
    if not table.names or not table.size:
        raise DataError(f"The table is empty: it has no {'rows' if table.names else 'columns'}.")
    return table


def dask_collection(data: Any) -> Any:
    """The Dask frame, series or array that the data is, or None."""
    if type(data).__module__.startswith("narwhals") and hasattr(data, "to_native"):
        data = data.to_native()
    return data if type(data).__module__.startswith("dask") else None


def _refuse_dask(data: object) -> None:
    if (collection := dask_collection(data)) is not None:
        raise DataError(
            f"This needs all the rows in memory, but they are a Dask {type(collection).__name__}. Only thetahat.fit "
            "works through a Dask DataFrame by partitions. If the rows fit in memory, call .compute() on them first."
        )


def _table(data: object) -> Table:
    _refuse_dask(data)
    if isinstance(data, str | os.PathLike):
        from thetahat.tables.files import read_file

        return read_file(os.fsdecode(data))
    if isinstance(data, Mapping):
        return _from_columns(data.items())
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_columns((name, data[name]) for name in data.dtype.names)
    if not isinstance(data, np.ndarray | Sequence):
        from thetahat.tables.frames import read_frame

        if (table := read_frame(data)) is not None:
            return table
    if _is_array(data) or _is_list(data):
        return replace(_from_columns([("y", data)]), unnamed=True)
    raise DataError(
        f"Cannot read data of type {type(data).__name__}. Give a file's path, a data frame, a dict of columns, "
        "or a 1-D array."
    )


def _is_array(values: object) -> bool:
    return hasattr(values, "__array__")


def _is_list(values: object) -> bool:
    return isinstance(values, Sequence) and not isinstance(values, str | bytes | bytearray)


def _from_columns(items: Iterable[tuple[object, object]]) -> Table:
    names: list[str] = []
    columns: list[Column] = []
    sizes: list[int] = []
    for key, values in items:
        names.append(strip(str(key)))
        column, size = _column(names[-1], values)
        if sizes and size != sizes[0]:
            raise DataError(
                f"Columns must be equally long, but {names[0]} has {sizes[0]} values and {names[-1]} has {size}. "
                "Mark missing values with None or NaN.",
                names[-1],
            )
        columns.append(column)
        sizes.append(size)
    return Table(tuple(names), sizes[0] if sizes else 0, columns)


def _column(name: str, values: Any) -> tuple[Column, int]:
    _refuse_dask(values)
    if not isinstance(values, np.ndarray | Sequence):
        from thetahat.tables.frames import as_series, series_column

        if (series := as_series(values)) is not None:
            return LazyColumn(partial(series_column, series)), len(series)
    if _is_array(values):
        array = values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
        if array.ndim == 1:
            return LazyColumn(partial(array_column, array)), len(array)
        found = f"an array of shape {array.shape}"
    elif _is_list(values):
        if not len(values) or not isinstance(values[0], _NESTED) or values[0] is np.ma.masked:
            return LazyColumn(lambda: list_column(list(values))), len(values)
        found = f"a list of {type(values[0]).__name__}s"
    else:
        found = f"of type {type(values).__name__}"
    raise DataError(
        f"Column {name} must be a list or a 1-D array, with one value a row, but it is {found}. "
        'Name each column, as in {"x": a[:, 0], "y": a[:, 1]}.',
        name,
    )
