"""A Model: the statements of a text as graphs, in the parameters that the user wrote."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from thetahat.engine.graph import CONSTANT, GATHER, PARAMETER, ZERO, Expr, column_names, constant, gather, unknowns
from thetahat.engine.ops import subtract
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, suggestion
from thetahat.families.vector import VECTORS
from thetahat.language.binding import Binding
from thetahat.language.expressions import Reader
from thetahat.language.factor import Constraint, Factor
from thetahat.language.scope import Scope
from thetahat.language.statements import references
from thetahat.language.syntax import Node
from thetahat.language.vectors import tally
from thetahat.numerics.arrays import Array
from thetahat.tables.data import Levels, codes_of

MAX_NAMED = 2_000
MAX_PARAMETERS = 10_000
MAX_ORDERED = 100
MAX_CATEGORIES = 1_000


@dataclass
class Parameter:
    """One unknown number, or one per level. Its bounds are final once the Model is built."""

    name: str
    levels: tuple[str, ...] | None
    low: Array = field(init=False)
    high: Array = field(init=False)
    #: Whether 0 itself is ruled out, as for a standard deviation.
    positive: bool = False
    #: In a vector of probabilities, the position of the element that is 1 minus the others.
    remainder: int | None = None

    def __post_init__(self) -> None:
        size = 1 if self.levels is None else len(self.levels)
        self.low, self.high = np.full(size, -math.inf), np.full(size, math.inf)

    @property
    def labels(self) -> list[str]:
        """The reported name of each element."""
        return [self.name] if self.levels is None else [f"{self.name}[{level}]" for level in self.levels]


class Model:
    """A bound text with its meaning worked out. It knows the columns' names and levels, but not their values.

    `rows` serve only to choose each probability vector's remainder, which is otherwise its last element.
    """

    def __init__(
        self,
        binding: Binding,
        levels: Levels,
        fixed: Mapping[str, float] | None = None,
        functions: Mapping[str, Callable[..., object]] | None = None,
        rows: Rows | None = None,
    ) -> None:
        self.binding, self.text = binding, binding.text
        self.scope = Scope(binding, levels, {}, functions or {})
        if len(binding.unknowns) > MAX_NAMED:
            raise ModelError(f"The model names {len(binding.unknowns):,} parameters, and the limit is {MAX_NAMED:,}.")
        for index in (*binding.categories, *binding.groups):
            if (count := len(self.scope.labels(index))) > MAX_CATEGORIES:
                raise ModelError(
                    f"There are {count:,} categories in {index[:60]}, and the limit is {MAX_CATEGORIES:,}. "
                    "Merge the rare ones, or use a family for numbers."
                )
        everything = {
            n: Parameter(n, self.scope.levels_of(n) if n in binding.indexed else None) for n in binding.unknowns
        }
        self.fixed = numbers_by_name(fixed, everything, "fixed")
        for name in sorted(binding.simplexes & self.fixed.keys()):
            raise ModelError(f"fixed holds a probability vector by its elements, such as {everything[name].labels[0]}.")
        self.scope.fixed = {name: value for name, value in self.fixed.items() if name in everything}
        self._unknowns = {name: unknown for name, unknown in everything.items() if name not in self.scope.fixed}
        for name in binding.simplexes:
            everything[name].low[:], everything[name].high[:] = 0.0, 1.0

        #: The statements about data; the priors and the latents' laws by name.
        self.observations: list[Factor] = []
        self.priors: dict[str, Factor] = {}
        self.latent_laws: dict[str, Factor] = {}
        #: Bounds that are not a constant limit on one parameter.
        self.conditions: list[Constraint] = []
        for name in binding.definitions:
            self.scope.defined(name)
        for statement in binding.laws:
            for law in self.scope.laws(statement):
                self._add_law(law, statement)
        if not self.observations:
            raise ModelError("The model has priors but no observation: no name on the left of ~ is a column.")
        for statement in binding.bounds:
            self._add_bound(statement)
        self._check_orderings()
        self._check_priors()
        self._hold_elements()
        for name in sorted(binding.simplexes):
            self._choose_remainder(self._unknowns[name], rows)

        self.parameters = {name: unknown for name, unknown in self._unknowns.items() if name not in self.latent_laws}
        self.latents = {name: self._unknowns[name] for name in self.latent_laws}
        self.derived = self._derived()
        self.binding = replace(binding, notes=(*binding.notes, *self._idle_definitions()))
        if (count := sum(len(unknown.low) for unknown in self.parameters.values())) > MAX_PARAMETERS:
            raise ModelError(
                f"The model has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. Make the levels latent "
                "(u[group] ~ normal(0, tau)), or fit the groups apart with fit_each."
            )

    def _error(self, message: str, node: Node) -> ModelError:
        return ModelError(message, self.text, node.position)

    def _add_law(self, law: Factor, statement: Node) -> None:
        left = statement.children[0]
        for expr, domain, label in law.distribution.arguments():
            if domain.whole and expr.has_parameters:
                name = unknowns([expr])[0].name
                raise self._error(f"{label} must be a column or a number, but {name} is a parameter.", statement)
            if expr.op is PARAMETER or expr.op is GATHER:
                self._restrict(expr, domain.low, domain.high, statement, strict=not domain.closed_low)
        if left.kind in ("name", "index") and left.text in self.binding.unknowns:
            if left.text not in self.scope.fixed:
                self._add_prior(law, statement)
        elif any(part.has_parameters for part in law.parts) or statement.kind == "latent":
            raise self._error(
                "The left of ~ is data or one parameter. For outside knowledge of an expression, "
                "write the measured value there: 3.1 ~ normal(a/b, 0.2).",
                left,
            )
        elif law.by_row and any(law.label == other.label for other in self.observations if other.response.by_row):
            raise self._error(f"{law.label} is observed twice, which would count its data twice.", left)
        else:
            self.observations.append(law)

    def _add_prior(self, law: Factor, statement: Node) -> None:
        leaf = law.response
        if leaf.name in self.priors or leaf.name in self.latent_laws:
            raise self._error(f"{leaf.name} has two priors.", statement)
        simplex = leaf.name in self.binding.simplexes
        if simplex and law.distribution.name != "dirichlet":
            raise self._error(
                f"{leaf.name} adds up to 1, so its prior is a dirichlet, such as dirichlet(1).", statement
            )
        if law.distribution.discrete:
            raise self._error(
                f"{leaf.name} is not a column, so this is a prior, which needs a continuous family.", statement
            )
        if leaf.op is GATHER and not leaf.by_row:
            raise self._error(
                f"A prior covers all levels: write {leaf.name}[{self.binding.indexed[leaf.name][0]}].", statement
            )
        if leaf.op is PARAMETER and statement.kind == "latent":
            raise self._error(
                f"A latent has one value per level or row: write {leaf.name}[group] or {leaf.name}[row].", statement
            )
        if leaf.op is PARAMETER and law.by_row:
            varying = column_names(law.expressions)[0]
            raise self._error(
                f"{leaf.name} is not a column, so this is a prior, but it varies with {varying}.", statement
            )
        low, high, closed_low, _ = law.distribution.support()
        ends = [end.number if end.op is CONSTANT else default for end, default in ((low, -math.inf), (high, math.inf))]
        self._restrict(leaf, ends[0], ends[1], statement, strict=not closed_low)
        free = self.binding.names_under(statement.children[1]) & set(self.binding.unknowns)
        latent = leaf.op is GATHER and not simplex and (statement.kind == "latent" or bool(free))
        (self.latent_laws if latent else self.priors)[leaf.name] = law

    def _restrict(self, leaf: Expr, low: float, high: float, statement: Node, strict: bool = False) -> None:
        unknown = self._unknowns[leaf.name]
        whole = leaf.op is PARAMETER or leaf.by_row
        at = slice(None) if whole else int(leaf.args[0].number)
        unknown.low[at], unknown.high[at] = np.maximum(unknown.low[at], low), np.minimum(unknown.high[at], high)
        unknown.positive |= (whole or statement.children[-1].text in VECTORS) and strict and low == 0
        if (unknown.low >= unknown.high).any():
            raise self._error(f"This leaves {leaf.name} no values. To hold it at one value, use `fixed`.", statement)

    def _side(self, node: Node) -> Expr:
        reader = Reader(self.scope, self.text)
        return reader.expr(reader.all_levels(node))

    def _add_bound(self, statement: Node) -> None:
        for left, symbol, right in zip(statement.children, statement.operators, statement.children[1:], strict=False):
            low, high = map(self._side, (left, right) if symbol[0] == "<" else (right, left))
            label = f"{left} {symbol} {right}"
            if not (low.has_parameters or high.has_parameters):
                if low.by_row or high.by_row:
                    raise self._error(
                        f"{label} bounds no parameter: {column_names([low, high])[0]} is a column. If it is meant as a "
                        "parameter, rename it, or list the true columns in a `data` line.",
                        left,
                    )
                if (low <= high) is ZERO:
                    raise self._error(f"{label} does not hold{' at the fixed values' * bool(self.fixed)}.", left)
            elif low.op is CONSTANT and high.op in (PARAMETER, GATHER):
                self._restrict(high, low.number, math.inf, statement)
            elif high.op is CONSTANT and low.op in (PARAMETER, GATHER):
                self._restrict(low, -math.inf, high.number, statement)
            else:
                if absent := set(column_names([low, high])) & set(map(codes_of, self.binding.groups)):
                    raise self._error(f"In {label}, name single elements of the vector over {min(absent)[1:-1]}.", left)
                self.conditions.append(Constraint(high - low, True, label))

    def _check_priors(self) -> None:
        uses = {
            name: [
                leaf.name
                for leaf in unknowns(law.expressions[1:])
                if law.distribution.name != "density" or leaf.name != name
            ]
            for name, law in (self.priors | self.latent_laws).items()
        }
        try:
            TopologicalSorter(uses).prepare()
        except CycleError as error:
            circle = error.args[1]
            raise ModelError(
                f"The prior of {circle[0]} depends on {circle[0]} itself ({' <- '.join(circle)}). "
                f"If {circle[0]} is meant as a column, check its spelling."
            ) from None

    def _check_orderings(self) -> None:
        below: dict[Expr, list[Expr]] = {}
        for slack in (condition.slack for condition in self.conditions):
            if slack.op is subtract and all(arg.op in (PARAMETER, GATHER) for arg in slack.args):
                below.setdefault(slack.args[0], []).append(slack.args[1])
        length: dict[Expr, int] = {}
        try:
            for leaf in TopologicalSorter(below).static_order():
                length[leaf] = 1 + max((length[lower] for lower in below.get(leaf, ())), default=0)
        except CycleError as error:
            circle = " < ".join(leaf.name for leaf in error.args[1][:8])
            raise ModelError(f"The orderings go round in a circle ({circle}). Turn one round, or remove it.") from None
        if (longest := max(length.values(), default=0)) > MAX_ORDERED:
            raise ModelError(f"The model orders {longest:,} parameters in one chain, and the limit is {MAX_ORDERED}.")

    def _choose_remainder(self, unknown: Parameter, rows: Rows | None) -> None:
        """The commonest category is the least likely to end on a bound, which for a remainder is no side of a box."""
        low, high, name = unknown.low, unknown.high, unknown.name
        if low.sum() > 1 + 1e-9 or high.sum() < 1 - 1e-9:
            raise ModelError(f"The elements of {name} add up to 1, which their bounds and fixed values do not allow.")
        bounded = (low > 0) | (high < 1)
        if name in self.priors and (bounded & (low < high)).any():
            raise ModelError(f"{name} has a dirichlet prior, which cannot be cut by bounds. Remove one or the other.")
        counts = tally(self.observations, rows, name, len(low))
        unknown.remainder = at = int(np.lexsort((counts, ~bounded, counts > 0, low < high))[-1])
        leaf, label = gather(name, at), unknown.labels[at]
        counted = any(
            leaf is a.expr for law in self.observations for a in law.distribution.arguments() if a.domain.low == 0
        )
        if low[at] < high[at] and (low[at] > 0 or not counted):
            self.conditions.append(Constraint(leaf - low[at], True, f"{label} = {low[at]:g}"))
        if low[at] < high[at] < 1:
            self.conditions.append(Constraint(high[at] - leaf, True, f"{label} = {high[at]:g}"))

    def _hold_elements(self) -> None:
        """A single fixed level stays in its vector, between equal bounds."""
        for unknown in self._unknowns.values():
            for i, label in enumerate(unknown.labels if self.fixed else ()):
                if (value := self.fixed.get(label)) is not None:
                    if not unknown.low[i] <= value <= unknown.high[i] or (unknown.positive and value == 0):
                        raise ModelError(f"fixed puts {label} at {value:g}, outside its range.")
                    unknown.low[i] = unknown.high[i] = value

    def _idle_definitions(self) -> list[str]:
        """Remarks on the definitions that are neither used nor reported."""
        binding = self.binding
        roots = [*binding.laws, *binding.bounds, *(node.children[1] for node in binding.definitions.values())]
        used = {name.text for root in roots for name in references(root)} | binding.indexed.keys()
        varying = {name: column_names([self.scope.defined(name)]) for name in binding.definitions if name not in used}
        return [
            f"{name} varies with {columns[0].strip('[]')}, so it is not reported. Give that a value."
            for name, columns in varying.items()
            if columns
        ]

    def _derived(self) -> dict[str, Expr]:
        found = {
            unknown.labels[unknown.remainder]: gather(name, unknown.remainder)
            for name, unknown in self.parameters.items()
            if unknown.remainder is not None
        }
        for name, statement in sorted(self.binding.definitions.items(), key=lambda item: item[1].position):
            expr = self.scope.defined(name)
            if any(leaf.name in self.latents for leaf in unknowns([expr])):
                continue
            if statement.children[0].kind == "name" and not expr.by_row:
                found[name] = expr
            elif name in self.binding.indexed and set(column_names([expr])) <= {
                codes_of(self.binding.indexed[name][0])
            }:
                levels = enumerate(self.scope.levels_of(name))
                found |= {f"{name}[{level}]": self.scope.element(name, constant(i)) for i, level in levels}
        return found


def numbers_by_name(given: object, parameters: Mapping[str, Parameter], option: str) -> dict[str, float]:
    """Check an option that gives parameters values. A key is a name, or one level such as b[north]."""
    if given is None or (isinstance(given, Mapping) and not given):
        return {}
    if not isinstance(given, Mapping):
        raise ModelError(f"{option} maps parameters' names to numbers, as in {{'a': 1.0}}.")
    known = dict.fromkeys([*parameters, *(label for unknown in parameters.values() for label in unknown.labels)])
    values = {}
    for key, value in given.items():
        name = key if key in known else str(key).replace('["', "[").replace('"]', "]")
        if name not in known:
            raise ModelError(f"{option} names {key}, which is not a free parameter.{suggestion(name, known)}")
        try:
            values[name] = float(value)
        except (TypeError, ValueError):
            values[name] = math.nan
        if not math.isfinite(values[name]):
            raise ModelError(f"{option} gives {key} the value {value!r}, which is not a finite number.")
    return values
