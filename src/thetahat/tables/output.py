"""Frames and CSV files going out."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thetahat.errors import DataError
from thetahat.tables.cells import is_plain


def make_frame(columns: Mapping[str, Sequence[Any] | NDArray[Any]], kind: str = "polars") -> Any:
    """A frame of the library named `kind`, with its own copy of the columns."""
    copies = {
        name: values.copy() if isinstance(values, np.ndarray) and values.dtype.kind not in "OU" else _plain(values)
        for name, values in columns.items()
    }
    if kind == "polars":
        import polars as pl

        return pl.DataFrame(copies, strict=False)  # strict refuses a list that mixes ints and floats
    import narwhals as nw

    return nw.from_dict(copies, backend=nw.Implementation(kind)).to_native()  # type: ignore[arg-type]


def indexed_like(frame: Any, source: object) -> Any:
    """The frame with the index of a pandas `source` whose rows it answers, since pandas joins columns by index."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame | pandas.Series) and isinstance(frame, pandas.DataFrame):
        return frame.set_axis(source.index) if len(frame) == len(source) else frame
    return frame


def _plain(values: Sequence[Any] | NDArray[Any]) -> list[Any]:
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def with_blank_rows(frame: Any, before: Sequence[int]) -> Any:
    """A polars frame with an empty row before each of these, so that it lines up with the file that it answers."""
    import polars as pl

    rows = np.insert(np.arange(len(frame)), list(before), -1)
    return frame.select(pl.all().gather(pl.Series(rows).replace(-1, None)))


def write_csv(frame: Any, path: str | os.PathLike[str] | None = None) -> None:
    """Write a frame as CSV in UTF-8, to standard output if there is no path. NaN becomes an empty cell."""
    import narwhals as nw
    import polars as pl

    columns = nw.from_native(frame, eager_only=True).iter_columns()
    texts = [pl.Series(_cell(str(x.name)), [_cell(value) or None for value in x.to_list()], pl.String) for x in columns]
    content = pl.DataFrame(texts).write_csv().encode()
    if path is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        return
    try:
        Path(path).write_bytes(content)
    except OSError as error:
        raise DataError(f"Cannot write {os.fspath(path)}: {error.strerror}. Choose another path.") from None


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    if not isinstance(value, str):
        return "" if text in ("nan", "<NA>", "NaT") else text
    # A leading apostrophe keeps a spreadsheet from running the cell (OWASP, "CSV injection").
    runs = text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return "'" + text if runs and not is_plain(text) else text
