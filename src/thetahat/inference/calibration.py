"""Corrections to a profile's cut-offs for a small sample or an irregular fit, and when they are worth their cost."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from thetahat.engine.graph import ONE, Expr, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import opaque_functions
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.engine.special.tails import takes_integral
from thetahat.estimate.estimates import Estimates
from thetahat.families.traits import Event
from thetahat.inference import rstar
from thetahat.inference.canonical import draws_needed, has_closed_form
from thetahat.inference.counts import exact_roots, has_one_parameter
from thetahat.inference.profiles import Profiles
from thetahat.inference.simulated_root import simulate_cutoffs
from thetahat.language.factor import Factor, expressions_of
from thetahat.numerics.arrays import Array, Index, Mask

#: Below this many informative rows per parameter, χ² cut-offs miss their level enough to be worth correcting.
SMALL_SAMPLE = 40
#: The rows that one call may evaluate or refit in simulation: a few seconds of work.
BUDGET = 2e7
#: The same for intervals that are found in passing.
_PASSING_BUDGET = 1.5e6
#: Replicates for a simulated cut-off. The fewest leave ten in a tail of 2.5 %.
_REPS, _FEWEST_REPS = 2000, 400
#: What a refit costs apart from its rows, in rows; and a refit by continuation against one by Newton's method.
_OVERHEAD, _CONTINUATION_COST = 40, 3
#: A Python function is called once for each problem and each difference.
_OPAQUE_COST = 10_000
#: A row whose derivatives take integrals, against one in closed form.
_INTEGRAL_COST = 100


class Calibration(Enum):
    """How a cut-off was found, roughly from the most exact way to the least. A value is an Interval's `detail`."""

    NONE = ""
    T = "t"
    CHI_SQUARED = "chi2"
    PIVOT = "pivot"
    EXACT = "exact"
    MID_P = "mid-p"
    R_STAR = "r*"
    EDGE = "edge"
    SIMULATION = "simulation"


def least_exact(calibrations: Iterable[Calibration]) -> Calibration:
    """The one to report for an interval that rests on several cut-offs."""
    return max(calibrations, key=list(Calibration).index)


@dataclass(frozen=True)
class CalibrationOptions:
    """With `always`, large samples are calibrated too, and the budget cannot prevent it."""

    always: bool = False
    reps: int | None = None
    seed: int = 0
    #: Whether each end is a one-sided limit, even if both are asked for.
    one_sided: bool = False
    #: Whether the user waits for something else, as in printing. Refits that take integrals then count in full.
    in_passing: bool = False

    @property
    def budget(self) -> float:
        """The rows that may be evaluated or refitted in simulation."""
        return _PASSING_BUDGET if self.in_passing else BUDGET


def _informative_rows(factor: Factor, rows: Rows, dataset_index: Index) -> Array:
    """For each data set: the rows, but only events if censored, and at most the rarer outcome of counts."""
    if not factor.by_row:  # an outside measurement is a table of one row
        rows, dataset_index = NO_ROWS, np.zeros_like(dataset_index)
    counts, distribution = factor.counted(rows).counts(dataset_index), factor.distribution

    def by_row(expr: Expr) -> Array:
        values = data_values(expr, rows)
        return np.broadcast_to(values[dataset_index] if values.ndim == 2 else values, counts.shape)

    def total(values: Array | Mask) -> Array:
        return np.asarray(np.sum(counts * np.where(counts > 0, values, 0), axis=1))

    n: Array = counts.sum(axis=1)
    if factor.is_censored or factor.is_between:
        left, right = (total(np.isinf(by_row(end)) & (by_row(factor.seen) == 0)) for end in factor.ends)
        return np.asarray(n - np.maximum(left, right))
    if not distribution.discrete or distribution.event is Event.LABEL:
        return n
    events, most = total(by_row(factor.response)), distribution.support().high
    if most.has_parameters:
        return np.minimum(events, n)
    trials = total(by_row(most))
    binomial = distribution.binomial_trials()
    independent = trials if binomial and binomial.p is not None else n
    return np.minimum(np.minimum(events, trials - events), independent)


def _effective_share(factor: Factor, estimates: Estimates) -> Array | float:
    """Rows that are much alike make a small sample, however many they are."""
    share = factor.distribution.effective_share()
    if share is ONE:
        return 1.0
    rows = estimates.rows if share.by_row else NO_ROWS
    index = estimates.dataset_index if share.by_row else None
    return np.asarray(np.fmin(estimates.likelihood.evaluate([share], estimates.theta, rows, index)[0], 1).mean(axis=1))


def rows_per_parameter(estimates: Estimates) -> Array:
    """Each member's informative rows, or the groups of a latent if those are fewer, for each free parameter."""
    likelihood, index = estimates.likelihood, estimates.dataset_index
    rows = np.zeros(len(index))
    for factor in likelihood.observations:
        rows += _informative_rows(factor, estimates.rows, index) * _effective_share(factor, estimates)
    return np.asarray(np.minimum(rows, likelihood.n_groups(index)) / max(int(likelihood.free.sum()), 1))


def relative_cost(estimates: Estimates) -> float:
    """The time that the likelihood takes on a row, against that of a closed-form density."""
    opaque = opaque_functions(expressions_of(estimates.likelihood.observations))
    density = max(factor.distribution.cost for factor in estimates.likelihood.observations)
    return float(estimates.likelihood.cost) * (_OPAQUE_COST if opaque else density)


def takes_integrals(estimates: Estimates) -> bool:
    """Whether a row or its derivatives may need a quadrature or a solver, as a hazard or a censored gamma does."""
    return any(map(takes_integral, walk(factor.loglik() for factor in estimates.likelihood.observations)))


