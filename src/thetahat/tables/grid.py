"""Rows of text cells, as a file or a sheet holds them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from thetahat.tables.cells import is_missing, is_number

HEAD = 200  # rows that decide the layout


class Row(NamedTuple):
    """The stripped cells of a row, its line in the file, and the blank rows right above it."""

    line: int
    cells: list[str]
    gap: int = 0

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that are not blank, each with the count of those that are."""
    gap = 0
    for row in rows:
        if any(row.cells):
            yield row._replace(gap=gap) if gap else row
            gap = 0
        else:
            gap += 1


def number_columns(rows: list[Row]) -> list[int]:
    """The positions at which numbers are at least as many as words."""
    width = max((len(row.cells) for row in rows), default=0)
    columns = ([row.cells[i] for row in rows if not is_missing(row.cell(i))] for i in range(width))
    return [i for i, texts in enumerate(columns) if texts and 2 * sum(map(is_number, texts)) >= len(texts)]
