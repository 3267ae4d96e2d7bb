"""New rows among the fitted ones, with no weight, so that their latents are tied to the data."""

from __future__ import annotations

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.language.series import SERIES, TIME
from thetahat.numerics.arrays import Array, Index


def joined(fitted: Rows, new: Rows) -> tuple[Rows, Index]:
    """Both sets of rows, and the position of each new one. It borrows the columns that it lacks from a fitted row.

    Rows that have an order keep it, and a new one at a fitted step is that step.
    """
    columns = {
        name: np.concatenate([values, new.columns.get(name, np.full(new.size, values[0]))])
        for name, values in fitted.columns.items()
    }
    weights = np.concatenate([fitted.frequencies, np.zeros(new.size)])
    both = Rows(len(weights), columns, weights)
    if SERIES not in new.columns:
        return both, fitted.size + np.arange(new.size)
    _, first_rows, places = np.unique(_steps(both), return_index=True, return_inverse=True)
    return both.take(first_rows), places[fitted.size :]


def _steps(rows: Rows) -> Array:
    """Complex numbers sort by one part and then by the other."""
    return np.asarray(rows.columns[SERIES] + 1j * rows.columns[TIME])
