"""Integral and root nodes against closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import ZERO, column, constant, lift, parameter, unknowns
from thetahat.engine.implicit import Integral, compute, root, variable, whole_root
from thetahat.engine.ops import arctan, exp, expm1, lgamma, log, log1p, log_ndtr, logaddexp, ndtr, sin, sqrt, where
from thetahat.engine.program import Program
from thetahat.engine.rows import Rows
from thetahat.numerics.quadrature import counting

INF, X, A, B = math.inf, variable(), parameter("a"), parameter("b")


def integral(g, low, high):
    return Integral(g, X, lift(low), lift(high))


def jet(expr, a, b):
    first, second = hessian(expr, [A, B])
    exprs = [expr, *first, *(second.get(pair, ZERO) for pair in ((0, 0), (0, 1), (1, 1)))]
    a, b = np.broadcast_arrays(np.asarray(a, float), np.asarray(b, float))
    return np.array([np.broadcast_to(x, a.shape) for x in compute(exprs, {A: a, B: b})])


@pytest.mark.parametrize(
    ("node", "closed", "a", "b"),
    [
        (integral((A - 1) * log(X) - B * X, 0, INF).log_total(), lgamma(A) - A * log(B), [0.2, 3, 1e4], [1, 2, 3]),
        (integral(-A * X, 0, B).log_total(), log(-expm1(-A * B) / A), [0.5, -3, 900], 2),
        (integral(-X * X / 2, A, B).log_total(), log(math.sqrt(2 * math.pi) * (ndtr(B) - ndtr(A))), [-1, -9], 0.3),
        (integral(-((X - A) ** 2) / 2, B, INF).log_total(), log(math.sqrt(2 * math.pi)) + log_ndtr(A - B), 1, [0, 40]),
        (integral(-abs(X - A) / B, -INF, INF).log_total(), log(2 * B), [-3, 0, 2], 0.7),
        (integral(where(X < A, B, 0), 0, 5).log_total(), log(A * exp(B) + 5 - A), 2, 0.7),
        (integral(-A * log(X), B, INF).log_total(), (1 - A) * log(B) - log(A - 1), [1.3, 5], 2),
        (
            integral(-log((X - A) ** 2 + B * B), 0, 9).log_total(),
            log((arctan((9 - A) / B) + arctan(A / B)) / B),
            4,
            0.3,
        ),
        (integral((A - 1) * log(X) - B * X, 0, INF).average(X * X), A * (A + 1) / (B * B), 2.5, 3),
        (Integral(A * X, X, ZERO, constant(40), counting, []).log_total(), log(expm1(41 * A) / expm1(A)), [-0.3, 2], 0),
        (root(log(X) * A - log(B), X, 0, INF, math.nan), B ** (1 / A), 2.5, [1e-30, 3, 1e40]),
        (root(integral(-A * X, 0, B).log_total() - log(X) + 2 * log(X), X, 0, INF, 1), -A / expm1(-A * B), 2, 3),
    ],
)
def test_value_and_derivatives_match_the_closed_form(node, closed, a, b):
    assert_allclose(jet(node, a, b), jet(closed, a, b), rtol=1e-9, atol=1e-10)


def test_higher_derivatives_follow():
    expr = integral((A - 1) * log(X) - X, 0, INF).log_total()
    for order in range(4):
        (expr,) = gradient(expr, [A])
        assert compute([expr], {A: np.array(2.5)})[0] == pytest.approx(special.polygamma(order, 2.5), rel=1e-8)


@pytest.mark.parametrize("unit", [1e-30, 1e-9, 1, 1e9, 1e30])
def test_a_narrow_peak_is_found_on_a_background_in_any_units(unit):
    node = integral(logaddexp(-(((X - A) / B) ** 2) / 2, -15), 0, 1000 * unit).log_total()
    centres = np.random.default_rng(0).uniform(1, 999, 50)
    true = math.log(unit * (1e-4 * math.sqrt(2 * math.pi) + 1000 * math.exp(-15)))
    assert_allclose(compute([node], {A: unit * centres, B: np.array(unit * 1e-4)})[0], true, rtol=0, atol=1e-8)


def test_a_narrow_peak_is_found_without_a_mark():
    node = Integral(-(((X - A) / B) ** 2) / 2, X, constant(-INF), constant(INF), marks=[]).log_total()
    centres = np.array([-3e9, 1e-7, 1234.5])
    assert_allclose(
        compute([node], {A: centres, B: abs(centres) * 1e-6})[0],
        np.log(abs(centres) * 1e-6 * math.sqrt(2 * math.pi)),
        atol=1e-8,
    )


def test_poles_waves_divergence_and_negative_parts():
    assert integral(-log(X) / 2 - log1p(-X) / 2, 0, 1).log_total().number == pytest.approx(math.log(math.pi), abs=1e-8)
    assert integral(-0.99 * log(X), 0, 1).log_total().number == pytest.approx(math.log(100))
    assert integral(log(sin(X) ** 2), 0, 20 * math.pi).log_total().number == pytest.approx(
        math.log(10 * math.pi), abs=1e-10
    )
    for g, low, high in ((-log(X), 1, INF), (-log(X), 0, 1), (ZERO, -INF, 0), (sqrt(X), 0, INF)):
        assert integral(g, low, high).log_total().number == INF
    planck = integral(log(X**3 / (exp(X) - 1)), 0, INF)  # the denominator rounds to 0 far from the mass
    assert planck.log_total().number == pytest.approx(math.log(math.pi**4 / 15), abs=1e-12)
    assert integral(X, 2, 2).log_total().number == -INF
    assert math.isnan(integral(log(1 - X), 0, 1.2).log_total().number)
    assert math.isnan(integral(X, math.nan, 1).log_total().number)


def test_a_node_runs_in_a_program_and_hides_its_variable():
    node = integral(-A * X, 0, column("high")).log_total()
    high, theta = np.linspace(0.1, 9, 300), np.array([[0.5], [2], [7]])
    assert unknowns([node]) == [A]
    assert_allclose(
        Program([node], {"a": 0}).values(theta, Rows(300, {"high": high}))[0], np.log(-np.expm1(-theta * high) / theta)
    )


def test_draws_follow_each_problems_weight():
    shapes = np.tile([0.3, 40.0], (20_000, 1))
    drawn = integral((A - 1) * log(X) - X, 0, INF).draw(
        lambda x: compute([x], {A: shapes})[0] + 0 * shapes, np.random.default_rng(0)
    )
    assert stats.kstest(stats.gamma.cdf(drawn, shapes).ravel(), "uniform").pvalue > 0.01


def test_a_whole_root_is_the_first_that_reaches_zero():
    node = whole_root(X - A, X, 0, INF, B)
    assert_allclose(
        compute([node], {A: np.array([-5, 0.5, 7, 1e12 + 0.5, math.nan]), B: np.array(30.0)})[0],
        [0, 1, 7, 1e12 + 1, math.nan],
        rtol=0,
    )
