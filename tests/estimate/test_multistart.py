"""The rules by which the search chooses its effort and its runs."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.estimate.multistart import finalists, first_runs_suffice, has_close_rival, leaders
from thetahat.estimate.search import family_start_count, is_unimodal

DATA = {"x": np.linspace(0, 1, 60), "y": np.arange(1, 61)}


@pytest.mark.parametrize(
    ("family", "unimodal", "has_own_starts"),
    [
        ("normal(m, s)", True, True),
        ("poisson(exp(a + b*x))", True, False),
        ("normal(a*exp(b*x), s)", False, False),
        ("skew_normal(m, s, k)", False, True),
        ("mixture(w, normal(a, s), normal(b, s))", False, False),
    ],
)
def test_which_models_need_few_starts(likelihood_of, family, unimodal, has_own_starts):
    likelihood = likelihood_of(f"y ~ {family}", DATA)
    assert is_unimodal(likelihood) == unimodal
    assert (family_start_count(likelihood) > 0) == has_own_starts
    assert family_start_count(likelihood.on(likelihood.rows.take(np.arange(59)))) == 0


def test_the_first_runs_suffice_only_if_they_agree(runs):
    assert first_runs_suffice(runs([5, 5 + 1e-5, 9], unfinished=[2]), trusted=False)
    assert not first_runs_suffice(runs([5, 5, 5, 6]), trusted=True)
    assert not first_runs_suffice(runs([5], decrement=1e-3), trusted=False)
    assert first_runs_suffice(runs([5], unfinished=[0]), trusted=True)
    assert not first_runs_suffice(runs([-np.inf], unfinished=[0]), trusted=True)


def test_a_close_rival_is_near_the_best_maximum_and_leads_elsewhere(runs):
    assert has_close_rival(runs([0, -5]), nonsmooth=False)
    assert not has_close_rival(runs([0, -1e-3, -11]), nonsmooth=False)
    assert not has_close_rival(runs([0, -5], unfinished=[1], decrement=2.0), nonsmooth=False)
    assert has_close_rival(runs([0, 3], unfinished=[1]), nonsmooth=False)
    assert not has_close_rival(runs([0, 3], unfinished=[1]), nonsmooth=True)


def test_finalists_are_distinct_and_the_first_run_stands_for_its_equals(runs):
    assert finalists(runs([0, 1e-6, -2, -50, -1, -1.1], unfinished=[4, 5])).tolist() == [0, 2, 4]
    assert finalists(runs([])).tolist() == []


def test_leaders_are_the_few_converged_runs_near_the_best(runs):
    assert leaders(runs([-3, 0, -0.05, -20, 4], unfinished=[4])).tolist() == [0, 1]
    assert leaders(runs([0, -20], unfinished=[0, 1])).tolist() == [0]


@pytest.mark.parametrize("statement", ["{} ~ normal({}, 2)", "{1} ~ normal({0}, 2)"], ids=["priors", "measurements"])
@pytest.mark.parametrize("places", [(8, 2, 5), (5, 8, 2), (2, 5, 8)])
def test_the_rest_of_a_model_says_which_peak_is_which(statement, places):
    x = np.linspace(0, 10, 100)
    y = sum(np.exp(-2 * (x - place) ** 2) for place in places) + np.random.default_rng(0).normal(0, 0.03, 100)
    curve = " + ".join(f"a{k}*exp(-2*(x - c{k})^2)" for k in range(3))
    rest = [statement.format(f"c{k}", place) for k, place in enumerate(places)]
    fit = th.fit("; ".join([f"y ~ normal({curve}, s)", *rest]), {"x": x, "y": y})
    assert [fit.estimate[f"c{k}"] for k in range(3)] == pytest.approx(places, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_censored_skew_normal_is_no_worse_than_its_half_normal_limit(seed):
    rng = np.random.default_rng(seed)
    life = rng.uniform(1, 3, 80)
    limit = rng.uniform(1, 3, 80) + rng.exponential(0.7, 80)
    t, failed = np.minimum(life, limit), life <= limit
    fit = th.fit("censored(t, failed) ~ skew_normal(m, s, shape)", {"t": t, "failed": failed})
    halves = stats.halfnorm(t[failed].min(), np.linspace(0.5, 3, 200)[:, None])
    assert fit.loglik > np.where(failed, halves.logpdf(t), halves.logsf(t)).sum(axis=1).max() - 0.01
