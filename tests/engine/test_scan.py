"""Recursions as nodes and as sums, against a loop in mpmath that is differentiated numerically."""

import pickle

import mpmath
import numpy as np
import pytest

from thetahat.engine import ops, sweep
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import column, gather, parameter, substitute
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.engine.scan import new_state, opened, scan
from thetahat.engine.scan_sums import ScanSum
from thetahat.engine.sweep import Recursion, Sweep

A, B, Y, STARTS = parameter("a"), parameter("b"), column("y"), column("starts")
LEVEL = gather("m", column("g"))
LAYOUT = {"a": 0, "b": 1, "m": 2}
THETA = np.array([0.3, 0.6, 0.2, -0.4])
DATA = {
    "y": np.array([0.5, -1.0, 0.3, 2.0, np.nan, 0.7, -0.2, 1.1, 0.4]),
    "g": np.array([0.0, 0, 0, 1, 1, 1, 1, 0, 0]),
    "starts": np.array([1.0, 0, 0, 1, 0, 0, 0, 1, 0]),
}
ROWS = Rows(9, DATA, np.array([1.0, 2, 1, 1, 0, 1, 1, 1, 3]))


def term():
    """Two states that feed each other, start from parameters, and skip a gap."""
    u, v = new_state(), new_state()
    updated = ops.where(ops.equal(Y, Y), A * ops.tanh(Y - LEVEL) + B * u * v, u)
    nodes = scan([Recursion(u, A * LEVEL, updated), Recursion(v, ops.exp(A * B), ops.sqrt(1 + u**2) * B)], STARTS)
    return -((Y - nodes[u] - LEVEL) ** 2) / nodes[v] - ops.log(nodes[v])


def by_hand(a, b, *levels):
    total = 0
    for y, g, starts, weight in zip(*DATA.values(), ROWS.weights, strict=True):
        m = levels[int(g)]
        if starts:
            u, v = a * m, mpmath.exp(a * b)
        if weight:
            total += weight * (-((y - u - m) ** 2) / v - mpmath.log(v))
        u, v = a * mpmath.tanh(y - m) + b * u * v if weight else u, mpmath.sqrt(1 + u**2) * b
    return total


@pytest.fixture(scope="module")
def truth():
    unit = np.eye(4, dtype=int)
    with mpmath.workdps(30):
        slopes = [mpmath.diff(by_hand, THETA, i) for i in unit]
        bends = [[mpmath.diff(by_hand, THETA, i + j) for j in unit] for i in unit]
        return float(by_hand(*THETA)), np.array(slopes, dtype=float), np.array(bends, dtype=float)


def summed(value):
    (root,), recursions, starts = opened([value])
    return ScanSum(root, recursions, starts, LAYOUT)


@pytest.mark.parametrize(("compiled", "problems"), [(True, 1), (True, 1001), (False, 3)])
def test_the_adjoint_method_gives_exact_derivatives(truth, monkeypatch, compiled, problems):
    monkeypatch.setattr(sweep, "can_compile", lambda: compiled)
    theta = THETA + np.linspace(0.2, 0, problems)[:, None] * (problems > 1)
    value, score, information = summed(term())(theta, LAYOUT, ROWS, np.zeros(problems, np.intp), 4, order=2)
    assert value[0] == pytest.approx(float(by_hand(*theta[0])), rel=1e-13)
    assert value[-1] == pytest.approx(truth[0], rel=1e-13)
    assert score[-1] == pytest.approx(truth[1], rel=1e-11)
    assert -information[-1] == pytest.approx(truth[2], rel=1e-10)


def test_each_problem_runs_on_its_own_data_set(truth):
    rows = Rows(9, DATA | {"y": np.stack([DATA["y"] + 1, DATA["y"]])}, ROWS.weights)
    index = np.arange(1000) % 3 // 2
    value, score = summed(term())(np.tile(THETA, (1000, 1)), LAYOUT, rows, index, 4, order=1)
    assert value[index == 1] == pytest.approx(truth[0])
    assert score[-2] == pytest.approx(truth[1])
    assert value[0] != pytest.approx(truth[0])


def test_the_nodes_obey_the_chain_rule(truth):
    value = substitute([term()], {A: ops.log(A)})[0]
    slopes, bends = hessian(value, [A, B])
    theta = np.array([[np.exp(THETA[0]), *THETA[1:]]])
    found = program([value, *slopes, bends[0, 1], bends[1, 1]], LAYOUT).sums(theta, ROWS)[0]
    stretch = 1 / theta[0, 0]
    expected = [truth[0], truth[1][0] * stretch, truth[1][1], truth[2][0, 1] * stretch, truth[2][1, 1]]
    assert found == pytest.approx(expected, rel=1e-10)


def test_nodes_pickle_and_equal_recursions_are_one_node(truth):
    slope = gradient(term(), [B])[0]
    assert term() is term()
    assert program([pickle.loads(pickle.dumps(slope))], LAYOUT).sums(THETA[None], ROWS)[0, 0] == pytest.approx(
        truth[1][1]
    )


def test_an_operation_without_a_compiled_form_runs_inside_and_outside_a_recursion():
    state, x = new_state(), np.array([1.0, 2.0, 3.0])
    for body in (state + ops.polygamma(2, Y), ops.polygamma(2, state + Y)):
        expected = [10.0]
        for y in x[:-1]:
            inside = body.op is ops.polygamma
            expected.append(float(mpmath.psi(2, expected[-1] + y) if inside else expected[-1] + mpmath.psi(2, y)))
        run = Sweep([Recursion(state, A, body)], STARTS, [A], [Y, STARTS], stored=[state], summed=[state])
        stored, sums = run({A: 10.0, Y: x, STARTS: np.zeros(3)}, 1, 3)
        assert stored[0, 0] == pytest.approx(expected)
        assert sums[0, 0] == pytest.approx(sum(expected))


@pytest.mark.parametrize("seed", range(12))
def test_compiled_states_that_copy_each_other_agree_with_numpy(seed, monkeypatch):
    rng, states = np.random.default_rng(seed), [new_state() for _ in range(5)]
    sources = [*states, *states[:2], A, Y, states[0] * Y]
    firsts = [A, A + 1, Y, A / A, 0 * A, 0 * A + 1]
    recursions = [Recursion(x, firsts[rng.integers(6)], sources[rng.integers(10)]) for x in states]
    if seed == 0:
        recursions = list(map(Recursion, states[:3], [0 * A, 0 * A, 0 * A + 1], [states[2], states[0], states[2]]))
    leaves = [each.state for each in recursions]
    sums = leaves if seed % 4 > 1 else []
    problems = 1000 if seed % 2 else 1
    given = {A: rng.normal(size=(problems, 1)), Y: rng.normal(size=9), STARTS: DATA["starts"]}
    found = []
    for compiled in (True, False):
        monkeypatch.setattr(sweep, "can_compile", lambda compiled=compiled: compiled)
        run = Sweep(recursions, STARTS, [A], [Y, STARTS], leaves, sums, sums[::-1], Y > 0, backward=seed % 3 == 1)
        found.append(run(given, problems, 9))
    for ours, numpy in zip(*found, strict=True):
        np.testing.assert_allclose(ours, numpy, rtol=1e-12, atol=1e-12)
