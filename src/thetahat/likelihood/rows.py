"""The log-likelihood of independent rows: a weighted sum of one formula over them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.engine.assembly import assembler
from thetahat.engine.graph import column_names, unknowns
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.families.traits import Event
from thetahat.language.factor import expressions_of
from thetahat.likelihood.base import LogLikelihood, Simulator
from thetahat.likelihood.event_simulation import EventSimulator
from thetahat.likelihood.events import observed_numbers
from thetahat.likelihood.predictive import FactorPredictive, Predictive
from thetahat.likelihood.simulation import RowSimulator
from thetahat.likelihood.terms import Term, TermSum
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.objective import Objective
from thetahat.tables.units import Units


@dataclass(frozen=True, eq=False)
class RowSum(LogLikelihood):
    """Σ weight × log p(row), plus the outside measurements and the priors."""

    factorises = True

    @cached_property
    def row_term(self) -> Term:
        return self.transformed.row_term.on(self.rows)

    @cached_property
    def _sum(self) -> TermSum:
        return TermSum(self.terms, self.transform)

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._sum.value(theta, dataset_index)

    def loglik(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._sum.value(theta, dataset_index, priors=False)

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        return self._sum.value_grad_hess(theta, dataset_index)

    def value_grad(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array]:
        value, score = self._sum.derivatives(theta, dataset_index, order=1)
        return value, score

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index | None = None) -> Objective | None:
        return self._sum.smoothed(barrier_mu, theta, dataset_index)

    def pointwise(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """A row of weight 0 gives 0, whatever it holds."""
        index = self.row_term.own_index(dataset_index, len(theta))
        values = self.evaluate([self.row_term.guarded], theta, self.rows, index)[0]
        return values if self.rows.weights is None else np.where(self.rows.counts(index) > 0, values, 0.0)

    def scores(self, theta: Array, dataset_index: Index | None = None) -> Array:
        index = self.row_term.own_index(dataset_index, len(theta))
        return self.jacobian(self.row_term.formula, theta, self.rows, index)

    def score_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Array:
        formula, index = self.row_term.guarded, self.row_term.own_index(dataset_index, len(theta))
        total = assembler(formula, self.transform.layout, formula)(theta, self.rows, index, self.transform.size)[2]
        if not self.other_terms:
            return total
        with np.errstate(invalid="ignore"):
            return total + TermSum(self.other_terms, self.transform).value_grad_hess(theta, dataset_index)[2]

    @cached_property
    def units(self) -> Units:
        exprs = expressions_of(self.observations)
        strata = set(column_names(leaf for leaf in unknowns(exprs) if leaf.by_row))
        strata |= {f.response.name for f in self.observations if f.distribution.event is Event.LABEL and f.by_row}
        events = observed_numbers(self.observations, self.rows)
        return Units(self.rows, removable=not needs_all_rows(exprs), strata=tuple(sorted(strata)), events=events)

    def predictive(self, theta: Array, rows: Rows, seed: int = 0) -> Predictive:
        return FactorPredictive(self.transformed, theta, rows)

    def simulator(self, rows: Rows | None = None) -> Simulator:
        return (EventSimulator if self.has_random_size else RowSimulator)(self, rows or self.rows)

    def simulator_of_same_size(self, rows: Rows | None = None) -> Simulator:
        return RowSimulator(self, rows or self.rows) if self.has_random_size else self.simulator(rows)
