"""The usable rows of a Dask frame: their levels, their checks, and passes that sum over them or pick some."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.engine.threads import threads
from thetahat.errors import DataError
from thetahat.language.binding import Binding
from thetahat.language.loading import empty_cells, in_order, load, no_rows_left, share_levels
from thetahat.language.model import Model
from thetahat.language.new_rows import positions
from thetahat.language.validation import check_rows
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables.data import PLACE, Data, Levels, codes_of
from thetahat.tables.partitions import Partition, Partitions

Summary = TypeVar("Summary")

#: A uniform random number for each row of a sample. The rows with the lowest are the random ones.
RANDOM_KEY = "#random"


@dataclass(frozen=True)
class RowCounts:
    """What some partitions hold. `levels` gives each label's total weight, and `seen` counts it even at weight 0."""

    size: int
    n: float
    dropped: int
    incomplete_columns: frozenset[str]
    levels: dict[str, Array]
    seen: dict[str, Array]

    def __add__(self, other: RowCounts) -> RowCounts:
        levels = {header: counts + other.levels[header] for header, counts in self.levels.items()}
        seen = {header: counts + other.seen[header] for header, counts in self.seen.items()}
        incomplete = self.incomplete_columns | other.incomplete_columns
        return RowCounts(
            self.size + other.size, self.n + other.n, self.dropped + other.dropped, incomplete, levels, seen
        )


@dataclass(frozen=True)
class Loader:
    """Makes a partition into rows, coded by the whole table's levels."""

    binding: Binding
    weights: str | None
    source: Mapping[str, str]
    levels: Levels

    def _counts(self, part: Partition) -> tuple[Array, Mask, list[str]]:
        """Each row's weight, whether it has an empty cell, and the columns that have some."""
        numbers = {h: part.numbers(self.source.get(h, h)) for h in self.binding.numeric}
        labels = {h: part.labels(self.source.get(h, h)) for h in self.binding.labelled}
        counts = part.numbers(self.weights) if self.weights else None
        missing, incomplete = empty_cells(self.binding, part.size, numbers, labels, self.weights, counts)
        return np.where(missing, 0.0, 1.0 if counts is None else counts), missing, incomplete

    def count_rows(self, part: Partition) -> RowCounts:
        """Count a partition's rows, and refuse its bad cells."""
        self.dataset(part)
        counts, missing, incomplete = self._counts(part)
        levels, seen = {}, {}
        for header in self.binding.labelled:
            codes, labels = part.labels(self.source.get(header, header))
            levels[header] = np.bincount(codes[~missing], counts[~missing], len(labels)).astype(float)
            seen[header] = np.bincount(codes[~missing], minlength=len(labels)).astype(float)
        size, dropped = int(np.count_nonzero(counts)), int(np.count_nonzero(missing))
        return RowCounts(size, float(counts.sum()), dropped, frozenset(incomplete), levels, seen)

    def dataset(self, part: Partition) -> Data | None:
        """The usable rows, or None if there are none."""
        try:
            dataset = load(self.binding, part, self.weights, self.source)
        except DataError as error:
            if error.column is None and not self._counts(part)[0].any():
                return None
            raise
        columns = dict(dataset.rows.columns)
        for header, levels in self.levels.items():
            position = {level: float(i) for i, level in enumerate(levels)}
            codes = np.array([position[level] for level in dataset.levels[header]])
            columns[codes_of(header)] = codes[columns[codes_of(header)].astype(np.intp)]
        return replace(dataset, rows=Rows(dataset.rows.size, columns, dataset.rows.weights), levels=self.levels)


