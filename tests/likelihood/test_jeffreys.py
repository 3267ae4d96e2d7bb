"""Jeffreys' prior against known estimates, and its derivatives against differences."""

import numpy as np
import pytest
from scipy.special import expit

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood

RNG = np.random.default_rng(0)
X, Z, Y = RNG.normal(size=14), RNG.normal(size=14), RNG.gamma(3, size=14)
DATA = {"x": X, "z": Z, "y": Y, "hit": X > 0.1, "t": np.minimum(Y, 3), "event": Y < 3, "g": list("abcdefg") * 2}


def firth(design, y):
    """Newton's method on Firth's modified score, in the form of Heinze and Schemper (2002)."""
    beta = np.zeros(design.shape[1])
    for _ in range(500):
        p = expit(design @ beta)
        inverse = np.linalg.inv(design.T * (p * (1 - p)) @ design)
        hat = p * (1 - p) * np.einsum("ij,jk,ik->i", design, inverse, design)
        beta += inverse @ design.T @ (y - p + hat * (0.5 - p)) / 2
    return beta


def test_separated_outcomes_get_firths_estimates():
    fit = th.fit("hit ~ bernoulli(expit(a + b*x + c*z))", DATA, prior="jeffreys")
    expected = firth(np.column_stack([np.ones(14), X, Z]), DATA["hit"])
    assert fit.ok
    np.testing.assert_allclose([fit.estimate[name] for name in "abc"], expected, rtol=1e-6)
    assert np.isfinite(tuple(fit.interval("b", method="profile"))).all()


def test_a_two_by_two_table_gains_a_half_in_each_cell():
    data = {"x": [0, 0, 1], "y": [0, 1, 1], "w": [7, 3, 9]}
    fit = th.fit("y ~ bernoulli(expit(a + b*x))", data, weights="w", prior="jeffreys")
    assert fit.estimate["b"] == pytest.approx(np.log(9.5 / 0.5 * 7.5 / 3.5), rel=1e-7)


def test_the_prior_is_in_the_parameters_as_written():
    k, squares = DATA["hit"].sum(), ((Y - Y.mean()) ** 2).sum()
    assert th.fit("hit ~ bernoulli(p)", DATA, prior="jeffreys").estimate["p"] == pytest.approx((k - 0.5) / 13)
    assert th.fit("y ~ normal(m, s)", DATA, prior="jeffreys").estimate["s"] ** 2 == pytest.approx(squares / 16)
    assert th.fit("y ~ normal(m, sqrt(v)); v > 0", DATA, prior="jeffreys").estimate["v"] == pytest.approx(squares / 17)


def test_parameters_with_a_prior_are_left_out():
    fit = th.fit("y ~ normal(m, s); m ~ normal(0, 1e6)", DATA, prior="jeffreys")
    assert fit.estimate["s"] ** 2 == pytest.approx(((Y - Y.mean()) ** 2).sum() / 15)


def test_categories_get_a_half_less_each():
    fit = th.fit("g ~ categorical(p)", {"g": list("aaaaabbbcc")}, prior="jeffreys")
    assert fit.estimate["p[b]"] == pytest.approx(2.5 / 8.5)


def objectives(text):
    model, dataset = prepare(text, DATA)
    return make_likelihood(model, dataset.rows, jeffreys=True), make_likelihood(model, dataset.rows)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("hit ~ bernoulli(expit(u[g] + b*x))", (0, 1, -1, 0.3, 0, 1, 2, 0.5)),
        ("y ~ gamma(k, exp(a + b*x)); 1 ~ normal(b, 0.2)", (2, 0.1, 0.4)),
        ("y ~ normal(a*exp(-b*x), s)", (1, 0.5, 1)),
        ("censored(t, event) ~ weibull(k, exp(a + b*x))", (1.5, 1, 0.3)),
        ("x ~ normal(m, s); y ~ normal(a*exp(b*x), 1)", (1, 2, 1, 0.2)),
        ("y ~ normal(a + b*(x + 50), s); a ~ normal(0, 9)", (1, 0.1, 2)),
        ("y ~ gamma(k, r); k < r; r ~ gamma(2, 1)", (1, 2)),
    ],
)
def test_value_and_derivatives(text, values):
    likelihood, plain = objectives(text)
    theta, size = likelihood.transform.unconstrain(np.array(values, dtype=float)), len(values)
    points = theta + 1e-4 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    dataset_index = np.zeros(len(points), dtype=np.intp)
    value, score, information = (
        a - b
        for a, b in zip(
            likelihood.value_grad_hess(points, dataset_index),
            plain.value_grad_hess(points, dataset_index),
            strict=True,
        )
    )
    info = th.information(text, dict(zip(likelihood.transform.labels, values, strict=True)), data=DATA)
    covered = [name not in likelihood.priors for name in info.names]
    assert value[0] == pytest.approx(np.linalg.slogdet(info.matrix[np.ix_(covered, covered)])[1] / 2, abs=1e-8)
    np.testing.assert_allclose(score[0], (value[1 : size + 1] - value[size + 1 :]) / 2e-4, atol=1e-5)
    first = likelihood.default_prior.derivatives(points, dataset_index, order=1)
    np.testing.assert_allclose(np.column_stack(first), np.column_stack([value, score]), atol=1e-9)
    np.testing.assert_allclose(information[0], (score[size + 1 :] - score[1 : size + 1]) / 2e-4, atol=2e-4)


def test_each_data_set_of_a_batch_has_its_own_prior():
    likelihood, _ = objectives("hit ~ bernoulli(expit(a + b*x))")
    columns = {**likelihood.rows.columns, "x": np.stack([X, Z])}
    rows, theta = Rows(14, columns, RNG.integers(0, 3, (2, 14)).astype(float)), np.array([[0.2, 1.0]])
    together = likelihood.on(rows).value_grad_hess(np.repeat(theta, 2, axis=0), np.array([1, 0]))
    alone = likelihood.on(rows.single(1)).value_grad_hess(theta, np.array([0]))
    for a, b in zip(together, alone, strict=True):
        np.testing.assert_allclose(a[0], b[0], rtol=1e-10)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("y ~ uniform(0, top)", "support of the data depends on top"),
        ("y ~ normal(a + b, s)", "cannot determine a, b"),
        ("y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", "latents"),
    ],
)
def test_refusals(text, reason):
    with pytest.raises(th.FitError, match=reason):
        th.fit(text, DATA, prior="jeffreys")
