"""From a model text and data, as the user gives them, to a `Model` and its `Data`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import filterfalse

import numpy as np

from thetahat import families
from thetahat.errors import DataError, ModelError
from thetahat.families.traits import Event
from thetahat.families.vector_registry import VECTORS
from thetahat.language.binder import bind, response_names
from thetahat.language.binding import ROW, Binding
from thetahat.language.events import counts_as_response, notes_on_bins
from thetahat.language.far_columns import check_group_slopes
from thetahat.language.functions import Functions, checked_functions
from thetahat.language.loading import load
from thetahat.language.model import Model
from thetahat.language.own_families import own_families
from thetahat.language.predictors import bind_to_table
from thetahat.language.several_tables import check_rowwise
from thetahat.language.statements import CONSTANTS, without_definitions
from thetahat.language.steps import arranged, complete_rows
from thetahat.language.sums import range_names, with_sizes
from thetahat.language.syntax import parse
from thetahat.language.validation import check_rows
from thetahat.language.vocabulary import group_of, no_family
from thetahat.language.whole_table import on_table, whole_table
from thetahat.numerics.arrays import Index
from thetahat.tables import Table, read
from thetahat.tables.columns import NumberColumn
from thetahat.tables.data import Data, find_column
from thetahat.tables.stack import is_presence


def model_text(
    model: object, table: Table | None, reserved: Iterable[str] = (), functions: Functions | None = None
) -> str:
    """The text of a model. A family's name alone stands for that family on the table's only column."""
    if not isinstance(model, str):
        raise ModelError(f"The model is text, such as 'y ~ normal(mu, sd)', not a {type(model).__name__}.")
    name = model.strip()
    if not name.isidentifier():
        return model
    if name in families.COMBINATORS:
        raise ModelError(f"{name} needs its arguments: y ~ {families.COMBINATORS[name].signature}")
    known = families.FAMILIES | own_families(functions)
    if name not in known and name not in VECTORS:
        raise ModelError(no_family(name, own_families(functions)))
    arguments = [VECTORS[name].argument] if name in VECTORS else list(known[name].arguments)
    headers = ["y"] if table is None else [header for header in table.names if header not in reserved]
    headers = list(filterfalse(is_presence, headers))
    if not headers:
        raise ModelError("The data have no column left to fit.")
    columns = [header if header.isidentifier() and header not in CONSTANTS else f"`{header}`" for header in headers]
    parameters = [f"{argument}_" if argument in headers else argument for argument in arguments]
    call = f"{name}({', '.join(parameters)})"
    if name in VECTORS and VECTORS[name].event is not Event.LABEL:
        return f"{group_of(columns)} ~ {call}"
    if len(columns) > 1:
        raise ModelError(f"The data have several columns. Say which one to fit: {columns[-1]} ~ {call}")
    return f"{columns[0]} ~ {call}"


def _no_table(model: object) -> Table:
    """A table without columns, which serves a model of outside measurements alone. Each counts as a row."""
    text = model_text(model, None)
    binding = bind(text, None)
    if binding.columns:
        raise DataError(f"The model needs data, with the column {next(iter(binding.columns))}.")
    measurements = [s for s in binding.factor_statements if not binding.names_under(s.children[0])]
    return Table((), max(1, len(measurements)), ())


def with_row_numbers(table: Table, text: str) -> Table:
    """For `order row`: the table with a column that numbers its rows, unless it has one of that name."""
    is_by_row = any(statement.kind == "order" and statement.children[0].text == ROW for statement in parse(text))
    if not is_by_row or ROW in map(str.casefold, table.names):
        return table
    if table.unnamed:
        table = replace(table, names=tuple(response_names(text)[:1]) or table.names, unnamed=False)
    return table.with_column(ROW, NumberColumn(np.arange(1, table.size + 1)))


def prepare(
    model: object,
    data: object,
    *,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Functions | None = None,
    reserved: Iterable[str] = (),
    part_of: tuple[Table, Index] | None = None,
    apart: Sequence[str] = (),
) -> tuple[Model, Data]:
    """Read a model and its data, and check that they suit each other. `reserved` columns have another use.

    If the data were taken from a larger table, `part_of` gives it and their positions. Its rows feed the functions.
    No series spans two labels of a column in `apart`.
    """
    table = _no_table(model) if data is None else read(data)
    reserved = list(reserved)
    if weights is not None:
        weights = find_column(table, weights, "weights")
        reserved.append(weights)
    text = model_text(model, table, reserved, functions)
    if isinstance(fixed, Mapping) and (sizes := {name: fixed[name] for name in range_names(text) if name in fixed}):
        text = with_sizes(without_definitions(text, sizes), sizes)
        fixed = {name: value for name, value in fixed.items() if name not in sizes}
    table = with_row_numbers(table, text)
    # A bare sequence of values is the first response.
    source = dict.fromkeys(response_names(text)[:1], table.names[0]) if table.unnamed else {}
    binding = bind_to_table(text, table, list(source) or table.names, reserved, checked_functions(functions))
    binding, weights = counts_as_response(binding, table, weights)
    dataset = load(binding, table, weights, source, apart)
    if functions is not None:
        functions = on_table(functions, whole_table(dataset, part_of))
    if (
        fixed is None
        and functions is None
        and not (binding.indexed or binding.optional or binding.averages or binding.matrices or dataset.levels)
    ):
        built = _cached_model(binding)
    else:
        built = Model.from_binding(binding, dataset.levels, fixed, functions, complete_rows(dataset))
    if binding.series is not None:
        dataset = arranged(built, dataset)
    check_rowwise(built.observations)
    check_rows(built, dataset)
    check_group_slopes(built, dataset.rows)
    if binding.counts is not None:
        built = built.with_notes(*notes_on_bins(built.observations, dataset, set(reserved) - {binding.counts}))
    return built, dataset


@lru_cache(maxsize=128)
def _cached_model(binding: Binding) -> Model:
    """A model that its text and the headers settle. A loop over data sets then reads it once."""
    return Model.from_binding(binding, {})
