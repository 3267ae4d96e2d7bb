import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.likelihood.predictive import mixture_moments
from thetahat.predict.predictive_bands import PredictiveBands

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 2, 2000)
COUNTS = {"x": X, "y": RNG.poisson(np.exp(1 + X))}
NEW = Rows(2, {"x": np.array([0.0, 1.5]), "y": np.array([2.0, -1])})


def test_independent_rows_have_the_law_of_their_factor():
    fit = th.fit("y ~ poisson(exp(a + b*x))", COUNTS)
    law = stats.poisson(np.exp(fit.estimate["a"] + fit.estimate["b"] * NEW.columns["x"]))
    predictive = fit.optimum.likelihood.predictive(fit.optimum.theta, NEW)
    assert_allclose(predictive.moments(0), [law.mean(), law.var(), [0, 0]])
    assert_allclose(predictive.quantiles(0, np.full(2, 0.1)), [law.ppf(0.1), law.ppf(0.9)])
    assert_allclose(predictive.log_density(), law.logpmf(NEW.columns["y"]))


def test_the_predictive_law_alone_gives_the_usual_bands_in_a_large_sample():
    fit = th.fit("y ~ poisson(exp(a + b*x))", COUNTS)
    bands = PredictiveBands(fit.optimum, 0, NEW, 0.95, seed=0)
    usual = fit.predict({"x": NEW.columns["x"]})
    assert_allclose(bands.for_mean(), [usual["mean_low"], usual["mean_high"]], 1e-6)
    assert_allclose(bands.for_observation(0), [usual["low"], usual["high"]])


def test_mixture_moments_follow_the_law_of_total_variance():
    weights = np.array([0.25, 0.75, 0.0])
    assert_allclose(mixture_moments(weights, np.array([0.0, 4, np.nan]), np.array([1.0, 5, np.inf])), [3, 7])
    assert mixture_moments(weights, np.full(3, np.inf), np.full(3, np.inf)) == (np.inf, np.inf)
