"""Marginal likelihoods against closed forms and scipy's integrals, and their derivatives against differences."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.marginal.log_linear import LogLinearQuadrature
from thetahat.likelihood.marginal.projection import ProjectedIntegral
from thetahat.tables.units import COPIES

RNG = np.random.default_rng(0)
G = np.repeat(np.arange(8), [1, 2, 3, 4, 5, 3, 3, 3])
N = len(G)
H, X = RNG.integers(0, 4, N), RNG.normal(size=N)
Y = RNG.normal(size=8)[G] + RNG.normal(size=N)
K, T, D = RNG.poisson(np.exp(Y / 2)) * (G != 4), np.exp(Y), RNG.integers(0, 2, N)
DATA = {"g": G, "h": H, "o": (G + H) % 8, "school": G // 4, "x": X, "y": Y, "k": K, "t": T, "d": D, "size": G / 4}
NORMAL = "; u[g] ~ normal(0, tau)"
ONE = np.zeros(1, dtype=np.intp)


def setup(text, at, data=DATA, **options):
    model, dataset = prepare(text, data, **options)
    likelihood = make_likelihood(model, dataset.rows)
    transform = likelihood.transform
    return likelihood, likelihood, transform.unconstrain(np.array([[at[name] for name in transform.labels]]))


def same(codes):
    return 1.0 * (codes[:, None] == codes)


def jointly_normal(covariance):
    return stats.multivariate_normal(np.full(N, AT["a"]), covariance + AT["s"] ** 2 * np.eye(N)).logpdf(Y)


def by_group(rows, latent, breaks=()):
    """The log of each group's integral over the latent's probability scale, summed."""

    def one(own):
        low, high = latent.ppf(1e-15), latent.isf(1e-15)
        ends = [*latent.ppf(special.ndtr(np.linspace(-7, 7, 57))), *(np.asarray(b)[own] for b in breaks)]
        ends = np.unique(np.clip(np.hstack([low, *ends, high]), low, high))
        each = integrate.fixed_quad(
            lambda t: (
                np.exp(rows((u := ends[:-1, None] + np.diff(ends)[:, None] * t)[..., None])[..., own].sum(axis=-1))
                * latent.pdf(u)
            ),
            0,
            1,
            n=30,
        )[0]
        return np.log(each @ np.diff(ends))

    return sum(one(group == G) for group in range(8))


def two_latents():
    z = np.linspace(-8, 8, 161)
    means = np.exp(AT["a"] + AT["tau"] * z[:, None, None] + AT["s"] * z[:, None] * X)
    rows, prior = stats.poisson.logpmf(K, means), np.add.outer(*[stats.norm.logpdf(z) + np.log(0.1)] * 2)
    return sum(special.logsumexp(rows[..., group == G].sum(axis=2) + prior) for group in range(8))


def dense_laplace():
    design = np.hstack([AT["tau"] * np.eye(8)[G], AT["s"] * np.eye(4)[H]])

    def mean(z):
        return np.exp(AT["a"] + design @ z)

    z = optimize.fsolve(lambda z: design.T @ (K - mean(z)) - z, np.zeros(12), xtol=1e-13)
    determinant = np.linalg.slogdet(design.T * mean(z) @ design + np.eye(12))[1]
    return stats.poisson.logpmf(K, mean(z)).sum() - z @ z / 2 - determinant / 2


AT = {"a": 0.3, "b": 0.4, "tau": 0.8, "s": 0.6, "c": 1.7, "w": 3.0}
A, B, TAU, S, C, W = AT.values()
U, CONTRAST = stats.norm(0, TAU), np.eye(8)[G] - np.eye(8)[DATA["o"]]
CASES = {
    "intercept": ("y ~ normal(a + u[g], s)" + NORMAL, "exact", lambda: jointly_normal(TAU**2 * same(G))),
    "correlated slope": (
        "y ~ normal(a + u[g] + v[g]*x, s); v[g] ~ normal(b*u[g], c)" + NORMAL,
        "exact",
        lambda: jointly_normal(same(G) * (TAU**2 * np.outer(1 + B * X, 1 + B * X) + C**2 * np.outer(X, X))),
    ),
    "crossed": (
        "y ~ normal(a + u[g] + v[h], s); v[h] ~ normal(0, c)" + NORMAL,
        "exact",
        lambda: jointly_normal(TAU**2 * same(G) + C**2 * same(H)),
    ),
    "nested": (
        "y ~ normal(u[g], s); u[g] ~ normal(v[school], tau); v[school] ~ normal(a, c)",
        "exact",
        lambda: jointly_normal(TAU**2 * same(G) + C**2 * same(G // 4)),
    ),
    "home and away": (
        "y ~ normal(a + u[g] - u[o], s); u[g] ~ normal(0, tau*exp(b*size))",
        "exact",
        lambda: jointly_normal(CONTRAST * (TAU * np.exp(B * np.arange(8) / 4)) ** 2 @ CONTRAST.T),
    ),
    "errors in x": (
        "x ~ normal(u[row], 0.5); y ~ normal(a + b*u[row], s); u[row] ~ normal(0, tau)",
        "exact",
        lambda: (
            stats.multivariate_normal([0, A], TAU**2 * np.outer([1, B], [1, B]) + np.diag([0.25, S**2]))
            .logpdf(np.c_[X, Y])
            .sum()
        ),
    ),
    "beta-binomial": (
        "k ~ binomial(20, u[row]); u[row] ~ beta(a, c)",
        "exact",
        lambda: stats.betabinom.logpmf(K, 20, A, C).sum(),
    ),
    "gamma-Poisson": (
        "k ~ poisson(u[g]*exp(b*x)); u[g] ~ gamma(w, c)",
        "exact",
        lambda: by_group(lambda u: stats.poisson.logpmf(K, u * np.exp(B * X)), stats.gamma(W, scale=1 / C)),
    ),
    "frailty": (
        "censored(t, d) ~ exponential(u[g]*exp(b*x)); u[g] ~ gamma(w, w)",
        "exact",
        lambda: by_group(lambda u: D * (np.log(u) + B * X) - u * np.exp(B * X) * T, stats.gamma(W, scale=1 / W)),
    ),
    "variances": (
        "y ~ normal(a, sqrt(u[row])); u[row] ~ inverse_gamma(w, c)",
        "exact",
        lambda: stats.t.logpdf(Y, 2 * W, A, np.sqrt(C / W)).sum(),
    ),
    "wide logit": (
        "d ~ bernoulli(expit(a + b*x + u[g])); u[g] ~ normal(0, w)",
        "quadrature",
        lambda: by_group(lambda u: special.log_expit((2 * D - 1) * (A + B * X + u)), stats.norm(0, W)),
    ),
    "censored": (
        "censored(t, d) ~ weibull(c, exp(a + u[g]))" + NORMAL,
        "quadrature",
        lambda: by_group(lambda u: D * np.log(C / T * (T / np.exp(A + u)) ** C) - (T / np.exp(A + u)) ** C, U),
    ),
    "skewed gamma": (  # a term that is 0 on every row hides the conjugacy
        "k ~ poisson(u[row] + (x > 9)); u[row] ~ gamma(a, c)",
        "quadrature",
        lambda: stats.nbinom.logpmf(K, A, C / (1 + C)).sum(),
    ),
    "beta": (
        "k ~ binomial(20, 0.01 + b*u[g]); u[g] ~ beta(c, w)",
        "quadrature",
        lambda: by_group(lambda u: stats.binom.logpmf(K, 20, 0.01 + B * u), stats.beta(C, W)),
    ),
    "heavy tails": (
        "y ~ normal(a + u[g], s); u[g] ~ student_t(w, 0, tau)",
        "quadrature",
        lambda: by_group(lambda u: stats.norm.logpdf(Y, A + u, S), stats.t(W, 0, TAU), [Y - 3, Y, Y + 3]),
    ),
    "moving support": (
        "y ~ normal(u[g], s); u[g] ~ uniform(-c, w)",
        "quadrature",
        lambda: by_group(lambda u: stats.norm.logpdf(Y, u, S), stats.uniform(-C, C + W)),
    ),
    "bounded": (
        "y ~ normal(u[g], s); u[g] ~ normal(a, tau); u > 0",
        "quadrature",
        lambda: by_group(lambda u: stats.norm.logpdf(Y, u, S), stats.truncnorm(-A / TAU, np.inf, A, TAU)),
    ),
    "kinks": (
        "y ~ laplace(a + u[g], s)" + NORMAL,
        "quadrature",
        lambda: by_group(lambda u: stats.laplace.logpdf(Y, A + u, S), U, [Y - A]),
    ),
    "jumps": (
        "y ~ uniform(a + u[g] - w, a + u[g] + w)" + NORMAL,
        "quadrature",
        lambda: by_group(lambda u: stats.uniform.logpdf(Y, A + u - W, 2 * W), U, [Y - A - W, Y - A + W]),
    ),
    "two latents": ("k ~ poisson(exp(a + u[g] + v[g]*x)); v[g] ~ normal(0, s)" + NORMAL, "quadrature", two_latents),
    "crossed counts": ("k ~ poisson(exp(a + u[g] + v[h])); v[h] ~ normal(0, s)" + NORMAL, "laplace", dense_laplace),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_derivatives(name):
    text, method, truth = CASES[name]
    likelihood, objective, theta = setup(text, AT)
    value, score, information = objective.value_grad_hess(theta, ONE)
    assert objective.method == method
    assert value[0] == pytest.approx(truth(), abs=1e-6 if name == "two latents" else 2e-9)
    assert objective.pointwise(theta, ONE).sum() == pytest.approx(value[0], abs=1e-11)
    assert likelihood.scores(theta)[0].sum(axis=0) == pytest.approx(score[0], abs=1e-9)

    size, step = theta.shape[1], 1e-4
    near = objective.value_grad_hess(theta + step * np.vstack([np.eye(size), -np.eye(size)]), np.repeat(ONE, 2 * size))
    values, scores = ((x[:size] - x[size:]) / (2 * step) for x in near[:2])
    assert score[0] == pytest.approx(values, rel=1e-5, abs=2e-5)
    assert information[0] == pytest.approx(-scores, rel=1e-5, abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ normal(m[school] + u[g] + w[g]*x + v[h], s*exp(b*x)); w[g] ~ normal(u[g], c); v[h] ~ normal(0, c)",
        "k ~ negative_binomial(mean=exp(m[school] + u[g] - u[o] + v[h]*x), size=c); v[h] ~ student_t(9, b, s)",
        "d ~ bernoulli(expit(exp(v[h]) * (u[g] + b*x))); v[h] ~ normal(a, s)",
    ],
)
def test_the_exact_information_of_laplaces_method_is_the_differenced_one(text, monkeypatch):
    _, objective, theta = setup(text + NORMAL, AT | {"m[0]": 0.2, "m[1]": -0.1})
    exact = objective.value_grad_hess(theta, ONE)[2]
    monkeypatch.setattr("thetahat.likelihood.marginal.laplace._MOST_HELD", 0)
    differenced = objective.value_grad_hess(theta, ONE)[2]
    assert (exact != differenced).any()
    assert exact == pytest.approx(differenced, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "k ~ negative_binomial(mean=exp(m[school] + u[g] + b*x + c*size), size=w)",
        "y ~ normal(a + w/(1 + (c/size)^exp(u[g])), s*exp(b*x))",  # a size of 0 makes a part infinite
        "d ~ bernoulli(expit(u[g] + a + v[g]*x)); v[g] ~ student_t(w, b, s)",
    ],
)
def test_rows_as_problems_give_what_nodes_as_problems_give(text, monkeypatch):
    def evaluated():
        weighted = DATA | {"n": 1 + np.arange(N) % 3}
        _, objective, theta = setup(text + NORMAL, AT | {"m[0]": 0.2, "m[1]": -0.1}, weighted, weights="n")
        return *objective.value_grad_hess(theta + np.array([[0.0], [0.1]])), objective.scores(theta)

    by_row = evaluated()
    monkeypatch.setattr("thetahat.likelihood.marginal.node_sums._MANY_NODES", np.inf)
    for ours, theirs in zip(by_row, evaluated(), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "k ~ poisson(t*exp(m[school] + u[g] + v[g]*x)); v[g] ~ normal(b*u[g], s)",
        "k ~ poisson(exp(a + u[g] + v[g]*x + e[g]*d)); v[g] ~ normal(0, b); e[g] ~ normal(0, b)",
        "censored(t, d) ~ exponential(exp(a + u[g] + v[g]*x)); v[g] ~ normal(0, w)",
        "t ~ gamma(shape=c, mean=exp(a + b*u[g] + v[g]*x)); v[g] ~ normal(0, s)",
    ],
)
def test_a_log_linear_model_has_the_sums_of_the_general_quadrature(text, monkeypatch):
    def evaluated():
        weighted = DATA | {"n": 1 + np.arange(N) % 3}
        _, objective, theta = setup(text + NORMAL, AT | {"m[0]": 0.2, "m[1]": -0.1}, weighted, weights="n")
        found = *objective.value_grad_hess(theta + np.array([[0.0], [-0.5]])), objective.scores(theta)
        return isinstance(objective.plan.method, LogLinearQuadrature), found

    is_factored, factored = evaluated()
    monkeypatch.setattr("thetahat.likelihood.marginal.log_linear._MOST_COORDINATES", 0)
    is_still_factored, general = evaluated()
    assert (is_factored, is_still_factored) == (True, False)
    for ours, theirs in zip(factored, general, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-6, abs=1e-5)  # the general rule leaves out its corners


def test_points_that_share_a_large_factorisation_give_what_they_give_apart(monkeypatch):
    _, objective, theta = setup(CASES["crossed"][0], AT)
    is_mean = np.array(objective.transform.labels) == "a"
    points = theta + np.array([0 * is_mean, 0.3 * is_mean, 0.3 * ~is_mean])
    together = objective.value_grad_hess(points)
    for module in ("likelihood.marginal.laplace", "numerics.dense_core"):
        monkeypatch.setattr(f"thetahat.{module}.LARGE_CORE", 1)
    assert len(objective.plan.batches[0].pattern.core)
    assert_same(together, objective.value_grad_hess(points))


LINEAR_FORMS = [
    "y ~ normal(m[school] + b*x + u[g] + v[g]*x, s); v[g] ~ normal(b*u[g], c)",
    "y ~ normal(a*(1 + b*x) + u[g]*(1 - c*x), s*t)",
    "t ~ lognormal(a + u[g] + v[g]*size + e[g]*x + f[g]*d, s); "
    "v[g] ~ normal(0, c); e[g] ~ normal(b, s); f[g] ~ normal(0, w)",
    "y ~ normal(a + u[g] + v[g], variance=s*t); v[g] ~ normal(b*size, c)",
]


@pytest.mark.parametrize("text", LINEAR_FORMS)
def test_the_closed_form_of_one_grouping_is_the_general_integral(text, monkeypatch):
    def evaluated():
        weighted = DATA | {"n": 1 + np.arange(N) % 3}
        _, objective, theta = setup(text + NORMAL, AT | {"m[0]": 0.2, "m[1]": -0.1}, weighted, weights="n")
        found = *objective.value_grad_hess(theta, ONE), objective.pointwise(theta), objective.scores(theta)
        return isinstance(objective.plan.method, ProjectedIntegral), found

    is_projected, closed = evaluated()
    monkeypatch.setattr("thetahat.likelihood.marginal.linear_form._MOST_RANDOM", 0)
    is_still_projected, general = evaluated()
    assert (is_projected, is_still_projected) == (True, False)
    for ours, theirs in zip(closed, general, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-9)


METHODS = ["intercept", "nested", "gamma-Poisson", "wide logit", "kinks", "jumps", "two latents", "crossed counts"]


def assert_same(first, second):
    for ours, theirs in zip(first, second, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        *(CASES[name][0] for name in [*METHODS, "beta-binomial", "errors in x"]),
        "k ~ poisson(exp(a + u[g] + e[row])); e[row] ~ normal(0, s)" + NORMAL,
    ],
)
def test_a_weight_repeats_its_row(text):
    counts = 1 + np.arange(N) % 3
    _, weighted, theta = setup(text, AT, DATA | {"n": counts}, weights="n")
    _, repeated, _ = setup(text, AT, {name: np.repeat(values, counts) for name, values in DATA.items()})
    assert_same(weighted.value_grad_hess(theta, ONE), repeated.value_grad_hess(theta, ONE))


@pytest.mark.parametrize("name", METHODS)
def test_a_copy_of_a_block_is_an_independent_block(name):
    likelihood, objective, theta = setup(CASES[name][0], AT)
    blocks, rows = likelihood.units.of_row, likelihood.rows
    counts = np.array([np.full(blocks.max() + 1, 2.0), np.resize([3.0, 0.0, 1.0], blocks.max() + 1)])
    drawn = likelihood.on(Rows(N, {**rows.columns, COPIES: counts[:, blocks]}))
    value, score, information = drawn.value_grad_hess(np.repeat(theta, 2, axis=0), np.arange(2))
    assert value == pytest.approx(counts @ objective.pointwise(theta, ONE)[0])
    assert score == pytest.approx(counts @ likelihood.scores(theta)[0])
    assert information[0] == pytest.approx(2 * objective.value_grad_hess(theta, ONE)[2][0], rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("varied", ["responses", "weights", "groups"])
def test_many_sets_agree_with_each_alone(name, varied):
    likelihood, _, theta = setup(CASES[name][0], AT)
    columns, rng = dict(likelihood.rows.columns), np.random.default_rng(2)
    orders = np.array([rng.permutation(N) for _ in range(3)])
    if varied == "responses":
        columns |= {key: columns[key][orders] for key in ("y", "k", "d") if key in columns}
    if varied == "groups":
        columns = {key: values[orders] for key, values in columns.items()}
    rows = Rows(N, columns, 1.0 * (orders % 3 > 0) if varied == "weights" else None)
    dataset_index, points = np.array([2, 0, 1]), theta + np.array([[0.0], [0.1], [0.2]])
    together = likelihood.on(rows).value_grad_hess(points, dataset_index)
    for k, which in enumerate(dataset_index):
        alone = rows.single(which)
        alone = alone if alone.weights is None else Rows(N, alone.columns).take(alone.weights > 0)
        assert_same([x[k] for x in together], [x[0] for x in likelihood.on(alone).value_grad_hess(points[[k]], ONE)])


@pytest.mark.parametrize("name", ["correlated slope", "nested", "gamma-Poisson", "wide logit"])
def test_batches_add_up(name, monkeypatch):
    _, objective, theta = setup(CASES[name][0], AT)
    whole = objective.value_grad_hess(theta, ONE), objective.pointwise(theta, ONE)
    monkeypatch.setattr("thetahat.likelihood.marginal.plan.MEMORY_BUDGET", 1)
    monkeypatch.setattr("thetahat.numerics.chunks.chunk_size", lambda each, budget: 1)
    _, objective, _ = setup(CASES[name][0], AT)
    assert_same([*whole[0], whole[1]], [*objective.value_grad_hess(theta, ONE), objective.pointwise(theta, ONE)])


@pytest.mark.parametrize("log_tau", [-8, -15, -40])
@pytest.mark.parametrize("crossed", [False, True])
def test_a_vanishing_spread_gives_the_pooled_likelihood(log_tau, crossed):
    tau, residuals = np.exp(log_tau), K - np.exp(A)
    text = "k ~ poisson(exp(a + u[g] + v[h])); v[h] ~ normal(0, tau)" if crossed else "k ~ poisson(exp(a + u[g]))"
    _, objective, theta = setup(text + NORMAL, AT | {"tau": tau})
    # To first order, tau² multiplies half of Σ (each group's total residual)² less its variance.
    slope = sum((np.bincount(codes, residuals) ** 2).sum() - N * np.exp(A) for codes in [G, H][: 1 + crossed]) * tau**2
    value, score, information = objective.value_grad_hess(theta, ONE)
    assert value[0] == pytest.approx(stats.poisson.logpmf(K, np.exp(A)).sum() + slope / 2, abs=1e-10)
    assert (score[0, 1], information[0, 1, 1]) == pytest.approx((slope, -2 * slope), rel=1e-4, abs=1e-26)


def test_a_prior_and_an_outside_measurement_are_added():
    _, objective, theta = setup(CASES["intercept"][0] + "; tau ~ gamma(2, 1); 0.5 ~ normal(a, 1)", AT)
    loglik = CASES["intercept"][2]() + stats.norm.logpdf(0.5, A)
    assert objective.loglik(theta, ONE)[0] == pytest.approx(loglik)
    assert objective.value(theta, ONE)[0] == pytest.approx(loglik + stats.gamma.logpdf(TAU, 2))


def test_a_fixed_level_is_known():
    _, objective, theta = setup(CASES["intercept"][0], AT, fixed={"u[3]": 0})
    assert objective.value(theta, ONE)[0] == pytest.approx(jointly_normal(TAU**2 * same(G) * (G != 3)))


@pytest.mark.parametrize("name", METHODS)
def test_wild_points_neither_raise_nor_spoil_the_batch(name):
    _, objective, theta = setup(CASES[name][0], AT)
    points = theta + np.array([[0.0], [np.nan], [800.0], [-800.0], [np.inf]])
    found = objective.value_grad_hess(points, np.repeat(ONE, 5))
    assert_same([x[:1] for x in found], objective.value_grad_hess(theta, ONE))
    assert not (found[0][1:] > found[0][0]).any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ normal(a + u[g], s); 1 ~ normal(u[0], 1)" + NORMAL, "outside measurement"),
        ("y ~ normal(a + u[g], s); u[g] < a" + NORMAL, "cannot stand in the bound"),
        ("y ~ normal(u[g], s); u[g] ~ normal(b*x, tau)", "varies within a level"),
        ("y ~ normal(u[g], s); u[g] ~ normal(v[g], tau); v[g] ~ normal(u[g], c)", "itself"),
        ("y ~ laplace(u[g] + v[h], s); v[h] ~ normal(0, c)" + NORMAL, "one latent for each group"),
    ],
)
def test_what_cannot_be_integrated_is_refused(text, message):
    with pytest.raises(ModelError, match=message):
        th.fit(text, DATA)
