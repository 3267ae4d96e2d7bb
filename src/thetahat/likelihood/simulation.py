"""Data sets drawn from a model, many at once, and recorded as the observed data were.

Covariates keep their values, latents are drawn afresh, and a row of weight w becomes w rows, each with its own
`u[row]`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from thetahat.engine.graph import COLUMN, Expr, column, column_names, substitute
from thetahat.engine.implicit import undone
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import NO_ROWS, Rows, datasets_of
from thetahat.errors import FitError
from thetahat.families.traits import Event
from thetahat.families.vector import Evaluate, draw_parts
from thetahat.language.binding import ROW
from thetahat.language.competing import causes_of, response_factor
from thetahat.language.factor import Factor
from thetahat.language.series import LaggedColumn
from thetahat.likelihood.base import LogLikelihood, Simulator
from thetahat.likelihood.latent_draws import evaluator
from thetahat.likelihood.recording import has_response, record
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunk_size
from thetahat.tables.data import codes_of

MAX_ROWS = 20_000_000
#: Data sets × rows that are drawn at once. It fixes the random stream, so it must never change.
_STREAM_BUDGET = 1 << 20


class RowSimulator(Simulator):
    """Draws any latents that are no coordinates, and then each row from its factors."""

    def __init__(self, likelihood: LogLikelihood, rows: Rows) -> None:
        self._given = likelihood, rows
        model, observations = likelihood.model, likelihood.observations
        self._latents = [name for name in model.latents if name not in likelihood.transform.layout]
        self.base, self.origin = _weights_as_repeats(rows)
        if self._latents and model.latents.keys() & model.per_row:
            self.base = _with_own_row_numbers(self.base, self.origin)
        self._factors = ancestral_order([factor for factor in observations if factor.by_row])
        #: Each factor -> all those that share its time as competing causes, in the order in which they are drawn.
        self._causes = {f: [self._factors[j] for j in causes_of(self._factors, i)] for i, f in enumerate(self._factors)}
        #: A left side that is more than a column -> the column that stands for it.
        self._stand_ins: dict[Expr, Expr] = {}
        self._columns = {factor: self._recorded_in(factor, i) for i, factor in enumerate(self._factors)}

        rewritten = tuple(self._rewritten(factor) if factor.by_row else factor for factor in observations)
        self._outside = outside_measurements(observations)
        has_responses = all(has_response(factor, self.base) for factor in self._factors)
        self.likelihood = likelihood.on(self.observed if has_responses else self.base)
        if rewritten != observations or self._outside:
            transformed = replace(likelihood.transformed, observations=rewritten, simulated_outside=self._outside)
            self.likelihood = self.likelihood.with_model(transformed)

    def __reduce__(self) -> tuple[type[RowSimulator], tuple[LogLikelihood, Rows]]:
        return type(self), self._given

    def _recorded_in(self, factor: Factor, position: int) -> tuple[Expr, ...]:
        """The columns that take a factor's draws: its own, if its left side is nothing but distinct columns."""
        parts = factor.drawn_parts
        if all(part.op is COLUMN for part in parts) and len(set(parts)) == len(parts):
            return parts
        columns = tuple(column(f"#drawn{position}.{k}") for k in range(len(parts)))
        if len(self._causes[factor]) > 1:  # they go on sharing their time
            time = parts[0] if parts[0].op is COLUMN else self._stand_ins.get(parts[0], columns[0])
            columns = time, columns[1]
        if parts[0].by_row and parts[0].op is not COLUMN:
            self._stand_ins[parts[0]] = columns[0]
        return columns

    def _rewritten(self, factor: Factor) -> Factor:
        """The factor, in the columns of a drawn data set."""
        others = {part: stand_in for part, stand_in in self._stand_ins.items() if part is not factor.response}
        distribution = factor.distribution.map(lambda x: substitute([x], others)[0]) if others else factor.distribution
        columns = self._columns[factor] * (2 if factor.is_optional else 1)
        return replace(factor, parts=columns + factor.parts[len(columns) :], distribution=distribution)

    @cached_property
    def observed(self) -> Rows:
        columns = dict(self.base.columns)
        for factor, targets in self._columns.items():
            for part, target in zip(factor.parts, targets, strict=False):
                values = data_values(part, self.base)
                columns[target.name] = values if values.ndim else np.full(self.base.size, values)
        return Rows(self.base.size, columns, self.base.weights)

    @property
    def chunk(self) -> int:
        return chunk_size(max(self.base.size, self.likelihood.transform.size**2), _STREAM_BUDGET)

    def draw(
        self, theta: Array, rng: np.random.Generator, dataset_index: Index | None = None
    ) -> tuple[Rows, dict[str, Array]]:
        dataset_index = datasets_of(theta, dataset_index)
        given = self.base.for_problems(dataset_index)
        size, columns = given.size, dict(given.columns)
        theta, layout = self._given[0].with_drawn_latents(theta, self.base, rng)
        drawn: dict[str, Array] = {}
        for factor in self._factors:
            evaluate = evaluator(theta, layout, Rows(size, dict(columns)))
            causes = self._causes[factor]
            if factor is not causes[-1]:
                continue
            if len(causes) > 1:
                drawn[factor.label], recorded = self._draw_first(causes, dataset_index, evaluate, rng)
                targets = (self._columns[factor][0], *(self._columns[cause][1] for cause in causes))
            else:
                if not (factor.distribution.event.is_vector and factor.label in drawn):
                    drawn |= self._draw_factor(factor, evaluate, rng)
                recorded = record(factor, drawn[factor.label], factor.counted(self.base), dataset_index, evaluate, rng)
                targets = self._columns[factor]
            if factor.is_partial and factor.distribution.event is not Event.LABEL:  # a label is an index, never NaN
                recorded = [np.where(evaluate(factor.present) > 0, values, np.nan) for values in recorded]
            columns |= {target.name: np.ascontiguousarray(x) for target, x in zip(targets, recorded, strict=True)}
            if factor.response in self._stand_ins and (inverse := _inverted(factor.response, targets[0])):
                columns[inverse[0]] = data_values(inverse[1], Rows(size, columns))
        columns |= draw_outside(self._outside, evaluator(theta, layout, NO_ROWS), size, rng)
        return Rows(size, columns, given.weights), drawn

    def _draw_first(
        self, causes: Sequence[Factor], dataset_index: Index, evaluate: Evaluate, rng: np.random.Generator
    ) -> tuple[Array, Sequence[Array]]:
        """The first of the competing times; and as it is recorded, the time and then each cause's event."""
        times = np.array([self._rewritten(cause).distribution.draw(evaluate, rng) for cause in causes])
        first = times.min(axis=0)
        time, seen = record(
            response_factor(causes, 0), first, causes[0].counted(self.base), dataset_index, evaluate, rng
        )
        winner = times.argmin(axis=0)
        return first, [time, *(seen * (winner == at) for at in range(len(causes)))]

    def _draw_factor(self, factor: Factor, evaluate: Evaluate, rng: np.random.Generator) -> dict[str, Array]:
        return draw_factor(self._rewritten(factor), self._given[0].observations, evaluate, rng)


