"""Whether one fit is a special case of another, and where in the larger model it lies."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.search import plausible_points
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.partitioned.checksum import check_same_rows
from thetahat.numerics.arrays import Array, Mask
from thetahat.optimize.trust_region import trust_region_newton
from thetahat.tables.data import header_of

#: Rows' log-likelihoods that differ by less than this, in the root mean square, are those of one distribution.
_SAME, _NEARLY = 1e-6, 2e-3
#: The same for blocks of rows that share latents, whose integrals the two fits may take by different rules.
_SAME_BLOCKS, _NEARLY_BLOCKS = 2e-3, 2e-2
_STARTS, _ITERATIONS = 8, 20
#: This share of a positive parameter's estimate stands for 0.
_VANISHED = 1e-7
_NOT_NESTED = (
    "The larger model cannot reproduce the smaller fit, so they seem not to be nested. Use compare, or state the null "
    'as a constraint, such as fit.test("b = 0").'
)


class _Match(NamedTuple):
    """The small fit's log-likelihood on each unit, and the large model's as a function of its coordinates."""

    wanted: Array
    #: Points -> shape (points, units), and one point -> shape (units, coordinates).
    values: Callable[[Array], Array]
    scores: Callable[[Array], Array]
    #: The distances at which to stop searching, and up to which the models count as nested.
    same: float
    nearly: float

    def errors(self, points: Array) -> Array:
        """The distance at each point."""
        return np.asarray(np.sqrt(((self.values(points) - self.wanted) ** 2).mean(axis=1)))


def check_same_data(small: LogLikelihood, large: LogLikelihood) -> None:
    """Refuse two fits unless they describe the same values, recorded in the same way."""
    if small.has_random_size != large.has_random_size:
        raise FitError("Only one of the fits describes the number of events. Write extended(n, f) for the other.")
    if not (small.has_all_rows and large.has_all_rows):
        check_same_rows(small, large)
        return

    def observed(likelihood: LogLikelihood, factor: Factor) -> tuple[str, bool, list[bytes]]:
        arrays = [likelihood.rows.frequencies, *(data_values(part, likelihood.rows) for part in factor.parts)]
        return factor.kind, factor.distribution.discrete, [array.tobytes() for array in arrays]

    one, other = (sorted(observed(each, factor) for factor in each.observations) for each in (small, large))
    if one != other:
        sizes = sorted({small.rows.size, large.rows.size})
        cause = f" They use {sizes[0]:,} and {sizes[1]:,} rows: look for empty cells." if len(sizes) > 1 else ""
        if small.model.series or large.model.series:
            cause = ' Lags leave out the first rows of a series. Test a constraint of the larger fit, such as "a2 = 0".'
        raise FitError(f"The fits are not of the same observations, so their likelihoods cannot be compared.{cause}")
    for name in small.rows.columns.keys() & large.rows.columns.keys():
        if not np.array_equal(small.rows.columns[name], large.rows.columns[name], equal_nan=True):
            raise FitError(f"The fits are not of the same table: they differ in {header_of(name)}.")


def embedding(small: Optimum, large: Optimum) -> tuple[Array, Mask]:
    """The point at which the large model equals the small fit on each unit, and the coordinates restricted."""
    own = small.likelihood.transform
    known = dict(zip(own.labels, own.constrain(small.theta), strict=True)) | small.likelihood.model.fixed
    given = {label for label, varies in zip(own.labels, small.free, strict=True) if varies}
    extra = large.free & ~np.isin(large.likelihood.transform.labels, list(given))
    starts = _starts(large, known, extra)
    if any(fit.likelihood.is_approximate for fit in (small, large)):
        # The approximation's own error could pass for a difference between the models, so nesting is taken on trust.
        totals = large.likelihood.value(starts)
        return starts[np.abs(np.nan_to_num(totals, nan=-np.inf) - small.value).argmin()], extra
    by_row = small.stepwise.likelihood.factorises and large.stepwise.likelihood.factorises
    with np.errstate(all="ignore"):
        match = _by_row(small.stepwise, large.stepwise) if by_row else _by_block(small, large)
        spreads = extra & large.likelihood.transform.logged
        if not by_row and spreads.any() and not (match.errors(starts) < match.same).any():
            starts = np.vstack([starts, _best_without(large, starts[0], spreads)])
        return _closest(large, match, starts), extra


def _best_without(large: Optimum, start: Array, spreads: Mask) -> Array:
    """The maximum at which these spreads have vanished, as when a smooth is a line.

    Least squares would only creep toward it, since the few blocks' log-likelihoods may be level there.
    """
    start = np.where(spreads, large.theta + np.log(_VANISHED), start)
    return trust_region_newton(large.likelihood, start[None], held=spreads, iterations=_ITERATIONS).theta


def joint_rows(small: LogLikelihood, large: LogLikelihood) -> Rows:
    """The rows of both fits, with the columns of either. Samples of a table do not line up, so only one is used."""
    others = small.rows.columns if small.has_all_rows and large.has_all_rows else {}
    return Rows(large.rows.size, {**large.rows.columns, **others}, large.rows.weights)


def _by_row(small: Optimum, large: Optimum) -> _Match:
    likelihood = large.likelihood
    rows = likelihood.on(joint_rows(small.likelihood, likelihood)).subsample(1000, np.random.default_rng(0))
    sample, formula = likelihood.on(rows), likelihood.row_term.formula
    return _Match(
        small.likelihood.on(rows).pointwise(small.theta[None])[0],
        sample.pointwise,
        lambda theta: likelihood.jacobian(formula, theta[None], rows)[0],
        _SAME,
        _NEARLY,
    )


def _by_block(small: Optimum, large: Optimum) -> _Match:
    blocks, copies = large.likelihood.units.of_row, large.likelihood.units.counts
    if not small.likelihood.units.lie_within(blocks):
        raise FitError(_NOT_NESTED)
    own = small.likelihood.pointwise(small.theta[None])[0]
    return _Match(
        small.likelihood.units.totals(own, blocks) / copies,
        large.likelihood.pointwise,
        lambda theta: large.likelihood.scores(theta[None])[0],
        _SAME_BLOCKS,
        _NEARLY_BLOCKS,
    )


def _closest(large: Optimum, match: _Match, starts: Array) -> Array:
    """The point that matches, by least squares from the nearest starts."""
    from scipy.optimize import least_squares

    likelihood, free = large.likelihood, large.free
    unit = np.where(large.likelihood.transform.logged, 1.0, large.unit)[free]

    def point(moves: Array, start: Array) -> Array:
        theta = start.copy()
        theta[free] += moves * unit
        return np.clip(theta, likelihood.low, likelihood.high)

    def residuals(moves: Array, start: Array) -> Array:
        return np.asarray(match.values(point(moves, start)[None])[0] - match.wanted)

    def slopes(moves: Array, start: Array) -> Array:
        return np.asarray(np.nan_to_num(match.scores(point(moves, start))[:, free] * unit, posinf=0, neginf=0))

    errors = match.errors(starts)
    best, least = starts[0], np.inf
    for i in (i for i in np.argsort(errors)[:_STARTS] if np.isfinite(errors[i])):
        theta, error = starts[i], errors[i]
        if error > match.same:
            box = tuple((side - theta)[free] / unit for side in (likelihood.low, likelihood.high))
            found = least_squares(residuals, 0 * unit, slopes, box, "dogbox", gtol=1e-14, max_nfev=100, args=(theta,))
            theta, error = point(found.x, theta), np.sqrt(np.mean(found.fun**2))
        if error < least:
            best, least = theta, error
        if least < match.same:
            break
    if least > match.nearly:
        raise FitError(_NOT_NESTED)
    return np.asarray(best)


def _starts(large: Optimum, known: dict[str, float], extra: Mask) -> Array:
    """Parameters of the same name take the small fit's values. The others are at their estimates, 0, 1 or a limit."""
    transform, likelihood = large.likelihood.transform, large.likelihood
    values = transform.constrain(large.theta)
    named = np.array([known.get(label, known.get(label.partition("[")[0], np.nan)) for label in transform.labels])
    values = np.where(np.isnan(named), values, named)
    unnamed = extra & np.isnan(named)
    changed = [*(np.flatnonzero(unnamed)[:20, None] == np.arange(len(values))), unnamed]
    with np.errstate(all="ignore"):
        near_zero, near_infinity = np.where(transform.logged, [values * _VANISHED, values / _VANISHED], 0.0)
        choices = near_zero, 1.0, near_infinity
        points = [values, *(np.where(at, choice, values) for choice in choices for at in changed)]
        starts = [*transform.unconstrain(np.array(points)), large.theta]
    if likelihood.factorises:
        starts.extend(plausible_points(likelihood, np.random.default_rng(0))[:3])
    return np.asarray(np.clip(np.nan_to_num(starts), likelihood.low, likelihood.high))
