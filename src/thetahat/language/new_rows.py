"""A new table as rows for a fitted model, which keeps its columns and its levels."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from thetahat.engine.graph import Expr, column_names
from thetahat.engine.rows import Rows
from thetahat.errors import DataError, ModelError, listing, nearest, suggestion
from thetahat.language.binding import ROW
from thetahat.language.continuation import columns_to_read, continued
from thetahat.language.factor import Factor, expressions_of
from thetahat.language.joins import recoded
from thetahat.language.known_covariance import sd_column
from thetahat.language.loading import check_finite
from thetahat.language.model import Model
from thetahat.language.series import SeriesOrder
from thetahat.language.steps import uses_order
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables import Table, read
from thetahat.tables.columns import Column, Labels, NumberColumn, Numbers
from thetahat.tables.data import Data, codes_of, header_of
from thetahat.tables.dates import with_converted
from thetahat.tables.stack import is_presence, presence_of, rows_with

#: The label of the group that rows without one belong to. No cell reads so, as cells are stripped of outer spaces.
_NEW_GROUP = " new"


def covariates(observations: Iterable[Factor]) -> list[Expr]:
    """The expressions that these factors' distributions hold: what a prediction needs, without the responses."""
    found: dict[Expr, Expr] = {}
    for observation in observations:
        observation.distribution.map(lambda expr: found.setdefault(expr, expr))
    return list(found)


def choose_response(model: Model, response: str | None, events: bool = False) -> int:
    """The position among the model's observations of the named response, or of the only one.

    Competing causes are one response. With `events`, one of them may be named by its event.
    """
    for at, factor in enumerate(model.observations) if events and isinstance(response, str) else ():
        if factor.has_event(str(response)):
            return at
    labels = {at: o.label for at, o in enumerate(model.observations) if any(part.by_row for part in o.parts)}
    if not labels:
        raise ModelError("No column stands on the left of a ~, so the model has no response.")
    if response is None and len(distinct := dict.fromkeys(labels.values())) > 1:
        raise ModelError(f"The model has several responses: {listing(distinct)}. Choose one with `response`.")
    header = model.columns.get(str(response), response)
    found = [at for at, label in labels.items() if response is None or label in (response, header)]
    found = found or [at for at in labels if header in column_names(model.observations[at].parts)]
    if not found:
        raise ModelError(f"The model has no response {response}.{suggestion(str(response), labels.values())}")
    return found[0]


def new_rows(model: Model, fitted: Data, new: object, exprs: Iterable[Expr], responses: bool = False) -> Data:
    """The columns of `new` that `exprs` use, coded as in the fit. With None for `new`, the fitted rows themselves.

    A row with an empty cell is left out, and `aligned` puts it back; no row need remain. In a dict, a single value
    stands for a whole column. A level that the fit has not seen is refused, unless it indexes only latents: it is then
    appended to the result's `levels`, so its code is at least the fitted number of levels. Without such a column, the
    rows are one new group. Rows of a series are placed by `continued`, and their `responses` are read only on request.
    """
    if new is None:
        fitted.require_all_rows("Without new rows, this")
        return fitted
    table = _table(new, fitted.table.kind)
    if model.series is not None and uses_order(model):
        return _new_steps(model, model.series, fitted, table, exprs, responses)
    cells = _cells(model, fitted, table, set(column_names(exprs)))
    rows, complete = Rows(table.size, cells.rows.columns), cells.rows.frequencies > 0
    kept = None if complete.all() else np.flatnonzero(complete)
    dataset = replace(cells, rows=rows if kept is None else rows.take(kept), kept=kept, dropped=int((~complete).sum()))
    check_finite(dataset, _finite_columns(model, dataset))
    return dataset


def _new_steps(
    model: Model, series: SeriesOrder, fitted: Data, table: Table, exprs: Iterable[Expr], responses: bool
) -> Data:
    needed, optional = columns_to_read(model, exprs, responses)
    if table.unnamed and not needed.intersection(model.numeric_columns) - {series.order}:
        table = replace(table, names=(series.order,), unnamed=False)
    offered = with_converted(table, map(header_of, optional)).names
    optional = {name for name in optional if _spelling(offered, header_of(name)) or name == codes_of(ROW)}
    cells = _cells(model, fitted, table, needed | optional, optional)
    check_finite(cells, _finite_columns(model, cells))
    return continued(model, fitted, cells, _spelling(table.names, series.order), responses)


def _finite_columns(model: Model, dataset: Data) -> list[str]:
    read = [header for header in model.numeric_columns if header in dataset.rows.columns]
    return [header for header in read if header not in model.limit_columns]


