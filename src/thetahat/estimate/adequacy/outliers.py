"""Outliers: the farthest rows are left out one by one, and each is tested against the fit to the rest (Rosner 1983)."""

from functools import partial

import numpy as np
from scipy import special

from thetahat.engine.graph import ONE
from thetahat.engine.rows import Rows
from thetahat.errors import listing
from thetahat.estimate.adequacy.alternatives import Alternatives
from thetahat.estimate.adequacy.fitted import FALSE_ALARM_RATE, SCREEN_SLACK, FittedBatch, FittedFactor
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.refit import refit
from thetahat.estimate.status import Status
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.likelihood.ranks import Ranks, ranks
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.trust_region import trust_region_newton

#: Refits are made only if some normal score is above this. Among few rows an outlier hides by widening the fit.
_SUSPECT_SCORE = 2.5
#: From this many rows on it cannot, and the score must be within 1 of the critical value.
_MANY_ROWS = 500
#: Once one row is suspect, those above this score are left out too, as outliers mask each other.
_CANDIDATE_SCORE = 1.5
#: More rows than this, or than this share, are a component of their own. A large table gets only one refit.
MOST_OUTLIERS, _LARGEST_SHARE, _LARGE_TABLE = 10, 0.2, 20_000
#: Outliers matter if the others gain this much log-likelihood without them: a move of one standard error.
LEAST_INFLUENCE = 0.5

_ROUGH_SOLVER = partial(trust_region_newton, iterations=40, tolerance=1e-4)


def can_have_outliers(fitted: FittedFactor) -> bool:
    """Not if the family adapts its tails, or if the extreme rows are what the estimates rest on."""
    optimum = fitted.optimum
    return not _adapts_its_tails(fitted.factor) and not optimum.has(Status.NONREGULAR) and bool(optimum.free.any())


def _adapts_its_tails(factor: Factor) -> bool:
    return factor.distribution.tail_index() not in (None, ONE)


def find_outliers(fitted: FittedFactor, alternatives: Alternatives) -> list[Finding]:
    """The finding, if some rows are far out and also move the estimates."""
    optimum, dataset = fitted.optimum, fitted.dataset
    likelihood = optimum.likelihood
    if not can_have_outliers(fitted):
        return []
    order = suspect_rows(normal_scores(fitted.ranks), fitted.weights, dataset.n, int(optimum.free.sum()))
    if not len(order):
        return []
    weights = np.tile(likelihood.rows.frequencies, (len(order), 1))
    weights[:, order] *= ~np.tri(len(order), dtype=bool)  # refit i leaves out the rows order[: i + 1]
    refits = refit(likelihood.on(likelihood.units.reweighted(weights)), optimum.theta, _ROUGH_SOLVER)
    count = n_outliers(_statistics(fitted, order, refits), dataset.n)
    if not count:
        return []
    without = refits[count - 1 : count]
    if without.value[0] - without.likelihood.value(optimum.theta[None], without.dataset_index)[0] < LEAST_INFLUENCE:
        return []
    return [outlier_finding(fitted, order[:count], without.theta[0], alternatives)]


def may_have_outliers(batch: FittedBatch) -> Mask:
    """The data sets for which `find_outliers` may find something. All their refits are one batch."""
    estimates, weights = batch.estimates, batch.weights
    likelihood, columns = estimates.likelihood, estimates.rows.columns
    n_parameters = int(likelihood.free.sum())
    suspect = np.zeros(len(estimates), dtype=bool)
    if _adapts_its_tails(batch.factor):
        return suspect
    order, is_suspect = _farthest_rows(normal_scores(batch.ranks), weights, batch.n, n_parameters)
    member, place = np.nonzero(is_suspect)  # a refit leaves out its member's rows up to that place in the order
    if not len(member):
        return suspect
    is_left_out = np.arange(order.shape[1]) <= place[:, None]
    kept = weights[member]
    kept[np.arange(len(member))[:, None], order[member]] *= ~is_left_out
    rows = Rows(kept.shape[1], {name: values[member] for name, values in columns.items()}, kept)
    refits = refit(likelihood.on(rows), estimates.theta[member], _ROUGH_SOLVER)

    before = np.where(place[:, None] == 0, estimates.theta[member], np.roll(refits.theta, 1, axis=0))
    last = member, order[member, place]
    last_rows = Rows(1, {name: values[last][:, None] for name, values in columns.items()})
    scores = normal_scores(ranks(likelihood, batch.factor, before, last_rows, refits.dataset_index))[:, 0]
    statistics = _shift_statistics(refits, before, scores, weights[last], kept.sum(axis=1))
    suspect[member[~(refits.converged & (SCREEN_SLACK * statistics < _thresholds(batch.n[member], place)))]] = True
    return suspect


