"""How often the categories of a vector of parameters occur in the rows."""

from collections.abc import Sequence

import numpy as np

from thetahat.engine.graph import gather
from thetahat.engine.rows import Rows
from thetahat.language.factor import Factor
from thetahat.numerics.arrays import Array


def counted_elements(factor: Factor, name: str) -> slice | int | None:
    """Which elements of the vector a factor counts, if the vector as it stands is its family's argument."""
    categories = factor.distribution.category_weights()
    if categories and all(weight is gather(name, j) for j, weight in enumerate(categories.weights)):
        return slice(len(categories.weights))
    part = factor.distribution.vector_column()
    if part and part.weight is gather(name, part.position):
        return part.position
    return None


def tally(observations: Sequence[Factor], rows: Rows | None, name: str, size: int) -> Array:
    """How often each of a vector's categories occurs in the first data set, or its total share of the compositions."""
    counts = np.zeros(size)
    if rows is None:
        return counts
    for factor in observations:
        elements = counted_elements(factor, name)
        if elements is None or factor.response.name not in rows.columns:
            continue
        weights = factor.counted(rows).frequencies
        values = np.atleast_2d(rows.columns[factor.response.name])[0]
        values = np.where((weights > 0) & (values > 0), values, 0)
        if isinstance(elements, slice):
            counts[elements] += np.bincount(values.astype(np.intp), weights, size)
        else:
            counts[elements] += values @ weights
    return counts
