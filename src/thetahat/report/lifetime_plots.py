"""Pictures of lifetimes by group: survival, hazard, cumulative incidence and probability paper."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from thetahat.numerics.arrays import Array
from thetahat.predict.views.lifetimes import LifetimeCurve, LifetimeView
from thetahat.report import canvas
from thetahat.report.at_risk import RiskRow, draw_at_risk, table_height
from thetahat.report.marginal_plots import MOST_MARKS, paper_axis
from thetahat.report.plot_numbers import record
from thetahat.report.sheets import Panel, Sheet

KINDS = ("survival", "hazard", "incidence", "probability")
#: More bands than this would hide the curves.
_MOST_BANDS = 5
#: The share of the time axis, at its start, whose hazard may run off the top.
_EARLY = 0.03


def lifetime_sheet(view: LifetimeView, kinds: Sequence[str], level: float, at_risk: bool) -> Sheet:
    """The panels of each kind, with room for the tables under them."""
    panels = [panel for kind in kinds for panel in _panels(view, kind, level, at_risk)]
    has_table = at_risk and not {"survival", "incidence"}.isdisjoint(kinds) and view.data.only_right_censored
    height = (4.2 if len(panels) == 1 else 3.7) + (table_height(len(view.strata)) if has_table else 0)
    return Sheet(panels, view.note, height=height, width=6.8 if len(panels) == 1 else 5.2)


def _panels(view: LifetimeView, kind: str, level: float, at_risk: bool) -> list[Panel]:
    """One panel, or for competing causes in several groups, one for each cause."""
    if kind == "survival":
        return [partial(_draw_survival, view=view, curves=view.survival(level), level=level, at_risk=at_risk)]
    if kind == "probability":
        return [partial(_draw_paper, view=view, level=level)]
    draw = _draw_hazard if kind == "hazard" else partial(_draw_incidence, at_risk=at_risk)
    compute = view.hazard if kind == "hazard" else view.incidence
    causes = [compute(cause, level) for cause in range(len(view.events))]
    titles = view.events if len(causes) > 1 else [""]
    if len(view.strata) == 1:
        causes = [[replace(curve, name=title) for (curve,), title in zip(causes, titles, strict=True)]]
        titles = [""]
    return [
        partial(draw, view=view, curves=curves, level=level, title=title)
        for curves, title in zip(causes, titles, strict=True)
    ]


def _named(what: str, curve: LifetimeCurve) -> str:
    return f"{what}: {curve.name}" if curve.name else what


def _colours(axes: Axes, curves: Sequence[LifetimeCurve]) -> list[tuple[str, str]]:
    """The colours of each group's fit and data."""
    if len(curves) == 1:
        return [(canvas.legible(axes, canvas.MODEL), canvas.legible(axes, canvas.DATA))]
    colours = [canvas.legible(axes, canvas.colour(k)) for k in range(len(curves))]
    return [(each, each) for each in colours]


def _draw_curves(
    axes: Axes,
    curves: Sequence[LifetimeCurve],
    level: float,
    window: tuple[float, float],
    data_name: str,
    drawstyle: str | None = "default",
) -> list[tuple[Artist, str]]:
    """The fits, their bands and the data, which are points without a `drawstyle`. It gives the legend's entries."""
    keys: list[tuple[Artist, str]] = []
    colours = _colours(axes, curves)
    has_bands = len(curves) <= _MOST_BANDS and any(curve.fit.band for curve in curves)
    for curve, (color, data_color) in zip(curves, colours, strict=True):
        fit, observed = curve.fit, curve.observed
        if has_bands and fit.band:
            area = canvas.band(axes, fit.x, *fit.band, color, 0.2 if len(curves) < 3 else 0.13, window=window)
            record(area, _named("band", curve))
        (line,) = axes.plot(fit.x, fit.y, "-" if curve.followed else "--", color=color, linewidth=1.9, zorder=3)
        keys.append((record(line, _named("fit", curve)), curve.name or "fit"))
        if observed and drawstyle:
            (steps,) = axes.plot(observed.x, observed.y, color=data_color, linewidth=0.9, drawstyle=drawstyle, zorder=4)
            record(steps, _named(data_name, curve))
        elif observed:
            canvas.dots(axes, observed.x, observed.y, data_color, _named(data_name, curve))
    neutral = canvas.legible(axes, canvas.DATA)
    if any(curve.observed for curve in curves):
        mark = Line2D([], [], color=neutral, linewidth=0.9 if drawstyle else 0, marker="" if drawstyle else "o", ms=4)
        keys.append((mark, data_name))
    if has_bands:
        shade = Patch(color=colours[0][0] if len(curves) == 1 else canvas.GUIDE, alpha=0.25, linewidth=0)
        keys.append((shade, f"{100 * level:g} % Wald band"))
    return keys


def _data_name(view: LifetimeView) -> str:
    return "Kaplan-Meier" if view.data.only_right_censored else "Turnbull"


