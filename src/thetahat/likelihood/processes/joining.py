"""New rows among the fitted ones, with no weight, so that their latents are tied to the data."""

from __future__ import annotations

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.language.series import POSITION, SERIES, TIME
from thetahat.numerics.arrays import Index


def joined(fitted: Rows, new: Rows, in_order: bool) -> tuple[Rows, Index]:
    """Both sets of rows, and the position of each new one. It borrows the columns that it lacks from a fitted row.

    Rows `in_order` are merged into their series.
    """
    columns = {
        name: np.concatenate([values, new.columns.get(name, np.full(new.size, values[0]))])
        for name, values in fitted.columns.items()
    }
    weights = np.concatenate([fitted.frequencies, np.zeros(new.size)])
    both = Rows(len(weights), columns, weights)
    if not in_order:
        return both, fitted.size + np.arange(new.size)
    steps = columns[SERIES] + 1j * columns[TIME]  # complex numbers sort by one part, then the other
    _, first_rows, places = np.unique(steps, return_index=True, return_inverse=True)
    places = places[fitted.size :]
    # A row that is asked for at a fitted step may have other covariates. It stands at the end, on the same level.
    repeated = np.flatnonzero((first_rows[places] < fitted.size) & (new.frequencies > 0))
    merged = both.take(np.concatenate([first_rows, fitted.size + repeated]))
    merged.columns[POSITION][len(first_rows) :] = 0
    places[repeated] = len(first_rows) + np.arange(len(repeated))
    return merged, places
