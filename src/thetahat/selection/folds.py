"""Ways to split rows into those that train a model and those that test it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from thetahat.errors import DataError, ModelError
from thetahat.language.new_rows import positions
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.options import whole_number
from thetahat.tables import Table
from thetahat.tables.data import Data, find_column
from thetahat.tables.dates import as_days
from thetahat.tables.units import Units

FOLDS = 10
HOLDOUT = 0.25
#: The most folds × rows.
MAX_CELLS = 1_000_000_000
_MAX_DEALT = 20_000_000
_MAX_HYPERGEOMETRIC = 1_000_000_000  # NumPy's limit on the observations


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's part. Part j, for j from 0 to `count` - 1, is the test of fold j, and part -1 is never tested."""

    count: int
    counts: Array
    #: Shape (rows,); or, where the repeats of a row are dealt out singly, the test weights, shape (count, rows).
    parts: Index | Array
    #: Whether a fold trains only on earlier parts.
    ordered: bool
    #: Each row's group, if rows come in groups.
    groups: Index | None
    description: str

    def weights(self, folds: Index) -> tuple[Array, Array]:
        """The training and the test weights of some folds, each of shape (folds, rows)."""
        if self.parts.ndim == 2:
            test: Array = self.parts[folds].astype(float)
        else:
            test = (self.parts == folds[:, None]) * self.counts
        training = (self.parts < folds[:, None]) * self.counts if self.ordered else self.counts - test
        return training, test


@dataclass(frozen=True)
class Splitting:
    """The user's options, with columns by their headers."""

    folds: int | str | None = None
    holdout: float | str | None = None
    groups: str | None = None
    order: str | None = None

    @staticmethod
    def read(table: Table, criterion: str, folds: object, holdout: object, groups: object, order: object) -> Splitting:
        """Check the options. With a criterion that splits no rows, none may be given."""
        if criterion not in ("cv", "holdout"):
            for option, value in {"folds": folds, "holdout": holdout, "groups": groups, "order": order}.items():
                if value is not None:
                    raise ModelError(f'{option} has no use with the criterion {criterion!r}. Choose "cv" or "holdout".')
            return Splitting()
        if criterion == "holdout" or holdout is not None:
            if folds is not None:
                raise ModelError('folds is for the criterion "cv", and holdout for "holdout". Give one of them.')
            holdout = HOLDOUT if holdout is None else holdout
            if not (isinstance(holdout, str) or (isinstance(holdout, float | np.floating) and 0 < holdout < 1)):
                raise ModelError(f"holdout is a share such as 0.25, or a column of 0 and 1, not {holdout!r}.")
        elif not isinstance(folds, str | None):
            folds = whole_number(folds, "folds", least=2)
        if order is not None and isinstance(folds if holdout is None else holdout, str):
            raise ModelError("A column already says which rows are tested, so order has no use. Leave it out.")
        by_position = isinstance(order, str) and order == "row" and order not in table.names
        return Splitting(
            find_column(table, folds, "folds") if isinstance(folds, str) else folds,
            find_column(table, holdout, "holdout") if isinstance(holdout, str) else holdout,  # type: ignore[arg-type]
            None if groups is None else find_column(table, groups, "groups"),
            order if order is None or by_position else find_column(table, order, "order"),  # type: ignore[arg-type]
        )

    def columns(self, table: Table) -> tuple[str, ...]:
        """The headers that the options name."""
        return tuple(name for name in vars(self).values() if isinstance(name, str) and name in table.names)

    def usable(self, table: Table) -> Mask:
        """The rows with no empty cell in those columns."""
        filled = [table.labels(name)[0] >= 0 for name in self.columns(table)]
        return np.asarray(np.all([np.ones(table.size, dtype=bool), *filled], axis=0))

    def split(self, dataset: Data, seed: int) -> Folds:
        """The folds of a dataset's rows. A group, or the rows of one time, always stay together."""
        rng = np.random.default_rng(seed)
        counts = dataset.rows.frequencies
        groups = None if self.groups is None else _codes(dataset, self.groups)
        header = self.folds or self.holdout
        if isinstance(header, str):
            return self._by_column(dataset, header, groups)
        share = float(self.holdout or 0)
        if groups is None and not self.order and dataset.rows.weights is not None:
            # A row of weight 5 is five observations, which need not share a fold.
            count = self._count(dataset.n, "rows")
            _check_size(count, len(counts), _MAX_DEALT)
            sizes = [_held_out(share, dataset.n)] if share else (dataset.n + np.arange(count)) // count
            return Folds(count, counts, np.array(list(deal(counts, sizes, rng))), False, None, self._describe(count))
        turns = self._turns(dataset, groups, rng)
        size = int(turns.max()) + 1
        count = self._count(size, "groups" if self.groups else "times" if self.order else "rows")
        _check_size(count, len(counts), MAX_CELLS)
        if share:
            parts = np.where(turns >= size - _held_out(share, size), 0, -1)
        elif self.order:
            parts = turns * (count + 1) // size - 1
        else:
            parts = turns % count
        return Folds(count, counts, parts, bool(self.order), groups, self._describe(count))

    def _by_column(self, dataset: Data, header: str, groups: Index | None) -> Folds:
        parts = _codes(dataset, header) if self.folds else _flags(dataset, header) - 1
        if parts.min() == parts.max():
            raise DataError(f"All rows have the same {header}, so it does not split them.", header)
        if not Units(dataset.rows).clustered(groups).lie_within(parts):
            raise DataError(f"{header} splits a group of {self.groups}. Give each group one value of it.", header)
        count = int(parts.max()) + 1
        _check_size(count, len(parts), MAX_CELLS)
        return Folds(count, dataset.rows.frequencies, parts, False, groups, f"rows held out by {header}")

    def _count(self, units: int, noun: str) -> int:
        """The number of folds, which so many rows, groups or times must allow."""
        testable = units - 1 if self.order else units  # the earliest has no past to train on
        count = 1 if self.holdout else int(self.folds or min(FOLDS, testable))
        if units < 2 or testable < count:
            raise DataError(f"There are too few {noun} ({units}) to hold out {max(count, 1)} in turn.")
        return count

    def _describe(self, count: int) -> str:
        words = [f"{100 * float(self.holdout):g} % held out" if self.holdout else f"{count} folds"]
        if self.groups:
            words.append(f"whole groups of {self.groups}")
        if self.order:
            words.append(f"in order of {self.order}")
        return ", ".join(words)

    def _turns(self, dataset: Data, groups: Index | None, rng: np.random.Generator) -> Index:
        """For each row, the turn of what it is held out with: in time, or else at random."""
        if not self.order:
            return rng.permutation(dataset.rows.size) if groups is None else rng.permutation(groups.max() + 1)[groups]
        times = _times(dataset, self.order)
        if groups is not None:
            first = np.full(groups.max() + 1, np.inf)
            np.minimum.at(first, groups, times)
            times = first[groups]
        return np.unique(times, return_inverse=True)[1]


