"""Whatever a user hands over as data, made into a Table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.tables.cells import strip
from thetahat.tables.columns import Column, LazyColumn, array_column, list_column
from thetahat.tables.layout import ReadOptions
from thetahat.tables.table import Table

_TEXT = (str, bytes, bytearray)
_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet")
_UNEQUAL = "Give separate experiments as a list of tables, [first, second]. Within one, mark a missing value with None."
_NESTED = (list, tuple, dict, set, np.ndarray)


def read(
    data: object,
    *,
    sheet: str | int | None = None,
    header: int | bool | None = None,
    names: Sequence[str] | None = None,
    skip: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    totals: bool | None = None,
) -> Table:
    """Read a table that every function takes as its data. What the options do not state is inferred.

    Args:
        data: A path, or "-" for standard input. Without options also a frame, a dict of columns or one sequence.
            A list of tables gives them all, for a model whose lines each read the table that has their response.
        sheet: A workbook's sheet: its name, or its number from 1.
        header: The line of the names, counted from 1 as in an editor. True is the first line, and False is none.
        names: The columns' names, for a file without a header or in place of its own.
        skip: How many lines to leave out at the top.
        separator: The character between cells. " " is any run of spaces and tabs.
        decimal: The decimal mark, "." or ",". The other one may group thousands.
        encoding: The text's encoding, such as "cp1251" or "shift_jis".
        totals: False keeps the rows that would be taken for totals.
    """
    options = ReadOptions(sheet, header, names, skip, separator, decimal, encoding, totals)
    if isinstance(data, list | tuple) and _are_tables(data):
        from thetahat.tables.stack import stack

        return stack([read(each, **asdict(options)) for each in data])
    if isinstance(data, str | os.PathLike):
        from thetahat.tables.files import read_file

        table = read_file(os.fsdecode(data), options)
    else:
        options.refuse("data that are not in a file")
        table = data if isinstance(data, Table) else _table(data)
    if table is not data and not (table.names and table.size):
        raise DataError(f"The table is empty: it has no {'rows' if table.names else 'columns'}.")
    return table


def _are_tables(items: Sequence[object]) -> bool:
    """Whether a list holds tables, and not one column's values. Texts are labels, unless they name data files."""
    if not items or not all(isinstance(item, str | os.PathLike | Mapping | Table) or _is_frame(item) for item in items):
        return False
    if not all(isinstance(item, str) for item in items):
        return True
    names = list(map(str, items))
    return len(set(names)) == len(names) and all(map(names_table_file, names)) and any(map(os.path.isfile, names))


def _is_frame(item: object) -> bool:
    return hasattr(item, "columns")


def names_table_file(text: str) -> bool:
    """Whether a text ends as the names of data files do."""
    return text.lower().removesuffix(".gz").endswith(_SUFFIXES)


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
    if isinstance(data, Mapping):
        return _from_columns(data.items())
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_columns((name, data[name]) for name in data.dtype.names)
    if not isinstance(data, np.ndarray | Sequence):
        from thetahat.tables.frames import read_frame

        if (table := read_frame(data)) is not None:
            return table
    if hasattr(data, "__array__") or (isinstance(data, Sequence) and not isinstance(data, _TEXT)):
        return replace(_from_columns([("y", data)]), unnamed=True)
    advice = "Give a file's path, a data frame, a dict of columns, or a 1-D array."
    raise DataError(f"Cannot read data of type {type(data).__name__}. {advice}")


def _from_columns(items: Iterable[tuple[object, object]]) -> Table:
    found = [(name := strip(str(key)), *_column(name, values)) for key, values in items]
    names, columns, sizes = zip(*found, strict=True) if found else ((), (), (0,))
    for name, _, size in found:
        if size != sizes[0]:
            message = f"Columns must be equally long, but {names[0]} has {sizes[0]} values and {name} has {size}."
            raise DataError(f"{message} {_UNEQUAL}", name)
    return Table(names, sizes[0], columns)


def _column(name: str, values: Any) -> tuple[Column, int]:
    _refuse_dask(values)
    if not isinstance(values, np.ndarray | Sequence):
        from thetahat.tables.frames import is_series, series_column

        if is_series(values):
            return LazyColumn(partial(series_column, values)), len(values)
    if hasattr(values, "__array__"):
        array = values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
        if array.ndim == 1:
            return LazyColumn(partial(array_column, array)), len(array)
        found = f"an array of shape {array.shape}"
    elif isinstance(values, Sequence) and not isinstance(values, _TEXT):
        if not len(values) or not isinstance(values[0], _NESTED) or values[0] is np.ma.masked:
            return LazyColumn(lambda: list_column(list(values))), len(values)
        found = f"a list of {type(values[0]).__name__}s"
    else:
        found = f"of type {type(values).__name__}"
    message = f"Column {name} must be a list or a 1-D array, with one value a row, but it is {found}."
    raise DataError(message + ' Name each column, as in {"x": a[:, 0], "y": a[:, 1]}.', name)
