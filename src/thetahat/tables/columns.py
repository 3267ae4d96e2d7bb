"""Columns that turn into numbers or labels when first asked."""

import datetime
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thetahat.tables import cells

POINT = frozenset(".")
Marks = frozenset[str]
Texts = Sequence[str] | Callable[[], Sequence[str]]  # a function saves holding them
Labels = tuple[NDArray[np.intp], tuple[str, ...]]
_SAMPLE = 200  # cells that show whether a column's decimal mark is certain
_LONG = 10_000  # cells, past which a pickle holds only numbers if no labels were asked for, as they are slow to make


class Numbers(NamedTuple):
    """A column's values. Where `faults` is not -1 a cell has none, and it indexes the cell's (text, trouble)."""

    values: NDArray[np.float64]
    faults: NDArray[np.intp] | None = None
    troubles: Sequence[tuple[str, str]] = ()


def subset_codes(codes: NDArray[np.intp], items: Sequence[Any]) -> tuple[NDArray[np.intp], tuple[Any, ...]]:
    """Codes into only those items that they use. -1 stays."""
    present, own = np.unique(np.append(codes, -1), return_inverse=True)
    return own[:-1] - 1, tuple(items[code] for code in present[1:])


class Column:
    """Cells that can be had as numbers or as labels."""

    numbers: Numbers
    labels: Labels
    #: For a categorical: its labels in their order, or () if it is unordered.
    categories: tuple[str, ...] | None = None

    def detached(self, rows: NDArray[np.intp]) -> "Column":
        """These rows, fit to pickle. They are interpreted first, since their meaning may depend on the others."""
        column, numbers = Column(), self.numbers
        column.labels = subset_codes(self.labels[0][rows], self.labels[1])
        column.categories = self.categories
        faults = () if numbers.faults is None else subset_codes(numbers.faults[rows], numbers.troubles)
        column.numbers = Numbers(numbers.values[rows], *faults)
        return column


class TextColumn(Column):
    """Texts, or `codes` into distinct texts. `marks` are the decimal marks known from outside, `stated` the user's."""

    def __init__(self, texts: Texts, marks: Marks = POINT, stated: str | None = None, codes: Any = None):
        self._texts = texts if callable(texts) else lambda: texts
        self._marks, self._stated, self._codes = marks, stated, codes

    @cached_property
    def _distinct(self) -> tuple[NDArray[np.intp], list[str]]:
        position: dict[str, int] = {}
        codes = np.array([position.setdefault(text, len(position)) for text in self._texts()], np.intp)
        return codes if self._codes is None else self._codes, [cells.strip(text) for text in position]

    @cached_property
    def _plain(self) -> NDArray[np.float64] | None:
        """The values in one quick pass, if the first cells settle the decimal mark and all are plain or empty."""
        texts = self._texts()
        sample = [cells.strip(text) for text in texts[:_SAMPLE]]
        marks = self._stated or "".join(cells.decimal_marks(sample) or self._marks)
        is_long = len(texts) > _SAMPLE and self._codes is None
        if not is_long or len(marks) != 1 or cells.respell(sample, self._marks, self._stated)[1]:
            return None
        joined = "\0".join(texts)
        if not joined.isascii() or "_" in joined or (marks == "," and "." in joined):  # float would accept these
            return None
        texts = texts if marks == "." else joined.replace(",", ".").split("\0")
        try:
            return np.fromiter(map(float, map(cells.GAPS.get, texts, texts)), np.float64, len(texts))
        except ValueError:
            return None

    @cached_property
    def numbers(self) -> Numbers:  # type: ignore[override]
        if self._plain is not None:
            return Numbers(self._plain)
        codes, texts = self._distinct
        plain, troubles = cells.respell(texts, self._marks, self._stated)
        values = np.array(plain, np.float64)[codes]
        if not troubles:
            return Numbers(values)
        faults = np.full(len(texts), -1)
        faults[list(troubles)] = range(len(troubles))
        return Numbers(values, faults[codes], [(texts[code], trouble) for code, trouble in troubles.items()])

    @cached_property
    def labels(self) -> Labels:  # type: ignore[override]
        codes, texts = self._distinct
        labels = cells.label_texts(texts, self._marks, self._stated)
        levels = cells.sort_levels(set(labels) - {""})
        position = {level: i for i, level in enumerate(levels)}
        return np.array([position.get(label, -1) for label in labels], dtype=np.intp)[codes], tuple(levels)

    def detached(self, rows: NDArray[np.intp]) -> Column:
        needs_labels = self.categories is not None or "labels" in vars(self)
        if not needs_labels and self._plain is not None and len(self._plain) > _LONG:
            return NumberColumn(self._plain[rows])
        return super().detached(rows)


class NumberColumn(Column):
    """Cells held as booleans, integers or floats. NaN is empty, and so is a masked cell."""

    def __init__(self, values: NDArray[Any]) -> None:
        self._values = values

    @cached_property
    def numbers(self) -> Numbers:  # type: ignore[override]
        return Numbers(np.ascontiguousarray(np.ma.filled(self._values.astype(np.float64, copy=False), np.nan)))

    @cached_property
    def labels(self) -> Labels:  # type: ignore[override]
        seen = ~np.isnan(self.numbers.values)
        codes = np.full(len(seen), -1, dtype=np.intp)
        distinct, codes[seen] = np.unique(np.asarray(self._values)[seen], return_inverse=True)
        if distinct.dtype.kind in "biu":
            return codes, tuple(str(value).lower() for value in distinct.tolist())
        return codes, tuple(cells.number_label(str(value)) for value in distinct)

    def detached(self, rows: NDArray[np.intp]) -> Column:
        column = NumberColumn(self._values[rows])
        column.categories = self.categories
        return column


class LazyColumn(Column):
    """A column that is fetched on first use."""

    def __init__(self, fetch: Callable[[], Column]) -> None:
        self._fetch = cache(fetch)

    @property
    def categories(self) -> tuple[str, ...] | None:  # type: ignore[override]
        return self._fetch().categories

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fetch(), name) if name in ("numbers", "labels") else super().__getattribute__(name)

    def detached(self, rows: NDArray[np.intp]) -> Column:
        return self._fetch().detached(rows)


def time_column(values: Iterable[object]) -> Column:
    """Dates, times or durations: good as labels, but not as numbers."""
    column = Column()
    codes, levels = column.labels = TextColumn(list(map(cell_text, values))).labels
    column.numbers = Numbers(np.full(len(codes), np.nan), codes, [(level, "time") for level in levels])
    return column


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
        return NumberColumn(values)
    if values.dtype.kind in "mM":
        return time_column(values if values.dtype.kind == "m" else values.astype("datetime64[us]").tolist())
    return list_column(values.tolist())


def list_column(values: list[Any]) -> Column:
    """The column for a list of Python objects."""
    kinds = set(map(type, values))
    if kinds <= {float, np.float64, type(None)}:
        return NumberColumn(np.array(values, dtype=np.float64))
    if kinds <= {int, np.int64} and (whole := np.array(values)).dtype.kind in "iu":
        return NumberColumn(whole)
    if kinds & {np.datetime64, np.timedelta64}:
        return time_column(values)
    return TextColumn(list(map(cell_text, values)))
