"""Pictures of audits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.numerics.arrays import Array
from thetahat.predict.views.plot_data import shared_histograms
from thetahat.report import canvas
from thetahat.report.canvas import DATA, GUIDE, colour, label, legend, legible
from thetahat.report.plot_numbers import record
from thetahat.report.text import model_title

if TYPE_CHECKING:
    from thetahat.studies.audits.result import Audit, CurveAudit, Study

Rows = Sequence[Mapping[str, Any]]


def _column(rows: Rows, key: str) -> Array:
    return np.array([row[key] for row in rows], dtype=float)


def _title(figure: Figure, study: Study) -> None:
    source = f", on data from {model_title(study.true_model)}" if study.true_model else ""
    canvas.heading(figure, f"{study.reps:,} replicates of {model_title(study.model)}{source}", study.findings)


def _reference(axes: Axes) -> dict[str, Any]:
    """The look of a line that marks the truth or a bound."""
    return {"color": legible(axes, DATA), "linewidth": 1, "linestyle": "--"}


def _names(axes: Axes, names: Sequence[str]) -> None:
    canvas.categories(axes.xaxis, names)
    if len(names) * max(map(len, names), default=0) > 36:
        for text in axes.get_xticklabels():
            text.set(rotation=30, ha="right", rotation_mode="anchor")


def plot_audit(audit: Audit, targets: Sequence[str]) -> Figure:
    """For each target: the estimates, their errors, and any pulls and coverage."""
    draws = [_histograms, _across_n if len(audit.n) > 1 else _parts]
    if any(np.isfinite(row["pull_sd"]) for row in audit.rows):
        draws.append(_pulls)
    if audit.intervals:
        draws.append(_coverage)
    figure, axes = canvas.panels(len(draws) * len(targets), len(draws), 3.7, 3.1)
    names = list(dict.fromkeys(row["estimator"] for row in audit.rows))
    for i, target in enumerate(targets):
        shades = {name: colour(k) for k, name in enumerate(names) if (audit.n[-1], name, target) in audit.replicates}
        for draw, panel in zip(draws, axes[i * len(draws) :], strict=False):
            draw(panel, audit, target, shades)
    _title(figure, audit)
    return figure


def _outlines(axes: Axes, samples: dict[str, Array], shades: Mapping[str, str], also: Sequence[float]) -> list[Any]:
    entries = []
    for name, bars in shared_histograms(samples, also).items():
        look: dict[str, Any] = {"facecolor": (shades[name], 0.1), "edgecolor": shades[name], "linewidth": 1.3}
        entries.append((record(axes.stairs(bars.heights, bars.edges, fill=True, **look), name), name))
    axes.locator_params(axis="x", nbins=5)
    return entries


def _histograms(axes: Axes, audit: Audit, target: str, shades: Mapping[str, str]) -> None:
    entries = _outlines(axes, {name: audit.estimates(target, name) for name in shades}, shades, [audit.truth[target]])
    truth = axes.axvline(audit.truth[target], **_reference(axes))
    legend(axes, [*entries, (truth, "truth")])
    label(axes, target, "density", f"Estimates at n = {audit.n[-1]:,}")


def _pulls(axes: Axes, audit: Audit, target: str, shades: Mapping[str, str]) -> None:
    names = [name for name in shades if audit.replicates[audit.n[-1], name, target][1] is not None]
    _outlines(axes, {name: audit.pulls(target, name) for name in names}, shades, [-3.5, 3.5])
    z = np.linspace(-3.5, 3.5, 141)
    line = axes.plot(z, np.exp(-z * z / 2) / np.sqrt(2 * np.pi), color=legible(axes, DATA), linewidth=1)[0]
    legend(axes, [(line, "normal(0, 1)")])
    label(axes, "(estimate - truth) / standard error", None, f"Pulls of {target}")


def _parts(axes: Axes, audit: Audit, target: str, shades: Mapping[str, str]) -> None:
    rows = [row for row in audit.rows if row["target"] == target]
    at, variance, tints = np.arange(len(rows)), _column(rows, "variance"), [shades[row["estimator"]] for row in rows]
    light = axes.bar(at, variance, 0.6, color=tints, alpha=0.35)
    dark = axes.bar(at, _column(rows, "bias") ** 2, 0.6, bottom=variance, color=tints)
    low, high = (_column(rows, "mse") + side * _column(rows, "mse_se") for side in (-2, 2))
    record(axes.vlines(at, low, high, color=legible(axes, DATA), linewidth=1), "± 2 standard errors")
    entries: list[Any] = [(light[0], "variance"), (dark[0], "bias²")]
    if np.isfinite(bound := rows[0]["bound"]):
        entries.append((axes.axhline(bound, **_reference(axes)), "bound"))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.2)
    _names(axes, [row["estimator"] for row in rows])
    legend(axes, entries, ncols=3, loc="upper center", columnspacing=1)
    label(axes, None, None, f"Mean squared error of {target}")


def _sizes(axes: Axes, sizes: Sequence[float]) -> None:
    canvas.log_axis(axes.xaxis, min(sizes), max(sizes))
    if len(sizes) <= 8:
        axes.set_xticks(sizes, [f"{size:,g}" for size in sizes])


def _across_n(axes: Axes, audit: Audit, target: str, shades: Mapping[str, str]) -> None:
    entries: list[Any] = []
    for course in (row for row in audit.convergence if row["target"] == target and row["estimator"] in shades):
        name = course["estimator"]
        rows = [row for row in audit.rows if (row["estimator"], row["target"]) == (name, target)]
        if (errors := np.sqrt(_column(rows, "mse")))[np.isfinite(errors)].any():
            line = axes.plot(_column(rows, "n"), errors, "o-", color=shades[name], markersize=4)[0]
            entries.append((line, f"{name}: rate {course['rate']:.2f}"))
    bounds = {row["n"]: row["bound"] for row in audit.rows if row["target"] == target and 0 < row["bound"] < np.inf}
    if bounds:
        line = axes.plot(list(bounds), np.sqrt(list(bounds.values())), **_reference(axes))[0]
        entries.append((line, "Cramér-Rao bound"))
    if entries:
        axes.set_yscale("log")
        canvas.plain_ticks(axes.yaxis, *axes.get_ylim())
        _sizes(axes, audit.n)
    legend(axes, entries)
    label(axes, "n", None, f"Root mean squared error of {target}")


def _coverage(axes: Axes, audit: Audit, target: str, shades: Mapping[str, str]) -> None:
    groups: dict[tuple[str, str], list[Any]] = {}
    for row in audit.intervals:
        if row["target"] == target:
            groups.setdefault((row["estimator"], row["interval"]), []).append(row)
    alone = len({owner for owner, _ in groups}) == 1
    names = [name if alone or owner == name else f"{name} ({owner})" for owner, name in groups]
    entries: list[Any] = []
    for k, (name, rows) in enumerate(zip(names, groups.values(), strict=True)):
        shares = partial(axes.errorbar, y=100 * _column(rows, "coverage"), yerr=200 * _column(rows, "coverage_se"))
        if len(audit.n) > 1:
            drawn = shares(_column(rows, "n"), fmt="s-", color=colour(-1 - k), markersize=4)
            entries.append((drawn[0], name))
        else:
            drawn = shares(k, fmt="s", color=shades.get(rows[0]["estimator"], legible(axes, DATA)), markersize=5)
        record(drawn, name)
    record(axes.axhline(100 * audit.level, **_reference(axes)), "level")
    if len(audit.n) > 1:
        _sizes(axes, audit.n)
    else:
        _names(axes, names)
        axes.set_xlim(-0.5, max(len(names), 1) - 0.5)
    legend(axes, entries)
    label(axes, "n" if len(audit.n) > 1 else None, "%", f"Coverage of {target}")


def _positions(names: Sequence[str]) -> Array | None:
    """The estimators' names as numbers, if they are sizes or bandwidths."""
    try:
        return np.array([float(name) for name in names])
    except ValueError:
        return None


