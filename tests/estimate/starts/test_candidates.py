"""Start values, where the right ones have a closed form."""

import numpy as np
import pytest

import thetahat as th
from thetahat.estimate.starts.candidates import StartCandidates, is_bare, typical_values
from thetahat.estimate.starts.change_points import places_to_try, possible_gain, scan_switches
from thetahat.estimate.starts.feasible import into_bounds
from thetahat.estimate.starts.given import with_start
from thetahat.estimate.starts.least_squares import is_least_squares, regress
from thetahat.optimize.maximise import maximise

X = np.linspace(1, 10, 30)
Y = 2 + 3 * X + np.sin(7 * X)
DATA = {"x": X, "y": Y}
LINE = np.polyfit(X, Y, 1)[::-1]
SD = np.std(Y - LINE[0] - LINE[1] * X)


def test_the_first_candidate_for_a_line_is_least_squares(likelihood_of):
    likelihood = likelihood_of("y ~ normal(a + b*x, s)", DATA)
    theta = StartCandidates(likelihood, likelihood.rows, np.random.default_rng(0), 3).theta
    assert likelihood.transform.constrain(theta[0]) == pytest.approx([*LINE, SD])
    assert likelihood.transform.constrain(regress(likelihood, np.ones(3))[0]) == pytest.approx([*LINE, SD])


def test_given_values_stay_in_every_candidate(likelihood_of):
    likelihood = likelihood_of("y ~ normal(a + b*x, s)", DATA)
    base, given = with_start(likelihood.transform, {"a": 0.5}, np.zeros(3))
    assert given.tolist() == [True, False, False]
    theta = StartCandidates(likelihood, likelihood.rows, np.random.default_rng(0), 3, base=base, given={"a"}).theta
    assert theta[:, :2] == pytest.approx(np.tile([0.5, X @ (Y - 0.5) / (X @ X)], (3, 1)))
    with pytest.raises(th.ModelError, match="s at -1, outside its range"):
        with_start(likelihood.transform, {"s": -1}, base)


@pytest.mark.parametrize(("text", "bare"), [("a", True), ("x*exp(a)", True), ("x", True), ("a + b*x", False)])
def test_a_bare_argument_is_known_or_one_parameter_behind_a_link(likelihood_of, text, bare):
    assert is_bare(likelihood_of("y ~ normal(a + b*x, s)", DATA).model.expression(text)) == bare


def test_a_bin_stands_for_its_middle_or_its_only_end(likelihood_of):
    likelihood = likelihood_of("between(lo, hi) ~ normal(m, s)", {"lo": [1, 4, -np.inf], "hi": [3, np.inf, 7]})
    assert typical_values(likelihood.observations[0], likelihood.rows).tolist() == [2, 4, 7]


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("normal(a*x^b, s)", True),
        ("normal(a*x, a)", False),
        ("normal(a*x, s + t*x)", False),
        ("lognormal(a*x, s)", False),
        ("laplace(a*x, s)", False),
    ],
)
def test_least_squares_needs_a_normal_whose_spread_is_apart_from_its_mean(likelihood_of, family, expected):
    assert is_least_squares(likelihood_of(f"y ~ {family}", DATA)) == expected


def test_only_points_outside_a_bound_are_moved_and_they_end_inside(likelihood_of):
    likelihood = likelihood_of("y ~ normal(a + b*x, 1); a^2 + b^2 < 4", DATA)
    theta = into_bounds(likelihood, np.array([[1.0, 1], [5, -7], [2, 0]]), likelihood.rows)
    assert theta[0].tolist() == [1, 1]
    assert ((theta**2).sum(axis=1) < 4).all()


def test_a_step_is_moved_to_the_best_split(likelihood_of):
    likelihood = likelihood_of("y ~ normal(a*(x > c), 1)", {"x": np.arange(20), "y": 3.0 * (np.arange(20) > 13)})
    found = scan_switches(likelihood, maximise(likelihood, np.array([[1.0, 2.5]])))
    assert found.theta[found.value.argmax()] == pytest.approx([3, 13.5])


def test_all_near_places_are_tried_and_few_far_ones():
    assert places_to_try(30, 4).tolist() == list(range(30))
    places = places_to_try(10**6, 5000)
    assert np.isin(np.arange(4960, 5040), places).all()
    assert len(places) < 300
    assert np.diff(places).max() < 20_000


def test_the_possible_gain_is_that_of_a_parabola_if_it_is_convex(runs):
    results = runs([0, 0])
    results.score[:] = -3
    results.information[1] = -4
    assert possible_gain(results, 0, np.full(2, 0.5)).tolist() == [1.5, 2]
