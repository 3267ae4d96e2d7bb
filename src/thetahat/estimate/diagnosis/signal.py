"""Curves that have only fitted noise.

When a curve's height could be zero, its position and width mean nothing, yet noise usually offers some regular maximum
with ordinary-looking errors. So the fitted curve is compared with a flat one by an F test.
"""

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.graph import PARAMETER, ZERO
from thetahat.families import FAMILIES
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask

#: The search inflates the statistic, so the level is strict; but with few spare rows hardly any curve would pass that.
_LEVEL, _LEVEL_FOR_FEW, _FEW = 0.001, 0.01, 8


def without_signal(likelihood: LogLikelihood, theta: Array, dataset_index: Index) -> Mask:
    """For each problem, the coordinates that shape a curve which the data cannot tell from a flat one."""
    transform, observation = likelihood.transform, likelihood.observations[0]
    found = np.zeros(theta.shape, dtype=bool)
    plain = (
        observation.kind == "exact" and observation.distribution.name in FAMILIES and len(likelihood.observations) == 1
    )
    if not plain or likelihood.has_prior or not likelihood.factorises:
        return found
    arguments = [argument.expr for argument in observation.distribution.arguments() if argument.expr.has_parameters]
    if not any(argument.by_row for argument in arguments):
        return found
    mean, variance = observation.distribution.mean(), observation.distribution.variance()
    if mean not in arguments:
        return found
    parts = [term for term in ops.terms(mean) if term.has_parameters]
    curve = sum(parts, ZERO)
    names = names_in(curve)
    linear = linear_names(curve, names)
    if not linear or len(linear) == len(names):
        return found

    with np.errstate(all="ignore"):
        heights, variances = likelihood.evaluate([curve, variance], theta, likelihood.rows, dataset_index)
        counts = likelihood.rows.counts(dataset_index)
        weights, heights = np.where(counts > 0, counts / variances, 0.0), np.where(counts > 0, heights, 0.0)
        if intercept := any(term.op is PARAMETER for term in parts):
            heights = heights - (weights * heights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
        explained, n = (weights * heights**2).sum(axis=1), counts.sum(axis=1)
        count = np.count_nonzero((transform.low < transform.high)[transform.positions(names)])
        if set(names_in(variance)) <= set(names):
            chance = special.chdtrc(count - intercept, explained)
        else:
            chance = special.fdtrc(count - intercept, n - count, explained * (n - count) / n / (count - intercept))
    flat = chance > np.where(n - count < _FEW, _LEVEL_FOR_FEW, _LEVEL)
    found[np.ix_(flat, transform.positions(name for name in names if name not in linear))] = True
    return np.asarray(found & (transform.low < transform.high))
