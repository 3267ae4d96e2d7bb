"""What every method of integration gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from thetahat.likelihood.marginal.blocks import BlockBatch
from thetahat.numerics.arrays import Array, Index


class Integrals(NamedTuple):
    """The log of each block's integral (problems, blocks), and its gradient (problems, coordinates, blocks).

    `information` is minus the Hessian of their sum, in which each block counts as often as its copies say.
    """

    values: Array
    scores: Array | None = None
    information: Array | None = None

    def counted(self, copies: Array) -> Integrals:
        """With 0 for the blocks that have no copies, and -inf for the other values that are undefined."""
        counted = copies > 0
        values = np.where(counted, np.where(np.isnan(self.values), -np.inf, self.values), 0.0)
        scores = None if self.scores is None else np.where(counted[:, None], self.scores, 0.0)
        return Integrals(values, scores, self.information)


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
    def has_coarse_form(self) -> bool:
        """Whether a coarse plan would integrate with much less effort."""
        return False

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

    def total(self, batch: BlockBatch, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        """The value, the score and the information of the sum over the blocks."""
        copies = batch.copies(dataset_index)
        values, scores, information = self.integrate(batch, theta, dataset_index, 2).counted(copies)
        assert scores is not None
        assert information is not None
        return (copies * values).sum(axis=1), (scores @ copies[..., None])[..., 0], information
