"""Conditional estimates and predictions against Gaussian conditioning, conjugate updates and grids."""

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th

RNG = np.random.default_rng(0)
G, H = np.repeat(np.arange(30), 4), RNG.integers(0, 6, 120)
X, U = RNG.normal(size=120), RNG.normal(size=30)[G]
Y, K = 1 + U + RNG.normal(size=6)[H] + 0.5 * RNG.normal(size=120), RNG.poisson(np.exp(1 + 0.7 * U))
DATA = {"y": Y, "k": K, "x": X, "g": G, "h": H}
#: Both levels seen, either one new, and both new.
NEW = {"g": [3, 99, 5, 99], "h": [2, 2, 77, 77], "x": [0.5, 1, -1, 0], "y": [0.5, 1, 2, 4], "k": [0, 3, 5, 30]}


def columns(frame):
    return {name: np.asarray(frame[name]) for name in frame.columns}


@pytest.mark.parametrize("second", ["v[h]", "v[g]*x"])
def test_normal_latents_follow_gaussian_conditioning(second):
    fit = th.fit(f"y ~ normal(a + u[g] + {second}, s); u[g] ~ normal(0, tu); {second[:4]} ~ normal(0, tv)", DATA)
    a, s, tu, tv = (fit.estimate[name] for name in ("a", "s", "tu", "tv"))

    def design(data):
        first = np.eye(100)[data["g"]]
        return np.hstack([tu * first, tv * (np.eye(100)[data["h"]] if second == "v[h]" else first * np.c_[data["x"]])])

    covariance = np.linalg.inv(design(DATA).T @ design(DATA) / s**2 + np.eye(200))
    z = covariance @ design(DATA).T @ (Y - a) / s**2
    assert fit.latent["u[3]"] == pytest.approx((tu * z[3], tu * np.sqrt(covariance[3, 3])))
    assert fit.latent["v[2]"].estimate == pytest.approx(tv * z[102], abs=1e-9)
    for new, data in ((NEW, NEW), (None, DATA)):
        mean, spread = a + design(data) @ z, np.sqrt(s**2 + np.diag(design(data) @ covariance @ design(data).T))
        found = columns(fit.predict(new))
        assert found["mean"] == pytest.approx(mean)
        assert fit.log_predictive(new) == pytest.approx(stats.norm.logpdf(data["y"], mean, spread))
        widening = (found["high"] - found["low"]) / (2 * 1.96 * spread)
        assert ((widening > 1) & (widening < 1.3)).all()
    last = {name: values[-1] for name, values in columns(fit.predict(NEW)).items()}
    assert last["noise_variance"] == pytest.approx(s**2 + (design(NEW)[-1] ** 2).sum())
    assert last["parameter_variance"] == pytest.approx(fit.se["a"] ** 2)


def test_a_gamma_latent_has_its_conjugate_update():
    fit = th.fit("k ~ poisson(rate[g]); rate[g] ~ gamma(a, b)", DATA)
    seen = np.array(NEW["g"]) < 30
    shape = fit.estimate["a"] + np.bincount(G, K, 100)[NEW["g"]]
    rate = fit.estimate["b"] + 4 * seen
    assert fit.latent["rate[3]"] == pytest.approx((shape[0] / rate[0], np.sqrt(shape[0]) / rate[0]))
    law, found = stats.nbinom(shape, rate / (rate + 1)), columns(fit.predict(NEW))
    assert fit.log_predictive(NEW) == pytest.approx(law.logpmf(NEW["k"]))
    assert found["mean"] == pytest.approx(law.mean())
    assert found["noise_variance"] == pytest.approx(np.where(seen, law.mean(), law.var()))
    assert (found["low"] <= law.ppf(0.025)).all()
    assert ((law.ppf(0.975) <= found["high"]) & (found["high"] <= law.ppf(0.99))).all()


def test_a_nonlinear_latent_agrees_with_a_grid():
    fit = th.fit("t ~ gamma(shape=c, mean=exp(a + u[g])); u[g] ~ normal(0, tau)", {"t": np.exp(Y / 2), "g": G})
    a, c, tau = (fit.estimate[name] for name in ("a", "c", "tau"))
    u = np.linspace(-9, 9, 3001) * tau
    law, prior = stats.gamma(c, scale=np.exp(a + u)[:, None] / c), stats.norm.logpdf(u, 0, tau)
    shares = special.softmax([prior + law.logpdf(np.exp(Y / 2)[G == 3]).sum(axis=1), prior], axis=1)
    assert fit.latent["u[3]"] == pytest.approx((shares[0] @ u, np.sqrt(np.cov(u, aweights=shares[0], ddof=0))))
    new = {"g": [3, 99], "t": [2.0, 2.0]}
    found = columns(fit.predict(new))
    assert fit.log_predictive(new) == pytest.approx(np.log(shares @ law.pdf(2.0)[:, 0]))
    assert found["mean"] == pytest.approx(shares @ np.exp(a + u))
    for tails in (law.cdf(found["low"]), law.sf(found["high"])):
        assert (shares * tails.T).sum(axis=1) == pytest.approx([0.021, 0.021], abs=0.004)


