"""The panels of a Gaussian process or a latent series."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from thetahat.predict.views.processes import LatentCurves, LatentMap
from thetahat.report import canvas
from thetahat.report.plot_numbers import record


def process_panels(view: LatentCurves | LatentMap, level: float) -> list[Callable[[Axes], None]]:
    """One for a curve. A map has one of its mean and one of its standard deviation."""
    if isinstance(view, LatentCurves):
        return [partial(_draw_curves, view=view, level=level)]
    return [partial(_draw_map, view=view, of_sd=of_sd) for of_sd in (False, True)]


def _draw_curves(axes: Axes, view: LatentCurves, level: float) -> None:
    keys: list[tuple[Artist, str]] = []
    for at, curve in enumerate(view.curves):
        assert curve.band is not None
        suffix = f": {curve.name}" if curve.name else ""
        area = record(canvas.band(axes, curve.x, *curve.band, canvas.colour(at)), f"band{suffix}")
        line = record(axes.plot(curve.x, curve.y, color=canvas.colour(at), linewidth=1.6)[0], f"{view.name}{suffix}")
        keys.append((line, curve.name or "given the data"))
        if len(view.curves) == 1:
            keys.append((area, f"{100 * level:g} % band"))
    if view.are_dates:  # matplotlib also counts days from 1970
        axes.xaxis_date()
        axes.tick_params(axis="x", labelrotation=30)
    title = f"the first {len(view.curves)} of {view.n_curves:,} series" if view.n_curves > len(view.curves) else None
    canvas.label(axes, view.column, view.name, title)
    canvas.legend(axes, keys)


def _draw_map(axes: Axes, view: LatentMap, of_sd: bool) -> None:
    name = f"sd of {view.name}" if of_sd else view.name
    mesh = axes.pcolormesh(view.x, view.y, view.sd if of_sd else view.mean, cmap=canvas.shades(axes), rasterized=True)
    record(mesh, name)
    # White with a dark edge shows on every shade, whatever the style.
    canvas.dots(axes, view.points.x, view.points.y, "white", "points", markeredgecolor="black", markeredgewidth=0.4)
    axes.grid(False)
    axes.figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0.0, 0.04, 1.0)))
    canvas.label(axes, *view.columns, f"{name}, given the data")
