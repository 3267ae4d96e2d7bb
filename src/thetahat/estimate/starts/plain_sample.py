"""The maxima that a family finds for itself, where each of its arguments is a parameter and each row a value."""

from __future__ import annotations

import numpy as np

from thetahat.engine.graph import PARAMETER
from thetahat.engine.interpreter import data_values
from thetahat.estimate.starts.sampler import INVERSE_FUNCTIONS
from thetahat.families.member import Member
from thetahat.families.profiles import SortedSample
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.numerics.product_limit import kaplan_meier
from thetahat.optimize.objective import best_of, jiggled
from thetahat.optimize.trust_region import first_dataset

#: On fewer distinct values than this a likelihood may be degenerate, which the general search and its diagnosis show.
_FEWEST_VALUES = 8
#: On more rows than this, a search on a sample of them costs less than their sorting and condensing.
_MOST_ROWS = 50_000
#: Kaplan and Meier's estimate stands for the sample if no more of the rows are censored, and it leaves no more beyond
#: the last event.
_MOST_CENSORED, _MOST_BEYOND = 0.4, 0.1
_TAIL_POINTS = 10


def family_maxima(likelihood: LogLikelihood) -> Array | None:
    """The coordinates of `Family.maxima`. None if there are none, or if the model rules out any of them."""
    factor, rows = likelihood.observations[0], likelihood.rows
    if not (factor.is_exact and _is_plain(likelihood)):
        return None
    return _coordinates(likelihood, SortedSample.of(data_values(factor.response, rows), rows.frequencies))


def censored_starts(likelihood: LogLikelihood) -> Array | None:
    """For lightly censored values: the same for Kaplan and Meier's distribution, whose maxima lie near the true ones.

    What that leaves beyond the last event gets an exponential tail, which falls as fast as the curve last did.
    """
    factor, rows = likelihood.observations[0], likelihood.rows
    if not (factor.is_censored and _is_plain(likelihood)):
        return None
    times, weights = data_values(factor.response, rows), rows.frequencies
    is_event = np.broadcast_to(data_values(factor.seen, rows) > 0, rows.size)
    if weights[~is_event].sum() > _MOST_CENSORED * weights.sum() or not np.isfinite(times).all():
        return None
    event_times, surviving = kaplan_meier(times, is_event, weights)
    if not surviving[-1] <= _MOST_BEYOND:
        return None
    tail_scale = times.max() - event_times[np.argmax(surviving <= np.e * surviving[-1])]
    tail = times.max() - tail_scale * np.log((np.arange(_TAIL_POINTS) + 0.5) / _TAIL_POINTS)
    shares = np.append(-np.diff(surviving, prepend=1.0), np.full(_TAIL_POINTS, surviving[-1] / _TAIL_POINTS))
    return _coordinates(likelihood, SortedSample.of(np.append(event_times, tail), shares * weights.sum()))


def _is_plain(likelihood: LogLikelihood) -> bool:
    factor, *others = likelihood.observations
    member = factor.distribution
    if others or likelihood.has_prior or not (likelihood.factorises and likelihood.has_all_rows):
        return False
    if not (isinstance(member, Member) and member.family.finds_maxima and likelihood.rows.size <= _MOST_ROWS):
        return False
    if factor.is_partial or factor.response.has_parameters or not factor.response.by_row:
        return False
    return len(member.written) == likelihood.transform.size and not any(expr.by_row for expr in member.written)


def _coordinates(likelihood: LogLikelihood, sample: SortedSample) -> Array | None:
    member, layout = likelihood.observations[0].distribution, likelihood.transform.layout
    assert isinstance(member, Member)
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