def test_crossed_counts_predict_a_distribution_with_their_mean():
    fit = th.fit("k ~ poisson(exp(a + u[g] + v[h])); u[g] ~ normal(0, tau); v[h] ~ normal(0, tau/2)", DATA)
    k, means = np.arange(150), np.asarray(fit.predict(NEW)["mean"])
    for row in (0, 2):
        masses = np.exp(fit.log_predictive({"g": NEW["g"][row], "h": NEW["h"][row], "k": k}))
        assert (masses.sum(), masses @ k) == pytest.approx((1, means[row]), rel=1e-5)
    assert means[3] == pytest.approx(np.exp(fit.estimate["a"] + 1.25 * fit.estimate["tau"] ** 2 / 2))


def test_a_latent_per_row_is_shrunk_on_fitted_rows_and_new_on_others():
    fit = th.fit("y ~ normal(u[row], 0.5); u[row] ~ normal(m, tau)", {"y": Y})
    shrunk = Y.mean() + (1 - 0.25 / Y.var()) * (Y - Y.mean())
    assert [latent.estimate for latent in fit.latent.values()] == pytest.approx(shrunk, abs=1e-6)
    assert np.asarray(fit.predict()["mean"]) == pytest.approx(shrunk, abs=1e-6)
    assert fit.log_predictive({"y": Y[:3]}) == pytest.approx(stats.norm.logpdf(Y[:3], Y.mean(), Y.std()))


def test_weighted_rows_with_a_latent_each_are_as_many_rows():
    rng, text = np.random.default_rng(1), "k ~ poisson(exp(a + e[row])); e[row] ~ normal(0, s)"
    values, counts = np.unique(rng.poisson(np.exp(rng.normal(0.5, 0.7, 200))), return_counts=True)
    table = th.fit(text, {"k": values, "n": counts, "c": values % 4}, weights="n")
    spelt = th.fit(text, {"k": values.repeat(counts), "c": values.repeat(counts) % 4})
    assert table.standard_errors("bootstrap", reps=100) == pytest.approx(spelt.se, rel=0.3)
    clustered = spelt.standard_errors("sandwich", cluster="c")
    assert table.standard_errors("sandwich", cluster="c") == pytest.approx(clustered, rel=1e-4)
    assert table.predict({}).row(0) == pytest.approx(spelt.predict({}).row(0), rel=1e-4)
    assert table.interval("a").method == "profile"

    a, s = table.estimate["a"], table.estimate["s"]
    law = stats.lognorm(s, scale=np.exp(a))
    first = np.asarray(table.simulate(reps=300)["k"]).reshape(300, -1)[:, : counts[0]]
    assert first.var(axis=1, ddof=1).mean() == pytest.approx(law.mean() + law.var(), rel=0.1)


def test_values_and_arguments_out_of_range_are_treated_as_without_latents():
    fit = th.fit("k ~ poisson(t*exp(a + u[g])); u[g] ~ normal(0, tau)", DATA | {"t": np.exp(X / 9)})
    for group in (3, 99):
        found = fit.log_predictive({"k": [-1, 1.5, 2, 2], "t": [1, 1, -1, 1], "g": group})
        np.testing.assert_equal(found[:3], [-np.inf, -np.inf, np.nan])
        assert np.isfinite(found[3])
        with pytest.warns(th.FitWarning, match="poisson's mean is out of its range on 1 of"):
            bands = fit.predict({"t": [-1, 1], "g": group}).to_numpy()
        assert np.isnan(bands[0]).all()
        assert np.isfinite(bands[1]).all()


def test_a_band_far_from_the_data_stays_in_the_support():
    fit = th.fit("k ~ poisson(exp(a + b*x + u[g])); u[g] ~ normal(0, tau)", DATA)
    found = columns(fit.predict({"x": [-300, 300, -300, 300], "g": [3, 3, 99, 99]}))
    assert (found["low"] >= 0).all()
    assert (found["high"] < 1e30).all()


def test_the_mean_keeps_its_error_when_a_beta_shrinks_to_a_point():
    k = np.resize([2, 3, 4, 3, 2, 4, 3], 120)
    fit = th.fit("k ~ binomial(10, p[g]); p[g] ~ beta(a, b)", {"k": k, "g": G})
    p = k.mean() / 10
    assert fit.predict({"g": [99]})["parameter_variance"][0] == pytest.approx(10 * p * (1 - p) / 120, rel=1e-3)


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("copy", [2 * X, 0 * X], ids=["aliased", "absent"])
def test_an_undetermined_coefficient_leaves_the_estimable_rows_their_bands(method, copy):
    data = DATA | {"z": copy}
    new = {"x": [X[0], X[0]], "z": [copy[0], copy[0] + 1], "g": [0, 0]}
    full = th.fit("y ~ normal(a + b*x + c*z + u[g], s); u[g] ~ normal(0, t)", data, method=method).predict(new)
    reduced = th.fit("y ~ normal(a + b*x + u[g], s); u[g] ~ normal(0, t)", data, method=method).predict(new)
    for end in ("mean_low", "mean_high", "low", "high"):
        assert full[end][0] == pytest.approx(reduced[end][0], rel=1e-4)
        assert np.isnan(full[end][1])
