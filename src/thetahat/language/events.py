"""`extended` in the text: rows that are events, or, with `between` and weights, bins with their counts of events."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from thetahat.engine.graph import column, column_names
from thetahat.engine.interpreter import on_rows
from thetahat.errors import ModelError
from thetahat.families.combinators.extended import EXTENDED, BinCount, Extended
from thetahat.language.binding import Binding
from thetahat.language.factor import Factor, Recording
from thetahat.language.syntax import Node
from thetahat.numerics.arrays import Array, Index
from thetahat.tables import Table
from thetahat.tables.data import Data
from thetahat.tables.stack import rows_with

#: Ends of two bins that differ by this share of a bin's width are one edge, written with few digits.
_SAME_EDGE = 1e-6


def _is_histogram(statement: Node) -> bool:
    left, right = statement.children
    return left.calls(Recording.BETWEEN) and right.calls(EXTENDED.name)


def counts_as_response(binding: Binding, table: Table, weights: str | None) -> tuple[Binding, str | None]:
    """The binding and the weights. The weights of a histogram of events are random, so they become its response."""
    if weights is None or not any(map(_is_histogram, binding.factor_statements)):
        return binding, weights
    for statement in binding.factor_statements:
        headers = [
            binding.columns[name] for name in binding.names_under(statement.children[0]) & binding.columns.keys()
        ]
        shares_rows = headers and np.all([rows_with(table, header) for header in [weights, *headers]], axis=0).any()
        if shares_rows and not _is_histogram(statement):
            raise ModelError(
                f"{weights} holds the counts of extended's bins, so it cannot weight this line too. "
                "Give this line a table of its own.",
                binding.text,
                statement.position,
            )
    return with_counts(binding, weights), None


def with_counts(binding: Binding, header: str) -> Binding:
    """The binding in which this column holds the counts of the histograms."""
    numeric = tuple(dict.fromkeys([*binding.numeric, header]))
    return replace(binding, counts=header, columns={header: header} | binding.columns, numeric=numeric)


def as_events(binding: Binding, factor: Factor) -> Factor:
    """The factor, checked if it is of events; or that of the counts, if its rows are their bins."""
    process = factor.distribution
    if not isinstance(process, Extended):
        return factor
    if factor.response.has_parameters or not factor.response.by_row:
        raise ModelError("extended describes a column of events. For one count, write 12 ~ poisson(n).")
    if factor.is_between and binding.counts is not None:
        return Factor(binding.counts, Recording.EXACT, (column(binding.counts),), BinCount(process, *factor.ends))
    if process.expected_events().by_row:
        raise ModelError(
            "A yield is the expected number of all the rows, so it cannot differ between them. Give each sample a "
            "table and a line of its own, use fit_each, or bin the events: a bin's yields may differ."
        )
    return factor


def of_events(factor: Factor) -> Factor:
    """The factor of one event, if this one is of their counts in bins. It is what cdf(lo, x) and its kin are about."""
    found = factor.distribution.event_bin()
    if found is None:
        return factor
    return replace(factor, kind=Recording.BETWEEN, parts=(found.low, found.high), distribution=found.process)


def notes_on_bins(observations: Iterable[Factor], dataset: Data, apart: Iterable[str]) -> list[str]:
    """Refuse bins that overlap, and note gaps. Rows that differ in a covariate, or a column `apart`, never overlap."""
    notes = []
    for factor in observations:
        if (found := factor.distribution.event_bin()) is None:
            continue
        low, high = (on_rows(end, dataset.rows) for end in (found.low, found.high))
        histogram = _histograms(factor, dataset, apart)
        order = np.lexsort((low, histogram))
        order = order[factor.describes(dataset.rows)[order]]
        before, after = order[:-1], order[1:]
        widths = np.nan_to_num(np.minimum((high - low)[before], (high - low)[after]), posinf=1.0)
        gaps = np.where(histogram[before] == histogram[after], (low[after] - high[before]) / widths, 0)
        if (gaps < -_SAME_EDGE).any():
            bad = np.isin(np.arange(len(low)), after[gaps < -_SAME_EDGE])
            hint = "Add up the counts of one bin. For several histograms, give a list of tables, or index the yields."
            raise dataset.error("extended needs bins that do not overlap", factor.label, bad, low, hint)
        if (gaps > _SAME_EDGE).any():
            notes.append(
                f"{factor.label} has no bin after {high[before][gaps > _SAME_EDGE][0]:g}, so that range counts as "
                "not observed. If it was empty, give it a row with a count of 0."
            )
    return notes


def _histograms(factor: Factor, dataset: Data, apart: Iterable[str]) -> Index:
    """For each row, the number of its histogram."""
    found = factor.distribution.event_bin()
    assert found is not None
    table, kept = dataset.table, slice(None) if dataset.kept is None else dataset.kept
    keys: list[Array | Index] = [
        dataset.rows.columns[name] for name in column_names(each.expr for each in found.process.arguments())
    ]
    keys += [table.labels(header)[0][kept] for header in apart]
    keys.append(np.searchsorted(table.starts, np.arange(table.size), side="right")[kept])
    return np.asarray(np.unique(keys, axis=1, return_inverse=True)[1].ravel())
