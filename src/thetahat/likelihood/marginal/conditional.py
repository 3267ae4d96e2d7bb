"""The distribution of each row's latents given the fitted data, as weighted nodes.

A level that the fit has seen has its conditional distribution. A new one independently has that of its family.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.engine.graph import Expr, column, substitute, unknowns
from thetahat.engine.rows import Rows
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.blocks import Grouping, spans
from thetahat.likelihood.marginal.integrand import RandomEffectTerm, codes_in
from thetahat.likelihood.marginal.likelihood import MarginalLikelihood
from thetahat.likelihood.marginal.modes import find_modes
from thetahat.likelihood.marginal.plan import IntegrationPlan
from thetahat.likelihood.marginal.quadrature import Quadrature, hermite, trapezoid
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.trust_region import first_dataset

#: Axes -> Gauss-Hermite nodes on each. Past that there are so many random points.
_NODES, _DRAWS = {2: 15, 3: 7, 4: 5}, 1024


@lru_cache(maxsize=32)
def normal_nodes(axes: int, fineness: int | None, seed: int) -> tuple[Array, Array]:
    """Points (nodes, axes) and probabilities that stand for a standard normal. With None, for two moments alone."""
    if not axes:
        return np.zeros((1, 0)), np.ones(1)
    if fineness is None:
        return np.sqrt(axes) * np.concatenate([np.eye(axes), -np.eye(axes)]), np.full(2 * axes, 0.5 / axes)
    if axes > max(_NODES):
        half = np.linalg.qr(np.random.default_rng(seed).standard_normal((_DRAWS // 2, axes)))[0] * np.sqrt(_DRAWS / 2)
        return np.concatenate([half, -half]), np.full(_DRAWS, 1 / _DRAWS)
    rule = trapezoid(fineness, 0) if axes == 1 else hermite(_NODES[axes], axes)
    shares = np.exp(rule.weights[:, -1] - (rule.points**2).sum(axis=1) / 2)
    return rule.points[shares > 1e-40], shares[shares > 1e-40] / shares.sum()


@dataclass(frozen=True)
class Cloud:
    """Some rows, for which the `seen` uses have nodes `z` (uses, nodes, rows) of probability `shares` (nodes, rows)."""

    positions: Index
    rows: Rows
    seen: list[RandomEffectTerm]
    new: list[RandomEffectTerm]
    z: Array
    shares: Array


def known(effect: RandomEffectTerm) -> Expr:
    """The column that stands for a standard variable at given nodes."""
    return column(f"{effect.level_column}=")


class Conditional:
    """At one theta. `rows` are the problem's own, or new ones with its covariates."""

    def __init__(self, likelihood: LogLikelihood, theta: Array, rows: Rows, seed: int = 0) -> None:
        assert isinstance(likelihood, MarginalLikelihood)
        self.likelihood, self.theta, self.integrand = likelihood, theta[None], likelihood.integrand
        self._own, self.rows = rows is likelihood.rows, self.integrand.with_lookups(rows)
        self._plan, self._seed = likelihood.plan, seed

    def clouds(self, exprs: Sequence[Expr], chosen: Index | None = None, linear: bool = False) -> Iterator[Cloud]:
        """Each of the chosen rows once, with the uses that the expressions hold. If `linear`, two moments suffice."""
        leaves = set(unknowns(exprs))
        leaves |= set(unknowns(u.density for u in self.integrand.effects if u.z in leaves and u.density is not None))
        effects = [effect for effect in self.integrand.effects if effect.z in leaves]
        chosen = np.arange(self.rows.size) if chosen is None else chosen
        level_index = self._level_index(self._plan.grouping, effects, chosen)
        patterns = (level_index >= 0).T @ 2 ** np.arange(len(effects), dtype=object if len(effects) > 60 else np.intp)
        for pattern in np.unique(patterns):
            among = np.flatnonzero(patterns == pattern)
            flags = level_index[:, among[0]] >= 0
            seen, new = (
                [effect for effect, flag in zip(effects, flags, strict=True) if flag == side] for side in (True, False)
            )
            own, at = level_index[flags][:, among], chosen[among]
            blocks = self._plan.grouping.block_of_level[own]
            if (
                seen
                and not self.integrand.gaussian
                and self._plan.method.name != "laplace"
                and (blocks == blocks[0]).all()
            ):
                found = self._from_quadrature(own)
            else:
                found = self._from_normal(seen, at, None if linear else 0)
            for some, z, shares in found:
                for few in spans(len(some), len(shares) * (1 + 250 * bool(new and not linear))):
                    positions = at[some[few]]
                    yield Cloud(positions, self.rows.take(positions), seen, new, z[:, :, few], shares[:, few])

    def _level_index(self, grouping: Grouping, effects: list[RandomEffectTerm], chosen: Index) -> Index:
        """Each use's level on each row, or -1 for a level that the grouping lacks."""
        level_index = np.empty((len(effects), len(chosen)), dtype=np.intp)
        for row, effect in zip(level_index, effects, strict=True):
            (first, present), codes = grouping.levels[effect.name], codes_in(effect.leaf.args[0], self.rows)[chosen]
            places = np.minimum(np.searchsorted(present, codes), len(present) - 1)
            row[:] = np.where((present[places] == codes) & (self._own or not effect.per_row), first + places, -1)
        return level_index

    def _from_quadrature(self, level_index: Index) -> Iterator[tuple[Index, Array, Array]]:
        method, grouping = self._plan.method, self._plan.grouping
        method = method if isinstance(method, Quadrature) else Quadrature(1, gaussian=False)
        blocks = grouping.block_of_level[level_index[0]]
        order = np.argsort(blocks, kind="stable")
        for batch in self._plan.batches:
            first, last = np.searchsorted(blocks[order], [batch.block_ids[0], batch.block_ids[-1] + 1])
            if first < last:
                nodes = next(
                    method.nodes(batch, self.theta, first_dataset(1), find_modes(batch, self.theta, first_dataset(1)))
                )
                kept = nodes.weights[:, 0].max(axis=1) > 1e-40
                z, shares = nodes.z[kept, 0], nodes.weights[kept, 0]
                for span in spans(last - first, len(z) * len(level_index)):
                    some = order[first:last][span]
                    at = np.searchsorted(batch.level_ids, level_index[:, some])
                    yield some, z[:, at].swapaxes(0, 1), shares[:, batch.block_of_level[at[0]]]

    def _from_normal(
        self, seen: list[RandomEffectTerm], chosen: Index, fineness: int | None
    ) -> Iterator[tuple[Index, Array, Array]]:
        """From the normal at the peak. New rows join with weight 0, which brings their entries into the pattern."""
        points, shares = normal_nodes(len(seen), fineness, self._seed)
        mean, covariance = np.zeros((len(seen), len(chosen))), np.zeros((len(chosen), len(seen), len(seen)))
        if seen:
            plan = self._plan if self._own or len(seen) == 1 else self._joined(seen, chosen)
            level_index = self._level_index(plan.grouping, seen, chosen)
            blocks = plan.grouping.block_of_level[level_index[0]]
            order = np.argsort(blocks, kind="stable")
            for batch in plan.batches:
                first, last = np.searchsorted(blocks[order], [batch.block_ids[0], batch.block_ids[-1] + 1])
                if len(some := order[first:last]):
                    mode = find_modes(batch, self.theta, first_dataset(1))
                    at = np.searchsorted(batch.level_ids, level_index[:, some])
                    mean[:, some] = mode.z[0, at]
                    covariance[some] = mode.factor.inverse()[0, batch.pattern.place(at.T[:, None], at.T[..., None])]
        sizes, vectors = np.linalg.eigh(np.nan_to_num(covariance))
        roots = vectors * np.sqrt(np.maximum(sizes, 0))[:, None]
        for span in spans(len(chosen), len(shares) * max(1, len(seen))):
            z = mean[:, None, span] + np.einsum("nij,kj->ikn", roots[span], points)
            yield np.arange(len(chosen))[span], z, np.broadcast_to(shares[:, None], z.shape[1:])

    def _joined(self, seen: list[RandomEffectTerm], chosen: Index) -> IntegrationPlan:
        """The fitted rows, and copies of one of them with no weight that hold the seen levels of the chosen rows."""
        fitted = self.likelihood.rows
        rows = fitted.take(np.concatenate([np.arange(fitted.size), np.zeros_like(chosen)]))
        for name in {effect.leaf.args[0].name for effect in seen if effect.leaf.by_row}:
            rows.columns[name][fitted.size :] = self.rows.columns[name][chosen]
        weights = np.concatenate([fitted.frequencies, np.zeros(len(chosen))])
        return IntegrationPlan(self.integrand, self.likelihood.transform, Rows(rows.size, rows.columns, weights))

    def at_nodes(
        self, exprs: Sequence[Expr], rows: Rows, z: dict[RandomEffectTerm, Array], theta: Array | None = None
    ) -> Array:
        """Expressions at nodes, each z of shape (nodes, rows): shape (expressions, nodes, rows)."""
        count = max((len(values) for values in z.values()), default=1)
        columns = {known(effect).name: np.ascontiguousarray(values) for effect, values in z.items()}
        exprs = substitute(exprs, {effect.z: known(effect) for effect in z})
        points = np.repeat(self.theta if theta is None else theta[None], count, axis=0)
        return self.likelihood.evaluate(exprs, points, Rows(rows.size, {**rows.columns, **columns}), np.arange(count))

    def with_new(self, cloud: Cloud, linear: bool) -> tuple[dict[RandomEffectTerm, Array], Array]:
        """Nodes (seen × new, rows) for all the uses, and their probabilities (seen, new, rows)."""
        heavy = [effect for effect in cloud.new if effect.density is not None]
        if len(cloud.new) == 1 and heavy:
            rule = trapezoid(0 if cloud.seen else 2, 2)
            points, logs = rule.points, rule.weights[:, 0]
        else:
            points, shares = normal_nodes(len(cloud.new), None if linear else 0 if cloud.seen else 3, self._seed)
            logs = np.log(shares) + sum(points[:, cloud.new.index(effect)] ** 2 / 2 for effect in heavy)
        shape = len(cloud.shares), len(points), cloud.rows.size
        spread = [*cloud.z[:, :, None], *points.T[:, None, :, None]]
        z = {
            effect: np.broadcast_to(values, shape).reshape(-1, shape[2])
            for effect, values in zip([*cloud.seen, *cloud.new], spread, strict=True)
        }
        logs = np.broadcast_to(logs[:, None], shape)
        if heavy:
            densities = [effect.density for effect in heavy if effect.density is not None]
            logs = logs + self.at_nodes(densities, cloud.rows, z).sum(axis=0).reshape(shape)
        shares = np.nan_to_num(np.exp(logs))
        return z, cloud.shares[:, None] * shares / shares.sum(axis=1, keepdims=True)

    def log_density(self, cloud: Cloud) -> Array:
        """Each row's log-likelihood at each seen node, with its new latents integrated out: shape (nodes, rows)."""
        z, size = dict(zip(cloud.seen, cloud.z, strict=True)), cloud.rows.size
        if not cloud.new:
            return np.asarray(self.at_nodes([self.integrand.formula], cloud.rows, z)[0])
        integrand = self.integrand.given({effect.z: known(effect) for effect in z}, column("#own"))
        columns = {known(effect).name: values for effect, values in z.items()} | {"#own": np.arange(size, dtype=float)}
        plan = IntegrationPlan(integrand, self.likelihood.transform, Rows(size, {**cloud.rows.columns, **columns}))
        values, dataset_index = np.empty(cloud.shares.shape), np.arange(len(cloud.shares))
        for batch in plan.batches:
            found = plan.method.integrate(
                batch, np.repeat(self.theta, len(dataset_index), axis=0), dataset_index, 0
            ).values
            values[:, batch.row_ids] = found[:, batch.terms[0].block]
        return values
