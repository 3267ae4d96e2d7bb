"""Audits against closed forms, and against fits of the very data sets that they drew."""

import json
import math
import pickle
import tracemalloc
from concurrent.futures import Future

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import thetahat as th

NORMAL, AT = "y ~ normal(mu, sd); v = sd^2", {"mu": 1.0, "sd": 2.0}


def row(rows, **wanted):
    (found,) = [x for x in rows if wanted.items() <= x.items()]
    return found


def agrees(found, key, truth):
    return abs(found[key] - truth) < 3.5 * found[f"{key}_se"]


def recorder():
    seen = []
    return seen, lambda data: seen.append(data) or 0.0


@pytest.fixture(scope="module")
def normal():
    estimators = {"ml": "ml", "median": np.median, "unbiased": lambda y: y.var(ddof=1)}
    return th.audit(NORMAL, truth=AT, n=15, estimators=estimators, intervals=["wald", "profile"], reps=2000)


def test_table_has_a_row_for_each_estimator_and_target(normal):
    table = normal.table()
    figures = ["bias", "variance", "mse", "efficiency", "failed"]
    assert {"n", "estimator", "target", "bound", *figures, *(f"{x}_se" for x in figures)} <= set(table.columns)
    pairs = [("ml", "mu"), ("ml", "sd"), ("ml", "v"), ("median", "mu"), ("unbiased", "v")]
    assert table.select("estimator", "target").rows() == pairs
    assert json.loads(json.dumps(normal.to_dict(), allow_nan=False))["rows"][0]["bound"] == pytest.approx(4 / 15)
    assert normal.ok
    assert "unbiased is taken to estimate v" in str(normal)


def test_mse_is_squared_bias_plus_variance(normal):
    for found in normal.rows:
        errors = normal.estimates(found["target"], found["estimator"]) - found["truth"]
        assert found["mse"] == pytest.approx(found["bias"] ** 2 + found["variance"], rel=1e-12)
        assert found["mse"] == pytest.approx(np.mean(errors**2))


def test_ml_variance_of_a_normal_is_biased_by_one_nth(normal):
    ml, unbiased = row(normal.rows, estimator="ml", target="v"), row(normal.rows, estimator="unbiased")
    assert agrees(ml, "bias", -4 / 15)
    assert agrees(unbiased, "bias", 0)
    assert agrees(unbiased, "efficiency", 14 / 15)
    assert ml["bound"] == pytest.approx(2 * 16 / 15)
    assert agrees(ml, "biased_bound", (14 / 15) ** 2 * 2 * 16 / 15)
    assert agrees(ml, "skewness", math.sqrt(8 / 14))
    np.testing.assert_allclose(normal.estimates("v", "ml"), normal.estimates("v", "unbiased") * 14 / 15, rtol=1e-6)


def test_coverage_and_pulls_follow_students_t(normal):
    z = special.ndtri(0.975)
    wald, profile = (row(normal.intervals, interval=name, target="mu") for name in ("wald", "profile"))
    assert agrees(wald, "coverage", 1 - 2 * stats.t.sf(z * math.sqrt(14 / 15), 14))
    assert agrees(profile, "coverage", 1 - 2 * stats.t.sf(math.sqrt(14 * math.expm1(z * z / 15)), 14))
    assert agrees(wald, "width", 2 * z * 2 * stats.chi.mean(14) / 15)
    variance = row(normal.intervals, interval="wald", target="v")
    assert agrees(variance, "miss_above", stats.chi2.cdf(15 / (1 + z * math.sqrt(2 / 15)), 14))
    assert variance["coverage"] + variance["miss_below"] + variance["miss_above"] == pytest.approx(1)
    assert stats.kstest(normal.pulls("mu") * math.sqrt(14 / 15), stats.t(14).cdf).pvalue > 0.01


def test_monte_carlo_errors_match_the_scatter_between_seeds():
    options = {"truth": {"m": 2}, "n": 20, "estimators": np.median, "reps": 200}
    rows = [th.audit("y ~ exponential(1/m)", seed=seed, **options).rows[0] for seed in range(40)]
    for key in ("bias", "variance", "mse", "efficiency", "biased_bound", "nonnormality"):
        assert 0.55 < np.std([x[key] for x in rows]) / np.mean([x[f"{key}_se"] for x in rows]) < 1.5, key


