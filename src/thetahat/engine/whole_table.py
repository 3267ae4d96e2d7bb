"""An untraced function may read across rows, as a convolution, a running sum or an ODE solver does.

So it is always called on the whole fitted table, whichever rows are asked for. Rows that are not in the likelihood, for
an empty response or a weight of 0, still feed it. New rows are put among the fitted ones, and are refused if the
function's values show that they have no place there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine.placement import FittedSeries, Merged, row_numbers
from thetahat.errors import DataError, listing
from thetahat.numerics.arrays import Array, Index

#: Calls the function on its arguments, and gives None if it raises.
Attempt = Callable[[Sequence[Array]], Array | None]
#: The same with the parameters set, given rows of shape (covariates, rows).
OnRows = Callable[[Array], Array | None]

#: Values agree within this share of their own size, which allows for the default accuracy of SciPy's ODE solvers,
#: and within this share of the largest value.
_RELATIVE, _ABSOLUTE = 2e-3, 1e-6
#: A solver may disagree with itself at absurd parameters, so a gap must be seen to matter this often.
_GAP_SIGHTINGS = 3

_as_given: ContextVar[bool] = ContextVar("as_given", default=False)


@contextmanager
def rows_as_given() -> Iterator[None]:
    """Within this, a function is called on just the rows that are asked for, which will do for a rough start value."""
    token = _as_given.set(True)
    try:
        yield
    finally:
        _as_given.reset(token)


class UnplacedRowsError(DataError):
    """New rows cannot be put among those that a function was fitted on."""


@dataclass(frozen=True, eq=False)
class WholeTable:
    """A model's columns on every row of its table, NaN where they are empty, and the rows of the likelihood."""

    columns: Mapping[str, Array]
    used: Index


class _RowsOfCall(NamedTuple):
    """The rows to call a function on, and the positions in its result of those that were asked for."""

    rows: Array
    wanted: Index


def agree(first: Array | None, second: Array | None) -> bool:
    """Whether two results of a function are the same, but for a solver's error."""
    if first is None or second is None:
        return False
    largest = np.abs(second[np.isfinite(second)]).max(initial=0.0)
    return bool(np.allclose(first, second, _RELATIVE, _ABSOLUTE * largest, equal_nan=True))


def _is_informative(values: Array | None) -> bool:
    return values is not None and len(np.unique(values[np.isfinite(values)])) > 1


def _keeps_values(function: OnRows, rows: Array, values: Array, chosen: Index) -> bool:
    return agree(function(rows[:, chosen]), values[chosen])


def _ignores_order(function: OnRows, rows: Array, values: Array) -> bool:
    return _keeps_values(function, rows, values, np.random.default_rng(0).permutation(len(values)))


