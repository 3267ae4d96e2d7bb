"""Gradients and Hessians of whole graphs against mpmath."""

import itertools
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import ONE, ZERO, column, gather, parameter, walk
from thetahat.engine.program import Program
from thetahat.engine.rows import NO_ROWS, Rows

EXACT = SimpleNamespace(
    sin=mp.sin, tanh=mp.tanh, log=mp.log, exp=mp.exp,
    logaddexp=lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), where=lambda condition, yes, no: yes if condition else no,
)  # fmt: skip
STEPS = [
    lambda f, u, w: u + w,
    lambda f, u, w: u - 2 * w,
    lambda f, u, w: u * w,
    lambda f, u, w: u / (2 + w**2),
    lambda f, u, w: (1 + u * u) ** f.tanh(w),
    lambda f, u, w: f.logaddexp(u, w),
    lambda f, u, w: f.where(u < 0.3, u * w, f.sin(u)),
    lambda f, u, w: u * f.sin(u),
    lambda f, u, w: f.log(2 + f.exp(-u)),
]


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_agree_with_mpmath(seed):
    rng = np.random.default_rng(seed)
    recipe = [(STEPS[rng.integers(len(STEPS))], *rng.integers(3 + k, size=2)) for k in range(9)]

    def formula(f, *nodes):
        nodes = list(nodes)
        for step, i, j in recipe:
            nodes.append(step(f, nodes[i], nodes[j]))
        return nodes[-1] * nodes[-2] + nodes[-3]

    variables, point = [parameter(name) for name in "abc"], rng.normal(size=3)
    output, pairs = formula(ops, *variables), list(itertools.combinations_with_replacement(range(3), 2))
    slopes, curvatures = hessian(output, variables)
    outputs = [*gradient(output, variables), *slopes, *(curvatures.get(pair, ZERO) for pair in pairs)]
    orders = [[by.count(i) for i in range(3)] for by in [*(2 * [(0,), (1,), (2,)]), *pairs]]
    with mp.workdps(30):
        expected = [float(mp.diff(lambda *x: formula(EXACT, *x), tuple(point), order)) for order in orders]
    found = Program(outputs, {"a": 0, "b": 1, "c": 2}).sums(point[None], NO_ROWS)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-13)


def test_any_node_may_be_a_variable():
    a, level = parameter("a"), gather("v", column("level"))
    inner = ops.exp(a)
    assert gradient(3 * inner + a + level, [inner, a, level]) == [3 * ONE, ONE, ONE]
    assert hessian(a, [a, level]) == ([ONE, ZERO], {})


def test_a_regression_costs_a_few_nodes_for_each_entry():
    slopes = [parameter(f"b{k}") for k in range(30)]
    _, curvatures = hessian(ops.log_expit(sum(b * column(f"x{k}") for k, b in enumerate(slopes))), slopes)
    assert len(curvatures) == 465
    assert len(list(walk(curvatures.values()))) < 2 * 465 + 10 * 30  # a product and a sign each


@pytest.mark.parametrize("evaluator", ["interpreter", "kernel"])
@pytest.mark.parametrize("hill", [parameter("hill"), 2.0, 0.7])
def test_a_dose_of_zero_has_no_slope(evaluator, hill):
    ec50 = parameter("ec50")
    slopes, curvatures = hessian(1 / (1 + (ec50 / column("dose")) ** hill), [ec50, parameter("hill")])
    program = Program([*slopes, *curvatures.values()], {"ec50": 0, "hill": 1}, evaluator)
    assert not program.sums(np.array([[2.0, 1.3]]), Rows(1, {"dose": np.zeros(1)})).any()


@pytest.mark.parametrize("seed", range(40))
def test_nested_branches_on_rows_agree_with_mpmath(seed):
    rng = np.random.default_rng(seed)
    steps = [
        lambda f, u, w, z: u * w + z,
        lambda f, u, w, z: f.tanh(u - w),
        lambda f, u, w, z: f.where(z < 0.1, f.sin(u) * w, u),
        lambda f, u, w, z: f.where(z < 0.1, u, w),
        lambda f, u, w, z: f.where(z < 0.1, 0.5, f.sin(w)),
    ]
    recipe = [(steps[rng.integers(len(steps))], *rng.integers(k // 2, 4 + k, size=3)) for k in range(16)]

    def formula(f, *nodes):
        nodes = list(nodes)
        for step, *at in recipe:
            nodes.append(step(f, *(nodes[i] for i in at)))
        return nodes[-1] * nodes[-2] + nodes[-3] * nodes[3]

    variables, point, x = [parameter(name) for name in "abc"], rng.normal(size=3), rng.normal(size=2)
    pairs = list(itertools.combinations_with_replacement(range(3), 2))
    slopes, curvatures = hessian(formula(ops, *variables, column("x")), variables)
    program = Program([*slopes, *(curvatures.get(pair, ZERO) for pair in pairs)], {"a": 0, "b": 1, "c": 2})
    orders = [[by.count(i) for i in range(3)] for by in [(0,), (1,), (2,), *pairs]]
    with mp.workdps(30):
        expected = [mp.diff(lambda *p: sum(formula(EXACT, *p, row) for row in x), tuple(point), k) for k in orders]
    found = program.sums(point[None], Rows(2, {"x": x}))[0]
    np.testing.assert_allclose(found, np.array(expected, dtype=float), rtol=1e-10, atol=1e-12)


def test_a_normalising_constant_is_not_differentiated_on_every_row():
    def work_by_row(depth):
        a, b = parameter("a"), parameter("b")
        constant = a
        for _ in range(depth):
            constant = ops.sin(constant * b) + a
        slopes, curvatures = hessian(ops.log_expit(a * column("x") - constant), [a, b])
        return sum(node.by_row for node in walk([*slopes, *curvatures.values()]))

    assert work_by_row(20) == work_by_row(2)