def deal(counts: Array, sizes: Iterable[int], rng: np.random.Generator) -> Iterator[Array]:
    """Test weights of the given sizes, drawn without replacement from rows that each occur `counts` times."""
    left = counts.astype(np.int64)
    owed = int(counts.sum())
    for size in sizes:
        if counts.sum() < _MAX_HYPERGEOMETRIC:
            drawn = rng.multivariate_hypergeometric(left, size)
        else:  # among so many, it is enough that the size is right on average
            drawn = rng.binomial(left, size / max(owed, 1))
        left -= drawn
        owed -= size
        yield drawn.astype(float)


def _held_out(share: float, size: int) -> int:
    """A share of so many units, leaving at least one on each side."""
    return min(max(round(share * size), 1), size - 1)


def _check_size(count: int, size: int, most: int) -> None:
    if count * size > most:
        raise ModelError(
            f"{count:,} folds of {size:,} rows are more than the limit of {most:,} cells. Use fewer folds."
        )


def _codes(dataset: Data, header: str) -> Index:
    return np.unique(dataset.table.labels(header)[0][positions(dataset)], return_inverse=True)[1]


def _flags(dataset: Data, header: str) -> Index:
    values = dataset.table.numbers(header)[positions(dataset)]
    bad = (values != 0) & (values != 1)
    if bad.any():
        raise dataset.error(f"{header} must be 1 for a test row and 0 for a training row", header, bad, values)
    return values.astype(np.intp)


def _times(dataset: Data, header: str) -> Array:
    table = dataset.table
    if header not in table.names:
        return positions(dataset).astype(float)
    times = table.numbers(header) if table.is_numeric(header) else as_days(table, header)
    return times[positions(dataset)]
