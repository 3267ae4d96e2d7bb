"""Profile intervals for one fit or a batch: which calibration serves which end."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from thetahat.engine.graph import ZERO, Expr
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import CERTAIN, Optimum
from thetahat.estimate.status import Status
from thetahat.inference import nonsmooth
from thetahat.inference.calibration import Calibration, CalibrationOptions, Calibrator, least_exact
from thetahat.inference.normal_errors import normal_errors
from thetahat.inference.pivots import spread_roots
from thetahat.inference.poles import at_poles, clear_of_poles
from thetahat.inference.profiles import Profiles, profiles_of
from thetahat.numerics.arrays import Array, Mask

#: A target whose variance is below this share of its conditional variance is determined by edges alone.
_NO_VARIANCE = 1e-12


@dataclass(frozen=True)
class ProfileInterval:
    """The interval of one expression."""

    ends: Array
    calibration: Calibration
    #: By how much the profile beat the maximum; the replicates simulated, and those of them that failed.
    excess: float
    reps: int
    failed: int
    #: Whether an end has a GEV or GPD shape of -1, past which the likelihood is infinite.
    at_pole: bool
    #: Whether an exact limit excludes the whole range, and was put on the bound.
    out_of_range: bool


def normal_deviates(level: float, side: str) -> Array:
    """The signed roots of a lower and an upper end in a large sample. An open end's is infinite."""
    z = special.ndtri((1 + level) / 2 if side == "both" else level)
    return np.array([-math.inf if side == "upper" else -z, math.inf if side == "lower" else z])


def profile_intervals(
    optimum: Optimum, exprs: Sequence[Expr], z: Array, options: CalibrationOptions | None
) -> list[ProfileInterval]:
    """The intervals of one fit, calibrated unless `options` is None."""
    optimum = clear_of_poles(optimum)
    if options is not None:
        options = replace(options, one_sided=bool(np.isinf(z).any()))

    def trace(surrogates: Sequence[Expr], root: float | None) -> tuple[Array, Array]:
        roots = _two_sided(z, root or 0.0)
        profiles = _traced(optimum, surrogates, roots, options if root is None else None).profiles
        return profiles.values()[0], profiles.ends.theta.reshape(len(surrogates), 2, -1)

    flat = nonsmooth.is_flat(optimum, exprs)
    calibrator = _traced(optimum, exprs, z, options, skipped=flat)
    profiles, found = calibrator.profiles, []
    at_pole = at_poles(optimum.likelihood, profiles.ends.theta, profiles.member)
    for at, ends in enumerate(np.where(np.isinf(z), z, profiles.values()[0])):
        paths = profiles.which == at
        calibration = least_exact(calibrator.calibration[paths])
        if flat[at]:
            ends, calibration = _of_flat_target(optimum, exprs[at], z, options)
        if z[0] < 0 < z[1] and not optimum.has(Status.NOT_CONVERGED):
            ends = nonsmooth.widened(optimum, exprs[at], ends, profiles.short[paths], trace)
        excess = float(profiles.ends.excess[paths].max())
        reps, failed = int(calibrator.reps[paths].max()), int(calibrator.failed[paths].max())
        flags = bool(at_pole[paths].any()), bool(calibrator.out_of_range[paths].any())
        found.append(ProfileInterval(ends, calibration, excess, reps, failed, *flags))
    return found


def batch_ends(estimates: Estimates, exprs: Sequence[Expr], z: Array, options: CalibrationOptions | None) -> Array:
    """The ends for regular fits, shape (members, expressions, 2). One that stopped at a target's kink is NaN."""
    profiles = Profiles(estimates, exprs)
    calibrator = Calibrator(profiles, z, options)
    if options is not None:
        small = calibrator.is_small()
        _calibrate_normal(calibrator, small)
        calibrator.by_counts()
        _calibrate_regular(calibrator, small, np.zeros(estimates.theta.shape[1], dtype=bool))
    calibrator.finish()
    kinked = np.array([nonsmooth.has_switch(expr) for expr in exprs], dtype=bool)
    stopped = profiles.short.reshape(profiles.shape) & kinked[:, None]
    return np.where(stopped, np.nan, np.where(np.isinf(z), z, profiles.values()))


