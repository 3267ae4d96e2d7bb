"""New rows put among the fitted ones, for a function whose value on a row may depend on the other rows.

Rows are the columns of an array of shape (covariates, rows). Nothing here calls the function.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask

#: Two values that differ by this share of their column's size are one value, as 0.3 and 3 * 0.1 are.
_ROUNDING = 1e-13
#: Steps that differ by this share are even, as those of times that were written with few digits are.
_UNEVEN = 1e-3
#: A covariate orders the rows if it goes back, to begin another series, on at most this share of its steps.
_MOST_RESTARTS = 0.25


class Merged(NamedTuple):
    """Fitted and new rows in one table, with the positions in it of each."""

    rows: Array
    of_fitted: Index
    of_new: Index

    @property
    def added(self) -> Index:
        """The positions of the new rows that equal no fitted row."""
        return np.setdiff1d(self.of_new, self.of_fitted)


def row_numbers(*tables: Array) -> list[Index]:
    """For each table, a number for each row. Equal rows have equal numbers."""
    numbers = np.unique(np.hstack(tables), axis=1, return_inverse=True)[1].ravel()
    return np.split(numbers, np.cumsum([table.shape[1] for table in tables[:-1]]))


@dataclass(frozen=True, eq=False)
class FittedSeries:
    """The fitted rows, as one or more series that each run along a covariate, here called the time."""

    rows: Array

    @cached_property
    def _direction(self) -> tuple[int | None, int]:
        steps = np.diff(self.rows, axis=1)
        best: tuple[int | None, int] = None, 1
        most = 0
        for at, step in enumerate(steps):
            for sign in (1, -1):
                forward = np.count_nonzero(sign * step > 0)
                back = np.count_nonzero(sign * step < 0)
                if forward - back > most and back <= _MOST_RESTARTS * (forward + back):
                    best, most = (at, sign), int(forward - back)
        return best

    @property
    def time(self) -> int | None:
        """The position of the covariate that orders the rows, if one does."""
        return self._direction[0]

    def _times(self, rows: Array) -> Array:
        """The times, with the sign that makes them rise; or zeros."""
        time, sign = self._direction
        return np.zeros(rows.shape[1]) if time is None else sign * rows[time]

    @cached_property
    def _series(self) -> Index:
        return np.append(0, np.cumsum(np.diff(self._times(self.rows)) < 0))

    @cached_property
    def _constant(self) -> Mask:
        """The covariates that stay the same along each series, such as a subject or its dose."""
        return np.asarray((np.diff(self.rows, axis=1)[:, np.diff(self._series) == 0] == 0).all(axis=1))

    def _settings(self, rows: Array) -> Array:
        return np.where(self._constant[:, None], rows, 0.0)

    def snapped(self, new: Array) -> Array:
        """The new rows, with each value that is a fitted one but for rounding replaced by that."""
        snapped = new.copy()
        for fitted, values in zip(self.rows, snapped, strict=True):
            known = np.unique(fitted)
            nearest = known[np.searchsorted((known[1:] + known[:-1]) / 2, values)]
            is_same = np.abs(nearest - values) <= _ROUNDING * np.abs(known[np.isfinite(known)]).max(initial=0)
            values[is_same] = nearest[is_same]
        return snapped

    def is_other_experiment(self, new: Array) -> bool:
        """Whether the new rows begin at the fitted start and keep the fitted times, but have inputs of their own."""
        if self.time is None:
            return new.shape == self.rows.shape
        shared = min(new.shape[1], self.rows.shape[1])
        is_equal = (new[:, :shared] == self.rows[:, :shared]).all(axis=1)
        is_regular = self.keeps_spacing(new, np.arange(shared, new.shape[1]))
        return bool(is_equal[self.time] and not is_equal.all() and is_regular)

    def could_replace(self, new: Array) -> bool:
        """Whether the new rows are as many as the fitted ones, in order, and keep any even spacing that those have."""
        everywhere = np.arange(1, self.rows.shape[1])
        if new.shape != self.rows.shape or FittedSeries(new)._direction != self._direction:
            return False
        return self.keeps_spacing(new, everywhere) or not self.keeps_spacing(self.rows, everywhere)

    def keeps_spacing(self, rows: Array, positions: Index) -> bool:
        """Whether each of these rows is one usual step after the row before it, or begins a series."""
        if self.time is None:
            return False
        fitted, times = self._times(self.rows), self._times(rows)
        steps = np.diff(fitted)
        is_next = np.isclose(times[positions] - times[positions - 1], np.median(steps[steps > 0]), _UNEVEN, 0)
        begins = (times[positions] == fitted[0]) & (times[positions - 1] > fitted[0])
        return bool((is_next | begins).all())

    def background(self, new: Array) -> FittedSeries:
        """The rows among which the new ones belong. A setting that was not fitted gets a copy of the first series."""
        fitted, wanted = row_numbers(self._settings(self.rows), self._settings(new))
        if np.isin(wanted, fitted).all():
            return self
        parts = []
        for row in np.sort(np.unique(wanted, return_index=True)[1]):
            series = self.rows[:, self._series == self._series[np.argmax(fitted == wanted[row])]]
            parts.append(np.where(self._constant[:, None], new[:, [row]], series))
        return FittedSeries(np.hstack(parts))

    def merged(self, new: Array) -> Merged:
        """Each distinct new row at its time in the series that has its settings, or else at the end."""
        size = self.rows.shape[1]
        both = np.hstack([self.rows, new])
        numbers = row_numbers(both)[0]
        first_equal = np.unique(numbers, return_index=True)[1][numbers]
        settings = row_numbers(self._settings(both))[0]
        first_alike = np.unique(settings, return_index=True)[1][settings]
        series = np.append(self._series, self._series[np.minimum(first_alike[size:], size - 1)])
        kept = np.union1d(np.arange(size), first_equal)
        kept = kept[np.lexsort((self._times(both)[kept], series[kept]))]
        position = np.zeros(both.shape[1], dtype=np.intp)
        position[kept] = np.arange(len(kept))
        return Merged(both[:, kept], position[:size], position[first_equal[size:]])

    def with_row_before(self, rows: Array, position: int) -> Array:
        """The rows with a copy of one put before it, halfway back in time."""
        extra = rows[:, position].copy()
        times = self._times(rows)
        if position > 0 and times[position - 1] < times[position]:
            extra[self.time] = rows[self.time, position - 1 : position + 1].mean()
        return np.insert(rows, position, extra, axis=1)

    def thinned(self, without_first: bool) -> Index:
        """The positions of every other row, and of the first row of each series."""
        positions = np.arange(self.rows.shape[1])
        begins = np.diff(self._series, prepend=-1) > 0
        return np.flatnonzero(begins | (positions % 2 == 0))[int(without_first) :]
