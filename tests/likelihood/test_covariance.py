"""Jointly normal latents, and covariance matrices as parameters."""

import pickle

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.language.covariance import free_covariances, lkj_prior
from thetahat.likelihood.transform import Transform

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

SLOPES = "y ~ normal(u[g] + v[g]*x, s); (u[g], v[g]) ~ multi_normal((a, b), S)"


def lines(covariance, groups=20, seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(groups), 6), np.tile(np.linspace(-1, 1.5, 6), groups)
    effects = rng.multivariate_normal([5, 2], covariance, groups)
    return {"g": g, "x": x, "y": effects[g, 0] + effects[g, 1] * x + rng.normal(0, 0.5, len(g))}


def matrix_of(estimate):
    sd = np.array([estimate["S.sd[u]"], estimate["S.sd[v]"]])
    return np.outer(sd, sd) * [[1, estimate["S.cor[u,v]"]], [estimate["S.cor[u,v]"], 1]]


@pytest.fixture(scope="module")
def data():
    return lines([[4, 1.2], [1.2, 1]])


@pytest.fixture(scope="module")
def fit(data):
    return th.fit(SLOPES, data)


def test_the_fit_is_that_of_the_balanced_closed_form(data, fit):
    design, y = np.column_stack([np.ones(6), data["x"][:6]]), data["y"].reshape(-1, 6)
    own, squares = np.linalg.lstsq(design, y.T)[:2]
    noise = squares.mean() / 4
    between = np.cov(own, bias=True) - noise * np.linalg.inv(design.T @ design)
    assert matrix_of(fit.estimate) == pytest.approx(between, rel=1e-6)
    marginal = design @ between @ design.T + noise * np.eye(6)
    centre = own.mean(axis=1)
    assert fit.loglik == pytest.approx(stats.multivariate_normal(design @ centre, marginal).logpdf(y).sum())
    predicted = centre + between @ design.T @ np.linalg.solve(marginal, y[3] - design @ centre)
    assert [fit.latent[name].estimate for name in ("u[3]", "v[3]")] == pytest.approx(predicted, rel=1e-6)
    assert not fit.findings


def test_a_matrix_given_by_its_elements_has_the_same_maximum(data, fit):
    written = th.fit(SLOPES.replace("S)", "((p, c), (c, q)))"), data)
    assert [written.estimate[name] for name in "pccq"] == pytest.approx(matrix_of(fit.estimate).ravel(), rel=1e-5)


def test_a_correlation_has_a_name_in_expressions(fit):
    covariance = fit.interval("S.cor[u, v]*S.sd[u]*S.sd[v]", method="wald")
    assert covariance.estimate == pytest.approx(matrix_of(fit.estimate)[0, 1])
    high = fit.interval("S.cor[u,v]", method="profile").high
    assert fit.test(f"S.cor[u,v] = {high!r}", method="chi2").pvalue == pytest.approx(0.05, rel=1e-3)


def test_a_correlation_of_zero_leaves_independent_latents(data, fit):
    apart = th.fit("y ~ normal(u[g] + v[g]*x, s); u[g] ~ normal(a, p); v[g] ~ normal(b, q)", data)
    for fixed in ({"S.cor[u,v]": 0}, {"S.cor": 0}):
        assert th.fit(SLOPES, data, fixed=fixed).loglik == pytest.approx(apart.loglik)
    assert th.fit(SLOPES, data, start={"S.cor[u,v]": -0.5}).loglik == pytest.approx(fit.loglik)


def test_a_singular_matrix_is_a_boundary_that_leaves_the_others_their_errors(tmp_path):
    singular = th.fit(SLOPES, lines([[4, -2], [-2, 1]], seed=1))
    assert singular.estimate["S.cor[u,v]"] == -1
    assert [(finding.kind, finding.names) for finding in singular.findings] == [("boundary", ("S.cor[u,v]",))]
    assert np.isfinite([singular.se[name] for name in ("a", "b", "s", "S.sd[u]", "S.sd[v]")]).all()
    singular.save(tmp_path / "fit.json")
    for copy in (th.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(singular))):
        assert copy.interval("b", method="profile").low == pytest.approx(singular.interval("b", method="profile").low)


def test_the_correlation_of_latents_that_vanish_is_no_grave_finding():
    table = lines(np.zeros((2, 2)))
    table["y"] = 5 + 2 * table["x"] + np.tile([0.3, -0.5, 0.1, 0.4, -0.6, 0.3], 20)
    vanished = th.fit(SLOPES, table)
    assert vanished.ok
    assert [finding.kind for finding in vanished.findings] == ["boundary", "misfit"]  # six residuals, repeated
    assert vanished.estimate["S.sd[u]"] == vanished.estimate["S.sd[v]"] == 0
    assert vanished.se["b"] == pytest.approx(th.fit("y ~ normal(a + b*x, s)", table).se["b"], rel=1e-4)


