"""New rows placed in the fitted series: at a fitted step, after the last one, or in a series of their own.

The result holds each of those series from its beginning, with a row for every step that the new rows skip. Only the
rows that were asked for have weight 1, and `kept` is -1 on the others.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from thetahat.engine.graph import Expr, column_names
from thetahat.engine.rows import Rows
from thetahat.errors import DataError, listing
from thetahat.language.binding import ROW
from thetahat.language.factor import expressions_of
from thetahat.language.model import Model
from thetahat.language.ordering import Calendar, refuse_ties, times_of
from thetahat.language.series import (
    AHEAD,
    KNOWN,
    SEEN,
    SERIES,
    TIME,
    LaggedColumn,
    SeriesOrder,
    any_so_far,
    positions_in,
)
from thetahat.language.steps import (
    availability,
    depends_on_past,
    needs_every_step,
    response_columns,
    with_lags,
    with_valid_codes,
)
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables.data import Data, codes_of, header_of
from thetahat.tables.dates import UNITS, converted_header

#: The most steps that new rows may skip in all.
MAX_SKIPPED = 100_000
_PLACE, _COMPLETE = "#place in the new table", "#complete"


def columns_to_read(model: Model, exprs: Iterable[Expr], responses: bool) -> tuple[set[str], set[str]]:
    """The columns that new rows of a series must have, and those that are read if they have them."""
    assert model.series is not None
    every = column_names(expressions_of([*model.observations, *model.latent_laws.values()]))
    unread = set() if responses else set(response_columns(model))
    needed = set(column_names(exprs)) - unread
    optional = {LaggedColumn.named(name).source for name in every} | set(map(codes_of, model.series.by))
    return needed, optional - needed - unread


def continued(model: Model, fitted: Data, new: Data, order_header: str | None, responses: bool) -> Data:
    """Place the `new` rows, which are all those of their table. Without an order column they are the next steps."""
    series, steps = model.series, fitted.steps
    assert series is not None
    assert steps is not None
    numbers = _series_numbers(series, steps, new)
    times = None if order_header is None else times_of(new.table, order_header)
    places = np.flatnonzero(np.isfinite(numbers if times is None else numbers + times))
    calendar = Calendar.of(steps.rows.columns[SERIES], steps.rows.columns[TIME])
    history = steps.rows.take(np.isin(steps.rows.columns[SERIES], numbers))
    if times is None:
        places = places[np.argsort(numbers[places], kind="stable")]
        last = _last_times(history, numbers[places])
        own_times = calendar.after(np.nan_to_num(last), positions_in(numbers[places]) + 1, numbers[places])
    else:
        places = places[np.lexsort((times[places], numbers[places]))]
        own_times = times[places]
        is_tied = (np.diff(numbers[places]) == 0) & (np.diff(own_times) == 0)
        refuse_ties(replace(series, order=str(order_header)), new.table, places, is_tied)
    asked = {name: values[places] for name, values in new.rows.columns.items()}
    asked |= {SERIES: numbers[places], TIME: own_times}
    asked |= {_PLACE: places.astype(float), _COMPLETE: new.rows.frequencies[places]}
    columns = _merged(series, calendar, history, asked, new, responses)
    levels = _with_new_steps(model, series, columns, steps.levels, new.levels)
    return _classified(model, replace(new, levels=levels), columns, responses)


def _series_numbers(series: SeriesOrder, steps: Data, new: Data) -> Array:
    """Each new row's series: the number of a fitted one, a higher number for a new one, or NaN for an empty label."""
    fitted = steps.rows.columns[SERIES]
    absent = [header for header in series.by if codes_of(header) not in new.rows.columns]
    if absent and fitted[0] != fitted[-1]:
        raise DataError(
            f"The new data have no column {absent[0]}, which says to which series a row belongs.", absent[0]
        )
    names = [codes_of(header) for header in series.by if header not in absent]
    firsts = np.flatnonzero(np.diff(fitted, prepend=-1))
    keys = [np.append(steps.rows.columns[name][firsts], new.rows.columns[name]) for name in names]
    table = np.array([np.zeros(len(firsts) + new.rows.size), *keys])
    labels = np.unique(np.nan_to_num(table), axis=1, return_inverse=True)[1].ravel()
    number_of = fitted[-1] + 1 + np.arange(labels.max() + 1)
    number_of[labels[: len(firsts)]] = fitted[firsts]
    return np.where(np.isnan(table).any(axis=0), np.nan, number_of[labels])[len(firsts) :]


