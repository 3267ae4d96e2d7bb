"""The panels of a fit's figure, and how they are laid out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.findings import Finding
from thetahat.report import canvas

Panel = Callable[[Axes], None]

MOST_PANELS = 12


@dataclass(frozen=True)
class Sheet:
    """The panels of a figure, and how they are laid out."""

    panels: Sequence[Panel]
    note: str = ""
    #: Whether they share their x axis, one above the other; and whether they are small ones that all look alike.
    stacked: bool = False
    trellis: bool = False
    #: Whether the first one's legend serves all, as it does in a trellis.
    shares_legend: bool = False
    #: The size of each in inches, if it is not the usual one.
    height: float | None = None
    width: float | None = None
    #: Doubts about what is drawn, beyond those of the fit.
    findings: tuple[Finding, ...] = ()


def draw_sheet(sheet: Sheet, ax: Axes | None, title: str, findings: tuple[Finding, ...]) -> Figure:
    """The figure. On given axes only its first panel is drawn."""
    figure, axes = _arrange(sheet) if ax is None else (canvas.single(ax)[0], [ax])
    with np.errstate(all="ignore"):
        for draw, target in zip(sheet.panels, axes, strict=False):
            draw(target)
    if ax is None:
        if sheet.stacked or sheet.trellis:
            _label_outer(axes, _trellis_columns(len(axes)) if sheet.trellis else 1)
        if (sheet.trellis or sheet.shares_legend) and (box := axes[0].get_legend()):  # small panels have no room for it
            names = [text.get_text() for text in box.get_texts()]
            handles = [handle for handle in box.legend_handles if handle is not None]
            shared = figure.legend(handles, ["-"] * len(names), loc="outside right center", fontsize=8, frameon=False)
            for text, name in zip(shared.get_texts(), names, strict=True):
                text.set(text=name, parse_math=False, usetex=False)
            box.remove()
        canvas.heading(figure, title, findings + sheet.findings, sheet.note)
    return figure


def _trellis_columns(count: int) -> int:
    rows = 1 if count <= 4 else max(2, math.ceil(count / 6))
    return math.ceil(count / rows)


def _arrange(sheet: Sheet) -> tuple[Figure, list[Axes]]:
    count = len(sheet.panels)
    if sheet.stacked:
        figure = canvas.new_figure(sheet.width or 7.2, 5.4)
        return figure, [canvas.style(axes) for axes in figure.subplots(2, sharex=True, height_ratios=[3, 1])]
    if sheet.trellis and count > 2:
        columns = _trellis_columns(count)
        return canvas.panels(count, columns, max(2.0, 9.6 / columns), 3.2 if count == columns else 2.0)
    width, height = {1: (6.4, 4.4), 2: (4.8, 3.9), 4: (4.2, 3.1)}.get(count, (3.6, 3.2))
    return canvas.panels(count, 2 if count == 4 else 3, sheet.width or width, sheet.height or height)


def _label_outer(grid: list[Axes], columns: int) -> None:
    """Keep the axis labels only at the left and at the foot of a grid, whose last row may be short."""
    for place, axes in enumerate(grid):
        if place + columns < len(grid):
            axes.set_xlabel("")
            axes.tick_params(labelbottom=False)
        if place % columns:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
