"""Exact methods follow from what a family is, and not from what it is called."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import thetahat as th
from thetahat.families import FAMILIES
from thetahat.families.real.normal import Normal

X = np.linspace(0, 5, 6)
Y = np.random.default_rng(0).normal(1 + 2 * X)


class Mine(Normal):
    name = "mine"


@pytest.fixture(params=["normal", "mine"])
def family(request, monkeypatch):
    monkeypatch.setitem(FAMILIES, "mine", Mine())
    return request.param


@pytest.fixture
def least_squares():
    return sm.OLS(Y, sm.add_constant(X)).fit()


@pytest.fixture
def line(family):
    return th.fit(f"y ~ {family}(a + b*x, s)", {"x": X, "y": Y})


def test_t_intervals(line, least_squares):
    interval = line.interval("b")
    assert interval.detail == "t"
    assert list(interval) == pytest.approx(least_squares.conf_int()[1])


def test_t_bands(line, least_squares):
    bands = line.predict({"x": [7.0]})
    expected = least_squares.get_prediction([1, 7.0]).conf_int(obs=True)[0]
    assert [bands["low"][0], bands["high"][0]] == pytest.approx(expected)


def test_the_f_test(line, least_squares):
    result = line.test("a = 0")
    assert result.method == "f"
    assert result.pvalue == pytest.approx(least_squares.pvalues[0])


def test_least_squares_errors(line, least_squares):
    errors = line.standard_errors("least_squares")
    assert [errors["a"], errors["b"]] == pytest.approx(least_squares.bse)


def test_the_exact_posterior(family):
    posterior = th.posterior(f"y ~ {family}(m, 2); m ~ {family}(1, 3)", {"y": Y}, draws=200)
    precision = len(Y) / 4 + 1 / 9
    assert posterior.method == "exact"
    assert posterior.mean["m"] == pytest.approx((Y.sum() / 4 + 1 / 9) / precision)
    assert posterior.sd["m"] == pytest.approx(precision**-0.5)


def test_exact_latents(family):
    g = np.arange(32) % 8
    y = np.random.default_rng(0).normal(np.linspace(-2, 2, 8)[g])
    fit = th.fit(f"y ~ {family}(m + u[g], s); u[g] ~ {family}(0, tau)", {"g": g, "y": y})
    m, s, tau = (fit.estimate[name] for name in ("m", "s", "tau"))
    covariance = s**2 * np.eye(32) + tau**2 * (g[:, None] == g)
    assert fit.method == "ml (exact)"
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(y, np.full(32, m), covariance))