def test_simulated_groups_have_the_fitted_covariance(fit):
    likelihood = fit.optimum.likelihood
    drawn = likelihood.simulator().rows(np.tile(fit.optimum.theta, (1000, 1)), np.random.default_rng(0))
    design = np.column_stack([np.ones(6), np.linspace(-1, 1.5, 6)])
    expected = design @ matrix_of(fit.estimate) @ design.T + fit.estimate["s"] ** 2 * np.eye(6)
    assert np.cov(drawn.columns["y"].reshape(-1, 6).T) == pytest.approx(expected, abs=0.03 * expected.max())


BLOCKS = free_covariances("S", [("abcd", "|g"), ("a", "|h"), ("ab", "|k")]).parameters


def test_all_coordinates_give_valid_matrices_and_come_back():
    transform = Transform(BLOCKS, (), (), NO_ROWS)
    theta = np.random.default_rng(0).normal(0, 1.2, (50, transform.size))
    values = transform.constrain(theta)
    matrices = np.tile(np.eye(4), (50, 1, 1))
    matrices[:, *np.triu_indices(4, 1)] = values[:, 7:13]
    assert (np.linalg.eigvalsh(matrices, UPLO="U") > 0).all()
    assert transform.unconstrain(values) == pytest.approx(theta, abs=1e-8)
    steps = 1e-6 * np.eye(transform.size)
    slopes = (transform.constrain(theta[0] + steps) - transform.constrain(theta[0] - steps)).T / 2e-6
    assert transform.jvp(theta[0], np.eye(transform.size)) == pytest.approx(slopes, abs=1e-7)
    assert transform.inverse_jacobian(theta[0]) @ slopes == pytest.approx(np.eye(transform.size), abs=1e-5)
    assert transform.log_jacobian(theta[0]) == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-5)


def test_a_singular_matrix_has_coordinates_and_an_invalid_one_has_none():
    transform = Transform(free_covariances("S", [("abc", "")]).parameters, (), (), NO_ROWS)
    singular = np.array([[1, 1, 1, -1, 1, -1], [1, 1, 1, 0.6, 0.8, 0.96], [1, 1, 1, 1, 0.3, 0.3]])
    assert transform.constrain(transform.unconstrain(singular)) == pytest.approx(singular, abs=1e-7)
    assert np.isnan(transform.unconstrain(np.array([1, 1, 1, 0.9, 0.9, -0.9]))[-1])


def test_the_lkj_density_is_normalised_and_its_draws_follow_it():
    correlations = BLOCKS[1]
    rows = Rows(7, {lkj_prior(correlations, 1).response.args[0].name: np.arange(7.0)})
    uniform = program([lkj_prior(correlations, 1).loglik()], {"S.cor": 0}).values(np.zeros((1, 7)), rows).sum()
    assert uniform == pytest.approx(-np.log(32 * np.pi**2 / 27 * 2))  # the volumes of the 4 by 4 and 2 by 2 matrices
    rng = np.random.default_rng(0)
    drawn = lkj_prior(correlations, 1).distribution.draw(lambda _: np.ones((20_000, 7)), rng)
    assert drawn.var(axis=0) == pytest.approx([1 / 5] * 6 + [1 / 3], rel=0.04)
    density = program([lkj_prior(correlations, 2).loglik()], {"S.cor": 0}).values(drawn, rows)[0].sum(axis=1)
    assert np.exp(density - uniform).mean() == pytest.approx(1, rel=0.04)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SLOPES.replace("(a, b)", "(a, b, c)"), "2 variables, but 3 means"),
        (SLOPES.replace("S)", "((p, c), (d, q)))"), "symmetric"),
        (SLOPES.replace("S)", "((1, 2), (2, 1)))"), "not positive definite"),
        (SLOPES.replace("S)", "(p, q))"), "2 rows of 2 elements"),
        (SLOPES.replace("v[g])", "v[x])"), "the same index"),
        (SLOPES + "; u > 0", "no bounds"),
        (SLOPES + "; S.cor ~ normal(0, 1)", "lkj"),
        (SLOPES + "; s ~ lkj(1)", "lkj is the prior of a whole correlation matrix"),
        (SLOPES + "; S.cor ~ lkj(0)", "above 0"),
        (SLOPES + "; S > 0", "S is a matrix"),
    ],
)
def test_bad_texts_are_refused(data, text, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(text, data)
