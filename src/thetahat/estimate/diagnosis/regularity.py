"""Quick tests of whether an optimisation run ended on a regular maximum, or on a spike of infinite likelihood."""

import numpy as np

from thetahat.estimate.edges import pole_coordinates
from thetahat.estimate.starts.candidates import typical_values
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import BorderedMatrix, finite_part, multiply
from thetahat.numerics.bordered_curvature import BorderedCurvature, curvature_of
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.maximise import is_stationary
from thetahat.optimize.objective import Objective, jiggled
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

#: Probe steps, in standard errors. The first is lost on a sharply curved ridge, the second in rounding.
_PROBES = (2e-2, 3e-4)
#: How far the mean of the two drops may be from a parabola's, and how far they may differ, as shares of that drop.
#: Skewness adds to one drop what it takes from the other, so the second is the looser.
_CURVATURE_ERROR, _ASYMMETRY = 0.03, 0.3
#: A level follows a coordinate of the border if their estimates have this correlation.
_FOLLOWING_CORRELATION = 0.9
#: A log density this far above that of values spread evenly over the range is finer than a double resolves.
_UNRESOLVABLE = 37.0
#: If rounding the coordinates changes a row's log density by this much, the density is a few doubles wide.
_ROUNDING_JUMP = 0.1
#: A density has piled up if it is this many times narrower than the values are large: when a run is on its way into a
#: spike, and when it has come to the rounding level. A curve with a sharp step also jumps by rounding, but stays wide.
_NARROWING, _COLLAPSED = 1e3, 1e8


def is_quadratic(objective: Objective, theta: Array, value: Array, dataset_index: Index, steps: Array) -> Mask:
    """Whether the objective falls as a parabola should, both ways along steps that are one standard error long.

    On a plateau Newton's decrement is tiny too, but a standard error is then so long that no parabola holds.
    """
    passed = np.zeros(len(theta), dtype=bool)
    for probe in _PROBES:
        at = np.flatnonzero(~passed)
        if not len(at):
            break
        points = np.concatenate([theta[at] + probe * steps[at], theta[at] - probe * steps[at]])
        with np.errstate(all="ignore"):
            probed = objective.value(points, np.tile(dataset_index[at], 2)).reshape(2, -1)
            passed[at] = _is_parabola(value[at] - probed, probe)
    return passed


def _is_parabola(drops: Array, probe: float) -> Mask:
    """Given the two drops at `probe` standard errors, along the first axis."""
    shares = drops / (probe**2 / 2)
    symmetric = np.abs(shares[0] - shares[1]) < _ASYMMETRY
    return np.asarray(symmetric & (np.abs(shares.mean(axis=0) - 1) < _CURVATURE_ERROR))


@np.errstate(all="ignore")
def _nonquadratic_levels(
    likelihood: LogLikelihood, theta: Array, dataset_index: Index, curvature: BorderedCurvature
) -> Mask:
    """The coordinates of the blocks that are no parabola while the border is held. All blocks are probed at once."""
    found = np.zeros(theta.shape, dtype=bool)
    values = likelihood.level_values(theta, dataset_index)
    for steps in curvature.block_steps().swapaxes(0, 1):
        failed = steps != 0
        for probe in _PROBES:
            if failed.any():
                probed = [likelihood.level_values(theta + side * probe * steps, dataset_index) for side in (1, -1)]
                failed &= ~_is_parabola(values - np.array(probed), probe)
        found |= failed
    return found


def is_regular_maximum(objective: LogLikelihood, results: OptimizeResult, dataset_index: Index, free: Mask) -> Mask:
    """Whether each run ended on a strict, roughly quadratic maximum in the `free` coordinates."""
    if not results.theta.size:
        return results.converged.copy()
    curvature = curvature_of(results.compact_information, free)
    if isinstance(curvature, BorderedCurvature):  # one level among thousands would have too small a share in one step
        quadratic = ~_nonquadratic_levels(objective, results.theta, dataset_index, curvature).any(axis=1)
        steps = _mixed_border_steps(curvature)
        quadratic &= ~steps.any(axis=1) | is_quadratic(objective, results.theta, results.value, dataset_index, steps)
    else:
        quadratic = is_quadratic(objective, results.theta, results.value, dataset_index, _mixed_steps(curvature))
    return np.asarray(results.converged & ~curvature.is_singular & (quadratic | ~curvature.free.any(axis=1)))


def _unequal_weights(count: int) -> Array:
    """Shares in a step, such that no coordinate cancels out."""
    return np.asarray(1 + 0.4 * np.sin(np.arange(count)))


@np.errstate(all="ignore")
def _mixed_border_steps(curvature: BorderedCurvature) -> Array:
    """As `_mixed_steps`, in the directions of the border. It is 0 if none of those is free."""
    steps = curvature.border_steps(_unequal_weights(len(curvature.matrix.layout.border))[None])[:, 0]
    squared_length = (steps * multiply(finite_part(curvature.matrix), steps)).sum(axis=1, keepdims=True)
    return np.where(steps == 0, 0.0, steps / np.sqrt(squared_length))


def _mixed_steps(curvature: DenseCurvature) -> Array:
    """For each problem, a step of one standard error that has a share in every direction."""
    weights = _unequal_weights(curvature.size)
    unit = conditional_errors(curvature.matrix)
    if curvature.large_inverse is not None:
        steps = curvature.large_inverse @ (weights / unit[0])
    else:  # by the symmetric root of the covariance
        eigenvalues, vectors = curvature.spectrum
        along = (vectors / unit[..., None]).swapaxes(1, 2) @ weights
        along /= np.sqrt(np.maximum(eigenvalues, curvature.threshold))
        steps = (vectors @ along[..., None])[..., 0]
    with np.errstate(all="ignore"):
        squared_length = (steps * (np.nan_to_num(curvature.matrix) @ steps[..., None])[..., 0]).sum(axis=1)
        return np.asarray(steps / np.sqrt(squared_length)[:, None])


