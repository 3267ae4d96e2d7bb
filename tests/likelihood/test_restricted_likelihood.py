"""The restricted likelihood, against its dense closed form, least squares and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize

import thetahat as th
from thetahat.likelihood.restricted.design import first_independent

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

INTERCEPTS = "y ~ normal(a + b*x + u[g], s); u[g] ~ normal(0, tau)"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    g = np.sort(rng.integers(0, 12, 90))
    x = rng.normal(0, 1, 90)
    y = 1 + rng.normal(0, 1.5, 12)[g] + (2 + rng.normal(0, 1, 12)[g]) * x + rng.normal(0, 0.7, 90)
    return pd.DataFrame({"g": g, "h": np.arange(90) % 5, "x": x, "y": y})


def dense(y, design, covariance):
    """The restricted log-likelihood, the GLS estimates and their covariance."""
    precision = np.linalg.inv(covariance)
    information = design.T @ precision @ design
    beta = np.linalg.solve(information, design.T @ precision @ y)
    residual = y - design @ beta
    deviance = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1] + residual @ precision @ residual
    return -(deviance + (len(y) - len(beta)) * np.log(2 * np.pi)) / 2, beta, np.linalg.inv(information)


def line_design(table):
    return np.column_stack([np.ones(len(table)), table.x])


def same(labels):
    return np.equal.outer(labels.to_numpy(), labels.to_numpy())


def test_random_slopes_agree_with_statsmodels(table):
    fit = th.fit("y ~ normal(linear(x + (1 + x | g)), s)", table, method="reml")
    theirs = smf.mixedlm("y ~ x", table, groups="g", re_formula="~x").fit(reml=True, method="bfgs", gtol=1e-8)
    assert fit.method == "reml (exact)"
    assert fit.loglik == pytest.approx(theirs.llf, abs=1e-6)
    assert [fit.estimate["b[Intercept]"], fit.estimate["b[x]"]] == pytest.approx(list(theirs.fe_params), rel=1e-4)
    sds = [fit.estimate[name] for name in ("b.sd[Intercept|g]", "b.sd[x|g]", "s")]
    assert np.square(sds) == pytest.approx([*np.diag(theirs.cov_re), theirs.scale], rel=1e-3)
    assert fit.aic == pytest.approx(2 * 6 - 2 * fit.loglik)


def test_crossed_latents_have_the_dense_value_and_gls_errors(table):
    shifted = table.assign(y=table.y + 1.5 * table.h)
    fit = th.fit("y ~ normal(linear(x + (1 | g) + (1 | h)), s)", shifted, method="reml")
    by_g, by_h, s = (fit.estimate[name] for name in ("b.sd[Intercept|g]", "b.sd[Intercept|h]", "s"))
    covariance = by_g**2 * same(table.g) + by_h**2 * same(table.h) + s**2 * np.eye(len(table))
    loglik, beta, errors = dense(shifted.y.to_numpy(), line_design(table), covariance)
    at = [fit.names.index(name) for name in ("b[Intercept]", "b[x]")]
    assert fit.loglik == pytest.approx(loglik, abs=1e-8)
    assert [fit.estimate[fit.names[i]] for i in at] == pytest.approx(beta, rel=1e-6)
    assert fit.cov[np.ix_(at, at)] == pytest.approx(errors, rel=1e-6)


def test_the_derivatives_are_those_of_the_value(table):
    optimum = th.fit(INTERCEPTS, table, method="reml").optimum
    likelihood, theta = optimum.likelihood, optimum.theta + 0.3
    _, score, information = likelihood.value_grad_hess(theta[None])
    up, down = (likelihood.value_grad_hess(theta + step * np.eye(4)) for step in (1e-5, -1e-5))
    assert score[0] == pytest.approx((up[0] - down[0]) / 2e-5, abs=1e-5)
    assert information[0] == pytest.approx((down[1] - up[1]) / 2e-5, abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ normal(u[g] + b*x, s); u[g] ~ normal(a, tau)",
        "y ~ normal(linear(x + (1 | g)), s)",
        "y ~ normal(linear(far + (1 | g)), s)",
        "y ~ normal(a + b*far + u[g], s); u[g] ~ normal(0, sqrt(v))",
        "y ~ normal(linear(x + twice + (1 | g)), s)",
    ],
)
def test_spelling_a_far_origin_and_an_aliased_column_change_nothing(table, text):
    wanted = th.fit(INTERCEPTS, table, method="reml")
    fit = th.fit(text, table.assign(far=table.x + 1e6, twice=2 * table.x), method="reml")
    assert fit.loglik == pytest.approx(wanted.loglik, abs=1e-6)
    assert fit.estimate["s"] == pytest.approx(wanted.estimate["s"], rel=1e-5)
    assert fit.ok == ("twice" not in text)


def test_a_regression_divides_by_its_residual_degrees_of_freedom(table):
    fit = th.fit("y ~ normal(a + b*x, s)", table, method="reml")
    theirs = smf.ols("y ~ x", table).fit()
    assert fit.method == "reml"
    assert fit.estimate["s"] ** 2 == pytest.approx(theirs.ssr / (len(table) - 2))
    assert [fit.se["a"], fit.se["b"]] == pytest.approx(list(theirs.bse))


def test_known_errors_and_a_spread_between_studies():
    """Maximum likelihood puts this spread at 0, and REML does not."""
    y, error = np.array([-0.9, 0.1, 1.0, 1.5]), np.array([0.9, 1.0, 1.1, 0.9])
    text = "y ~ normal(m, sqrt(e^2 + tau^2)); tau >= 0"
    fit = th.fit(text, {"y": y, "e": error}, method="reml")
    best = optimize.minimize_scalar(
        lambda tau: -dense(y, np.ones((4, 1)), np.diag(error**2 + tau**2))[0], bounds=(0, 3), options={"xatol": 1e-9}
    )
    assert fit.estimate["tau"] == pytest.approx(best.x, rel=1e-5)
    assert fit.loglik == pytest.approx(-best.fun)


def test_each_group_gets_its_sample_variance(table):
    fits = th.fit_each("y ~ normal(m, s)", table, by="g", method="reml")
    assert [fit.estimate["s"] for fit in fits.values()] == pytest.approx(list(table.groupby("g").y.std()))


def test_a_saved_fit_is_still_restricted(table, tmp_path):
    fit = th.fit(INTERCEPTS, table, method="reml")
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert loaded.method == fit.method
    assert tuple(loaded.interval("b")) == pytest.approx(tuple(fit.interval("b")))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("h ~ poisson(exp(a + b*x))", "h is not normal"),
        ("y ~ normal(a*exp(b*x), s)", "not linear in b"),
        ("y ~ normal(a + b*x, s); b > 0", "bounds on b"),
        ("y ~ normal(a + x, s*exp(a))", "both the mean and a variance depend on a"),
        ("y ~ normal(a*(1 + u[g]), s); u[g] ~ normal(0, tau)", "both the mean and a variance depend on a"),
        ("y ~ normal(a + u[g], s); u[g] ~ student_t(4, 0, tau)", "not all normal"),
        ("rounded(y, 0.1) ~ normal(a, s)", "censored, rounded"),
    ],
)
def test_other_models_are_refused(table, text, cause):
    with pytest.raises(th.ModelError, match=f'{cause}.*method="ml"'):
        th.fit(text, table.round(1), method="reml")


def test_a_saturated_mean_is_refused():
    with pytest.raises(th.FitError, match="none left for the variances"):
        th.fit("y ~ normal(a + b*x, s)", {"x": [1, 2], "y": [3, 5]}, method="reml")


def test_the_later_of_two_aliased_columns_is_left_out():
    design = np.array([[1.0, 2, 0, 1], [1, 2, 1, 2], [1, 2, 3, 4]])
    assert first_independent(design.T @ design).tolist() == [True, False, True, False]
