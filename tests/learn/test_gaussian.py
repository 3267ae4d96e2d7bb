from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import thetahat as th
from thetahat.learn import Gaussian

COVARIANCE = np.array([[2.0, 0.9, -0.5], [0.9, 1.0, 0.1], [-0.5, 0.1, 1.5]])
UPPER = np.triu_indices(3)
PRIOR = {"mean_prior": [0, 1, 0], "mean_precision_prior": 4, "covariance_prior": 3 * np.eye(3) + 1}


def draw(n=150, df=np.inf, missing=0.0):
    rng = np.random.default_rng(3)
    rows = stats.multivariate_t([1, 2, 3], COVARIANCE, df).rvs(n, random_state=rng)
    rows[rng.random(rows.shape) < missing] = np.nan
    return rows[~np.isnan(rows).all(axis=1)]


def symmetric(upper):
    matrix = np.zeros((3, 3))
    matrix[UPPER] = matrix.T[UPPER] = upper
    return matrix


def loglik(rows, mean, scale, df=np.inf):
    seen = ~np.isnan(rows)
    logpdf = stats.multivariate_normal.logpdf if np.isinf(df) else partial(stats.multivariate_t.logpdf, df=df)
    return sum(
        np.sum(logpdf(rows[(seen == p).all(axis=1)][:, p], mean[p], scale[np.ix_(p, p)]))
        for p in map(np.array, set(map(tuple, seen.tolist())))
    )


@pytest.mark.parametrize(("method", "ddof"), [("ml", 0), ("unbiased", 1)])
def test_closed_forms(method, ddof):
    rows = draw()
    fitted = Gaussian(method).fit(rows)
    np.testing.assert_allclose(fitted.mean_, rows.mean(axis=0))
    np.testing.assert_allclose(fitted.covariance_, np.cov(rows.T, ddof=ddof))
    np.testing.assert_allclose(fitted.mean_se_, stats.sem(rows, ddof=ddof))
    wishart = stats.wishart(150 - ddof, fitted.covariance_ / (150 - ddof))
    np.testing.assert_allclose(fitted.covariance_se_**2, wishart.var())
    assert fitted.loglik_ == pytest.approx(loglik(rows, fitted.mean_, fitted.covariance_))
    assert fitted.findings == ()


@pytest.mark.parametrize(
    ("method", "missing"), [("ml", 0.25), ("map", 0), ("map", 0.25), ("robust", 0), ("robust", 0.25)]
)
def test_estimate_is_the_mode_and_errors_are_its_curvature(method, missing):
    robust = method == "robust"
    rows = draw(df=4 if robust else np.inf, missing=missing)
    fitted = Gaussian(method, **({**PRIOR, "degrees_of_freedom_prior": 7} if method == "map" else {})).fit(rows)

    def objective(theta):
        mean, covariance = theta[:3], symmetric(theta[3:9])
        if robust:
            return loglik(rows, mean, covariance * (1 - 2 / theta[9]), theta[9])
        prior = stats.invwishart.logpdf(covariance, 7, PRIOR["covariance_prior"]) if method == "map" else 0
        prior += stats.multivariate_normal.logpdf(mean, PRIOR["mean_prior"], covariance / 4) if method == "map" else 0
        return loglik(rows, mean, covariance) + prior

    theta = np.r_[fitted.mean_, fitted.covariance_[UPPER], [fitted.df_] * robust]
    errors = np.r_[fitted.mean_se_, fitted.covariance_se_[UPPER], [fitted.df_se_] * robust]
    np.testing.assert_allclose(approx_fprime(theta, objective, centered=True) * errors, 0, atol=1e-5)
    np.testing.assert_allclose(errors**2, np.diag(np.linalg.inv(-approx_hess(theta, objective))), rtol=1e-3)


def test_wild_rows_do_not_move_a_robust_fit():
    rows = draw(400)
    rows[:8] = 1e9 * np.random.default_rng(0).normal(size=(8, 3))
    fitted = Gaussian("robust").fit(rows)
    np.testing.assert_allclose(fitted.mean_, [1, 2, 3], atol=0.25)
    assert fitted.correlation_[0, 1] == pytest.approx(0.9 / np.sqrt(2), abs=0.1)
    assert [f.kind for f in fitted.findings] == ["outliers"]
    assert np.isinf(fitted.covariance_).all()


def test_one_column_t_agrees_with_scipy():
    values = draw(df=3)[:, :1]
    fitted = Gaussian("robust").fit(values)
    expected = stats.t.fit(values, optimizer=lambda *a, **k: optimize.fmin(*a, **k, xtol=1e-8, ftol=1e-12))
    assert (fitted.df_, fitted.mean_[0], fitted.scale_[0, 0] ** 0.5) == pytest.approx(expected, rel=1e-5)


