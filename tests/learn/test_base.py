"""What every multivariate estimator owes."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import thetahat as th
from thetahat.learn import KDE, FactorAnalysis, Gaussian, GaussianMixture, NaiveBayes, Smoother

ESTIMATORS = [
    Gaussian(),
    Gaussian("unbiased"),
    Gaussian("map"),
    Gaussian("robust"),
    GaussianMixture(2, n_init=4),
    GaussianMixture(2, covariance_type="tied", n_init=4),
    GaussianMixture(2, covariance_type="diag", n_init=4),
    FactorAnalysis(1, n_init=2),
]
each = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
each_class = pytest.mark.parametrize("kind", [Gaussian, GaussianMixture, FactorAnalysis])


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    return np.round(rng.normal(size=(120, 4)) + 4 * (rng.random((120, 1)) < 0.4), 2)


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [Gaussian(), GaussianMixture(2, n_init=2, max_iter=6), FactorAnalysis(2, n_init=1)],
    ids=repr,
)
def test_conforms_to_scikit_learn(estimator):
    assert "failed" not in {result["status"] for result in check_estimator(estimator)}


@each
def test_units_change_only_the_jacobian(estimator, rows):
    units = np.array([1e-60, 3.0, -1e45, 1e-7])
    moved = (rows + 1000) * units
    plain, scaled = clone(estimator).fit(rows), clone(estimator).fit(moved)
    expected = plain.score_samples(rows) - np.log(np.abs(units)).sum()
    np.testing.assert_allclose(scaled.score_samples(moved), expected, atol=1e-5, rtol=0)
    assert scaled.code_length(moved).to_dict() == pytest.approx(plain.code_length(rows).to_dict(), abs=1e-3)
    assert [f.kind for f in scaled.findings] == [f.kind for f in plain.findings]


@each
def test_weights_are_repeated_rows(estimator, rows):
    weights = np.random.default_rng(2).integers(0, 4, len(rows))
    repeated = rows.repeat(weights, axis=0)[::-1]
    one, other = clone(estimator).fit(rows, sample_weight=weights), clone(estimator).fit(repeated)
    assert one.loglik_ == pytest.approx(other.score(repeated) * len(repeated))
    assert one.bic(rows, weights) == pytest.approx(other.bic(repeated))
    assert one.aic(rows, weights) == pytest.approx(-2 * other.loglik_ + 2 * other.n_parameters_)
    assert one.code_length(rows, weights).total == pytest.approx(other.code_length(repeated).total)


@each
def test_code_length_is_bic_in_bits_at_the_recorded_step(estimator, rows):
    fitted = clone(estimator).fit(rows)
    length = fitted.code_length(rows)
    assert length.parameters == pytest.approx(fitted.n_parameters_ / 2 * np.log2(len(rows)))
    assert length.total == pytest.approx(fitted.bic(rows) / (2 * np.log(2)) - rows.size * np.log2(0.01))


@each_class
@pytest.mark.parametrize(
    ("frame", "extra", "names"),
    [(pd.DataFrame, lambda x: x[:, 0] * 0 + 0.1, ("e",)), (pl.DataFrame, lambda x: 3 * x[:, 1], ("b", "e"))],
)
def test_a_singular_covariance_is_a_finding(kind, frame, extra, names, rows):
    table = frame(dict(zip("abcde", [*rows.T, extra(rows)], strict=True)))
    with pytest.warns(th.FitWarning, match="unbounded"):
        fitted = kind().fit(table)
    assert not fitted.ok
    assert (fitted.findings[0].kind, fitted.findings[0].names) == ("unbounded", names)
    assert np.isfinite(pickle.loads(pickle.dumps(fitted)).score_samples(table)).all()


@each
@pytest.mark.parametrize("table", [np.zeros((6, 2)), np.array([[1.0, 2.0], [3.0, 5.0]])], ids=["zeros", "two rows"])
@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_next_to_no_data_does_not_crash(estimator, table):
    fitted = clone(estimator).fit(table)
    assert fitted.ok == (getattr(estimator, "method", "") == "map")
    assert np.isfinite(fitted.code_length(table).total)


@each_class
def test_bad_input_is_named(kind, rows):
    with pytest.raises(NotFittedError):
        _ = kind().ok
    with pytest.raises(th.DataError, match=r"sample_weight is -1\.0 in row 1"):
        kind().fit(rows, sample_weight=np.arange(120) - 1)
    with pytest.raises(th.DataError, match="could not convert"):
        kind().fit(pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]}))
    with pytest.raises(th.DataError, match="Rescale"):
        kind().fit(rows * 1e200)
    with pytest.raises(th.ModelError, match="max_iter"):
        kind(max_iter=0).fit(rows)
    rows[4, 2] = np.inf
    with pytest.raises(th.DataError, match="x2 is inf in row 5"):
        kind().fit(rows)


def test_a_flat_array_is_refused_without_being_printed():
    with pytest.raises(th.DataError, match=r"x\[:, None\] is one column") as refusal:
        Gaussian().fit(np.arange(500.0))
    assert "499" not in str(refusal.value)


def test_dates_are_refused_in_plain_words():
    with pytest.raises(th.DataError, match="Turn dates and times into numbers"):
        Gaussian().fit(pd.DataFrame({"day": pd.date_range("2020", periods=9), "x": np.arange(9.0)}))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("kind", [Gaussian, GaussianMixture, FactorAnalysis, KDE, NaiveBayes, Smoother])
def test_columns_must_be_those_of_the_fit(kind, frame, rows):
    table = frame(dict(zip("abcd", rows.T, strict=True)))
    y = np.arange(len(rows)) % 2
    fitted = kind().fit(table, y)
    assert list(fitted.feature_names_in_) == ["a", "b", "c", "d"]
    with pytest.raises(th.DataError, match="same order as at the fit: a, b, c, d"):
        fitted.score(table[["b", "a", "c", "d"]], y)
    with pytest.raises(th.DataError, match=r"Missing from X: d\. Unseen at the fit: e\."):
        fitted.score(frame(dict(zip("abce", rows.T, strict=True))), y)
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        assert fitted.score(rows, y) == pytest.approx(fitted.score(table, y))


def test_a_fit_to_numbered_columns_forgets_earlier_names(rows):
    named = pl.DataFrame(rows, schema=list("abcd"))
    fitted = Gaussian().fit(named).fit(pd.DataFrame(rows))
    assert not hasattr(fitted, "feature_names_in_")
    with pytest.warns(UserWarning, match="fitted without feature names"):
        fitted.score(named)
    with pytest.raises(th.DataError, match="one is named 3"):
        fitted.fit(pd.DataFrame(rows, columns=["a", "b", "c", 3]))
