"""What is integrated: the likelihood in non-centred form, with each latent a function of a standard variable z."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import (
    CONSTANT,
    GATHER,
    ZERO,
    Expr,
    column,
    column_names,
    constant,
    gather,
    substitute,
    unknowns,
    walk,
)
from thetahat.engine.interpreter import data_values
from thetahat.engine.kinks import KINKS, STEPS, kink_gap
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.families.base import Distribution
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.derived import Derived
from thetahat.families.traits import Standardised
from thetahat.language.binding import ROW
from thetahat.language.covariance import standard_score
from thetahat.language.factor import Constraint, Factor, expressions_of
from thetahat.language.model import Model
from thetahat.likelihood.marginal.layout import LATENT_VECTOR, standard_variable
from thetahat.likelihood.terms import Term
from thetahat.likelihood.transformed import TransformedModel, level_rows
from thetahat.numerics.arrays import Array, Index
from thetahat.tables.data import codes_of


@dataclass(frozen=True, eq=False)
class RandomEffectTerm:
    """A latent as the rows reach it through one index. `s[home] - s[away]` has two terms of one latent."""

    name: str
    #: The latent, as the model holds it; its standard variable; and the one in terms of the other.
    leaf: Expr
    z: Expr
    value: Expr
    distribution: Distribution
    #: As in `Standardised`. A discrete latent is its own z, and its density is its log mass.
    density: Expr | None
    kinks: tuple[Expr, ...]
    #: Whether every row has a level to itself, as in `u[row]`.
    per_row: bool
    has_fixed_levels: bool

    @property
    def level_column(self) -> str:
        """The column of each row's level index."""
        return self.z.args[0].name


