"""What the data say of their distribution without any family: Kaplan-Meier and Turnbull estimates, and histograms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.language.factor import Factor
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.product_limit import kaplan_meier
from thetahat.predict.views.plot_data import Histogram, Limits, Series

_MOST_BINS, _MOST_POINTS = 60, 1_500


@dataclass(frozen=True)
class Recorded:
    """Each row's value lies in (low, high], or is both where it was `seen`."""

    low: Array
    high: Array
    seen: Mask
    weights: Array

    @classmethod
    def of(cls, factor: Factor, rows: Rows, unround: bool = False) -> Recorded:
        """What a factor of a model observed. With `unround`, a rounded value counts as exact."""
        value = on_rows(factor.response, rows)
        seen = (on_rows(factor.seen, rows) > 0) | (unround and factor.is_rounded)
        low, high = (np.where(seen, value, on_rows(end, rows)) for end in factor.ends)
        return cls(low, high, seen, rows.frequencies)

    @property
    def only_right_censored(self) -> bool:
        """Whether each row is exact or has no upper limit."""
        return bool((self.seen | (self.high == np.inf)).all())


@dataclass(frozen=True)
class Steps:
    """A distribution function that rises from `before` to `after` somewhere from each `start` to its `stop`."""

    start: Array
    stop: Array
    before: Array
    after: Array

    def points(self) -> Series:
        """Probabilities against values, for a probability plot: the middle of a jump, or the end of an interval."""
        p = np.where(self.start == self.stop, (self.before + self.after) / 2, self.after)
        usable = np.flatnonzero(np.isfinite(self.stop) & (p > 0) & (p < 1 - 1e-9))
        usable = usable[thinned(len(usable))]
        return Series(self.stop[usable], p[usable])

    def survival(self, first: float, last: float) -> Series:
        """The corners of the survival function. Within an interval it is known only at the ends."""
        x = np.clip([first, *np.column_stack([self.start, self.stop]).ravel(), last], first, last)
        after = np.where(np.isinf(self.stop), self.before, self.after)
        heights = 1 - np.column_stack([self.before, after]).ravel()
        return Series(x, np.pad(heights, 1, "edge") if len(heights) else np.ones(2))


def thinned(count: int) -> Index:
    """Positions in a sorted sample that are enough to draw it: all near the ends, and fewer in the middle."""
    if count <= _MOST_POINTS:
        return np.arange(count)
    from_end = np.geomspace(1, count / 2, _MOST_POINTS // 2).astype(np.intp) - 1
    return np.unique([from_end, count - 1 - from_end])


def estimate_steps(data: Recorded, entry: Array | None = None) -> Steps:
    """The nonparametric estimate. `entry` is when each row came under observation, if that was late."""
    if not data.only_right_censored:
        return turnbull(data)
    times, surviving = kaplan_meier(data.low, data.seen, data.weights, entry)
    return Steps(times, times, np.append(0, 1 - surviving)[:-1], 1 - surviving)


def turnbull(data: Recorded) -> Steps:
    """The estimate for any intervals, by self-consistency (Turnbull 1976)."""
    opened = np.where(data.seen, np.nextafter(data.low, -np.inf), data.low)
    (low, high), which = np.unique([opened, data.high], axis=1, return_inverse=True)
    weights, ends = np.bincount(which, data.weights), np.unique([low, high])
    cells = np.flatnonzero(np.isin(ends[:-1], low) & np.isin(ends[1:], high))  # only these can hold mass
    start, stop, count = ends[cells], ends[cells + 1], len(cells)
    first, past = np.searchsorted(start, low), np.searchsorted(stop, high, side="right")
    mass = np.full(count, 1 / count)
    for _ in range(int(np.clip(2e7 / len(weights), 100, 5_000))):
        total = np.append(0, np.cumsum(mass))
        shares = weights / (total[past] - total[first]) / weights.sum()
        gain = np.cumsum(np.bincount(first, shares, count + 1) - np.bincount(past, shares, count + 1))[:-1]
        mass = mass * gain
        if gain.max() < 1 + 1e-7:
            break
    after = np.cumsum(mass) / mass.sum()
    held = mass > 1e-3 / weights.sum()  # less than this is on its way to 0
    start = np.where(np.nextafter(start, np.inf) == stop, stop, start)
    return Steps(start[held], stop[held], (after - mass / mass.sum())[held], after[held])


def sample_histogram(values: Array, weights: Array, total: float | None = None) -> Histogram:
    """Bins by the interquartile range, without far outliers. Rounded values fall mid-bin."""
    lower, upper = np.quantile(values, [0.25, 0.75], weights=weights, method="inverted_cdf")
    spread = upper - lower or np.ptp(values) or abs(upper) or 1.0
    shown = values[(values >= lower - 6 * spread) & (values <= upper + 6 * spread)]
    low, span = shown.min(), np.ptp(shown) or spread
    width = np.clip(1.5 * spread / weights.sum() ** (1 / 3), span / _MOST_BINS, span / 7)
    step = np.diff(np.unique(shown)).min(initial=span)
    if step > width / 20 and weights.sum() > 1.5 * len(np.unique(shown)):
        low, width = low - step / 2, step * max(1, round(width / step))
        edges = low + width * np.arange(int((span + step / 2) // width) + 2)
    else:
        edges = np.linspace(low, low + span, round(span / width) + 1)
    inside = np.where(values == shown.max(), min(shown.max(), edges[-1]), values)  # despite rounding in the last edge
    return Histogram.of(inside, edges, weights, total)


def is_multiplicative(values: Array) -> bool:
    """Whether values that are 0 or more crowd so near 0 that a log scale shows them better."""
    positive = np.unique(values[values > 0])
    if values.min() < 0 or len(positive) < 3 or positive[-1] < 30 * positive[0]:
        return False
    return bool(np.median(positive) < 0.12 * positive[-1])


def needs_log_scale(values: Array) -> bool:
    """Whether a sample is positive, and so skewed that a linear scale would show only its outliers."""
    return bool(
        len(values) and values.min() > 0 and is_multiplicative(values) and values.max() > 20 * np.median(values)
    )


def order_statistic_band(p: Array, n: float, level: float) -> Limits:
    """The central intervals of the uniform order statistics whose plotting positions among n are p."""
    a, b = n * p + 0.5, n * (1 - p) + 0.5
    low, high = np.asarray(special.betaincinv(a, b, [[(1 - level) / 2], [(1 + level) / 2]]))
    return low, high