def _last_times(history: Rows, numbers: Array) -> Array:
    """The time of the last fitted step of these series, or NaN for a new one."""
    own, times = np.append(-1, history.columns[SERIES]), np.append(np.nan, history.columns[TIME])
    last = np.searchsorted(own, numbers, side="right") - 1
    return np.where(own[last] == numbers, times[last], np.nan)


def _merged(
    series: SeriesOrder, calendar: Calendar, history: Rows, asked: dict[str, Array], new: Data, responses: bool
) -> dict[str, Array]:
    """The columns of the fitted steps, the skipped ones and the new ones, in order."""
    numbers, times = asked[SERIES], asked[TIME]
    columns = {name: np.array(values) for name, values in history.columns.items()}
    columns |= {_PLACE: np.full(history.size, -1.0), _COMPLETE: np.array(history.frequencies)}

    last = _last_times(history, numbers)
    fitted_step = _fitted_steps(history, numbers, times)
    within = fitted_step >= 0
    if (between := ~within & (times <= last)).any():
        raise _off_the_steps(series, new, int(asked[_PLACE][between.argmax()]), "is no step of the fitted series")
    for name in asked.keys() - {TIME, codes_of(ROW)} - (set() if responses else {_COMPLETE}):
        columns.setdefault(name, np.full(history.size, np.nan))[fitted_step[within]] = asked[name][within]

    later = {name: values[~within] for name, values in asked.items()}
    numbers, times = later[SERIES], later[TIME]
    previous = np.where(positions_in(numbers) == 0, last[~within], np.roll(times, 1))
    jumps = np.where(np.isnan(previous), 1, calendar.steps_between(previous, times, numbers))
    if np.isnan(jumps).any():
        place = int(later[_PLACE][np.isnan(jumps).argmax()])
        raise _off_the_steps(series, new, place, "is no whole number of steps after the row before it")
    if (jumps - 1).sum() > MAX_SKIPPED:
        place = int(later[_PLACE][jumps.argmax()])
        raise _off_the_steps(series, new, place, f"is {jumps.max():,.0f} steps ahead, and the limit is {MAX_SKIPPED:,}")
    follower = np.repeat(np.arange(len(jumps)), jumps.astype(np.intp) - 1)
    skipped = {name: later[name][follower] for name in later.keys() & {SERIES, *map(codes_of, series.by)}}
    skipped[TIME] = calendar.after(previous[follower], positions_in(follower.astype(float)) + 1, numbers[follower])
    skipped |= {_PLACE: np.full(len(follower), -1.0), _COMPLETE: np.zeros(len(follower))}
    in_days = {series.order: 1.0} | {converted_header(unit, series.order): days for unit, (days, _) in UNITS.items()}
    for name in in_days.keys() & later.keys():  # the covariates that the order column gives
        skipped[name] = later[name][follower] + (skipped[TIME] - times[follower]) / in_days[name]

    parts = columns, later, skipped
    joined = {
        name: np.concatenate([part.get(name, np.full(len(part[TIME]), np.nan)) for part in parts]) for name in columns
    }
    order = np.lexsort((joined[TIME], joined[SERIES]))
    joined = {name: values[order] for name, values in joined.items()}
    first_rows = np.arange(len(order)) - positions_in(joined[SERIES])
    return joined | {codes_of(header): joined[codes_of(header)][first_rows] for header in series.by}


def _fitted_steps(history: Rows, numbers: Array, times: Array) -> Index:
    """The row of the history that has each series and time, but for rounding, or -1."""
    if not history.size:
        return np.full(len(times), -1)
    keys = history.columns[SERIES] + 1j * history.columns[TIME]  # complex numbers sort by one part, then the other
    slack = 1e-13 * np.abs(times)
    found = np.minimum(np.searchsorted(keys, numbers + 1j * (times - slack)), history.size - 1)
    return np.where(np.abs(keys[found] - numbers - 1j * times) <= slack, found, -1)


def _off_the_steps(series: SeriesOrder, new: Data, place: int, trouble: str) -> DataError:
    return DataError(
        f"The {series.order} in {new.table.place(place)} of the new data {trouble}. Give fitted values of "
        f"{series.order}, or later ones at the same spacing. Without that column, the rows are the next steps.",
        series.order,
        place + 1,
    )


