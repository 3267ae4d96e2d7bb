"""φ(θ): the canonical parameter of the exponential family that best matches a model near the data. r* is built on it.

Where the data move smoothly with the parameters, φ is a derivative of the log-likelihood in the data. Censoring puts
a mass on some outcomes, so there it is the covariance of the score at the estimate with the log-likelihood at θ
(Skovgaard 2001; Pierce and Bellio 2006).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ONE, ZERO, Expr, column
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.estimate.estimates import Estimates
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.ranks import has_ranks, on_turn
from thetahat.likelihood.recording import later_limits, observed_intervals
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import require_dense
from thetahat.numerics.chunks import chunks
from thetahat.numerics.quadrature.rules import gauss_hermite
from thetahat.optimize.trust_region import first_dataset

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: Points (k, p) and the member of each -> φ (k, p) and its Jacobian (k, p, p), which with many levels is sparse.
Canonical = Callable[[Array, Index], tuple[Array, "Array | list[csr_array]"]]

_VALUE, _SEEN, _CHANCE = column("#value"), column("#seen"), column("#chance")
#: Failure times that stand for a row's distribution up to its censoring. The correction is small, so few will do.
_FAILURE_TIMES = 5
#: With more rows than this, their own outcomes stand in for an expectation well enough.
_MOST_INTEGRATED_ROWS = 5000
#: Simulated data sets for a covariance: the fewest, and those for each coordinate. Its noise enters r* only through
#: the model's curvature, and vanishes in an exponential family.
_FEWEST_DRAWS, _DRAWS_PER_COORDINATE = 100, 15


class _CanonicalTerm(NamedTuple):
    """A part of φ: the sum over rows of `directions` (members, rows, coordinates) times a term that holds θ."""

    term: Expr
    rows: Rows
    dataset_index: Index
    directions: Array


def has_closed_form(likelihood: LogLikelihood) -> bool:
    """Whether φ needs no simulation."""

    def suits(factor: Factor) -> bool:
        distribution = factor.distribution
        if distribution.discrete:
            return factor.is_exact and distribution.is_linear_in_count
        return not factor.is_binned and has_ranks(distribution) and not distribution.vector_column()

    return likelihood.factorises and not likelihood.has_random_size and all(map(suits, likelihood.observations))


def draws_needed(likelihood: LogLikelihood) -> int:
    """How many data sets stand in for an expectation."""
    return max(_FEWEST_DRAWS, _DRAWS_PER_COORDINATE * likelihood.transform.size)


def rows_of(factor: Factor, estimates: Estimates) -> tuple[Rows, Index]:
    """A factor's rows, and each member's data set. An outside measurement is a table of one row."""
    if factor.by_row:
        return factor.counted(estimates.rows), estimates.dataset_index
    return NO_ROWS, first_dataset(len(estimates))


def closed_form(estimates: Estimates) -> Canonical:
    """φ as a sum over the factors and their rows."""
    likelihood, parts = estimates.likelihood, []
    if likelihood.blocks is not None and len(estimates) == 1 and (sparse := _sparse_closed_form(estimates)):
        return sparse
    for factor in likelihood.observations:
        smooth = np.ones(len(estimates), dtype=bool)
        if factor.is_censored:
            smooth = is_censored_at_failures(factor, *rows_of(factor, estimates))
        for members, build in ((smooth, _tangent), (~smooth, _covariance)):
            if members.any():
                part = build(factor, estimates)
                parts.append(part._replace(directions=np.where(members[:, None, None], part.directions, 0.0)))

    def canonical(theta: Array, member: Index) -> tuple[Array, Array]:
        count, size = theta.shape
        phi, jacobian = np.zeros((count, size)), np.zeros((count, size, size))
        for term, rows, dataset_index, weighted in parts:
            for at in chunks(count, rows.size * size):
                directions, own = weighted[member[at]], dataset_index[member[at]]
                used = (directions != 0).any(axis=2, keepdims=True)
                values = np.where(used, likelihood.evaluate([term], theta[at], rows, own)[0, ..., None], 0.0)
                phi[at] += (directions * values).sum(axis=1)
                slopes = np.where(used, likelihood.jacobian(term, theta[at], rows, own), 0)
                jacobian[at] += directions.swapaxes(1, 2) @ slopes
        return phi, jacobian

    return canonical


def _sparse_closed_form(estimates: Estimates) -> Canonical | None:
    """The same for one fit with many levels. None if a factor's outcomes are integrated over, as only few rows are."""
    likelihood, point, parts = estimates.likelihood, estimates.theta[0], []
    for factor in likelihood.observations:
        rows, dataset_index = rows_of(factor, estimates)
        if not factor.is_censored or is_censored_at_failures(factor, rows, dataset_index)[0]:
            term, moving, spacing, rows = _tangent_graphs(factor, rows)
        elif _uses_observed_outcomes(factor, rows):
            term, moving, spacing = factor.loglik(), factor.loglik(), ONE
        else:
            return None
        counts, dataset = rows.counts(dataset_index)[0], int(dataset_index[0])
        rows = rows.single(dataset).take(counts > 0)
        weights = counts[counts > 0] * likelihood.evaluate([spacing], point[None], rows)[0, 0]
        directions = likelihood.sparse_jacobian(moving, point, rows).multiply(weights[:, None]).T.tocsr()
        directions.data = np.nan_to_num(directions.data, posinf=0, neginf=0)
        directions.eliminate_zeros()
        parts.append((term, rows, directions))

    def canonical(theta: Array, member: Index) -> tuple[Array, list[csr_array]]:
        phi = [(directions @ likelihood.evaluate([term], theta, rows)[0].T).T for term, rows, directions in parts]
        jacobians = [
            reduce(add, (directions @ likelihood.sparse_jacobian(term, each, rows) for term, rows, directions in parts))
            for each in theta
        ]
        return reduce(add, phi), jacobians

    return canonical


