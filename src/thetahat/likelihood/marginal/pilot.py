"""Start values with latents: the ordinary search with each latent at a typical value, then several spreads."""

from __future__ import annotations

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import COLUMN, ZERO, Expr, column, parameter, substitute, unknowns
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.language.factor import Factor, Recording
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.integrand import Integrand, RandomEffectTerm
from thetahat.likelihood.rows import RowSum
from thetahat.likelihood.terms import Term, TermSum
from thetahat.numerics.arrays import Array
from thetahat.optimize.trust_region import trust_region_newton

#: Spreads to try, as shares of that which would explain all the scatter of the rows.
_SHARES = np.array([0.6, 0.2, 0.04, 1.5])
_SAMPLE = 500


class PooledPilot:
    """The problem with each latent replaced by a column that measures it, or else by its value at z = 0."""

    def __init__(self, likelihood: LogLikelihood, integrand: Integrand) -> None:
        self.integrand = integrand
        self.centre = dict.fromkeys((effect.z for effect in self.integrand.effects), ZERO)
        self.values: dict[Expr, Expr] = {}
        observations = list(likelihood.observations)
        for effect in self.integrand.effects:
            self.values[effect.leaf] = substitute([effect.value], self.centre)[0]
            if (measure := next((o for o in observations if _measures(o, effect)), None)) is not None:
                self.values[effect.leaf] = measure.response
                law = effect.law.map(lambda expr: substitute([expr], self.centre)[0])
                observations[observations.index(measure)] = Factor(measure.label, Recording.EXACT, measure.parts, law)
        observations = [o.map(lambda expr: substitute([expr], self.values)[0]) for o in observations]
        self.likelihood = RowSum(likelihood.transformed, integrand.with_lookups(likelihood.rows)).with_observations(
            observations
        )

    def starts(self, maxima: Array, variants: int, rng: np.random.Generator) -> Array:
        """Points near the pooled maxima, at which the latents explain several shares of the scatter."""
        shares = np.repeat(_SHARES[:variants], len(maxima))[:, None] * np.ones(len(self.integrand.effects))
        return self._spread(np.resize(maxima, (len(shares), maxima.shape[1])), shares, rng)

    def scattered(self, points: Array, rng: np.random.Generator) -> Array:
        """The same with random shares."""
        return self._spread(points, rng.uniform(0.1, 1, (len(points), len(self.integrand.effects))), rng)

    def _spread(self, theta: Array, shares: Array, rng: np.random.Generator) -> Array:
        """Points near each theta at which the latents have the given shares (points, uses) of the rows' scatter."""
        rows, layout = self.likelihood.subsample(_SAMPLE, rng), self.likelihood.transform.layout
        sample = self.likelihood.on(rows)
        penalty, targets = ZERO, {}
        for k, effect in enumerate(self.integrand.effects):
            width = ops.log(substitute(gradient(effect.value, [effect.z]), self.centre)[0])
            now = program([width], layout).values(theta, rows)[0]
            wanted = np.log(shares[:, k] * self._scatter(effect, theta, rows))[:, None]
            targets[f"#spread{k}"] = np.where(np.isfinite(wanted), wanted, now)
            miss = width - column(f"#spread{k}")
            penalty -= ops.where(abs(miss) < np.inf, miss * miss, 0)
        aimed = Term(
            penalty, self.integrand.constraints, (), Rows(rows.size, {**rows.columns, **targets}, rows.weights)
        )
        objective = TermSum([*sample.terms, aimed], self.likelihood.transform)
        return trust_region_newton(objective, theta, np.arange(len(theta)), iterations=40, tolerance=0.5).theta

    def _scatter(self, effect: RandomEffectTerm, theta: Array, rows: Rows) -> Array:
        """How far one Newton step on each row alone would move the latent, as a root mean square."""
        shift, observations = parameter("#shift"), self.integrand.observations
        loglik = sum((observation.loglik() for observation in observations), ZERO)
        if self.values[effect.leaf].op is COLUMN:
            return np.full(len(theta), np.std(rows.columns[self.values[effect.leaf].name]))
        moved = substitute([effect.value], self.centre)[0] + shift
        values = {  # a latent that enters only through another's law moves that one
            other.leaf: substitute([other.value], {effect.value: moved} | self.centre)[0]
            if other is effect or effect.z in unknowns([other.value])
            else self.values[other.leaf]
            for other in self.integrand.effects
        }
        slopes, pairs = hessian(substitute([loglik], values)[0], [shift])
        exprs = substitute([slopes[0], pairs.get((0, 0), ZERO)], {shift: ZERO})
        slope, bend = np.nan_to_num(self.likelihood.evaluate(exprs, theta, rows), posinf=0, neginf=0)
        size, bend = np.sqrt(np.mean(slope**2, axis=1)), np.mean(np.abs(bend), axis=1)
        return np.asarray(np.where(bend > 0, size / bend, 1 / size))


def _measures(observation: Factor, effect: RandomEffectTerm) -> bool:
    """Whether a statement says that a column is a normal latent plus an error."""
    direct = observation.kind == "exact" and observation.response.op is COLUMN and effect.per_row
    normal = effect.law.name == observation.distribution.name == "normal"
    return direct and normal and observation.distribution.arguments()[0].expr is effect.leaf
