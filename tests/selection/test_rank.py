from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.selection.suitable import Variable, are_coarse, go_round, scatter_as_poisson
from thetahat.tables import read

FEW = ["normal", "exponential", "gamma", "lognormal", "weibull"]


def tried(values, **options):
    options = {"column": None, "weights": None, "truncated": None, "trials": None, "counts": None} | options
    return set(Variable(read(values), **options).models(None, False, False))


def test_a_ranking_finds_the_family_whatever_the_units():
    y = np.random.default_rng(0).lognormal(3, 0.7, 400)
    plain, scaled = th.rank(y), th.rank(y / 1000, workers=2)
    assert plain.best == "lognormal"
    assert plain.scores["lognormal"] == pytest.approx(
        2 * np.log(400) - 2 * stats.lognorm(*stats.lognorm.fit(y, floc=0)).logpdf(y).sum()
    )
    assert scaled.names == plain.names
    assert scaled.differences == pytest.approx(plain.differences, abs=1e-3, nan_ok=True)
    assert plain.goodness["lognormal"] > 0.05
    assert "misfit" not in [finding.kind for finding in plain.findings]


def test_the_values_decide_which_families_suit():
    rng = np.random.default_rng(0)
    assert tried(rng.poisson(20, 100)) == {"poisson", "negative_binomial", "geometric"}
    assert "poisson" in tried(rng.poisson(1e5, 100))
    assert "bernoulli" in tried([0, 1, 1, 0])
    assert "beta_binomial" in tried([3, 1, 2, 5], trials=6)
    assert "gamma" in tried(np.round(rng.normal(900, 150, 100))) & tried(1000 * rng.poisson(5, 100))
    assert "gamma" in tried(rng.poisson(20, 100), counts=False)
    assert not {"gamma", "beta", "von_mises"} & tried(rng.normal(size=50))
    assert "von_mises" in tried(rng.vonmises(3, 1, 300))
    assert "beta" in tried(rng.beta(2, 3, 50))


def test_other_processes_give_the_same_ranking():
    y = np.random.default_rng(0).gamma(3, 1, 60)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        shared = th.rank(y, families=FEW, workers=pool)
    assert shared.scores == th.rank(y, families=FEW).scores
    assert shared.fits["normal"].estimate["mean"] == pytest.approx(y.mean())


def test_counts_with_too_many_zeros():
    rng = np.random.default_rng(1)
    assert th.rank(rng.poisson(4, 300) * (rng.random(300) > 0.3)).best == "zero_inflated(poisson)"


def test_a_family_that_fails_keeps_its_place_and_its_reason():
    y = np.append(np.random.default_rng(2).exponential(size=80), 0)
    table = th.rank(y, families=FEW).table()
    assert table["name"].to_list() == ["exponential", "normal", "gamma", "lognormal", "weibull"]
    assert "gamma needs y > 0" in table["findings"][2]


def test_an_unbounded_likelihood_never_wins():
    choice = th.rank(5 + np.random.default_rng(3).gamma(0.4, 1, 60), families=["gamma"], shifted=True)
    assert choice.fits["shifted(gamma)"].loglik == np.inf
    assert choice.weights == {"gamma": 1, "shifted(gamma)": 0}


def test_a_shifted_form_and_a_mixture_win_where_they_are_true():
    rng = np.random.default_rng(4)
    assert th.rank(50 + rng.lognormal(0, 0.7, 200), families=["lognormal"], shifted=True).best == "shifted(lognormal)"
    two = np.concatenate([rng.normal(10, 1, 100), rng.normal(16, 1, 60)])
    choice = th.rank(two, families=["normal"], mixtures=True)
    assert choice.best == "mixture(normal, normal)"
    poor = th.rank(two, families=["normal", "gamma"])
    assert any(finding.kind == "misfit" and "Even the best" in finding.message for finding in poor.findings)


def test_a_mixture_does_not_win_by_a_chance_cluster():
    y = np.append(np.random.default_rng(5).normal(size=40), [3.5, 3.5001])
    assert th.rank(y, families=["normal"], mixtures=True).best == "normal"


def test_censored_values_agree_with_scipy():
    rng = np.random.default_rng(6)
    life, end = 10 * rng.weibull(2.5, 300), rng.uniform(0, 25, 300)
    t, seen = np.minimum(life, end), life < end
    choice = th.rank({"t": t, "shape": seen}, "censored(t, shape)", families=FEW)
    weibull = stats.weibull_min(*stats.weibull_min.fit(stats.CensoredData.right_censored(t, ~seen), floc=0))
    assert choice.best == "weibull"
    assert choice.fits["weibull"].loglik == pytest.approx(np.where(seen, weibull.logpdf(t), weibull.logsf(t)).sum())


def test_truncation_at_a_number_or_a_column():
    y = 5 + np.random.default_rng(7).exponential(2, 200)
    expected = stats.expon(5, y.mean() - 5).logpdf(y).sum()
    for data, low in ((y, 5), ({"Flow (m3/s)": y, "entry": np.full(200, 5)}, "entry")):
        choice = th.rank(data, truncated=(low, None), families=["exponential", "rayleigh"])
        assert choice.best == "exponential"
        assert choice.fits["exponential"].loglik == pytest.approx(expected)


def test_weights_count_as_repeated_values():
    values, counts = np.unique(np.random.default_rng(8).negative_binomial(3, 0.2, 300) + 1, return_counts=True)
    weighted = th.rank({"mean": values, "n": counts}, weights="n")
    assert weighted.scores == pytest.approx(th.rank(np.repeat(values, counts)).scores)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Say which column"),
        ({"column": "z"}, "no column z"),
        ({"column": "name"}, "must hold numbers"),
        ({"column": "f(y) ~ 1"}, "left side"),
        ({"column": "y", "families": ["gama"]}, "Did you mean gamma"),
        ({"column": "y", "families": "gamma"}, "list of names"),
        ({"column": "y", "families": ["binomial"]}, "trials"),
        ({"column": "y", "families": ["poisson", "normal"]}, "density"),
        ({"column": "y", "truncated": (3, 1)}, "low < high"),
        ({"column": "y", "truncated": (2, None)}, "y >= 2"),
        ({"column": "y", "criterion": "evidence"}, "one of aic"),
    ],
)
def test_bad_options_are_explained(options, words):
    with pytest.raises(th.Error, match=words):
        th.rank({"y": [1, 2, 4, 3, 7], "name": list("abcde")}, **options)


def test_a_common_divisor_needs_several_values():
    assert are_coarse(np.array([10.0, 30, 40, 70]))
    assert not are_coarse(np.array([10.0, 30, 40, 71]))
    assert not are_coarse(np.array([2.0, 4, 4, 6]))


def test_poisson_scatter_is_a_variance_near_the_mean():
    assert scatter_as_poisson(np.array([90.0, 110]), np.full(2, 500))
    assert not scatter_as_poisson(np.array([88.0, 112]), np.full(2, 500))
    assert scatter_as_poisson(np.array([88.0, 112]), np.full(2, 5))


@pytest.mark.parametrize(
    ("low", "high", "angles"), [(0.1, 6.2, 1), (-3.1, 3.1, 1), (0, 5, 0), (1, 7.1, 0), (-1, 5.1, 0)]
)
def test_angles_fill_a_usual_turn(low, high, angles):
    assert go_round(low, high, 2 * np.pi) == angles
