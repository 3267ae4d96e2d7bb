"""A Problem: a Model on its rows, in the solver's coordinates."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import GATHER, PARAMETER, ZERO, Expr, column, column_names, unknowns, walk
from thetahat.engine.kinks import KINKS
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import ModelError
from thetahat.families.base import Argument
from thetahat.language.factor import Constraint, Factor, expressions_of
from thetahat.language.model import Model, Parameter
from thetahat.language.vectors import starts
from thetahat.likelihood.terms import Likelihood, Term
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index


class Problem:
    """Everything needed to evaluate a model on data. `observations` and all results here are in the coordinates.

    With `joint`, the latents are coordinates too, and their laws count among the priors.
    """

    def __init__(
        self, model: Model, rows: Rows, *, priors: bool = True, joint: bool = False, jeffreys: bool = False
    ) -> None:
        self.model, self.rows = model, rows
        #: Whether there are latents to integrate out. They then stand in `observations` as picks, not coordinates.
        self.integrated = bool(model.latents) and not joint
        #: Whether the parameters without a prior in the text have Jeffreys'.
        self.jeffreys = jeffreys
        self._kept: tuple[tuple[object, ...], Term] | None = None
        unknown = model.parameters | (model.latents if joint else {})
        roots = expressions_of(model.observations)
        self.transform = Transform(unknown.values(), model.conditions, roots, rows)
        self.observations = [observation.map(self.transform.rewrite) for observation in model.observations]
        laws = (model.priors if priors else {}) | (model.latent_laws if joint else {})
        self.priors = {name: law.map(self.transform.rewrite) for name, law in laws.items()}

    @property
    def has_prior(self) -> bool:
        """Whether the objective is more than the likelihood."""
        return bool(self.priors) or self.jeffreys

    @cached_property
    def known_starts(self) -> dict[str, Array]:
        """Name -> coordinates, for the vectors whose start follows from the counts."""
        found = starts(self.model, self.rows)
        return {name: np.log(x) if self.model.parameters[name].positive else x for name, x in found.items()}

    def on(self, rows: Rows) -> Problem:
        """The same problem, in the same coordinates, on other rows with the same columns."""
        other = copy.copy(self)
        other.rows = rows
        return other

    def without_priors(self) -> Problem:
        """The same problem, with the likelihood alone as its objective."""
        other = self._variant()
        other.priors, other.jeffreys = {}, False
        return other

    def within(self, low: Array, high: Array) -> Problem:
        """The same problem in another box."""
        other = self._variant()
        other.transform = copy.copy(self.transform)
        other.transform.low, other.transform.high = low, high
        return other

    def laid_out(self, layout: dict[str, int], size: int) -> Problem:
        """The same problem, reading its unknowns from other places in a wider theta: to evaluate, not to fit."""
        other = copy.copy(self)
        other.transform = copy.copy(self.transform)
        other.transform.layout, other.transform.size = layout, size
        return other

    def _variant(self) -> Problem:
        other = copy.copy(self)
        vars(other).pop("_other_terms", None)
        return other

    def likelihood(self, rows: Rows | None = None) -> Likelihood:
        """The likelihood and the text's priors, on the problem's own rows or on others with the same columns."""
        # Copies of a problem may replace its observations or coordinates, so the kept term says what it was built from.
        basis = self.transform, *self.observations
        if self._kept is None or self._kept[0] != basis:
            self._kept = basis, self._term(self.observations, True, NO_ROWS)
        return Likelihood([self._kept[1].on(rows or self.rows), *self._other_terms], self.transform)

    @cached_property
    def _other_terms(self) -> list[Term]:
        outside = self._term(self.observations, False, NO_ROWS)
        priors = _pooled([self.prior_term(name, law) for name, law in self.priors.items()])
        return [outside, *priors] if outside.formula is not ZERO or outside.constraints else priors

    def _term(self, observations: Sequence[Factor], by_row: bool, rows: Rows) -> Term:
        chosen = [observation for observation in observations if observation.by_row == by_row]
        constraints = [constraint for observation in chosen for constraint in self._constraints(observation)]
        conditions = (c._replace(slack=self.transform.rewrite(c.slack)) for c in self.transform.conditions)
        constraints += [condition for condition in conditions if condition.slack.by_row == by_row]
        return Term(sum((o.loglik() for o in chosen), ZERO), tuple(dict.fromkeys(constraints)), _kinks(chosen), rows)

    def prior_term(self, name: str, law: Factor) -> Term:
        """The log density of a prior or a latent's law, summed over the levels and renormalised within the bounds."""
        unknown = (self.model.parameters | self.model.latents)[name]
        rows = NO_ROWS if unknown.levels is None else self._level_rows(unknown, law)
        formula = law.loglik()
        low, high = (
            end.number if not end.has_parameters and not end.by_row else None for end in law.distribution.support()[:2]
        )
        free = unknown.low < unknown.high
        cut_below = unknown.low > (-math.inf if low is None else low)
        if (
            unknown.remainder is None
            and (free & (cut_below | (unknown.high < (math.inf if high is None else high)))).any()
        ):
            ends = {"#low": np.where(free, unknown.low, -math.inf), "#high": np.where(free, unknown.high, math.inf)}
            rows = Rows(rows.size, {**rows.columns, **ends})
            formula = formula - law.distribution.log_between(*map(column, ends))
        return Term(formula, tuple(self._constraints(law)), _kinks([law]), rows, prior=True)

    def _level_rows(self, unknown: Parameter, law: Factor) -> Rows:
        """One row per level, holding the columns that its law uses."""
        own = self.model.priors.get(unknown.name) or self.model.latent_laws[unknown.name]
        index = own.response.args[0].name
        columns = {index: np.arange(len(unknown.low), dtype=float)}
        for name in set(column_names(law.expressions)) - {index}:
            if index not in self.rows.columns:
                raise ModelError(f"The prior of {unknown.name} cannot use the column {name.strip('[]')}.")
            codes = self.rows.columns[index].astype(np.intp)
            columns[name] = np.full(len(unknown.low), np.nan)
            columns[name][codes] = self.rows.columns[name]
            if (columns[name][codes] != self.rows.columns[name]).any():
                raise ModelError(f"The family of {own.label} uses {name.strip('[]')}, which varies within a level.")
        return Rows(len(unknown.low), columns)

    def _constraints(self, observation: Factor) -> list[Constraint]:
        """The conditions on the parameters that the box does not already ensure."""
        ranges = [
            constraint for argument in observation.distribution.arguments() for constraint in self._range(argument)
        ]
        return [constraint for constraint in ranges + observation.edges() if constraint.slack.has_parameters]

    def _range(self, argument: Argument) -> list[Constraint]:
        expr, domain, label = argument
        low, high = self._span(expr)
        constraints = []
        if low < domain.low:
            constraints.append(Constraint(expr - domain.low, domain.closed_low, f"{label} = {domain.low:g}"))
        if high > domain.high:
            constraints.append(Constraint(domain.high - expr, domain.closed_high, f"{label} = {domain.high:g}"))
        return constraints

    @cached_property
    def _remainders(self) -> set[Expr]:
        return {self.transform.rewrite(self.transform.leaf(at)) for at in self.transform.remainders}

    def _span(self, expr: Expr) -> tuple[float, float]:
        """Values that an expression cannot leave, as far as is plain to see."""
        if expr.op in (PARAMETER, GATHER) and expr.name in self.transform.layout:
            at = self.transform.positions([expr.name])
            return self.transform.low[at].min().item(), self.transform.high[at].max().item()
        if expr in self._remainders:
            return -math.inf, 1
        if expr.op in (ops.expit, ops.ndtr):
            return 0, 1
        return (0 if expr.op in (ops.exp, ops.sqrt) else -math.inf), math.inf

    def values(
        self, exprs: Sequence[Expr], theta: Array, rows: Rows = NO_ROWS, dataset_index: Index | None = None
    ) -> Array:
        """Expressions in the coordinates, by row: shape (expressions, problems, rows)."""
        return program(exprs, self.transform.layout).values(theta, rows, dataset_index)

    def jacobian(self, expr: Expr, theta: Array, rows: Rows = NO_ROWS, dataset_index: Index | None = None) -> Array:
        """The gradient of an expression in the coordinates, by row: shape (problems, rows, coordinates)."""
        leaves = unknowns([expr])
        result = np.zeros((len(theta), rows.size, self.transform.size))
        slopes = self.values(
            [*gradient(expr, leaves), *(leaf.args[0] if leaf.args else ZERO for leaf in leaves)],
            theta,
            rows,
            dataset_index,
        )
        problem, row = np.ogrid[: len(theta), : rows.size]
        for leaf, slope, index in zip(leaves, slopes, slopes[len(leaves) :], strict=False):
            result[problem, row, self.transform.layout[leaf.name] + index.astype(np.intp)] += slope
        return result


def _pooled(priors: Sequence[Term]) -> list[Term]:
    """The smooth priors on single numbers as one term, since each term costs a call in every step."""
    formula, others = ZERO, []
    for term in priors:
        if term.rows is NO_ROWS and not (term.constraints or term.kinks):
            formula += term.formula
        else:
            others.append(term)
    return others if len(others) == len(priors) else [Term(formula, (), (), NO_ROWS, prior=True), *others]


def _kinks(observations: Sequence[Factor]) -> tuple[Expr, ...]:
    densities = [o.loglik() if o.kind == "exact" else o.distribution.logpdf_inside(o.response) for o in observations]
    return tuple(node for node in walk(densities) if node.op in KINKS and node.has_parameters)
