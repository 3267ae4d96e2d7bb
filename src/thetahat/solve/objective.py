"""What the solver needs of a function in order to maximise it."""

from __future__ import annotations

from typing import Protocol

from thetahat.engine.graph import Array, Index
from thetahat.engine.rows import Rows
from thetahat.model.problem import Problem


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


class Criterion(Objective, Protocol):
    """An objective that is a log-likelihood, with or without a log prior."""

    def loglik(self, theta: Array, sets: Index) -> Array:
        """The value without the prior."""

    def pointwise(self, theta: Array, sets: Index) -> Array:
        """The log-likelihood of each independent unit, unweighted: shape (problems, units)."""

    def outer(self, theta: Array, sets: Index) -> Array:
        """The sum over independent units of score × scoreᵀ."""


def criterion(problem: Problem, rows: Rows | None = None) -> Criterion:
    """What a fit of the problem maximises, on its own rows or on others."""
    found: Criterion
    if problem.integrated:
        from thetahat.solve.latent import marginal  # it builds on the solver

        found = marginal(problem, rows or problem.rows)
    else:
        found = problem.likelihood(rows)
    if problem.jeffreys:
        from thetahat.solve.jeffreys import with_jeffreys

        return with_jeffreys(found, problem, rows or problem.rows)
    return found
