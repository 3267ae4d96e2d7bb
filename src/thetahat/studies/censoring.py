"""Censoring that is stated rather than observed: limits of sight, or bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.engine.graph import CONSTANT, column, column_names
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing
from thetahat.families.derived import Derived
from thetahat.language.factor import Factor, Recording
from thetahat.language.new_rows import positions
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.information.schemes import EXACT, schemes, stated_edges, stated_name
from thetahat.numerics.arrays import Array
from thetahat.tables.data import Data, find_column

#: A time of right-censoring, the name of a column of them, or a pair (low, high) of those.
Censoring = float | str | tuple[float | str | None, float | str | None] | None

MAX_BINS = 1_000
_FORMS = "censoring is a time, the name of a column of times, or a pair (low, high) of those, with None for no limit"


def state(likelihood: LogLikelihood, dataset: Data, censoring: object, bins: object) -> LogLikelihood:
    """The likelihood with the limits in its rows. With neither option, each censored factor needs observed rows."""
    rows = likelihood.rows
    factors = [factor for factor in likelihood.observations if factor.by_row]
    if censoring is None and bins is None:
        for factor in factors:
            observed = set(column_names(factor.parts)) <= rows.columns.keys()
            if _is_censored(factor) and not stated_edges(factor, rows) and not observed:
                raise ModelError(
                    f"What {factor.label} can tell depends on how it is censored. Give censoring=TIME (or a column, or "
                    "a pair of limits), bins=[EDGES], or data in which it was observed."
                )
        return likelihood
    if censoring is not None and bins is not None:
        raise ModelError("Give censoring or bins, not both: values outside the bins are censored anyway.")
    chosen = [factor for factor in factors if _is_censored(factor)] or factors
    if len(chosen) != 1 or chosen[0].is_rounded or not isinstance(chosen[0].distribution, Derived):
        raise ModelError(
            f"censoring and bins apply to one response, which is not rounded or a vector. "
            f"The model has {listing(x.label for x in chosen) or 'none'}: write one as between(low, high) ~ ..."
        )
    (factor,) = chosen
    if bins is None:
        pair = censoring if isinstance(censoring, tuple | list) else (None, censoring)
        if len(pair) != 2:
            raise ModelError(f"{_FORMS}. For a time per row, put the times in the data and name that column.")
        first, last = _limit(pair[0], -math.inf, dataset), _limit(pair[1], math.inf, dataset)
        if (first > last).any():
            raise ModelError(f"censoring's lower limit is above its upper one, in {censoring!r}.")
        limits = {"first": first, "last": last}
    else:
        edges = _edges(bins)
        edges = np.ceil(edges) - 1 if factor.distribution.discrete else edges  # a bin of counts includes its lower end
        limits = {f"edge{k}": np.full(rows.size, edge) for k, edge in enumerate(edges)}
    return _with_limits(likelihood, factor, limits, keeps_kind=bins is None and not np.isfinite(limits["first"]).any())


def state_like(likelihood: LogLikelihood, observed: Rows) -> LogLikelihood:
    """The likelihood with the limits or bins of the observed rows, for each factor whose rows all share them."""
    for factor in likelihood.observations:
        shared = _shared_limits(factor, observed) if _is_censored(factor) else None
        if shared is not None:
            limits = {what: np.full(likelihood.rows.size, x) for what, x in shared.items()}
            likelihood = _with_limits(likelihood, factor, limits)
    return likelihood


def _shared_limits(factor: Factor, observed: Rows) -> dict[str, float] | None:
    """The bins, or the one stretch in which values are seen exactly, if all the rows have the same."""
    (scheme, *others), _ = schemes(factor, observed)
    if others or any(x.op is not CONSTANT for x in (*scheme.edges, scheme.step)) or scheme.step.number:
        return None
    edges, watched = [edge.number for edge in scheme.edges], scheme.watched
    if not any(watched):
        return {f"edge{k}": edge for k, edge in enumerate(edges[1:-1])}
    if sum(watched) == 1 and len(edges) <= 4 and (scheme == EXACT or len(edges) == 3 or watched[1]):
        at = watched.index(True)
        return {"first": edges[at], "last": edges[at + 1]}
    return None


def _is_censored(factor: Factor) -> bool:
    return factor.by_row and (factor.is_censored or factor.is_between)


def _with_limits(
    likelihood: LogLikelihood, factor: Factor, limits: dict[str, Array], keeps_kind: bool = True
) -> LogLikelihood:
    own = set(column_names(factor.parts))
    columns = {name: x for name, x in likelihood.rows.columns.items() if name not in own}
    columns |= {stated_name(factor, what): x for what, x in limits.items()}
    result = likelihood.on(Rows(likelihood.rows.size, columns, likelihood.rows.weights))
    if factor.is_exact or (factor.is_censored and not keeps_kind):
        ends = column(stated_name(factor, "low")), column(stated_name(factor, "high"))
        binned = replace(factor, kind=Recording.BETWEEN, parts=ends)
        return result.with_observations(binned if other is factor else other for other in likelihood.observations)
    return result


def _limit(given: object, default: float, dataset: Data) -> Array:
    if isinstance(given, str):
        values = dataset.table.numbers(find_column(dataset.table, given, "censoring"))
        return np.where(np.isnan(values), default, values)[positions(dataset)]
    if given is not None and (not isinstance(given, int | float | np.integer | np.floating) or math.isnan(given)):
        raise ModelError(f"{_FORMS}, not {given!r}.")
    return np.full(dataset.rows.size, default if given is None else float(given))


def _edges(bins: object) -> Array:
    try:
        edges = np.asarray(bins, dtype=float)
    except (TypeError, ValueError):
        edges = np.empty(0)
    if edges.ndim != 1 or not (np.diff(edges) > 0).all() or not 0 < np.isfinite(edges).sum() <= MAX_BINS:
        raise ModelError(f"bins is a list of 1 to {MAX_BINS:,} increasing edges, such as [0, 10, 20].")
    return np.asarray(edges[np.isfinite(edges)])


def recorded(observations: Sequence[Factor], rows: Rows) -> Rows:
    """Exactly drawn rows as they would be recorded under the limits that they state."""
    columns = dict(rows.columns)
    for factor in observations:
        if not (edges := [rows.columns[name] for name in stated_edges(factor, rows)]):
            continue
        drawn, names = rows.columns[factor.response.name], [part.name for part in factor.parts]
        if factor.is_censored:
            columns |= {names[0]: np.minimum(drawn, edges[-1]), names[1]: (drawn <= edges[-1]).astype(float)}
            continue
        if stated_name(factor, "last") in rows.columns:
            early, late = drawn <= edges[0], drawn > edges[1]
            low = np.select([early, late], [np.nan, edges[1]], drawn)
            high = np.select([early, late], [edges[0], np.nan], drawn)
        else:
            shared = np.array([np.nan, *(edge.flat[0] for edge in edges), np.nan])
            cell = np.searchsorted(shared[1:-1], drawn)
            low, high = shared[cell], shared[cell + 1]
        if factor.distribution.discrete:  # a bin of counts includes its lower end
            low = np.floor(low) + (low != high)
        columns |= {names[0]: low, names[1]: high}
    return Rows(rows.size, columns, rows.weights)
