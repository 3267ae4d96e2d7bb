import numpy as np
import pytest
from scipy import signal, special

import thetahat as th
from thetahat.estimate.adequacy.serial import is_sorted

YEARS = np.arange(1900.0, 2000)


def ar1(rng, phi, size=100):
    return signal.lfilter([1], [1, -phi], rng.normal(size=size + 50))[50:]


def dependent(fit):
    return next((finding for finding in fit.findings if finding.kind == "dependent"), None)


def test_a_trend_with_autoregressive_errors_is_found_in_a_shuffled_table():
    rng = np.random.default_rng(0)
    level, shuffle = 0.02 * YEARS + ar1(rng, 0.7), rng.permutation(100)
    fit = th.fit("level ~ normal(a + b*year, s)", {"year": YEARS[shuffle], "level": level[shuffle]})
    assert fit.ok
    assert "along year" in dependent(fit).message
    assert dependent(fit).message.endswith("Try: order year; level ~ arma(a + b*year, s, ar = phi)")


@pytest.mark.parametrize("phi", [0.7, -0.7])
def test_the_order_of_the_table_is_tested(phi):
    fit = th.fit("y ~ normal(m, s)", ar1(np.random.default_rng(1), phi))
    assert "in the order of the table" in dependent(fit).message


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("normal(a + b*x, s)", lambda rng, x: x + rng.normal(size=x.shape)),
        ("normal(a + b*x, s)", lambda rng, x: x + np.exp(x) * rng.standard_t(3, size=x.shape)),
        ("poisson(exp(a + b*x))", lambda rng, x: rng.poisson(np.exp(x))),
        ("bernoulli(expit(a + b*x))", lambda rng, x: rng.random(x.shape) < special.expit(x)),
    ],
)
def test_independent_samples_seldom_get_the_finding(family, draw):
    rng = np.random.default_rng(2)
    x = rng.normal(size=150 * 60)
    fits = th.fit_each(f"y ~ {family}", {"x": x, "y": draw(rng, x), "g": np.arange(len(x)) // 60}, by="g")
    assert sum(dependent(fits[group]) is not None for group in fits) <= 2


def test_a_table_that_is_sorted_by_the_response_is_no_series():
    rng = np.random.default_rng(3)
    arms = {"t": np.sort(rng.exponential(size=(4, 40))).ravel(), "arm": np.repeat(np.arange(4), 40)}
    assert dependent(th.fit("t ~ exponential(exp(a + b*arm))", arms)) is None
    times = rng.exponential(size=100)
    failures_first = np.argsort(times > 1, kind="stable")
    table = {"t": np.minimum(times, 1)[failures_first], "failed": (times <= 1)[failures_first]}
    assert dependent(th.fit("censored(t, failed) ~ exponential(rate)", table)) is None


def test_sorted_values_step_one_way():
    assert is_sorted(np.tile(np.arange(20.0), 3))
    assert is_sorted(np.array([3, 3, 2, np.inf, 1]))
    assert not is_sorted(np.ones(5))
    assert not is_sorted(np.cumsum(np.random.default_rng(0).normal(size=50)))


@pytest.mark.parametrize("case", ["bare values", "counts", "scattered"])
def test_the_suggestion_fits_and_accounts_for_the_correlation(case):
    rng = np.random.default_rng(4)
    errors, x = ar1(rng, 0.8), np.sort(rng.uniform(0, 10, 100))
    model, data = {
        "bare values": ("y ~ normal(m, s)", errors),
        "counts": ("y ~ poisson(m)", {"y": rng.poisson(20 * np.exp(errors / 4))}),
        "scattered": ("y ~ normal(a + b*x, s)", {"x": x, "y": np.sin(2 * x) + rng.normal(0, 0.3, 100)}),
    }[case]
    plain = th.fit(model, data)
    better = th.fit(dependent(plain).message.partition("Try: ")[2], data)
    assert better.ok
    assert better.loglik > plain.loglik + 15
    assert abs(np.corrcoef(better.residuals()[1:], better.residuals()[:-1])[0, 1]) < 0.35
