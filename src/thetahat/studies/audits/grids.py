"""The points at which estimated curves are compared with the true one, and their weights in the integral."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from thetahat.engine.graph import COLUMN, Expr, column, column_names
from thetahat.engine.ops import exp
from thetahat.engine.rows import Rows
from thetahat.errors import DataError, ModelError
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.studies.audits.functions import by_header
from thetahat.studies.audits.simulation import Simulation
from thetahat.tables import read
from thetahat.tables.data import header_of

MAX_POINTS = 100_000
#: The default grid of a density: quantiles out to this normal score, and even steps well past the bulk.
_REACH = 4.5
_QUANTILES = _STEPS = 300


@dataclass(frozen=True, eq=False)
class Grid:
    """`columns` are as a model reads them, and `named` as a function does."""

    density: bool
    response: str
    columns: Mapping[str, Array]
    named: Mapping[str, Any]
    weights: Array
    #: For a plot: the names of the axes, and the positions along the first.
    labels: tuple[str, str]
    axis: Array
    truth: Array
    #: The mean variance of a new observation about the true curve. NaN for a density.
    noise: float = math.nan

    @property
    def size(self) -> int:
        """The number of points."""
        return len(self.weights)


def _response_factor(likelihood: LogLikelihood) -> Factor:
    factors = [factor for factor in likelihood.observations if factor.by_row]
    if len(factors) != 1 or not likelihood.factorises or factors[0].response.op is not COLUMN:
        raise ModelError("curve needs a model with one response, which is a plain column, and no latents.")
    return factors[0]


def _on_grid(likelihood: LogLikelihood, expr: Expr, theta: Array, grid: Grid) -> Array:
    if missing := [header_of(name) for name in column_names([expr]) if name not in grid.columns]:
        raise ModelError(f"The curve depends on {missing[0]}, which the grid lacks.")
    with np.errstate(all="ignore"):
        return np.asarray(likelihood.evaluate([expr], theta, Rows(grid.size, grid.columns))[0])


def curve_of(likelihood: LogLikelihood, theta: Array, grid: Grid) -> Array:
    """A model's density or mean on the grid, for each row of `theta`."""
    distribution = _response_factor(likelihood).distribution
    curve = exp(distribution.logpdf(column(grid.response))) if grid.density else distribution.mean()
    return _on_grid(likelihood, curve, theta, grid)


def make_grid(simulation: Simulation, curve: str, points: object) -> Grid:
    """The grid, with the true curve on it."""
    likelihood, theta = simulation.source.likelihood, simulation.source.theta[None]
    factor = _response_factor(likelihood)
    grid = (
        _for_density(likelihood, theta, factor, points) if curve == "density" else _for_mean(simulation, factor, points)
    )
    if grid.size > MAX_POINTS:
        raise ModelError(f"The grid has {grid.size:,} points, and the limit is {MAX_POINTS:,}. Give a smaller grid.")
    truth = curve_of(likelihood, theta, grid)[0]
    if not np.isfinite(truth).all():
        raise ModelError(f"The true {curve} is not finite at every point of the grid. Give a grid on which it is.")
    if grid.density:
        return replace(grid, truth=truth)
    noise = _on_grid(likelihood, factor.distribution.variance(), theta, grid)[0] @ grid.weights
    return replace(grid, truth=truth, noise=float(noise))


def _for_density(likelihood: LogLikelihood, theta: Array, factor: Factor, points: object) -> Grid:
    distribution = factor.distribution
    name = factor.response.name
    if any(argument.expr.by_row for argument in distribution.arguments()) or header_of(name) != name:
        raise ModelError('curve="density" needs a numeric response without covariates. With some, use curve="mean".')
    if points is None:
        levels = Rows(_QUANTILES, {"#u": special.ndtr(np.linspace(-_REACH, _REACH, _QUANTILES))})
        values = likelihood.evaluate([distribution.quantile(column("#u"))], theta, levels)[0, 0]
        low, high = values[_QUANTILES // 4], values[-_QUANTILES // 4]
        if distribution.discrete:
            values = values[0] + np.arange(min(np.ptp(values) + (high - low) + 3, MAX_POINTS + 1))
        else:
            # A smoother spills over the ends of the support, where the density jumps, so step closely across them.
            beyond = np.geomspace(1e-6, 1e-2, 5) * (high - low)
            steps = np.linspace(2 * low - high, 2 * high - low, _STEPS)
            values = np.unique(np.concatenate([values, steps, values[0] - beyond, values[-1] + beyond]))
    else:
        table = read(points)
        values = np.array(table.numbers(table.names[0] if len(table.names) == 1 else name))
        if len(values) < 2 or not (np.isfinite(values).all() and (np.diff(values) > 0).all()):
            raise DataError("The grid of a density is two or more finite values, in rising order.")
    gaps = np.diff(values, prepend=values[0], append=values[-1])
    weights = np.ones(len(values)) if distribution.discrete else (gaps[1:] + gaps[:-1]) / 2
    return Grid(True, name, {name: values}, {name: values}, weights, (name, f"density of {name}"), values, values)


def _for_mean(simulation: Simulation, factor: Factor, points: object) -> Grid:
    sources = (
        [simulation.model, simulation.source]
        if points is None
        else [x.on(points) for x in (simulation.model, simulation.source)]
    )
    rows, levels = sources[-1].likelihood.rows, simulation.levels
    recorded = set(column_names(factor.parts))
    columns = {
        name: values
        for found in sources
        for name, values in found.likelihood.rows.columns.items()
        if name not in recorded and not name.startswith("#")
    }
    if not (named := by_header(columns, levels)):
        raise ModelError('curve="mean" needs a model with covariates, and data that holds them.')
    weights = rows.frequencies
    (first, values), *others = named.items()
    one_number = not others and values.dtype.kind == "f"
    labels = first if one_number else "row", f"mean of {factor.response.name}"
    axis = values if one_number else np.arange(1.0, rows.size + 1)
    return Grid(False, factor.response.name, columns, named, weights / weights.sum(), labels, axis, axis)
