"""Approximate posteriors against quadrature, and the findings on those that should not be trusted."""

import json

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th

RNG = np.random.default_rng(1)
Y = np.array([0.9, 2.1, 1.4, 3.0, 1.7])
X = np.linspace(-2, 2, 20)
#: Rubin (1981), "Estimation in parallel randomized experiments".
SCHOOLS = {
    "y": np.array([28, 8, -3, 7, -1, 1, 18, 12]),
    "se": np.array([15, 10, 16, 11, 9, 11, 10, 18]),
    "g": list("ABCDEFGH"),
}


def quadrature(log_density, *axes):
    """The log of the integral over a grid, and each variable's mean and sd."""
    grids = np.meshgrid(*axes, indexing="ij")
    logs = log_density(*grids)
    weights = special.softmax(logs)
    moments = [((weights * g).sum(), np.sqrt((weights * g**2).sum() - (weights * g).sum() ** 2)) for g in grids]
    return special.logsumexp(logs) + sum(np.log(axis[1] - axis[0]) for axis in axes), moments


def cells(low, high, count=400):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def matches(post, names, truth):
    assert post.ok
    assert post.log_evidence == pytest.approx(truth[0], abs=min(0.1, 0.003 + 5 * post.log_evidence_se))
    for name, (mean, sd) in zip(names, truth[1], strict=True):
        assert (post.mean[name], post.sd[name]) == pytest.approx((mean, sd), abs=0.12 * sd)


def loglik(mean, sd):
    return sum(stats.norm.logpdf(y, mean, sd) for y in Y)


@pytest.mark.parametrize("method", ["importance", "nuts"])
def test_bounds_renormalise_a_prior(method):
    post = th.posterior(
        "y ~ normal(m, s); m ~ cauchy(0, 1); m > 1.5; s ~ exponential(1); s < 2", {"y": Y}, method=method
    )
    cut = stats.cauchy.logsf(1.5) + stats.expon.logcdf(2)
    truth = quadrature(lambda m, s: loglik(m, s) + stats.cauchy.logpdf(m) - s - cut, cells(1.5, 8), cells(0, 2))
    assert post.method == method
    matches(post, "ms", truth)


def test_an_ordering_renormalises_the_priors():
    post = th.posterior("y ~ normal(a, 1); 1 ~ normal(b, 1); a ~ normal(0, 2); b ~ normal(-1, 2); a < b", {"y": Y})

    def density(a, b):
        priors = stats.norm.logpdf(a, 0, 2) + stats.norm.logpdf(b, -1, 2) - stats.norm.logcdf(-1 / np.sqrt(8))
        return np.where(a < b + 1e-9, loglik(a, 1) + stats.norm.logpdf(b, 1) + priors - np.log(2) * (a == b), -np.inf)

    matches(post, "ab", quadrature(density, cells(-3, 7), cells(-3, 7)))
    assert post.prob("a < b") == 1
    prior = post.prior_draws(500)
    assert (prior["a"] < prior["b"]).all()


def test_a_flat_prior_between_bounds_is_a_uniform():
    post = th.posterior("y ~ normal(m, s); 0 < m < 3; 0.5 < s < 4", {"y": Y}, prior="flat")
    matches(post, "ms", quadrature(lambda m, s: loglik(m, s) - np.log(3 * 3.5), cells(0, 3), cells(0.5, 4)))


def test_an_l_shaped_posterior():
    t, y = np.array([1, 2, 3, 5, 7]), np.array([9, 11, 18, 15, 19])
    post = th.posterior("y ~ normal(A*(1 - exp(-k*t)), 3); A ~ uniform(0, 60); k ~ uniform(0, 6)", {"t": t, "y": y})

    def density(top, k):
        return stats.norm.logpdf(y, top[..., None] * -np.expm1(-k[..., None] * t), 3).sum(axis=-1) - np.log(360)

    matches(post, "Ak", quadrature(density, cells(0, 60, 200), cells(0, 6, 800)))


def test_a_mode_on_the_edge_of_the_support():
    post = th.posterior("y ~ uniform(0, t); t ~ pareto(4, 1)", {"y": Y})
    matches(
        post, "t", (np.log(4 / 9) - 9 * np.log(3), [(stats.pareto(9, scale=3).mean(), stats.pareto(9, scale=3).std())])
    )


