"""The distribution of each row's latents given the fitted data, as weighted nodes.

A level that the fit has seen has its conditional distribution. A new one independently has that of its family.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from thetahat.engine.graph import ZERO, Expr, column, column_names, substitute, unknowns
from thetahat.engine.rows import Rows
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.blocks import BlockBatch, LevelBlocks
from thetahat.likelihood.marginal.integrand import Integrand, RandomEffectTerm, codes_in
from thetahat.likelihood.marginal.modes import find_modes
from thetahat.likelihood.marginal.plan import IntegrationPlan
from thetahat.likelihood.marginal.quadrature import Quadrature
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.blas import eigh
from thetahat.numerics.chunks import chunks
from thetahat.numerics.quadrature.rules import normal_rule, sinh_trapezoid
from thetahat.optimize.trust_region import first_dataset


@dataclass(frozen=True)
class QuadratureNodes:
    """Some rows, whose `seen` effects have the nodes `z` (effects, nodes, rows) with `weights` (nodes, rows)."""

    positions: Index
    rows: Rows
    seen: list[RandomEffectTerm]
    new: list[RandomEffectTerm]
    z: Array
    weights: Array


def known(effect: RandomEffectTerm) -> Expr:
    """The column that stands for a standard variable at given nodes."""
    return column(f"{effect.level_column}=")


def _by_batch(plan: IntegrationPlan, level_index: Index) -> Iterator[tuple[BlockBatch, Index, Index]]:
    """Each batch that holds the levels of some rows: itself, those rows, and their levels' places in it."""
    blocks = plan.grouping.block_of_level[level_index[0]]
    order = np.argsort(blocks, kind="stable")
    for batch in plan.batches:
        first, last = np.searchsorted(blocks[order], [batch.block_ids[0], batch.block_ids[-1] + 1])
        if first < last:
            held = order[first:last]
            yield batch, held, np.searchsorted(batch.level_ids, level_index[:, held])


