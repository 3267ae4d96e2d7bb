"""The protocol."""

from __future__ import annotations

from typing import Protocol

from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.objective import Objective


class Criterion(Objective, Protocol):
    """An objective that is a log-likelihood, with or without a log prior."""

    def loglik(self, theta: Array, dataset_index: Index) -> Array:
        """The value without the prior."""

    def pointwise(self, theta: Array, dataset_index: Index) -> Array:
        """The log-likelihood of each independent unit, unweighted: shape (problems, units)."""

    def score_outer_product(self, theta: Array, dataset_index: Index) -> Array:
        """The sum over independent units of score × scoreᵀ."""
