"""Maximising over a partitioned table. Each evaluation is one pass that adds the partitions' sums.

Whatever asks about single rows asks for their extremes: the row nearest an edge, or whether any row is certain. So the
problem's own rows are a sample, which gains the extreme rows at each point that matters.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.kinks import kink_gap, switches
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.estimate.search import is_simple
from thetahat.language.factor import arguments_of
from thetahat.language.model import Model
from thetahat.likelihood.partitioned.rows import PLACE, PartitionedRows, lowest, united
from thetahat.likelihood.terms import Likelihood
from thetahat.likelihood.transformed import Problem
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.trust_region import first_dataset

#: The rows kept beside each limit and each kink or step.
_NEAR_LIMIT, _NEAR_KINK = 60, 200


class PartitionedLikelihood(Likelihood):
    """A likelihood whose first term runs over all the partitions, and not over its own rows."""

    def __init__(self, local: Likelihood, whole: PartitionedRows) -> None:
        super().__init__(local.terms, local.transform, local._hyperparameters)
        self._whole = whole

    @cached_property
    def _rest(self) -> Likelihood:
        """The priors and the outside measurements, which count once."""
        return self.on(_weightless(self.terms[0].rows))

    @cached_property
    def _by_row(self) -> Likelihood:
        return Likelihood(self._rest.terms[:1], self.transform, self._hyperparameters)

    def _sum(self, method: str, theta: Array) -> list[Array]:
        rest = _evaluate(self._rest, method, theta, self._rest.terms[0].rows)
        if not len(theta):
            return rest
        summed = self._whole.total(partial(_evaluate, self._by_row, method, theta))
        with np.errstate(invalid="ignore"):
            return [a + b for a, b in zip(summed, rest, strict=True)]

    def value(self, theta: Array, dataset_index: Index) -> Array:
        return self._sum("value", theta)[0]

    def loglik(self, theta: Array, dataset_index: Index) -> Array:
        return self._sum("loglik", theta)[0]

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        value, score, information = self._sum("value_grad_hess", theta)
        return value, score, information

    def score_outer_product(self, theta: Array, dataset_index: Index) -> Array:
        return self._sum("score_outer_product", theta)[0]

    def pointwise(self, theta: Array, dataset_index: Index) -> Array:
        """Only the rows at which a log-likelihood, or the difference of two, is extreme."""
        return self.on(self._whole.choose(partial(_extreme, self._by_row, theta))).pointwise(theta, dataset_index)

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> Likelihood | None:
        soft = super().smoothed(barrier_mu, theta, dataset_index)
        return None if soft is None else PartitionedLikelihood(soft, self._whole)


def _weightless(rows: Rows) -> Rows:
    """Rows with the same columns, which add nothing to any sum."""
    return Rows(1, rows.take(np.arange(1)).columns, np.zeros(1))


def _evaluate(likelihood: Likelihood, method: str, theta: Array, rows: Rows) -> list[Array]:
    with np.errstate(all="ignore"):
        found = getattr(likelihood.on(rows), method)(theta, first_dataset(len(theta)))
    return list(found) if isinstance(found, tuple) else [found]


@np.errstate(all="ignore")
def _extreme(likelihood: Likelihood, theta: Array, rows: Rows) -> Index:
    values = likelihood.on(rows).pointwise(theta, first_dataset(len(theta)))
    chosen = [values.argmin(axis=1), values.argmax(axis=1), np.flatnonzero(~np.isfinite(values).any(axis=0))[:1]]
    chosen.append(lowest(values[0], _NEAR_LIMIT))  # the candidates for outliers
    for first, second in itertools.combinations(values, 2):
        gain = np.nan_to_num(first - second, nan=0.0)
        certain = np.where(np.abs(first) < 1e-6, gain, -np.inf)  # what shows a separation
        chosen.append(np.array([gain.argmin(), gain.argmax(), certain.argmax()]))
    return np.concatenate(chosen)


@dataclass(frozen=True)
class _Nearest:
    """Picks, at each point, the rows nearest each limit and kink, and those with an extreme argument."""

    theta: Array
    layout: Mapping[str, int]
    slacks: Sequence[Expr]
    gaps: Sequence[Expr]
    arguments: Sequence[Expr]

    def __call__(self, rows: Rows) -> Index:
        wanted = [(slack, _NEAR_LIMIT) for slack in self.slacks] + [(abs(gap), _NEAR_KINK) for gap in self.gaps]
        wanted += [(signed, 1) for argument in self.arguments for signed in (argument, -argument)]
        chosen = [
            lowest(program([expr], self.layout).values(point[None], rows)[0, 0], count)
            for expr, count in wanted
            for point in self.theta
        ]
        return np.concatenate(chosen)


class PartitionedProblem(Problem):
    """A problem whose `rows` are a weighted sample, and whose likelihood is that of the whole table."""

    def __init__(self, model: Model, whole: PartitionedRows, sample: Rows, drawn: Array, *, priors: bool) -> None:
        #: The sample with its own weights, and the places of those of its rows that were drawn at random.
        self.whole, self.sample, self._drawn = whole, sample, drawn
        super().__init__(model, whole.weighted(sample, self.drawn), priors=priors)

    @property
    def drawn(self) -> Mask:
        """The sample's random rows."""
        return np.isin(self.sample.columns[PLACE], self._drawn)

    def likelihood(self, rows: Rows | None = None) -> Likelihood:
        local = super().likelihood(rows)
        return PartitionedLikelihood(local, self.whole) if rows is None or rows is self.rows else local

    def on(self, rows: Rows) -> Problem:
        other = Problem.__new__(Problem)
        vars(other).update(vars(self), rows=rows)
        return other

    def include(self, rows: Rows) -> None:
        """Add rows to the sample."""
        self.sample = united(self.sample, rows)
        self.rows = self.whole.weighted(self.sample, self.drawn)

    def with_extremes(self, theta: Array) -> Rows:
        """The weighted sample with the least likely rows at a point, each of which stands for itself alone."""
        extreme = self.whole.choose(partial(_extreme, self.likelihood(_weightless(self.rows)), theta[None]))
        sample = united(self.sample, extreme)
        drawn = np.isin(sample.columns[PLACE], np.setdiff1d(self._drawn, extreme.columns[PLACE]))
        return self.whole.weighted(sample, drawn)

    def include_nearest(self, theta: Array) -> None:
        """Add the rows that decide whether each point is on an edge, on a kink or at a step."""
        term = self.likelihood().terms[0]
        arguments = arguments_of(self.observations)
        gaps = [kink_gap(node) for node in [*term.kinks, *switches(arguments)]]
        groups = [limit.slack for limit in term.constraints], gaps, arguments
        varying = [[expr for expr in group if expr.by_row and expr.has_parameters] for group in groups]
        if len(theta) and any(varying[: 2 if is_simple(self) else 3]):
            self.include(self.whole.choose(_Nearest(theta, self.transform.layout, *varying)))