class ConditionalLatents:
    """At one theta. `rows` are the likelihood's own, or new ones with its covariates."""

    def __init__(
        self,
        likelihood: LogLikelihood,
        integrand: Integrand,
        plan: IntegrationPlan,
        theta: Array,
        rows: Rows,
        seed: int,
    ) -> None:
        self.likelihood = likelihood
        self.integrand = integrand
        self.theta = theta[None]
        self.rows = integrand.with_lookups(rows)
        self._own = rows is likelihood.rows
        self._plan = plan
        self._seed = seed

    def nodes_for(
        self, exprs: Sequence[Expr], chosen: Index | None = None, linear: bool = False
    ) -> Iterator[QuadratureNodes]:
        """Each of the chosen rows once, with the effects in the expressions. If `linear`, two moments suffice."""
        leaves = set(unknowns(exprs))
        leaves |= set(unknowns(u.density for u in self.integrand.effects if u.z in leaves and u.density is not None))
        effects = [effect for effect in self.integrand.effects if effect.z in leaves]
        chosen = np.arange(self.rows.size) if chosen is None else chosen
        level_index = self._level_index(self._plan.grouping, effects, chosen)
        patterns = (level_index >= 0).T @ 2 ** np.arange(len(effects), dtype=object if len(effects) > 60 else np.intp)
        for pattern in np.unique(patterns):
            among = np.flatnonzero(patterns == pattern)
            is_seen = level_index[:, among[0]] >= 0
            seen = list(compress(effects, is_seen))
            new = list(compress(effects, ~is_seen))
            levels = level_index[is_seen][:, among]
            at = chosen[among]
            blocks = self._plan.grouping.block_of_level[levels]
            has_nodes = not self.integrand.gaussian and not self._plan.method.approximates_by_normal
            if seen and has_nodes and (blocks == blocks[0]).all():
                found = self._from_quadrature(levels)
            else:
                found = self._from_normal(seen, at, None if linear else 0)
            for some, z, weights in found:
                new_nodes = 251 if new and not linear else 1  # roughly, for the size of a chunk
                for few in chunks(len(some), len(weights) * new_nodes):
                    positions = at[some[few]]
                    yield QuadratureNodes(
                        positions, self.rows.take(positions), seen, new, z[:, :, few], weights[:, few]
                    )

    def _level_index(self, grouping: LevelBlocks, effects: list[RandomEffectTerm], chosen: Index) -> Index:
        """Each effect's level on each row, or -1 for a level that the grouping lacks."""
        level_index = np.empty((len(effects), len(chosen)), dtype=np.intp)
        for row, effect in zip(level_index, effects, strict=True):
            first, present = grouping.levels[effect.name]
            codes = codes_in(effect.leaf.args[0], self.rows)[chosen]
            places = np.minimum(np.searchsorted(present, codes), len(present) - 1)
            row[:] = np.where((present[places] == codes) & (self._own or not effect.per_row), first + places, -1)
        return level_index

    def _from_quadrature(self, level_index: Index) -> Iterator[tuple[Index, Array, Array]]:
        method = self._plan.method if isinstance(self._plan.method, Quadrature) else Quadrature(1, gaussian=False)
        for batch, held, at in _by_batch(self._plan, level_index):
            nodes = method.conditional_nodes(batch, self.theta, first_dataset(1))
            kept = nodes.weights[:, 0].max(axis=1) > 1e-40
            z, weights = nodes.z[kept, 0], nodes.weights[kept, 0]
            for some in chunks(len(held), len(z) * len(level_index)):
                yield held[some], z[:, at[:, some]].swapaxes(0, 1), weights[:, batch.block_of_level[at[0, some]]]

    def _from_normal(
        self, seen: list[RandomEffectTerm], chosen: Index, fineness: int | None
    ) -> Iterator[tuple[Index, Array, Array]]:
        """From the normal approximation at the mode."""
        points, weights = normal_rule(len(seen), fineness, self._seed)
        mean = np.zeros((len(seen), len(chosen)))
        covariance = np.zeros((len(chosen), len(seen), len(seen)))
        if seen:
            plan = self._plan if self._own or len(seen) == 1 else self._joined(seen, chosen)
            for batch, held, at in _by_batch(plan, self._level_index(plan.grouping, seen, chosen)):
                mode = find_modes(batch, self.theta, first_dataset(1))
                mean[:, held] = mode.z[0, at]
                covariance[held] = mode.factor.inverse()[0, batch.pattern.place(at.T[:, None], at.T[..., None])]
        sizes, vectors = eigh(np.nan_to_num(covariance))
        roots = vectors * np.sqrt(np.maximum(sizes, 0))[:, None]
        for span in chunks(len(chosen), len(weights) * max(1, len(seen))):
            z = mean[:, None, span] + np.einsum("nij,kj->ikn", roots[span], points)
            yield np.arange(len(chosen))[span], z, np.broadcast_to(weights[:, None], z.shape[1:])

    def _joined(self, seen: list[RandomEffectTerm], chosen: Index) -> IntegrationPlan:
        """The fitted rows, and copies of one of them with no weight that hold the seen levels of the chosen rows.

        They bring the covariances that those rows need into the sparsity pattern.
        """
        fitted = self.likelihood.rows
        rows = fitted.take(np.concatenate([np.arange(fitted.size), np.zeros_like(chosen)]))
        for name in column_names(effect.leaf for effect in seen):
            rows.columns[name][fitted.size :] = self.rows.columns[name][chosen]
        weights = np.concatenate([fitted.frequencies, np.zeros(len(chosen))])
        return IntegrationPlan(self.integrand, Rows(rows.size, rows.columns, weights))

    def at_nodes(
        self, exprs: Sequence[Expr], rows: Rows, z: dict[RandomEffectTerm, Array], theta: Array | None = None
    ) -> Array:
        """Expressions at nodes, each z of shape (nodes, rows): shape (expressions, nodes, rows)."""
        count = max((len(values) for values in z.values()), default=1)
        columns = {known(effect).name: np.ascontiguousarray(values) for effect, values in z.items()}
        exprs = substitute(exprs, {effect.z: known(effect) for effect in z})
        points = np.repeat(self.theta if theta is None else theta[None], count, axis=0)
        return self.likelihood.evaluate(exprs, points, Rows(rows.size, {**rows.columns, **columns}), np.arange(count))

    def with_new(self, nodes: QuadratureNodes, linear: bool) -> tuple[dict[RandomEffectTerm, Array], Array]:
        """Nodes (seen × new, rows) for all the effects, and the new nodes' probabilities (seen, new, rows)."""
        if nodes.new and self.integrand.is_discrete:
            return self._new_discrete(nodes)
        non_normal = [effect for effect in nodes.new if effect.density is not None]
        if len(nodes.new) == 1 and non_normal:
            points, widths = sinh_trapezoid(0 if nodes.seen else 2, 2)
            logs = np.log(widths)
        else:
            fineness = 0 if nodes.seen else 3
            points, weights = normal_rule(len(nodes.new), None if linear else fineness, self._seed)
            logs = np.log(weights) + sum(points[:, nodes.new.index(effect)] ** 2 / 2 for effect in non_normal)
        shape = len(nodes.weights), len(points), nodes.rows.size
        spread = [*nodes.z[:, :, None], *points.T[:, None, :, None]]
        z = {
            effect: np.broadcast_to(values, shape).reshape(-1, shape[2])
            for effect, values in zip([*nodes.seen, *nodes.new], spread, strict=True)
        }
        logs = np.broadcast_to(logs[:, None], shape)
        if non_normal:
            densities = [effect.density for effect in non_normal if effect.density is not None]
            logs = logs + self.at_nodes(densities, nodes.rows, z).sum(axis=0).reshape(shape)
        weights = np.nan_to_num(np.exp(logs))
        return z, weights / weights.sum(axis=1, keepdims=True)

    def _new_discrete(self, nodes: QuadratureNodes) -> tuple[dict[RandomEffectTerm, Array], Array]:
        """The same for a discrete latent, which is the only one of its row: the terms of its own distribution."""
        effect, size = nodes.new[0], nodes.rows.size
        alone = self.integrand.given({}, column("#own"))
        alone.formula = ZERO
        plan = IntegrationPlan(alone, Rows(size, {**nodes.rows.columns, "#own": np.arange(size, dtype=float)}))
        assert isinstance(plan.method, Quadrature)
        found = plan.method.conditional_nodes(BlockBatch(plan.grouping, np.arange(size)), self.theta, first_dataset(1))
        return {effect: found.z[:, 0]}, found.weights.swapaxes(0, 1)

    def log_density(self, nodes: QuadratureNodes) -> Array:
        """Each row's log-likelihood at each seen node, with its new latents integrated out: shape (nodes, rows)."""
        z = dict(zip(nodes.seen, nodes.z, strict=True))
        size = nodes.rows.size
        if not nodes.new:
            return np.asarray(self.at_nodes([self.integrand.formula], nodes.rows, z)[0])
        integrand = self.integrand.given({effect.z: known(effect) for effect in z}, column("#own"))
        columns = {known(effect).name: values for effect, values in z.items()} | {"#own": np.arange(size, dtype=float)}
        plan = IntegrationPlan(integrand, Rows(size, {**nodes.rows.columns, **columns}))
        values = np.empty(nodes.weights.shape)
        theta = np.repeat(self.theta, len(values), axis=0)
        for batch in plan.batches:  # each seen node is a data set
            found = plan.method.integrate(batch, theta, np.arange(len(values)), 0).values
            values[:, batch.row_ids] = found[:, batch.terms[0].block]
        return values
