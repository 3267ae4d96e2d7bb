"""Sums of squares that stand in for the likelihood during the search. They need only first derivatives."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import factors
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, column, column_names, unknowns
from thetahat.engine.interpreter import data_values, on_rows
from thetahat.engine.ode.corners import without_corner_terms
from thetahat.engine.ode.states import Solved, solved_in
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.candidates import typical_values
from thetahat.estimate.starts.structure import has_serial_structure, has_wave
from thetahat.families.base import Sample
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.terms import TermSum
from thetahat.numerics.arrays import Array, Index

#: Anscombe's constant: with it the square root of a count has a nearly constant variance.
_COUNT_SHIFT = 3 / 8
#: Residuals with structure that hold more than this share of a response's variation have missed its pattern.
_PATTERN_SHARE = 0.4


class Residuals(Enum):
    """What a fit leaves of the data."""

    NOISE = auto()
    #: They resemble their neighbours in time, or hold a wave.
    STRUCTURE = auto()
    #: They do, and they are a large part of some response.
    PATTERN = auto()


@dataclass(frozen=True)
class WorkingCurve:
    """An expression, and by row the values that it should be near, with noise of about one size."""

    curve: Expr
    working: Array
    weights: Array
    #: The same without the function that evens out the noise.
    unlinked: Expr
    values: Array


def working_curves(observations: Sequence[Factor], rows: Rows) -> list[WorkingCurve]:
    """One for each response whose typical value holds a state."""
    found = (_working_curve(observation, rows) for observation in observations if observation.by_row)
    return [curve for curve in found if curve is not None and curve.weights.any()]


def _working_curve(observation: Factor, all_rows: Rows) -> WorkingCurve | None:
    described, rows = observation.describes(all_rows), observation.own(all_rows)
    if not rows.size:
        return None
    distribution = observation.distribution
    sample = Sample(
        typical_values(observation, rows),
        rows.frequencies,
        lambda expr: None if expr.has_parameters else on_rows(expr, rows),
    )
    linked = distribution.linked_argument(sample)
    if linked is None or not solved_in([linked[0]]):
        return None
    unlinked, values = curve, working = without_corner_terms(linked[0]), linked[1]
    weights = rows.frequencies
    arguments = distribution.arguments()
    domain = next((argument.domain for argument in arguments if argument.expr is linked[0]), None)
    is_positive = domain is not None and domain.low == 0 and domain.high == np.inf
    spread_follows = bool(solved_in(argument.expr for argument in arguments if argument.expr is not linked[0]))
    if curve.op is ops.log:
        unlinked, values = curve.args[0], np.exp(working)
    elif is_positive and distribution.discrete:
        curve, working = ops.sqrt(curve + _COUNT_SHIFT), np.sqrt(working)
    elif is_positive or (spread_follows and (working > 0).all()):
        curve, working = ops.log(curve), np.log(working)
    elif (gaussian := distribution.gaussian()) is not None:  # known error bars weight the rows
        for base, power in factors(gaussian.sd).items():
            if base.by_row and not base.has_parameters:
                weights = weights / data_values(base, rows) ** (2 * power)
    by_row = np.zeros((3, all_rows.size))
    by_row[:, described] = np.where(np.isfinite(working * weights), [working, weights, values], 0.0)
    return WorkingCurve(curve, by_row[0], by_row[1], unlinked, by_row[2])


def times_of(solved: Solved, rows: Rows) -> Array:
    """Each row's time since the initial time, or its own time if the initial time is estimated."""
    return on_rows(sum((term for term in ops.terms(solved.elapsed) if not term.has_parameters), ZERO), rows)


def series_of(solved: Solved, rows: Rows) -> Index:
    """A number for each row, which the rows of one trajectory share."""
    settings = [on_rows(column(name), rows) for name in column_names(solved.arguments)]
    return np.unique(np.array([np.zeros(rows.size), *settings]), axis=1, return_inverse=True)[1].ravel()


