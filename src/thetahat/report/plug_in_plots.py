"""Plots of a statistic's bootstrap and of the empirical distribution function."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.errors import listing
from thetahat.report import canvas
from thetahat.report.plot_numbers import record
from thetahat.report.plug_in import METHOD_NAMES

if TYPE_CHECKING:
    from thetahat.studies.ecdf import ECDF
    from thetahat.studies.functional import Functional

_MOST_PANELS, _MOST_STEPS = 9, 4000


def plot_functional(result: Functional) -> Figure:
    """A histogram of the resamples for each of the statistic's first values."""
    count = min(len(result.names), _MOST_PANELS)
    figure, panels = canvas.panels(count, width=6.4, height=4.2) if count == 1 else canvas.panels(count)
    replicates = result.replicates.reshape(len(result.replicates), -1).T
    figures = zip(result.names, replicates, *map(np.ravel, (result.estimate, result.low, result.high)), strict=True)
    for axes, (name, values, estimate, low, high) in zip(panels, figures, strict=False):
        pad = max(float(np.ptp(values)) / 100, 1e-9 * abs(estimate)) or 0.5
        axes.hist(values, 50, range=(values.min() - pad, values.max() + pad), color=canvas.legible(axes, canvas.FILL))
        record(axes.containers[0], "resamples")
        axes.axvline(estimate, color=canvas.legible(axes, canvas.MODEL), linewidth=1.6, label="estimate")
        interval = f"{100 * result.level:g} % {METHOD_NAMES[result.method]} interval"
        axes.axvspan(low, high, color=canvas.MODEL, alpha=0.15, linewidth=0, label=interval)
        canvas.label(axes, name, "resamples")
    canvas.legend(panels[0])
    canvas.heading(figure, f"Bootstrap of the {result.name} of {listing(result.columns)}", result.findings)
    return figure


def plot_ecdf(result: ECDF, ax: Axes | None) -> Figure:
    """The steps in their band. Of very many, those too small to see are merged."""
    figure, axes = canvas.single(ax)
    values = result.values
    if len(values) > _MOST_STEPS:
        values = np.unique(result.quantile(np.linspace(0, 1, _MOST_STEPS)))
    pad = 0.04 * (np.ptp(values) or abs(values[0]) or 1.0)
    x = np.r_[values[0] - pad, values, values[-1] + pad]
    axes.step(x, result(x), where="post", color=canvas.MODEL, linewidth=1.4, label=f"{result.n:,} values")
    canvas.band(axes, x, *result.band(x), step="post", label=f"{100 * result.level:g} % simultaneous band")
    canvas.label(axes, result.column, "share at or below")
    canvas.legend(axes, loc="lower right")
    if ax is None:
        canvas.heading(figure, "Empirical distribution function", result.findings)
    return figure
