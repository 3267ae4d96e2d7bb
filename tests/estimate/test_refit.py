"""Batches of estimates, against closed forms and single fits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.estimate.refit import Resampled, Simulated, refit, replicate
from thetahat.estimate.status import Status

TEXT = "y ~ normal(m, s); m > 0"
#: A regular data set, one with its mean beyond the bound, a constant one, and one that cannot be fitted.
SAMPLES = np.array([[1, 2, 4, 7, 3], [-1, -2, 0.5, -3, 1], [2, 2, 2, 2, 2], [1, 2, np.inf, 4, 5]])


@pytest.fixture
def estimates(likelihood_of):
    likelihood = likelihood_of(TEXT, {"y": SAMPLES[0]})
    return refit(likelihood.on(Rows(5, {"y": SAMPLES})), np.ones(2))


def test_each_member_has_its_own_status(estimates):
    assert estimates.regular.tolist() == [True, False, False, False]
    assert estimates.has(Status.AT_BOUND).tolist() == [False, True, False, False]
    assert estimates.has(Status.GRAVE).tolist() == [False, False, True, True]
    assert estimates[[1]].status.tolist() == estimates.status[[1]].tolist()


@pytest.mark.parametrize("member", [0, 1])
def test_a_member_equals_the_single_fit(estimates, member):
    optimum, single = estimates.optimum(member), th.fit(TEXT, {"y": SAMPLES[member]}).optimum
    assert optimum.status.tolist() == single.status.tolist()
    assert optimum.findings == single.findings
    assert optimum.parameters() == pytest.approx(single.parameters())
    assert optimum.parameter_covariance() == pytest.approx(single.parameter_covariance(), abs=1e-7, nan_ok=True)


def test_a_constant_member_has_too_few_data(estimates):
    assert estimates.optimum(2).findings[0].kind == "too_few_data"


def test_estimates_and_errors_have_their_closed_forms(estimates):
    mean, sd = SAMPLES[0].mean(), SAMPLES[0].std()
    values, errors = estimates[:1].parameters()
    assert values[0] == pytest.approx([mean, sd])
    assert errors[0] == pytest.approx(sd / np.sqrt([5, 10]))
    variance = [estimates.likelihood.model.expression("s^2")]
    assert estimates[:1].values(variance)[0] == pytest.approx(sd**2)
    assert estimates[:1].errors(variance)[0] == pytest.approx(sd**2 * np.sqrt(2 / 5))


def test_each_data_set_takes_the_best_of_several_starts(likelihood_of):
    likelihood = likelihood_of("y ~ cauchy(m, 1)", {"y": [0, 0, 50]})
    rows = Rows(3, {"y": np.array([[0.0, 0, 50], [0, 50, 50]])})
    starts = np.array([[[1.0], [1]], [[49], [49]]])
    assert refit(likelihood.on(rows), starts).theta[:, 0] == pytest.approx([0, 50], abs=0.1)


def fitted_means(estimates, rng):
    return estimates.parameters()[0][:, 0]


@pytest.mark.parametrize("simulated", [True, False])
def test_replicates_scatter_as_a_mean_does_whatever_the_workers(likelihood_of, simulated):
    y = np.random.default_rng(0).normal(size=25)
    likelihood = likelihood_of("y ~ normal(m, s)", {"y": y})
    theta = likelihood.transform.unconstrain(np.array([y.mean(), y.std()]))
    source = Simulated(likelihood.simulator(), theta) if simulated else Resampled(likelihood, likelihood.units)
    alone = replicate(source, theta, fitted_means, 1000, 1, most=300)
    assert [len(chunk) for chunk in alone] == [300, 300, 300, 100]
    assert np.concatenate(alone).std() == pytest.approx(y.std() / 5, rel=0.1)
    with ThreadPoolExecutor(2) as pool:
        shared = replicate(source, theta, fitted_means, 1000, 1, most=300, label="refits", workers=pool)
    assert np.concatenate(shared) == pytest.approx(np.concatenate(alone), abs=1e-12)
