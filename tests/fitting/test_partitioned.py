"""Fits to Dask frames, whose passes run in this process. tests/test_cluster.py runs them on a cluster."""

import copy
import json
import pickle
import tracemalloc

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import thetahat as th
from thetahat.likelihood.partitioned.prepare import SAMPLE
from thetahat.report.canvas import offscreen
from thetahat.tables.partitions import Partitions

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

N = 4 * SAMPLE + 1
LINE = "y ~ normal(a + b*x, sd)"


@pytest.fixture(autouse=True)
def in_this_process():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=N), rng.random(N)
    site = rng.choice(["b", "c", "d"], N).astype(object)
    site[[11_000, 19_000, 19_001]] = "a"
    won = (rng.random(N) < special.expit(x)) * 1
    columns = {
        "x": x,
        "z": z,
        "site": site,
        "y": 1 + 2 * x + rng.normal(size=N),
        "u": rng.uniform(0, 7, N),
        "fan": rng.random(N) * (2 + 3 * z),
        "step": 2 * (z > 0.4) + rng.normal(size=N),
        "life": 3 * rng.weibull(1.5, N),
        "seen": rng.integers(0, 2, N),
        "count": rng.integers(0, 4, N),
        "split": (x > 0) * 1,
        "nearly": ((x > 0) ^ np.isin(np.arange(N), [5, 15_000])) * 1,
        "won": np.where(site == "a", 1, won),
        "rare": np.isin(np.arange(N), [100, 9_000, 18_000]) * 1,
        "stamp": 1.7e9 + np.arange(N),
    }
    return pd.DataFrame(columns)


def split(table, parts=3):
    return dd.from_pandas(table, npartitions=parts)


@pytest.fixture(scope="module")
def line(table):
    with dask.config.set(scheduler="sync"):
        return th.fit(LINE, split(table))


