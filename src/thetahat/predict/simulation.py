"""`simulate`: tables of the model's columns, with the responses drawn afresh."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import COLUMN, CONSTANT, Expr, column, column_names
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, ModelError
from thetahat.estimate.optimum import Optimum
from thetahat.findings import warn_of
from thetahat.language.competing import causes_of
from thetahat.language.factor import Factor
from thetahat.language.new_rows import aligned, covariates, new_rows
from thetahat.likelihood.base import LogLikelihood, Simulator
from thetahat.likelihood.simulation import MAX_ROWS
from thetahat.numerics.arrays import Array, Mask
from thetahat.options import check_seed, whole_number
from thetahat.predict.series_tables import order_column, step_cells, table_rows
from thetahat.tables.data import Data, codes_of, header_of
from thetahat.tables.output import indexed_like

#: From the rows and the number of data sets: the likelihood to draw from, and the coordinates of each data set.
Source = Callable[[Data, int, np.random.Generator], tuple[LogLikelihood, Array]]


def simulated_table(optimum: Optimum, fitted: Data, new: object, reps: int, seed: int) -> Any:
    """A frame of the model's columns with the responses drawn afresh, and a column `rep` if there are several sets."""
    likelihood = optimum.likelihood

    def source(dataset: Data, reps: int, rng: np.random.Generator) -> tuple[LogLikelihood, Array]:
        return likelihood, np.tile(optimum.theta, (reps, 1))

    frame = drawn_table(likelihood, fitted, new, reps, seed, source)
    warn_of(optimum.findings)
    return frame


def drawn_table(likelihood: LogLikelihood, fitted: Data, new: object, reps: int, seed: int, source: Source) -> Any:
    """The same, with the coordinates that `source` gives."""
    reps = whole_number(reps, "reps")
    check_seed(seed)
    model = likelihood.model
    rng = np.random.default_rng(seed)
    if isinstance(new, int | np.integer) and not _needed(likelihood):
        raise ModelError(f"new is a table, not a count. For {new} values, write simulate({{}}, reps={new}).")
    dataset = new_rows(model, fitted, new, _needed(likelihood))
    size = fitted.n if dataset is fitted else dataset.table.size
    if dataset.steps is not None:
        size = len(table_rows(dataset, fitted))
    if size * reps > MAX_ROWS:
        raise FitError(f"That is {size * reps:,} rows, and at most {MAX_ROWS:,} can be simulated at once.")
    if not dataset.rows.size:
        raise FitError("Every new row has an empty cell, so there is nothing to simulate.")
    likelihood, theta = source(dataset, reps, rng)
    simulator = likelihood.simulator(dataset.rows)
    drawn = simulator.rows(theta, rng)

    #: Where the number of rows is drawn too: those of each data set that exist.
    exists = drawn.counts(np.arange(reps)) > 0 if likelihood.has_random_size else None
    columns: dict[str, Any] = {}
    for name, values in _recorded(likelihood, simulator, drawn).items():
        values = np.broadcast_to(values, (reps, drawn.size))
        if exists is not None:
            cells = values[exists]
        elif dataset.steps is None:
            cells = aligned(dataset, fitted, values).flatten()
        else:
            cells = step_cells(dataset, fitted, name, values).flatten()
        header = next((header for header in model.label_columns if codes_of(header) == name), None)
        if header is not None:
            labels = np.array([*dataset.levels[header], None], dtype=object)
            columns.setdefault(header, labels[np.nan_to_num(cells, nan=-1).astype(np.intp)])
        elif name not in map(codes_of, dataset.levels):
            columns[name] = cells
    if model.series is not None:
        order = order_column(model.series, dataset, fitted, reps)
        columns = order | {name: cells for name, cells in columns.items() if name not in order}
    if reps > 1:
        name = "rep_" if "rep" in columns else "rep"
        columns = {name: np.repeat(np.arange(1, reps + 1), size if exists is None else exists.sum(axis=1))} | columns
    factors = [factor for factor in likelihood.observations if factor.by_row]
    if exists is not None:
        own = np.array([np.broadcast_to(factor.describes(drawn), exists.shape)[exists] for factor in factors])
        frames = [
            dataset.table.frame(table) for table in ([columns] if own.all() else _by_table(factors, own, columns))
        ]
        return frames if len(frames) > 1 else frames[0]
    described = np.array([factor.describes(simulator.base) for factor in factors], dtype=float)
    if described.all():
        return indexed_like(dataset.table.frame(columns), new)
    tables = _by_table(factors, np.tile(aligned(dataset, fitted, described), reps) > 0, columns)
    frames = [dataset.table.frame(table) for table in tables]
    return frames if len(frames) > 1 else indexed_like(frames[0], new)


