"""The law of new rows given the fitted data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.families.base import Domain
from thetahat.families.member import holds
from thetahat.numerics.arrays import Array, Mask


class LatentEstimate(NamedTuple):
    """A latent's mean and standard deviation given the data, with the parameters at their estimates."""

    estimate: float
    se: float


def in_range(domain: Domain, values: Array) -> Mask:
    """Where an argument is usable: in its domain, or on an end of it, as an estimate may be."""
    on_end = (values == domain.low) | (values == domain.high)
    remainder = (np.abs(values) < 1e-15) & (domain.high == 1)  # of weights that add up to 1 but for rounding
    return np.asarray(holds(domain, values) | on_end | remainder, dtype=bool)
