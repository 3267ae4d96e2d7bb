"""The objective that the solver maximises: the log-likelihood, plus the log prior if there is one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.engine import ops
from thetahat.engine.assembly import expansion
from thetahat.engine.graph import ZERO, Expr, parameter, substitute
from thetahat.engine.kinks import kink_gap, rounded_kink
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.language.factor import Limit
from thetahat.likelihood.transform import Coordinates
from thetahat.numerics.arrays import Array, Index

_SOFTNESS = "#softness"


@dataclass(frozen=True)
class Term:
    """A log density to be summed over rows, the limits within which it holds, and its kinks (abs, min, max)."""

    formula: Expr
    limits: tuple[Limit, ...]
    kinks: tuple[Expr, ...]
    rows: Rows
    prior: bool = False

    @cached_property
    def guarded(self) -> Expr:
        """The log density, or -inf outside the limits."""
        result = self.formula
        for limit in self.limits:
            result = ops.where(limit.holds, result, -math.inf)
        return result

    def on(self, rows: Rows) -> Term:
        """The same term on other rows."""
        other = Term(self.formula, self.limits, self.kinks, rows, self.prior)
        vars(other)["guarded"] = self.guarded
        return other

    def sets(self, sets: Index) -> Index:
        """The data set that each problem runs on. Priors and outside measurements usually have just one."""
        return sets if self.rows.sets > 1 else np.zeros_like(sets)


class Likelihood:
    """A sum of terms, in the solver's coordinates. The first term is that of the table's rows."""

    def __init__(self, terms: Sequence[Term], coordinates: Coordinates, knobs: dict[str, float] | None = None) -> None:
        self.terms, self.coordinates, self._knobs = tuple(terms), coordinates, knobs or {}
        self.low, self.high, self.reach = coordinates.low, coordinates.high, coordinates.reach
        self._layout = coordinates.layout | {name: coordinates.size + i for i, name in enumerate(self._knobs)}

    def on(self, rows: Rows) -> Likelihood:
        """The same likelihood on other rows with the same columns."""
        return Likelihood([self.terms[0].on(rows), *self.terms[1:]], self.coordinates, self._knobs)

    def _inputs(self, theta: Array) -> Array:
        return np.hstack([theta, np.tile(list(self._knobs.values()), (len(theta), 1))]) if self._knobs else theta

    def _total(self, terms: Sequence[Term], theta: Array, sets: Index) -> Array:
        theta, total = self._inputs(theta), np.zeros(len(theta))
        with np.errstate(invalid="ignore"):
            for term in terms:
                total += program([term.guarded], self._layout).sums(theta, term.rows, term.sets(sets))[:, 0]
        return total

    def value(self, theta: Array, sets: Index) -> Array:
        """The objective, shape (problems,)."""
        return self._total(self.terms, theta, sets)

    def loglik(self, theta: Array, sets: Index) -> Array:
        """The objective without the priors."""
        return self._total([term for term in self.terms if not term.prior], theta, sets)

    def pointwise(self, theta: Array, sets: Index) -> Array:
        """Each row's own log-likelihood, unweighted, shape (problems, rows); 0 where the weight is 0."""
        term = self.terms[0]
        values = program([term.guarded], self._layout).values(self._inputs(theta), term.rows, term.sets(sets))[0]
        return values if term.rows.weights is None else np.where(term.rows.counts(sets) > 0, values, 0.0)

    def expand(self, theta: Array, sets: Index) -> tuple[Array, Array, Array]:
        """The objective, its gradient and minus its Hessian."""
        return self._expand([(term, None) for term in self.terms], theta, sets)

    def outer(self, theta: Array, sets: Index) -> Array:
        """The variance of the score, estimated by Σ over rows of score × scoreᵀ.

        An outside measurement or a prior is no sample of rows, so it adds its information instead.
        """
        return self._expand([(term, None if i else term.guarded) for i, term in enumerate(self.terms)], theta, sets)[2]

    def _expand(
        self, terms: Sequence[tuple[Term, Expr | None]], theta: Array, sets: Index
    ) -> tuple[Array, Array, Array]:
        only = tuple(self.coordinates.layout) if self._knobs else None
        parts = [
            expansion(term.guarded, self._layout, squared, only)(
                self._inputs(theta), term.rows, term.sets(sets), self.coordinates.size
            )
            for term, squared in terms
        ]
        value, score, information = parts[0]
        with np.errstate(invalid="ignore"):
            for part in parts[1:]:
                value, score, information = value + part[0], score + part[1], information + part[2]
        return value, score, information

    def soften(self, softness: float, theta: Array, sets: Index) -> Likelihood | None:
        """A smooth stand-in that tends to this objective as `softness` goes to 0, or None if it is smooth already.

        Each limit gets a barrier, and each kink is rounded over that fraction of its spread at `theta`.
        """
        if not any(term.limits or term.kinks for term in self.terms):
            return None
        knobs, terms = {_SOFTNESS: softness}, []
        for term in self.terms:
            formula, rounded = term.formula, dict[Expr, Expr]()
            for kink in term.kinks:  # inner ones come first
                name = f"#width{len(knobs)}"
                knobs[name] = softness * self._spread([kink_gap(kink), kink], term, theta[:1], sets[:1])
                rounded[kink] = rounded_kink(kink, substitute(kink.args, rounded), parameter(name))
            barrier, edges = ZERO, [limit.slack for limit in term.limits if limit.edge]
            if edges:  # a GEV's edge leaves for infinity at shape 0, and a plain logarithm would draw the shape there
                knobs[far := f"#far{len(knobs)}"] = 3 * self._spread(edges, term, theta[:1], sets[:1])
                barrier -= sum((ops.log1p(parameter(far) / slack) for slack in edges), ZERO)
            for slack in (limit.slack for limit in term.limits if not limit.edge):
                barrier += ops.where(slack < math.inf, ops.log(slack), 0)
            share = self.terms[0].rows.size / term.rows.size / max(1, len(term.limits))  # to match the rows' pull
            formula = substitute([formula], rounded)[0] + share * parameter(_SOFTNESS) * barrier
            terms.append(replace(term, formula=formula, kinks=()))
        return Likelihood(terms, self.coordinates, knobs)

    def _spread(self, exprs: Sequence[Expr], term: Term, theta: Array, sets: Index) -> float:
        """The least of the expressions' mean sizes. A kink's value is less than its gap if one branch is very steep."""
        sizes = np.abs(program(exprs, self._layout).values(theta, term.rows, term.sets(sets)))
        means = [float(size[np.isfinite(size)].mean()) for size in sizes if np.isfinite(size).any()]
        return min((mean for mean in means if mean > 0), default=1.0)
