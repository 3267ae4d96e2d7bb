"""The posterior of the parameters alone, with the latents integrated out.

The joint density is highest at the tip of a funnel, and its profiles follow the latents there. This one has neither
fault, so it serves to search for modes and to test for a finite mass. It is too slow to sample.
"""

from __future__ import annotations

import numpy as np

from thetahat.bayes.target import Target
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import Expr
from thetahat.errors import FitError, ModelError
from thetahat.estimate.search import search
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.unconstrained import UnconstrainedTransform
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import conditional_errors


def integrated(joint: LogLikelihood) -> LogLikelihood | None:
    """The likelihood with its latents integrated out. None if they can only be sampled."""
    try:
        marginal = make_likelihood(joint.model, joint.rows)
        return marginal if marginal.units.n else None  # counting the units plans the integrals, which may be refused
    except (ModelError, FitError):
        return None


class MarginalTarget:
    """As `Target`, for a likelihood that is no graph: its derivatives are chained to v. It is an `Objective`."""

    def __init__(self, likelihood: LogLikelihood) -> None:
        self.likelihood = likelihood
        self.transform = transform = UnconstrainedTransform(likelihood.transformed, separable=True)
        self.size, self.bounded = transform.size, transform.bounded
        self.low, self.high, self.max_step = transform.low, transform.high, transform.max_step
        self._coordinates = self._with_derivatives(transform.inner_coordinates)
        jacobians = {name: transform.stages(transform.leaf(name)).log_jacobian for name in transform.rows}
        self._log_jacobians = self._with_derivatives(jacobians)

    def _with_derivatives(self, exprs: dict[str, Expr]) -> list[dict[str, Expr]]:
        """Each unknown's expression, and its first two derivatives by that unknown's v."""
        orders = [exprs]
        for _ in range(2):
            orders.append({name: gradient(expr, [self.transform.leaf(name)])[0] for name, expr in orders[-1].items()})
        return orders

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """The log density at each row of v; -inf where there is none."""
        log_jacobian = self.transform.by_element(theta, self._log_jacobians[0]).sum(axis=1)
        total = self.likelihood.value(self.transform.to_inner(theta)) + log_jacobian
        return np.where(np.isfinite(total), total, -np.inf)

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        """The log density, its gradient and minus its Hessian."""
        inner, slope, second_slope = (self.transform.by_element(theta, order) for order in self._coordinates)
        logs, log_slope, log_second = (self.transform.by_element(theta, order) for order in self._log_jacobians)
        value, score, information = self.likelihood.value_grad_hess(inner)
        diagonal = (score * second_slope + log_second)[..., None] * np.eye(self.size)
        information = information * slope[:, None] * slope[..., None] - diagonal
        return value + logs.sum(axis=1), score * slope + log_slope, information

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        """Edges and kinks are not smoothed, since a mode is only a place to start from."""

    def optima(self, rng: np.random.Generator) -> Array:
        """Where the search that `fit` runs ends, in v."""
        ends = search(self.likelihood, rng)
        return self.transform.from_inner(ends.theta, conditional_errors(ends.information))


#: A log density on the real line that can be maximised.
AnyTarget = Target | MarginalTarget
