"""Leave-one-out losses from one posterior, by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from thetahat.bayes.bridge import log_mass_ratio
from thetahat.bayes.diagnostics import pareto_smooth
from thetahat.bayes.modes import integrated
from thetahat.bayes.prediction import pointwise
from thetahat.bayes.result import Posterior
from thetahat.bayes.weighting import UNRELIABLE_K
from thetahat.errors import Error, listing
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.selection.validation import Losses, refuse_random_size
from thetahat.tables.data import Data

#: The estimate is not used if more than this share of the observations have unreliable weights.
_TOO_MANY = 0.2
#: The evaluations of a row that integrating the latents out may take, which is a minute's work or so.
_MOST_WORK = 2e8
#: With the latents integrated out the weights vary little, so the draws are thinned to about this many.
_INTEGRATED_DRAWS = 1_000
#: Up to this many doubtful rows get a posterior each. With more, "cv" is the better criterion.
_MOST_REFITS = 5


def largest_reliable_k(draws: int) -> float:
    """The limit on k̂ for a sample of this size (Vehtari and others 2024)."""
    return min(UNRELIABLE_K, 1 - 1 / math.log10(draws))


def leave_one_out(posterior: Posterior, sample: Callable[[Data], Posterior]) -> tuple[Losses, tuple[Finding, ...]]:
    """Each row's loss when one of its repeats is left out, and a finding if some rows' k̂ is too high.

    `sample` gives the same model's posterior on other data.
    """
    refuse_random_size(posterior.likelihood)
    dataset = posterior.dataset
    losses = np.empty(dataset.rows.size)
    doubtful = np.empty(dataset.rows.size, dtype=bool)
    for some in chunks(dataset.rows.size, len(posterior.theta)):
        losses[some], doubtful[some] = _smoothed_losses(posterior.pointwise(some))
    if posterior.likelihood.model.latents:
        for rows, logliks in _integrated_logliks(posterior, doubtful.copy()):
            usable = np.isfinite(logliks).all(axis=0)
            losses[rows[usable]], doubtful[rows[usable]] = _smoothed_losses(logliks[:, usable])
    if posterior.likelihood.factorises and doubtful.sum() <= _MOST_REFITS:
        for row in np.flatnonzero(doubtful).tolist():
            if (loss := _refitted_loss(posterior, row, sample)) is not None:
                losses[row], doubtful[row] = loss, False
    counts = dataset.rows.frequencies
    bad = np.flatnonzero(doubtful)
    found = Losses(dataset.in_table_order(losses), dataset.in_table_order(counts))
    if not len(bad):
        return found, ()
    places = listing((dataset.table.place(dataset.original(row)) for row in bad.tolist()), 4)
    message = (
        f"Leaving out {places} changes the posterior too much for importance sampling (k̂ is too high), so the "
        'leave-one-out score may be too good. The criterion "cv" refits instead.'
    )
    grave = bool(counts[bad].sum() > _TOO_MANY * counts.sum())
    return found, (Finding("poor_sampling" if grave else "outliers", (), message, grave),)


def _refitted_loss(posterior: Posterior, row: int, sample: Callable[[Data], Posterior]) -> float | None:
    """One row's loss, from the posterior without it. None if that cannot be trusted.

    The row's density is the ratio of the two evidences. A bridge between both samples estimates that far better than
    a mean over the new draws, few of which come near an outlier.
    """
    likelihood, rows = posterior.likelihood, posterior.dataset.rows
    weights = np.array(rows.frequencies, dtype=float)
    weights[row] -= 1
    try:
        without = sample(replace(posterior.dataset, rows=likelihood.units.reweighted(weights)))
    except Error:  # such as a prior that does not exist on fewer rows
        return None
    if not without.ok:
        return None
    theta = likelihood.transform.unconstrain(without.likelihood.transform.constrain(without.theta))
    own = posterior.pointwise(slice(row, row + 1)).reshape(posterior.outcome.theta.shape[:2])
    ratio = log_mass_ratio(own, pointwise(likelihood, theta, slice(row, row + 1))[:, 0])
    return None if ratio.refusal else -ratio.value


def _smoothed_losses(logliks: Array) -> tuple[Array, Mask]:
    """From log-likelihoods of shape (draws, rows): each row's loss, and whether its k̂ is too high."""
    losses, shapes = np.empty((2, logliks.shape[1]))
    for row, loglik in enumerate(np.ascontiguousarray(logliks.T)):
        weights, shapes[row] = pareto_smooth(-loglik)
        losses[row] = np.logaddexp.reduce(weights) - special.logsumexp(weights + loglik)
    return losses, shapes > largest_reliable_k(len(logliks))


def _integrated_logliks(posterior: Posterior, doubtful: Mask) -> Iterator[tuple[Index, Array]]:
    """Some rows at a time, and their log densities given the parameters and the other rows: shape (draws, rows).

    A latent follows a row that has it to itself, so the draws say nothing of the posterior without that row. The
    parameters move far less, so the latents are integrated out (Vehtari and others 2016). That is done
    for the doubtful rows, and for those that share no latent, whose k̂ can be low by chance.
    """
    joint, rows = posterior.likelihood, posterior.dataset.rows
    marginal = integrated(joint)
    if marginal is None:
        return
    block = marginal.units.of_row
    alone = np.bincount(block)[block] == 1
    passes = list(_one_of_each_block(np.flatnonzero(doubtful | alone), block))
    theta = posterior.theta[:: max(1, len(posterior.theta) // _INTEGRATED_DRAWS)]
    if not passes or (len(passes) + 1) * len(theta) * rows.size * marginal.cost > _MOST_WORK:
        return
    values = joint.transform.constrain(theta)[:, joint.transform.positions(marginal.transform.parameters)]
    theta = marginal.transform.unconstrain(values)
    with_all = marginal.pointwise(theta)
    for chosen in passes:
        reduced = _without(marginal, chosen)
        with np.errstate(invalid="ignore"):
            logliks = with_all[:, block[chosen]] - reduced.pointwise(theta)[:, reduced.units.of_row[chosen]]
        yield chosen, logliks


def _one_of_each_block(rows: Index, block: Index) -> Iterator[Index]:
    """Sets of rows that can be left out in one pass, since blocks are independent given the parameters."""
    while len(rows):
        first = np.unique(block[rows], return_index=True)[1]
        yield rows[first]
        rows = np.delete(rows, first)


def _without(likelihood: LogLikelihood, rows: Index) -> LogLikelihood:
    """The likelihood with one repeat fewer of each of these rows."""
    weights = np.array(likelihood.rows.frequencies, dtype=float)
    weights[rows] -= 1
    return likelihood.on(likelihood.units.reweighted(weights[None]))
