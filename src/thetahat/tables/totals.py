"""Notes and totals under a table, which must not pass for data. They are known by their form and their numbers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thetahat.tables.cells import is_missing, is_number
from thetahat.tables.columns import Column
from thetahat.tables.layout import Row

MOST_ROWS = 8  # of statistics under a table
#: Below these odds of being data, a last row is named, a last row is left out, and any other row is refused.
POSSIBLE, CERTAIN, CERTAIN_SUBTOTAL = 0.05, 1e-3, 1e-5
#: The odds by form alone: of a row that stands out, adds a level, has a label of its own, or is like any other.
_STANDS_OUT, _NEW_LEVEL, _LABELLED, _USUAL = 0.01, 0.1, 1.0, 100.0


class Footer(NamedTuple):
    """Rows that start at `position`, with the table's first rows. `is_apart` says that a blank row sets them off."""

    rows: list[Row]
    position: int
    above: list[Row]
    numeric: list[int]
    is_apart: bool

    def is_note(self) -> bool:
        """Whether the first row is prose, rather than data with empty or mistyped cells."""
        row = self.rows[0]
        label = next(filter(None, row.cells), "")
        labels = [each.cell(row.cells.index(label)) for each in self.above]
        if not self.numeric or is_number(label) or is_missing(label) or label in labels or label[0] in "<>≤≥":
            return False
        if re.match(r"[*†©]|\D+:(\s|$)", label) and not any(re.search(r"[*†©:]", other) for other in labels):
            return True
        extra_words = len(label.split()) - max(len(other.split()) for other in labels)
        is_misfit = label[0].isalpha() and all(len(each.cells) != len(row.cells) for each in self.above)
        is_odd = self.is_apart or (0 in self.numeric and len(row.cells) > 1)
        # Such as the date of export, or the count of rows.
        is_stamp = label[0] == "(" or (extra_words > 0 and re.match(rf"\D+\d|{self.position} ", label))
        is_prose = extra_words > 1 or is_misfit or (sum(map(bool, row.cells)) == 1 and (is_odd or bool(is_stamp)))
        return is_prose and not any(is_number(row.cell(i)) for i in self.numeric)

    def is_count(self) -> bool:
        """Whether the first row reads like "8 rows": a word among numbers, or a new one after the number of rows."""
        count, word = self.rows[0].cell(0), self.rows[0].cell(1)
        is_new = word[:1].isalpha() and not is_missing(word) and all(word != each.cell(1) for each in self.above)
        return is_new and (1 in self.numeric or (count == str(self.position) and self.above[0].cell(0) != "0"))

    def odds(self, columns: Sequence[Column], count: int) -> float:
        """Roughly the odds that `count` of the rows are data, and not statistics of those above."""
        prior, chance = self._prior_odds(), 1.0
        labels = {next(filter(None, row.cells), "") for row in self.rows[:count]}
        if count > 1 and (prior == _USUAL or len(labels) < count):
            return np.inf
        # One cell of a labelled total may be something else, such as a weighted mean.
        mismatch = 100.0 if count == 1 and prior < _USUAL else np.inf
        for i in self.numeric[:6]:  # more columns add no certainty
            for at, row in enumerate(self.rows[:count], self.position):
                if chance < mismatch**2 and is_number(row.cell(i)):
                    values = columns[i].numbers.values
                    chance *= count * min(coincidence(values[: self.position], values[at], row.cell(i)), mismatch)
        if self.position < 3:  # 1, 2, 3 is more likely a series than a sum
            chance = max(chance, 2 * CERTAIN / prior)
        if chance < 1:
            return prior * chance
        is_set_off = count == 1 and prior == _STANDS_OUT and self.rows[0].cells[0].isalpha()
        return POSSIBLE / 2 if is_set_off and not is_missing(self.rows[0].cells[0]) else np.inf

    def _prior_odds(self) -> float:
        odds = [_STANDS_OUT if self.is_apart else _USUAL]
        for i, cell in enumerate(self.rows[0].cells):
            others = [each.cell(i) for each in self.above]
            if cell not in others and not is_number(cell) and (i == 0 or not is_missing(cell)):
                among_numbers = i in self.numeric and not re.search(r"\d", cell)
                labelled = _NEW_LEVEL if 2 * len(set(others)) <= len(others) else _LABELLED
                odds.append(_STANDS_OUT if among_numbers or not cell else labelled)
        return min(odds)


@np.errstate(all="ignore")
def coincidence(values: NDArray[np.float64], shown: float, text: str) -> float:
    """The share of data that would match a statistic of the values as `shown` does. Inf if it matches none."""
    values = values[np.isfinite(values)]
    size = len(values)
    if size < 2:
        return np.inf
    decimals, exponent = re.findall(r"(?:[.,](\d*))?(?:[eE]([+-]?\d{1,2}))?$", text)[0]
    digit = 10.0 ** (int(exponent or 0) - len(decimals))
    total, mean, sd, least, most = values.sum(), values.mean(), values.std(ddof=1), values.min(), values.max()
    step = digit if (values % 1).any() else digit / size if shown % 1 else 1.0  # 2.00 is no finer than 2
    rounding = digit * (size**0.5 if decimals else 0.5)  # the sum may be of values with more digits than are shown
    if shown and not least <= shown <= most and np.isclose(shown, total, 1e-9, rounding):
        share = (abs(shown - total) + step) / abs(total - mean) / size**2  # data would have to be an outlier too
        return float(min(share, POSSIBLE / 2))
    computed = [total, mean, sd, sd / size**0.5, values.std()]
    if shown and np.isclose(shown, computed, 1e-9, 0.501 * digit).any():
        return float(max(step / max(np.ptp(np.percentile(values, [10, 90])), step), np.mean(values == shown)))
    statistics = [*computed, least, most, size, np.median(values)]
    return 1.0 if np.isclose(shown, statistics, 1e-9, digit / 2).any() else np.inf


@np.errstate(all="ignore")
def running_sums(column: Column) -> list[int]:
    """The first few rows, short of the last, whose value is near the sum of those above."""
    values = np.nan_to_num(column.numbers.values[:-1])
    return [int(i) for i in np.flatnonzero(np.isclose(2 * values, np.cumsum(values), 1e-3, 0) & (values != 0))[:4]]
