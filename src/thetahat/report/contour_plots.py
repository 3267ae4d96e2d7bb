"""Pictures of joint confidence regions."""

from __future__ import annotations

from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from thetahat.inference.outlines import Edge, Outline
from thetahat.inference.regions import JointRegions
from thetahat.numerics.arrays import Array
from thetahat.predict.views.empirical import is_multiplicative
from thetahat.report import canvas
from thetahat.report.plot_numbers import record

_DASHES: tuple[Literal["-", "--", "-.", ":"], ...] = ("-", "--", "-.")
_MARGIN = 0.07


def _scale(axis: Axis, values: Array) -> tuple[float, float]:
    """Scale an axis, and give its limits. Where the region is open, they leave no margin, so it runs off the edge."""
    finite = values[np.isfinite(values)]
    logged = bool(finite.min() > 0 and is_multiplicative(finite))
    ends = np.array([finite.min(), finite.max()])
    ends = np.log(ends) if logged else ends
    margins = _MARGIN * np.ptp(ends) * np.array([-1, 1])
    ends = ends + np.where(np.isin([-np.inf, np.inf], values), 0, margins)
    low, high = np.exp(ends) if logged else ends
    if logged:
        canvas.log_axis(axis, low, high)
    else:
        axis.axes.locator_params(axis=axis.axis_name, nbins=5)  # type: ignore[attr-defined]
    return float(low), float(high)


def _stretches(outline: Outline, points: Array, edge: Edge) -> Array:
    """The segments along one kind of edge, with NaN between them. A segment is of the kind of its less certain end."""
    kinds = np.maximum(outline.edges[:-1], outline.edges[1:])
    runs = np.split(np.arange(len(kinds)), np.flatnonzero(np.diff(kinds)) + 1)
    parts = [np.vstack([points[run[0] : run[-1] + 2], [np.nan] * 2]) for run in runs if kinds[run[0]] == edge]
    return np.vstack(parts)[:-1] if parts else np.empty((0, 2))


def draw_regions(axes: Axes, regions: JointRegions, with_legend: bool = True) -> None:
    """Each level's region. Its outline is drawn only where the likelihood ends it, and a bound in another colour."""
    points = np.vstack([outline.points for outlines in regions.outlines for outline in outlines])
    limits = np.array([_scale(axis, values) for axis, values in zip((axes.xaxis, axes.yaxis), points.T, strict=True)])
    blue = canvas.legible(axes, canvas.MODEL)
    others = {Edge.BOUND: ("bound", canvas.colour(1), "-"), Edge.UNKNOWN: ("not traced", canvas.ALARM, ":")}
    keys: dict[str, Artist] = {}
    for k, (level, outlines) in enumerate(zip(regions.levels[::-1], regions.outlines[::-1], strict=True)):
        name = f"{100 * level:.4g} %"
        for outline in outlines:
            shown = np.clip(outline.points, *limits.T)
            (area,) = axes.fill(*shown.T, color=blue, alpha=0.16, linewidth=0)
            record(area, f"{name} region", "area", x=outline.points[:, 0], y=outline.points[:, 1], value=level)
            for edge, (text, color, dashes) in ({Edge.CUTOFF: (name, blue, _DASHES[k % 3])} | others).items():
                if len(path := _stretches(outline, shown, edge)):
                    (line,) = axes.plot(*path.T, color=canvas.legible(axes, color), linestyle=dashes, linewidth=1.5)
                    keys[text] = record(line, text, value=level)
    x, y = regions.estimate[:, None]
    keys["estimate"] = canvas.dots(axes, x, y, name="estimate", marker="+", markersize=9, markeredgewidth=1.4)
    axes.set(xlim=limits[0], ylim=limits[1])
    canvas.label(axes, regions.names[0], regions.names[1])
    for axis, name, values in zip((axes.xaxis, axes.yaxis), regions.names, points.T, strict=True):
        if sides := [side for side, end in (("below", -np.inf), ("above", np.inf)) if end in values]:
            axis.set_label_text(f"{canvas.short(name, 24)} (no limit {' or '.join(sides)})")
    if with_legend or not keys.keys().isdisjoint(text for text, _, _ in others.values()):
        entries = [(artist, text) for text, artist in keys.items()]
        above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0.0, "columnspacing": 1.0}
        canvas.legend(axes, entries, ncols=min(len(entries), 4), **above)
