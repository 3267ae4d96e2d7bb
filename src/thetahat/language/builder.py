"""A model's parts, gathered one factor or bound at a time. It works on graphs, and knows no text.

A parameter's range is the intersection of all that is said of it: the domain of each argument that it stands as, the
support of its prior, and its bounds.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import NamedTuple

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import (
    CONSTANT,
    GATHER,
    PARAMETER,
    Expr,
    column_names,
    constant,
    gather,
    substitute,
    unknowns,
    walk,
)
from thetahat.engine.ops import subtract
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing
from thetahat.families.base import PROBABILITY, REAL, Argument, Distribution, Domain
from thetahat.families.by_element import by_element
from thetahat.language.affine import preimage
from thetahat.language.competing import check_cause, compete
from thetahat.language.counts import tally
from thetahat.language.covariance import standard_score
from thetahat.language.factor import Constraint, Factor, Recording, arguments_of
from thetahat.language.lag_polynomial import LagPolynomial
from thetahat.language.parameter import Parameter
from thetahat.language.processes import present_names

#: A model whose information is dense has a far lower limit, which its likelihood checks.
MAX_PARAMETERS = 2_000_000
MAX_ORDERED = 100
#: How far rounding may take a sum of probabilities from 1.
_ROUNDING = 1e-9
#: The slack of a bound. An estimate may lie on a bound, even one that is written with <.
_SLACK = Domain(0, closed_low=True)


class ModelParts(NamedTuple):
    """What a builder makes. The fields are those of `Model`."""

    parameters: dict[str, Parameter]
    latents: dict[str, Parameter]
    observations: list[Factor]
    priors: dict[str, Factor]
    latent_laws: dict[str, Factor]
    conditions: list[Constraint]
    derived: dict[str, Expr]


class _Range:
    """The values that a parameter's elements may take, as far as is known yet."""

    def __init__(self, declared: Parameter) -> None:
        self.declared = declared
        self.low = declared.low.copy()
        self.high = declared.high.copy()
        self.positive = np.full(declared.size, declared.positive)
        self.negative = np.full(declared.size, declared.negative)

    def intersect(self, elements: int | slice, domain: Domain) -> None:
        self.low[elements] = np.maximum(self.low[elements], domain.low)
        self.high[elements] = np.minimum(self.high[elements], domain.high)
        self.positive[elements] |= domain.low == 0 and not domain.closed_low
        self.negative[elements] |= domain.high == 0 and not domain.closed_high
        if (self.low >= self.high).any():
            raise ModelError(f"This leaves {self.declared.name} no values. To hold it at one value, use `fixed`.")

    def parameter(self, fixed: Mapping[str, float]) -> Parameter:
        """The parameter with this range. A fixed element stays in its vector, between equal bounds."""
        positive, negative = bool(self.positive.all()), bool(self.negative.all())
        free = replace(self.declared, low=self.low, high=self.high, positive=positive, negative=negative)
        if not fixed:
            return free
        low, high = free.low.copy(), free.high.copy()
        for element, label in enumerate(free.labels):
            if label in fixed:
                if not free.allows(fixed[label], element):
                    raise ModelError(f"fixed puts {label} at {fixed[label]:g}, outside its range.")
                low[element] = high[element] = fixed[label]
        return replace(free, low=low, high=high)


