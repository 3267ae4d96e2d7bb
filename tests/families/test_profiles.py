"""The maxima that families find for themselves, against closed forms, scipy and the general search."""

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th
from thetahat.estimate import multistart
from thetahat.families import FAMILIES
from thetahat.families.profiles import SortedSample, peaks

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
SAMPLES = {
    "skewed": RNG.gamma(4, 1, 300),
    "heavy": 2 * RNG.pareto(2, 200),
    "tied": RNG.gamma(6, 2, 200).round() + 0.5,
}


def test_a_condensed_sample_keeps_its_ends_and_three_moments():
    y, weights = RNG.lognormal(size=5000), RNG.integers(1, 4, 5000)
    small = SortedSample.of(y, weights).condensed()
    assert len(small.y) < 120
    assert (small.y[0], small.y[-1], small.n) == (y.min(), y.max(), weights.sum())
    for power in range(4):
        assert small.average(small.y**power) == pytest.approx(np.average(y**power, weights=weights), rel=1e-12)
    assert small.average(np.log(small.y)) == pytest.approx(np.average(np.log(y), weights=weights), abs=1e-5)


def test_a_pole_counts_only_above_every_true_maximum():
    assert peaks(np.array([4.0, 1, 5, 2, 3, 0]), 1).tolist() == [2, 0, 4]
    assert peaks(np.array([4.0, 1, 5, 2, 3, 0]), 1, ends_are_poles=True).tolist() == [2, 4]
    assert peaks(np.array([99.0, 1, 5, 2]), 1, ends_are_poles=True).tolist() == [0, 2]
    assert peaks(np.array([4.0, 1, 5, 2, 3, 0]), 20).tolist() == [2, 0]


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.finds_maxima])
def test_a_familys_maximum_is_no_lower_than_the_searchs(name, sample, monkeypatch):
    own = th.fit(name, SAMPLES[sample])
    monkeypatch.setattr(multistart, "family_maxima", lambda _: None)
    assert own.loglik >= th.fit(name, SAMPLES[sample]).loglik - 1e-5


def test_maxima_on_values_are_exact():
    y, weights = SAMPLES["skewed"], np.arange(300) % 3 + 2
    data, repeated = {"y": y, "w": weights}, y.repeat(weights)
    assert th.fit("y ~ uniform(a, b)", data).estimate == {"a": y.min(), "b": y.max()}
    assert th.fit("y ~ laplace(m, s)", data, weights="w").estimate["m"] == np.median(repeated)
    pareto = th.fit("y ~ pareto(a, exp(u))", data, weights="w").estimate
    assert pareto == pytest.approx({"a": 1 / np.log(repeated / y.min()).mean(), "u": np.log(y.min())}, rel=1e-12)


def test_a_bound_that_rules_out_the_familys_maximum_leaves_it_to_the_search():
    y = SAMPLES["skewed"]
    assert th.fit("y ~ uniform(a, b); b > 50", {"y": y}).estimate == pytest.approx({"a": y.min(), "b": 50})


def test_the_triangular_mode_is_the_best_of_all_the_values():
    y = np.sort(np.random.default_rng(3).uniform(size=60))

    def cost(log_margins, mode):
        low, high = y[0] - np.exp(log_margins[0]), y[-1] + np.exp(log_margins[1])
        return -np.log(2 * np.minimum((y - low) / (mode - low), (high - y) / (high - mode)) / (high - low)).sum()

    best = -min(optimize.minimize(cost, [-3.0, -3.0], (mode,)).fun for mode in y)
    assert th.fit("triangular", y).loglik == pytest.approx(best, abs=1e-4)


def test_a_skew_normal_of_flat_data_is_nearly_half_normal():
    """Most starts reach a lesser maximum, near the normal."""
    y = np.random.default_rng(3).uniform(size=2000)
    half_normal = max(stats.halfnorm.logpdf(x, 0, np.sqrt(np.mean(x**2))).sum() for x in (y - y.min(), y.max() - y))
    assert half_normal > stats.norm.logpdf(y, y.mean(), y.std()).sum() + 10
    assert th.fit("skew_normal", y).loglik >= half_normal - 1e-4


def test_the_stationary_point_of_a_skew_normal_at_the_normal_is_no_second_maximum():
    assert not th.fit("skew_normal", np.random.default_rng(2).normal(size=2000)).optimum.findings


def test_a_triangle_whose_mode_is_its_lower_end_can_be_profiled():
    y = np.random.default_rng(2).exponential(size=70)
    assert th.fit("triangular", y).interval("low", method="profile").high == pytest.approx(y.min(), abs=1e-5)