def _by_table(factors: list[Factor], described: Mask, columns: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows that the same factors describe, without the columns that only the others use."""
    _, first, kind = np.unique(described, axis=1, return_index=True, return_inverse=True)
    names = [{factor.label, *map(header_of, column_names(factor.expressions))} for factor in factors]
    tables = []
    for row in sorted(first[described[:, first].any(axis=0)]):
        own = set().union(*compress(names, described[:, row]))
        foreign = set().union(*names) - own
        chosen = kind.ravel() == kind.ravel()[row]
        tables.append({name: values[chosen] for name, values in columns.items() if name not in foreign})
    return tables


def _needed(likelihood: LogLikelihood) -> list[Expr]:
    """The columns that a simulation reads: the covariates, but for those that another factor draws."""
    factors = [factor for factor in likelihood.observations if factor.by_row]
    steps = [factor.parts[1] for factor in factors if factor.is_rounded]
    presence = [factor.present for factor in factors]
    names = column_names([*covariates([*factors, *likelihood.model.latent_laws.values()]), *steps, *presence])
    own = {
        name
        for factor in factors
        for name in column_names([factor.response])
        if name in column_names(covariates([factor]))
    }
    drawn = set(column_names(factor.response for factor in factors)) - own
    return [column(name) for name in names if name not in drawn]


def _recorded(likelihood: LogLikelihood, simulator: Simulator, drawn: Rows) -> dict[str, Array]:
    """The columns by name. A left side that cannot be turned back into its column goes under its own text."""
    found = {name: values for name, values in drawn.columns.items() if not name.startswith("#")}
    observations, rewritten = likelihood.observations, simulator.likelihood.observations
    for which, (factor, simulated) in enumerate(zip(observations, rewritten, strict=True)):
        causes = causes_of(observations, which)
        names = ["low", "high"] if factor.is_between else [factor.label]
        if len(causes) > 1:
            events = [drawn.columns[rewritten[at].seen.name] for at in causes]
            found |= _cause_columns([observations[at] for at in causes], events, likelihood.rows)
        elif factor.is_censored:
            names.append("event")
        for part, stand_in, name in zip(factor.parts, simulated.parts, names if factor.by_row else (), strict=False):
            under = column_names([part])
            if part.op is COLUMN:
                found[part.name] = drawn.columns[stand_in.name]
            elif not any(np.ndim(found.get(header, 0.0)) == 2 for header in under):
                found = {header: values for header, values in found.items() if header not in under}
                found[name] = drawn.columns[stand_in.name]
    return found


def _cause_columns(causes: list[Factor], events: list[Array], fitted: Rows) -> dict[str, Array]:
    """The columns under the events of competing risks, with the values that stand for each drawn outcome."""
    names = column_names(cause.seen for cause in causes)
    observed = sum((at + 1) * on_rows(cause.seen, fitted) for at, cause in enumerate(causes))
    values = np.full((len(names), len(causes) + 1), np.nan)
    for outcome in range(len(causes) + 1):  # 0 is censoring
        rows = np.flatnonzero(observed == outcome)
        if len(rows):
            cells, counts = np.unique([fitted.columns[name][rows] for name in names], axis=1, return_counts=True)
            values[:, outcome] = cells[:, counts.argmax()]
        elif all(cause.seen.op is COLUMN for cause in causes):
            values[:, outcome] = np.arange(len(causes)) + 1 == outcome
        elif outcome and (event := causes[outcome - 1].seen).op is ops.equal and len(names) == 1:
            values[0, outcome] = next((arg.number for arg in event.args if arg.op is CONSTANT), np.nan)
    drawn = sum((at + 1) * event for at, event in enumerate(events))
    return dict(zip(names, values[:, np.asarray(drawn, dtype=np.intp)], strict=True))
