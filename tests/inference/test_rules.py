"""The thresholds behind intervals and tests, each through the rule that uses it."""

import numpy as np
import pytest
from scipy import stats

from thetahat.inference.nonsmooth import may_turn, stays_inside
from thetahat.inference.null_shape import has_no_effect, is_noticed
from thetahat.inference.rstar import is_usable, secant_step
from thetahat.inference.significance import independent_constraints, stopped_short
from thetahat.inference.simulated_root import is_rare, simulated_cutoff
from thetahat.optimize.profile import has_levelled

Z = stats.norm.ppf(0.975)
NORMAL = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)


def test_r_star_is_not_used_near_the_estimate_nor_with_a_vast_correction():
    shifts, roots = np.array([0.5, 0.5, 2.0, np.nan]), np.array([2, 0.01, 2, 2])
    assert is_usable(shifts, roots, 1).tolist() == [True, False, False, False]
    assert is_usable(shifts, roots, 4).tolist() == [True, False, True, False]


def test_a_secant_step_is_kept_near_the_gap():
    assert secant_step(np.ones(4), np.array([np.nan, 2, -1, 100])) == pytest.approx([1, 0.5, 2.5, 0.4])


def test_outcomes_are_rare_against_the_tail():
    assert is_rare(np.arange(1000) < 5, 0.025)
    assert not is_rare(np.arange(1000) < 10, 0.025)


def test_a_tail_that_cannot_be_missed_goes_to_the_other_end():
    def cutoff(roots):
        return simulated_cutoff(roots, Z, paired=True, here=None, turn=0, one_sided=False)

    assert cutoff(NORMAL) == pytest.approx(Z, abs=0.01)
    assert cutoff(np.abs(NORMAL)) == pytest.approx(Z, abs=0.01)
    assert cutoff(-np.abs(NORMAL)) == 0


@pytest.mark.parametrize(("one_sided", "tied"), [(False, 50), (True, 25)])
def test_ties_count_whole_for_a_one_sided_limit_and_otherwise_half(one_sided, tied):
    roots = np.where(np.arange(1000) < tied, 1.5, 0.0)
    assert simulated_cutoff(roots, Z, paired=False, here=1.5, turn=0, one_sided=one_sided) == pytest.approx(1.5)


def test_a_logarithm_s_effect_is_absolute_and_another_coordinate_s_is_relative():
    at_null, at_fit = np.array([1e-6, 1e-6, 1e-6]), np.array([1e-6, 1e-6, 1e3])
    assert has_no_effect(at_null, at_fit, np.array([True, False, False])).tolist() == [True, False, True]


def test_only_a_clear_and_finite_change_is_noticed():
    assert is_noticed(np.array([0.01, 1, np.inf, np.nan])).tolist() == [False, True, False, False]


def test_a_repeated_constraint_counts_once_and_a_tiny_one_counts():
    assert independent_constraints(np.array([[1.0, 1], [3, 3 + 1e-12], [0, 0]])) == 1
    assert independent_constraints(np.array([[1.0, 0], [0, 1e-20]])) == 2


def test_a_null_fit_that_is_all_but_finished_is_accepted():
    assert stopped_short(False, 0.1)
    assert not stopped_short(False, 1e-3)
    assert not stopped_short(True, 0.1)


def test_a_far_switch_does_not_turn():
    assert may_turn(np.array([3, -30, 30, np.inf]), np.array([1, 1, np.nan, 1])).tolist() == [True, False, True, False]


def test_a_move_onto_a_kink_may_lose_nothing_unless_it_stays_near_the_maximum():
    assert stays_inside(-2.0, -2.0005, 0.0)
    assert not stays_inside(-2.0, -2.05, 0.0)
    assert stays_inside(0.0, -0.05, 0.0)


def test_a_profile_has_levelled_only_if_its_root_tends_to_less_than_the_cut_off():
    distances = np.linspace(0, 5, 11)
    assert has_levelled(distances, 1.5 * (1 - np.exp(-distances)), Z)
    assert not has_levelled(distances, 3 * (1 - np.exp(-distances)), Z)
    assert not has_levelled(distances, np.sqrt(distances) / 2, Z)
    assert not has_levelled(np.zeros(3), np.full(3, 0.1), Z)
    assert not has_levelled(np.ones(3), np.ones(3), Z)
