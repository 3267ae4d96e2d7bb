"""Profile intervals whose cut-offs allow for a small sample or an irregular fit: which correction serves which end."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import special

from thetahat.engine.graph import ONE, Expr
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import opaque_functions
from thetahat.engine.rows import Excerpt, Rows
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.inference import nonsmooth, rstar
from thetahat.inference.normal_errors import curve_root, noise_root, normal_errors
from thetahat.inference.pivots import spread_roots
from thetahat.inference.poles import at_poles, clear_of_poles
from thetahat.inference.profiles import Profiles, involved, profiles_of
from thetahat.inference.simulated_root import simulate_cutoffs
from thetahat.language.factor import end_shapes, expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask

#: The default interval is calibrated below this many informative rows per parameter.
SMALL = 40
REPS, _FEWEST_REPS = 2000, 400
#: What a refit costs apart from its rows, and a softened refit against a smooth one.
_OVERHEAD, _ROUGH = 40, 3
#: A Python function is called once for each problem and each difference.
_OPAQUE = 10_000


@dataclass(frozen=True)
class Effort:
    """How far calibration may go. `budget` limits the simulated rows that one call evaluates or refits."""

    always: bool = False
    reps: int | None = None
    seed: int = 0
    budget: float = 2e7


@dataclass(frozen=True)
class Bounds:
    """Intervals for peaks × expressions."""

    ends: Array
    #: How the cut-offs were found, such as "t", "r*" or "simulation", or "" for the plain profile.
    calibration: NDArray[np.str_]
    #: By how much the profile beat the maximum; the replicates simulated, and those of them that failed.
    excess: Array
    reps: Index
    failed: Index
    #: Whether an end has a GEV or GPD shape of -1, past which the likelihood is infinite.
    at_pole: Mask


def informative_rows(likelihood: LogLikelihood, rows: Rows, dataset_index: Index) -> Array:
    """For each set: the rows, but only events if censored, the rarer outcome if binary, and the groups of a latent."""
    counts, total = rows.counts(dataset_index), np.zeros(len(dataset_index))

    def by_row(expr: Expr) -> Array:
        values = data_values(expr, rows)
        return np.broadcast_to(values[dataset_index] if values.ndim == 2 else values, counts.shape)

    def summed(values: Array | Mask) -> Array:
        return np.asarray(np.sum(counts * np.where(counts > 0, values, 0), axis=1))

    for law in likelihood.observations:
        family = law.distribution
        if not law.by_row:
            total += 1
        elif law.kind in ("censored", "between"):
            left, right = (summed(np.isinf(by_row(end)) & (by_row(law.seen) == 0)) for end in law.ends)
            total += counts.sum(axis=1) - np.maximum(left, right)
        elif family.discrete and family.name != "categorical":
            events, most = summed(by_row(law.response)), family.support().high
            room = np.inf if most.has_parameters else summed(by_row(most)) - events
            trials = summed(by_row(most if family.name == "binomial" else ONE))
            total += np.minimum(np.minimum(events, room), trials)
        else:
            total += counts.sum(axis=1)
    return np.minimum(total, likelihood.on(rows).n_groups(dataset_index))


def rows_per_parameter(estimates: Estimates) -> Array:
    """The informative rows for each free parameter, by peak."""
    free = int(np.count_nonzero(estimates.likelihood.low < estimates.likelihood.high))
    return informative_rows(estimates.likelihood, estimates.rows, estimates.dataset_index) / max(free, 1)


def relative_cost(estimates: Estimates) -> float:
    """The time that the objective takes on a row, against a plain likelihood's."""
    opaque = opaque_functions(expressions_of(estimates.likelihood.observations))
    return float(estimates.likelihood.cost) * (_OPAQUE if opaque else 1)


def evaluation_cost(estimates: Estimates) -> float:
    """The time that the objective takes on one simulated data set, in plain rows."""
    return (float(estimates.rows.counts(estimates.dataset_index).sum(axis=1).max()) + _OVERHEAD) * relative_cost(
        estimates
    )


def normal_deviates(level: float, side: str) -> Array:
    """The signed roots of a lower and an upper end in a large sample. An open end's is infinite."""
    z = special.ndtri((1 + level) / 2 if side == "both" else level)
    return np.array([-math.inf if side == "upper" else -z, math.inf if side == "lower" else z])


