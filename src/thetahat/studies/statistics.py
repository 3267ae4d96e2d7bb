"""A statistic of some columns, by name or as the user's function, computed on many resamples at once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.errors import ModelError, listing, suggestion
from thetahat.numerics.arrays import Array, Index
from thetahat.studies.bands import check_shares
from thetahat.studies.observed import Observed
from thetahat.work import ignore_warnings


def _centred(x: Array, axis: int) -> Array:
    shifted = x - x.take([0], axis)  # exactly 0 for a constant
    return np.asarray(shifted - shifted.mean(axis, keepdims=True))


def _standardised(x: Array, axis: int) -> Array:
    x = _centred(x, axis)
    x /= np.abs(x).max(axis, keepdims=True)
    return np.asarray(x / np.sqrt((x * x).mean(axis, keepdims=True)))


def _covariance(x: Array, y: Array, axis: int = -1) -> Array:
    return np.asarray((_centred(x, axis) * _centred(y, axis)).mean(axis))


def _correlation(x: Array, y: Array, axis: int = -1) -> Array:
    return np.asarray((_standardised(x, axis) * _standardised(y, axis)).mean(axis).clip(-1, 1))


def _skewness(x: Array, axis: int = -1) -> Array:
    z = _standardised(x, axis)
    return np.asarray((z * z * z).mean(axis))


#: Name -> the function, and how many columns it takes.
_NAMED: dict[str, tuple[Callable[..., Any], int]] = {
    "mean": (np.mean, 1),
    "median": (np.median, 1),
    "variance": (np.var, 1),
    "sd": (np.std, 1),
    "skewness": (_skewness, 1),
    "quantile": (np.quantile, 1),
    "covariance": (_covariance, 2),
    "correlation": (_correlation, 2),
}


@dataclass(frozen=True)
class Statistic:
    """A function with one argument for each column, and its value on all the rows."""

    name: str
    function: Callable[..., Any]
    columns: Array
    estimate: Array
    batched: bool = False

    @classmethod
    def of(cls, statistic: object, seen: Observed, columns: Array, p: object) -> "Statistic":
        """Check a statistic, and compute it once."""
        if (isinstance(statistic, str) and statistic == "quantile") != (p is not None):
            raise ModelError('The statistic "quantile" and p go together, as in functional("quantile", values, p=0.9).')
        name, function = _named(statistic, seen, p) if isinstance(statistic, str) else _own(statistic, seen)
        try:
            with np.errstate(all="ignore"):
                estimate = _numbers(function(*columns.copy()))
        except Exception as error:  # the user's function can fail in any way
            raise ModelError(
                f"{name} failed on the data ({type(error).__name__}: {error}). It gets one array for each column "
                f"({listing(seen.names)}), and must return a number or an array of numbers."
            ) from error
        return cls(name, function, columns, estimate)._in_batches()

    def _in_batches(self) -> "Statistic":
        """Use the function's `axis` argument, if it has one that gives the same values as separate calls."""
        trial = np.random.default_rng(0).integers(self.columns.shape[1], size=(3, self.columns.shape[1]))
        batched = replace(self, batched=True)
        try:
            same = np.allclose(batched(trial), self(trial), rtol=1e-9, atol=0, equal_nan=True)
        except Exception:  # most often it has no such argument
            return self
        return batched if same else self

    def __call__(self, rows: Index) -> Array:
        """The statistic of each set of rows: (sets, rows) -> (values, sets). It is NaN where it fails."""
        with np.errstate(all="ignore"), ignore_warnings():
            if self.batched:
                values = _numbers(self.function(*(column[rows] for column in self.columns), axis=-1))
                return values.reshape(self.estimate.size, len(rows))
            return np.array([self._once(some) for some in rows]).T

    def _once(self, rows: Index) -> Array:
        try:
            return _numbers(self.function(*self.columns[:, rows])).reshape(self.estimate.size)
        except Exception:  # a resample can be degenerate; the failures are counted and reported
            return np.full(self.estimate.size, np.nan)


def _numbers(value: Any) -> Array:
    array = np.asarray(getattr(value, "statistic", value))  # scipy's results hold a p-value too
    if array.dtype.kind not in "biuf" or not array.size:
        raise TypeError(f"it returned {value!r:.60}")
    return array.astype(np.float64)


def _named(name: str, seen: Observed, p: object) -> tuple[str, Callable[..., Any]]:
    if name not in _NAMED:
        raise ModelError(f"There is no statistic {name}.{suggestion(name, _NAMED)} A function of your own works too.")
    function, needs = _NAMED[name]
    if len(seen.names) != needs:
        raise ModelError(
            f"The {name} is of {'one column' if needs == 1 else 'two columns'}, but the data have "
            f"{listing(seen.names)}. Give the columns, or their names after the table."
        )
    if p is None:
        return name, function
    shares = check_shares("p", p)
    return name if shares.ndim else f"quantile({shares:g})", partial(function, q=shares)


def _own(function: object, seen: Observed) -> tuple[str, Callable[..., Any]]:
    if not callable(function):
        raise ModelError(f"The statistic comes first: a name or a function, not a {type(function).__name__}.")
    name = getattr(function, "__name__", "").replace("<lambda>", "") or "statistic"
    try:
        arguments = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        arguments = []
    if "axis" in arguments[: len(seen.names)]:
        raise ModelError(f"{name} takes fewer columns than {listing(seen.names)}. Name those to use after the table.")
    return name, function