def _cells(model: Model, fitted: Data, table: Table, used: set[str], optional: Collection[str] = ()) -> Data:
    """The `used` columns on all the rows. Those with an empty cell, but for an `optional` one, have weight 0."""
    numeric = [header for header in model.numeric_columns if header in used]
    joins = [join for header, join in model.joins.items() if codes_of(header) in used]
    used.update(codes_of(header) for join in joins for header in join.headers)
    labelled = [header for header in model.label_columns if codes_of(header) in used]
    needed = list(dict.fromkeys(numeric + labelled))
    table = given = with_converted(table, needed)
    if any(map(is_presence, needed)):
        table = _with_unneeded_cells(model, fitted, table, needed)
    ungrouped = [header for header in labelled if header not in numeric and _lacks_groups(model, table, header, needed)]
    needed = [header for header in needed if header not in ungrouped]
    source = {header: _find(table, header, needed) for header in needed}

    columns = {header: table.numbers(source[header]) for header in numeric}
    levels = dict(fitted.levels)
    for header in labelled:
        cells = _new_groups(model, header, table.size) if header in ungrouped else table.labels(source[header])
        columns[codes_of(header)] = _codes(model, levels, header, table, cells)
    for join in joins:
        columns[codes_of(join.header)] = _codes(model, levels, join.header, table, join.labels(columns, levels))
    may_be_empty = model.open_ended_columns.union(model.optional_columns, optional)
    empty = [np.isnan(values) for name, values in columns.items() if name not in may_be_empty]
    ends = [np.isnan(columns[header]) for header in numeric if header in model.open_ended_columns]
    if ends:  # a bin may lack one end, but not both
        empty.append(np.all(ends, axis=0))
    if codes_of(ROW) in used and ROW not in labelled:
        if not only_latents(model, ROW):
            raise ModelError("The model has a parameter for each fitted row, so it says nothing about new rows.")
        columns[codes_of(ROW)] = len(levels[ROW]) + np.arange(table.size, dtype=float)
        levels[ROW] += tuple(f"new {row}" for row in range(1, table.size + 1))

    columns |= {sd_column(name): np.full(table.size, np.nan) for name in model.matrices}  # not known for new rows

    missing = np.any([np.zeros(table.size, dtype=bool), *empty], axis=0)
    contiguous = {name: np.ascontiguousarray(values) for name, values in columns.items()}
    return Data(given, Rows(table.size, contiguous, (~missing).astype(float)), levels, None, 0)


def aligned(dataset: Data, fitted: Data, values: Array) -> Array:
    """Values for the rows of `new_rows` (the last axis), with NaN where the new table's row has an empty cell."""
    if dataset is fitted or dataset.kept is None:
        return dataset.in_table_order(values)
    result = np.full((*values.shape[:-1], dataset.table.size), np.nan)
    asked = slice(None) if dataset.steps is None else dataset.rows.frequencies > 0
    result[..., dataset.kept[asked]] = values[..., asked]
    return result


def positions(dataset: Data) -> Index:
    """Where each of the rows stands in its table."""
    return np.arange(dataset.rows.size) if dataset.kept is None else dataset.kept


def _table(new: object, kind: str) -> Table:
    """The table. Results are frames of its kind if it is a frame, and of the fitted data's kind if not."""
    if isinstance(new, Mapping):
        if not new:
            return Table((), 1, [], kind=kind)
        single = {name for name, value in new.items() if not hasattr(value, "__len__") or np.isscalar(value)}
        size = next((len(value) for name, value in new.items() if name not in single), 1)
        new = {name: [value] * size if name in single else value for name, value in new.items()}
    table = read([new] if isinstance(new, int | float | np.number) else new)
    return replace(table, kind=kind) if isinstance(new, Mapping | list | tuple | np.ndarray) else table


def _with_unneeded_cells(model: Model, fitted: Data, table: Table, needed: list[str]) -> Table:
    """For a model of several tables. Each new row follows the lines whose responses its table has, or else all.

    The cells that only other lines read get a fitted value.
    """
    responses = [header for header in model.headers if presence_of(header) in needed]
    has = {presence_of(header): rows_with(table, header).astype(float) for header in responses}
    if not any(flags.any() for flags in has.values()):
        has = {name: np.ones(table.size) for name in has}
    flags = Rows(table.size, has)
    columns: dict[str, Column] = {name: NumberColumn(values) for name, values in has.items()}
    for header in filterfalse(is_presence, needed):
        readers = [each for each in model.observations if header in map(header_of, column_names(each.expressions))]
        is_read = np.any([factor.describes(flags) for factor in readers], axis=0)
        if readers and not is_read.all() and (header in table.names or not is_read.any()):
            first = int(readers[0].describes(fitted.rows).argmax())
            columns[header] = _with_value(table, header, ~is_read, fitted, first)
    kept = {name: table.own_cells(name) for name in table.names if name not in columns}
    return Table((*kept, *columns), table.size, [*kept.values(), *columns.values()], kind=table.kind)


