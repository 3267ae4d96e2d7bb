"""Outliers: the farthest rows are left out one by one, and each is tested against the fit to the rest (Rosner 1983)."""

from functools import partial

import numpy as np
from scipy import special

from thetahat.engine.graph import ONE
from thetahat.errors import listing
from thetahat.estimate.adequacy.alternatives import Alternatives
from thetahat.estimate.adequacy.fitted import FALSE_ALARM_RATE, FittedFactor
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.refit import refit
from thetahat.estimate.status import Status
from thetahat.findings import Finding
from thetahat.likelihood.ranks import Ranks, ranks
from thetahat.numerics.arrays import Array, Index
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


def can_have_outliers(fitted: FittedFactor) -> bool:
    """Not if the family adapts its tails, or if the extreme rows are what the estimates rest on."""
    adapts_its_tails = fitted.factor.distribution.tail_index() not in (None, ONE)
    return not adapts_its_tails and not fitted.optimum.has(Status.NONREGULAR) and bool(fitted.optimum.free.any())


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
    solver = partial(trust_region_newton, iterations=40, tolerance=1e-4)
    refits = refit(likelihood.on(likelihood.units.reweighted(weights)), optimum.theta, solver)
    count = n_outliers(_statistics(fitted, order, refits), dataset.n)
    if not count:
        return []
    without = refits[count - 1 : count]
    if without.value[0] - without.likelihood.value(optimum.theta[None], without.dataset_index)[0] < LEAST_INFLUENCE:
        return []
    return [outlier_finding(fitted, order[:count], without.theta[0], alternatives)]


def outlier_finding(fitted: FittedFactor, rows: Index, without: Array, alternatives: Alternatives) -> Finding:
    """Some rows in words, given the coordinates of the fit `without` them."""
    optimum, dataset = fitted.optimum, fitted.dataset
    transform = optimum.likelihood.transform
    moves = np.abs(transform.constrain(without) - optimum.parameters())
    moves = np.nan_to_num(moves / np.sqrt(np.diag(optimum.parameter_covariance())), posinf=0)
    names = tuple(transform.labels[at] for at in np.argsort(-moves) if moves[at] >= min(1, moves.max()))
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
    return float(special.chdtri(1, FALSE_ALARM_RATE / n))


def suspect_rows(scores: Array, weights: Array, n: int, n_parameters: int) -> Index:
    """The rows to leave out, the farthest first. Enough must remain to fit the model well."""
    if not scores.max() > (_SUSPECT_SCORE if n < _MANY_ROWS else np.sqrt(critical_value(n)) - 1):
        return np.empty(0, dtype=np.intp)
    order = np.argsort(-scores)[: MOST_OUTLIERS if len(scores) <= _LARGE_TABLE else 1]
    dispensable = np.cumsum(weights[order]) <= min(_LARGEST_SHARE * n, n - 2 * n_parameters - 2)
    return np.asarray(order[dispensable & (scores[order] > _CANDIDATE_SCORE)])


def _statistics(fitted: FittedFactor, order: Index, refits: Estimates) -> Array:
    """The test of a shift in each row: its squared normal score, plus twice what the rest gain without it.

    They are NaN from the first refit that failed.
    """
    optimum, weights = fitted.optimum, fitted.weights[order]
    before = np.concatenate([optimum.theta[None], refits.theta[:-1]])
    gains = 2 * (refits.value - refits.likelihood.value(before, refits.dataset_index)) / weights
    scores = normal_scores(ranks(optimum.likelihood, fitted.factor, before, optimum.likelihood.rows))
    remaining = fitted.dataset.n - np.cumsum(weights)
    bartlett_factor = (remaining - optimum.free.sum() + 0.5) / remaining
    statistics = (scores[refits.dataset_index, order] ** 2 + gains) * bartlett_factor
    return np.where(np.logical_and.accumulate(refits.converged), statistics, np.nan)


def n_outliers(statistics: Array, n: int) -> int:
    """The number of rows up to the last significant one. The k-th is tested at about 1/k of the level."""
    significant = np.flatnonzero(statistics > critical_value(n) + 2 * np.log1p(np.arange(len(statistics))))
    return int(significant[-1]) + 1 if len(significant) else 0
