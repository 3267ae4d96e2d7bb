"""Barndorff-Nielsen's r* = r + log(q/r)/r: the signed root, made normal to a higher order.

q comes from φ(θ), the canonical parameter of the exponential family that best matches the model near the data.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.inference.canonical import Canonical, closed_form, has_closed_form, simulated
from thetahat.inference.counts import continuity_corrections
from thetahat.inference.profiles import SHORT_OF_CUTOFF, Profiles
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import BlockLayout, BorderedMatrix, Symmetric, dense, times_each
from thetahat.numerics.curvature import conditional_errors
from thetahat.numerics.elimination import slogdet

if TYPE_CHECKING:
    from scipy.sparse import csr_array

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
    count, targets = len(paths), profiles.targets(paths)
    _, score, information = estimates.likelihood.compact_derivatives(theta, estimates.dataset_index[member])
    minus_hessian: Symmetric
    if isinstance(information, BorderedMatrix):
        _, slope, minus_hessian = targets.bordered(theta, np.arange(count), information.layout)
    else:
        _, slope, minus_hessian = targets.value_grad_hess(theta, np.arange(count))

    free = ~held & estimates.likelihood.interior(estimates.theta[member]) & estimates.likelihood.interior(theta)
    observed = estimates.result.compact_information[member]
    unit = conditional_errors(observed) * free
    slope, score, gap = (np.where(free, x * unit, 0.0) for x in (slope, score, phi[:count] - phi[count:][back]))
    multiplier = (score * slope).sum(axis=1) / (slope * slope).sum(axis=1)
    slope /= np.linalg.norm(slope, axis=1, keepdims=True)
    lagrangian = information + times_each(minus_hessian, -multiplier)

    if isinstance(jacobian, np.ndarray):
        matrices = [jacobian[:count], jacobian[count:][back], dense(observed), dense(lagrangian)]
        each = zip(matrices, (gap, None, None, slope), strict=True)
        found = [_dense_slogdets(matrix, unit, slope, last) for matrix, last in each]
    else:
        assert isinstance(observed, BorderedMatrix)
        assert isinstance(lagrangian, BorderedMatrix)
        symmetric = ([matrix[at].sparse() for at in range(count)] for matrix in (observed, lagrangian))
        lists = [jacobian[:count], [jacobian[count + at] for at in back], *symmetric]
        pairs = zip(lists, (gap, None, None, slope), strict=True)
        found = [_sparse_slogdets(matrix, unit, slope, last, lagrangian.layout) for matrix, last in pairs]
    signs, logs = np.array(found).swapaxes(0, 1)
    root = profiles.ends.root[paths]
    sound = (signs[0] * signs[1] * root > 0) & (signs[2] > 0) & (signs[3] > 0)
    return np.where(sound, (logs[0] - logs[1] + (logs[2] - logs[3]) / 2 - np.log(np.abs(root))) / root, np.nan)


def _dense_slogdets(matrices: Array, unit: Array, slope: Array, last: Array | None) -> Array:
    """Signs and logarithms, of the matrices scaled where `unit` is not 0. A `last` column comes with the row -slope."""
    both = (unit > 0)[:, None] & (unit > 0)[..., None]
    scaled = np.where(both, matrices * unit[:, None] * unit[..., None], np.eye(unit.shape[1]))
    if last is not None:
        scaled = np.block([[scaled, last[..., None]], [-slope[:, None], np.zeros((len(unit), 1, 1))]])
    return np.array(np.linalg.slogdet(np.nan_to_num(scaled)))


def _sparse_slogdets(
    matrices: list[csr_array], unit: Array, slope: Array, last: Array | None, layout: BlockLayout
) -> Array:
    """The same for matrices that are block diagonal but for a border."""
    from scipy import sparse

    found = []
    for at, matrix in enumerate(matrices):
        scaled = matrix.multiply(unit[at]).multiply(unit[at, :, None]).tocsr()
        scaled.data = np.nan_to_num(scaled.data)
        scaled = scaled + sparse.diags_array(1.0 * (unit[at] == 0))
        if last is not None:
            column, row = sparse.csr_array(last[at, :, None]), sparse.csr_array(-slope[at, None])
            scaled = sparse.block_array([[scaled, column], [row, None]])
        found.append(slogdet(sparse.csr_array(scaled), layout))
    return np.array(found).T
