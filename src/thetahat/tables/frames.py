"""Data frames and series of any library that narwhals knows."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np

from thetahat.errors import DataError
from thetahat.tables.cells import strip
from thetahat.tables.columns import Column, LazyColumn, NumberColumn, TextColumn, list_column, time_column
from thetahat.tables.table import Table

is_series = nw.dependencies.is_into_series


def read_frame(data: Any) -> Table | None:
    """The table in a frame or a series, or None if the data is neither."""
    if is_series(data):
        series = nw.from_native(data, series_only=True)
        name = "" if series.name is None else strip(str(series.name))
        return Table((name or "y",), len(series), [series_column(series)], True, series.implementation.value)
    if nw.dependencies.is_pandas_dataframe(data):
        # By position, since narwhals refuses a frame with repeated names even if they are never used.
        columns = [LazyColumn(partial(_pandas_column, data, i)) for i in range(data.shape[1])]
        return Table(tuple(strip(str(name)) for name in data.columns), len(data), columns, kind="pandas")
    try:
        frame = nw.from_native(data, pass_through=True)
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    except Exception as error:  # each library has its own exceptions, and a lazy query can fail in any way
        raise DataError(f"Cannot get the rows of this {type(data).__name__}: {error}") from error
    if not isinstance(frame, nw.DataFrame):
        return None
    columns = [LazyColumn(partial(series_column, series)) for series in frame.iter_columns()]
    names = tuple(strip(str(name)) for name in frame.columns)
    return Table(names, len(frame), columns, kind=frame.implementation.value)


def _pandas_column(frame: Any, position: int) -> Column:
    series = frame.iloc[:, position].copy(deep=False)
    series.name = "column"  # before pandas 3, `rename` copies the values
    return series_column(series)


def series_column(native: Any) -> Column:
    """The column for a series. Floats with no gaps are not copied."""
    series = nw.from_native(native, series_only=True)
    column = _cells(series)
    if isinstance(series.dtype, nw.Enum):  # pandas' ordered categoricals too
        column.categories = declared_order(series.dtype.categories)
    elif series.dtype == nw.Categorical:
        column.categories = ()
    return column


def declared_order(categories: Iterable[Any]) -> tuple[str, ...]:
    """The labels of an ordered categorical's categories."""
    codes, labels = list_column(list(categories)).labels
    return tuple(labels[code] for code in codes if code >= 0)


def _cells(series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    is_number = dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean
    if is_number and dtype not in (nw.Int128, nw.UInt128):  # NumPy has no such types
        if not series.null_count():
            return NumberColumn(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return NumberColumn(np.ma.array(filled.to_numpy(), mask=series.is_null().to_numpy()))
    if not series.implementation.is_pandas_like() and dtype in (nw.String, nw.Categorical, nw.Enum):
        texts = series.cast(nw.String).fill_null("")
        distinct = texts.unique(maintain_order=True).to_list()
        codes = texts.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int64).to_numpy()
        return TextColumn(distinct, codes=codes)
    values = [None if gap else value for value, gap in zip(series.to_list(), series.is_null().to_list(), strict=True)]
    return time_column(values) if dtype.is_temporal() else list_column(values)
