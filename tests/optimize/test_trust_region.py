"""The batched solver on functions with known maxima."""

import numpy as np
import pytest
from scipy import optimize

from thetahat.optimize.trust_region import trust_region_newton


class Function:
    """Minus one of scipy's test functions, with each coordinate in its own unit."""

    def __init__(self, parts, unit, low=-np.inf, high=np.inf):
        self.parts, self.unit = parts, np.asarray(unit, dtype=float)
        self.low, self.high, self.max_step = low * self.unit, high * self.unit, np.inf * self.unit

    def value_grad_hess(self, theta, dataset_index):
        value, score, hessian = (np.array([part(x) for x in theta / self.unit]) for part in self.parts)
        return -value, -score / self.unit, hessian / np.outer(self.unit, self.unit)


ROSENBROCK = optimize.rosen, optimize.rosen_der, optimize.rosen_hess


@pytest.mark.parametrize("unit", [[1, 1, 1], [1e-9, 1, 1e9]])
def test_rosenbrocks_function_in_any_units(unit):
    ends = trust_region_newton(Function(ROSENBROCK, unit), np.random.default_rng(0).uniform(-2, 2, (30, 3)) * unit)
    assert ends.converged.all()
    assert ends.theta / unit == pytest.approx(np.ones((30, 3)), abs=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_bounds_match_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(12, 6)) @ (np.eye(6) + 1), 3 * rng.normal(size=12)
    parts = lambda x: ((a @ x - b) ** 2).sum() / 2, lambda x: a.T @ (a @ x - b), lambda x: a.T @ a
    ends = trust_region_newton(Function(parts, np.ones(6), -0.3, 0.5), rng.uniform(-0.3, 0.5, (5, 6)))
    exact = optimize.lsq_linear(a, b, (-0.3, 0.5), method="bvls").x
    assert ends.converged.all()
    assert ends.theta == pytest.approx(np.tile(exact, (5, 1)), abs=1e-7)


def test_a_saddle_is_left_and_a_bad_problem_stops_no_other():
    parts = (
        lambda x: (x[0] ** 2 - 1) ** 2 + x[1] ** 2,
        lambda x: np.array([4 * x[0] * (x[0] ** 2 - 1), 2 * x[1]]),
        lambda x: np.diag([12 * x[0] ** 2 - 4, 2]),
    )
    ends = trust_region_newton(Function(parts, [1, 1]), np.array([[0.0, 0.0], [np.nan, 1.0], [3.0, 1.0]]))
    assert ends.converged.tolist() == [True, False, True]
    assert np.abs(ends.theta[[0, 2]]) == pytest.approx(np.array([[1, 0], [1, 0]]), abs=1e-6)


def test_held_coordinates_stay():
    ends = trust_region_newton(Function(ROSENBROCK, [1, 1]), np.array([[3.0, 0.0]]), held=np.array([[True, False]]))
    assert ends.theta[0] == pytest.approx([3, 9])


@pytest.mark.parametrize("count", [1, 40])
def test_the_information_is_that_of_the_end_although_the_last_step_may_go_unevaluated(count):
    size = np.array([1e8, 1.0])  # two Poisson means, of which one has far more data
    parts = lambda x: size @ (np.exp(x) - x), lambda x: size * np.expm1(x), lambda x: np.diag(size * np.exp(x))
    ends = trust_region_newton(Function(parts, [1, 1]), np.random.default_rng(count).normal(0, [1e-3, 0.1], (count, 2)))
    assert ends.converged.all()
    assert ends.theta == pytest.approx(np.zeros((count, 2)), abs=1e-6)
    assert np.einsum("bii->bi", ends.information) == pytest.approx(np.tile(size, (count, 1)), rel=2e-6)


def test_pruning_stops_only_a_run_that_cannot_catch_up():
    def parts(depth):  # a maximum at 0, and beyond 3 a slope that levels out at -depth
        return (
            lambda x: x[0] ** 2 if x[0] < 3 else depth + 1 / x[0],
            lambda x: 2 * x if x[0] < 3 else -1 / x**2,
            lambda x: np.eye(1) * (2 if x[0] < 3 else 2 / x[0] ** 3),
        )

    def run(depth, prune):
        return trust_region_newton(Function(parts(depth), [1]), np.array([[1.0], [4.0]]), iterations=20, prune=prune)

    assert run(50, prune=True).dominated.tolist() == [False, True]
    assert run(50, prune=True).theta[1, 0] < run(50, prune=False).theta[1, 0] / 10
    assert not run(5, prune=True).dominated.any()
    assert run(5, prune=True).theta == pytest.approx(run(5, prune=False).theta)


def test_a_run_that_stalls_at_a_kink_ends_early_and_has_not_converged():
    evaluations = []

    def value(x):
        evaluations.append(x)
        return abs(x[0]) + x[0] ** 2 / 2

    parts = value, lambda x: np.copysign(1, x) + x, lambda x: np.eye(1)
    ends = trust_region_newton(Function(parts, [1]), np.array([[0.7]]), iterations=1000)
    assert not ends.converged[0]
    assert ends.theta[0, 0] == pytest.approx(0, abs=1e-5)
    assert len(evaluations) < 100


def test_a_run_that_rises_for_ever_is_stopped_and_has_not_converged():
    line = Function((lambda x: -x[0], lambda x: -np.ones(1), lambda x: np.zeros((1, 1))), [1])
    line.max_step = np.ones(1)
    ends = trust_region_newton(line, np.zeros((1, 1)), iterations=1000)
    assert not ends.converged[0]
    assert 10 < ends.theta[0, 0] < 100
    assert ends.rising_logarithms(np.array([True])).all()
