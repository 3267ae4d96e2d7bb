"""The numbers behind a posterior's plots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from thetahat.bayes.prediction import predict_rows
from thetahat.bayes.priors import draw_prior
from thetahat.bayes.summaries import values_of
from thetahat.engine.graph import column_names
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, ModelError, suggestion
from thetahat.families.vector import Categorical
from thetahat.language.new_rows import choose_response, covariates
from thetahat.numerics.arrays import Array
from thetahat.options import check_level
from thetahat.tables.data import codes_of

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

_BINS, _GRID, _MOST_ROWS = 400, 120, 300
_PRIOR_DRAWS, _MOST_NUMBERS = 200_000, 4_000_000


def density_curves(post: Posterior, targets: Sequence[str]) -> dict[str, tuple[Array, Array, Array | None]]:
    """For each target: points across its posterior, its density there, and its prior's if that is proper."""
    likelihood, found = post.likelihood, {}
    count = min(_PRIOR_DRAWS, _MOST_NUMBERS // likelihood.transform.size)
    try:
        before = likelihood.transform.unconstrain(draw_prior(likelihood, count, np.random.default_rng(post.seed)))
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
        found[target] = (
            (edges[1:] + edges[:-1]) / 2,
            density,
            None if np.isnan(prior).any() else _smoothed(prior, edges),
        )
    return found


def _smoothed(values: Array, edges: Array) -> Array:
    """A kernel estimate, reflected at the ends. Its width follows the densest quarter, so separate peaks stay sharp."""
    counts, step = np.histogram(values, edges)[0], edges[1] - edges[0]
    total = np.cumsum(np.append(0, counts))
    reach = np.searchsorted(total, total + total[-1] / 4) - np.arange(len(total))
    quarter = reach[total <= 0.75 * total[-1]].min()
    width = max(1.0, 1.7 * quarter * max(total[-1], 1) ** -0.2)
    return np.asarray(gaussian_filter1d(counts / (len(values) * step), width, mode="reflect"))


class Bands(NamedTuple):
    """Predictions at the points `x`, and the values that were seen exactly."""

    x: Array
    columns: dict[str, Array]
    seen_x: Array
    seen_y: Array
    x_label: str
    y_label: str


def bands_along(
    post: Posterior, x: str | None, span: tuple[float, float] | None, level: float, response: str | None
) -> Bands:
    """A curve along one column, with the other covariates at typical values; or else the rows by their means."""
    check_level(level)
    model, rows = post.likelihood.model, post.likelihood.rows
    line = model.observations[which := choose_response(model, response)]
    if isinstance(line.distribution, Categorical):
        raise FitError("A categorical response has no bands. Use the plot levels.")
    used = column_names(covariates([line]))
    numeric = [name for name in used if name in model.binding.numeric]
    if x is not None and x not in numeric:
        raise ModelError(f"{line.label} depends on no numeric column {x}.{suggestion(str(x), numeric)}")
    x = numeric[0] if x is None and len(used) == len(numeric) == 1 else x
    y = np.where(on_rows(line.seen, rows) + (line.kind == "rounded") > 0, on_rows(line.response, rows), np.nan)
    if x is None:
        if span is not None:
            raise ModelError("span needs one column to run along. Name it with x.")
        shown = np.unique(np.linspace(0, rows.size - 1, _MOST_ROWS).astype(np.intp))
        found = predict_rows(post, which, rows.take(shown), level)
        order, places = np.argsort(found["mean"], kind="stable"), np.arange(1.0, len(shown) + 1)
        title = "rows, in the order of their means" if used else "rows"
        return Bands(places, {name: v[order] for name, v in found.items()}, places, y[shown][order], title, line.label)
    try:
        low, high = (rows.columns[x].min(), rows.columns[x].max()) if span is None else map(float, span)
    except (TypeError, ValueError):
        raise ModelError(f"span is two numbers, such as (0, 10), not {span!r}.") from None
    grid, typical, fresh = np.linspace(low, high, _GRID), _typical(post), _new_groups(post)
    along = Rows(_GRID, {name: np.full(_GRID, float(value)) for name, value in (typical | fresh).items()} | {x: grid})
    notes = ["a new group"] * any(name in fresh for name in used)
    notes += ["the rest at typical values"] * any(name != x and name not in fresh for name in used)
    title = f"{x} ({'; '.join(notes)})" if notes else x
    return Bands(grid, predict_rows(post, which, along, level), rows.columns[x], y, title, line.label)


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
    indexed = model.binding.indexed
    taken = {header for name in model.parameters for header in indexed.get(name, ())}
    return {
        codes_of(header): len(levels[header]) + k
        for name in model.latents
        for k, header in enumerate(indexed[name])
        if header not in taken
    }
