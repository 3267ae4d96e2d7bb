"""An `Optimum` told in the user's parameters alone, and rebuilt from that."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status, Statuses, flag, statuses_of
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import dense
from thetahat.numerics.bordered_curvature import curvature_of
from thetahat.numerics.covariance import Covariance
from thetahat.numerics.curvature import conditional_errors
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import best_of, jiggled
from thetahat.optimize.trust_region import first_dataset

#: Past this many parameters the covariance is not stored, but found again from the data.
_MOST_STORED = 500
#: Differences that no interval or test would show: in log-likelihood, and in standard errors.
_SAME_VALUE = 1e-3
_SAME_PLACE = 0.01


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


@dataclass(frozen=True)
class SavedCurvature:
    """What cannot be found again from a sample of the rows.

    The matrices are in a basis in which they are well conditioned, as they need not be in the parameters as written.
    """

    #: Columns: directions in the user's parameters.
    basis: Array
    information: Array
    covariance: Array
    #: The objective of the weighted sample alone, by which a model's Python functions are recognised.
    on_sample: Array


def describe_curvature(optimum: Optimum) -> SavedCurvature:
    """The information and the covariance, with the solver's coordinates as the basis."""
    likelihood, theta = optimum.likelihood, optimum.theta
    basis = likelihood.transform.jvp(theta, np.eye(len(theta)))
    on_sample = likelihood.on(likelihood.rows).value(theta[None])
    return SavedCurvature(basis, optimum.information, optimum.covariance, on_sample)


def describe(optimum: Optimum) -> SavedOptimum:
    """The optimum in the user's parameters."""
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
        tends_to={names[at]: _limit_of_parameter(transform, at, x) for at, x in optimum.diverging.items()},
        without_error=[names[at] for at in np.flatnonzero(optimum.doubtful)],
        ridges=transform.jvp(theta, optimum.ridges).T,
        rivals=transform.constrain(optimum.rivals) if optimum.rivals.size else np.empty((0, size)),
    )


def rebuild(
    likelihood: LogLikelihood,
    saved: SavedOptimum,
    loglik: float,
    findings: tuple[Finding, ...],
    curvature: SavedCurvature | None = None,
) -> tuple[Optimum, bool]:
    """The optimum in this likelihood's coordinates, and whether the maximum is where it was, and as high.

    A likelihood that holds only a sample of its rows needs the `curvature`.
    """
    transform = likelihood.transform
    labels, size = transform.labels, transform.size
    place = {name: at for at, name in enumerate(saved.names)}
    order = np.array([place[label] for label in labels], dtype=np.intp)
    own_place = {label: at for at, label in enumerate(labels)}
    doubtful = np.isin(labels, saved.without_error)
    stored = _coordinates_of(likelihood, saved.point[order])
    for side, bound in (("low", likelihood.low), ("high", likelihood.high)):
        stored = np.where([saved.on_bound.get(label) == side for label in labels], bound, stored)
    ridges = _in_coordinates(likelihood, stored, saved.ridges.reshape(len(saved.ridges), size)[:, order].T)

    covariance: Covariance
    if curvature is None:
        wanted = saved.objective
        theta, value = _undo_rounding(likelihood, stored, wanted, held=doubtful | (ridges != 0).any(axis=1))
        information = likelihood.compact_derivatives(theta[None])[2][0]
        if saved.covariance is not None and (doubtful.any() or ridges.size):
            half = _in_coordinates(likelihood, theta, saved.covariance[np.ix_(order, order)])
            covariance = _finite(_in_coordinates(likelihood, theta, half.T))
        else:  # the covariance of nearly collinear parameters has lost digits that the data still hold
            covariance = curvature_of(information, likelihood.free & ~doubtful).inverse()
        if isinstance(covariance, np.ndarray):
            covariance = likelihood.sampling_covariance(covariance[None], dense(information)[None])[0]
    else:
        wanted = curvature.on_sample.item()
        theta, value = _undo_rounding(likelihood.on(likelihood.rows), stored, wanted, held=np.full(size, True))
        information, covariance = _in_new_basis(likelihood, theta, curvature, order)

    unit = conditional_errors(information)
    with np.errstate(all="ignore"):
        ridges = ridges / np.linalg.norm(ridges / unit[:, None], axis=0)
        limits = {own_place[name]: limit for name, limit in saved.tends_to.items()}
        diverging = {at: _limit_of_coordinate(transform, at, x) for at, x in limits.items()}
    rivals = transform.unconstrain(saved.rivals.reshape(len(saved.rivals), size)[:, order])
    status = _status(saved, findings, labels) | flag(Status.NO_STANDARD_ERROR, doubtful)
    optimum = Optimum(
        likelihood, theta, saved.objective, loglik, information, covariance, status, ridges, diverging, findings, rivals
    )
    return optimum, is_same_maximum(value, wanted, theta, stored, unit)


