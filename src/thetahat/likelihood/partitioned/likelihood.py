"""The log-likelihood of a partitioned table. Each evaluation is one pass that adds the partitions' sums.

Whatever asks about single rows asks for their extremes: the row nearest an edge, or whether any row is certain. So the
likelihood's own `rows` are a weighted sample, which gains the extreme rows at each point that matters.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from thetahat.engine.assembly import assembler
from thetahat.engine.graph import Expr
from thetahat.engine.kinks import kink_gap, switches
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.language.factor import arguments_of
from thetahat.likelihood.partitioned.rows import PartitionedRows, lowest, united
from thetahat.likelihood.partitioned.sample import SampledSum
from thetahat.likelihood.rows import RowSum
from thetahat.likelihood.terms import Term, TermSum
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.trust_region import first_dataset
from thetahat.tables.data import PLACE

#: The rows kept beside each limit and each kink or step.
_NEAR_LIMIT = 60
_NEAR_KINK = 200


def _weightless(rows: Rows) -> Rows:
    """Rows with the same columns, which add nothing to any sum."""
    return Rows(1, rows.take(np.arange(1)).columns, np.zeros(1))


def _among(rows: Rows, others: Rows) -> Mask:
    """Which rows of one sample are in another."""
    return np.isin(rows.columns[PLACE], others.columns[PLACE])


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


@dataclass(frozen=True, eq=False)
class PartitionedSum(SampledSum):
    """A sum over the rows of all the partitions."""

    whole: PartitionedRows
    #: The `rows` with the weights that they have in the table.
    sample: Rows

    @cached_property
    def _sum(self) -> TermSum:
        return _PartitionedTerms(TermSum(self.terms, self.transform), self.whole)

    @cached_property
    def _detached(self) -> RowSum:
        """The priors and outside measurements, on rows that add nothing. It is small enough to send to workers."""
        return self.on(_weightless(self.rows))

    def sum_over_rows(self, function: Callable[[Rows], Sequence[Array]]) -> Sequence[Array]:
        return self.whole.total(function)

    def score_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Array:
        rest = self._detached.score_outer_product(theta)
        if not len(theta):
            return rest
        with np.errstate(invalid="ignore"):
            return self.whole.total(partial(_outer_product, self._detached.row_term, self.transform, theta))[0] + rest

    def pointwise(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """Only the rows at which a log-likelihood, or the difference of two, is extreme."""
        return self.on(self._extreme_rows(theta)).pointwise(theta)

    def _extreme_rows(self, theta: Array) -> Rows:
        return self.whole.choose(partial(_extreme, self.row_term.guarded, self.transform.layout, theta))

    def with_least_likely_rows(self, theta: Array) -> Self:
        extreme = self._extreme_rows(theta[None])
        sample = united(self.sample, extreme)
        representative = _among(sample, self.random_rows) & ~_among(sample, extreme)
        return replace(self, rows=self.whole.weighted(sample, representative), sample=sample)

    def with_nearest_rows(self, theta: Array, extreme_arguments: bool) -> Self:
        arguments = arguments_of(self.observations)
        slacks = _varying(constraint.slack for constraint in self.row_term.constraints)
        gaps = _varying(kink_gap(node) for node in [*self.row_term.kinks, *switches(arguments)])
        arguments = _varying(arguments)
        if not len(theta) or not (slacks or gaps or (extreme_arguments and arguments)):
            return self
        nearest = self.whole.choose(_Nearest(theta, self.transform.layout, slacks, gaps, arguments))
        sample = united(self.sample, nearest)
        return replace(self, rows=self.whole.weighted(sample, _among(sample, self.random_rows)), sample=sample)


def _varying(exprs: Iterable[Expr]) -> list[Expr]:
    return [expr for expr in exprs if expr.by_row and expr.has_parameters]


class _PartitionedTerms(TermSum):
    """Terms of which the first runs over all the partitions, and not over its own rows."""

    def __init__(self, local: TermSum, whole: PartitionedRows) -> None:
        super().__init__(local.terms, local.transform, local.hyperparameters)
        self._whole = whole
        empty = local.terms[0].on(_weightless(local.terms[0].rows))
        self._by_row = local.with_terms([empty])
        self._rest = local.with_terms([empty, *local.terms[1:]])

    def _with_partitions(self, rest: Sequence[Array], theta: Array, derivatives: bool) -> Sequence[Array]:
        if not len(theta):
            return rest
        summed = self._whole.total(partial(_partition_sums, self._by_row, theta, derivatives))
        with np.errstate(invalid="ignore"):
            return [a + b for a, b in zip(summed, rest, strict=True)]

    def value(self, theta: Array, dataset_index: Index | None = None, *, priors: bool = True) -> Array:
        return self._with_partitions([self._rest.value(theta, priors=priors)], theta, derivatives=False)[0]

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        value, score, information = self._with_partitions(self._rest.value_grad_hess(theta), theta, derivatives=True)
        return value, score, information

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index | None = None) -> TermSum | None:
        smooth = super().smoothed(barrier_mu, theta, dataset_index)
        return None if smooth is None else _PartitionedTerms(smooth, self._whole)


@np.errstate(all="ignore")
def _partition_sums(terms: TermSum, theta: Array, derivatives: bool, rows: Rows) -> Sequence[Array]:
    local = terms.with_terms([terms.terms[0].on(rows)])
    return local.value_grad_hess(theta) if derivatives else [local.value(theta)]


@np.errstate(all="ignore")
def _outer_product(term: Term, transform: Transform, theta: Array, rows: Rows) -> Sequence[Array]:
    assemble = assembler(term.guarded, transform.layout, term.guarded)
    return [assemble(theta, rows, first_dataset(len(theta)), transform.size)[2]]


@np.errstate(all="ignore")
def _extreme(formula: Expr, layout: Mapping[str, int], theta: Array, rows: Rows) -> Index:
    values = program([formula], layout).values(theta, rows)[0]
    chosen = [values.argmin(axis=1), values.argmax(axis=1), np.flatnonzero(~np.isfinite(values).any(axis=0))[:1]]
    chosen.append(lowest(values[0], _NEAR_LIMIT))  # the candidates for outliers
    for first, second in itertools.combinations(values, 2):
        gain = np.nan_to_num(first - second, nan=0.0)
        certain = np.where(np.abs(first) < 1e-6, gain, -np.inf)  # what shows a separation
        chosen.append(np.array([gain.argmin(), gain.argmax(), certain.argmax()]))
    return np.concatenate(chosen)
