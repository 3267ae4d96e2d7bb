"""Quick tests of whether an optimisation run ended on a regular maximum, or on a spike of infinite likelihood."""

import numpy as np

from thetahat.estimate.starts.candidates import typical_values
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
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
#: A value whose slack is below this share of the mean slack is near an end of the support, or against it.
_NEAR_EDGE, _AGAINST_EDGE = 1e-3, 1e-6
#: An estimated power of the slack is negative beyond doubt below minus this, less ten times the relative slack.
_POWER_ERROR = 1e-3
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
            drops = (value[at] - probed) / (probe**2 / 2)
            symmetric = np.abs(drops[0] - drops[1]) < _ASYMMETRY
            passed[at] = symmetric & (np.abs(drops.mean(axis=0) - 1) < _CURVATURE_ERROR)
    return passed


def is_regular_maximum(objective: Objective, results: OptimizeResult, dataset_index: Index, free: Mask) -> Mask:
    """Whether each run ended on a strict, roughly quadratic maximum in the `free` coordinates."""
    if not results.theta.size:
        return results.converged.copy()
    curvature = DenseCurvature(results.information, free)
    quadratic = is_quadratic(objective, results.theta, results.value, dataset_index, _mixed_steps(curvature))
    return np.asarray(results.converged & ~curvature.is_singular & (quadratic | ~curvature.free.any(axis=1)))


def _mixed_steps(curvature: DenseCurvature) -> Array:
    """For each problem, a step of one standard error that has a share in every direction."""
    weights = 1 + 0.4 * np.sin(np.arange(curvature.size))  # unequal, so that no coordinate cancels out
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
def nonquadratic_coordinates(objective: Objective, result: OptimizeResult, free: Mask) -> Index:
    """The free coordinates whose own profile is no parabola, the least determined first."""
    curvature = DenseCurvature(result.information[0], free)
    eigenvalues, vectors = curvature.spectrum
    # Singular directions stay in, with a huge variance, so that their coordinates fail the test.
    covariance = (vectors / np.maximum(np.abs(eigenvalues), curvature.threshold / 10)) @ vectors.T
    at = np.flatnonzero(free)
    errors = np.sqrt(np.diag(covariance))[at]
    theta, value = np.tile(result.theta, (len(at), 1)), np.tile(result.value, len(at))
    failed = ~is_quadratic(objective, theta, value, first_dataset(len(at)), covariance[at] / errors[:, None])
    size = np.where(np.isfinite(objective.max_step), 1.0, np.abs(result.theta[0]))[at]
    return np.asarray(at[failed][np.argsort(-(errors / size)[failed], kind="stable")])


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
        found |= _pole_coordinates(likelihood, result.theta, poles)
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


def is_pole(power: float, relative_slack: float, others_met_poles: bool) -> bool:
    """Whether the density, which is this power of the slack near an end of the support, is infinite at that end."""
    stuck = others_met_poles and relative_slack < _AGAINST_EDGE
    return stuck or power < -_POWER_ERROR - 10 * relative_slack


def _pole_coordinates(likelihood: LogLikelihood, theta: Array, poles: bool) -> Mask:
    """The coordinates that move an end of the support onto a value at which the density is infinite."""
    term = likelihood.row_term
    found = np.zeros(theta.shape[1], dtype=bool)
    for edge in (constraint for constraint in term.constraints if constraint.edge):
        slack = likelihood.evaluate([edge.slack], theta, term.rows)[0, 0]
        finite = slack[np.isfinite(slack)]
        relative_slack = slack.min() / finite.mean() if len(finite) else np.inf
        if relative_slack < _NEAR_EDGE:
            nearest = term.rows.take(slack.argmin()[None])
            normal, score = (likelihood.jacobian(x, theta, nearest)[0, 0] for x in (edge.slack, term.formula))
            power = (score * slack.min() / normal).max(where=normal != 0, initial=-np.inf)
            if is_pole(power, relative_slack, poles):
                found |= normal != 0
    return found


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
