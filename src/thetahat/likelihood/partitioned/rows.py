"""A model on a partitioned table: its levels, the checks of its rows, and a sample that misses nothing rare."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from thetahat.engine.graph import Expr, column, column_names, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import opaque_functions
from thetahat.engine.rows import IN_MEMORY, Excerpt, Rows
from thetahat.engine.threads import threads
from thetahat.errors import DataError, ModelError, listing
from thetahat.language.binding import ROW, Binding, bind, response_names
from thetahat.language.factor import expressions_of
from thetahat.language.loading import empty_cells, load, no_rows_left, share_levels
from thetahat.language.model import Model
from thetahat.language.new_rows import positions
from thetahat.language.prepare import model_text
from thetahat.language.validation import check_rows
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables.data import Data, Levels, codes_of, find_column
from thetahat.tables.partitions import Partition, Partitions, outline

Summary = TypeVar("Summary")

#: The random rows of a sample: at least this many, this many for each parameter, and this many of each level.
SAMPLE, _PER_PARAMETER, _PER_LEVEL = 5_000, 50, 10
#: Columns that a sample adds: each row's position in the table, and its lot, of which the lowest are drawn.
PLACE, LOT = "#place", "#lot"


@dataclass(frozen=True)
class Tally:
    """What some partitions hold. `levels` gives each label's total weight, and `seen` counts it even at weight 0."""

    size: int
    n: float
    dropped: int
    holes: frozenset[str]
    levels: dict[str, Array]
    seen: dict[str, Array]

    def __add__(self, other: Tally) -> Tally:
        levels = {header: counts + other.levels[header] for header, counts in self.levels.items()}
        seen = {header: counts + other.seen[header] for header, counts in self.seen.items()}
        dropped, holes = self.dropped + other.dropped, self.holes | other.holes
        return Tally(self.size + other.size, self.n + other.n, dropped, holes, levels, seen)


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
        missing, holes = empty_cells(self.binding, part.size, numbers, labels, self.weights, counts)
        return np.where(missing, 0.0, 1.0 if counts is None else counts), missing, holes

    def tally(self, part: Partition) -> Tally:
        """Count a partition's rows, and refuse its bad cells."""
        self.dataset(part)
        counts, missing, holes = self._counts(part)
        levels, seen = {}, {}
        for header in self.binding.labelled:
            codes, labels = part.labels(self.source.get(header, header))
            levels[header] = np.bincount(codes[~missing], counts[~missing], len(labels)).astype(float)
            seen[header] = np.bincount(codes[~missing], minlength=len(labels)).astype(float)
        size, dropped = int(np.count_nonzero(counts)), int(np.count_nonzero(missing))
        return Tally(size, float(counts.sum()), dropped, frozenset(holes), levels, seen)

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

    def __init__(self, partitions: Partitions, loader: Loader, seed: int) -> None:
        binding = loader.binding
        self.partitions, self.seed = partitions, seed
        self.tally = tally = partitions.summarise(loader.tally, Tally.__add__)
        if not tally.size:
            raise no_rows_left(sorted(tally.holes), tally.dropped == sum(partitions.sizes))
        present, self._totals = {}, {}
        for header in binding.labelled:
            labels = partitions.labels[loader.source.get(header, header)][1][1]
            counts = (tally.seen if header in binding.categories else tally.levels)[header]
            occurring = [label for label, count in zip(labels, counts, strict=True) if count]
            present[header] = list(dict.fromkeys([*occurring, *binding.categories.get(header, ())]))
            self._totals[header] = dict(zip(labels, tally.levels[header].tolist(), strict=True))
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

    def weighted(self, sample: Rows, drawn: Mask) -> Excerpt:
        """A sample whose `drawn` rows also stand for those left out, so that its total and each level's are right."""
        own = np.ones(sample.size) if sample.weights is None else sample.weights
        extra = own * drawn
        for header in sorted(self._totals.keys() & set(strata(self.loader.binding))):
            levels, codes = self.loader.levels[header], sample.columns[codes_of(header)].astype(np.intp)
            left = [self._totals[header].get(level, 0.0) for level in levels] - np.bincount(codes, own, len(levels))
            extra = extra * (left / np.maximum(np.bincount(codes, extra, len(levels)), 1e-300))[codes]
        extra *= (self.tally.n - own.sum()) / (extra.sum() or 1.0)
        return Excerpt(sample.size, sample.columns, own + extra)


def strata(binding: Binding) -> list[str]:
    """The columns whose every level has parameters of its own."""
    indices = (header for headers in binding.indexed.values() for header in headers)
    return [header for header in dict.fromkeys([*indices, *binding.categories]) if header in binding.labelled]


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
    lots = np.random.default_rng([seed, part.number]).random(rows.size)
    rows = Rows(rows.size, {**rows.columns, PLACE: places.astype(float), LOT: lots}, rows.weights)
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


