"""One-sided limits on counts, which give the observed outcome its whole probability so that they hold at every truth.

With one parameter and a sufficient statistic T = Σ bᵢ·yᵢ the limit is Neyman's (1937), from the distribution of T. That
gives Garwood's limit for a Poisson mean, and Clopper and Pearson's for a binomial chance. Otherwise r* is corrected for
continuity.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import column
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.families.traits import Event
from thetahat.inference.canonical import rows_of
from thetahat.inference.profiles import Profiles
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index

_COUNT = column("#count")
#: The most masses in one table. Counts that need more are so many, or so varied, that T is all but continuous.
_MOST_CELLS = 4_000_000
#: A table reaches this many sds from the mean, plus this many of the lengths over which a geometric tail falls by e.
_REACH_IN_SDS, _REACH_OF_TAIL = 10, 30
#: A smaller mass changes no limit, and is no more than the rounding error of a convolution.
_NEGLIGIBLE = 1e-14
#: Log-likelihood ratios that agree to this share of their size are equal but for rounding.
_EQUAL = 1e-6
#: The bᵢ are whole multiples of one step. If they have none, it is this much smaller than the largest.
_FINEST = 1000


class _MassTable(NamedTuple):
    """For each distinct row: how often it occurs, some counts less the observed one, and their masses at one point.

    `ratios` are the log-likelihood ratios of other points against that one, shape (points, rows, counts).
    """

    repeats: Array
    excess: Array
    masses: Array
    ratios: Array


def _is_count(factor: Factor) -> bool:
    return factor.is_exact and factor.distribution.discrete and factor.distribution.event is Event.NUMBER


def has_one_parameter(likelihood: LogLikelihood) -> bool:
    """Whether the model is of independent counts alone, with one free parameter and no prior."""
    if not likelihood.factorises or not likelihood.has_all_rows or likelihood.has_prior:
        return False
    return (
        likelihood.free.sum() == 1 and not likelihood.has_random_size and all(map(_is_count, likelihood.observations))
    )


@np.errstate(all="ignore")
def exact_roots(profiles: Profiles, paths: Index, z: Array) -> Array:
    """For paths traced to near z: the signed roots of Neyman's limits, or NaN; 0 if one excludes the whole range."""
    return np.array([_exact_root(profiles, path, deviate) for path, deviate in zip(paths, z, strict=True)])


def _exact_root(profiles: Profiles, path: int, z: float) -> float:
    """The masses of T are found once, at the path's end. At any other θ they are those times exp(tilt·T), rescaled."""
    from scipy import optimize  # slow to import, and seldom needed

    estimates, member, side = profiles.estimates, profiles.member[path], profiles.side[path]
    likelihood, dataset = estimates.likelihood, int(estimates.dataset_index[member])
    end, estimate = profiles.ends.theta[path], estimates.theta[member]
    # Two points toward the estimate show whether the same T is sufficient at all θ.
    points = end + np.array([[0], [0.1], [0.3]]) * (estimate - end)
    rows = estimates.rows.single(dataset)
    tables = [_mass_table(likelihood, factor, points, rows) for factor in likelihood.observations]
    found = _masses_of_sum([table for table in tables if table]) if all(tables) else None
    if found is None:
        return np.nan
    # The sign of T is such that it falls from the estimate toward the limit.
    excess, log_masses = found
    tail = special.log_ndtr(-side * z)

    def log_tail(tilt: float) -> float:
        tilted = log_masses + tilt * excess
        return float(special.logsumexp(tilted[excess >= 0]) - special.logsumexp(tilted) - tail)

    on_bound = not likelihood.interior(estimate).any()
    if excess.max() < 0 and on_bound:  # the counts are all but impossible even there
        return 0.0
    if not excess.min() < 0 <= excess.max():
        return np.nan
    reach = -2 * np.log(_NEGLIGIBLE)
    tilt = optimize.brentq(log_tail, -reach, reach, xtol=1e-14)
    tilted = log_masses + tilt * excess
    loglik = likelihood.value(end[None], np.array([dataset]))[0] - special.logsumexp(tilted)
    root = np.sqrt(2 * max(estimates.value[member] - loglik, 0.0))
    if special.softmax(tilted) @ excess <= 0:
        return float(side * root)
    # The limit is on the far side of the unrestricted estimate.
    return 0.0 if on_bound else float(-side * root)


