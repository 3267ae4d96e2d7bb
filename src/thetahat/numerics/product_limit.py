"""Estimates from right-censored and left-truncated times that assume no family.

A row is at risk from just after its `entry`, and up to and including its own time.
"""

from itertools import pairwise

import numpy as np

from thetahat.numerics.arrays import Array, Mask


def number_at_risk(at: Array, times: Array, weights: Array | None = None, entry: Array | None = None) -> Array:
    """The rows that are at risk at each of the times `at`."""
    counts = np.ones(len(times)) if weights is None else weights

    def count_at_or_after(values: Array) -> Array:
        order = np.argsort(values)
        remaining = np.append(np.cumsum(counts[order][::-1])[::-1], 0)
        return remaining[np.searchsorted(values[order], at)]

    return count_at_or_after(times) if entry is None else count_at_or_after(times) - count_at_or_after(entry)


def kaplan_meier(
    times: Array, is_event: Mask, weights: Array | None = None, entry: Array | None = None
) -> tuple[Array, Array]:
    """The distinct event times, and the probability of surviving each (Kaplan and Meier 1958)."""
    event_times, which = np.unique(times[is_event], return_inverse=True)
    events = np.bincount(which, None if weights is None else weights[is_event], len(event_times))
    at_risk = number_at_risk(event_times, times, weights, entry)
    return event_times, np.cumprod(1 - events / np.maximum(at_risk, events), dtype=np.float64)


def aalen_johansen(
    times: Array, is_event: Mask, is_cause: Mask, weights: Array, entry: Array | None = None
) -> tuple[Array, Array]:
    """The distinct times of any event, and the probability of one cause by each (Aalen and Johansen 1978)."""
    event_times, surviving = kaplan_meier(times, is_event, weights, entry)
    which = np.searchsorted(event_times, times[is_event])
    shares = np.bincount(which, (weights * is_cause)[is_event]) / np.bincount(which, weights[is_event])
    return event_times, np.cumsum(-np.diff(surviving, prepend=1) * shares)


def event_rates(edges: Array, times: Array, is_event: Mask, weights: Array, entry: Array | None = None) -> Array:
    """The events per unit of time at risk between each two edges. It is NaN where no row is at risk."""
    began = np.full(len(times), -np.inf) if entry is None else entry
    rates = np.full(len(edges) - 1, np.nan)
    for at, ends in enumerate(pairwise(edges)):
        exposure = weights @ (np.clip(times, *ends) - np.clip(began, *ends))
        if exposure > 0:
            rates[at] = weights[is_event & (times > ends[0]) & (times <= ends[1])].sum() / exposure
    return rates
