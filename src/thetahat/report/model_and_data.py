"""What a saved fit and a saved posterior both hold: the model text, its options and the used cells."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np

from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.engine.whole_table import WholeTable
from thetahat.language.binder import bind
from thetahat.language.binding import ROW
from thetahat.language.events import with_counts
from thetahat.language.factor import expressions_of
from thetahat.language.functions import Functions, checked_functions
from thetahat.language.known_covariance import matrix_columns
from thetahat.language.loading import add_joins
from thetahat.language.model import Model
from thetahat.language.predictors import rebound
from thetahat.language.series import HELD, SERIES, TIME
from thetahat.language.steps import arranged, complete_rows
from thetahat.language.syntax import parse
from thetahat.language.whole_table import on_table, table_of
from thetahat.numerics.arrays import Array, Index
from thetahat.plain import plain
from thetahat.report.files import from_lists, to_lists
from thetahat.tables import Table, read
from thetahat.tables.columns import Column, NumberColumn, Numbers
from thetahat.tables.data import PLACE, Data, FrameSize, Levels, codes_of

_FRAMES = ("polars", "pandas", "pyarrow")


def called_functions(model: Model) -> list[str]:
    """The Python functions that the model text calls."""
    called = {node.text for statement in parse(model.text) for node in statement.walk() if node.kind == "call"}
    return [name for name in model.functions if name in called]


def model_entries(model: Model, dataset: Data, **options: object) -> dict[str, Any]:
    """The entries that `reopened` reads, as plain values."""
    return {
        "written_by": f"thetahat {version('thetahat')}",
        "model": model.text,
        "options": {"fixed": plain(model.fixed), **options},
        "data": _cells(model, dataset.steps or dataset),
        "notes": [*model.notes, *dataset.table.notes],
    }


def reopened(content: Mapping[str, Any], functions: Functions | None = None) -> tuple[Model, Data]:
    """The model and its data, from the entries model, options, data and notes."""
    data = content["data"]
    dataset = _dataset(data)
    headers = list(dict.fromkeys([*data["numbers"], *data["labels"]]))
    if "order" in data:
        headers = list(dict.fromkeys([*headers, data["order"]["header"]]))
    if "formulas" in data:
        binding = rebound(content["model"], data["formulas"], checked_functions(functions))
    else:
        binding = bind(content["model"], headers, (), checked_functions(functions))
    if "counts" in data:
        binding = with_counts(binding, str(data["counts"]))
    matrices = {name: _symmetric(rows) for name, rows in data.get("matrices", {}).items()}
    binding = replace(binding, matrices=matrices, notes=tuple(map(str, content["notes"])))
    columns = {**dataset.rows.columns, **matrix_columns(matrices, dataset.rows.size, dataset.kept)}
    levels = {**dataset.levels, **add_joins(binding, columns, dataset.levels)}
    dataset = replace(dataset, rows=replace(dataset.rows, columns=columns), levels=levels)
    if functions is not None:
        functions = on_table(functions, _whole_table(data, dataset))
    model = Model.from_binding(binding, dataset.levels, content["options"]["fixed"], functions, complete_rows(dataset))
    return model, dataset if model.series is None else arranged(model, dataset)


def _whole_table(data: Mapping[str, Any], dataset: Data) -> WholeTable:
    if "all_rows" not in data:
        return WholeTable(dataset.rows.columns, np.arange(dataset.rows.size))
    columns = {name: from_lists(values) for name, values in data["all_rows"]["columns"].items()}
    used = np.array(data["all_rows"]["used"], dtype=np.intp) - 1
    if any(not np.array_equal(columns[name][used], x, equal_nan=True) for name, x in dataset.rows.columns.items()):
        raise ValueError("all_rows does not hold the fitted rows")
    return WholeTable(columns, used)


def _all_rows(model: Model) -> dict[str, Any]:
    """The entry for a table with rows that are not in the likelihood, but feed an untraced function."""
    table = table_of(model.functions)
    if table is None or not needs_all_rows(expressions_of(model.observations)):
        return {}
    if all(len(values) == len(table.used) for values in table.columns.values()):
        return {}
    columns = {name: to_lists(values) for name, values in table.columns.items()}
    return {"all_rows": {"columns": columns, "used": (table.used + 1).tolist()}}


def _matrices(model: Model) -> dict[str, Any]:
    """The entry for any known covariance matrices: the rows of each one's lower triangle."""
    triangles = {name: [row[: i + 1].tolist() for i, row in enumerate(x)] for name, x in model.matrices.items()}
    return {"matrices": triangles} if triangles else {}


def _steps(model: Model, steps: Data) -> dict[str, Any]:
    """The entry for rows in an order: their hidden columns, and the order column's cells if those are no numbers."""
    if model.series is None:
        return {}
    header, columns = model.series.order, steps.rows.columns
    hidden = {name: to_lists(columns[name]) for name in (SERIES, TIME, HELD) if name in columns}
    if steps.table.is_numeric(header):
        return {"order": {"header": header, "hidden": hidden, "numbers": to_lists(steps.table.numbers(header))}}
    codes, labels = steps.table.labels(header)
    return {"order": {"header": header, "hidden": hidden, "levels": list(labels), "codes": codes.tolist()}}


