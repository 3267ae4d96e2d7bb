"""CSV and its kin."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice, takewhile

from bs4.dammit import UnicodeDammit

from thetahat.errors import DataError
from thetahat.tables.body import TableBuilder
from thetahat.tables.cells import is_missing, is_number, strip
from thetahat.tables.layout import HEAD, ReadOptions, Record, first_rows, typical_rows
from thetahat.tables.table import Table

_DELIMITERS = "\t;|,"  # on a tie the first wins, since a comma may also be a decimal mark
_ONE_COLUMN = "\0"  # a separator that no text holds
_DECLARED = re.compile(r'"?sep=([^\w\s"]|\t)"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_OTHER_FORMAT = re.compile(r'\s*(<(\?xml|!doctype|html|table)|\{\s*"|\[\s*[\[{]|%PDF)', re.IGNORECASE)


def read_text(content: bytes, options: ReadOptions) -> Table:
    """The table in a text file."""
    options.refuse("a text file", "sheet")
    try:
        if options.encoding is None:
            text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""
        else:
            text = content.decode(options.encoding)
    except (LookupError, TypeError, ValueError) as error:
        raise DataError(f"It cannot be decoded as {options.encoding}: {error}. Give another encoding.") from None
    if "\0" in text:
        raise DataError("It holds NUL bytes: it is damaged, or not text, or UTF-16 that needs the option encoding.")
    if _OTHER_FORMAT.match(text) and not options.skip:
        raise DataError("It looks like JSON, HTML, XML or PDF. Save it as CSV, Excel or Parquet.")
    # \x1a is DOS's end of file, and \r\r\n is the line end that Python's csv module often writes on Windows.
    text = text.removeprefix("\ufeff").removesuffix("\x1a").replace("\r\r\n", "\r\n")
    declared = _DECLARED.match(text)
    content = (text[declared.end() :] if declared else text).encode(errors="replace")
    quoted = content[-10_000:].rstrip().rpartition(b"\n")[2].startswith(b'"')  # as a line with R's row name is
    separator = options.separator or (declared and declared[1]) or _guess_separator(content, options, quoted)
    return TableBuilder(_records(content, separator, options.skip or 0), options, separator, quoted).table()


def _lines(content: bytes, skip: int) -> Iterator[str]:
    return islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), skip, None)


def _records(content: bytes, separator: str, skip: int, strict: bool = True) -> Iterator[Record]:
    """Every row, blank or not. The separator " " stands for any run of spaces and tabs."""
    first, hashed = skip + 1, 0

    def lines() -> Iterator[str]:
        nonlocal hashed
        for line in _lines(content, skip):
            if separator == " ":
                line = line.replace("\t", " ").strip() + "\n"
            if "#" in line and reader.line_num + skip < first and line.lstrip(" ").startswith(("#", '"# ')):
                hashed = first
                if line.count('"') % 2:  # a lone quote in a comment must not swallow the rows below
                    line = line.replace('"', "″")
            yield line

    # The reader takes a quote left open as running to the end, so a last, blank line shows whether one was.
    source = lines() if separator == " " or b"#" in content else _lines(content, skip)
    reader = csv.reader(chain(source, ["\n"]), delimiter=separator, skipinitialspace=True)
    previous = None
    try:
        for cells in reader:
            if previous:
                yield previous
            previous = first, cells, hashed == first
            first = reader.line_num + skip + 1
    except csv.Error:
        previous = first, ['"'], False
    if strict and previous and previous[1]:
        raise DataError(f'Line {previous[0]} opens a quote (") that is not closed, or has a huge cell. Correct it.')


def _guess_separator(content: bytes, options: ReadOptions, quoted: bool) -> str:
    """The separator under which the text looks most like a header over numbers."""
    skip = max(options.skip or 0, (options.header or 1) - 1)
    scores = {separator: _score(content, separator, skip) for separator in _DELIMITERS}
    best = max(scores, key=lambda separator: scores[separator][:3])
    is_table, numbers, rows, _ = scores[best]
    if is_table or (best != "," and rows and not numbers):
        return best
    is_spaced_table, spaced_numbers, _, spaced_cells = _score(content, " ", skip)
    if is_spaced_table:
        return " "
    lines = [strip(line) for line in islice(_lines(content, skip), 5 * HEAD) if not is_missing(strip(line))]
    above = list(takewhile(lambda line: not is_number(line), lines))
    is_named = len(options.names) == 1 if options.names else bool(above) and "," not in above[-1]
    if 2 * sum(map(is_number, lines)) > len(lines) - len(above) and (is_named or options.decimal == ","):
        return _ONE_COLUMN  # its commas are decimal marks
    if spaced_numbers > numbers and (2 * spaced_numbers > spaced_cells or (quoted and not rows)):
        return " "
    return best if rows else ","


def _score(content: bytes, separator: str, skip: int) -> tuple[bool, int, int, int]:
    """Whether words stand over numbers; and how many numbers, rows and cells there are at the typical width."""
    rows = [row for row in first_rows(_records(content, separator, skip, strict=False)) if any(row.cells)]
    plain = [row for row in rows if not (row.hashed and row.cells[0].partition(" ")[0] == "#")]
    top = rows.index(typical_rows(plain)[0]) if plain else 0
    widths = [len(row.cells) for row in plain if row >= rows[top]]
    if not widths or widths[0] == 1 or 3 * widths.count(1) > 2 * len(widths):
        return False, 0, 0, 0
    wide = [row for row in plain if len(row.cells) == widths[0]]
    count = sum(is_number(cell) for row in wide for cell in row.cells)
    has_header = any(len(row.cells) >= widths[0] and not any(map(is_number, row.cells)) for row in rows[:top])
    return has_header and count > 0, count, len(wide), len(wide) * widths[0]
