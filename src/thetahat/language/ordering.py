"""Putting a table's rows in the order that a model names, and checking their steps."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.findings import Finding
from thetahat.language.series import SERIES, TIME, SeriesOrder
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables import Table
from thetahat.tables.cells import is_number
from thetahat.tables.data import Data
from thetahat.tables.dates import as_days

#: Steps within this factor of the usual one are even, as months are, and times that were written with few digits.
_EVEN = 1.2
#: The error of a usual step's length, as a share of it, when it is the mean of a year's months or less.
_DRIFT = 0.005
#: With more than this share of uneven steps, the times say nothing of how many steps lie between them.
_MOST_UNEVEN = 0.2
#: The longest step between two working days: a weekend with a holiday on either side.
_LONG_WEEKEND = 5
#: Numbers in this range may be dates without separators.
_COMPACT_DATES = 1000_01_01, 2999_12_31


class Ordering(NamedTuple):
    """The table's rows that have a place in the order, sorted, and their hidden columns."""

    rows: Index
    columns: dict[str, Array]


def times_of(table: Table, header: str) -> Array:
    """The order column as numbers: days, if it holds dates or times. NaN where it is empty."""
    if not table.is_numeric(header):
        labels = table.labels(header)[1]
        if 2 * sum(map(is_number, labels)) <= len(labels):
            return as_days(table, header)
    numbers = table.numbers(header)
    if not ((numbers < _COMPACT_DATES[0]) | (numbers > _COMPACT_DATES[1])).any():
        with suppress(DataError):
            return as_days(table, header)
    return numbers


def ordering(series: SeriesOrder, table: Table, apart: Sequence[str] = ()) -> Ordering:
    """Sort by series, then by time. No series spans two labels of a column in `apart`."""
    times = times_of(table, series.order)
    keys = np.array([table.labels(header)[0] for header in (*apart, *series.by)], np.intp).reshape(-1, table.size)
    rows = np.flatnonzero(np.isfinite(times) & (keys >= 0).all(axis=0))
    if not len(rows):
        raise DataError(f"No row has a value of {' and '.join([series.order, *series.by])}.", series.order)
    if len(keys) or not (np.diff(times[rows]) > 0).all():
        rows = rows[np.lexsort((times[rows], *keys[::-1, rows]))]
    begins = np.append(True, np.diff(keys[:, rows]).any(axis=0))
    refuse_ties(series, table, rows, ~begins[1:] & (np.diff(times[rows]) == 0))
    return Ordering(rows, {SERIES: np.cumsum(begins) - 1.0, TIME: times[rows]})


def refuse_ties(series: SeriesOrder, table: Table, rows: Index, is_tied: Mask) -> None:
    """Refuse two rows at one time. `is_tied` marks each of the sorted `rows` that has the time of the next."""
    if not is_tied.any():
        return
    first, second = rows[is_tied.argmax() :][:2].tolist()
    codes, labels = table.labels(series.order)
    within = f" for one {' and '.join(series.by)}" if series.by else ""
    raise DataError(
        f"Each row is one step of its series, but {series.order} is {labels[codes[first]]} in both "
        f"{table.place(first)} and {table.place(second)}{within}. If the table holds several series, name the columns "
        f"that tell them apart: order {series.order} by {', '.join([*series.by, 'subject'])}. "
        "Otherwise merge the rows.",
        series.order,
        second + 1,
        labels[codes[first]],
    )


def is_uneven(steps: Array, usual: Array) -> Mask:
    """The steps that differ from the usual one by more than a calendar or rounding explains."""
    return (steps > _EVEN * usual) | (_EVEN * steps < usual)


def are_working_days(times: Array) -> bool:
    """Whether some dates, in days, span weeks and yet leave out every Saturday and Sunday."""
    is_whole = (times == np.floor(times)).all() and np.ptp(times) > 2 * 7
    return bool(is_whole and np.is_busday(times.astype("datetime64[D]")).all())