def test_light_tails_put_df_on_its_boundary():
    rows = np.random.default_rng(0).random((200, 2))
    fitted = Gaussian("robust").fit(rows)
    assert (fitted.df_, fitted.ok, [f.kind for f in fitted.findings]) == (np.inf, True, ["boundary"])
    np.testing.assert_allclose(fitted.covariance_, np.cov(rows.T, ddof=0))


@pytest.mark.parametrize("method", ["ml", "robust"])
def test_joint_is_marginal_times_conditional(method):
    table = pd.DataFrame(draw(df=5), columns=list("abc"))
    fitted, row = Gaussian(method).fit(table), table[:1]
    rest = fitted.conditional({"c": row.c[0], 0: row.a[0]})
    parts = fitted.marginal(["c", "a"]).score(row[["c", "a"]]) + rest.score(row[["b"]])
    assert parts == pytest.approx(loglik(np.atleast_2d(row), fitted.mean_, fitted.scale_, fitted.df_))
    assert fitted.impute(row.assign(b=np.nan))[0] == pytest.approx([row.a[0], rest.mean_[0], row.c[0]])


def test_independence_of_two_columns_agrees_with_pearson():
    rows = draw(60)
    result = Gaussian().fit(rows).test_independence(1, 2)
    assert (result.df, result.p_value) == (1, pytest.approx(stats.pearsonr(rows[:, 1], rows[:, 2]).pvalue, rel=2e-3))


def test_independence_of_all_columns_is_bartletts_test():
    rows = draw(40)
    fitted = Gaussian().fit(rows)
    assert fitted.test_independence().statistic == pytest.approx(
        -(39 - 11 / 6) * np.log(np.linalg.det(np.corrcoef(rows.T)))
    )
    assert fitted.test_independence([0, 1]) == fitted.test_independence([0, 1], 2)


def test_independence_p_values_are_uniform_with_missing_cells():
    rng = np.random.default_rng(0)
    tables = np.where(rng.random((40, 50, 3)) < 0.1, np.nan, rng.normal(size=(40, 50, 3)))
    assert stats.kstest([Gaussian().fit(t).test_independence().p_value for t in tables], "uniform").pvalue > 0.01


def test_columns_never_seen_together_are_unidentified():
    rows = draw()
    rows[:75, 0] = rows[75:, 1] = np.nan
    with pytest.warns(th.FitWarning, match="unidentified"):
        fitted = Gaussian().fit(rows)
    assert fitted.findings[0].names == ("x0", "x1")
    assert np.isnan(fitted.covariance_se_[0, 1])
    assert np.isfinite(fitted.mean_se_).all()
    with pytest.raises(th.FitError, match="no test"):
        fitted.test_independence()


def test_missing_cells_among_nearly_and_exactly_dependent_columns():
    rows = draw()
    total = np.column_stack([rows, rows[:, 0] + rows[:, 1]])
    total[np.random.default_rng(0).random(total.shape) < 0.1] = np.nan
    with pytest.warns(th.FitWarning, match="x0, x1, x3"):
        Gaussian().fit(total)
    total[:, 3] += 3e-5 * np.random.default_rng(1).normal(size=len(total))
    fitted = Gaussian().fit(total)
    assert fitted.findings == ()
    assert fitted.conditional({0: 0, 1: 0, 2: 0}).covariance_[0, 0] ** 0.5 == pytest.approx(3e-5, rel=0.2)
    np.testing.assert_allclose(fitted.mean_se_[:3], stats.sem(rows), rtol=0.15)


def test_unfinished_em_is_reported():
    with pytest.warns(th.FitWarning, match="not_converged"):
        Gaussian(max_iter=2).fit(draw(missing=0.3))


@pytest.mark.parametrize("options", [{}, {"method": "robust", "df": 8}])
def test_samples_have_the_fitted_moments(options):
    fitted = Gaussian(**options).fit(draw())
    rows = fitted.sample(100_000)
    np.testing.assert_allclose(np.cov(rows.T), fitted.covariance_, atol=0.05)
    np.testing.assert_allclose(rows.mean(axis=0), fitted.mean_, atol=0.02)
    np.testing.assert_array_equal(fitted.sample(3), fitted.sample(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "robst"}, "Did you mean robust"),
        ({"df": 4}, "no effect"),
        ({"method": "map", "mean_prior": [0, 1]}, "shape"),
        ({"method": "map", "covariance_prior": np.ones((3, 3))}, "positive definite"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(th.ModelError, match=message):
        Gaussian(**options).fit(draw())


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_independence_is_not_tested_short_of_the_maximum():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), COVARIANCE, 60)
    rows[::2, 0] = np.nan
    with pytest.raises(th.FitError, match="Raise max_iter"):
        Gaussian(max_iter=2).fit(rows).test_independence()
