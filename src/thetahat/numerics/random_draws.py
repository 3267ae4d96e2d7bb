"""Random numbers that NumPy's generators do not offer."""

import numpy as np

from thetahat.numerics.arrays import Array


def log_uniform(
    rng: np.random.Generator, low: Array | float, high: Array | float, size: int | tuple[int, ...]
) -> Array:
    """Numbers between two positive ends, with every decade equally likely."""
    return np.asarray(np.exp(rng.uniform(np.log(low), np.log(high), size)))


def either(rng: np.random.Generator, chance: float, first: Array | float, second: Array | float, size: int) -> Array:
    """In each place, the first with this chance, and otherwise the second."""
    return np.where(rng.random(size) < chance, first, second)
