"""The predictive distribution of a model with latents: a mixture over the quadrature nodes of each row's latents."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, column, constant
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.families.base import REAL, Distribution
from thetahat.families.derived import INF, MINUS_INF, within
from thetahat.families.traits import IDENTITY
from thetahat.language.competing import response_factor
from thetahat.language.factor import Factor
from thetahat.likelihood.marginal.conditional import ConditionalLatents, QuadratureNodes
from thetahat.likelihood.marginal.integrand import RandomEffectTerm, codes_in
from thetahat.likelihood.predictive import (
    LatentDeviates,
    LatentEstimate,
    Moments,
    Predictive,
    in_range,
    mixture_moments,
    weighted_sum,
)
from thetahat.numerics.arrays import Array, Index, Mask

_POINT = "#point"


class MixturePredictive(Predictive):
    """A seen group has its own mean. A new one has the mean over all groups, and its latents' spread is noise."""

    def __init__(self, conditional: ConditionalLatents) -> None:
        self._conditional = conditional
        self._integrand = conditional.integrand
        self._likelihood = conditional.likelihood
        self._rows = conditional.rows

    def _law(self, which: int) -> Distribution:
        return response_factor(self._likelihood.observations, which).distribution.map(self._integrand.standard)

    def _is_linear(self, expr: Expr) -> bool:
        """Whether an expression is linear in latents that are jointly normal given the data."""
        integrand = self._integrand
        return integrand.gaussian and not integrand.varies(*gradient(expr, [effect.z for effect in integrand.effects]))

    def _joint_nodes(
        self, exprs: Sequence[Expr]
    ) -> Iterator[tuple[QuadratureNodes, dict[RandomEffectTerm, Array], Array]]:
        """Some rows, the nodes of their seen and new latents together, and the probabilities (nodes, rows)."""
        for nodes in self._conditional.nodes_for(exprs):
            z, new_weights = self._conditional.with_new(nodes, linear=False)
            yield nodes, z, (nodes.weights[:, None] * new_weights).reshape(-1, nodes.rows.size)

    def is_normal(self, which: int) -> bool:
        form = self._law(which).gaussian()
        if form is None or form.link != IDENTITY:
            return False
        return self._is_linear(form.mean) and not self._integrand.varies(form.sd)

    def moments(self, which: int) -> Moments:
        law = self._law(which)
        return self._averaged([law.mean(), law.variance()], linear=self.is_normal(which))

    def category_moments(self, which: int, category: int) -> Moments:
        weights = self._law(which).category_weights()
        assert weights is not None
        probability = weights.probabilities[category]
        return self._averaged([probability, probability * (1 - probability)], linear=False)

    def expression_moments(self, expr: Expr) -> Moments:
        expr = self._integrand.standard(expr)
        return self._averaged([expr, ZERO], linear=self._is_linear(expr))

    @np.errstate(all="ignore")
    def _averaged(self, exprs: Sequence[Expr], linear: bool) -> Moments:
        """From the expressions of a mean and a variance given the latents."""
        result = np.empty((3, self._rows.size))
        for nodes in self._conditional.nodes_for(exprs, linear=linear):
            z, new_weights = self._conditional.with_new(nodes, linear)
            values = self._conditional.at_nodes(exprs, nodes.rows, z).reshape(2, *new_weights.shape)
            means, variances = mixture_moments(new_weights.swapaxes(0, 1), *values.swapaxes(1, 2))
            mean, latent_variance = mixture_moments(nodes.weights, means)
            result[:, nodes.positions] = mean, weighted_sum(nodes.weights, variances), latent_variance
        return Moments(*result)

    @np.errstate(all="ignore")
    def quantiles(self, which: int, tail: Array) -> tuple[Array, Array]:
        law = self._law(which)
        low, high = np.empty((2, len(tail)))
        for nodes, z, weights in self._joint_nodes([argument.expr for argument in law.arguments()]):
            kept = weights.max(axis=1) > 1e-12
            z = {effect: values[kept] for effect, values in z.items()}
            for side, ends in ((-1, low), (1, high)):
                ends[nodes.positions] = self._quantile(law, nodes.rows, z, weights[kept], tail[nodes.positions], side)
        return low, high

    @np.errstate(all="ignore")
    def covers(self, which: int, tail: Array, value: float) -> Mask:
        """By the two tail probabilities of the value, which need no search."""
        law = self._law(which)
        at_most, above = (math.floor(value), math.ceil(value) - 1) if law.discrete else (value, value)
        tails = [ops.exp(law.logcdf(constant(at_most))), ops.exp(law.logsf(constant(above)))]
        covered = np.empty(len(tail), dtype=bool)
        for nodes, z, weights in self._joint_nodes(tails):
            probabilities = self._conditional.at_nodes(tails, nodes.rows, z).swapaxes(0, 1)
            covered[nodes.positions] = (
                weighted_sum(weights[:, None], probabilities).min(axis=0) >= tail[nodes.positions]
            )
        return covered

    def _quantile(
        self, law: Distribution, rows: Rows, z: dict[RandomEffectTerm, Array], weights: Array, tail: Array, side: int
    ) -> Array:
        """The value with probability `tail` beyond it: above if `side` is 1, below if -1. NaN if none is found."""
        from scipy.optimize import elementwise

        def at(expr: Expr, point: Array, some: Index, nodes: dict[RandomEffectTerm, Array]) -> Array:
            chosen = Rows(len(some), {**rows.take(some).columns, _POINT: point})
            return np.asarray(self._conditional.at_nodes([expr], chosen, {u: x[:, some] for u, x in nodes.items()})[0])

        every = np.arange(len(tail))
        mean_z = {effect: weighted_sum(weights, x)[None] for effect, x in z.items()}
        quantile = law.quantile(column(_POINT))
        median = at(quantile, np.full(len(tail), 0.5), every, mean_z)[0]
        start = at(quantile, tail if side < 0 else 1 - tail, every, mean_z)[0]
        step = np.maximum(np.abs(start - median), 1.0 if law.discrete else 0.0)
        log_tail = law.logcdf(column(_POINT)) if side < 0 else law.logsf(column(_POINT))

        def excess(y: Array, some: Index) -> Array:
            some = some.ravel()
            beyond = weighted_sum(weights[:, some], np.exp(at(log_tail, y.ravel(), some, z)))
            return (side * (1 - beyond / tail[some])).reshape(y.shape)

        bracket = elementwise.bracket_root(excess, start - step, start + step, args=(every,)).bracket
        near = 0.25 if law.discrete else 0.0  # a count's root is at a jump
        root = elementwise.find_root(
            excess, bracket, args=(every,), tolerances={"xatol": near, "fatol": 1e-10}, maxiter=200
        )
        found = np.where(root.success, root.x, np.nan)
        return np.asarray(np.round(found) + 0.0 if law.discrete else found)

    @np.errstate(all="ignore")
    def out_of_range(self, which: int) -> dict[str, Mask]:
        """An argument counts as out of range where that is more likely than not."""
        law = self._likelihood.observations[which].distribution.map(self._integrand.standard)
        found: dict[str, Mask] = {}
        for expr, domain, label in law.arguments():
            if domain == REAL or (expr.op is ops.exp and domain.high == np.inf) or expr.op in (ops.expit, ops.ndtr):
                continue
            inside = np.empty(self._rows.size)
            for nodes, z, weights in self._joint_nodes([expr]):
                values = self._conditional.at_nodes([expr], nodes.rows, z)[0]
                inside[nodes.positions] = weighted_sum(weights, in_range(domain, values).astype(float))
            if (inside < 0.5).any():
                found[label] = found.get(label, False) | (inside < 0.5)
        return found

    @np.errstate(all="ignore")
    def log_density(self) -> Array:
        factors = {at: factor for at, factor in enumerate(self._likelihood.observations) if factor.by_row}
        which, first = next(iter(factors.items()))
        if len(factors) == 1 and first.is_exact and self.is_normal(which):
            mean, noise_variance, latent_variance = self.moments(which)
            variance = noise_variance + latent_variance
            residuals = on_rows(first.response, self._rows) - mean
            result = -(residuals**2 / variance + np.log(2 * np.pi * variance)) / 2
        else:
            result = np.empty(self._rows.size)
            exprs = [self._integrand.formula, *(effect.z for effect in self._integrand.effects)]
            for nodes in self._conditional.nodes_for(exprs):
                logs = np.log(nodes.weights) + self._conditional.log_density(nodes)
                result[nodes.positions] = special.logsumexp(np.where(nodes.weights > 0, logs, -np.inf), axis=0)
        for factor in factors.values():
            result[self._off_support(factor)] = -np.inf
        for which in factors:
            for outside in self.out_of_range(which).values():
                result[outside] = np.nan
        return np.asarray(result)

    def _off_support(self, factor: Factor) -> Mask:
        """The rows whose value no latent makes possible. The integrand assumes that there are none."""
        y = factor.response
        support = factor.distribution.map(self._integrand.standard).support()
        low = MINUS_INF if self._integrand.varies(support.low) else support.low
        high = INF if self._integrand.varies(support.high) else support.high
        possible = within(y, support._replace(low=low, high=high))
        if factor.distribution.discrete:
            possible *= ops.equal(y, ops.floor(y))
        return np.asarray(self._conditional.at_nodes([factor.seen * (1 - possible)], self._rows, {})[0, 0] > 0)

    @np.errstate(all="ignore")
    def expectations(self, exprs: Sequence[Expr], chosen: Index, rough: bool = False) -> Array:
        exprs = [self._integrand.standard(expr) for expr in exprs]
        result = np.empty((len(exprs), self._rows.size))
        for nodes in self._conditional.nodes_for(exprs, chosen, rough):
            z, new_weights = self._conditional.with_new(nodes, rough)
            weights = (nodes.weights[:, None] * new_weights).reshape(-1, 1, nodes.rows.size)
            values = self._conditional.at_nodes(exprs, nodes.rows, z)
            result[:, nodes.positions] = weighted_sum(weights, values.swapaxes(0, 1))
        return result[:, chosen]

    def latent_deviates(self) -> list[LatentDeviates]:
        found = []
        for effect in self._integrand.effects:
            if effect.density is None and effect.name not in self._likelihood.model.smooth_latents:
                codes = codes_in(effect.leaf.args[0], self._rows)
                levels, first_rows = np.unique(codes, return_index=True)
                mean, square = self.expectations([effect.z, effect.z**2], first_rows, rough=True)
                found.append(LatentDeviates(effect.name, codes, levels, mean, square - mean**2))
        return found

    @np.errstate(all="ignore")
    def latents(self, limit: Array) -> dict[str, LatentEstimate]:
        latents = self._likelihood.model.latents
        found = {name: np.full((2, latent.size), np.nan) for name, latent in latents.items()}
        for effect in self._integrand.effects if not np.isnan(limit).any() else ():
            codes = codes_in(effect.leaf.args[0], self._rows)
            first_rows = np.unique(codes, return_index=True)[1]
            for nodes in self._conditional.nodes_for([effect.value], first_rows, self._is_linear(effect.value)):
                z = dict(zip(nodes.seen, nodes.z, strict=True))
                values = self._conditional.at_nodes([effect.value], nodes.rows, z, limit)[0]
                if np.isnan(values).any():  # the family is undefined in the limit itself
                    values = self._conditional.at_nodes([effect.value], nodes.rows, z)[0]
                mean, variance = mixture_moments(nodes.weights, values)
                found[effect.name][:, codes[nodes.positions]] = mean, np.sqrt(variance)
        return {
            label: LatentEstimate(*pair)
            for name, latent in latents.items()
            for label, pair in zip(latent.labels, found[name].T.tolist(), strict=True)
        }
