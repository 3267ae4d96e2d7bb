"""Posterior predictive checks (Gelman, Meng and Stern 1996): the data beside data sets that the posterior draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import gaussian_filter1d

from thetahat.bayes.new_groups import with_new_latents
from thetahat.engine.graph import ONE, ZERO
from thetahat.engine.interpreter import on_rows
from thetahat.errors import FitError
from thetahat.families.traits import Event
from thetahat.language.new_rows import choose_response
from thetahat.numerics.arrays import Array
from thetahat.predict.views.empirical import Recorded, estimate_steps, needs_log_scale, sample_histogram
from thetahat.predict.views.plot_data import Histogram, Series, shared_histograms
from thetahat.tables.data import header_of

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

#: Replicates give a tail probability to about 0.01. With many rows there are fewer, to keep memory small.
_REPLICATES, _FEWEST_REPLICATES, _MOST_VALUES = 1_000, 20, 4_000_000
#: Beyond this, a sum of squares overflows.
_LARGEST_VALUE = 1e150
_CURVES, _BINS, _MOST_BARS, _MOST_STATISTICS = 40, 300, 40, 4

#: From values whose last axis runs along the rows, one number for each data set.
Statistic = Callable[[Array], Array]

_MEAN: dict[str, Statistic] = {"mean": lambda values: values.mean(axis=-1)}
_SD: dict[str, Statistic] = {"standard deviation": lambda values: values.std(axis=-1)}
_SMALLEST: dict[str, Statistic] = {"smallest": lambda values: values.min(axis=-1)}
_LARGEST: dict[str, Statistic] = {"largest": lambda values: values.max(axis=-1)}


@dataclass(frozen=True)
class StatisticCheck:
    """A statistic of the data, its histogram over the replicates, and their shares at most and at least as large."""

    name: str
    observed: float
    histogram: Histogram
    at_most: float
    at_least: float


@dataclass(frozen=True)
class CurveCheck:
    """A density or a survival function: of the data, and of some replicates."""

    y_label: str
    data: Series
    replicates: tuple[Series, ...]
    logged: bool = False


@dataclass(frozen=True)
class ShareCheck:
    """The share of the rows at each label or count: in the data, and the replicates' median with a 95 % interval."""

    ticks: tuple[str, ...]
    data: Array
    replicates: Series


@dataclass(frozen=True)
class CheckPlot:
    """One response's distribution and statistics, from `count` replicates."""

    label: str
    count: int
    distribution: CurveCheck | ShareCheck
    statistics: tuple[StatisticCheck, ...]


