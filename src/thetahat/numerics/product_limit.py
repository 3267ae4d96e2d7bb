"""The product-limit estimate of a survival function (Kaplan and Meier 1958)."""

import numpy as np

from thetahat.numerics.arrays import Array, Mask


def kaplan_meier(
    times: Array, is_event: Mask, weights: Array | None = None, entry: Array | None = None
) -> tuple[Array, Array]:
    """The distinct event times, and the probability of surviving each.

    The other rows are right-censored, and still at risk at their own time. `entry` holds the left-truncation times.
    """
    counts = np.ones(len(times)) if weights is None else weights
    event_times, which = np.unique(times[is_event], return_inverse=True)

    def count_at_or_after(values: Array) -> Array:
        order = np.argsort(values)
        remaining = np.append(np.cumsum(counts[order][::-1])[::-1], 0)
        return remaining[np.searchsorted(values[order], event_times)]

    events = np.bincount(which, counts[is_event], len(event_times))
    at_risk = count_at_or_after(times)
    if entry is not None:
        at_risk = at_risk - count_at_or_after(entry)
    return event_times, np.cumprod(1 - events / np.maximum(at_risk, events), dtype=np.float64)
