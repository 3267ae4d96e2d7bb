"""A model of several tables, whose rows are stacked. Each `~` statement describes the tables that have its response.

A factor is `present` on those rows alone. On the others its response is empty, and its covariates repeat values from
its own rows, so that whatever looks at a whole column sees a likely value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import mul

import numpy as np

from thetahat.engine.graph import ONE, Expr, column
from thetahat.engine.opaque import opaque_functions
from thetahat.errors import DataError, ModelError, listing
from thetahat.language.binding import Binding
from thetahat.language.factor import Factor, expressions_of
from thetahat.language.multi_normal import KNOWN_MATRIX
from thetahat.language.syntax import Node
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables import Table
from thetahat.tables.columns import Labels
from thetahat.tables.stack import presence_of, rows_with

_Cells = tuple[dict[str, Array], dict[str, Labels]]


def _headers(binding: Binding, side: Node) -> list[str]:
    return sorted({binding.columns[name] for name in binding.names_under(side) if name in binding.columns})


def presence(binding: Binding, statement: Node) -> Expr:
    """1 on the rows that a statement describes, else 0."""
    if not binding.partial or binding.is_prior(statement):
        return ONE
    headers = [header for header in _headers(binding, statement.children[0]) if header in binding.partial]
    return reduce(mul, (column(presence_of(header)) for header in headers), ONE)


def check_rowwise(observations: Sequence[Factor]) -> None:
    """Refuse a function that may read across rows, since it would read those of the other tables."""
    partial = expressions_of(factor for factor in observations if factor.is_partial)
    if names := [function.name for function in opaque_functions(partial) if not function.rowwise]:
        raise ModelError(
            f"The function {names[0]} is not made of NumPy's ufuncs, so it may read across rows, and would mix the "
            "tables. Write it with ufuncs or in the model text, or put the experiments in one table."
        )


class NeededCells:
    """Which rows of a stack of tables need each column."""

    def __init__(self, binding: Binding, table: Table) -> None:
        if binding.series is not None and binding.partial:
            raise ModelError("order puts all the rows in one order, so each table needs all the responses.")
        self._table = table
        self._needed: dict[str, Mask] = {}
        self._responses: set[str] = set()
        described = np.zeros(table.size, dtype=bool)
        for statement in binding.factor_statements:
            left, right = statement.children
            responses = [] if binding.is_prior(statement) else _headers(binding, left)
            if responses:
                rows = self._add(left, responses, _headers(binding, right))
                described |= rows
                named = {node.text for node in right.children if node.kind == KNOWN_MATRIX}
                for name in binding.matrices.keys() & named:
                    if not binding.matrices[name].diagonal()[rows].all():
                        raise DataError(f"The matrix {name} has the size of another table than that with {left}.")
        if not described.all():
            raise DataError(
                f"Table {table.number_of_table(int(np.argmin(described)))} has none of the model's responses "
                f"({listing(sorted(self._responses))}), so no line reads it. Check its columns' names, or leave it out."
            )

    def _add(self, left: Node, responses: list[str], covariates: list[str]) -> Mask:
        """Record what a statement needs, and give its rows."""
        rows: Mask = np.all([rows_with(self._table, header) for header in responses], axis=0)
        if not rows.any():
            raise DataError(f"The line for {left} has no rows: none is from a table with {' and '.join(responses)}.")
        for header in [*responses, *covariates]:
            lacking = rows & ~rows_with(self._table, header)
            if lacking.any():
                raise DataError(
                    f"The line for {left} reads table {self._table.number_of_table(int(np.argmax(lacking)))}, which "
                    f"has that response, but no column {header}. Add the column there. If {header} is meant as a "
                    "parameter, rename it: another table has a column of that name.",
                    header,
                )
            self._needed[header] = self._needed.get(header, False) | rows
        self._responses.update(responses)
        return rows

    def _needs(self, header: str) -> Mask:
        """A column that only a latent's law or a definition uses is needed wherever it is."""
        return self._needed[header] if header in self._needed else rows_with(self._table, header)

    def without_gaps(self, numbers: Mapping[str, Array], labels: Mapping[str, Labels]) -> _Cells:
        """The columns, with only the needed cells left empty."""
        return (
            {header: np.where(self._needs(header), values, 0.0) for header, values in numbers.items()},
            {header: (np.where(self._needs(header), codes, 0), levels) for header, (codes, levels) in labels.items()},
        )

    def filled(self, numbers: Mapping[str, Array], labels: Mapping[str, Labels], usable: Mask) -> _Cells:
        """The columns, with values from the `usable` rows in the covariates' cells that no statement needs."""
        filled_numbers = {}
        for header, values in numbers.items():
            filled_numbers[header] = values[self._donors(header, usable)]
            if header in self._responses:
                filled_numbers[header][~self._needs(header)] = np.nan
        filled_labels = {h: (codes[self._donors(h, usable)], levels) for h, (codes, levels) in labels.items()}
        return filled_numbers, filled_labels

    def _donors(self, header: str, usable: Mask) -> Index:
        """The row from which each row takes its value."""
        needed = self._needs(header)
        own = np.flatnonzero(needed & usable)
        if not len(own):
            raise DataError(f"No rows are left of the table with {header}: each has an empty cell.", header)
        return np.where(needed, np.arange(len(needed)), np.resize(own, len(needed)))
