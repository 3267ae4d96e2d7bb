"""The finding `dependent`: residuals that are serially correlated along a covariate, or in the order of the table.

A residual is a row's rank in its fitted distribution (the middle one, for a count or a censored value), so it is
bounded and centred in any family. The sum of the products of neighbours is divided by the root of the sum of their
squares, which keeps the test valid under unequal variances (Lobato, Nankervis and Savin 2001).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.engine.graph import column, column_names
from thetahat.engine.interpreter import data_values
from thetahat.estimate.adequacy.alternatives import Alternatives
from thetahat.estimate.adequacy.fitted import FALSE_ALARM_RATE, SCREEN_SLACK, FittedBatch, FittedFactor, chance
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.language.model import Model
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.serial import neighbour_score

_FEWEST_ROWS = 20
#: Only this many of the first rows are tested, which is ample for any correlation that matters.
_MOST_ROWS = 20_000
#: A weaker correlation changes a standard error by less than a tenth.
_LEAST_CORRELATION = 0.1
#: Values that step the same way this often were sorted, as a whole or within groups.
_SORTED_SHARE = 0.85
#: The table may just be sorted by a covariate, so its own order is named only if it shows clearly more correlation.
_TABLE_HANDICAP = 0.8
#: Steps within this share of the usual one are even, as those of months are.
_EVEN = 0.12


class _Correlation(NamedTuple):
    #: A covariate's header, or None for the order of the table.
    along: str | None
    size: float
    pvalue: float


def find_dependence(fitted: FittedFactor, alternatives: Alternatives) -> list[Finding]:
    """The finding, if neighbours' residuals are correlated. Rows with weights are a table of counts, not a series."""
    rows = fitted.optimum.likelihood.rows
    if fitted.optimum.likelihood.model.series is not None:
        return _along_series(fitted)
    if rows.weights is not None or rows.size < _FEWEST_ROWS:
        return []
    ranks = (np.exp(fitted.ranks.below[:_MOST_ROWS]) + np.exp(fitted.ranks.up_to[:_MOST_ROWS])) / 2
    n_parameters = int(fitted.optimum.free.sum())
    tests = []
    for along, order in _orders(fitted).items():
        residuals = ranks[order] - ranks.mean()
        if along is not None:
            residuals = _detrended(residuals, rows.columns[along][order])
        tests.append(_test(along, residuals, n_parameters))
    found = [test for test in tests if test.pvalue * len(tests) < FALSE_ALARM_RATE]
    found = [test for test in found if abs(test.size) > _LEAST_CORRELATION]
    if not found:
        return []
    strongest = max(found, key=lambda test: abs(test.size) * (1 if test.along else _TABLE_HANDICAP))
    return [_finding(fitted, strongest, alternatives)]


def may_be_dependent(batch: FittedBatch) -> Mask:
    """The data sets, which are no series, for which `find_dependence` may find something."""
    likelihood, rows = batch.estimates.likelihood, batch.estimates.rows
    suspect = np.zeros(len(batch.n), dtype=bool)
    if rows.size < _FEWEST_ROWS:
        return suspect
    ranks = (np.exp(batch.ranks.below[:, :_MOST_ROWS]) + np.exp(batch.ranks.up_to[:, :_MOST_ROWS])) / 2
    residuals = ranks - ranks.mean(axis=1, keepdims=True)

    def is_correlated(residuals: Array) -> Mask:
        return ~(_correlation(residuals, int(likelihood.free.sum()))[1] > SCREEN_SLACK * FALSE_ALARM_RATE)

    for header in _covariates(likelihood.model, batch.factor):
        values = batch.data(column(header))[:, :_MOST_ROWS]
        order = _rising_order(values)
        values, ordered = np.take_along_axis(values, order, axis=1), np.take_along_axis(residuals, order, axis=1)
        n_distinct = 1 + np.count_nonzero(np.diff(values, axis=1), axis=1)
        suspect |= (n_distinct >= _FEWEST_ROWS) & is_correlated(_detrended(ordered, values))
    recorded = [batch.data(part)[:, :_MOST_ROWS] for part in batch.factor.parts if part.by_row]
    for member in np.flatnonzero(is_correlated(residuals)):
        suspect[member] |= not any(is_sorted(values[member]) for values in recorded)
    return suspect


