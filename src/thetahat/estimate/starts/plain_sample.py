"""The maxima that a family finds for itself, where each of its arguments is a parameter and each row an exact value."""

from __future__ import annotations

import numpy as np

from thetahat.engine.graph import PARAMETER
from thetahat.engine.interpreter import data_values
from thetahat.estimate.starts.sampler import INVERSE_FUNCTIONS
from thetahat.families.member import Member
from thetahat.families.profiles import SortedSample
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.optimize.objective import best_of, jiggled
from thetahat.optimize.trust_region import first_dataset

#: On fewer distinct values than this a likelihood may be degenerate, which the general search and its diagnosis show.
_FEWEST_VALUES = 8
#: On more rows than this, a search on a sample of them costs less than their sorting and condensing.
_MOST_ROWS = 50_000


def family_maxima(likelihood: LogLikelihood) -> Array | None:
    """The coordinates of `Family.maxima`. None if there are none, or if the model rules out any of them."""
    factor, *others = likelihood.observations
    member, rows, layout = factor.distribution, likelihood.rows, likelihood.transform.layout
    if others or likelihood.has_prior or not (likelihood.factorises and likelihood.has_all_rows):
        return None
    if not (isinstance(member, Member) and member.family.finds_maxima and rows.size <= _MOST_ROWS):
        return None
    if not factor.is_exact or factor.is_partial or factor.response.has_parameters or not factor.response.by_row:
        return None
    if len(member.written) != likelihood.transform.size or any(expr.by_row for expr in member.written):
        return None
    sample = SortedSample.of(data_values(factor.response, rows), rows.frequencies)
    if len(sample.y) < _FEWEST_VALUES or not (arguments := member.maxima(sample)):
        return None
    theta = np.full((len(arguments[0]), likelihood.transform.size), np.nan)
    for expr, values in zip(member.written, arguments, strict=True):
        while expr.op in INVERSE_FUNCTIONS:
            expr, values = expr.args[0], INVERSE_FUNCTIONS[expr.op](values)
        if expr.op is PARAMETER:
            theta[:, layout[expr.name]] = values
    if not ((likelihood.low < theta) & (theta < likelihood.high)).all():
        return None
    if np.isfinite(likelihood.value(theta)).all():
        return theta
    # Rounding may have put an end of the support just past a value.
    theta, value = best_of(likelihood, np.concatenate([theta[None], jiggled(theta)]), first_dataset(len(theta)))
    return theta if np.isfinite(value).all() else None
