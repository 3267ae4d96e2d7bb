"""Whole fits with latents, with no start values, and what is built on them."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th

GROUPS, EACH = 12, 5
G, N = np.repeat(np.arange(GROUPS), EACH), GROUPS * EACH
RNG = np.random.default_rng(3)
X, NOISE, U = RNG.normal(size=N), RNG.normal(size=N), RNG.normal(size=GROUPS)[G]
Y = 2 + U + NOISE
INTERCEPT = "y ~ normal(mu + u[g], s); u[g] ~ normal(0, tau)"
COUNTS = "k ~ poisson(exp(a + b*x + u[g])); u[g] ~ normal(0, tau)"
K = RNG.poisson(np.exp(1 + 0.3 * X + 0.7 * U))


def one_way(y):
    """The closed form for a balanced layout, where tau is above 0."""
    cells = y.reshape(GROUPS, EACH)
    within = cells.var(axis=1, ddof=1).mean()
    return {"mu": y.mean(), "s": np.sqrt(within), "tau": np.sqrt(cells.mean(axis=1).var() - within / EACH)}


def loglik(y, mu, s, tau):
    return stats.multivariate_normal(np.full(EACH, mu), s**2 * np.eye(EACH) + tau**2).logpdf(y.reshape(-1, EACH)).sum()


def kinds(fit):
    return {finding.kind: finding.names for finding in fit.optimum.findings}


@pytest.fixture(scope="module")
def normal():
    return th.fit(INTERCEPT, {"y": Y, "g": G})


@pytest.fixture(scope="module")
def counts():
    return th.fit(COUNTS, {"k": K, "x": X, "g": G})


@pytest.mark.parametrize(
    "y", [Y, 1e-18 * Y, 1e18 * (Y + 1e5), 1e6 * U + NOISE], ids=["plain", "tiny", "huge", "dwarfing"]
)
def test_a_balanced_layout_has_its_closed_form_in_any_units(y):
    fit, truth = th.fit(INTERCEPT, {"y": y, "g": G}), one_way(y)
    assert fit.estimate == pytest.approx(truth, rel=1e-6, abs=0)
    assert fit.se["mu"] == pytest.approx(
        np.sqrt((truth["tau"] ** 2 + truth["s"] ** 2 / EACH) / GROUPS), rel=1e-4, abs=0
    )
    assert (fit.method, kinds(fit)) == ("ml (exact)", {})


def test_no_spread_is_a_boundary_from_which_profiles_leave():
    y = NOISE - 0.3 * NOISE.reshape(GROUPS, EACH).mean(axis=1)[G]
    fit = th.fit(INTERCEPT, {"y": y, "g": G})
    assert fit.estimate == pytest.approx({"mu": y.mean(), "s": y.std(), "tau": 0})
    assert kinds(fit) == {"boundary": ("tau",)}
    assert set(fit.latent.values()) == {(0, 0)}
    for mu in fit.interval("mu", 0.9999, "profile"):
        best = optimize.minimize(lambda p, mu=mu: -loglik(y, mu, *p), [1, 0.5], method="Nelder-Mead", tol=1e-8)
        assert abs(best.x[1]) > 0.1
        assert 2 * (fit.loglik + best.fun) == pytest.approx(stats.chi2.ppf(0.9999, 1), abs=1e-4)


def test_counts_without_extra_scatter_reach_the_poisson():
    k = np.resize([2, 3, 4, 3, 2, 4, 3], N)
    fit = th.fit("k ~ poisson(rate[g]); rate[g] ~ gamma(shape=a, mean=m)", {"k": k, "g": G})
    assert fit.estimate == pytest.approx({"a": np.inf, "m": k.mean()})
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(k, k.mean()).sum())


def test_a_beta_latent_per_row_is_the_beta_binomial():
    data = {"k": np.minimum(K, 15)}
    ours, theirs = (
        th.fit("k ~ binomial(15, p[row]); p[row] ~ beta(a, b)", data),
        th.fit("k ~ beta_binomial(15, a, b)", data),
    )
    assert ours.estimate == pytest.approx(theirs.estimate, rel=1e-5)
    assert ours.se == pytest.approx(theirs.se, rel=1e-5)


def test_errors_in_x_undo_the_attenuation():
    seen, y = 5 + X + 0.5 * RNG.normal(size=N), 1 + 2 * X + NOISE
    fit = th.fit("x ~ normal(xi[row], 0.5); y ~ normal(a + b*xi[row], s); xi[row] ~ normal(m, t)", {"x": seen, "y": y})
    assert fit.estimate["b"] == pytest.approx(np.cov(seen, y, ddof=0)[0, 1] / (seen.var() - 0.25), rel=1e-6)


def test_a_curve_with_a_latent_inside_needs_no_start():
    day = np.tile(np.linspace(100, 1500, EACH), GROUPS)
    y = 190 * special.expit((day - 700 - 120 * U) / 300) + 5 * NOISE
    fit = th.fit("y ~ normal(top*expit((day - mid[g])/w), s); mid[g] ~ normal(m, tau)", {"y": y, "day": day, "g": G})
    assert fit.method == "ml (quadrature)"
    for name, truth in {"top": 190, "w": 300, "s": 5, "m": 700, "tau": 120}.items():
        assert abs(fit.estimate[name] - truth) < 3 * fit.se[name]


def test_two_variances_of_one_row_are_unidentified():
    with pytest.warns(th.FitWarning):
        fit = th.fit("y ~ normal(mu + u[row], s); u[row] ~ normal(0, tau)", {"y": Y})
    assert kinds(fit) == {"unidentified": ("s", "tau")}


def test_start_fixed_and_priors(normal):
    data = {"y": Y, "g": G}
    assert th.fit(INTERCEPT, data, start={"tau": 50}).estimate == pytest.approx(normal.estimate, rel=1e-6)
    with pytest.raises(th.ModelError, match="start puts tau at -1"):
        th.fit(INTERCEPT, data, start={"tau": -1})
    for tau in (1e-30, 2):
        held = th.fit(INTERCEPT.replace("; u", "; latent u"), data, fixed={"tau": tau})
        best = optimize.minimize_scalar(lambda s, tau=tau: -loglik(Y, Y.mean(), s, tau), bounds=(0.1, 5))
        assert held.loglik == pytest.approx(-best.fun)
    fit = th.fit(INTERCEPT + "; tau ~ exponential(10)", data)
    best = optimize.minimize(lambda p: 10 * p[2] - loglik(Y, *p), [2, 1, 0.5], method="Nelder-Mead", tol=1e-9)
    assert list(fit.estimate.values()) == pytest.approx(best.x, rel=1e-5)


def test_the_calibrated_interval_of_the_mean_is_nearly_students(normal):
    means = Y.reshape(GROUPS, EACH).mean(axis=1)
    exact = stats.t.interval(0.95, GROUPS - 1, means.mean(), stats.sem(means))
    assert tuple(normal.interval("mu", method="calibrated")) == pytest.approx(exact, abs=0.06 * np.ptp(exact))


def test_the_bootstrap_and_the_sandwich_go_by_group(normal):
    by_group = Y.reshape(GROUPS, EACH).mean(axis=1).std() / np.sqrt(GROUPS)
    assert normal.standard_errors("bootstrap", reps=500)["mu"] == pytest.approx(by_group, rel=0.12)
    assert normal.standard_errors("sandwich")["mu"] == pytest.approx(by_group, rel=0.12)


def test_tests_compare_marginal_likelihoods(counts):
    smaller = th.fit(COUNTS, {"k": K, "x": X, "g": G}, fixed={"b": 0})
    found = counts.test("b = 0", method="chi2")
    assert found.statistic == pytest.approx(2 * (counts.loglik - smaller.loglik), abs=1e-6)


def test_a_spread_of_zero_is_tested_at_its_boundary(normal):
    found = normal.test("tau = 0", reps=199)
    assert found.statistic == pytest.approx(2 * (normal.loglik - loglik(Y, Y.mean(), Y.std(), 0)), abs=1e-5)
    assert found.p_value < 0.01


def test_simulation_draws_new_latents(normal):
    y = np.asarray(normal.simulate(reps=400)["y"]).reshape(-1, EACH)
    assert np.cov(y.T) == pytest.approx(
        normal.estimate["tau"] ** 2 + normal.estimate["s"] ** 2 * np.eye(EACH), abs=0.12
    )


def test_a_saved_fit_comes_back(counts, tmp_path):
    counts.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert loaded.method == counts.method == "ml (quadrature)"
    assert np.array(list(loaded.latent.values())) == pytest.approx(np.array(list(counts.latent.values())))


def test_three_latents_a_block_agree_with_a_fine_grid():
    rng, g = np.random.default_rng(1), np.repeat(np.arange(5), 6)
    design = np.column_stack([np.ones(30), rng.normal(size=(30, 2))])
    k = rng.poisson(np.exp(1 + (design * rng.normal(0, 0.5, (5, 3))[g]).sum(axis=1)))
    latents = "".join(f"; {name}[g] ~ normal(0, s)" for name in "uvw")
    data = {"g": g, "x": design[:, 1], "z": design[:, 2], "k": k}
    fit = th.fit("k ~ poisson(exp(a + u[g] + v[g]*x + w[g]*z))" + latents, data)
    axis = np.arange(-5, 5.1, 0.25)
    z = np.stack(np.meshgrid(axis, axis, axis), axis=-1).reshape(-1, 3)
    eta = fit.estimate["a"] + fit.estimate["s"] * z @ design.T
    logs = (k * eta - np.exp(eta) - special.gammaln(k + 1)).reshape(-1, 5, 6).sum(axis=2)
    logs += (stats.norm.logpdf(z) + np.log(0.25)).sum(axis=1, keepdims=True)
    assert fit.method == "ml (quadrature)"
    assert fit.loglik == pytest.approx(special.logsumexp(logs, axis=0).sum(), abs=1e-3)
    assert fit.latent["w[4]"].estimate == pytest.approx(
        fit.estimate["s"] * special.softmax(logs[:, 4]) @ z[:, 2], abs=1e-3
    )


@pytest.mark.parametrize(
    ("text", "method"),
    [
        (COUNTS, "ml"),
        ("k ~ poisson(exp(linear(x + (1 + x | g))))", "ml"),
        ("y ~ normal(linear(x + (1 | g)), s)", "reml"),
    ],
)
def test_a_search_by_way_of_a_coarse_likelihood_ends_at_the_same_maximum(text, method, monkeypatch):
    slopes = 1.5 * np.cos(2 * G) * X
    data = {"k": np.random.default_rng(0).poisson(np.exp(1 + 0.5 * (U + slopes))), "y": Y, "x": X, "g": G}
    monkeypatch.setattr("thetahat.estimate.from_pilot._CHEAP", np.inf)
    direct = th.fit(text, data, method=method)
    monkeypatch.setattr("thetahat.estimate.from_pilot._CHEAP", 0)
    by_coarse = th.fit(text, data, method=method)
    assert by_coarse.optimum.likelihood.coarse() is not None
    assert by_coarse.estimate == pytest.approx(direct.estimate, abs=1e-6)
    assert by_coarse.se == pytest.approx(direct.se, rel=1e-5)
