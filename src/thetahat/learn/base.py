"""What the estimators share: input checks, weights and findings."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_array, check_is_fitted

from thetahat.errors import DataError, ModelError, listing, suggestion
from thetahat.findings import Finding, all_clear, warn, warn_of
from thetahat.options import number_above, whole_number

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
ColumnChoice = str | int | Iterable[str | int]
Seed = int | np.random.Generator | np.random.RandomState | None
EPS = float(np.finfo(np.float64).eps)
#: Another local maximum within this of the best log-likelihood fits the data about as well.
NEARLY_AS_LIKELY = 1.0


@dataclass(frozen=True)
class WeightedRows:
    """Distinct rows in sorted order with their frequencies, so that a fit depends on neither order nor repetition."""

    rows: Floats
    weights: Floats
    names: tuple[str, ...]

    @classmethod
    def tally(cls, rows: Floats, weights: Floats, names: tuple[str, ...]) -> "WeightedRows":
        """Merge equal rows, and drop those with no weight or no values."""
        kept = (weights > 0) & ~np.isnan(rows).all(axis=1)
        if not kept.any():
            raise DataError("No row has both a value and a positive weight. Check X and sample_weight.")
        rows = rows[kept]
        weights = weights[kept]
        order = np.lexsort(rows.T[::-1])
        rows = rows[order]
        same = (rows[1:] == rows[:-1]) | (np.isnan(rows[1:]) & np.isnan(rows[:-1]))
        firsts = np.flatnonzero(np.r_[True, ~same.all(axis=1)])
        return cls(rows[firsts], np.add.reduceat(weights[order], firsts), names)

    @property
    def n(self) -> float:
        """The number of rows, each counted by its weight."""
        return float(self.weights.sum())

    def marginal(self, columns: list[int]) -> "WeightedRows":
        """The sample of some columns."""
        return WeightedRows.tally(self.rows[:, columns], self.weights, tuple(self.names[j] for j in columns))

    def named(self, columns: Flags) -> tuple[str, ...]:
        """The names of the marked columns."""
        return tuple(name for name, marked in zip(self.names, columns, strict=True) if marked)


def check_weights(sample_weight: ArrayLike | None, n: int) -> Floats:
    """One frequency for each of `n` rows: finite, not negative and not all zero."""
    if sample_weight is None:
        return np.ones(n)
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"sample_weight must hold numbers, one for each row: {error}") from None
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape != (n,):
        raise DataError(f"sample_weight has shape {weights.shape}, but X has {n} rows. Give one weight for each row.")
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if bad.size:
        row = int(bad[0]) + 1
        value = float(weights[bad[0]])
        message = f"sample_weight is {value} in row {row}. Weights count rows, so they are finite and not negative."
        raise DataError(message, "sample_weight", row, value)
    if not weights.any():
        raise DataError("Every sample_weight is zero. At least one row needs a positive weight.")
    return weights


def check_by_column(name: str, value: object, d: int) -> Floats:
    """An option that is one positive number, or one for each of `d` columns."""
    given = [value] * d
    if isinstance(value, Iterable) and np.asarray(value, dtype=object).ndim:
        given = list(value)
    if len(given) != d:
        raise ModelError(f"{name} has {len(given)} numbers, but X has {d} columns. Give one, or one for each.")
    return np.array([number_above(number, name) for number in given])


def check_sizes(value: object, least: int) -> list[int]:
    """The sizes to try, ascending, from an `n_components` that is a number or several."""
    several = _as_list(value)
    if not several:
        raise ModelError("n_components is empty. Give a number, or a list such as [1, 2, 3] to choose by BIC.")
    return sorted({whole_number(size, "n_components", least=least) for size in several})


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def positions(columns: Iterable[object], names: Sequence[str]) -> list[int]:
    """The positions of columns that are given by name or by position."""
    places = {name: j for j, name in enumerate(names)}
    found = []
    for column in columns:
        if isinstance(column, Integral) and -len(names) <= int(column) < len(names):
            found.append(int(column) % len(names))
        elif isinstance(column, str) and column in places:
            found.append(places[column])
        else:
            raise ModelError(f"There is no column {column!r}.{suggestion(str(column), names)}")
    return found


def generator(seed: Seed) -> np.random.Generator:
    """The random numbers of a `random_state`."""
    try:
        return np.random.default_rng(seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed)
    except (TypeError, ValueError):
        raise ModelError(f"random_state cannot be {seed!r}. Give a whole number, 0 or more, or a generator.") from None


def as_column(X: Any) -> Any:
    """A number or a sequence as a table of one column. A named series keeps its name, and a table passes as it is."""
    if isinstance(getattr(X, "name", None), str) and hasattr(X, "to_frame"):
        return X.to_frame()
    return np.asarray(X).reshape(-1, 1) if _is_flat(X) else X


def _is_flat(X: Any) -> bool:
    try:
        return len(X.shape if hasattr(X, "shape") else np.asarray(X).shape) < 2
    except ValueError:  # ragged rows, which validation reports
        return False


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of a frame's columns. None for an array, or for a frame whose columns are only numbered."""
    if not nw.dependencies.is_into_dataframe(X):
        return None
    names = tuple(nw.from_native(X, eager_only=True).columns)
    numbered = [name for name in names if not isinstance(name, str)]
    if len(numbered) == len(names):
        return None
    if numbered:
        raise DataError(
            f"Some columns of X are named by text, but one is named {numbered[0]!r}. Name them all by text."
        )
    return names


