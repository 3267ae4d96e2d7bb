"""A model of series on the rows of a plan, whose responses have yet to be measured."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.errors import DataError
from thetahat.language.binder import response_names
from thetahat.language.functions import Functions, checked_functions
from thetahat.language.loading import load
from thetahat.language.model import Model
from thetahat.language.predictors import bind_to_table
from thetahat.language.prepare import with_row_numbers
from thetahat.language.steps import arranged, complete_rows
from thetahat.language.syntax import parse
from thetahat.tables import Table
from thetahat.tables.columns import NumberColumn
from thetahat.tables.data import Data

#: The length of a series for which a plan gives neither rows nor their number.
_USUAL_STEPS = 100


def order_name(text: str) -> str | None:
    """The column that a text's `order` statement names, if it has one."""
    return next((statement.children[0].text for statement in parse(text) if statement.kind == "order"), None)


def planned_series(
    text: str, table: Table | None, n: int | None, fixed: Mapping[str, float] | None, functions: Functions | None
) -> tuple[Model, Data]:
    """Without a table there is one series of n steps. Responses that the table lacks get a value that draws replace."""
    if table is None:
        size = n or _USUAL_STEPS
        table = Table((str(order_name(text)),), size, [NumberColumn(np.arange(1.0, size + 1))])
    table = with_row_numbers(table, text)
    folded = {header.casefold() for header in table.names}
    absent = [name for name in response_names(text) if name.strip().casefold() not in folded]
    for name in absent:
        table = table.with_column(name.strip(), NumberColumn(np.ones(table.size)))
    binding = bind_to_table(text, table, table.names, (), checked_functions(functions))
    steps = load(binding, table)
    model = Model.from_binding(binding, steps.levels, fixed, functions, complete_rows(steps))
    dataset = arranged(model, steps)
    if absent and dataset.n < steps.n:
        raise DataError(
            f"The first rows of a series are conditioned on, so the model needs their values of {absent[0]}. Give data "
            f"with that column, or give the lags a value: lag({absent[0]}, first=0).",
            absent[0],
        )
    return model, dataset
