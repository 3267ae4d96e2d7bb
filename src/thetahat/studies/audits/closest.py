"""The member of a model that is closest to another true model in Kullback-Leibler divergence (White 1982).

It maximises the expected log-likelihood, which is a weighted sum over data sets: the nodes of a quadrature where the
true model is one continuous response, exactly seen, and simulated ones otherwise.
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
from thetahat.numerics.quadrature.rules import QuadratureRule, normal_trapezoid
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective, best_of
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset
from thetahat.studies.audits.simulation import Simulation, possible

#: Data sets × rows, for a quadrature and for a simulation.
_NODES = 100_000
_SIMULATED = 1_000_000
#: The quadrature's reach in normal scores. Heavy tails show as another result when it is cut to the shorter one.
_REACH = 7.0
_SHORTER = 6.0
#: The two results must agree within this many standard errors.
_AGREEMENT = 0.2
_ADVICE = "Give the values that the estimators should find in truth."


@dataclass
class _Expected:
    """The weighted sum of an objective over all its data sets."""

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


def _nodes(simulation: Simulation, like: Rows) -> tuple[Rows, QuadratureRule] | None:
    """Data sets at quantiles of the true model, with their normal scores and weights."""
    likelihood = simulation.source.likelihood
    factor, *others = likelihood.observations
    if others or not likelihood.factorises or not factor.is_exact or factor.response.op is not COLUMN:
        return None
    if factor.distribution.discrete or any(not other.is_exact for other in simulation.model.likelihood.observations):
        return None
    rule = normal_trapezoid(max(101, _NODES // like.size), _REACH)
    z = rule.points
    levels = Rows(like.size, {**like.single(0).columns, "#u": special.ndtr(z)[:, None].repeat(like.size, axis=1)})
    theta = np.tile(simulation.source.theta, (len(z), 1))
    values = likelihood.evaluate([factor.distribution.quantile(column("#u"))], theta, levels, np.arange(len(z)))[0]
    return Rows(like.size, {**like.single(0).columns, factor.response.name: np.ascontiguousarray(values)}), rule


@np.errstate(all="ignore")
def closest(simulation: Simulation, rng: np.random.Generator) -> tuple[Array, bool]:
    """The closest member's coordinates, and whether they were simulated."""
    likelihood = simulation.likelihood()
    pilot = simulation.draw(4, rng)
    usable = np.flatnonzero(possible(likelihood, pilot)).tolist()
    starts = [search(likelihood.on(pilot.single(i)), rng).theta for i in usable]
    rows, rule = _nodes(simulation, pilot) or (None, None)
    if rows is None:
        rows = simulation.draw(max(50, int(_SIMULATED / (pilot.size * likelihood.on(pilot).cost))), rng)
    if not starts or not possible(likelihood, rows).all():
        raise FitError(f"true_model gives values that the model rules out, so no member of it is closest. {_ADVICE}")
    weights = np.full(rows.n_datasets, 1 / rows.n_datasets) if rule is None else rule.weights
    expected = _Expected(likelihood.on(rows), weights)
    options = np.concatenate(starts)[:, None]
    options = np.concatenate([options, options + likelihood.transform.logged])
    if len(options):
        best = maximise(expected, best_of(expected, options, first_dataset(1))[0])
        if best.converged[0] and (rule is None or _ignores_far_tails(expected, rule.points, best)):
            return best.theta[0], rule is None
    raise FitError(f"No member of the model is closest to true_model, whose tails may be too heavy. {_ADVICE}")


def _ignores_far_tails(expected: _Expected, z: Array, best: OptimizeResult) -> bool:
    shorter = maximise(_Expected(expected.inner, expected.weights * (np.abs(z) < _SHORTER)), best.theta)
    return bool((np.abs(shorter.theta - best.theta) < _AGREEMENT * conditional_errors(best.information)).all())
