"""Columns' distributions within each class, kept as running sums: normal, categorical and multinomial."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from thetahat.errors import DataError, listing
from thetahat.findings import Finding
from thetahat.learn.base import Flags, Floats, Indices
from thetahat.learn.covariance import LOG_2PI
from thetahat.learn.kernels import blocks
from thetahat.learn.mixed import Mixed
from thetahat.tables.cells import label_texts

_FAR = 1e100  # standard deviations: the square of this is still a float
_ROUNDING = 1e-13  # a standard deviation below this share of the mean is rounding error
_MANY_LEVELS = 20  # more than this, with under two rows to each, suggest an identifier


@dataclass(frozen=True)
class Settings:
    """The classes' names, and how the classifier smooths."""

    classes: tuple[str, ...]
    alpha: float
    predictive: bool
    var_smoothing: float


class ClassConditional(ABC):
    """The distribution of some columns given the class. `update` binds new arrays, so a shallow copy is a snapshot."""

    def __init__(self, columns: Sequence[int], names: Sequence[str], settings: Settings) -> None:
        self.columns = list(columns)
        self.names = tuple(names)
        self.settings = settings
        self.k = len(settings.classes)

    @abstractmethod
    def update(self, X: Mixed, classes: Indices, weights: Floats) -> None:
        """Learn from more rows."""

    @abstractmethod
    def terms(self, X: Mixed) -> Iterator[tuple[str, Floats]]:
        """Named parts of the log-likelihood, each of shape (rows, classes). An empty cell gives 0."""

    def totals(self, X: Mixed) -> Iterator[Floats]:
        """Parts that have the same sum as `terms`, and may be fewer."""
        return (term for _, term in self.terms(X))

    @abstractmethod
    def findings(self, present: Flags) -> Iterator[Finding]:
        """The doubts about what was learnt. `present` marks the classes that have rows."""

    def _membership(self, classes: Indices, weights: Floats) -> Any:
        return sparse.csr_array((weights, (classes, np.arange(len(classes)))), shape=(self.k, len(classes)))