def _recorded(post: Posterior, which: int) -> list[Array]:
    """What was recorded of a response, and of its events if it is censored: the data, then a row for each replicate."""
    rng = np.random.default_rng(post.seed)
    count = min(_REPLICATES, _MOST_VALUES // post.dataset.n)
    if count < _FEWEST_REPLICATES:
        raise FitError(
            f"The check replicates up to {_MOST_VALUES // _FEWEST_REPLICATES:,} observations, and there are "
            f"{post.dataset.n:,}. Compare some of the rows with post.simulate(rows)."
        )
    theta = post.theta[rng.choice(len(post.theta), count, replace=count > len(post.theta))]
    likelihood, theta = with_new_latents(post.likelihood, post.dataset.rows, theta, rng)
    simulator = likelihood.simulator_of_same_size(post.dataset.rows)
    drawn = simulator.rows(theta, rng)
    factor = simulator.likelihood.observations[which]
    parts = factor.parts if factor.is_censored else factor.parts[:1]
    own = factor.describes(simulator.base) & (simulator.base.frequencies > 0)
    return [np.vstack([on_rows(part, simulator.observed), drawn.columns[part.name]])[:, own] for part in parts]


def _share_at(code: float, values: Array) -> Array:
    return np.asarray(np.mean(values == code, axis=-1))


def _checked(statistics: Mapping[str, Statistic], values: Array) -> list[StatisticCheck]:
    found = []
    for name, statistic in statistics.items():
        each = statistic(values)
        observed, replicated = float(each[0]), each[1:]
        tied = np.isclose(replicated, observed, rtol=1e-12, atol=0)  # the order of a sum must not break a tie
        at_most = float(np.mean(tied | (replicated < observed)))
        at_least = float(np.mean(tied | (replicated > observed)))
        histogram = sample_histogram(replicated, np.ones(len(replicated)))
        found.append(StatisticCheck(name, observed, histogram, at_most, at_least))
    return found


def _shares(values: Array, edges: Array, ticks: tuple[str, ...]) -> ShareCheck:
    shares = np.array([np.histogram(row, edges)[0] for row in values]) / values.shape[1]
    low, median, high = np.quantile(shares[1:], [0.025, 0.5, 0.975], axis=0)
    return ShareCheck(ticks, shares[0], Series(np.arange(len(ticks), dtype=float), median, (low, high)))


def _count_shares(values: Array) -> ShareCheck:
    """Bins of equal width, which cover nearly all the data and the replicates. The outer ones take the rest."""
    low = min(np.quantile(part, 0.005, method="lower") for part in (values[0], values))
    high = max(np.quantile(part, 0.995, method="higher") for part in (values[0], values))
    width = np.ceil((high - low + 1) / _MOST_BARS)
    starts = np.arange(low, high + 1, width)
    ticks = [f"{start:.0f}" if width == 1 else f"{start:.0f}–{start + width - 1:.0f}" for start in starts]
    if values.min() < low:
        ticks[0] = f"≤ {low + width - 1:.0f}"
    if values.max() >= starts[-1] + width:
        ticks[-1] = f"≥ {starts[-1]:.0f}"
    return _shares(values, np.array([-np.inf, *starts[1:], np.inf]), tuple(ticks))


def _densities(values: Array) -> CurveCheck:
    """Kernel estimates, all with the bandwidth that Silverman's rule gives for the data."""
    values = values[: _CURVES + 1]
    logged = bool(values.min() > 0) and needs_log_scale(values[0])
    if logged:
        values = np.log(values)
    covering = np.quantile(values[0], [0.01, 0.99]).tolist()
    low, high = shared_histograms({"all": values.ravel()}, covering)["all"].edges[[0, -1]]
    edges = np.linspace(max(low, values.min()), min(high, values.max()), _BINS + 1)
    sd = values[0].std()
    spread = min(sd, np.subtract(*np.quantile(values[0], [0.75, 0.25])) / 1.34) or sd
    width = max(1.0, 0.9 * spread * values.shape[1] ** -0.2 / (edges[1] - edges[0]))
    x = (edges[1:] + edges[:-1]) / 2
    heights = gaussian_filter1d([Histogram.of(row, edges).heights for row in values], width, axis=1, mode="reflect")
    data, *replicates = (Series(np.exp(x) if logged else x, row) for row in heights)
    return CurveCheck("density of the logarithm" if logged else "density", data, tuple(replicates), logged)


def _survival(times: Array, events: Array) -> CurveCheck:
    """Kaplan-Meier estimates, each up to its own last time."""
    curves = []
    for own, seen in zip(times[: _CURVES + 1], events > 0, strict=False):
        steps = estimate_steps(Recorded(own, np.where(seen, own, np.inf), seen, np.ones(len(own))))
        curves.append(steps.survival(times.min(), own.max()))
    return CurveCheck("probability of a larger value", curves[0], tuple(curves[1:]))


def predictive_check(post: Posterior, response: str | None) -> CheckPlot:
    """Each replicate has the data's rows and groups, and is censored or rounded as they were."""
    model = post.likelihood.model
    which = choose_response(model, response)
    factor = model.observations[which].marginal
    law = factor.distribution
    if factor.is_between:
        raise FitError(
            f"{factor.label} is known only in intervals or has empty cells, so it has no statistics to check. "
            "Compare the data with post.simulate()."
        )
    values, *events = _recorded(post, which)
    if not (np.abs(values) < _LARGEST_VALUE).all():
        raise FitError(
            f"Some replicates of {factor.label} are undefined or overflow. Give the parameters tighter priors."
        )
    distribution: CurveCheck | ShareCheck
    if events:
        distribution = _survival(values, events[0])
        statistics = _checked({"share censored": partial(_share_at, 0)}, events[0])
        statistics += _checked(_MEAN | _SD | _SMALLEST, values)
    elif law.event is Event.LABEL or (law.discrete and law.support()[:2] == (ZERO, ONE)):
        labels = model.levels[header_of(factor.response.name)] if law.event is Event.LABEL else ("0", "1")
        ranks = post.dataset.ranks(header_of(factor.response.name)) if law.event is Event.LABEL else np.arange(2)
        places = ranks[values.astype(np.intp)].astype(float)
        distribution = _shares(places, np.arange(len(labels) + 1.0), tuple(labels[at] for at in np.argsort(ranks)))
        codes = [1] if len(labels) == 2 else range(min(len(labels), _MOST_STATISTICS))
        statistics = _checked({f"share of {labels[code]}": partial(_share_at, code) for code in codes}, values)
    else:
        distribution = _count_shares(values) if law.discrete else _densities(values)
        has_zeros = (law.discrete or law.is_semicontinuous) and (values == 0).any()
        lower_end: dict[str, Statistic] = {"share of zeros": partial(_share_at, 0)} if has_zeros else _SMALLEST
        statistics = _checked(_MEAN | _SD | lower_end | _LARGEST, values)
    return CheckPlot(factor.label, len(values) - 1, distribution, tuple(statistics))
