"""The numeric columns that an estimate without a model is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.errors import DataError, listing
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array
from thetahat.tables import Table, read
from thetahat.tables.data import find_column


@dataclass(frozen=True)
class Observed:
    """Complete rows of some columns, shape (columns, rows), and how often each occurred."""

    names: tuple[str, ...]
    values: Array
    counts: Array | None
    dropped: int
    kind: str
    findings: tuple[Finding, ...] = ()

    @property
    def n(self) -> int:
        """The number of rows, counted with their weights."""
        return self.values.shape[1] if self.counts is None else int(self.counts.sum())


def observe(data: Sequence[object], weights: object = None) -> Observed:
    """Read one table and any names of its columns, or several sequences of one length.

    `weights` is a column's name or a sequence. A row with an empty cell is dropped.
    """
    chosen = [name for name in data[1:] if isinstance(name, str)]
    table = read(_as_table(data[0]) if len(chosen) == len(data) - 1 else _numbered(data))
    counted = find_column(table, weights, "weights") if isinstance(weights, str) else None
    names = [find_column(table, name, "the estimate") for name in chosen] or [n for n in table.names if n != counted]
    if not names:
        raise DataError(f"The table holds only the weights {counted}. Add the column that they count.")
    values = np.array([table.numbers(name) for name in names])
    counts = None if weights is None else frequencies(table, counted or weights)
    empty = np.isnan(values).any(axis=0) | (False if counts is None else np.isnan(counts))
    kept = ~empty & (True if counts is None else counts > 0)
    for j, row in np.argwhere(np.isinf(values) & kept)[:1].tolist():
        message = f"{names[j]} is {values[j, row]} in {table.place(row)}. Empty the cell to leave its row out."
        raise DataError(message, names[j], row + 1, float(values[j, row]))
    if not kept.any():
        raise DataError(f"No rows are left: each has an empty cell in {listing(names)}, or no weight.")
    return Observed(
        tuple(names),
        values[:, kept],
        None if counts is None else counts[kept],
        int(empty.sum()),
        table.kind,
        table.findings(),
    )


def _numbered(columns: Sequence[object]) -> dict[str, object]:
    return {f"x{j}": column for j, column in enumerate(columns)}


def _as_table(data: object) -> object:
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return _numbered(list(data.T))
    if (
        isinstance(data, tuple)
        and data
        and all(hasattr(item, "__len__") and not isinstance(item, str) for item in data)
    ):
        return _numbered(data)
    return data


def frequencies(table: Table, weights: object) -> Array:
    """How often each row occurred, from a header or a sequence. An empty cell is NaN."""
    name = weights if isinstance(weights, str) else "weights"
    counts = (table if isinstance(weights, str) else read({name: weights})).numbers(name)
    if len(counts) != table.size:
        raise DataError(f"There are {len(counts)} weights for {table.size} rows. Give one for each row.")
    for row in np.flatnonzero((counts < 0) | np.isinf(counts) | (counts > np.floor(counts)))[:1].tolist():
        message = f"The weight in {table.place(row)} is {counts[row]:.10g}."
        advice = "Weights say how often a row occurred, so they are whole numbers, 0 or more."
        raise DataError(f"{message} {advice}", name, row + 1, float(counts[row]))
    return counts
