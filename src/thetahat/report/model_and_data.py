"""What a saved fit and a saved posterior both hold: the model text, its options and the used cells."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.language.binding import ROW, bind
from thetahat.language.model import Model
from thetahat.language.syntax import parse
from thetahat.plain import plain
from thetahat.report.files import from_lists, to_lists
from thetahat.tables import Table
from thetahat.tables.columns import Column, NumberColumn, Numbers
from thetahat.tables.data import Data, codes_of

Functions = Mapping[str, Callable[..., object]] | None

_FRAMES = ("polars", "pandas", "pyarrow")


def called_functions(model: Model) -> list[str]:
    """The Python functions that the model text calls."""
    called = {node.text for statement in parse(model.text) for node in statement.walk() if node.kind == "call"}
    return [name for name in model.scope.functions if name in called]


def model_entries(model: Model, dataset: Data, **options: object) -> dict[str, Any]:
    """The entries that `reopened` reads, as plain values."""
    return {
        "written_by": f"thetahat {version('thetahat')}",
        "model": model.text,
        "options": {"fixed": plain(model.fixed), **options},
        "data": _cells(model, dataset),
        "notes": [*model.binding.notes, *dataset.table.notes],
    }


def reopened(content: Mapping[str, Any], functions: Functions = None) -> tuple[Model, Data]:
    """The model and its data, from the entries model, options, data and notes."""
    dataset = _dataset(content["data"])
    binding = replace(bind(content["model"], dataset.table.names), notes=tuple(map(str, content["notes"])))
    return Model(binding, dataset.levels, content["options"]["fixed"], functions, dataset.rows), dataset


def _cells(model: Model, dataset: Data) -> dict[str, Any]:
    columns = dataset.rows.columns
    return {
        "size": dataset.table.size,
        "rows": None if dataset.kept is None else (dataset.kept + 1).tolist(),
        "dropped": dataset.dropped,
        "numbers": {header: to_lists(columns[header]) for header in model.binding.numeric},
        "labels": {
            header: {
                "levels": list(dataset.levels[header]),
                "codes": columns[codes_of(header)].astype(int).tolist(),
            }
            for header in model.binding.labelled
        },
        "weights": None if dataset.rows.weights is None else to_lists(dataset.rows.weights),
        "numbered": ROW in dataset.levels and ROW not in model.binding.labelled,
        "frame": dataset.table.kind,
    }


def _dataset(data: Mapping[str, Any]) -> Data:
    """The used rows, in a table of the used columns whose other rows are empty."""
    size = int(data["size"])
    kept = None if data["rows"] is None else np.array(data["rows"], dtype=np.intp) - 1
    used = np.arange(size) if kept is None else kept
    stored: dict[str, Column] = {header: NumberColumn(np.full(size, np.nan)) for header in data["numbers"]}
    for header in data["labels"]:
        stored[header] = Column()
        stored[header].numbers = Numbers(np.full(size, np.nan))
    columns, levels = {header: from_lists(values) for header, values in data["numbers"].items()}, {}
    for header, values in columns.items():
        stored[header].numbers.values[used] = values
    for header, labels in data["labels"].items():
        levels[header], codes = tuple(map(str, labels["levels"])), np.full(size, -1, dtype=np.intp)
        codes[used] = np.arange(len(levels[header]))[labels["codes"]]  # a code that has no level raises
        stored[header].labels, columns[codes_of(header)] = (codes, levels[header]), codes[used].astype(float)
    if ROW not in levels and data["numbered"]:
        levels[ROW], columns[codes_of(ROW)] = tuple(map(str, (used + 1).tolist())), np.arange(len(used), dtype=float)
    weights = None if data["weights"] is None else from_lists(data["weights"])
    if any(values.shape != used.shape for values in [*columns.values(), used if weights is None else weights]):
        raise ValueError("the columns differ in length")
    kind = data["frame"] if data["frame"] in _FRAMES and find_spec(data["frame"]) else "polars"
    table = Table(tuple(stored), size, list(stored.values()), kind=kind)
    return Data(table, Rows(len(used), columns, weights), levels, kept, int(data["dropped"]))
