"""Data frames and series of any library that narwhals knows."""

from functools import partial
from typing import Any

import narwhals as nw
import numpy as np

from thetahat.errors import DataError
from thetahat.tables.cells import strip
from thetahat.tables.columns import POINT, Column, LazyColumn, NumberColumn, TextColumn, TimeColumn, list_column
from thetahat.tables.table import Table


def as_series(values: Any) -> "nw.Series[Any] | None":
    """The values as a narwhals series, if they are a series."""
    if isinstance(values, nw.Series):
        return values
    return nw.from_native(values, series_only=True) if nw.dependencies.is_into_series(values) else None


def read_frame(data: Any) -> Table | None:
    """The table in a frame or a series, or None if the data is neither."""
    if (series := as_series(data)) is not None:
        name = "" if series.name is None else strip(str(series.name))
        return Table((name or "y",), len(series), [series_column(series)], True, series.implementation.value)
    if nw.dependencies.is_pandas_dataframe(data):
        # By position, since narwhals refuses a frame with repeated names even if they are never used.
        columns = [LazyColumn(partial(_pandas_column, data, i)) for i in range(data.shape[1])]
        return Table(tuple(strip(str(name)) for name in data.columns), len(data), columns, kind="pandas")
    try:
        frame = nw.from_native(data, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
    except Exception as error:  # each library has its own exceptions, and a lazy query can fail in any way
        raise DataError(f"Cannot get the rows of this {type(data).__name__}: {error}") from error
    if not isinstance(frame, nw.DataFrame):
        return None
    columns = [LazyColumn(partial(series_column, series)) for series in frame.iter_columns()]
    names = tuple(strip(str(name)) for name in frame.columns)
    return Table(names, len(frame), columns, kind=frame.implementation.value)


def _pandas_column(frame: Any, position: int) -> Column:
    return series_column(nw.from_native(frame.iloc[:, position].rename("column"), series_only=True))


def series_column(series: "nw.Series[Any]", marks: frozenset[str] = POINT) -> Column:
    """The column for a series. Floats with no gaps are not copied."""
    dtype = series.dtype
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        return list_column(series.to_list())
    if dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean:
        if not series.null_count():
            return NumberColumn(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return NumberColumn(filled.to_numpy(), series.is_null().to_numpy())
    if series.implementation.is_polars() and dtype in (nw.String, nw.Categorical, nw.Enum):
        import polars as pl

        texts = series.to_native().cast(pl.String).fill_null("")
        distinct = texts.unique(maintain_order=True)
        codes = texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.intp)
        return TextColumn(codes, distinct.to_list(), marks)
    values = [None if gap else value for value, gap in zip(series.to_list(), series.is_null().to_list(), strict=True)]
    return TimeColumn(values) if dtype.is_temporal() else list_column(values)
