"""States and their derivatives against closed forms, matrix exponentials and scipy, compiled and on NumPy."""

import pickle

import numpy as np
import pytest
from scipy import integrate, linalg, special

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import ONE, ZERO, column, constant, lift, parameter
from thetahat.engine.implicit import compute
from thetahat.engine.ode import solver
from thetahat.engine.ode.states import ROUGH, solution, solved_in, solver_limits

T, X, Y, Z = map(column, "txyz")
A, B, C = map(parameter, "abc")


@pytest.fixture(params=["compiled", "numpy"])
def backend(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(solver, "can_compile", lambda: False)
    monkeypatch.setattr("thetahat.engine.ode.states._RECENT._by_content", {})


def solved(rates, initial, start=0.0):
    return solution(list(map(lift, rates)), list(map(lift, initial)), [X, Y, Z][: len(rates)], T, lift(start))


def at(exprs, times, a=1.0, b=1.0, c=1.0):
    times = np.asarray(times, dtype=float)
    given = {T: times, A: np.float64(a), B: np.float64(b), C: np.float64(c)}
    return np.array([np.broadcast_to(value, times.shape) for value in compute(exprs, given)])


def with_derivatives(expr):
    slopes, pairs = hessian(expr, [A, B, C, T])
    return [expr, *slopes, *(pairs.get((i, j), ZERO) for i in range(4) for j in range(i, 4))]


def assert_same(state, exact, times, **values):
    found, wanted = (at(with_derivatives(each), times, **values) for each in (state, exact))
    np.testing.assert_allclose(found[0], wanted[0], rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(found, wanted, rtol=2e-6, atol=2e-7)


def test_logistic_growth_from_an_estimated_time_forwards_and_backwards(backend):
    (state,) = solved([A * X * (1 - X / B)], [0.1], start=C)
    exact = B / (1 + (B / 0.1 - 1) * ops.exp(-A * (T - C)))
    assert_same(state, exact, [3, -1, 0.5, 7, 3, 0], a=1.3, b=4, c=0.5)


def test_a_right_side_that_uses_the_time():
    (state,) = solved([-A * T * X], [B], start=C)
    assert_same(state, B * ops.exp(-A * (T**2 - C**2) / 2), [0, 1, 2, 3], a=0.7, b=2, c=1.5)


def test_third_derivatives():
    (state,) = solved([-A * X], [B])
    third = [gradient(gradient(gradient(each, [A])[0], [A])[0], [A, B]) for each in (state, B * ops.exp(-A * T))]
    np.testing.assert_allclose(*(at(each, [1, 2], a=0.5) for each in third), rtol=1e-6)


def test_a_linear_system_is_its_matrix_exponential():
    states = solved([-(A + B) * X + C * Y, A * X - C * Y, B * X], [1, 0, 0])
    matrix = np.array([[-2.5, 0.3, 0], [2, -0.3, 0], [0.5, 0, 0]])
    wanted = np.transpose([linalg.expm(matrix * t)[:, 0] for t in (0.1, 1, 20)])
    np.testing.assert_allclose(at(states, [0.1, 1, 20], 2, 0.5, 0.3), wanted, rtol=1e-8)
    assert solved_in(states)[0].arguments == (C, A, B)  # -(a + b) is no argument of its own


@pytest.mark.parametrize(("second", "gram"), [(1e-9, 1e20), (1e9, 1e-20)])
def test_units_do_not_matter(second, gram):
    states = solved([(A - B * Y) * X, (B * X - A) * Y], [C, C / 3])
    times = np.linspace(0, 20, 7)
    scaled = at(states, times * second, 1 / second, 0.5 / second / gram, gram) / gram
    np.testing.assert_allclose(scaled, at(states, times, 1, 0.5, 1), rtol=1e-9)


def test_a_long_decay_keeps_its_relative_accuracy():
    np.testing.assert_allclose(at(solved([-A * X], [1]), [5, 10, 20])[0], np.exp([-5, -10, -20]), rtol=1e-5)


def test_a_state_that_has_decayed_to_nothing_is_not_negative():
    (state,) = solved([-A * X], [1])
    found = compute([state], {T: np.linspace(1, 10, 10), A: np.geomspace(10, 1e6, 24)[:, None]})[0]
    assert (found >= 0).all()
    assert (found[:, 3:] < 1e-13).all()


def test_a_long_chain_that_starts_empty():
    leaves = [column(f"y{k}") for k in range(16)]
    rates = [A * (before - own) for before, own in zip([ZERO, *leaves], leaves, strict=False)]
    last = solution(rates, [ONE] + [ZERO] * 15, leaves, T, ZERO)[-1]
    times = np.array([3.0, 15, 30])
    np.testing.assert_allclose(at([last], times)[0], times**15 * np.exp(-times) / special.factorial(15), rtol=1e-8)


def test_a_fractional_power_of_the_time():
    np.testing.assert_allclose(at(solved([A * ops.sqrt(T)], [0]), [1, 4])[0], [2 / 3, 16 / 3], rtol=1e-8)


def test_robertsons_stiff_reaction():
    def rates(t, y, a=0.04, b=3e7, c=1e4):
        return [c * y[1] * y[2] - a * y[0], a * y[0] - c * y[1] * y[2] - b * y[1] ** 2, b * y[1] ** 2]

    times = np.logspace(-4, 5, 10)
    wanted = integrate.odeint(rates, [1, 0, 0], [0, *times], rtol=1e-12, atol=1e-22, tfirst=True, mxstep=50_000)[1:].T
    found = at(solved(rates(T, [X, Y, Z], A, B, C), [1, 0, 0]), times, 0.04, 3e7, 1e4)
    np.testing.assert_allclose(found, wanted, rtol=1e-7)


def test_derivatives_of_a_stiff_system_with_an_input(backend):
    _, state = solved([-A * X + A * C * T, X - B * Y], [0, 0])
    slow = C * (T / B - (1 / B + 1 / A) / B * (1 - ops.exp(-B * T)))
    exact = slow + C / A * (ops.exp(-B * T) - ops.exp(-A * T)) / (A - B)
    assert_same(state, exact, [0.5, 1], a=1e6, b=0.7, c=2)


def test_an_infusion_whose_start_and_length_are_estimated(backend):
    (state,) = solved([ops.where((B < T) * (T <= B + C), 2 / C, 0) - A * X], [0])
    infused = ops.minimum(ops.maximum(T - B, 0), C)
    exact = 2 / C / A * (1 - ops.exp(-A * infused)) * ops.exp(-A * (T - B - infused))
    assert_same(state, exact, [0.5, 1.5, 4], a=0.6, b=1, c=2)


def test_a_kink_at_an_estimated_time():
    (state,) = solved([A * ops.maximum(T - B, 0) - C * X], [0])
    late = ops.maximum(T - B, 0)
    assert_same(state, A * (late / C + ops.expm1(-C * late) / C**2), [0.5, 2, 3], a=2, b=1.2, c=0.4)


def test_a_switch_that_a_state_sets_off(backend):
    (state,) = solved([ops.where(X > B, -A * X, -C * X)], [3])
    reached = ops.log(3 / B) / A
    exact = ops.where(reached > T, 3 * ops.exp(-A * T), B * ops.exp(-C * (T - reached)))
    assert_same(state, exact, [0.5, 2, 3], a=1, b=1.2, c=0.3)


def test_a_tank_that_runs_dry():
    (state,) = solved([-A * ops.sqrt(ops.maximum(X, 0))], [1])
    np.testing.assert_allclose(at([state], [1, 1.9, 3])[0], [0.25, 0.0025, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ((T > 5) * (T < 5.000001), 1e-6),
        (abs(T - 5) < 1e-4, 2e-4),
        ((T - 5) ** 2 < 1e-8, 2e-4),
        (ops.exp(-(((T - 5) / 1e-3) ** 2)), np.sqrt(np.pi) * 1e-3),
        (T - 24 * ops.floor(T / 24) < 1e-3, 5e-3),
        (ops.sin(T) > np.cos(1e-2), 16 * 2e-2),
    ],
)
def test_a_short_pulse_is_not_stepped_over(pulse, area):
    assert at(solved([A * pulse], [0]), [100])[0, 0] == pytest.approx(area, rel=1e-4)


def test_doses_at_an_estimated_interval():
    (state,) = solved([ops.where(T - B * ops.floor(T / B) < C, 1, 0) - A * X], [0])
    doses = (ops.expm1(A * C) / A * ops.exp(-A * (T - k * B)) for k in range(3))
    assert_same(state, sum(doses, ZERO), [5, 5.5], a=0.3, b=2, c=0.5)


def test_a_solution_that_blows_up_is_undefined_from_there_on():
    np.testing.assert_allclose(at(solved([A * X**2], [1]), [0.5, 1.5, np.nan])[0], [2, np.nan, np.nan], rtol=1e-8)


def test_too_many_steps_and_a_slide_along_a_switch_are_undefined():
    oscillator = solved([Y, -A * X], [1, 0])
    assert np.isnan(at(oscillator, [1e9])).all()
    with solver_limits(ROUGH):
        assert np.isnan(at(oscillator, [3e3])).all()
    assert at(oscillator, [3e3])[0, 0] == pytest.approx(np.cos(3e3), abs=1e-6)
    np.testing.assert_allclose(at(solved([ops.where(X > 0, -A, A)], [1]), [0.5, 2])[0], [0.5, np.nan])


def test_each_combination_of_arguments_is_solved_along_its_own_times():
    rng = np.random.default_rng(0)
    dose, times, rates = rng.choice([1.0, 2, 5], 40), rng.choice(9, 40) / 2, rng.uniform(0.1, 2, (300, 1))
    (state,) = solved([-A * X], [column("dose")])
    found = compute([state], {T: times, A: rates, column("dose"): dose})[0]
    np.testing.assert_allclose(found, dose * np.exp(-rates * times), rtol=1e-8)


def test_an_operation_without_a_compiled_form():
    (state,) = solved([ops.polygamma(2, A + T)], [0])
    assert at([state], [2])[0, 0] == pytest.approx(special.polygamma(1, 3) - special.polygamma(1, 1), rel=1e-9)


def test_a_state_pickles_and_is_its_initial_value_at_the_start():
    (state,) = solved([-A * X], [B])
    slope = gradient(state, [A])[0]
    assert pickle.loads(pickle.dumps(slope)) is slope
    assert state.op(constant(0), *state.args[1:]) is B


@pytest.mark.parametrize("half_saturation", [1e-3, 1e-11])
def test_a_step_does_not_jump_over_a_pole(half_saturation):
    found = at(solved([-A * X / (B + X)], [2.3]), [1, 3, 10], b=half_saturation)[0]
    exact = half_saturation * special.wrightomega(np.log(2.3 / half_saturation) + 1.3 / half_saturation)
    np.testing.assert_allclose(found, [exact, 0, 0], atol=1e-9)
