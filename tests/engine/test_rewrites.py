"""A rewritten expression equals the one written, and keeps its digits where the plain form would lose them."""

import math
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, column, constant, parameter, substitute, unknowns
from thetahat.engine.program import Program
from thetahat.engine.rows import NO_ROWS

EXACT = SimpleNamespace(
    exp=mp.exp, log=mp.log, log1p=mp.log1p, expm1=mp.expm1, erf=mp.erf, ndtr=mp.ncdf,
    expit=lambda x: 1 / (1 + mp.exp(-x)), times=lambda a, b: a * b,
)  # fmt: skip
FORMULAS = [
    (lambda f, x: (0 + x) * 1 - 0 + (0 - x) * -1 + x * 0 + x / 1 + x / 2 + x**1 + x**0, [0.3, -2]),
    (lambda f, x: (x + -f.exp(x)) - -(x**0.5), [0.3, 2]),
    (lambda f, x: f.times(-x, f.exp(x)) + f.times(f.exp(-x), -x) + f.times(3, x) + f.times(-x, -x), [0.3, -2]),
    (lambda f, x: 1 - f.exp(x), [-1e-20, 2]),
    (lambda f, x: 1 - f.expit(x), [60, -2]),
    (lambda f, x: 1 - f.ndtr(x), [10, -2]),
    (lambda f, x: (1 + f.erf(x)) / 2, [-7, 1]),
    (lambda f, x: 0.5 * (f.erf(x) + 1), [-7, 1]),
    (lambda f, x: f.exp(x) / (1 + f.exp(x)), [800, -3]),
    (lambda f, x: f.log(1 / (1 + f.exp(x))), [800, -60]),
    (lambda f, x: f.log(f.exp(x)), [800, -800]),
    (lambda f, x: f.log(f.ndtr(x)), [-50, 10]),
    (lambda f, x: f.log(1 - f.exp(x)), [-1e-20, -60]),
    (lambda f, x: f.log(1 + x), [1e-20, 3]),
    (lambda f, x: f.log(1 - x), [1e-20, -3]),
    (lambda f, x: f.log(1 + f.exp(x)), [800, -60]),
    (lambda f, x: f.log1p(f.expm1(x)), [800, -60]),
    (lambda f, x: f.log1p(-f.exp(x)), [-1e-20, -60]),
    (lambda f, x: f.log1p(-f.expit(x)), [60, -60]),
    (lambda f, x: f.log1p(-f.ndtr(x)), [10, -10]),
]


@pytest.mark.parametrize(("formula", "points"), FORMULAS)
def test_rewritten_form_agrees_with_mpmath(formula, points):
    found = Program([formula(ops, parameter("x"))], {"x": 0}).sums(np.array(points, dtype=float)[:, None], NO_ROWS)
    with mp.workdps(100):
        np.testing.assert_allclose(found[:, 0], [float(formula(EXACT, mp.mpf(x))) for x in points], rtol=1e-13)


def test_constants_fold_and_equal_nodes_are_one():
    x, y = parameter("x"), column("y")
    assert ops.exp(constant(1) + 1) is constant(math.exp(2))
    assert ops.log(x + y) is ops.log(x + y)
    assert ops.where(1, x, y) is ops.where(0, y, x) is ops.where(y, x, x) is ops.negative(-x) is x
    assert ops.times(0, x) is ZERO


def test_substitution_is_simultaneous_and_simplifies():
    a, b = parameter("a"), parameter("b")
    assert substitute([a - b], {a: b, b: a})[0] is b - a
    assert unknowns(substitute([ops.log(a)], {a: ops.exp(b)})) == [b]


def test_terms_keep_their_signs():
    a, b, c = map(parameter, "abc")
    assert ops.terms(a - (b - c)) == [a, -b, c]
