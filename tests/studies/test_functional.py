import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th
from thetahat.report.canvas import offscreen
from thetahat.studies.functional import mostly_tied, one_row_dominates, pile_up


@pytest.fixture
def x():
    return np.random.default_rng(0).gamma(2, size=60)


@pytest.fixture
def y(x):
    return x + np.random.default_rng(1).normal(size=60)


def test_the_mean_and_variance_have_their_exact_bootstrap_figures(x):
    mean, variance = th.functional("mean", x), th.functional("variance", x, reps=40_000)
    assert (mean.estimate, variance.estimate) == (x.mean(), x.var())
    assert mean.se == pytest.approx(x.std() / 60**0.5, rel=0.03)
    assert variance.bias == pytest.approx(-x.var() / 60, abs=3 * variance.se / 200)
    assert mean.ok
    assert not mean.findings


@pytest.mark.parametrize("method", ["bca", "percentile", "basic"])
def test_intervals_are_scipys_on_the_same_resamples(method, x):
    ours = th.functional(np.std, x, reps=2000)
    earlier = stats.bootstrap((x,), np.std, n_resamples=20)
    earlier.bootstrap_distribution = ours.replicates
    theirs = stats.bootstrap((x,), np.std, n_resamples=0, bootstrap_result=earlier, method=method, confidence_level=0.9)
    assert tuple(ours.interval(0.9, method)) == pytest.approx(theirs.confidence_interval)
    assert ours.se == pytest.approx(theirs.standard_error)


def test_the_grouped_jackknife_gives_the_skew_of_many_rows():
    values = np.random.default_rng(0).lognormal(size=6000)
    assert th.functional("mean", values, reps=20)._acceleration == pytest.approx(
        stats.skew(values) / 6 / 6000**0.5, 0.3
    )


def test_a_median_is_covered():
    samples = np.random.default_rng(2).exponential(size=(100, 41))
    results = [th.functional(np.median, values, level=0.9, reps=300) for values in samples]
    assert np.mean([result.low < np.log(2) < result.high for result in results]) == pytest.approx(0.9, abs=0.07)
    assert not any(result.findings for result in results)


def test_columns_stay_paired_however_they_come(x, y):
    frame, options = pd.DataFrame({"a": [*x, np.nan], "note": "text", "b": [*y, 1]}), {"reps": 100}
    expected = th.functional("correlation", frame, "a", "b", **options)
    assert (expected.estimate, expected.n, expected.dropped) == (pytest.approx(np.corrcoef(x, y)[0, 1]), 60, 1)
    assert isinstance(expected.table(), pd.DataFrame)
    for result in (
        th.functional(lambda a, b: np.corrcoef(a, b)[0, 1], x, y, **options),
        th.functional(stats.pearsonr, (x, y), **options),
        th.functional("correlation", np.c_[x * 1e-200, y * 1e200], **options, workers=2),
    ):
        np.testing.assert_allclose(result.replicates, expected.replicates)


def test_a_statistic_may_be_an_array(x, y):
    quartiles = th.functional("quantile", x, p=[0.25, 0.75], reps=200)
    upper = th.functional("quantile", x, p=0.75, reps=200)
    assert (quartiles.estimate[1], quartiles.se[1]) == pytest.approx((np.quantile(x, 0.75), upper.se))
    assert tuple(quartiles.interval()[1]) == (upper.low, upper.high)
    line = th.functional(lambda a, b: np.polyfit(a, b, 1), x, y, reps=300)
    sandwich = np.linalg.norm((x - x.mean()) * (y - np.polyval(line.estimate, x))) / (60 * x.var())
    assert line.se[0] == pytest.approx(sandwich, rel=0.15)


def test_weights_are_repeated_rows_and_seeds_repeat(x):
    counts = np.arange(60) % 3
    weighted = th.functional("sd", {"x": x, "count": counts}, weights="count", reps=100)
    assert weighted.to_dict() == th.functional("sd", {"x": x.repeat(counts)}, reps=100).to_dict()
    assert weighted.se != th.functional("sd", x, weights=counts, reps=100, seed=1).se


def test_a_function_that_sorts_in_place_harms_nothing(x):
    before = x.copy()
    assert th.functional(lambda v: v.sort() or v[30], x, reps=50).estimate == np.sort(before)[30]
    np.testing.assert_array_equal(x, before)


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
@pytest.mark.parametrize(
    ("statistic", "change", "kind", "ok"),
    [
        (np.max, lambda x: x, "nonregular", False),
        (lambda v: np.quantile(v, 0.99), lambda x: x, "nonregular", False),
        ("mean", lambda x: x[:4], "too_few_data", False),
        ("mean", lambda x: 0 * x + 0.1, "ties", False),
        ("median", np.round, "ties", True),
        ("mean", lambda x: np.r_[x, 500], "outliers", True),
        (lambda v: 1 / int((v > 100).sum()), lambda x: np.r_[x, 500], "not_converged", False),
    ],
)
def test_doubts_are_findings(statistic, change, kind, ok, x):
    result = th.functional(statistic, change(x), reps=500)
    assert (result.findings[0].kind, result.ok) == (kind, ok)
    assert kind in str(result)


def test_prints_and_plots(x):
    result = th.functional("median", {r"$\bad$": x}, reps=200)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["high"] == result.high
    assert f"{result.estimate:.5g}" in str(result)
    with offscreen():
        figure = result.plot()
    figure.draw_without_rendering()
    assert sum(bar.get_height() for bar in figure.axes[0].containers[0]) == 200


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: th.functional("medain", x), th.ModelError, "Did you mean median"),
        (lambda x: th.functional(x, np.mean), th.Error, "Cannot read"),
        (lambda x: th.functional("quantile", x), th.ModelError, "p=0.9"),
        (lambda x: th.functional("correlation", x), th.ModelError, "two columns"),
        (lambda x: th.functional(np.mean, x, x), th.ModelError, "fewer columns"),
        (lambda x: th.functional(str, x), th.ModelError, "must return a number"),
        (lambda x: th.functional("correlation", x, 0 * x), th.FitError, "constant"),
        (lambda x: th.functional("correlation", x, x[1:]), th.DataError, "equally long"),
        (lambda x: th.functional("mean", x, weights=x), th.DataError, "whole numbers"),
        (lambda x: th.functional("mean", x, level=95), th.ModelError, "0.95"),
        (lambda x: th.functional("mean", [1, np.inf]), th.DataError, "row 2"),
    ],
)
def test_bad_input_is_named(call, error, message, x):
    with pytest.raises(error, match=message):
        call(x)


def test_replicates_pile_up_on_one_side_or_on_an_extreme():
    even = np.linspace(-1, 1, 100)
    replicates = np.array([even, np.minimum(even, 0), np.where(even > 0.5, 9, even)])
    assert pile_up(replicates, np.zeros((3, 1)), np.array([[-9.0, 9]])).tolist() == [False, True, True]
    assert mostly_tied(replicates, np.zeros((3, 1))).tolist() == [False, True, False]


def test_one_row_dominates_only_among_many():
    influence = np.array([[1, 0.5, 0.5], [1, 1, 0.5], [0, 0, 0]])
    assert one_row_dominates(influence, 20).tolist() == [True, False, False]
    assert not one_row_dominates(influence, 19).any()
