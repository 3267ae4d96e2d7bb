"""What is integrated: a problem's likelihood with each latent written in terms of a standard variable."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import (
    CONSTANT,
    GATHER,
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
from thetahat.engine.kinks import kink_gap
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.families.base import Distribution
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.derived import Derived
from thetahat.language.binding import ROW
from thetahat.language.factor import Constraint, Factor, expressions_of
from thetahat.likelihood.marginal.standard import standardise
from thetahat.likelihood.terms import Term
from thetahat.likelihood.transformed import TransformedModel, level_rows
from thetahat.numerics.arrays import Array, Index
from thetahat.tables.data import codes_of

#: The vector that follows the coordinates. It holds the standard variables, and then whatever a method needs.
EXTRA = "#latent"
_KINKS, _SWITCHES = (ops.absolute, ops.minimum, ops.maximum), (ops.less, ops.less_equal)


@dataclass(frozen=True, eq=False)
class RandomEffectTerm:
    """A latent as the rows reach it through one index. `s[home] - s[away]` has two uses of one latent."""

    name: str
    #: The latent, as the model holds it; its standard variable; and the one in terms of the other.
    leaf: Expr
    z: Expr
    value: Expr
    law: Distribution
    density: Expr | None
    #: Whether every row has a level to itself, as in `u[row]`.
    per_row: bool

    @property
    def level_column(self) -> str:
        """The column that says where in EXTRA each row's z is."""
        return self.z.args[0].name


class Integrand:
    """`formula` is a row's log-likelihood given the z of each of `effects`."""

    def __init__(self, transformed: TransformedModel, rows: Rows) -> None:
        self._rows = rows
        self.size, self.names = transformed.transform.size, tuple(transformed.transform.layout)
        self.layout = transformed.transform.layout | {EXTRA: self.size}
        self.effects: list[RandomEffectTerm] = []
        #: Columns to be made for a law that is reached through another index: name -> (index, value by level).
        self.lookups: dict[str, tuple[Expr, Array]] = {}
        self._values: dict[Expr, Expr] = {}
        _refuse_strays(transformed)

        #: The statements about the rows, with the latents as the model holds them.
        self.observations = [observation for observation in transformed.observations if observation.by_row]
        term = transformed.row_term
        self._reach(transformed, expressions_of(self.observations), ())
        #: The conditions that no latent enters, those of the laws included, and the others.
        ranges = [constraint for effect in self.effects for constraint in _ranges(effect.law)]
        constraints = [
            constraint._replace(slack=self.standard(constraint.slack)) for constraint in (*term.constraints, *ranges)
        ]
        constraints = [
            constraint for constraint in dict.fromkeys(constraints) if constraint.slack.op not in (ops.exp, ops.expit)
        ]
        self.constraints = tuple(constraint for constraint in constraints if not self.varies(constraint.slack))
        self.edges = tuple(constraint for constraint in constraints if self.varies(constraint.slack))
        self._find_breaks(term)
        self.formula = Term(self.standard(term.formula), tuple(constraints), (), term.rows).guarded
        self.rowwise = all(node.op.rowwise for node in walk([self.formula]))
        #: Whether the latents, given the data, are jointly normal.
        self.gaussian = (
            not self.edges
            and all(effect.density is None for effect in self.effects)
            and all(self.is_linear_normal(observation) for observation in self.observations)
        )

    def _find_breaks(self, term: Term) -> None:
        arguments = set(walk(expressions_of(self.observations)))
        own = [self.standard(kink_gap(kink)) for kink in term.kinks if kink not in arguments]
        own += [effect.z for effect in self.effects if effect.law.name == "laplace"]
        bends = [self.standard(kink_gap(node)) for node in arguments if node.op in _KINKS]
        switches = [self.standard(node.args[0] - node.args[1]) for node in arguments if node.op in _SWITCHES]
        ends = [self.standard(e.slack) for o in self.observations if _has_cliff(o.distribution) for e in o.edges()]
        variables = [effect.z for effect in self.effects]  # a closed limit that is linear in them is sure to be reached
        ends += [e.slack for e in self.edges if e.closed and not e.edge and not hessian(e.slack, variables)[1]]
        #: What is 0 where the integrand jumps; where it jumps or bends; and where a family's own density does either.
        self.jumps = list(dict.fromkeys(gap for gap in (*switches, *ends) if self.varies(gap)))
        self.breaks = list(dict.fromkeys(gap for gap in (*self.jumps, *own, *bends) if self.varies(gap)))
        self.cusps = [gap for gap in (*own, *ends) if self.varies(gap)]

    @property
    def latents(self) -> list[str]:
        """Their names."""
        return list(dict.fromkeys(effect.name for effect in self.effects))

    def given(self, known: dict[Expr, Expr], index: Expr) -> Integrand:
        """The integrand with some standard variables known, and each of the others a latent of its own by `index`."""
        other, rest = copy.copy(self), [effect for effect in self.effects if effect.z not in known]
        moves = known | {effect.z: gather(EXTRA, column(f"#level{k}")) for k, effect in enumerate(rest)}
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
        other.formula, other.observations, other.lookups = substitute([self.formula], moves)[0], [], {}
        other.jumps, other.breaks, other.cusps = (
            [gap for gap in substitute(gaps, moves) if self.varies(gap)]
            for gaps in (self.jumps, self.breaks, self.cusps)
        )
        return other

    def standard(self, expr: Expr) -> Expr:
        """An expression in the latents, rewritten in their standard variables."""
        return substitute([expr], self._values)[0]

    def with_lookups(self, rows: Rows) -> Rows:
        """The rows, with the columns that the laws need."""
        made = {
            name: np.append(table, np.nan)[np.minimum(codes_in(index, rows), len(table))]
            for name, (index, table) in self.lookups.items()
        }
        return Rows(rows.size, {**rows.columns, **made}, rows.weights) if made else rows

    def varies(self, *exprs: Expr) -> bool:
        """Whether any of the expressions holds a standard variable."""
        return any(leaf.name == EXTRA for leaf in unknowns(exprs))

    def is_linear_normal(self, observation: Factor) -> bool:
        """Whether the standard variables enter a statement, if at all, only linearly in the mean of a normal."""
        observation = observation.map(self.standard)
        if not self.varies(*observation.expressions):
            return True
        if observation.kind != "exact" or observation.distribution.name not in ("normal", "lognormal"):
            return False
        mean, spread = observation.distribution.args  # type: ignore[attr-defined]
        slopes, curvatures = hessian(mean, [effect.z for effect in self.effects])
        steps = [node for node in walk([mean]) if node.args and not node.op.partials and node.op is not GATHER]
        return not curvatures and not self.varies(spread, *slopes, *steps)

    def _reach(self, transformed: TransformedModel, exprs: Sequence[Expr], above: tuple[str, ...]) -> None:
        """Add the uses under the expressions, those that a law depends on first."""
        model = transformed.model
        for leaf in unknowns(exprs):
            if leaf.name not in model.latents or leaf in self._values:
                continue
            if leaf.name in above:
                raise ModelError(f"The family of the latent {leaf.name} depends on {leaf.name} itself.")
            written = model.latent_laws[leaf.name].map(transformed.transform.rewrite)
            moves = self._moves(transformed, written, leaf.args[0])
            law = written.distribution.map(lambda expr, moves=moves: substitute([expr], moves)[0])  # type: ignore[misc]
            self._reach(transformed, [argument.expr for argument in law.arguments()], (*above, leaf.name))

            unknown, z = model.latents[leaf.name], gather(EXTRA, column(f"#level{len(self.effects)}"))
            free = unknown.low < unknown.high
            if any((ends[free] != ends[free][:1]).any() for ends in (unknown.low, unknown.high)):
                raise ModelError(f"A bound on the latent {leaf.name} must hold for all its levels alike.")
            law = law.map(self.standard)
            law = _within(law, unknown.low[free].min(initial=math.inf), unknown.high[free].max(initial=-math.inf))
            value, density = standardise(law, z)
            for level in np.flatnonzero(~free).tolist():
                value = ops.where(ops.equal(leaf.args[0], level), unknown.low[level], value)
            per_row = leaf.args[0] is column(codes_of(ROW)) and ROW not in model.binding.labelled
            self.effects.append(RandomEffectTerm(leaf.name, leaf, z, value, law, density, per_row))
            self._values[leaf] = value

    def _moves(self, transformed: TransformedModel, law: Factor, index: Expr) -> dict[Expr, Expr]:
        """What each column of a law becomes when its latent is reached through `index`."""
        own = law.response.args[0]
        moves = {own: index}
        others = [name for name in column_names(law.expressions) if name != own.name]
        if others and self._rows.n_datasets == 1:
            by_level = level_rows(transformed.model, law.response.name, self._rows).columns
            for name in others if index is not own else ():
                self.lookups[f"{name}@{index.name or index.number}"] = index, by_level[name]
                moves[column(name)] = column(f"{name}@{index.name or index.number}")
        return moves


