"""Both evaluators behind Program: equal to each other on random graphs, and to plain NumPy on every kind of input."""

import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import Primitive, column, constant, gather, parameter
from thetahat.engine.kernel import jit
from thetahat.engine.program import Program, program
from thetahat.engine.rows import NO_ROWS, Rows

a, b, x, y = parameter("a"), parameter("b"), column("x"), column("y")
LAYOUT = {"a": 0, "b": 1, "v": 2}
UNARY = [ops.negative, ops.exp, ops.log, ops.log1p, ops.expm1, ops.sqrt, ops.expit, ops.log_expit, ops.tanh]
UNARY += [ops.arctan, ops.absolute, ops.log_ndtr, ops.lgamma, lambda z: z**2, lambda z: z**-1.5, lambda z: z > 0.3]
BINARY = 2 * [ops.add, ops.subtract, ops.multiply, ops.times, ops.divide]
BINARY += [ops.power, ops.logaddexp, ops.minimum, ops.maximum, lambda u, w: ops.where(x < 1.1, u, w)]
each_evaluator = pytest.mark.parametrize("evaluator", ["interpreter", "kernel"])


def random_graph(rng, steps=14):
    nodes = [a, b, x, y, gather("v", column("level")), gather("v", 1), constant(0.75)]
    for _ in range(steps):
        first, second = (nodes[i] for i in rng.integers(len(nodes), size=2))
        nodes.append(rng.choice(UNARY)(first) if rng.random() < 0.4 else rng.choice(BINARY)(first, second))
    return nodes[7:]


def random_rows(rng, size, dataset_index=3):
    def shape():
        return (dataset_index, size) if rng.random() < 0.5 else size

    columns = {"x": rng.uniform(0.1, 2, (dataset_index, size)), "y": rng.uniform(0.1, 2, shape())}
    columns["level"] = rng.integers(3, size=shape()).astype(float)
    return Rows(size, columns, rng.integers(3, size=shape()).astype(float) if rng.random() < 0.7 else None)


def assert_close(found, expected, scale):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert (abs(found[finite] - expected[finite]) <= 1e-9 * np.broadcast_to(scale, found.shape)[finite]).all()


