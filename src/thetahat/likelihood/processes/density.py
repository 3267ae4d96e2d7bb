"""The joint density of the data and the latents, as graphs. It knows no rows.

Each latent has a variable x at each of its nodes. One that is normal, with a mean m that is linear in other variables,
enters through a Lagrange multiplier λ, as -λ·(x - m) + ½·sd²·λ². At the stationary point in λ that is its log density
less the constant, and it stays finite as the sd goes to 0. Any other latent enters by its log density itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr, column, gather, substitute, unknowns
from thetahat.engine.rows import NO_ROWS
from thetahat.errors import ModelError, listing
from thetahat.families.base import Distribution
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.families.traits import IDENTITY, LOG, ArmaForm, KernelForm, Link
from thetahat.language.covariance import dot
from thetahat.language.factor import Constraint, Factor, Recording
from thetahat.language.lag_polynomial import partial_autocorrelations, predictors_by_order
from thetahat.language.model import Model
from thetahat.language.processes import steps_back
from thetahat.likelihood.marginal.integrand import Integrand, RandomEffectTerm, argument_ranges, is_linear_normal
from thetahat.likelihood.marginal.layout import LATENT_VECTOR, standard_variable
from thetahat.likelihood.processes.nugget import with_noise_floor
from thetahat.likelihood.terms import Term
from thetahat.likelihood.transformed import TransformedModel

#: In the rows of an ARMA process: how many nodes come before each one, up to its order.
PREDECESSORS = "#predecessors"


class Slot(NamedTuple):
    """What a variable of a graph stands for: x or λ, at the node that is `steps` before that of a latent's `leaf`."""

    leaf: Expr
    steps: int = 0
    is_multiplier: bool = False


@dataclass(frozen=True, eq=False)
class NodeLaw:
    """The distribution of a latent's x at one node, given the nodes that it reads."""

    name: str
    x: Expr
    #: That of `link.inverse(x)`. For a Gaussian process it is that of one point alone.
    distribution: Distribution
    link: Link
    #: The node's term of the joint density, and whether that has a multiplier.
    formula: Expr
    is_paired: bool
    process: KernelForm | ArmaForm | None

    @cached_property
    def spread(self) -> Expr:
        """About the standard deviation of x, given the nodes that it reads."""
        form = self.distribution.location_scale() or self.distribution.unconstrained_form()
        return ops.sqrt(self.distribution.variance()) if form is None else form.scale


def link_of(name: str, distribution: Distribution) -> Link:
    """What maps a latent's support to the whole line."""
    low, high = distribution.support()[:2]
    ends = [end.number if end.op is CONSTANT else np.nan for end in (low, high)]
    is_smooth = not (distribution.discrete or distribution.is_semicontinuous or distribution.kinks())
    if not is_smooth or ends not in ([-np.inf, np.inf], [0, np.inf]):
        raise ModelError(
            f"Beside a Gaussian process or a latent series, the latent {name} needs a smooth density on the whole line "
            f"or above 0, which {distribution.name} lacks. Use normal or student_t, inside expit or exp if need be."
        )
    return LOG if ends[0] == 0 else IDENTITY


class RowIntegrand(Integrand):
    """A row's log-likelihood, in which each z is a latent itself, on the scale of its link."""

    def _collect(self, model: Model, exprs: Sequence[Expr], dependents: tuple[str, ...]) -> None:
        standard = Member(FAMILIES["normal"], [ZERO, ONE])
        for leaf in (leaf for leaf in unknowns(exprs) if leaf.name in model.latents):
            z = standard_variable(len(self.effects))
            value = link_of(leaf.name, model.latent_laws[leaf.name].distribution).inverse(z)
            self.effects.append(RandomEffectTerm(leaf.name, leaf, z, value, standard, None, (), False, False))
            self._values[leaf] = value


