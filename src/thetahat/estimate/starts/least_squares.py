"""Models whose likelihood is a sum of squares, which Gauss-Newton steps maximise in fewer steps than Newton's."""

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.graph import unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.candidates import is_bare
from thetahat.estimate.starts.sampler import WORKING
from thetahat.estimate.starts.varpro import Projected
from thetahat.likelihood.transformed import Problem
from thetahat.numerics.arrays import Array
from thetahat.optimize.trust_region import ascend


def is_least_squares(problem: Problem) -> bool:
    """Whether the best curve by least squares maximises the likelihood, whatever the noise level."""
    observation, *others = problem.observations
    if others or problem.has_prior or observation.kind != "exact" or observation.distribution.name != "normal":
        return False
    mean, spread = (argument.expr for argument in observation.distribution.arguments())
    apart = set(names_in(mean)).isdisjoint(names_in(spread))
    return mean.by_row and apart and is_bare(spread) and not any(leaf.by_row for leaf in unknowns([spread]))


@np.errstate(all="ignore")
def regress(problem: Problem, start: Array) -> Array:
    """For each of the problem's sets, the curve fitted from `start`, with the noise level that it leaves."""
    observation, rows, coordinates = problem.observations[0], problem.rows, problem.coordinates
    mean, variance = observation.distribution.mean(), observation.distribution.variance()
    sets, names = np.arange(rows.sets), names_in(mean)
    theta, counts = np.tile(start, (rows.sets, 1)), rows.counts(sets)
    weights = np.where(counts > 0, counts / problem.values([variance], theta, rows, sets)[0], 0.0)
    working = Rows(rows.size, {**rows.columns, WORKING: data_values(observation.response, rows)}, weights)
    linear = linear_names(mean, names)
    curve = Projected(mean, coordinates, working, start, linear, [name for name in names if name not in linear])
    theta = curve.complete(ascend(curve, theta[:, curve.moving], sets, iterations=10, tolerance=1e-4).theta, sets)
    # The logarithm of the variance is usually linear in its coordinate, and this step is then exact.
    slope = problem.jacobian(ops.log(variance), start[None], rows.take(np.arange(1)))[0, 0]
    excess = np.log(curve.squares(theta, sets) / counts.sum(axis=1))
    return theta + excess[:, None] * (slope / (slope @ slope)) if slope.any() else theta
