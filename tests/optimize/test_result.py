"""The rules that screen runs."""

import numpy as np

from thetahat.optimize.result import ROUGHLY_LINEAR, OptimizeResult, distinct, is_dominated


def test_only_an_unconverged_linear_rise_in_a_logarithm_counts_as_unbounded():
    slope, curvature = np.array([[-1, -1, -1, -1e-3, -1], [1e-9, 0.5, 4, 0, 0]])
    converged, zeros = np.arange(5) == 4, np.zeros(5)
    ends = OptimizeResult(zeros[:, None], zeros, slope[:, None], curvature[:, None, None], zeros, converged)
    logged = np.array([True])
    assert np.flatnonzero(ends.rising_logarithms(logged)).tolist() == [0]
    assert np.flatnonzero(ends.rising_logarithms(logged, ROUGHLY_LINEAR)).tolist() == [0, 1]
    assert not ends.rising_logarithms(~logged).any()


def test_a_run_is_dominated_only_if_it_is_far_behind_and_gaining_little():
    value, decrement = np.array([[-100, -100, -5], [1e-3, 50, 0]])
    assert is_dominated(value, decrement, best_value=0.0).tolist() == [True, False, False]


def test_distinct_skips_repeats_and_impossible_values():
    assert distinct(np.array([1, 3, np.nan, 3 - 1e-9, -np.inf, 2]), 10).tolist() == [1, 5, 0]
