"""Pictures of a posterior."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from thetahat.bayes.pictures import bands_along, chosen_draws, density_curves, level_intervals
from thetahat.bayes.predictive_checks import CurveCheck, ShareCheck, StatisticCheck, predictive_check
from thetahat.errors import FitError, ModelError, listing, suggestion
from thetahat.report import canvas
from thetahat.report.plot_numbers import axis_note, record
from thetahat.report.text import model_title

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

_MOST_PANELS, _MOST_PAIRED, _MOST_LEVELS, _MOST_POINTS = 12, 6, 60, 2_000


def plot_posterior(post: Posterior, kind: str, **options: Any) -> Figure:
    """The picture of that kind."""
    kind = "marginals" if kind == "auto" else kind
    if not isinstance(kind, str) or kind not in KINDS:
        raise ModelError(f"A posterior has no plot {kind!r}.{suggestion(str(kind), KINDS)}")
    known = list(inspect.signature(KINDS[kind]).parameters)[1:]
    if wrong := [name for name in options if name not in known]:
        raise ModelError(f"The plot {kind} has no option {listing(wrong)}.{suggestion(wrong[0], known)}")
    if post.method == "none":
        figure = canvas.new_figure(6.4, 1.2)
        canvas.heading(figure, "The posterior is improper, so there is nothing to draw.", post.findings)
        return figure
    figure = KINDS[kind](post, **options)
    if options.get("ax") is None:
        canvas.heading(figure, model_title(post.model), post.findings)
    return figure


def marginals(post: Posterior, names: str | Sequence[str] | None = None) -> Figure:
    """Each quantity's posterior density, with its 95 % interval, over its prior's."""
    chosen = chosen_draws(post, names, _MOST_PANELS)
    figure, panels = canvas.panels(len(chosen), 2 if len(chosen) == 4 else 3, 3.4 if len(chosen) > 1 else 5.6, 2.6)
    for axes, (name, (posterior, prior)) in zip(panels, density_curves(post, list(chosen)).items(), strict=True):
        x, density = posterior.x, posterior.y
        inside = np.clip(x, *post.interval(name))
        entries: list[tuple[Artist, str]] = [(axes.plot(x, density, color=canvas.MODEL)[0], "posterior")]
        entries.append((canvas.band(axes, inside, 0, np.interp(inside, x, density)), "95 %"))
        if prior is not None:
            entries.append((axes.plot(x, prior.y, color=canvas.colour(1), linestyle="--", linewidth=1.2)[0], "prior"))
        for artist, series in entries:
            record(artist, series)
        axes.set(yticks=[], ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        canvas.label(axes, name)
        if axes is panels[0] or (prior is not None and len(panels[0].lines) == 1):
            canvas.legend(axes, entries)
    return figure


def pairs(post: Posterior, names: str | Sequence[str] | None = None) -> Figure:
    """The draws of each two quantities against each other."""
    chosen = {name: x.ravel() for name, x in list(chosen_draws(post, names, _MOST_PAIRED).items())[: 2 * _MOST_PAIRED]}
    if (count := len(chosen) - 1) < 1:
        raise FitError("pairs needs two quantities, and there is one. Name others, or use the plot marginals.")
    side, labels = max(4.2, 1.9 * count), list(chosen)
    figure, step = canvas.new_figure(side + 0.4, side), max(1, len(post.theta) // _MOST_POINTS)
    grid = figure.subplots(count, count, sharex="col", sharey="row", squeeze=False)
    for (row, place), axes in np.ndenumerate(grid):
        if place > row:
            axes.set_visible(False)
            continue
        x, y = labels[place], labels[row + 1]
        canvas.style(axes).plot(
            chosen[x][::step],
            chosen[y][::step],
            ".",
            color=canvas.MODEL,
            ms=3,
            mew=0,
            alpha=0.35,
            rasterized=True,
            label="draws",
        )
        axis_note(axes.xaxis).name = x
        axis_note(axes.yaxis).name = y
        axes.locator_params(nbins=4)
        canvas.label(axes, x if row == count - 1 else None, None if place else y)
    return figure


def traces(post: Posterior, names: str | Sequence[str] | None = None) -> Figure:
    """Each chain's draws in order. Chains that agree look like one band."""
    chosen = chosen_draws(post, names, _MOST_PANELS)
    figure, panels = canvas.panels(len(chosen), 2, 4.6, 2.0)
    for axes, (name, draws) in zip(panels, chosen.items(), strict=True):
        for chain, values in enumerate(draws):
            axes.plot(
                values,
                color=canvas.colour(chain),
                linewidth=0.5,
                alpha=0.6,
                rasterized=True,
                label=f"chain {chain + 1}",
            )
        figures = f"R-hat {post.rhat[name]:.3f}, ESS {post.ess[name]:.0f}" if name in post.rhat else None
        canvas.label(axes, "draw" if axes in panels[-2:] else None, name, figures)
        axes.margins(x=0)
    return figure


