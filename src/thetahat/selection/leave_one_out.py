"""Leave-one-out losses from one posterior, by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017)."""

import math

import numpy as np
from scipy import special

from thetahat.bayes.diagnostics import pareto_smooth
from thetahat.bayes.result import Posterior
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.selection.validation import Losses

_BLOCK = 1 << 22  # numbers held at once
#: The estimate is not used if more than this share of the observations have unreliable weights.
_TOO_MANY = 0.2


def leave_one_out(posterior: Posterior) -> tuple[Losses, tuple[Finding, ...]]:
    """Each row's loss when one of its repeats is left out, and a finding if some rows' k̂ is too high."""
    dataset, draws = posterior.dataset, len(posterior.theta)
    size, step = dataset.rows.size, max(1, _BLOCK // draws)
    losses, shapes = np.empty(size), np.empty(size)
    for first in range(0, size, step):
        for row, loglik in enumerate(np.ascontiguousarray(posterior.pointwise(slice(first, first + step)).T), first):
            weights, shapes[row] = pareto_smooth(-loglik)
            losses[row] = np.logaddexp.reduce(weights) - special.logsumexp(weights + loglik)
    counts = dataset.rows.frequencies
    limit = min(0.7, 1 - 1 / math.log10(draws))
    if not len(bad := np.flatnonzero(shapes > limit)):
        return Losses(losses, counts), ()
    places = listing((dataset.table.place(dataset.original(row)) for row in bad.tolist()), 4)
    message = (
        f"Leaving out {places} changes the posterior too much for importance sampling (k̂ > {limit:.2g}), so the "
        'leave-one-out score may be too good. The criterion "cv" refits instead.'
    )
    grave = bool(counts[bad].sum() > _TOO_MANY * counts.sum())
    return Losses(losses, counts), (Finding("poor_sampling" if grave else "outliers", (), message, grave),)
