"""The rules that choose a calibration, and that they do not depend on how a model is written."""

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th
from thetahat.estimate.estimates import Estimates
from thetahat.inference.calibration import Calibration, affordable_reps, least_exact, rows_per_parameter
from thetahat.inference.profile_intervals import has_certain_outcome
from thetahat.inference.profiles import beats_maximum

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

STEEP = stats.genpareto.ppf((np.arange(30) + 0.5) / 30, -0.7, 0, 2)


@pytest.mark.parametrize(
    ("value", "right", "expected"),
    [(7, "poisson(m)", 1), (0, "poisson(m)", 0), (300, "binomial(1000, m)", 300), (1.5, "normal(m, 1)", 1)],
)
def test_a_literal_is_as_informative_as_a_row(value, right, expected):
    for fit in (th.fit(f"{value} ~ {right}", None), th.fit(f"y ~ {right}", {"y": [value]})):
        assert rows_per_parameter(Estimates.of(fit.optimum)).tolist() == [expected]


@pytest.mark.parametrize(("value", "right", "certain"), [(0, "poisson(m)", True), (3, "poisson(m + 3); m > 0", False)])
def test_only_an_outcome_of_probability_one_is_certain(value, right, certain):
    for fit in (th.fit(f"{value} ~ {right}", None), th.fit(f"y ~ {right}", {"y": [value]})):
        assert has_certain_outcome(fit.optimum) is certain


def test_the_least_exact_calibration_is_reported():
    assert least_exact([Calibration.NONE, Calibration.T]) is Calibration.T
    assert least_exact([Calibration.SIMULATION, Calibration.R_STAR]) is Calibration.SIMULATION


def test_costly_tests_get_fewer_replicates():
    assert [affordable_reps(cost) for cost in (1, 4e4, 1e9)] == [999, 499, 199]


def test_rounding_in_a_large_log_likelihood_does_not_beat_the_maximum():
    assert beats_maximum(0.01, -100.0)
    assert not beats_maximum(0.01, -1e9)


@pytest.mark.parametrize("shape", ["-k", "k/1000", "-k; k > 0", "k^3 - 0.2", "-exp(k)"])
def test_a_shape_stops_at_minus_one_however_it_is_written(shape):
    expected = th.fit("y ~ gpd(s, k)", STEEP).interval("k", method="profile")
    found = th.fit(f"y ~ gpd(s, shape); shape = {shape}", STEEP).interval("shape", method="profile")
    assert tuple(found) == pytest.approx((-1, expected.high), abs=2e-3)
    assert "unbounded" in [finding.kind for finding in found.findings]


@pytest.mark.parametrize("target", ["a", "s"])
def test_a_shape_with_a_covariate_stops_at_minus_one_on_every_row(target):
    other = stats.genpareto.ppf((np.arange(30) + 0.5) / 30, -0.2, 0, 2)
    table = {"x": np.repeat([0, 1], 30), "y": np.r_[STEEP, other]}
    bounded = th.fit("y ~ gpd(s, a*(1 - x) + b*x); a >= -1; b >= -1", table).interval(target, method="profile")
    found = th.fit("y ~ gpd(s, a + b*x)", table).interval(target, method="profile")
    assert tuple(found) == pytest.approx(tuple(bounded), abs=2e-3)


@pytest.mark.parametrize("limit", [0.0, 3.0])
def test_a_profile_sets_out_from_an_active_constraint(limit):
    """The confidence region is a disc, cut by the line a + b = limit."""
    centre = limit / 2 + 0.25
    fit = th.fit(f"u ~ normal(a, 1); v ~ normal(b, 1); a + b < {limit}", {"u": [centre] * 8, "v": [centre] * 8})
    radius = np.sqrt(2 * 0.25**2 + stats.chi2.ppf(0.95, 1) / 8)
    highest = optimize.brentq(lambda a: np.hypot(a - centre, limit - a - centre) - radius, limit / 2, 9)
    assert tuple(fit.interval("a", method="profile")) == pytest.approx((centre - radius, highest), abs=1e-3)
    assert tuple(fit.interval("a + b", method="profile")) == pytest.approx(
        (2 * centre - radius * np.sqrt(2), limit), abs=1e-3
    )


def test_a_censored_shape_stops_at_minus_one_unless_a_censored_row_is_the_largest():
    def lower_end(censored):
        table = {"y": STEEP, "seen": np.arange(30) != censored}
        return th.fit("censored(y, seen) ~ gpd(s, k)", table).interval("k", method="profile").low

    assert lower_end(3) == pytest.approx(-1)
    assert lower_end(29) < -1.01


def test_a_negative_parameter_at_infinity_mirrors_the_positive_one():
    y = np.random.default_rng(0).poisson(3, 12).clip(1, 5)
    positive, negative = (th.fit(f"y ~ negative_binomial(m, {size})", y).interval("s") for size in ("s", "-s"))
    assert positive.high == np.inf
    assert (-negative.high, -negative.low) == pytest.approx(tuple(positive), rel=1e-3)


def test_one_row_with_a_nuisance_on_its_bound_has_the_profile_of_its_literals():
    model = "{} ~ poisson(s + b); {} ~ poisson(b); s > 0; b > 0"
    row, literals = th.fit(model.format("n", "m"), {"n": [3], "m": [0]}), th.fit(model.format(3, 0), None)
    highest = optimize.brentq(lambda s: 2 * (s - 3 - 3 * np.log(s / 3)) - stats.chi2.ppf(0.95, 1), 3, 20)
    for fit in (row, literals):
        assert fit.interval("s", method="profile").high == pytest.approx(highest, rel=1e-3)