def bounds_of(optimum: Optimum, exprs: Sequence[Expr], z: Array, effort: Effort | None) -> Bounds:
    """Profile intervals for one fit, calibrated unless `effort` is None."""
    optimum = clear_of_poles(optimum)
    # A target may fall as its probe rises, so a one-sided limit needs both of the probe's ends.
    both, flat = np.abs(z).min() * np.array([-1, 1]), nonsmooth.is_flat(optimum, exprs)

    def trace(probes: Sequence[Expr], root: float | None) -> tuple[Array, Array]:
        roots, spent = (both, effort) if root is None else (np.fmax(root, both[1]) * np.sign(both), None)
        profiles = _traced(optimum, profiles_of(optimum, probes), probes, roots, spent).profiles
        return profiles.values()[0], profiles.ends.theta.reshape(len(probes), 2, -1)

    work = _traced(optimum, profiles_of(optimum, exprs), exprs, z, effort, flat)
    bounds, short = work.bounds(), work.profiles.short.reshape(-1, 2)
    for at, expr in enumerate(exprs):
        if flat[at]:
            bounds.ends[0, at], bounds.calibration[0, at] = _past_flat(optimum, expr, z, both, effort)
        if z[0] < 0 < z[1] and not optimum.has(Status.NOT_CONVERGED):
            bounds.ends[0, at] = nonsmooth.widened(optimum, expr, bounds.ends[0, at], short[at], trace)
    return bounds