@np.errstate(all="ignore")
def nonquadratic_coordinates(objective: LogLikelihood, result: OptimizeResult, free: Mask) -> Index:
    """The free coordinates whose own profile is no parabola, the least determined first."""
    information = result.compact_information
    if isinstance(information, BorderedMatrix):
        failed, errors = _probe_bordered(objective, result, information, free)
    else:
        failed, errors = _probe_dense(objective, result, free)
    at = np.flatnonzero(failed)
    size = np.where(np.isfinite(objective.max_step), 1.0, np.abs(result.theta[0]))
    return np.asarray(at[np.argsort(-(errors / size)[at], kind="stable")])


def _probe_dense(objective: Objective, result: OptimizeResult, free: Mask) -> tuple[Mask, Array]:
    """Which coordinates fail the probe along their own profiles, and the standard errors."""
    curvature = DenseCurvature(result.information[0], free)
    eigenvalues, vectors = curvature.spectrum
    # Singular directions stay in, with a huge variance, so that their coordinates fail the test.
    covariance = (vectors / np.maximum(np.abs(eigenvalues), curvature.threshold / 10)) @ vectors.T
    errors, failed = np.sqrt(np.diag(covariance)), free.copy()
    failed[free] = ~_is_quadratic_along(objective, result, covariance[free] / errors[free, None])
    return failed, errors


def _probe_bordered(
    likelihood: LogLikelihood, result: OptimizeResult, information: BorderedMatrix, free: Mask
) -> tuple[Mask, Array]:
    """The same for many levels. One fails given the border, or by following a coordinate there that fails."""
    failed = _nonquadratic_levels(likelihood, result.theta, first_dataset(1), BorderedCurvature(information, free))[0]
    rest, errors = free & ~failed, conditional_errors(information[0])
    if is_regular_maximum(likelihood, result, first_dataset(1), rest)[0]:
        return failed, errors
    loadings = BorderedCurvature(information[0], rest).border_steps()
    shared = np.linalg.norm(loadings, axis=0)
    errors = np.hypot(errors, shared)
    at = information.layout.border[rest[information.layout.border]]
    steps = (loadings[:, at] / shared[at]).T @ loadings
    bent = ~_is_quadratic_along(likelihood, result, steps)
    failed[at[bent]] = True
    return failed | (np.abs(steps[bent]) > _FOLLOWING_CORRELATION * errors).any(axis=0), errors


def _is_quadratic_along(objective: Objective, result: OptimizeResult, steps: Array) -> Mask:
    theta, value = np.tile(result.theta, (len(steps), 1)), np.tile(result.value, len(steps))
    return is_quadratic(objective, theta, value, first_dataset(len(steps)), steps)


def spike_coordinates(likelihood: LogLikelihood, result: OptimizeResult, poles: bool = False) -> Mask:
    """The coordinates that took one run into an infinite likelihood; none if it did not end there.

    Such a run stops with a logarithm still rising steadily, against an end of the support, or where rounding alone
    changes a row's density. `poles` says that other runs have met a spike.
    """
    logged, interior = likelihood.transform.logged, likelihood.interior(result.theta[0])
    found: Mask = result.rising_logarithms(logged)[0] & interior
    if found.any() and not may_be_spike(likelihood, result.theta):
        found[:] = False
    stalled = not is_stationary(result)[0]
    if stalled and likelihood.factorises:
        found |= pole_coordinates(likelihood, result.theta, poles)
    if found.any() or all(factor.distribution.discrete for factor in likelihood.observations):
        return found
    if (stalled or result.sharp[0]) and _has_collapsed(likelihood, result):
        return logged if logged.any() else interior
    return found


def may_be_spike(likelihood: LogLikelihood, theta: Array, narrowing: float = _NARROWING) -> bool:
    """False if no row's density has piled up at this point, so that a rise from it is no sign of an infinite one."""
    factors = likelihood.observations
    if likelihood.has_prior or not likelihood.factorises or not all(factor.by_row for factor in factors):
        return True
    densities = [factor for factor in factors if not factor.distribution.discrete]
    for factor in densities:
        size = np.abs(typical_values(factor, factor.own(likelihood.rows))).max() or 1.0
        highest = np.fmax.reduce(likelihood.evaluate([factor.loglik()], theta, likelihood.rows), axis=None)
        if factor.edges() or highest + np.log(size) > np.log(narrowing):
            return True
    return False


def _has_collapsed(likelihood: LogLikelihood, result: OptimizeResult) -> bool:
    """Whether the density of some row is as narrow as the spacing of doubles."""
    pointwise = likelihood.pointwise(np.concatenate([result.theta, jiggled(result.theta)[:, 0]]))
    if likelihood.factorises and not result.converged[0]:
        factors = [factor for factor in likelihood.observations if factor.by_row]
        ranges = [np.ptp(typical_values(factor, factor.own(likelihood.rows))) for factor in factors]
        if pointwise[0].max() + np.log(ranges).sum() > _UNRESOLVABLE:
            return True
    with np.errstate(invalid="ignore"):
        changes = np.abs(pointwise - pointwise[0])
    jumps = bool(changes.max(where=np.isfinite(changes), initial=0) > _ROUNDING_JUMP)
    return jumps and may_be_spike(likelihood, result.theta, _COLLAPSED)
