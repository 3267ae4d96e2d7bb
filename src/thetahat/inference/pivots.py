"""Exact cut-offs for a Weibull shape or a Gumbel scale, from the law of estimate/truth (Thoman, Bain and Antle 1969).

Both are the spread of a sample of smallest extremes, so that law depends on the number of rows alone.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import special

from thetahat.engine.interpreter import data_values
from thetahat.inference.normal_errors import sole_family
from thetahat.inference.profiles import Profiles, involved
from thetahat.numerics.arrays import Array

#: Beyond this many rows r* gives the same interval.
_MOST_ROWS = 40
_SAMPLES, _POINTS = 400, 241


def spread_roots(profiles: Profiles, z: Array) -> Array:
    """For each path, the signed root at which the pivot has the tail probability of z. NaN where it does not apply."""
    estimates, roots = profiles.estimates, np.full(len(z), np.nan)
    likelihood, law = estimates.likelihood, estimates.likelihood.observations[0]
    if (family := sole_family(likelihood, ("weibull", "gumbel"))) is None:
        return roots
    if any(argument.by_row for argument in family.args) or estimates.theta.shape[1] != 2:
        return roots
    values = np.broadcast_to(
        data_values(law.response, estimates.rows), (estimates.rows.n_datasets, estimates.rows.size)
    )[estimates.dataset_index]
    shape = family.args[0] if family.name == "weibull" else 1 / family.args[1]
    own, level = involved(estimates, shape), involved(estimates, family.args[family.name == "weibull"])
    if own.sum() != 1 or not (level & ~own).any():
        return roots
    counts, owner = estimates.rows.counts(estimates.dataset_index), profiles.owner
    n = counts.sum(axis=1)[owner]
    alone = np.array([(involved(estimates, expr) == own).all() for expr in profiles.exprs])[profiles.which]
    suits = (
        alone
        & estimates.likelihood.interior(estimates.theta[owner]).all(axis=1)
        & np.isfinite(z)
        & (n >= 2)
        & (n <= _MOST_ROWS)
    )
    if not len(paths := np.flatnonzero(suits)):
        return roots
    theta, owner, n = estimates.theta[owner[paths]], owner[paths], n[paths]
    slopes = (
        profiles.targets(paths).value_grad_hess(theta, np.arange(len(paths)))[1]
        * likelihood.jacobian(shape, theta)[:, 0]
    )
    rising, ratio = np.sign(slopes.sum(axis=1)), np.empty(len(paths))
    for size in np.unique(n):
        ratio[n == size] = np.exp(np.interp((rising * z[paths])[n == size], *_law(int(size))))
    with np.errstate(all="ignore"):
        extremes = np.log(values[owner]) if family.name == "weibull" else -values[owner]
        extremes, weights = np.where(counts[owner] > 0, extremes, 0.0), counts[owner]
        extremes -= (weights * extremes).sum(axis=1, keepdims=True) / n[:, None]
        extremes *= likelihood.evaluate([shape], theta)[0]
        rise = special.logsumexp(ratio[:, None] * extremes, 1, weights) - special.logsumexp(extremes, 1, weights)
        drop = n * (rise - np.log(ratio))
    roots[paths] = np.where(rising == 0, np.nan, rising * np.sign(ratio - 1) * np.sqrt(2 * np.maximum(drop, 0)))
    return roots


@lru_cache(_MOST_ROWS)
def _law(n: int) -> tuple[Array, Array]:
    """Normal deviates, and the quantiles of log(shape/estimate) at them.

    Given a sample's standardised residuals the density is known (Lawless 1972), so a few samples' average is precise.
    """
    logs = np.log(np.random.default_rng(n).exponential(size=(_SAMPLES, n)))
    logs -= logs.mean(axis=1, keepdims=True)
    for _ in range(30):  # a fixed-point iteration, which leaves each sample with an estimate of 1
        logs /= np.sqrt((special.softmax(logs, axis=1) * logs).sum(axis=1, keepdims=True))
    grid = np.linspace(-8 / np.sqrt(n) - 16 / (n - 1), 6 / np.sqrt(n), _POINTS)
    top = logs.max(axis=1, keepdims=True)
    sums = np.stack([np.exp(ratio * (logs - top)).sum(axis=1) for ratio in np.exp(grid)], axis=1)
    mass = special.softmax((n - 1) * grid - n * (np.log(sums) + np.exp(grid) * top), axis=1).mean(axis=0)
    below, above = np.cumsum(mass)[:-1], np.cumsum(mass[::-1])[::-1][1:]
    deviates = np.where(below < above, special.ndtri(np.minimum(below, 1)), -special.ndtri(np.minimum(above, 1)))
    return deviates[np.isfinite(deviates)], ((grid[:-1] + grid[1:]) / 2)[np.isfinite(deviates)]
