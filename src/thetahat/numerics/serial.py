"""Correlation along a sequence."""

import numpy as np

from thetahat.numerics.arrays import Array


def neighbour_score(values: Array) -> float:
    """A score for correlation at lag 1. It is standard normal for independent values of mean 0 and any variances."""
    products = values[1:] * values[:-1]
    spread = np.sqrt(products @ products)
    return float(products.sum() / spread) if spread > 0 else 0.0
