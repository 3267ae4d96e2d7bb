"""What is drawn of a Gaussian process or a latent series: its curve, its map, or its smoothed states."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine.graph import column_names
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.families.traits import KernelForm
from thetahat.language.model import Model
from thetahat.language.series import SERIES, TIME
from thetahat.numerics.arrays import Array
from thetahat.predict.views.plot_data import Series
from thetahat.tables.data import Data, codes_of
from thetahat.tables.dates import holds_dates

_CURVE_POINTS, _MAP_POINTS = 240, 40
#: The series of one latent that are drawn.
_MOST_SERIES = 8


@dataclass(frozen=True)
class LatentCurves:
    """A latent along a column, with its band. There is one curve for each series that is shown."""

    name: str
    column: str
    curves: list[Series]
    n_curves: int
    are_dates: bool = False


@dataclass(frozen=True)
class LatentMap:
    """A latent's mean and standard deviation (y, x) on a grid, and the fitted points."""

    name: str
    columns: tuple[str, str]
    x: Array
    y: Array
    mean: Array
    sd: Array
    points: Series


def point_columns(model: Model, name: str) -> list[str]:
    """The numeric columns that place the points of a Gaussian process. Any other latent has none."""
    form = model.latent_laws[name].distribution.process_form()
    used = column_names(form.coordinates) if isinstance(form, KernelForm) else []
    return [header for header in used if header in model.numeric_columns]


def process_view(optimum: Optimum, dataset: Data, name: str, level: float) -> LatentCurves | LatentMap | None:
    """None for a latent that is no process, or has more than two axes."""
    likelihood = optimum.likelihood
    model, rows = likelihood.model, likelihood.rows
    headers = point_columns(model, name)
    if name not in model.processes or len(headers) > 2 or not (headers or model.series):
        return None
    if not headers:
        return _states(optimum, dataset, name, level)
    count = _CURVE_POINTS if len(headers) == 1 else _MAP_POINTS
    axes = [np.linspace(np.nanmin(rows.columns[key]), np.nanmax(rows.columns[key]), count) for key in headers]
    grid = {key: values.ravel() for key, values in zip(headers, np.meshgrid(*axes), strict=True)}
    mean, sd = likelihood.predictive(optimum.theta, Rows(count ** len(headers), grid)).latent_by_row(name)
    if len(headers) == 1:
        return LatentCurves(name, headers[0], [_with_band(axes[0], mean, sd, level)], 1)
    points = Series(rows.columns[headers[0]], rows.columns[headers[1]])
    shape = count, count
    return LatentMap(name, (headers[0], headers[1]), axes[0], axes[1], mean.reshape(shape), sd.reshape(shape), points)


def _with_band(x: Array, mean: Array, sd: Array, level: float, name: str = "") -> Series:
    half_width = special.ndtri((1 + level) / 2) * sd
    return Series(x, mean, (mean - half_width, mean + half_width), name=name)


def _states(optimum: Optimum, dataset: Data, name: str, level: float) -> LatentCurves:
    likelihood = optimum.likelihood
    series, columns = likelihood.model.series, likelihood.rows.columns
    assert series is not None
    mean, sd = likelihood.predictive(optimum.theta, likelihood.rows).latent_by_row(name)
    is_shared = likelihood.model.index_columns[name] == (series.order,)
    numbers = np.zeros(len(mean)) if is_shared else columns[SERIES]
    curves = []
    for number in np.unique(numbers)[:_MOST_SERIES]:
        own = np.flatnonzero(numbers == number)
        own = own[np.unique(columns[TIME][own], return_index=True)[1]]
        labels = (dataset.levels[header][int(columns[codes_of(header)][own[0]])] for header in series.by)
        curves.append(_with_band(columns[TIME][own], mean[own], sd[own], level, "" if is_shared else "/".join(labels)))
    are_dates = series.order in dataset.table.names and holds_dates(dataset.table, series.order, columns[TIME])
    return LatentCurves(name, series.order, curves, len(np.unique(numbers)), are_dates)
