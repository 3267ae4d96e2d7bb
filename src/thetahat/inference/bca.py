"""The bias-corrected and accelerated bootstrap interval, BCa (Efron 1987), on plain arrays."""

import numpy as np
from scipy import special

from thetahat.numerics.arrays import Array

#: A replicate this near the estimate, as a share of the replicates' interdecile range, differs by rounding alone.
_TIE = 1e-6
#: Past the pole of the adjustment, a limit is the most extreme replicate and does not come round to the other side.
_LEAST_DIVISOR = 1e-9


def acceleration(influence: Array, counts: Array | None = None) -> float:
    """A sixth of the skewness of a sum of units, given each one's influence and how often it occurs. 0 if undefined."""
    counts = np.ones(len(influence)) if counts is None else counts
    with np.errstate(all="ignore"):
        centred = influence - np.average(influence, weights=counts)
        centred /= np.abs(centred).max()  # so that the cubes neither overflow nor vanish
        return float(np.nan_to_num(counts @ centred**3 / (counts @ centred**2) ** 1.5 / 6))


def bias_correction(replicates: Array, estimate: float) -> float:
    """z₀: the normal deviate of the share of replicates below the estimate. Ties count half, and it stays finite."""
    with np.errstate(invalid="ignore"):
        spread = np.ptp(np.quantile(replicates, [0.1, 0.9], method="nearest"))
        tied = np.abs(replicates - estimate) <= _TIE * spread
    below = np.mean((replicates < estimate) & ~tied) + np.mean(tied) / 2
    least = 0.5 / len(replicates)
    return float(special.ndtri(np.clip(below, least, 1 - least)))


def percentile_limits(replicates: Array, z: Array) -> Array:
    """The replicates' quantiles at the normal deviates z. An infinite deviate gives an open end.

    Each limit is one of the replicates, so that it follows any monotone change of scale, and may be infinite.
    """
    return np.where(np.isinf(z), z, np.quantile(replicates, special.ndtr(z), method="inverted_cdf"))


def bca_deviates(replicates: Array, estimate: float, acceleration: float, z: Array) -> Array:
    """The normal deviates of the replicates' quantiles that are the BCa limits at z. An infinite one stays."""
    bias = bias_correction(replicates, estimate)
    shifted = bias + np.where(np.isinf(z), 0.0, z)
    adjusted = bias + shifted / np.maximum(1 - acceleration * shifted, _LEAST_DIVISOR)
    return np.where(np.isinf(z), z, adjusted)


def bca_limits(replicates: Array, estimate: float, acceleration: float, z: Array) -> Array:
    """The BCa limits of one statistic at the normal deviates z. `replicates` has one axis and no NaN."""
    return percentile_limits(replicates, bca_deviates(replicates, estimate, acceleration, z))