class JointDensity:
    """`row_formula` summed over the rows, plus the formula of each of the `laws` summed over its nodes."""

    def __init__(self, transformed: TransformedModel) -> None:
        self.model = model = transformed.model
        self.transform = transformed.transform
        _check_unbounded(model)
        self.layout = self.transform.layout | {LATENT_VECTOR: self.transform.size}
        self.slots: dict[Slot, Expr] = {}
        self._written = {name: law.map(self.transform.rewrite) for name, law in model.latent_laws.items()}
        self._links = {name: link_of(name, law.distribution) for name, law in self._written.items()}
        self.integrand = integrand = RowIntegrand(with_noise_floor(transformed), NO_ROWS)
        if integrand.cusps or integrand.jumps:
            raise ModelError(
                f"The likelihood has a kink, a jump or an edge that moves with {listing(integrand.latents)}, where "
                "Laplace's method fails. Use a smooth family, such as student_t for laplace, and keep each argument in "
                "its range with exp or expit."
            )
        #: Each z of the integrand, in the variables.
        self.effects = {effect.z: self.linked(effect.leaf) for effect in integrand.effects}
        self.row_formula = substitute([integrand.formula], self.effects)[0]
        self.laws = {name: self._law(name) for name in model.latents}
        #: Whether the latents are jointly normal given the data, so that Laplace's method is exact.
        self.is_gaussian = integrand.gaussian and all(law.is_paired for law in self.laws.values())

    def own_leaf(self, name: str) -> Expr:
        """A latent at the index that its distribution names."""
        return self.model.latent_laws[name].response

    def variable(self, slot: Slot) -> Expr:
        """The leaf that reads a slot. Its index is a column of positions in the vector of all x and then all λ."""
        return self.slots.setdefault(slot, gather(LATENT_VECTOR, column(f"#slot{len(self.slots)}")))

    def linked(self, leaf: Expr) -> Expr:
        """A latent on the scale of its link, which is linear in the variables."""
        steps = steps_back(leaf) if leaf.name in self.model.processes else 0
        present = self.own_leaf(leaf.name) if steps else leaf
        process = self._written[leaf.name].distribution.process_form()
        if leaf.name in self.model.processes and not (steps or leaf is self.own_leaf(leaf.name)):
            raise ModelError(f"{leaf.name} can be read only at the index that its own line names, or through lag.")
        if not isinstance(process, ArmaForm):
            return self.variable(Slot(present, steps))
        if steps and process.mean.by_row:
            raise ModelError(f"The mean of {leaf.name} varies, so it has no lag. Give it mean 0, and add the rest.")
        # An ARMA process is a moving average of an autoregression, whose precision matrix is banded.
        terms = (weight * self.variable(Slot(present, steps + k)) for k, weight in enumerate((ONE, *process.ma)))
        return sum(terms, self.in_variables(process.mean))

    def value_of(self, leaf: Expr) -> Expr:
        """A latent in the variables."""
        return self._links[leaf.name].inverse(self.linked(leaf))

    def in_variables(self, expr: Expr) -> Expr:
        """An expression with its latents in the variables."""
        latents = (leaf for leaf in unknowns([expr]) if leaf.name in self.model.latents)
        return substitute([expr], {leaf: self.value_of(leaf) for leaf in latents})[0]

    def _law(self, name: str) -> NodeLaw:
        leaf, link = self.own_leaf(name), self._links[name]
        x = self.variable(Slot(leaf))
        distribution = self._written[name].distribution.map(self.in_variables)
        constraints = list(argument_ranges(distribution))
        process = distribution.process_form()
        if process is not None and self.integrand.varies(*process.spread_and_shape):
            raise ModelError(f"The spread and the correlations of {name} cannot depend on another latent.")
        if isinstance(process, ArmaForm):
            distribution, stationary = self._autoregression(leaf, process)
            constraints += stationary
        normal = distribution.gaussian()
        factor = Factor(name, Recording.EXACT, (link.inverse(x),), distribution)
        is_paired = normal is not None and normal.link == link and is_linear_normal(factor, list(self.slots.values()))
        if normal is not None and is_paired:
            multiplier = self.variable(Slot(leaf, is_multiplier=True))
            formula = multiplier * (normal.mean - x)
            if not isinstance(process, KernelForm):
                formula += normal.sd**2 / 2 * multiplier**2
        else:
            formula = factor.loglik() + (x if link.logarithmic else ZERO)
        guards = tuple(each for each in constraints if each.slack.op is not ops.exp)
        return NodeLaw(name, x, distribution, link, Term(formula, guards, (), NO_ROWS).guarded, is_paired, process)

    def _autoregression(self, leaf: Expr, process: ArmaForm) -> tuple[Distribution, list[Constraint]]:
        """A node given those before it, by Durbin and Levinson's recursion run backwards; and what makes it stationary.

        The first nodes of a series have fewer predecessors, and so a shorter regression with a wider spread.
        """
        earlier = [self.variable(Slot(leaf, k + 1)) for k in range(len(process.ar))]
        partials = partial_autocorrelations(process.ar)
        predictors = predictors_by_order(partials)
        mean, sd, inflation = dot(process.ar, earlier), process.sd, ONE
        stationary = []
        for order in reversed(range(len(partials))):
            unexplained = (1 - partials[order]) * (1 + partials[order])
            stationary.append(Constraint(unexplained, False, "a unit root"))
            inflation /= unexplained
            is_here = ops.equal(column(PREDECESSORS), order)
            mean = ops.where(is_here, dot(predictors[order], earlier), mean)
            sd = ops.where(is_here, process.sd * ops.sqrt(inflation), sd)
        return Member(FAMILIES["normal"], [mean, sd]), stationary

    def slots_in(self, *exprs: Expr) -> list[Slot]:
        """The slots that some graphs read."""
        leaves = set(unknowns(exprs))
        return [slot for slot, variable in self.slots.items() if variable in leaves]

    def parameters_in(self, *exprs: Expr) -> list[Expr]:
        """The coordinates that some graphs read."""
        return [leaf for leaf in unknowns(exprs) if leaf.name != LATENT_VECTOR]

    def loadings(self, expr: Expr) -> dict[Slot, Expr]:
        """The slope of a graph by each of its variables."""
        slots = self.slots_in(expr)
        return dict(zip(slots, gradient(expr, [self.slots[slot] for slot in slots]), strict=True))


def _check_unbounded(model: Model) -> None:
    for name, latent in model.latents.items():
        lowest = 0 if link_of(name, model.latent_laws[name].distribution).logarithmic else -np.inf
        if (latent.low > lowest).any() or (latent.high < np.inf).any():
            raise ModelError(
                f"Beside a Gaussian process or a latent series, the latent {name} can have no bounds and no fixed "
                f"levels. Where it must be positive, write exp({name}[...]), or give it the family lognormal."
            )
