"""Each way in which a profile can end, against closed forms. Every maximum is at the origin, and the cut-off is 2."""

import numpy as np
import pytest
from scipy import optimize

import thetahat as th
from thetahat.engine import ops
from thetahat.engine.graph import parameter
from thetahat.optimize.constrained import Targets
from thetahat.optimize.profile import ProfileOutcome, ProfileSolver, is_jump, profile_limits
from thetahat.optimize.trust_region import first_dataset

x, y = parameter("x"), parameter("y")
FOLLOWER = -((y - x) ** 2) / 2


def arguments(objective, target=x, root=2.0):
    targets = Targets([target], objective.layout, first_dataset(2))
    return objective, targets, np.zeros((2, len(objective.low))), first_dataset(2), np.array([-root, root]), np.ones(2)


def solve(objective, target=x):
    with np.errstate(all="ignore"):
        solver = ProfileSolver(*arguments(objective, target))
        return solver.run().target, solver.outcome.tolist()


def test_a_poisson_mean_reaches_both_cut_offs(formula):
    ends, outcomes = solve(formula(3 * (x - ops.expm1(x)) + FOLLOWER))
    exact = [optimize.brentq(lambda t: 3 * (t - np.expm1(t)) + 2, 0, far) for far in (-9, 9)]
    assert outcomes == [ProfileOutcome.REACHED] * 2
    assert ends == pytest.approx(exact, rel=1e-5)


def test_the_target_may_be_any_expression(formula):
    ends, _ = solve(formula(-(x**2) / 2 + FOLLOWER), ops.exp((x + y) / 5))  # x + y has the variance 5
    assert ends == pytest.approx(np.exp(np.array([-2, 2]) / np.sqrt(5)), rel=1e-5)


def test_a_profile_that_levels_out_above_the_cut_off_is_open(formula):
    ends, outcomes = solve(formula(-(ops.expm1(-x) ** 2) / 2, size=1))
    assert outcomes == [ProfileOutcome.REACHED, ProfileOutcome.OPEN]
    assert ends == pytest.approx([-np.log(3), np.inf], rel=1e-5)


def test_a_target_that_is_infinite_inside_the_interval_is_open(formula):
    ends, outcomes = solve(formula(-(x**2) / 2, size=1), ops.where(x < 1, x / (1 - x), np.inf))
    assert outcomes == [ProfileOutcome.REACHED, ProfileOutcome.OPEN]
    assert ends == pytest.approx([-2 / 3, np.inf], rel=1e-4)


@pytest.mark.parametrize("bound", [0.0, 0.5])
def test_an_interval_ends_at_a_bound(formula, bound):
    ends, outcomes = solve(formula(-(x**2) / 2 + FOLLOWER, high=[bound, np.inf]))
    assert outcomes == [ProfileOutcome.REACHED, ProfileOutcome.AT_BOUND]
    assert ends == pytest.approx([-2, bound])


@pytest.mark.parametrize("steepness", [1e8, 1e9, 1e10])
def test_an_interval_ends_at_a_drop_that_is_too_steep_to_resolve(formula, steepness):
    ends, _ = solve(formula(-(x**2) / 2 - ops.exp(steepness * (x - 1)), size=1))
    assert ends == pytest.approx([-2, 1], rel=1e-5)


def test_a_bracket_holds_a_jump_once_it_is_narrow_beside_the_distance_and_the_target():
    outer, target = np.array([[1 + 1e-8, 1 + 1e-3, np.inf, 1 + 1e-8], [5, 5, 5, 1e-4]])
    assert is_jump(np.ones(4), outer, target).tolist() == [True, False, False, False]


@pytest.mark.parametrize("root", [1.0, 3.0])
def test_the_ends_at_another_cut_off_lead_to_the_same_answer(formula, root):
    objective = formula(-(ops.expm1(x / 5) ** 2) * 25 / 2 + FOLLOWER)
    near = profile_limits(*arguments(objective, root=root))
    assert profile_limits(*arguments(objective), near=near).target == pytest.approx(5 * np.log([0.6, 1.4]), rel=1e-5)


def test_a_higher_point_on_the_way_is_reported(formula):
    limits = profile_limits(*arguments(formula(-(x**2) / 2 + 3 * ops.exp(-20 * (x - 2) ** 2), size=1)))
    assert limits.excess[0] == 0
    assert 0.5 < limits.excess[1] < 1.02


def test_newtons_steps_do_not_swing_across_a_shoulder():
    """With late entry and three failures, the profile of the scale falls steeply and then levels off at the cut-off."""
    entry = [69, 62, 67, 68, 29, 10, 8, 43, 46, 12, 66, 33, 76, 47, 15, 23, 70, 29, 34, 70, 46, 67, 7, 18, 27]
    t = [74, 68, 124, 78, 61, 48, 25, 76, 85, 28, 82, 43, 98, 68, 38, 62, 92, 76, 47, 115, 67, 70, 23, 65, 61]
    table = {"entry": entry, "t": t, "failed": np.isin(np.arange(25), [0, 4, 8])}
    text = "censored(t, failed) ~ truncated(weibull(k, s), entry, inf)"
    fit = th.fit(text, table)
    low, _ = fit.interval("s", method="profile")
    assert 2 * (fit.loglik - th.fit(text, table, fixed={"s": low}).loglik) == pytest.approx(3.8415, abs=0.01)
