"""Many fits of one model from a known start: to groups, to folds, or to replicates that are drawn here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol, TypeVar

import numpy as np

from thetahat.estimate.estimates import Estimates
from thetahat.likelihood.base import LogLikelihood, Simulator
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective, best_of
from thetahat.optimize.result import OptimizeResult
from thetahat.tables.units import Units
from thetahat.work import Workers, run_each

Summary = TypeVar("Summary")
#: (objective, starts, dataset_index) -> the maxima. `maximise` is one, and so is a constrained or a rougher solver.
Solver = Callable[[Objective, Array, Index], OptimizeResult]

#: Added to the logarithmic coordinates in turn. A wider spread often makes a start possible.
_WIDENINGS = np.array([0.0, 1.0, 3.0])
#: The most numbers in one chunk of resamples.
_RESAMPLED_CELLS = 1 << 21


def refit(likelihood: LogLikelihood, start: Array, solver: Solver = maximise) -> Estimates:
    """Fit each data set of the likelihood's rows.

    `start` is one point, or one for each data set, or several of those from which each data set takes its best.
    """
    shape = likelihood.rows.n_datasets, likelihood.transform.size
    if start.ndim > 1:
        shape = start.shape[-2:]
    dataset_index = np.arange(shape[0]) % likelihood.rows.n_datasets
    if start.ndim == 3:
        start = best_of(likelihood, start, dataset_index)[0]
    result = solver(likelihood, np.array(np.broadcast_to(start, shape)), dataset_index)
    return Estimates(likelihood, result.theta, dataset_index, result)


def widened_starts(likelihood: LogLikelihood, start: Array) -> Array:
    """For `refit`: one point for every data set, as it is and with ever wider spreads."""
    options = start + _WIDENINGS[:, None] * likelihood.transform.logged
    return np.repeat(options[:, None], likelihood.rows.n_datasets, axis=1)


class Source(Protocol):
    """Where replicate data sets come from. It pickles, so that other processes can draw from it."""

    @property
    def chunk(self) -> int:
        """How many to draw at once, so that memory stays small."""

    def draw(self, count: int, rng: np.random.Generator) -> LogLikelihood:
        """The likelihood of that many data sets."""


@dataclass(frozen=True, eq=False)
class Simulated:
    """Data sets drawn from the model at `theta`, each like the data set `imitated` of the simulator's rows."""

    simulator: Simulator
    theta: Array
    imitated: int = 0

    @property
    def chunk(self) -> int:
        return self.simulator.chunk

    def draw(self, count: int, rng: np.random.Generator) -> LogLikelihood:
        rows = self.simulator.rows(np.tile(self.theta, (count, 1)), rng, np.full(count, self.imitated))
        return self.simulator.likelihood.on(rows)


@dataclass(frozen=True, eq=False)
class Resampled:
    """Data sets made of the observed units, drawn with replacement."""

    likelihood: LogLikelihood
    units: Units

    @cached_property
    def chunk(self) -> int:
        cells = max(self.likelihood.rows.size, self.likelihood.transform.size**2)
        return max(1, _RESAMPLED_CELLS // cells)

    def draw(self, count: int, rng: np.random.Generator) -> LogLikelihood:
        return self.likelihood.on(self.units.resample(count, rng))


def replicate(
    source: Source,
    start: Array,
    summarise: Callable[[Estimates, np.random.Generator], Summary],
    reps: int,
    seed: int,
    *,
    solver: Solver = maximise,
    most: int | None = None,
    label: str = "Refitting simulated data",
    workers: Workers = None,
    until: Callable[[list[Summary]], bool] | None = None,
) -> list[Summary]:
    """Draw `reps` data sets, refit them from `start`, and give what `summarise` makes of each chunk of estimates.

    A chunk has at most `most` data sets, and a generator of its own, so that workers do not change a result. No more
    are drawn once `until` holds of the summaries.
    """
    size = max(1, min(source.chunk, most or reps))
    chunks = [(min(size, reps - first), [seed, number]) for number, first in enumerate(range(0, reps, size))]
    run = partial(_one_chunk, source, start, summarise, solver)
    return run_each(run, chunks, workers, label, sizes=[count for count, _ in chunks], until=until)


def _one_chunk(
    source: Source,
    start: Array,
    summarise: Callable[[Estimates, np.random.Generator], Summary],
    solver: Solver,
    chunk: tuple[int, list[int]],
) -> Summary:
    count, seed = chunk
    rng = np.random.default_rng(seed)
    return summarise(refit(source.draw(count, rng), np.tile(start, (count, 1)), solver), rng)
