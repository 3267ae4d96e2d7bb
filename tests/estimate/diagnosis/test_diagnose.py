"""From the results of runs to one optimum."""

import numpy as np
import pytest
from scipy import optimize

from thetahat.estimate.diagnosis.diagnose import best_result, diagnose, distinct_rivals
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


@pytest.mark.parametrize(
    ("values", "unfinished", "excluded", "best"),
    [
        ([1, 3, 2], [], [], 1),
        ([1, 3, 2], [], [1], 2),
        ([3, 3 + 1e-9], [], [], 0),
        ([3 + 1e-5, 3], [0], [], 1),
        ([3.01, 3], [0], [], 0),
    ],
)
def test_the_best_result_is_the_first_converged_one_among_ties(runs, values, unfinished, excluded, best):
    assert best_result(runs(values, unfinished), excluded) == best


def test_rivals_exclude_relabellings_repeats_and_far_lower_maxima(likelihood_of, runs):
    likelihood = likelihood_of("y ~ normal(m^2, 1)", {"y": [3, 4, 5]})
    optimum = diagnose(likelihood, maximise(likelihood, np.array([[1.0]])))
    theta = np.array([[-2], [1], [1.5], [-1.5], [9]])
    assert distinct_rivals(optimum, runs(likelihood.value(theta), theta=theta)).theta.tolist() == [[1.5], [1]]
