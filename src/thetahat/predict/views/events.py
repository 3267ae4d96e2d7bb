"""A spectrum of events, in counts, beside the fitted one and its components."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import PARAMETER, Expr, column, constant
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.families.base import Distribution
from thetahat.numerics.arrays import Array
from thetahat.predict.views.empirical import sample_histogram
from thetahat.predict.views.plot_data import Series

_LOW, _HIGH = column("#low"), column("#high")
_LOWER, _UPPER = constant(0.25), constant(0.75)
_CURVE_POINTS = 500
#: Unbinned events get at most this many bins, which hold at least this many events on average.
_MOST_BINS, _FEWEST_PER_BIN = 100, 3


@dataclass(frozen=True)
class CountsPlot:
    """All heights are events per `width`. The data's band is Garwood's (1936) interval at one standard deviation."""

    label: str
    width: float
    data: Series
    fit: Series
    components: list[Series]
    #: Each bin's count less its fitted mean, in standard deviations.
    pulls: Series


def counts_plot(optimum: Optimum, which: int) -> CountsPlot | None:
    """None unless the response is of events that all follow one density, and are seen exactly or in finite bins."""
    likelihood = optimum.likelihood
    factor, written = likelihood.observations[which], likelihood.model.observations[which]
    found = factor.distribution.event_bin()
    process = found.process if found else factor.distribution
    total = process.expected_events()
    if total is None or process.discrete or any(argument.expr.by_row for argument in process.arguments()):
        return None
    rows = factor.own(likelihood.rows)
    values = on_rows(factor.response, rows)
    if found:
        low, high, counts = on_rows(found.low, rows), on_rows(found.high, rows), values
    elif factor.is_exact:
        spreads = [part.quantile(_UPPER) - part.quantile(_LOWER) for _, part in process.mixture_components()]
        edges = _edges(values, rows.frequencies, np.nanmin(likelihood.evaluate(spreads, optimum.theta[None])))
        low, high, counts = edges[:-1], edges[1:], np.histogram(values, edges, weights=rows.frequencies)[0]
    else:
        return None
    shown = np.isfinite(high - low)
    low, high, counts = low[shown], high[shown], counts[shown]
    if not len(low):
        return None

    def at(expr: Expr, low: Array, high: Array) -> Array:
        points = Rows(len(low), {_LOW.name: low, _HIGH.name: high})
        return np.asarray(likelihood.evaluate([expr], optimum.theta[None], points)[0, 0])

    width = float(np.median(high - low))
    middle, stretch = (low + high) / 2, width / (high - low)
    grid = np.linspace(low.min(), high.max(), _CURVE_POINTS)
    names = _component_names(written.distribution)
    components = [
        Series(grid, width * at(total * share * ops.exp(part.logpdf(_LOW)), grid, grid), name=name)
        for (share, part), name in zip(process.mixture_components(), names, strict=True)
    ]
    means = at(total * ops.exp(process.log_between(_LOW, _HIGH)), low, high)
    tail = special.ndtr(-1.0)
    band = np.nan_to_num(special.gammaincinv(counts, tail)), special.gammainccinv(counts + 1, tail)
    with np.errstate(invalid="ignore", divide="ignore"):
        pulls = (counts - means) / np.sqrt(means)
    statement = likelihood.model.statement(factor.label)
    return CountsPlot(
        str(statement.children[0]) if found and statement else factor.label,
        width,
        Series(middle, counts * stretch, (band[0] * stretch, band[1] * stretch)),
        Series(grid, np.sum([component.y for component in components], axis=0)),
        components if len(components) > 1 else [],
        Series(middle, pulls),
    )


def _edges(values: Array, weights: Array, narrowest: float) -> Array:
    """Bins that resolve the component with the `narrowest` interquartile range, if there are events enough."""
    edges = sample_histogram(values, weights).edges
    count = int(min(_MOST_BINS, weights.sum() / _FEWEST_PER_BIN, 2 * np.ptp(edges) / max(narrowest, 1e-300)))
    is_rounded = 2 * len(np.unique(values)) < len(values)  # the usual edges then keep clear of the values
    return edges if is_rounded or count < len(edges) else np.linspace(edges[0], edges[-1], count + 1)


def _component_names(distribution: Distribution) -> list[str]:
    """Each component goes by its yield, if that is a parameter. The yields are the first arguments."""
    found = distribution.event_bin()
    process = found.process if found else distribution
    yields = [argument.expr for argument in process.arguments()[: len(process.mixture_components())]]
    return [each.name if each.op is PARAMETER else f"component {k}" for k, each in enumerate(yields, 1)]