def _with_value(table: Table, header: str, replaced: Mask, fitted: Data, row: int) -> Column:
    """A column in which some cells have the value of a fitted row."""
    column = Column()
    if header in fitted.rows.columns:
        values = table.numbers(header) if header in table.names else np.nan
        column.numbers = Numbers(np.where(replaced, np.nan_to_num(fitted.rows.columns[header][row]), values))
    if header in fitted.levels:
        codes, labels = table.labels(header) if header in table.names else (-1, ())
        label = fitted.levels[header][int(fitted.rows.columns[codes_of(header)][row])]
        column.labels = np.where(replaced, len(labels), codes), (*labels, label)
    return column


def _spelling(names: Iterable[str], header: str) -> str | None:
    """The name that is this header, but perhaps for its case."""
    return min((name for name in names if name.casefold() == header.casefold()), key=header.__ne__, default=None)


def _find(table: Table, header: str, needed: list[str]) -> str:
    if table.unnamed:
        if len(needed) > 1:
            raise DataError(f"The new data are one bare column, but the model needs {listing(needed)}. Give a dict.")
        return table.names[0]
    if header in table.names:
        return header
    spare = [name for name in table.names if name not in needed]
    matches = [name for name in spare if name.casefold() == header.casefold()]
    if len(matches) != 1:
        near = nearest(header, spare)
        hint = f"Is it {near}? Rename it." if near else f"They have: {listing(table.names) or 'nothing'}."
        raise DataError(f"The new data have no column {header}, which the model uses. {hint}", header)
    return matches[0]


def _new_groups(model: Model, header: str, size: int) -> Labels:
    """The cells of a column that the new rows lack: one new group; or for a process, a new level for each row."""
    holding = {header, *(joined for joined, join in model.joins.items() if header in join.headers)}
    is_by = model.series is not None and header in model.series.by
    if is_by or all(holding.isdisjoint(model.index_columns[name]) for name in model.processes):
        return np.zeros(size, np.intp), (_NEW_GROUP,)
    return np.arange(size), tuple(f"{_NEW_GROUP} {row + 1}" for row in range(size))


def _lacks_groups(model: Model, table: Table, header: str, needed: list[str]) -> bool:
    """Whether the table leaves out a column that only groups latents. One that may be misspelt is not left out."""
    if not only_latents(model, header):
        return False
    if table.unnamed:
        return len(needed) > 1
    spare = [name.casefold() for name in table.names if name not in needed]
    return header not in table.names and not nearest(header.casefold(), spare)


def only_latents(model: Model, header: str) -> bool:
    """Whether a column indexes latents, and no parameter."""
    if header in model.factor_columns:
        return False
    holding = {header, *(joined for joined, join in model.joins.items() if header in join.headers)}
    indexed = {name for name, headers in model.index_columns.items() if not holding.isdisjoint(headers)}
    return bool(indexed & model.latents.keys()) and not indexed & model.parameters.keys()


def _only_names_series(model: Model, header: str) -> bool:
    """Whether a column tells series apart, and has no other use in the families."""
    in_families = codes_of(header) in column_names(expressions_of(model.observations))
    joined = any(header in join.headers for join in model.joins.values())
    return model.series is not None and header in model.series.by and not (in_families or joined)


def _codes(model: Model, levels: dict[str, tuple[str, ...]], header: str, table: Table, cells: Labels) -> Array:
    """A column's labels as positions in the fitted levels, NaN where it is empty. New levels are added to `levels`."""
    codes, labels = cells
    known = set(levels[header])
    unseen = [label for label in labels if label not in known]
    if unseen:
        if not (only_latents(model, header) or _only_names_series(model, header)):
            row = int(np.argmax(np.isin(codes, [at for at, label in enumerate(labels) if label not in known])))
            label = labels[codes[row]]
            raise DataError(
                f"Column {header} has the level {label!r} in {table.place(row)}, which the fit has not seen, so it has "
                f"no estimate for it.{suggestion(label, levels[header])}",
                header,
                row + 1,
                label,
            )
        pooled = {other for headers in model.index_columns.values() if header in headers for other in headers}
        levels.update(dict.fromkeys({header, *pooled}, (*levels[header], *unseen)))
    return recoded(cells, levels[header])