def evaluation_cost(estimates: Estimates) -> float:
    """The time that the likelihood takes on one simulated data set, in rows of a closed-form density."""
    rows = estimates.rows.counts(estimates.dataset_index).sum(axis=1).max()
    return (float(rows) + _OVERHEAD) * relative_cost(estimates)


def affordable_reps(cost: float) -> int:
    """The replicates of a test, if each takes as long as a fit to `cost` rows: 999, or as few as 199."""
    return int(np.clip(BUDGET // (100 * cost), 2, 10)) * 100 - 1


class Calibrator:
    """Gives each path of some profiles its end. A method settles those of the `chosen` paths that it can, if pending.

    `z` are the normal deviates of a lower and an upper end.
    """

    def __init__(self, profiles: Profiles, z: Array, options: CalibrationOptions | None) -> None:
        count = len(profiles.member)
        self.profiles = profiles
        self.z = np.tile(z, count // 2)
        self.options = options or CalibrationOptions()
        self.one_sided = self.options.one_sided or bool(np.isinf(z).any())
        self.pending = np.ones(count, dtype=bool)
        self.calibration = np.full(count, Calibration.NONE)
        self.rstar_failed = np.zeros(count, dtype=bool)
        #: The paths whose exact limit excludes every value that the parameter may take.
        self.out_of_range = np.zeros(count, dtype=bool)
        self.reps = np.zeros(count, dtype=np.intp)
        self.failed = np.zeros(count, dtype=np.intp)
        self._traced = np.zeros(count, dtype=bool)
        self.set_ends(np.isinf(self.z), self.z)

    def is_small(self) -> Mask:
        """The paths whose sample is small enough to be calibrated."""
        estimates = self.profiles.estimates
        if not estimates.likelihood.has_all_rows:  # the corrections would come from a sample of them
            return np.zeros(len(self.z), dtype=bool)
        return self.options.always | (rows_per_parameter(estimates) < SMALL_SAMPLE)[self.profiles.member]

    def set_ends(self, chosen: Mask, ends: Array) -> None:
        """Give ends that need no tracing."""
        self.profiles.ends.target[chosen] = ends[chosen]
        self.pending[chosen] = False

    def by_roots(self, chosen: Mask, calibration: Calibration, roots: Array) -> None:
        """Trace to known cut-offs, where they are not NaN."""
        paths = np.flatnonzero(chosen & self.pending & np.isfinite(roots))
        self.profiles.trace(paths, roots[paths])
        self._settle(paths, calibration)

    def by_counts(self) -> None:
        """Move one-sided limits on counts to their exact places, where one statistic is sufficient."""
        paths = np.flatnonzero(self.pending)
        if not self.one_sided or not len(paths) or not has_one_parameter(self.profiles.estimates.likelihood):
            return
        # At a low level too, the distribution is taken from a point on the limit's own side of the estimate.
        self.profiles.trace(paths, self.profiles.side[paths] * np.maximum(np.abs(self.z[paths]), 1))
        roots = np.full(len(self.z), np.nan)
        roots[paths] = exact_roots(self.profiles, paths, self.z[paths])
        self.out_of_range = roots == 0
        self.by_roots(self.pending, Calibration.EXACT, roots)

    def by_rstar(self, chosen: Mask, held: Mask) -> None:
        """Move the ends to where r* is z, if that is affordable. The `held` coordinates are taken as known."""
        paths, estimates = np.flatnonzero(chosen & self.pending), self.profiles.estimates
        if not len(paths):
            return
        if not self.options.always and not has_closed_form(estimates.likelihood):
            cost = draws_needed(estimates.likelihood) * evaluation_cost(estimates) * len(paths) * len(held)
            if cost > self.options.budget * len(estimates):
                return
        self._trace_uncorrected(paths)
        good = rstar.correct(self.profiles, paths, self.z[paths], held, self.options.seed, self.one_sided)
        self._settle(paths[good], Calibration.R_STAR)
        self.rstar_failed[paths] = ~good & ~np.isnan(self.profiles.ends.target[paths])

    def by_simulation(self, chosen: Mask, pivotal: bool = False, rough: bool = False) -> None:
        """Move the ends to simulated cut-offs, if enough replicates are affordable."""
        paths, options, estimates = np.flatnonzero(chosen & self.pending), self.options, self.profiles.estimates
        if not len(paths) or not estimates.likelihood.has_all_rows:
            return
        reps = options.reps
        if reps is None:
            fits = 1 + len(np.unique(paths // 2)) if pivotal else 12 * len(paths)
            cost = evaluation_cost(estimates) * fits * (_CONTINUATION_COST if rough or pivotal else 1)
            if options.in_passing and takes_integrals(estimates):
                cost *= _INTEGRAL_COST
            if options.budget / cost < _FEWEST_REPS and not options.always:
                return
            reps = int(np.clip(options.budget / cost, _FEWEST_REPS, _REPS))
        self._trace_uncorrected(paths)
        good, self.failed[paths] = simulate_cutoffs(
            self.profiles,
            paths,
            self.z[paths],
            reps,
            options.seed,
            pivotal=pivotal,
            rough=rough,
            one_sided=self.one_sided,
        )
        self.reps[paths] = reps
        self._settle(paths[good], Calibration.SIMULATION)

    def finish(self) -> None:
        """Give the remaining paths the χ² cut-off."""
        self._trace_uncorrected(np.flatnonzero(self.pending))

    def _trace_uncorrected(self, paths: Index) -> None:
        fresh = paths[~self._traced[paths]]
        self.profiles.trace(fresh, self.z[fresh])
        self._traced[fresh] = True

    def _settle(self, paths: Index, calibration: Calibration) -> None:
        self.calibration[paths] = calibration
        self.pending[paths] = False
