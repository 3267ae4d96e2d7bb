"""`gp` against scikit-learn's regression, and against dense algebra."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

import thetahat as th
from thetahat.bayes.processes import are_even

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

KERNELS = {
    "exponential": functools.partial(Matern, nu=0.5),
    "matern32": functools.partial(Matern, nu=1.5),
    "matern52": functools.partial(Matern, nu=2.5),
    "squared_exponential": RBF,
}
CURVE = "u[row] ~ gp(sd, length, at=x); z ~ normal(u[row], noise)"
HELD = {"sd": 0.8, "length": 0.3, "noise": 0.2}
NEW = {"x": [0.1, 0.5, 1.4], "y": [0.2, 0.9, 0.5]}


def field():
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.random((2, 30)), 2)[:, :40]  # ten points tie
    site, group = np.arange(40) % 30, np.arange(40) % 4
    u = np.sin(5 * x) * np.cos(2 * y)
    return pd.DataFrame(
        {"x": x, "y": y, "site": site, "g": group, "z": rng.normal(u, 0.2), "k": rng.poisson(np.exp(1 + u))}
    )


TABLE = field()
ALONG_X = 0.64 * Matern(0.3, nu=1.5)(TABLE[["x"]])


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_likelihood_and_kriging_are_those_of_scikit_learn(kernel):
    model = f'u[site] ~ gp(sd, (lx, ly), at=(x, y), kernel="{kernel}"); z ~ normal(u[site], noise)'
    fit = th.fit(model, TABLE, fixed={"sd": 0.8, "lx": 0.3, "ly": 0.7, "noise": 0.2})
    peer = GaussianProcessRegressor(0.64 * KERNELS[kernel]([0.3, 0.7]), alpha=0.04, optimizer=None)
    peer.fit(TABLE[["x", "y"]], TABLE.z)
    assert fit.loglik == pytest.approx(peer.log_marginal_likelihood_value_)
    bands = fit.predict(pd.DataFrame(NEW))
    mean, sd = peer.predict(pd.DataFrame(NEW), return_std=True)
    assert list(bands["mean"]) == pytest.approx(mean)
    assert list(bands["parameter_variance"]) == pytest.approx(sd**2)
    mean, sd = peer.predict(TABLE[["x", "y"]][7:8], return_std=True)
    assert fit.latent["u[7]"] == pytest.approx((mean[0], sd[0]))


def test_the_maximum_is_that_of_scikit_learn_and_doubt_widens_the_bands():
    fit = th.fit(CURVE, TABLE)
    peer = GaussianProcessRegressor(ConstantKernel() * Matern(0.3) + WhiteKernel(0.1)).fit(TABLE[["x"]], TABLE.z)
    assert fit.method == "ml (exact)"
    assert fit.loglik == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-6)
    assert np.log(list(fit.estimate.values())) * [2, 1, 2] == pytest.approx(peer.kernel_.theta, abs=1e-3)
    bands = fit.predict(pd.DataFrame(NEW))
    known = peer.predict(pd.DataFrame(NEW)[["x"]], return_std=True)[1] ** 2
    assert ((known < bands.noise_variance + bands.parameter_variance) & (bands.parameter_variance < 1.5 * known)).all()


def test_two_processes_beside_groups_add_their_covariances():
    model = "u[row] ~ gp(sd, length, at=x); v[row] ~ gp(0.3, 1, at=y); w[g] ~ normal(0, tau)\n"
    model += "z ~ normal(m + u[row] + v[row] + w[g], noise)"
    fit = th.fit(model, TABLE, fixed={"sd": 0.8, "length": 0.3, "tau": 0.1})
    groups = TABLE.g.to_numpy()
    covariance = ALONG_X + 0.09 * Matern(1.0)(TABLE[["y"]]) + 0.01 * (groups == groups[:, None])

    def loss(point):
        return -stats.multivariate_normal(np.full(40, point[0]), covariance + point[1] ** 2 * np.eye(40)).logpdf(
            TABLE.z
        )

    best = optimize.minimize(loss, [0.0, 0.3])
    assert fit.loglik == pytest.approx(-best.fun)
    assert [fit.estimate["m"], fit.estimate["noise"]] == pytest.approx(best.x, abs=1e-4)


def test_counts_get_laplaces_approximation():
    def laplace(point):
        covariance = np.exp(2 * point[0]) * Matern(np.exp(point[1]))(TABLE[["x"]])
        u, counts = np.zeros(40), TABLE.k.to_numpy()
        for _ in range(12):
            rates = np.exp(point[2] + u)
            weights = np.linalg.solve(np.eye(40) + rates[:, None] * covariance, rates * u + counts - rates)
            u = covariance @ weights
        volume = np.linalg.slogdet(np.eye(40) + covariance * rates)[1]
        return stats.poisson.logpmf(counts, rates).sum() - (weights @ u + volume) / 2

    fit = th.fit("u[row] ~ gp(sd, length, at=x); k ~ poisson(exp(m + u[row]))", TABLE)
    point = np.array([np.log(fit.estimate["sd"]), np.log(fit.estimate["length"]), fit.estimate["m"]])
    assert fit.method == "ml (laplace)"
    assert fit.loglik == pytest.approx(laplace(point))
    assert optimize.approx_fprime(point, laplace, 1e-6) == pytest.approx(np.zeros(3), abs=1e-4)


def test_simulated_columns_have_the_covariance():
    drawn = th.fit(CURVE, TABLE, fixed=HELD).simulate(reps=4000)["z"].to_numpy().reshape(4000, 40)
    assert np.cov(drawn.T) == pytest.approx(ALONG_X + 0.04 * np.eye(40), abs=0.06)


def test_a_posterior_draws_fitted_and_new_points():
    model = f"{CURVE}; noise ~ lognormal(log(0.2), 0.001)"
    post = th.posterior(model, TABLE[:12], fixed={"sd": 0.8, "length": 0.3}, method="laplace", draws=2000)
    fit = th.fit(CURVE, TABLE[:12], fixed=HELD)
    assert (post.mean["u[3]"], post.sd["u[3]"]) == pytest.approx(fit.latent["u[3]"], abs=0.015)
    drawn, exact = (each.predict(pd.DataFrame(NEW)) for each in (post, fit))
    assert list(drawn["mean"]) == pytest.approx(list(exact["mean"]), abs=0.06)
    assert list(drawn.parameter_variance) == pytest.approx(list(exact.parameter_variance), rel=0.15)
    prior = post.prior_draws()
    assert np.cov(prior["u[1]"], prior["u[2]"]) == pytest.approx(ALONG_X[:2, :2], abs=0.06)


def test_a_posterior_takes_out_the_error_of_laplaces_method():
    x, outcomes = np.repeat([0.0, 1.0], 4), np.array([1, 1, 1, 1, 1, 0, 0, 0])
    model = "u[row] ~ gp(sd, 1, at=x); y ~ bernoulli(expit(u[row])); sd ~ lognormal(1, 0.5)"
    post = th.posterior(model, {"x": x, "y": outcomes})
    scores = np.random.default_rng(0).standard_normal((3, 400_000))
    sd = np.exp(1 + scores[0] / 2)
    u = sd * (np.linalg.cholesky(Matern(1.0)([[0.0], [1.0]])) @ scores[1:])
    weights = special.expit(u[0]) ** 4 * special.expit(u[1]) * special.expit(-u[1]) ** 3
    assert post.findings == ()
    assert post.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.02)
    assert post.mean["u[1]"] == pytest.approx(np.average(u[0], weights=weights), abs=0.15)
    assert post.mean["sd"] == pytest.approx(np.average(sd, weights=weights), abs=0.1)


@pytest.mark.parametrize(
    ("weights", "is_even"),
    [([1, 1, 1, 1], True), ([1, 1, 0, 0], True), ([9, 1, 1, 1], False), ([1, 1, 1, np.nan], False)],
)
def test_weights_must_be_known_and_worth_their_share(weights, is_even):
    with np.errstate(divide="ignore"):
        assert are_even(np.log(weights), 0.49) is is_even


def test_values_without_noise_are_interpolated():
    table = {"x": np.linspace(0, 1, 12), "z": np.sin(5 * np.linspace(0, 1, 12))}
    fit = th.fit('u[row] ~ gp(sd, length, at=x, kernel="squared_exponential"); z ~ normal(u[row], 1e-4)', table)
    assert fit.ok
    assert fit.predict({"x": [0.5]})["mean"][0] == pytest.approx(np.sin(2.5), abs=1e-3)


def test_the_plot_is_a_curve_or_a_map():
    fit = th.fit(CURVE, TABLE, fixed=HELD)
    curve = pd.DataFrame(th.plot_data(fit.plot(), frame="pandas")).query("series == 'fitted mean'")
    assert list(curve.y) == pytest.approx(list(fit.predict({"x": curve.x})["mean"]))
    fit = th.fit(CURVE.replace("at=x", "at=(x, y)"), TABLE, fixed=HELD)
    cells = pd.DataFrame(th.plot_data(fit.plot(), frame="pandas")).query("series == 'u'")[::97]
    assert list(cells.value) == pytest.approx(list(fit.predict({"x": cells.x, "y": cells.y})["mean"]))


def test_an_order_changes_nothing():
    table = TABLE[:30]
    ordered, plain = (th.fit(text + CURVE, table, fixed=HELD) for text in ("order x; ", ""))
    assert ordered.findings == plain.findings
    assert ordered.predict(pd.DataFrame(NEW)).to_numpy() == pytest.approx(plain.predict(pd.DataFrame(NEW)).to_numpy())


def test_a_column_or_a_parameter_may_be_called_gp():
    assert th.fit("z ~ normal(gp*x, s)", TABLE).names == ("gp", "s")
    assert th.fit("z ~ normal(b*gp, s)", TABLE.assign(gp=TABLE.x)).names == ("b", "s")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("z ~ gp(sd, length, at=x)", "describes a latent"),
        ("u[row] ~ gp(sd, length); z ~ normal(u[row], s)", "takes an sd, a length, the points"),
        ("u[row] ~ gp(sd, length, at=xx); z ~ normal(u[row], s)", "xx holds no column"),
        ('u[row] ~ gp(sd, length, at=x, kernel="rbf"); z ~ normal(u[row], s)', "squared_exponential"),
        ("u[row] ~ gp(sd, (a, b), at=x); z ~ normal(u[row], s)", "one for each of its 1 axes"),
        ("u[row] ~ gp(sd, -1, at=x); z ~ normal(u[row], s)", "needs length > 0"),
        ("u[g] ~ gp(sd, length, at=x); z ~ normal(u[g], s)", "varies within a level"),
        ("u[row] ~ gp(sd, length, at=x); z ~ laplace(u[row], s)", "kink"),
        ("u[row] ~ gp(sd, length, at=x); w[g] ~ bernoulli(p); z ~ normal(u[row] + w[g], s)", "smooth density"),
        ("u[row] ~ gp(sd, length, at=x); u > 0; z ~ normal(u[row], s)", "no bounds"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(model, TABLE)


def test_too_many_points_are_refused():
    with pytest.raises(th.ModelError, match="2,001 distinct points, and the limit is 2,000"):
        th.fit(CURVE, {"x": np.arange(2001), "z": np.arange(2001) % 7})
