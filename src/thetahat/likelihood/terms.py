"""A log density that is an explicit sum of terms, with its derivatives and its smooth approximation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from operator import add

import numpy as np

from thetahat.engine import ops
from thetahat.engine.assembly import HessianAssembler, assembler
from thetahat.engine.graph import ZERO, Expr, parameter, substitute
from thetahat.engine.kinks import kink_gap, rounded_kink
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.engine.scan_sums import ScanSum, holds_recursions, scan_sum
from thetahat.language.factor import Constraint
from thetahat.likelihood.chain_sum import ChainSum
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.bordered import BlockLayout, Symmetric
from thetahat.optimize.objective import CompactObjective

_BARRIER_MU = "#barrier_mu"
#: The barrier at an end of the support fades beyond this many times the mean distance of the rows from that end.
_BARRIER_RANGE = 3


@dataclass(frozen=True)
class Term:
    """A log density to be summed over rows, the constraints under which it holds, and its kinks (abs, min, max)."""

    formula: Expr
    constraints: tuple[Constraint, ...]
    kinks: tuple[Expr, ...]
    rows: Rows
    prior: bool = False
    #: A quicker way to the sum of `guarded` and its derivatives, if the term is the filter of a hidden chain.
    chain: ChainSum | None = None

    @property
    def guarded(self) -> Expr:
        """The log density, or -inf where a constraint fails."""
        return _guarded(self.formula, self.constraints) if self.constraints else self.formula

    def on(self, rows: Rows) -> Term:
        """The same term on other rows."""
        return Term(self.formula, self.constraints, self.kinks, rows, self.prior, self.chain)

    def own_index(self, dataset_index: Index | None, problems: int) -> Index:
        """The data set of this term that each problem runs on. Priors and outside measurements usually have one."""
        if dataset_index is None or self.rows.n_datasets == 1:
            return np.zeros(problems, dtype=np.intp)
        return dataset_index


@lru_cache(maxsize=512)
def _guarded(formula: Expr, constraints: tuple[Constraint, ...]) -> Expr:
    for constraint in constraints:
        formula = ops.where(constraint.holds, formula, -math.inf)
    return formula


class TermSum(CompactObjective):
    """A sum of terms as an objective for the solver. `hyperparameters` are numbers that the graphs read by name.

    With `blocks`, the layout of its Hessian, the solver gets that as a bordered matrix.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        transform: Transform,
        hyperparameters: dict[str, float] | None = None,
        blocks: BlockLayout | None = None,
    ) -> None:
        self.terms = tuple(terms)
        self.transform = transform
        self.blocks = blocks
        self.hyperparameters = hyperparameters or {}
        self.low, self.high, self.max_step = transform.low, transform.high, transform.max_step
        self._layout = transform.layout | {name: transform.size + i for i, name in enumerate(self.hyperparameters)}
        self._guarded = [term.guarded for term in self.terms]
        #: The terms that have a quicker way through their recursions than the graph's own.
        self._scans: dict[Expr, ChainSum | ScanSum | None] = {}
        for term, formula in zip(self.terms, self._guarded, strict=True):
            if holds_recursions(formula):
                self._scans[formula] = term.chain or scan_sum(formula, tuple(transform.layout))

    def with_terms(self, terms: Sequence[Term]) -> TermSum:
        """The sum of other terms, which may read the same hyperparameters."""
        return TermSum(terms, self.transform, self.hyperparameters, self.blocks)

    def _inputs(self, theta: Array) -> Array:
        if not self.hyperparameters:
            return theta
        return np.hstack([theta, np.tile(list(self.hyperparameters.values()), (len(theta), 1))])

    def value(self, theta: Array, dataset_index: Index | None = None, *, priors: bool = True) -> Array:
        """The sum, shape (problems,)."""
        inputs, total = self._inputs(theta), np.zeros(len(theta))
        with np.errstate(invalid="ignore"):
            for term, formula in zip(self.terms, self._guarded, strict=True):
                if term.prior and not priors:
                    continue
                index = term.own_index(dataset_index, len(theta))
                if scans := self._scans.get(formula):
                    total += scans(inputs, self._layout, term.rows, index, self.transform.size, order=0)[0]
                else:
                    total += program([formula], self._layout).sums(inputs, term.rows, index)[:, 0]
        return total

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        """The sum, its gradient and minus its Hessian."""
        value, score, information = self.derivatives(theta, dataset_index, order=2)
        return value, score, information

    def compact_derivatives(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Symmetric]:
        """The same, with a bordered matrix if there are `blocks`."""
        if self.blocks is None or not self.terms:
            return self.value_grad_hess(theta, dataset_index)
        inputs, parts = self._inputs(theta), []
        for term, formula in zip(self.terms, self._guarded, strict=True):
            index = term.own_index(dataset_index, len(theta))
            parts.append(self._assembler(formula).bordered(inputs, term.rows, index, self.blocks))
        with np.errstate(invalid="ignore"):
            value, score, information = (reduce(add, each) for each in zip(*parts, strict=True))
        return value, score, information

    def _assembler(self, formula: Expr) -> HessianAssembler:
        return assembler(formula, self._layout, None, tuple(self.transform.layout) if self.hyperparameters else None)

    def derivatives(self, theta: Array, dataset_index: Index | None, order: int) -> tuple[Array, ...]:
        """The sum and its dense derivatives, up to the first order or the second."""
        if not self.terms:
            return (np.zeros(len(theta)), np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1])))[: order + 1]
        inputs, size = self._inputs(theta), self.transform.size
        parts = []
        for term, formula in zip(self.terms, self._guarded, strict=True):
            index = term.own_index(dataset_index, len(theta))
            if scans := self._scans.get(formula):
                parts.append(scans(inputs, self._layout, term.rows, index, size, order))
            else:
                parts.append(self._assembler(formula)(inputs, term.rows, index, size)[: order + 1])
        total = parts[0]
        with np.errstate(invalid="ignore"):
            for part in parts[1:]:
                total = tuple(map(np.add, total, part))
        return total

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index | None = None) -> TermSum | None:
        """A smooth objective that tends to this one as `barrier_mu` goes to 0, or None if this one is smooth.

        Each constraint gets a logarithmic barrier, and each kink is rounded over that fraction of its spread at the
        first `theta`.
        """
        if not any(term.constraints or term.kinks for term in self.terms):
            return None
        hyperparameters, terms = {_BARRIER_MU: barrier_mu}, []
        for term in self.terms:
            index = term.own_index(dataset_index, len(theta))[:1]
            rounded: dict[Expr, Expr] = {}
            for kink in term.kinks:  # inner ones come first
                width = f"#width{len(hyperparameters)}"
                hyperparameters[width] = barrier_mu * self._spread([kink_gap(kink), kink], term, theta[:1], index)
                rounded[kink] = rounded_kink(kink, substitute(kink.args, rounded), parameter(width))
            barrier = ZERO
            if edges := [constraint.slack for constraint in term.constraints if constraint.edge]:
                # A GEV's edge leaves for infinity at shape 0, and a plain logarithm would draw the shape there.
                fading = f"#far{len(hyperparameters)}"
                hyperparameters[fading] = _BARRIER_RANGE * self._spread(edges, term, theta[:1], index)
                barrier -= sum((ops.log1p(parameter(fading) / slack) for slack in edges), ZERO)
            for constraint in term.constraints:
                if not constraint.edge:
                    barrier += ops.where(constraint.slack < math.inf, ops.log(constraint.slack), 0)
            # The barriers of every term weigh as much as the rows of the first.
            weight = self.terms[0].rows.size / term.rows.size / max(1, len(term.constraints))
            formula = substitute([term.formula], rounded)[0] + weight * parameter(_BARRIER_MU) * barrier
            chain = term.chain if formula is term.formula else None
            terms.append(replace(term, formula=formula, kinks=(), chain=chain))
        return TermSum(terms, self.transform, hyperparameters, self.blocks)

    def _spread(self, exprs: Sequence[Expr], term: Term, theta: Array, dataset_index: Index) -> float:
        """The least of the expressions' mean sizes. A kink's value is less than its gap if one branch is very steep."""
        sizes = np.abs(program(exprs, self._layout).values(theta, term.rows, dataset_index))
        means = [float(size[np.isfinite(size)].mean()) for size in sizes if np.isfinite(size).any()]
        return min((mean for mean in means if mean > 0), default=1.0)
