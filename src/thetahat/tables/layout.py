"""Finding the table in a grid of cells: titles above it, its header, and rows that do not fit."""

import re
from functools import partial

from thetahat.errors import DataError
from thetahat.tables.cells import is_missing, is_number, strip
from thetahat.tables.columns import LazyColumn, TextColumn
from thetahat.tables.footers import without_footer
from thetahat.tables.grid import HEAD, Row, number_columns
from thetahat.tables.table import Table

_METADATA = 10  # rows such as "Year, 2020" that may stand above the header
_UNIT = re.compile(r"\(.*\)|\[.*\]|[-=]*")


def build_table(rows: list[Row], marks: frozenset[str], separator: str | None = None, last_line: int = 0) -> Table:
    """The table in the filled rows of a text file, or if there is no separator of a sheet that ends at `last_line`."""
    if not rows:
        raise DataError("It is empty.")
    word = "line" if separator else "sheet row"
    at, names = find_header(rows[:HEAD])
    body = rows[at + 1 :]
    numeric = number_columns(body[1:HEAD])
    if numeric and all(map(_UNIT.fullmatch, body[0].cells)):
        body = body[1:]
    elif len(numeric) > 1 and not any(is_number(body[0].cell(i)) or is_missing(body[0].cell(i)) for i in numeric):
        raise DataError(
            f"It seems to have two header rows, at {word}s {rows[at].line} and {body[0].line}: both hold words "
            "where the rows below hold numbers. Keep only the one with the columns' names."
        )
    if not body:
        raise DataError(f"The table is empty: there are no rows under its header ({word} {rows[at].line}).")
    body = without_footer(body, marks, word)
    if separator:
        _check_widths(body, names, separator)
    kept = [i for i, name in enumerate(names) if name or any(row.cell(i) for row in body)]
    if len(kept) == 1:
        body = _with_empty_cells(body, last_line if body[-1] is rows[-1] else 0)
    return Table(
        tuple(names[i] or f"column {i + 1}" for i in kept),
        len(body),
        [LazyColumn(partial(_column, body, i, marks)) for i in kept],
        _lines=[row.line for row in body],
        _line_word=word,
        blank_rows=tuple(i for i, row in enumerate(body) for _ in range(row.gap)),
    )


def _with_empty_cells(body: list[Row], last_line: int) -> list[Row]:
    """The rows of a single column, in which a blank row is an empty cell."""
    rows = []
    for row in body:
        rows += [Row(line, []) for line in range(row.line - row.gap, row.line)]
        rows.append(row._replace(gap=0))
    return rows + [Row(line, []) for line in range(body[-1].line + 1, last_line + 1)]


def _column(body: list[Row], position: int, marks: frozenset[str]) -> TextColumn:
    return TextColumn.of((row.cell(position) for row in body), marks)


def find_header(rows: list[Row]) -> tuple[int, tuple[str, ...]]:
    """The index of the header among a file's first rows, and its names."""
    lower = rows[len(rows) // 2 :]  # clear of all but the longest preamble
    numeric = number_columns(lower) or number_columns(rows[-1:])
    width = max(len(row.cells) for row in lower)
    used = [i for i in range(width) if 4 * sum(bool(row.cell(i)) for row in lower) > len(lower)]

    def cover(row: Row) -> float:
        """The share of the columns that a row fills. A first column of row names needs no header."""
        needed = used[1:] if len(used) > 1 and not row.cell(used[0]) else used
        return sum(bool(row.cell(i)) for i in needed) / len(needed) if needed else 1.0

    def holds_numbers(row: Row) -> bool:
        return any(is_number(row.cell(i)) for i in numeric)

    def holds_names(row: Row) -> bool:
        texts = [row.cell(i) for i in numeric]
        return 2 * sum(map(is_number, texts)) <= len(texts) and any(
            text and not is_number(text) and (row is rows[0] or not is_missing(text)) for text in texts
        )

    wide = [i for i, row in enumerate(rows) if cover(row) > 0.5] or [0]
    named = [i for i in wide if holds_names(rows[i])]
    if named and sum(i < named[0] and holds_numbers(rows[i]) for i in wide) <= _METADATA:
        at = named[0]
        for below in named[1:]:
            between = [rows[i] for i in wide if at < i < below and not rows[i].cells[0].endswith(":")]
            if between or holds_numbers(rows[below]) or rows[below].cells == rows[at].cells:
                break
            if cover(rows[at]) < cover(rows[below]) or _is_title(rows[at], rows[below]):
                at = below
    else:
        at = wide[0]
        if _is_data(rows[at], numeric):
            raise DataError(
                f"It has no header: line {rows[at].line} holds numbers ({', '.join(rows[at].cells[:4])[:60]!r}) where "
                "names should be. Add a first line that gives every column a name."
            )
    names = [" ".join(cell.split("\n")) for cell in rows[at].cells]
    if names[0].startswith("# ") and not names[0].startswith("# of "):  # as numpy.savetxt writes a header
        names[0] = strip(names[0][2:])
    return at, tuple(names)


def _is_title(row: Row, below: Row) -> bool:
    """Whether, of two rows of words over the numbers, the lower is the header rather than units or a bad cell."""
    if all(_UNIT.fullmatch(cell) for cell in below.cells):
        return False
    first = next(filter(None, row.cells))
    words, fewer = (len(" ".join(each.cells).split()) for each in (row, below))
    return below.line > row.line + 1 or first.startswith("#") or first.endswith(":") or words >= fewer + 2


def _is_data(row: Row, numeric: list[int]) -> bool:
    """Whether a first row with numbers in it is data, rather than a header such as "country, 2019, 2020"."""
    numbers = [cell for cell in row.cells if is_number(cell)]
    words = [i for i, cell in enumerate(row.cells) if not is_number(cell) and not is_missing(cell)]
    years = len(numbers) > 1 and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numbers)
    return bool(numbers) and not (words and years) and not set(words) & set(numeric)


def _check_widths(body: list[Row], names: tuple[str, ...], separator: str) -> None:
    """Refuse a row whose cells may have slipped into the wrong columns. It may leave off words at its end."""
    width = len(names)
    needed = max((i + 1 for i in number_columns(body[:HEAD]) if i < width), default=0)
    for index, row in enumerate(body):
        if len(row.cells) > width and any(row.cells[width:]):
            advice = "Give every column a name, and put quotes around any cell that holds the separator"
            advice += ", such as a number with a decimal comma or a thousands separator." if separator == "," else "."
        elif len(row.cells) < needed:
            advice = "It is unclear which are missing. Complete the line, keeping the separators of empty cells."
        else:
            continue
        count = f"{len(row.cells)} cell{'s' * (len(row.cells) > 1)}"
        raise DataError(f"Line {row.line} has {count}, but the header has {width}. {advice}", row=index + 1)
