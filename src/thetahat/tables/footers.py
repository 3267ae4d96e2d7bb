"""Notes and totals under a table, which must not pass for data."""

import math
import re

from thetahat.errors import DataError
from thetahat.tables.cells import is_missing, is_number, respell
from thetahat.tables.grid import HEAD, Row, number_columns

TOTAL = re.compile(r"(grand |sub-?)?(totals?|totale?|totaal|sum|summe|suma|somme|gesamt)\s*:?", re.IGNORECASE)
_MEAN = re.compile(r"(mean|average|avg|mittelwert|moyenne)\s*:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(median|min(imum)?|max(imum)?|sd|std\.? ?(dev)?|stdev|count|n)\s*:?", re.IGNORECASE)
_NOTE = re.compile(
    r"[#*©†]|(sources?|notes?|exported|generated|printed|end of)\b|\(?\d+ (rows?|records?)\b", re.IGNORECASE
)
_MOST = 30  # rows in a footer


def may_be_footer(cells: list[str], body: list[Row]) -> bool:
    """Whether a last row calls for a closer look, given the first rows."""
    filled = [cell for cell in cells if cell]
    unlabelled = not cells[0] and all(row.cells[0] for row in body[:-1])
    prose = len(filled) == 1 and not is_number(filled[0])
    return unlabelled or prose or _is_summary(filled[0]) or bool(_NOTE.match(filled[0]))


def without_footer(body: list[Row], marks: frozenset[str], word: str) -> list[Row]:
    """The rows without the notes and summaries at their end. A row that could be either is refused."""
    numeric = number_columns(body[:HEAD])
    width = max(len(row.cells) for row in body[:HEAD])
    end = len(body)
    while end > max(1, len(body) - _MOST) and _is_note(body[end - 1], numeric, width):
        end -= 1
    start = end
    while start > max(1, end - _MOST) and _is_summary(_label(body[start - 1])):
        start -= 1
    for at in range(start, end):
        row, label = body[at], _label(body[at])
        if any(_label(above) == label for above in body[:at]):
            continue  # one of the column's levels
        among_numbers = row.cells.index(label) in numeric and len(numeric) > 1
        if among_numbers or _matches(row, body[:at], numeric, marks, mean=bool(_MEAN.fullmatch(label))):
            end = at
            break
        if len(label) > 1:  # a lone N is more often north, or no
            raise _doubt(row, at, word)
    _refuse_subtotals(body[:end], numeric, marks, word)
    last, above = body[end - 1], body[: end - 1]
    unlabelled = width > 1 and not last.cells[0] and all(row.cells[0] for row in above)
    if len(above) > 3 and (unlabelled or last.gap) and _matches(last, above, numeric, marks):
        raise DataError(
            f"Its {word} {last.line} holds the sum of the rows above it, so it looks like a total. Remove it.", row=end
        )
    return body[:end]


def _refuse_subtotals(body: list[Row], numeric: list[int], marks: frozenset[str], word: str) -> None:
    start = 0
    for at, row in enumerate(body):
        if TOTAL.fullmatch(row.cells[0]):
            if (0 in numeric and len(numeric) > 1) or _matches(row, body[start:at], numeric, marks):
                raise _doubt(row, at, word)
            start = at + 1


def _doubt(row: Row, index: int, word: str) -> DataError:
    return DataError(
        f"Its {word} {row.line} starts with {_label(row)!r}, so it may be a summary of the rows above it. "
        "Remove it, or rename it if it is data.",
        row=index + 1,
        value=_label(row),
    )


def _label(row: Row) -> str:
    return next(filter(None, row.cells))


def _is_summary(label: str) -> bool:
    return any(pattern.fullmatch(label) for pattern in (TOTAL, _MEAN, _STATISTIC))


def _is_note(row: Row, numeric: list[int], width: int) -> bool:
    """Whether a row at the end is prose, rather than data with empty or mistyped cells."""
    label, alone = _label(row), sum(map(bool, row.cells)) == 1
    if is_number(label) or is_missing(label) or not numeric:
        return False
    if _NOTE.match(label) and " " in " ".join(row.cells).strip():
        return alone or label.startswith("# ") or not any(is_number(row.cell(i)) for i in numeric)
    prose = len(label.split()) > 2 and not label[0].isdigit()
    return alone and prose and (row.gap > 0 or len(row.cells) < width or (width > 1 and 0 in numeric))


def _matches(row: Row, above: list[Row], numeric: list[int], marks: frozenset[str], mean: bool = False) -> bool:
    """Whether every number in a row is the sum, or else the mean, of those above it, to the digits shown."""
    positions = [i for i in numeric if is_number(row.cell(i))]
    for i in positions:
        *plain, shown = respell([each.cell(i) for each in [*above, row]], marks)[0]
        values = [float(text) for text in plain if text != "nan"]
        if sum(value != 0 for value in values) < 2:
            return False
        expected = sum(values) / (len(values) if mean else 1)
        rounding = 0.5 * 10.0 ** -len(shown.partition(".")[2]) if "e" not in shown.lower() else 0.0
        if not math.isclose(float(shown), expected, rel_tol=1e-9, abs_tol=rounding):
            return False
    return bool(positions)
