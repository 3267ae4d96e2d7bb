"""Conjugate posteriors against their textbook forms, and against the sampler."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import thetahat as th

RNG = np.random.default_rng(0)
X = np.linspace(-1, 2, 12)
LINE = {"x": X, "y": 1 + 2 * X + RNG.normal(0, 0.7, 12)}
TRIALS = {"k": [3, 0, 7, 5], "n": [10, 4, 9, 12], "g": list("ABAB")}
TIMES = {"t": [0.4, 2.5, 1.1, 3.0, 0.2, 3.0], "seen": [1, 1, 1, 0, 1, 0]}
NORMAL_GAMMA = (
    "y ~ normal(a + b*x, 1/sqrt(tau)); a ~ normal(1, 2/sqrt(tau)); b ~ normal(0, 3/sqrt(tau)); tau ~ gamma(3, 2)"
)


def agrees(post, name, truth):
    assert post.method == "exact"
    assert (post.mean[name], post.sd[name]) == pytest.approx((truth.mean(), truth.std()), rel=1e-9)
    assert tuple(post.interval(name, 0.9)) == pytest.approx(truth.interval(0.9), rel=1e-8)


def test_the_map_of_a_normal_mean_counts_the_prior_as_observations():
    x, alpha = RNG.normal(1, 1, 7), 0.4
    text, precision = f"x ~ normal(mu, 1); mu ~ normal(0, {alpha})", 7 + 1 / alpha**2
    assert th.fit(text, {"x": x}).estimate["mu"] == pytest.approx(x.sum() / precision)
    post = th.posterior(text, {"x": x})
    agrees(post, "mu", stats.norm(x.sum() / precision, precision**-0.5))
    assert post.log_evidence == pytest.approx(stats.multivariate_normal(np.zeros(7), np.eye(7) + alpha**2).logpdf(x))


@pytest.mark.parametrize("k", [0, 3, 8])
def test_jeffreys_prior_for_a_bernoulli_adds_halves(k):
    post = th.posterior("y ~ bernoulli(p)", {"y": np.arange(8) < k}, prior="jeffreys")
    agrees(post, "p", stats.beta(k + 0.5, 8 - k + 0.5))
    assert post.log_evidence == pytest.approx(special.betaln(k + 0.5, 8.5 - k) - special.betaln(0.5, 0.5))


def test_jeffreys_prior_does_not_depend_on_the_parametrisation():
    post = th.posterior("y ~ bernoulli(p); p = expit(a)", {"y": np.arange(8) < 2}, prior="jeffreys")
    assert post.method != "exact"
    assert stats.kstest(post.draws["p"].ravel(), stats.beta(2.5, 6.5).cdf).statistic < 0.03


def test_proportions_by_group():
    post = th.posterior("k ~ binomial(n, p[g]); p[g] ~ beta(2, 3)", TRIALS)
    a, b = stats.beta(12, 12), stats.beta(7, 14)
    agrees(post, "p[A]", a)
    assert post.prob('p["B"] < 0.4') == pytest.approx(b.cdf(0.4))
    beats = integrate.quad(lambda p: b.pdf(p) * a.cdf(p), 0, 1)[0]
    assert post.prob('p["B"] > p["A"]') == pytest.approx(beats, abs=0.002)
    new, truth = {"n": [20], "g": ["B"], "k": [4]}, stats.betabinom(20, 7, 14)
    assert post.log_predictive(new) == pytest.approx([truth.logpmf(4)])
    row = post.predict(new).row(0, named=True)
    assert (row["low"], row["high"]) == truth.interval(0.95)
    assert (row["mean_low"], row["mean_high"]) == pytest.approx(20 * np.array(b.interval(0.95)))
    assert row["parameter_variance"] == pytest.approx(400 * b.var())
    assert row["noise_variance"] + row["parameter_variance"] == pytest.approx(truth.var())


def test_poisson_rate_with_exposures_and_weights():
    data = {"y": [2, 0, 5], "e": [1.0, 0.5, 2.0], "w": [3, 1, 2]}
    post = th.posterior("y ~ poisson(e*rate); rate ~ gamma(2, 3)", data, weights="w")
    agrees(post, "rate", stats.gamma(18, scale=1 / 10.5))
    assert post.log_predictive({"y": [3], "e": [2.0]}) == pytest.approx([stats.nbinom(18, 10.5 / 12.5).logpmf(3)])


def test_censored_exponential_times():
    post = th.posterior("censored(t, seen) ~ exponential(rate); rate ~ gamma(2, 1); life = 1/rate", TIMES)
    agrees(post, "rate", stats.gamma(6, scale=1 / 11.2))
    agrees(post, "life", stats.invgamma(6, scale=11.2))
    truth = stats.lomax(6, scale=11.2)
    assert post.log_predictive({"t": [2, 2], "seen": [1, 0]}) == pytest.approx([truth.logpdf(2), truth.logsf(2)])


def test_dirichlet_and_the_polya_predictive():
    post = th.posterior("(a, b, c) ~ multinomial(p); p ~ dirichlet(2)", {"a": [3, 1], "b": [0, 0], "c": [5, 2]})
    alpha = np.array([6, 2, 9])
    for label, own in zip("abc", alpha, strict=True):
        agrees(post, f"p[{label}]", stats.beta(own, 17 - own))
    new = post.log_predictive({"a": [2], "b": [1], "c": [3]})
    assert new == pytest.approx([stats.dirichlet_multinomial(alpha, 6).logpmf([2, 1, 3])])
    first, second = stats.dirichlet_multinomial([2, 2, 2], 8), stats.dirichlet_multinomial([5, 2, 7], 3)
    assert post.log_evidence == pytest.approx(first.logpmf([3, 0, 5]) + second.logpmf([1, 0, 2]))


def test_labels_are_predicted_by_their_smoothed_shares():
    post = th.posterior("x ~ categorical(p); p ~ dirichlet(1)", {"x": list("aabbbbc")})
    assert post.log_predictive({"x": ["c", "b"]}) == pytest.approx(np.log([0.2, 0.5]))
    assert post.predict()["p[a]"].to_list() == pytest.approx([0.3] * 7)


def test_normal_gamma_evidence_is_a_multivariate_t():
    shape = (np.eye(12) + 4 + 9 * np.outer(X, X)) * 2 / 3
    assert th.posterior(NORMAL_GAMMA, LINE).log_evidence == pytest.approx(
        stats.multivariate_t(np.ones(12), shape, df=6).logpdf(LINE["y"])
    )


@pytest.mark.parametrize("family", ["normal", "lognormal"])
def test_the_predictive_is_a_ratio_of_evidences(family):
    text, y = NORMAL_GAMMA.replace("normal", family, 1), np.exp(LINE["y"] / 4)
    whole, part = (th.posterior(text, {"x": X[:n], "y": y[:n]}) for n in (12, 11))
    assert part.log_predictive({"x": X[11:], "y": y[11:]}) == pytest.approx([whole.log_evidence - part.log_evidence])


@pytest.mark.parametrize(("prior", "df"), [("flat", 9), ("jeffreys", 12)])
def test_regression_without_priors_on_timestamps(prior, df):
    seconds = 1.7e9 + np.arange(12)
    line = stats.linregress(np.arange(12), LINE["y"])
    post = th.posterior("y ~ normal(a + b*t, s)", {"t": seconds, "y": LINE["y"]}, prior=prior)
    agrees(post, "b", stats.t(df, line.slope, line.stderr * np.sqrt(10 / df)))
    with pytest.raises(th.FitError, match="arbitrary constant"):
        _ = post.log_evidence


@pytest.mark.parametrize(
    ("text", "data", "prior"),
    [
        ("k ~ binomial(n, p[g]); p[g] ~ beta(2, 3)", TRIALS, None),
        ("x ~ categorical(p); p ~ dirichlet(0.5)", {"x": list("aabbbbcd")}, None),
        ("k ~ poisson(n*r); r ~ gamma(2, 2)", TRIALS, None),
        ("k ~ poisson(n*r)", TRIALS, "jeffreys"),
        ("censored(t, seen) ~ exponential(mean=m); m ~ inverse_gamma(3, 2)", TIMES, None),
        ("y ~ normal(mu, 2); mu ~ normal(1, 0.5)", LINE, None),
        (NORMAL_GAMMA, LINE, None),
        ("y ~ normal(a + b*x, s)", LINE, "flat"),
    ],
)
def test_each_conjugate_form_agrees_with_the_sampler(text, data, prior):
    # The gradient of Jeffreys' prior is not compiled. The sd of a chain's draws from a long tail settles slowly.
    sampler, draws = ("importance", 3200) if prior == "jeffreys" else ("nuts", 12_800)
    exact, drawn = (th.posterior(text, data, prior=prior, method=m, draws=draws) for m in ("exact", sampler))
    assert drawn.ok
    for name, sd in exact.sd.items():
        assert drawn.mean[name] == pytest.approx(exact.mean[name], abs=0.12 * sd)
        assert drawn.sd[name] == pytest.approx(sd, rel=0.15)
        assert exact.draws[name].mean() == pytest.approx(exact.mean[name], abs=0.08 * sd)
    if prior is None:
        assert drawn.log_evidence == pytest.approx(exact.log_evidence, abs=min(0.1, 5 * drawn.log_evidence_se))


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("k ~ binomial(n, p); p ~ beta(2, 3); p > 0.3", TRIALS),
        ("k ~ binomial(n, p/2); p ~ beta(2, 3)", TRIALS),
        ("k ~ poisson(r + 1); r ~ gamma(2, 3)", TRIALS),
        ("k ~ poisson(r^2); r ~ gamma(2, 3)", TRIALS),
        ("y ~ normal(a, s); a ~ normal(0, 1); s ~ gamma(2, 2)", LINE),
        ("y ~ normal(a, 1/sqrt(tau)); a ~ normal(0, 1); tau ~ gamma(2, 2)", LINE),
        ("y ~ normal(a*b*x, 1); a ~ normal(0, 1); b ~ normal(0, 1)", LINE),
        ("y ~ normal(a*(x > b), 1); a ~ normal(0, 1); b ~ normal(0, 1)", LINE),
        ("y ~ normal(a + b*x, 1); a ~ normal(0, 1); b ~ normal(0, 1); a < b", LINE),
        ("rounded(k, 1) ~ normal(a, 1); a ~ normal(0, 1)", TRIALS),
    ],
)
def test_near_misses_are_not_taken_for_conjugate(text, data):
    with pytest.raises(th.FitError, match="no closed form"):
        th.posterior(text, data, method="exact")


@pytest.mark.parametrize("prior", ["flat", "jeffreys"])
@pytest.mark.parametrize("text", ["y ~ normal(m, {})", "y ~ exponential({})"])
def test_a_negative_parameter_has_the_mirrored_posterior(text, prior):
    data = {"y": [1.2, 0.4, 2.9, 1.7, 3.3, 0.8]}
    positive, negative = (th.posterior(text.format(s), data, prior=prior, draws=200) for s in ("s", "-s"))
    assert negative.method == "exact"
    assert negative.draws["s"] == pytest.approx(-positive.draws["s"])
    assert negative.mean["s"] == pytest.approx(-positive.mean["s"])
    assert negative.interval("s").low == pytest.approx(-positive.interval("s").high)
    assert negative.interval("s^2").low == pytest.approx(positive.interval("s^2").low)
    assert negative.log_predictive() == pytest.approx(positive.log_predictive())
