"""What the solver needs of a function in order to maximise it."""

from __future__ import annotations

from typing import Protocol

from thetahat.numerics.arrays import Array, Index


class Objective(Protocol):
    """A function of `theta` (problems × coordinates) and of each problem's data set, `sets` (problems,).

    Where it is undefined it gives NaN or -inf, and never raises or warns.
    """

    #: The box, and the longest sensible step in each coordinate.
    low: Array
    high: Array
    reach: Array

    def value(self, theta: Array, sets: Index) -> Array:
        """Shape (problems,)."""

    def expand(self, theta: Array, sets: Index) -> tuple[Array, Array, Array]:
        """The value, the score (its gradient) and the information (minus its Hessian)."""

    def soften(self, softness: float, theta: Array, sets: Index) -> Objective | None:
        """A stand-in without edges or kinks, if there are any, which tends to this one as `softness` goes to 0."""
