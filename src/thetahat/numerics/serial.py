"""Correlation along a sequence."""

import numpy as np

from thetahat.numerics.arrays import Array


def neighbour_score(values: Array) -> Array:
    """A score for correlation at lag 1 along the last axis.

    It is standard normal for independent values of mean 0 and any variances.
    """
    products = values[..., 1:] * values[..., :-1]
    spread = np.sqrt(np.vecdot(products, products))
    return np.where(spread > 0, products.sum(axis=-1), 0.0) / np.where(spread > 0, spread, 1.0)
