"""Barndorff-Nielsen's r* = r + log(q/r)/r: the signed root, made normal to a higher order.

q comes from φ(θ), the canonical parameter of the exponential distribution that best matches the model near the data.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ONE, ZERO, Expr, column
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.estimate.estimates import Estimates
from thetahat.inference.profiles import SHORT_OF_CUTOFF, Profiles
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.ranks import has_ranks, on_turn
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.numerics.curvature import conditional_errors
from thetahat.optimize.trust_region import first_dataset

#: Points (k, p) and the member of each -> φ (k, p) and its Jacobian (k, p, p).
Canonical = Callable[[Array, Index], tuple[Array, Array]]

_VALUE = column("#value")
#: Nearer to the estimate than this, log(q/r)/r is lost in rounding.
_NEAREST = 0.15
_ROUNDS = 7
#: The correction changes by a few hundredths of a step, so it is not taken again after a shorter one than these.
_SETTLED, _SETTLED_IF_SIMULATED = 0.08, 0.3
#: A larger correction, for each root of a parameter, means that the expansion has broken down.
_LARGEST = 1.5


def has_closed_form(likelihood: LogLikelihood) -> bool:
    """Whether φ needs no simulation."""

    def suits(factor: Factor) -> bool:
        distribution = factor.distribution
        if distribution.discrete:
            return factor.is_exact and distribution.is_linear_in_count
        return not factor.is_binned and has_ranks(distribution) and not distribution.vector_column()

    return likelihood.factorises and all(map(suits, likelihood.observations))


def draws_needed(likelihood: LogLikelihood) -> int:
    """How many data sets stand in for an expectation."""
    return max(100, 15 * likelihood.transform.size)


def correct(profiles: Profiles, paths: Index, z: Array, held: Mask, seed: int) -> Mask:
    """Move the ends of traced paths to where r* is z. Returns those for which that worked; the others go back to r = z.

    `held` coordinates are taken as known. An end that is open or on a bound stays as it is.
    """
    estimates = profiles.estimates
    if has_closed_form(estimates.likelihood):
        canonical, settled = _tangent(estimates), _SETTLED
    else:
        canonical, settled = _covariances(estimates, seed), _SETTLED_IF_SIMULATED
    good = np.ones(len(paths), dtype=bool)
    moved = np.zeros(len(paths), dtype=bool)
    live = np.arange(len(paths))
    roots = z.copy()
    last_root, last_shift = np.full((2, len(paths)), np.nan)
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            live = live[np.isfinite(profiles.ends.target[paths[live]])]
            if not len(live):
                break
            root = profiles.ends.root[paths[live]]
            short = np.abs(root - roots[live]) > SHORT_OF_CUTOFF
            shift = _shifts(profiles, paths[live], canonical, held)
            usable = (np.abs(shift) < _LARGEST * np.sqrt(len(held))) & (np.abs(root) > _NEAREST / 2)
            good[live] = usable | short | (moved[live] & (np.abs(root) < _NEAREST))
            slope = 1 + (shift - last_shift[live]) / (root - last_root[live])
            step = (z[live] - root - shift) / np.clip(np.nan_to_num(slope, nan=1.0), 0.4, 2.5)
            last_root[live], last_shift[live] = root, shift
            going = usable & ~(short & (step * root > 0))
            live, step, wanted = live[going], step[going], (root + step)[going]
            roots[live] = wanted
            moved[live] = True
            profiles.trace(paths[live], wanted)
            live = live[np.abs(step) > settled]
    good &= ~np.isnan(profiles.ends.target[paths])
    profiles.trace(paths[~good & moved], z[~good & moved])
    return good


def _shifts(profiles: Profiles, paths: Index, canonical: Canonical, held: Mask) -> Array:
    """r* - r at the paths' ends. An expression is a constraint, so the determinants are bordered by its gradient."""
    estimates, member, theta = profiles.estimates, profiles.member[paths], profiles.ends.theta[paths]
    members, back = np.unique(member, return_inverse=True)
    phi, jacobian = canonical(np.concatenate([theta, estimates.theta[members]]), np.concatenate([member, members]))
    at_maximum, jacobian_at_maximum = phi[len(paths) :][back], jacobian[len(paths) :][back]
    _, score, information = estimates.likelihood.value_grad_hess(theta, estimates.dataset_index[member])
    _, slope, minus_hessian = profiles.targets(paths).value_grad_hess(theta, np.arange(len(paths)))

    free = ~held & estimates.likelihood.interior(estimates.theta[member]) & estimates.likelihood.interior(theta)
    unit = conditional_errors(estimates.result.information[member]) * free
    slope, score, gap = (np.where(free, x * unit, 0.0) for x in (slope, score, phi[: len(paths)] - at_maximum))
    multiplier = (score * slope).sum(axis=1) / (slope * slope).sum(axis=1)
    slope /= np.linalg.norm(slope, axis=1, keepdims=True)

    def scaled(matrix: Array) -> Array:
        both = free[:, None] & free[..., None]
        return np.where(both, matrix * unit[:, None] * unit[..., None], np.eye(len(held)))

    def bordered(matrix: Array, last: Array) -> Array:
        return np.block([[scaled(matrix), last[..., None]], [-slope[:, None], np.zeros((len(paths), 1, 1))]])

    matrices = [
        bordered(jacobian[: len(paths)], gap),
        scaled(jacobian_at_maximum),
        scaled(estimates.result.information[member]),
        bordered(information - multiplier[:, None, None] * minus_hessian, slope),
    ]
    signs, logs = np.array([np.linalg.slogdet(np.nan_to_num(matrix)) for matrix in matrices]).swapaxes(0, 1)
    root = profiles.ends.root[paths]
    sound = (signs[0] * signs[1] * root > 0) & (signs[2] > 0) & (signs[3] > 0)
    return np.where(sound, (logs[0] - logs[1] + (logs[2] - logs[3]) / 2 - np.log(np.abs(root))) / root, np.nan)


