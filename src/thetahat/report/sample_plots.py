"""`Fit.plot` for a Dask frame, of which only a sample can be drawn."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from matplotlib.figure import Figure

from thetahat.report import canvas
from thetahat.report.fit_plots import plot_fit, spelt_kind

if TYPE_CHECKING:
    from thetahat.fitting.result import Fit


def plot_on_sample(fit: Fit, kind: str, **options: Any) -> Figure:
    """The fit to all the rows, beside the random ones. The figure says so."""
    likelihood = fit.optimum.likelihood.with_random_rows()
    dataset = fit.dataset.with_sample(likelihood.rows)
    figure = plot_fit(
        replace(fit, optimum=replace(fit.optimum, likelihood=likelihood), dataset=dataset), kind, **options
    )
    if spelt_kind(kind) not in ("profile", "contour"):  # these show no rows
        axes = options.get("ax") or figure.axes[0]
        note = f"a random {dataset.rows.size:,} of {dataset.size:,} rows"
        axes.set_title(note, loc="right", fontsize=8, color=canvas.GUIDE)
    return figure
