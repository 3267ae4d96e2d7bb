"""The factory."""

from __future__ import annotations

from thetahat.engine.rows import Rows
from thetahat.likelihood.base import Criterion
from thetahat.likelihood.transformed import Problem


def criterion(problem: Problem, rows: Rows | None = None) -> Criterion:
    """What a fit of the problem maximises, on its own rows or on others."""
    found: Criterion
    if problem.integrated:
        from thetahat.likelihood.marginal import marginal  # it builds on the solver

        found = marginal(problem, rows or problem.rows)
    else:
        found = problem.likelihood(rows)
    if problem.jeffreys:
        from thetahat.likelihood.jeffreys.prior import with_jeffreys

        return with_jeffreys(found, problem, rows or problem.rows)
    return found
