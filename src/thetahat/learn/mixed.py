"""A table of mixed columns, and the kind of distribution that each one gets."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from thetahat.errors import DataError
from thetahat.learn.base import Floats, column_names, refusal
from thetahat.tables import Table, read
from thetahat.tables.cells import is_number
from thetahat.tables.columns import Labels

# A column of text is numeric, with some slips, if it has more distinct values than this and this share are numbers.
_MANY_VALUES = 10
_NUMERIC_SHARE = 0.9


class Mixed:
    """A frame, an array or a sparse matrix, read by position as numbers, labels or counts."""

    def __init__(self, X: Any) -> None:
        self.source = X
        self.table: Table | None = None
        self.matrix: Any = None
        if (isinstance(X, Table | Mapping) and not sparse.issparse(X)) or nw.dependencies.is_into_dataframe(X):
            self.table = read(X)
            self.shape = self.table.size, len(self.table.names)
            if repeated := [name for name, count in Counter(self.table.names).items() if count > 1]:
                raise DataError(f"X has several columns named {repeated[0]}. Rename all but one.", repeated[0])
            return
        try:
            # NumPy would turn the numbers of a list into text, if it holds any text.
            listed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US"
            X = np.array(X, dtype=object) if listed else X
            self.source = self.matrix = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        except ValueError as error:
            raise DataError(f"NaiveBayes cannot use X as its table. {refusal(X, error)}") from None
        self.shape = self.matrix.shape
        if self.matrix.dtype.kind not in "biuf":
            self.table = read({f"x{j}": column for j, column in enumerate(self.matrix.T)})
            self.matrix = None

    @property
    def names(self) -> tuple[str, ...] | None:
        """The columns' own names, if they have any."""
        if self.table is not None and isinstance(self.source, Table | Mapping):
            return tuple(self.table.names)
        return column_names(self.source)

    @property
    def is_sparse(self) -> bool:
        """Whether it is a sparse matrix."""
        return bool(sparse.issparse(self.matrix))

    def _name(self, j: int) -> str:
        return f"x{j}" if self.table is None else self.table.names[j]

    def kinds(self) -> list[str]:
        """What each column's type suggests."""
        if self.matrix is not None:
            dense = "categorical" if self.matrix.dtype == bool else "normal"
            return ["multinomial" if self.is_sparse else dense] * self.shape[1]
        if nw.dependencies.is_into_dataframe(self.source):
            frame = nw.from_native(self.source, eager_only=True)
            return [_by_type(cells) for cells in frame.iter_columns()]
        if isinstance(self.source, Table):
            return [kind_of_text(self.source, name) for name in self.source.names]
        columns = self.source.values() if isinstance(self.source, Mapping) else self.source.T
        return [_by_objects(cells) for cells in columns]

    def numbers(self, columns: Sequence[int]) -> Floats:
        """Some columns as floats, NaN where they are empty."""
        values: Any
        if self.table is not None:
            values = np.column_stack([self.table.numbers(self._name(j)) for j in columns])
        else:
            values = self.matrix[:, list(columns)]
            values = (values.toarray() if self.is_sparse else values).astype(np.float64, copy=False)
        if np.isinf(values).any():
            self._refuse(np.isinf(values), values, columns, "Correct it, or leave the cell empty.")
        return np.asarray(values)

    def counts(self, columns: Sequence[int]) -> tuple[Any, Any]:
        """Some columns as a matrix of counts with 0 where they are empty, and a matrix that marks those cells."""
        if self.is_sparse:
            whole = len(columns) == self.shape[1] and list(columns) == sorted(columns)
            values = sparse.csr_array(self.matrix if whole else self.matrix[:, list(columns)], dtype=float, copy=True)
        else:
            values = sparse.csr_array(self.numbers(columns))
        values.sum_duplicates()
        if ((values.data < 0) | np.isinf(values.data)).any():
            advice = "Negative values in data or infinite ones are not counts. Give such a column another family."
            self._refuse((values < 0) + (values > np.finfo(float).max), values, columns, advice)
        empty = values.copy()
        empty.data = np.isnan(values.data).astype(float)
        values.data = np.nan_to_num(values.data)
        empty.eliminate_zeros()
        values.eliminate_zeros()
        return values, empty

    def labels(self, j: int) -> Labels:
        """A column as codes (-1 where it is empty) into its levels."""
        if self.table is not None:
            return self.table.labels(self._name(j))
        cells = self.matrix[:, [j]]
        return read((cells.toarray() if self.is_sparse else np.asarray(cells)).ravel()).labels("y")

    def _refuse(self, bad: Any, values: Any, columns: Sequence[int], advice: str) -> None:
        row, at = (int(places[0]) for places in bad.nonzero())
        name = self._name(columns[at])
        value = float(values[row, at])
        raise DataError(f"Column {name} is {value:g} in row {row + 1}. {advice}", name, row + 1, value)


def _by_type(cells: nw.Series[Any]) -> str:
    if cells.dtype == nw.Object:
        return _by_objects(cells.to_list())
    return "normal" if cells.dtype.is_numeric() else "categorical"


def _by_objects(cells: Iterable[object]) -> str:
    types = set(map(type, cells)) - {type(None)}
    numeric = all(
        (kind is not bool and issubclass(kind, Real)) or kind.__name__ in ("Decimal", "NAType") for kind in types
    )
    return "normal" if numeric else "categorical"


def kind_of_text(table: Table, name: str) -> str:
    """The kind of a file's column, which has no type: numbers with more than two values are normal.

    So is a column of many numbers and a few words, whose first word is then reported rather than made a category.
    """
    levels = table.labels(name)[1]
    if len(levels) <= 2:
        return "categorical"
    mostly = len(levels) > _MANY_VALUES and sum(map(is_number, levels)) > _NUMERIC_SHARE * len(levels)
    return "normal" if table.is_numeric(name) or mostly else "categorical"