def _is_rowwise(function: OnRows, rows: Array, values: Array) -> bool:
    """Whether rows keep their values, to rounding, on their own and in another order."""
    for row in (0, len(values) // 2, len(values) - 1):
        alone = function(rows[:, [row]])
        if alone is None or not np.allclose(alone, values[row], rtol=1e-9, atol=0, equal_nan=True):
            return False
    return _ignores_order(function, rows, values)


class TableCaller:
    """Calls one function on the whole table.

    `columns` maps the positions of its arguments that are columns to their names. `indexed` maps the position of each
    indexed parameter to that of its rows' levels.
    """

    def __init__(self, name: str, table: WholeTable, columns: Mapping[int, str], indexed: Mapping[int, int]) -> None:
        self.name, self.table, self.columns, self.indexed = name, table, columns, indexed
        every = np.array([table.columns[column] for column in columns.values()])
        feeds = np.isfinite(every).all(axis=0)
        feeds[table.used] = True
        #: The table's rows that lack a covariate.
        self._gaps = np.flatnonzero(~feeds)
        self._series = FittedSeries(every[:, feeds])
        self._fitted = _RowsOfCall(self._series.rows, (np.cumsum(feeds) - 1)[table.used])
        self._fitted_key = every[:, table.used].tobytes()
        self._latest: tuple[bytes, _RowsOfCall] | None = None
        self._rowwise = False
        self._calls = self._gap_tests = self._gap_sightings = 0

    def __reduce__(self) -> tuple[type[TableCaller], tuple[Any, ...]]:
        return TableCaller, (self.name, self.table, self.columns, self.indexed)

    def values(self, attempt: Attempt, args: Sequence[Array]) -> Array | None:
        """The function on the rows that `args` hold, or None if it raises."""
        if self._rowwise or _as_given.get():
            return attempt(args)
        asked = np.array(np.broadcast_arrays(*(args[at] for at in self.columns)))
        function = partial(self._on_rows, attempt, args, asked)
        # A function among this one's arguments must take the rows that this one is given.
        with rows_as_given(), np.errstate(all="ignore"):
            if asked.tobytes() == self._fitted_key:
                return self._fitted_values(function, asked, has_parameters=len(args) > len(self.columns))
            return self._new_values(function, asked)

    def needs_no_other_rows(self, grids: Sequence[Array]) -> bool:
        """Whether `values` would pass on each point's arguments as they are. Each grid has a row for each point."""
        if self._rowwise or _as_given.get():
            return True
        rows, wanted = self._fitted
        if self.indexed or len(self._gaps) or len(wanted) < rows.shape[1]:
            return False
        return b"".join(grids[at].tobytes() for at in self.columns) == self._fitted_key

    def _on_rows(self, attempt: Attempt, args: Sequence[Array], asked: Array, rows: Array) -> Array | None:
        changed = dict(zip(self.columns, rows, strict=True))
        for at, levels_at in self.indexed.items():
            # A level that was not asked for takes another's value. No row may depend on other levels than its own.
            levels, first = np.unique(asked[list(self.columns).index(levels_at)], return_index=True)
            nearest = np.minimum(np.searchsorted(levels, changed[levels_at]), len(levels) - 1)
            own = np.broadcast_to(args[at], asked.shape[1])
            changed[at] = own if rows is asked else own[first[nearest]]
        values = attempt([changed.get(at, arg) for at, arg in enumerate(args)])
        return None if values is None else np.broadcast_to(values, rows.shape[1])

    def _fitted_values(self, function: OnRows, asked: Array, has_parameters: bool) -> Array | None:
        rows, wanted = self._fitted
        is_whole = len(wanted) == rows.shape[1]
        values = function(asked if is_whole else rows)
        if values is None:  # perhaps only at a row that is not in the likelihood
            alone = None if is_whole else function(asked)
            if alone is None or not _is_informative(alone) or not _is_rowwise(function, asked, alone):
                return None
            self._rowwise = True
            return alone
        if len(self._gaps) and _is_informative(values):
            self._calls += 1
            if self._calls.bit_count() == 1:  # at the calls 1, 2, 4, 8 ...
                self._check_gaps(function, values, _GAP_SIGHTINGS if has_parameters else 1)
        return values[wanted]

    def _check_gaps(self, function: OnRows, values: Array, enough: int) -> None:
        """Refuse rows that lack a covariate, if the function depends on the rows' order and on none being left out."""
        rows = self._series.rows
        thinned = self._series.thinned(without_first=self._gaps[0] == 0)
        self._gap_tests += 1
        if not _keeps_values(function, rows, values, thinned) and not _ignores_order(function, rows, values):
            self._gap_sightings += 1
        if self._gap_sightings >= enough and 2 * self._gap_sightings > self._gap_tests:
            self._calls = 0  # so that the next call raises too
            row = int(self._gaps[0])
            empty = next(name for name in self.columns.values() if not np.isfinite(self.table.columns[name][row]))
            header = empty.strip("[]")
            cause = "is empty or infinite" if header == empty else "is empty, or has a level with no response,"
            raise DataError(
                f"The function {self.name} reads across rows, so it needs every row, but {header} {cause} in row "
                f"{row + 1}. Fill the cell in, or remove the row if the function can do without it.",
                header,
                row + 1,
            )

    def _new_values(self, function: OnRows, asked: Array) -> Array | None:
        key, latest = asked.tobytes(), self._latest
        if latest is not None and latest[0] == key:
            call = latest[1]
        else:
            fitted = function(self._series.rows)
            if fitted is None:  # at these parameters nothing can be verified
                return None
            if _is_rowwise(function, self._series.rows, fitted):
                self._rowwise = _is_informative(fitted)
                return function(asked)
            call = self._place(function, asked, fitted)
            if _is_informative(fitted):
                self._latest = key, call
        values = function(call.rows)
        return None if values is None else values[call.wanted]

    def _place(self, function: OnRows, asked: Array, fitted: Array) -> _RowsOfCall:
        """The call that gives the new rows their values."""
        series = self._series
        new = series.snapped(asked)
        alone = _RowsOfCall(asked, np.arange(asked.shape[1]))
        if np.array_equal(new, series.rows) or series.is_other_experiment(new):
            return alone
        background = series.background(new)
        before = fitted if background is series else function(background.rows)
        merged = background.merged(new)
        if before is not None and _is_sound(function, background, merged, before):
            return _RowsOfCall(merged.rows, merged.of_new)
        if series.could_replace(new):
            return alone
        names = listing(dict.fromkeys(name.strip("[]") for name in self.columns.values()))
        raise UnplacedRowsError(
            f"The function {self.name} reads across rows, as a convolution or a running sum does, and the new rows "
            "have no place among the fitted ones: putting them there changes its values. Give rows with fitted values "
            f"of {names}, rows that continue them at the same spacing, or a whole experiment of "
            f"{series.rows.shape[1]:,} rows like the fitted one."
        )


def _is_sound(function: OnRows, fitted: FittedSeries, merged: Merged, before: Array) -> bool:
    """Whether the fitted rows keep their values among the new ones, and each new row has only one possible value."""
    values = function(merged.rows)
    if values is None or not agree(values[merged.of_fitted], before):
        return False
    numbers = row_numbers(merged.rows)[0]
    first_equal = np.unique(numbers, return_index=True)[1][numbers]
    is_asked = np.isin(first_equal, merged.of_new)
    if not agree(values[first_equal[is_asked]], values[is_asked]):
        return False
    added = merged.added
    if not len(added) or fitted.keeps_spacing(merged.rows, added):
        return True
    # Past the last fitted row, a wrong spacing changes no fitted value. It shows when a further row changes a new one.
    for position in {int(added[0]), int(added[-1])}:
        again = function(fitted.with_row_before(merged.rows, position))
        if again is None or not agree(np.delete(again, position), values):
            return False
    return True
