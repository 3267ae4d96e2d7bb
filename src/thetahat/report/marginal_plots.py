"""Pictures of one distribution beside its data."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.ticker import MaxNLocator

from thetahat.numerics.product_limit import number_at_risk
from thetahat.predict.views.empirical import is_multiplicative, needs_log_scale
from thetahat.predict.views.marginal import DensityPlot, MarginalView, Paper
from thetahat.predict.views.plot_data import Series
from thetahat.report.at_risk import RiskRow, draw_at_risk
from thetahat.report.canvas import (
    DATA,
    FILL,
    MODEL,
    band,
    colour,
    dots,
    label,
    legend,
    legible,
    log_axis,
    padded,
    spaced_ticks,
)
from thetahat.report.plot_numbers import axis_note, record

_PERCENTS = np.array([50, 10, 90, 1, 99, 0.1, 99.9, 0.01, 99.99, 0.001, 99.999, 1e-4, 25, 75, 5, 95, 2, 98, 0.5, 0.2])
MOST_MARKS = 500
#: Lines between more bars than this would hide them.
_MOST_PARTED_BARS = 80


def _band_name(found: Series, level: float) -> str:
    return f"{100 * level:g} % {found.name} band"


def _data_name(view: MarginalView) -> str:
    if view.complete:
        return "data"
    return "Kaplan-Meier" if view.data.only_right_censored else "Turnbull"


def draw_bars(axes: Axes, found: DensityPlot, discrete: bool) -> BarContainer:
    """The histogram. The bars of counts stand apart."""
    bars = found.data
    widths = np.diff(bars.edges)
    name = f"data ({bars.hidden:,} not shown)" if bars.hidden else "data"
    fill = legible(axes, FILL)
    if discrete:
        return axes.bar(found.fit.x, bars.heights, 0.85 * widths, color=fill, label=name)
    gaps = axes.get_facecolor()
    gap = 0.5 if len(widths) <= _MOST_PARTED_BARS else 0.0
    return axes.bar(bars.edges[:-1], bars.heights, widths, align="edge", color=fill, ec=gaps, lw=gap, label=name)


def draw_density(axes: Axes, view: MarginalView, level: float) -> None:
    """The fitted density over a histogram, or the fitted masses over the observed shares."""
    found = view.density()
    bars, fit = found.data, found.fit
    draw_bars(axes, found, view.distribution.discrete)
    blue = legible(axes, MODEL)
    if view.distribution.discrete:
        axes.plot(fit.x, fit.y, "o-", color=blue, markersize=5 if len(fit.x) < 30 else 3, lw=0.8, label="fit")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        width = round(bars.edges[1] - bars.edges[0])
        label(axes, view.label, "probability" if width == 1 else f"probability per {width:,} counts")
    else:
        axes.plot(fit.x, fit.y, color=blue, linewidth=2, label="fit", zorder=3)
        highest = np.max(fit.y, where=np.isfinite(fit.y), initial=0)
        axes.set_ylim(0, 1.08 * np.clip(highest, bars.heights.max(), 1.8 * bars.heights.max()))
        if found.logged:
            log_axis(axes.xaxis, bars.edges[0], bars.edges[-1])
        label(axes, view.label, "density of the logarithm" if found.logged else "density")
    for k, component in enumerate(found.components, 1):
        axes.plot(component.x, component.y, "--", color=colour(k), linewidth=1.2, label=f"component {k}")
    legend(axes)


def draw_qq(axes: Axes, view: MarginalView, level: float) -> None:
    """The data against the fitted quantiles."""
    found = view.qq(level)
    both = np.concatenate([found.y, found.x[np.isfinite(found.x)]])
    logged = needs_log_scale(both)
    if found.band:
        band(axes, found.x, *found.band, alpha=0.15, label=f"{100 * level:g} % pointwise band")
    ends = padded(both, logged)
    record(axes.plot(ends, ends, color=legible(axes, MODEL), linewidth=1.2)[0], "equality")
    dots(axes, found.x, found.y, label=_data_name(view))
    if logged:
        log_axis(axes.xaxis, *ends)
        log_axis(axes.yaxis, *ends)
    axes.set(xlim=ends, ylim=ends)
    label(axes, "fitted quantile", view.label)
    legend(axes, loc="upper left")


def draw_paper(axes: Axes, view: MarginalView, level: float) -> None:
    """Probability paper, on which the family is a straight line or nearly so."""
    paper = view.paper
    found, data = view.on_paper(level)
    limits = found.x[[0, -1]]
    ends = padded(np.concatenate([data.y, found.y]), paper.logged)
    if found.band:
        band(axes, found.x, *found.band, window=ends, sideways=True, label=_band_name(found, level))
    axes.plot(found.y, found.x, color=legible(axes, MODEL), linewidth=1.8, label="fit")
    dots(axes, data.y, data.x, label=_data_name(view))
    if paper.logged:
        log_axis(axes.xaxis, *ends)
    paper_axis(axes, paper, limits[0], limits[1])
    axes.set_xlim(ends)
    label(axes, view.label)
    legend(axes, loc="upper left")


def paper_axis(axes: Axes, paper: Paper, bottom: float, top: float) -> None:
    """Mark the heights on a probability paper with their percents."""
    spaced_ticks(axes.yaxis, _PERCENTS, paper.forward(_PERCENTS / 100), (bottom, top), 16)
    axis_note(axes.yaxis).values = lambda heights: 100 * paper.back(heights)
    axes.set_ylim(bottom, top)
    label(axes, y=f"percent below, on {paper.name} paper")


def draw_survival(axes: Axes, view: MarginalView, level: float, at_risk: bool = False) -> None:
    """The fitted survival function over the Kaplan-Meier or Turnbull estimate."""
    data = view.data
    logged = bool(view.values.min() > 0 and is_multiplicative(view.values) and np.ptp(np.log10(view.values)) > 3.5)
    ends = padded(view.values if view.entry is None else np.append(view.values, view.entry.min()), logged)
    ends = (max(ends[0], 0.0) if view.values.min() >= 0 else ends[0]), ends[1]
    grid = np.geomspace(*ends, 400) if logged else np.linspace(*ends, 400)
    found = view.quantiles(1 / (1 + np.exp(np.linspace(8, -6, 150))), level)
    if found.band:
        band(axes, 1 - found.x, *found.band, window=ends, sideways=True, label=_band_name(found, level))
    fit = Series(grid, 1 - view.cdf(grid))
    axes.plot(fit.x, fit.y, color=legible(axes, MODEL), linewidth=1.8, label="fit")

    estimate = view.steps.survival(ends[0], view.values.max())
    x, y = estimate.x, estimate.y
    axes.plot(x, y, color=legible(axes, DATA), linewidth=1.1, label=_data_name(view))
    lost = np.unique(data.low[data.high == np.inf])
    if 0 < len(lost) <= MOST_MARKS and data.only_right_censored:
        heights = y[np.searchsorted(x, lost, side="right") - 1]
        axes.plot(lost, heights, "|", color=legible(axes, DATA), markersize=6, label="censored")
    if logged:
        log_axis(axes.xaxis, *ends)
    fall = 1 - min(y.min(), fit.y[-1])
    bottom = 1 - 2.5 * fall if 0 < fall < 0.3 else 0.0  # where few have failed, only the top matters
    axes.set(xlim=ends, ylim=(bottom, 1 + 0.03 * (1 - bottom)))
    label(axes, view.label, "probability of a larger value")
    legend(axes)
    if at_risk and data.only_right_censored:
        count = partial(number_at_risk, times=data.low, weights=data.weights, entry=view.entry)
        draw_at_risk(axes, [RiskRow("", legible(axes, DATA), count)])


def draw_return_levels(axes: Axes, view: MarginalView, level: float, rate: float | None = None) -> None:
    """The value exceeded once in so many observations on average, or in so many years at `rate` a year."""
    found, data = view.return_levels(level, rate or 1.0)
    shortest = 1 / (rate or 1.0)
    values = data.y
    longest = found.x[-1]
    shown = np.concatenate([values, found.y])
    logged = bool(len(values) and values.min() > 0 and np.nanmax(shown) > 30 * np.median(values))
    floor, top = padded(shown, logged, 1.0)
    ends = padded(np.clip(np.concatenate([shown, *(found.band or ())]), floor, top), logged, 0.03)
    if found.band:
        band(axes, found.x, *found.band, window=ends, label=_band_name(found, level))
    axes.plot(found.x, found.y, color=legible(axes, MODEL), linewidth=1.8, label="fit")
    dots(axes, data.x, data.y, label=_data_name(view))
    log_axis(axes.xaxis, shortest, longest)
    if logged:
        log_axis(axes.yaxis, *ends)
    axes.set(xlim=(0.95 * shortest, longest), ylim=ends)
    label(axes, f"return period, in {'years' if rate else 'observations'}", view.label)
    legend(axes, loc="upper left")
