"""A bound is a maximum only if the likelihood falls off it (Nocedal and Wright, section 12.5).

The solver stops on a bound wherever the score does not point inward. If the score is 0 there, as in sqrt(e² + s²) at
s = 0, the curvature decides, and the bound may be a minimum.
"""

import numpy as np

from thetahat.engine.opaque import opaque_functions
from thetahat.language.factor import expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.bordered import Symmetric, finite_part, multiply
from thetahat.numerics.bordered_curvature import curvature_of
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import best_of
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

#: An outward score of this many of its own standard deviations holds a coordinate on its bound to first order.
_FIRM_SCORE = 1e-3
#: A smaller gain of log-likelihood is within the solver's own error.
_LEAST_GAIN = 1e-5
#: The distances that are tried. A coordinate on a bound of 0 has no size of its own to go by.
_DISTANCES = 10.0 ** np.arange(-15, 16)
#: The most coordinates that are moved one by one.
_MOST_MOVED = 12


def higher_off_bounds(likelihood: LogLikelihood, result: OptimizeResult) -> OptimizeResult | None:
    """A higher result than this one, if a bound held it where the likelihood does not fall. Otherwise None."""
    theta, value = result.theta[0], result.value[0]
    inward = np.where(likelihood.high - theta < theta - likelihood.low, -1.0, 1.0)
    doubtful = likelihood.free & ~likelihood.interior(theta)
    # A difference quotient that straddles a bound says little of the slope inside it.
    if doubtful.any() and not opaque_functions(expressions_of(likelihood.observations)):
        doubtful &= ~is_held_firmly(inward * result.score[0], result.information_diagonal[0])
    if doubtful.any() and likelihood.blocks is not None:
        # Of many levels some always have a score near 0. Where the curvature is sound, that is a maximum too.
        doubtful &= curvature_of(result.compact_information[0], likelihood.interior(theta) | doubtful).is_singular
    if not result.converged[0] and (squeezed := _squeezed(likelihood, result, inward)).any():
        doubtful |= squeezed
        result = maximise(likelihood, result.theta, held=squeezed[None])
        result.converged[:] = False
    if not doubtful.any():
        return None

    others = likelihood.interior(theta) & ~doubtful
    moves = _DISTANCES[:, None, None] * _directions(result.compact_information[0], inward, doubtful, others)
    start, reached = best_of(likelihood, result.theta + moves.reshape(-1, 1, len(theta)), first_dataset(1))
    if reached[0] > result.value[0] + _LEAST_GAIN:
        result = maximise(likelihood, start)
    return result if result.value[0] > value + _LEAST_GAIN else None


def is_held_firmly(inward_score: Array, information: Array) -> Mask:
    """Whether the likelihood falls off a bound to first order, and does not soon curve back up."""
    falls = inward_score < -_FIRM_SCORE * np.sqrt(np.abs(information))
    return falls & ~(information < -(inward_score**2))


def _squeezed(likelihood: LogLikelihood, result: OptimizeResult, inward: Array) -> Mask:
    """The coordinates that are as good as on a bound. If the model is undefined there, they stall all the others."""
    theta = result.theta[0]
    bound = np.where(inward > 0, likelihood.low, likelihood.high)
    found: Mask = np.isfinite(bound) & likelihood.interior(theta)
    at = np.flatnonzero(found)
    if len(at):
        halfway = likelihood.values_when_moved(theta, at, (theta[at] + bound[at]) / 2)
        found[at] = np.abs(halfway - result.value[0]) < _LEAST_GAIN
    return found


def _directions(information: Symmetric, inward: Array, doubtful: Mask, others: Mask) -> Array:
    """Rows: ways off the bounds. Each coordinate alone and all together, with and without the others following."""
    alone = np.where(np.flatnonzero(doubtful)[:_MOST_MOVED, None] == np.arange(len(inward)), inward, 0.0)
    moves = np.unique(np.vstack([alone, inward * doubtful]), axis=0)
    information = finite_part(information)
    following = moves - curvature_of(information, others).solve_rows(multiply(information, moves))
    return np.unique(np.vstack([moves, following]), axis=0)
