"""Pictures of a regression's terms, of its groups, and of its latents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from thetahat.numerics.arrays import Array
from thetahat.predict.views.by_group import GroupPanel, GroupsPlot
from thetahat.predict.views.covariates import CovariateView
from thetahat.predict.views.effects import EffectPanel, EffectsPlot
from thetahat.predict.views.plot_data import LevelPlot, Series
from thetahat.predict.views.regression import RegressionView
from thetahat.report import canvas
from thetahat.report.plot_numbers import record
from thetahat.report.regression_plots import draw_points, spread_positions, x_axis

_MOST_RUG_MARKS = 500
#: The share of a common y axis that each panel must fill.
_LEAST_SHARE = 0.12
_TIGHT = {"handletextpad": 0.1, "columnspacing": 0.8, "borderaxespad": 0.0}


def _limits(curves: Sequence[Series], *values: Array) -> tuple[float, float]:
    """A range for the y axis. A band far wider than the curves' own range runs off the picture."""
    centres = np.concatenate([*(curve.y for curve in curves), *values])
    centres = centres[np.isfinite(centres)]
    if not len(centres):
        return 0.0, 1.0
    ends = np.concatenate([centres, *(end for curve in curves for end in curve.band or ())])
    ends = ends[np.isfinite(ends)]
    room = 3 * max(np.ptp(centres), np.subtract(*np.quantile(ends, [0.75, 0.25])))
    low = max(ends.min(), centres.min() - room)
    high = min(ends.max(), centres.max() + room)
    margin = 0.06 * (high - low or abs(high) or 1.0)
    return low - margin, high + margin


def _effect_limits(plot: EffectsPlot, panel: EffectPanel) -> tuple[float, float]:
    """One range for all the panels, unless that would flatten one, as a column of exposures does."""
    shared = _limits([curve for each in plot.panels for curve in each.curves])
    least = min(np.ptp(_limits(each.curves)) for each in plot.panels)
    return shared if least > _LEAST_SHARE * np.ptp(shared) else _limits(panel.curves)


def _narrow_x_axis(axes: Axes, view: CovariateView, x: str) -> None:
    """On a wide log scale, a small panel has room only for the powers of ten."""
    x_axis(axes, view, x, most_ticks=7)
    values = view.rows.columns[x]
    if axes.get_xscale() == "log" and values.max() > 100 * values.min():
        axes.xaxis.set_major_locator(LogLocator(numticks=5))


def _estimate(axes: Axes, curve: Series, color: str, aside: float | None, limits: tuple[float, float]) -> Artist:
    """A curve with its band, or else points with their intervals, `aside` from their labels' places."""
    assert curve.band is not None
    name, band_name = curve.name or "fit", f"band: {curve.name}" if curve.name else "band"
    if aside is None and len(curve.x) > 1:
        record(canvas.band(axes, curve.x, *curve.band, color, window=limits), band_name)
        return record(axes.plot(curve.x, curve.y, color=color, linewidth=1.8, zorder=4)[0], name)
    places = curve.x + (aside or 0.0)
    low, high = np.clip(curve.band, *limits)
    bars = axes.vlines(places, low, high, color, linewidth=1.5)
    record(bars, band_name, "ranges", x=places, y_low=curve.band[0], y_high=curve.band[1])
    return record(axes.plot(places, curve.y, "o", color=color, markersize=5, zorder=4)[0], name)


def draw_effect(axes: Axes, view: CovariateView, plot: EffectsPlot, panel: EffectPanel) -> None:
    """One term. Marks along the foot show where a numeric column has data."""
    limits = _effect_limits(plot, panel)
    count = len(panel.curves)
    keys = []
    for k, curve in enumerate(panel.curves):
        aside = None if panel.ticks is None else 0.5 * ((k + 0.5) / count - 0.5)
        keys.append((_estimate(axes, curve, canvas.legible(axes, canvas.colour(k)), aside, limits), curve.name))
    axes.set_ylim(limits)
    if panel.ticks is None:
        values = np.unique(view.rows.columns[panel.x])
        values = values[:: -(-len(values) // _MOST_RUG_MARKS)]
        rug: dict[str, Any] = {"marker": "|", "markersize": 8, "markeredgewidth": 0.7, "alpha": 0.5}
        canvas.dots(axes, values, np.zeros(len(values)), transform=axes.get_xaxis_transform(), **rug)
        _narrow_x_axis(axes, view, panel.x)
    else:
        canvas.categories(axes.xaxis, panel.ticks, room=36)
        axes.set_xlim(-0.6, len(panel.ticks) - 0.4)
        axes.xaxis.grid(False)
    canvas.label(axes, view.name(panel.x), plot.y_label, panel.title or None)
    keys = [key for key in keys if key[1]]
    if panel.ticks is None:
        canvas.legend(axes, keys)
    else:  # among the points, a legend's marks would pass for estimates
        columns = 2 if sum(len(name) + 5 for _, name in keys) > 45 else len(keys) or 1
        canvas.legend(axes, keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, **_TIGHT)
        if panel.title:
            pad = 6 + 13 * -(-len(keys) // columns)
            axes.set_title(axes.get_title(), pad=pad, parse_math=False, usetex=False, fontsize=10)


def draw_group(axes: Axes, view: RegressionView, plot: GroupsPlot, panel: GroupPanel, level: float) -> None:
    """A group's data, its own curve and the population's. The first panel has the legend."""
    limits = _limits([each.curve for each in plot.panels], view.data.low, view.data.high)
    discrete = view.is_discrete(plot.x)
    own = _estimate(axes, panel.curve, canvas.legible(axes, canvas.MODEL), 0.0 if discrete else None, limits)
    keys = [(own, f"this group, {100 * level:g} %")]
    if panel.population is not None:
        x, y = panel.population.x, panel.population.y
        shape = "_" if discrete or len(x) == 1 else "--"
        line = axes.plot(x, y, shape, color=canvas.colour(1), linewidth=1.3, markersize=14, markeredgewidth=1.5)[0]
        keys.append((record(line, "population"), "population"))
    points = draw_points(axes, view, spread_positions(view, plot.x, None), panel.rows, canvas.DATA)
    axes.update_datalim([(end, limits[0]) for end in view.places(plot.x, view.grid(plot.x))[[0, -1]]])
    axes.set_ylim(limits)
    _narrow_x_axis(axes, view, plot.x)
    canvas.label(axes, y=view.label, title=panel.title)
    if panel is plot.panels[0]:
        canvas.legend(axes, keys + [key for key in points if key[1] != "data"])


def draw_latents(axes: Axes, found: LevelPlot, most: int) -> None:
    """A latent's sorted estimates, each with its label unless there are more than `most`."""
    places = np.arange(len(found.levels))
    bars = axes.hlines(places, *found.intervals[0], canvas.MODEL, alpha=0.5, rasterized=len(places) > most)
    record(bars, "± 2 standard errors")
    canvas.dots(axes, found.estimates, places, canvas.MODEL, "estimate")
    canvas.ranked_levels(axes, found.levels, most)
    canvas.label(axes, f"{found.name}, ± 2 standard errors")