def test_efficiency_of_the_median_tends_to_two_over_pi():
    found = th.audit("y ~ normal(mu, 1)", truth={"mu": 0}, n=[3, 301], estimators={"median": np.median}, reps=5000)
    assert agrees(found.rows[0], "efficiency", 1 / 3 / (1 - math.sqrt(3) / math.pi))
    assert agrees(found.rows[1], "efficiency", 2 / math.pi)
    assert found.rows[1]["efficiency_se"] < 0.015


def test_shrinkage_beats_the_unbiased_bound_only_near_its_prior_mean():
    model, estimators = "y ~ normal(mu, 1); mu ~ normal(0, 0.5)", ["ml", "map", "posterior_mean"]
    near, far = (th.audit(model, truth={"mu": mu}, n=4, estimators=estimators, reps=100) for mu in (0.1, 3))
    for name in estimators[1:]:
        np.testing.assert_allclose(near.estimates("mu", name), near.estimates("mu", "ml") / 2, atol=1e-7)
        found = row(near.rows, estimator=name)
        assert agrees(found, "mse", 1 / 16 + 0.05**2)
        assert found["mse"] < found["bound"] == pytest.approx(1 / 4)
        assert found["biased_bound"] == pytest.approx(1 / 16)
        assert row(far.rows, estimator=name)["efficiency"] < 0.2


def test_maximum_of_a_uniform_converges_as_one_over_n():
    estimators = {"ml": "ml", "max": np.max, "moments": lambda y: 2 * y.mean(), "short": lambda y: 1.5 * y.mean()}
    found = th.audit("y ~ uniform(0, t)", truth={"t": 2}, n=[200, 50], estimators=estimators, reps=500)
    np.testing.assert_allclose(found.estimates("t", "ml"), found.estimates("t", "max"), rtol=1e-7)
    assert agrees(row(found.rows, estimator="ml", n=50), "bias", -2 / 51)
    ml, moments, short = (row(found.convergence, estimator=name) for name in ("ml", "moments", "short"))
    assert agrees(ml, "rate", 1)
    assert agrees(moments, "rate", 0.5)
    assert [x["consistent"] for x in (ml, moments, short)] == [True, True, False]
    assert moments["nonnormality_last"] < 0.05 < 0.12 < ml["nonnormality_last"]
    assert math.isnan(found.rows[0]["bound"])
    assert "does not apply" in found.notes[0]


def test_profile_on_an_edge_has_its_exact_coverage():
    found = th.audit("y ~ uniform(0, t)", truth={"t": 2}, n=10, intervals="profile", reps=200)
    inside = found.estimates() * math.exp(special.ndtri(0.975) ** 2 / 20) >= 2
    assert found.intervals[0]["coverage"] == pytest.approx(inside.mean())


def test_mean_loses_to_the_median_under_contamination():
    dirty = "y ~ mixture(0.9, normal(mu, 1), normal(mu, 10))"
    estimators = {"mean": "ml", "median": np.median}
    found = th.audit("y ~ normal(mu, sd)", {"mu": 5}, 40, estimators, true_model=dirty, reps=500)
    mean, median = (row(found.rows, estimator=name, target="mu") for name in estimators)
    assert agrees(mean, "mse", 10.9 / 40)
    assert median["mse"] < mean["mse"] / 4
    assert found.truth == pytest.approx({"mu": 5, "sd": math.sqrt(10.9)})


def test_ml_under_a_wrong_family_tends_to_the_kl_closest_member():
    found = th.audit("lognormal", "y ~ gamma(3, 2)", n=[20, 1000], intervals=["wald", "sandwich"], reps=200)
    closest = float(special.digamma(3)) - math.log(2), math.sqrt(special.polygamma(1, 3))
    assert list(found.truth.values()) == pytest.approx(closest, rel=1e-6)
    for shift in ((0.01, 0), (-0.01, 0), (0, 0.01), (0, -0.01)):
        assert th.kl("gamma(3, 2)", f"lognormal{closest}") < th.kl(
            "gamma(3, 2)", "lognormal({}, {})".format(*np.add(closest, shift))
        )
    assert all(agrees(x, "bias", 0) and x["mse"] < 1e-3 for x in found.rows if x["n"] == 1000)
    assert all(x["consistent"] for x in found.convergence)
    assert agrees(row(found.intervals, n=1000, interval="sandwich", target="sdlog"), "coverage", 0.95)


