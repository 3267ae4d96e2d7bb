"""Pictures of one distribution beside its data."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from thetahat.numerics.arrays import Array
from thetahat.predict.views.empirical import is_multiplicative
from thetahat.predict.views.marginal import Marginal, Quantiles
from thetahat.report.canvas import DATA, FILL, MODEL, band, colour, dots, label, legend, legible, log_axis

_PERCENTS = np.array([50, 10, 90, 1, 99, 0.1, 99.9, 0.01, 99.99, 0.001, 99.999, 1e-4, 25, 75, 5, 95, 2, 98, 0.5, 0.2])
_MOST_MARKS = 500


def _padded(values: Array, logged: bool = False, margin: float = 0.06) -> tuple[float, float]:
    scaled = np.log(values[values > 0]) if logged else values
    scaled = scaled[np.isfinite(scaled)]
    if not len(scaled):
        return 0.5, 2.0
    pad = margin * np.ptp(scaled) or 0.1 * abs(scaled[0]) or 1.0
    ends = np.array([scaled.min() - pad, scaled.max() + pad])
    low, high = np.exp(np.clip(ends, -600, 600)) if logged else ends
    return float(low), float(high)


def _band_name(found: Quantiles, level: float) -> str:
    return f"{100 * level:g} % {found.method} band"


def _data_name(view: Marginal) -> str:
    exact = (view.data.seen | (view.data.high == np.inf)).all()
    return "data" if view.complete else "Kaplan-Meier" if exact else "Turnbull"


def draw_density(axes: Axes, view: Marginal, level: float) -> None:
    """The fitted density over a histogram, or the fitted masses over the observed shares."""
    if view.distribution.discrete:
        _draw_masses(axes, view)
        return
    found = view.density()
    hidden = f" ({found.hidden:,} not shown)" if found.hidden else ""
    widths = np.diff(found.edges)
    axes.bar(
        found.edges[:-1],
        found.heights,
        widths,
        align="edge",
        color=legible(axes, FILL),
        ec=axes.get_facecolor(),
        lw=0.5,
        label=f"data{hidden}",
    )
    axes.plot(found.grid, found.density, color=MODEL, linewidth=2, label="fit", zorder=3)
    for k, density in enumerate(found.components, 1):
        axes.plot(found.grid, density, "--", color=colour(k), linewidth=1.2, label=f"component {k}")
    peak = np.max(found.density, where=np.isfinite(found.density), initial=0)
    axes.set_ylim(0, 1.08 * np.clip(peak, found.heights.max(), 1.8 * found.heights.max()))
    if found.logged:
        log_axis(axes.xaxis, found.edges[0], found.edges[-1])
    label(axes, view.label, "density of the logarithm" if found.logged else "density")
    legend(axes)


def _draw_masses(axes: Axes, view: Marginal) -> None:
    found = view.masses()
    middles = found.values + (found.width - 1) / 2
    hidden = f" ({found.hidden:,} not shown)" if found.hidden else ""
    axes.bar(middles, found.observed, 0.85 * found.width, color=legible(axes, FILL), label=f"data{hidden}")
    axes.plot(middles, found.fitted, "o-", color=MODEL, markersize=5 if len(middles) < 30 else 3, lw=0.8, label="fit")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    label(axes, view.label, "probability" if found.width == 1 else f"probability per {found.width:,} counts")
    legend(axes)


def draw_qq(axes: Axes, view: Marginal, level: float) -> None:
    """The data against the fitted quantiles."""
    values, p = view.steps.points()
    fitted = view.quantile(p)
    both = np.concatenate([values, fitted[np.isfinite(fitted)]])
    logged = bool(len(both) and both.min() > 0 and is_multiplicative(both) and both.max() > 20 * np.median(both))
    if view.complete:
        band(axes, fitted, *view.envelope(p, level), alpha=0.15, label=f"{100 * level:g} % pointwise band")
    ends = _padded(both, logged)
    axes.plot(ends, ends, color=MODEL, linewidth=1.2)
    dots(axes, fitted, values, label=_data_name(view))
    if logged:
        log_axis(axes.xaxis, *ends)
        log_axis(axes.yaxis, *ends)
    axes.set(xlim=ends, ylim=ends)
    label(axes, "fitted quantile", view.label)
    legend(axes, loc="upper left")


def draw_paper(axes: Axes, view: Marginal, level: float) -> None:
    """Probability paper, on which the family is a straight line or nearly so."""
    paper, (values, p) = view.paper, view.steps.points()
    limits = paper.forward(np.array([min(0.02, p.min(initial=1) / 2), max(0.98, (1 + p.max(initial=0)) / 2)]))
    if len(p) and p.max() < 0.3:  # few have failed, so the upper part of the paper would be bare
        limits[1] = paper.forward(np.array(0.6))
    heights = np.linspace(limits[0], limits[1], 120)
    found = view.quantiles(paper.back(heights), level)
    ends = _padded(np.concatenate([values, found.fitted]), paper.logged)
    if found.method:
        low, high = (np.clip(end, *ends) for end in (found.low, found.high))
        axes.fill_betweenx(heights, low, high, color=MODEL, alpha=0.2, linewidth=0, label=_band_name(found, level))
    axes.plot(found.fitted, heights, color=MODEL, linewidth=1.8, label="fit")
    dots(axes, values, paper.forward(p), label=_data_name(view))
    if paper.logged:
        log_axis(axes.xaxis, *ends)
    ticks: dict[float, str] = {}
    for percent, height in zip(_PERCENTS, paper.forward(_PERCENTS / 100), strict=True):
        if limits[0] <= height <= limits[1] and all(abs(height - other) > np.ptp(limits) / 16 for other in ticks):
            ticks[height] = f"{percent:g}"
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(xlim=ends, ylim=limits)
    label(axes, view.label, f"percent below, on {paper.name} paper")
    legend(axes, loc="upper left")


def draw_survival(axes: Axes, view: Marginal, level: float) -> None:
    """The fitted survival function over the Kaplan-Meier or Turnbull estimate."""
    steps, data = view.steps, view.data
    logged = bool(view.values.min() > 0 and is_multiplicative(view.values) and np.ptp(np.log10(view.values)) > 3.5)
    ends = _padded(view.values if view.entry is None else np.append(view.values, view.entry.min()), logged)
    ends = (max(ends[0], 0.0) if view.values.min() >= 0 else ends[0]), ends[1]
    grid = np.geomspace(*ends, 400) if logged else np.linspace(*ends, 400)
    found = view.quantiles(1 / (1 + np.exp(np.linspace(8, -6, 150))), level)
    if found.method:
        low, high = (np.clip(end, *ends) for end in (found.low, found.high))
        axes.fill_betweenx(1 - found.p, low, high, color=MODEL, alpha=0.2, lw=0, label=_band_name(found, level))
    axes.plot(grid, 1 - view.cdf(grid), color=MODEL, linewidth=1.8, label="fit")

    # Within an interval the estimate is known only at its ends, which a slanted line joins.
    x = np.clip([ends[0], *np.column_stack([steps.start, steps.stop]).ravel(), view.values.max()], *ends)
    after = np.where(np.isinf(steps.stop), steps.before, steps.after)
    heights = 1 - np.column_stack([steps.before, after]).ravel()
    y = np.array([heights[0], *heights, heights[-1]]) if len(heights) else np.ones(2)
    x = np.minimum(x, view.values.max())
    axes.plot(x, y, color=legible(axes, DATA), linewidth=1.1, label=_data_name(view))
    lost = np.unique(data.low[data.high == np.inf])
    if 0 < len(lost) <= _MOST_MARKS and _data_name(view) == "Kaplan-Meier":
        axes.plot(
            lost,
            y[np.searchsorted(x, lost, side="right") - 1],
            "|",
            color=legible(axes, DATA),
            markersize=6,
            label="censored",
        )
    if logged:
        log_axis(axes.xaxis, *ends)
    fall = 1 - min(y.min(), 1 - view.cdf(grid[-1:])[0])
    bottom = 1 - 2.5 * fall if 0 < fall < 0.3 else 0.0  # where few have failed, only the top matters
    axes.set(xlim=ends, ylim=(bottom, 1 + 0.03 * (1 - bottom)))
    label(axes, view.label, "probability of a larger value")
    legend(axes)


def draw_return_levels(axes: Axes, view: Marginal, level: float) -> None:
    """The value exceeded once in so many observations, on average."""
    values, p = view.steps.points()
    longest = 10 ** max(2.5, np.ceil(np.log10(4 * view.data.weights.sum())))
    periods = 1 + np.geomspace(0.02, longest - 1, 150)
    found = view.quantiles(1 - 1 / periods, level)
    shown = np.concatenate([values, found.fitted])
    logged = bool(len(values) and values.min() > 0 and np.nanmax(shown) > 30 * np.median(values))
    floor, top = _padded(shown, logged, 1.0)
    ends = _padded(np.clip(np.concatenate([shown, found.low, found.high]), floor, top), logged, 0.03)
    if found.method:
        band(axes, periods, np.clip(found.low, *ends), np.clip(found.high, *ends), label=_band_name(found, level))
    axes.plot(periods, found.fitted, color=MODEL, linewidth=1.8, label="fit")
    dots(axes, 1 / (1 - p), values, label=_data_name(view))
    log_axis(axes.xaxis, 1, longest)
    if logged:
        log_axis(axes.yaxis, *ends)
    axes.set(xlim=(0.95, longest), ylim=ends)
    label(axes, "return period, in observations", view.label)
    legend(axes, loc="upper left")
