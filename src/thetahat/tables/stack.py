"""Several tables as one: their rows one after another, empty in the columns that their own table lacks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from thetahat.errors import DataError
from thetahat.numerics.arrays import Mask
from thetahat.tables.cells import sort_levels
from thetahat.tables.columns import Column, Labels, NumberColumn, Numbers
from thetahat.tables.dates import conversion_of
from thetahat.tables.table import Table

_PRESENCE = "#has "


def presence_of(header: str) -> str:
    """The name of the column that is 1 on the rows whose own table has this one, or the dates that it is made from."""
    conversion = conversion_of(header)
    return _PRESENCE + (conversion[1] if conversion else header)


def is_presence(header: str) -> bool:
    """Whether a column is the `presence_of` another."""
    return header.startswith(_PRESENCE)


def stack(tables: Sequence[Table]) -> Table:
    """One table with the rows of all. A column that only some have gets a companion, named by `presence_of`."""
    if len(tables) == 1:
        return tables[0]
    for number, table in enumerate(tables, 1):
        if table.unnamed:
            raise DataError(f"Table {number} is one column without a name. Give it as a dict, such as {{'y': values}}.")
        if table.starts:
            raise DataError(f"Table {number} is itself made of several tables. Give them all in one list.")
    sizes = [table.size for table in tables]
    columns: dict[str, Column] = {}
    companions = {}
    for name in dict.fromkeys(name for table in tables for name in table.names):
        columns[name] = _StackedColumn(name, tables)
        has_it = [name in table.names for table in tables]
        if not all(has_it):
            companions[presence_of(name)] = NumberColumn(np.repeat(has_it, sizes))
    notes, doubts = [], []
    for number, table in enumerate(tables, 1):
        notes += [f"Table {number}: {note}" for note in table.notes]
        doubts += [replace(doubt, message=f"Table {number}: {doubt.message}") for doubt in table.doubts]
    columns |= companions
    return Table(
        tuple(columns),
        sum(sizes),
        list(columns.values()),
        kind=tables[0].kind,
        notes=tuple(notes),
        doubts=tuple(doubts),
        starts=tuple(np.cumsum([0, *sizes[:-1]]).tolist()),
    )


def rows_with(table: Table, name: str) -> Mask:
    """The rows whose own table has this column."""
    if presence_of(name) not in table.names:
        return np.full(table.size, name in table.names)
    return table.numbers(presence_of(name)) > 0


class _StackedColumn(Column):
    """Each table's cells keep the meaning that they have there, whatever its decimal mark."""

    def __init__(self, name: str, tables: Sequence[Table]) -> None:
        self._name = name
        self._tables = tables

    @cached_property
    def _parts(self) -> list[Column]:
        return [
            table.own_cells(self._name) if self._name in table.names else NumberColumn(np.full(table.size, np.nan))
            for table in self._tables
        ]

    @cached_property
    def categories(self) -> tuple[str, ...] | None:  # type: ignore[override]
        declared = [part.categories for part in self._parts if part.categories is not None]
        return tuple(dict.fromkeys(label for labels in declared for label in labels)) if declared else None

    @cached_property
    def numbers(self) -> Numbers:  # type: ignore[override]
        parts = [part.numbers for part in self._parts]
        values = np.concatenate([part.values for part in parts])
        faults = []
        troubles: list[tuple[str, str]] = []
        for part in parts:
            own = np.full(len(part.values), -1) if part.faults is None else part.faults
            faults.append(np.where(own < 0, -1, own + len(troubles)))
            troubles += part.troubles
        return Numbers(values, np.concatenate(faults), troubles) if troubles else Numbers(values)

    @cached_property
    def labels(self) -> Labels:  # type: ignore[override]
        parts = [part.labels for part in self._parts]
        levels = sort_levels({label for _, labels in parts for label in labels})
        position = {label: at for at, label in enumerate(levels)}
        codes = [np.array([*map(position.get, labels), -1], dtype=np.intp)[own] for own, labels in parts]
        return np.concatenate(codes), tuple(levels)
