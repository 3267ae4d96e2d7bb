"""Stable forms and log tails, with their first and second derivatives, against mpmath."""

import functools
import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from thetahat.engine import ops
from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import ZERO, parameter
from thetahat.engine.implicit import compute
from thetahat.engine.special import stable, tails


def check(ours, true, at, logged=True, rtol=1e-9, digits=60):
    """Compare the value, gradient and Hessian: by the logarithms of those arguments that are `logged`."""
    logged = np.broadcast_to(logged, len(at))
    steps = [parameter(f"u{i}") for i in range(len(at))]
    expr = ours(*(x * ops.exp(u) if log else x + u for x, u, log in zip(at, steps, logged, strict=True)))
    first, second = hessian(expr, steps)
    pairs = list(itertools.combinations_with_replacement(range(len(at)), 2))
    found = compute([expr, *first, *(second.get(pair, ZERO) for pair in pairs)], dict.fromkeys(steps, np.float64(0)))
    with mp.workdps(digits):
        h = mp.mpf(10) ** (-digits // 4)

        def moved(sign, *which):
            moves = [sign * h * which.count(i) for i in range(len(at))]
            return true(*(x * mp.exp(u) if log else x + u for x, u, log in zip(at, moves, logged, strict=True)))

        centre, sides = moved(0), [(moved(1, i), moved(-1, i)) for i in range(len(at))]
        bends = [up + down - 2 * centre for up, down in sides]
        both = [
            bends[i] if i == j else (moved(1, i, j) + moved(-1, i, j) - 2 * centre - bends[i] - bends[j]) / 2
            for i, j in pairs
        ]
        truth = np.array([centre, *((up - down) / (2 * h) for up, down in sides), *(x / h**2 for x in both)], float)
    assert found[0] == pytest.approx(truth[0], rel=rtol, abs=0)
    assert_allclose(
        found[1:], truth[1:], rtol=rtol, atol=rtol / 100 * np.abs(truth[1:]).max() + 1e-15 * abs(truth[0]) + 1e-150
    )


@pytest.mark.parametrize("k", [-0.6, -0.101, -0.099, -1e-9, 1e-5, 0.099, 0.101, 0.7])
@pytest.mark.parametrize(
    ("ours", "true"),
    [
        (stable.log1p_over, lambda x, k: mp.log1p(k * x) / k),
        (stable.expm1_over, lambda x, k: mp.expm1(k * x) / k),
        (stable.log1pmx_over, lambda x, k: (mp.log1p(k * x) - k * x) / k**2),
        (stable.expm1mx_over, lambda x, k: (mp.expm1(k * x) - k * x) / k**2),
        (lambda x, k: x * stable.lgamma_remainder(k), lambda x, k: x * (mp.loggamma(1 - k) - mp.euler * k) / k**2),
    ],
)
def test_series_meet_their_functions(ours, true, k):
    check(ours, true, [1, k], logged=False, rtol=1e-10, digits=100)


@pytest.mark.parametrize("x", [1e-3, 0.7, 9.99, 10.01, 49.9, 50.1, 1e4, 1e15])
@pytest.mark.parametrize(
    ("ours", "true"),
    [
        (stable.stirling, lambda x: mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2),
        (stable.log_i0e, lambda x: mp.log(mp.besseli(0, x)) - x),
        (stable.log_mills, lambda x: mp.log(mp.ncdf(-x) / mp.npdf(x))),
        (lambda x: stable.log_gamma_ratio(x, 2.5), lambda x: mp.loggamma(x + 2.5) - mp.loggamma(x) - 2.5 * mp.log(x)),
    ],
)
def test_asymptotic_forms_meet_their_functions(ours, true, x):
    check(ours, true, [x], rtol=1e-10, digits=140)


def both_tails(ours, true, at, **options):
    """`true` gives one tail, whichever mpmath finds easier, and whether it is the upper."""
    true = functools.cache(true)
    for upper in (False, True):

        def log_tail(*args, upper=upper):
            tail, is_upper = true(*args)
            return mp.log(tail) if is_upper == upper else mp.log1p(-tail)

        check(lambda *args, upper=upper: ours(*args)[upper], log_tail, at, **options)


@pytest.mark.parametrize(
    "at",
    [
        (1e-3, 1e-200),
        (1e-3, 0.5),
        (1e-3, 900),
        (1e-3, 2e3),
        (0.5, 2.9),
        (0.5, 3.1),
        (3, 1e-150),
        (3, 1e6),
        (40, 1),
        (40, 1.1),
        (2e4, 0.5),
        (2e4, 1.01),
    ],
    ids=str,
)
def test_incomplete_gamma(at):
    def true(a, ratio):
        return (
            (mp.gammainc(a, a * ratio, regularized=True), True)
            if a * ratio > a + 3 and a < 100
            else (lower(a, a * ratio), False)
        )

    def lower(a, x):
        return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x)

    both_tails(tails.gamma_tails, lambda a, d: true(a, mp.exp(d)), [at[0], math.log(at[1])], logged=[True, False])