def _time_axis(axes: Axes, view: LifetimeView, quantity: str, title: str = "") -> None:
    first, last = min(view.starts), view.values.max()
    axes.set_xlim(first, last + 0.02 * (last - first))
    if view.is_conditional:
        start = f"{view.label} = {first:.4g}" if len(set(view.starts)) == 1 else "its start"
        quantity += f", from {start}"
    canvas.label(axes, view.label, quantity, title or None)


def _table(axes: Axes, view: LifetimeView, curves: Sequence[LifetimeCurve]) -> None:
    """Curves of several causes share one row."""
    if not view.data.only_right_censored:
        return
    shown = curves if len(view.strata) > 1 else [replace(curves[0], name="")]
    pairs = zip(shown, _colours(axes, shown), strict=True)
    draw_at_risk(
        axes, [RiskRow(each.name, color, each.followed.at_risk) for each, (_, color) in pairs if each.followed]
    )


def _draw_survival(axes: Axes, view: LifetimeView, curves: list[LifetimeCurve], level: float, at_risk: bool) -> None:
    keys = _draw_curves(axes, curves, level, (0, 1), _data_name(view))
    lost = [each.followed.data.low[~each.followed.data.seen] if each.followed else np.empty(0) for each in curves]
    if view.data.only_right_censored and 0 < sum(len(np.unique(times)) for times in lost) <= MOST_MARKS:
        for curve, times, (_, color) in zip(curves, map(np.unique, lost), _colours(axes, curves), strict=True):
            if curve.observed:
                heights = curve.observed.y[np.searchsorted(curve.observed.x, times, side="right") - 1]
                (marks,) = axes.plot(times, heights, "|", color=color, markersize=5, markeredgewidth=0.7, zorder=4)
                record(marks, _named("censored", curve))
        keys.append((Line2D([], [], color=canvas.legible(axes, canvas.DATA), marker="|", linewidth=0), "censored"))
    fall = 1 - _heights(curves).min(initial=1)
    bottom = 1 - 2.5 * fall if 0 < fall < 0.3 else 0.0  # where few have failed, only the top matters
    axes.set_ylim(bottom, 1 + 0.03 * (1 - bottom))
    _time_axis(axes, view, "probability of no event" if len(view.events) > 1 else "survival probability")
    canvas.legend(axes, keys)
    if at_risk:
        _table(axes, view, curves)


def _heights(curves: Sequence[LifetimeCurve], after: float = -np.inf) -> Array:
    """The finite values of the fits after some time, and of the data."""
    parts = [each.fit.y[each.fit.x > after] for each in curves] + [each.observed.y for each in curves if each.observed]
    heights = np.concatenate(parts)
    return heights[np.isfinite(heights)]


def _draw_hazard(axes: Axes, view: LifetimeView, curves: list[LifetimeCurve], level: float, title: str) -> None:
    first, last = min(view.starts), view.values.max()
    top = 1.35 * _heights(curves, first + _EARLY * (last - first)).max(initial=0) or 1.0
    keys = _draw_curves(axes, curves, level, (0, 2 * top), "events per time at risk", "steps-post")
    axes.set_ylim(0, top)
    _time_axis(axes, view, "", title)
    canvas.label(axes, y="cause-specific hazard" if len(view.events) > 1 else "hazard")
    canvas.legend(axes, keys)


def _draw_incidence(
    axes: Axes, view: LifetimeView, curves: list[LifetimeCurve], level: float, title: str, at_risk: bool
) -> None:
    keys = _draw_curves(axes, curves, level, (0, 1), "Aalen-Johansen", "steps-post")
    axes.set_ylim(0, min(1.02, 1.3 * _heights(curves).max(initial=0) or 1.0))
    _time_axis(axes, view, "cumulative incidence", title)
    canvas.legend(axes, keys)
    if at_risk:
        _table(axes, view, curves)


def _draw_paper(axes: Axes, view: LifetimeView, level: float) -> None:
    paper = view.paper
    curves, (bottom, top) = view.on_paper(level)
    name = "data" if view.data.seen.all() and not view.is_conditional else _data_name(view)
    keys = _draw_curves(axes, curves, level, (bottom - 1, top + 1), name, None)
    shown = [each.fit.x[(each.fit.y >= bottom) & (each.fit.y <= top)] for each in curves]
    times = np.concatenate([*shown, *(each.observed.x for each in curves if each.observed)])
    ends = canvas.padded(times if len(times) else view.values, paper.logged)
    if paper.logged:
        canvas.log_axis(axes.xaxis, *ends)
    axes.set_xlim(ends)
    paper_axis(axes, paper, bottom, top)
    canvas.label(axes, view.label)
    if len(curves) == 1:
        canvas.legend(axes, keys, loc="upper left")
    else:  # the lines cross the whole paper
        canvas.legend(axes, keys, loc="upper left", bbox_to_anchor=(1, 1))
