"""The member of a model that is closest to another true model in Kullback-Leibler divergence (White 1982).

It maximises the expected log-likelihood, which is a weighted sum over data sets: the nodes of a quadrature where the
true model is one plain line, and simulated ones otherwise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine.graph import COLUMN, column
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.search import search
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import conditional_errors
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective, best_of
from thetahat.optimize.trust_region import first_dataset
from thetahat.studies.audits.simulation import Simulation, possible

_NODES, _SIMULATED = 100_000, 1_000_000  # sets × rows
#: The quadrature's reach in normal scores, and a shorter one that must give much the same.
_REACH, _SHORTER = 7.0, 6.0
_ADVICE = "Give the values that the estimators should find in truth."


@dataclass
class _Expected:
    """The weighted sum of an objective over all its sets."""

    inner: Objective
    weights: Array

    def __post_init__(self) -> None:
        self.low, self.high, self.max_step = self.inner.low, self.inner.high, self.inner.max_step

    def _spread(self, theta: Array) -> tuple[Array, Index]:
        return theta.repeat(len(self.weights), axis=0), np.tile(np.arange(len(self.weights)), len(theta))

    def _sum(self, x: Array) -> Array:
        return np.asarray(np.einsum("bs...,s->b...", x.reshape(-1, len(self.weights), *x.shape[1:]), self.weights))

    def value(self, theta: Array, dataset_index: Index) -> Array:
        return self._sum(self.inner.value(*self._spread(theta)))

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        value, score, information = map(self._sum, self.inner.value_grad_hess(*self._spread(theta)))
        return value, score, information

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> Objective | None:
        soft = self.inner.smoothed(barrier_mu, *self._spread(theta))
        return None if soft is None else _Expected(soft, self.weights)


def _nodes(simulation: Simulation, like: Rows) -> tuple[Rows, Array] | None:
    """Data sets at quantiles of the true model, and their normal scores."""
    likelihood = simulation.source.likelihood
    factor, *others = likelihood.observations
    if others or not likelihood.factorises or factor.kind != "exact" or factor.response.op is not COLUMN:
        return None
    if factor.distribution.discrete or any(other.kind != "exact" for other in simulation.model.likelihood.observations):
        return None
    z = np.linspace(-_REACH, _REACH, max(101, _NODES // like.size))
    levels = Rows(like.size, {**like.single(0).columns, "#u": special.ndtr(z)[:, None].repeat(like.size, axis=1)})
    theta = np.tile(simulation.source.theta, (len(z), 1))
    values = likelihood.evaluate([factor.distribution.quantile(column("#u"))], theta, levels, np.arange(len(z)))[0]
    return Rows(like.size, {**like.single(0).columns, factor.response.name: np.ascontiguousarray(values)}), z


@np.errstate(all="ignore")
def closest(simulation: Simulation, rng: np.random.Generator) -> tuple[Array, bool]:
    """The closest member's coordinates, and whether they were simulated."""
    likelihood, pilot = simulation.likelihood(), simulation.draw(4, rng)
    starts = [
        search(likelihood.on(pilot.single(i)), rng).theta for i, fine in enumerate(possible(likelihood, pilot)) if fine
    ]
    nodes = _nodes(simulation, pilot)
    effort = likelihood.on(pilot).cost
    rows = nodes[0] if nodes else simulation.draw(max(50, int(_SIMULATED / (pilot.size * effort))), rng)
    weights = np.exp(-(nodes[1] ** 2) / 2) if nodes else np.ones(rows.n_datasets)
    expected = _Expected(likelihood.on(rows), weights / weights.sum())
    if not starts or not possible(likelihood, rows).all():
        raise FitError(f"true_model gives values that the model rules out, so no member of it is closest. {_ADVICE}")
    options = np.concatenate(starts)[:, None]
    options = np.concatenate([options, options + likelihood.transform.logged])
    end = maximise(expected, best_of(expected, options, first_dataset(1))[0]) if len(options) else None
    settled = end is not None and bool(end.converged[0])
    if end is not None and settled and nodes:
        shorter = _Expected(expected.inner, expected.weights * (np.abs(nodes[1]) < _SHORTER))
        settled = bool(
            (np.abs(maximise(shorter, end.theta).theta - end.theta) < 0.2 * conditional_errors(end.information)).all()
        )
    if end is None or not settled:
        raise FitError(f"No member of the model is closest to true_model, whose tails may be too heavy. {_ADVICE}")
    return end.theta[0], nodes is None
