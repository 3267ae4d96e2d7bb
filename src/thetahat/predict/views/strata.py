"""The groups of rows that a lifetime plot compares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from thetahat.errors import FitError
from thetahat.language.new_rows import positions
from thetahat.numerics.arrays import Array, Mask
from thetahat.predict.views.covariates import ResponseColumns
from thetahat.tables.data import codes_of, find_column, ranks_in

MOST_STRATA = 8
_QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Stratum:
    """Some rows, and the columns that are set for its fitted curve. Without `has_data` it is only a prediction."""

    name: str
    among: Mask
    held: Mapping[str, float]
    has_data: bool = True


def strata_of(view: ResponseColumns, by: str | None, at: Mapping[str, object] | None) -> list[Stratum]:
    """A stratum for each value of any column of the table. By default that is a sole covariate with few values.

    If `at` gives that column a value too, as for the stress in use, that is one more stratum.
    """
    key = _default_key(view) if by is None else _key(view, by)
    given = view.given(at)
    held = {name: code for name, code in view.new_groups.items() if name != key} | given
    everyone = np.ones(view.rows.size, dtype=bool)
    if key is None:
        return [Stratum("", everyone, held)]
    own = {name: value for name, value in held.items() if name != key}
    strata = [Stratum(name, among, own) for name, among in _groups(view, key).items()]
    if key in given:
        strata.append(Stratum(f"{view.setting_text(key, given[key])} (predicted)", everyone, held, has_data=False))
    return strata


def _default_key(view: ResponseColumns) -> str | None:
    keys = [part for key in view.covariates for part in view.parts(key)]
    return keys[0] if len(keys) == 1 and len(view.distinct(keys[0])) <= MOST_STRATA else None


def _key(view: ResponseColumns, by: str) -> str:
    """The column's key in the rows, or its header if the model does not use it."""
    header = view.optimum.likelihood.model.columns.get(str(by), by)
    for key in (codes_of(str(header)), str(header)):
        if key in view.rows.columns:
            return key
    view.dataset.require_all_rows(f"by={by!r}, which the model does not use,")
    return find_column(view.dataset.table, header, "by")


def _groups(view: ResponseColumns, key: str) -> dict[str, Mask]:
    """Each group's name and rows. A number with many values is cut at its quartiles."""
    table, kept = view.dataset.table, positions(view.dataset)
    if key in view.rows.columns:
        values, is_number = view.rows.columns[key], view.levels(key) is None
        names = {value: view.setting_text(key, value) for value in view.distinct(key)[: MOST_STRATA + 1]}
    else:
        codes, labels = table.labels(key)
        values, is_number = codes[kept].astype(float), table.is_numeric(key) and not table.is_text(key)
        order = np.argsort(ranks_in(labels, table.order(key)))
        names = {code: f"{key} = {labels[code]}" for code in order[np.isin(order, values)]}
    if not names:
        raise FitError(f"{key} is empty in every fitted row, so it makes no groups. Choose another column for by.")
    if len(names) <= MOST_STRATA:
        return {name: values == value for value, name in names.items()}
    if not is_number:
        raise FitError(
            f"{view.name(key)} has over {MOST_STRATA} labels, and a plot has room for that many curves. "
            "Choose another column for by, or add one that merges some of them."
        )
    return _quarters(key, values if key in view.rows.columns else table.numbers(key)[kept], view.rows.frequencies)


def _quarters(name: str, values: Array, weights: Array) -> dict[str, Mask]:
    known = ~np.isnan(values)
    cuts = np.unique(np.quantile(values[known], _QUARTILES, weights=weights[known], method="inverted_cdf"))
    quarter = np.where(known, np.searchsorted(cuts, values), -1)
    groups = {}
    for at in np.unique(quarter[known]):
        low, high = values[quarter == at].min(), values[quarter == at].max()
        groups[f"{name} = {low:g}" if low == high else f"{name} {low:g} to {high:g}"] = quarter == at
    return groups
