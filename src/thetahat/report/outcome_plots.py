"""Pictures of one interval and of one test."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.report import canvas
from thetahat.report.plot_numbers import record

if TYPE_CHECKING:
    from thetahat.inference.intervals import Interval
    from thetahat.inference.test_result import Test


def plot_interval(interval: Interval, ax: Axes | None) -> Figure:
    """The estimate on its interval. An open end is an arrow, and an unknown one is left out."""
    figure, axes = canvas.single(ax, height=1.8)
    known = [x for x in (interval.low, interval.estimate, interval.high) if math.isfinite(x)] or [0.0]
    reach = (max(known) - min(known)) or abs(known[0]) or 1.0
    ends = np.clip([interval.low, interval.high], min(known) - reach, max(known) + reach)
    (line,) = axes.plot([np.fmin(ends[0], min(known)), np.fmax(ends[1], max(known))], [0, 0], color=canvas.MODEL)
    record(line, "interval", "ranges", y=0, x_low=interval.low, x_high=interval.high)
    for end, drawn, arrow in zip(interval, ends, "<>", strict=True):
        (mark,) = axes.plot(drawn, 0, arrow if math.isinf(end) else "|", markersize=10, color=canvas.MODEL)
        record(mark, "end", x=end)
    axes.plot(interval.estimate, 0, "o", color=canvas.legible(axes, canvas.DATA), label="estimate")
    axes.set_yticks([])
    canvas.label(axes, x=interval.target)
    if ax is None:
        canvas.heading(figure, f"{100 * interval.level:g} % {interval.method} interval", interval.findings)
    return figure


def plot_test(test: Test, ax: Axes | None) -> Figure:
    """The p-value among the usual levels, on a logarithmic axis."""
    figure, axes = canvas.single(ax, height=1.8)
    shown = max(test.pvalue, 1e-16)
    for level in (0.05, 0.01, 0.001):
        axes.axvline(level, color=canvas.GUIDE, linestyle=":", label="level")
        axes.annotate(f" {level:g}", (level, 0.85), xycoords=("data", "axes fraction"), fontsize=8)
    (mark,) = axes.plot(shown, 0, "<" if test.pvalue < shown else "o", color=canvas.MODEL, clip_on=False)
    record(mark, "p-value", x=test.pvalue)
    axes.set(xscale="log", xlim=(min(3e-4, shown / 3), 1), yticks=[])
    canvas.label(axes, x=f"p = {test.pvalue:.3g}")
    if ax is None:
        canvas.heading(figure, f"{test.name} test of {test.null}", test.findings)
    return figure