def test_closest_line_to_a_curve_is_its_least_squares_line():
    x = np.linspace(0, 2, 20)
    found = th.audit("y ~ normal(a + b*x, s)", true_model="y ~ poisson(exp(x))", data={"x": x}, reps=10)
    assert [found.truth["b"], found.truth["a"]] == pytest.approx(np.polyfit(x, np.exp(x), 1), abs=0.01)


def test_separated_replicates_fail_and_are_not_redrawn():
    x, (seen, record) = np.linspace(-2, 2, 10), recorder()
    options = {"truth": {"a": 0, "b": 1.5}, "data": {"x": x}, "reps": 60, "prior": "jeffreys"}
    with pytest.warns(th.FitWarning, match="separation"):
        found = th.audit("y ~ bernoulli(expit(a + b*x))", estimators=["ml", "map", record], **options)
    separated = [np.abs(np.diff(data["y"])).sum() <= 1 for data in seen]
    assert len(seen) == 60
    assert np.isnan(found.estimates("b", "ml")).tolist() == separated
    assert row(found.rows, estimator="ml", target="b")["failed"] == sum(separated) > 12
    assert row(found.rows, estimator="map", target="b")["failed"] == 0
    assert not found.ok


@pytest.mark.parametrize(
    ("model", "truth", "n"), [("normal", {"mean": 0, "sd": 1}, 1), ("y ~ normal(a + b, 1)", {"a": 0, "b": 1}, 5)]
)
def test_spikes_and_ridges_fail(model, truth, n):
    with pytest.warns(th.FitWarning):
        found = th.audit(model, truth, n, reps=4)
    assert [x["failed"] for x in found.rows] == [4, 4]
    assert "GRAVE" in str(found)


def test_values_outside_the_support_fail():
    seen, record = recorder()
    found = th.audit("y ~ exponential(r)", {"r": 0.4}, 10, ["ml", record], true_model="y ~ normal(2.5, 1)", reps=100)
    assert found.rows[0]["failed"] == sum(y.min() < 0 for y in seen) > 0


def test_an_estimate_on_a_bound_is_no_failure():
    found = th.audit("bernoulli", {"p": 0.1}, 10, {"ml": "ml", "mean": np.mean}, ["wald"], reps=400)
    np.testing.assert_allclose(found.estimates("p", "ml"), found.estimates("p", "mean"), atol=1e-7)
    p = np.arange(11) / 10
    covers = np.abs(p - 0.1) < special.ndtri(0.975) * np.sqrt(p * (1 - p) / 10)
    assert agrees(found.intervals[0], "coverage", stats.binom.pmf(range(11), 10, 0.1) @ covers)
    assert found.intervals[0]["failed"] == np.count_nonzero(found.estimates() == 0)


@pytest.mark.parametrize(
    ("model", "truth", "options"),
    [
        ("y ~ cauchy(m, s)", {"m": 3, "s": 1}, {"n": 12}),
        ("y ~ laplace(m, s)", {"m": 3, "s": 1}, {"n": 11}),
        ("censored(t, e) ~ weibull(k, m)", {"k": 2, "m": 1e9}, {"n": 30, "censoring": 1e9}),
        ("log(y) ~ normal(m*x, s)", {"m": 3, "s": 1}, {"data": {"x": [1, 2], "w": [3, 4]}, "weights": "w"}),
        ("y ~ normal(m + u[g], s); u[g] ~ normal(0, t)", {"m": 3, "s": 1, "t": 1}, {"data": {"g": list("abcdef") * 3}}),
    ],
)
def test_batch_agrees_with_single_fits(model, truth, options):
    estimators = {"ml": "ml", "single": lambda data: th.fit(model, dict(data)).estimate}
    found = th.audit(model, truth, estimators=estimators, reps=3, **options)
    np.testing.assert_allclose(found.estimates("m", "ml"), found.estimates("m", "single"), rtol=1e-5)


