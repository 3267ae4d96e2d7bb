"""The log-likelihood of series, by the prediction error decomposition: Σ log p(row | the rows before it)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.engine.graph import CONSTANT, ONE, Expr, substitute, unknowns
from thetahat.engine.rows import Rows
from thetahat.engine.scan import has_scans
from thetahat.language.factor import expressions_of
from thetahat.language.kalman_filter import ArmaStep
from thetahat.language.series import POSITION, SERIES, positions_in
from thetahat.likelihood.base import LogLikelihood, Pilot, Simulator
from thetahat.likelihood.predictive import Predictive
from thetahat.likelihood.rows import RowSum
from thetahat.likelihood.series.arma_starts import arma_starts
from thetahat.likelihood.series.chain_starts import chain_starts
from thetahat.likelihood.series.forecasts import SeriesPredictive
from thetahat.likelihood.series.simulation import SeriesSimulator
from thetahat.likelihood.series.stepping import opened_factors
from thetahat.likelihood.terms import Term
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.objective import Objective
from thetahat.tables.units import COPIES, UnitKind, Units

#: The rows in one stretch of a subsample, and those at its beginning that only let the states settle.
_STRETCH, _BURN_IN = 500, 50
#: A subsample has at least this many rows for each free parameter.
_ROWS_PER_PARAMETER = 80
#: The splits of the rows among a hidden chain's states from which a round of the search chooses its starts.
_SPLITS = 16
#: They all begin from the best of this many of the pilot's points, whose best guesses come first.
_POOLED = 8


@dataclass(frozen=True, eq=False)
class SeriesLikelihood(LogLikelihood):
    """Its factors hold lagged columns or scans, and are the distributions one step ahead. Its units are the series."""

    @cached_property
    def stepwise(self) -> RowSum:
        rows = self.rows
        if COPIES in rows.columns:  # a series that occurs twice counts twice
            weights = rows.columns[COPIES] * (1 if rows.weights is None else rows.weights)
            rows = Rows(rows.size, {name: x for name, x in rows.columns.items() if name != COPIES}, weights)
        return RowSum(self.transformed, rows)

    @cached_property
    def is_recursive(self) -> bool:
        return has_scans(expressions_of(self.observations))

    @property
    def row_term(self) -> Term:
        return self.stepwise.row_term

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self.stepwise.value(theta, dataset_index)

    def loglik(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self.stepwise.loglik(theta, dataset_index)

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        return self.stepwise.value_grad_hess(theta, dataset_index)

    def value_grad(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array]:
        return self.stepwise.value_grad(theta, dataset_index)

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index | None = None) -> Objective | None:
        return self.stepwise.smoothed(barrier_mu, theta, dataset_index)

    @cached_property
    def units(self) -> Units:
        series = np.unique(np.atleast_2d(self.rows.columns[SERIES])[0], return_inverse=True)[1]
        return Units(self.rows, UnitKind.BLOCKS, (series, np.ones(series.max() + 1)), removable=not self.is_recursive)

    def _by_series(self, values: Array, dataset_index: Index | None) -> Array:
        """Weighted sums of `values` (problems, rows, ...) over each series."""
        weights = self.rows.counts(self.row_term.own_index(dataset_index, len(values)))
        weights = weights.reshape(weights.shape + (1,) * (values.ndim - 2))
        firsts = np.flatnonzero(np.diff(self.units.of_row, prepend=-1))
        with np.errstate(invalid="ignore"):
            return np.add.reduceat(np.where(weights > 0, weights * values, 0.0), firsts, axis=1)

    def pointwise(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._by_series(RowSum(self.transformed, self.rows).pointwise(theta, dataset_index), dataset_index)

    def scores(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._by_series(self.stepwise.scores(theta, dataset_index), dataset_index)

    def score_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """The scores one step ahead are uncorrelated under the model, so even one series gives an estimate."""
        return self.stepwise.score_outer_product(theta, dataset_index)

    def simulator(self, rows: Rows | None = None) -> Simulator:
        return SeriesSimulator(self, rows or self.rows)

    def predictive(self, theta: Array, rows: Rows, seed: int = 0) -> Predictive:
        return SeriesPredictive(self.transformed, theta, rows, seed)

    def subsample(self, size: int, rng: np.random.Generator) -> Rows:
        """Stretches of consecutive rows, each of which begins its recursions anew."""
        if not self.is_recursive:
            return self.stepwise.subsample(size, rng)
        rows = self.rows
        size = max(size, _ROWS_PER_PARAMETER * int(self.free.sum()))
        if rows.size <= 2 * size or any(leaf.by_row for leaf in unknowns(expressions_of(self.observations))):
            return rows
        position = positions_in(rows.columns[SERIES])
        stretch = np.cumsum(position % _STRETCH == 0) - 1
        count = math.ceil((stretch[-1] + 1) * size / rows.size)
        one_of_each_part = (np.arange(count) * (stretch[-1] + 1) + rng.integers(stretch[-1] + 1, size=count)) // count
        chosen = np.isin(stretch, [0, *one_of_each_part])
        some, position = rows.take(chosen), position[chosen]
        settled = (position < _STRETCH) | (position % _STRETCH >= _BURN_IN)
        restarted = np.where(position % _STRETCH == 0, 0.0, some.columns[POSITION])
        return Rows(some.size, {**some.columns, POSITION: restarted}, some.frequencies * settled)

    def pilot(self) -> Pilot | None:
        return StaticPilot(self) if self.is_recursive else None


@dataclass(frozen=True)
class StaticPilot:
    """The model with each state held at its first value: a mixture for a hidden chain, white noise for an ARMA."""

    series: SeriesLikelihood

    @cached_property
    def likelihood(self) -> LogLikelihood:
        transformed, rows = self.series.transformed, self.series.rows
        factors, recursions = opened_factors(transformed.observations)
        held: dict[Expr, Expr] = {each.state: each.first for each in recursions if not _is_nan(each.first)}
        others = [each for each in recursions if each.state not in held]
        held |= {each.state: ONE for each in others}
        for each in others:  # a lag without a first value is taken for what it lags
            held[each.state] = substitute([each.next], held)[0]
        static = tuple(factor.map(lambda expr: substitute([expr], held)[0]) for factor in factors)
        counted = rows if rows.weights is None else Rows(rows.size, rows.columns).take(rows.frequencies > 0)
        return RowSum(replace(transformed, observations=static), counted)

    def starts(self, maxima: Array, variants: int, rng: np.random.Generator) -> Array:
        """Only a filter has starts of its own, and so more than one for each point."""
        factors = self.series.observations
        steps = [(each.response, each.distribution) for each in factors if isinstance(each.distribution, ArmaStep)]
        theta = np.tile(maxima, (variants if any(step.process.ma for _, step in steps) else 1, 1))
        if self.series.model.chains and variants > 1:
            theta = np.vstack([maxima, self._split(maxima[0], (variants - 1) * len(maxima), rng)])
        for y, step in steps:
            theta = arma_starts(self.series, y, step.process, theta, rng)
        return theta

    def scattered(self, points: Array, rng: np.random.Generator) -> Array:
        """The pilot's points give a chain's states the same parameters, so for a chain the best of them is split."""
        if not self.series.model.chains or not len(points):
            return points
        best = np.nan_to_num(self.likelihood.value(points[:_POOLED]), nan=-np.inf).argmax()
        return self._split(points[best], min(len(points), _SPLITS), rng)

    def _split(self, theta: Array, count: int, rng: np.random.Generator) -> Array:
        """Starts in which the states of each chain differ. Chains share no line, so each is split on its own."""
        starts = np.tile(theta, (count, 1))
        for chain in self.series.model.chains.values():
            own = chain_starts(self.series, chain, theta, count, rng)
            starts = np.where(own == theta, starts, own)
        return starts


def _is_nan(expr: Expr) -> bool:
    return expr.op is CONSTANT and math.isnan(expr.number)
