"""Finding the table among a file's first rows: the comments, the header, and where the data start."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from thetahat.errors import DataError
from thetahat.tables.cells import is_missing, is_number, strip

HEAD = 200  # rows that decide the layout
#: A row as it was parsed: its line, its cells, and whether the line begins with #.
Record = tuple[int, list[str], bool]
Header = tuple[list[str], int, int]  # the names, their line (0 for none), and the first line that may hold data
_METADATA = 10  # rows such as "Year, 2020" that may stand above the header, though they look like data
_UNIT = re.compile(r"\(.*\)|\[.*\]|[-=]*|\d+[sdn]")  # the last is a field's width in a USGS file
_MARKER = re.compile(r"[#%!;/]+|\S+:")  # opens a line of names without being one


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read`, which overrule what would be guessed."""

    sheet: str | int | None = None
    header: int | None = None
    names: Sequence[str] | None = None
    skip: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    totals: bool | None = None

    def __post_init__(self) -> None:
        skip, header, names, separator = self.skip or 0, self.header, self.names, self.separator
        self._check("skip", isinstance(skip, int) and 0 <= skip <= 10**7, "a number of lines, up to ten million")
        is_line = isinstance(header, bool) or (isinstance(header, int) and skip < header <= 10**7)
        self._check("header", is_line, "a line's number, from 1 and past skip, or False")
        is_list = isinstance(names, list | tuple) and set(map(type, names)) == {str}
        self._check("names", is_list, "a list with a name for each column")
        self._check("separator", isinstance(separator, str) and re.fullmatch(r'[^"\r\n]', separator), "one character")
        self._check("decimal", self.decimal in (".", ","), '"." or ","')
        self._check("totals", isinstance(self.totals, bool), "True or False")

    def _check(self, option: str, valid: object, expected: str) -> None:
        if getattr(self, option) is not None and not valid:
            raise DataError(f"{option} must be {expected}, not {getattr(self, option)!r:.60}.")

    def refuse(self, source: str, *options: str) -> None:
        """Refuse the options, by default all, that have no meaning for a source."""
        for option in options or vars(self):
            if getattr(self, option) is not None:
                raise DataError(f"The option {option} does not apply to {source}. Leave it out.")


class Row(NamedTuple):
    """A record with its cells stripped."""

    line: int
    cells: list[str]
    hashed: bool

    @classmethod
    def of(cls, record: Record) -> "Row":
        return cls(record[0], [strip(cell) for cell in record[1]], record[2])

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def first_rows(records: Iterator[Record]) -> list[Row]:
    """The rows that decide the layout. Blank rows and comments do not count towards them."""
    rows, count = [], 0
    for row in map(Row.of, records):
        rows.append(row)
        count += any(row.cells) and not row.hashed
        if count == HEAD or len(rows) == 25 * HEAD:
            break
    return rows


