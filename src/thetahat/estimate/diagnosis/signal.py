"""Curves that have only fitted noise.

When a curve's height could be zero, its position and width mean nothing, yet noise usually offers some regular maximum
with ordinary-looking errors. So the fitted curve is compared with a flat one by an F test.
"""

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.graph import PARAMETER, ZERO, Expr
from thetahat.engine.scan import has_scans
from thetahat.families.member import Member
from thetahat.language.factor import arguments_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask

#: The search inflates the statistic, so the level is strict; but with few spare rows hardly any curve would pass that.
_LEVEL, _LEVEL_FOR_FEW, _FEW_SPARE_ROWS = 0.001, 0.01, 8


@np.errstate(all="ignore")
def without_signal(likelihood: LogLikelihood, theta: Array, dataset_index: Index) -> Mask:
    """For each problem, the coordinates that shape a curve which the data cannot tell from a flat one."""
    found = np.zeros(theta.shape, dtype=bool)
    terms = _terms_of_mean(likelihood)
    if not terms or has_scans(terms):  # a mean one step ahead may well be flat, as it is for white noise
        return found
    curve = sum(terms, ZERO)
    names = names_in(curve)
    linear = linear_names(curve, names)
    if not linear or len(linear) == len(names):
        return found

    variance = likelihood.observations[0].distribution.variance()
    heights, variances = likelihood.evaluate([curve, variance], theta, likelihood.rows, dataset_index)
    counts = likelihood.rows.counts(dataset_index)
    weights = np.where(counts > 0, counts / variances, 0.0)
    heights = np.where(counts > 0, heights, 0.0)
    has_intercept = any(term.op is PARAMETER for term in terms)
    if has_intercept:
        heights -= (weights * heights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    explained = (weights * heights**2).sum(axis=1)
    positions = likelihood.transform.positions
    n_free = int(np.count_nonzero(likelihood.free[positions(names)]))
    known_scatter = set(names_in(variance)) <= set(names)
    flat = is_insignificant(explained, counts.sum(axis=1), n_free, n_free - has_intercept, known_scatter)
    found[np.ix_(flat, positions(name for name in names if name not in linear))] = True
    return found & likelihood.free


def is_insignificant(explained: Array, n: Array, n_free: int, n_tested: int, known_scatter: bool) -> Mask:
    """A χ² or F test of a sum of squares, which is in units of the variance or its maximum-likelihood estimate."""
    spare = n - n_free
    if known_scatter:
        pvalue = special.chdtrc(n_tested, explained)
    else:
        pvalue = np.asarray(special.fdtrc(n_tested, spare, explained * spare / n / n_tested))
    return np.asarray(pvalue > np.where(spare < _FEW_SPARE_ROWS, _LEVEL_FOR_FEW, _LEVEL))


def _terms_of_mean(likelihood: LogLikelihood) -> list[Expr]:
    """The unknown terms of the mean, if the model is a regression on one family's mean and has no prior."""
    factor, *others = likelihood.observations
    if others or likelihood.has_prior or not likelihood.factorises:
        return []
    arguments = [argument for argument in arguments_of([factor]) if argument.has_parameters]
    if not (factor.is_exact and isinstance(factor.distribution, Member) and any(x.by_row for x in arguments)):
        return []
    mean = factor.distribution.mean()
    return [term for term in ops.terms(mean) if term.has_parameters] if mean in arguments else []
