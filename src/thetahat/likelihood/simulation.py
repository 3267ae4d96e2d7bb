"""Data sets drawn from a model, many at once, and recorded as the observed data were.

Covariates keep their values, latents are drawn afresh, and a row of weight w becomes w rows, each with its own
`u[row]`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from thetahat.engine.graph import COLUMN, ONE, ZERO, Expr, column, column_names, constant, substitute, unknowns
from thetahat.engine.implicit import INVERSES
from thetahat.engine.interpreter import data_values
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import FitError
from thetahat.families.vector import VectorPart, draw_parts
from thetahat.language.binding import ROW
from thetahat.language.factor import Factor
from thetahat.language.factor_builder import SHRINKABLE
from thetahat.language.model import Model
from thetahat.likelihood.base import LogLikelihood, Simulator
from thetahat.likelihood.recording import bracket, censor
from thetahat.likelihood.transformed import level_rows
from thetahat.numerics.arrays import Array, Index
from thetahat.tables.data import codes_of

MAX_ROWS = 20_000_000
_CHUNK = 1 << 20  # sets × rows


class RowSimulator(Simulator):
    """Draws any latents that are no coordinates, and then each row from its factors."""

    def __init__(self, likelihood: LogLikelihood, rows: Rows) -> None:
        self._given = likelihood, rows
        model, observations = likelihood.model, likelihood.observations
        self._latents = [name for name in model.latents if name not in likelihood.transform.layout]
        self.base, self.origin = _repeated(rows)
        if self._latents and row_latents(model):
            self.base = _renumbered(self.base, self.origin)
        self._observations = observations
        self._lines = _in_order([law for law in observations if law.by_row])
        self._outside = [law for law in observations if not law.by_row and law.kind == "exact"]
        #: A left side that is more than a column -> the column that stands for it.
        self._stand_ins: dict[Expr, Expr] = {}
        self._columns = {law: self._recorded_in(law, i) for i, law in enumerate(self._lines)}

        rewritten = tuple(self._rewritten(law) if law.by_row else law for law in observations)
        outside = tuple(replace(law, parts=(column(f"#outside{i}"),)) for i, law in enumerate(self._outside))
        has_responses = all(self._has(law) for law in self._lines)
        self.likelihood = likelihood.on(self.observed if has_responses else self.base)
        if rewritten != observations or outside:
            transformed = replace(likelihood.transformed, observations=rewritten, simulated_outside=outside)
            self.likelihood = self.likelihood.with_model(transformed)

    def __reduce__(self) -> tuple[type[RowSimulator], tuple[LogLikelihood, Rows]]:
        return RowSimulator, self._given

    def _recorded_in(self, law: Factor, line: int) -> tuple[Expr, ...]:
        parts = law.parts[:1] if law.kind == "rounded" else law.parts
        plain = all(part.op is COLUMN for part in parts) and len(set(parts)) == len(parts)
        columns = parts if plain else tuple(column(f"#drawn{line}.{k}") for k in range(len(parts)))
        if not plain and parts[0].by_row and parts[0].op is not COLUMN:
            self._stand_ins[parts[0]] = columns[0]
        return columns

    def _rewritten(self, law: Factor) -> Factor:
        others = {part: stand_in for part, stand_in in self._stand_ins.items() if part is not law.response}
        distribution = law.distribution.map(lambda x: substitute([x], others)[0]) if others else law.distribution
        columns = self._columns[law]
        return replace(law, parts=columns + law.parts[len(columns) :], distribution=distribution)

    def _has(self, law: Factor) -> bool:
        return _reads_only(sum(law.parts[1:], law.response), list(self.base.columns))

    @cached_property
    def observed(self) -> Rows:
        added = {
            new.name: _full(data_values(part, self.base), self.base.size)
            for law, columns in self._columns.items()
            for part, new in zip(law.parts, columns, strict=False)
        }
        return Rows(self.base.size, {**self.base.columns, **added}, self.base.weights)

    @property
    def chunk(self) -> int:
        return max(1, _CHUNK // max(self.base.size, self.likelihood.transform.size**2))

    def draw(
        self, theta: Array, rng: np.random.Generator, dataset_index: Index | None = None
    ) -> tuple[Rows, dict[str, Array]]:
        dataset_index = np.zeros(len(theta), dtype=np.intp) if dataset_index is None else dataset_index
        size, each = self.base.size, np.arange(len(theta))
        columns = {
            name: values[dataset_index] if values.ndim == 2 else values for name, values in self.base.columns.items()
        }
        theta, layout = self.with_latents(theta, rng)
        raw: dict[str, Array] = {}
        for law in self._lines:
            rewritten, given = self._rewritten(law), Rows(size, dict(columns))
            evaluate = _evaluator(theta, layout, given, each if given.n_datasets > 1 else None)
            if not isinstance(family := rewritten.distribution, VectorPart):
                raw[law.label] = np.asarray(family.draw(evaluate, rng), dtype=float)
            elif law.label not in raw:  # the columns of a vector are drawn together
                group = _group(self._observations, family.group)
                raw |= dict(zip(group, draw_parts(list(group.values()), evaluate, rng), strict=True))
            drawn = raw[law.label]
            recorded = self._record(law, drawn, dataset_index, evaluate, rng)
            columns |= {new.name: np.ascontiguousarray(x) for new, x in zip(self._columns[law], recorded, strict=True)}
            if law.response in self._stand_ins and (undone := _undone(law.response, self._columns[law][0])):
                columns[undone[0]] = data_values(undone[1], Rows(size, columns))
        for i, law in enumerate(self._outside):
            drawn = law.distribution.draw(_evaluator(theta, layout, NO_ROWS, None), rng)
            columns[f"#outside{i}"] = np.repeat(drawn, size, axis=1)
        weights = self.base.weights
        return Rows(
            size, columns, weights[dataset_index] if weights is not None and weights.ndim == 2 else weights
        ), raw

    def with_latents(self, theta: Array, rng: np.random.Generator) -> tuple[Array, dict[str, int]]:
        """`theta` followed by a draw of the latents that are no coordinates, and the layout of both."""
        model, transform = self.likelihood.model, self.likelihood.transform
        layout = dict(transform.layout)
        needs = {
            name: {leaf.name for leaf in unknowns(model.latent_laws[name].expressions)} & (set(self._latents) - {name})
            for name in self._latents
        }
        for name in TopologicalSorter(needs).static_order():
            law = model.latent_laws[name].map(transform.rewrite)
            low, high = _bounds_by_level(model, name, self.base)
            evaluate = _evaluator(theta, layout, level_rows(model, name, self.base.single(0), len(low)), None)
            if law.distribution.name in SHRINKABLE and law.distribution.arguments()[-1].expr is ZERO:
                drawn = evaluate(law.distribution.quantile(constant(0.5)))
            elif np.isinf([low, high]).all():
                drawn = law.distribution.draw(evaluate, rng)
            else:
                drawn = _within(law, low, high, evaluate, rng)
            layout[name] = theta.shape[1]
            theta = np.hstack([theta, drawn])
        return theta, layout

    def _record(
        self,
        law: Factor,
        drawn: Array,
        dataset_index: Index,
        evaluate: Callable[[Expr], Array],
        rng: np.random.Generator,
    ) -> Sequence[Array]:
        if law.kind == "exact":
            return [drawn]
        if law.kind == "rounded":
            step, origin = evaluate(law.parts[1]), evaluate(law.response) if self._has(law) else 0.0
            return [origin + step * np.floor((drawn - origin) / step + 0.5)]
        first, second = drawn.copy(), np.ones(drawn.shape) if law.kind == "censored" else drawn.copy()
        if not self._has(law):
            return first, second
        shape = self.base.n_datasets, self.base.size
        low, high, seen = (np.broadcast_to(data_values(x, self.base), shape) for x in (*law.ends, law.seen))
        for which in np.unique(dataset_index):
            used = self.base.counts(np.array([which]))[0] > 0
            at, known = np.ix_(dataset_index == which, used), seen[which, used] > 0
            if law.kind == "censored":
                first[at], second[at] = censor(drawn[at], low[which, used], known, rng)
            else:
                first[at], second[at] = bracket(drawn[at], low[which, used], high[which, used], known, rng)
        if law.kind == "censored":
            return first, second
        first = first + (first < second) * law.distribution.discrete  # a bin of counts includes its lower end
        return np.where(np.isinf(first), np.nan, first), np.where(np.isinf(second), np.nan, second)


def _evaluator(
    theta: Array, layout: Mapping[str, int], rows: Rows, dataset_index: Index | None
) -> Callable[[Expr], Array]:
    return lambda expr: program([expr], layout).values(theta, rows, dataset_index)[0]


def _within(law: Factor, low: Array, high: Array, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
    """Draws of a latent that has bounds, by rejection. What is still outside after many tries is NaN."""
    drawn = np.where(low == high, low, np.nan * evaluate(ONE))
    for _ in range(1000):
        fresh = law.distribution.draw(evaluate, rng)
        drawn = np.where(np.isnan(drawn) & (low <= fresh) & (fresh <= high), fresh, drawn)
        if not np.isnan(drawn).any():
            break
    return drawn


def _group(lines: Sequence[Factor], name: str) -> dict[str, VectorPart]:
    parts = {law.label: law.distribution for law in lines}
    return {label: part for label, part in parts.items() if isinstance(part, VectorPart) and part.group == name}


def _reads_only(expr: Expr, names: Sequence[str]) -> bool:
    return set(column_names([expr])) <= set(names)


def _full(values: Array, size: int) -> Array:
    return values if values.ndim else np.full(size, values)


def _repeated(rows: Rows) -> tuple[Rows, Index]:
    if rows.weights is None:
        return rows, np.arange(rows.size)
    repeats = np.atleast_2d(rows.weights).max(axis=0)
    if repeats.sum() > MAX_ROWS:
        raise FitError(
            f"The weights add up to {repeats.sum():,.0f} rows, and at most {MAX_ROWS:,} can be simulated. "
            "With so many, the methods that do not simulate are accurate."
        )
    origin = np.repeat(np.arange(rows.size), repeats.astype(np.intp))
    taken, rank = rows.take(origin), np.arange(len(origin)) - (np.cumsum(repeats) - repeats)[origin]
    weights = None if rows.weights.ndim == 1 else (rank < rows.weights[:, origin]).astype(float)
    return Rows(taken.size, taken.columns, weights), origin


def row_latents(model: Model) -> list[str]:
    """The latents of which every row has its own, as `u[row]`."""
    return (
        [] if ROW in model.binding.labelled else [name for name in model.latents if ROW in model.binding.indexed[name]]
    )


def _renumbered(rows: Rows, origin: Index) -> Rows:
    """The rows, with a new row number for each repeat of a weighted one."""
    repeat = np.diff(origin, prepend=-1) == 0
    if not repeat.any():
        return rows
    numbers = rows.columns[codes_of(ROW)]
    numbers = np.where(repeat, np.nanmax(numbers) + np.cumsum(repeat), numbers)
    return Rows(rows.size, {**rows.columns, codes_of(ROW): numbers}, rows.weights)


def _bounds_by_level(model: Model, name: str, rows: Rows) -> tuple[Array, Array]:
    """A latent's bounds at each level in the rows. New levels have its general bounds, not those of a fixed level."""
    latent = model.latents[name]
    indices = rows.columns.keys() & map(codes_of, model.binding.indexed[name])
    count = 1 + max((int(np.nanmax(rows.columns[index])) for index in indices), default=0)
    added = max(count - len(latent.low), 0)
    return np.append(latent.low, [latent.low.min()] * added), np.append(latent.high, [latent.high.max()] * added)


def _in_order(lines: Sequence[Factor]) -> list[Factor]:
    """Each line after those whose responses it uses."""
    uses = {law: set(column_names(argument.expr for argument in law.distribution.arguments())) for law in lines}
    gives = {law: set(column_names(law.parts[:1] if law.kind == "rounded" else law.parts)) for law in lines}
    for law in lines:  # a vector's total is given, not drawn
        if isinstance(law.distribution, VectorPart):
            uses[law] -= set(column_names([law.distribution.trials]))
    needs = {law: [other for other in lines if other is not law and gives[other] & uses[law]] for law in lines}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        first, second = (law.label for law in error.args[1][:2])
        raise FitError(f"{first} and {second} each depend on the other, so they cannot be simulated.") from None


def _undone(left: Expr, value: Expr) -> tuple[str, Expr] | None:
    """The one column under a left side such as log(y), and its values given those of the left side."""
    while left.op in INVERSES and sum(arg.by_row for arg in left.args) == 1:
        place = int(not left.args[0].by_row)
        left, value = left.args[place], INVERSES[left.op][place](value, left.args[0], left.args[-1])
    return (left.name, value) if left.op is COLUMN else None