class ModelBuilder:
    """Collects factors and bounds on the declared `unknowns`. Those named in `simplexes` add up to 1."""

    def __init__(self, unknowns: Iterable[Parameter], simplexes: Collection[str] = ()) -> None:
        self._ranges = {unknown.name: _Range(unknown) for unknown in unknowns}
        self._simplexes = sorted(simplexes)
        for name in simplexes:
            self._ranges[name].intersect(slice(None), PROBABILITY)
        self._observations: list[Factor] = []
        self._priors: dict[str, Factor] = {}
        self._latent_laws: dict[str, Factor] = {}
        self._conditions: list[Constraint] = []
        #: Name -> its leaves, each with the distribution in whose support it lies. An element's own prior comes later.
        self._supports: dict[str, list[tuple[Expr, Distribution]]] = {}

    def restrict(self, expr: Expr, domain: Domain) -> bool:
        """Keep `expr` in `domain` by narrowing one parameter's range. False if that cannot be done."""
        found = preimage(expr, domain)
        if found is None:
            return False
        leaf, allowed = found
        if leaf.name in self._simplexes:  # the solver needs a probability as it is, not as a logarithm
            allowed = replace(allowed, closed_low=True)
        one_element = leaf.op is GATHER and not leaf.by_row
        self._ranges[leaf.name].intersect(int(leaf.args[0].number) if one_element else slice(None), allowed)
        return True

    def restrict_arguments(self, factor: Factor) -> None:
        """Give a parameter that stands as an argument the argument's domain."""
        for argument in factor.distribution.arguments():
            if argument.domain.whole:  # which indexed names are discrete latents is known only at the end
                _check_whole(argument, {leaf.name for leaf in unknowns([argument.expr]) if leaf.op is GATHER})
            if argument.domain != REAL:
                self.restrict(argument.expr, argument.domain)

    def add_observation(self, factor: Factor) -> None:
        """Add a factor about data."""
        for other in self._observations:
            if compete(factor, other):
                check_cause(factor)
                check_cause(other)
            elif factor.by_row and other.label == factor.label and other.response.by_row:
                raise ModelError(f"{factor.label} is observed twice, which would count its data twice.")
        self._observations.append(factor)

    def add_prior(self, factor: Factor, latent: bool) -> None:
        """Add a factor about a parameter. A `latent` or a discrete one is integrated out, not estimated."""
        leaf = factor.response
        if leaf.name in self._priors or leaf.name in self._latent_laws:
            raise ModelError(f"{leaf.name} has two priors.")
        if factor.distribution.discrete and leaf.op is PARAMETER:
            raise ModelError(
                f"{leaf.name} is not a column, so this is a prior, which needs a continuous family. "
                f"A discrete latent has one value per level or row: {leaf.name}[group] or {leaf.name}[row]."
            )
        if leaf.op is PARAMETER and latent:
            raise ModelError(f"A latent has one value per level or row: write {leaf.name}[group] or {leaf.name}[row].")
        if leaf.op is PARAMETER and factor.by_row:
            varying = column_names(factor.expressions)[0]
            raise ModelError(f"{leaf.name} is not a column, so this is a prior, but it varies with {varying}.")
        self._supports[leaf.name] = [(leaf, factor.distribution)]
        if latent or factor.distribution.discrete:
            self._latent_laws[leaf.name] = factor
        else:
            self._priors[leaf.name] = factor

    def add_element_priors(self, factors: Sequence[Factor], index: Expr) -> None:
        """Let priors on single elements of one vector override its own. `index` runs over its elements."""
        name = factors[0].response.name
        own = {int(factor.response.args[0].number): factor.distribution for factor in factors}
        labels = self._ranges[name].declared.labels
        if len(own) < len(factors):
            raise ModelError(f"An element of {name} has two priors.")
        for factor in factors:
            if factor.distribution.discrete:
                raise ModelError(f"The prior of {factor.label} needs a continuous family.")
            if factor.by_row:
                raise ModelError(f"The prior of {factor.label} varies with {column_names(factor.expressions)[0]}.")
            self.restrict_arguments(factor)
        whole = self._latent_laws if name in self._latent_laws else self._priors
        if name not in whole and len(own) < len(labels):
            others = listing(label for at, label in enumerate(labels) if at not in own)
            raise ModelError(
                f"This leaves {others} without a prior. Add one for all of {name}, as in {name} ~ normal(0, 10)."
            )
        usual = whole[name].distribution if name in whole else factors[0].distribution
        whole[name] = Factor(name, Recording.EXACT, (gather(name, index),), by_element(index, usual, own))
        self._supports[name] = [(gather(name, at), own.get(at, usual)) for at in range(len(labels))]

    def _restrict_to_supports(self) -> None:
        for leaf, distribution in chain.from_iterable(self._supports.values()):
            support = distribution.support()
            low = support.low.number if support.low.op is CONSTANT else -math.inf
            high = support.high.number if support.high.op is CONSTANT else math.inf
            self.restrict(leaf, Domain(low, high, support.closed_low, support.closed_high))

    def add_condition(self, condition: Constraint) -> bool:
        """Add a bound. True if it became part of one parameter's range, and False if it stays a condition."""
        if self.restrict(condition.slack, _SLACK):
            return True
        self._conditions.append(condition)
        return False

    def keep_roots_outside(self, polynomial: LagPolynomial) -> None:
        """Keep an autoregression stationary, or a moving average invertible."""
        for coefficient, limit in zip(polynomial.coefficients, polynomial.limits, strict=True):
            self.restrict(coefficient, Domain(-limit, limit, closed_low=True, closed_high=True))
        for slack in polynomial.slacks:
            if slack.has_parameters and all(slack is not known.slack for known in self._conditions):
                self.add_condition(Constraint(slack, True, polynomial.edge))
        for name in polynomial.names if len(polynomial.names) > 1 else ():
            self._ranges[name].declared = replace(self._ranges[name].declared, polynomial=polynomial)

    def finish(self, definitions: Mapping[str, Expr], fixed: Mapping[str, float], rows: Rows | None) -> ModelParts:
        """Check the model as a whole. `rows`, if given, help to choose each probability vector's remainder."""
        if not self._observations:
            raise ModelError("The model has priors but no observation: no name on the left of ~ is a column.")
        self._restrict_to_supports()
        _check_orderings(self._conditions)
        _check_hierarchy(self._priors | self._latent_laws)
        self._restrict_by_discrete_latents()
        unknowns = {name: found.parameter(fixed) for name, found in self._ranges.items()}
        conditions = list(self._conditions)
        for name in self._simplexes:
            unknowns[name] = self._with_remainder(unknowns[name], rows)
            conditions += self._remainder_conditions(unknowns[name])

        latents = {name: unknowns.pop(name) for name in self._latent_laws}
        _check_chains(self._latent_laws, latents)
        count = sum(unknown.size for unknown in unknowns.values())
        if count > MAX_PARAMETERS:
            raise ModelError(
                f"The model has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. Make the levels latent "
                "(u[group] ~ normal(0, tau)), or fit the groups apart with fit_each."
            )
        derived = {
            unknown.labels[unknown.remainder]: gather(name, unknown.remainder)
            for name, unknown in unknowns.items()
            if unknown.remainder is not None
        }
        for name, unknown in unknowns.items():
            derived |= {unknown.labels[free[-1]]: gather(name, free[-1]) for _, free in unknown.transition_rows}
        for name, expr in definitions.items():
            if not expr.by_row and latents.keys().isdisjoint(names_in(expr)):
                derived[name] = expr
        return ModelParts(unknowns, latents, self._observations, self._priors, self._latent_laws, conditions, derived)

    def _restrict_by_discrete_latents(self) -> None:
        """Only these unknowns may be whole numbers. In bernoulli(z[site]*p), p is a probability, as z may be 1."""
        discrete = {name: law for name, law in self._latent_laws.items() if law.distribution.discrete}
        for factor in [*self._observations, *self._priors.values(), *self._latent_laws.values()]:
            for argument in factor.distribution.arguments():
                expr, domain = argument.expr, argument.domain
                _check_whole(argument, discrete)
                leaves = [leaf for leaf in unknowns([expr]) if leaf.name in discrete] if discrete else []
                if len(leaves) == 1 and domain != REAL:
                    least = np.ceil(self._ranges[leaves[0].name].low.min())
                    for value in (least, least + 1):
                        self.restrict(substitute([expr], {leaves[0]: constant(value)})[0], domain)

    def _with_remainder(self, vector: Parameter, rows: Rows | None) -> Parameter:
        """Choose the element that is 1 minus the others.

        Its bounds are not sides of the solver's box, so it is the one least likely to end on a bound.
        """
        name, low, high = vector.name, vector.low, vector.high
        if low.sum() > 1 + _ROUNDING or high.sum() < 1 - _ROUNDING:
            raise ModelError(f"The elements of {name} add up to 1, which their bounds and fixed values do not allow.")
        free = low < high
        bounded = (low > 0) | (high < 1)
        if name in self._priors and (bounded & free).any():
            family = self._priors[name].distribution.name
            raise ModelError(f"{name} has a {family} prior, which cannot be cut by bounds. Remove one or the other.")
        counts = tally(self._observations, rows, name, vector.size)
        ranking = np.lexsort((counts, ~bounded, counts > 0, free))  # the last key counts most
        return replace(vector, remainder=int(ranking[-1]))

    def _remainder_conditions(self, vector: Parameter) -> list[Constraint]:
        """The remainder's bounds, but for a bound of 0 that a family's argument has already."""
        at = vector.remainder
        assert at is not None
        low, high = vector.low[at], vector.high[at]
        if low == high:
            return []
        leaf, label = gather(vector.name, at), vector.labels[at]
        arguments = (argument for factor in self._observations for argument in factor.distribution.arguments())
        guarded = any(argument.expr is leaf and argument.domain.low == 0 for argument in arguments)
        conditions = []
        if low > 0 or not guarded:
            conditions.append(Constraint(leaf - low, True, f"{label} = {low:g}"))
        if high < 1:
            conditions.append(Constraint(high - leaf, True, f"{label} = {high:g}"))
        return conditions


