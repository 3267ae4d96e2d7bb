import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, special, stats
from sklearn.datasets import load_wine
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.utils.estimator_checks import check_estimator

import thetahat as th
from thetahat.learn import KDE, NaiveBayes

FAMILIES = {"wait": "gamma", "size": "kde", ("u", "v", "w"): "multinomial"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def y():
    return np.arange(150) % 3


@pytest.fixture
def frame(rng, y):
    columns = {"height": rng.normal(y), "colour": np.array(list("rgbk"))[rng.binomial(3, 0.3 + 0.2 * y)]}
    columns |= {"flag": rng.random(150) < 0.2 + 0.2 * y, "wait": rng.gamma(2 + y), "size": rng.normal(0, 1 + y)}
    return pd.DataFrame(columns | {name: rng.poisson(1 + (y == k)) for k, name in enumerate("uvw")})


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_conforms_to_scikit_learn():
    assert "failed" not in {result["status"] for result in check_estimator(NaiveBayes())}


def test_agrees_with_gaussian_nb(rng):
    X, y = load_wine(return_X_y=True)
    weights = rng.random(len(y))
    ours, theirs = NaiveBayes().fit(X, y, weights), GaussianNB(var_smoothing=0).fit(X, y, weights)
    np.testing.assert_allclose(ours.predict_joint_log_proba(X), theirs.predict_joint_log_proba(X))
    for name in ("theta_", "var_", "class_prior_", "class_count_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("options", [{}, {"alpha": 0.3, "fit_prior": False}, {"class_prior": [0.2, 0.1, 0.7]}])
def test_agrees_with_multinomial_and_categorical_nb(options, rng, y):
    X = rng.binomial(3, 0.2 + 0.2 * (y[:, None] == np.arange(6) % 3) + 0.2)
    theirs = MultinomialNB(**options).fit(X, y)
    for ours, rows in ((NaiveBayes("multinomial", **options), X), (NaiveBayes(**options), sparse.csc_matrix(X))):
        np.testing.assert_allclose(ours.fit(rows, y).predict_joint_log_proba(rows), theirs.predict_joint_log_proba(X))
        np.testing.assert_allclose(ours.feature_log_prob_, theirs.feature_log_prob_)
    expected = CategoricalNB(**options).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(NaiveBayes("categorical", **options).fit(X, y).predict_proba(X), expected)
    words = np.array(list("abcd"))[X]
    np.testing.assert_allclose(NaiveBayes(**options).fit(words, y).predict_proba(words), expected)


def test_the_predictive_is_dirichlet_multinomial_and_t(frame, y):
    X = frame[["u", "v", "w"]].to_numpy()
    alphas = [X[y == k].sum(axis=0) + 0.5 for k in range(3)]
    logs = [[stats.dirichlet_multinomial.logpmf(x, a, x.sum()) if x.any() else 0.0 for x in X] for a in alphas]
    fitted = NaiveBayes("multinomial", alpha=0.5, method="predictive").fit(X, y)
    np.testing.assert_allclose(fitted.predict_proba(X), special.softmax(logs, axis=0).T)
    x = frame[["height"]].to_numpy()
    scales = [((50 * x[y == k].var() + x.var()) / 51 * (1 + 1 / 50)) ** 0.5 for k in range(3)]
    expected = stats.t.logpdf(x, 51, [x[y == k].mean() for k in range(3)], scales) - np.log(3)
    np.testing.assert_allclose(NaiveBayes(method="predictive").fit(x, y).predict_joint_log_proba(x), expected)


def test_a_family_is_fitted_in_each_class(frame, y):
    x, u = frame["wait"].to_numpy(), frame["u"].to_numpy()
    expected = [
        stats.gamma.logpdf(x, *stats.gamma.fit(x[y == k], floc=0)) + stats.binom.logpmf(u, 20, u[y == k].mean() / 20)
        for k in range(3)
    ]
    fitted = NaiveBayes(["gamma", "binomial(20, p)"]).fit(np.c_[x, u], y)
    found = pickle.loads(pickle.dumps(fitted)).predict_joint_log_proba(np.c_[x, u])
    np.testing.assert_allclose(found, np.transpose(expected) - np.log(3), rtol=1e-5)
    np.testing.assert_allclose(fitted.predict_proba([[-1, 2.5]]), 1 / 3)


def test_a_value_outside_one_support_rules_that_class_out():
    fitted = NaiveBayes("uniform").fit([[0, 0], [1, 1], [0.5, 0.4], [0, 5], [2, 7], [1, 6]], list("aaabbb"))
    np.testing.assert_allclose(fitted.predict_proba([[1.5, 6], [1.5, 0.5]]), [[0, 1], [2 / 3, 1 / 3]], atol=1e-6)


def test_a_kde_column_is_a_kde(frame, y):
    x = frame[["wait"]].to_numpy()
    expected = [KDE(bounds=(0, None)).fit(x[y == k]).score_samples(x) - np.log(3) for k in range(3)]
    found = NaiveBayes(KDE(bounds=(0, None)), alpha=0).fit(x, y).predict_joint_log_proba(x)
    np.testing.assert_allclose(found, np.transpose(expected))
    assert NaiveBayes("kde").fit(x, y).predict_proba([[1e4]]).min() > 0.005


@pytest.mark.filterwarnings("error")
def test_types_choose_the_family_in_any_kind_of_table(frame, y):
    frame = frame.iloc[:, :4]
    expected = NaiveBayes().fit(frame, y)
    assert list(expected.families_.values()) == ["normal", "categorical", "categorical", "normal"]
    others = (pl.from_pandas(frame), frame.astype({"colour": "category"}), frame.astype(object), frame.to_dict("list"))
    for X in (*others, frame.to_numpy(), frame.to_numpy().tolist()):
        np.testing.assert_allclose(NaiveBayes().fit(X, y).predict_proba(X), expected.predict_proba(frame))


@pytest.mark.parametrize("method", ["map", "predictive"])
def test_units_do_not_matter(method, frame, y):
    moved = frame.assign(height=(frame["height"] + 1e4) * 1e-200, wait=frame["wait"] * 1e9, size=frame["size"] * -1e50)
    one, other = (NaiveBayes(FAMILIES, method=method).fit(X, y).predict_proba(X) for X in (frame, moved))
    np.testing.assert_allclose(one, other, atol=1e-5)


@pytest.mark.parametrize("method", ["map", "predictive"])
@pytest.mark.parametrize(
    ("column", "cell"),
    [("height", np.nan), ("colour", None), ("colour", "new"), ("wait", None), ("size", None), ("w", None)],
)
def test_missing_and_unseen_cells_are_marginalised(method, column, cell, frame, y):
    without = {"size": "kde", "wait": "gamma", ("u", "v") if column == "w" else ("u", "v", "w"): "multinomial"}
    without.pop(column, None)
    expected = NaiveBayes(without, method=method).fit(frame.drop(columns=column), y)
    found = NaiveBayes(FAMILIES, method=method).fit(frame, y).predict_proba(frame.assign(**{column: cell}))
    np.testing.assert_allclose(found, expected.predict_proba(frame.drop(columns=column)))


def test_training_uses_the_cells_that_are_there(frame, y):
    X = frame[["height", "size"]].to_numpy(copy=True)
    X[::4, 0] = X[y == 2, 1] = np.nan
    fitted = NaiveBayes().fit(X, y)
    np.testing.assert_allclose(fitted.var_[:, 0], [np.nanvar(X[y == k, 0]) for k in range(3)])
    assert (fitted.theta_[2, 1], fitted.var_[2, 1]) == pytest.approx((np.nanmean(X[:, 1]), np.nanvar(X[:, 1])))
    assert [(f.kind, f.names) for f in fitted.findings] == [("too_few_data", ("x1",))]
    counts = NaiveBayes("multinomial", alpha=0).fit([[2, 2], [np.nan, 2], [1, 3]], [0, 0, 1])
    np.testing.assert_allclose(np.exp(counts.feature_log_prob_), [[0.5, 0.5], [0.25, 0.75]])


@pytest.mark.parametrize("family", ["normal", "kde"])
def test_constant_columns_do_not_decide_alone(family, rng, y):
    X = np.c_[rng.normal(10 * y), np.full(150, 0.1), np.where(y == 0, 0.3, rng.normal(size=150))]
    fitted = NaiveBayes(family).fit(X, y)
    assert fitted.predict([[0, 5, 0.31], [20, 0.1, 0.3]]).tolist() == [0, 2]
    assert fitted.ok
    assert ("x2",) in [finding.names for finding in fitted.findings]


def test_batches_and_weights_are_all_the_rows(frame, y, rng):
    counts = rng.integers(0, 3, 150)
    expected = NaiveBayes(FAMILIES).fit(frame.iloc[np.arange(150).repeat(counts)], y.repeat(counts))
    fitted = NaiveBayes(FAMILIES)
    for rows in np.array_split(np.argsort(y), 2):
        fitted.partial_fit(frame.iloc[rows], y[rows], classes=[0, 1, 2], sample_weight=counts[rows])
        with pytest.raises(th.DataError, match="wait > 0"):
            fitted.partial_fit(frame.assign(wait=-1.0, size=9.0), y)
    np.testing.assert_allclose(fitted.predict_proba(frame), expected.predict_proba(frame), atol=1e-6)


@pytest.mark.parametrize("method", ["map", "predictive"])
def test_explanations_sum_to_the_log_odds(method, frame, y):
    fitted = NaiveBayes(FAMILIES, method=method).fit(frame, y)
    logs, parts = fitted.predict_log_proba(frame), fitted.explain(frame, 2, 0)
    assert list(parts.columns[4:12]) == list(frame.columns)
    np.testing.assert_allclose(parts.iloc[:, 3:].sum(axis=1), logs[:, 2] - logs[:, 0], atol=1e-9)
    usual = fitted.explain(frame)
    assert (usual["(class)"] == fitted.predict(frame)).all()
    np.testing.assert_allclose(usual["(log odds)"], np.diff(np.sort(logs))[:, -1], atol=1e-9)


def test_a_wide_sparse_matrix_is_explained_by_the_words_that_occur():
    X = sparse.csr_array(([3, 1, 2], ([0, 1, 1], [5, 5, 99_999])), shape=(2, 100_000))
    parts = NaiveBayes().fit(X, ["a", "b"]).explain(X[[0]])
    assert parts.columns[4:] == ["x5"]
    assert parts["x5"][0] == pytest.approx(3 * np.log(2))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"families": {"hieght": "kde"}}, th.ModelError, "Did you mean height"),
        ({"families": {"wait": "gama"}}, th.ModelError, "Did you mean gamma"),
        ({"families": {"wait": 3}}, th.ModelError, "family is text"),
        ({"families": {"u": "kde", ("u", "v"): "multinomial"}}, th.ModelError, "u twice"),
        ({"families": {"u": "multinomial"}}, th.DataError, "two or more"),
        ({"families": {"colour": "normal"}}, th.DataError, "colour must hold numbers"),
        ({"families": {"height": "gamma"}}, th.DataError, "gamma needs height > 0"),
        ({"families": {"height": KDE(bounds=(0, None))}}, th.DataError, "Column height .* outside"),
        ({"families": {("height", "u"): "multinomial"}}, th.DataError, "Column height is -"),
        ({"alpha": -1}, th.ModelError, "alpha"),
        ({"class_prior": [0.5, 0.5]}, th.ModelError, "3 probabilities"),
    ],
)
def test_bad_options_are_named(options, error, message, frame, y):
    with pytest.raises(error, match=message):
        NaiveBayes(**options).fit(frame, y)


