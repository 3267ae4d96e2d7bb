"""The rules that read a profile scan."""

from dataclasses import replace

import numpy as np
import pytest

from thetahat.estimate.diagnosis import divergence
from thetahat.optimize.maximise import maximise
from thetahat.optimize.scan import ProfileScan


def scan(**changes):
    """One scan that went far and stayed level, but for the changes."""
    zero, false = np.zeros(1), np.zeros(1, dtype=bool)
    level = ProfileScan(zero[None], zero, zero[None], zero[None], zero + 5, zero, false, ~false, false)
    return replace(level, **{name: np.array([value]) for name, value in changes.items()})


@pytest.mark.parametrize(
    ("changes", "reached_bound", "opened"),
    [
        ({}, False, True),
        ({"distance": 0.5}, False, False),
        ({"distance": 0.5}, True, True),
        ({"fell": True}, False, False),
        ({"fell": True, "settled": False}, False, True),
        ({"fell": True, "gain": 2.0, "last_gain": 1e-4}, False, True),
        ({"fell": True, "gain": 2.0, "last_gain": 5e-3}, False, False),
        ({"gain": 2.0, "last_gain": 0.5}, False, False),
        ({"gain": 2.0, "last_gain": 0.5, "endless": True}, False, True),
    ],
)
def test_a_scan_is_open_if_it_met_no_maximum(changes, reached_bound, opened):
    assert divergence.is_open(scan(**changes), np.array([reached_bound]), 1e-5)[0] == opened


def test_flatness_needs_some_distance_and_no_change():
    assert divergence.is_locally_flat(scan(distance=0.2, fell=True))[0]
    assert not divergence.is_locally_flat(scan(distance=0.05))[0]
    assert not divergence.is_locally_flat(scan(last_gain=-1e-7))[0]


@pytest.mark.parametrize(
    ("value", "logged", "limits"),
    [(-2, True, [np.inf, -np.inf]), (0, False, [np.inf, -np.inf]), (2, False, [np.inf, 0]), (-2, False, [-np.inf, 0])],
)
def test_the_limits_of_the_two_scans(value, logged, limits):
    assert [divergence.limit_of(value, logged, second) for second in (False, True)] == limits


def test_a_logarithm_runs_off_by_a_shift_and_any_other_coordinate_by_a_factor():
    assert divergence.has_run_off(10, 8, logged=True)
    assert not divergence.has_run_off(10, 25, logged=False)
    assert divergence.has_run_off(10, -40, logged=False)


@pytest.mark.parametrize(
    ("y", "diverging"), [([4, 5, 5, 6, 5, 4], {1: np.inf}), ([0, 1, 14, 2, 9, 30], {})], ids=["narrow", "wide"]
)
def test_a_negative_binomial_tends_to_a_poisson_unless_the_counts_are_overdispersed(likelihood_of, y, diverging):
    likelihood = likelihood_of("y ~ negative_binomial(m, k)", {"y": y})
    result = maximise(likelihood, np.ones((1, 2)))
    found = divergence.detect_divergence(likelihood, result, likelihood.transform.logged, np.zeros(2, dtype=bool))
    assert (found.diverging, found.flat, found.unbounded) == (diverging, [], [])