def _check_whole(argument: Argument, discrete: Collection[str]) -> None:
    """Refuse a whole number that depends on any unknowns but the `discrete` ones."""
    others = [name for name in names_in(argument.expr) if name not in discrete] if argument.domain.whole else []
    if others:
        raise ModelError(
            f"{argument.label} must be a column or a number, but {others[0]} is a parameter. "
            "Where it varies between groups, make it a discrete latent: N[group] ~ poisson(m)."
        )


def _check_hierarchy(priors: Mapping[str, Factor]) -> None:
    """Refuse priors that depend on each other in a circle."""
    uses = {name: present_names(factor) for name, factor in priors.items()}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        circle = error.args[1]
        raise ModelError(
            f"The prior of {circle[0]} depends on {circle[0]} itself ({' <- '.join(circle)}). "
            f"If {circle[0]} is meant as a column, check its spelling."
        ) from None


def _check_chains(laws: Mapping[str, Factor], latents: Mapping[str, Parameter]) -> None:
    """Refuse bounds on jointly normal latents. They would cut each link of the chain, not the joint distribution."""
    nodes = set(walk(arguments_of(laws.values())))
    scores = {standard_score(law.response, law.distribution) for law in laws.values()} & nodes
    scores -= {law.response for law in laws.values()}  # a standard normal latent is its own score
    for name, law in laws.items() if scores else ():
        own = standard_score(law.response, law.distribution)
        is_bounded = np.isfinite([latents[name].low, latents[name].high]).any()
        if is_bounded and own is not None and not scores.isdisjoint(walk([own])):
            raise ModelError(
                f"{name} is one of some jointly normal latents, so it can have no bounds and no fixed levels. "
                f"Where it must be positive, write exp({name}[...])."
            )


def _check_orderings(conditions: Iterable[Constraint]) -> None:
    """Refuse orderings such as a < b that form a circle, or too long a chain."""
    below: dict[Expr, list[Expr]] = {}
    for condition in conditions:
        slack = condition.slack
        if slack.op is subtract and all(arg.op in (PARAMETER, GATHER) for arg in slack.args):
            upper, lower = slack.args
            below.setdefault(upper, []).append(lower)
    length: dict[Expr, int] = {}
    try:
        for leaf in TopologicalSorter(below).static_order():
            length[leaf] = 1 + max((length[lower] for lower in below.get(leaf, ())), default=0)
    except CycleError as error:
        circle = " < ".join(leaf.name for leaf in error.args[1][:8])
        raise ModelError(f"The orderings go round in a circle ({circle}). Turn one round, or remove it.") from None
    longest = max(length.values(), default=0)
    if longest > MAX_ORDERED:
        raise ModelError(f"The model orders {longest:,} parameters in one chain, and the limit is {MAX_ORDERED}.")
