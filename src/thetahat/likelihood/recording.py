"""How a drawn value would have been recorded: censored, binned or rounded as the observed rows were."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import Expr, column_names
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.language.factor import Factor
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.product_limit import kaplan_meier


class Bins(NamedTuple):
    """`edges` cut the line into stretches (low, high]. In those that are `exact` a value is seen as it is."""

    edges: Array
    exact: Mask


class InspectionSchedule(NamedTuple):
    """Each row is inspected from a `first` to a `last` time: at `own`, and every `step` before and after that."""

    first: Array
    last: Array
    step: Array
    own: Array


def later_limits(values: Array, reached: Mask, uniform: Array, weights: Array | None = None) -> Array:
    """Each row's right-censoring time: its value if it `reached` it, else a draw given that it is no earlier.

    The draws follow the Kaplan-Meier estimate of the censoring times (Davison and Hinkley 1997, section 3.5), and come
    from the `uniform` numbers, of shape (sets, rows).
    """
    times, surviving = kaplan_meier(values, reached, weights)
    if not len(times):
        return np.full(uniform.shape, np.inf)
    left = np.concatenate([[1.0], surviving])[np.searchsorted(times, values)] * (1 - uniform)
    return np.where(reached, values, np.append(times, np.inf)[np.searchsorted(-surviving, -left, side="right")])


def censor(drawn: Array, times: Array, seen: Mask, rng: np.random.Generator) -> tuple[Array, Array]:
    """Times and events, for draws of shape (sets, rows). Where some never fail, follow-up ends at the last time."""
    limit = later_limits(times, ~seen, rng.random(drawn.shape))
    limit = np.where(np.isinf(drawn).any(axis=-1, keepdims=True), np.minimum(limit, times.max()), limit)
    return np.minimum(drawn, limit), (drawn <= limit).astype(float)


def common_bins(low: Array, high: Array, seen: Mask) -> Bins | None:
    """Observed intervals that overlap neither each other nor an exact value are bins common to all rows."""
    starts, stops = np.unique(np.stack([low[~seen], high[~seen]]), axis=1)
    inside = np.searchsorted(starts, high[seen]) > np.searchsorted(stops, high[seen], side="right")
    if (starts[1:] < stops[:-1]).any() or inside.any():
        return None
    edges = np.unique([-np.inf, *starts, *stops, np.inf])
    return Bins(edges, ~np.isin(edges[:-1], starts) & seen.any())


def inspections(low: Array, high: Array, seen: Mask, uniform: Array) -> InspectionSchedule:
    """The schedule behind each row's own interval. `uniform` (3, sets, rows) draws what the row does not show.

    The step is the length of the row's interval, or of another's if that is open. It is 0 for an exact value.
    """
    low = np.where(seen, high, low)
    left, right = np.isinf(low), np.isinf(high)
    own, closed = np.where(left, high, low), ~(left | right)
    if not closed.any():  # current status: one inspection each
        return InspectionSchedule(own, own, np.zeros(len(own)), own)
    first = -later_limits(-own, left, uniform[0])
    last = later_limits(np.where(right, low, high), right, uniform[1])
    lengths = np.sort((high - low)[closed])
    others = lengths[np.maximum(np.ceil(uniform[2] * len(lengths)).astype(np.intp) - 1, 0)]
    return InspectionSchedule(first, last, np.where(closed, high - low, others), own)


def bracket(drawn: Array, low: Array, high: Array, seen: Mask, rng: np.random.Generator) -> tuple[Array, Array]:
    """The intervals (low, high] in which the draws would be reported, with equal ends for an exact value."""
    never = drawn == np.inf
    if never.any():  # follow-up ends at the last time
        last = np.concatenate([low, high])
        last = last[np.isfinite(last)].max()
        start, stop = bracket(np.where(never, np.nextafter(last, np.inf), drawn), low, high, seen, rng)
        late = (drawn > last) & (stop < np.inf)
        return np.where(late, last, start), np.where(late, np.inf, stop)
    if seen.all():
        return drawn, drawn
    if bins := common_bins(low, high, seen):
        cell = np.clip(np.searchsorted(bins.edges, drawn), 1, len(bins.edges) - 1)
        exact = bins.exact[cell - 1]
        return np.where(exact, drawn, bins.edges[cell - 1]), np.where(exact, drawn, bins.edges[cell])
    first, last, step, own = inspections(low, high, seen, rng.random((3, *drawn.shape)))
    with np.errstate(all="ignore"):
        stop = np.where(step > 0, own + step * np.ceil((drawn - own) / step), drawn)
    start, stop = np.maximum(stop - step, first), np.minimum(stop, last)
    early, late = drawn <= first, drawn > last
    return np.select([early, late], [-np.inf, last], start), np.select([early, late], [first, np.inf], stop)


def has_response(factor: Factor, rows: Rows) -> bool:
    """Whether the rows hold all the columns of the factor's left side."""
    return set(column_names(factor.parts)) <= rows.columns.keys()


def record(
    factor: Factor,
    drawn: Array,
    rows: Rows,
    dataset_index: Index,
    evaluate: Callable[[Expr], Array],
    rng: np.random.Generator,
) -> Sequence[Array]:
    """A left side's columns, for draws (sets, rows). `dataset_index` names the data set that each imitates."""
    if factor.is_exact:
        return [drawn]
    if factor.is_optional:  # the empty cells stay empty
        is_empty = has_response(factor, rows) and np.isnan(evaluate(factor.response))
        return [np.where(is_empty, np.nan, drawn)]
    if factor.is_rounded:
        step = evaluate(factor.parts[1])
        origin = evaluate(factor.response) if has_response(factor, rows) else 0.0
        return [origin + step * np.floor((drawn - origin) / step + 0.5)]
    first = drawn.copy()
    second = (drawn != np.inf).astype(float) if factor.is_censored else drawn.copy()
    if not has_response(factor, rows):
        return first, second
    low, high, seen = observed_intervals(factor, rows)
    for which in np.unique(dataset_index):
        used = rows.counts(np.array([which]))[0] > 0
        at = np.ix_(dataset_index == which, used)
        if factor.is_censored:
            first[at], second[at] = censor(drawn[at], low[which, used], seen[which, used], rng)
        else:
            first[at], second[at] = bracket(drawn[at], low[which, used], high[which, used], seen[which, used], rng)
    if factor.is_censored:
        return first, second
    if factor.distribution.discrete:  # a bin of counts includes its lower end
        first += first < second
    return np.where(np.isinf(first), np.nan, first), np.where(np.isinf(second), np.nan, second)


def observed_intervals(factor: Factor, rows: Rows) -> tuple[Array, Array, Mask]:
    """Each value's interval (low, high], and whether it was seen exactly: shape (sets, rows)."""
    shape = rows.n_datasets, rows.size
    low, high, seen = (np.broadcast_to(data_values(x, rows), shape) for x in (*factor.ends, factor.seen))
    return low, high, seen > 0