def _detrended(residuals: Array, covariate: Array) -> Array:
    """Outliers may tilt the fit, which leaves a trend in the other rows' ranks."""
    centred = covariate - covariate.mean(axis=-1, keepdims=True)
    return np.asarray(residuals - centred * (np.vecdot(centred, residuals) / np.vecdot(centred, centred))[..., None])


def _along_series(fitted: FittedFactor) -> list[Finding]:
    """The same for a model that knows the order of its rows, and may still have left some dependence out."""
    counted = np.flatnonzero(fitted.weights)[:_MOST_ROWS]
    ranks = (np.exp(fitted.ranks.below[counted]) + np.exp(fitted.ranks.up_to[counted])) / 2
    if len(ranks) < _FEWEST_ROWS:
        return []
    test = _test(None, ranks - ranks.mean(), int(fitted.optimum.free.sum()))
    if not (test.pvalue < FALSE_ALARM_RATE and abs(test.size) > _LEAST_CORRELATION):
        return []
    message = (
        f"The residuals of {fitted.factor.label}, one step ahead, are serially correlated (r = {test.size:.2f}, "
        f"{chance(test.pvalue)}), so the model misses some of the dependence. Try another lag, or more terms in arma."
    )
    return [Finding("dependent", (), message)]


def _covariates(model: Model, factor: Factor) -> list[str]:
    """The numeric columns on which the estimated arguments depend."""
    estimated = [argument.expr for argument in factor.distribution.arguments() if argument.expr.has_parameters]
    covariates = set(column_names(estimated)) - set(column_names(factor.parts))
    return [header for header in model.numeric_columns if header in covariates]


def _rising_order(values: Array) -> Index:
    """Along the last axis. It may not depend on the response, so ties are broken at random."""
    shuffled = np.random.default_rng(0).permutation(values.shape[-1])
    return shuffled[np.argsort(values[..., shuffled], kind="stable")]


def _orders(fitted: FittedFactor) -> dict[str | None, Index]:
    """The orders to test."""
    likelihood, factor = fitted.optimum.likelihood, fitted.factor
    size = min(likelihood.rows.size, _MOST_ROWS)
    orders: dict[str | None, Index] = {}
    for header in _covariates(likelihood.model, factor):
        values = likelihood.rows.columns[header][:size]
        if len(np.unique(values)) >= _FEWEST_ROWS:
            orders[header] = _rising_order(values)
    is_new = not any((np.abs(np.diff(order)) == 1).all() for order in orders.values())
    recorded = (data_values(part, likelihood.rows)[:size] for part in factor.parts if part.by_row)
    if is_new and not any(map(is_sorted, recorded)):
        orders[None] = np.arange(size)
    return orders


def is_sorted(values: Array) -> bool:
    """Whether nearly all the changes go the same way."""
    steps = np.diff(values[np.isfinite(values)])
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(rises, falls) > _SORTED_SHARE * (rises + falls))


def _test(along: str | None, residuals: Array, n_parameters: int) -> _Correlation:
    return _Correlation(along, *map(float, _correlation(residuals, n_parameters)))


def _correlation(residuals: Array, n_parameters: int) -> tuple[Array, Array]:
    """Along the last axis, with a one-sided p-value. Fitting p parameters to n rows may itself lower it by p/n."""
    size = np.vecdot(residuals[..., 1:], residuals[..., :-1]) / np.vecdot(residuals, residuals)
    discount = np.where(size < 0, np.maximum(1 + n_parameters / residuals.shape[-1] / size, 0.0), 1.0)
    return size, special.ndtr(-np.abs(discount * neighbour_score(residuals)))


def _finding(fitted: FittedFactor, test: _Correlation, alternatives: Alternatives) -> Finding:
    if test.along is None:
        where, other_cause = "in the order of the table", "The table may be sorted or grouped by something left out"
        advice = alternatives.for_series(None)
    else:
        where, other_cause = f"along {test.along}", "The curve may miss a pattern"
        steps = np.diff(np.sort(fitted.optimum.likelihood.rows.columns[test.along]))
        is_series = steps.min() > 0 and np.median(steps) < (1 + _EVEN) * steps.min()
        advice = alternatives.for_series(test.along) if is_series else alternatives.for_scattered(test.along)
    effect = "too small" if test.size > 0 else "off"
    message = (
        f"The residuals of {fitted.factor.label} are serially correlated {where} (r = {test.size:.2f}, "
        f"{chance(test.pvalue)}), so the standard errors are probably {effect}. {other_cause}, or the rows depend on "
        f"each other. {advice}"
    )
    return Finding("dependent", (), message.rstrip())
