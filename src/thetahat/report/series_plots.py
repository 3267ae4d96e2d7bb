"""Pictures of rows in their order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from thetahat.errors import FitError
from thetahat.families.traits import Event
from thetahat.numerics.arrays import Array
from thetahat.predict.views.plot_data import Series
from thetahat.predict.views.regression import normal_qq
from thetahat.predict.views.series import SeriesView, Track, autocorrelation
from thetahat.report import canvas
from thetahat.report.plot_numbers import axis_note, record
from thetahat.report.regression_plots import draw_normal_qq, residual_guides
from thetahat.report.sheets import Panel, Sheet
from thetahat.tables.dates import iso_dates

#: A longer series is a line without markers.
_MOST_MARKED = 400
#: In inches: a figure of one series, and a column of a legend.
_WIDTH, _LEGEND_COLUMN = 8.4, 1.28
#: Places in the palette. Neighbours differ in lightness too, so that they stay apart in grey print.
_STATE_COLOURS = (5, 1, 2, 4, 6, 3, 0, 7)


def series_sheet(view: SeriesView, kind: str, level: float, ahead: object) -> Sheet:
    """One series stands above its states or residuals. Several have a panel each."""
    if kind == "qq":
        return Sheet([partial(draw_normal_qq, found=normal_qq(view.residuals, level), level=level)])
    if kind == "autocorrelation":
        both = {"residuals": view.residuals, "squared residuals": view.residuals**2}
        return Sheet([autocorrelation_panel(values, view.numbers, level, name) for name, values in both.items()])
    has_mean = view.factor.distribution.event is not Event.LABEL
    if kind == "auto" and not has_mean and view.model.chains:
        kind = "states"
    if kind == "states":
        draw = partial(_draw_states, states=view.states())
    elif kind == "residuals":
        draw = partial(_draw_residuals)
    elif kind not in ("auto", "series"):
        raise FitError(
            f'The rows of this model depend on each other, so it has no plot "{kind}". '
            'Plot "series", "residuals", "autocorrelation", "qq" or "states".'
        )
    elif has_mean:
        draw = partial(_draw_series, fitted=view.fitted(level), forecasts=view.forecasts(ahead, level), level=level)
    else:
        raise FitError(f"{view.factor.label} holds labels, which have no mean to draw. See fit.predict().")
    panels: list[Panel] = [partial(draw, view=view, track=track) for track in view.tracks]
    if len(panels) > 1:
        return Sheet(panels, view.note, height=2.5, width=4.0, shares_legend=True)
    if kind != "auto":
        return Sheet(panels, width=_WIDTH, height=3.8 if kind == "series" else 2.8)
    below = partial(_draw_states, states=view.states()) if view.model.chains else partial(_draw_residuals)
    return Sheet([*panels, partial(below, view=view, track=view.tracks[0])], stacked=True, width=_WIDTH)


def _time_axis(axes: Axes, view: SeriesView, track: Track, quantity: str) -> None:
    if view.has_dates:
        locator = AutoDateLocator(maxticks=8 if len(view.tracks) == 1 else 5, minticks=2)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        axis_note(axes.xaxis).texts = iso_dates
    axes.margins(x=0.01)
    canvas.label(axes, view.order, quantity, track.title or None)


def _legend(axes: Axes, view: SeriesView, track: Track, keys: list[tuple[Artist, str]]) -> None:
    """Above the first panel, as a series leaves no corner free."""
    if track is view.tracks[0]:
        columns = max(1, int(axes.bbox.width / axes.figure.dpi / _LEGEND_COLUMN))
        canvas.legend(axes, keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, borderaxespad=0.0)


def _part(curve: Series, steps: Any) -> Series:
    band, prediction = (ends and (ends[0][steps], ends[1][steps]) for ends in (curve.band, curve.prediction_band))
    return replace(curve, x=curve.x[steps], y=curve.y[steps], band=band, prediction_band=prediction)


def _draw_series(
    axes: Axes, view: SeriesView, track: Track, fitted: Series, forecasts: Mapping[float, Series], level: float
) -> None:
    times, values = view.times[track.steps], view.observed[track.steps]
    is_binary = view.factor.distribution.discrete and np.isin(values[np.isfinite(values)], (0, 1)).all()
    is_short = len(times) <= _MOST_MARKED or is_binary
    look: dict[str, Any] = {"marker": "o" if is_short else "", "markersize": 2.5, "alpha": 0.85 if is_short else 0.6}
    look["linestyle"] = "none" if is_binary else "-"
    (line,) = axes.plot(times, values, color=canvas.legible(axes, canvas.DATA), linewidth=0.5, zorder=2, **look)
    keys: list[tuple[Artist, str]] = [(record(line, "data"), "data")]
    curves = {"fitted mean" if view.is_smoothed else "mean, one step ahead": (_part(fitted, track.steps), canvas.MODEL)}
    if track.number in forecasts:
        curves["forecast"] = forecasts[track.number], canvas.colour(1)
    shown = np.concatenate([values, *(curve.y for curve, _ in curves.values())])
    window = canvas.padded(shown, margin=1.5)  # a wild band runs off the picture
    for name, (curve, color) in curves.items():
        marker = "o" if len(curve.x) == 1 else ""
        width = 1.5 if len(curve.x) <= _MOST_MARKED else 0.8
        (line,) = axes.plot(
            curve.x, curve.y, color=canvas.legible(axes, color), linewidth=width, marker=marker, zorder=3
        )
        keys.append((record(line, name), name))
        if curve.band and (is_binary or (view.is_smoothed and name != "forecast")):
            area = canvas.band(axes, curve.x, *curve.band, color, 0.3, window=window)
            keys.append((record(area, f"band for the mean: {name}"), f"{100 * level:g} % for the mean"))
        elif curve.prediction_band:
            area = canvas.band(axes, curve.x, *curve.prediction_band, color, window=window)
            keys.append((record(area, f"band: {name}"), f"{100 * level:g} % for a value"))
    _time_axis(axes, view, track, view.factor.label)
    _legend(axes, view, track, keys)


def _draw_residuals(axes: Axes, view: SeriesView, track: Track) -> None:
    residual_guides(axes)
    canvas.dots(axes, view.times[track.steps], view.residuals[track.steps], name="residual")
    _time_axis(axes, view, track, "residual")


def _draw_states(axes: Axes, view: SeriesView, track: Track, states: Mapping[str, Array]) -> None:
    """The probabilities, one on top of the other. Each further chain adds 1 to the height."""
    times = view.times[track.steps]
    bottom = np.zeros(len(times))
    keys = []
    for k, (name, chances) in enumerate(states.items()):
        own = chances[track.steps]
        color = canvas.colour(_STATE_COLOURS[k % len(_STATE_COLOURS)])
        area = canvas.band(axes, times, bottom, bottom + own, color, 0.75, step="mid")
        keys.append((record(area, name, y=own), name))
        bottom = bottom + own
    axes.set_ylim(0, len(view.model.chains))
    _time_axis(axes, view, track, "probability")
    _legend(axes, view, track, keys)


def autocorrelation_panel(values: Array, series: Array, level: float, title: str) -> Panel:
    """The autocorrelation of values that are in order within each series."""
    return partial(_draw_autocorrelation, found=autocorrelation(values, series, level), level=level, title=title)


def _draw_autocorrelation(axes: Axes, found: Series, level: float, title: str) -> None:
    assert found.band is not None
    edges = np.append(found.x - 0.5, found.x[-1] + 0.5)
    low, high = (np.append(end, end[-1]) for end in found.band)
    area = canvas.band(axes, edges, low, high, canvas.GUIDE, step="post", label=f"{100 * level:g} % if independent")
    record(area, mark="band", x=found.x, y_low=found.band[0], y_high=found.band[1])
    axes.axhline(0, color=canvas.GUIDE, linewidth=0.8)
    record(axes.lines[-1], "zero")
    color = canvas.legible(axes, canvas.MODEL)
    record(axes.vlines(found.x, 0, found.y, color, linewidth=1.5), "stem")
    canvas.dots(axes, found.x, found.y, canvas.MODEL, "autocorrelation", alpha=1)
    reach = min(1.05, 1.45 * max(np.abs(found.y).max(), high.max()))
    axes.set(xlim=(0, edges[-1]), ylim=(-reach, reach))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    canvas.label(axes, "lag", "autocorrelation", title)
    canvas.legend(axes, loc="lower right")