def draw_factor(
    factor: Factor, every: Sequence[Factor], evaluate: Evaluate, rng: np.random.Generator
) -> dict[str, Array]:
    """By label: a factor's values, with those of all the other columns if it is part of a vector."""
    own = factor.distribution.vector_column()
    if own is None:
        return {factor.label: np.asarray(factor.distribution.draw(evaluate, rng), dtype=float)}
    columns = {other.label: other.distribution.vector_column() for other in every}
    group = {label: each for label, each in columns.items() if each and each.group == own.group}
    return dict(zip(group, draw_parts(list(group.values()), factor.distribution.event, evaluate, rng), strict=True))


def outside_measurements(observations: Sequence[Factor]) -> tuple[Factor, ...]:
    """The factors of exact values that are in no row, each with a column for its draws in place of its value."""
    outside = [factor for factor in observations if not factor.by_row and factor.is_exact]
    return tuple(replace(factor, parts=(column(f"#outside{i}"),)) for i, factor in enumerate(outside))


def draw_outside(
    outside: Sequence[Factor], evaluate: Evaluate, size: int, rng: np.random.Generator
) -> dict[str, Array]:
    """The columns of `outside_measurements`: one draw for each data set, which all its rows repeat."""
    return {
        factor.response.name: np.repeat(factor.distribution.draw(evaluate, rng), size, axis=1) for factor in outside
    }


def _weights_as_repeats(rows: Rows) -> tuple[Rows, Index]:
    """Each row as often as its weight says, and the position from which each came."""
    if rows.weights is None:
        return rows, np.arange(rows.size)
    repeats = np.atleast_2d(rows.weights).max(axis=0)
    if repeats.sum() > MAX_ROWS:
        raise FitError(
            f"The weights add up to {repeats.sum():,.0f} rows, and at most {MAX_ROWS:,} can be simulated. "
            "With so many, the methods that do not simulate are accurate."
        )
    origin = np.repeat(np.arange(rows.size), repeats.astype(np.intp))
    rank = np.arange(len(origin)) - (np.cumsum(repeats) - repeats)[origin]
    weights = None if rows.weights.ndim == 1 else (rank < rows.weights[:, origin]).astype(float)
    return Rows(len(origin), rows.take(origin).columns, weights), origin


def _with_own_row_numbers(rows: Rows, origin: Index) -> Rows:
    """The rows, with a new row number for each repeat of a weighted one."""
    repeat = np.diff(origin, prepend=-1) == 0
    if not repeat.any():
        return rows
    numbers = rows.columns[codes_of(ROW)]
    numbers = np.where(repeat, np.nanmax(numbers) + np.cumsum(repeat), numbers)
    return Rows(rows.size, {**rows.columns, codes_of(ROW): numbers}, rows.weights)


def ancestral_order(factors: Sequence[Factor]) -> list[Factor]:
    """Each factor after those whose responses it reads."""
    writes = {factor: set(column_names(factor.drawn_parts)) for factor in factors}
    parents = {}
    for factor in factors:
        reads = set(column_names(argument.expr for argument in factor.distribution.arguments()))
        reads = {name for name in reads if not LaggedColumn.named(name).steps}
        if vector := factor.distribution.vector_column():  # its total is given, not drawn
            reads -= set(column_names([vector.trials]))
        parents[factor] = [other for other in factors if other is not factor and writes[other] & reads]
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        first, second = (factor.label for factor in error.args[1][:2])
        raise FitError(f"{first} and {second} each depend on the other, so they cannot be simulated.") from None


def _inverted(left: Expr, value: Expr) -> tuple[str, Expr] | None:
    """The one column under a left side such as log(y), and its values given those of the left side."""
    left, value = undone(left, value, lambda part: part.by_row)
    return (left.name, value) if left.op is COLUMN else None
