"""A Model rewritten in the solver's coordinates. Every log-likelihood of one fit shares it, whatever its rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, GATHER, PARAMETER, ZERO, Expr, column, column_names, walk
from thetahat.engine.kinks import KINKS
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import ModelError
from thetahat.language.factor import Constraint, Factor, expressions_of
from thetahat.language.model import Model
from thetahat.language.parameter import Parameter
from thetahat.likelihood.chain_sum import chain_sum
from thetahat.likelihood.events import count_terms
from thetahat.likelihood.terms import Term
from thetahat.likelihood.transform import Transform
from thetahat.tables.data import header_of

_REAL_LINE = -math.inf, math.inf


@dataclass(frozen=True, eq=False)
class TransformedModel:
    """`observations` and `priors` are the model's factors, as functions of the coordinates."""

    model: Model
    transform: Transform
    observations: tuple[Factor, ...]
    priors: Mapping[str, Factor]
    #: The name of a prior -> its `level_rows`.
    prior_rows: Mapping[str, Rows]
    #: The outside measurements, as they read their values from columns. Simulated data sets have those columns.
    simulated_outside: tuple[Factor, ...] = ()

    @staticmethod
    def of(model: Model, rows: Rows, *, priors: bool, joint: bool) -> TransformedModel:
        """With `joint`, the latents are coordinates too, and their distributions count among the priors."""
        unknowns = {**model.parameters, **(model.latents if joint else {})}
        transform = Transform(
            unknowns.values(), model.conditions, expressions_of(model.observations), rows, model.predictors.values()
        )
        observations = tuple(factor.map(transform.rewrite) for factor in model.observations)
        # A process has no density level by level. Its posterior is drawn with the latents integrated out.
        laws = model.latent_laws if joint and not model.processes else {}
        written = {**(model.priors if priors else {}), **laws}
        rewritten = {name: factor.map(transform.rewrite) for name, factor in written.items()}
        prior_rows = {name: level_rows(model, name, rows) for name in written}
        return TransformedModel(model, transform, observations, rewritten, prior_rows)

    def __reduce__(self) -> tuple[type[TransformedModel], tuple[Any, ...]]:
        return TransformedModel, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def row_term(self) -> Term:
        """The factors that describe the table's rows, as one term that has no rows yet."""
        term = self._term([factor for factor in self.observations if factor.by_row], self._conditions(True), NO_ROWS)
        if not self.model.chains:
            return term
        return replace(term, chain=chain_sum(self.model, self.transform, self.observations, term.constraints))

    def other_terms(self, rows: Rows) -> tuple[Term, ...]:
        """The terms that go with these rows but are no sum over them: numbers of events, outside data, priors."""
        return (*count_terms(self.observations, rows), *self._outside_and_prior_terms(rows))

    def _outside_and_prior_terms(self, rows: Rows) -> tuple[Term, ...]:
        names = [factor.response.name for factor in self.simulated_outside]
        if not names or names[0] not in rows.columns:
            return (*self._outside_terms, *self._prior_terms)
        drawn = Rows(1, {name: np.ascontiguousarray(rows.columns[name][..., :1]) for name in names})
        as_observed = [factor for factor in self.observations if not factor.by_row and not factor.is_exact]
        return (
            self._term(self.simulated_outside, [], drawn),
            self._term(as_observed, self._conditions(False), NO_ROWS),
            *self._prior_terms,
        )

    @cached_property
    def _outside_terms(self) -> tuple[Term, ...]:
        outside = [factor for factor in self.observations if not factor.by_row]
        term = self._term(outside, self._conditions(False), NO_ROWS)
        return (term,) if term.formula is not ZERO or term.constraints else ()

    @cached_property
    def _prior_terms(self) -> tuple[Term, ...]:
        """The smooth priors on single numbers are pooled into one term, since each term costs a call in every step."""
        pooled, others = [], []
        for term in map(self.prior_term, self.priors):
            if term.rows is NO_ROWS and not (term.constraints or term.kinks):
                pooled.append(term.formula)
            else:
                others.append(term)
        return (Term(sum(pooled, ZERO), (), (), NO_ROWS, prior=True), *others) if pooled else tuple(others)

    def prior_term(self, name: str) -> Term:
        """The log density of a prior, summed over the levels and renormalised within the parameter's bounds."""
        factor, rows, unknown = self.priors[name], self.prior_rows[name], self.transform.parameters[name]
        formula = factor.loglik()
        if _bounds_cut_support(unknown, factor):
            free = unknown.low < unknown.high
            ends = {"#low": np.where(free, unknown.low, -math.inf), "#high": np.where(free, unknown.high, math.inf)}
            rows = Rows(rows.size, {**rows.columns, **ends})
            formula = formula - factor.distribution.log_between(*map(column, ends))
        return Term(formula, tuple(self._constraints(factor)), _kinks([factor]), rows, prior=True)

    def _term(self, factors: Sequence[Factor], conditions: Sequence[Constraint], rows: Rows) -> Term:
        constraints = [constraint for factor in factors for constraint in self._constraints(factor)]
        formula = sum((factor.loglik() for factor in factors), ZERO)
        return Term(formula, tuple(dict.fromkeys([*constraints, *conditions])), _kinks(factors), rows)

    def _conditions(self, by_row: bool) -> list[Constraint]:
        """The text's bounds that the box does not express: those that vary by row, or the others."""
        rewritten = (each._replace(slack=self.transform.rewrite(each.slack)) for each in self.transform.conditions)
        return [condition for condition in rewritten if condition.slack.by_row == by_row]

    def _constraints(self, factor: Factor) -> list[Constraint]:
        """What keeps a factor's arguments in range and its values in the support, where the box does not."""
        constraints = []
        for expr, domain, label in factor.distribution.arguments():
            if not expr.has_parameters or (domain.low == -math.inf and domain.high == math.inf):
                continue
            low, high = self._range_of(expr)
            if low < domain.low:
                constraints.append(Constraint(expr - domain.low, domain.closed_low, f"{label} = {domain.low:g}"))
            if high > domain.high:
                constraints.append(Constraint(domain.high - expr, domain.closed_high, f"{label} = {domain.high:g}"))
        for hazard in factor.distribution.written_hazards(factor.latest):
            if hazard.may_turn_negative and self._range_of(hazard.value)[0] < 0:
                slack = ops.where(factor.latest > 0, hazard.value, math.inf)
                constraints.append(Constraint(slack, True, "the hazard = 0"))
        return [
            constraint
            for constraint in [*map(factor.within_rows, constraints), *factor.edges()]
            if constraint.slack.has_parameters
        ]

    @cached_property
    def _remainders(self) -> set[Expr]:
        return {self.transform.rewrite(self.transform.leaf(at)) for at in self.transform.remainders}

    def _range_of(self, expr: Expr) -> tuple[float, float]:
        """Values that an expression cannot leave while the coordinates are in their box, by interval arithmetic."""
        ranges: dict[Expr, tuple[float, float]] = {}
        for node in walk([expr]):
            if node in self._remainders:
                ranges[node] = -math.inf, 1
            elif node.op in (PARAMETER, GATHER) and node.name in self.transform.parameters:
                ranges[node] = self.transform.range_of(node.name)
            else:
                ranges[node] = _interval(node, [ranges.get(arg, _REAL_LINE) for arg in node.args])
        return ranges[expr]


