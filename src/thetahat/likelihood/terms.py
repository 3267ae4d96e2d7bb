"""The objective that the solver maximises: the log-likelihood, plus the log prior if there is one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.engine import ops
from thetahat.engine.assembly import assembler
from thetahat.engine.graph import ZERO, Expr, parameter, substitute
from thetahat.engine.kinks import kink_gap, rounded_kink
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.language.factor import Constraint
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index

_SOFTNESS = "#softness"


@dataclass(frozen=True)
class Term:
    """A log density to be summed over rows, the limits within which it holds, and its kinks (abs, min, max)."""

    formula: Expr
    constraints: tuple[Constraint, ...]
    kinks: tuple[Expr, ...]
    rows: Rows
    prior: bool = False

    @cached_property
    def guarded(self) -> Expr:
        """The log density, or -inf outside the limits."""
        result = self.formula
        for constraint in self.constraints:
            result = ops.where(constraint.holds, result, -math.inf)
        return result

    def on(self, rows: Rows) -> Term:
        """The same term on other rows."""
        other = Term(self.formula, self.constraints, self.kinks, rows, self.prior)
        vars(other)["guarded"] = self.guarded
        return other

    def dataset_index(self, dataset_index: Index) -> Index:
        """The data set that each problem runs on. Priors and outside measurements usually have just one."""
        return dataset_index if self.rows.n_datasets > 1 else np.zeros_like(dataset_index)


class Likelihood:
    """A sum of terms, in the solver's coordinates. The first term is that of the table's rows."""

    def __init__(
        self, terms: Sequence[Term], transform: Transform, hyperparameters: dict[str, float] | None = None
    ) -> None:
        self.terms, self.transform, self._hyperparameters = tuple(terms), transform, hyperparameters or {}
        self.low, self.high, self.max_step = transform.low, transform.high, transform.max_step
        self._layout = transform.layout | {name: transform.size + i for i, name in enumerate(self._hyperparameters)}

    def on(self, rows: Rows) -> Likelihood:
        """The same likelihood on other rows with the same columns."""
        return Likelihood([self.terms[0].on(rows), *self.terms[1:]], self.transform, self._hyperparameters)

    def _inputs(self, theta: Array) -> Array:
        return (
            np.hstack([theta, np.tile(list(self._hyperparameters.values()), (len(theta), 1))])
            if self._hyperparameters
            else theta
        )

    def _total(self, terms: Sequence[Term], theta: Array, dataset_index: Index) -> Array:
        theta, total = self._inputs(theta), np.zeros(len(theta))
        with np.errstate(invalid="ignore"):
            for term in terms:
                total += program([term.guarded], self._layout).sums(
                    theta, term.rows, term.dataset_index(dataset_index)
                )[:, 0]
        return total

    def value(self, theta: Array, dataset_index: Index) -> Array:
        """The objective, shape (problems,)."""
        return self._total(self.terms, theta, dataset_index)

    def loglik(self, theta: Array, dataset_index: Index) -> Array:
        """The objective without the priors."""
        return self._total([term for term in self.terms if not term.prior], theta, dataset_index)

    def pointwise(self, theta: Array, dataset_index: Index) -> Array:
        """Each row's own log-likelihood, unweighted, shape (problems, rows); 0 where the weight is 0."""
        term = self.terms[0]
        values = program([term.guarded], self._layout).values(
            self._inputs(theta), term.rows, term.dataset_index(dataset_index)
        )[0]
        return values if term.rows.weights is None else np.where(term.rows.counts(dataset_index) > 0, values, 0.0)

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        """The objective, its gradient and minus its Hessian."""
        return self._expand([(term, None) for term in self.terms], theta, dataset_index)

    def score_outer_product(self, theta: Array, dataset_index: Index) -> Array:
        """The variance of the score, estimated by Σ over rows of score × scoreᵀ.

        An outside measurement or a prior is no sample of rows, so it adds its information instead.
        """
        return self._expand(
            [(term, None if i else term.guarded) for i, term in enumerate(self.terms)], theta, dataset_index
        )[2]

    def _expand(
        self, terms: Sequence[tuple[Term, Expr | None]], theta: Array, dataset_index: Index
    ) -> tuple[Array, Array, Array]:
        only = tuple(self.transform.layout) if self._hyperparameters else None
        parts = [
            assembler(term.guarded, self._layout, squared, only)(
                self._inputs(theta), term.rows, term.dataset_index(dataset_index), self.transform.size
            )
            for term, squared in terms
        ]
        value, score, information = parts[0]
        with np.errstate(invalid="ignore"):
            for part in parts[1:]:
                value, score, information = value + part[0], score + part[1], information + part[2]
        return value, score, information

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> Likelihood | None:
        """A smooth stand-in that tends to this objective as `barrier_mu` goes to 0, or None if it is smooth already.

        Each limit gets a barrier, and each kink is rounded over that fraction of its spread at `theta`.
        """
        if not any(term.constraints or term.kinks for term in self.terms):
            return None
        hyperparameters, terms = {_SOFTNESS: barrier_mu}, []
        for term in self.terms:
            formula, rounded = term.formula, dict[Expr, Expr]()
            for kink in term.kinks:  # inner ones come first
                name = f"#width{len(hyperparameters)}"
                hyperparameters[name] = barrier_mu * self._spread(
                    [kink_gap(kink), kink], term, theta[:1], dataset_index[:1]
                )
                rounded[kink] = rounded_kink(kink, substitute(kink.args, rounded), parameter(name))
            barrier, edges = ZERO, [constraint.slack for constraint in term.constraints if constraint.edge]
            if edges:  # a GEV's edge leaves for infinity at shape 0, and a plain logarithm would draw the shape there
                hyperparameters[far := f"#far{len(hyperparameters)}"] = 3 * self._spread(
                    edges, term, theta[:1], dataset_index[:1]
                )
                barrier -= sum((ops.log1p(parameter(far) / slack) for slack in edges), ZERO)
            for slack in (constraint.slack for constraint in term.constraints if not constraint.edge):
                barrier += ops.where(slack < math.inf, ops.log(slack), 0)
            share = self.terms[0].rows.size / term.rows.size / max(1, len(term.constraints))  # to match the rows' pull
            formula = substitute([formula], rounded)[0] + share * parameter(_SOFTNESS) * barrier
            terms.append(replace(term, formula=formula, kinks=()))
        return Likelihood(terms, self.transform, hyperparameters)

    def _spread(self, exprs: Sequence[Expr], term: Term, theta: Array, dataset_index: Index) -> float:
        """The least of the expressions' mean sizes. A kink's value is less than its gap if one branch is very steep."""
        sizes = np.abs(program(exprs, self._layout).values(theta, term.rows, term.dataset_index(dataset_index)))
        means = [float(size[np.isfinite(size)].mean()) for size in sizes if np.isfinite(size).any()]
        return min((mean for mean in means if mean > 0), default=1.0)
