"""The rules that count starts, buy more search and report a likely miss."""

import numpy as np

from thetahat.estimate.tally import best_maxima, best_of_each, gathered, is_likely_miss, needs_another_round
from thetahat.optimize.result import OptimizeResult


def test_counts_go_to_the_chosen_run_that_ended_with_them():
    values = np.array([-1.0, -5.0, -1.001, -9.0, -np.inf])
    assert gathered(np.array([1.0, 2, 3, 4, 5]), values, np.array([0, 1])).tolist() == [4, 2]


def test_the_best_of_each_label():
    assert best_of_each(np.array([1, 3, 2, -np.inf]), np.array([0, 0, 1, 2])).tolist() == [1, 2]


def test_disagreement_and_structure_buy_rounds_but_not_without_end():
    assert not needs_another_round(1, 20, 128, structured=False, thorough=False)
    assert needs_another_round(1, 1, 128, structured=False, thorough=False)
    assert needs_another_round(1, 20, 128, structured=True, thorough=False)
    assert needs_another_round(1, 128, 128, structured=False, thorough=True)
    assert not needs_another_round(1, 100, 128, structured=True, thorough=False)
    assert not needs_another_round(100, 1, 9999, structured=True, thorough=True)


def test_a_miss_is_likely_only_with_structure_and_few_agreeing_starts():
    assert is_likely_miss(8, 1024, structured=True)
    assert not is_likely_miss(1, 1024, structured=False)
    assert not is_likely_miss(50, 384, structured=True)


def test_twins_are_kept_but_not_repeats_or_changes_of_sign():
    theta = np.array([[1.0, 2], [1, 2], [-1, 2], [2, 1], [5, 5]])
    information = np.tile(np.eye(2), (5, 1, 1))
    runs = OptimizeResult(theta, np.array([0.0, 0, 0, 0, -3]), 0 * theta, information, np.zeros(5), np.ones(5, bool))
    assert best_maxima(runs, 1e-3, twins=True).tolist() == [0, 3, 4]
    assert best_maxima(runs, 1e-3, twins=False).tolist() == [0, 4]
