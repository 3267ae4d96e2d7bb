"""The marginal likelihood as an objective for the solver."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.findings import Finding
from thetahat.language.steps import depends_on_past
from thetahat.likelihood.base import LogLikelihood, Pilot, Simulator
from thetahat.likelihood.marginal.blocks import BlockBatch
from thetahat.likelihood.marginal.conditional import ConditionalLatents
from thetahat.likelihood.marginal.findings import group_findings
from thetahat.likelihood.marginal.imputation import ImputedPilot
from thetahat.likelihood.marginal.integrand import Integrand
from thetahat.likelihood.marginal.method import Integrals, IntegrationMethod
from thetahat.likelihood.marginal.pilot import PooledPilot, with_known_latents
from thetahat.likelihood.marginal.plan import IntegrationPlan, groups_differ
from thetahat.likelihood.marginal.predictive import MixturePredictive
from thetahat.likelihood.marginal.summation import Summation, draw_from
from thetahat.likelihood.predictive import Predictive
from thetahat.likelihood.series.simulation import SeriesSimulator
from thetahat.likelihood.simulation import RowSimulator
from thetahat.likelihood.terms import TermSum
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.optimize.trust_region import first_dataset
from thetahat.tables.units import UnitKind, Units

#: The curvature in a logarithm below which it is rounding error: a spread has then shrunk by a factor of 1e13.
_VANISHED = 1e-26
#: A method's `effort` holds for up to this many latents in a row.
_FEW_EFFECTS = 5


def without_vanished(score: Array, information: Array, logged: Mask) -> tuple[Array, Array]:
    """With zeros for each logarithm whose derivatives are only rounding error."""
    kept = ~(logged & (np.abs(np.einsum("bii->bi", information)) + np.abs(score) < _VANISHED))
    return score * kept, information * kept[:, None] * kept[..., None]


class _SharedIntegrand:
    """Builds the Integrand on first use, once for a likelihood and all its copies on other rows."""

    def __init__(self, transformed: TransformedModel, observed: Rows) -> None:
        self.transformed, self.observed = transformed, observed

    def __reduce__(self) -> tuple[type[_SharedIntegrand], tuple[TransformedModel, Rows]]:
        return _SharedIntegrand, (self.transformed, self.observed)

    @cached_property
    def integrand(self) -> Integrand:
        return Integrand(self.transformed, self.observed)


@dataclass(frozen=True, eq=False)
class MarginalLikelihood(LogLikelihood):
    """The latents stand in `observations` as gathers that are no coordinates. The units are the blocks."""

    shared: _SharedIntegrand
    #: Whether it integrates with few nodes, which serves only to come near a maximum.
    is_coarse: bool = False

    @staticmethod
    def of(transformed: TransformedModel, rows: Rows) -> MarginalLikelihood:
        """The marginal likelihood of observed rows."""
        return MarginalLikelihood(transformed, rows, _SharedIntegrand(transformed, rows))

    def with_model(self, transformed: TransformedModel) -> Self:
        return replace(self, transformed=transformed, shared=_SharedIntegrand(transformed, self.shared.observed))

    @property
    def integrand(self) -> Integrand:
        """What is integrated."""
        return self.shared.integrand

    @cached_property
    def _plans(self) -> list[IntegrationPlan]:
        """One for all the data sets, or one for each if their groups differ."""
        datasets = map(self.rows.single, range(self.rows.n_datasets)) if self._groups_differ else [self.rows]
        return [IntegrationPlan(self.integrand, rows, self.is_coarse) for rows in datasets]

    @cached_property
    def _groups_differ(self) -> bool:
        return groups_differ(self.integrand, self.rows)

    @property
    def plan(self) -> IntegrationPlan:
        """The blocks of the first data set, and the method of integration."""
        return self._plans[0]

    @property
    def _blocks(self) -> int:
        return max(plan.grouping.blocks for plan in self._plans)

    @cached_property
    def _rest(self) -> TermSum:
        return TermSum(self.other_terms, self.transform)

    @property
    def cost(self) -> float:
        """A row has a second derivative for each pair of its latents, which tells when it has many, as in a smooth."""
        return self.plan.method.effort * max(1.0, (len(self.integrand.effects) / _FEW_EFFECTS) ** 2)

    @property
    def method(self) -> str:
        return self.plan.method.name

    @property
    def is_approximate(self) -> bool:
        return self.plan.method.approximates_by_normal

    @cached_property
    def units(self) -> Units:
        """A block occurs once, or as often as its weight if it is a row with latents of its own."""
        grouping = self.plan.grouping
        copies = np.empty(grouping.blocks)
        for batch in self.plan.batches:
            copies[batch.block_ids] = batch.copies(first_dataset(1))[0]
        return Units(self.rows, UnitKind.BLOCKS, (np.asarray(grouping.block_of_row[: self.rows.size]), copies))

    def n_groups(self, dataset_index: Index) -> Array:
        per_row = self.model.latents.keys() & self.model.per_row
        ungrouped = per_row | self.model.smooth_latents
        levels = [latent.size for name, latent in self.model.latents.items() if name not in ungrouped]
        fewest = np.full(len(dataset_index), min(levels, default=np.inf), dtype=float)
        return np.minimum(fewest, self.rows.counts(dataset_index).sum(axis=1)) if per_row else fewest

    def predictive(self, theta: Array, rows: Rows, seed: int = 0) -> Predictive:
        return MixturePredictive(ConditionalLatents(self, self.integrand, self.plan, theta, rows, seed))

    def simulator(self, rows: Rows | None = None) -> Simulator:
        return (SeriesSimulator if depends_on_past(self.model) else RowSimulator)(self, rows or self.rows)

    @np.errstate(all="ignore")
    def draw_discrete_latent(self, theta: Array, rng: np.random.Generator) -> Array:
        """One draw of the model's only latent given the data and each row of `theta`: shape (points, levels)."""
        method, grouping = self.plan.method, self.plan.grouping
        assert isinstance(method, Summation)
        ((name, (_, present)),) = grouping.levels.items()
        drawn = np.full((len(theta), self.model.latents[name].size), np.nan)
        for batch in self.plan.batches:
            levels = present[batch.level_ids].astype(np.intp)
            for nodes in method.nodes(batch, theta, first_dataset(len(theta))):
                weights = nodes.weights[..., batch.block_of_level]
                drawn[np.ix_(nodes.problems, levels)] = draw_from(nodes.z, weights, rng)
        return drawn

    def pilot(self) -> Pilot:
        return (ImputedPilot if self.integrand.is_discrete else PooledPilot)(self, self.integrand)

    def coarse(self) -> LogLikelihood | None:
        return replace(self, is_coarse=True) if self.plan.method.has_coarse_form else None

    def given_latents(self, theta: Array) -> LogLikelihood | None:
        if self.integrand.is_discrete or any(effect.per_row for effect in self.integrand.effects):
            return None  # a row's own latent would take up its residual
        return with_known_latents(ConditionalLatents(self, self.integrand, self.plan, theta, self.rows, 0))

    def findings(self) -> list[Finding]:
        return group_findings(self, self.plan)

    def _parts(
        self, theta: Array, dataset_index: Index | None, order: int
    ) -> Iterator[tuple[Index, IntegrationMethod, BlockBatch, Index]]:
        """Some problems, their method, a batch of their blocks, and their data sets in that batch."""
        if dataset_index is None:
            dataset_index = first_dataset(len(theta))
        zero = np.zeros_like(dataset_index)
        plan_index, index_in_plan = (dataset_index, zero) if self._groups_differ else (zero, dataset_index)
        usable = ~np.isnan(theta).any(axis=1)
        for which in np.unique(plan_index):
            plan = self._plans[which]
            chosen = np.flatnonzero(usable & (plan_index == which))
            for batch in plan.batches:
                for some in chunks(len(chosen), plan.method.room(batch, order)):
                    yield chosen[some], plan.method, batch, index_in_plan[chosen[some]]

    def _integrals(
        self, theta: Array, dataset_index: Index | None, order: int
    ) -> Iterator[tuple[Index, BlockBatch, Array, Integrals]]:
        """Some problems, a batch, the copies of its blocks, and their integrals, which are 0 without copies."""
        for at, method, batch, index in self._parts(theta, dataset_index, order):
            copies = batch.copies(index)
            yield at, batch, copies, method.integrate(batch, theta[at], index, order).counted(copies)

    def _total(self, theta: Array, dataset_index: Index | None, total: Array) -> Array:
        with np.errstate(all="ignore"):
            for at, _, copies, found in self._integrals(theta, dataset_index, 0):
                total[at] += (copies * found.values).sum(axis=1)
        return np.where(np.isnan(theta).any(axis=1), np.nan, total)

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._total(theta, dataset_index, self._rest.value(theta, dataset_index))

    def loglik(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._total(theta, dataset_index, self._rest.value(theta, dataset_index, priors=False))

    def pointwise(self, theta: Array, dataset_index: Index | None = None) -> Array:
        values = np.zeros((len(theta), self._blocks))
        with np.errstate(all="ignore"):
            for at, batch, _, found in self._integrals(theta, dataset_index, 0):
                values[np.ix_(at, batch.block_ids)] = found.values
        return np.where(np.isnan(theta).any(axis=1, keepdims=True), np.nan, values)

    def scores(self, theta: Array, dataset_index: Index | None = None) -> Array:
        scores = np.zeros((len(theta), self._blocks, theta.shape[1]))
        with np.errstate(all="ignore"):
            for at, batch, _, found in self._integrals(theta, dataset_index, 1):
                assert found.scores is not None
                scores[np.ix_(at, batch.block_ids)] = found.scores.swapaxes(1, 2)
        return scores

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        value, score, information = self._rest.value_grad_hess(theta, dataset_index)
        with np.errstate(all="ignore"):
            for at, method, batch, index in self._parts(theta, dataset_index, 2):
                for total, part in zip((value, score, information), method.total(batch, theta[at], index), strict=True):
                    total[at] += part
            value = np.where(np.isnan(theta).any(axis=1), np.nan, value)
            return value, *without_vanished(score, information, self.transform.logged)

    def score_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Array:
        total = self._rest.value_grad_hess(theta, dataset_index)[2]
        with np.errstate(all="ignore"):
            for at, _, copies, found in self._integrals(theta, dataset_index, 1):
                assert found.scores is not None
                total[at] += (found.scores * copies[:, None]) @ found.scores.swapaxes(1, 2)
        return total
