"""Rows in their order: the series with its fit and forecast, its hidden states, and its residuals' autocorrelation."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, listing
from thetahat.estimate.optimum import Optimum
from thetahat.findings import all_clear
from thetahat.language.new_rows import aligned, positions
from thetahat.language.ordering import Calendar, times_of
from thetahat.language.series import SERIES, TIME
from thetahat.language.steps import response_columns, with_lags
from thetahat.numerics.arrays import Array, Index
from thetahat.options import whole_number
from thetahat.predict.from_fit import FitPredictor
from thetahat.predict.hidden_states import state_memberships
from thetahat.predict.residuals import residuals
from thetahat.predict.views.plot_data import Series
from thetahat.tables.data import Data, find_column, header_of
from thetahat.tables.dates import conversion_of, holds_dates, iso_dates

MOST_SERIES = 12
#: By default a forecast covers this share of a series' length, within these numbers of steps.
_AHEAD_SHARE, _LEAST_AHEAD, _USUAL_MOST_AHEAD = 0.15, 3, 60
_MOST_AHEAD = 10_000


@dataclass(frozen=True)
class Track:
    """One series: its number, its steps, and what the title of its panel says."""

    number: float
    steps: Index
    title: str


def autocorrelation(values: Array, series: Array, level: float) -> Series:
    """The sample autocorrelation from lag 1, with the band that holds it at each lag if the values are independent.

    A NaN is a gap. Pairs lie within one series, and share the mean and the variance of all.
    """
    count = int(np.isfinite(values).sum())
    longest = int(np.unique(series, return_counts=True)[1].max())
    lags = np.arange(1, min(math.ceil(10 * math.log10(max(count, 1))), longest // 2) + 1)
    if not len(lags) or not np.nanstd(values) > 0:
        raise FitError("An autocorrelation needs a series of at least two residuals that differ.")
    centred = np.where(np.isfinite(values), values - np.mean(values, where=np.isfinite(values)), np.nan)
    products = (np.where(series[lag:] == series[:-lag], centred[lag:] * centred[:-lag], np.nan) for lag in lags)
    sums, pairs = np.array([(np.nansum(each), np.isfinite(each).sum()) for each in products]).T
    half_width = special.ndtri((1 + level) / 2) * np.sqrt(pairs) / count
    return Series(lags.astype(float), sums / np.nansum(centred**2), (-half_width, half_width))


def residuals_along(optimum: Optimum, dataset: Data, which: int, seed: int, x: str | None) -> Array:
    """The quantile residuals in the order of the table, or of any of its columns. Ties are broken at random."""
    dataset.require_all_rows("An autocorrelation")
    if dataset.rows.weights is not None:
        raise FitError("Rows with weights are a table of counts, so they have no order and no autocorrelation.")
    factor = optimum.likelihood.observations[which]
    values = dataset.in_table_order(residuals(optimum, "quantile", factor.label, seed))
    if x is None:
        return values
    counted = dataset.counted()
    times = times_of(dataset.table, find_column(dataset.table, optimum.likelihood.model.columns.get(str(x), x), "x"))
    times = times[positions(counted.only(factor.describes(counted.rows)))]
    order = np.lexsort((np.random.default_rng(seed).random(len(times)), times))  # the table may be sorted by y
    return values[order[np.isfinite(times[order])]]


class SeriesView:
    """One response of a model with an `order`. Its arrays have a value for each step, which is NaN at a gap."""

    def __init__(self, optimum: Optimum, dataset: Data, which: int, seed: int) -> None:
        self.optimum, self.dataset, self.which, self.seed = optimum, dataset, which, seed
        self.model = optimum.likelihood.model
        if self.model.series is None or dataset.steps is None or dataset.steps.kept is None:
            raise FitError("This plot needs the order of the rows. Add a line such as `order year` to the model.")
        self.order, self._by = self.model.series.order, self.model.series.by
        self.factor = self.model.observations[which]
        self._steps, self._places = dataset.steps.rows, dataset.steps.kept
        self.times, self.numbers = self._steps.columns[TIME], self._steps.columns[SERIES]
        #: Whether the fitted means use later rows too, through latents.
        self.is_smoothed = optimum.likelihood.stepwise is None
        #: Whether the times are days since 1970.
        self.has_dates = self.order in dataset.table.names and holds_dates(dataset.table, self.order, self.times)
        self._predictor = FitPredictor(optimum, dataset, seed)

    @cached_property
    def tracks(self) -> list[Track]:
        """The first series."""
        found = []
        for number in np.unique(self.numbers)[:MOST_SERIES]:
            steps = np.flatnonzero(self.numbers == number)
            title = ", ".join(f"{header} = {label}" for header, label in self._labels(steps[0]).items())
            found.append(Track(number, steps, title))
        return found

    @property
    def note(self) -> str:
        """What is left out."""
        count = len(np.unique(self.numbers))
        return f"Only the first {MOST_SERIES} of {count:,} series are drawn." if count > MOST_SERIES else ""

    def _labels(self, step: int) -> dict[str, str]:
        columns = {header: self.dataset.table.labels(header) for header in self._by}
        return {header: labels[codes[self._places[step]]] for header, (codes, labels) in columns.items()}

    def _on_steps(self, values: Array) -> Array:
        """From the values that users get: those of the rows that count, in the order of the table."""
        assert self.dataset.kept is not None
        by_place = np.full(self.dataset.table.size, np.nan)
        by_place[self.dataset.kept[self.dataset.counted_rows()]] = values
        return by_place[self._places]

    @cached_property
    def observed(self) -> Array:
        """The response, where it was seen or only rounded. That includes the rows that lags are conditioned on."""
        rows = Rows(self._steps.size, with_lags(self.model, self._steps.columns))
        is_seen = (on_rows(self.factor.seen, rows) > 0) | self.factor.is_rounded
        return np.where(is_seen, on_rows(self.factor.response, rows), np.nan)

    def fitted(self, level: float) -> Series:
        """What `predict` gives for the fitted rows."""
        found = self._predictor.columns(self.which, self.dataset, level)
        return Series.of_predictions(self.times, {name: self._on_steps(values) for name, values in found.items()})

    @cached_property
    def residuals(self) -> Array:
        """The quantile residuals."""
        found = residuals(self.optimum, "quantile", self.factor.label, self.seed)
        return self._on_steps(self.dataset.in_table_order(found))

    def states(self) -> dict[str, Array]:
        """The probability of each hidden state, given the whole series."""
        if not self.model.chains:
            raise FitError("The model has no hidden states. They are written as state ~ markov(2).")
        columns = state_memberships(self.optimum, self.dataset, None)[1].values()
        names = [f"{chain.name} {k}" for chain in self.model.chains.values() for k in range(1, chain.size + 1)]
        return dict(zip(names, map(self._on_steps, columns), strict=True))

    @property
    def _covariates(self) -> list[str]:
        """The columns whose future values are not known."""
        known = {self.order, *self._by, *map(header_of, response_columns(self.model))}
        sources = ((conversion_of(header) or ("", header))[1] for header in self.model.headers)
        return [header for header in sources if header not in known]

    def forecasts(self, ahead: object, level: float) -> dict[float, Series]:
        """By the number of a series. `ahead` is a number of steps or a table of new rows.

        With None it is some steps, if nothing more is needed to forecast them.
        """
        if ahead is None:
            is_even = Calendar.of(self.numbers, self.times).is_regular
            if is_even and not self._covariates and all_clear(self.optimum.findings):
                share = round(_AHEAD_SHARE * len(self.tracks[0].steps))
                with suppress(FitError):  # some models cannot forecast
                    return self.forecasts(int(np.clip(share, _LEAST_AHEAD, _USUAL_MOST_AHEAD)), level)
            return {}
        if isinstance(ahead, int | float | np.number):
            if not (count := whole_number(ahead, "ahead", _MOST_AHEAD, least=0)):
                return {}
            if self._covariates:
                raise FitError(
                    f"A forecast needs the future values of {listing(self._covariates)}. Give ahead a table of the new "
                    "rows, as for predict."
                )
            ahead = self._next_rows(count)
        data = self._predictor.read_response(ahead, self.factor.label)[1]
        found = self._predictor.columns(self.which, data, level)
        if TIME in data.rows.columns:
            times, numbers = (aligned(data, self.dataset, data.rows.columns[name]) for name in (TIME, SERIES))
        else:  # the model names an order, but its rows do not depend on it
            times, numbers = times_of(data.table, self.order), self._numbers_of(data)
        order = np.argsort(times)
        parts = {track.number: order[numbers[order] == track.number] for track in self.tracks}
        return {
            number: Series.of_predictions(times[rows], {name: values[rows] for name, values in found.items()})
            for number, rows in parts.items()
            if len(rows)
        }

    def _numbers_of(self, new: Data) -> Array:
        numbers = np.full(new.table.size, np.nan)
        cells = {header: new.table.labels(header) for header in self._by}
        for track in self.tracks:
            own = np.ones(new.table.size, dtype=bool)
            for header, label in self._labels(track.steps[0]).items():
                codes, labels = cells[header]
                own &= np.array([*labels, None])[codes] == label
            numbers[own] = track.number
        return numbers

    def _next_rows(self, count: int) -> dict[str, object]:
        calendar = Calendar.of(self.numbers, self.times)
        lasts = np.repeat([track.steps[-1] for track in self.tracks], count)
        times = calendar.after(self.times[lasts], np.arange(len(lasts)) % count + 1, self.numbers[lasts])
        labels = [self._labels(track.steps[0]) for track in self.tracks]
        columns: dict[str, object] = {
            header: np.repeat([each[header] for each in labels], count) for header in self._by
        }
        return columns | {self.order: iso_dates(times) if self.has_dates else times}