@dataclass(frozen=True)
class ConcentratedSquares:
    """The normal log-likelihood of some curves, each at its best noise level, with Gauss and Newton's information.

    It is an `Objective`. The text's priors and outside measurements are added.
    """

    likelihood: LogLikelihood
    rows: Rows
    curves: Sequence[WorkingCurve]
    #: The least noise, as a share of the values' spread. Without it, a curve through few points would be exact.
    least_noise: float
    #: The curves whose spreads those are, if they have more rows.
    whole: Sequence[WorkingCurve] | None = None

    @property
    def low(self) -> Array:
        return self.likelihood.low

    @property
    def high(self) -> Array:
        return self.likelihood.high

    @property
    def max_step(self) -> Array:
        return self.likelihood.max_step

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        """It has no edges, and its maxima are only starts."""

    def early(self, share: float, least: int, least_noise: float) -> ConcentratedSquares:
        """The same on the first share of each curve's times, but on no fewer than `least` of them."""
        weights = []
        for curve in self.curves:
            times = times_of(solved_in([curve.curve])[-1], self.rows)
            seen = np.unique(times[curve.weights > 0])
            last = seen[min(len(seen), max(least, round(share * len(seen)))) - 1]
            weights.append(np.where(times <= last, curve.weights, 0.0))
        kept = np.any(weights, axis=0)
        curves = [
            replace(curve, working=curve.working[kept], weights=own[kept], values=curve.values[kept])
            for curve, own in zip(self.curves, weights, strict=True)
        ]
        return ConcentratedSquares(self.likelihood, self.rows.take(kept), curves, least_noise, self.curves)

    def residuals(self, fitted: Array) -> list[Array]:
        """Each curve's weighted residuals, given its values: shape (problems, rows)."""
        return [
            np.where(curve.weights > 0, (curve.working - values) * np.sqrt(curve.weights), 0.0)
            for curve, values in zip(self.curves, fitted, strict=False)
        ]

    def _variances(self, residuals: Sequence[Array]) -> Array:
        """Shape (curves, problems)."""
        floors = []
        for curve in self.whole or self.curves:
            spread = _spread(curve) or (curve.weights @ curve.working**2) or 1.0
            floors.append(self.least_noise**2 * spread / np.count_nonzero(curve.weights))
        squares = np.array([np.vecdot(residual, residual) for residual in residuals])
        return np.asarray(squares / self._counts[:, None] + np.array(floors)[:, None])

    @property
    def _counts(self) -> Array:
        return np.array([self.rows.frequencies @ (curve.weights > 0) for curve in self.curves])

    @property
    def _rest(self) -> TermSum:
        return TermSum(self.likelihood.other_terms, self.likelihood.transform)

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        fitted = self.likelihood.evaluate([curve.curve for curve in self.curves], theta, self.rows)
        return -self._counts @ np.log(self._variances(self.residuals(fitted))) / 2 + self._rest.value(theta)

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        exprs = [curve.curve for curve in self.curves]
        leaves = unknowns(exprs)
        slopes = [slope for expr in exprs for slope in gradient(expr, leaves)]
        found = self.likelihood.evaluate([*exprs, *slopes], theta, self.rows)
        residuals = self.residuals(found)
        variances = self._variances(residuals)
        value, score, information = self._rest.value_grad_hess(theta)
        value = value - self._counts @ np.log(variances) / 2
        by_curve = found[len(exprs) :].reshape(len(exprs), len(leaves), *found.shape[1:])
        for curve, residual, variance, own in zip(self.curves, residuals, variances, by_curve, strict=True):
            jacobian = self._jacobian(leaves, np.where(curve.weights > 0, own * np.sqrt(curve.weights), 0.0))
            score = score + (jacobian @ residual[..., None])[..., 0] / variance[:, None]
            information = information + jacobian @ jacobian.swapaxes(1, 2) / variance[:, None, None]
        return value, score, information

    def _jacobian(self, leaves: Collection[Expr], slopes: Array) -> Array:
        """Shape (problems, coordinates, rows), from the slopes by each leaf."""
        transform = self.likelihood.transform
        jacobian = np.zeros((slopes.shape[1], transform.size, self.rows.size))
        for leaf, slope in zip(leaves, slopes, strict=True):
            if leaf.args:
                levels = np.fmax(on_rows(leaf.args[0], self.rows), 0).astype(np.intp)
                jacobian[:, transform.layout[leaf.name] + levels, np.arange(self.rows.size)] += slope
            else:
                jacobian[:, transform.layout[leaf.name]] = slope
        return jacobian

    def judged(self, theta: Array) -> Residuals:
        """What the residuals at one point look like, along the time."""
        fitted = self.likelihood.evaluate([curve.curve for curve in self.curves], theta[None], self.rows)
        in_order = []
        verdict = Residuals.NOISE
        for curve, (residual,) in zip(self.curves, self.residuals(fitted), strict=True):
            if not (np.isfinite(residual).all() and residual.any()):
                continue
            solved, used = solved_in([curve.curve])[-1], np.flatnonzero(curve.weights)
            times, series = times_of(solved, self.rows), series_of(solved, self.rows)
            used = used[np.lexsort((times[used], series[used]))]
            in_order.append(residual[used] / np.sqrt(np.mean(residual[used] ** 2)))
            if has_wave(in_order[-1], [times[used]]) or _is_serial(in_order[-1]):
                if residual @ residual > _PATTERN_SHARE * _spread(curve):
                    return Residuals.PATTERN
                verdict = Residuals.STRUCTURE
        return Residuals.STRUCTURE if len(in_order) > 1 and _is_serial(np.concatenate(in_order)) else verdict


def _is_serial(residual: Array) -> bool:
    return has_serial_structure(residual, [np.arange(len(residual), dtype=float)])


def _spread(curve: WorkingCurve) -> float:
    """The weighted sum of squares about the mean."""
    return float(curve.weights @ (curve.working - np.average(curve.working, weights=curve.weights)) ** 2)
