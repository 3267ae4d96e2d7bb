"""Plots of Gaussians, their mixtures and factor models."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from thetahat.report import canvas
from thetahat.report.plot_numbers import axis_note, record

if TYPE_CHECKING:
    from thetahat.learn.views import Loadings, Pairs

_STYLES: tuple[Literal["-", "--"], ...] = ("-", "--")  # of the inner and outer ellipses
_MOST_NAMES = 60
_LONGEST_NAME = 28


def plot_pairs(view: "Pairs") -> Figure:
    """A triangle of panels: densities on the diagonal, and ellipses below it."""
    d = len(view.names)
    several = len(view.weights) > 1
    side = max(5.0, 2.0 * d)
    figure = canvas.new_figure(side + 1.6, side)
    grid = figure.add_gridspec(d, d)
    diagonal = [figure.add_subplot(grid[j, j]) for j in range(d)]
    for column, axes in enumerate(diagonal):
        if view.histograms:
            bars = view.histograms[column]
            axes.stairs(bars.heights, bars.edges, fill=True, color=canvas.legible(axes, canvas.FILL), label="data")
        for component, density in enumerate(view.densities[column]):
            axes.plot(
                view.grids[column],
                density,
                color=canvas.colour(component),
                linewidth=1.2,
                label=f"component {component}",
            )
        if several:
            total = view.densities[column].sum(axis=0)
            axes.plot(view.grids[column], total, color=canvas.legible(axes, canvas.DATA), linewidth=0.8, label="total")
        axes.set_ylim(bottom=0)
        axes.set_yticks([])
        axes.set_ylabel("density" if column == 0 else "")
        _label_x(axes, view.names[column], column == d - 1)
    for (x, y), components in view.ellipses.items():
        axes = figure.add_subplot(grid[y, x], sharex=diagonal[x])
        colours = [canvas.colour(label) if several else canvas.GUIDE for label in view.labels]
        cloud = axes.scatter(view.rows[:, x], view.rows[:, y], s=7, c=colours, alpha=0.55, linewidths=0)
        record(cloud, "data", value=view.labels)
        for component, ellipses in enumerate(components):
            for ellipse, style, level in zip(ellipses, _STYLES, view.levels, strict=True):
                (line,) = axes.plot(*ellipse.T, style, color=canvas.colour(component), linewidth=1.2)
                record(line, f"component {component}", value=level)
        axes.set_ylim(diagonal[y].get_xlim())
        canvas.label(axes, y=canvas.short(view.names[y], _LONGEST_NAME) if x == 0 else "")
        axis_note(axes.yaxis).name = view.names[y]
        axes.tick_params(labelleft=x == 0)
        _label_x(axes, view.names[x], y == d - 1)

    keys = []
    if several:
        for k, weight in enumerate(view.weights):
            keys.append(Line2D([], [], color=canvas.colour(k), label=f"{k}: weight {weight:.2g}"))
    if d > 1:
        neutral = canvas.legible(figure, canvas.DATA)
        for level, style in zip(view.levels, _STYLES, strict=True):
            keys.append(Line2D([], [], color=neutral, linestyle=style, label=f"{level:.0%} region"))
    if keys:
        figure.legend(handles=keys, loc="outside right upper", frameon=False)
    canvas.heading(figure, view.title)
    return figure


def _label_x(axes: Axes, name: str, bottom: bool) -> None:
    canvas.label(canvas.style(axes), canvas.short(name, _LONGEST_NAME) if bottom else "")
    axis_note(axes.xaxis).name = name
    axes.tick_params(labelbottom=bottom)


def plot_loadings(view: "Loadings") -> Figure:
    """The loadings as a shaded table, each column's share of noise, and where there are any, BIC and the scores."""
    size, d = view.correlations.shape
    widths = {"loadings": min(1.0 + 0.6 * size, 6.0), "noise": 1.6, "bic": 2.8, "scores": 3.2}
    wanted = {"loadings": size > 0, "bic": len(view.bic_by_size) > 1, "scores": view.scores is not None and size > 0}
    widths = {name: width for name, width in widths.items() if wanted.get(name, True)}
    height = float(np.clip(1.4 + 0.25 * d, 3.4, 14))
    figure = canvas.new_figure(sum(widths.values()) + 2, height)
    row = figure.subplots(1, len(widths), width_ratios=list(widths.values()), squeeze=False)[0]
    panels = {name: axes if name == "loadings" else canvas.style(axes) for name, axes in zip(widths, row, strict=True)}

    if axes := panels.get("loadings"):
        axes.imshow(
            view.correlations.T,
            cmap="RdBu_r",
            vmin=-1,
            vmax=1,
            aspect="auto",
            interpolation="nearest",
            label="correlation",
        )
        axes.set(xticks=range(size), xlabel="factor", title="Correlation")
        if d <= _MOST_NAMES and size <= 10:
            for (factor, column), value in np.ndenumerate(view.correlations):
                colour = "white" if abs(value) > 0.6 else "black"  # on the cell's shade, whatever the style
                axes.text(factor, column, f"{value:z.2f}", ha="center", va="center", color=colour, fontsize=8)
    axes = panels["noise"]
    axes.barh(range(d), view.noise_shares, color=canvas.GUIDE, label="noise")
    axis_note(axes.yaxis).labels = view.names
    axes.set(xlim=(0, 1), ylim=(d - 0.5, -0.5), yticks=[], xlabel="share of variance", title="Noise")
    canvas.categories(row[0].yaxis, view.names)
    if axes := panels.get("bic"):
        axes.plot(list(view.bic_by_size), list(view.bic_by_size.values()), "o-", color=canvas.GUIDE, label="BIC")
        axes.plot(size, view.bic_by_size[size], "o", color=canvas.colour(1), label="chosen")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="factors", title="BIC")
    if (axes := panels.get("scores")) and view.scores is not None:
        if size > 1:
            canvas.dots(axes, view.scores[:, 0], view.scores[:, 1], canvas.MODEL, "scores")
        else:
            axes.hist(view.scores[:, 0], bins=30, color=canvas.GUIDE)
            record(axes.containers[0], "scores")
        axes.set(xlabel="factor 0", ylabel="factor 1" if size > 1 else "rows", title="Scores")
    return figure