def typical_rows(rows: list[Row]) -> list[Row]:
    """The rows that are most surely data: the last sizeable run of rows of one width that hold numbers."""
    groups = groupby(rows, lambda row: len(row.cells) if any(map(is_number, row.cells)) else 0)
    runs = [list(run) for width, run in groups if width]
    sizes = [sum(is_number(cell) for row in run for cell in row.cells) for run in runs]
    most = max(sizes, default=0)
    sizeable = [run for run, size in zip(runs, sizes, strict=True) if size * (4 if run[2:] else 1) >= most]
    return sizeable[-1] if sizeable else rows[len(rows) // 2 :]


def number_columns(rows: list[Row]) -> list[int]:
    """The positions at which numbers are at least as many as words."""
    width = max((len(row.cells) for row in rows), default=0)
    columns = ([row.cells[i] for row in rows if not is_missing(row.cell(i))] for i in range(width))
    return [i for i, texts in enumerate(columns) if texts and 2 * sum(map(is_number, texts)) >= len(texts)]


def hash_labels(rows: list[Row]) -> re.Pattern[str]:
    """The first cells that begin with # and yet are data: a spreadsheet's errors, and labels in a column of labels."""
    lower = [row for row in rows[len(rows) // 2 :] if not re.match(r"#(\s+\D|$)", row.cells[0])]
    pattern = r"#N/?A|#[A-Z/0]+[!?]"
    if 0 not in number_columns(typical_rows([row for row in rows if not row.hashed])):
        pattern += r"|# ?\d+|#\w.*" if 2 * sum(row.hashed for row in lower) > len(lower) else r"|#\d+"
    return re.compile(pattern)


def find_header(rows: list[Row], comments: list[Row], options: ReadOptions, separator: str) -> Header:
    """The header, from the first rows and the comments among them."""
    typical = typical_rows(rows)
    typical = typical[len(typical) // 2 :]  # clear of a header that holds numbers
    numeric, width = number_columns(typical), len(typical[-1].cells)
    start = next((row for row in rows if _is_data(row, numeric) and options.header is None), rows[0]).line
    header = None
    if options.header:
        line = min(rows + comments).line if options.header is True else options.header
        header = next((row for row in rows + comments if row.line == line), None)
        if header is None:
            raise DataError(f"Line {line} is blank, or not among the first {HEAD}. Check the options header and skip.")
    elif options.header is None:
        header = _guess_header(rows, typical, comments, separator)
        if options.names and header and (not numeric or len(_names(header, width, separator)) != width):
            header = None
        if not (header or options.names):
            advice = "Name the columns with the option names, or give the header's line with the option header."
            cause = f"the data start on line {start}, and no line above has {width} names"
            raise DataError(f"It has no header: {cause}. {advice}")
    if header is None:
        return list(options.names or [""] * width), 0, start
    names = list(options.names or _names(header, width, separator))
    below = next((row for row in rows if row.line > header.line), rows[-1])
    texts = [below.cell(i) for i in numeric]
    is_words = len(texts) > 1 and not any(is_missing(text) or re.match(r"\W*\d", text) for text in texts)
    if numeric and (_is_units(below.cells) or (is_words and options.header)):
        return names, header.line, below.line + 1
    if is_words and below is not header and not _is_data(below, numeric):
        cause = f"at lines {header.line} and {below.line}: both hold words where the rows below hold numbers"
        raise DataError(f"It seems to have two header rows, {cause}. Give the names' line with the option header.")
    return names, header.line, header.line + 1


def _is_data(row: Row, numeric: list[int]) -> bool:
    """Whether a row holds a number, and no word, in the columns of numbers."""
    texts = [row.cell(i) for i in numeric if not is_missing(row.cell(i))]
    return bool(texts) and len(row.cells) > numeric[-1] and all(map(is_number, texts)) and row.cells[0][-1:] != ":"


def _guess_header(rows: list[Row], typical: list[Row], comments: list[Row], separator: str) -> Row | None:
    numeric, width = number_columns(typical), len(typical[-1].cells)
    used = [i for i in range(width) if 4 * sum(bool(row.cell(i)) for row in typical) > len(typical)]

    def cover(row: Row) -> float:
        """The share of the columns that a row fills. A first column of row names needs no header."""
        needed = used[1:] if len(used) > 1 and not row.cell(used[0]) else used
        return sum(bool(row.cell(i)) for i in needed) / len(needed) if needed else 1.0

    def holds_names(row: Row) -> bool:
        texts = [row.cell(i) for i in numeric] if len(row.cells) != width - 1 else row.cells
        words = [text for text in texts if text and not is_number(text) and (row.line == 1 or not is_missing(text))]
        return bool(numeric and words) and 2 * sum(map(is_number, texts)) <= len(texts)

    def is_title(upper: Row, lower: Row) -> bool:
        """Whether, of two rows of words, the upper is a title, so that the lower is not bad cells or a remark."""
        words, fewer = (len(" ".join(_names(row, width, separator)).split()) for row in (upper, lower))
        return cover(upper) < cover(lower) or upper.cells[0].endswith(":") or words >= fewer + 2 or has_numbers(upper)

    def has_numbers(row: Row) -> bool:
        return any(is_number(row.cell(i).lstrip("<> ")) for i in numeric)

    wide = [row for row in rows if cover(row) > 0.5 or len(row.cells) == width - 1 > 0] or rows
    named = [row for row in wide if row.line < typical[0].line and holds_names(row) and not _is_units(row.cells)]
    data = [row.line for row in wide if _is_data(row, numeric) and cover(row) > 0.5] or [wide[0].line]
    commented = _commented_header([row for row in comments if row.line < data[0]], width, separator)
    if not numeric:
        is_list = commented and width > 1 and " " not in "".join(_names(commented, width, separator))
        return commented if is_list else max(wide[:2], key=cover)
    if not named or sum(line < named[0].line for line in data) > (0 if commented else _METADATA):
        first = next((row for row in wide if cover(row) > 0.5), wide[0])
        years = [cell for cell in first.cells if is_number(cell)]
        are_years = len(first.cells) > len(years) > 1 and all(re.fullmatch(r"(19|20)\d\d", year) for year in years)
        return first if are_years else commented
    others = (row for row in wide if not (holds_names(row) or _is_units(row.cells) or row.cells[0].endswith(":")))
    end = next((row.line for row in others if row > named[0]), typical[0].line)
    header = named[0]
    for previous, row in pairwise(named):
        is_apart = row.line > previous.line + 1 or has_numbers(previous)
        if row.line < end and not has_numbers(row) and (is_apart or is_title(header, row)):
            header = row
    is_misfit = len(_names(header, width, separator)) != width
    return commented if commented and commented > header and (is_misfit or is_title(header, commented)) else header


def _is_units(cells: list[str]) -> bool:
    return all(map(_UNIT.fullmatch, cells))


def _commented_header(comments: list[Row], width: int, separator: str) -> Row | None:
    """The last comment of words, if it has one for each column."""
    for row in reversed(comments):
        names = _names(row, width, separator)
        if not _is_units(names) and re.search(r"\w", "".join(names)) and not any(map(is_number, names)):
            return row if len(names) == width else None
    return None


def _names(row: Row, width: int, separator: str) -> list[str]:
    """The names in a row above `width` columns."""
    names = [" ".join(cell.split("\n")) for cell in row.cells]
    if separator == " " and len(names) > width:  # a unit in brackets belongs to the name before it
        names = re.sub(r"\0(?=[(\[])", " ", "\0".join(names)).split("\0")
    is_marked = len(names) == width + 1 and _MARKER.fullmatch(names[0]) and names[-1]
    if is_marked or (row.hashed and separator == " " and not names[0].strip("#")):
        names = names[1:]
    elif row.hashed and not re.fullmatch(r"#|# of .*", names[0]):  # "number", "number of"
        names[0] = strip(names[0].lstrip("#")) or names[0]
    words = re.findall(r"[^\s,;#]+", " ".join(names))  # numpy.savetxt's header need not have the data's delimiter
    return words if row.hashed and len(words) == width and (len(names) != width or separator == " ") else names
