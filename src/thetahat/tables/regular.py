"""The fast way through a large, regular CSV file. It gives what the row-by-row reader would, or steps aside."""

import io
from functools import partial
from itertools import islice

import narwhals as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from thetahat.tables import cells
from thetahat.tables.columns import POINT, Column, LazyColumn
from thetahat.tables.footers import TOTAL, may_be_footer
from thetahat.tables.frames import series_column
from thetahat.tables.grid import Row
from thetahat.tables.layout import find_header
from thetahat.tables.table import Table


def read_regular(content: bytes, head: list[Row], last: Row, separator: str, marks: frozenset[str]) -> Table | None:
    """The table in UTF-8 text with these first rows and this last one, if each line under the header is a whole row."""
    if len(head) < 3:
        return None
    at, names = find_header(head)
    first_line, body = head[at].line + 1, head[at + 1 :]
    if not body or not all(names) or body[0].line != first_line or not any(map(cells.is_number, body[0].cells)):
        return None
    if any(len(row.cells) != len(names) for row in [*body, last]) or may_be_footer(last.cells, body):
        return None
    if (b'"' in content or b"\r" in content) and not _is_strict(content, separator):
        return None

    decimal = [_decimal_mark([row.cells[i] for row in body], marks) for i in range(len(names))]
    scan = partial(
        pl.read_csv, content, has_header=False, separator=separator, skip_lines=first_line - 1, infer_schema=False
    )
    frame = None
    for types in ([pl.Float64 if mark == "." else pl.String for mark in decimal], None):
        try:
            frame = scan(schema_overrides=types, null_values=["NA", "N/A", "#N/A"])
            break
        except pl.exceptions.PolarsError:  # a word among the numbers, or else a row that is too long
            continue
    if frame is None:
        return None
    end = content[-1000:]
    size = frame.height - max(end.count(b"\n", len(end.rstrip())) - 1, 0)  # less the blank lines at the end
    frame = frame.head(size)
    if _has_odd_rows(frame, content, first_line, separator):
        return None

    def as_text(position: int) -> Column:
        texts = scan(columns=[position]).to_series().head(size)
        return series_column(nw.from_native(texts, series_only=True), marks)

    columns = [
        LazyColumn(partial(as_text, i), partial(_values, frame.to_series(i), decimal[i])) for i in range(len(names))
    ]
    return Table(names, size, columns, _lines=range(first_line, first_line + size))


def _is_strict(content: bytes, separator: str) -> bool:
    """Whether quotes only enclose whole cells within one line, and carriage returns only end lines."""
    mark = f"\\x{ord(separator):02x}"
    cell = f'(?:"(?:[^"\\r\\n]|"")*"|[^"\\r\\n{mark}]*)'
    return bool(pl.Series([content]).cast(pl.String).str.contains(f"\\A(?:{cell}(?:{mark}|\\r?\\n))*{cell}\\z").item())


def _decimal_mark(texts: list[str], marks: frozenset[str]) -> str | None:
    """The decimal mark of a column that starts with these texts, if they are plain numbers and it is certain."""
    numbers = [text for text in texts if not cells.is_missing(text)]
    known = cells.decimal_marks(numbers) or marks
    if not numbers or len(known) != 1 or not all(cells.is_plain(text.replace(",", ".")) for text in numbers):
        return None
    if cells.respell(numbers, marks)[1]:
        return None
    return "." if known == POINT else ","


def _has_odd_rows(frame: pl.DataFrame, content: bytes, first_line: int, separator: str) -> bool:
    """Whether a row may be blank, short or a subtotal."""
    first = frame.to_series(0)
    if first.dtype == pl.String and first.unique().str.contains(f"(?i)^\\s*(?:(?:{TOTAL.pattern})\\s*)?$").any():
        return True
    if not frame.to_series(-1).has_nulls():
        return False
    if frame.select(pl.all_horizontal(pl.all().is_null()).any()).item():
        return True
    mark = separator.encode()
    above = b"".join(islice(io.BytesIO(content), first_line - 1)).count(mark)
    quoted = sum(int(s.str.count_matches(separator, literal=True).sum()) for s in frame if s.dtype == pl.String)
    return content.count(mark) - above - quoted != frame.height * (frame.width - 1)


def _values(column: pl.Series, mark: str | None) -> NDArray[np.float64] | None:
    """A column's numbers, if every cell is empty or plainly written with this decimal mark."""
    if column.dtype == pl.Float64:
        return column.to_numpy()
    if mark is None or column.str.contains("," if mark == "." else ".", literal=True).any():
        return None
    values = column.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    rest = column.filter(values.is_null()).drop_nulls().unique()
    return values.to_numpy() if all(cells.is_missing(cells.strip(text)) for text in rest) else None