@pytest.mark.parametrize("noise", [1.0, 0.01])
def test_latents_whether_the_data_pin_them_down_or_not(noise):
    data = SCHOOLS | {"se": SCHOOLS["se"] * noise}
    post = th.posterior("y ~ normal(u[g], se); u[g] ~ normal(mu, tau); mu ~ normal(0, 5); tau ~ half_normal(8)", data)

    def density(mu, tau):
        rows = stats.norm.logpdf(data["y"], mu[..., None], np.hypot(data["se"], tau[..., None])).sum(axis=-1)
        return rows + stats.norm.logpdf(mu, 0, 5) + stats.halfnorm.logpdf(tau, scale=8)

    matches(post, ["mu", "tau"], quadrature(density, cells(-20, 30, 200), cells(0, 50, 200)))
    assert (post.method, post.ess["tau"] > 1000) == ("nuts", True)


def test_beta_latents_against_the_beta_binomial():
    n, k = np.array([10, 40, 5, 200, 30]), np.array([0, 9, 2, 31, 2])
    text = "k ~ binomial(n, p[row]); p[row] ~ beta(m*c, (1 - m)*c); m ~ beta(2, 2); c ~ gamma(4, 0.2)"

    def density(m, c):
        rows = stats.betabinom.logpmf(k, n, (m * c)[..., None], ((1 - m) * c)[..., None]).sum(axis=-1)
        return rows + stats.beta.logpdf(m, 2, 2) + stats.gamma.logpdf(c, 4, scale=5)

    matches(th.posterior(text, {"n": n, "k": k}), "mc", quadrature(density, cells(0, 1, 150), cells(0, 120, 150)))


def test_hundreds_of_latents():
    y = RNG.normal(3, np.hypot(1, 2), 300)
    text = "y ~ normal(mu + u[row], 1); u[row] ~ normal(0, tau); mu ~ normal(0, 5); tau ~ half_normal(3)"

    def density(mu, tau):
        rows = stats.norm.logpdf(y, mu[..., None], np.hypot(1, tau[..., None])).sum(axis=-1)
        return rows + stats.norm.logpdf(mu, 0, 5) + stats.halfnorm.logpdf(tau, scale=3)

    matches(
        th.posterior(text, {"y": y}, draws=2000), ["mu", "tau"], quadrature(density, cells(2, 4, 60), cells(1, 3, 60))
    )


def test_label_switching_is_grave_until_the_components_are_ordered():
    data = {"y": np.concatenate([RNG.normal(-2, 1, 40), RNG.normal(2, 1, 60)])}
    text = "y ~ mixture(w, normal(m1, 1), normal(m2, 1)); m1 ~ normal(0, 5); m2 ~ normal(0, 5); w ~ beta(2, 2)"
    with pytest.warns(th.FitWarning, match="m1 < m2"):
        free = th.posterior(text, data)
    ordered = th.posterior(text + "; m1 < m2", data)
    assert not ordered.findings
    assert ordered.log_evidence == pytest.approx(free.log_evidence, abs=0.05)


@pytest.mark.parametrize(
    ("text", "data", "name"),
    [
        ("y ~ bernoulli(expit(a + b*x))", {"x": X, "y": X > 0}, "b"),
        ("y ~ normal(a + b, 1)", {"y": Y}, "a"),
        ("y ~ normal(a, s)", {"y": Y[:2]}, "s"),
        ("y ~ student_t(df, 2, 1)", {"y": Y}, "df"),
        ("y ~ normal(a, s); a ~ normal(0, 1); s ~ half_normal(1)", {"y": [1.0] * 5}, "s"),
        ("y ~ normal(mu + u[g], 1); u[g] ~ normal(0, tau)", {"y": Y, "g": list("aabbb")}, "tau"),
        (
            "y ~ normal(u[g], s); u[g] ~ normal(0, tau); s ~ half_normal(1); tau ~ half_normal(1)",
            {"y": np.repeat(Y[:2], 3), "g": list("aaabbb")},
            "s",
        ),
    ],
)
def test_an_improper_posterior_gives_no_numbers(text, data, name):
    with pytest.warns(th.FitWarning, match="no finite mass"):
        post = th.posterior(text, data, prior="flat")
    assert (post.findings[0].kind, name in post.findings[0].names) == ("improper", True)
    assert np.isnan([post.mean[name], *post.interval(name), post.prob(f"{name} > 1")]).all()
    assert json.loads(json.dumps(post.to_dict(), allow_nan=False))["log_evidence"] is None
    assert "GRAVE improper" in str(post)


