"""R-hat, ESS and Pareto smoothing against arviz-stats."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, special

from thetahat.bayes.diagnostics import mixing, pareto_smooth


@pytest.mark.parametrize(("memory", "offset"), [(0.0, 0.0), (0.8, 0.0), (-0.3, 0.0), (0.5, 0.6)])
def test_mixing(memory, offset):
    draws = signal.lfilter([1], [1, -memory], np.random.default_rng(0).standard_t(5, (4, 1000)))
    draws[0] += offset
    rhat, bulk, tail = np.ravel(mixing(draws[None]))
    assert rhat == pytest.approx(array_stats.rhat(draws))
    assert bulk == pytest.approx(array_stats.ess(draws), rel=0.03)
    assert tail == pytest.approx(array_stats.ess(draws, method="tail", prob=(0.05, 0.95)), rel=0.03)


@pytest.mark.parametrize("spread", [0.3, 1.0, 3.0])
def test_pareto_smoothing(spread):
    raw = np.random.default_rng(0).normal(0, spread, 4000)
    smoothed, shape = pareto_smooth(raw)
    theirs, their_shape = array_stats.psislw(-raw)
    assert shape == pytest.approx(their_shape, abs=0.01)
    assert special.softmax(smoothed) == pytest.approx(special.softmax(theirs), rel=0.03)
