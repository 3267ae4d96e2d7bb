"""Pictures of information and of designs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from thetahat.numerics.arrays import Array
from thetahat.report import canvas
from thetahat.report.planning_text import aim
from thetahat.report.plot_numbers import record
from thetahat.report.text import counted, model_title
from thetahat.tables.data import ranks_in

if TYPE_CHECKING:
    from thetahat.studies.design import Design
    from thetahat.studies.information import Information

_GAIN = "variance saved by one more run (%)"


def plot_information(info: Information, sizes: Array, errors: Mapping[str, Array]) -> Figure:
    """`errors` holds each target's standard error at the present size, and then at each of `sizes`."""
    figure, axes = canvas.panels(1 + (len(info.names) > 1), width=4.8, height=3.9)
    entries = []
    for k, (name, (now, *others)) in enumerate(errors.items()):
        entries.append((axes[0].plot(sizes, others, color=canvas.colour(k))[0], name))
        record(axes[0].plot(info.n, now, "o", color=canvas.colour(k))[0], name)
    if any(0 < x[0] < np.inf for x in errors.values()):
        axes[0].set(xscale="log", yscale="log")
        canvas.plain_ticks(axes[0].xaxis, *axes[0].get_xlim())
        canvas.plain_ticks(axes[0].yaxis, *axes[0].get_ylim())
    axes[0].axvline(info.n, color=canvas.GUIDE, linewidth=0.8, linestyle=":", label="n")
    canvas.label(axes[0], "rows", "least standard error", "Cramér-Rao bounds")
    canvas.legend(axes[0], entries)
    if len(axes) > 1:
        _correlations(axes[1], info)
    canvas.heading(figure, model_title(info.model), info.findings)
    return figure


def _correlations(axes: Axes, info: Information) -> None:
    errors = np.sqrt(np.diagonal(info.cov))
    matrix = info.cov / errors / errors[:, None]
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, label="correlation")
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, shrink=0.8)
    for axis in (axes.xaxis, axes.yaxis):
        canvas.categories(axis, info.names)
    for (i, j), value in np.ndenumerate(matrix) if len(matrix) <= 8 else ():
        if np.isnan(value):  # the cell has no shade, so the background shows
            text, colour = "-", canvas.legible(axes, canvas.DATA)
        else:
            text, colour = f"{value:z.2f}", "white" if abs(value) > 0.6 else canvas.DATA
        axes.text(j, i, text, ha="center", va="center", fontsize=8, color=colour)
    canvas.label(axes, title="Correlation of the estimates")


def plot_design(design: Design, ax: Axes | None) -> Figure:
    """Over one covariate, the gain as a curve. Over two or more, the first two as a plane, with the gain as colour."""
    figure, axes = canvas.single(ax)
    counts, gains = Counter(design.indices), 100 * design.gains
    chosen, names = list(counts), design.covariates[:2]
    places = [_positions(design, name, axis) for name, axis in zip(names, (axes.xaxis, axes.yaxis), strict=False)]
    x = places[0] if places else np.arange(len(gains), dtype=float)
    others: Artist
    if len(places) < 2:
        y, order = gains, np.argsort(x)
        if names and isinstance(design.cells(names[0]), np.ndarray) and len(x) > 8:
            others = axes.plot(x[order], y[order], color=canvas.MODEL)[0]
        else:
            others = canvas.dots(axes, x, y, canvas.MODEL, "candidates")
        if np.nanmin(x) > 0 and np.nanmax(x) > 15 * np.nanmedian(x):
            canvas.log_axis(axes.xaxis, np.nanmin(x), np.nanmax(x))
        axes.set_ylim(0, 1.2 * np.nanmax(y) or 1)
        canvas.label(axes, names[0] if names else "candidate", _GAIN)
    else:
        y = places[1]
        size = 22 if len(x) < 500 else 7
        others = cloud = axes.scatter(x, y, c=gains, s=size, cmap=canvas.shades(axes), rasterized=len(x) > 2000)
        figure.colorbar(cloud, ax=axes, label=_GAIN)
        axes.margins(0.08)
        canvas.label(axes, *names)
    (marks,) = axes.plot(x[chosen], y[chosen], "o", markersize=10, fillstyle="none", mew=2, color=canvas.colour(1))
    record(marks, value=list(counts.values()))
    for index in chosen if max(counts.values()) > 1 and len(chosen) <= 40 else ():
        axes.annotate(f"×{counts[index]}", (x[index], y[index]), (0, 8), textcoords="offset points", ha="center")
    canvas.legend(axes, [(others, "candidates"), (marks, "chosen")])
    canvas.label(axes, title=f"{counted(design.runs, 'run')} to shrink {aim(design)}")
    if ax is None:
        canvas.heading(figure, model_title(design.model), design.findings)
    return figure


def _positions(design: Design, name: str, axis: Axis) -> Array:
    """A covariate's values. Labels are put at 0, 1, … and named on the axis."""
    cells = design.cells(name)
    if isinstance(cells, np.ndarray):
        return cells
    labels, codes = np.unique([cell or "" for cell in cells], return_inverse=True)
    ranks = ranks_in(labels.tolist(), design.setting.dataset.table.order(name))
    canvas.categories(axis, labels[np.argsort(ranks)].tolist())
    return np.asarray(ranks[codes], dtype=float)
