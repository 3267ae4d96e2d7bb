"""A total of sums over rows and its gradient, as passes that each add terms to places in one array.

A part of a summand that is the same on all rows of a level, such as a non-centred effect, is computed once for each
level. The rows then read it, and add up the total's derivative by it, which a last pass over the levels takes on to the
parameters. That is reverse-mode differentiation in stages.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import COLUMN, GATHER, ZERO, Expr, column, gather, parameter, substitute, unknowns, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.ops import times
from thetahat.engine.rows import Rows
from thetahat.numerics.arrays import Index

TOTAL = parameter("#total")
#: An index gets passes of its own if its levels have at least this many rows on average.
_ROWS_PER_LEVEL = 2


class Pass(NamedTuple):
    """On each row, each term times the row's weight is added to the place that its leaf names."""

    terms: dict[Expr, Expr]
    rows: Rows


class GradientPasses:
    """The array begins with `width` parameters, and the rest begins as zeros. It ends with the gradient by the first
    `size` parameters. The rows are those of one data set."""

    def __init__(self, sums: Sequence[tuple[Expr, Rows]], layout: Mapping[str, int], size: int, width: int) -> None:
        self.layout, self.length = dict(layout), width
        self.passes: list[Pass] = []
        parameters = [name for name, at in layout.items() if at < size]
        self._variables = set(parameters)
        self._reserve(TOTAL.name, 1)
        for expr, rows in sums:
            if rows.size:
                self._add_sum(expr, rows)
        self.layout |= {_adjoint_name(name): self.length + layout[name] for name in parameters}
        self.length += size

    def _reserve(self, name: str, count: int) -> None:
        self.layout[name] = self.length
        self.length += count

    def _add_sum(self, expr: Expr, rows: Rows) -> None:
        backward = []
        for first_rows, level in _groupings(expr, rows):
            parts = _parts_by_level(expr, rows, first_rows[level])
            if not parts:
                continue
            index = column(f"#level {len(self.layout)}")
            stored = {part: gather(f"#part {len(self.layout)}.{k}", index) for k, part in enumerate(parts)}
            for leaf in stored.values():
                self._reserve(leaf.name, len(first_rows))
                self._reserve(_adjoint_name(leaf.name), len(first_rows))
                self._variables.add(leaf.name)
            rows = Rows(rows.size, {**rows.columns, index.name: level.astype(float)}, rows.weights)
            levels = Rows(len(first_rows), rows.take(first_rows).columns)
            self.passes.append(Pass({leaf: part for part, leaf in stored.items()}, levels))
            pulled = sum((times(_adjoint(leaf), part) for part, leaf in stored.items()), ZERO)
            backward.append(Pass(self._derivatives(pulled), levels))
            expr = substitute([expr], stored)[0]
        self.passes += [Pass({TOTAL: expr} | self._derivatives(expr), rows), *reversed(backward)]

    def _derivatives(self, expr: Expr) -> dict[Expr, Expr]:
        leaves = [leaf for leaf in unknowns([expr]) if leaf.name in self._variables]
        return dict(zip(map(_adjoint, leaves), gradient(expr, leaves), strict=True))


def _adjoint_name(name: str) -> str:
    return f"#adjoint {name}"


def _adjoint(leaf: Expr) -> Expr:
    """The total's derivative by a leaf."""
    return gather(_adjoint_name(leaf.name), *leaf.args) if leaf.args else parameter(_adjoint_name(leaf.name))


def _groupings(expr: Expr, rows: Rows) -> list[tuple[Index, Index]]:
    """For each index with few levels, the finest first: the first row of each level, and the level of each row."""
    if not all(node.op.rowwise for node in walk([expr])):
        return []
    indices = dict.fromkeys(
        leaf.args[0] for leaf in unknowns([expr]) if leaf.by_row and not leaf.args[0].has_parameters
    )
    found = [np.unique(data_values(index, rows), return_index=True, return_inverse=True)[1:] for index in indices]
    return sorted((each for each in found if len(each[0]) * _ROWS_PER_LEVEL <= rows.size), key=lambda x: -len(x[0]))


def _parts_by_level(expr: Expr, rows: Rows, first_of_level: Index) -> list[Expr]:
    """The largest parts that compute something from parameters, and differ between levels but not within them."""
    varying: set[Expr] = set()
    for node in walk([expr]):
        if node.op is COLUMN:
            values = rows.columns[node.name]
            if not np.array_equal(values, values[..., first_of_level]):
                varying.add(node)
        elif not varying.isdisjoint(node.args):
            varying.add(node)
    by_level = {node for node in walk([expr]) if node not in varying}
    largest = (node for node in walk([expr], stop=by_level) if node in by_level)
    return [node for node in largest if node.by_row and node.has_parameters and node.op is not GATHER]
