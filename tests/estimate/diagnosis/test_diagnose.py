"""From the results of runs to one optimum."""

import numpy as np
import pytest
from scipy import optimize

from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood
from thetahat.optimize.maximise import maximise


@pytest.mark.parametrize("seed", [3, 9])
def test_a_scan_along_a_ridge_that_comes_upon_a_maximum_reports_no_limit(seed):
    def curve(x, c, a, m, w):
        return c + a * np.exp(-0.5 * ((x - m) / w) ** 2)

    x = np.linspace(0, 100, 400)
    y = curve(x, 0, 2, 32, 1) + np.random.default_rng(seed).normal(0, 1, 400)
    model, dataset = prepare("y ~ normal(c + a*exp(-0.5*((x - m)/w)^2), sd)", {"x": x, "y": y})
    likelihood = make_likelihood(model, dataset.rows)
    optimum = diagnose(likelihood, maximise(likelihood, np.array([[-8000, 8000.1, 32, 5e4, 0]])))
    assert not optimum.findings
    assert optimum.theta[:3] == pytest.approx(optimize.curve_fit(curve, x, y, [0, 2, 32, 1])[0][:3], abs=1e-3)
