"""Dates, times of day and durations as numbers of days.

A column is read in the one spelling that suits all its cells. If two suit them and disagree, it is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.numerics.arrays import Array
from thetahat.tables.cells import is_missing, is_number
from thetahat.tables.columns import NumberColumn
from thetahat.tables.table import Table

#: The functions that make a number of a date -> the days in their unit, and their value at the start of 1970.
UNITS = {"days": (1.0, 0.0), "years": (365.25, 1970.0)}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
#: `strptime`'s formats, once the marks between the parts are spaces and the months' names have three letters.
_DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d"),
    *("%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y", "%b %d %y"),
    *("%Y %m", "%m %Y", "%b %Y", "%Y %b", "%Y%m%d", "%G W %V %u"),
)
_YEAR_FIRST_IN_TWO_DIGITS = "%y %m %d"
#: Two digits leave the century open. Dates that seem to span more days than this may lie across its assumed turn.
_MOST_DAYS_WITHOUT_CENTURY = 50 * 365.25

_WITH_CLOCK = re.compile(
    r"(?P<date>.*?)(?:[ T,]+(?P<clock>\d{1,2}:\d\d(?::\d\d(?:\.\d{1,6})?)?)\d*"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
#: A time of day, or a duration as Python and pandas print it.
_ELAPSED = re.compile(r"(?=.)(?:(-?\d+) days?,? ?\+?)?(?:(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([AP]M)?)?", re.I)
#: The only number that is taken for a date: 20210304.
_COMPACT = re.compile(r"\d{8}")
_QUARTER = re.compile(r"(?P<year>\d{4}) q (?P<quarter>[1-4])|q (?P<quarter_first>[1-4]) (?P<year_last>\d{4})")
_ISO = "Write dates as 2021-03-04, or give a column of dates from pandas or polars."


class Days(NamedTuple):
    """Days since the start of 1970; or, for durations and times of day, since 0:00."""

    values: Array
    are_dates: bool


class _UnreadError(Exception):
    """Why the text at a position has no sure value."""

    def __init__(self, position: int, reason: str) -> None:
        self.position = position
        self.reason = reason


def as_days(table: Table, name: str) -> Array:
    """A column of dates, times or durations in days, NaN where it is empty."""
    return _column_days(table, name).values


def holds_dates(table: Table, name: str, times: Array) -> bool:
    """Whether the `times` that a column gave are dates: it holds neither durations nor those very numbers."""
    if table.is_numeric(name):
        return not np.isin(times[:1], table.numbers(name)).all()
    return _column_days(table, name).are_dates


def iso_dates(days: Array) -> list[str]:
    """Days since the start of 1970 as text, with the time of day unless they are all whole. NaN is empty."""
    known = np.isfinite(days)
    moments = np.round(np.where(known, days, 0) * 86_400_000).astype("datetime64[ms]")
    unit = next(each for each in ("D", "s", "ms") if (moments.astype(f"datetime64[{each}]") == moments).all())
    return list(np.where(known, moments.astype(f"datetime64[{unit}]").astype(str), "").tolist())


def _column_days(table: Table, name: str) -> Days:
    codes, labels = table.labels(name)
    filled = [at for at, label in enumerate(labels) if not is_missing(label)]
    try:
        days = _read([labels[at] for at in filled])
    except _UnreadError as error:
        code = filled[error.position]
        row = int(np.argmax(codes == code))
        message = f"Column {name} must hold dates or times, but {table.place(row)} has {labels[code][:60]!r}."
        raise DataError(f"{message}\n{error.reason}", name, row + 1, labels[code]) from None
    by_code = np.full(len(labels) + 1, np.nan)
    by_code[filled] = days.values
    return Days(by_code[codes], days.are_dates)


def in_unit(unit: str, text: str) -> float:
    """One date or duration in one of the `UNITS`."""
    try:
        return float(_scaled(unit, _read([text]))[0])
    except _UnreadError as error:
        raise DataError(f"{text!r} has no sure value as a date. {error.reason}") from None


def _scaled(unit: str, days: Days) -> Array:
    length, at_epoch = UNITS[unit]
    return days.values / length + (at_epoch if days.are_dates else 0.0)


def converted_header(unit: str, header: str) -> str:
    """The name of a column of dates in one of the `UNITS`."""
    return f"{unit}({header})"


def conversion_of(header: str) -> tuple[str, str] | None:
    """The unit and the column of dates, if this is a `converted_header`."""
    unit, _, rest = header.partition("(")
    return (unit, rest[:-1]) if unit in UNITS and rest.endswith(")") else None


def with_converted(table: Table, headers: Iterable[str]) -> Table:
    """The table with a column for each `converted_header` among these that it lacks, and has the dates for."""
    for header in headers:
        conversion = None if header in table.names else conversion_of(header)
        if conversion is None:
            continue
        unit, source = conversion
        if table.unnamed:
            source = table.names[0]
        if source in table.names:
            values = _scaled(unit, _column_days(table, source))
            table = replace(table.with_column(header, NumberColumn(values)), unnamed=False)
    return table


def _read(texts: Sequence[str]) -> Days:
    for at, text in enumerate(texts):
        if is_number(text) and not _COMPACT.fullmatch(text):
            raise _UnreadError(at, "If the column holds numbers, such as years, use it as it is.")
    elapsed = [_ELAPSED.fullmatch(text) for text in texts]
    if all(elapsed):
        return Days(np.array([_elapsed_days(match) for match in elapsed if match]), False)
    parts = [_WITH_CLOCK.fullmatch(text.replace("\n", " ")) for text in texts]
    matches = [match for match in parts if match]
    zoned = [bool(match["zone"]) for match in matches]
    if any(zoned) and not all(zoned):
        raise _UnreadError(zoned.index(False), "It has no time zone, as other cells have.")
    dates = _dates([match["date"] for match in matches])
    return Days(dates + [_clock_days(match, at) for at, match in enumerate(matches)], True)


def _elapsed_days(match: re.Match[str]) -> float:
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[:4])
    if half := match[5]:
        hours = hours % 12 + (12 if half.upper() == "PM" else 0)
    return days + (hours * 3600 + minutes * 60 + seconds) / 86400


def _clock_days(match: re.Match[str], position: int) -> float:
    """The part of a day that has passed in Greenwich."""
    if not match["clock"]:
        return 0.0
    clock = _ELAPSED.fullmatch(match["clock"] + (match["half"] or ""))
    days = _elapsed_days(clock) if clock else np.inf
    if days > 1:
        raise _UnreadError(position, "That is no time of day.")
    zone = (match["zone"] or "").replace(":", "")
    if zone[1:].isdigit():
        minutes_ahead = int(zone[1:3]) * 60 + int(zone[3:] or 0)
        days -= int(f"{zone[0]}1") * minutes_ahead / 1440
    return days


def _dates(texts: Sequence[str]) -> Array:
    """The days of the one reading that suits every text."""
    first_at: dict[str, int] = {}
    for at, text in enumerate(texts):
        first_at.setdefault(text, at)
    positions = list(first_at.values())
    spelt = [_respelt(text) for text in first_at]
    attempts = {layout: _leading_dates(spelt, layout) for layout in _DATE_FORMATS}
    readings = {layout: days for layout, days in attempts.items() if len(days) == len(spelt)}
    if not readings:
        at = max(map(len, attempts.values()))
        raise _UnreadError(positions[at], _why_no_date(spelt[at], others_are_read=at > 0))
    (layout, days), *rivals = _plausible(readings).items()
    for _, other in rivals:
        if (other != days).any():
            at = int(np.argmax(other != days))
            either = " or ".join(f"{_EPOCH + each[at] * _DAY:%Y-%m-%d}" for each in (days, other))
            raise _UnreadError(positions[at], f"It is ambiguous: it may be {either}, and no cell settles which. {_ISO}")
    if "%y" in layout and np.ptp(days) > _MOST_DAYS_WITHOUT_CENTURY:
        raise _UnreadError(positions[int(days.argmax())], f"Its century is ambiguous. {_ISO}")
    by_text = dict(zip(first_at, days.tolist(), strict=True))
    return np.array([by_text[text] for text in texts])


def _plausible(readings: dict[str, Array]) -> dict[str, Array]:
    """Nearly any 25/03/21 is also a date with the year first. That is a rival only if it brings the dates closer."""
    others = {layout: days for layout, days in readings.items() if layout != _YEAR_FIRST_IN_TWO_DIGITS}
    if not others or len(others) == len(readings):
        return readings
    is_rival = np.ptp(readings[_YEAR_FIRST_IN_TWO_DIGITS]) <= min(map(np.ptp, others.values()))
    return readings if is_rival else others


def _respelt(text: str) -> str:
    """The parts of a date between single spaces. A quarter becomes its first month, and an ISO week its Monday."""
    plain = re.sub(r"(?<=\d)(st|nd|rd|th)\b|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "", text.lower())
    parts = [part[:3] if part.isalpha() else part for part in re.findall(r"\d+|[^\W\d]+", plain)]
    if parts[1:2] == ["m"]:  # 2021M03, as statistical offices write a month
        del parts[1]
    if parts[1:2] == ["w"] and len(parts) == 3:
        parts.append("1")
    spelt = " ".join(parts)
    if quarter := _QUARTER.fullmatch(spelt):
        first_month = 3 * int(quarter["quarter"] or quarter["quarter_first"]) - 2
        return f"{quarter['year'] or quarter['year_last']} {first_month}"
    return spelt


def _leading_dates(texts: Sequence[str], layout: str) -> Array:
    """The days of the texts before the first that this format does not suit."""
    days = []
    for text in texts:
        try:
            days.append((datetime.strptime(text, layout).replace(tzinfo=UTC) - _EPOCH) / _DAY)
        except ValueError:
            break
    return np.array(days)


def _why_no_date(spelt: str, others_are_read: bool) -> str:
    if re.fullmatch(r"\d\d? (\d\d?|[a-z]{3})|[a-z]{3} \d\d?", spelt):
        return f"It is ambiguous: with only two parts, which is the day, the month or the year is not known. {_ISO}"
    if others_are_read:
        return f"It is no date, or is not spelt like the others. {_ISO}"
    return f"It is no date in a known spelling. {_ISO}"
