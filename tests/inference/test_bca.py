"""The BCa interval on plain arrays."""

import numpy as np
import pytest
from scipy import special, stats

from thetahat.inference.bca import acceleration, bca_limits, bias_correction

Z = special.ndtri([0.025, 0.975])


def test_agrees_with_scipy_on_the_same_replicates():
    rng = np.random.default_rng(0)
    y = rng.exponential(size=25)
    theirs = stats.bootstrap((y,), np.mean, method="BCa", rng=rng)
    ours = bca_limits(theirs.bootstrap_distribution, y.mean(), acceleration(y), Z)
    assert ours == pytest.approx(tuple(theirs.confidence_interval), rel=2e-3)


def test_counts_stand_for_repeated_units():
    repeated = np.array([1.0, 1, 1, 5])
    assert acceleration(np.array([1.0, 5]), np.array([3.0, 1])) == pytest.approx(stats.skew(repeated) / 12)
    assert acceleration(np.ones(4)) == 0


def test_a_tie_up_to_rounding_counts_half():
    replicates = np.array([0, 1 - 1e-12, 1 - 1e-12, 2])
    assert bias_correction(replicates, 1.0) == 0
    assert bias_correction(replicates, -1.0) == pytest.approx(special.ndtri(1 / 8))


def test_limits_follow_a_change_of_scale_and_may_be_open():
    x = np.random.default_rng(1).normal(size=500)
    assert bca_limits(np.exp(x), 1.0, 0.05, Z) == pytest.approx(np.exp(bca_limits(x, 0.0, 0.05, Z)))
    assert bca_limits(x, 0.0, 0.05, np.array([-np.inf, Z[1]]))[0] == -np.inf
