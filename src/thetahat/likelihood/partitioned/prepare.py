"""A model on a Dask frame, with a sample of its rows that misses nothing rare."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.engine.graph import Expr, column, column_names, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import opaque_functions
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing
from thetahat.language.binder import response_names
from thetahat.language.binding import ROW
from thetahat.language.factor import expressions_of
from thetahat.language.functions import Functions, checked_functions
from thetahat.language.model import Model
from thetahat.language.predictors import bind_to_table
from thetahat.language.prepare import model_text
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import check_dense, make_likelihood
from thetahat.likelihood.events import processes
from thetahat.likelihood.partitioned.likelihood import PartitionedSum
from thetahat.likelihood.partitioned.rows import RANDOM_KEY, Loader, PartitionedRows, lowest, strata
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables import Table
from thetahat.tables.data import IN_MEMORY, Data, FrameSize, codes_of, find_column, header_of
from thetahat.tables.dates import conversion_of
from thetahat.tables.partitions import Partitions, outline

#: The random rows of a sample: at least this many, this many for each parameter, and this many of each level.
SAMPLE = 5_000
_PER_PARAMETER = 50
_PER_LEVEL = 10


def prepare_partitions(
    model: object,
    collection: Any,
    *,
    fixed: Mapping[str, float] | None,
    weights: str | None,
    functions: Functions | None,
    priors: bool,
    jeffreys: bool,
    seed: int,
) -> tuple[LogLikelihood, Data]:
    """The likelihood and the data of a Dask collection, in three passes."""
    if jeffreys:
        raise ModelError(f"Jeffreys' prior is not offered on a Dask frame. Write priors in the text. {IN_MEMORY}")
    whole = _bound_rows(model, collection, weights, checked_functions(functions), seed)
    binding, levels = whole.loader.binding, whole.loader.levels
    built = Model.from_binding(binding, levels, fixed, functions)
    _check_additive(built)
    if processes(built.observations):
        raise ModelError(f"extended is not offered on a Dask frame. Count the events in fine bins. {IN_MEMORY}")

    rule = SampleRule.of(built, strata(binding))
    sample = whole.choose(rule, built)
    is_random = rule.is_random(sample)
    weighted = whole.weighted(sample, is_random)
    if any(parameter.remainder is not None for parameter in built.parameters.values()):
        # The remainder of a probability vector is its commonest category, which only the rows can tell.
        built = Model.from_binding(binding, levels, fixed, functions, weighted)

    likelihood: LogLikelihood
    if sample.size == whole.counts.size:  # a table so small that its sample is all of it
        likelihood = make_likelihood(built, sample, priors=priors)
    else:
        check_dense(built)
        note = f"The fit is to all rows. Misfit and ties are looked for in a random {is_random.sum():,} of them."
        transformed = TransformedModel.of(built.with_notes(note), weighted, priors=priors, joint=False)
        likelihood = PartitionedSum(transformed, weighted, sample.take(is_random), whole, sample)
    size = FrameSize(whole.counts.size, round(whole.counts.n))
    dataset = Data(Table((), 0, (), kind="pandas"), sample, levels, None, whole.counts.dropped, size)
    return likelihood, dataset.with_sample(likelihood.rows)


def _bound_rows(
    model: object, collection: Any, weights: str | None, functions: Functions, seed: int
) -> PartitionedRows:
    """The rows of the columns that the model text names."""
    frame, table = outline(collection)
    weights = None if weights is None else find_column(table, weights, "weights")
    reserved = [weights] if weights else []
    text = model_text(model, table, reserved, functions)
    source = dict.fromkeys(response_names(text)[:1], table.names[0]) if table.unnamed else {}
    binding = bind_to_table(text, table, list(source) or table.names, reserved, functions)
    if binding.series:
        raise ModelError(f"A Dask frame cannot be put in an order, as a series may span partitions. {IN_MEMORY}")
    if binding.joins:
        joined = next(iter(binding.joins))
        raise ModelError(f"A Dask frame cannot be indexed by {joined}. Join these labels in one column. {IN_MEMORY}")
    if ROW not in table.names and any(ROW in headers for headers in binding.indexed.values()):
        raise ModelError(f"A Dask frame cannot be fitted with a parameter or a latent for each row. {IN_MEMORY}")
    if dated := [header for header in binding.numeric if conversion_of(header) and header not in table.names]:
        raise ModelError(f"{dated[0]} needs all the dates at once, to settle their spelling. {IN_MEMORY}")
    numeric = [source.get(header, header) for header in binding.numeric]
    labelled = [source.get(header, header) for header in binding.labelled]
    partitions = Partitions(frame, [*numeric, *labelled, *reserved], labelled)
    orders = {header: table.order(header) for header in binding.factor_columns}
    orders |= {header: table.order(source.get(header, header)) for header in binding.ordinals}
    return PartitionedRows(partitions, Loader(binding, weights, source, {}), seed, orders)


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


@dataclass(frozen=True)
class SampleRule:
    """Picks random rows, some of each level, and those at which the data or any term made of them is extreme."""

    size: int
    strata: tuple[str, ...]
    terms: tuple[Expr, ...]
    #: Terms whose extremes are wanted within each level too.
    within: tuple[Expr, ...]

    @staticmethod
    def of(model: Model, stratifying: Iterable[str]) -> SampleRule:
        """The rule that suits a model, given the columns whose levels have parameters of their own."""
        factors = model.observations
        responses = [part for factor in factors for part in (*factor.parts, factor.seen)]
        roots = [*responses, *(end for factor in factors if not factor.is_exact for end in factor.ends)]
        roots += [*expressions_of(factors), *(condition.slack for condition in model.conditions)]
        in_priors = column_names(expr for prior in model.priors.values() for expr in prior.expressions[1:])
        within = [*responses, *(column(name) for name in in_priors if header_of(name) in model.headers)]
        size = max(SAMPLE, _PER_PARAMETER * sum(parameter.size for parameter in model.parameters.values()))
        terms = _of_data([*walk(roots), *within], model)
        return SampleRule(size, tuple(map(codes_of, stratifying)), terms, _of_data(within, model))

    def is_random(self, rows: Rows) -> Mask:
        """The rows that are picked at random."""
        keys = rows.columns[RANDOM_KEY]
        chosen = np.zeros(rows.size, dtype=bool)
        chosen[lowest(keys, self.size)] = True
        for name in self.strata:
            chosen[_lowest_by_level(keys, rows.columns[name], _PER_LEVEL)] = True
        return chosen

    def __call__(self, rows: Rows) -> Index:
        chosen = [np.flatnonzero(self.is_random(rows))]
        for term in self.terms:
            values = data_values(term, Rows(rows.size, rows.columns))  # fresh rows, whose cache is not kept
            chosen += [lowest(values, 1), lowest(-values, 1), np.flatnonzero(np.isnan(values))[:1]]
            if term in self.within:
                chosen += [_lowest_by_level(s * values, rows.columns[name], 1) for name in self.strata for s in (1, -1)]
        return np.concatenate(chosen)


def _lowest_by_level(values: Array, codes: Array, count: int) -> Index:
    order = np.lexsort((values, codes))
    ordered = codes[order]
    return order[np.arange(len(order)) - np.searchsorted(ordered, ordered) < count]


def _of_data(nodes: Iterable[Expr], model: Model) -> tuple[Expr, ...]:
    """The nodes that the table's columns alone determine."""
    absent = set(map(codes_of, model.column_groups))
    known = (node for node in nodes if node.by_row and not node.has_parameters)
    return tuple(dict.fromkeys(node for node in known if absent.isdisjoint(column_names([node]))))