def test_errors_in_variables_need_a_proper_prior_on_the_slope_alone():
    """As b grows with b·tau held, the likelihood levels off, and so does the mass of each decade of b."""
    true, *errors = np.random.default_rng(0).normal(size=(3, 25))
    data = {"x": true + 0.5 * errors[0], "y": true + errors[1]}
    text = "x ~ normal(t[row], 0.5); y ~ normal(a + b*t[row], s); t[row] ~ normal(0, tau)"
    with pytest.warns(th.FitWarning, match="As b, tau run off"):
        th.posterior(text + "; s ~ half_normal(1)", data, prior="flat")
    with pytest.warns(th.FitWarning, match="have not mixed"):
        assert th.posterior(text + "; b ~ normal(1, 0.3)", data, prior="flat", draws=40).method == "nuts"


def test_a_mixture_that_collapses_on_ties_suggests_the_rounding():
    rng = np.random.default_rng(0)
    data = {"y": np.round(2 * np.concatenate([rng.normal(0, 0.2, 30), rng.normal(3, 0.6, 30)])) / 2}
    statement = "y ~ mixture(0.5, normal(m1, s1), normal(m2, s2))"
    priors = "; m1 ~ normal(0, 1); m2 ~ normal(3, 1); s1 ~ half_normal(1); s2 ~ half_normal(1); m1 < m2"
    with pytest.warns(th.FitWarning, match="no finite mass"):
        suggestion = th.posterior(statement + priors, data).findings[0].message.partition("Try: ")[2]
    assert suggestion.startswith("rounded(y, 0.5) ~ mixture(")
    assert th.posterior(suggestion + priors, data, draws=1000).ok


def test_jeffreys_prior_mends_separation():
    post = th.posterior("y ~ bernoulli(expit(a + b*x))", {"x": X, "y": X > 0}, prior="jeffreys")
    assert post.ok
    assert post.prob("b > 0") == 1


def test_jeffreys_prior_beside_a_prior_that_reads_its_parameter():
    post = th.posterior("y ~ logistic(a, s); a ~ normal(0, 3*s)", {"y": Y}, prior="jeffreys", method="nuts", draws=1600)

    def density(a, s):
        return sum(stats.logistic.logpdf(y, a, s) for y in Y) + stats.norm.logpdf(a, 0, 3 * s) - np.log(s)

    assert post.ok
    assert post.diagnostics["step_size"] > 0.2  # a wrong gradient leaves the draws right, but the steps tiny
    for name, (mean, sd) in zip("as", quadrature(density, cells(-5, 8), cells(0, 8))[1], strict=True):
        assert post.mean[name] == pytest.approx(mean, abs=0.15 * sd)


def test_latents_that_can_fit_the_data_exactly_leave_a_proper_posterior():
    """The joint density of this errors-in-variables model has no mode: it grows without limit as s goes to 0."""
    true, *errors = np.random.default_rng(0).normal(size=(3, 25))
    x, y = true + 0.5 * errors[0], true + errors[1]
    text = "x ~ normal(t[row], 0.5); y ~ normal(t[row], s); t[row] ~ normal(0, tau); s ~ half_normal(1)"
    post = th.posterior(f"{text}; tau ~ half_normal(1)", {"x": x, "y": y})

    def density(s, tau):
        share = tau**2 / (tau**2 + 0.25)
        first = stats.norm.logpdf(x[:, None, None], 0, np.hypot(tau, 0.5))
        second = stats.norm.logpdf(y[:, None, None], share * x[:, None, None], np.sqrt(s**2 + 0.25 * share))
        return (first + second).sum(axis=0) + stats.halfnorm.logpdf(s) + stats.halfnorm.logpdf(tau)

    matches(post, ["s", "tau"], quadrature(density, cells(0, 3, 100), cells(0, 3, 100)))


def test_moments_that_do_not_exist_are_doubted():
    post = th.posterior("y ~ normal(m, 5); m ~ normal(0, 1); ratio = 1/m", {"y": Y})
    assert [(finding.kind, finding.names) for finding in post.findings] == [("heavy_tails", ("ratio",))]


def test_laplace_is_exact_for_a_normal_and_doubted_far_from_one():
    text = "y ~ normal(m, 1); m ~ normal(0, 2)"
    exact, close = (th.posterior(text, {"y": Y}, method=method) for method in ("exact", "laplace"))
    assert close.ok
    assert (close.mean["m"], close.sd["m"], close.log_evidence) == pytest.approx(
        (exact.mean["m"], exact.sd["m"], exact.log_evidence)
    )
    with pytest.warns(th.FitWarning, match="not close"):
        th.posterior("y ~ poisson(m); m ~ gamma(0.2, 1)", {"y": [0, 0]}, method="laplace")


