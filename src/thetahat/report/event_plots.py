"""The plot of an extended fit: counts with their error bars, the fitted components, and the pulls below."""

from __future__ import annotations

from functools import partial

from matplotlib.axes import Axes

from thetahat.predict.views.events import CountsPlot
from thetahat.report.canvas import DATA, MODEL, colour, dots, label, legend, legible
from thetahat.report.plot_numbers import record
from thetahat.report.sheets import Sheet


def counts_sheet(plot: CountsPlot) -> Sheet:
    """Both panels."""
    return Sheet([partial(_draw_counts, plot=plot), partial(_draw_pulls, plot=plot)], stacked=True)


def _draw_counts(axes: Axes, plot: CountsPlot) -> None:
    data = plot.data
    assert data.band is not None
    record(axes.vlines(data.x, data.band[0], data.band[1], color=legible(axes, DATA), linewidth=0.8), "error bars")
    dots(axes, data.x, data.y, label="data")
    axes.plot(plot.fit.x, plot.fit.y, color=legible(axes, MODEL), linewidth=2, label="fit")
    for k, component in enumerate(plot.components, 1):
        axes.plot(component.x, component.y, "--", color=colour(k), linewidth=1.2, label=component.name)
    axes.set_ylim(bottom=0)
    label(axes, plot.label, f"events per {plot.width:.3g}")
    legend(axes)


def _draw_pulls(axes: Axes, plot: CountsPlot) -> None:
    axes.axhline(0, color=legible(axes, MODEL), linewidth=1, label="zero")
    dots(axes, plot.pulls.x, plot.pulls.y, name="pull")
    label(axes, plot.label, "pull")