@pytest.mark.parametrize("seed", range(16))
def test_evaluators_agree_on_random_graphs(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 4 == 3:
        monkeypatch.setattr(jit, "lanes", lambda: 4)
    outputs = random_graph(rng)
    outputs += gradient(outputs[-1] + outputs[-2], [a, b])
    kernel, interpreter = Program(outputs, LAYOUT, "kernel"), Program(outputs, LAYOUT, "interpreter")
    for size in (1, 3, 8, 13, 2051):
        rows, theta, dataset_index = random_rows(rng, size), rng.uniform(0.1, 2, (6, 5)), rng.integers(3, size=6)
        theta[:3, :2] = rng.choice([0, -1.5, 0.4, math.inf, -math.inf, math.nan], (3, 2))
        rows.columns["x"][0, rng.integers(size, size=2)] = rng.choice([0, -1.5, math.inf, -math.inf, math.nan], 2)
        assert kernel.runs_on(6, rows) == kernel.runs_on(6, rows, summed=False) == "kernel"
        expected = interpreter.values(theta, rows, dataset_index)
        scale = 1 + np.where(np.isfinite(expected), abs(expected), 0)
        assert_close(kernel.values(theta, rows, dataset_index), expected, scale)
        assert_close(
            kernel.sums(theta, rows, dataset_index), interpreter.sums(theta, rows, dataset_index), scale.sum(axis=2).T
        )


@each_evaluator
@pytest.mark.parametrize("size", [0, 1, 2, 7, 8, 9, 31, 2047, 2048, 2049, 20_001])
def test_sums_count_each_row_once(evaluator, size):
    rows = Rows(size, {"x": np.arange(size, dtype=float)})
    shared, theta = program([a * x, (x - a) ** 2, a, constant(1)], LAYOUT, evaluator), np.array([[2.0], [-3.0]])
    by_row = np.array(np.broadcast_arrays(theta * rows.columns["x"], (rows.columns["x"] - theta) ** 2, theta, 1.0))
    np.testing.assert_array_equal(shared.values(theta, rows), by_row)
    np.testing.assert_array_equal(shared.sums(theta, rows), by_row.sum(axis=2).T)
    assert shared.sums(theta[:0], rows).shape == (0, 4)
    assert shared.values(theta[:0], rows).shape == (4, 0, size)


@each_evaluator
def test_rows_of_weight_zero_add_nothing(evaluator):
    columns = {"x": np.array([2.0, math.nan, math.inf, 3.0]), "level": np.array([1.0, math.nan, 0.0, 0.0])}
    rows = Rows(4, columns, np.array([[2.0, 0, 0, 1], [0, 0, 0, 0]]))
    theta = np.array([[1.0, 0, 10, 100], [math.nan, 0, 10, 100]])
    outputs = [gather("v", column("level")) * x, a * x, ops.log(a - 1)]
    found = Program(outputs, LAYOUT, evaluator).sums(theta, rows, np.array([0, 1]))
    assert found.tolist() == [[430, 7, -math.inf], [0, 0, 0]]


@each_evaluator
def test_any_memory_layout_will_do(evaluator):
    rng = np.random.default_rng(0)
    columns = {"x": np.asfortranarray(rng.normal(size=(3, 20))), "y": np.arange(40)[::-2]}
    rows = Rows(20, columns, np.broadcast_to(rng.random(20), (3, 20)))
    theta, dataset_index = rng.normal(size=(4, 8)).T[::2, ::2], np.array([2, 9, 0, 9, 1, 9, 2, 9], dtype=np.int32)[::2]
    expected = ((theta[:, :1] * columns["x"][dataset_index] + theta[:, 1:] * columns["y"]) * rows.weights[0]).sum(
        axis=1
    )
    np.testing.assert_allclose(
        Program([a * x + b * y], LAYOUT, evaluator).sums(theta, rows, dataset_index)[:, 0], expected
    )


@each_evaluator
def test_reading_past_an_array_is_refused(evaluator):
    rows = Rows(9, {"x": np.ones((2, 9)), "level": np.arange(9.0)})
    for output, width, dataset_index in [(a * x, 1, [2]), (b * x, 1, [0]), (gather("v", column("level")), 10, [0])]:
        with pytest.raises(IndexError):
            Program([output], LAYOUT, evaluator).sums(np.ones((1, width)), rows, np.array(dataset_index))


@each_evaluator
def test_an_infinite_factor_meets_each_row(evaluator):
    rows = Rows(3, {"x": np.array([2.0, 0.0, -2.0]), "y": np.array([1.0, 0.0, 1.0])})
    found = Program([ops.times(a, x), ops.times(a, y), a * y, y / b], LAYOUT, evaluator).sums(
        np.array([[math.inf, 0.0], [2.0, 4.0]]), rows
    )
    np.testing.assert_array_equal(found, [[math.nan, math.inf, math.nan, math.nan], [0, 4, 4, 0.5]])


@each_evaluator
def test_residuals_of_timestamps_keep_their_digits(evaluator):
    stamps = 1.7e9 + np.random.default_rng(0).normal(size=5000)
    found = Program([(x - a) / b], LAYOUT, evaluator).sums(np.array([[1.7e9, 2.0]]), Rows(5000, {"x": stamps}))
    assert found[0, 0] == math.fsum(stamps - 1.7e9) / 2


def test_only_a_row_and_parameter_use_of_an_uncompiled_operation_falls_back():
    bessel = Primitive("exp", special.i0)  # the name of a compiled operation is no reason to compile it
    rows, theta = Rows(11, {"x": np.linspace(0, 1, 11)}), np.array([[0.5, 2.0], [1.5, 3.0]])
    first, data = theta[:, :1], rows.columns["x"]
    for output, expected, runs_on in [
        (ops.exp(bessel(a + 1) * x) * bessel(a), np.exp(special.i0(first + 1) * data) * special.i0(first), "kernel"),
        (ops.exp(a * bessel(x)), np.exp(first * special.i0(data)), "kernel"),
        (bessel(a * x), special.i0(first * data), "interpreter"),
    ]:
        forced = Program([output], LAYOUT, "kernel")
        assert forced.runs_on(2, rows) == runs_on
        np.testing.assert_allclose(forced.sums(theta, rows)[:, 0], expected.sum(axis=1), rtol=1e-14)
        np.testing.assert_allclose(forced.values(theta, rows)[0], expected, rtol=1e-14)


@pytest.mark.parametrize(("count", "runs_on"), [(500, "kernel"), (5000, "interpreter")])
def test_a_long_sum(count, runs_on):
    total = sum((x - k) * a for k in range(count))
    slopes, curvatures = hessian(total**2, [a])
    forced, rows = Program([total, *slopes, *curvatures.values()], LAYOUT, "kernel"), Rows(1, {"x": np.array([3.0])})
    slope = 3 * count - count * (count - 1) / 2
    assert forced.runs_on(1, rows) == runs_on
    assert forced.sums(np.array([[2.0]]), rows).tolist() == [[2 * slope, 4 * slope**2, 2 * slope**2]]


@each_evaluator
def test_stored_terms_take_no_more_room_than_the_columns(evaluator):
    data = np.random.default_rng(0).uniform(0.1, 0.9, 1_000_001)
    rows = Rows(len(data), {"x": data})
    outputs = [a * ops.log(x), a * ops.log1p(-x), a * (x - 3), a * (x * x), a * (x > 0.5)]
    expected = [np.log(data), np.log1p(-data), data - 3, data * data, data > 0.5]
    np.testing.assert_allclose(
        Program(outputs, {"a": 0}, evaluator).sums(np.ones((1, 1)), rows)[0], np.sum(expected, 1)
    )
    assert sum(values.nbytes for values in rows.cache.values()) <= data.nbytes


def test_the_choice_follows_the_size_of_the_work_alone():
    value = ops.log(a / b) + (a - 1) * ops.log(x / b) - (x / b) ** a
    slopes, curvatures = hessian(value, [a, b])
    auto = Program([value, *slopes, *curvatures.values()], LAYOUT)

    def choice(problems, *shape):
        return auto.runs_on(problems, Rows(shape[-1], {"x": np.ones(shape)}))

    assert choice(1, 1_000_000) == choice(200, 200, 100) == choice(1, 200, 100) == choice(1000, 1000, 16) == "kernel"
    assert choice(100_000, 100) == choice(2000, 200) == "kernel"
    assert choice(1, 100) == choice(128, 200) == "interpreter"
    screen = Program([value], LAYOUT)  # values alone are asked for once, derivatives in a loop
    assert screen.runs_on(2000, Rows(200, {"x": np.ones(200)})) == "interpreter"
    assert auto.runs_on(1, NO_ROWS) == "interpreter"


@pytest.mark.parametrize(("setup", "size"), [("", 200), ("sys.modules['llvmlite'] = None", 1_000_000)])
def test_llvmlite_is_not_needed(setup, size):
    script = f"""
import sys, numpy as np
{setup}
from thetahat.engine.graph import column, parameter
from thetahat.engine.program import Program
from thetahat.engine.rows import Rows
rows = Rows({size}, {{"x": np.ones({size})}})
sums = Program([(column("x") + parameter("a")) ** 2], {{"a": 0}}).sums(np.ones((1, 1)), rows)
print(sums[0, 0], sys.modules.get("llvmlite"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == [f"{4.0 * size}", "None"]


#: prctl(PR_SET_MDWE) is how systemd denies executable memory. It binds the child alone, and old kernels ignore it.
DENY_EXECUTION = "if sys.platform == 'linux': ctypes.CDLL(None).prctl(65, 1, 0, 0, 0)"
BREAK_LIBRARY = "import llvmlite.utils; llvmlite.utils.get_library_name = lambda: 'missing.so'"


@pytest.mark.parametrize("setup", [DENY_EXECUTION, BREAK_LIBRARY], ids=["no executable memory", "no library"])
def test_the_interpreter_stands_in_where_a_kernel_cannot_run(setup):
    script = f"""
import ctypes, sys, numpy as np
from thetahat.engine.graph import column, parameter
from thetahat.engine.program import Program
from thetahat.engine.rows import Rows
{setup}
forced = Program([(column("x") + parameter("a")) ** 2], {{"a": 0}}, "kernel")
print(forced.sums(np.ones((1, 1)), Rows(9, {{"x": np.ones(9)}}))[0, 0])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "36.0\n"


@each_evaluator
def test_zero_beats_infinity_in_a_sum_whatever_came_before(evaluator):
    rows, theta = Rows(20, {"x": np.arange(20.0)}), np.array([[2.0], [-1.0], [3.0]])
    entropy = Program([ops.times(a * x, ops.log(a * x))], LAYOUT, evaluator)
    expected = special.xlogy(theta * rows.columns["x"], theta * rows.columns["x"]).sum(axis=1)
    first = entropy.sums(theta, rows)[:, 0]
    assert first == pytest.approx(expected, nan_ok=True)
    for _ in range(2):
        np.testing.assert_array_equal(entropy.sums(theta[::2], rows)[:, 0], first[::2])