def is_censored_at_failures(factor: Factor, rows: Rows, dataset_index: Index) -> Mask:
    """Whether, in each data set, rows are censored only as another fails (type II, which may be progressive).

    The number of failures is then fixed, and the censoring times move with the parameters as the failures do.
    """
    times, _, seen = observed_intervals(factor, rows)
    times, seen = times[dataset_index], seen[dataset_index]
    used = rows.counts(dataset_index) > 0
    each = zip(times, used & seen, used & ~seen, strict=True)
    return np.array([np.isin(own[censored], own[failed]).all() for own, failed, censored in each])


def _weighted(term: Expr, rows: Rows, dataset_index: Index, directions: Array) -> _CanonicalTerm:
    counts = rows.counts(dataset_index)[..., None]
    return _CanonicalTerm(term, rows, dataset_index, np.where(counts > 0, counts * directions, 0.0))


def _tangent(factor: Factor, estimates: Estimates) -> _CanonicalTerm:
    """Σ V·∂loglik/∂y, where V is how y moves with θ at a fixed quantile (Fraser, Reid and Wu 1999).

    A count moves with its mean (Davison, Fraser and Reid 2006).
    """
    likelihood, theta = estimates.likelihood, estimates.theta
    rows, dataset_index = rows_of(factor, estimates)
    slope, moving, spacing, rows = _tangent_graphs(factor, rows)
    directions = likelihood.jacobian(moving, theta, rows, dataset_index)
    if spacing is not ONE:
        directions *= likelihood.evaluate([spacing], theta, rows, dataset_index)[0, ..., None]
        directions = np.nan_to_num(directions, posinf=0, neginf=0)
    return _weighted(slope, rows, dataset_index, directions)


def _tangent_graphs(factor: Factor, rows: Rows) -> tuple[Expr, Expr, Expr, Rows]:
    """∂loglik/∂y; two expressions, the first's gradient times the second being V; and the rows that they read."""
    distribution = factor.distribution
    if distribution.discrete:
        return distribution.logpdf_inside(ONE) - distribution.logpdf_inside(ZERO), distribution.mean(), ONE, rows
    values = np.atleast_1d(data_values(factor.response, rows))
    rows = Rows(rows.size, {**rows.columns, _VALUE.name: values}, rows.weights)
    slope = gradient(replace(factor, parts=(_VALUE, *factor.parts[1:])).loglik(), [_VALUE])[0]
    lower, upper = distribution.logcdf(on_turn(distribution, _VALUE)), distribution.logsf(on_turn(distribution, _VALUE))
    tail, density = ops.where(lower < upper, lower, upper), distribution.logpdf_inside(_VALUE)
    return slope, tail, ops.where(lower < upper, -1, 1) * ops.exp(tail - density), rows


