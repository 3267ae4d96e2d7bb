"""The rows of a series: sorted, given their lagged columns, and divided into those that count and those that do not.

The `steps` of a table are all its rows that have a place in the order. A step is left out of the likelihood if it is a
gap, or if it lacks a lagged value and so is only conditioned on.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import COLUMN, CONSTANT, ONE, ZERO, Expr, column, column_names, substitute, walk
from thetahat.engine.interpreter import on_rows
from thetahat.engine.ops import equal, where
from thetahat.engine.rows import Rows
from thetahat.engine.scan import bodies_of, has_scans, needed_by, opened, scan
from thetahat.engine.sweep import Recursion
from thetahat.errors import DataError, ModelError, listing
from thetahat.families.traits import KernelForm
from thetahat.language.binding import ROW
from thetahat.language.factor import expressions_of
from thetahat.language.model import Model
from thetahat.language.series import (
    HELD,
    KNOWN,
    POSITION,
    SEEN,
    SERIES,
    LaggedColumn,
    any_so_far,
    positions_in,
    with_lagged,
)
from thetahat.numerics.arrays import Array, Mask
from thetahat.tables.data import Data, header_of

_COMPLETE = "#complete"


def lagged_columns(model: Model) -> list[LaggedColumn]:
    """The lagged columns that a model reads."""
    factors = [*model.observations, *model.latent_laws.values()]
    names = column_names([*expressions_of(factors), *(condition.slack for condition in model.conditions)])
    return [lagged for lagged in map(LaggedColumn.named, names) if lagged.steps]


def response_columns(model: Model) -> list[str]:
    """The columns that the factors describe. In log(y/n) or y - lag(y), that is the lagged one, or else the first."""
    lagged = {each.source for each in lagged_columns(model)}
    parts = (part for factor in model.observations for part in factor.drawn_parts)
    return list(dict.fromkeys(name for part in parts if (name := described_column(part, lagged))))


def described_column(part: Expr, lagged: Collection[str]) -> str | None:
    """The column that one part of a left side describes, given those that the model lags."""
    own = [name for name in column_names([part]) if not name.startswith(("#", "@"))]
    return next((name for name in own if name in lagged), own[0]) if own else None


def depends_on_past(model: Model) -> bool:
    """Whether a row's distribution depends on earlier rows' responses, or on a recursion."""
    if model.series is None:
        return False
    responses = response_columns(model)
    lags_response = any(lagged.source in responses for lagged in lagged_columns(model))
    return lags_response or has_scans(expressions_of(model.observations))


def with_lags(model: Model, columns: Mapping[str, Array]) -> dict[str, Array]:
    """Columns of whole series, with each row's position and the model's lagged columns."""
    return with_lagged(columns, lagged_columns(model))


def needs_every_step(model: Model) -> bool:
    """Whether gaps stay among the rows, with weight 0: a state or a latent goes on through them."""
    assert model.series is not None
    along = {ROW, model.series.order}
    along |= {header for header, join in model.joins.items() if not along.isdisjoint(join.headers)}
    stepping = (
        name for name, law in model.latent_laws.items() if not isinstance(law.distribution.process_form(), KernelForm)
    )
    has_latent_series = any(not along.isdisjoint(model.index_columns[name]) for name in stepping)
    return has_latent_series or has_scans(expressions_of(model.observations))


def uses_order(model: Model) -> bool:
    """Whether a row's place in the order bears on its distribution."""
    if model.series is None:
        return False
    by_position = POSITION in column_names(expressions_of(model.observations))
    return by_position or bool(lagged_columns(model)) or needs_every_step(model)


def needs_forecast(rows: Rows) -> Mask:
    """The new rows that are asked for, and whose factors need responses that are yet to happen."""
    return np.asarray((rows.columns.get(KNOWN, np.ones(rows.size)) == 0) & (rows.frequencies > 0))


def complete_rows(steps: Data) -> Rows:
    """The rows that have no empty cell. Only the steps of a series may have one."""
    rows = steps.rows
    if rows.weights is None or SERIES not in rows.columns:
        return rows
    return Rows(rows.size, rows.columns).take(rows.weights > 0)


class Availability(NamedTuple):
    """On which rows the factors can be evaluated."""

    #: Where the columns that they read have values, and where the states have too.
    of_columns: Mask
    in_full: Mask
    #: Where a state that depends on itself has none, so that it will never have one again.
    broken: Mask


def availability(model: Model, exprs: Sequence[Expr], rows: Rows, seen: Mask | None = None) -> Availability:
    """Follow the empty cells through some expressions. By default filters see the rows whose columns have values."""
    with_gaps = frozenset(name for name, values in rows.columns.items() if np.isnan(values).any())
    of_columns, *of_states = _conditions(tuple(exprs), with_gaps, model.open_ended_columns | model.optional_columns)
    added = {_COMPLETE: np.array(rows.frequencies), SEEN: np.ones(rows.size)}
    has_columns = on_rows(of_columns, rows, added) > 0
    if not of_states:
        return Availability(has_columns, has_columns, np.zeros(rows.size, dtype=bool))
    added[SEEN] = (has_columns if seen is None else seen).astype(float)
    in_full, intact = (on_rows(condition, rows, added) > 0 for condition in of_states)
    return Availability(has_columns, in_full, ~intact)


