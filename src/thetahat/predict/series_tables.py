"""Simulated series as the columns of a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.language.series import SeriesOrder
from thetahat.numerics.arrays import Array, Index
from thetahat.tables.data import Data


def table_rows(dataset: Data, fitted: Data) -> Index:
    """The rows of the table that a simulation shows: every fitted step, or all the new rows."""
    if dataset is fitted and fitted.steps is not None and fitted.steps.kept is not None:
        return np.sort(fitted.steps.kept)
    return np.arange(dataset.table.size)


def step_cells(dataset: Data, fitted: Data, name: str, drawn: Array) -> Array:
    """A column (data sets, rows) on the `table_rows`. Gaps and the rows that are conditioned on stay as they were."""
    steps, places = dataset.steps, dataset.kept
    assert steps is not None
    assert steps.kept is not None
    assert places is not None
    cells = np.full((len(drawn), dataset.table.size), np.nan)
    shown = places >= 0
    if dataset is fitted and name in steps.rows.columns:
        cells[:, steps.kept] = steps.rows.columns[name]
        shown = dataset.rows.frequencies > 0
    cells[:, places[shown]] = drawn[:, shown]
    return cells[:, table_rows(dataset, fitted)]


def order_column(series: SeriesOrder, dataset: Data, fitted: Data, reps: int) -> dict[str, Any]:
    """The order column as the table has it, if it has it, for each data set in turn."""
    table, rows = dataset.table, np.tile(table_rows(dataset, fitted), reps)
    if series.order not in table.names:
        return {}
    if table.is_numeric(series.order):
        return {series.order: table.numbers(series.order)[rows]}
    codes, labels = table.labels(series.order)
    return {series.order: np.array([*labels, None], dtype=object)[codes[rows]]}