def levels(post: Posterior, name: str | None = None, ax: Axes | None = None) -> Figure:
    """The mean, and the 50 % and 95 % intervals, of each level of an indexed parameter or a latent."""
    found = level_intervals(post, name, (0.95, 0.5))
    places = np.arange(len(found.levels))
    figure, axes = canvas.single(ax, 6.4, canvas.levels_height(len(places)))
    thin = 1.0 if len(places) <= canvas.MOST_LEVELS else _MOST_LEVELS / len(places)
    for interval, width, series in zip(found.intervals, (1.0, 3.0), ("95 %", "50 %"), strict=True):
        axes.hlines(places, *interval, color=canvas.MODEL, linewidth=width * thin, label=series)
    canvas.dots(axes, found.estimates, places, name="mean")
    canvas.ranked_levels(axes, found.levels)
    canvas.label(axes, f"{found.name}: mean, 50 % and 95 %")
    return figure


def bands(
    post: Posterior,
    x: str | None = None,
    span: tuple[float, float] | None = None,
    level: float = 0.95,
    response: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The data with the bands of the mean and of a new value: along the column `x`, over `span` if that is given.

    With several covariates, or none, the rows stand in the order of their predicted means.
    """
    view = bands_along(post, x, span, level, response)
    figure, axes = canvas.single(ax)
    curve = view.curve
    entries = [(canvas.dots(axes, view.points.x, view.points.y), "data")] if view.points else []
    entries.append(
        (axes.plot(curve.x, curve.y, color=canvas.legible(axes, canvas.MODEL), zorder=4)[0], "posterior mean")
    )
    for ends, name, alpha in ((curve.band, "the mean", 0.35), (curve.prediction_band, "a new value", 0.12)):
        if ends:
            entries.append((canvas.band(axes, curve.x, *ends, alpha=alpha), f"{100 * level:g} % for {name}"))
    canvas.covariate_axis(axes, view.x_label, view.scale, np.append(curve.x, view.points.x if view.points else []))
    canvas.label(axes, y=view.y_label)
    canvas.legend(axes, entries)
    return figure


def check(post: Posterior, response: str | None = None) -> Figure:
    """The data's distribution over those of replicates, and a few statistics with their tail probabilities."""
    found = predictive_check(post, response)
    figure = canvas.new_figure(9.6, 6.0)
    grid = figure.add_gridspec(2, max(1, len(found.statistics)), height_ratios=[3, 2])
    axes = canvas.style(figure.add_subplot(grid[0, :]))
    if isinstance(found.distribution, ShareCheck):
        _draw_share_check(axes, found.distribution)
    else:
        _draw_curve_check(axes, found.distribution)
    canvas.label(axes, found.label)
    for place, statistic in enumerate(found.statistics):
        axes = canvas.style(figure.add_subplot(grid[1, place]))
        _draw_statistic(axes, statistic)
        canvas.label(axes, y=None if place else f"{found.count:,} replicates")
    return figure


def _draw_curve_check(axes: Axes, found: CurveCheck) -> None:
    model, data = canvas.legible(axes, canvas.MODEL), canvas.legible(axes, canvas.DATA)
    lines = [
        axes.plot(each.x, each.y, color=model, linewidth=0.7, alpha=0.35, label="replicate")[0]
        for each in found.replicates
    ]
    own = axes.plot(found.data.x, found.data.y, color=data, linewidth=2)[0]
    if found.logged:
        canvas.log_axis(axes.xaxis, found.data.x[0], found.data.x[-1])
    axes.set(xlim=found.data.x[[0, -1]], ylim=(0, None))
    canvas.label(axes, y=found.y_label)
    canvas.legend(axes, [(own, "data"), (record(lines[0], "replicate"), f"{len(lines)} replicates")])


def _draw_share_check(axes: Axes, found: ShareCheck) -> None:
    replicates, color = found.replicates, canvas.legible(axes, canvas.MODEL)
    assert replicates.band is not None
    bars = axes.bar(replicates.x, found.data, color=canvas.legible(axes, canvas.FILL))
    axes.vlines(replicates.x, *replicates.band, color, linewidth=1.5, label="replicates: 95 %")
    points = axes.plot(replicates.x, replicates.y, "o", color=color, markersize=4)[0]
    canvas.categories(axes.xaxis, found.ticks, room=110)
    axes.xaxis.grid(False)
    canvas.label(axes, y="share")
    canvas.legend(axes, [(bars[0], "data"), (points, "replicates: median and 95 %")])


def _draw_statistic(axes: Axes, found: StatisticCheck) -> None:
    """The title has the smaller tail."""
    bars = found.histogram
    axes.stairs(
        bars.heights, bars.edges, fill=True, color=canvas.legible(axes, canvas.MODEL), alpha=0.45, label="replicates"
    )
    axes.axvline(found.observed, color=canvas.legible(axes, canvas.DATA), linewidth=2, label="data")
    sign, tail = ("≤", found.at_most) if found.at_most < found.at_least else ("≥", found.at_least)
    axes.set_yticks([])
    axes.locator_params(axis="x", nbins=4)
    canvas.label(axes, found.name, title=f"P(replicate {sign} data) = {tail:.3f}")


KINDS: dict[str, Callable[..., Figure]] = {
    plot.__name__: plot for plot in (marginals, pairs, traces, bands, levels, check)
}
