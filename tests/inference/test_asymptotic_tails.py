"""Significance in σ, and p-values beyond the reach of a simulation."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.inference.asymptotic_tails import TailLaw

X = np.linspace(0, 10, 101)
NOISE = np.random.default_rng(1).normal(size=101)
SHAPES = stats.norm.pdf(X, np.linspace(1, 9, 161)[:, None], 0.3)
SHAPES /= np.linalg.norm(SHAPES, axis=1, keepdims=True)
#: Hotelling's tube formula for these shapes, which is exact in the limit of a high level.
LENGTH = np.linalg.norm(np.diff(SHAPES, axis=0), axis=1).sum()


def tube(statistic):
    return stats.norm.sf(np.sqrt(statistic)) + LENGTH / (2 * np.pi) * np.exp(-statistic / 2)


@pytest.mark.parametrize("mean", [0.3, 10])
def test_a_regular_test_is_two_sided_even_if_its_p_value_underflows(mean):
    found = th.fit("y ~ normal(m, 1)", {"y": NOISE + mean}).test("m = 0")
    assert not found.one_sided
    assert found.sigma == pytest.approx((NOISE.mean() + mean) * np.sqrt(101))
    assert f"{found.sigma:.2f} σ, two-sided" in str(found)


def test_a_bound_gets_chernoff_s_law_beyond_the_simulation():
    fit = th.fit("y ~ normal(m, 1); m > 0", {"y": NOISE - NOISE.mean() + 6 / np.sqrt(101)})
    for method in ("auto", "asymptotic"):
        found = fit.test("m = 0", method=method)
        assert (found.method, found.one_sided) == ("chernoff", True)
        assert (found.pvalue, found.sigma) == pytest.approx((stats.norm.sf(6), 6), rel=1e-5)
    assert "significance >= 3.09 σ, one-sided" in str(fit.test("m = 0", method="simulation"))


def test_a_yield_at_zero_follows_chernoff_s_law_in_simulation():
    rng = np.random.default_rng(0)
    y = np.append(rng.uniform(0, 10, 150), rng.normal(5, 0.5, 10))
    fit = th.fit("y ~ extended(s, normal(5, 0.5), b, uniform(0, 10))", {"y": y})
    law, simulated = (fit.test("s = 0", method=method, reps=2000).pvalue for method in ("asymptotic", "simulation"))
    assert 0.003 < law < 0.3
    assert simulated == pytest.approx(law, abs=3 * np.sqrt(law / 2000))


def test_a_peak_of_unknown_place_pays_for_the_search():
    y = NOISE + 6 * SHAPES[50]
    fit = th.fit("y ~ normal(a*pdf(normal(m, 0.3), x), 1); a > 0; 1 < m < 9", {"x": X, "y": y})
    found = fit.test("a = 0", reps=400)
    assert (found.method, found.one_sided) == ("look_elsewhere", True)
    assert found.local_sigma == pytest.approx(np.sqrt(found.statistic))
    assert found.pvalue == pytest.approx(tube(found.statistic), rel=0.5)


def test_the_law_from_few_replicates_matches_the_far_tail_of_many():
    drawn = np.maximum(np.random.default_rng(0).normal(size=(100_000, 101)) @ SHAPES[::2].T, 0).max(axis=1) ** 2
    law = TailLaw(1, True, 1).calibrated(drawn[:1000])
    assert law.agrees_with(drawn[:1000])
    assert np.exp(law.log_tail(np.quantile(drawn, [0.99, 0.999]))) == pytest.approx([0.01, 0.001], rel=0.3)


def test_a_law_that_the_simulation_contradicts_is_not_used():
    drawn = np.random.default_rng(0).chisquare(1, 999)
    assert TailLaw(1, False).agrees_with(drawn)
    assert not TailLaw(1, True).agrees_with(drawn)
    assert TailLaw(1, True, 1).calibrated(drawn[:30]) is None


def test_asymptotic_is_refused_where_no_law_is_known():
    with pytest.raises(th.FitError, match="No asymptotic law"):
        th.fit("y ~ uniform(0, t)", {"y": X}).test("t = 11", method="asymptotic")
