"""The curves that the plots of the multivariate estimators draw, and what all the estimators' plots share."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from thetahat.errors import ModelError
from thetahat.learn.bandwidth import ValueCounts
from thetahat.learn.base import ColumnChoice, Estimator, Floats, Indices
from thetahat.learn.covariance import Ellipsoid
from thetahat.predict.views.plot_data import Histogram

LEVELS = (0.5, 0.95)
_USUAL_COLUMNS, _MOST_COLUMNS, _MOST_ROWS = 5, 10, 4000


@dataclass(frozen=True)
class Pairs:
    """A mixture seen one column, and one pair of columns, at a time."""

    title: str
    names: tuple[str, ...]
    weights: Floats
    grids: list[Floats]  # by column
    densities: list[Floats]  # by column: (components, grid), each times its weight
    histograms: list[Histogram]  # by column; empty without rows
    ellipses: dict[tuple[int, int], Floats]  # by pair: (components, levels, points, 2)
    rows: Floats
    labels: Indices
    levels: tuple[float, ...] = LEVELS


@dataclass(frozen=True)
class Loadings:
    """A factor model, free of the columns' units."""

    names: tuple[str, ...]
    correlations: Floats  # (factors, columns)
    noise_shares: Floats
    bic_by_size: dict[int, float]
    scores: Floats | None


def pairs(
    estimator: Estimator,
    columns: ColumnChoice | None,
    weights: Floats,
    means: Floats,
    scales: Floats,
    df: float = math.inf,
    rows: Floats | None = None,
    labels: Indices | None = None,
) -> Pairs:
    """The marginals of normal or t components, in the given columns or the first few."""
    names, shown = estimator._names(), shown_columns(estimator, columns, _USUAL_COLUMNS, _MOST_COLUMNS)
    means, scales = means[:, shown], scales[:, shown][:, :, shown]
    rows = np.empty((0, len(shown))) if rows is None else rows[:, shown]
    labels = np.zeros(len(rows), dtype=np.intp) if labels is None else labels
    radii = np.sqrt(stats.chi2.ppf(LEVELS, 2) if math.isinf(df) else 2 * stats.f.ppf(LEVELS, 2, df))
    sds = np.sqrt(np.diagonal(scales, axis1=1, axis2=2))

    grids, densities, histograms = [], [], []
    for mean, sd, values in zip(means.T, sds.T, rows.T, strict=True):
        values = values[~np.isnan(values)]
        near = (mean + sd * np.linspace(-1.3, 1.3, 201)[:, None] * radii[-1]).ravel()  # resolves narrow components
        ends = np.concatenate([near, values])
        grids.append(np.union1d(near, np.linspace(ends.min(), ends.max(), 200)))
        densities.append(weights[:, None] * stats.t.pdf(grids[-1], df, mean[:, None], sd[:, None]))
        if len(rows):
            covered = values if values.size and np.ptp(values) > 0 else ends
            histograms.append(even_histogram(ValueCounts.of(values), covered.min(), covered.max()))

    angles = np.linspace(0, 2 * np.pi, 121)
    circles = radii[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    ellipses = {}
    for y, x in zip(*np.tril_indices(len(shown), -1), strict=True):
        roots = np.array([Ellipsoid.of(scale[np.ix_([x, y], [x, y])]).root for scale in scales])
        ellipses[int(x), int(y)] = means[:, None, None, [x, y]] + circles @ roots[:, None]

    some = shown_rows(len(rows))
    title = type(estimator).__name__ + (f", {len(shown)} of {len(names)} columns" if len(shown) < len(names) else "")
    named = tuple(names[column] for column in shown)
    return Pairs(title, named, weights, grids, densities, histograms, ellipses, rows[some], labels[some])


def shown_columns(estimator: Estimator, columns: ColumnChoice | None, usual: int, most: int) -> list[int]:
    """The positions of the given columns, or of the first few."""
    shown = list(range(estimator.n_features_in_))[:usual] if columns is None else estimator._positions(columns)
    if len(shown) > most:
        raise ModelError(f"A plot holds up to {most} columns, but {len(shown)} were named. Choose fewer.")
    return shown


def shown_rows(size: int) -> Indices:
    """As many rows as a plot has room for, at random."""
    return np.random.default_rng(0).permutation(size)[:_MOST_ROWS]


def even_histogram(tally: ValueCounts, low: float, high: float) -> Histogram:
    """Each bin holds the same number of recording steps, or rounding would show as ripples."""
    if not tally.n:
        return Histogram(np.zeros(1), np.empty(0))
    width = (high - low) / int(np.clip(2 * tally.n**0.4, 8, 60))
    if tally.step > width / 20:
        width = tally.step * np.ceil(width / tally.step)
        low = tally.median - tally.step / 2 - width * np.ceil((tally.median - tally.step / 2 - low) / width)
    edges = low + width * np.arange(np.ceil((high - low) / width - 1e-9) + 1)
    return Histogram.of(tally.values, edges, tally.counts)