@dataclass(frozen=True)
class Calendar:
    """How far apart the rows of some series are."""

    #: For each series, by its number, and then for any other: the mean length of its even steps.
    lengths: Array
    #: For each row but the first: whether the step to it is uneven.
    uneven: Mask
    #: Whether a step is one working day, and whether so few steps are uneven that times can be counted in steps.
    in_working_days: bool
    is_regular: bool

    @staticmethod
    def of(series: Array, times: Array) -> Calendar:
        """The calendar of sorted rows, given their series' numbers and their times."""
        within = np.diff(series) == 0
        owners, steps = series[1:][within].astype(np.intp), np.diff(times)[within]
        counts = np.bincount(owners, minlength=int(series[-1]) + 1)
        lower_medians = steps[np.lexsort((steps, owners))][(np.cumsum(counts) - counts + (counts - 1) // 2)[owners]]
        is_odd = is_uneven(steps, lower_medians)
        totals, evens = (np.bincount(owners, x * ~is_odd, len(counts)) for x in (steps, 1.0))
        overall = totals.sum() / evens.sum() if len(steps) else 1.0
        lengths = np.append(np.where(evens > 0, totals / np.maximum(evens, 1), overall), overall)
        in_working_days = bool(is_odd.any() and (lower_medians == 1).all() and are_working_days(times))
        uneven = np.zeros(len(within), dtype=bool)
        uneven[within] = steps > _LONG_WEEKEND if in_working_days else is_odd
        return Calendar(lengths, uneven, in_working_days, bool(uneven.sum() <= _MOST_UNEVEN * len(steps)))

    def length(self, series: Array) -> Array:
        """The usual step of these series."""
        return np.asarray(self.lengths[np.minimum(series, len(self.lengths) - 1).astype(np.intp)])

    def after(self, times: Array, steps: Index, series: Array) -> Array:
        """The times that many steps later."""
        if self.in_working_days:
            return np.asarray(np.busday_offset(times.astype("datetime64[D]"), steps, "backward").astype(float))
        return times + steps * self.length(series)

    def steps_between(self, earlier: Array, later: Array, series: Array) -> Array:
        """How many steps lead from some times to others: NaN unless a whole number. If rows are irregular, always 1."""
        if not self.is_regular:
            return np.ones(len(later))
        if self.in_working_days:
            begin, end = (np.nan_to_num(x + 1).astype("datetime64[D]") for x in (earlier, later))
            return np.maximum(np.busday_count(begin, end), 1.0)
        steps = (later - earlier) / self.length(series)
        whole = np.maximum(np.round(steps), 1)
        return np.where(np.abs(steps - whole) <= _EVEN - 1 + _DRIFT * whole, whole, np.nan)


def uneven_steps(series: SeriesOrder | None, dataset: Data) -> tuple[Finding, ...]:
    """The finding for rows that are not evenly spaced, though the model takes each for one step."""
    if series is None or dataset.steps is None:
        return ()
    numbers, times = (dataset.steps.rows.columns[name] for name in (SERIES, TIME))
    calendar = Calendar.of(numbers, times)
    steps, usual, uneven = np.diff(times), calendar.length(numbers[1:]), calendar.uneven
    if not uneven.any():
        return ()
    at = int(uneven.argmax())
    message = (
        f"Each row counts as one step, but {uneven.sum():,} of the steps in {series.order} are uneven: it moves by "
        f"{steps[at]:.6g} to {dataset.table.place(dataset.steps.original(at + 1))}, and usually by {usual[at]:.6g}. "
        "If steps are missing, add them as rows with an empty response. For times that are irregular by nature, use gp."
    )
    return (Finding("uneven_steps", (series.order,), message),)


def uncounted_steps(dataset: Data) -> tuple[str, ...]:
    """A note on the rows of a series that are not in the likelihood, if there are any."""
    if dataset.steps is None or dataset.n == dataset.table.size - dataset.dropped:
        return ()
    uncounted = dataset.table.size - dataset.dropped - dataset.n
    gaps = min(dataset.table.size - dataset.dropped - dataset.steps.n, uncounted)
    kinds = {"gaps with an empty cell": gaps, "only conditioned on": uncounted - gaps}
    listed = "; ".join(f"{kind}: {count:,}" for kind, count in kinds.items() if count)
    return (f"Some rows of the series are not in the likelihood ({listed}).",)
