"""The evidence from a chain's draws, by bridge sampling (Meng and Wong 1996)."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from thetahat.bayes.diagnostics import effective_size
from thetahat.bayes.draws import Evidence
from thetahat.bayes.metric import Metric
from thetahat.numerics.arrays import Array


def bridge(
    log_density: Callable[[Array], Array], metric: Metric, v: Array, values: Array, rng: np.random.Generator
) -> Evidence:
    """The first third of each chain shapes a normal, and the rest is bridged to it.

    `v` has the shape (chains, length, size), and `values` holds the log density at each of those draws.
    """
    third = v.shape[1] // 3
    early, late = (part.reshape(-1, v.shape[2]) for part in np.split(v, [third], axis=1))
    with np.errstate(all="ignore"):
        metric = metric.refit(early, len(early) / 2)
        whitened = metric.whiten(late)
        fresh = rng.standard_normal(late.shape)
        own = values[:, third:].ravel() + np.vecdot(whitened, whitened) / 2 + metric.log_volume
        other = log_density(metric.forward(fresh)) + np.vecdot(fresh, fresh) / 2 + metric.log_volume
    return log_mass_ratio(own.reshape(len(v), -1), other)


@np.errstate(all="ignore")
def log_mass_ratio(own: Array, other: Array) -> Evidence:
    """The log of one density's mass over another's, from the log of their ratio at draws from each.

    Those from the first have the shape (chains, length).
    """
    estimate = float(np.median(own))
    for _ in range(200):
        from_own, from_other = special.expit(estimate - own), special.expit(other - estimate)
        change = float(np.log(from_other.mean() / from_own.mean()))
        estimate += change
        if not abs(change) > 1e-8:
            break
    # Frühwirth-Schnatter (2004): the relative variances of the two means add.
    effective = min(own.size, effective_size(from_own[None])[0])
    variance = sum(f.var() / f.mean() ** 2 / n for f, n in ((from_own, effective), (from_other, len(other))))
    if not math.isfinite(estimate + variance) or variance > 0.25:
        return Evidence(refusal="the posterior is too far from normal for bridge sampling. Ask for more draws.")
    return Evidence(estimate, math.sqrt(variance))
