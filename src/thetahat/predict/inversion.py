"""`Fit.invert`: the value of a covariate at which the response is a given one.

The interval holds the values whose band covers the response. For a straight line that is Fieller's (1954).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from thetahat.engine.graph import column_names
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, ModelError, listing, suggestion
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.vector import Categorical
from thetahat.findings import Finding, warn_of
from thetahat.inference.intervals import Interval
from thetahat.language.new_rows import choose_response, covariates, new_rows
from thetahat.numerics.arrays import Array, Mask
from thetahat.options import check_level
from thetahat.predict.factor_bands import FactorBands
from thetahat.tables.data import Data

_POINTS, _ROUNDS = 33, 7  # each round narrows a bracket 32 times
_VAST = 1e100


def invert(
    optimum: Optimum, fitted: Data, name: str, given: object, level: float, observed: bool, seed: int
) -> Interval:
    """The Interval that `Fit.invert` returns."""
    check_level(level)
    which, header, wanted, one = _read(optimum, fitted, name, given, observed)
    likelihood, law = optimum.likelihood, optimum.likelihood.observations[which]

    def rows_at(x: Array) -> Rows:
        return Rows(len(x), {key: np.repeat(value, len(x)) for key, value in one.rows.columns.items()} | {header: x})

    def with_latents(x: Array) -> dict[str, Array]:
        from thetahat.predict.predictive_bands import predict_latent

        return predict_latent(optimum, fitted, replace(one, rows=rows_at(x)), which, level, seed)

    def means_at(x: Array) -> Array:
        if not likelihood.factorises:
            return with_latents(x)["mean"]
        return np.asarray(likelihood.evaluate([law.distribution.mean()], optimum.theta[None], rows_at(x))[0, 0])

    def gap(x: Array) -> Array:
        return means_at(x) - wanted

    def covers(x: Array) -> Array:
        if not likelihood.factorises:
            found = with_latents(x)
            low, high = (found[key if observed else f"mean_{key}"] for key in ("low", "high"))
        else:
            bands = FactorBands(optimum, which, rows_at(x), level)
            low, high = bands.for_observation(seed) if observed else bands.for_mean()
        return np.asarray((low <= wanted) & (wanted <= high))

    data = fitted.rows.columns[header]
    grid, roots = _roots(gap, data)
    target = f"{header} at {law.label} = {wanted:g}"
    if not len(roots):
        means = means_at(grid)
        means = means[np.isfinite(means)]
        span = f" It goes from {means.min():.5g} to {means.max():.5g}." if len(means) else ""
        raise FitError(f"The fitted mean of {law.label} is not {wanted:g} at any {header}.{span}")
    outside = np.maximum(np.maximum(data.min() - roots, roots - data.max()), 0)
    root, findings = float(roots[outside.argmin()]), [finding for finding in optimum.findings if finding.grave]
    if len(rivals := roots[(outside == 0) & (roots != root)]):
        message = f"The mean is also {wanted:g} at {header} = {listing(f'{x:.5g}' for x in rivals)}. This is the first."
        findings.append(Finding("multimodal", (target,), message))
    if optimum.has(Status.NOT_CONVERGED) or optimum.degenerate:
        low = high = math.nan
    else:
        vast = _vast(grid, means_at(grid), data)
        paths = (np.flatnonzero(side * grid > side * root)[::side] for side in (-1, 1))
        low, high = (_end(covers, root, grid[path], vast[path], data) for path in paths)
    warn_of(findings)
    detail = "of the band for an observation" if observed else "of the band for the mean"
    return Interval(target, root, low, high, level, "inversion", tuple(findings), detail, frame=fitted.table.kind)


def _read(optimum: Optimum, fitted: Data, name: str, given: object, observed: bool) -> tuple[int, str, float, Data]:
    """The response's position, the column to solve for, the response's value, and a row of the covariates."""
    model = optimum.likelihood.model
    columns = model.binding.columns
    if not isinstance(given, Mapping):
        raise ModelError(f"given maps the response and any other covariates to values, not a {type(given).__name__}.")
    values = {columns.get(key, key): value for key, value in given.items()}
    header = columns.get(name, name) if isinstance(name, str) else repr(name)
    labels = [law.label for law in model.observations if law.by_row]
    lines = [law for law in model.observations if law.label in values and header in column_names(covariates([law]))]
    usable = [column for column in column_names(covariates(model.observations)) if column in model.binding.numeric]
    if header not in usable:
        raise ModelError(f"The model has no numeric covariate {name}.{suggestion(str(name), usable)}")
    if not lines or header in values:
        raise ModelError(f"given holds a value of the response, and none of {header}, as in {{{labels[0]!r}: 1.0}}.")
    law = lines[0]
    if isinstance(law.distribution, Categorical) or header not in column_names([law.distribution.mean()]):
        raise ModelError(f"{law.label} has no mean that depends on {header}, so there is nothing to invert.")
    wanted = values.pop(law.label)
    if not isinstance(wanted, int | float | np.number) or not math.isfinite(wanted):
        raise ModelError(f"given sets {law.label} to {wanted!r:.40}, which is not one finite number.")
    if unused := [str(key) for key in values if key not in columns.values()]:
        raise ModelError(f"The model uses no column {unused[0]}.{suggestion(unused[0], columns.values())}")
    needed = covariates([law, *model.latent_laws.values()])
    if not observed and not model.latents:  # a column that only sets the noise has no bearing on the mean's band
        idle = set(column_names(needed)).intersection(usable) - set(column_names([law.distribution.mean()]))
        values = {key: float(fitted.rows.columns[key][0]) for key in idle} | values
    new = new_rows(model, fitted, values | {header: 0.0}, needed)
    if new.rows.size != 1:
        raise ModelError("given holds one value for each name, and no empty one.")
    return choose_response(model, law.label), header, float(wanted), new


def _roots(gap: Callable[[Array], Array], data: Array) -> tuple[Array, Array]:
    """A grid over the stretch around the data on which `gap` is continuous, and the zeros there."""
    low, high = float(data.min()), float(data.max())
    outward = (high - low or abs(high) or 1.0) * np.geomspace(1e-2, 1e9, 45)
    smallest = np.abs(data[data != 0]).min(initial=high - low or 1.0)
    near_zero = np.append(smallest * np.geomspace(1e-9, 1, 19), 0) if low >= 0 else np.empty(0)
    within = [*np.linspace(low, high, 65), *np.quantile(data, np.linspace(0, 1, 33))]
    grid = np.unique(np.concatenate([low - outward, near_zero, within, high + outward]))
    values = gap(grid)
    breaks, roots = list(grid[~np.isfinite(values)]), []
    signs = np.sign(values)
    roots += [grid[at] for at in np.flatnonzero(signs[1:-1] == 0) + 1 if signs[at - 1] * signs[at + 1] < 0]
    for at in np.flatnonzero(signs[:-1] * signs[1:] < 0):
        ends = _narrow(lambda x, sign=signs[at]: np.sign(gap(x)) == sign, grid[at], grid[at + 1])  # type: ignore[misc]
        left, right = gap(np.array(ends))
        pole = not abs(left - right) <= 2 * abs(values[at] - values[at + 1])
        (breaks if pole else roots).append(ends[0] + (0 if pole else (ends[1] - ends[0]) * left / (left - right)))
    first = max((x for x in breaks if x < low), default=-math.inf)
    last = min((x for x in breaks if x > high), default=math.inf)
    found = np.sort(roots)
    return grid[(first < grid) & (grid < last)], found[(first < found) & (found < last)]


def _narrow(test: Callable[[Array], Array], inside: float, outside: float) -> tuple[float, float]:
    """Close in on the first point from `inside` at which the test fails."""
    for _ in range(_ROUNDS):
        points = np.linspace(inside, outside, _POINTS)
        at = int(np.argmin(np.append(test(points[1:-1]), False)))
        inside, outside = points[at], points[at + 1]
    return float(inside), float(outside)


def _vast(grid: Array, means: Array, data: Array) -> Mask:
    """Where, far from the data, the mean has grown or died away so much that its band would be lost in rounding."""
    usual, size = np.abs(means[(data.min() <= grid) & (grid <= data.max())]).max(initial=0.0), np.abs(means)
    return np.asarray((np.abs(grid) > np.abs(data).max()) & ((size > _VAST * usual) | (size < usual / _VAST)))


def _end(covers: Callable[[Array], Array], root: float, path: Array, vast: Mask, data: Array) -> float:
    """Where the band lets go of the response along a path from the root. The path may end where the mean does."""
    if not len(path):
        return root
    inside, first = covers(path), int(np.argmax(np.append(vast, True)))
    if 0 < first < len(path) and inside[:first].all():
        return math.copysign(math.inf, path[-1] - root)
    if inside.all():
        endless = abs(path[-1] - data.mean()) > 1e8 * np.ptp(data)
        return math.copysign(math.inf, path[-1] - root) if endless else float(path[-1])
    at = int(np.argmin(inside))
    return sum(_narrow(covers, path[at - 1] if at else root, path[at])) / 2
