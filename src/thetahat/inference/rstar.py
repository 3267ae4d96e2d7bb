"""Barndorff-Nielsen's r* = r + log(q/r)/r: the signed root, made normal to a higher order.

q comes from φ(θ), the canonical parameter of the exponential family that best matches the model near the data.
"""

from __future__ import annotations

import numpy as np

from thetahat.inference.canonical import Canonical, closed_form, has_closed_form, simulated
from thetahat.inference.counts import continuity_corrections
from thetahat.inference.profiles import SHORT_OF_CUTOFF, Profiles
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import conditional_errors

#: Nearer to the estimate than this, log(q/r)/r begins to be lost in rounding, and at half of it, it is.
_NEAREST = 0.15
_ROUNDS = 7
#: The correction changes by a few hundredths of a step, so it is not taken again after a shorter one than these.
_SETTLED, _SETTLED_IF_SIMULATED = 0.08, 0.3
#: A larger correction, for each root of a parameter, means that the expansion has broken down.
_LARGEST = 1.5
#: The slope of r* in r is near 1. A secant outside this range comes from noise, and would give a wild step.
_SLOPES = 0.4, 2.5


def is_usable(shift: Array, root: Array, coordinates: int) -> Mask:
    """Whether r* - r can be trusted at the signed root r."""
    return np.asarray((np.abs(shift) < _LARGEST * np.sqrt(coordinates)) & (np.abs(root) > _NEAREST / 2))


def secant_step(gap: Array, slope: Array) -> Array:
    """The step in r that closes a gap in r*, given the secant's slope, which is NaN at first."""
    return np.asarray(gap / np.clip(np.nan_to_num(slope, nan=1.0), *_SLOPES))


@np.errstate(all="ignore")
def correct(profiles: Profiles, paths: Index, z: Array, held: Mask, seed: int, one_sided: bool) -> Mask:
    """Move the ends of traced paths to where r* is z. Returns those for which that worked; the others go back to r = z.

    `held` coordinates are taken as known. An end that is open or on a bound stays as it is.
    """
    estimates = profiles.estimates
    if has_closed_form(estimates.likelihood):
        canonical, settled = closed_form(estimates), _SETTLED
    else:
        canonical, settled = simulated(estimates, seed), _SETTLED_IF_SIMULATED
    good = np.ones(len(paths), dtype=bool)
    moved = np.zeros(len(paths), dtype=bool)
    live = np.arange(len(paths))
    roots = z.copy()
    last_root, last_shift = np.full((2, len(paths)), np.nan)
    for _ in range(_ROUNDS):
        live = live[np.isfinite(profiles.ends.target[paths[live]])]
        if not len(live):
            break
        root = profiles.ends.root[paths[live]]
        short = np.abs(root - roots[live]) > SHORT_OF_CUTOFF
        shift = _shifts(profiles, paths[live], canonical, held)
        usable = is_usable(shift, root, len(held))
        if one_sided:
            shift += continuity_corrections(profiles, paths[live])
        good[live] = usable | short | (moved[live] & (np.abs(root) < _NEAREST))
        step = secant_step(z[live] - root - shift, 1 + (shift - last_shift[live]) / (root - last_root[live]))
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