class NormalColumns(ClassConditional):
    """Independent normal columns. Each is held in its own unit and from its own origin, so neither matters."""

    def __init__(self, columns: Sequence[int], names: Sequence[str], settings: Settings) -> None:
        super().__init__(columns, names, settings)
        self.counts, self.means, self.squares = np.zeros((3, self.k, len(columns)))
        self.origin, self.unit = np.full((2, len(columns)), np.nan)

    def update(self, X: Mixed, classes: Indices, weights: Floats) -> None:
        """Merge the rows' moments into the running ones (Chan, Golub and LeVeque 1979)."""
        values = np.where(weights[:, None] > 0, X.numbers(self.columns), np.nan)
        self.origin = np.where(np.isnan(self.origin), np.fmin.reduce(values), self.origin)
        spread = np.fmax.reduce(np.abs(values - self.origin))
        self.unit = np.where(np.isnan(self.unit) & (spread > 0), spread, self.unit)
        values = (values - self.origin) / np.nan_to_num(self.unit, nan=1.0)
        member = self._membership(classes, weights)
        seen = ~np.isnan(values)
        counts = member @ seen.astype(float)
        means = _ratio(member @ np.nan_to_num(values), counts)
        squares = member @ np.nan_to_num(values - means[classes]) ** 2
        share = _ratio(counts, self.counts + counts)
        shift = means - self.means
        self.squares = self.squares + squares + self.counts * share * shift**2
        self.counts = self.counts + counts
        self.means = self.means + share * shift

    @property
    def _flat(self) -> Flags:
        """Classes with one value, up to the rounding of their mean."""
        return np.asarray(self.squares <= self.counts * (_ROUNDING * self.means) ** 2)

    def moments(self) -> tuple[Floats, Floats]:
        """Means and variances in the inner units. The whole column stands in, as one row, where a class is lacking."""
        total = self.counts.sum(axis=0)
        mean = _ratio((self.counts * self.means).sum(axis=0), total)
        variance = _ratio((self.squares + self.counts * (self.means - mean) ** 2).sum(axis=0), total)
        borrowed_rows = np.where(self._flat | self.settings.predictive, 1.0, 0.0)
        variances = (self.squares + borrowed_rows * variance) / (self.counts + borrowed_rows)
        return np.where(self.counts > 0, self.means, mean), variances + self.settings.var_smoothing * variance

    def _logs(self, values: Floats) -> Floats:
        """Shape (rows, classes, columns). A column with one value says nothing."""
        means, variances = self.moments()
        used = ~np.isnan(self.unit)
        variances = np.where(used, variances, 1.0)
        df = self.counts + 1
        if self.settings.predictive:
            variances = variances * (1 + _ratio(np.ones(1), self.counts))
        with np.errstate(over="ignore"):
            scores = (((values - self.origin) / self.unit)[:, None] - means) / np.sqrt(variances)
        squares = scores.clip(-_FAR, _FAR) ** 2
        if self.settings.predictive:
            logs = -(df + 1) / 2 * np.log1p(squares / df) - (special.betaln(df / 2, 0.5) + np.log(df) / 2)
        else:
            logs = -(squares + LOG_2PI) / 2
        logs -= np.log(variances) / 2 + np.log(self.unit)
        return np.where(np.isnan(logs), 0.0, logs)

    def terms(self, X: Mixed) -> Iterator[tuple[str, Floats]]:
        """One part for each column."""
        return zip(self.names, np.moveaxis(self._logs(X.numbers(self.columns)), 2, 0), strict=True)

    def totals(self, X: Mixed) -> Iterator[Floats]:
        """One part for all columns."""
        values = X.numbers(self.columns)
        yield np.vstack([self._logs(values[part]).sum(axis=2) for part in blocks(len(values), self.counts.size)])

    def findings(self, present: Flags) -> Iterator[Finding]:
        """Classes that have no spread or no values in a column."""
        used = ~np.isnan(self.unit)
        names = np.array(self.names)
        flat = self._flat & (self.counts > 0) & (not self.settings.predictive)
        if alike := tuple(names[flat.any(axis=0) & used].tolist()):
            message = "The whole column's variance counts there as one more row."
            yield Finding("unbounded", alike, f"Some classes have one value in {listing(alike)}. {message}")
        if empty := tuple(names[(self.counts[present] == 0).any(axis=0) & used].tolist()):
            yield lacking(empty)


class CategoricalColumn(ClassConditional):
    """One column of labels."""

    def __init__(self, columns: Sequence[int], names: Sequence[str], settings: Settings) -> None:
        super().__init__(columns, names, settings)
        self.levels: dict[str, int] = {}
        self.counts = np.zeros((self.k, 0))

    def _codes(self, codes: Indices, levels: Sequence[str]) -> Indices:
        """Positions among the known levels, or -1."""
        known = self.levels
        if any(level not in known for level in levels):
            # Among words "1.50" keeps its spelling, but in a batch of numbers it arrives as "1.5".
            known = {label_texts([level], frozenset("."))[0]: i for level, i in known.items()} | known
        return np.array([*(known.get(level, -1) for level in levels), -1], dtype=np.intp)[codes]

    def update(self, X: Mixed, classes: Indices, weights: Floats) -> None:
        """Add to the counts, and take up new levels."""
        codes, levels = X.labels(self.columns[0])
        codes = np.where(weights > 0, codes, -1)
        new_levels = np.unique(codes[(codes >= 0) & (self._codes(codes, levels) < 0)])
        self.levels = self.levels | {levels[code]: len(self.levels) + i for i, code in enumerate(new_levels)}
        codes = self._codes(codes, levels)
        size = len(self.levels)
        added = np.bincount((classes * size + codes)[codes >= 0], weights[codes >= 0], self.k * size)
        self.counts = np.pad(self.counts, ((0, 0), (0, len(new_levels)))) + added.reshape(self.k, size)

    def terms(self, X: Mixed) -> Iterator[tuple[str, Floats]]:
        """The log probability of the row's level. An unseen one is as good as empty."""
        logs = np.pad(_log_shares(self.counts + self.settings.alpha), ((0, 0), (0, 1)))
        yield self.names[0], logs.T[self._codes(*X.labels(self.columns[0]))]

    def findings(self, present: Flags) -> Iterator[Finding]:
        """A column that looks like an identifier."""
        if len(self.levels) > max(_MANY_LEVELS, self.counts.sum() / 2):
            message = (
                f"{self.names[0]} has {len(self.levels):,} categories in {self.counts.sum():,.0f} rows. "
                "If it is an identifier, a date or free text, drop it."
            )
            yield Finding("too_few_data", self.names, message)


