"""A table's cells as the rows that a model runs on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import DataError, listing
from thetahat.language.binding import ROW, Binding
from thetahat.language.joins import recoded
from thetahat.language.known_covariance import matrix_columns
from thetahat.language.ordering import ordering
from thetahat.language.ordinal import ordered_levels
from thetahat.language.several_tables import NeededCells
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables import Table
from thetahat.tables.columns import Labels
from thetahat.tables.data import Data, Levels, codes_of
from thetahat.tables.dates import with_converted
from thetahat.tables.stack import rows_with

#: How far from 1 the sum of a composition may be.
_ROUNDING = 0.025


def load(
    binding: Binding,
    table: Table,
    weights: str | None = None,
    source: Mapping[str, str] | None = None,
    apart: Sequence[str] = (),
) -> Data:
    """Read the columns that a model uses. `source` renames: header in the binding -> header in the table.

    If the model has an order, these are its `steps`, and no series spans two labels of a column in `apart`.
    """
    source = source or {}
    table = with_converted(table, binding.numeric + binding.labelled)
    numbers = {header: _numbers(table, source.get(header, header)) for header in binding.numeric}
    labels = {header: table.labels(source.get(header, header)) for header in binding.labelled}
    counts = None if weights is None else table.numbers(weights)

    needed = NeededCells(binding, table) if table.starts or binding.partial else None
    if needed and weights is not None and counts is not None:
        counts = np.where(rows_with(table, weights), counts, 1.0)

    cells = needed.without_gaps(numbers, labels) if needed else (numbers, labels)
    missing, holes = empty_cells(binding, table.size, *cells, weights, counts)
    unused = missing if counts is None else missing | (counts == 0)
    if unused.all():
        raise no_rows_left(holes, bool(missing.all()))
    if needed:
        numbers, labels = needed.filled(numbers, labels, ~unused)

    kept = np.flatnonzero(~unused) if unused.any() else None
    hidden: dict[str, Array] = {}
    dropped = int(np.count_nonzero(missing))
    if binding.series is not None:
        if weights is not None:
            raise DataError("Weights say how often a row occurred, but each step of a series occurs once.", weights)
        kept, hidden = ordering(binding.series, table, apart)
        counts = (~missing).astype(float) if missing[kept].any() else None
        dropped = table.size - len(kept)
    chosen = slice(None) if kept is None else kept
    size = table.size if kept is None else len(kept)
    columns = {header: np.ascontiguousarray(values[chosen]) for header, values in numbers.items()} | hidden
    present = {header: _occurring(codes[chosen], names) for header, (codes, names) in labels.items()}
    for header, named in binding.categories.items():  # a weight of 0 is a category with no counts
        codes, names = labels[header]
        occurring = _occurring(codes[~missing], names)
        if header in binding.ordinals:
            present[header] = ordered_levels(table, source.get(header, header), occurring, named)
        else:
            present[header] = list(dict.fromkeys([*occurring, *named]))
    for header in labels.keys() & set(binding.factor_columns):
        present[header] = in_order(present[header], table.order(source.get(header, header)))
    levels = share_levels(present, binding.indexed.values())
    for header, (codes, names) in labels.items():
        columns[codes_of(header)] = recoded((codes[chosen], names), levels[header])
    levels |= add_joins(binding, columns, levels)
    if any(ROW in headers for headers in binding.indexed.values()) and ROW not in levels:
        levels[ROW] = tuple(map(str, np.arange(1, table.size + 1)[chosen].tolist()))
        columns[codes_of(ROW)] = np.arange(size, dtype=float)
    columns |= matrix_columns(binding.matrices, size, kept)
    rows = Rows(size, columns, None if counts is None else np.ascontiguousarray(counts[chosen]))
    dataset = Data(table, rows, levels, kept, dropped)
    check_finite(dataset, [header for header in numbers if header not in binding.limiting])
    _check_weights(dataset, str(weights))
    for header in sorted(binding.optional):
        if np.isnan(columns[header]).all():
            raise DataError(f"{header} is empty in every row. Leave it out of the multi_normal.", header)
    for group in binding.compositions:
        columns |= _closed(dataset, group, binding.groups[group])
    return dataset


def empty_cells(
    binding: Binding,
    size: int,
    numbers: Mapping[str, Array],
    labels: Mapping[str, Labels],
    weights: str | None,
    counts: Array | None,
) -> tuple[Mask, list[str]]:
    """The rows that an empty cell rules out, and the columns that have such cells."""
    empty = {header: np.isnan(values) for header, values in numbers.items()}
    for headers in binding.joint:  # a multi_normal may lack some of its cells, but not all
        cells = [
            empty.pop(header) if header in binding.optional else empty[header] for header in headers if header in empty
        ]
        if binding.optional.issuperset(headers):
            empty[f"all of {listing(headers)}"] = np.all(cells, axis=0)
    if binding.open_ended:  # a bin may lack one end, but not both
        ends = [empty.pop(header) for header in binding.open_ended]
        empty[" and ".join(sorted(binding.open_ended))] = np.all(ends, axis=0)
    empty |= {header: codes < 0 for header, (codes, _) in labels.items()}
    if counts is not None:
        empty[str(weights)] = np.isnan(counts)
    holes = [header for header, cells in empty.items() if cells.any()]
    return reduce(or_, (empty[header] for header in holes), np.zeros(size, dtype=bool)), holes


def no_rows_left(holes: Iterable[str], all_empty: bool) -> DataError:
    """The error for a table without a usable row."""
    cause = f"an empty cell in {listing(holes)}" if all_empty else "a weight of 0 or an empty cell"
    return DataError(f"No rows are left: each has {cause}.")


def _numbers(table: Table, header: str) -> Array:
    try:
        return table.numbers(header)
    except DataError as error:
        labels = () if error.row is None else table.labels(header)[1]
        if not labels or not all(label[:1].isalpha() for label in labels):
            raise
        name = header if header.isidentifier() else f"`{header}`"
        uses = f'b[{name}], ({name} == "{labels[0][:40]}") or {name} ~ categorical(p)'
        message = f"{str(error).splitlines()[0]}\nA column of labels is used as {uses}."
        raise DataError(message, error.column, error.row, error.value) from None


def _occurring(codes: Index, names: tuple[str, ...]) -> list[str]:
    return [names[i] for i in np.flatnonzero(np.bincount(codes + 1)[1:])]


def in_order(levels: list[str], order: tuple[str, ...]) -> list[str]:
    """The levels in an ordered categorical's own order. With no such order, they stay as they are."""
    rank = {label: at for at, label in enumerate(order)}
    return sorted(levels, key=lambda level: rank.get(level, len(rank)))