def test_too_few_draws_are_poor_sampling():
    with pytest.warns(th.FitWarning, match="effective sample size"):
        th.posterior("y ~ normal(m, 1); m ~ cauchy(0, 1)", {"y": Y}, method="nuts", draws=40)


def test_units_do_not_matter():
    small, large = (
        th.posterior("y ~ logistic(m, s)", {"y": unit * np.tile(Y, 3)}, prior="flat") for unit in (1e-9, 1e9)
    )
    assert large.mean["s"] == pytest.approx(1e18 * small.mean["s"], rel=0.02)


def test_a_fixed_level_is_a_known_number():
    data = {"y": Y, "g": list("aabbb")}
    post = th.posterior('y ~ normal(m[g], 1); m[g] ~ cauchy(0, 1); m["b"] > 0', data, fixed={"m[a]": 1})

    def density(m):
        return (
            stats.norm.logpdf(Y[:2], 1).sum()
            + stats.norm.logpdf(Y[2:], m[:, None]).sum(axis=1)
            + stats.halfcauchy.logpdf(m)
        )

    matches(post, ["m[b]"], quadrature(density, cells(0, 8)))
    assert (post.names, post.mean["m[a]"], post.sd["m[a]"]) == (("m[b]",), 1, 0)


def test_draws_repeat_and_follow_the_seed():
    first, again, other = (
        th.posterior("y ~ normal(m, 1); m ~ cauchy(0, 1)", {"y": Y}, draws=1000, seed=s) for s in (0, 0, 1)
    )
    assert first.draws["m"].shape == (4, 250)
    assert (first.draws["m"] == again.draws["m"]).all()
    assert (first.draws["m"] != other.draws["m"]).any()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y ~ normal(m, s); m ~ normal(0, 1)", {}, "s has no prior"),
        ("y ~ normal(m, 1)", {"prior": "vague"}, "flat"),
        ("y ~ normal(m, 1)", {"prior": "flat", "method": "nut"}, "Did you mean nuts"),
        ("y ~ normal(m, 1)", {"prior": "flat", "draws": 2.5}, "whole number"),
        ("y ~ normal(m, 1)", {"prior": "flat", "draws": 10**12}, "limit"),
        ("y ~ normal(m, 1)", {"fixed": {"m": 1}}, "no free parameter"),
        ("y ~ normal(a, 1); a ~ normal(b, 1); b ~ normal(a, 1)", {}, "depends on a itself"),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(th.ModelError, match=message):
        th.posterior(text, {"y": Y}, **options)


@pytest.mark.parametrize(("rows", "unit"), [(1, 1.0), (2, 1e6)])
def test_a_regression_that_can_fit_exactly_has_its_mass_away_from_the_spike(rows, unit):
    x, y, s = X[:rows], Y[:rows], np.linspace(0.005, 5.995, 600)
    cov = 4 * (1 + np.outer(x, x)) + s[:, None, None] ** 2 * np.eye(rows)
    density = np.exp(-np.linalg.solve(cov, y) @ y / 2) / np.sqrt(np.linalg.det(2 * np.pi * cov)) * stats.halfnorm.pdf(s)
    text = f"y ~ normal(a + b*x, s); a ~ normal(0, {2 * unit}); b ~ normal(0, {2 * unit}); s ~ half_normal({unit})"
    post = th.posterior(text, {"x": x, "y": y * unit})
    assert not post.findings
    assert post.mean["s"] / unit == pytest.approx(s @ density / density.sum(), rel=0.04)
    assert post.log_evidence == pytest.approx(np.log(density.sum() / 100 / unit**rows), abs=0.02)


@pytest.mark.parametrize("traced", [True, False])
def test_a_python_function_gives_the_posterior_of_its_formula(traced):
    def line(x, b):
        return b * x if traced else float(b) * np.asarray(x)

    data, prior = {"x": X[:5], "y": Y}, "; b ~ normal(0, 2)"
    truth = th.posterior("y ~ normal(b*x, 1)" + prior, data)
    post = th.posterior("y ~ normal(line(x, b), 1)" + prior, data, functions={"line": line})
    assert (post.mean["b"], post.log_evidence) == pytest.approx((truth.mean["b"], truth.log_evidence), abs=0.03)
    assert post.log_predictive() == pytest.approx(truth.log_predictive(), abs=0.03)


def test_repeats_of_a_row_do_not_share_its_latent():
    with pytest.raises(th.ModelError, match=r"its own u\[row\]"):
        th.posterior(
            "y ~ normal(u[row], 1); u[row] ~ normal(m, 1); m ~ normal(0, 1)", {"y": Y, "w": [2] * 5}, weights="w"
        )