class MultinomialColumns(ClassConditional):
    """A block of columns that count the outcomes of one multinomial."""

    def __init__(self, columns: Sequence[int], names: Sequence[str], settings: Settings) -> None:
        super().__init__(columns, names, settings)
        if len(columns) < 2:
            message = f"A multinomial block needs two or more columns, but has only {names[0]} (n_features=1)."
            raise DataError(f'{message} For a single count, use the family "poisson".', names[0])
        self.counts, self.missed = np.zeros((2, self.k, len(columns)))
        self.rows = np.zeros((self.k, 1))

    def update(self, X: Mixed, classes: Indices, weights: Floats) -> None:
        """Add to the counts."""
        member = self._membership(classes, weights)
        values, empty = X.counts(self.columns)
        self.counts = self.counts + (member @ values).toarray()
        self.missed = self.missed + (member @ empty).toarray()
        self.rows = self.rows + member.sum(axis=1)[:, None]

    @property
    def smoothed(self) -> Floats:
        """The counts, made up for empty cells at the class's own rate, plus the prior's."""
        return self.counts * (1 + _ratio(self.missed, self.rows - self.missed)) + self.settings.alpha

    @property
    def log_shares(self) -> Floats:
        """The log probability of each column in each class."""
        return _log_shares(self.smoothed)

    def _parts(self, X: Mixed) -> tuple[Any, Iterator[Floats], Floats]:
        """The counts, each class's terms for their stored cells, and the terms of the rows' totals.

        Given their total, the cells that are present are again multinomial. The coefficient is common to all classes.
        """
        values, empty = X.counts(self.columns)
        smoothed = self.smoothed
        smoothed = np.where(smoothed.any(axis=1, keepdims=True), smoothed, 1.0)
        whole = smoothed.sum(axis=1)
        trials = values.sum(axis=1)[:, None]
        present = whole - empty @ smoothed.T
        present = np.where(present > 0, present, whole)
        if self.settings.predictive:
            starts = (own[values.indices] for own in smoothed)
            cells = (special.gammaln(start + values.data) - special.gammaln(start) for start in starts)
            return values, cells, special.gammaln(present) - special.gammaln(present + trials)
        cells = (values.data * logs[values.indices] for logs in _log_shares(smoothed))
        return values, cells, trials * np.log(whole / present)

    def totals(self, X: Mixed) -> Iterator[Floats]:
        """One part for the block."""
        values, cells, rest = self._parts(X)
        rows = np.repeat(np.arange(values.shape[0]), np.diff(values.indptr))
        yield rest + np.column_stack([np.bincount(rows, own, values.shape[0]) for own in cells])

    def terms(self, X: Mixed) -> Iterator[tuple[str, Floats]]:
        """One part for each column, or of a sparse matrix each column that occurs, and one for the total."""
        values, cells, rest = self._parts(X)
        places = sparse.csr_array((np.arange(values.nnz), values.indices, values.indptr), shape=values.shape).tocsc()
        logs = np.column_stack(list(cells))
        for j in np.unique(values.indices) if X.is_sparse else range(len(self.names)):
            term = np.zeros(rest.shape)
            own = slice(*places.indptr[j : j + 2])
            term[places.indices[own]] = logs[places.data[own]]
            yield self.names[j], term
        if rest.any():
            yield f"(total of {self.names[0]}…)", rest

    def findings(self, present: Flags) -> Iterator[Finding]:
        """There are none."""
        return iter(())


def lacking(names: tuple[str, ...]) -> Finding:
    """The finding for numeric columns that are empty throughout some class."""
    message = f"Some classes have no values in {listing(names)}. The whole column's distribution stands in."
    return Finding("too_few_data", names, message)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.zeros(bottom.shape), where=bottom > 0))


def _log_shares(counts: Floats) -> Floats:
    counts = np.where(counts.any(axis=1, keepdims=True), counts, 1.0)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(counts) - np.log(counts.sum(axis=1, keepdims=True)))
