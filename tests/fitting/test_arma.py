"""`arma` as the distribution of a column, against the dense Gaussian likelihood and statsmodels."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, signal, stats
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_acovf

import thetahat as th


def series(size, ar=(), ma=(), seed=0):
    noise = np.random.default_rng(seed).standard_normal(size + 300)
    values = signal.lfilter([1, *ma], [1, *(-x for x in ar)], noise)[300:]
    return pd.DataFrame({"t": np.arange(size), "y": 5 + values})


def dense_loglik(y, mean, sd, ar=(), ma=()):
    residuals = np.asarray(y - mean)
    seen = ~np.isnan(residuals)
    covariance = linalg.toeplitz(arma_acovf(np.array([1, *(-x for x in ar)]), np.array([1, *ma]), len(y), sd**2))
    return stats.multivariate_normal.logpdf(residuals[seen], cov=covariance[np.ix_(seen, seen)])


def kinds(fit):
    return {finding.kind for finding in fit.findings}


@pytest.fixture(scope="module")
def gappy():
    table = series(80, (1.1, -0.5), (0.4,))
    table.loc[[0, 17, 18, 40, 78], "y"] = np.nan
    return table


@pytest.fixture(scope="module")
def fit(gappy):
    return th.fit(
        "order t; y ~ arma(mu, sd, ar=(p1, p2), ma=(q,)); spread = sd(y)", gappy.sample(frac=1, random_state=0)
    )


@pytest.fixture(scope="module")
def peer(gappy, fit):
    at = fit.estimate
    return ARIMA(gappy.y.to_numpy(), order=(2, 0, 1)).smooth([at["mu"], at["p1"], at["p2"], at["q"], at["sd"] ** 2])


def test_the_maximum_and_its_errors_are_those_of_the_dense_likelihood(gappy, fit):
    names = ["mu", "sd", "p1", "p2", "q"]
    point, errors = (np.array([found[name] for name in names]) for found in (fit.estimate, fit.se))

    def loglik(x):
        return dense_loglik(gappy.y, x[0], x[1], x[2:4], x[4:])

    def score(x):
        return np.array([loglik(x + step) - loglik(x - step) for step in 1e-4 * np.eye(5)]) / 2e-4

    assert fit.loglik == pytest.approx(loglik(point), abs=1e-8)
    assert score(point) * errors == pytest.approx(0, abs=1e-3)
    information = np.array([score(point - step) - score(point + step) for step in 1e-4 * np.eye(5)]) / 2e-4
    assert errors == pytest.approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=1e-3)
    assert fit.n == 75


def test_forecasts_and_residuals_are_those_of_statsmodels(gappy, fit, peer):
    ahead, expected = fit.predict(pd.DataFrame({"t": np.arange(80, 88)})), peer.get_forecast(8)
    assert ahead["mean"].to_numpy() == pytest.approx(expected.predicted_mean)
    assert ahead["noise_variance"].to_numpy() == pytest.approx(expected.var_pred_mean)
    assert (ahead["parameter_variance"] > 0).all()
    upper = fit.predict(pd.DataFrame({"t": np.arange(80, 88)}), of="quantile", at=0.975)["estimate"]
    assert upper.to_numpy() == pytest.approx(expected.conf_int()[:, 1])
    rows = gappy.sample(frac=1, random_state=0).dropna().index
    assert np.asarray(fit.residuals()) == pytest.approx(peer.standardized_forecasts_error[0, rows], abs=1e-6)


def test_a_summary_of_the_response_is_about_the_stationary_process(fit):
    at = fit.estimate
    variance = arma_acovf(np.array([1, -at["p1"], -at["p2"]]), np.array([1, at["q"]]), 1, at["sd"] ** 2)[0]
    assert at["spread"] == pytest.approx(np.sqrt(variance))


@pytest.mark.parametrize(
    ("arguments", "ar", "ma"),
    [
        ("ma=(0.5, -0.2, 0.3)", (), (0.5, -0.2, 0.3)),
        ("ar=(0.3, 0, 0, 0.5), ma=(2.0)", (0.3, 0, 0, 0.5), (2.0,)),
    ],
)
def test_known_coefficients_give_the_dense_likelihood(gappy, arguments, ar, ma):
    found = th.fit(f"order t; y ~ arma(mu, sd, {arguments})", gappy)
    assert found.loglik == pytest.approx(dense_loglik(gappy.y, found.estimate["mu"], found.estimate["sd"], ar, ma))


def test_each_series_may_have_its_own_coefficient_and_sd():
    parts = {"a": series(40, (0.7,), seed=1), "b": series(30, (-0.5,), seed=2)}
    table = pd.concat([part.assign(g=label) for label, part in parts.items()])
    found = th.fit("order t by g; y ~ arma(linear(t), sd[g], ar=(phi[g]))", table)
    at = found.estimate
    each = (
        dense_loglik(part.y, at["b[Intercept]"] + at["b[t]"] * part.t, at[f"sd[{label}]"], [at[f"phi[{label}]"]])
        for label, part in parts.items()
    )
    assert found.loglik == pytest.approx(sum(each))
    assert at["phi[a]"] > 0.3 > -0.2 > at["phi[b]"]


def test_other_spellings_of_the_coefficients_reach_the_same_maximum(gappy, fit):
    cycle = th.fit("order t; y ~ arma(mu, sd, ar=(2*r*cos(w), -r^2), ma=(q)); r > 0; 0 < w < pi", gappy)
    bounded = th.fit("order t; y ~ arma(mu, sd, ar=(p1, p2), ma=(q)); p1 > 0", gappy)
    assert [cycle.loglik, bounded.loglik] == pytest.approx([fit.loglik] * 2)
    assert bounded.se["p1"] == pytest.approx(fit.se["p1"], rel=1e-4)


def test_a_high_order_has_the_errors_of_statsmodels():
    table = series(100, (0.5,))
    names = [f"p{lag}" for lag in range(1, 7)]
    found = th.fit(f"order t; y ~ arma(mu, sd, ar=({', '.join(names)}))", table)
    point = [found.estimate[name] for name in ("mu", *names)] + [found.estimate["sd"] ** 2]
    peer = ARIMA(table.y.to_numpy(), order=(6, 0, 0)).smooth(point, cov_type="approx")
    assert found.loglik == pytest.approx(peer.llf)
    assert [found.se[name] for name in ("mu", *names)] == pytest.approx(peer.bse[:-1], rel=1e-4)


@pytest.mark.parametrize(("phi", "detail"), [(0.9, "r*"), (0.1, "")])
def test_a_long_series_whose_rows_are_much_alike_is_a_small_sample(phi, detail):
    found = th.fit("order t; y ~ arma(mu, sd, ar=(phi))", series(300, (phi,)))
    assert found.interval("mu").detail == detail


def test_white_noise_is_a_regular_autoregression():
    assert not th.fit("order t; y ~ arma(mu, sd, ar=(phi))", series(100)).findings


def test_the_best_of_several_maxima_is_found_alone_and_in_a_batch():
    text = "order t; y ~ arma(mu, sd, ar=(phi), ma=(q))"
    parts = [series(60, (0.5,), (-0.3,), seed).assign(g=seed) for seed in range(8)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", th.FitWarning)
        batch = th.fit_each(text, pd.concat(parts), by="g").table()["loglik"].to_numpy()
        alone = [th.fit(text, part).loglik for part in parts]
    assert batch == pytest.approx(alone)
    assert (batch >= highest_on_a_grid(np.array([part.y for part in parts]).T) - 1e-8).all()


def highest_on_a_grid(values):
    """Of ARMA(1,1) for each column, with the mean and the sd at their generalised least squares estimates."""
    size, best = len(values), -np.inf
    for phi, q in itertools.product(np.linspace(-0.95, 0.95, 20), np.linspace(-1, 1, 21)):
        first = (1 + phi * q) * (phi + q) * phi ** np.arange(size - 1)
        root = linalg.cholesky(linalg.toeplitz([1 + 2 * phi * q + q**2, *first]) / (1 - phi**2), lower=True)
        ones, white = (linalg.solve_triangular(root, x, lower=True) for x in (np.ones(size), values))
        variances = (white - np.outer(ones, ones @ white / (ones @ ones))) ** 2
        best = np.maximum(
            best, -size / 2 * np.log(2 * np.pi * np.e * variances.mean(0)) - np.log(root.diagonal()).sum()
        )
    return best


def test_a_flat_prior_is_uniform_over_the_stationary_coefficients():
    y = series(6, (0.5,)).y.to_numpy() - 5
    posterior = th.posterior("order t; y ~ arma(0, 1, ar=(p1, p2))", {"t": np.arange(6), "y": y}, prior="flat")
    grid = np.array(list(itertools.product(np.arange(-1.975, 2, 0.05), np.arange(-0.99, 1, 0.05))))
    grid = grid[np.abs(grid[:, 0]) < 1 - grid[:, 1]]
    # The density of the first two values, and then of each given the two before it.
    p1, p2 = grid.T
    rho, variance = p1 / (1 - p2), 1 / ((1 - p2**2) * (1 - (p1 / (1 - p2)) ** 2))
    density = stats.norm.pdf(y[0], 0, np.sqrt(variance)) * stats.norm.pdf(y[1], rho * y[0], 1 / np.sqrt(1 - p2**2))
    density *= stats.norm.pdf(y[2:], np.outer(p1, y[1:-1]) + np.outer(p2, y[:-2])).prod(axis=1)
    assert [posterior.mean["p1"], posterior.mean["p2"]] == pytest.approx(density @ grid / density.sum(), abs=0.03)
    assert posterior.log_evidence == pytest.approx(np.log(density.mean()), abs=0.06)


@pytest.mark.parametrize("coefficients", ["q", "q, q2", "-a*b, 0, c"])
def test_differences_of_white_noise_put_the_maximum_on_the_edge_of_invertibility(coefficients):
    table = series(60, ma=(-1.0,), seed=3)
    fixed = {"b": 2.0} if "a" in coefficients else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", th.FitWarning)
        found = th.fit(f"order t; y ~ arma(mu, sd, ma=({coefficients}))", table, fixed=fixed)
    (boundary,) = (finding for finding in found.findings if finding.kind == "boundary")
    assert found.ok
    assert "q = -1." in boundary.message or "the edge of invertibility" in boundary.message
    assert np.isfinite(found.se["mu"])
    on_edge = optimize.minimize(lambda x: -dense_loglik(table.y, x[0], np.exp(x[1]), ma=[-1.0]), [5.0, 0.0])
    assert found.loglik >= -on_edge.fun - 1e-6


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y ~ arma(mu, sd, ar=(phi))", "needs the order"),
        ("order t; y ~ arma(mu, sd, ar=2)", r"not their number: ar=\(ar1, ar2\)"),
        ("order t; y ~ arma(mu, sd, ar=(0.6, 0.5))", "not stationary"),
        ("order t; y ~ arma(mu, sd, (phi))", "by name"),
        ("order t; y ~ arma(mu, ar=(phi))", "needs its sd"),
        ("order t; y ~ arma(mu, sd, AR=(phi))", "no argument called AR"),
        ("order t; y ~ arma(mu, sd, ar=(a + b*t))", "vary with t"),
        ("order t; rounded(y, 1) ~ arma(mu, sd, ar=(phi))", "exact values"),
        ("order t; y ~ truncated(arma(mu, sd, ar=(phi)), 0, inf)", "No combinator"),
    ],
)
def test_mistakes_are_explained(gappy, text, cause):
    with pytest.raises(th.ModelError, match=cause):
        th.fit(text, gappy)


def test_the_advice_for_a_misfit_puts_arma_in_no_combinator():
    table = series(200, ar=[0.3])
    table["y"] = np.exp(table.y)
    table.loc[50, "y"] *= 40
    fit = th.fit("order t; y ~ arma(m, s, ar=(phi))", table)
    assert {"misfit", "outliers"} <= kinds(fit)
    assert all("mixture" not in finding.message and "log" in finding.message for finding in fit.findings)
    assert "misfit" not in kinds(th.fit("order t; log(y) ~ arma(m, s, ar=(phi))", table.drop(50).assign(t=range(199))))


def test_a_plan_may_keep_the_order_of_its_rows():
    plan = {"x": np.linspace(0, 1, 30)}
    found = th.information("order row; y ~ arma(b*x, 1, ar=(0.6))", {"b": 1}, data=plan)
    covariance = linalg.toeplitz(0.6 ** np.arange(30)) / (1 - 0.6**2)
    assert found.matrix[0, 0] == pytest.approx(plan["x"] @ np.linalg.solve(covariance, plan["x"]), rel=0.1)