def test_bad_data_are_named(frame, y):
    with pytest.raises(th.DataError, match="none missing"):
        NaiveBayes().fit(frame, [None, *"a" * 149])
    with pytest.raises(th.DataError, match="height is inf in row 1"):
        NaiveBayes().fit(frame.assign(height=np.inf), y)
    with pytest.raises(th.DataError, match="wait"):
        NaiveBayes().fit(frame, y).predict(frame.drop(columns="wait"))
    with pytest.raises(th.DataError, match="y holds 2"):
        NaiveBayes().partial_fit(frame, y, classes=[0, 1])


def test_a_kde_may_name_the_column_that_it_bounds():
    X, y = {"wait": np.random.default_rng(0).exponential(size=40)}, np.arange(40) % 2
    named, plain = (NaiveBayes(KDE(bounds=bounds)).fit(X, y) for bounds in ({"wait": (0, None)}, (0, None)))
    np.testing.assert_array_equal(named.predict_proba(X), plain.predict_proba(X))


@pytest.mark.parametrize("family", ["normal", "kde", "exponential"])
def test_a_class_with_no_values_in_a_column_is_reported(family):
    y = np.arange(60) % 2
    X = {"wait": np.where(y == 0, np.nan, np.random.default_rng(0).exponential(size=60))}
    assert any("no values in wait" in finding.message for finding in NaiveBayes(family).fit(X, y).findings)
