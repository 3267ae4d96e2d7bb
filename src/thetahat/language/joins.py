"""Columns of labels that index one name together, as in m[wool, tension] or (1 | block:variety)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import ZERO, Expr, column
from thetahat.engine.lookup import lookup
from thetahat.errors import DataError, ModelError
from thetahat.numerics.arrays import Array
from thetahat.tables.columns import Labels
from thetahat.tables.data import Levels, codes_of


class Join(NamedTuple):
    """The `headers`, and what stands between their labels."""

    headers: tuple[str, ...]
    separator: str

    @property
    def header(self) -> str:
        """The name of the joined column."""
        return self.separator.join(self.headers)

    def labels(self, columns: Mapping[str, Array], levels: Levels) -> Labels:
        """Each row's code (-1 if a part is empty), and the combinations that occur, in the order of the parts."""
        parts = np.column_stack([columns[codes_of(header)] for header in self.headers])
        complete = ~np.isnan(parts).any(axis=1)
        cells, own = np.unique(parts[complete].astype(np.intp), axis=0, return_inverse=True)
        codes = np.full(len(parts), -1, dtype=np.intp)
        codes[complete] = own.ravel()
        names = tuple(self.label(cell, levels) for cell in cells.tolist())
        if len(set(names)) < len(names):
            raise DataError(f"Two combinations of {self.header} read alike. Take {self.separator!r} out of the labels.")
        return codes, names

    def label(self, cell: Sequence[int], levels: Levels) -> str:
        """The label of one combination of codes."""
        return self.separator.join(levels[header][code] for header, code in zip(self.headers, cell, strict=True))

    def codes(self, held: Mapping[Expr, Expr], levels: Levels) -> Expr:
        """The joined column's codes, when some of the parts' columns of codes are `held` at constants."""
        parts = [column(codes_of(header)) for header in self.headers]
        if held.keys().isdisjoint(parts):
            return column(codes_of(self.header))
        index = ZERO
        choices: list[Sequence[int]] = []
        for header, part in zip(self.headers, parts, strict=True):
            if part in held:
                choices.append([int(held[part].number)])
            else:
                choices.append(range(len(levels[header])))
                index = index * len(levels[header]) + part
        position = {level: at for at, level in enumerate(levels[self.header])}
        table = []
        for cell in product(*choices):
            label = self.label(cell, levels)
            if label not in position:
                raise ModelError(f"No row has {label} for {self.header}, so the model has no value there.")
            table.append(position[label])
        return lookup(table, index)


def recoded(labels: Labels, levels: Iterable[str]) -> Array:
    """Each row's position in `levels`, NaN where it is empty or its label is not among them."""
    codes, names = labels
    position = {level: float(at) for at, level in enumerate(levels)}
    return np.asarray(np.array([*(position.get(name, np.nan) for name in names), np.nan])[codes])