def _with_new_steps(
    model: Model,
    series: SeriesOrder,
    columns: dict[str, Array],
    fitted: Mapping[str, tuple[str, ...]],
    new: Mapping[str, tuple[str, ...]],
) -> dict[str, tuple[str, ...]]:
    """The levels, with one for each step that has no label yet where steps index a latent. Fills in their codes."""
    levels = dict(new)
    if ROW in fitted and ROW not in (series.order, *series.by):
        codes = columns[codes_of(ROW)]
        added = ~(codes < len(fitted[ROW]))
        codes[added] = len(fitted[ROW]) + np.arange(added.sum())
        levels[ROW] = (*fitted[ROW], *(f"new {step}" for step in range(1, added.sum() + 1)))
    if series.order in fitted:
        codes = columns[codes_of(series.order)]
        times, which = np.unique(columns[TIME][np.isnan(codes)], return_inverse=True)
        codes[np.isnan(codes)] = len(levels[series.order]) + which
        levels[series.order] += tuple(f"new {time:.15g}" for time in times)
    for header in (header for header, join in model.joins.items() if series.order in join.headers):
        codes = columns[codes_of(header)]
        skipped = np.flatnonzero(np.isnan(codes))
        codes[skipped] = len(levels[header]) + np.arange(len(skipped))
        levels[header] += tuple(f"skipped {step + 1}" for step in range(len(skipped)))
    return levels


def _classified(model: Model, new: Data, columns: dict[str, Array], responses: bool) -> Data:
    """The data, with the hidden columns that say what is known of each row."""
    places, complete = columns.pop(_PLACE).astype(np.intp), columns.pop(_COMPLETE)
    size, factors = len(places), [factor for factor in model.observations if factor.by_row]
    rows = Rows(size, with_lags(model, columns), complete)
    found = availability(model, expressions_of(factors), rows)
    known, ahead = found.in_full, np.zeros(size, dtype=bool)
    possible = known
    if not responses:
        arguments = [argument.expr for factor in factors for argument in factor.marginal.distribution.arguments()]
        possible = known = availability(model, arguments, rows, found.of_columns).in_full
        ahead = _after_last_response(model, columns)
        drawn = {name: np.where(ahead, 1.0, columns[name]) for name in response_columns(model)}
        rows_drawn = Rows(size, with_lags(model, columns | drawn), np.maximum(complete, ahead))
        stuck = ahead & ~availability(model, expressions_of(factors), rows_drawn).in_full
        possible = known | (ahead & ~any_so_far(stuck, columns[SERIES]))
        _check_reach(model, new, columns, places, ahead, possible)
    asked = (places >= 0) & possible
    hidden = {SEEN: found.of_columns.astype(float), AHEAD: ahead.astype(float), KNOWN: known.astype(float)}
    rows = Rows(size, with_valid_codes({**rows.columns, **hidden}), asked.astype(float))
    if not needs_every_step(model):
        needed = asked | ahead if depends_on_past(model) else asked
        if depends_on_past(model) and not model.latents:  # a simulation shows the rows that it conditions on
            needed |= places >= 0
        rows, places = rows.take(needed), places[needed]
    if not asked.any():
        rows, places = rows.take(places[:0]), places[:0]
    placed = replace(new, rows=rows, kept=places, dropped=new.table.size - int(asked.sum()))
    return replace(placed, steps=placed)


def _after_last_response(model: Model, columns: Mapping[str, Array]) -> Mask:
    has_response = np.any([~np.isnan(columns[name]) for name in response_columns(model)], axis=0)
    return ~any_so_far(has_response[::-1], columns[SERIES][::-1])[::-1]


def _check_reach(
    model: Model, new: Data, columns: Mapping[str, Array], places: Index, ahead: Mask, possible: Mask
) -> None:
    """Refuse a forecast that lacks the covariates of a skipped step, or earlier values of a new series."""
    lost = np.flatnonzero((places >= 0) & ahead & ~possible)
    lost = lost[new.rows.frequencies[places[lost]] > 0]
    if not len(lost):
        return
    row = int(lost[0])
    before = (columns[SERIES] == columns[SERIES][row]) & (np.arange(len(places)) < row)
    responses = response_columns(model)
    empty = [
        header_of(name) for name, x in columns.items() if name not in responses and np.isnan(x[before & ahead]).any()
    ]
    if empty:
        cause = f"{listing(empty)} at every step before it. Give a row with {listing(empty)} for each of those steps"
    elif (before & ~ahead).any():
        cause = "earlier values that fall in a gap of the fitted series. Fill the gap, or use arma, which crosses gaps"
    else:
        cause = "earlier values, and its series has none. Give the lags a value with first=, or name a fitted series"
    raise DataError(f"The forecast for {new.table.place(places[row])} needs {cause}.", None, int(places[row]) + 1)