def _tangent(estimates: Estimates) -> Canonical:
    """φ = Σ V·∂loglik/∂y, where V is how y moves with θ at a fixed quantile (Fraser, Reid and Wu 1999).

    A count moves with its mean (Davison, Fraser and Reid 2006). A censoring time moves like a value, which is right
    when the study ends at a given failure, and close when the times vary. If it ends at a given time, φ is instead the
    sum over rows of score × loglik (Severini 1999), since the number of failures then carries the information.
    """
    likelihood = estimates.likelihood
    parts = []
    for factor in likelihood.observations:
        rows = estimates.rows if factor.by_row else NO_ROWS
        values = data_values(factor.response, rows)
        rows = Rows(rows.size, {**rows.columns, _VALUE.name: np.atleast_1d(values)}, rows.weights)
        dataset_index = estimates.dataset_index if factor.by_row else first_dataset(len(estimates.dataset_index))
        slope, directions = _directions(likelihood, factor, estimates.theta, rows, dataset_index)
        counts = rows.counts(dataset_index)[..., None]
        timed = _ends_at_a_time(factor, rows, dataset_index, likelihood)[:, None, None]
        if timed.any():
            scores = likelihood.jacobian(factor.loglik(), estimates.theta, rows, dataset_index)
            parts.append((factor.loglik(), rows, dataset_index, np.where(timed & (counts > 0), counts * scores, 0.0)))
            counts = counts * ~timed
        parts.append((slope, rows, dataset_index, np.where(counts > 0, counts * directions, 0.0)))

    def canonical(theta: Array, member: Index) -> tuple[Array, Array]:
        count, size = theta.shape
        phi, jacobian = np.zeros((count, size)), np.zeros((count, size, size))
        for slope, rows, dataset_index, weighted in parts:
            for at in chunks(count, rows.size * size):
                directions, own = weighted[member[at]], dataset_index[member[at]]
                used = (directions != 0).any(axis=2, keepdims=True)
                values = np.where(used, likelihood.evaluate([slope], theta[at], rows, own)[0, ..., None], 0.0)
                phi[at] += (directions * values).sum(axis=1)
                slopes = np.where(used, likelihood.jacobian(slope, theta[at], rows, own), 0)
                jacobian[at] += directions.swapaxes(1, 2) @ slopes
        return phi, jacobian

    return canonical


