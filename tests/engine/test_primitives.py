"""Every primitive against mpmath, and the kernel against NumPy at the edges."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest

from thetahat.engine import ops
from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import Primitive, column, parameter, substitute
from thetahat.engine.kernel import jit
from thetahat.engine.program import Program
from thetahat.engine.rows import NO_ROWS, Rows

REAL = [-30.2, -4.3, -1.2, -0.3, 1e-3, 0.7, 2.6, 3.9, 4.1, 11.5, 35.1]
POSITIVE = [1e-5, 0.3, 0.99, 1.7, 2.4, 9.7, 10.2, 83.0, 1e6]
PAIRS = [(-1.3, 0.4), (2.5, 2.1), (0.2, -30.5), (7.0, 1e-3)]


def hazard(x):
    return mp.npdf(x) / mp.ncdf(-x)


TRUTHS = {
    "add": (lambda a, b: a + b, PAIRS),
    "subtract": (lambda a, b: a - b, PAIRS),
    "gap": (lambda a, b: a - b, [*PAIRS, (1.5, 1.5)]),
    "multiply": (lambda a, b: a * b, PAIRS),
    "times": (lambda a, b: a * b, [*PAIRS, (0.0, 2.0)]),
    "divide": (lambda a, b: a / b, PAIRS),
    "negative": (lambda x: -x, REAL),
    "power": (mp.power, [(0.3, 2.5), (7.0, -1.2), (1.0, 3.0), (2.0, 1.0), (2.0, 0.0), (1e-8, 0.1)]),
    "series": (lambda x: 2 - x + x**2 / 2 + 3 * x**3, REAL),
    "sqrt": (mp.sqrt, POSITIVE),
    "exp": (mp.exp, REAL),
    "expm1": (mp.expm1, REAL),
    "log": (mp.log, POSITIVE),
    "log1p": (mp.log1p, [-0.99, -1e-12, *POSITIVE]),
    "log1mexp": (lambda x: mp.log(-mp.expm1(x)), [-60.0, -3.0, -0.7, -0.6, -1e-9]),
    "logaddexp": (lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), [*PAIRS, (1.5, 1.5), (-900.0, -901.0)]),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), REAL),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), REAL),
    "sin": (mp.sin, REAL),
    "cos": (mp.cos, REAL),
    "tan": (mp.tan, REAL),
    "arctan": (mp.atan, REAL),
    "arcsin": (mp.asin, [-0.999, -0.3, 1e-3, 0.7, 1 - 1e-9]),
    "arccos": (mp.acos, [-0.999, -0.3, 1e-3, 0.7, 1 - 1e-9]),
    "arctan2": (mp.atan2, PAIRS),
    "sinh": (mp.sinh, [1e-12, *REAL]),
    "cosh": (mp.cosh, [1e-12, *REAL]),
    "lambertw": (lambda x: mp.lambertw(x).real, [-0.3678, -0.3, -0.2001, -0.1999, -1e-9, *POSITIVE, 1e30]),
    "seam": (lambda a, b: mp.mpf(a < b), PAIRS),
    "peak": (lambda value, x, centre, width: value, [(1.5, 2.0, 3.0, 4.0)]),
    "tanh": (mp.tanh, REAL),
    "erf": (mp.erf, REAL[1:-2]),
    "ndtr": (mp.ncdf, REAL[:-2]),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), [-1e7, -500.0, *REAL[:-2]]),
    "normal_hazard": (hazard, [*REAL, 500.0, 1e7]),
    "normal_hazard_slope": (lambda x: hazard(x) * (hazard(x) - x), [*REAL, 500.0]),
    "normal_ratio": (lambda x: hazard(x) - x, [*REAL[1:], 500.0, 1e7]),
    "lgamma": (lambda x: mp.log(abs(mp.gamma(x))), [-4.3, -0.3, *POSITIVE]),
    "digamma": (mp.digamma, [-4.3, -0.3, *POSITIVE]),
    "polygamma": (lambda x: mp.psi(1, x), [-4.3, -0.3, *POSITIVE]),
    "less": (lambda a, b: mp.mpf(a < b), PAIRS),
    "less_equal": (lambda a, b: mp.mpf(a <= b), PAIRS),
    "equal": (lambda a, b: mp.mpf(a == b), PAIRS),
    "sign": (mp.sign, REAL),
    "floor": (mp.floor, REAL),
    "absolute": (abs, REAL),
    "minimum": (min, PAIRS),
    "maximum": (max, PAIRS),
    "where": (lambda c, a, b: a if abs(c) > 1e-9 else b, [(0.0, 1.5, 2.5), (1.0, 1.5, 2.5), (-2.0, 3.0, 4.0)]),
}
ELEMENTARY = {op.name: op for op in vars(ops).values() if isinstance(op, Primitive)}
ELEMENTARY.pop("constant")
EDGES = [0.0, -0.0, 5e-324, 1e-310, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 709.7, 710.0, -708.0, -746.0, 1e300]
EDGES += [-1e300, math.inf, -math.inf, math.nan]


def apply(name, *args):
    if name == "series":
        return ops.series(*args, 2, -1, 0.5, 3)
    return ELEMENTARY[name](*([1] if name in ("polygamma", "normal_ratio") else []), *args)


def cases(name):
    truth, points = TRUTHS[name]
    points = np.array(points).reshape(len(points), -1)
    return truth, points, [parameter(f"p{i}") for i in range(points.shape[1])]


def evaluate(outputs, points, evaluator):
    """Each output at each point, first as a parameter-only term and then as one inside the row loop."""
    names = [f"p{i}" for i in range(points.shape[1])]
    by_row = substitute(outputs, {parameter(name): parameter(name) * column("one") for name in names})
    program = Program([*outputs, *by_row], {name: i for i, name in enumerate(names)}, evaluator)
    return program.values(points, Rows(1, {"one": np.ones(1)}))[:, :, 0].reshape(2, len(outputs), len(points))


@pytest.mark.parametrize("name", ELEMENTARY)
def test_value_gradient_and_hessian_agree_with_mpmath(name):
    truth, points, variables = cases(name)
    node, size = apply(name, *variables), len(variables)
    slopes, curvatures = hessian(node, variables)
    pairs = list(itertools.combinations_with_replacement(range(size), 2))
    outputs = [node, *slopes, *(curvatures.get(pair, 0 * node) for pair in pairs)]
    orders = [[by.count(i) for i in range(size)] for by in [(), *((i,) for i in range(size)), *pairs]]
    with mp.workdps(60):
        expected = np.array([[float(mp.diff(truth, tuple(x), order)) for x in points.tolist()] for order in orders])
    expected[abs(expected) < 1e-250] = 0
    for evaluator in ("interpreter", "kernel"):
        for found in evaluate(outputs, points, evaluator):
            np.testing.assert_allclose(found[0], expected[0], rtol=2e-13)
            np.testing.assert_allclose(found[1:], expected[1:], rtol=1e-9 if "normal" in name else 1e-11, atol=1e-60)


@pytest.mark.parametrize("name", ELEMENTARY)
def test_kernel_agrees_with_numpy_at_the_edges(name):
    variables = cases(name)[2]
    points = np.array(list(itertools.product(EDGES[:: 1 if len(variables) < 4 else 4], repeat=len(variables))))
    if name in ("lgamma", "polygamma"):
        points = points[~((points[:, 0] > 0) & (points[:, 0] < 1e-308))]  # scipy's 1/x overflows
    outputs = [apply(name, *variables)]
    expected, found = (evaluate(outputs, points, evaluator) for evaluator in ("interpreter", "kernel"))
    np.testing.assert_allclose(found, expected, rtol=2e-13, atol=1e-320)


def test_constant_exponents_agree_with_numpy():
    exponents = [k / 2 for k in range(-18, 19) if k != 1] + [0.3, -1.7, 31.0, math.inf]
    points = np.array([*EDGES, 1.2345, -0.987])[:, None]
    with np.errstate(all="ignore"):
        expected = np.power(points.T, np.array(exponents)[:, None] + np.zeros(len(points)))
    for evaluator in ("interpreter", "kernel"):
        for found in evaluate([parameter("p0") ** k for k in exponents], points, evaluator):
            np.testing.assert_allclose(found, expected, rtol=2e-15)


def spread(rng, low, high, size=500):
    return np.exp(rng.uniform(math.log(low), math.log(high), size))


@pytest.mark.parametrize(
    ("name", "ulps", "draw"),
    [
        ("exp", 2, lambda r: [r.uniform(-745, 709.78, 500), r.uniform(-745, -707, 200), r.normal(size=500)]),
        ("log", 2, lambda r: [spread(r, 5e-324, 1e308), r.uniform(0.5, 2, 800), 1 + 1e-9 * r.normal(size=99)]),
        ("log1p", 2, lambda r: [spread(r, 1e-320, 1e308), r.uniform(-1, 2, 500), -spread(r, 1e-20, 1)]),
        ("expm1", 3, lambda r: [r.uniform(-50, 709.78, 500), r.normal(size=500), spread(r, 1e-320, 1)]),
        ("tanh", 4, lambda r: [r.normal(0, 3, 500), spread(r, 1e-300, 1)]),
        ("expit", 4, lambda r: [r.normal(0, 3, 500), r.uniform(-700, 50, 500)]),
        ("log_expit", 4, lambda r: [r.normal(0, 3, 500), r.uniform(-700, 700, 500)]),
        ("log1mexp", 4, lambda r: [-spread(r, 1e-20, 40)]),
        ("lgamma", 8, lambda r: [r.uniform(0, 12, 500), spread(r, 1e-300, 1e300, 99), r.normal(2, 1e-6, 20)]),
        ("digamma", 16, lambda r: [r.uniform(2.5, 12, 200), spread(r, 1e-300, 0.9, 99), spread(r, 9, 1e300, 99)]),
        ("polygamma", 16, lambda r: [r.uniform(0, 12, 60), spread(r, 1e-100, 1e100, 40)]),
        ("ndtr", 8, lambda r: [r.uniform(-37, 8, 500)]),
        ("log_ndtr", 8, lambda r: [r.uniform(-40, 8, 500), -spread(r, 1, 1e100, 50)]),
    ],
)
def test_vector_functions_are_accurate_to_a_few_ulp(name, ulps, draw):
    points = np.concatenate(draw(np.random.default_rng(1)))[:, None]
    found = evaluate([apply(name, parameter("p0"))], points, "kernel")[1, 0]
    assert worst_ulps(found, TRUTHS[name][0], points) <= ulps


def test_vector_power_is_accurate_for_large_results():
    rng = np.random.default_rng(2)
    base = np.concatenate([spread(rng, 1e-30, 1e30), rng.uniform(0.5, 2, 500)])
    points = np.column_stack([base, rng.uniform(-10, 10, 1000) * np.repeat([1, 10], 500)])
    found = evaluate([parameter("p0") ** parameter("p1")], points, "kernel")[1, 0]
    assert worst_ulps(found, mp.power, points) <= 3


def test_without_fma_none_is_emulated_and_the_digits_stay(monkeypatch):
    sources, build = [], jit.build
    monkeypatch.setattr(jit, "has_fma", lambda: False)
    monkeypatch.setattr(jit, "build", lambda source: sources.append(source) or build(source))
    test_vector_power_is_accurate_for_large_results()
    points = np.random.default_rng(3).uniform(-37, 8, (200, 1))
    assert worst_ulps(evaluate([ops.ndtr(parameter("p0"))], points, "kernel")[1, 0], mp.ncdf, points) <= 8
    assert len(sources) == 2
    assert not any("llvm.fma." in source for source in sources)


def worst_ulps(found, truth, points):
    with mp.workdps(40):
        exact = [truth(*map(mp.mpf, point)) for point in points.tolist()]
        return max(abs(mp.mpf(y) - t) / math.ulp(float(t)) for y, t in zip(found.tolist(), exact, strict=True))


@pytest.mark.parametrize("evaluator", ["interpreter", "kernel"])
def test_derivatives_stay_finite_where_the_value_is_at_a_limit(evaluator):
    a, b = parameter("p0"), parameter("p1")
    for node, point, expected in [
        (ops.logaddexp(a, b), [-math.inf, -math.inf], [0.5, 0.5]),
        (ops.logaddexp(a, b), [-math.inf, 3.0], [0.0, 1.0]),
        (ops.where(a > 0, ops.sqrt(a), b), [-1.0, 2.0], [0.0, 1.0]),
        (a**b, [0.0, 2.5], [0.0, 0.0]),
    ]:
        slopes, curvatures = hessian(node, [a, b])
        for found in evaluate([*slopes, *curvatures.values()], np.array([point]), evaluator):
            assert found[:2, 0].tolist() == expected
            assert np.isfinite(found).all()


def test_a_strong_zero_survives_a_comparison():
    a, b = parameter("a"), parameter("b")
    program = Program([ops.times(a, b) < 1], {"a": 0, "b": 1}, "interpreter")
    assert program.sums(np.array([[0.0, math.inf]]), NO_ROWS).tolist() == [[1.0]]


def test_a_power_lowered_for_a_derivative_keeps_its_edge_cases():
    a, b = parameter("p0"), parameter("p1")
    points = np.array(list(itertools.product(EDGES, [x for x in EDGES if abs(x) != 1e300])))
    outputs = [a**b, a ** (b - 1), a ** (b - 1 - 1)]
    expected, found = (evaluate(outputs, points, evaluator) for evaluator in ("interpreter", "kernel"))
    np.testing.assert_allclose(found, expected, rtol=2e-13, atol=1e-320)