def plot_curves(audit: CurveAudit, n: int) -> Figure:
    """Bias², variance and their sum by estimator; and the estimates of the first, the best and the last."""
    rows = [row for row in audit.rows if row["n"] == n]
    x = _positions([row["estimator"] for row in rows])
    if x is not None:
        rows, x = [rows[i] for i in np.argsort(x)], np.sort(x)
    good = [row for row in rows if np.isfinite(row["mse"])]
    best = min(good, key=lambda row: row["mse"], default=None)
    shown = good if len(good) <= 3 else [row for row in good if row in (good[0], best, good[-1])]
    figure, (axes, *others) = canvas.panels(1 + len(shown), 2, 4.6, 3.3)

    at, line = np.arange(len(rows)) if x is None else x, "" if x is None else "-"
    parts = {"bias_squared": ("bias²", colour(1)), "variance": ("variance", colour(0)), "mse": ("their sum", DATA)}
    if np.isfinite(noise := rows[0]["noise"]):
        parts["prediction_error"] = "sum + noise", colour(2)
    entries: list[Any] = [
        (axes.plot(at, _column(rows, key), f"o{line}", color=legible(axes, shade), markersize=4)[0], name)
        for key, (name, shade) in parts.items()
    ]
    if np.isfinite(noise):
        entries.append((axes.axhline(noise, color=GUIDE, linewidth=1, linestyle="--"), "noise"))
    if best is not None and best["mse"] > 0:
        axes.set_yscale("log", nonpositive="mask")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], best["mse"] / 300))
        canvas.plain_ticks(axes.yaxis, *axes.get_ylim())
    if x is None:
        _names(axes, [row["estimator"] for row in rows])
    elif x[0] > 0 and x[-1] > 15 * x[0]:
        _sizes(axes, x.tolist())
    legend(axes, entries)
    label(axes, None if x is None else "size or bandwidth", None, f"Squared error at n = {n:,}")
    for panel, row in zip(others, shown, strict=True):
        _estimates(panel, audit, row, row is best and len(good) > 1)
    _title(figure, audit)
    return figure


def _estimates(axes: Axes, audit: CurveAudit, row: Mapping[str, Any], best: bool) -> None:
    picture, order, truth = audit.pictures[row["n"], row["estimator"]], np.argsort(audit.grid), audit.true_curve
    if audit.curve == "density":  # the far tails would leave no room for the rest
        mass = np.cumsum(np.maximum(truth, np.nan_to_num(picture.mean)) * np.gradient(audit.grid))
        order = order[(mass > 0.002 * mass[-1]) & (mass - np.diff(mass, prepend=0) < 0.998 * mass[-1])]
    x, mean, sd = audit.grid[order], picture.mean[order], picture.sd[order]
    thin = axes.plot(
        x, picture.examples[:, order].T, color=canvas.MODEL, linewidth=0.5, alpha=0.4, label="single estimates"
    )
    entries = [
        (axes.plot(x, truth[order], color=legible(axes, DATA), linewidth=1.6, zorder=4)[0], "truth"),
        (axes.plot(x, mean, color=colour(1), linewidth=1.6, linestyle="--", zorder=5)[0], "mean estimate"),
        (canvas.band(axes, x, mean - sd, mean + sd), "± 1 sd"),
    ]
    legend(axes, [*entries, *((line, "single estimates") for line in thin[:1])])
    label(axes, *audit.axes, f"Estimator {row['estimator']}" + (": the least error" if best else ""))
