"""Start values with latents: the ordinary search with each latent at a typical value, then several spreads."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import COLUMN, ZERO, Expr, column, parameter, substitute, unknowns
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.estimate.search import generic_points, is_simple, search, subsample
from thetahat.language.factor import Factor
from thetahat.likelihood.build import criterion
from thetahat.likelihood.marginal.integrand import Use, integrand_of
from thetahat.likelihood.terms import Likelihood, Term
from thetahat.likelihood.transformed import Problem
from thetahat.numerics.arrays import Array
from thetahat.optimize.maximise import maximise
from thetahat.optimize.trust_region import OptimizeResult, distinct, first_dataset, trust_region_newton

#: Spreads to try, as shares of that which would explain all the scatter of the rows.
_SHARES = np.array([0.6, 0.2, 0.04, 1.5])
_SAMPLE = 500
#: Rows × effort up to which several starts are climbed from.
_CHEAP = 40_000


class _Typical:
    """The problem with each latent replaced by a column that measures it, or else by its value at z = 0."""

    def __init__(self, problem: Problem) -> None:
        self.integrand = integrand_of(problem)
        self.centre = dict.fromkeys((use.z for use in self.integrand.uses), ZERO)
        self.values: dict[Expr, Expr] = {}
        observations = list(problem.observations)
        for use in self.integrand.uses:
            self.values[use.leaf] = substitute([use.value], self.centre)[0]
            if (measure := next((o for o in observations if _measures(o, use)), None)) is not None:
                self.values[use.leaf] = measure.response
                law = use.law.map(lambda expr: substitute([expr], self.centre)[0])
                observations[observations.index(measure)] = Factor(measure.label, "exact", measure.parts, law)
        observations = [o.map(lambda expr: substitute([expr], self.values)[0]) for o in observations]
        self.problem = _without_latents(problem, observations, self.integrand.with_lookups(problem.rows))

    def spread(self, theta: Array, shares: Array, rng: np.random.Generator) -> Array:
        """Points near each theta at which the latents have the given shares (points, uses) of the rows' scatter."""
        rows, layout = subsample(self.problem, _SAMPLE, rng), self.problem.transform.layout
        likelihood = self.problem.likelihood(rows)
        penalty, targets = ZERO, {}
        for k, use in enumerate(self.integrand.uses):
            width = ops.log(substitute(gradient(use.value, [use.z]), self.centre)[0])
            now = program([width], layout).values(theta, rows)[0]
            wanted = np.log(shares[:, k] * self._scatter(use, theta, rows))[:, None]
            targets[f"#spread{k}"] = np.where(np.isfinite(wanted), wanted, now)
            miss = width - column(f"#spread{k}")
            penalty -= ops.where(abs(miss) < np.inf, miss * miss, 0)
        aimed = Term(
            penalty, self.integrand.constraints, (), Rows(rows.size, {**rows.columns, **targets}, rows.weights)
        )
        objective = Likelihood([*likelihood.terms, aimed], self.problem.transform)
        return trust_region_newton(objective, theta, np.arange(len(theta)), iterations=40, tolerance=0.5).theta

    def _scatter(self, use: Use, theta: Array, rows: Rows) -> Array:
        """How far one Newton step on each row alone would move the latent, as a root mean square."""
        shift, observations = parameter("#shift"), self.integrand.observations
        loglik = sum((observation.loglik() for observation in observations), ZERO)
        if self.values[use.leaf].op is COLUMN:
            return np.full(len(theta), np.std(rows.columns[self.values[use.leaf].name]))
        moved = substitute([use.value], self.centre)[0] + shift
        values = {  # a latent that enters only through another's law moves that one
            other.leaf: substitute([other.value], {use.value: moved} | self.centre)[0]
            if other is use or use.z in unknowns([other.value])
            else self.values[other.leaf]
            for other in self.integrand.uses
        }
        slopes, pairs = hessian(substitute([loglik], values)[0], [shift])
        exprs = substitute([slopes[0], pairs.get((0, 0), ZERO)], {shift: ZERO})
        slope, bend = np.nan_to_num(self.problem.values(exprs, theta, rows), posinf=0, neginf=0)
        size, bend = np.sqrt(np.mean(slope**2, axis=1)), np.mean(np.abs(bend), axis=1)
        return np.asarray(np.where(bend > 0, size / bend, 1 / size))


