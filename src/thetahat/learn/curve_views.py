"""The curves that the plots of KDE, Smoother and NaiveBayes draw."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.findings import Finding
from thetahat.learn.bandwidth import ValueCounts
from thetahat.learn.base import ColumnChoice, Floats
from thetahat.learn.views import even_histogram, shown_columns, shown_rows
from thetahat.predict.views.plot_data import CurvePlot, Series

if TYPE_CHECKING:
    from thetahat.learn.kde import KDE
    from thetahat.learn.smoother import Smoother

SHARES = (0.95, 0.8, 0.5)  # of the mass inside each contour
_USUAL_COLUMNS, _MOST_COLUMNS = 4, 9


@dataclass(frozen=True)
class Surface:
    """The density of two columns, the heights of its contours, and some rows."""

    grids: tuple[Floats, Floats]
    density: Floats
    heights: Floats
    rows: Floats


@dataclass(frozen=True)
class Curves:
    """A figure's worth of curves, and of surfaces by their pair of columns."""

    curves: list[CurvePlot]
    surfaces: dict[tuple[int, int], Surface]
    level: float
    findings: tuple[Finding, ...]
    shares: tuple[float, ...] = SHARES


def bulk(kde: KDE, points: int) -> Floats:
    """An even grid over one column's mass. It reaches a near bound, and leaves out a long tail."""
    estimate, width = kde._estimate, float(kde.bandwidth_)
    values = estimate.sample.rows[:, 0]
    first, lower, upper, last = kde.quantile([0.005, 0.1, 0.9, 0.995])
    low = max(values[0] - 3 * width, first - 0.3 * (last - first), lower - 3 * (upper - lower))
    high = min(values[-1] + 3 * width, last + 0.3 * (last - first), upper + 3 * (upper - lower))
    return np.linspace(max(low, estimate.low[0]), min(high, estimate.high[0]), points)


def densities(kde: KDE, columns: ColumnChoice | None, level: float) -> Curves:
    """The marginals of the given columns, or of the first few, alone and in pairs."""
    shown = shown_columns(kde, columns, _USUAL_COLUMNS, _MOST_COLUMNS)
    curves, surfaces = [], {}
    for j in shown:
        one = kde if kde.n_features_in_ == 1 else kde.marginal(j)
        grid, sample = bulk(one, 400), one._estimate.sample
        left = 1 - float(np.diff(one.cdf(grid[[0, -1]]))[0])
        note = f"bandwidth {one.bandwidth_:.3g}" + (f", {left:.1%} lies off the plot" if left > 0.005 else "")
        bars = even_histogram(ValueCounts(sample.rows[:, 0], sample.weights), grid[0], grid[-1])
        curve = Series(grid, one.pdf(grid), one.band(grid, level))
        curves.append(CurvePlot(kde._names()[j], "density", curve, histogram=bars, note=note))
    for x, y in itertools.combinations(range(len(shown)), 2):
        pair = kde.marginal([shown[x], shown[y]])._estimate
        across, up = (np.linspace(curves[at].curve.x[0], curves[at].curve.x[-1], 80) for at in (x, y))
        density = np.exp(pair.log_density(np.dstack(np.meshgrid(across, up)).reshape(-1, 2))).reshape(80, 80)
        heights = np.exp(np.quantile(pair.log_density(pair.draw(2000, np.random.default_rng(0))), 1 - np.array(SHARES)))
        surfaces[x, y] = Surface((across, up), density, heights, pair.sample.rows[shown_rows(len(pair.sample.rows))])
    return Curves(curves, surfaces, level, kde.findings)


def curves(smoother: Smoother, columns: ColumnChoice | None, level: float) -> Curves:
    """Each column's curve with the others at their medians, and the residuals set around it."""
    sample, found = smoother._training, []
    rows = sample.rows[shown_rows(len(sample.rows))]
    middle = np.array([ValueCounts.of(column, sample.weights).median for column in sample.rows.T[:-1]])
    residuals = rows[:, -1] - smoother._mean(rows[:, :-1])
    for j in shown_columns(smoother, columns, _MOST_COLUMNS, _MOST_COLUMNS):
        grid, own = np.linspace(sample.rows[:, j].min(), sample.rows[:, j].max(), 300), np.arange(len(middle)) == j
        along = np.where(own, grid[:, None], middle)
        moved = smoother._mean(np.where(own, rows[:, [j]], middle)) + residuals
        note = f"{smoother.edf_by_column_[j] + (len(middle) == 1):.1f} degrees of freedom"
        curve = Series(grid, smoother._mean(along), smoother._band(along, level, False, False))
        found.append(CurvePlot(sample.names[j], "y", curve, Series(rows[:, j], moved), note=note))
    return Curves(found, {}, level, smoother.findings)


def largest_parts(parts: dict[str, Floats], most: int = 15) -> tuple[list[str], Floats]:
    """The names and the first rows of the log-odds' parts, largest first. Past `most`, the last sums the rest."""
    names = sorted(parts, key=lambda name: -float(np.abs(parts[name]).mean()))
    odds = np.array([parts[name][:1000] for name in names])
    if len(names) <= most:
        return names, odds
    with np.errstate(invalid="ignore"):
        rest = odds[most - 1 :].sum(axis=0)
    return [*names[: most - 1], f"({len(names) - most + 1} others)"], np.vstack([odds[: most - 1], rest])
