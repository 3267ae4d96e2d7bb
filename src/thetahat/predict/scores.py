"""`Fit.scores`: the gradient of each unit's log-likelihood."""

from __future__ import annotations

import numpy as np

from thetahat.estimate.optimum import Optimum
from thetahat.numerics.arrays import Array


def scores(optimum: Optimum) -> Array:
    """The gradient of each row's log-likelihood in the user's free parameters. With latents, of each block's."""
    likelihood, theta, free = optimum.likelihood, optimum.theta, optimum.free
    internal = likelihood.scores(theta[None])[0]
    jacobian = likelihood.transform.jvp(theta, np.eye(len(theta)))[np.ix_(free, free)]
    stretch = np.diag(jacobian)
    with np.errstate(all="ignore"):
        mixing = np.where(jacobian == 0, 0.0, jacobian / stretch)
        np.fill_diagonal(mixing, 1.0)
        return np.asarray(np.linalg.solve(mixing.T, (internal[:, free] / stretch).T).T)
