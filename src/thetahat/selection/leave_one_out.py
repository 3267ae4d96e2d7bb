"""Leave-one-out losses from one posterior, by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017)."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from thetahat.bayes.diagnostics import pareto_smooth
from thetahat.bayes.result import Posterior
from thetahat.bayes.weighting import UNRELIABLE_K
from thetahat.errors import FitError, ModelError, listing
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import make_likelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.selection.validation import Losses

#: The estimate is not used if more than this share of the observations have unreliable weights.
_TOO_MANY = 0.2
#: The evaluations of a row that integrating the latents out may take, which is about a minute's work.
_MOST_WORK = 1e9
#: To stay within that work the draws are thinned, but to no fewer than this.
_FEWEST_DRAWS = 500


def largest_reliable_k(draws: int) -> float:
    """The limit on k̂ for a sample of this size (Vehtari and others 2024)."""
    return min(UNRELIABLE_K, 1 - 1 / math.log10(draws))


def leave_one_out(posterior: Posterior) -> tuple[Losses, tuple[Finding, ...]]:
    """Each row's loss when one of its repeats is left out, and a finding if some rows' k̂ is too high."""
    dataset = posterior.dataset
    losses = np.empty(dataset.rows.size)
    doubtful = np.empty(dataset.rows.size, dtype=bool)
    for some in chunks(dataset.rows.size, len(posterior.theta)):
        losses[some], doubtful[some] = _smoothed_losses(posterior.pointwise(some))
    if posterior.likelihood.model.latents:
        for rows, logliks in _integrated_logliks(posterior, doubtful.copy()):
            usable = np.isfinite(logliks).all(axis=0)
            losses[rows[usable]], doubtful[rows[usable]] = _smoothed_losses(logliks[:, usable])
    counts = dataset.rows.frequencies
    limit = largest_reliable_k(len(posterior.theta))
    bad = np.flatnonzero(doubtful)
    if not len(bad):
        return Losses(losses, counts), ()
    places = listing((dataset.table.place(dataset.original(row)) for row in bad.tolist()), 4)
    message = (
        f"Leaving out {places} changes the posterior too much for importance sampling (k̂ > {limit:.2g}), so the "
        'leave-one-out score may be too good. The criterion "cv" refits instead.'
    )
    grave = bool(counts[bad].sum() > _TOO_MANY * counts.sum())
    return Losses(losses, counts), (Finding("poor_sampling" if grave else "outliers", (), message, grave),)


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
    try:
        marginal = make_likelihood(joint.model, rows, priors=False)
        block = marginal.units.of_row
    except (ModelError, FitError):  # some latents can be sampled but not integrated
        return
    alone = np.bincount(block)[block] == 1
    passes = list(_one_of_each_block(np.flatnonzero(doubtful | alone), block))
    affordable = _MOST_WORK / ((len(passes) + 1) * rows.size * marginal.cost)
    if not passes or affordable < _FEWEST_DRAWS:
        return
    theta = posterior.theta[:: math.ceil(len(posterior.theta) / affordable)]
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