def _mass_table(likelihood: LogLikelihood, factor: Factor, points: Array, rows: Rows) -> _MassTable | None:
    """A factor's table at the first of the points, or None if it would be too large."""
    distribution = factor.distribution
    rows = rows.take(factor.counted(rows).frequencies > 0) if factor.by_row else NO_ROWS
    keys = likelihood.evaluate(factor.expressions, points, rows).reshape(-1, rows.size)
    _, first, back = np.unique(keys, axis=1, return_index=True, return_inverse=True)
    repeats = np.bincount(back.ravel(), rows.frequencies).astype(float)
    rows = rows.take(first)
    summaries = [factor.response, distribution.mean(), distribution.variance(), *distribution.support()[:2]]
    observed, mean, variance, low, high = likelihood.evaluate(summaries, points[:1], rows)[:, 0]
    reach = _reach(variance, np.fmax(variance / (mean - low), 1))
    start, stop = np.maximum(np.floor(mean - reach), low), np.minimum(np.ceil(mean + reach), high)
    width = (stop - start).max() + 1
    if not width * rows.size <= _MOST_CELLS:
        return None
    counts = start[:, None] + np.arange(width)
    cells = rows.take(np.arange(rows.size).repeat(int(width)))
    cells = Rows(cells.size, {**cells.columns, _COUNT.name: counts.ravel()})
    log_masses = likelihood.evaluate([distribution.logpdf(_COUNT)], points, cells)[0].reshape(-1, *counts.shape)
    return _MassTable(repeats, counts - observed[:, None], np.exp(log_masses[0]), log_masses[1:] - log_masses[0])


def _reach(variance: Array, tail_length: Array) -> Array:
    return np.asarray(_REACH_IN_SDS * np.sqrt(variance) + _REACH_OF_TAIL * tail_length)


def _slopes(table: _MassTable) -> Array:
    """The slope of each log-likelihood ratio in the count, shape (points, rows). NaN unless it is a straight line."""
    possible = table.masses > _NEGLIGIBLE
    pairs = possible[:, 1:] & possible[:, :-1]
    steps = np.where(pairs, np.diff(table.ratios, axis=2), 0.0)
    slopes = steps.sum(axis=2) / np.maximum(pairs.sum(axis=1), 1)
    bend = np.where(pairs, np.abs(steps - slopes[..., None]), 0.0).max(axis=2, initial=0)
    rounding = _NEGLIGIBLE * np.abs(table.excess).max()
    return np.where(bend <= _EQUAL * np.abs(slopes) + 100 * rounding, slopes, np.nan)


def whole_steps(slopes: Array) -> Array | None:
    """The least whole numbers in the proportions of each row of `slopes`, or None if the rows differ in theirs."""
    shares = slopes / np.abs(slopes).max(axis=1, keepdims=True)
    if not (np.abs(shares - shares[0]) <= _EQUAL).all():
        return None
    distinct = np.unique(np.round(shares[0] / _EQUAL)) * _EQUAL
    for multiple in range(1, _FINEST + 1):
        if (np.abs(distinct * multiple - np.round(distinct * multiple)) <= _EQUAL * multiple).all():
            break
    return np.asarray(np.round(shares[0] * multiple))


