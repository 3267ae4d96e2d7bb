"""Limits around a curve, and the probabilities that ask for them."""

from typing import NamedTuple

import numpy as np

from thetahat.errors import ModelError
from thetahat.numerics.arrays import Array


class Band(NamedTuple):
    """A lower and an upper limit at each point."""

    low: Array
    high: Array


def check_shares(name: str, value: object) -> Array:
    """One or several probabilities."""
    try:
        shares = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        shares = np.array(np.nan)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ModelError(f"{name} must lie between 0 and 1, as 0.9 does for the 90th percentile, but it is {value!r}.")
    return shares
