"""The information criteria of a fit."""

from __future__ import annotations

import math
from typing import NamedTuple


class InformationCriteria(NamedTuple):
    """As the attributes of `Fit` that have these names."""

    aic: float
    aicc: float
    bic: float

    @staticmethod
    def of(loglik: float, k: int, n: int) -> InformationCriteria:
        """For k parameters and n observations."""
        aic = 2 * k - 2 * loglik
        aicc = aic + 2 * k * (k + 1) / (n - k - 1) if n > k + 1 else math.inf
        return InformationCriteria(aic, aicc, k * math.log(max(n, 1)) - 2 * loglik)
