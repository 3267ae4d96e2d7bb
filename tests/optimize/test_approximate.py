"""Quick refits against scipy."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.optimize.approximate import approximate_maxima


def test_a_smoothed_gev_is_not_drawn_to_a_shape_of_zero():
    samples = stats.genextreme(0.25).rvs((20, 40), np.random.default_rng(0))
    likelihood = th.fit("gev", samples[0]).optimum.likelihood
    objective, start = likelihood.on(Rows(40, {"y": samples})), np.tile([0, 0.5, -0.25], (20, 1))
    ends = approximate_maxima(objective, start, np.arange(20), rough=True)
    expected = [stats.genextreme.logpdf(y, *stats.genextreme.fit(y, 0.25)).sum() for y in samples[:6]]
    assert ends.converged.all()
    assert ends.value[:6] == pytest.approx(expected, abs=0.01)
