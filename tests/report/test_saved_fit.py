import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import stats

import thetahat as th
from thetahat.estimate.status import Status
from thetahat.fitting.restore import is_same_maximum
from thetahat.report.files import write_saved

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
SAVED = Path(__file__).parent / "saved"
RNG = np.random.default_rng(0)
X = np.linspace(1, 3, 24)
Y = 2 + X + RNG.normal(0, 0.3, 24)
DATA = {"x": X, "y": Y, "g": list("abcd" * 6), "k": RNG.binomial(4, 0.5, 24), "time": 1.7e9 + np.arange(24)}
DATA |= {"holes": np.where(X < 1.2, np.nan, Y), "hi": np.where(Y > 4.5, np.nan, np.ceil(Y)), "lo": np.floor(Y)}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("holes ~ normal(a[g] + b*x, sd); twice = 2*b", {"weights": "k", "fixed": {"a[b]": 2}}),
        ("y ~ normal(a + b*time + c*time^2, sd)", {}),
        ("y ~ normal(a + b + c*x, sd)", {}),
        ("y ~ normal(a + b*x, sd); b < 0", {}),
        ("y ~ normal(a + b*x, sd); b ~ normal(0, 0.1)", {}),
        ("y ~ normal(a + b*x, sd); b ~ normal(0, 0.1)", {"method": "ml"}),
        ("k ~ negative_binomial(m, size)", {}),
        ("y ~ pareto(shape, scale)", {}),
        ("between(lo, hi) ~ normal(a + b*x, sd)", {}),
        ("g ~ categorical(p)", {"weights": "k"}),
        ("y ~ normal(m + u[lo], sd); u[lo] ~ normal(0, tau)", {}),
    ],
)
def test_a_loaded_fit_is_the_saved_one(model, options, tmp_path):
    fit = th.fit(model, DATA, **options)
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    for name in ("estimate", "se", "cov", "names", "columns", "loglik", "aic", "n", "dropped", "method", "findings"):
        assert_equal(getattr(loaded, name), getattr(fit, name))
    loose = "time" in model  # the parameters as written hold too few digits, so the top is found again
    assert_allclose(loaded.log_predictive(), fit.log_predictive(), 1e-5 if loose else 1e-10)
    if "pareto" not in model:  # its intervals are simulated, which is slow
        assert_allclose(loaded.predict(), fit.predict(), 1e-6)
        name = fit.names[-1]
        assert_allclose(*(tuple(each.interval(name, method="profile")) for each in (loaded, fit)), 1e-5)


def test_a_fit_with_nothing_free_is_saved_too(tmp_path):
    th.fit("y ~ normal(m, 2)", DATA, fixed={"m": 1}).save(tmp_path / "fit.json")
    assert_allclose(th.load(tmp_path / "fit.json").predict({})["high"], stats.norm.ppf(0.975, 1, 2))


def test_version_1_boundary():
    fit = th.load(SAVED / "v1_boundary.json")
    x = np.arange(8.0)
    line = stats.linregress(x, np.array([1.1, 2.9, 5.2, 6.8, 9.1, 11.2, 12.7, 15.1]) - 0.05 * x * x)
    assert [finding.kind for finding in fit.findings] == ["boundary"]
    assert fit.estimate["c"] == fit.interval("c", method="profile").low == 0
    assert_allclose(fit.predict({"x": 10})["mean"], line.intercept + 10 * line.slope)


def test_version_1_weighted_censored():
    fit = th.load(SAVED / "v1_weighted_censored.json")
    data = stats.CensoredData(np.repeat([3, 5, 8, 12, 15], [1, 2, 4, 3, 1]), right=[15] * 6)
    shape, _, scale = stats.weibull_min.fit(data, floc=0)
    assert (fit.n, fit.dropped) == (17, 1)
    assert_allclose(fit.log_predictive({"t": 9, "seen": 0}), -((9 / scale) ** shape), 1e-3)