@lru_cache(maxsize=128)
def _conditions(exprs: tuple[Expr, ...], with_gaps: frozenset[str], may_be_empty: frozenset[str]) -> list[Expr]:
    """Graphs for the fields of an `Availability`, the last one negated. Only the first if states always have values."""
    roots, recursions, starts = opened(exprs)
    states = {each.state: column(f"{each.state.name} has a value") for each in recursions}
    own = _has_value(roots, with_gaps, may_be_empty, states)
    bodies = [_has_value([body], with_gaps, may_be_empty, states) for body in bodies_of(recursions)]
    of_columns, *given_states = substitute([own, *bodies], dict.fromkeys(states.values(), ONE))
    if all(body is ONE for body in given_states):
        return [of_columns]
    flags = list(map(Recursion, states.values(), bodies[::2], bodies[1::2]))
    nodes = scan(flags, starts)
    cyclic = [nodes[each.state] for each in flags if each in needed_by([each.next], flags)]
    return [of_columns, substitute([own], nodes)[0], math.prod(cyclic, start=ONE)]


def _has_value(
    roots: list[Expr], with_gaps: Collection[str], may_be_empty: Collection[str], states: Mapping[Expr, Expr]
) -> Expr:
    """1 where no empty cell reaches the roots. A `where` on data alone passes on only those of the branch it takes."""
    needs: dict[Expr, dict[Expr, None]] = {}
    holds_state: set[Expr] = set(states)

    def product(conditions: Iterable[Expr]) -> Expr:
        return math.prod(conditions, start=ONE)

    for node in walk(roots):
        if not holds_state.isdisjoint(node.args):
            holds_state.add(node)
        if node in states:
            needs[node] = {states[node]: None}
        elif node.op is COLUMN and node.name in with_gaps:
            needs[node] = {column(_COMPLETE) if node.name in may_be_empty else equal(node, node): None}
        elif node.op is CONSTANT and math.isnan(node.number):
            needs[node] = {ZERO: None}
        elif node.op is where and not (node.args[0].has_parameters or node.args[0] in holds_state):
            condition, yes, no = node.args
            needs[node] = needs[condition] | {where(condition, product(needs[yes]), product(needs[no])): None}
        else:
            needs[node] = {condition: None for arg in node.args for condition in needs[arg]}
    return product({condition: None for root in roots for condition in needs[root]})


def arranged(model: Model, steps: Data) -> Data:
    """The data that a model with an `order` is fitted to."""
    rows, found = _available(model, steps.rows)
    if (found.of_columns & ~found.in_full & found.broken).any():  # a recursion begins with its series' first values
        steps = _without_leading_gaps(steps)
        rows, found = _available(model, steps.rows)
    lost = found.of_columns & ~found.in_full & found.broken
    if lost.any():
        raise _broken_recursion(steps, int(lost.argmax()))
    counted = found.in_full & (rows.columns.get(HELD, np.zeros(rows.size)) == 0)
    if not counted.any():
        raise DataError(
            "No rows are left: each has an empty cell, or too few rows before it for its lags. "
            "Check the line that begins with `order`, or give the lags a value with first=."
        )
    assert steps.kept is not None
    columns = {**rows.columns, SEEN: found.in_full.astype(float)}
    if not needs_every_step(model):
        return replace(steps, rows=Rows(rows.size, columns).take(counted), kept=steps.kept[counted], steps=steps)
    rows = Rows(rows.size, with_valid_codes(columns), None if counted.all() else counted.astype(float))
    return replace(steps, rows=rows, steps=steps)


def conditioned_on(model: Model, dataset: Data, held: Mask) -> Data:
    """The data with some rows of their table taken out of the likelihood, though they still feed the later ones."""
    steps = dataset.steps
    assert steps is not None
    assert steps.kept is not None
    rows = Rows(steps.rows.size, {**steps.rows.columns, HELD: held[steps.kept].astype(float)}, steps.rows.weights)
    return arranged(model, replace(steps, rows=rows))


def with_valid_codes(columns: Mapping[str, Array]) -> dict[str, Array]:
    """With the first level for each empty label, as even a row of weight 0 must index something."""
    sources = {name: LaggedColumn.named(name).source for name in columns}
    return {name: x if header_of(sources[name]) == sources[name] else np.nan_to_num(x) for name, x in columns.items()}


def _available(model: Model, steps: Rows) -> tuple[Rows, Availability]:
    rows = Rows(steps.size, with_lags(model, steps.columns), steps.weights)
    of_latents = column_names(expressions_of(model.latent_laws.values()))
    exprs = [*expressions_of(model.observations), *(column(name) for name in of_latents if name in steps.columns)]
    return rows, availability(model, exprs, rows)


def _without_leading_gaps(steps: Data) -> Data:
    assert steps.kept is not None
    begun = any_so_far(steps.rows.frequencies > 0, steps.rows.columns[SERIES])
    return replace(steps, rows=steps.rows.take(begun), kept=steps.kept[begun])


def _broken_recursion(steps: Data, row: int) -> DataError | ModelError:
    """The error for a row that a recursion cannot reach."""
    first = row - positions_in(steps.rows.columns[SERIES])[row]
    gaps = first + np.flatnonzero(steps.rows.frequencies[first:row] == 0)
    if not len(gaps):
        return ModelError(
            "A recursion has no value to begin with, so no row would have one. Give its lags one, as a number or a "
            "parameter: lag(h, first=1)."
        )
    empty = [header_of(name) for name, values in steps.rows.columns.items() if np.isnan(values[gaps[0]])]
    place = steps.original(int(gaps[0]))
    return DataError(
        f"A recursion cannot cross a gap, but {listing(empty)} is empty in {steps.table.place(place)}. If no step was "
        "missed there, as on a holiday, remove the row. Otherwise fill the cell, or begin a new series after it with "
        "`order ... by`. arma and markov do cross gaps.",
        empty[0],
        place + 1,
    )
