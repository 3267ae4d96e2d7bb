"""The types that hold a plot's numbers. All the arrays of one object run along the same points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from thetahat.numerics.arrays import Array
from thetahat.predict.views.scales import AxisScale

#: The lower and the upper limit at each point.
Limits = tuple[Array, Array]


@dataclass(frozen=True)
class Series:
    """Points or a curve, with any bands for y itself and for a new observation."""

    x: Array
    y: Array
    band: Limits | None = None
    prediction_band: Limits | None = None
    name: str = ""

    @classmethod
    def of_predictions(cls, x: Array, columns: Mapping[str, Array]) -> Series:
        """The mean and both bands, from the columns that `predict` gives."""
        return cls(x, columns["mean"], (columns["mean_low"], columns["mean_high"]), (columns["low"], columns["high"]))


@dataclass(frozen=True)
class Histogram:
    """The height of each bin, and the number of observations that lie in none."""

    edges: Array
    heights: Array
    hidden: int = 0

    @classmethod
    def of(cls, values: Array, edges: Array, weights: Array | None = None, total: float | None = None) -> Histogram:
        """A density, on the scale of all the values, or of a larger sample of weight `total`."""
        counts = np.histogram(values, edges, weights=weights)[0]
        if total is None:
            total = len(values) if weights is None else float(weights.sum())
        return cls(edges, counts / total / np.diff(edges), round(total - counts.sum()))


@dataclass(frozen=True)
class CurvePlot:
    """An estimated curve over its data."""

    x_label: str
    y_label: str
    curve: Series
    points: Series | None = None
    histogram: Histogram | None = None
    note: str = ""
    scale: AxisScale = field(default_factory=AxisScale)


@dataclass(frozen=True)
class LevelPlot:
    """The estimates of an indexed quantity in ascending order, with one or more intervals around each."""

    name: str
    levels: Sequence[str]
    estimates: Array
    intervals: Sequence[Limits]


def shared_histograms(samples: dict[str, Array], covering: Sequence[float]) -> dict[str, Histogram]:
    """Histograms of the finite values on common bins, which leave out the far tails."""
    samples = {name: x[np.isfinite(x)] for name, x in samples.items() if np.isfinite(x).any()}
    ends = list(covering)
    for x in samples.values():
        first, lower, upper, last = np.quantile(x, [0.002, 0.25, 0.75, 0.998])
        ends += [max(first, lower - 4 * (upper - lower)), min(last, upper + 4 * (upper - lower))]
    low, high = min(ends), max(ends)
    margin = 0.02 * (high - low) or 0.1 * abs(high) or 1.0
    edges = np.linspace(low - margin, high + margin, 46)
    return {name: Histogram.of(x, edges) for name, x in samples.items()}
