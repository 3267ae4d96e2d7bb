"""A dataset whose groups are runs of its rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.language.model import Model
from thetahat.numerics.arrays import Index, Mask
from thetahat.tables.data import Data, codes_of


class Groups:
    """The groups that have a usable row, numbered in order. `sizes` gives each label's run of the table."""

    def __init__(self, pooled: Data, sizes: Mapping[str, int]) -> None:
        self.pooled = pooled
        edges = np.cumsum([0, *sizes.values()])
        # The rows of a series are sorted within their group, which still leaves each group's below the next one's.
        bounds = edges if pooled.kept is None else np.searchsorted(pooled.kept, edges)
        present = np.flatnonzero(np.diff(bounds))
        self.labels: list[str] = np.array(list(sizes), dtype=object)[present].tolist()
        self.numbers = {label: group for group, label in enumerate(self.labels)}
        #: Where each starts in the table and among the usable rows, and its lengths there.
        self._origins, self._lengths = edges[present], np.diff(edges)[present]
        self._firsts, self.sizes = bounds[present], np.diff(bounds)[present]
        #: Their numbers of rows with an empty cell, if they are no series, and of observations.
        self.dropped = self._lengths - self.sizes
        self.counts = np.add.reduceat(pooled.rows.frequencies, self._firsts).round().astype(int)

    def dataset(self, group: int) -> Data:
        """One group, in the memory of the whole."""
        pooled = self.pooled
        origin, length = self._origins[group], self._lengths[group]
        span = slice(int(self._firsts[group]), int(self._firsts[group] + self.sizes[group]))
        table = pooled.table.take(np.arange(origin, origin + length))

        def part(whole: Data, span: slice) -> Data:
            size = span.stop - span.start
            columns = {name: values[span] for name, values in whole.rows.columns.items()}
            rows = Rows(size, columns, None if whole.rows.weights is None else whole.rows.weights[span])
            kept = None if whole.kept is None or (size == length and not pooled.steps) else whole.kept[span] - origin
            return replace(whole, table=table, rows=rows, kept=kept, dropped=int(length - size))

        if pooled.steps is None or pooled.steps.kept is None:
            return part(pooled, span)
        steps = part(pooled.steps, slice(*np.searchsorted(pooled.steps.kept, [origin, origin + length]).tolist()))
        return replace(part(pooled, span), dropped=steps.dropped, steps=steps)

    def stack(self, groups: Index) -> Rows:
        """Groups side by side. A short one repeats its last row with weight 0."""
        rows, sizes = self.pooled.rows, self.sizes[groups, None]
        steps = np.arange(sizes.max())
        at = self._firsts[groups, None] + np.minimum(steps, sizes - 1)
        weights = (steps < sizes) * rows.frequencies[at]
        columns = {name: values[at] for name, values in rows.columns.items()}
        return Rows(len(steps), columns, None if (weights == 1).all() else weights)

    def have_all_levels(self, model: Model) -> Mask:
        """The groups in which every level of every indexed parameter occurs."""
        columns, levels, count = self.pooled.rows.columns, self.pooled.levels, len(self.labels)
        complete = np.ones(count, dtype=bool)
        indices = {header for headers in model.index_columns.values() for header in headers}
        for header in indices.union(model.factor_columns) & levels.keys():
            if codes_of(header) in columns:
                pairs = np.unique(columns[codes_of(header)].astype(int) * count + np.arange(count).repeat(self.sizes))
                complete &= np.bincount(pairs % count, minlength=count) == len(levels[header])
        return complete
