"""Plots of kernel densities, smoothers and naive Bayes explanations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.findings import Finding
from thetahat.learn.curve_views import Curves, largest_parts
from thetahat.predict.views.plot_data import CurvePlot
from thetahat.report import canvas
from thetahat.report.plot_numbers import note_contours, record


def _draw(axes: Axes, plot: CurvePlot, level: float) -> None:
    curve = plot.curve
    axes.plot(curve.x, curve.y, color=canvas.legible(axes, canvas.MODEL), linewidth=1.6, label="estimate", zorder=4)
    if curve.band:
        canvas.band(axes, curve.x, *curve.band, label=f"{100 * level:g} % band", zorder=2)
    if bars := plot.histogram:
        fill = canvas.legible(axes, canvas.FILL)
        axes.stairs(bars.heights, bars.edges, fill=True, color=fill, label="data", zorder=1)
    if plot.points:
        canvas.dots(axes, plot.points.x, plot.points.y, color=canvas.GUIDE, zorder=1)
    canvas.label(axes, plot.x_label, plot.y_label, plot.note)


def plot_densities(view: Curves) -> Figure:
    """A triangle of panels: densities on the diagonal, and contours below it."""
    d = len(view.curves)
    figure = canvas.new_figure() if d == 1 else canvas.new_figure(3.2 * d, 2.8 * d)
    grid = figure.add_gridspec(d, d)
    for j, plot in enumerate(view.curves):
        axes = canvas.style(figure.add_subplot(grid[j, j]))
        _draw(axes, plot, view.level)
        axes.set(xlim=plot.curve.x[[0, -1]], ylim=(0, None))
        if j == 0:
            canvas.legend(axes)
    for (x, y), surface in view.surfaces.items():
        axes = canvas.style(figure.add_subplot(grid[y, x]))
        canvas.dots(axes, surface.rows[:, 0], surface.rows[:, 1], color=canvas.GUIDE, zorder=1)
        shares = dict(zip(surface.heights, view.shares, strict=True))
        lines = axes.contour(*surface.grids, surface.density, list(shares), colors=canvas.MODEL, linewidths=1.2)
        note_contours(lines, "estimate")
        axes.clabel(lines, fmt={height: f"{100 * share:g} %" for height, share in shares.items()}, fontsize=7)
        axes.set(xlim=surface.grids[0][[0, -1]], ylim=surface.grids[1][[0, -1]])
        canvas.label(axes, view.curves[x].x_label, view.curves[y].x_label)
    canvas.heading(figure, "Kernel density estimate", view.findings)
    return figure


def plot_curves(view: Curves) -> Figure:
    """A panel for each column: its curve and band among the rows."""
    count = len(view.curves)
    figure, panels = canvas.panels(count, width=6.4, height=4.2) if count == 1 else canvas.panels(count)
    for axes, plot in zip(panels, view.curves, strict=True):
        _draw(axes, plot, view.level)
    canvas.legend(panels[0])
    canvas.heading(figure, "Smoothing spline" if count == 1 else "Additive smoothing splines", view.findings)
    return figure


def plot_log_odds(explained: Mapping[str, Any], findings: Iterable[Finding]) -> Figure:
    """The largest parts of the log-odds. An infinite part is drawn at the edge, in the colour of alarm."""
    (_, ones), (_, others), _, *parts = explained.items()
    names, odds = largest_parts(dict(parts))
    edge = 1.1 * np.abs(odds[np.isfinite(odds)]).max(initial=1.0)
    figure, axes = canvas.single(height=1.6 + 0.3 * len(names))
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, odds.shape[1])
    for at, values in enumerate(odds):
        by_sign = np.where(values < 0, canvas.colour(1), canvas.MODEL)
        colours = np.where(np.isinf(values), canvas.legible(axes, canvas.ALARM), by_sign).tolist()
        if len(values) == 1:
            record(axes.barh(at, values.clip(-edge, edge), color=colours), "log-odds", x=values)
        else:
            cloud = axes.scatter(values.clip(-edge, edge), at + jitter, s=9, c=colours, alpha=0.6, linewidths=0)
            record(cloud, "log-odds", x=values)
    axes.axvline(0, color=canvas.GUIDE, linewidth=0.8, label="zero")
    axes.invert_yaxis()
    canvas.categories(axes.yaxis, names)
    canvas.label(axes, "log-odds")
    one = canvas.short(ones[0], 24) if (ones == ones[0]).all() else "the best class"
    other = canvas.short(others[0], 24) if (others == others[0]).all() else "its closest rival"
    canvas.heading(figure, f"Evidence for {one} against {other}", findings)
    return figure