def _past_flat(optimum: Optimum, expr: Expr, z: Array, both: Array, effort: Effort | None) -> tuple[Array, str]:
    """The ends of a flat target, and their calibration. Its own profile goes on from the best point with a slope."""
    if not (probes := nonsmooth.probes_of(optimum, expr)) or not z[0] < 0 < z[1]:
        return np.where(np.isinf(z), z, np.nan), ""
    work = _traced(optimum, profiles_of(optimum, probes), probes, both, effort)
    points, how = nonsmooth.ways(optimum, work.profiles.ends.theta), max(work.bounds().calibration[0], key=len)
    values, sloped = nonsmooth.values_at(optimum, [expr], points)[0], nonsmooth.has_slope(optimum, expr, points)
    ends = np.where(np.isinf(z), z, [np.fmin.reduce(values), np.fmax.reduce(values)])
    for end, side in enumerate((-1, 1)):
        if np.isfinite(ends[end]) and len(moved := np.flatnonzero(sloped & (side * values > side * values[0]))):
            start = points[moved[np.argsort(values[moved])[len(moved) // 2]]]
            profiles = Profiles(Estimates.of(optimum), [expr], start=start[None])
            own = np.where(np.arange(2) == end, z, [-np.inf, np.inf])
            further = _traced(optimum, profiles, [expr], own, None if optimum.doubtful.any() else effort)
            ends[end] = side * np.fmax(side * ends[end], side * further.profiles.values()[0, 0, end])
    return ends, str(how)


def _traced(
    optimum: Optimum,
    profiles: Profiles,
    exprs: Sequence[Expr],
    z: Array,
    effort: Effort | None,
    skipped: Mask | None = None,
) -> _Work:
    work = _Work(profiles, z, effort or Effort())
    values = optimum.values(exprs)[work.profiles.which]
    # Toward a limit the likelihood only rises.
    with np.errstate(all="ignore"):
        limit = np.where(work.profiles.logged[work.profiles.which], np.log(values), values)
    work.close(np.isinf(limit) & (limit * work.profiles.side > 0), limit)
    if skipped is not None:
        work.close(skipped[work.profiles.which], limit)
    if effort is not None:
        _calibrate_fit(work, optimum, exprs)
    work.plain()
    ends = work.profiles.ends.target
    if optimum.has(Status.UNIDENTIFIED):  # a ridge that could not be followed to its end
        lost = optimum.undetermined(optimum.gradients(exprs))[work.profiles.which] & np.isnan(ends)
        ends[lost] = np.inf * work.profiles.side[lost]
    return work


def batch_bounds(estimates: Estimates, exprs: Sequence[Expr], z: Array, effort: Effort | None) -> Bounds:
    """The same for a batch of regular fits. An end that stopped at a target's kink is NaN: `bounds_of` finds it."""
    work = _Work(Profiles(estimates, exprs), z, effort or Effort())
    if effort is not None:
        small = work.small()
        work.normal(small)
        _calibrate_regular(work, small, np.zeros(estimates.theta.shape[1], dtype=bool))
    work.plain()
    bounds, kinked = work.bounds(), np.array([nonsmooth.has_switch(expr) for expr in exprs], dtype=bool)
    bounds.ends[work.profiles.short.reshape(bounds.ends.shape) & kinked[:, None]] = np.nan
    return bounds


def _calibrate_fit(work: _Work, optimum: Optimum, exprs: Sequence[Expr]) -> None:
    estimates, which, small = work.profiles.estimates, work.profiles.which, work.small()
    if optimum.has(Status.NOT_CONVERGED):
        return
    work.normal(small)
    doubtful = optimum.undetermined(optimum.gradients(exprs))[which]
    if not optimum.likelihood.has_prior and _has_certain_rows(optimum):
        # These rows have probability exp(-r²/2) at the end, and nothing is more extreme.
        # That is set to 1 - level: the mid-p rule for two sides, and the exact limit for one.
        drop = -math.log(special.ndtr(-np.abs(work.z[:2])).sum())
        running = optimum.free & ~estimates.likelihood.interior(optimum.theta)
        running[list(optimum.diverging)] = True
        stopped = (optimum.gradients(exprs)[:, running] != 0).any(axis=1)[which]
        work.settle(
            stopped & small, "mid-p" if np.isfinite(work.z).all() else "exact", np.sign(work.z) * math.sqrt(2 * drop)
        )
    if optimum.has(Status.UNIDENTIFIED | Status.SEPARATED | Status.TOO_FEW_DATA):
        return
    if optimum.has(Status.NONREGULAR):
        _calibrate_nonregular(work, optimum, exprs, doubtful)
        return
    # Refits cannot be trusted near an infinite likelihood, nor started where several parameters have run off.
    refittable = not optimum.has(Status.UNBOUNDED) and (not optimum.diverging or optimum.doubtful.sum() == 1)
    _calibrate_regular(work, small & ~doubtful, optimum.doubtful, refittable)
    work.simulate(small & doubtful & refittable & (work.effort.always or not optimum.likelihood.has_prior))


def _calibrate_nonregular(work: _Work, optimum: Optimum, exprs: Sequence[Expr], doubtful: Mask) -> None:
    """Simulation: at each end where the root's law depends on the parameters, if that is affordable, else once."""
    likelihood, which = optimum.likelihood, work.profiles.which
    edges = any(limit.edge for limit in likelihood.row_term.constraints)
    steep = edges and bool(end_shapes(likelihood.observations)) and optimum.doubtful[optimum.free].all()
    smooth_data = all(law.kind in ("exact", "censored") for law in likelihood.observations)
    pivotal = smooth_data and not steep and not optimum.has(Status.BOUNDARY)
    work.simulate(np.ones(len(which), dtype=bool), pivotal=pivotal, rough=not steep)
    work.simulate(work.unsimulated(), pivotal=True, rough=not steep)
    if edges and not steep:
        # A target that the edges alone determine has twice the drop χ² with 2 degrees of freedom, in the limit.
        gradients = optimum.gradients(exprs)
        spread = ((gradients @ optimum.covariance) * gradients).sum(axis=1)
        pinned = spread <= 1e-12 * ((gradients * optimum.unit) ** 2).sum(axis=1)
        missing = special.ndtr(-np.abs(work.z)).reshape(-1, 2).sum(axis=1).repeat(2)
        work.settle(pinned[which] & doubtful, "edge", np.sign(work.z) * np.sqrt(-2 * np.log(missing)))


def _calibrate_regular(work: _Work, chosen: Mask, held: Mask, refittable: bool = True) -> None:
    """A pivot, else r*, else simulation. A prior moves the root on purpose, so that is undone only on request."""
    if (chosen & work.pending).any():
        work.settle(chosen, "pivot", spread_roots(work.profiles, work.z))
    if not work.profiles.estimates.likelihood.has_prior:
        work.rstar(chosen, held)
    work.simulate(chosen & refittable & (work.broken | work.effort.always))


def _has_certain_rows(optimum: Optimum) -> bool:
    likelihood = optimum.likelihood
    if not optimum.doubtful.any() or all(
        o.kind == "exact" and not o.distribution.discrete for o in likelihood.observations
    ):
        return False
    estimates = Estimates.of(optimum)
    return bool((np.abs(optimum.likelihood.pointwise(estimates.theta, estimates.dataset_index)) < 1e-6).any())


@dataclass
class _Work:
    """The paths that still lack an end, and the ways to give them one. Each way leaves alone what it cannot settle."""

    profiles: Profiles
    z: Array
    effort: Effort
    pending: Mask = field(init=False)

    def __post_init__(self) -> None:
        count = len(self.profiles.owner)
        self.z = np.tile(self.z, count // 2)
        self.pending = np.ones(count, dtype=bool)
        #: The paths on which r* broke down, and those that were traced to their plain cut-off.
        self.broken, self._traced = np.zeros((2, count), dtype=bool)
        self._how = np.full(count, "", dtype="U10")
        self._reps, self._failed = np.zeros((2, count), dtype=np.intp)
        self.close(np.isinf(self.z), self.z)
        self._cost = evaluation_cost(self.profiles.estimates)

    def small(self) -> Mask:
        """The paths that are to be calibrated."""
        if isinstance(self.profiles.estimates.rows, Excerpt):  # the corrections would come from the sample
            return np.zeros(len(self.pending), dtype=bool)
        return self.effort.always | (rows_per_parameter(self.profiles.estimates) < SMALL)[self.profiles.owner]

    def unsimulated(self) -> Mask:
        return np.asarray(self._reps == 0)

    def close(self, chosen: Mask, ends: Array) -> None:
        """Give ends that need no tracing."""
        self.profiles.ends.target[chosen], self.pending[chosen] = ends[chosen], False

    def settle(self, chosen: Mask, how: str, roots: Array) -> None:
        """Trace to known cut-offs, where they are not NaN."""
        paths = np.flatnonzero(chosen & self.pending & np.isfinite(roots))
        self.profiles.trace(paths, roots[paths])
        self._how[paths], self.pending[paths] = how, False

    def _trace(self, paths: Index) -> None:
        fresh = paths[~self._traced[paths]]
        self.profiles.trace(fresh, self.z[fresh])
        self._traced[fresh] = True

    def plain(self) -> None:
        self._trace(np.flatnonzero(self.pending))

    def normal(self, chosen: Mask) -> None:
        """With normal errors: t for a target in the curve alone, and χ² for one in the sd alone."""
        profiles, estimates = self.profiles, self.profiles.estimates
        if not chosen.any() or (errors := normal_errors(estimates)) is None:
            return
        used = np.array([involved(estimates, expr) for expr in profiles.exprs])[profiles.which]
        n, df = errors.n[profiles.owner], errors.df[profiles.owner]
        in_noise, in_curve = used[:, errors.noise].any(axis=1), used[:, errors.curve].any(axis=1)
        with np.errstate(all="ignore"):
            self.settle(chosen & ~in_noise, "t", curve_root(self.z, n, df))
            if (chosen & in_noise & ~in_curve).any():
                sd = estimates.likelihood.observations[0].distribution.variance()
                slopes = profiles.targets(np.arange(len(n))).value_grad_hess(
                    estimates.theta[profiles.owner], np.arange(len(n))
                )[1]
                growth = estimates.likelihood.jacobian(
                    sd, estimates.theta[:1], estimates.rows, estimates.dataset_index[:1]
                )[0][:, errors.noise]
                rising = np.sign(slopes[:, errors.noise][:, 0] * np.nansum(growth))
                roots = np.where(rising == 0, np.nan, rising * noise_root(rising * self.z, n, df))
                self.settle(chosen & in_noise & ~in_curve, "chi2", roots)

    def rstar(self, chosen: Mask, held: Mask) -> None:
        paths, likelihood = np.flatnonzero(chosen & self.pending), self.profiles.estimates.likelihood
        draws = 0 if rstar.has_closed_form(likelihood) else rstar.draws_needed(likelihood)
        affordable = draws * self._cost * len(paths) * len(held) <= self.effort.budget * self.profiles.shape[0]
        if not len(paths) or not (affordable or self.effort.always):
            return
        self._trace(paths)
        good = rstar.correct(self.profiles, paths, self.z[paths], held, self.effort.seed)
        self._how[paths[good]], self.pending[paths[good]] = "r*", False
        self.broken[paths[~good]] = True

    def simulate(self, chosen: Mask, pivotal: bool = False, rough: bool = False) -> None:
        if not len(paths := np.flatnonzero(chosen & self.pending)) or isinstance(self.profiles.estimates.rows, Excerpt):
            return
        fits = 1 + len(np.unique(paths // 2)) if pivotal else 12 * len(paths)
        affordable = self.effort.budget / (self._cost * fits * (_ROUGH if rough or pivotal else 1))
        reps = self.effort.reps or int(min(REPS, max(affordable, _FEWEST_REPS * self.effort.always)))
        if reps < _FEWEST_REPS and not self.effort.reps:
            return
        self._trace(paths)
        good, self._failed[paths] = simulate_cutoffs(
            self.profiles, paths, self.z[paths], reps, self.effort.seed, pivotal=pivotal, rough=rough
        )
        self._reps[paths], self._how[paths[good]], self.pending[paths[good]] = reps, "simulation", False

    def bounds(self) -> Bounds:
        shape = self.profiles.shape
        ends = np.where(np.isinf(self.z).reshape(shape), self.z.reshape(shape), self.profiles.values())
        lower, upper = (self._how[side::2].reshape(shape[:2]) for side in (0, 1))
        how = np.where((lower == "") | (upper == "simulation"), upper, lower)
        excess, reps, failed = (
            x.reshape(shape).max(axis=2) for x in (self.profiles.ends.excess, self._reps, self._failed)
        )
        at_pole = at_poles(self.profiles.estimates.likelihood, self.profiles.ends.theta).reshape(shape)
        return Bounds(ends, how, excess, reps, failed, at_pole[..., 0] | at_pole[..., 1])
