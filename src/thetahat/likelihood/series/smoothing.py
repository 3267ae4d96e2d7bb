"""The chances of a hidden chain's states, given the whole of each series."""

from __future__ import annotations

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.language.chains import HiddenChain
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.chain_sum import ChainSum, lines_of, path_logs
from thetahat.numerics.arrays import Array


def smoothed_states(likelihood: LogLikelihood, chain: HiddenChain, theta: Array, rows: Rows) -> Array:
    """Shape (states, rows), at one point. The rows are whole series with their responses, and may have gaps."""
    series = likelihood.model.series
    assert series is not None
    lines = lines_of(chain, likelihood.observations)
    if not lines or not rows.size:  # a chain of one state has no filter
        return np.ones((chain.size, rows.size))
    of_paths = ChainSum(chain, path_logs(lines, chain, series.seen), likelihood.transform).smoothed(theta, rows)
    of_states = of_paths.reshape(chain.size, -1, rows.size).sum(axis=1)
    return np.asarray(of_states / of_states.sum(axis=0))