def _lowest_by_level(values: Array, codes: Array, count: int) -> Index:
    order = np.lexsort((values, codes))
    ordered = codes[order]
    return order[np.arange(len(order)) - np.searchsorted(ordered, ordered) < count]


@dataclass(frozen=True)
class Sampling:
    """Picks random rows, some of each level, and those at which the data or any term made of them is extreme."""

    size: int
    strata: tuple[str, ...]
    terms: tuple[Expr, ...]
    #: Terms whose extremes are wanted within each level too.
    within: tuple[Expr, ...]

    @staticmethod
    def of(model: Model) -> Sampling:
        """The sampling that suits a model."""
        laws, binding = model.observations, model.binding
        responses = [part for law in laws for part in (*law.parts, law.seen)]
        roots = [*responses, *(end for law in laws if law.kind != "exact" for end in law.ends)]
        roots += [*(expr for law in laws for expr in law.expressions), *(bound.slack for bound in model.conditions)]
        in_priors = column_names(expr for law in model.priors.values() for expr in law.expressions[1:])
        within = [*responses, *(column(name) for name in in_priors if name.strip("[]") in binding.columns.values())]
        size = max(SAMPLE, _PER_PARAMETER * sum(len(unknown.low) for unknown in model.parameters.values()))
        return Sampling(
            size,
            tuple(map(codes_of, strata(binding))),
            _of_data([*walk(roots), *within], binding),
            _of_data(within, binding),
        )

    def drawn(self, rows: Rows) -> Index:
        """The rows that are picked at random."""
        lots = rows.columns[LOT]
        levels = (_lowest_by_level(lots, rows.columns[name], _PER_LEVEL) for name in self.strata)
        return np.concatenate([lowest(lots, self.size), *levels])

    def __call__(self, rows: Rows) -> Index:
        chosen = [self.drawn(rows)]
        for term in self.terms:
            values = data_values(term, Rows(rows.size, rows.columns))  # so that no term is kept
            chosen += [lowest(values, 1), lowest(-values, 1), np.flatnonzero(np.isnan(values))[:1]]
            if term in self.within:
                chosen += [_lowest_by_level(s * values, rows.columns[name], 1) for name in self.strata for s in (1, -1)]
        return np.concatenate(chosen)


def _of_data(nodes: Iterable[Expr], binding: Binding) -> tuple[Expr, ...]:
    absent = set(map(codes_of, binding.groups))
    found = (
        node for node in nodes if node.by_row and not node.has_parameters and absent.isdisjoint(column_names([node]))
    )
    return tuple(dict.fromkeys(found))


def prepare_partitions(
    model: object,
    collection: Any,
    seed: int,
    *,
    fixed: Mapping[str, float] | None,
    weights: str | None,
    functions: Mapping[str, Callable[..., object]] | None,
) -> tuple[Model, PartitionedRows, Sampling, Rows]:
    """As `prepare`, in three passes: the model, its rows, and a sample of them with the rule that picked it."""
    frame, table = outline(collection)
    weights = None if weights is None else find_column(table, weights, "weights")
    reserved = [weights] if weights else []
    text = model_text(model, table, reserved)
    source = dict.fromkeys(response_names(text)[:1], table.names[0]) if table.unnamed else {}
    binding = bind(text, list(source) or table.names, reserved)
    if ROW not in table.names and any(ROW in headers for headers in binding.indexed.values()):
        raise ModelError(f"A Dask frame cannot be fitted with a parameter or a latent for each row. {IN_MEMORY}")
    numeric, labelled = ([source.get(h, h) for h in headers] for headers in (binding.numeric, binding.labelled))
    partitions = Partitions(frame, [*numeric, *labelled, *reserved], labelled)
    whole = PartitionedRows(partitions, Loader(binding, weights, source, {}), seed)
    built = Model(binding, whole.loader.levels, fixed, functions)
    _check_additive(built)
    sampling = Sampling.of(built)
    sample = whole.choose(sampling, built)
    if binding.simplexes:  # their remainders are the commonest categories
        rows = whole.weighted(sample, np.isin(np.arange(sample.size), sampling.drawn(sample)))
        built = Model(binding, whole.loader.levels, fixed, functions, rows)
    return built, whole, sampling, sample


def _check_additive(model: Model) -> None:
    if model.latents:
        raise ModelError(
            f"A Dask frame cannot be fitted with latents ({listing(model.latents)}), as a group may span partitions. "
            f"Drop their families, so that each level has its own parameter. {IN_MEMORY}"
        )
    exprs = expressions_of(model.observations)
    if names := [function.name for function in opaque_functions(exprs) if not function.rowwise]:
        raise ModelError(
            f"The function {names[0]} is not made of NumPy's ufuncs, so it may need all the rows at once, which a Dask "
            f"frame does not give. Write it with ufuncs or in the model text. {IN_MEMORY}"
        )
