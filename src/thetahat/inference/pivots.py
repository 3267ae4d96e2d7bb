"""Exact cut-offs for a Weibull shape or a Gumbel scale, from the pivot estimate/truth (Thoman, Bain and Antle 1969).

Both are the spread of a sample of smallest extremes, so the pivot's distribution depends on the number of rows alone.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import special

from thetahat.families.traits import StandardLaw
from thetahat.inference.normal_errors import sole_factor
from thetahat.inference.profiles import Profiles, involved
from thetahat.numerics.arrays import Array

#: Beyond this many rows r* gives the same interval.
_MOST_ROWS = 40
_SAMPLES, _POINTS = 400, 241
#: The sign that turns each into a smallest extreme value.
_SIGNS = {StandardLaw.SMALLEST_EXTREME_VALUE: 1, StandardLaw.LARGEST_EXTREME_VALUE: -1}


def spread_roots(profiles: Profiles, z: Array) -> Array:
    """For each path, the signed root at which the pivot has the tail probability of z. NaN where it does not apply."""
    estimates, likelihood = profiles.estimates, profiles.estimates.likelihood
    roots = np.full(len(z), np.nan)
    factor = sole_factor(likelihood)
    form = factor.distribution.location_scale() if factor else None
    if not factor or not form or form.standard not in _SIGNS:
        return roots
    if form.location.by_row or form.scale.by_row or likelihood.transform.size != 2:
        return roots
    shape = 1 / form.scale
    in_shape = involved(likelihood, shape)
    if in_shape.sum() != 1 or not (involved(likelihood, form.location) & ~in_shape).any():
        return roots
    counts = estimates.rows.counts(estimates.dataset_index)
    sizes = counts.sum(axis=1)
    suits = likelihood.interior(estimates.theta).all(axis=1) & (sizes >= 2) & (sizes <= _MOST_ROWS)
    paths = np.flatnonzero(suits[profiles.member] & (profiles.involved() == in_shape).all(axis=1) & np.isfinite(z))
    if not len(paths):
        return roots
    member = profiles.member[paths]
    theta, n, weights = estimates.theta[member], sizes[member], counts[member]
    rising = np.sign((profiles.gradients(paths) * likelihood.jacobian(shape, theta)[:, 0]).sum(axis=1))
    ratio = np.empty(len(paths))
    for size in np.unique(n):
        ratio[n == size] = np.exp(np.interp((rising * z[paths])[n == size], *_pivot_quantiles(int(size))))
    standardised = _SIGNS[form.standard] * shape * form.link(factor.response)
    with np.errstate(all="ignore"):
        extremes = likelihood.evaluate([standardised], theta, estimates.rows, estimates.dataset_index[member])[0]
        extremes = np.where(weights > 0, extremes, 0.0)
        extremes -= (weights * extremes).sum(axis=1, keepdims=True) / n[:, None]
        rise = special.logsumexp(ratio[:, None] * extremes, 1, weights) - special.logsumexp(extremes, 1, weights)
        drop = n * (rise - np.log(ratio))
    roots[paths] = np.where(rising == 0, np.nan, rising * np.sign(ratio - 1) * np.sqrt(2 * np.maximum(drop, 0)))
    return roots


@lru_cache(_MOST_ROWS)
def _pivot_quantiles(n: int) -> tuple[Array, Array]:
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