def _two_sided(z: Array, least: float = 0.0) -> Array:
    """A target may fall as its surrogate rises, so even a one-sided limit needs both of the surrogate's ends."""
    return np.asarray(np.fmax(least, np.abs(z).min()) * np.array([-1, 1]))


def _of_flat_target(
    optimum: Optimum, expr: Expr, z: Array, options: CalibrationOptions | None
) -> tuple[Array, Calibration]:
    """The extremes met within its surrogates' intervals, and then on its own profile from a point with a slope."""
    surrogates = nonsmooth.surrogates_of(optimum, expr)
    if not surrogates or not z[0] < 0 < z[1]:
        return np.where(np.isinf(z), z, np.nan), Calibration.NONE
    calibrator = _traced(optimum, surrogates, _two_sided(z), options)
    points = nonsmooth.segments(optimum, calibrator.profiles.ends.theta)
    values = nonsmooth.values_at(optimum, [expr], points)[0]
    sloped = nonsmooth.has_slope(optimum, expr, points)
    ends = np.where(np.isinf(z), z, [np.fmin.reduce(values), np.fmax.reduce(values)])
    for end, side in enumerate((-1, 1)):
        moved = np.flatnonzero(sloped & (side * values > side * values[0]))
        if np.isfinite(ends[end]) and len(moved):
            median = moved[np.argsort(values[moved])[len(moved) // 2]]
            one_sided = np.where(np.arange(2) == end, z, [-np.inf, np.inf])
            further = _traced(optimum, [expr], one_sided, None if optimum.doubtful.any() else options, points[[median]])
            ends[end] = side * np.fmax(side * ends[end], side * further.profiles.values()[0, 0, end])
    return ends, least_exact(calibrator.calibration)


def _traced(
    optimum: Optimum,
    exprs: Sequence[Expr],
    z: Array,
    options: CalibrationOptions | None,
    start: Array | None = None,
    skipped: Mask | None = None,
) -> Calibrator:
    profiles = profiles_of(optimum, exprs, start)
    calibrator = Calibrator(profiles, z, options)
    estimate = profiles.as_traced(optimum.values(exprs))
    calibrator.set_ends(estimate * profiles.side == np.inf, estimate)  # toward a limit the likelihood only rises
    if skipped is not None:
        calibrator.set_ends(skipped[profiles.which], estimate)
    if options is not None and not optimum.has(Status.NOT_CONVERGED):
        _calibrate_fit(calibrator, optimum, exprs)
    calibrator.finish()
    if optimum.has(Status.UNIDENTIFIED):  # a ridge that could not be followed to its end
        lost = optimum.undetermined(optimum.gradients(exprs))[profiles.which] & np.isnan(profiles.ends.target)
        calibrator.set_ends(lost, np.inf * profiles.side)
    return calibrator


def _calibrate_fit(calibrator: Calibrator, optimum: Optimum, exprs: Sequence[Expr]) -> None:
    likelihood, z, small = optimum.likelihood, calibrator.z, calibrator.is_small()
    gradients = optimum.gradients(exprs)[calibrator.profiles.which]
    doubtful = optimum.undetermined(gradients)
    _calibrate_normal(calibrator, small)
    calibrator.by_counts()
    if small.any() and not likelihood.has_prior and has_certain_outcome(optimum):
        # Such an outcome has probability exp(-r²/2) at the end, and nothing is more extreme.
        # That is set to 1 - level: the mid-p rule for two sides, and the exact limit for one.
        at_limit = optimum.free & ~likelihood.interior(optimum.theta)
        at_limit[list(optimum.diverging)] = True
        calibration = Calibration.MID_P if np.isfinite(z).all() else Calibration.EXACT
        calibrator.by_roots(small & (gradients[:, at_limit] != 0).any(axis=1), calibration, _exponential_roots(z))
    if optimum.has(Status.UNIDENTIFIED | Status.SEPARATED | Status.TOO_FEW_DATA):
        return
    if optimum.has(Status.NONREGULAR):
        _calibrate_nonregular(calibrator, optimum, gradients, doubtful)
        return
    # Refits cannot be trusted near an infinite likelihood, nor started where several parameters diverge.
    refittable = not optimum.has(Status.UNBOUNDED) and (not optimum.diverging or optimum.doubtful.sum() == 1)
    _calibrate_regular(calibrator, small & ~doubtful, optimum.doubtful, refittable)
    if refittable and (calibrator.options.always or not likelihood.has_prior):
        calibrator.by_simulation(small & doubtful)


def _exponential_roots(z: Array) -> Array:
    """The cut-offs for a drop in log-likelihood that is exponential, with both tails' probability given to one."""
    return np.asarray(np.sign(z) * math.sqrt(-2 * math.log(special.ndtr(-np.abs(z[:2])).sum())))


def _calibrate_normal(calibrator: Calibrator, chosen: Mask) -> None:
    """With normal errors: t for a target in the curve alone, and χ² for one in the sd alone."""
    profiles = calibrator.profiles
    if chosen.any() and (errors := normal_errors(profiles.estimates)):
        calibrator.by_roots(chosen, Calibration.T, errors.curve_roots(profiles, calibrator.z))
        calibrator.by_roots(chosen, Calibration.CHI_SQUARED, errors.noise_roots(profiles, calibrator.z))


def _calibrate_regular(calibrator: Calibrator, chosen: Mask, held: Mask, refittable: bool = True) -> None:
    """A pivot, else r*, else simulation. A prior moves the root on purpose, so that is undone only on request."""
    if (chosen & calibrator.pending).any():
        calibrator.by_roots(chosen, Calibration.PIVOT, spread_roots(calibrator.profiles, calibrator.z))
    if not calibrator.profiles.estimates.likelihood.has_prior:
        calibrator.by_rstar(chosen, held)
    if refittable:
        calibrator.by_simulation(chosen & (calibrator.rstar_failed | calibrator.options.always))


def _calibrate_nonregular(calibrator: Calibrator, optimum: Optimum, gradients: Array, doubtful: Mask) -> None:
    """Simulation: at each end where the root's distribution depends on the parameters, if affordable, else once."""
    factors = optimum.likelihood.observations
    has_edges = any(constraint.edge for constraint in optimum.likelihood.row_term.constraints)
    has_shapes = any(factor.distribution.regular_regions() for factor in factors)
    # Outside a shape's regular region the maximum is still smooth, though no coordinate has a standard error.
    smooth = has_edges and has_shapes and bool(optimum.doubtful[optimum.free].all())
    pivotal = not (smooth or optimum.has(Status.BOUNDARY) or any(factor.is_binned for factor in factors))
    calibrator.by_simulation(calibrator.pending, pivotal=pivotal, rough=not smooth)
    calibrator.by_simulation(calibrator.reps == 0, pivotal=True, rough=not smooth)
    if has_edges and not smooth:
        # A target that the edges alone determine has twice the drop χ² with 2 degrees of freedom, in the limit.
        variance = ((gradients @ optimum.compact_covariance) * gradients).sum(axis=1)
        on_edges = variance <= _NO_VARIANCE * ((gradients * optimum.unit) ** 2).sum(axis=1)
        calibrator.by_roots(on_edges & doubtful, Calibration.EDGE, _exponential_roots(calibrator.z))


def has_certain_outcome(optimum: Optimum) -> bool:
    """Whether a unit has probability 1 at the estimate. The outside measurements together count as one more unit."""
    likelihood, theta = optimum.likelihood, optimum.theta[None]
    factors = likelihood.observations
    if not optimum.doubtful.any() or all(factor.is_exact and not factor.distribution.discrete for factor in factors):
        return False
    logliks: list[float] = []
    if any(factor.by_row for factor in factors):
        logliks.extend(likelihood.pointwise(theta)[0, likelihood.units.counts > 0])
    if outside := [factor.loglik() for factor in factors if not factor.by_row]:
        logliks.append(likelihood.evaluate([sum(outside, ZERO)], theta).item())
    return bool((np.abs(logliks) < CERTAIN).any())
