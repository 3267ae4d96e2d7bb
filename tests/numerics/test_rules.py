"""The fixed quadrature rules against integrals that are known exactly."""

import math

import numpy as np
import pytest
from scipy import special

from thetahat.numerics.quadrature import rules


@pytest.mark.parametrize("rule", [rules.gauss_legendre(5), rules.clenshaw_curtis(10)])
def test_rules_on_the_unit_interval_integrate_powers(rule):
    powers = np.arange(10)
    assert rule.weights @ rule.points[:, None] ** powers == pytest.approx(1 / (powers + 1), rel=1e-13)


def test_tanh_sinh_takes_an_expectation_through_an_unbounded_quantile():
    logits, log_weights = rules.tanh_sinh(1 / 8, 27)
    exponential = -special.log_expit(-logits)
    assert np.exp(log_weights) @ exponential**3 == pytest.approx(6, rel=1e-12)


def test_the_trapezoid_rule_reaches_a_heavy_tail():
    points, weights = rules.sinh_trapezoid(1, 4)
    assert weights @ (1 / (1 + points[:, 0] ** 2)) == pytest.approx(math.pi, rel=1e-7)


def test_the_normal_trapezoid_gives_the_mean_of_a_lognormal():
    points, weights = rules.normal_trapezoid(101, 9.0)
    assert weights @ np.exp(points) == pytest.approx(math.exp(0.5), rel=1e-12)


@pytest.mark.parametrize("fineness", [None, 0])
@pytest.mark.parametrize("axes", range(7))
def test_every_normal_rule_has_the_normal_mean_and_covariance(axes, fineness):
    points, weights = rules.normal_rule(axes, fineness, 0)
    assert weights.sum() == pytest.approx(1, rel=1e-13)
    assert weights @ points == pytest.approx(np.zeros(axes), abs=1e-13)
    assert (points.T * weights) @ points == pytest.approx(np.eye(axes), abs=1e-10)


def test_the_hermite_product_gives_mixed_moments():
    points, weights = rules.gauss_hermite(4, 2)
    assert weights @ (points[:, 0] ** 4 * points[:, 1] ** 6) == pytest.approx(3 * 15, rel=1e-13)


def test_lattice_rules_sum_cubes():
    lengths = np.array([3.0, 12, 13, 1e6])
    points, weights = rules.lattice_rules(lengths, 12)
    assert (points == np.round(points)).all()
    assert (weights * points**3).sum(axis=1) == pytest.approx((lengths * (lengths - 1) / 2) ** 2, rel=1e-12)
