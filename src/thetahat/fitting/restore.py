"""A Solution told in the user's parameters alone, and rebuilt from that."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status, flag, statuses_of
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import best_of, jiggled
from thetahat.optimize.trust_region import first_dataset

#: Past this many parameters the covariance is not stored, but found again from the data.
_MOST_STORED = 500


@dataclass(frozen=True)
class SavedOptimum:
    """Arrays run over `names`, which lists every element of every parameter."""

    names: list[str]
    #: Finite values: for a parameter that runs off, one so far out that the likelihood no longer changes.
    point: Array
    #: The log-likelihood there, plus any log prior.
    objective: float
    #: Within the directions that bounds and ridges leave free.
    covariance: Array | None
    #: Name -> "low" or "high", and name -> the limit that it runs off to.
    on_bound: dict[str, str]
    tends_to: dict[str, float]
    without_error: list[str]
    #: Rows: directions along which the likelihood is constant, and other local maxima.
    ridges: Array
    rivals: Array


def describe(optimum: Optimum) -> SavedOptimum:
    """The solution in the user's parameters."""
    transform, theta = optimum.likelihood.transform, optimum.theta
    names, size = transform.labels, len(theta)
    sides = {"low": theta <= transform.low, "high": theta >= transform.high}
    covariance = None
    if size <= _MOST_STORED:
        covariance = transform.jvp(theta, transform.jvp(theta, optimum.covariance).T)
    return SavedOptimum(
        names=names,
        point=transform.constrain(theta),
        objective=optimum.value,
        covariance=covariance,
        on_bound={names[at]: side for side, on in sides.items() for at in np.flatnonzero(on & optimum.free)},
        tends_to={names[at]: float(np.exp(x) if transform.logged[at] else x) for at, x in optimum.diverging.items()},
        without_error=[names[at] for at in np.flatnonzero(optimum.doubtful)],
        ridges=transform.jvp(theta, optimum.ridges).T,
        rivals=transform.constrain(optimum.rivals) if optimum.rivals.size else np.empty((0, size)),
    )


def rebuild(
    likelihood: LogLikelihood, saved_optimum: SavedOptimum, loglik: float, findings: tuple[Finding, ...]
) -> tuple[Optimum, bool]:
    """The solution in today's coordinates, and whether the top is where it was, and as high."""
    transform, objective = likelihood.transform, likelihood
    labels, size = transform.labels, transform.size
    place = {name: at for at, name in enumerate(saved_optimum.names)}
    order = np.array([place[label] for label in labels], dtype=np.intp)
    doubtful, free = np.isin(labels, saved_optimum.without_error), objective.low < objective.high
    theta = _coordinates_of(likelihood, saved_optimum.point[order])
    for side, bound in (("low", objective.low), ("high", objective.high)):
        theta = np.where([saved_optimum.on_bound.get(label) == side for label in labels], bound, theta)
    ridges = _pulled(likelihood, theta, saved_optimum.ridges.reshape(len(saved_optimum.ridges), size)[:, order].T)
    regular = not (doubtful.any() or ridges.size)
    saved = theta
    theta, value = _settled(objective, saved, saved_optimum.objective, doubtful | (ridges != 0).any(axis=1))
    information = objective.value_grad_hess(theta[None])[2][0]

    covariance = DenseCurvature(information, free & ~doubtful).inverse()
    # Where the parameters as written are all but collinear, their covariance has lost digits that the data still hold.
    if saved_optimum.covariance is not None and not regular:
        stored = saved_optimum.covariance[np.ix_(order, order)]
        covariance = np.nan_to_num(
            _pulled(likelihood, theta, _pulled(likelihood, theta, stored).T), posinf=0.0, neginf=0.0
        )
    with np.errstate(all="ignore"):
        ridges = ridges / np.linalg.norm(ridges / conditional_errors(information)[:, None], axis=0)
        ends = {labels.index(name): limit for name, limit in saved_optimum.tends_to.items()}
        limits = {at: float(np.log(x) if transform.logged[at] else x) for at, x in ends.items()}
    rivals = transform.unconstrain(saved_optimum.rivals.reshape(len(saved_optimum.rivals), size)[:, order])
    status = statuses_of(findings, labels) | flag(Status.NO_STANDARD_ERROR, doubtful)
    parts = information, covariance, status, ridges, limits, findings, rivals
    agrees = math.isinf(saved_optimum.objective) or abs(value - saved_optimum.objective) < 1e-3 + 1e-8 * abs(value)
    agrees &= bool((np.abs(theta - saved) <= 0.01 * conditional_errors(information) + 1e-9 * np.abs(saved)).all())
    return Optimum(likelihood, theta, saved_optimum.objective, loglik, *parts), agrees


def _coordinates_of(likelihood: LogLikelihood, point: Array) -> Array:
    """The coordinates, nudged where that makes a logarithm's round trip exact."""
    transform = likelihood.transform
    theta = np.clip(transform.unconstrain(point), transform.low, transform.high)
    theta = np.where(np.isinf(theta), np.copysign(700.0, theta), theta)  # a logarithm whose value under- or overflowed
    for way in (-np.inf, np.inf):
        nudged = np.nextafter(theta, way)
        better = transform.logged & (transform.constrain(theta) != point) & (transform.constrain(nudged) == point)
        theta = np.where(better, nudged, theta)
    return theta


def _settled(objective: LogLikelihood, theta: Array, wanted: float, held: Mask) -> tuple[Array, float]:
    """The point and its value, moved back to the top if rounding has put it over an edge or down a steep side."""
    dataset_index, enough = first_dataset(1), wanted - 1e-11 * (1 + abs(wanted))
    if math.isinf(wanted) or (value := objective.value(theta[None], dataset_index))[0] >= enough:
        return theta, wanted if math.isinf(wanted) else float(value[0])
    nearby = [theta[None, None], *(theta + scale * (jiggled(theta[None]) - theta) for scale in (1, 4, 64))]
    best, value = best_of(objective, np.concatenate(nearby), dataset_index)
    if -np.inf < value[0] < enough and (top := maximise(objective, best, held=held[None])).value[0] > value[0]:
        best, value = top.theta, top.value
    return best[0], float(value[0])


def _pulled(likelihood: LogLikelihood, theta: Array, directions: Array) -> Array:
    """The inverse of `Transform.jvp`, on the coordinates that are free."""
    transform, result = likelihood.transform, np.zeros(directions.shape)
    if directions.size:
        free = transform.low < transform.high
        mixing = transform.jvp(np.zeros(len(theta)), np.eye(len(theta)))[np.ix_(free, free)]
        with np.errstate(all="ignore"):
            stretch = np.exp(np.where(transform.logged, theta, 0.0))[free, None]
            result[free] = np.linalg.solve(mixing, np.nan_to_num(directions[free], posinf=0.0, neginf=0.0)) / stretch
    return result