def _without_latents(problem: Problem, observations: list[Factor], rows: Rows) -> Problem:
    """An ordinary problem in the same coordinates, on statements from which the latents are gone."""
    other = problem.on(rows)
    other.observations, other.integrated, other.jeffreys = observations, False, False
    return other


def _measures(observation: Factor, use: Use) -> bool:
    """Whether a statement says that a column is a normal latent plus an error."""
    direct = observation.kind == "exact" and observation.response.op is COLUMN and use.per_row
    normal = use.law.name == observation.distribution.name == "normal"
    return direct and normal and observation.distribution.arguments()[0].expr is use.leaf


def latent_search(problem: Problem, rng: np.random.Generator, start: Mapping[str, float]) -> OptimizeResult:
    """As `search`, for a problem whose latents are integrated out."""
    objective, typical = criterion(problem), _Typical(problem)
    uses, simple = len(typical.integrand.uses), is_simple(typical.problem)
    with np.errstate(all="ignore"):
        pooled = search(typical.problem, rng)
        centres = pooled.theta[distinct(pooled.value, 1 if simple else 3, 0.5)]
        if not len(centres):
            centres = generic_points(typical.problem, rng)[:3]
        cheap = problem.rows.size * getattr(objective, "effort", 1) <= _CHEAP
        shares = np.repeat(_SHARES[: 4 if cheap else 2], len(centres))[:, None] * np.ones(uses)
        theta = typical.spread(np.resize(centres, (len(shares), centres.shape[1])), shares, rng)
        values = objective.value(theta, first_dataset(len(theta)))
        if not np.isfinite(values).any():
            theta = latent_points(problem, rng)
            values = objective.value(theta, first_dataset(len(theta)))
    order = distinct(values, len(values), apart=0.0)
    count = (1 if simple else 3) + cheap
    chosen = theta[order[:count]]
    found = maximise(objective, np.concatenate([_given(problem, start, theta[order[:1]]), chosen]))
    if not found.converged.any() and len(order) > count:
        found = OptimizeResult.join([found, maximise(objective, theta[order[count : count + 3]])])
    return found


def _given(problem: Problem, start: Mapping[str, float], base: Array) -> Array:
    """The user's start, completed from the best of the search's own."""
    if not start:
        return base[:0]
    transform = problem.transform
    values = transform.constrain(base[0] if len(base) else np.zeros(transform.size))
    for name, value in start.items():
        at = transform.positions([name]) if name in transform.layout else [transform.labels.index(name)]
        values[at] = value
        unknown = transform.parameters[transform.leaf(int(at[0])).name]
        if not unknown.low.min() <= value <= unknown.high.max() or (unknown.positive and value == 0):
            raise ModelError(f"start puts {name} at {value:g}, outside its range.")
    return transform.unconstrain(values)[None]


def latent_points(problem: Problem, rng: np.random.Generator) -> Array:
    """As `generic_points`, for a problem whose latents are integrated out."""
    typical = _Typical(problem)
    with np.errstate(all="ignore"):
        theta = generic_points(typical.problem, rng)
        theta = typical.spread(theta, rng.uniform(0.1, 1, (len(theta), len(typical.integrand.uses))), rng)
    shake = 0.05 * rng.standard_normal(theta.shape) * np.where(problem.transform.logged, 1.0, np.abs(theta))
    return np.clip(theta + shake, problem.transform.low, problem.transform.high)