class Integrand:
    """`formula` is a row's log-likelihood given the z of each of `effects`."""

    def __init__(self, transformed: TransformedModel, rows: Rows) -> None:
        _check_latents_stay_in_rows(transformed)
        self._rows = rows
        self.transform = transformed.transform
        self.size = self.transform.size
        self.names = tuple(self.transform.layout)
        self.layout = self.transform.layout | {LATENT_VECTOR: self.size}
        #: The factors about the rows, with the latents as the model holds them.
        self.observations = [factor for factor in transformed.observations if factor.by_row]
        self.effects: list[RandomEffectTerm] = []
        #: Columns for a latent's distribution when another index reaches it: name -> (index, value by level).
        self.lookups: dict[str, tuple[Expr, Array]] = {}
        self._values: dict[Expr, Expr] = {}
        self._collect(transformed.model, expressions_of(self.observations), ())

        term = transformed.row_term
        self._turn_toward_breaks(term)
        ranges = [constraint for effect in self.effects for constraint in argument_ranges(effect.distribution)]
        rewritten = (each._replace(slack=self.standard(each.slack)) for each in (*term.constraints, *ranges))
        constraints = tuple(
            each for each in dict.fromkeys(rewritten) if each.slack.op not in (ops.exp, ops.expit, ops.ndtr)
        )
        #: The constraints that no latent enters, and the others.
        self.constraints = tuple(each for each in constraints if not self.varies(each.slack))
        self.edges = tuple(each for each in constraints if self.varies(each.slack))
        self._find_breaks(term)
        self.formula = Term(self.standard(term.formula), constraints, (), term.rows).guarded
        self.rowwise = all(node.op.rowwise for node in walk([self.formula]))
        #: Whether the latents, given the data, are jointly normal.
        self.gaussian = self._are_normal(self.effects)
        #: The same for those that move no break, given also those that do.
        smooth = [effect for at, effect in enumerate(self.effects) if at not in self.broken]
        self.gaussian_between_breaks = self._are_normal(smooth) if self.breaks else self.gaussian

    def _are_normal(self, effects: Sequence[RandomEffectTerm]) -> bool:
        variables = [effect.z for effect in effects]
        others = [effect.density for effect in self.effects if effect.density is not None]
        if _holds_any([*others, *(edge.slack for edge in self.edges)], variables):
            return False
        return all(is_linear_normal(factor.map(self.standard), variables) for factor in self.observations)

    def _turn_toward_breaks(self, term: Term) -> None:
        """If one normal latent moves the breaks, rotate the standard variables until its own z alone moves it.

        A change point that is correlated with a level needs this, as panels run along one z. A rotation (here, one of
        Givens's for each other variable) leaves independent standard normal variables as they are.
        """
        gaps = [kink_gap(kink) for kink in term.kinks]
        nodes = walk(expressions_of(self.observations))
        gaps += [kink_gap(node) for node in nodes if node.op in STEPS]
        moving = [effect for effect in self.effects if _holds_any(gaps, [effect.leaf])]
        if len(moving) != 1 or len({effect.leaf.args[0] for effect in self.effects}) != 1:
            return
        own = moving[0]
        mixed = [effect for effect in self.effects if _holds_any([own.value], [effect.z])]
        if len(mixed) < 2 or any(effect.density is not None or effect.has_fixed_levels for effect in mixed):
            return
        *slopes, length = gradient(own.value, [effect.z for effect in mixed])
        if self.varies(length, *slopes):
            return
        turned = {effect.z: effect.z for effect in mixed}
        for other, slope in zip(mixed, slopes, strict=False):
            longer = ops.sqrt(length * length + slope * slope)
            cosine, sine = length / longer, slope / longer
            step = {other.z: cosine * other.z + sine * own.z, own.z: cosine * own.z - sine * other.z}
            turned = dict(zip(turned, substitute(list(turned.values()), step), strict=True))
            length = longer
        turned[own.value] = substitute([own.value], dict.fromkeys(turned, ZERO))[0] + length * own.z

        def turn(expr: Expr) -> Expr:
            return substitute([expr], turned)[0]

        self._values = {written: turn(value) for written, value in self._values.items()}
        self.effects = [
            replace(
                effect,
                value=turn(effect.value),
                distribution=effect.distribution.map(turn),
                density=None if effect.density is None else turn(effect.density),
            )
            for effect in self.effects
        ]

    def _find_breaks(self, term: Term) -> None:
        nodes = set(walk(expressions_of(self.observations)))
        density_kinks = [self.standard(kink_gap(kink)) for kink in term.kinks if kink not in nodes]
        density_kinks += [kink for effect in self.effects for kink in effect.kinks]
        argument_kinks = [self.standard(kink_gap(node)) for node in nodes if node.op in KINKS]
        switches = [self.standard(kink_gap(node)) for node in nodes if node.op in STEPS]
        ends = [self.standard(e.slack) for f in self.observations if f.distribution.may_jump_at_ends for e in f.edges()]
        # A closed constraint that is linear in the standard variables is sure to be reached.
        ends += [e.slack for e in self.edges if e.closed and not e.edge and not hessian(e.slack, self.variables)[1]]
        #: What is 0 where the integrand jumps; where it jumps or bends; and where a family's own density does either.
        self.jumps = self._varying([*switches, *ends])
        self.breaks = self._varying([*self.jumps, *density_kinks, *argument_kinks])
        self.cusps = self._varying([*density_kinks, *ends])

    def _varying(self, exprs: Iterable[Expr]) -> list[Expr]:
        return [expr for expr in dict.fromkeys(exprs) if self.varies(expr)]

    @property
    def variables(self) -> tuple[Expr, ...]:
        """Each term's z."""
        return tuple(effect.z for effect in self.effects)

    @property
    def is_discrete(self) -> bool:
        """Whether any latent takes whole numbers."""
        return any(effect.distribution.discrete for effect in self.effects)

    @property
    def broken(self) -> list[int]:
        """The positions of the terms whose z moves a kink or a jump."""
        leaves = unknowns(self.breaks)
        return [at for at, effect in enumerate(self.effects) if effect.z in leaves]

    @property
    def latents(self) -> list[str]:
        """Their names."""
        return list(dict.fromkeys(effect.name for effect in self.effects))

    def given(self, known: dict[Expr, Expr], index: Expr) -> Integrand:
        """The integrand with some standard variables known, and each of the others a latent of its own by `index`."""
        other = copy.copy(self)
        rest = [effect for effect in self.effects if effect.z not in known]
        moves = known | {effect.z: standard_variable(k) for k, effect in enumerate(rest)}
        other.effects = [
            replace(
                effect,
                name=f"{effect.name}#{k}",
                leaf=gather(effect.name, index),
                z=moves[effect.z],
                density=None if effect.density is None else substitute([effect.density], moves)[0],
                per_row=False,
            )
            for k, effect in enumerate(rest)
        ]
        other.formula = substitute([self.formula], moves)[0]
        other.observations = []
        other.lookups = {}
        other.jumps = self._varying(substitute(self.jumps, moves))
        other.breaks = self._varying(substitute(self.breaks, moves))
        other.cusps = self._varying(substitute(self.cusps, moves))
        return other

    def standard(self, expr: Expr) -> Expr:
        """An expression in the latents, rewritten in their standard variables."""
        return substitute([expr], self._values)[0]

    def with_lookups(self, rows: Rows) -> Rows:
        """The rows, with the columns that the latents' distributions need."""
        made = {
            name: np.append(table, np.nan)[np.minimum(codes_in(index, rows), len(table))]
            for name, (index, table) in self.lookups.items()
        }
        return Rows(rows.size, {**rows.columns, **made}, rows.weights) if made else rows

    def varies(self, *exprs: Expr) -> bool:
        """Whether any of the expressions holds a standard variable."""
        return any(leaf.name == LATENT_VECTOR for leaf in unknowns(exprs))

    def _collect(self, model: Model, exprs: Sequence[Expr], dependents: tuple[str, ...]) -> None:
        """Add the terms under the expressions, each after those on which its distribution depends."""
        for leaf in unknowns(exprs):
            if leaf.name not in model.latents or leaf in self._values:
                continue
            if leaf.name in dependents:
                raise ModelError(f"The family of the latent {leaf.name} depends on {leaf.name} itself.")
            distribution = self._distribution_at(model, leaf)
            self._collect(model, [argument.expr for argument in distribution.arguments()], (*dependents, leaf.name))
            effect = self._term(model, leaf, distribution.map(self.standard))
            self.effects.append(effect)
            self._values[leaf] = effect.value
            score = standard_score(leaf, distribution)
            if score is not None and effect.distribution.gaussian() and not effect.has_fixed_levels:
                self._values[score] = effect.z

    def _term(self, model: Model, leaf: Expr, distribution: Distribution) -> RandomEffectTerm:
        latent, index = model.latents[leaf.name], leaf.args[0]
        free = latent.low < latent.high
        low, high = latent.low[free], latent.high[free]
        if (low != low[:1]).any() or (high != high[:1]).any():
            raise ModelError(f"A bound on the latent {leaf.name} must hold for all its levels alike.")
        if free.any():
            distribution = _within(distribution, low[0], high[0])
        z = standard_variable(len(self.effects))
        form = Standardised(z, distribution.logpdf(z)) if distribution.discrete else distribution.standardised(z)
        value, density, kinks = form
        for level in np.flatnonzero(~free).tolist():
            value = ops.where(ops.equal(index, level), latent.low[level], value)
        per_row = leaf.name in model.per_row and index is column(codes_of(ROW))
        return RandomEffectTerm(leaf.name, leaf, z, value, distribution, density, kinks, per_row, not free.all())

    def _distribution_at(self, model: Model, leaf: Expr) -> Distribution:
        """A latent's distribution, with its columns read at the level that the leaf's index names."""
        factor = model.latent_laws[leaf.name].map(self.transform.rewrite)
        own, index = factor.response.args[0], leaf.args[0]
        moves = {own: index}
        others = [name for name in column_names(factor.expressions) if name != own.name]
        if others and self._rows.n_datasets == 1:
            by_level = level_rows(model, leaf.name, self._rows).columns
            for name in others if index is not own else ():
                lookup = f"{name}@{index.name or index.number}"
                self.lookups[lookup] = index, by_level[name]
                moves[column(name)] = column(lookup)
        return factor.distribution.map(lambda expr: substitute([expr], moves)[0])


