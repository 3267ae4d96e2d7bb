"""The rows that feed a model's Python functions: all those of the table, whether or not they are in the likelihood."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.engine.whole_table import WholeTable
from thetahat.language.functions import Functions, TableFunction, checked_functions
from thetahat.language.series import SERIES
from thetahat.numerics.arrays import Array, Index
from thetahat.tables import Table
from thetahat.tables.data import Data, Levels, header_of


def whole_table(dataset: Data, part_of: tuple[Table, Index] | None = None) -> WholeTable:
    """The data's columns, with the rows put back that an empty cell or a weight of 0 has ruled out.

    `part_of` gives a larger table from which the data's own was taken, and the positions there of its rows.
    """
    if SERIES in dataset.rows.columns:  # the steps of a series, in their order, gaps included
        return WholeTable(dataset.rows.columns, np.arange(dataset.rows.size))
    table, origins = part_of or (dataset.table, np.arange(dataset.table.size))
    used = origins if dataset.kept is None else origins[dataset.kept]
    if len(used) == table.size:
        return WholeTable(dataset.rows.columns, used)
    columns = {name: _cells(table, name, dataset.levels) for name in dataset.rows.columns}
    for name, values in dataset.rows.columns.items():
        columns[name][used] = values
    return WholeTable(columns, used)


def _cells(table: Table, name: str, levels: Levels) -> Array:
    header = header_of(name)
    if name in table.names and table.is_numeric(name):
        return table.numbers(name).copy()
    if header not in table.names or header not in levels:
        return np.full(table.size, np.nan)
    codes, labels = table.labels(header)
    position = {level: float(at) for at, level in enumerate(levels[header])}
    return np.asarray(np.array([*(position.get(label, np.nan) for label in labels), np.nan])[codes])


def on_table(functions: Functions | None, table: WholeTable) -> Functions:
    """The functions, each with the table that it is to be called on."""
    plain = {
        name: function.function if isinstance(function, TableFunction) else function
        for name, function in checked_functions(functions).items()
    }
    return {
        name: TableFunction(function, table) if callable(function) else function for name, function in plain.items()
    }


def table_of(functions: Mapping[str, object]) -> WholeTable | None:
    """The table that a model's functions are called on, if it has any."""
    return next((function.table for function in functions.values() if isinstance(function, TableFunction)), None)
