"""What the data say of their distribution without any family: Kaplan-Meier and Turnbull estimates, and histograms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.language.factor import Factor
from thetahat.numerics.arrays import Array, Index, Mask

_MOST_BINS, _MOST_POINTS = 60, 1_500


@dataclass(frozen=True)
class Recorded:
    """Each row's value lies in (low, high], or is both where it was `seen`."""

    low: Array
    high: Array
    seen: Mask
    weights: Array

    @classmethod
    def of(cls, law: Factor, rows: Rows, unround: bool = False) -> Recorded:
        """What a line of a model observed. With `unround`, a rounded value counts as exact."""
        value = on_rows(law.response, rows)
        seen = (on_rows(law.seen, rows) > 0) | (unround and law.kind == "rounded")
        low, high = (np.where(seen, value, on_rows(end, rows)) for end in law.ends)
        return cls(low, high, seen, rows.frequencies)


@dataclass(frozen=True)
class Steps:
    """A distribution function that rises from `before` to `after` somewhere from each `start` to its `stop`."""

    start: Array
    stop: Array
    before: Array
    after: Array

    def points(self) -> tuple[Array, Array]:
        """Values and probabilities for a probability plot: the middle of a jump, or the end of an interval."""
        p = np.where(self.start == self.stop, (self.before + self.after) / 2, self.after)
        usable = np.flatnonzero(np.isfinite(self.stop) & (p > 0) & (p < 1 - 1e-9))
        usable = usable[thinned(len(usable))]
        return self.stop[usable], p[usable]


def thinned(count: int) -> Index:
    """Positions in a sorted sample that are enough to draw it: all near the ends, and fewer in the middle."""
    if count <= _MOST_POINTS:
        return np.arange(count)
    from_end = np.geomspace(1, count / 2, _MOST_POINTS // 2).astype(np.intp) - 1
    return np.unique([from_end, count - 1 - from_end])


def estimate_steps(data: Recorded, entry: Array | None = None) -> Steps:
    """The nonparametric estimate. `entry` is when each row came under observation, if that was late."""
    return kaplan_meier(data, entry) if (data.seen | (data.high == np.inf)).all() else turnbull(data)


def kaplan_meier(data: Recorded, entry: Array | None = None) -> Steps:
    """The product-limit estimate, for exact and right-censored rows."""
    times, which = np.unique(data.low[data.seen], return_inverse=True)

    def weight_from(values: Array) -> Array:
        order = np.argsort(values)
        return np.append(np.cumsum(data.weights[order][::-1])[::-1], 0)[np.searchsorted(values[order], times)]

    events = np.bincount(which, data.weights[data.seen], len(times))
    at_risk = weight_from(data.low) - (0 if entry is None else weight_from(entry))
    after = 1 - np.cumprod(1 - events / np.maximum(at_risk, events))
    return Steps(times, times, np.append(0, after)[:-1], after)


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
    after, held = np.cumsum(mass) / mass.sum(), mass > 1e-3 / weights.sum()
    start = np.where(np.nextafter(start, np.inf) == stop, stop, start)
    return Steps(start[held], stop[held], (after - mass / mass.sum())[held], after[held])


def histogram(values: Array, weights: Array) -> tuple[Array, Array]:
    """Bin edges and the weight in each. Far outliers are left off, and values on a grid fall mid-bin."""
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
    return edges, np.histogram(inside, edges, weights=weights)[0]


def is_multiplicative(values: Array) -> bool:
    """Whether values that are 0 or more crowd so near 0 that a log scale shows them better."""
    positive = np.unique(values[values > 0])
    if values.min() < 0 or len(positive) < 3 or positive[-1] < 30 * positive[0]:
        return False
    return bool(np.median(positive) < 0.12 * positive[-1])
