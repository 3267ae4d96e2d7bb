"""Pictures of a response that varies with covariates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from thetahat.language.new_rows import positions
from thetahat.numerics.arrays import Array, Index
from thetahat.predict.views.covariates import CovariateView
from thetahat.predict.views.plot_data import Series
from thetahat.predict.views.regression import RegressionView
from thetahat.predict.views.scales import is_straight_in_logarithm
from thetahat.report.canvas import (
    DATA,
    GUIDE,
    MODEL,
    PALETTE,
    band,
    categories,
    colour,
    covariate_axis,
    dots,
    label,
    legend,
    legible,
    log_axis,
    opacity,
)
from thetahat.report.plot_numbers import record

_MOST_POINTS = 50_000
_GOLDEN = (5**0.5 - 1) / 2


def _some(rows: Index) -> Index:
    return rows[:: -(-len(rows) // _MOST_POINTS) or 1]


def spread_positions(view: RegressionView, x: str, by: str | None) -> Array:
    """Each row's place along x. Rows of one label are spread out a little, and set aside by `by`."""
    values = view.places(x, view.rows.columns[x])
    if view.levels(x) is None:
        return values
    groups = view.groups(by)
    count = groups.max() + 1
    return np.asarray(values + _aside(groups, count) + ((np.arange(len(values)) * _GOLDEN) % 1 - 0.5) * 0.4 / count)


def _aside(group: Any, count: int) -> Any:
    return 0.8 * ((group + 0.5) / count - 0.5)


def x_axis(axes: Axes, view: CovariateView, x: str, most_ticks: int = 12) -> None:
    """Name and scale the x axis for a covariate."""
    covariate_axis(axes, view.name(x), view.scale(x), view.rows.columns[x], most_ticks)
    if (levels := view.levels(x)) is not None:
        order = np.argsort(view.places(x, np.arange(len(levels), dtype=float)))
        categories(axes.xaxis, [levels[code] for code in order])
        axes.set_xlim(-0.6, len(levels) - 0.4)
        axes.xaxis.grid(False)


def draw_points(
    axes: Axes, view: RegressionView, x: Array, rows: Index, color: str, group: str = ""
) -> list[tuple[Artist, str]]:
    """The observed values: dots, with arrows and bars for what is known only in part."""
    suffix = f": {group}" if group else ""
    data, keys = view.data, []
    rows = _some(rows)
    color = legible(axes, color)
    seen = rows[data.seen[rows]]
    if view.binary:
        dots(
            axes,
            x[seen],
            data.low[seen],
            color,
            f"data{suffix}",
            marker="|",
            markeredgewidth=0.8,
            markersize=7,
            alpha=0.35,
        )
        shares = view.binned(x, rows)
        return [(dots(axes, shares.x, shares.y, color, f"share, in groups{suffix}", markersize=6), "share, in groups")]
    if view.errors is not None and len(seen) <= 500:
        low, high = (data.low[seen] + side * view.errors[seen] for side in (-1, 1))
        record(axes.vlines(x[seen], low, high, color, linewidth=0.7, alpha=0.6), f"± 1 sd{suffix}")
    if len(seen):
        keys.append((dots(axes, x[seen], data.low[seen], color), "data"))
    hollow: dict[str, Any] = {"markerfacecolor": "none", "markeredgewidth": 0.8}
    for far, near, marker, name in ((data.high, data.low, "^", "at least"), (data.low, data.high, "v", "at most")):
        if len(open_ended := rows[np.isinf(far[rows])]):
            keys.append((dots(axes, x[open_ended], near[open_ended], color, marker=marker, **hollow), name))
    if len(closed := rows[~data.seen[rows] & np.isfinite(data.high[rows] - data.low[rows])]):
        keys.append((axes.vlines(x[closed], data.low[closed], data.high[closed], color, lw=1, alpha=0.6), "between"))
    return [(record(artist, name + suffix), name) for artist, name in keys]


