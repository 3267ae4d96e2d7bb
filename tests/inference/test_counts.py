"""One-sided limits on counts, against Garwood's, Clopper and Pearson's, and sums over all outcomes."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.inference.counts import whole_steps

BACKGROUND = "n ~ poisson(s + 3); s > 0"


def garwood(n, side="upper"):
    return stats.gamma.ppf(0.9, n + 1) if side == "upper" else stats.gamma.ppf(0.1, n)


def limit(fit, target, side="upper"):
    return fit.interval(target, 0.9, side=side)[side == "upper"]


@pytest.mark.parametrize("n", [1, 2, 3, 8, 10_000])
def test_a_signal_over_a_known_background_gets_neyman_s_limit(n):
    found = th.fit(BACKGROUND, {"n": [n]}).interval("s", 0.9, side="upper")
    assert (found.high, found.detail) == (pytest.approx(garwood(n) - 3, rel=1e-5), "exact")
    assert not any("outside its range" in finding.message for finding in found.findings)


@pytest.mark.parametrize(("n", "background"), [(0, 3), (5, 100)])
def test_a_limit_outside_the_range_is_put_on_the_bound_and_says_so(n, background):
    found = th.fit(f"{n} ~ poisson(s + {background}); s > 0", None).interval("s", 0.9, side="upper")
    assert found.high == 0
    assert "outside its range" in found.findings[-1].message


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_weights_exposures_and_literals_add_up(side):
    table = {"n": [1, 0, 3], "e": [1, 2.5, 3], "w": [1, 2, 1]}
    fit = th.fit("n ~ poisson(exp(a)*e); 2 ~ poisson(2*exp(a))", table, weights="w")
    assert limit(fit, "exp(a)", side) == pytest.approx(garwood(6, side) / 11, rel=1e-5)
    other = "upper" if side == "lower" else "lower"
    assert limit(fit, "exp(-a)", other) == pytest.approx(11 / garwood(6, side), rel=1e-5)


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("k ~ binomial(n, p)", {"k": [1, 2], "n": [5, 15]}),
        ("k ~ bernoulli(p); p = expit(a)", {"k": np.arange(20) < 3}),
        ("17 ~ binomial(20, 1 - p)", None),
    ],
)
def test_successes_get_the_clopper_pearson_limits(text, table):
    fit = th.fit(text, table)
    exact = stats.binomtest(3, 20).proportion_ci(0.8)
    assert (limit(fit, "p", "lower"), limit(fit, "p")) == pytest.approx(tuple(exact), rel=1e-5)


def test_a_negative_binomial_of_known_size_sums_to_another():
    mean = limit(th.fit("k ~ negative_binomial(m, 2)", [3, 5, 1]), "m")
    assert stats.nbinom.cdf(9, 6, 2 / (2 + mean)) == pytest.approx(0.1, rel=1e-4)


def test_a_weighted_sum_may_be_the_sufficient_statistic():
    slope = limit(th.fit("k ~ poisson(exp(b*x))", {"k": [3, 1], "x": [2, -3]}), "b")
    first, second = np.indices((60, 60))
    masses = stats.poisson.pmf(first, np.exp(2 * slope)) * stats.poisson.pmf(second, np.exp(-3 * slope))
    assert masses[2 * first - 3 * second <= 3].sum() == pytest.approx(0.1, rel=1e-4)


def test_without_a_sufficient_statistic_the_limit_does_not_claim_to_be_exact():
    fit = th.fit("k ~ poisson(s*x + 1); s > 0", {"k": [3, 5, 1], "x": [1, 2, 0.7]})
    assert fit.interval("s", side="upper").detail == "r*"


def test_steps_are_the_least_whole_numbers_in_proportion():
    assert whole_steps(np.array([[0.4, -0.6], [0.8, -1.2]])).tolist() == [2, -3]
    assert whole_steps(np.array([[0.4, -0.6], [0.8, -1.3]])) is None


@pytest.mark.parametrize("n", [0, 1, 2, 8])
@pytest.mark.parametrize("measured", ["1000 ~ poisson(1000*b)", "1 ~ normal(b, 0.01)"])
def test_a_well_measured_background_gives_nearly_neyman_s_limit(n, measured):
    fit = th.fit(f"{n} ~ poisson(s + b); {measured}; s > 0; b > 0", None)
    assert limit(fit, "s") == pytest.approx(garwood(n) - 1, rel=0.03, abs=0.15)


def test_the_limit_for_a_ratio_of_two_rates_lies_between_the_conditional_mid_p_and_exact_ones():
    ratio = limit(th.fit("6 ~ poisson(ratio*m); 4 ~ poisson(m); ratio > 0; m > 0", None), "ratio")
    given_total = stats.binom(10, ratio / (1 + ratio))
    assert given_total.cdf(6) - given_total.pmf(6) / 3 < 0.1 < given_total.cdf(6)


@pytest.mark.parametrize("level", [0.2, 0.5, 1 - 1e-9])
def test_the_limit_is_exact_at_any_level(level):
    found = th.fit("4 ~ poisson(m)", None).interval("m", level, side="upper")
    assert found.high == pytest.approx(stats.gamma.ppf(level, 5), rel=1e-4)


def test_a_count_s_quantile_takes_its_value_at_the_exact_limit():
    assert limit(th.fit("n ~ poisson(m)", [4]), "quantile(n, 0.5)") == stats.poisson.median(garwood(4))