def _limit_of_parameter(transform: Transform, at: int, limit: float) -> float:
    """Where a parameter runs off to, given where its coordinate does. For a correlation it is the partial one."""
    if at in transform.positions(transform.correlations):
        return float(np.tanh(limit))
    return float(transform.signs[at] * np.exp(limit) if transform.logged[at] else limit)


def _limit_of_coordinate(transform: Transform, at: int, limit: float) -> float:
    if at in transform.positions(transform.correlations):
        return float(np.arctanh(limit))
    return float(np.log(abs(limit)) if transform.logged[at] else limit)


def is_same_maximum(value: float, saved_value: float, theta: Array, saved_theta: Array, errors: Array) -> bool:
    """Whether a maximum is the saved one, but for rounding and the solver's tolerance."""
    as_high = math.isinf(saved_value) or abs(value - saved_value) < _SAME_VALUE + 1e-8 * abs(value)
    return as_high and bool(np.isclose(theta, saved_theta, rtol=1e-9, atol=_SAME_PLACE * errors).all())


def _status(saved: SavedOptimum, findings: tuple[Finding, ...], labels: list[str]) -> Statuses:
    """What the findings state. A boundary that is neither a bound nor a limit is a constraint."""
    explained = saved.on_bound.keys() | saved.tends_to.keys()
    unexplained = [finding for finding in findings if explained.isdisjoint(finding.names)]
    stated = statuses_of(findings, labels)
    status = stated & ~int(Status.BOUNDARY)
    status |= statuses_of(unexplained, labels) & int(Status.ON_CONSTRAINT)
    status |= stated & flag(Status.DIVERGING, np.isin(labels, list(saved.tends_to)))
    return status | flag(Status.AT_BOUND, np.isin(labels, list(saved.on_bound)))


def _in_new_basis(likelihood: LogLikelihood, theta: Array, saved: SavedCurvature, order: Index) -> tuple[Array, Array]:
    """The saved information and covariance in the coordinates."""
    change = _in_coordinates(likelihood, theta, saved.basis[order])
    used = np.ix_(likelihood.free, change.any(axis=0))
    inverse = np.zeros(change.shape)
    inverse.T[used] = np.linalg.pinv(change[used]).T
    return inverse.T @ _finite(saved.information) @ inverse, change @ saved.covariance @ change.T


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0.0, neginf=0.0)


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


def _undo_rounding(likelihood: LogLikelihood, theta: Array, wanted: float, held: Mask) -> tuple[Array, float]:
    """The point and its value, moved back to the maximum if rounding has put it over an edge or down a steep side."""
    if math.isinf(wanted):
        return theta, wanted
    enough = wanted - 1e-11 * (1 + abs(wanted))
    value = likelihood.value(theta[None])
    if value[0] >= enough:
        return theta, float(value[0])
    nearby = [theta[None, None], *(theta + scale * (jiggled(theta[None]) - theta) for scale in (1, 4, 64))]
    best, value = best_of(likelihood, np.concatenate(nearby), first_dataset(1))
    if -np.inf < value[0] < enough:
        result = maximise(likelihood, best, held=held[None])
        if result.value[0] > value[0]:
            best, value = result.theta, result.value
    return best[0], float(value[0])


def _in_coordinates(likelihood: LogLikelihood, theta: Array, directions: Array) -> Array:
    """The inverse of `Transform.jvp`, on the coordinates that are free."""
    if not directions.size:
        return np.zeros(directions.shape)
    if likelihood.blocks is not None and not likelihood.transform.joint:
        from scipy.sparse.linalg import splu

        free, moved = np.flatnonzero(likelihood.free), np.zeros(directions.shape)
        linear = likelihood.transform.sparse_jacobian(np.zeros(len(theta)))[free][:, free]
        moved[free] = splu(linear.tocsc()).solve(_finite(directions)[free])
        with np.errstate(all="ignore"):
            return _finite(moved / np.exp(np.where(likelihood.transform.logged, theta, 0.0))[:, None])
    with np.errstate(all="ignore"):
        return likelihood.transform.inverse_jacobian(theta) @ _finite(directions)
