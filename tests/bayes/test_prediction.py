"""Predictions from draws, against the closed forms of the same models."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.bayes.pictures import bands_along

X = np.linspace(0, 3, 8)
LINE = {"x": X, "y": 1 + X + np.random.default_rng(0).normal(0, 1, 8)}
TEXT = "y ~ normal(a + b*x, sqrt(v)); a ~ normal(0, 3*sqrt(v)); b ~ normal(0, 3*sqrt(v)); v ~ inverse_gamma(4, 3)"
GROUPS = "y ~ normal(mu + u[g], 1); latent u[g] ~ normal(0, 2); mu ~ normal(0, 3)"


def test_drawn_predictions_agree_with_exact_ones():
    exact, drawn = (th.posterior(TEXT, LINE, method=method, draws=8000) for method in ("exact", "importance"))
    new = {"x": [1.5, None, 10], "y": [2, 2, 9]}
    assert drawn.predict(new).to_numpy() == pytest.approx(
        exact.predict(new).to_numpy(), rel=0.08, abs=0.06, nan_ok=True
    )
    assert drawn.log_predictive(new) == pytest.approx(exact.log_predictive(new), abs=0.04, nan_ok=True)
    near, _, far = exact.predict(new)["parameter_variance"]
    assert far > 20 * near


def test_a_new_group_gets_a_latent_from_its_law():
    post = th.posterior(GROUPS, {"y": LINE["y"], "g": list("aaabbbcc")}, draws=20_000)
    truth = stats.norm(post.mean["mu"], np.sqrt(post.sd["mu"] ** 2 + 4 + 1))
    new = {"g": ["a", "new"], "y": [1.0, 1.0]}
    seen, unseen = post.predict(new).rows(named=True)
    assert (unseen["low"], unseen["high"]) == pytest.approx(truth.interval(0.95), abs=0.15)
    assert seen["mean"] == pytest.approx(post.mean["mu"] + post.mean["u[a]"], abs=0.02)
    assert post.log_predictive(new)[1] == pytest.approx(truth.logpdf(1), abs=0.03)
    drawn = post.simulate({"g": ["new", "new"]}, reps=4000)["y"].to_numpy().reshape(-1, 2)
    assert np.cov(drawn.T) == pytest.approx(truth.var() - 1 + np.eye(2), rel=0.1)


def test_a_new_groups_spread_is_noise_as_in_a_fit():
    post = th.posterior(GROUPS, {"y": LINE["y"], "g": list("aaabbbcc")})
    seen, unseen = post.predict({"g": ["a", "new"]}).rows(named=True)
    assert (seen["noise_variance"], unseen["noise_variance"]) == pytest.approx((1, 1 + 4))
    assert unseen["parameter_variance"] == pytest.approx(post.draws["mu"].var())
    assert (unseen["mean_low"], unseen["mean_high"]) == pytest.approx(tuple(post.interval("mu")), abs=0.2)


@pytest.mark.parametrize(
    ("lines", "first", "second"),
    [
        ("m*exp(u[g]); latent u[g] ~ normal(0, 0.7)", *map(stats.lognorm(0.7).moment, (1, 2))),
        ("m*u[g]; latent u[g] ~ gamma(3, 2)", *map(stats.gamma(3, scale=0.5).moment, (1, 2))),
        ("m*u[g]; latent u[g] ~ normal(0, 1); u[g] > 0", *map(stats.halfnorm.moment, (1, 2))),
        ("m*exp(u[g] - u[h]); latent u[g] ~ normal(0, 0.3)", *map(stats.lognorm(0.18**0.5).moment, (1, 2))),
        (
            "m*exp(u[g]); u[g] ~ normal(w[h], 0.4); latent w[h] ~ normal(0, 0.3)",
            *map(stats.lognorm(0.5).moment, (1, 2)),
        ),
    ],
)
def test_a_new_groups_mean_is_that_over_all_groups(lines, first, second):
    data = {"y": [2, 3, 1, 4], "g": list("aabc"), "h": list("bbaa")}
    post = th.posterior(f"y ~ poisson(mu); m ~ gamma(8, 4); mu = {lines}", data, method="importance", draws=400)
    found, m = post.predict({"g": "new", "h": "other"}).row(0, named=True), post.draws["m"]
    assert (found["mean"], found["parameter_variance"]) == pytest.approx((first * m.mean(), first**2 * m.var()))
    assert found["noise_variance"] == pytest.approx((first * m + (second - first**2) * m**2).mean())


def test_bands_along_a_covariate_are_those_of_a_new_group():
    text = "y ~ normal(b*x + u[g], 1); latent u[g] ~ normal(0, 2); b ~ normal(0, 3)"
    post = th.posterior(text, LINE | {"g": list("aaabbbcc")})
    bands = bands_along(post, "x", None, 0.95, None)
    assert bands.curve.y == pytest.approx(post.draws["b"].mean() * bands.curve.x)
    assert bands.x_label == "x (a new group)"


def test_a_grave_finding_warns_at_the_users_line():
    with pytest.warns(th.FitWarning):
        post = th.posterior("y ~ normal(m, 1); m ~ normal(0, 0.5); m > 3", LINE, method="nuts", draws=20)
    for method in (post.predict, post.log_predictive, post.simulate):
        with pytest.warns(th.FitWarning) as caught:
            method()
        assert caught[0].filename == __file__


def test_prior_and_posterior_predictive_draws():
    post = th.posterior("y ~ poisson(m); m ~ gamma(3, 0.5)", {"y": [0, 1, 0, 2]})
    for prior, truth in ((True, stats.nbinom(3, 1 / 3)), (False, stats.nbinom(6, 4.5 / 5.5))):
        drawn = post.simulate(reps=3000, prior=prior)["y"]
        assert (drawn.mean(), drawn.var()) == pytest.approx(truth.stats(), rel=0.1)
    with pytest.raises(th.FitError, match="flat prior"):
        th.posterior("y ~ poisson(m)", {"y": [1, 2]}, prior="flat").simulate(prior=True)


def test_each_rows_log_likelihood():
    post = th.posterior(TEXT, LINE, draws=40)
    a, b, v = (post.draws[name].reshape(-1, 1) for name in "abv")
    assert post.pointwise(slice(2, 5)) == pytest.approx(stats.norm.logpdf(LINE["y"], a + b * X, np.sqrt(v))[:, 2:5])


def test_shortest_and_one_sided_intervals():
    post, truth = th.posterior("y ~ poisson(m); m ~ gamma(3, 1)", {"y": [0]}), stats.gamma(3, scale=0.5)
    low, high = post.interval("m", 0.9, "shortest")
    assert truth.cdf(high) - truth.cdf(low) == pytest.approx(0.9)
    assert truth.pdf(low) == pytest.approx(truth.pdf(high), rel=0.01)
    assert tuple(post.interval("m", side="lower")) == pytest.approx((truth.ppf(0.05), np.inf))
    assert tuple(post.interval("log(m)")) == pytest.approx(np.log(truth.interval(0.95)), abs=0.1)
    with pytest.raises(th.ModelError, match="comparison"):
        post.prob("m")
