"""The data that a program runs over."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.numerics.arrays import Array, Index, Mask


@dataclass(frozen=True, eq=False)
class Rows:
    """One or many data sets of `size` rows each.

    A column, and the weights, have shape (size,) when all sets share them and (sets, size) otherwise. Each problem of
    a batch names the set that it runs on. A row of weight 0 adds nothing to a sum, whatever it holds, so resamples,
    folds and groups of unequal size are all just weights.
    """

    size: int
    columns: Mapping[str, Array] = field(default_factory=dict)
    weights: Array | None = None
    #: Values of expressions without parameters, which evaluators compute once.
    cache: dict[Expr, Array] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> str | tuple[type[Rows], tuple[object, ...]]:
        return "NO_ROWS" if self is NO_ROWS else (type(self), (self.size, self.columns, self.weights))

    @cached_property
    def n_datasets(self) -> int:
        """How many data sets there are."""
        arrays = [*self.columns.values(), self.weights]
        return next((len(array) for array in arrays if array is not None and array.ndim == 2), 1)

    @property
    def frequencies(self) -> Array:
        """The weights of the first set, which is usually the only one: shape (size,), read-only."""
        weights = np.ones(1) if self.weights is None else self.weights
        return np.broadcast_to(weights[0] if weights.ndim == 2 else weights, self.size)

    def counts(self, dataset_index: Index) -> Array:
        """The weights of the given sets, shape (len(sets), size), as a read-only view where they are shared."""
        weights = np.ones(1) if self.weights is None else self.weights
        return (
            weights[dataset_index] if weights.ndim == 2 else np.broadcast_to(weights, (len(dataset_index), self.size))
        )

    def take(self, rows: Index | Mask) -> Rows:
        """Some of the rows of every set."""
        columns = {name: np.ascontiguousarray(values[..., rows]) for name, values in self.columns.items()}
        weights = None if self.weights is None else np.ascontiguousarray(self.weights[..., rows])
        return Rows(int(np.count_nonzero(rows)) if rows.dtype == bool else len(rows), columns, weights)

    def for_problems(self, dataset_index: Index) -> Rows:
        """The set that each problem names, in turn. What all sets share stays shared."""
        columns = {name: x[dataset_index] if x.ndim == 2 else x for name, x in self.columns.items()}
        shared = self.weights is None or self.weights.ndim == 1
        return Rows(self.size, columns, self.weights if shared else self.counts(dataset_index))

    def single(self, which: int) -> Rows:
        """One set on its own."""
        columns = {name: values[which] if values.ndim == 2 else values for name, values in self.columns.items()}
        shared = self.weights is None or self.weights.ndim == 1
        return Rows(self.size, columns, self.weights if shared else self.counts(np.array([which]))[0])


def datasets_of(theta: Array, dataset_index: Index | None) -> Index:
    """The data set of each problem, which is the first unless the caller names them."""
    return np.zeros(len(theta), dtype=np.intp) if dataset_index is None else dataset_index


#: For expressions that use no column.
NO_ROWS = Rows(1)
