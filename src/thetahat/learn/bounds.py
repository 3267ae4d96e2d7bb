"""The bounds of a kernel density estimate, as the user gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.errors import DataError, ModelError
from thetahat.learn.base import Floats, positions


def read_bounds(bounds: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """Each column's low and high end, from one pair, a pair for each column, or a mapping from columns to pairs."""
    d = len(names)
    places = positions(bounds, names) if isinstance(bounds, Mapping) else []
    try:
        if isinstance(bounds, Mapping):
            chosen = dict(zip(places, bounds.values(), strict=True))
            given = [chosen.get(j) for j in range(d)]
        else:
            one_pair = bounds is None or (len(bounds) == 2 and all(np.ndim(end) == 0 for end in bounds))
            given = [bounds] * d if one_pair else bounds
        pairs = [(None, None) if pair is None else pair for pair in given]
        low, high = np.array([[-np.inf if a is None else a, np.inf if b is None else b] for a, b in pairs], float).T
        valid = len(pairs) == d and (low < high).all()
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise ModelError(
            f"bounds cannot be {bounds!r}. Give (low, high) with low < high and None for an open end, or one such "
            f"pair for each of the {d} columns."
        )
    return low, high


def check_within(rows: Floats, low: Floats, high: Floats, names: Sequence[str]) -> None:
    """Refuse a value outside its column's bounds. NaN passes."""
    outside = (rows < low) | (rows > high)
    if outside.any():
        row, j = np.argwhere(outside)[0].tolist()
        name = names[j]
        value = float(rows[row, j])
        message = f"Column {name} is {value:.10g} in row {row + 1}, outside its bounds ({low[j]:g}, {high[j]:g})."
        raise DataError(f"{message} Widen the bounds, or drop such rows.", name, row + 1, value)