def _interval(node: Expr, arguments: list[tuple[float, float]]) -> tuple[float, float]:
    """The range of an operation, given those of its arguments."""
    if node.op is CONSTANT:
        return node.number, node.number
    if node.op in (ops.expit, ops.ndtr):
        return 0, 1
    if node.op is ops.sqrt or (node.op is ops.multiply and all(arg.op is ops.exp for arg in node.args)):
        return 0, math.inf
    # These are monotone in each argument, so their extremes are at the corners.
    is_scaling = node.op in (ops.multiply, ops.divide) and node.args[node.op is ops.divide].op is CONSTANT
    if not (is_scaling or node.op in (ops.exp, ops.negative, ops.add, ops.subtract)):
        return _REAL_LINE
    with np.errstate(all="ignore"):
        corners = node.op.function(*np.array(list(product(*arguments)), dtype=float).T)
    corners = corners[~np.isnan(corners)]  # inf - inf, which the other corners span
    return (corners.min().item(), corners.max().item()) if len(corners) else _REAL_LINE


def level_rows(model: Model, name: str, rows: Rows, count: int | None = None) -> Rows:
    """One row for each level of a parameter or latent, holding the columns that its distribution uses.

    `count` is the number of levels, if `rows` hold more of them than the model has seen.
    """
    unknown = model.parameters.get(name) or model.latents[name]
    if unknown.levels is None:
        return NO_ROWS
    factor = model.priors.get(name) or model.latent_laws[name]
    index, count = factor.response.args[0].name, count or len(unknown.low)
    columns = {index: np.arange(count, dtype=float)}
    for used in set(column_names(factor.expressions)) - {index}:
        if index not in rows.columns:
            raise ModelError(f"The prior of {name} cannot use the column {header_of(used)}.")
        codes = rows.columns[index].astype(np.intp)
        columns[used] = np.full(count, np.nan)
        columns[used][codes] = rows.columns[used]
        if (columns[used][codes] != rows.columns[used]).any():
            raise ModelError(f"The family of {factor.label} uses {header_of(used)}, which varies within a level.")
    return Rows(count, columns)


def _bounds_cut_support(unknown: Parameter, prior: Factor) -> bool:
    if unknown.remainder is not None:
        return False
    support = prior.distribution.support()
    low = -math.inf if support.low.has_parameters or support.low.by_row else support.low.number
    high = math.inf if support.high.has_parameters or support.high.by_row else support.high.number
    free = unknown.low < unknown.high
    return bool((free & ((unknown.low > low) | (unknown.high < high))).any())


def _kinks(factors: Sequence[Factor]) -> tuple[Expr, ...]:
    """Those of the densities. The stable forms of tail probabilities hold others, which are not real."""
    densities = [
        factor.loglik() if factor.is_exact else factor.distribution.logpdf_inside(factor.response) for factor in factors
    ]
    return tuple(node for node in walk(densities) if node.op in KINKS and node.has_parameters)
