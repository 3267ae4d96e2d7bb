"""Leave-one-out losses from one posterior, by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017)."""

import math

import numpy as np
from scipy import special

from thetahat.bayes.diagnostics import pareto_smooth
from thetahat.bayes.result import Posterior
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.numerics.chunks import chunks
from thetahat.selection.validation import Losses

#: The estimate is not used if more than this share of the observations have unreliable weights.
_TOO_MANY = 0.2


def leave_one_out(posterior: Posterior) -> tuple[Losses, tuple[Finding, ...]]:
    """Each row's loss when one of its repeats is left out, and a finding if some rows' k̂ is too high."""
    dataset = posterior.dataset
    draws = len(posterior.theta)
    losses, shapes = np.empty((2, dataset.rows.size))
    for some in chunks(dataset.rows.size, draws):
        for row, loglik in enumerate(np.ascontiguousarray(posterior.pointwise(some).T), some.start):
            weights, shapes[row] = pareto_smooth(-loglik)
            losses[row] = np.logaddexp.reduce(weights) - special.logsumexp(weights + loglik)
    counts = dataset.rows.frequencies
    limit = min(0.7, 1 - 1 / math.log10(draws))  # Vehtari et al. (2024)
    bad = np.flatnonzero(shapes > limit)
    if not len(bad):
        return Losses(losses, counts), ()
    places = listing((dataset.table.place(dataset.original(row)) for row in bad.tolist()), 4)
    message = (
        f"Leaving out {places} changes the posterior too much for importance sampling (k̂ > {limit:.2g}), so the "
        'leave-one-out score may be too good. The criterion "cv" refits instead.'
    )
    grave = bool(counts[bad].sum() > _TOO_MANY * counts.sum())
    return Losses(losses, counts), (Finding("poor_sampling" if grave else "outliers", (), message, grave),)
