"""The vector families, against closed forms and scipy."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th
from thetahat.engine.graph import ONE, column, constant
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.families.vector import Categorical, DirichletPrior, VectorPart, draw_parts
from thetahat.language.prepare import prepare
from thetahat.language.vectors import category_counts
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.information.expected import expected_information

COUNTS = {"A": 20, "B": 50, "C": 30}
LABELS = {"x": [label for label, count in COUNTS.items() for _ in range(count)]}
CUT = stats.chi2.ppf(0.95, 1) / 2


def table(values):
    return dict(zip("abcd", np.asarray(values).T, strict=False))


def binomial_profile(k, n):
    def excess(p):
        return stats.binom.logpmf(k, n, k / n) - stats.binom.logpmf(k, n, p) - CUT

    return optimize.brentq(excess, 1e-12, k / n) if k else 0.0, optimize.brentq(excess, k / n + 1e-12, 1 - 1e-12)


def test_categorical_gives_proportions_for_every_label():
    fit = th.fit("x ~ categorical(p)", LABELS)
    for label, count in COUNTS.items():
        name, p = f"p[{label}]", count / 100
        assert fit.estimate[name] == pytest.approx(p)
        assert fit.se[name] == pytest.approx(np.sqrt(p * (1 - p) / 100))
        assert tuple(fit.interval(name, method="profile")) == pytest.approx(binomial_profile(count, 100), rel=1e-4)
        assert name in fit.intervals
    assert fit.loglik == pytest.approx(sum(k * np.log(k / 100) for k in COUNTS.values()))
    assert fit.aic == pytest.approx(4 - 2 * fit.loglik)


def test_a_difference_of_proportions():
    fit = th.fit('x ~ categorical(p); d = p["B"] - p["A"]', LABELS)
    assert (fit.estimate["d"], fit.se["d"]) == pytest.approx((0.3, np.sqrt((0.7 - 0.3**2) / 100)))
    for end in fit.interval('p["B"] - p["A"]', method="profile"):
        best = optimize.minimize_scalar(
            lambda a, d=end: -np.log([a, a + d, 1 - 2 * a - d]) @ [20, 50, 30], bounds=(1e-6, (1 - end) / 2 - 1e-6)
        )
        assert fit.loglik + best.fun == pytest.approx(CUT, abs=1e-3)


@pytest.mark.parametrize("empty", range(4))
def test_a_category_without_counts_is_a_boundary(empty):
    counts = np.insert([20, 50, 30], empty, 0)
    fit = th.fit("x ~ categorical(p)", {"x": list("ABCD"), "n": counts}, weights="n")
    names, p = [f"p[{label}]" for label in "ABCD"], counts / 100
    assert [fit.estimate[name] for name in names] == pytest.approx(p)
    assert [(f.kind, f.names) for f in fit.findings] == [("boundary", (names[empty],))]
    assert [fit.se[name] for name in names] == pytest.approx(
        np.sqrt(np.where(p, p * (1 - p), np.nan) / 100), nan_ok=True
    )
    assert tuple(fit.interval(names[empty], method="profile")) == pytest.approx(binomial_profile(0, 100), rel=1e-3)


def test_hundreds_of_categories():
    x = np.random.default_rng(0).integers(0, 200, 3000)
    fit, p = th.fit("categorical", x), np.bincount(x) / 3000
    assert [fit.estimate[f"p[{j}]"] for j in range(200)] == pytest.approx(p, rel=1e-5)
    assert [fit.se[f"p[{j}]"] for j in range(200)] == pytest.approx(np.sqrt(p * (1 - p) / 3000), rel=1e-5)


@pytest.mark.parametrize(
    ("extra", "fixed", "expected"),
    [
        ("", {"p[B]": 0.2}, [0.32, 0.2, 0.48]),
        ("", {"p[A]": 0.5, 'p["C"]': 0.1}, [0.5, 0.4, 0.1]),
        ('p["B"] < 0.2', None, [0.32, 0.2, 0.48]),
        ("p > 0.25", None, [0.25, 0.46875, 0.28125]),
        ('p["C"] < p["A"]', None, [0.25, 0.5, 0.25]),
        ("p ~ dirichlet(1)", None, [0.2, 0.5, 0.3]),
        ("p ~ dirichlet(11, 1, 16)", None, [0.24, 0.4, 0.36]),
        ("p ~ dirichlet([11, 1, 16])", None, [0.24, 0.4, 0.36]),
        ("p[x] ~ dirichlet(C=16, A=11, B=1)", None, [0.24, 0.4, 0.36]),
        ("p ~ dirichlet(A=1, B=1, C=1, D=26)", None, [0.16, 0.4, 0.24, 0.2]),
    ],
)
def test_fixed_values_bounds_and_priors(extra, fixed, expected):
    fit = th.fit(f"x ~ categorical(p); {extra}", LABELS, fixed=fixed)
    assert list(fit.estimate.values()) == pytest.approx(expected, abs=1e-5)


def test_the_prior_is_normalised_and_the_counts_are_found():
    model, dataset = prepare("x ~ categorical(p); p ~ dirichlet(2, 0.5, 4)", LABELS)
    likelihood, p, dataset_index = (
        make_likelihood(model, dataset.rows),
        np.array([0.1, 0.6, 0.3]),
        np.zeros(1, dtype=np.intp),
    )
    theta, objective = likelihood.transform.unconstrain(p)[None], likelihood
    prior = objective.value(theta, dataset_index) - objective.loglik(theta, dataset_index)
    assert prior[0] == pytest.approx(stats.dirichlet.logpdf(p, [2, 0.5, 4]))
    assert category_counts(model, dataset.rows, "p").tolist() == [20, 50, 30]


def test_multinomial():
    y = np.random.default_rng(1).multinomial(np.arange(12), [0.2, 0.5, 0.3])
    fit, p = th.fit("(a, b, c) ~ multinomial(p)", table(y)), y.sum(axis=0) / y.sum()
    assert list(fit.estimate) == ["p[a]", "p[b]", "p[c]"]
    assert list(fit.estimate.values()) == pytest.approx(p)
    assert list(fit.se.values()) == pytest.approx(np.sqrt(p * (1 - p) / y.sum()))
    assert fit.loglik == pytest.approx(stats.multinomial.logpmf(y[1:], y[1:].sum(axis=1), p).sum())


def test_hardy_weinberg_from_one_row():
    fit = th.fit("(a, b, c) ~ multinomial(q^2, 2*q*(1 - q), (1 - q)^2); 0 < q < 1", table([[233, 385, 129]]))
    q = (2 * 233 + 385) / 1494
    assert (fit.estimate["q"], fit.se["q"]) == pytest.approx((q, np.sqrt(q * (1 - q) / 1494)))
    assert fit.ok


@pytest.mark.parametrize(
    ("text", "fixed"),
    [
        ("x ~ categorical(1, exp(a1 + b1*z), exp(a2 + b2*z))", None),
        ("x ~ categorical(exp(u[x] + v[x]*z))", {"u[0]": 0, "v[0]": 0}),
        ("(a, b, c) ~ multinomial(1, exp(a1 + b1*z), exp(a2 + b2*z))", None),
    ],
)
def test_multinomial_logit(text, fixed):
    rng = np.random.default_rng(2)
    z = rng.normal(size=200)
    y = rng.multinomial(1, special.softmax(np.outer(z, [0, 1, -0.5]), axis=1))

    def loss(t):
        return -(y * special.log_softmax(np.r_[0, t[:2]] + np.outer(z, np.r_[0, t[2:]]), axis=1)).sum()

    fit = th.fit(text, table(y) | {"x": y.argmax(axis=1), "z": z}, fixed=fixed)
    best = optimize.minimize(loss, np.zeros(4))
    assert fit.loglik == pytest.approx(-best.fun)
    assert sorted(fit.estimate[name] for name in fit.names) == pytest.approx(sorted(best.x), abs=1e-4)


@pytest.mark.parametrize("alpha", [[0.05, 2, 5], [3e4, 1e4, 5e4, 2e4]])
def test_dirichlet_solves_its_likelihood_equations(alpha):
    y = np.random.default_rng(3).dirichlet(alpha, 60)
    fit = th.fit("dirichlet", table(y))
    found = np.array(list(fit.estimate.values()))
    assert special.digamma(found) - special.digamma(found.sum()) == pytest.approx(np.log(y).mean(axis=0))
    assert fit.loglik == pytest.approx(stats.dirichlet.logpdf(y.T, found).sum())
    information = 60 * (np.diag(special.polygamma(1, found)) - special.polygamma(1, found.sum()))
    assert fit.cov == pytest.approx(np.linalg.inv(information), rel=1e-4)


def test_dirichlet_multinomial():
    rng = np.random.default_rng(4)
    y = rng.multinomial(rng.integers(5, 40, 50), rng.dirichlet([1, 2, 4], 50))
    fit = th.fit("(a, b, c) ~ dirichlet_multinomial(alpha)", table(y))
    best = optimize.minimize(
        lambda t: -stats.dirichlet_multinomial.logpmf(y, np.exp(t), y.sum(axis=1)).sum(), [0, 0, 0]
    )
    assert fit.loglik == pytest.approx(-best.fun)
    assert list(fit.estimate.values()) == pytest.approx(np.exp(best.x), rel=1e-4)


def test_dirichlet_multinomial_without_excess_scatter_tends_to_the_multinomial():
    y = np.array([[2, 5, 3], [3, 5, 2], [2, 6, 2], [2, 5, 3], [3, 4, 3]] * 2)
    fit = th.fit("(a, b, c) ~ dirichlet_multinomial(alpha)", table(y))
    assert fit.loglik == pytest.approx(stats.multinomial.logpmf(y, 10, y.sum(axis=0) / 100).sum(), abs=1e-3)
    assert fit.findings[0].kind == "boundary"
    assert fit.ok


@pytest.mark.parametrize(
    "text",
    [
        "x ~ categorical(p)",
        "(a, b, c) ~ multinomial(p)",
        "(a, b, c) ~ dirichlet_multinomial(q)",
        "(u, v, w) ~ dirichlet(q)",
    ],
)
def test_expected_information_is_the_mean_over_simulated_data(text):
    rng = np.random.default_rng(5)
    shares = rng.dirichlet([1, 2, 4], 20)
    data = table(rng.multinomial(9, shares)) | dict(zip("uvw", shares.T, strict=True)) | {"x": LABELS["x"][::5]}
    optimum = th.fit(text, data).optimum
    simulator, theta = optimum.likelihood.simulator(), np.tile(optimum.theta, (2000, 1))
    _, score, _ = simulator.likelihood.on(simulator.rows(theta, rng)).value_grad_hess(theta, np.arange(2000))
    expected = expected_information(optimum.likelihood, theta[:1])[0][np.ix_(optimum.free, optimum.free)]
    assert np.cov(score[:, optimum.free].T) == pytest.approx(expected, abs=0.1 * expected.max())


def evaluator(shape, **columns):
    return lambda expr: np.broadcast_to(data_values(expr, Rows(shape[-1], columns)), shape)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("multinomial", stats.multinomial(8, [1 / 7, 2 / 7, 4 / 7])),
        ("dirichlet", stats.dirichlet([1, 2, 4])),
        ("dirichlet_multinomial", stats.dirichlet_multinomial([1, 2, 4], 8)),
    ],
)
def test_joint_draws_and_marginals(name, reference):
    trials, evaluate = ONE if name == "dirichlet" else constant(8), evaluator((40_000,))
    parts = [VectorPart(name, "", j, constant(own), constant(7), trials) for j, own in enumerate([1, 2, 4])]
    assert np.cov(
        draw_parts([part.vector_column() for part in parts], parts[0].event, evaluate, np.random.default_rng(0))
    ) == pytest.approx(reference.cov(), rel=0.06)
    assert [part.mean().number for part in parts] == pytest.approx(reference.mean())
    assert [part.variance().number for part in parts] == pytest.approx(np.diag(reference.cov()))


def test_prior_draws_add_up_to_one():
    prior = DirichletPrior(tuple(map(constant, [1e-3, 2, 4])), column("j"))
    drawn = prior.draw(evaluator((20_000, 3), j=np.arange(3.0)), np.random.default_rng(0))
    assert drawn.sum(axis=1) == pytest.approx(1)
    assert drawn.mean(axis=0) == pytest.approx(stats.dirichlet([1e-3, 2, 4]).mean(), abs=0.01)


def test_categorical_as_a_distribution():
    ours = Categorical(tuple(map(constant, [2, 5, 3])), constant(10))
    reference, y = stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3])), np.array([-1, 0, 0.5, 1, 2, 3])
    for method, truth in ((ours.logpdf, reference.pmf), (ours.logcdf, reference.cdf), (ours.logsf, reference.sf)):
        assert np.exp(evaluator((6,), y=y)(method(column("y")))) == pytest.approx(truth(y))
    assert [ours.quantile(constant(p)).number for p in (0.1, 0.5, 0.9)] == [0, 1, 2]
    assert (ours.mean().number, ours.variance().number) == pytest.approx((reference.mean(), reference.var()))
    drawn = ours.draw(evaluator((40_000,)), np.random.default_rng(0))
    assert np.bincount(drawn.astype(int)) / 40_000 == pytest.approx([0.2, 0.5, 0.3], abs=0.01)
