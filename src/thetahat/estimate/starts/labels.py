"""Which of a hidden chain's states is called which.

An ordering such as m[1] < m[2] only chooses among equal maxima, but it would stop a run that needs its states the other
way round. So the search runs without such orderings, and renumbers the states of what it finds.
"""

from __future__ import annotations

import copy
from dataclasses import replace
from itertools import permutations

import numpy as np

from thetahat.engine.graph import GATHER
from thetahat.engine.ops import subtract
from thetahat.estimate.starts.feasible import into_bounds
from thetahat.language.chains import HiddenChain
from thetahat.language.factor import Constraint
from thetahat.language.model import Model
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array

#: With more states than this, only the numberings that sort some parameter are tried.
_MOST_PERMUTED = 4
#: Numberings whose values are this close differ by rounding alone.
_SAME_NUMBERING = 1e-6


def without_orderings(likelihood: LogLikelihood) -> LogLikelihood:
    """The likelihood without the conditions that order a parameter's values in two states."""
    kept = [each for each in likelihood.transform.conditions if not _orders_states(likelihood.model, each)]
    if len(kept) == len(likelihood.transform.conditions):
        return likelihood
    transform = copy.copy(likelihood.transform)
    transform.conditions = kept
    return likelihood.with_model(replace(likelihood.transformed, transform=transform))


def _orders_states(model: Model, condition: Constraint) -> bool:
    sides = condition.slack.args
    if condition.slack.op is not subtract or any(side.op is not GATHER for side in sides):
        return False
    return sides[0].name == sides[1].name and model.index_columns[sides[0].name][0] in model.chains


def renumbered(likelihood: LogLikelihood, theta: Array) -> Array:
    """Each point under the numbering of the states that fits best. Among equals, the first parameter by state rises."""
    if not likelihood.model.chains or not len(theta):
        return theta
    theta = theta.copy()
    for chain in likelihood.model.chains.values():
        for point in theta:
            options = _numberings(likelihood, chain, point)
            allowed = np.isfinite(values := likelihood.value(options))
            if not allowed.any():  # other chains are yet to be renumbered, or two orderings disagree
                options = into_bounds(likelihood, options, likelihood.rows)
                allowed = np.isfinite(values := likelihood.value(options))
            if allowed.any():
                point[:] = options[np.argmax(allowed & (values >= values[allowed].max() - _SAME_NUMBERING))]
    return theta


def _numberings(likelihood: LogLikelihood, chain: HiddenChain, point: Array) -> Array:
    """The point with its states in several orders, the preferred ones first."""
    transform = likelihood.transform
    values = transform.constrain(point)
    vectors = [transform.positions([name]) for name in likelihood.model.by_state(chain)]
    orders = [tuple(np.argsort(sign * values[at]).tolist()) for sign in (1, -1) for at in vectors]
    orders.append(tuple(range(chain.size)))
    if chain.size <= _MOST_PERMUTED:
        orders += permutations(range(chain.size))
    options = [with_states_in_order(likelihood, chain, values, list(order)) for order in dict.fromkeys(orders)]
    return np.clip(transform.unconstrain(np.array(options)), transform.low, transform.high)


def with_states_in_order(likelihood: LogLikelihood, chain: HiddenChain, values: Array, order: list[int]) -> Array:
    """The user's parameters, along the last axis, with a chain's states listed in this order."""
    transform = likelihood.transform
    source = np.arange(transform.size)
    for name in likelihood.model.by_state(chain):
        source[transform.positions([name])] = transform.positions([name])[order]
    matrix = transform.positions([chain.matrix]).reshape(chain.size, chain.size)
    source[matrix] = matrix[np.ix_(order, order)]
    return values[..., source]
