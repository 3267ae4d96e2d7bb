"""Pictures of a comparison, a ranking and a tuning."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from thetahat.errors import FitError, ModelError, suggestion
from thetahat.fitting.result import Fit
from thetahat.numerics.arrays import Array
from thetahat.predict.views.empirical import needs_log_scale
from thetahat.predict.views.marginal import MarginalView, marginal_of
from thetahat.predict.views.plot_data import Series
from thetahat.report import canvas
from thetahat.report.choice import CRITERIA, one_line
from thetahat.report.marginal_plots import draw_bars
from thetahat.report.plot_numbers import axis_note, record

if TYPE_CHECKING:
    from thetahat.selection.choice import Choice
    from thetahat.selection.tuning import Tuning

_KINDS = ("auto", "scores", "leaders")
_LEADERS, _MOST_MODELS = 4, 40
_DASHES = ("-", "--", "-.", ":")


def plot_choice(choice: Choice, kind: str) -> Figure:
    """What `Choice.plot` draws."""
    if kind not in _KINDS:
        raise ModelError(f"A comparison has no plot {kind!r}.{suggestion(str(kind), _KINDS)}")
    if not choice.ok:
        raise FitError(f"There is nothing to draw. {choice.findings[0].message}")
    views = _leaders(choice) if kind == "leaders" or (kind == "auto" and choice.ranked) else {}
    if kind == "leaders" and not views:
        raise ModelError('The leaders can be drawn only if every row has the same distribution. Use plot("scores").')
    return _plot_leaders(choice, views) if views else _plot_scores(choice)


def _plot_scores(choice: Choice) -> Figure:
    names = [entry.name for entry in choice.entries if entry.eligible][:_MOST_MODELS]
    behind, se = (np.array([values[name] for name in names]) for values in (choice.differences, choice.se))
    figure, axes = canvas.single(None, 7.2, 1.6 + 0.28 * len(names))
    at, close = np.arange(len(names)), len(choice.leaders)
    for part, colour, name in ((slice(close), canvas.MODEL, "leaders"), (slice(close, None), canvas.GUIDE, "others")):
        ends = np.maximum(behind - se, 0)[part], (behind + se)[part]
        record(axes.hlines(at[part], *ends, color=colour, linewidth=1.3), "± 1 standard error")
        (points,) = axes.plot(behind[part], at[part], "o", color=colour, clip_on=False)
        record(points, name, value=[choice.weights[each] for each in names[part]])
    axis_note(axes.yaxis).labels = list(map(str, names))
    axes.set_xscale("symlog", linthresh=10, linscale=1.5)
    top = max(10.0, 1.15 * np.nanmax([behind, behind + se]))
    decades = 10.0 ** np.arange(1, np.log10(top) + 1e-9, 1 + int(np.log10(top) / 6))
    axes.set_xticks([0, 2, 5, *decades], [f"{tick:g}" for tick in (0, 2, 5, *decades)])
    axes.set(xlim=(-0.3, top), ylim=(len(names) - 0.4, -0.6))
    axes.set_yticks(at, [one_line(name, 44) for name in names], parse_math=False, usetex=False)
    weights = axes.secondary_yaxis("right")
    weights.set_yticks(at, [f"{choice.weights[name]:.3f}" for name in names], fontsize=9)
    weights.tick_params(length=0)
    weights.spines["right"].set_visible(False)
    weights.set_ylabel("weight")
    bars = ", ± 1 standard error" if (se > 0).any() else ""
    canvas.label(axes, f"{CRITERIA[choice.criterion][0]} behind the best{bars}")
    others = len(choice.entries) - len(names)
    hidden = f" ({others} more not shown)" if others else ""
    canvas.heading(figure, f"Models by {CRITERIA[choice.criterion][1]}{hidden}")
    return figure


def _leaders(choice: Choice) -> dict[str, MarginalView]:
    views = {}
    for entry in (entry for entry in choice.entries[:_LEADERS] if entry.eligible):
        fit = entry.result
        if not isinstance(fit, Fit):
            return {}
        likelihood = fit.optimum.likelihood
        if len(likelihood.observations) > 1 or not likelihood.factorises:
            return {}
        if (view := marginal_of(fit.optimum, 0)) is None:
            return {}
        views[f"{one_line(entry.name, 29)} ({choice.weights[entry.name]:.2f})"] = view
    return views


def _plot_leaders(choice: Choice, views: dict[str, MarginalView]) -> Figure:
    """The body of the distribution between its two tails, whose probabilities are on a logarithmic scale."""
    figure, (lower, body, upper) = canvas.panels(3, width=4.0, height=3.7)
    first = next(iter(views.values()))
    values, discrete = first.values, first.distribution.discrete
    logged = needs_log_scale(values)
    scaled = np.log(values) if logged else values
    grid = np.linspace(scaled.min() - 0.04 * np.ptp(scaled), scaled.max() + 0.04 * np.ptp(scaled), 600)
    grid = np.exp(grid) if logged else np.maximum(grid, 0 if values.min() >= 0 else -np.inf)
    grid = np.unique(np.round(np.clip(grid, values.min(), None))) if discrete else grid

    entries = _draw_body(body, list(views.values()), grid, logged)
    canvas.legend(body, list(zip(entries, ["data", *views], strict=True)), title="family (weight)", title_fontsize=8)
    for axes, above in ((lower, False), (upper, True)):
        _draw_tail(axes, views, grid, above, logged)
    canvas.heading(figure, f"The leaders by {CRITERIA[choice.criterion][1]}, on {choice.n:,} values")
    return figure


def _curve(axes: Axes, curve: Series, place: int) -> Artist:
    colour = canvas.legible(axes, canvas.colour(place))
    width = 2.2 if place == 0 else 1.4
    return axes.plot(curve.x, curve.y, _DASHES[place], color=colour, linewidth=width, zorder=4)[0]


def _scale_x(axes: Axes, low: float, high: float, logged: bool, whole: bool = False) -> None:
    if logged:
        canvas.log_axis(axes.xaxis, low, high)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=whole))
    if low < high:
        axes.set_xlim(low, high)


def _draw_body(axes: Axes, views: list[MarginalView], grid: Array, logged: bool) -> list[Artist]:
    first = views[0]
    if not first.complete:
        points = first.steps.points()
        data = canvas.dots(axes, points.x, points.y)
        curves = [view.fitted_tail(grid, upper=False) for view in views]
        _scale_x(axes, grid[0], grid[-1], logged)
        canvas.label(axes, first.label, "probability of a smaller value")
    else:
        found = first.density()
        data = draw_bars(axes, found, first.distribution.discrete)[0]
        if first.distribution.discrete:
            curves = [view.bin_probabilities(found.data.edges) for view in views]
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            canvas.label(axes, first.label, "probability")
        else:
            curves = [found.fit, *(view.density().fit for view in views[1:])]
            _scale_x(axes, found.fit.x[0], found.fit.x[-1], found.logged)
            axes.set_ylim(0, 1.5 * found.data.heights.max())
            canvas.label(axes, first.label, "density of the logarithm" if found.logged else "density")
    return [data, *(_curve(axes, curve, place) for place, curve in enumerate(curves))]


def _draw_tail(axes: Axes, views: dict[str, MarginalView], grid: Array, above: bool, logged: bool) -> None:
    first = next(iter(views.values()))
    whole = first.distribution.discrete
    observed = first.observed_tail(above)
    canvas.dots(axes, observed.x, observed.y)
    for place, (name, view) in enumerate(views.items()):
        record(_curve(axes, view.fitted_tail(grid, above), place), name)
    near = observed.x[observed.y <= 0.6]
    ends = (near.min(initial=grid[-1]), grid[-1]) if above else (grid[0], near.max(initial=grid[0]))
    low, high = ends if len(near) > 2 else (grid[0], grid[-1])
    margin = 0.3 if whole else 0
    _scale_x(axes, low if logged else low - margin, high + margin, logged, whole)
    axes.set(yscale="log", ylim=(observed.y.min(initial=0.2) / 4, 1.15))
    canvas.plain_ticks(axes.yaxis, *axes.get_ylim())
    side = ("upper", "this or more") if above else ("lower", "this or less")
    canvas.label(axes, first.label, f"probability of {side[1]}", f"{side[0]} tail")


def plot_tuning(tuning: Tuning, ax: Axes | None) -> Figure:
    """Training and validation error along each tuned name, with the others at their best."""
    names = [name for name, values in tuning.grid.items() if np.ptp(values) > 0] or list(tuning.grid)[:1]
    if len(names) == 1 or ax is not None:
        figure, axes = canvas.single(ax)
        panels = [axes]
    else:
        figure, panels = canvas.panels(len(names), width=4.4, height=3.6)
    for name, axes in zip(names, panels, strict=False):
        _draw_errors(axes, tuning, name)
    if ax is None:
        canvas.heading(figure, f"Tuning by {CRITERIA[tuning.criterion][1]}", tuning.findings)
    return figure


def _draw_errors(axes: Axes, tuning: Tuning, name: str) -> None:
    others = [values == tuning.best[other] for other, values in tuning.grid.items() if other != name]
    line = np.all([np.ones(len(tuning.scores), dtype=bool), *others], axis=0)
    x, training, scores, se = (v[line] for v in (tuning.grid[name], tuning.training, tuning.scores, tuning.se))
    scores = np.where(np.isfinite(scores), scores, np.nan)
    marker = "o" if len(x) <= 40 else None
    axes.plot(x, training, color=canvas.colour(1), marker=marker, markersize=3.5, label="training")
    what = "-log evidence" if tuning.criterion == "evidence" else "validation"
    axes.plot(x, scores, color=canvas.MODEL, marker=marker, markersize=3.5, linewidth=2, label=what)
    if (se > 0).any():
        canvas.band(axes, x, scores - se, scores + se, label="± 1 standard error against the best")
    best = axes.axvline(tuning.best[name], color=canvas.GUIDE, linestyle="--", linewidth=1)
    positive = x[x > 0]
    if x[0] >= 0 and len(positive) > 2 and _is_geometric(positive):
        if x[0] > 0:
            _scale_x(axes, x[0] / 1.2, x[-1] * 1.2, True)
        else:
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.4)
    # A wild overfit would flatten the part that matters.
    low, least = np.min(training, where=np.isfinite(training), initial=np.nanmin(scores)), np.nanmin(scores)
    top = max(np.max(training, where=np.isfinite(training), initial=least), 2 * least - low)
    if top > low and np.nanmax(scores) > top + (top - low):
        axes.set_ylim(low - 0.08 * (top - low), top + 0.6 * (top - low))
    canvas.label(axes, name, "error: -log density per row")
    entries = list(zip(*axes.get_legend_handles_labels(), strict=True))
    canvas.legend(axes, [*entries, (best, f"best: {tuning.best[name]:.4g}")])


def _is_geometric(values: Array) -> bool:
    """Whether ascending positive values are more evenly spaced on a logarithmic scale."""
    linear, logged = np.diff(values), np.diff(np.log(values))
    return bool(logged.max() / logged.sum() < linear.max() / linear.sum())