def _masses_of_sum(tables: list[_MassTable]) -> tuple[Array, Array] | None:
    """The values of T less the observed one, and their log masses, by convolution. None if no T is sufficient."""
    from scipy import fft  # slow to import, and seldom needed

    steps = whole_steps(np.hstack([_slopes(table) for table in tables]))
    if steps is None:
        return None
    sizes = np.cumsum([len(table.repeats) for table in tables])
    values = [own[:, None] * table.excess for own, table in zip(np.split(steps, sizes[:-1]), tables, strict=True)]
    mean = variance = widest = 0.0
    for table, value in zip(tables, values, strict=True):
        means = (table.masses * value).sum(axis=1)
        mean += table.repeats @ means
        variance += table.repeats @ (table.masses * (value - means[:, None]) ** 2).sum(axis=1)
        widest = max(widest, np.abs(np.where(table.masses > _NEGLIGIBLE, value - means[:, None], 0)).max())
    reach = _reach(np.asarray(variance), np.abs(steps).max()) + widest
    if not 2 * reach * len(steps) <= _MOST_CELLS:
        return None
    size = fft.next_fast_len(2 * int(reach) + 2, real=True)
    transform = np.ones(size // 2 + 1, dtype=complex)
    for table, value in zip(tables, values, strict=True):
        wrapped = np.zeros((len(value), size))
        np.add.at(wrapped, (np.arange(len(value))[:, None], (value % size).astype(np.intp)), table.masses)
        transform *= (fft.rfft(wrapped / wrapped.sum(axis=1, keepdims=True)) ** table.repeats[:, None]).prod(axis=0)
    excess = round(mean) - size // 2 + np.arange(size)
    masses = fft.irfft(transform, size)[excess % size]
    # Each repeat adds its rounding error, which shows in the most negative mass.
    kept = masses > max(_NEGLIGIBLE, -10 * masses.min())
    return excess[kept].astype(float), np.log(masses[kept])


@np.errstate(all="ignore")
def continuity_corrections(profiles: Profiles, paths: Index) -> Array:
    """What to add to r* at the paths' ends, so that the observed counts have their whole probability and not half.

    It is Skovgaard's (1987) log((1 - exp(-δ))/δ)/r, where one count changes the log-likelihood ratio by δ. The outcomes
    are that coarse only if there are no more distinct δ than parameters, so it shrinks in proportion to their number.
    """
    estimates = profiles.estimates[profiles.member[paths]]
    likelihood, ends = estimates.likelihood, profiles.ends[paths]
    factors = list(filter(_is_count, likelihood.observations))
    if not factors or not likelihood.factorises:
        return np.zeros(len(paths))
    changes, weights = [], []
    for factor in factors:
        distribution, y = factor.distribution, factor.response
        rows, dataset_index = rows_of(factor, estimates)
        upper = ops.where(y > distribution.support().low, y, y + 1)
        exprs = [distribution.logpdf_inside(upper) - distribution.logpdf_inside(upper - 1), distribution.variance()]
        slope, variance = likelihood.evaluate(exprs, ends.theta, rows, dataset_index)
        change = np.abs(likelihood.evaluate(exprs[:1], estimates.theta, rows, dataset_index)[0] - slope)
        changes.append(np.nan_to_num(change, posinf=0))
        weights.append(np.nan_to_num(rows.counts(dataset_index) * variance * changes[-1] ** 2))
    change, weight = np.hstack(changes), np.hstack(weights)
    delta = (weight * change).sum(axis=1) / weight.sum(axis=1)
    rounded = np.round(change / delta[:, None] / _EQUAL)
    distinct = np.array([len(np.unique(own[used > 0])) for own, used in zip(rounded, weight, strict=True)])
    # Continuous measurements blur the counts by their share of the ratio's variance, which is about r².
    share = 1.0 if len(factors) == len(likelihood.observations) else np.minimum(weight.sum(axis=1) / ends.root**2, 1)
    delta *= share * np.minimum(likelihood.free.sum() / distinct, 1)
    return np.asarray(np.nan_to_num(np.log(special.exprel(-delta)) / ends.root, posinf=0, neginf=0))
