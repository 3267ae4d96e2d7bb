"""Starts for a model with latents: the maxima of the pooled model, each with several spreads for the latents."""

from __future__ import annotations

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import COLUMN, ZERO, Expr, column, parameter, substitute, unknowns
from thetahat.engine.rows import Rows
from thetahat.families.traits import IDENTITY
from thetahat.language.factor import Factor, Recording
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.conditional import ConditionalLatents
from thetahat.likelihood.marginal.factor_scores import factor_scores
from thetahat.likelihood.marginal.integrand import Integrand, RandomEffectTerm
from thetahat.likelihood.rows import RowSum
from thetahat.likelihood.terms import Term, TermSum
from thetahat.numerics.arrays import Array
from thetahat.optimize.trust_region import trust_region_newton

#: Spreads to try, the most typical first, as fractions of the spread that would explain all the scatter of the rows.
_FRACTIONS = np.array([0.6, 0.2, 0.04, 1.5])
_SAMPLE_ROWS = 500
_SHIFT = parameter("#shift")
_SCORES = column("#factor scores")


class PooledPilot:
    """The model with each latent replaced by a column that measures it, by factor scores, or by its value at z = 0."""

    def __init__(self, likelihood: LogLikelihood, integrand: Integrand) -> None:
        self._integrand = integrand
        self._centre = dict.fromkeys(integrand.variables, ZERO)
        self._replacements: dict[Expr, Expr] = {}
        factors = list(likelihood.observations)
        rows = integrand.with_lookups(likelihood.rows)
        for effect in integrand.effects:
            self._replacements[effect.leaf] = self._at_centre(effect.value)
            scores = None if _SCORES.name in rows.columns else factor_scores(likelihood, integrand, effect, rows)
            if scores is not None:  # for one latent only, since a second would get the same
                self._replacements[effect.leaf] = substitute([effect.value], {effect.z: _SCORES})[0]
                rows = Rows(rows.size, {**rows.columns, _SCORES.name: scores}, rows.weights)
            for at, factor in enumerate(factors):
                if _measures(factor, effect):
                    self._replacements[effect.leaf] = factor.response
                    distribution = effect.distribution.map(self._at_centre)
                    factors[at] = Factor(factor.label, Recording.EXACT, factor.parts, distribution)
                    break
        pooled = [factor.map(lambda expr: substitute([expr], self._replacements)[0]) for factor in factors]
        self.likelihood = RowSum(likelihood.transformed, rows).with_observations(pooled)

    def _at_centre(self, expr: Expr) -> Expr:
        return substitute([expr], self._centre)[0]

    def starts(self, maxima: Array, variants: int, rng: np.random.Generator) -> Array:
        """Points near the pooled maxima, at which the latents explain several fractions of the scatter."""
        fractions = np.repeat(_FRACTIONS[:variants], len(maxima))[:, None] * np.ones(len(self._centre))
        return self._with_spreads(np.resize(maxima, (len(fractions), maxima.shape[1])), fractions, rng)

    def scattered(self, points: Array, rng: np.random.Generator) -> Array:
        """The same with random fractions."""
        return self._with_spreads(points, rng.uniform(0.1, 1, (len(points), len(self._centre))), rng)

    def _with_spreads(self, theta: Array, fractions: Array, rng: np.random.Generator) -> Array:
        """Refit each theta under a penalty that makes the spreads these fractions (points, terms) of the scatter."""
        rows = self.likelihood.subsample(_SAMPLE_ROWS, rng)
        columns = dict(rows.columns)
        penalty = ZERO
        for k, effect in enumerate(self._integrand.effects):
            log_spread = ops.log(self._at_centre(gradient(effect.value, [effect.z])[0]))
            current = self.likelihood.evaluate([log_spread], theta, rows)[0]
            wanted = np.log(fractions[:, k] * self._scatter(effect, theta, rows))[:, None]
            target = column(f"#spread{k}")
            columns[target.name] = np.where(np.isfinite(wanted), wanted, current)
            miss = log_spread - target
            penalty -= ops.where(abs(miss) < np.inf, miss * miss, 0)
        term = Term(penalty, self._integrand.constraints, (), Rows(rows.size, columns, rows.weights))
        objective = TermSum([*self.likelihood.on(rows).terms, term], self.likelihood.transform)
        return trust_region_newton(objective, theta, np.arange(len(theta)), iterations=40, tolerance=0.5).theta

    def _scatter(self, effect: RandomEffectTerm, theta: Array, rows: Rows) -> Array:
        """How far one Newton step on each row alone would move the latent, as a root mean square."""
        replacement = self._replacements[effect.leaf]
        if replacement.op is COLUMN:
            return np.full(len(theta), np.std(rows.columns[replacement.name]))
        shifted = {effect.value: self._at_centre(effect.value) + _SHIFT} | self._centre
        values = dict(self._replacements)
        for other in self._integrand.effects:
            if other is effect or effect.z in unknowns([other.value]):  # a nested latent moves with its parent
                values[other.leaf] = substitute([other.value], shifted)[0]
        loglik = sum((factor.loglik() for factor in self._integrand.observations), ZERO)
        first, second = hessian(substitute([loglik], values)[0], [_SHIFT])
        exprs = substitute([first[0], second.get((0, 0), ZERO)], {_SHIFT: ZERO})
        slopes, curvatures = np.nan_to_num(self.likelihood.evaluate(exprs, theta, rows), posinf=0, neginf=0)
        slope = np.sqrt(np.mean(slopes**2, axis=1))
        curvature = np.mean(np.abs(curvatures), axis=1)
        return np.asarray(np.where(curvature > 0, slope / curvature, 1 / slope))


def with_known_latents(conditional: ConditionalLatents) -> LogLikelihood:
    """The model with each latent replaced by a column: its value at the conditional means of the z."""
    likelihood, effects, rows = conditional.likelihood, conditional.integrand.effects, conditional.rows
    exprs = [effect.value for effect in effects]
    values = np.zeros((len(effects), rows.size))
    for nodes in conditional.nodes_for(exprs, linear=True):
        means = (nodes.z * nodes.weights).sum(axis=1, keepdims=True)
        values[:, nodes.positions] = conditional.at_nodes(exprs, nodes.rows, dict(zip(nodes.seen, means, strict=True)))[
            :, 0
        ]
    columns = {f"#latent{k}": own for k, own in enumerate(values)}
    known = {effect.leaf: column(name) for effect, name in zip(effects, columns, strict=True)}
    factors = [factor.map(lambda expr: substitute([expr], known)[0]) for factor in likelihood.observations]
    extended = Rows(rows.size, {**rows.columns, **columns}, rows.weights)
    return RowSum(likelihood.transformed, extended).with_observations(factors)


def _measures(factor: Factor, effect: RandomEffectTerm) -> bool:
    """Whether a factor says that a column is a normal latent of its row, plus a normal error."""
    if factor.is_partial or not (factor.is_exact and factor.response.op is COLUMN and effect.per_row):
        return False
    latent, measured = effect.distribution.gaussian(), factor.distribution.gaussian()
    if latent is None or measured is None:
        return False
    return latent.link == measured.link == IDENTITY and measured.mean is effect.leaf
