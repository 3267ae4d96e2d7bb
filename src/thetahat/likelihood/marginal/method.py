"""What every method of integration gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from thetahat.likelihood.marginal.blocks import BlockBatch
from thetahat.numerics.arrays import Array, Index


class Integrals(NamedTuple):
    """The log of each block's integral (problems, blocks), and its gradient (problems, coordinates, blocks).

    `information` is minus the Hessian of their sum, in which each block counts as often as its copies say.
    """

    values: Array
    scores: Array | None = None
    information: Array | None = None


class IntegrationMethod(ABC):
    """A way to integrate the latents out of each block."""

    #: About how many passes over the rows one integral takes.
    effort: int
    is_exact = False
    #: Whether it takes the latents to be normal given the data, although they are not.
    approximates_by_normal = False
    #: Whether it stays accurate where the integrand has kinks or jumps.
    resolves_breaks = False

    @property
    def name(self) -> str:
        """What a fit calls it."""
        if self.is_exact:
            return "exact"
        return "laplace" if self.approximates_by_normal else "quadrature"

    @property
    def arrays_held(self) -> int:
        """About how many arrays of scores it holds at once."""
        return self.effort

    def room(self, batch: BlockBatch, order: int) -> int:
        """About how many numbers the largest array of one problem holds."""
        return batch.room

    @abstractmethod
    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        """With derivatives up to that order."""