def test_audit_of_a_fit_uses_its_values_rows_and_frame():
    x = np.linspace(0, 1, 25)
    frame = pd.DataFrame({"x": x, "y": 2 * x + np.random.default_rng(1).normal(0, 0.3, 25)})
    fit = th.fit("y ~ normal(a + b*x, sd)", frame)
    found = th.audit(fit, reps=500)
    slope = row(found.rows, target="b")
    assert found.truth == pytest.approx(fit.estimate)
    assert slope["bound"] == pytest.approx(fit.estimate["sd"] ** 2 / (25 * x.var()))
    assert agrees(slope, "variance", slope["bound"])
    assert agrees(slope, "pull_sd", math.sqrt(25 / 21))
    assert isinstance(found.table(), pd.DataFrame)
    assert set(found.table("intervals")["interval"]) == {"wald", "profile"}


class Pickling:
    def submit(self, function, *args):
        future = Future()
        future.set_result(
            pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(function))(*pickle.loads(pickle.dumps(args)))))
        )
        return future


def test_results_do_not_depend_on_the_workers():
    def run(workers):
        estimators = {"ml": "ml", "median": np.median}
        return th.audit("y ~ weibull(k, m)", {"k": 3, "m": 2}, 10, estimators, ["wald"], 600, workers=workers).to_dict()

    alone = run(None)
    assert run(3) == alone
    assert run(Pickling()) == alone


def test_memory_does_not_grow_with_the_replicates():
    peaks = []
    for reps in (2, 20, 60):
        tracemalloc.start()
        th.audit("y ~ normal(mu, 1)", {"mu": 0}, 100_000, np.mean, reps=reps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": {"mu": 0}}, "no value for sd"),
        ({"truth": [0, 1]}, "truth maps"),
        ({"n": []}, "list of 1 to 50"),
        ({"n": 2.5}, "whole number"),
        ({"n": 10**7, "reps": 10**5}, "limit is"),
        ({"reps": 1}, "from 2 to"),
        ({"seed": -1}, "seed is"),
        ({"level": 95}, "probability"),
        ({"workers": 0}, "workers is"),
        ({"estimators": {"a": "mle"}}, "must be"),
        ({"estimators": {}}, "empty"),
        ({"estimators": ["ml", "ml"]}, "same name"),
        ({"estimators": "posterior_mean"}, "no prior"),
        ({"estimators": np.sort}, "must return a number"),
        ({"estimators": lambda y: {"nu": 1}}, "no target"),
        ({"intervals": ["profil"]}, "Did you mean profile"),
        ({"targets": ["2"]}, "nothing to estimate"),
        ({"curve": "line"}, "curve is"),
        ({"grid": [1, 2]}, "grid goes with curve"),
        ({"true_model": "z ~ normal(mu, sd)"}, "does not give y"),
        ({"true_model": "y ~ cauchy(0, 1)", "truth": None}, "No member"),
        ({"true_model": "y ~ cauchy(0, 1)", "truth": {"nu": 1}}, "neither model"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(th.Error, match=message):
        th.audit(NORMAL, **{"truth": AT, "reps": 5} | options)


def test_thinning_keeps_groups_that_take_turns():
    data = {"g": list("abc") * 12, "x": [0, 1] * 18}
    study = th.audit("y ~ normal(b[g], 1)", {"b": 0}, 12, data=data, reps=5)
    assert [row["bound"] for row in study.rows] == pytest.approx([1 / 4] * 3)
    # The true model has another covariate, and both must keep the same rows.
    other = th.audit("y ~ normal(b[g], 1)", n=12, true_model='y ~ normal(x + 3*(g == "b"), 1)', data=data, reps=5)
    assert list(other.truth.values()) == pytest.approx([0.5, 3.5, 0.5], abs=1e-6)
    latent = "y ~ normal(u[row], 1); u[row] ~ normal(0, t)"
    assert th.audit("y ~ normal(m, 1)", {"m": 0, "t": 1}, [5, 9], true_model=latent, reps=5).n == (5, 9)