def _difference(names: Sequence[str], fitted: Sequence[str]) -> str:
    """How the names of some columns differ from those at the fit."""
    missing = sorted(set(fitted) - set(names))
    unseen = sorted(set(names) - set(fitted))
    if not missing and not unseen:
        return f"Put the columns in the same order as at the fit: {listing(fitted)}."
    return f"Missing from X: {listing(missing) or 'none'}. Unseen at the fit: {listing(unseen) or 'none'}."


def refusal(X: Any, error: Exception) -> str:
    """Why scikit-learn refused X. Its own words would print a flat array whole, or list every NumPy type."""
    if isinstance(error, np.exceptions.DTypePromotionError):
        return "Some column is not numeric. Turn dates and times into numbers, such as days from a start."
    if _is_flat(X):
        return "It needs rows and columns. Reshape your data: x[:, None] is one column, and x[None] is one row."
    return str(error)


def bic_of(loglik: float, parameters: int, n: float) -> float:
    """Schwarz's criterion. Lower is better."""
    return -2 * loglik + parameters * math.log(max(n, 1.0))


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A scikit-learn estimator that reports its doubts as findings."""

    findings_: tuple[Finding, ...]
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The doubts about the fit."""
        check_is_fitted(self)
        return self.findings_

    @property
    def ok(self) -> bool:
        """Whether no finding is grave."""
        return all_clear(self.findings)

    def _report(self, findings: Iterable[Finding]) -> None:
        self.findings_ = tuple(findings)
        warn_of(self.findings_)

    def _names(self) -> tuple[str, ...]:
        """The columns' names: a frame's own, or else x0, x1, …"""
        return tuple(getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)]))

    def _positions(self, columns: object) -> list[int]:
        """The positions of one column or of several different ones."""
        several = _as_list(columns)
        found = positions(several, self._names())
        if not found or len(set(found)) < len(found):
            raise ModelError(f"The columns are {several}. Name at least one, and none twice.")
        return found

    def _narrowed(self, kept: list[int]) -> Self:
        """A copy that knows only some of the columns, and has yet to adopt an estimate."""
        part: Self = clone(self)
        part.n_features_in_ = len(kept)
        if hasattr(self, "feature_names_in_"):
            part.feature_names_in_ = self.feature_names_in_[kept]
        return part

    def _learn_columns(self, count: int, names: Sequence[str] | None) -> None:
        """Record the number of columns and their names, under scikit-learn's attributes."""
        self.n_features_in_ = count
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _check_columns(self, count: int, names: Sequence[str] | None) -> None:
        """Refuse other columns than those of the fit, in the phrases that scikit-learn's users know and filter.

        Its own check will not do: before version 1.9 it finds no names in a frame of polars 2.
        """
        estimator = type(self).__name__
        was_named = hasattr(self, "feature_names_in_")
        if was_named and names is not None and tuple(names) != self._names():
            raise DataError(f"The feature names should match those of the fit. {_difference(names, self._names())}")
        if count != self.n_features_in_:
            expected = self.n_features_in_
            raise DataError(f"X has {count} features, but {estimator} is expecting {expected} features as input.")
        if was_named and names is None:
            warn(f"X does not have valid feature names, but {estimator} was fitted with feature names", UserWarning)
        if names is not None and not was_named:
            warn(f"X has feature names, but {estimator} was fitted without feature names", UserWarning)

    def _rows(self, X: Any, *, fitting: bool = False, infinite: bool = False, unnamed: bool = False) -> Floats:
        """X as floats. NaN passes only if the estimator's tags allow it, and ±inf only if `infinite`.

        With `unnamed`, the columns are taken to be those of the fit.
        """
        if not fitting:
            check_is_fitted(self)
        try:
            names = getattr(self, "feature_names_in_", None) if unnamed else column_names(X)
            rows: Floats = check_array(X, dtype=np.float64, ensure_all_finite=False, estimator=self, input_name="X")
        except (ValueError, np.exceptions.DTypePromotionError) as error:
            message = f"{type(self).__name__} cannot use X as its table of numbers. {refusal(X, error)}"
            raise DataError(message) from None
        if fitting:
            self._learn_columns(rows.shape[1], names)
        else:
            self._check_columns(rows.shape[1], names)
        if infinite:
            bad = np.isnan(rows)
        elif self.__sklearn_tags__().input_tags.allow_nan:
            bad = np.isinf(rows)
        else:
            bad = ~np.isfinite(rows)
        if bad.any():
            row, column = np.argwhere(bad)[0].tolist()
            name = self._names()[column]
            value = float(rows[row, column])
            what = "NaN" if math.isnan(value) else value
            move = "fill them in with Gaussian().impute" if math.isnan(value) else "correct them"
            message = f"Column {name} is {what} in row {row + 1}, which {type(self).__name__} cannot use."
            raise DataError(f"{message} Drop such rows or {move}.", name, row + 1, value)
        return rows

    def _points(self, X: Any, *, infinite: bool = False) -> Floats:
        """Rows at which to read a fit. If it has one column, bare values will do, whatever that was named."""
        check_is_fitted(self)
        if self.n_features_in_ > 1 or hasattr(X, "columns"):
            return self._rows(X, infinite=infinite)
        values = np.asarray(X) if hasattr(X, "to_frame") else X
        return self._rows(as_column(values), infinite=infinite, unnamed=True)

    def _sample(self, X: Any, sample_weight: ArrayLike | None) -> WeightedRows:
        """The checked training data."""
        rows = self._rows(X, fitting=True)
        return WeightedRows.tally(rows, check_weights(sample_weight, len(rows)), self._names())
