import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.bayes.predictive_checks import predictive_check

RNG = np.random.default_rng(0)


def statistics(check):
    return {each.name: each for each in check.statistics}


def test_the_tails_of_a_share_are_beta_binomial_and_weights_count_as_rows():
    post = th.posterior("y ~ bernoulli(p); p ~ beta(10, 10)", {"y": [0, 1], "w": [5, 15]}, weights="w")
    check = predictive_check(post, None)
    law, share = stats.betabinom(20, 25, 15), statistics(check)["share of 1"]
    assert_allclose(check.distribution.data, [0.25, 0.75])
    assert_allclose([share.at_most, share.at_least], [law.cdf(15), law.sf(14)], atol=0.04)


def test_the_largest_of_normal_values_has_its_known_tail():
    y = RNG.normal(size=50)
    check = predictive_check(th.posterior("y ~ normal(m, 1); m ~ normal(0, 0.001)", y), None)
    assert statistics(check)["largest"].at_most == pytest.approx(stats.norm.cdf(y.max()) ** 50, abs=0.05)
    density = check.distribution.data
    assert density.y.sum() * np.diff(density.x)[0] == pytest.approx(1, abs=0.03)


def test_a_poisson_model_misses_extra_zeros():
    k = RNG.poisson(4, 200) * (RNG.random(200) < 0.7)
    check = predictive_check(th.posterior("y ~ poisson(m); m ~ gamma(1, 1)", k), None)
    assert check.distribution.data[0] == statistics(check)["share of zeros"].observed == np.mean(k == 0)
    assert statistics(check)["share of zeros"].at_least == 0
    assert 0.3 < statistics(check)["mean"].at_least < 0.7


def test_censored_times_are_shown_by_kaplan_meier():
    times, seen = RNG.exponential(size=40), RNG.random(40) < 0.7
    post = th.posterior("censored(t, seen) ~ exponential(r); r ~ gamma(1, 1)", {"t": times, "seen": seen})
    curve = predictive_check(post, None).distribution.data
    expected = stats.ecdf(stats.CensoredData.right_censored(times, ~seen)).sf
    assert_allclose(curve.y[2:-1:2], expected.evaluate(curve.x[2:-1:2]), atol=1e-12)


@pytest.mark.parametrize(
    ("left", "weight", "message"), [("between(lo, hi)", 1, "only in intervals"), ("hi", 100_000, "up to 200,000")]
)
def test_what_cannot_be_checked_is_refused(left, weight, message):
    data = {"lo": [0, 1, 2], "hi": [1, 2, 3], "w": [weight] * 3}
    post = th.posterior(f"{left} ~ normal(m, 1); m ~ normal(0, 3)", data, weights="w")
    with pytest.raises(th.FitError, match=message):
        predictive_check(post, None)
