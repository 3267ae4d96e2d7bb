"""Scans of profiles whose shapes are known. The first of each pair of scans moves x up, and the second down."""

import numpy as np
import pytest

from thetahat.engine import ops
from thetahat.engine.graph import parameter
from thetahat.optimize.scan import scan_profile

x, y = parameter("x"), parameter("y")
NONE_HELD = np.zeros(2, dtype=bool)


def scan_x(objective, held=NONE_HELD, start=0.0, logged=True):
    return scan_profile(objective, np.full(2, start), np.full(2, logged), np.array([0]), held, 1e-5)


def test_a_maximum_falls_both_ways(formula):
    scan = scan_x(formula(-(x**2) - (y - x) ** 2))
    assert scan.fell.all()
    assert scan.settled.all()
    assert scan.gain.tolist() == scan.distance.tolist() == [0, 0]


def test_a_ridge_is_level_only_if_the_other_coordinate_follows(formula):
    ridge = formula(-((x * y - 1) ** 2))
    scan = scan_x(ridge, start=1.0, logged=False)
    assert not scan.fell.any()
    assert (scan.distance > 5).all()
    assert scan.last[:, 0] == pytest.approx(np.exp([1, -1] * scan.distance))
    assert scan.last.prod(axis=1) == pytest.approx(1)
    assert scan_x(ridge, held=None, start=1.0, logged=False).fell.all()
    assert scan_x(ridge, held=np.array([False, True]), start=1.0, logged=False).fell.all()


def test_a_rise_to_a_finite_limit_is_not_endless(formula):
    scan = scan_x(formula(-ops.exp(-x) - (y - x) ** 2))
    assert scan.fell.tolist() == [False, True]
    assert scan.gain[0] == pytest.approx(1, abs=1e-4)
    assert not scan.endless.any()


def test_a_linear_rise_is_endless(formula):
    scan = scan_x(formula(-x / 2 - (y - x) ** 2))
    assert scan.fell.tolist() == [True, False]
    assert scan.endless.tolist() == [False, True]
    assert scan.gain[1] == pytest.approx(scan.distance[1] / 2)


def test_a_scan_ends_at_a_bound(formula):
    scan = scan_x(formula(x - (y - x) ** 2, high=[1, np.inf]))
    assert not scan.fell[0]
    assert not scan.endless[0]
    assert scan.theta[0] == pytest.approx([1, 1])


def test_the_best_point_before_a_fall_is_kept(formula):
    scan = scan_x(formula(-((x - 0.8) ** 2) - (y - x) ** 2))
    assert scan.fell.all()
    assert scan.gain[0] == pytest.approx(0.64, abs=0.05)
    assert scan.theta[0] == pytest.approx([0.8, 0.8], abs=0.2)