def codes_in(index: Expr, rows: Rows) -> Index:
    """The level that an index gives each row. A row of weight 0 may hold NaN."""
    return np.broadcast_to(np.fmax(data_values(index, rows), 0), rows.size).astype(np.intp)


def _has_cliff(law: Distribution) -> bool:
    """Whether the density may be above 0 at an end of the support."""
    return law.name not in ("gev", "pearson3") and not law.discrete


def _within(law: Distribution, low: float, high: float) -> Distribution:
    """The law, truncated where a bound cuts into its support."""
    first, last = (
        end.number if end.op is CONSTANT else sign * math.inf
        for end, sign in zip(law.support()[:2], (-1, 1), strict=True)
    )
    if low >= high or (low <= first and high >= last):
        return law
    assert isinstance(law, Derived)
    return Truncated(law, constant(low if low > first else -math.inf), constant(high if high < last else math.inf))


def _ranges(law: Distribution) -> Iterable[Constraint]:
    for expr, domain, label in law.arguments():
        if expr.has_parameters and domain.low > -math.inf:
            yield Constraint(expr - domain.low, domain.closed_low, f"{label} = {domain.low:g}")
        if expr.has_parameters and domain.high < math.inf:
            yield Constraint(domain.high - expr, domain.closed_high, f"{label} = {domain.high:g}")


def _refuse_strays(transformed: TransformedModel) -> None:
    """A latent belongs to the rows. Anywhere else it would tie the groups together."""
    model = transformed.model
    places = [(o.expressions, f"the outside measurement {o.label}") for o in model.observations if not o.by_row]
    places += [(law.expressions, f"the prior of {name}") for name, law in transformed.priors.items()]
    places += [([condition.slack], f"the bound {condition.label}") for condition in model.conditions]
    for exprs, place in places:
        for leaf in unknowns(exprs):
            if leaf.name in model.latents:
                raise ModelError(
                    f"{leaf.name} is a latent, which fit integrates out, so it cannot stand in {place}. Use posterior, "
                    f"or give {leaf.name} a family without free parameters, which makes it an ordinary parameter."
                )
