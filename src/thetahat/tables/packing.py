"""A table packed for another process: its own rows only, as arrays, with no tie to the file or frame it came from."""

import copyreg
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thetahat.tables.columns import Labels, LazyColumn, NumberColumn, Numbers
from thetahat.tables.table import Table


@dataclass(frozen=True)
class ReadColumn:
    """A column whose cells are already interpreted, since a cell's meaning may depend on rows that stay behind."""

    numbers: Numbers
    labels: Labels


@dataclass(frozen=True, eq=False)
class PackedTable(Table):
    """A table whose rows keep the numbers that they had in a larger one."""

    _origins: Sequence[int] | NDArray[np.intp] = field(default=(), repr=False)

    def _original(self, index: int) -> int:
        return int(self._origins[super()._original(index)])


def packed(table: Table) -> tuple[type[PackedTable], tuple[Any, ...]]:
    """What pickle needs to make the table again. A group of a large table takes only its own cells along."""
    rows = np.arange(table.size) if table._rows is None else table._rows
    origins = np.asarray(table._origins)[rows] if isinstance(table, PackedTable) else rows
    lines = None if table._lines is None else {row: table._lines[row] for row in origins.tolist()}
    columns = [_packed(column, rows, origins) for column in table._columns]
    fields = table.names, table.size, columns, table.unnamed, table.kind, lines, table._line_word
    return PackedTable, (*fields, None, origins)


def _packed(column: Any, rows: NDArray[np.intp], origins: NDArray[np.intp]) -> NumberColumn | ReadColumn:
    if isinstance(column, LazyColumn):
        if column._values and column.numbers and "_column" not in vars(column):  # nothing has needed its text
            return NumberColumn(column.numbers.values[rows])
        column = column._column
    if isinstance(column, NumberColumn):
        return NumberColumn(column._values[rows], None if column._empty is None else column._empty[rows])
    numbers, (codes, levels) = column.numbers, column.labels
    present, own = np.unique(np.append(codes[rows], -1), return_inverse=True)
    labels = own[:-1] - 1, tuple(levels[code] for code in present[1:])
    if numbers.bad is None:
        return ReadColumn(Numbers(numbers.values[rows]), labels)
    bad = numbers.bad[rows]
    if isinstance(column, ReadColumn):
        return ReadColumn(Numbers(numbers.values[rows], bad, numbers.why), labels)
    # One reason for each label, and not for each cell: a column of names has very many bad ones.
    _, first, same = np.unique(codes[rows][bad], return_index=True, return_inverse=True)
    why = _Reasons(origins[bad], same, [numbers.why(int(row)) for row in rows[bad][first]])
    return ReadColumn(Numbers(numbers.values[rows], bad, why), labels)


@dataclass(frozen=True)
class _Reasons:
    origins: NDArray[np.intp]
    which: NDArray[np.intp]
    reasons: list[tuple[str, str]]

    def __call__(self, origin: int) -> tuple[str, str]:
        return self.reasons[int(self.which[np.argmax(self.origins == origin)])]


copyreg.pickle(Table, packed)
copyreg.pickle(PackedTable, packed)