def draw_curve(axes: Axes, view: RegressionView, level: float, x: str, at: Mapping[str, object] | None) -> None:
    """The fitted curve, or the mean of each label, with its bands and the data."""
    _, by, rest = view.layout(x)
    held = view.settings(at)
    curves, places = view.curves(x, by, held, level), spread_positions(view, x, by)
    shown = np.concatenate([view.data.low, view.data.high, *(curve.y for curve in curves)])
    shown = shown[np.isfinite(shown)]
    room = np.ptp(shown) or abs(shown[0]) or 1.0
    window = shown.min() - room, shown.max() + room  # an open band runs off the picture
    logged = shown.min() > 0 and all(is_straight_in_logarithm(view.scale(x), curve.x, curve.y) for curve in curves)
    if logged:
        window = shown.min() / 10, shown.max() * 10
        log_axis(axes.yaxis, shown.min(), shown.max())
    several = len(curves) > 1
    groups = view.groups(by)
    keys = []
    for k, curve in enumerate(curves):
        aside = None if view.levels(x) is None else _aside(k, len(curves))
        line, bands = _line(axes, curve, legible(axes, colour(k)), aside, window, len(curves))
        points = draw_points(
            axes, view, places, np.flatnonzero(groups == k), colour(k) if several else DATA, curve.name
        )
        keys.append((line, curve.name or f"fitted {view.centre_name}"))
        if k == len(curves) - 1:
            keys += [(artist, f"{100 * level:g} % band for {name}") for artist, name in bands]
            keys += [key for key in points if not several or key[1] != "data"]
    if not several:
        keys += _components(axes, view.components(x, held))
    x_axis(axes, view, x)
    notes = [view.setting_text(key, held[key]) for key in rest]
    model = view.optimum.likelihood.model
    if view.new_groups and model.latents.keys() - model.smooth_latents - set(model.processes):
        notes.append("a new group")
    if view.follows_rows:
        notes = ["the fitted rows"]
    label(axes, y=view.label, title=f"the curve is for {', '.join(notes)}" if notes else None)
    if view.levels(x) is None:
        legend(axes, keys)
    else:  # bars leave no corner free
        bottom, top = axes.get_ylim()
        axes.set_ylim(bottom, top + 0.08 * -(-len(keys) // 2) * (top - bottom))
        legend(axes, keys, loc="upper left", ncols=2)


def _components(axes: Axes, components: Sequence[Series]) -> list[tuple[Artist, str]]:
    """Dashed curves. Where there are too many to name, the legend has the first."""
    keys: list[tuple[Artist, str]] = []
    for k, part in enumerate(components):
        color = colour(1 + k % (len(PALETTE) - 1))  # the first colour is the fit's
        (line,) = axes.plot(part.x, part.y, "--", color=color, linewidth=1.2, zorder=3.9 - k / 100)
        keys.append((record(line, part.name), part.name))
    return keys if len(keys) < len(PALETTE) else keys[:1]


def _line(
    axes: Axes, curve: Series, color: str, aside: float | None, window: tuple[float, float], count: int
) -> tuple[Artist, list[tuple[Artist, str]]]:
    """A curve and its bands. For labels they are bars, `aside` from each label's place."""
    bands = []
    for ends, name, alpha in ((curve.band, "the mean", 0.3), (curve.prediction_band, "a new value", 0.11)):
        if ends is None or (count > 1 and aside is None and name != "the mean"):
            continue
        series = f"band for {name}: {curve.name}" if curve.name else f"band for {name}"
        if aside is None:
            bands.append((record(band(axes, curve.x, *ends, color, alpha, window=window), series), name))
        else:
            low, high = np.clip(ends, *window)
            tint = opacity(axes, alpha)
            bars = axes.bar(curve.x + aside, high - low, 0.6 / count, low, color=color, alpha=tint, linewidth=0)
            record(bars, series, "ranges", x=curve.x + aside, y_low=ends[0], y_high=ends[1])
            bands.append((bars[0], name))
            axes.use_sticky_edges = False
    if aside is None:
        return axes.plot(curve.x, curve.y, color=color, linewidth=1.8, zorder=4)[0], bands
    left, right = (curve.x + aside + side * 0.3 / count for side in (-1, 1))
    return record(axes.hlines(curve.y, left, right, color, linewidth=2, zorder=4), x=curve.x + aside), bands


def draw_fitted(axes: Axes, view: RegressionView, level: float) -> None:
    """The observed values against the fitted ones."""
    centre = view.centre()
    keys = draw_points(axes, view, centre, np.flatnonzero(np.isfinite(centre)), DATA)
    if np.isfinite(centre).any():
        ends = [np.min(centre[np.isfinite(centre)]), np.max(centre[np.isfinite(centre)])]
        record(axes.plot(ends, ends, color=MODEL, linewidth=1.5)[0], "equality")
    label(axes, f"fitted {view.centre_name}", view.label, "dots: shares in groups of rows" if view.binary else None)
    legend(axes, [key for key in keys if key[1] != "data" and not view.binary])


def draw_rows(axes: Axes, view: RegressionView, level: float) -> None:
    """The observed and the fitted values by row, where no covariate orders them."""
    rows = np.arange(view.rows.size)
    numbers = positions(view.dataset).astype(float) + 1
    keys = draw_points(axes, view, numbers, rows, DATA)
    line = axes.plot(numbers, view.centre(), color=MODEL, linewidth=1.8, drawstyle="steps-mid")[0]
    label(axes, "row", view.label)
    legend(axes, [(line, f"fitted {view.centre_name}"), *keys])


def residual_guides(axes: Axes) -> None:
    """Lines at 0 and ± 2."""
    record(axes.axhline(0, color=MODEL, linewidth=1), "zero")
    for height in (-2, 2):
        record(axes.axhline(height, color=GUIDE, linewidth=0.7, linestyle=":"), "± 2")


def draw_residuals(axes: Axes, view: RegressionView, level: float, x: str | None = None) -> None:
    """Quantile residuals against a covariate, or else against the fitted values."""
    which, scores = view.residuals
    by = view.layout(x)[1] if x else None
    centre = view.centre()
    flat = x is None and not np.ptp(np.nan_to_num(centre)) > 0
    places = spread_positions(view, x, by) if x else np.arange(1.0, view.rows.size + 1) if flat else centre
    splits = view.groups(by)[which]
    residual_guides(axes)
    for k, value in enumerate(view.distinct(by) if by else [0.0]):
        for seen in (True, False):
            at = _some(np.flatnonzero((splits == k) & (view.data.seen[which] == seen)))
            look: dict[str, Any] = {} if seen else {"markerfacecolor": "none", "markeredgewidth": 0.7}
            name = "residual" if seen else "randomised residual"
            if by:
                name += f": {view.setting_text(by, value)}"
            dots(axes, places[which[at]], scores[at], colour(k) if by else DATA, name, **look)
    label(axes, "row" if flat else f"fitted {view.centre_name}", "residual")
    if x:
        x_axis(axes, view, x)


def draw_residual_qq(axes: Axes, view: RegressionView, level: float) -> None:
    """The sorted quantile residuals against normal quantiles."""
    draw_normal_qq(axes, view.qq(level), level)


def draw_normal_qq(axes: Axes, found: Series, level: float) -> None:
    """The same, for any residuals."""
    if found.band:
        band(axes, found.x, *found.band, alpha=0.15, label=f"{100 * level:g} % pointwise band")
    record(axes.plot(found.x, found.x, color=legible(axes, MODEL), linewidth=1.2)[0], "equality")
    dots(axes, found.x, found.y, name="residual")
    label(axes, "normal quantile", "residual")
    legend(axes, loc="upper left")
