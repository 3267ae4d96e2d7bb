"""`Fit.invert`: the value of a covariate at which the response is a given one.

The interval holds the values whose band covers the response. For a straight line that is Fieller's (1954).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from thetahat.engine.graph import column_names
from thetahat.engine.opaque import isolating_failed_rows
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, ModelError, listing, suggestion
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.traits import Event
from thetahat.findings import Finding, warn_of
from thetahat.inference.intervals import Interval
from thetahat.language.competing import response_factor
from thetahat.language.new_rows import choose_response, covariates, new_rows
from thetahat.language.steps import uses_order
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.roots import bisect
from thetahat.options import check_level
from thetahat.predict.from_fit import FitPredictor
from thetahat.tables.data import Data
from thetahat.work import run_each

#: A mean that is this many times larger or smaller than at the data has a band that is lost in rounding.
_EXTREME_RATIO = 1e100
#: A band that still covers the response this many ranges of the data away is taken to cover it for ever.
_ENDLESS_RANGES = 1e8
#: Most intervals end within this many ranges of the data. Farther out, a band can be slow to find.
_NEAR_RANGES = 2


@np.errstate(all="ignore")  # the grid goes far beyond the data, where anything may overflow
@isolating_failed_rows()
def invert(
    optimum: Optimum, fitted: Data, name: str, given: object, level: float, observed: bool, seed: int
) -> Interval:
    """The Interval that `Fit.invert` returns."""
    check_level(level)
    which, header, wanted, one = _read(optimum, fitted, name, given, observed)
    predictor = FitPredictor(optimum, fitted, seed)
    label = optimum.likelihood.observations[which].label

    def rows_at(x: Array) -> Rows:
        return Rows(len(x), {key: np.repeat(value, len(x)) for key, value in one.rows.columns.items()} | {header: x})

    def means_at(x: Array) -> Array:
        return predictor.predictive(rows_at(x)).mean(which)

    def covers(x: Array) -> Mask:
        bands = predictor.response_bands(which, rows_at(x), level)
        if observed:
            return bands.covers_observation(wanted, seed)
        low, high = bands.for_mean()
        return (low <= wanted) & (wanted <= high)

    data = optimum.likelihood.rows.columns[header]
    grid, roots = _roots(lambda x: means_at(x) - wanted, data)
    means = means_at(grid)
    if not len(roots):
        means = means[np.isfinite(means)]
        span = f" It goes from {means.min():.5g} to {means.max():.5g}." if len(means) else ""
        raise FitError(f"The fitted mean of {label} is not {wanted:g} at any {header}.{span}")
    distances = np.maximum(np.maximum(data.min() - roots, roots - data.max()), 0)
    root = float(roots[distances.argmin()])
    target = f"{header} at {label} = {wanted:g}"
    findings = [finding for finding in optimum.findings if finding.grave]
    others = roots[(distances == 0) & (roots != root)]
    if len(others):
        message = f"The mean is also {wanted:g} at {header} = {listing(f'{x:.5g}' for x in others)}. This is the first."
        findings.append(Finding("multimodal", (target,), message))
    if optimum.has(Status.NOT_CONVERGED) or optimum.degenerate:
        low = high = math.nan
    else:
        extreme = _is_extreme(grid, means, data)
        paths = [np.flatnonzero(side * grid > side * root)[::side] for side in (-1, 1)]
        low, high = run_each(lambda path: _end(covers, root, grid[path], extreme[path], data), paths, None, "Inverting")
    warn_of(findings)
    detail = "of the band for an observation" if observed else "of the band for the mean"
    return Interval(target, root, low, high, level, "inversion", tuple(findings), detail, frame=fitted.table.kind)


def _read(optimum: Optimum, fitted: Data, name: str, given: object, observed: bool) -> tuple[int, str, float, Data]:
    """The response's position, the column to solve for, the response's value, and a row of the covariates."""
    model = optimum.likelihood.model
    columns = model.columns
    if not isinstance(given, Mapping):
        raise ModelError(f"given maps the response and any other covariates to values, not a {type(given).__name__}.")
    if uses_order(model):
        raise ModelError("invert is for rows that stand alone. In a series a row's mean depends on the rows before it.")
    values = {columns.get(key, key): value for key, value in given.items()}
    header = columns.get(name, name) if isinstance(name, str) else repr(name)
    labels = [factor.label for factor in model.observations if factor.by_row]
    responses = [response_factor(model.observations, at) for at in range(len(model.observations))]
    factors = [each for each in responses if each.label in values and header in column_names(covariates([each]))]
    usable = [column for column in column_names(covariates(model.observations)) if column in model.numeric_columns]
    if header not in usable:
        raise ModelError(f"The model has no numeric covariate {name}.{suggestion(str(name), usable)}")
    if not factors or header in values:
        raise ModelError(f"given holds a value of the response, and none of {header}, as in {{{labels[0]!r}: 1.0}}.")
    factor = factors[0]
    if factor.distribution.event is Event.LABEL or header not in column_names([factor.distribution.mean()]):
        raise ModelError(f"{factor.label} has no mean that depends on {header}, so there is nothing to invert.")
    wanted = values.pop(factor.label)
    if not isinstance(wanted, int | float | np.number) or not math.isfinite(wanted):
        raise ModelError(f"given sets {factor.label} to {wanted!r:.40}, which is not one finite number.")
    if unused := [str(key) for key in values if key not in columns.values()]:
        raise ModelError(f"The model uses no column {unused[0]}.{suggestion(unused[0], columns.values())}")
    needed = covariates([factor, *model.latent_laws.values()])
    if not observed and optimum.likelihood.factorises:  # the mean's band ignores a column that only sets the noise
        idle = set(column_names(needed)).intersection(usable) - set(column_names([factor.distribution.mean()]))
        values = {key: float(optimum.likelihood.rows.columns[key][0]) for key in idle} | values
    new = new_rows(model, fitted, values | {header: 0.0}, needed)
    if new.rows.size != 1:
        raise ModelError("given holds one value for each name, and no empty one.")
    return choose_response(model, factor.label), header, float(wanted), new


def _grid(data: Array) -> Array:
    """Points among the data, far out on both sides, and close to 0 if the data are not negative."""
    low, high = float(data.min()), float(data.max())
    outward = (high - low or abs(high) or 1.0) * np.geomspace(1e-2, 1e9, 45)
    smallest = np.abs(data[data != 0]).min(initial=high - low or 1.0)
    near_zero = np.append(smallest * np.geomspace(1e-9, 1, 19), 0) if low >= 0 else np.empty(0)
    within = [*np.linspace(low, high, 65), *np.quantile(data, np.linspace(0, 1, 33))]
    return np.unique(np.concatenate([low - outward, near_zero, within, high + outward]))


def _roots(gap: Callable[[Array], Array], data: Array) -> tuple[Array, Array]:
    """A grid over the stretch around the data on which `gap` is continuous, and the zeros there."""
    grid = _grid(data)
    values = gap(grid)
    signs = np.sign(values)
    breaks = list(grid[~np.isfinite(values)])
    roots = [grid[at] for at in np.flatnonzero(signs[1:-1] == 0) + 1 if signs[at - 1] * signs[at + 1] < 0]

    def has_sign(sign: float, x: Array) -> Mask:
        return np.asarray(np.sign(gap(x)) == sign)

    for at in np.flatnonzero(signs[:-1] * signs[1:] < 0):
        ends = _narrow(partial(has_sign, signs[at]), grid[at], grid[at + 1])
        left, right = gap(ends)
        if abs(left - right) <= 2 * abs(values[at] - values[at + 1]):
            roots.append(ends[0] + (ends[1] - ends[0]) * left / (left - right))
        else:  # the jump has grown as the bracket shrank, so this is a pole
            breaks.append(ends[0])
    first = max((x for x in breaks if x < data.min()), default=-math.inf)
    last = min((x for x in breaks if x > data.max()), default=math.inf)
    found = np.sort(roots)
    return grid[(first < grid) & (grid < last)], found[(first < found) & (found < last)]


def _narrow(holds: Callable[[Array], Mask], inside: float, outside: float) -> Array:
    """A bracket 32⁷ times narrower, about the first point from `inside` at which the condition fails."""
    return np.array(bisect(holds, inside, outside, 7, sections=32))


def _is_extreme(grid: Array, means: Array, data: Array) -> Mask:
    """Where, far from the data, the mean has grown or died away so much that its band would be lost in rounding."""
    size = np.abs(means)
    usual = size[(data.min() <= grid) & (grid <= data.max())].max(initial=0.0)
    far = np.abs(grid) > np.abs(data).max()
    return np.asarray(far & ((size > _EXTREME_RATIO * usual) | (size < usual / _EXTREME_RATIO)))


def _end(covers: Callable[[Array], Mask], root: float, path: Array, extreme: Mask, data: Array) -> float:
    """Where the band stops covering the response along a path from the root. The path may end where the mean does."""
    if not len(path):
        return root
    is_near = np.abs(path - root) <= _NEAR_RANGES * np.ptp(data)
    covered = np.zeros(len(path), dtype=bool)
    for part in (is_near, ~is_near):
        if part.any():
            covered[part] = covers(path[part])
            if not covered[part].all():
                break
    infinity = math.copysign(math.inf, path[-1] - root)
    first_extreme = int(np.argmax(extreme))
    if first_extreme > 0 and covered[:first_extreme].all():
        return infinity
    if covered.all():
        return infinity if abs(path[-1] - data.mean()) > _ENDLESS_RANGES * np.ptp(data) else float(path[-1])
    at = int(np.argmin(covered))
    return float(_narrow(covers, path[at - 1] if at else root, path[at]).mean())
