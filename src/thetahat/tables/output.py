"""Frames going out."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def make_frame(columns: Mapping[str, Sequence[Any] | NDArray[Any]], kind: str = "polars") -> Any:
    """A frame of the library named `kind`, with its own copy of the columns."""
    copies = {name: _copy(values) for name, values in columns.items()}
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


def _copy(values: Sequence[Any] | NDArray[Any]) -> Any:
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OU":
        return values.copy()
    return [value.item() if isinstance(value, np.generic) else value for value in values]
