"""The Tweedie family where its series are long or sparse, and at the ends of its power's range."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th
from thetahat.selection.suitable import Variable


@pytest.mark.parametrize(
    ("mean", "dispersion", "power"),
    [
        (3, 1e-4, 1.5),
        (3, 0.02, 1.2),
        (3, 0.5, 1.999),
        (3, 0.5, 1.99995),
        (3, 0.4, 1.01),
        (1e-6, 50, 1.3),
        (1e4, 20, 1.9),
        (5, 0.1, 1.97),
    ],
)
def test_the_series_agree_with_the_sum_of_every_term(kit, mean, dispersion, power):
    ours = kit.call("tweedie", mean, dispersion, power)
    j = np.arange(1, 45_000)[:, None]
    count = stats.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
    sums = stats.gamma(j * (2 - power) / (power - 1), scale=dispersion * (power - 1) * mean ** (power - 1))
    shares = np.array([1 - 1e-6, 0.7, 0.2, 1e-12])
    y = kit.values([ours.quantile(kit.Y)], 1 - count.sf(0) * shares.clip(1e-14 / count.sf(0)))[0]
    logpdf, logsf, logcdf = kit.values([ours.logpdf(kit.Y), ours.logsf(kit.Y), ours.logcdf(kit.Y)], y)
    tolerance = 1e-9 if power < 1.9999 else 1e-6  # nearer to 2, the series are interpolated
    assert_allclose(logpdf, special.logsumexp(count.logpmf(j) + sums.logpdf(y), axis=0), atol=tolerance)
    assert_allclose(np.exp(logsf), (count.pmf(j) * sums.sf(y)).sum(axis=0), rtol=tolerance)
    assert_allclose(np.exp(logcdf), count.pmf(0) + (count.pmf(j) * sums.cdf(y)).sum(axis=0), rtol=tolerance)
    assert_allclose(np.exp(logsf[1:3]), count.sf(0) * shares[1:3], rtol=1e-8)


def test_the_information_about_the_mean_counts_the_zeros():
    y = np.repeat([0, 0.3, 1.1, 2.5, 6], 8)
    fit = th.fit("y ~ tweedie(m, 2, 1.4)", {"y": y})
    assert fit.estimate["m"] == pytest.approx(y.mean())
    assert fit.standard_errors("expected")["m"] == pytest.approx(math.sqrt(2 * y.mean() ** 1.4 / len(y)))


def test_without_zeros_the_fit_may_end_at_the_gamma():
    y = np.random.default_rng(0).gamma(2, size=150)
    fit, (shape, _, scale) = th.fit("y ~ tweedie(m, d, p)", {"y": y}), stats.gamma.fit(y, floc=0)
    assert (fit.estimate["p"], fit.findings[0].kind) == (2, "boundary")
    assert fit.loglik == pytest.approx(stats.gamma.logpdf(y, shape, scale=scale).sum(), abs=1e-8)
    assert stats.kstest(np.asarray(fit.simulate(seed=0)["y"]), stats.gamma(shape, scale=scale).cdf).pvalue > 0.01


def test_it_is_ranked_only_on_request():
    variable = Variable(th.read({"y": [0, 0.5, 2.2]}), "y", None, None, None, None)
    assert "tweedie" not in variable.models(None, shifted=True, mixtures=True)
    assert list(variable.models(["tweedie"], shifted=False, mixtures=False)) == ["tweedie"]


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("tweedie(m, d, 2)", "power must be above 1 and below 2"),
        ("tweedie(m, d, p)", "tweedie needs y >= 0"),
        ("truncated(tweedie(m, d, p), 0, 9)", "cannot take tweedie"),
    ],
)
def test_what_is_wrong_is_named(family, message):
    with pytest.raises(th.Error, match=message):
        th.fit(f"y ~ {family}", {"y": [-1, 0, 2]})