def _ends_at_a_time(factor: Factor, rows: Rows, dataset_index: Index, likelihood: LogLikelihood) -> Mask:
    """Whether, in each data set, all censored rows share one time, later than enough failures to span the scores."""
    if not factor.is_censored:
        return np.zeros(len(dataset_index), dtype=bool)
    shape = rows.n_datasets, rows.size
    times, seen = (np.broadcast_to(data_values(part, rows), shape)[dataset_index] for part in factor.parts)
    used = rows.counts(dataset_index) > 0
    last = times.max(axis=1, where=used, initial=-np.inf, keepdims=True)
    enough = (used & (seen == 1)).sum(axis=1) >= likelihood.transform.size
    return np.asarray(enough & (~used | ((times == last) == (seen == 0))).all(axis=1))


def _directions(
    likelihood: LogLikelihood, factor: Factor, theta: Array, rows: Rows, dataset_index: Index
) -> tuple[Expr, Array]:
    """∂loglik/∂y, and V of shape (members, rows, coordinates)."""
    distribution = factor.distribution
    if distribution.discrete:
        slope = distribution.logpdf_inside(ONE) - distribution.logpdf_inside(ZERO)
        return slope, likelihood.jacobian(distribution.mean(), theta, rows, dataset_index)
    slope = gradient(replace(factor, parts=(_VALUE, *factor.parts[1:])).loglik(), [_VALUE])[0]
    lower, upper = distribution.logcdf(on_turn(distribution, _VALUE)), distribution.logsf(on_turn(distribution, _VALUE))
    tail, density = ops.where(lower < upper, lower, upper), distribution.logpdf_inside(_VALUE)
    spacing = ops.where(lower < upper, -1, 1) * ops.exp(tail - density)
    with np.errstate(all="ignore"):
        directions = likelihood.jacobian(tail, theta, rows, dataset_index)
        directions *= likelihood.evaluate([spacing], theta, rows, dataset_index)[0, ..., None]
    return slope, np.nan_to_num(directions, posinf=0, neginf=0)


def _covariances(estimates: Estimates, seed: int) -> Canonical:
    """φ = Cov(score at the estimate, loglik at θ), over data drawn at the estimate (Skovgaard 1996)."""
    simulator, count = estimates.likelihood.simulator(estimates.rows), draws_needed(estimates.likelihood)
    each = np.arange(count)

    def canonical(theta: Array, member: Index) -> tuple[Array, Array]:
        phi, jacobian = np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1]))
        for own in np.unique(member):
            at = np.flatnonzero(member == own)
            at_maximum = np.tile(estimates.theta[own], (count, 1))
            imitated = np.full(count, estimates.dataset_index[own])
            rows = simulator.rows(at_maximum, np.random.default_rng(seed), imitated)
            objective = simulator.likelihood.on(rows)
            scores = objective.value_grad_hess(at_maximum, each)[1]
            scores = (scores - scores.mean(axis=0)).T / count
            for some in chunks(len(at), count * theta.shape[1] ** 2):
                part = at[some]
                points = np.repeat(theta[part], count, axis=0)
                values, slopes, _ = objective.value_grad_hess(points, np.tile(each, len(part)))
                phi[part] = values.reshape(-1, count) @ scores.T
                jacobian[part] = scores @ slopes.reshape(len(part), count, theta.shape[1])
        return phi, jacobian

    return canonical