def _holds_any(exprs: Iterable[Expr], variables: Sequence[Expr]) -> bool:
    return not set(variables).isdisjoint(unknowns(exprs))


def is_linear_normal(factor: Factor, variables: Sequence[Expr]) -> bool:
    """Whether the variables enter a factor, if at all, only linearly in the mean of a normal."""
    if not _holds_any(factor.expressions, variables):
        return True
    normal = factor.distribution.gaussian()
    if not (factor.is_exact or factor.is_optional) or normal is None:
        return False
    return is_affine(normal.mean, variables) and not _holds_any([normal.sd], variables)


def is_affine(expr: Expr, variables: Sequence[Expr]) -> bool:
    """Whether the variables enter an expression, if at all, only linearly."""
    slopes, curvatures = hessian(expr, variables)
    steps = [node for node in walk([expr]) if node.args and not node.op.partials and node.op is not GATHER]
    return not curvatures and not _holds_any([*slopes, *steps], variables)


def codes_in(index: Expr, rows: Rows) -> Index:
    """The level that an index gives each row. A row of weight 0 may hold NaN."""
    return np.broadcast_to(np.fmax(data_values(index, rows), 0), rows.size).astype(np.intp)


def _within(distribution: Distribution, low: float, high: float) -> Distribution:
    """The distribution, truncated where a bound cuts into its support."""
    start, stop = distribution.support()[:2]
    if start.op is CONSTANT and low <= start.number:
        low = -math.inf
    if stop.op is CONSTANT and high >= stop.number:
        high = math.inf
    if low == -math.inf and high == math.inf:
        return distribution
    assert isinstance(distribution, Derived)
    return Truncated(distribution, constant(low), constant(high))


def argument_ranges(distribution: Distribution) -> Iterable[Constraint]:
    """The constraints that keep the arguments in their domains."""
    for expr, domain, label in distribution.arguments():
        if expr.has_parameters and domain.low > -math.inf:
            yield Constraint(expr - domain.low, domain.closed_low, f"{label} = {domain.low:g}")
        if expr.has_parameters and domain.high < math.inf:
            yield Constraint(domain.high - expr, domain.closed_high, f"{label} = {domain.high:g}")


def _check_latents_stay_in_rows(transformed: TransformedModel) -> None:
    """A latent belongs to the rows. Anywhere else it would tie the groups together."""
    model = transformed.model
    places = [(o.expressions, f"the outside measurement {o.label}") for o in model.observations if not o.by_row]
    places += [(prior.expressions, f"the prior of {name}") for name, prior in transformed.priors.items()]
    places += [([condition.slack], f"the bound {condition.label}") for condition in model.conditions]
    for exprs, place in places:
        for leaf in unknowns(exprs):
            if leaf.name in model.latents:
                raise ModelError(
                    f"{leaf.name} is a latent, which fit integrates out, so it cannot stand in {place}. Use posterior, "
                    f"or give {leaf.name} a family without free parameters, which makes it an ordinary parameter."
                )
