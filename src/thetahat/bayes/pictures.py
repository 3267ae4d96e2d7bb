"""The numbers behind a posterior's plots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import gaussian_filter1d

from thetahat.bayes.prediction import predict_rows
from thetahat.bayes.priors import draw_prior
from thetahat.bayes.summaries import values_of
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import column_names
from thetahat.engine.interpreter import on_rows
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.engine.whole_table import UnplacedRowsError
from thetahat.errors import FitError, ModelError, suggestion
from thetahat.families.traits import Event
from thetahat.language.new_rows import choose_response, covariates
from thetahat.numerics.arrays import Array
from thetahat.options import check_level
from thetahat.predict.views.plot_data import CurvePlot, LevelPlot, Series
from thetahat.predict.views.processes import point_columns
from thetahat.predict.views.scales import entering_scale
from thetahat.tables.data import codes_of

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

_BINS, _GRID, _MOST_ROWS = 400, 120, 300
_PRIOR_DRAWS, _MOST_NUMBERS = 200_000, 4_000_000


def chosen_draws(post: Posterior, names: str | Sequence[str] | None, most: int) -> dict[str, Array]:
    """The draws of the given names or expressions. An indexed name stands for all its levels."""
    unknowns = post.likelihood.transform.parameters
    if names is None:
        varying = [name for name, expr in post.likelihood.model.derived.items() if expr.has_parameters]
        names = sorted(dict.fromkeys([*post.names, *varying]), key=lambda name: "[" in name)[:most] or list(unknowns)
    wanted = [names] if isinstance(names, str) or not isinstance(names, Sequence) else names
    labels = [x for name in wanted for x in (unknowns[name].labels if str(name) in unknowns else [name])]
    if not labels:
        raise ModelError("names is empty, so there is nothing to draw.")
    shape = post.outcome.theta.shape[:2]
    return {x: values_of(post.likelihood, post.target(x), post.theta).reshape(shape) for x in labels[: 3 * most]}


def level_intervals(post: Posterior, name: str | None, probabilities: Sequence[float]) -> LevelPlot:
    """The means and central intervals of an indexed parameter or a latent, by default the first."""
    indexed = {key: unknown for key, unknown in post.likelihood.transform.parameters.items() if unknown.levels}
    if not indexed:
        raise FitError("The model has no parameter with levels, such as b[group].")
    if name is not None and str(name) not in indexed:
        raise ModelError(f"{name} is no parameter with levels.{suggestion(str(name), indexed)}")
    unknown = indexed[name or next(iter(indexed))]
    order = sorted(zip(unknown.labels, unknown.levels or (), strict=True), key=lambda pair: post.mean[pair[0]])
    ends = [np.array([tuple(post.interval(label, p)) for label, _ in order]).T for p in probabilities]
    means = np.array([post.mean[label] for label, _ in order])
    return LevelPlot(unknown.name, [level for _, level in order], means, [(low, high) for low, high in ends])


def density_curves(post: Posterior, targets: Sequence[str]) -> dict[str, tuple[Series, Series | None]]:
    """For each target, its posterior density, and its prior's if that is proper."""
    likelihood, found = post.likelihood, {}
    count = min(_PRIOR_DRAWS, _MOST_NUMBERS // likelihood.transform.size)
    of_latents = not likelihood.model.latents.keys().isdisjoint(names_in(*map(post.target, targets)))
    if of_latents and likelihood.model.processes:
        count = min(count, len(post.theta))
    try:
        drawn = draw_prior(likelihood, count, np.random.default_rng(post.seed), processes=of_latents)
        before = likelihood.transform.unconstrain(drawn)
    except FitError:
        before = np.full((1, likelihood.transform.size), np.nan)
    for target in targets:
        expr = post.target(target)
        values, prior = (values_of(likelihood, expr, theta) for theta in (post.theta, before))
        if not len(values := values[np.isfinite(values)]):
            raise FitError(f"{target} has no finite values to draw.")
        low, high = np.quantile(values, [0.004, 0.996])
        margin = (high - low or abs(high) or 1.0) / 6
        ends = [low - margin, high + margin]
        if target in likelihood.transform.labels:
            unknown = likelihood.transform.parameters[expr.name]
            ends = np.clip(ends, unknown.low.min(), unknown.high.max()).tolist()
        edges = np.linspace(ends[0], ends[1], _BINS + 1)
        marginal = post.exact.marginal(expr) if post.exact else None
        density = np.diff(marginal.tail(edges, upper=False)) / np.diff(edges) if marginal else _smoothed(values, edges)
        x = (edges[1:] + edges[:-1]) / 2
        found[target] = Series(x, density), None if np.isnan(prior).any() else Series(x, _smoothed(prior, edges))
    return found


def _smoothed(values: Array, edges: Array) -> Array:
    """A kernel estimate, reflected at the ends. Its width follows the densest quarter, so separate modes stay sharp."""
    counts, step = np.histogram(values, edges)[0], edges[1] - edges[0]
    total = np.cumsum(np.append(0, counts))
    reach = np.searchsorted(total, total + total[-1] / 4) - np.arange(len(total))
    quarter = reach[total <= 0.75 * total[-1]].min()
    width = max(1.0, 1.7 * quarter * max(total[-1], 1) ** -0.2)
    return np.asarray(gaussian_filter1d(counts / (len(values) * step), width, mode="reflect"))


def bands_along(
    post: Posterior, x: str | None, span: tuple[float, float] | None, level: float, response: str | None
) -> CurvePlot:
    """A curve along one column, with the other covariates at typical values; or else the rows by their means."""
    check_level(level)
    model = post.likelihood.model
    which = choose_response(model, response)
    rows = model.observations[which].own(post.likelihood.rows)
    factor = model.observations[which].marginal
    if factor.distribution.event is Event.LABEL:
        raise FitError("A categorical response has no bands. Use the plot levels.")
    used = [
        *column_names(covariates([factor])),
        *(key for name in model.processes for key in point_columns(model, name)),
    ]
    used = list(dict.fromkeys(used))
    numeric = [name for name in used if name in model.numeric_columns]
    if x is not None and x not in numeric:
        raise ModelError(f"{factor.label} depends on no numeric column {x}.{suggestion(str(x), numeric)}")
    of_processes = {codes_of(header) for name in model.processes for header in model.index_columns[name]}
    used = [name for name in used if name not in of_processes]
    x = numeric[0] if x is None and len(used) == len(numeric) == 1 and model.series is None else x
    y = np.where(on_rows(factor.seen, rows) + factor.is_rounded > 0, on_rows(factor.response, rows), np.nan)
    if x is None:
        if span is not None:
            raise ModelError("span needs one column to run along. Name it with x.")
        shown = np.unique(np.linspace(0, rows.size - 1, _MOST_ROWS).astype(np.intp))
        if needs_all_rows(factor.expressions):
            found = {name: values[shown] for name, values in predict_rows(post, which, rows, level).items()}
        else:
            found = predict_rows(post, which, rows.take(shown), level)
        order, places = np.argsort(found["mean"], kind="stable"), np.arange(1.0, len(shown) + 1)
        title = "rows, in the order of their means" if used else "rows"
        curve = Series.of_predictions(places, {name: values[order] for name, values in found.items()})
        return CurvePlot(title, factor.label, curve, Series(places, y[shown][order]))
    try:
        low, high = (rows.columns[x].min(), rows.columns[x].max()) if span is None else map(float, span)
    except (TypeError, ValueError):
        raise ModelError(f"span is two numbers, such as (0, 10), not {span!r}.") from None
    scale = entering_scale(covariates([factor]), x, np.array([min(low, high, rows.columns[x].min())]))
    grid, typical, fresh = scale.grid(low, high, _GRID), _typical(post), _new_groups(post)
    along = Rows(_GRID, {name: np.full(_GRID, float(value)) for name, value in (typical | fresh).items()} | {x: grid})
    for name in of_processes:  # each point has a level of its own
        along.columns[name][:] += np.arange(_GRID)
    notes = ["a new group"] if any(name in fresh for name in used) else []
    if any(name != x and name not in fresh for name in used):
        notes.append("the rest at typical values")
    title = f"{x} ({'; '.join(notes)})" if notes else x
    try:
        curve = Series.of_predictions(grid, predict_rows(post, which, along, level))
    except UnplacedRowsError:  # a convolution has no values between its rows
        order, title = np.argsort(rows.columns[x], kind="stable"), f"{x} (the fitted rows)"
        found = predict_rows(post, which, rows, level)
        curve = Series.of_predictions(rows.columns[x][order], {name: values[order] for name, values in found.items()})
    return CurvePlot(title, factor.label, curve, Series(rows.columns[x], y), scale=scale)


def _typical(post: Posterior) -> dict[str, float]:
    """Each column's median, or its commonest label."""
    rows, labelled = post.likelihood.rows, set(map(codes_of, post.dataset.levels))
    return {
        name: np.bincount(values.astype(np.intp), rows.frequencies).argmax().item()
        if name in labelled
        else np.sort(values)[rows.size // 2]
        for name, values in rows.columns.items()
    }


def _new_groups(post: Posterior) -> dict[str, float]:
    """A level that was not fitted, for each column that indexes only latents. Those of one latent all differ."""
    model, levels = post.likelihood.model, post.dataset.levels
    indexed = model.index_columns
    taken = {header for name in model.parameters for header in indexed.get(name, ())}
    return {
        codes_of(header): len(levels[header]) + k
        for name in model.latents
        for k, header in enumerate(indexed[name])
        if header not in taken
    }