def _uses_observed_outcomes(factor: Factor, rows: Rows) -> bool:
    return rows.size > _MOST_INTEGRATED_ROWS or any(edge.slack.has_parameters for edge in factor.edges())


def _covariance(factor: Factor, estimates: Estimates) -> _CanonicalTerm:
    """Σ Cov(score at the estimate, loglik at θ) for a right-censored factor.

    The observed outcomes stand in for the expectation (Severini 1999) if they are many, or if others could fall
    outside the support at θ.
    """
    likelihood = estimates.likelihood
    rows, dataset_index = rows_of(factor, estimates)
    if _uses_observed_outcomes(factor, rows):
        scores = likelihood.jacobian(factor.loglik(), estimates.theta, rows, dataset_index)
        return _weighted(factor.loglik(), rows, dataset_index, scores)
    outcomes, chances = _outcomes(factor, estimates)
    loglik, members = replace(factor, parts=(_VALUE, _SEEN)).loglik(), np.arange(len(estimates))
    scores = likelihood.jacobian(loglik, estimates.theta, outcomes, members).reshape(*chances.shape, -1)
    chances = chances[..., None]
    scores = np.where((chances > 0) & np.isfinite(scores), scores, 0.0)
    scores -= (chances * scores).sum(axis=2, keepdims=True)
    return _weighted(loglik, outcomes, members, (chances * scores).reshape(len(members), outcomes.size, -1))


def _outcomes(factor: Factor, estimates: Estimates) -> tuple[Rows, Array]:
    """A copy of each row for each outcome, and their chances at the estimate, of shape (members, rows, outcomes).

    The last outcome is to be censored. For a row that failed, that happens at the median of the later censoring times.
    """
    likelihood, theta, distribution = estimates.likelihood, estimates.theta, factor.distribution
    rows, dataset_index = rows_of(factor, estimates)
    counts, members = rows.counts(dataset_index), np.arange(len(estimates))
    times, _, seen = observed_intervals(factor, rows)
    times, seen = times[dataset_index], seen[dataset_index]
    limits = times.copy()
    for member, used in enumerate(counts > 0):
        median = np.full(used.sum(), 0.5)
        limits[member, used] = later_limits(times[member, used], ~seen[member, used], median, counts[member, used])
    columns = {name: values[dataset_index] if values.ndim == 2 else values for name, values in rows.columns.items()}
    own = Rows(rows.size, {**columns, _VALUE.name: limits}, np.array(counts))
    failing = np.exp(likelihood.evaluate([distribution.logcdf(_VALUE)], theta, own, members)[0, ..., None])

    rule = gauss_hermite(_FAILURE_TIMES, 1)
    chances = np.concatenate([failing * rule.weights, 1 - failing], axis=2)
    copies = own.take(np.arange(rows.size).repeat(_FAILURE_TIMES + 1))
    levels = (failing * np.append(special.ndtr(rule.points[:, 0]), 0.5)).reshape(len(members), -1)
    copies = Rows(copies.size, {**copies.columns, _CHANCE.name: levels}, copies.weights)
    failures = likelihood.evaluate([distribution.quantile(_CHANCE)], theta, copies, members)[0]
    is_failure = np.tile(np.arange(_FAILURE_TIMES + 1) < _FAILURE_TIMES, rows.size)
    values = np.where(is_failure, failures, copies.columns[_VALUE.name])
    columns = {**copies.columns, _VALUE.name: values, _SEEN.name: is_failure.astype(float)}
    return Rows(copies.size, columns, copies.weights), chances


def simulated(estimates: Estimates, seed: int) -> Canonical:
    """φ = Cov(score at the estimate, loglik at θ), over data drawn at the estimate (Skovgaard 1996)."""
    require_dense(estimates.theta.shape[1], estimates.theta.shape[1])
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
