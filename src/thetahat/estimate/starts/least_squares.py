"""Models whose likelihood is a sum of squares, which Gauss-Newton steps maximise in fewer steps than Newton's."""

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.graph import unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.candidates import is_bare
from thetahat.estimate.starts.sampler import WORKING
from thetahat.estimate.starts.varpro import VariableProjection
from thetahat.families.traits import IDENTITY
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.optimize.trust_region import trust_region_newton


def is_least_squares(likelihood: LogLikelihood) -> bool:
    """Whether the best curve by least squares maximises the likelihood, whatever the noise level."""
    observation, *others = likelihood.observations
    gaussian = observation.distribution.gaussian()
    if others or likelihood.has_prior or not observation.is_exact or gaussian is None or gaussian.link != IDENTITY:
        return False
    mean, spread = gaussian.mean, gaussian.sd
    apart = set(names_in(mean)).isdisjoint(names_in(spread))
    return mean.by_row and apart and is_bare(spread) and not any(leaf.by_row for leaf in unknowns([spread]))


@np.errstate(all="ignore")
def regress(likelihood: LogLikelihood, start: Array) -> Array:
    """For each data set, the curve fitted from `start`, with the noise level that it leaves."""
    observation, rows, transform = likelihood.observations[0], likelihood.rows, likelihood.transform
    mean, variance = observation.distribution.mean(), observation.distribution.variance()
    dataset_index = np.arange(rows.n_datasets)
    theta = np.tile(start, (rows.n_datasets, 1))
    counts = rows.counts(dataset_index)
    weights = np.where(counts > 0, counts / likelihood.evaluate([variance], theta, rows, dataset_index)[0], 0.0)
    working = Rows(rows.size, {**rows.columns, WORKING: data_values(observation.response, rows)}, weights)
    names = names_in(mean)
    linear = linear_names(mean, names)
    curve = VariableProjection(mean, transform, working, start, linear, [name for name in names if name not in linear])
    fitted = trust_region_newton(curve, theta[:, curve.moving], dataset_index, iterations=10, tolerance=1e-4)
    theta = curve.complete(fitted.theta, dataset_index)
    # The logarithm of the variance is usually linear in its coordinate, and this step is then exact.
    slope = likelihood.jacobian(ops.log(variance), start[None], rows.take(np.arange(1)))[0, 0]
    excess = np.log(curve.squares(theta, dataset_index) / counts.sum(axis=1))
    return theta + excess[:, None] * (slope / (slope @ slope)) if slope.any() else theta
