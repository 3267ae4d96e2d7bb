"""The status of each coordinate, and the parts that it is made of, on tables small enough to solve by hand."""

import numpy as np
import pytest
from scipy import stats

from thetahat.estimate.diagnosis.active import outside_regular_regions, step_positions
from thetahat.estimate.diagnosis.diagnostics import OptimumDiagnostics
from thetahat.estimate.diagnosis.impossible import impossible_rows
from thetahat.estimate.diagnosis.ridges import echelon_pivots, find_ridges
from thetahat.estimate.diagnosis.signal import is_insignificant, without_signal
from thetahat.estimate.search import search
from thetahat.estimate.status import Status
from thetahat.language.factor import arguments_of

X = np.arange(1.0, 8)
DATA = {"x": X, "y": np.array([1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4]), "z": X > 3}
NONE = Status.NO_STANDARD_ERROR


def best_run(likelihood):
    results = search(likelihood, np.random.default_rng(0))
    return results[[results.value.argmax()]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ normal(m, s)", {}),
        ("y ~ normal(m, s); m < 1", {"m": Status.AT_BOUND | NONE}),
        ("y ~ uniform(0, b)", {"b": Status.ON_EDGE | NONE}),
        ("y ~ laplace(m, s)", {"m": Status.ON_KINK | NONE}),
        ("y ~ student_t(df, m, s)", {"df": Status.DIVERGING | NONE}),
        ("y ~ normal(a + b, s)", {"b": Status.ON_RIDGE}),
        ("z ~ bernoulli(expit(a + b*x))", dict.fromkeys("ab", Status.SEPARATED | NONE)),
    ],
)
def test_the_status_of_each_coordinate(likelihood_of, text, expected):
    likelihood = likelihood_of(text, DATA)
    with np.errstate(all="ignore"):
        status = OptimumDiagnostics(likelihood, best_run(likelihood)).optimum().status
    assert {label: flags for label, flags in zip(likelihood.transform.labels, status, strict=True) if flags} == expected


def test_the_covariance_on_an_active_constraint_leaves_its_sum_no_variance(likelihood_of):
    likelihood = likelihood_of("y ~ normal(a + b*x, 1); a + 9*b < 5", DATA)
    optimum = OptimumDiagnostics(likelihood, best_run(likelihood)).optimum()
    assert optimum.has(Status.BOUNDARY)
    gradients = optimum.gradients([likelihood.model.expression(text) for text in ("a + 9*b", "b")])
    variances = np.diag(gradients @ optimum.covariance @ gradients.T)
    assert variances == pytest.approx([0, 1 / np.sum((X - 9) ** 2)], abs=1e-9)


@pytest.mark.parametrize(
    ("mean", "determined"),
    [("a + b*x", ()), ("a + 2*b", ("a + 2*b",)), ("a*b*x", ("a*b",)), ("a*x/b^2", ("a/b^2",))],
)
def test_a_ridge_names_what_is_determined(likelihood_of, mean, determined):
    likelihood = likelihood_of(f"y ~ normal({mean}, 1)", DATA)
    result = best_run(likelihood)
    ridges = find_ridges(likelihood, result.theta[0], result.information[0], likelihood.free)
    assert ridges.determined == determined
    assert ridges.redundant.sum() == ridges.directions.shape[1] == len(determined)


def test_singular_information_at_one_point_is_no_ridge(likelihood_of):
    likelihood = likelihood_of("y ~ normal(a + b*x, 1)", DATA)
    assert not find_ridges(likelihood, np.ones(2), np.ones((2, 2)), likelihood.free).redundant.any()


def test_a_pivot_is_the_last_entry_that_is_not_small():
    assert echelon_pivots(np.array([[1, 0.5, 0.01], [1, 0.5, 2]])) == [1, 2]


def test_only_the_position_of_a_step_lacks_a_gradient(likelihood_of):
    likelihood = likelihood_of("y ~ normal(a*(x > c) + (x > d)*(x - d), 1)", DATA)
    assert step_positions(arguments_of(likelihood.observations)) == {"c"}


@pytest.mark.parametrize(
    ("shape", "expected"), [("k", [True, True, False, False]), ("-k", [False, False, False, True])]
)
def test_the_regular_region_is_a_condition_on_the_argument(likelihood_of, shape, expected):
    likelihood = likelihood_of(f"y ~ gev(0, 20, {shape})", DATA)
    found = outside_regular_regions(likelihood, np.array([[-0.7], [-0.5], [-0.4], [0.7]]), np.zeros(4, dtype=int))
    assert {statement: mask.tolist() for statement, mask in found.items()} == {"gev's shape is -1/2 or less": expected}


@pytest.mark.parametrize(("n", "level"), [(30, 0.001), (9, 0.01)])
def test_a_curve_is_tested_at_the_documented_levels(n, level):
    either_side, sizes = np.array([0.99, 1.01]), np.full(2, n)
    known = stats.chi2.isf(level, 2) * either_side
    estimated = stats.f.isf(level, 2, n - 3) * 2 * n / (n - 3) * either_side
    assert is_insignificant(known, sizes, 3, 2, known_scatter=True).tolist() == [True, False]
    assert is_insignificant(estimated, sizes, 3, 2, known_scatter=False).tolist() == [True, False]


def test_a_faint_curve_leaves_its_nonlinear_parameter_without_signal(likelihood_of):
    likelihood = likelihood_of("y ~ normal(h*sin(w*x), 1)", DATA)
    found = without_signal(likelihood, np.array([[0.1, 1], [9, 1]]), np.zeros(2, dtype=int))
    assert found.tolist() == [[False, True], [False, False]]


def test_the_impossible_rows_are_those_that_no_parameter_helps(likelihood_of):
    likelihood = likelihood_of("y ~ poisson(m*x)", {"x": [1, 0, 0, 2], "y": [1, 0, 3, 2]})
    assert impossible_rows(likelihood).tolist() == [False, False, True, False]
