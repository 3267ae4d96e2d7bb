"""What the checks for misfit, outliers and ties share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.interpreter import data_values
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.language.factor import Factor
from thetahat.likelihood.ranks import Ranks, ranks
from thetahat.numerics.arrays import Array
from thetahat.tables.data import Data

#: The nominal share of fits, on data from the model, in which a check reports a finding.
FALSE_ALARM_RATE = 0.002
#: A batch is screened at this multiple of a check's level, so that rounding cannot hide a finding from the screen.
SCREEN_SLACK = 1.01


def chance(pvalue: float) -> str:
    """A p-value as a finding states it."""
    return "p < 1e-06" if pvalue < 1e-6 else f"p = {pvalue:.1g}"


@dataclass(frozen=True, eq=False)
class FittedFactor:
    """One of a likelihood's observations, at the optimum."""

    optimum: Optimum
    factor: Factor
    dataset: Data

    @property
    def weights(self) -> Array:
        """How often each row occurs."""
        return np.asarray(self.factor.counted(self.optimum.likelihood.rows).frequencies)

    @cached_property
    def on_own_rows(self) -> "FittedFactor":
        """Without the rows of other tables. The estimates are no maximum on these alone, so nothing is refitted."""
        if not self.factor.is_partial:
            return self
        dataset = self.dataset.only(self.factor.describes(self.dataset.rows))
        likelihood = self.optimum.likelihood.on(self.factor.own(self.optimum.likelihood.rows))
        return FittedFactor(replace(self.optimum, likelihood=likelihood), self.factor.unmasked, dataset)

    @cached_property
    def ranks(self) -> Ranks:
        """Where each row lies in its fitted distribution."""
        likelihood = self.optimum.likelihood
        return Ranks(*(part[0] for part in ranks(likelihood, self.factor, self.optimum.theta[None], likelihood.rows)))

    def density(self, y: Expr) -> Array:
        """The fitted density or mass at y, on each row."""
        likelihood, logpdf = self.optimum.likelihood, self.factor.distribution.logpdf(y)
        return np.asarray(np.exp(likelihood.evaluate([logpdf], self.optimum.theta[None], likelihood.rows)[0, 0]))


@dataclass(frozen=True, eq=False)
class FittedBatch:
    """One observation at the regular optima of many data sets, in their order. Arrays have a row for each."""

    estimates: Estimates
    factor: Factor

    @cached_property
    def weights(self) -> Array:
        """How often each row occurs."""
        return self.estimates.rows.counts(self.estimates.dataset_index)

    @cached_property
    def n(self) -> Array:
        """The numbers of observations."""
        return np.asarray(self.weights.sum(axis=1))

    @cached_property
    def ranks(self) -> Ranks:
        """Where each row lies in its fitted distribution."""
        found = self.estimates
        return ranks(found.likelihood, self.factor, found.theta, found.rows, found.dataset_index)

    def data(self, expr: Expr) -> Array:
        """An expression without parameters."""
        return np.broadcast_to(data_values(expr, self.estimates.rows), self.weights.shape)
