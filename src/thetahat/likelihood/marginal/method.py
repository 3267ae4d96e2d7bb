"""What every way of integrating gives."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from thetahat.likelihood.marginal.blocks import BlockBatch
from thetahat.numerics.arrays import Array, Index


class Integrals(NamedTuple):
    """The log of each block's integral (problems, blocks), and its gradient (problems, coordinates, blocks).

    `information` is minus the Hessian of their sum, in which each block counts as often as its copies say.
    """

    values: Array
    scores: Array | None = None
    information: Array | None = None


class Method(Protocol):
    """A way of integrating."""

    #: "exact", "quadrature" or "laplace", and about how many passes over the rows one integral takes.
    name: str
    effort: int

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        """With derivatives up to that order."""
