"""The small rules behind the verdicts on a posterior, and the weights that they judge."""

import math

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.bayes.diagnostics import Mixing
from thetahat.bayes.funnels import has_interior_maximum
from thetahat.bayes.importance import moments_differ
from thetahat.bayes.nuts import TransitionCounts
from thetahat.bayes.propriety import has_infinite_mass
from thetahat.bayes.sampling import MixingThresholds, diverges_often
from thetahat.bayes.weighting import ImportanceWeights, StandardT
from thetahat.likelihood.rows import RowSum


def test_the_proposal_is_a_multivariate_t():
    x = np.random.default_rng(0).normal(size=(5, 3))
    found = StandardT(4.0, 1.5).log_density(np.vecdot(x, x), 3) - 3 * math.log(math.tau) / 2
    assert found == pytest.approx(stats.multivariate_t(np.zeros(3), 1.5**2 * np.eye(3), df=4).logpdf(x))


def test_each_row_of_weights_is_judged_alone():
    levels = (np.arange(4000) + 0.5) / 4000
    found = ImportanceWeights.of(np.outer([0, 0.2, 1], -np.log(levels)))  # Pareto weights of these shapes
    assert found.pareto_k == pytest.approx([-np.inf, 0.2, 1], abs=0.05)
    assert found.log_evidence[:2] == pytest.approx([0, -math.log(0.8)], abs=0.01)
    assert found.are_reliable(10).tolist() == [True, True, False]
    assert not found.are_reliable(4001).any()


def test_level_mass_is_infinite_only_under_an_improper_prior():
    growth = np.array([-1.0, 0.0, 1.0])
    assert has_infinite_mass(growth, np.full(3, True)).tolist() == [False, True, True]
    assert has_infinite_mass(growth, np.full(3, False)).tolist() == [False, False, True]


def test_mass_must_fall_on_both_sides_of_a_funnel():
    assert has_interior_maximum(np.array([-9.0, 0, -5]))
    assert not has_interior_maximum(np.array([-9.0, 0, -1]))


def test_moments_differ_by_a_shift_or_a_stretch():
    reference = np.tile([[-1.0], [1.0]], 3)
    draws = reference * [1.1, 1, 1.5] + [0.1, 0.5, 0]
    assert moments_differ(draws, reference, np.full(2, 0.5)).tolist() == [False, True, True]


def test_chains_must_mix_and_rarely_diverge():
    found = Mixing(np.array([1.005, 1.02, 1.0, np.nan]), np.full(4, 900), np.array([900, 900, 300, 900]))
    assert MixingThresholds.of(4000, 4).missed(found).tolist() == [False, True, True, True]
    assert not diverges_often(TransitionCounts(transitions=4000, divergences=1))
    assert diverges_often(TransitionCounts(transitions=4000, divergences=5))


@pytest.mark.parametrize("method", ["importance", "nuts"])
def test_a_likelihood_that_does_not_factorise_is_sampled_through_its_values(method, monkeypatch):
    monkeypatch.setattr(RowSum, "factorises", False)
    post = th.posterior("y ~ poisson(m); m ~ gamma(2, 1)", [3, 1, 4], method=method, draws=1000)
    assert post.mean["m"] == pytest.approx(10 / 4, rel=0.07)
    assert post.sd["m"] == pytest.approx(10**0.5 / 4, rel=0.15)