def test_version_1_indexed(tmp_path):
    fit = th.load(SAVED / "v1_indexed.json")
    assert_allclose(fit.predict({"site": ["süd", "north"], "x": 1})["mean"], [3.0, 3.025])
    fit.save(tmp_path / "again.json")
    assert str(th.load(tmp_path / "again.json")) == str(fit)


def test_version_1_separation():
    fit = th.load(SAVED / "v1_separation.json")
    assert not fit.ok
    assert_allclose(fit.predict({"g": "b"})["mean_low"], np.exp(-stats.chi2.ppf(0.95, 1) / 12), 1e-3)


def test_python_functions_are_given_again(tmp_path):
    functions = {"line": lambda x, a, b: a + b * x}
    fit = th.fit("y ~ normal(line(x, a, b), sd)", DATA, functions=functions)
    fit.save(path := tmp_path / "fit.json")
    assert_allclose(th.load(path, functions=functions).predict(), fit.predict())
    with pytest.raises(th.ModelError, match="function line"):
        th.load(path)
    for other in (lambda x, a, b: a + b * np.sin(x), lambda x, a, b: a + 2 * b * x):
        with pytest.raises(th.ModelError, match="same functions"):
            th.load(path, functions={"line": other})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda text: "[1]", "not a saved result"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "newer thetahat"),
        (lambda text: text.replace('"kind": "fit"', '"kind": "forest"'), "cannot open"),
        (lambda text: text.replace("15.1", "15.2"), "damaged"),
        (lambda text: text.replace('"content"', '"other"'), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(change, message, tmp_path):
    (path := tmp_path / "fit.json").write_text(change((SAVED / "v1_indexed.json").read_text()))
    with pytest.raises(th.DataError, match=message):
        th.load(path)


def test_missing_parts_and_files_are_explained(tmp_path):
    content = json.loads((SAVED / "v1_indexed.json").read_text())["content"]
    content["data"]["numbers"]["x"].pop()
    write_saved(tmp_path / "fit.json", "fit", content)
    with pytest.raises(th.DataError, match="do not fit together"):
        th.load(tmp_path / "fit.json")
    with pytest.raises(th.DataError, match="Cannot read"):
        th.load(tmp_path / "none.json")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "fit.json").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(th.DataError, match="No space"):
        th.load(SAVED / "v1_indexed.json").save(path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.parametrize(
    ("model", "y", "status"),
    [
        ("y ~ normal(m, s); m > 0", [-1.0, -2.0, 0.5, -0.3], Status.AT_BOUND),
        ("y ~ student_t(df, m, s)", np.linspace(0, 1, 30), Status.DIVERGING),
        ("y ~ normal(a + b*x, 1); a + b < 1", [2.0, 3.0, 4.5, 5.0], Status.ON_CONSTRAINT),
    ],
)
def test_a_loaded_fit_knows_its_kind_of_boundary(tmp_path, model, y, status):
    fit = th.fit(model, {"x": np.arange(len(y)), "y": y})
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json").optimum
    assert [flag for flag in Status.BOUNDARY if loaded.has(flag)] == [status]
    assert (loaded.where(status) == fit.optimum.where(status)).all()


def test_functions_must_be_given_by_name(tmp_path):
    th.fit("y ~ normal(f(m), 1)", [1.0, 2.0], functions={"f": np.exp}).save(tmp_path / "fit.json")
    with pytest.raises(th.ModelError, match="functions is a dict"):
        th.load(tmp_path / "fit.json", functions=np.exp)


@pytest.mark.parametrize(("value", "theta", "same"), [(-10.0005, 1.001, True), (-10.01, 1, False), (-10, 1.1, False)])
def test_a_maximum_is_the_saved_one_if_as_high_and_in_the_same_place(value, theta, same):
    assert is_same_maximum(value, -10.0, np.array([theta]), np.ones(1), np.full(1, 0.5)) is same