@pytest.fixture(scope="module")
def loaded_line(line, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "line.json"
    with dask.config.set(scheduler="sync"):
        line.save(path)
    return th.load(path)


def assert_same(found, local):
    assert (found.names, found.n, found.dropped) == (local.names, local.n, local.dropped)
    assert found.estimate == pytest.approx(local.estimate, rel=1e-5)
    assert found.se == pytest.approx(local.se, rel=1e-5, nan_ok=True)
    assert found.loglik == pytest.approx(local.loglik, abs=1e-5)
    assert [(f.kind, f.names) for f in found.optimum.findings] == [(f.kind, f.names) for f in local.optimum.findings]


def test_a_line_is_least_squares(table, line):
    truth = sm.OLS(table.y, sm.add_constant(table.x)).fit()
    assert [line.estimate["a"], line.estimate["b"]] == pytest.approx(list(truth.params), rel=1e-8)
    assert (line.n, line.loglik) == (N, pytest.approx(truth.llf))
    assert line.standard_errors("sandwich")["b"] == pytest.approx(truth.HC0_se["x"], rel=1e-6)
    for method in ("auto", "profile", "wald"):
        assert list(line.interval("b", method=method)) == pytest.approx(list(truth.conf_int().loc["x"]), abs=1e-5)
    bands = truth.get_prediction([[1, 0.5], [1, 3]]).summary_frame()
    found = line.predict({"x": [0.5, 3]})
    for ours, theirs in {"mean": "mean", "mean_low": "mean_ci_lower", "high": "obs_ci_upper"}.items():
        assert list(found[ours]) == pytest.approx(list(bands[theirs]), rel=1e-7)
    assert "20,001 rows" in str(line)
    assert line.to_dict()["findings"] == []
    assert list(line.table()["name"]) == ["a", "b", "sd"]


@pytest.mark.parametrize(
    ("model", "options", "kinds"),
    [
        ("y ~ normal(m[site] + b*x, sd[site])", {}, []),
        ("site ~ categorical(p)", {"weights": "count"}, []),
        ("censored(life, seen) ~ weibull(k, s); k ~ normal(2, 0.01); 3 ~ normal(s, 0.01)", {"weights": "count"}, []),
        ("y ~ normal(a + b*stamp, sd); b2 = 2*b", {"fixed": {"sd": 2}}, []),
        ("fan ~ uniform(0, a + b*z)", {}, ["nonregular"]),
        ("step ~ normal(a + b*(z > at), sd)", {}, ["nonregular"]),
        ("split ~ bernoulli(expit(a + b*x))", {}, ["separation"]),
        ("won ~ bernoulli(expit(a[site] + b*x))", {}, ["separation"]),
        ("nearly ~ bernoulli(expit(a + b*x))", {}, []),
        ("rare ~ bernoulli(expit(a + b*x))", {}, []),
    ],
)
def test_equals_the_local_fit_where_a_sample_would_mislead(table, model, options, kinds):
    found = th.fit(model, split(table), **options)
    assert_same(found, th.fit(model, table, **options))
    assert [finding.kind for finding in found.optimum.findings] == kinds


def test_an_edge_is_the_largest_value(table):
    found = th.fit("u ~ uniform(0, t)", split(table))
    assert found.estimate["t"] == pytest.approx(table.u.max(), rel=1e-12)
    assert list(found.interval("t")) == pytest.approx([table.u.max(), table.u.max() * 0.05 ** (-1 / N)], rel=1e-7)


def test_a_rare_level_gets_its_own_degrees_of_freedom(table):
    found = th.fit("y ~ normal(m[site], sd[site])", split(table)).predict({"site": "a"})
    own = table.y[table.site == "a"]
    assert found["mean_high"][0] == pytest.approx(own.mean() + stats.t.ppf(0.975, 2) * stats.sem(own))


@pytest.mark.parametrize("labels", ["category", "str", "Int64"])
def test_empty_cells_and_partitions_and_levels_that_drop_out(table, labels):
    holed = table.assign(site=table.site.map({"a": 10, "b": 9, "c": 2, "d": 3}).astype(labels))
    holed.loc[:7_000, "y"], holed.loc[8_000:8_010, "site"] = np.nan, None
    holed.loc[table.site == "c", "count"] = 0
    frame = split(holed, 5)
    model, kept = "y ~ normal(m[site], sd)", frame[(frame.stamp < 1.7e9 + 12_001) | (frame.stamp > 1.7e9 + 16_001)]
    found = th.fit(model, kept, weights="count")
    assert_same(found, th.fit(model, kept.compute(), weights="count"))
    assert found.dropped == 7_012


def test_a_series_and_a_small_frame(table):
    found = th.fit("exponential", split(table).life)
    assert found.estimate["rate"] == pytest.approx(1 / table.life.mean())
    small = th.fit(LINE, split(table[:12]))
    truth = sm.OLS(table.y[:12], sm.add_constant(table.x[:12])).fit()
    assert list(small.interval("b")) == pytest.approx(list(truth.conf_int().loc["x"]))


def test_misfit_says_that_it_saw_a_sample_and_an_outlier_is_found_anywhere(table):
    (misfit, *_) = th.fit("life ~ normal(m, sd)", split(table)).findings
    assert misfit.kind == "misfit"
    assert "random 5,000" in misfit.message
    spoilt = table.assign(y=table.y.mask(table.index == 12_345, 80))
    assert any("row 12346" in f.message for f in th.fit(LINE, split(spoilt)).findings if f.kind == "outliers")


@pytest.mark.parametrize(
    ("model", "column", "value", "message"),
    [
        ("life ~ gamma(k, r)", "life", -1.0, "gamma needs life > 0"),
        (LINE, "x", np.inf, "x must be finite"),
        (LINE, "x", "oops", "x must hold numbers"),
        (LINE, "count", 0.5, "whole numbers"),
        ("y ~ normal(a + b*log(z), sd)", "z", -1.0, "log is finite"),
    ],
)
def test_a_bad_value_is_named_by_its_row_in_the_whole_table(table, model, column, value, message):
    spoilt = table.assign(count=1.0).astype({column: str if isinstance(value, str) else float})
    spoilt.loc[[9_000, 19_000], column] = value
    with pytest.raises(th.DataError, match=message) as caught:
        th.fit(model, split(spoilt), weights="count")
    assert (caught.value.column, caught.value.row, caught.value.value) == (column, 9_001, value)
    assert "row 9001" in str(caught.value)


def test_frames_without_usable_or_steady_rows(table, tmp_path):
    frame, rng = split(table), np.random.default_rng(0)
    with pytest.raises(th.DataError, match="empty cell in y"):
        th.fit(LINE, frame.assign(y=np.nan))
    with pytest.raises(th.DataError, match="no rows"):
        th.fit(LINE, frame[frame.z > 2])
    with pytest.raises(th.DataError, match="other rows each time"):
        th.fit(LINE, frame.map_partitions(lambda part: part[rng.random(len(part)) < 0.5], meta=table[:0]))
    table.to_parquet(tmp_path / "gone.parquet")
    frame = dd.read_parquet(tmp_path / "gone.parquet")
    (tmp_path / "gone.parquet").unlink()
    with pytest.raises(th.DataError, match="Cannot get the rows"):
        th.fit(LINE, frame)


def test_the_columns_in_use_are_never_held_at_once():
    x, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    part, copies = pd.DataFrame({"x": x, "y": 1 + 2 * x + noise}), 24
    th.fit(LINE, dd.from_map(lambda _: part.copy(), range(2)))  # so that imports and compiling are not measured
    tracemalloc.start()
    try:
        fit = th.fit(LINE, dd.from_map(lambda _: part.copy(), range(copies)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert fit.n == copies * len(part)
    assert peak < copies * part.to_numpy().nbytes / 2


def test_only_sums_and_a_sample_come_back(table, monkeypatch):
    sizes, merged = [], Partitions._merged

    def measured(*args):
        found = merged(*args)
        sizes.append(len(pickle.dumps(found)))
        return found

    monkeypatch.setattr(Partitions, "_merged", measured)
    th.fit(LINE, split(pd.concat([table] * 10, ignore_index=True)))
    assert len(sizes) < 15
    assert sum(sizes) < 1.1 * 4 * 8 * SAMPLE


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.interval("b", method="bootstrap"),
        lambda fit: fit.interval("b", method="calibrated"),
        lambda fit: fit.standard_errors("sandwich", cluster="site"),
        lambda fit: fit.standard_errors("bootstrap"),
        lambda fit: fit.standard_errors("bootstrap", resample="parametric"),
        *(lambda fit, m=m: getattr(fit, m)() for m in ("goodness", "scores", "predict", "simulate", "log_predictive")),
        lambda fit: fit.test("b = 0", method="simulation"),
        lambda fit: th.information(fit),
        lambda fit: th.audit(fit),
        lambda fit: th.design(fit, {"x": [0, 1]}),
        lambda fit: th.entropy(fit),
    ],
)
def test_what_needs_all_rows_refuses(line, loaded_line, ask):
    for fit in (line, loaded_line):
        with pytest.raises(th.FitError, match="needs all the rows"):
            ask(fit)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ normal(m + v[site], sd); v[site] ~ normal(0, tau)", {}, "latents"),
        ("y ~ normal(m[row], 1)", {}, "for each row"),
        ("y ~ normal(f(x, b), sd)", {"functions": {"f": lambda x, b: np.cumsum(x) * b}}, "ufuncs"),
        (LINE, {"prior": "jeffreys"}, "Jeffreys"),
        (LINE, {"method": "em"}, "method cannot be"),
    ],
)
def test_models_that_are_no_sum_over_partitions_refuse(table, model, options, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(model, split(table), **options)


@pytest.mark.parametrize(
    "ask",
    [
        lambda frame: th.fit_each(LINE, frame, by="site"),
        lambda frame: th.rank(frame.y),
        lambda frame: th.compare([LINE], frame),
        lambda frame: th.posterior(LINE, frame, prior="flat"),
        lambda frame: th.fit(LINE, {"x": frame.x, "y": frame.y}),
        lambda frame: th.functional(np.median, frame.y.to_dask_array()),
    ],
)
def test_other_entry_points_do_not_gather(table, ask):
    with pytest.raises(th.DataError, match="Dask"):
        ask(split(table))


def test_the_fit_copies_and_pickles_with_its_frame(line):
    for copied in (copy.deepcopy(line), pickle.loads(pickle.dumps(line))):
        assert list(copied.interval("b")) == list(line.interval("b"))


def test_tests_errors_and_inversion_are_those_of_least_squares(table, line):
    truth = sm.OLS(table.y, sm.add_constant(table.x)).fit()
    statistic = N * np.log(np.var(table.y - 2 * table.x) * N / truth.ssr)
    smaller = "y ~ normal(a + 2*x, sd)"
    for null in ("b = 2", th.fit(smaller, split(table, 5), seed=1), th.fit(smaller, table)):
        found = line.test(null)
        assert (found.method, found.df) == ("chi2", 1)
        assert (found.statistic, found.pvalue) == pytest.approx((statistic, stats.chi2.sf(statistic, 1)), abs=1e-6)
    assert line.standard_errors("least_squares")["b"] == pytest.approx(truth.bse["x"], rel=1e-8)
    assert line.standard_errors("expected")["b"] == pytest.approx(truth.bse["x"] * np.sqrt(1 - 2 / N), rel=1e-7)
    inverse = line.invert("x", {"y": 3})
    bands = truth.get_prediction([[1, inverse.low], [1, inverse.high]]).summary_frame()
    assert (bands["mean_ci_upper"][0], bands["mean_ci_lower"][1]) == pytest.approx((3, 3), abs=1e-6)


def test_an_outside_measurement_counts_once_in_the_expected_information(table):
    fit = th.fit("y ~ normal(m, 2); 1 ~ normal(m, 0.01)", split(table))
    assert fit.standard_errors("expected")["m"] == pytest.approx((N / 4 + 1e4) ** -0.5)


def test_a_nested_test_sees_one_changed_cell_outside_the_sample(table, line):
    row = np.setdiff1d(np.arange(N), line.dataset.kept)[0]
    changed = table.assign(y=table.y.mask(table.index == row, 1.0))
    with pytest.raises(th.FitError, match="not of the same"):
        line.test(th.fit("y ~ normal(a, sd)", split(changed)))


def test_pictures_show_the_random_rows_and_say_so(table, line, loaded_line, tmp_path):
    for fit in (line, loaded_line, th.fit("life ~ weibull(k, s)", split(table))):
        with offscreen():
            assert fit.plot().axes[0].get_title("right") == "a random 5,000 of 20,001 rows"
        fit.report(tmp_path / "fit.html")
        assert "<img" in (tmp_path / "fit.html").read_text(encoding="utf-8")
        assert "20,001 rows" in fit._repr_html_()


@pytest.mark.parametrize(
    ("model", "options", "rows"),
    [
        ("y ~ normal(a + b*stamp, sd); c = a + 1.7e9*b", {}, N),
        ("y ~ normal(m[site] + b*x, sd[site])", {"fixed": {"m[b]": 1}}, N),
        (LINE, {"weights": "count"}, N),
        ("won ~ bernoulli(expit(a + f(x, b)))", {"functions": {"f": np.multiply}}, N),
        (LINE, {}, 12),
    ],
)
def test_a_saved_fit_reports_and_predicts_without_its_frame(table, tmp_path, model, options, rows):
    fit, path = th.fit(model, split(table[:rows]), **options), tmp_path / "fit.json"
    fit.save(path)
    th.load(path, functions=options.get("functions")).save(path)
    loaded = th.load(path, functions=options.get("functions"))
    document = json.loads(path.read_text())
    assert document["version"] == 2
    assert len(document["content"]["data"]["rows"]) < 1.1 * SAMPLE
    assert (str(loaded), loaded.estimate, loaded.se, loaded.findings) == (str(fit), fit.estimate, fit.se, fit.findings)
    assert loaded.cov == pytest.approx(fit.cov, rel=1e-9)
    for name in fit.estimate:
        assert list(loaded.interval(name, method="wald")) == pytest.approx(list(fit.interval(name, method="wald")))
    new = table[-3:]
    assert loaded.predict(new).to_numpy() == pytest.approx(fit.predict(new).to_numpy(), rel=1e-6)


@pytest.mark.parametrize("model", ["u ~ uniform(0, t)", "split ~ bernoulli(expit(a + b*x))", "site ~ categorical(p)"])
def test_a_saved_fit_prints_the_same_whatever_its_findings(table, tmp_path, model):
    fit = th.fit(model, split(table))
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert str(loaded) == str(fit)
    assert loaded.cov == pytest.approx(fit.cov, nan_ok=True)


def test_a_saved_fit_knows_its_functions_by_the_sample(table, tmp_path):
    th.fit("y ~ normal(f(x, b), sd)", split(table), functions={"f": np.multiply}).save(tmp_path / "fit.json")
    with pytest.raises(th.ModelError, match="same functions"):
        th.load(tmp_path / "fit.json", functions={"f": np.add})


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.interval("b"),
        lambda fit: fit.test("b = 2"),
        lambda fit: fit.plot("profile"),
        *(lambda fit, m=m: fit.standard_errors(m) for m in ("sandwich", "expected", "least_squares")),
    ],
)
def test_a_saved_fit_refuses_a_pass_over_the_frame(loaded_line, ask):
    with pytest.raises(th.FitError, match="holds only a sample"):
        ask(loaded_line)
