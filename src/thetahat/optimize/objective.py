"""What the solver needs of a function in order to maximise it."""

from __future__ import annotations

from typing import Protocol

from thetahat.numerics.arrays import Array, Index


class Objective(Protocol):
    """A function of `theta` (problems × coordinates) and of each problem's data set, `dataset_index` (problems,).

    Where it is undefined it gives NaN or -inf, and never raises or warns.
    """

    #: The box, and the longest sensible step in each coordinate.
    low: Array
    high: Array
    max_step: Array

    def value(self, theta: Array, dataset_index: Index) -> Array:
        """Shape (problems,)."""

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        """The value, the score (its gradient) and the information (minus its Hessian)."""

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> Objective | None:
        """A stand-in without edges or kinks, if there are any, which tends to this one as `barrier_mu` goes to 0."""
