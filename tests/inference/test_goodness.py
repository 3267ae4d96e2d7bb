import numpy as np
import pytest
from scipy import stats

import thetahat as th

RNG = np.random.default_rng(0)
Y = RNG.gamma(8, size=60)


def test_statistic_and_p_value_agree_with_scipy():
    found = th.fit("exponential", Y - Y.min() + 0.1).goodness()
    assert found.pvalue == 1 / 1000
    y = RNG.exponential(size=40)
    found, other = (
        th.fit("exponential", y).goodness(),
        stats.goodness_of_fit(stats.expon, y, known_params={"loc": 0}, n_mc_samples=3000, random_state=0),
    )
    assert found.statistic == pytest.approx(other.statistic, rel=1e-6)
    assert found.pvalue == pytest.approx(other.pvalue, abs=0.05)


def test_finely_rounded_values_give_the_same_statistic():
    exact, rounded = (
        th.fit(f"{left} ~ normal(m, s)", {"y": Y}).goodness(reps=20) for left in ("y", "rounded(y, 0.01)")
    )
    assert rounded.statistic == pytest.approx(exact.statistic, rel=0.02)


def test_counts_are_tested():
    quantiles = (np.arange(100) + 0.5) / 100
    assert th.fit("poisson", stats.poisson.ppf(quantiles, 3)).goodness(reps=200).pvalue > 0.9
    values, counts = np.unique(stats.nbinom.ppf(quantiles, 3, 0.5), return_counts=True)
    assert th.fit("y ~ poisson(m)", {"y": values, "w": counts}, weights="w").goodness(reps=200).pvalue < 0.01


def test_censored_p_values_are_uniform_under_the_model_and_small_otherwise():
    def pvalue(lives):
        data = {"t": np.minimum(lives, 1.0), "seen": lives < 1}
        return th.fit("censored(t, seen) ~ exponential(r)", data).goodness(reps=99).pvalue

    assert stats.kstest([pvalue(RNG.exponential(size=30)) for _ in range(40)], "uniform").pvalue > 0.01
    assert pvalue(RNG.weibull(4, 60)) == 0.01


def test_latents_are_refused():
    fit = th.fit("y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", {"y": np.sort(Y), "g": np.arange(60) // 6})
    with pytest.raises(th.FitError, match="latent"):
        fit.goodness()


def test_a_hurdle_is_tested_on_its_positive_values_too():
    rng = np.random.default_rng(0)
    y = rng.gamma(3, size=300) * (rng.random(300) < 0.6)
    right, wrong = (th.fit(f"y ~ zero_inflated({family}, p)", y) for family in ("gamma(k, r)", "exponential(r)"))
    assert right.goodness(reps=199).pvalue > 0.05
    assert wrong.goodness(reps=199).pvalue < 0.01