def add_joins(binding: Binding, columns: dict[str, Array], levels: Levels) -> dict[str, tuple[str, ...]]:
    """Put the codes of each joined column in `columns`, and give its levels."""
    joined = {header: join.labels(columns, levels) for header, join in binding.joins.items()}
    shared = share_levels({header: list(names) for header, (_, names) in joined.items()}, binding.indexed.values())
    for header, labels in joined.items():
        columns[codes_of(header)] = recoded(labels, shared[header])
    return shared


def share_levels(present: Mapping[str, list[str]], shared: Iterable[tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Pool the levels of columns that index one parameter, as in s[home] - s[away]."""
    pools = {header: [header] for header in present}
    for headers in shared:
        pooled = list(dict.fromkeys(other for header in headers for other in pools.get(header, ())))
        pools |= dict.fromkeys(pooled, pooled)
    return {
        header: tuple(dict.fromkeys(level for other in pools[header] for level in present[other])) for header in present
    }


def _closed(dataset: Data, group: str, headers: tuple[str, ...]) -> dict[str, Array]:
    """Compositions whose rows add up to exactly 1, from those that do but for rounding."""
    total = np.sum([dataset.rows.columns[header] for header in headers], axis=0)
    bad = np.abs(total - 1) > _ROUNDING
    if bad.any():
        hint = "Divide each row by its sum. For counts, write multinomial(p) or dirichlet_multinomial(alpha)."
        raise dataset.error(f"dirichlet needs the sum of {group} to be 1", headers[0], bad, total, hint)
    return {header: dataset.rows.columns[header] / total for header in headers}


def check_finite(dataset: Data, headers: Iterable[str]) -> None:
    """Refuse an infinity in any of these columns."""
    for header in headers:
        values = dataset.rows.columns[header]
        bad = np.isinf(values)
        if bad.any():
            raise dataset.error(f"{header} must be finite", header, bad, values, "Empty the cell to leave its row out.")


def _check_weights(dataset: Data, header: str) -> None:
    counts = dataset.rows.weights
    if counts is None:
        return
    bad = (counts < 0) | (counts != np.floor(counts)) | np.isinf(counts)
    if bad.any():
        hint = (
            "Weights say how often a row occurred. For measurement errors in a column err, write y ~ normal(mu, err)."
        )
        raise dataset.error(f"The weights {header} must be whole numbers, 0 or more", header, bad, counts, hint)
