"""CSV and its kin."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, takewhile

from bs4.dammit import UnicodeDammit

from thetahat.errors import DataError
from thetahat.tables import cells
from thetahat.tables.columns import POINT
from thetahat.tables.grid import HEAD, Row, filled
from thetahat.tables.layout import build_table
from thetahat.tables.table import Table

_LARGE = 200_000  # characters, past which polars repays the time taken to import it
_SAMPLE = 200_000  # characters at each end that decide the layout
_SEPARATORS = "\t;|,"  # on a tie the first wins, since a comma may also be a decimal mark
_ONE_COLUMN = "\0"  # a separator that no text holds
_DECLARED = re.compile(r'"?sep=([^\w\s"]|\t)"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_OTHER_FORMAT = re.compile(r'\s*(<(\?xml|!doctype|html|table)|\{\s*"|\[\s*[\[{]|%PDF)', re.IGNORECASE)


def read_text(content: bytes) -> Table:
    """The table in a text file."""
    if content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        raise DataError("It is empty.")  # which UnicodeDammit would log as a failure to decode
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""
    if "\0" in text:
        raise DataError(
            "It is not text, or it is UTF-16 without a byte-order mark. Save it as CSV in UTF-8, Excel or Parquet."
        )
    if _OTHER_FORMAT.match(text):
        raise DataError("It looks like JSON, HTML, XML or PDF. Save it as CSV, Excel or Parquet.")
    text = text.removesuffix("\x1a")  # DOS's end of file
    text = text.replace("\r\r\n", "\r\n")  # one line end, as Python's csv module often writes it on Windows
    if declared := _DECLARED.match(text):
        text = text[declared.end() :]
    start = text if len(text) <= _SAMPLE else text[:_SAMPLE].rpartition("\n")[0] or text[:_SAMPLE]
    separator = declared[1] if declared else _separator(start)
    head = _sample(start, separator)
    marks = _marks(head, separator)
    if len(text) > _LARGE and separator != " " and separator.isascii():
        from thetahat.tables.regular import read_regular

        tail = _sample(text[-_SAMPLE:].rstrip().rpartition("\n")[2], separator)
        unchanged = text.isascii() and len(text) == len(content)
        if tail and (table := read_regular(content if unchanged else text.encode(), head, tail[0], separator, marks)):
            return table
    return build_table(list(filled(_rows(text, separator))), marks, separator)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """Every row, blank or not."""
    lines: Iterator[str] = io.StringIO(text, newline=None)
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    # The reader takes a quote left open as running to the end, so a last, blank line shows whether one was.
    reader = csv.reader(_then_blank(lines), delimiter=separator, skipinitialspace=True)
    line, last = 1, None
    try:
        for record in reader:
            if last:
                yield last
            last, line = Row(line, [cells.strip(cell) for cell in record]), reader.line_num + 1
    except csv.Error:
        last = Row(line, ['"'])
    if last and last.cells:
        raise DataError(f'Line {last.line} opens a quote (") that is not closed, or has a huge cell. Correct it.')


def _then_blank(lines: Iterator[str]) -> Iterator[str]:
    yield from lines
    yield "\n"


def _sample(text: str, separator: str) -> list[Row]:
    """The first rows, as far as they can be read."""
    rows: list[Row] = []
    try:
        for row in islice(filled(_rows(text, separator)), HEAD):
            rows.append(row)
    except DataError:
        pass  # if it is more than a cut through a quoted cell, the full reading reports it
    return rows


def _separator(text: str) -> str:
    """The separator under which the text looks most like a header over numbers."""
    scores = {separator: _score(_sample(text, separator)) for separator in _SEPARATORS}
    best = max(scores, key=lambda separator: scores[separator])
    if scores[best][:2] == (True, True):
        return best
    if best == "," or not any(scores[best]):
        if _score(_sample(text, " "))[:2] == (True, True):
            return " "
        lines = [row.cells[0] for row in _sample(text, _ONE_COLUMN)]
        values = [line for line in lines[1:] if not cells.is_missing(line)]
        mostly_numbers = 2 * sum(map(cells.is_number, values)) > len(values)
        above = list(takewhile(lambda line: not cells.is_number(line), lines))
        if mostly_numbers and above and "," not in above[-1]:
            return _ONE_COLUMN  # its commas are decimal marks
    return best if any(scores[best]) else ","


def _score(rows: list[Row]) -> tuple[bool, bool, int, int]:
    """Whether the rows of the usual width hold numbers, whether a header tops them, and how many numbers and rows."""
    widths = Counter(len(row.cells) for row in rows)
    split = sum(count for width, count in widths.items() if width > 1)
    if not split or 3 * split < len(rows):
        return False, False, 0, 0
    usual = max((width for width in widths if width > 1), key=lambda width: (widths[width], width))
    counts = [sum(map(cells.is_number, row.cells)) for row in rows if len(row.cells) >= usual]
    return any(counts), counts[0] == 0, sum(counts), widths[usual]


def _marks(head: list[Row], separator: str) -> frozenset[str]:
    """The decimal marks to assume in a column whose own cells do not tell."""
    if separator == ",":
        return POINT
    seen = cells.decimal_marks(cell for row in head for cell in row.cells)
    return seen or (frozenset() if separator == ";" else POINT)
