"""Quick tests, on whole batches, of whether a climb ended on an ordinary peak or on a spike."""

import numpy as np

from thetahat.estimate.starts.candidates import typical_values
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.objective import Objective, jiggled
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

#: Scaled eigenvalues below this leave fewer than three digits of a standard error.
SINGULAR = 1e-13
#: Probe steps, in standard errors. The first is lost on a sharply curved ridge, the second in rounding.
_PROBES = (2e-2, 3e-4)
#: A log density this far above that of values spread evenly over the range is finer than a double resolves.
_TOWERING = 37.0


def is_quadratic(objective: Objective, theta: Array, value: Array, dataset_index: Index, steps: Array) -> Mask:
    """Whether the objective falls as a parabola should, both ways along steps that are one standard error long.

    On a plateau Newton's decrement is tiny too, but a standard error is then so long that no parabola holds.
    """
    passed = np.zeros(len(theta), dtype=bool)
    for probe in _PROBES:
        if len(at := np.flatnonzero(~passed)):
            points = np.concatenate([theta[at] + probe * steps[at], theta[at] - probe * steps[at]])
            with np.errstate(all="ignore"):
                drops = (value[at] - objective.value(points, np.tile(dataset_index[at], 2)).reshape(2, -1)) / (
                    probe**2 / 2
                )
                passed[at] = (np.abs(drops.mean(axis=0) - 1) < 0.03) & (np.abs(drops[0] - drops[1]) < 0.3)
    return passed


def is_regular_maximum(objective: Objective, ends: OptimizeResult, dataset_index: Index, free: Mask) -> Mask:
    """Whether each climb ended on a strict, roughly quadratic maximum in the `free` coordinates."""
    free = np.broadcast_to(free, ends.theta.shape)
    if not free.size:
        return ends.converged.copy()
    # Unequal weights, on the covariance or its symmetric root, so that no coordinate cancels out of the probe.
    weights, unit = 1 + 0.4 * np.sin(np.arange(free.shape[1])), conditional_errors(ends.information)
    if (covariance := DenseCurvature(ends.information, free).large_inverse) is not None:
        strict, steps = np.ones(1, dtype=bool), covariance[0] @ (weights / unit[0]) + np.zeros(unit.shape)
    else:
        eigenvalues, vectors = DenseCurvature(ends.information, free).spectrum
        along = (vectors / unit[..., None]).swapaxes(1, 2) @ weights / np.sqrt(np.maximum(eigenvalues, SINGULAR))
        strict, steps = eigenvalues[:, 0] > SINGULAR, (vectors @ along[..., None])[..., 0]
    with np.errstate(all="ignore"):
        steps /= np.sqrt((steps * (np.nan_to_num(ends.information) @ steps[..., None])[..., 0]).sum(axis=1))[:, None]
    quadratic = is_quadratic(objective, ends.theta, ends.value, dataset_index, steps) | ~free.any(axis=1)
    return np.asarray(ends.converged & strict & quadratic)


def uneven_coordinates(objective: Objective, end: OptimizeResult, free: Mask) -> Index:
    """The free coordinates whose own profile is no parabola, the least determined first."""
    eigenvalues, vectors = DenseCurvature(end.information[0], free).spectrum
    at = np.flatnonzero(free)
    with np.errstate(all="ignore"):
        covariance = (vectors / np.maximum(np.abs(eigenvalues), SINGULAR / 10)) @ vectors.T
        errors = np.sqrt(np.diag(covariance))[at]
        theta, value = np.tile(end.theta, (len(at), 1)), np.tile(end.value, len(at))
        uneven = ~is_quadratic(objective, theta, value, first_dataset(len(at)), covariance[at] / errors[:, None])
        size = np.where(np.isfinite(objective.max_step), 1.0, np.abs(end.theta[0]))[at]
        return np.asarray(at[uneven][np.argsort(-(errors / size)[uneven], kind="stable")])


def rising_logarithms(likelihood: LogLikelihood, end: OptimizeResult) -> Mask:
    """The logarithms in which the likelihood was still a rising straight line when one climb was stopped."""
    slope, curvature = np.abs(end.score[0]), np.abs(np.diag(end.information[0]))
    return np.asarray(likelihood.transform.logged & (slope > 0.1) & (curvature < 1e-3 * slope) & ~end.converged[0])


def spike_coordinates(likelihood: LogLikelihood, end: OptimizeResult, poles: bool = False) -> Mask:
    """The coordinates that took one climb into an infinite likelihood; none if it did not end there.

    Such a climb stops with a logarithm still rising steadily, against an edge of the support, or where rounding alone
    changes a row's density. If other climbs have met `poles`, one that is stuck at an edge is at the foot of one.
    """
    theta, transform = end.theta[0], likelihood.transform
    inside: Mask = (theta > likelihood.low) & (theta < likelihood.high)
    found: Mask = rising_logarithms(likelihood, end) & inside
    stopped = not (end.converged[0] and end.decrement[0] < 1e-6)  # by rounding, perhaps, but not by a maximum
    if stopped:
        term = likelihood.row_term
        for limit in (limit for limit in term.constraints if limit.edge and likelihood.factorises):
            slack = likelihood.evaluate([limit.slack], end.theta, term.rows)[0, 0]
            nearest, finite = term.rows.take(slack.argmin()[None]), slack[np.isfinite(slack)]
            if len(finite) and (closeness := slack.min() / finite.mean()) < 1e-3:
                # Near an edge the density is a power of the slack, and a negative power is a pole.
                normal, score = (likelihood.jacobian(x, end.theta, nearest)[0, 0] for x in (limit.slack, term.formula))
                power = (score * slack.min() / normal).max(where=normal != 0, initial=-np.inf)
                if power < -1e-3 - 10 * closeness or (poles and closeness < 1e-6):
                    found |= normal != 0
    if found.any() or all(observation.distribution.discrete for observation in likelihood.observations):
        return found
    if stopped or end.sharp[0]:
        points = np.concatenate([end.theta, jiggled(end.theta)[:, 0]])
        rows = likelihood.pointwise(points, first_dataset(len(points)))
        with np.errstate(invalid="ignore"):
            changes = np.abs(rows - rows[0])
        width = sum(np.log(np.ptp(typical_values(o, likelihood.rows))) for o in likelihood.observations if o.by_row)
        towering = not (end.converged[0] or not likelihood.factorises) and rows[0].max() + width > _TOWERING
        if towering or changes.max(where=np.isfinite(changes), initial=0) > 0.1:
            return transform.logged if transform.logged.any() else inside
    return found
