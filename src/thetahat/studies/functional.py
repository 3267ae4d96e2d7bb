"""`functional`: the plug-in estimate of a statistic, with bootstrap error bars."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from thetahat.errors import DataError, FitError, ModelError, suggestion
from thetahat.findings import Finding, warn_of
from thetahat.inference.bca import acceleration, bca_deviates
from thetahat.inference.intervals import Interval
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.chunks import chunk_size
from thetahat.options import check_level, check_seed, whole_number
from thetahat.result import Result
from thetahat.studies.observed import observe
from thetahat.studies.statistics import Statistic
from thetahat.tables import make_frame
from thetahat.work import Workers, ignore_warnings, run_each

_METHODS = ("bca", "percentile", "basic")
_MOST_ROWS = 20_000_000
_MOST_REPLICATES = 50_000_000
#: Resampled values held at once. It fixes what a seed draws.
_CHUNK = 2**20
_JACKKNIFE_WORK = 4_000_000  # up to this many rows × rows, the jackknife leaves out one row at a time
#: Resamples of fewer rows understate the error by more than 6 %, which is √((n - 1)/n).
_FEWEST_ROWS = 8
#: Past this share of failed resamples, the others no longer stand for the tails of an interval.
_MOST_FAILED = 0.05


def functional(
    statistic: str | Callable[..., Any],
    data: object,
    *columns: object,
    p: ArrayLike | None = None,
    weights: object = None,
    level: float = 0.95,
    method: str = "bca",
    reps: int | None = None,
    seed: int = 0,
    workers: Workers = None,
) -> Functional:
    """Compute a statistic of the data, and resample the rows for its bias, standard error and interval.

    Args:
        statistic: "mean", "median", "variance", "sd", "skewness", "quantile", "covariance", "correlation", or a
            function that takes one array for each column and returns a number or an array.
        data: A sequence of values, a path, a frame, a dict of columns, or an array of rows × columns.
        columns: The names of the table's columns to use (by default all), or further sequences, paired with the first.
        p: The probability of a "quantile", or several.
        weights: How often each row occurred: a column's name, or a sequence of whole numbers.
        level: The interval's confidence level.
        method: "bca", "percentile" or "basic".
        reps: The number of resamples: by default 9,999, falling to 999 for large data.
        seed: Seeds the resampling.
        workers: A number of threads, an executor or a Dask client.
    """
    level, method, seed = check_level(level), _check_method(method), check_seed(seed)
    reps = None if reps is None else whole_number(reps, "reps", least=20)
    seen = observe([data, *columns], weights)
    n = seen.n
    if not 2 <= n <= _MOST_ROWS:
        raise DataError(
            f"The bootstrap takes from 2 to {_MOST_ROWS:,} rows, counted with weights, but there are {n:,}."
        )
    rows = seen.values if seen.counts is None else seen.values.repeat(seen.counts.astype(np.intp), axis=1)
    computed = Statistic.of(statistic, seen, rows, p)
    if not np.isfinite(computed.estimate).all():
        raise FitError(f"The {computed.name} of the data is {computed.estimate}. Is a column constant, or a divisor 0?")
    reps = int(np.clip(50_000_000 // n, 999, 9999)) if reps is None else reps
    if reps * computed.estimate.size > _MOST_REPLICATES:
        raise ModelError(
            f"{reps:,} resamples of {computed.estimate.size:,} values pass the limit of {_MOST_REPLICATES:,}."
        )

    size = max(min(8 * _CHUNK // n, 1000), 20)
    seeds = np.random.SeedSequence(seed).spawn(-(-reps // size))
    tasks = [(computed, min(size, reps - i * size), own) for i, own in enumerate(seeds)]
    replicates: Array = np.hstack(run_each(_resample, tasks, workers, "Resampling"))
    usable = np.isfinite(replicates).all(axis=0)
    if usable.sum() < 10:
        raise FitError(f"{computed.name} fails on nearly every resample. It must allow for rows that repeat.")
    influence = _influence(computed, np.random.default_rng(seed))
    findings = (*_findings(computed, replicates[:, usable], reps, influence, n), *seen.findings)
    warn_of(findings)
    kept = replicates[:, usable].T.reshape(-1, *computed.estimate.shape)
    kept.flags.writeable = computed.estimate.flags.writeable = False
    accelerations = np.array([acceleration(own) for own in influence])
    facts = (n, seen.dropped, level, method, findings)
    return Functional(computed.name, seen.names, _shaped(computed.estimate), kept, *facts, accelerations, seen.kind)


def _check_method(method: object) -> str:
    if (name := str(method).lower()) not in _METHODS:
        raise ModelError(f"A bootstrap interval has no method {method!r}.{suggestion(name, _METHODS)}")
    return name


def _shaped(values: Array) -> Any:
    return values if values.ndim else float(values)


def _resample(task: tuple[Statistic, int, np.random.SeedSequence]) -> Array:
    from scipy import stats

    statistic, count, seed = task
    n = statistic.columns.shape[1]
    with np.errstate(all="ignore"), ignore_warnings():  # of degenerate resamples, which become findings
        found = stats.bootstrap(
            (np.arange(n),),
            lambda rows, axis: statistic(np.atleast_2d(rows)),
            n_resamples=count,
            batch=chunk_size(n, _CHUNK),
            vectorized=True,
            method="percentile",
            rng=np.random.default_rng(seed),
        )
    return np.asarray(found.bootstrap_distribution)


def _influence(statistic: Statistic, rng: np.random.Generator) -> Array:
    """Jackknife influences as shares of the largest, shape (values, groups).

    Random groups of rows give the same acceleration as single rows, and keep the work linear in n.
    """
    n = statistic.columns.shape[1]
    groups = min(n, max(_JACKKNIFE_WORK // n, 100))
    member = rng.permutation(n) % groups
    left = np.hstack([statistic(np.flatnonzero(member != group)[None]) for group in range(groups)])
    left = np.where(np.isfinite(left), left - statistic.estimate.reshape(-1, 1), 0)
    influence = left.mean(axis=1, keepdims=True) - left
    largest = np.abs(influence).max(axis=1, keepdims=True)
    return np.asarray(np.divide(influence, largest, out=np.zeros_like(influence), where=largest > 0))


def pile_up(replicates: Array, estimate: Array, columns: Array) -> Mask:
    """For each value: whether a tenth of the replicates are an extreme of the data, or lie on one side of it alone.

    A maximum is missed by 37 % of resamples. A tied median that few resamples leave is coarse, but sound.
    """
    sides = np.stack([replicates < estimate, replicates > estimate]).mean(axis=2)
    one_sided = (sides.min(axis=0) < 0.01) & (sides.max(axis=0) > 0.1)
    return np.asarray(one_sided | (np.isin(replicates, [columns.min(axis=1), columns.max(axis=1)]).mean(axis=1) > 0.1))


def mostly_tied(replicates: Array, estimate: Array) -> Mask:
    """For each value: whether over 40 % of the replicates equal the estimate, so that quantiles move in steps."""
    return np.asarray((replicates != estimate).mean(axis=1) < 0.6)


def one_row_dominates(influence: Array, n: int) -> Mask:
    """For each value: whether the largest influence gives half the variance. Below 20 rows that is no surprise."""
    return np.asarray((n >= 20) & influence.any(axis=1) & ((influence**2).sum(axis=1) < 2))


def _findings(statistic: Statistic, replicates: Array, reps: int, influence: Array, n: int) -> Iterator[Finding]:
    name, estimate = statistic.name, statistic.estimate.reshape(-1, 1)
    if n < _FEWEST_ROWS:
        yield Finding("too_few_data", (name,), f"Resamples of {n} rows understate the error. Fit a family.", grave=True)
    if failed := reps - replicates.shape[1]:
        message = f"{name} failed or was not finite on {failed:,} of {reps:,} resamples, which are left out."
        yield Finding("not_converged", (name,), message, grave=failed > _MOST_FAILED * reps)
    varies = np.ptp(replicates, axis=1) > 0
    if not varies.any():
        message = f"Every resample gives the same {name}, as the values are tied. The error is unknown, not 0."
        yield Finding("ties", (name,), message, grave=True)
        return
    replicates, estimate, influence = replicates[varies], estimate[varies], influence[varies]
    if (pile_up(replicates, estimate, statistic.columns) & influence.any(axis=1)).any():
        message = (
            f"The resamples of {name} pile up at one end, as for a maximum, an extreme quantile or a "
            "count of distinct values. The bootstrap does not hold for such a statistic. Fit a family instead."
        )
        yield Finding("nonregular", (name,), message, grave=True)
    elif mostly_tied(replicates, estimate).any():
        message = f"Most resamples of {name} take one of a few tied values, so the interval is coarse."
        yield Finding("ties", (name,), message)
    elif one_row_dominates(influence, n).any():
        message = (
            f"One row accounts for most of the variance of {name}. With so heavy a tail the interval is too short. "
            "Check that row, or use a statistic such as the median."
        )
        yield Finding("outliers", (name,), message)


@dataclass(frozen=True, eq=False, repr=False)
class Functional(Result):
    """A statistic and its bootstrap. Each figure is a number, or an array if the statistic is one."""

    _exported = (
        "name",
        "columns",
        "estimate",
        "bias",
        "se",
        "low",
        "high",
        "level",
        "method",
        "n",
        "dropped",
        "findings",
    )

    name: str
    columns: tuple[str, ...]
    estimate: Any
    #: The statistic of each resample, along the first axis.
    replicates: Array
    n: int
    dropped: int
    level: float
    method: str
    findings: tuple[Finding, ...]
    _acceleration: Array
    _kind: str = "polars"

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each value of the statistic."""
        return tuple(self.name + (str(list(at)) if at else "") for at in np.ndindex(np.shape(self.estimate)))

    @property
    def bias(self) -> Any:
        """The resamples' mean less the estimate."""
        return _shaped(np.mean(self.replicates - self.estimate, axis=0))

    @property
    def se(self) -> Any:
        """The resamples' standard deviation."""
        return _shaped(np.hypot.reduce(self.replicates - self.estimate - self.bias) / (len(self.replicates) - 1) ** 0.5)

    @cached_property
    def _ends(self) -> Array:
        return self._limits(self.level, self.method).reshape(2, *np.shape(self.estimate))

    @property
    def low(self) -> Any:
        """The interval's lower end."""
        return _shaped(self._ends[0].copy())

    @property
    def high(self) -> Any:
        """The interval's upper end."""
        return _shaped(self._ends[1].copy())

    def _limits(self, level: float, method: str) -> Array:
        """Efron's (1987) limits, interpolated between the replicates: shape (2, values)."""
        replicates, estimate = self.replicates.reshape(len(self.replicates), -1), np.ravel(self.estimate)
        z = special.ndtri([[(1 - level) / 2], [(1 + level) / 2]]) * np.ones(len(estimate))
        if method == "bca":
            each = zip(replicates.T, estimate, self._acceleration, z.T, strict=True)
            z = np.array([bca_deviates(*own) for own in each]).T
        ends = np.array([np.quantile(*pair) for pair in zip(replicates.T, special.ndtr(z).T, strict=True)]).T
        return np.asarray(2 * estimate - ends[::-1] if method == "basic" else ends)

    def interval(self, level: float | None = None, method: str | None = None) -> Any:
        """An Interval from the same resamples, at any level and by any method. For an array, a tuple of them."""
        level = self.level if level is None else check_level(level)
        method = self.method if method is None else _check_method(method)
        values = zip(self.names, np.ravel(self.estimate).tolist(), self._limits(level, method).T.tolist(), strict=True)
        found = tuple(
            Interval(name, at, low, high, level, method, self.findings, frame=self._kind)
            for name, at, (low, high) in values
        )
        return found if np.ndim(self.estimate) else found[0]

    def table(self) -> Any:
        """A frame with the columns name, estimate, bias, se, low and high."""
        figures = {key: np.ravel(getattr(self, key)) for key in ("estimate", "bias", "se", "low", "high")}
        return make_frame({"name": self.names, **figures}, self._kind)

    def plot(self) -> Any:
        """A matplotlib figure of the resamples, the estimate and the interval."""
        from thetahat.report.plug_in_plots import plot_functional

        return plot_functional(self)

    def _text(self) -> str:
        from thetahat.report.plug_in import functional_text

        return functional_text(self)