def _order_column(entry: Mapping[str, Any]) -> Column:
    if "numbers" in entry:
        return NumberColumn(from_lists(entry["numbers"]))
    labels = [*map(str, entry["levels"]), ""]
    return read({"cells": [labels[code] for code in entry["codes"]]}).columns[0]


def _symmetric(triangle: list[list[float]]) -> Array:
    matrix = np.zeros((len(triangle), len(triangle)))
    matrix[np.tril_indices(len(triangle))] = np.concatenate(triangle)
    return np.asarray(matrix + np.tril(matrix, -1).T)


def _cells(model: Model, dataset: Data) -> dict[str, Any]:
    columns = dataset.rows.columns
    whole = {} if dataset.whole is None else {"whole": dataset.whole._asdict()}
    formulas = {"formulas": model.formula_choices} if model.formula_choices else {}
    return (
        whole
        | formulas
        | ({"counts": model.counts_column} if model.counts_column else {})
        | _all_rows(model)
        | _matrices(model)
        | _steps(model, dataset)
        | {
            "size": dataset.table.size,
            "rows": None if dataset.kept is None else (dataset.kept + 1).tolist(),
            "dropped": dataset.dropped,
            "numbers": {header: to_lists(columns[header]) for header in model.numeric_columns},
            "labels": {
                header: {
                    "levels": list(dataset.levels[header]),
                    "codes": np.nan_to_num(columns[codes_of(header)], nan=-1).astype(int).tolist(),
                    **_order(dataset, header),
                }
                for header in model.label_columns
            },
            "weights": None if dataset.rows.weights is None else to_lists(dataset.rows.weights),
            "numbered": ROW in dataset.levels and ROW not in model.label_columns,
            "frame": dataset.table.kind,
        }
    )


def _order(dataset: Data, header: str) -> dict[str, list[str]]:
    """The entry for an ordered categorical whose levels are not in its order."""
    by_rank = [dataset.levels[header][at] for at in np.argsort(dataset.ranks(header))]
    return {} if by_rank == list(dataset.levels[header]) else {"order": by_rank}


def _dataset(data: Mapping[str, Any]) -> Data:
    kept = None if data["rows"] is None else np.array(data["rows"], dtype=np.intp) - 1
    used = np.arange(int(data["size"])) if kept is None else kept
    columns = {header: from_lists(values) for header, values in data["numbers"].items()}
    levels = {header: tuple(map(str, labels["levels"])) for header, labels in data["labels"].items()}
    for header, labels in data["labels"].items():
        codes = np.arange(len(levels[header]), dtype=float)
        columns[codes_of(header)] = codes[labels["codes"]]  # a code that has no level raises
        if "order" in data:  # a step may have an empty label
            columns[codes_of(header)][np.array(labels["codes"]) < 0] = np.nan
    if "order" in data:
        columns |= {name: from_lists(values) for name, values in data["order"]["hidden"].items()}
    if ROW not in levels and data["numbered"]:
        levels[ROW] = tuple(map(str, (used + 1).tolist()))
        columns[codes_of(ROW)] = np.arange(len(used), dtype=float)
    weights = None if data["weights"] is None else from_lists(data["weights"])
    if any(values.shape != used.shape for values in [*columns.values(), used if weights is None else weights]):
        raise ValueError("the columns differ in length")

    kind = data["frame"] if data["frame"] in _FRAMES and find_spec(data["frame"]) else "polars"
    if "whole" in data:
        whole = FrameSize(int(data["whole"]["size"]), int(data["whole"]["n"]))
        columns[PLACE] = used.astype(float)
        table = Table((), 0, (), kind=kind)
    else:
        whole = None
        cells = _table_columns(data, columns, levels, used)
        if "order" in data:
            cells[data["order"]["header"]] = _order_column(data["order"])
        table = Table(tuple(cells), int(data["size"]), list(cells.values()), kind=kind)
    return Data(table, Rows(len(used), columns, weights), levels, kept, int(data["dropped"]), whole)


def _table_columns(
    data: Mapping[str, Any], columns: Mapping[str, Array], levels: Levels, used: Index
) -> dict[str, Column]:
    """The used columns at the table's full length, empty in the rows that were not used."""

    def spread(values: Array, empty: float) -> Array:
        cells = np.full(int(data["size"]), empty)
        cells[used] = values
        return cells

    stored: dict[str, Column] = {header: NumberColumn(spread(columns[header], np.nan)) for header in data["numbers"]}
    for header in data["labels"]:
        stored[header] = Column()
        stored[header].numbers = Numbers(spread(columns.get(header, np.full(len(used), np.nan)), np.nan))
        stored[header].labels = (
            spread(np.nan_to_num(columns[codes_of(header)], nan=-1), -1.0).astype(np.intp),
            levels[header],
        )
        if "order" in data["labels"][header]:
            stored[header].categories = tuple(map(str, data["labels"][header]["order"]))
    return stored
