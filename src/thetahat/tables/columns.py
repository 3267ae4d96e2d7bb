"""Columns that turn into numbers or labels when first asked."""

import datetime
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thetahat.tables import cells

POINT = frozenset(".")
Labels = tuple[NDArray[np.intp], tuple[str, ...]]


@dataclass(frozen=True)
class Numbers:
    """A column's values. `bad` marks the cells that have none, and `why(index)` gives their text and the reason."""

    values: NDArray[np.float64]
    bad: NDArray[np.bool_] | None = None
    why: Callable[[int], tuple[str, str]] | None = None


class TextColumn:
    """Cells held as text: row i holds `texts[codes[i]]`. `marks` are the decimal marks known from outside."""

    def __init__(self, codes: NDArray[np.intp], texts: Iterable[str], marks: frozenset[str] = POINT) -> None:
        self._codes, self._texts, self._marks = codes, [cells.strip(text) for text in texts], marks

    @classmethod
    def of(cls, texts: Iterable[str], marks: frozenset[str] = POINT) -> "TextColumn":
        """The column with these cells."""
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(text, len(seen)) for text in texts], dtype=np.intp)
        return cls(codes, seen, marks)

    @cached_property
    def numbers(self) -> Numbers:
        plain, troubles = cells.respell(self._texts, self._marks)
        values = np.array([float(text) for text in plain])[self._codes]
        if not troubles:
            return Numbers(values)

        def why(index: int) -> tuple[str, str]:
            code = int(self._codes[index])
            return self._texts[code], cells.explain(self._texts[code], troubles[code])

        return Numbers(values, np.isin(self._codes, list(troubles)), why)

    @cached_property
    def labels(self) -> Labels:
        labels = cells.label_texts(self._texts, self._marks)
        levels = cells.sort_levels(set(labels) - {""})
        position = {level: i for i, level in enumerate(levels)}
        return np.array([position.get(label, -1) for label in labels], dtype=np.intp)[self._codes], tuple(levels)


class NumberColumn:
    """Cells held as booleans, integers or floats. NaN is empty, and so is whatever `empty` marks."""

    def __init__(self, values: NDArray[Any], empty: NDArray[np.bool_] | None = None) -> None:
        self._values, self._empty = values, empty

    @cached_property
    def numbers(self) -> Numbers:
        values = np.ascontiguousarray(self._values, dtype=np.float64)
        return Numbers(values if self._empty is None else np.where(self._empty, np.nan, values))

    @cached_property
    def labels(self) -> Labels:
        seen = ~np.isnan(self.numbers.values)
        distinct, inverse = np.unique(self._values[seen], return_inverse=True)
        codes = np.full(len(seen), -1, dtype=np.intp)
        codes[seen] = inverse
        if distinct.dtype.kind in "biu":
            return codes, tuple(str(value).lower() for value in distinct.tolist())
        return codes, tuple(cells.number_label(str(value)) for value in distinct)


class TimeColumn:
    """Dates, times or durations: good as labels, but not as numbers."""

    def __init__(self, values: Iterable[object]) -> None:
        self._text = TextColumn.of(map(cell_text, values))

    @cached_property
    def numbers(self) -> Numbers:
        codes, levels = self.labels
        return Numbers(np.full(len(codes), np.nan), codes >= 0, lambda i: (levels[codes[i]], cells.TIME_ADVICE))

    @property
    def labels(self) -> Labels:
        return self._text.labels


class LazyColumn:
    """A column that is fetched on first use. `values` is a short cut to its numbers, which may give up with None."""

    def __init__(
        self, fetch: Callable[[], "Column"], values: Callable[[], NDArray[np.float64] | None] | None = None
    ) -> None:
        self._fetch, self._values = fetch, values

    @cached_property
    def _column(self) -> "Column":
        return self._fetch()

    @cached_property
    def numbers(self) -> Numbers:
        values = self._values() if self._values else None
        return self._column.numbers if values is None else Numbers(values)

    @property
    def labels(self) -> Labels:
        return self._column.labels


Column = TextColumn | NumberColumn | TimeColumn | LazyColumn


def cell_text(value: object) -> str:
    """A Python object as the text that a file would hold for it. No digit is lost."""
    if value is None or value is np.ma.masked:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def array_column(values: NDArray[Any]) -> Column:
    """The column for a 1-D array of any type, masked or not."""
    if values.dtype.kind in "biuf":
        empty = np.ma.getmaskarray(values) if isinstance(values, np.ma.MaskedArray) else None
        return NumberColumn(np.asarray(values), empty)
    if values.dtype.kind == "M":
        return TimeColumn(values.astype("datetime64[us]").tolist())
    if values.dtype.kind == "m":
        return TimeColumn(values)
    return list_column(values.tolist())


def list_column(values: list[Any]) -> Column:
    """The column for a list of Python objects."""
    kinds = set(map(type, values))
    if kinds <= {float, np.float64, type(None)}:
        return NumberColumn(np.array(values, dtype=np.float64))
    if kinds <= {int, np.int64} and (whole := np.array(values)).dtype.kind in "iu":
        return NumberColumn(whole)
    if kinds & {np.datetime64, np.timedelta64}:
        return TimeColumn(values)
    return TextColumn.of(map(cell_text, values))
