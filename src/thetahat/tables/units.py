"""The independent units of a data set. Resampling, folds and subsamples all go through them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.numerics.arrays import Array, Index
from thetahat.tables.data import refuse_sample
from thetahat.tables.stack import is_presence

#: The column that says how many independent copies of its block a row is part of.
COPIES = "#copies"


class UnitKind(Enum):
    """What is independent."""

    #: Each row.
    ROWS = auto()
    #: Clusters that the user named. The likelihood is still a product over their rows.
    CLUSTERS = auto()
    #: Rows that have one joint likelihood: a group that shares latents, a series, or the whole table.
    BLOCKS = auto()


@dataclass(frozen=True, eq=False)
class Units:
    """Rows, and which of them are independent. By default each row is a unit, which occurs as often as its weight."""

    rows: Rows
    kind: UnitKind = UnitKind.ROWS
    #: For clusters and blocks: each row's unit, numbered from 0, and how often each unit occurs.
    grouping: tuple[Index, Array] | None = None
    #: False if the model reads across rows, as a convolution does. A row can then lose its weight, but not its place.
    removable: bool = True
    #: The columns of codes in which a subsample keeps every level.
    strata: tuple[str, ...] = ()
    #: False if the rows are only a weighted sample of a table that is held elsewhere.
    has_all_rows: bool = True
    #: If the rows are the events of Poisson processes: the name of a column -> one's number of events, by data set.
    events: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def of_row(self) -> Index:
        """Each row's unit."""
        return np.arange(self.rows.size) if self.grouping is None else self.grouping[0]

    @cached_property
    def counts(self) -> Array:
        """How often each unit occurs."""
        return np.array(self.rows.frequencies) if self.grouping is None else self.grouping[1]

    @property
    def n(self) -> int:
        """The number of independent units, repeats included."""
        return round(float(self.counts.sum()))

    def clustered(self, cluster: Index | None) -> Units:
        """Coarser units, given each row's cluster. With None, these units."""
        if cluster is None:
            return self
        if self.events:
            raise FitError("extended takes its events to be independent, not clustered. Bin each cluster's.")
        if not self.lie_within(cluster):
            raise FitError(
                "Rows that share a latent must be in the same cluster, and so must those of one series. "
                "Choose a coarser cluster, or none."
            )
        kind = UnitKind.BLOCKS if self.kind is UnitKind.BLOCKS else UnitKind.CLUSTERS
        return replace(self, kind=kind, grouping=(cluster, np.ones(cluster.max() + 1)))

    def lie_within(self, groups: Index) -> bool:
        """Whether all the rows of each unit are in one of the groups."""
        if self.grouping is None:
            return True
        return bool(np.unique([self.of_row, groups], axis=1).shape[1] == self.of_row.max() + 1)

    def totals(self, values: Array, groups: Index) -> Array:
        """Sums over groups of whole units, given `values` (units, ...) for one occurrence of each unit."""
        first_rows = np.unique(self.of_row, return_index=True)[1]
        totals = np.zeros((groups.max() + 1, *values.shape[1:]))
        np.add.at(totals, groups[first_rows], (values.T * self.counts).T)
        return totals

    def resample(self, count: int, rng: np.random.Generator) -> Rows:
        """`count` bootstrap data sets, each of as many units, drawn with replacement.

        The number of events is random, so each of them occurs a Poisson number of times.
        """
        if not self.has_all_rows:
            refuse_sample("The bootstrap")
        if self.events:
            return self.reweighted(rng.poisson(self.counts, (count, self.rows.size)).astype(float))
        drawn = rng.multinomial(self.n, self.counts / self.counts.sum(), count)
        copies = np.ascontiguousarray(drawn[:, self.of_row], dtype=float)
        rows = self.rows
        if self.kind is UnitKind.BLOCKS:
            # Weights would make one larger block, where two independent copies are meant.
            return Rows(rows.size, {**rows.columns, COPIES: copies / self.counts[self.of_row]}, rows.weights)
        if self.grouping is None or rows.weights is None:
            return self.reweighted(copies)
        return self.reweighted(copies * rows.weights / self.counts[self.of_row])

    def reweighted(self, weights: Array) -> Rows:
        """Data sets in which the rows occur `weights` (data sets, rows) times: folds, or all but some outliers."""
        return Rows(self.rows.size, self.rows.columns, weights)

    def subsample(self, size: int, rng: np.random.Generator) -> Rows:
        """About `size` random rows, with each column's extremes and each level of the strata.

        They are all the rows if that would save little, or if rows cannot be taken apart.
        """
        rows = self.rows
        if rows.size <= 2 * size or not self.removable or self.kind is UnitKind.BLOCKS:
            return rows
        chosen = np.zeros(rows.size, dtype=bool)
        one_of_each_stretch = (np.arange(size) * rows.size + rng.integers(rows.size, size=size)) // size
        chosen[one_of_each_stretch] = True
        for values in rows.columns.values():
            chosen[[values.argmin(), values.argmax()]] = True
        for name in self.strata:
            chosen[np.unique(rows.columns[name], return_index=True)[1]] = True
        for name in filter(is_presence, rows.columns):  # a small table beside a large one must still settle its share
            chosen[rng.permutation(np.flatnonzero(rows.columns[name]))[: size // 4]] = True
        taken = rows.take(np.flatnonzero(chosen))
        totals = {name: np.full(taken.size, numbers[0]) for name, numbers in self.events.items()}
        return Rows(taken.size, {**taken.columns, **totals}, taken.weights) if totals else taken