def outlier_finding(fitted: FittedFactor, rows: Index, without: Array, alternatives: Alternatives) -> Finding:
    """Some rows in words, given the coordinates of the fit `without` them."""
    optimum, dataset = fitted.optimum, fitted.dataset
    transform = optimum.likelihood.transform
    moves = np.abs(transform.constrain(without) - optimum.parameters())
    moves = np.nan_to_num(moves / optimum.parameter_errors(), posinf=0)
    least = min(1, moves.max())
    names = tuple(transform.labels[at] for at in np.argsort(-moves) if moves[at] >= least)
    places = listing(dataset.table.place(dataset.original(row)) for row in sorted(rows.tolist()))
    message = (
        f"{fitted.factor.label} is far out in {places}. Without {'them' if len(rows) > 1 else 'it'}, {names[0]} moves "
        f"by {moves.max():.2g} standard errors. Check the data there. {alternatives.for_outliers()}"
    )
    return Finding("outliers", names, message)


def normal_scores(placed: Ranks) -> Array:
    """How far out each row is at the least, as the size of a normal deviate."""
    return np.asarray(-special.ndtri_exp(np.fmin(np.fmin(placed.up_to, placed.from_), np.log(0.5))))


def critical_value(n: int) -> float:
    """For the largest of n squared normal scores, by Bonferroni's bound."""
    return float(_thresholds(n, 0))


def _thresholds(n: Array | int, place: Index | int) -> Array:
    """For the row at this place from the farthest. The k-th is tested at about 1/k of the level."""
    sizes, size_index = np.unique(n, return_inverse=True)
    return np.asarray(special.chdtri(1, FALSE_ALARM_RATE / sizes)[size_index] + 2 * np.log1p(place))


def suspect_rows(scores: Array, weights: Array, n: int, n_parameters: int) -> Index:
    """The rows to leave out, the farthest first. Enough must remain to fit the model well."""
    order, is_suspect = _farthest_rows(scores[None], weights[None], np.array([n], dtype=float), n_parameters)
    return np.asarray(order[is_suspect])


def _farthest_rows(scores: Array, weights: Array, n: Array, n_parameters: int) -> tuple[Index, Mask]:
    """For each of several data sets: its farthest rows in order, and which of them to leave out."""
    any_suspect = scores.max(axis=1) > np.where(n < _MANY_ROWS, _SUSPECT_SCORE, np.sqrt(_thresholds(n, 0)) - 1)
    count = 0 if not any_suspect.any() else MOST_OUTLIERS if scores.shape[1] <= _LARGE_TABLE else 1
    order = np.argsort(-scores, axis=1)[:, :count] if count else np.empty((len(n), 0), dtype=np.intp)
    most = np.minimum(_LARGEST_SHARE * n, n - 2 * n_parameters - 2)
    dispensable = np.take_along_axis(weights, order, axis=1).cumsum(axis=1) <= most[:, None]
    return order, any_suspect[:, None] & dispensable & (np.take_along_axis(scores, order, axis=1) > _CANDIDATE_SCORE)


def _statistics(fitted: FittedFactor, order: Index, refits: Estimates) -> Array:
    """The test of each row in turn. They are NaN from the first refit that failed."""
    optimum, weights = fitted.optimum, fitted.weights[order]
    before = np.concatenate([optimum.theta[None], refits.theta[:-1]])
    scores = normal_scores(ranks(optimum.likelihood, fitted.factor, before, optimum.likelihood.rows))
    remaining = fitted.dataset.n - np.cumsum(weights)
    statistics = _shift_statistics(refits, before, scores[refits.dataset_index, order], weights, remaining)
    return np.where(np.logical_and.accumulate(refits.converged), statistics, np.nan)


def _shift_statistics(refits: Estimates, before: Array, scores: Array, weights: Array, remaining: Array) -> Array:
    """The test of a shift in the row that each refit was the first to leave out.

    It is the row's squared normal score at the estimates `before`, plus twice what the rest gain without it.
    """
    gains = 2 * (refits.value - refits.likelihood.value(before, refits.dataset_index)) / weights
    bartlett_factor = (remaining - refits.likelihood.free.sum() + 0.5) / remaining
    return np.asarray((scores**2 + gains) * bartlett_factor)


def n_outliers(statistics: Array, n: int) -> int:
    """The number of rows up to the last significant one."""
    significant = np.flatnonzero(statistics > _thresholds(n, np.arange(len(statistics))))
    return int(significant[-1]) + 1 if len(significant) else 0