class PartitionedRows:
    """The usable rows of a Dask frame. They stay where they are, and are read afresh in each pass."""

    def __init__(self, partitions: Partitions, loader: Loader, seed: int, orders: Levels) -> None:
        binding = loader.binding
        self.partitions, self.seed = partitions, seed
        self.counts = partitions.summarise(loader.count_rows, RowCounts.__add__)
        if not self.counts.size:
            raise no_rows_left(sorted(self.counts.incomplete_columns), self.counts.dropped == sum(partitions.sizes))
        present = {}
        self._totals = {}
        for header in binding.labelled:
            labels = partitions.labels[loader.source.get(header, header)][1][1]
            counts = (self.counts.seen if header in binding.categories else self.counts.levels)[header]
            occurring = [label for label, count in zip(labels, counts, strict=True) if count]
            occurring = in_order(occurring, orders.get(header, ()))
            named = binding.categories.get(header, ())
            present[header] = list(
                dict.fromkeys([*named, *occurring] if header in binding.ordinals else [*occurring, *named])
            )
            self._totals[header] = dict(zip(labels, self.counts.levels[header].tolist(), strict=True))
        self.loader = replace(loader, levels=share_levels(present, binding.indexed.values()))

    def total(self, function: Callable[[Rows], Sequence[Array]]) -> Sequence[Array]:
        """One pass that adds up what a function gives on each partition."""
        return self.summarise(partial(_on_rows, function), _add)

    def choose(self, choice: Callable[[Rows], Index], model: Model | None = None) -> Rows:
        """One pass that keeps the rows which `choice` picks from each partition, and again from those that meet.

        The rows are checked against `model`, if there is one.
        """
        rows: Rows = self.summarise(partial(_chosen, choice, model, self.seed), partial(_chosen_again, choice))
        return rows

    def summarise(self, look: Callable[[Data], Summary], merge: Callable[[Summary, Summary], Summary]) -> Summary:
        """One pass over the partitions that have usable rows."""
        found: Summary = self.partitions.summarise(partial(_look, self.loader, look), partial(_merge, merge))
        return found

    def weighted(self, sample: Rows, drawn: Mask) -> Rows:
        """A sample whose `drawn` rows also stand for those left out, so that its total and each level's are right."""
        own = np.ones(sample.size) if sample.weights is None else sample.weights
        extra = own * drawn
        for header in sorted(self._totals.keys() & set(strata(self.loader.binding))):
            levels, codes = self.loader.levels[header], sample.columns[codes_of(header)].astype(np.intp)
            left = [self._totals[header].get(level, 0.0) for level in levels] - np.bincount(codes, own, len(levels))
            extra = extra * (left / np.maximum(np.bincount(codes, extra, len(levels)), 1e-300))[codes]
        extra *= (self.counts.n - own.sum()) / (extra.sum() or 1.0)
        return Rows(sample.size, sample.columns, own + extra)


def strata(binding: Binding) -> list[str]:
    """The columns whose every level has parameters of its own."""
    indices = (header for headers in binding.indexed.values() for header in headers)
    return [
        header
        for header in dict.fromkeys([*indices, *binding.categories, *binding.factor_columns])
        if header in binding.labelled
    ]


def _look(loader: Loader, look: Callable[[Data], Summary], part: Partition) -> Any:
    with threads(1):  # Dask keeps the cores busy
        return None if (dataset := loader.dataset(part)) is None else look(dataset)


def _merge(merge: Callable[[Summary, Summary], Summary], first: Summary | None, second: Summary | None) -> Any:
    return second if first is None else first if second is None else merge(first, second)


def _on_rows(function: Callable[[Rows], Summary], dataset: Data) -> Summary:
    return function(dataset.rows)


def _add(first: Sequence[Array], second: Sequence[Array]) -> Sequence[Array]:
    with np.errstate(all="ignore"):
        return [a + b for a, b in zip(first, second, strict=True)]


def _chosen(choice: Callable[[Rows], Index], model: Model | None, seed: int, dataset: Data) -> Rows:
    part, rows = dataset.table, dataset.rows
    assert isinstance(part, Partition)
    if model is not None:
        check_rows(model, dataset)
    places = part.start + positions(dataset)
    keys = np.random.default_rng([seed, part.number]).random(rows.size)
    rows = Rows(rows.size, {**rows.columns, PLACE: places.astype(float), RANDOM_KEY: keys}, rows.weights)
    return rows.take(np.unique(choice(rows)))


def _chosen_again(choice: Callable[[Rows], Index], first: Rows, second: Rows) -> Rows:
    rows = united(first, second)
    return rows.take(np.unique(choice(rows)))


def united(first: Rows, second: Rows) -> Rows:
    """The rows of two samples, each once, in the table's order."""
    columns = {name: np.concatenate([values, second.columns[name]]) for name, values in first.columns.items()}
    weights = None if first.weights is None else np.concatenate([first.weights, second.weights])
    return Rows(first.size + second.size, columns, weights).take(np.unique(columns[PLACE], return_index=True)[1])


def lowest(values: Array, count: int) -> Index:
    """Where the `count` lowest values are, in no order. NaN counts as highest."""
    return np.argpartition(values, count)[:count] if count < len(values) else np.arange(len(values))