@pytest.mark.parametrize(
    "at",
    [
        (2, 3, 0.6),
        (2, 3, 1e-200),
        (2, 3, 1e120),
        (0.01, 0.02, 1),
        (0.01, 50, 1e-3),
        (0.5, 0.01, 1e9),
        (3000, 2000, 1),
        (300, 200, 1.5),
        (4, 1e12, 2e-12),
        (1e12, 0.5, 3e11),
    ],
    ids=str,
)
def test_incomplete_beta(at):
    def lower(a, b, odds):
        x, log_beta = odds / (1 + odds), mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
        term, total, n = mp.mpf(1), 0, 0
        while term > total * mp.eps:
            term, total, n = term * (a + b + n) / (a + 1 + n) * x, total + term, n + 1
        return mp.exp(a * mp.log(x) - b * mp.log1p(odds) - log_beta) / a * total

    def true(a, b, logit):
        return (lower(a, b, mp.exp(logit)), False) if at[2] <= 1 else (lower(b, a, mp.exp(-logit)), True)

    both_tails(tails.beta_tails, true, [*at[:2], math.log(at[2])], logged=[True, True, False], digits=72)


@pytest.mark.parametrize("at", [(0.05, 3), (1, 1e-9), (3, -1e60), (30, 2), (2e4, -300), (1e12, 3)], ids=str)
def test_student_tails(at):
    def true(df, z):
        if df > 1e6:
            return (1 + mp.betainc(0.5, df / 2, 0, z * z / (df + z * z), regularized=True)) / 2, False
        return mp.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2, at[1] > 0

    both_tails(tails.student_tails, true, at, digits=80)


@pytest.mark.parametrize("z", [-6, 0.25, 3])
def test_huge_shapes_follow_edgeworths_series(z):
    def true(k, z):
        # The next term is of order k³.
        return mp.ncdf(-z) + mp.npdf(z) * (
            k * (z * z - 1) / 3 + k * k * ((z**3 - 3 * z) / 4 + (z**5 - 10 * z**3 + 15 * z) / 18)
        ), True

    both_tails(tails.standard_gamma_tails, true, [0, z], logged=False)
    at, logged = [2.0**40, z * 2.0**-20], [True, False]
    both_tails(
        tails.gamma_tails,
        lambda a, d: true(a**-0.5, mp.expm1(d) * mp.sqrt(a)),
        at,
        logged=logged,
        rtol=1e-8,
        digits=100,
    )


@pytest.mark.parametrize("z", [-30, -1, 1e-7, 0.5, 25])
def test_skew_normal_tails_at_known_shapes(z):
    with mp.workdps(300):
        for shape, below in ((0, mp.ncdf(z)), (1, mp.ncdf(z) ** 2), (1e16, mp.erf(abs(z) / mp.sqrt(2)))):
            found = tails.skew_normal_tails(shape, abs(z) if shape > 1 else z)
            assert_allclose([x.number for x in found], [float(mp.log(below)), float(mp.log1p(-below))], rtol=1e-11)
