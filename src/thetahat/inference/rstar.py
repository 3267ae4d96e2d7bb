"""Barndorff-Nielsen's r* = r + log(q/r)/r: the signed root, made normal to a higher order.

q comes from φ(θ), the canonical parameter of the exponential family that best matches the model near the data.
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
from thetahat.families.member import Member
from thetahat.families.vector import VectorPart
from thetahat.inference.profiles import Profiles
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.ranks import has_ranks, on_turn
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import slices
from thetahat.numerics.curvature import conditional_errors
from thetahat.optimize.trust_region import first_dataset

#: Points (k, p) and the peak of each -> φ (k, p) and its Jacobian (k, p, p).
Canonical = Callable[[Array, Index], tuple[Array, Array]]

#: Counts whose log mass is linear in the count.
_LINEAR = ("bernoulli", "binomial", "poisson", "geometric")
_VALUE = column("#value")
_BLOCK = 1 << 22  # numbers held at once
#: Nearer to the estimate than this, log(q/r)/r is lost in rounding.
_NEAREST = 0.15
_ROUNDS = 7
#: The correction changes by a few hundredths of a step, so it is not taken again after a shorter one than these.
_SETTLED, _SETTLED_IF_SIMULATED = 0.08, 0.3
#: A larger correction, for each root of a parameter, means that the expansion has broken down.
_LARGEST = 1.5


def has_closed_form(likelihood: LogLikelihood) -> bool:
    """Whether φ needs no simulation."""

    def suits(law: Factor) -> bool:
        if law.distribution.discrete:
            return law.kind == "exact" and isinstance(law.distribution, Member) and law.distribution.name in _LINEAR
        return (
            law.kind in ("exact", "censored")
            and has_ranks(law.distribution)
            and not isinstance(law.distribution, VectorPart)
        )

    return likelihood.factorises and all(map(suits, likelihood.observations))


def draws_needed(likelihood: LogLikelihood) -> int:
    """How many data sets stand in for an expectation."""
    return max(100, 15 * likelihood.transform.size)


def correct(profiles: Profiles, paths: Index, z: Array, held: Mask, seed: int) -> Mask:
    """Move the ends of traced paths to where r* is z. Returns those for which that worked; the others go back to r = z.

    `held` coordinates are taken as known. An end that is open or on a bound stays as it is.
    """
    estimates = profiles.estimates
    closed = has_closed_form(estimates.likelihood)
    canonical, settled = (
        (_tangent(estimates), _SETTLED) if closed else (_covariances(estimates, seed), _SETTLED_IF_SIMULATED)
    )
    good, moved, live = np.ones(len(paths), dtype=bool), np.zeros(len(paths), dtype=bool), np.arange(len(paths))
    roots, before = z.copy(), np.full((2, len(paths)), np.nan)
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            live = live[np.isfinite(profiles.ends.target[paths[live]])]
            if not len(live):
                break
            root = profiles.ends.root[paths[live]]
            short = np.abs(root - roots[live]) > 0.05
            shift = _shifts(profiles, paths[live], canonical, held)
            usable = (np.abs(shift) < _LARGEST * np.sqrt(len(held))) & (np.abs(root) > _NEAREST / 2)
            good[live] = usable | short | (moved[live] & (np.abs(root) < _NEAREST))
            slope = 1 + (shift - before[1, live]) / (root - before[0, live])
            step = (z[live] - root - shift) / np.clip(np.nan_to_num(slope, nan=1.0), 0.4, 2.5)
            before[:, live], going = (root, shift), usable & ~(short & (step * root > 0))
            live, step, wanted = live[going], step[going], (root + step)[going]
            roots[live], moved[live] = wanted, True
            profiles.trace(paths[live], wanted)
            live = live[np.abs(step) > settled]
    good &= ~np.isnan(profiles.ends.target[paths])
    profiles.trace(paths[~good & moved], z[~good & moved])
    return good


def _shifts(profiles: Profiles, paths: Index, canonical: Canonical, held: Mask) -> Array:
    """r* - r at the paths' ends. An expression is a constraint, so the determinants are bordered by its gradient."""
    estimates, owner, theta = profiles.estimates, profiles.owner[paths], profiles.ends.theta[paths]
    owners, back = np.unique(owner, return_inverse=True)
    phi, jacobian = canonical(np.concatenate([theta, estimates.theta[owners]]), np.concatenate([owner, owners]))
    top, at_top = phi[len(paths) :][back], jacobian[len(paths) :][back]
    _, score, information = estimates.likelihood.value_grad_hess(theta, estimates.dataset_index[owner])
    _, slope, bend = profiles.targets(paths).value_grad_hess(theta, np.arange(len(paths)))

    free = ~held & estimates.likelihood.interior(estimates.theta[owner]) & estimates.likelihood.interior(theta)
    unit = conditional_errors(estimates.result.information[owner]) * free
    slope, score, gap = (np.where(free, x * unit, 0.0) for x in (slope, score, phi[: len(paths)] - top))
    pull = (score * slope).sum(axis=1) / (slope * slope).sum(axis=1)
    slope /= np.linalg.norm(slope, axis=1, keepdims=True)

    def scaled(matrix: Array) -> Array:
        both = free[:, None] & free[..., None]
        return np.where(both, matrix * unit[:, None] * unit[..., None], np.eye(len(held)))

    def bordered(matrix: Array, last: Array) -> Array:
        return np.block([[scaled(matrix), last[..., None]], [-slope[:, None], np.zeros((len(paths), 1, 1))]])

    matrices = [
        bordered(jacobian[: len(paths)], gap),
        scaled(at_top),
        scaled(estimates.result.information[owner]),
        bordered(information - pull[:, None, None] * bend, slope),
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
    likelihood, lines = estimates.likelihood, []
    for law in likelihood.observations:
        rows = estimates.rows if law.by_row else NO_ROWS
        values = data_values(law.response, rows)
        rows = Rows(rows.size, {**rows.columns, _VALUE.name: np.atleast_1d(values)}, rows.weights)
        dataset_index = estimates.dataset_index if law.by_row else first_dataset(len(estimates.dataset_index))
        slope, directions = _directions(likelihood, law, estimates.theta, rows, dataset_index)
        counts = rows.counts(dataset_index)[..., None]
        if (
            law.kind == "censored"
            and (timed := _ends_at_a_time(law, rows, dataset_index, likelihood)[:, None, None]).any()
        ):
            scores = likelihood.jacobian(law.loglik(), estimates.theta, rows, dataset_index)
            lines.append((law.loglik(), rows, dataset_index, np.where(timed & (counts > 0), counts * scores, 0.0)))
            counts = counts * ~timed
        lines.append((slope, rows, dataset_index, np.where(counts > 0, counts * directions, 0.0)))

    def canonical(theta: Array, owner: Index) -> tuple[Array, Array]:
        count, size = theta.shape
        phi, jacobian = np.zeros((count, size)), np.zeros((count, size, size))
        for slope, rows, dataset_index, weighted in lines:
            height = max(1, _BLOCK // (rows.size * size))
            for at in slices(count, height):
                directions, own = weighted[owner[at]], dataset_index[owner[at]]
                used = (directions != 0).any(axis=2, keepdims=True)
                values = np.where(used, likelihood.evaluate([slope], theta[at], rows, own)[0, ..., None], 0.0)
                phi[at] += (directions * values).sum(axis=1)
                jacobian[at] += directions.swapaxes(1, 2) @ np.where(
                    used, likelihood.jacobian(slope, theta[at], rows, own), 0
                )
        return phi, jacobian

    return canonical


def _ends_at_a_time(law: Factor, rows: Rows, dataset_index: Index, likelihood: LogLikelihood) -> Mask:
    """Whether, in each set, all censored rows share one time, later than enough failures to span the scores."""
    times, seen = (
        np.broadcast_to(data_values(part, rows), (rows.n_datasets, rows.size))[dataset_index] for part in law.parts
    )
    used = rows.counts(dataset_index) > 0
    last = times.max(axis=1, where=used, initial=-np.inf, keepdims=True)
    enough = (used & (seen == 1)).sum(axis=1) >= likelihood.transform.size
    return np.asarray(enough & (~used | ((times == last) == (seen == 0))).all(axis=1))


def _directions(
    likelihood: LogLikelihood, law: Factor, theta: Array, rows: Rows, dataset_index: Index
) -> tuple[Expr, Array]:
    """∂loglik/∂y, and V of shape (peaks, rows, coordinates)."""
    family = law.distribution
    if family.discrete:
        slope = family.logpdf_inside(ONE) - family.logpdf_inside(ZERO)
        return slope, likelihood.jacobian(family.mean(), theta, rows, dataset_index)
    slope = gradient(replace(law, parts=(_VALUE, *law.parts[1:])).loglik(), [_VALUE])[0]
    lower, upper = family.logcdf(on_turn(family, _VALUE)), family.logsf(on_turn(family, _VALUE))
    tail, density = ops.where(lower < upper, lower, upper), family.logpdf_inside(_VALUE)
    with np.errstate(all="ignore"):
        factor = likelihood.evaluate(
            [ops.where(lower < upper, -1, 1) * ops.exp(tail - density)], theta, rows, dataset_index
        )[0]
        return slope, np.nan_to_num(
            factor[..., None] * likelihood.jacobian(tail, theta, rows, dataset_index), posinf=0, neginf=0
        )


def _covariances(estimates: Estimates, seed: int) -> Canonical:
    """φ = Cov(score at the estimate, loglik at θ), over data drawn at the estimate (Skovgaard 1996)."""
    simulator, count = estimates.likelihood.simulator(estimates.rows), draws_needed(estimates.likelihood)
    each = np.arange(count)

    def canonical(theta: Array, owner: Index) -> tuple[Array, Array]:
        phi, jacobian = np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1]))
        for peak in np.unique(owner):
            top, at = np.tile(estimates.theta[peak], (count, 1)), np.flatnonzero(owner == peak)
            rows = simulator.rows(top, np.random.default_rng(seed), np.full(count, estimates.dataset_index[peak]))
            objective = simulator.likelihood.on(rows)
            scores = objective.value_grad_hess(top, each)[1]
            scores = (scores - scores.mean(axis=0)).T / count
            for part in np.array_split(at, 1 + len(at) * count * theta.shape[1] ** 2 // _BLOCK):
                values, slopes, _ = objective.value_grad_hess(
                    np.repeat(theta[part], count, axis=0), np.tile(each, len(part))
                )
                phi[part] = values.reshape(-1, count) @ scores.T
                jacobian[part] = scores @ slopes.reshape(len(part), count, theta.shape[1])
        return phi, jacobian

    return canonical
