import numpy as np
import pytest

from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood
from thetahat.optimize.result import OptimizeResult


@pytest.fixture
def likelihood_of():
    """The log-likelihood of a model text on a table."""

    def build(text, data, **options):
        model, dataset = prepare(text, data, **options)
        return make_likelihood(model, dataset.rows)

    return build


@pytest.fixture
def runs():
    """Results of runs with these values. All converged unless they are listed as `unfinished`."""

    def build(values, unfinished=(), theta=None, decrement=0.0):
        count = len(values)
        theta = np.zeros((count, 1)) if theta is None else np.array(theta, dtype=float)
        information = np.tile(np.eye(theta.shape[1]), (count, 1, 1))
        converged = ~np.isin(np.arange(count), unfinished)
        values = np.array(values, dtype=float)
        return OptimizeResult(theta, values, 0 * theta, information, np.full(count, decrement), converged)

    return build
