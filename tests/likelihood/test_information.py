"""The expected information against closed forms, scipy's densities, and the score's variance in simulation."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import thetahat as th
from thetahat.engine.graph import constant
from thetahat.families import FAMILIES
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.information.expected import expected_information, row_information
from thetahat.likelihood.partitioned.prepare import SAMPLE

VALUES = {
    "normal": [(1, 2)],
    "student_t": [(0.7, 1, 2), (150, 0, 1)],
    "cauchy": [(1, 2)],
    "laplace": [(1, 2)],
    "logistic": [(1, 2)],
    "gumbel": [(1, 2)],
    "gev": [(1, 2, -0.25), (1, 2, 0), (1, 2, 0.09), (1, 2, 0.8)],
    "exponential": [(2,)],
    "gamma": [(0.3, 2), (80, 1)],
    "inverse_gamma": [(2, 3)],
    "inverse_gaussian": [(2, 3)],
    "lognormal": [(1, 2)],
    "weibull": [(0.6, 2)],
    "rayleigh": [(2,)],
    "loglogistic": [(2, 3)],
    "half_normal": [(2,)],
    "half_cauchy": [(2,)],
    "lomax": [(2, 3)],
    "gpd": [(2, 0.4)],
    "beta": [(0.6, 3)],
    "von_mises": [(1, 2)],
    "bernoulli": [(0.3,)],
    "poisson": [(0.2,), (1e5,)],
    "geometric": [(0.001,)],
}


def assert_same(found, expected, tolerance):
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(found / scale, expected / scale, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("name", "values"), [(name, x) for name, options in VALUES.items() for x in options])
def test_closed_form_agrees_with_quadrature(name, values, monkeypatch):
    at = dict(zip(FAMILIES[name].arguments, values, strict=True))
    closed = th.information(name, at).matrix
    assert FAMILIES[name].fisher(*map(constant, values)) is not None
    monkeypatch.setattr(type(FAMILIES[name]), "fisher", lambda *args: None)
    assert_same(closed, th.information(name, at).matrix, 1e-6)


def scores(log, values, y):
    steps = 1e-5 * np.diag(values)
    return np.array([(log(y, *(values + h)) - log(y, *(values - h))) / (2 * h.sum()) for h in steps])


def summed(log, values, y):
    s = scores(log, np.array(values, float), y)
    return (s * np.exp(log(y, *values))) @ s.T


def mixture(y, w, m, s):
    return np.logaddexp(np.log(w) + stats.norm.logpdf(y), np.log(1 - w) + stats.norm.logpdf(y, m, s))


@pytest.mark.parametrize(
    ("text", "values", "log", "ends"),
    [
        ("skew_normal(a, b, c)", (1, 2, 4), lambda y, a, b, c: stats.skewnorm.logpdf(y, c, a, b), (-3, 18)),
        ("mixture(a, normal(0, 1), normal(b, c))", (0.7, 1.5, 0.05), mixture, (-9, 9)),
        (
            "truncated(normal(a, b), 6, 9)",
            (1, 1),
            lambda y, a, b: stats.truncnorm.logpdf(y, (6 - a) / b, (9 - a) / b, a, b),
            (6, 9),
        ),
        ("shifted(gamma(a, b), c)", (8, 2, 1), lambda y, a, b, c: stats.gamma.logpdf(y, a, c, 1 / b), (1.001, 30)),
        ("density(exp(-a*y), 0, 2)", (1.5,), lambda y, a: np.log(a / -np.expm1(-2 * a)) - a * y, (0, 2)),
    ],
)
def test_densities_agree_with_scipy(text, values, log, ends):
    y = np.linspace(*ends, 8001)
    s = scores(log, np.array(values, float), y)
    expected = integrate.simpson(s * s[:, None] * np.exp(log(y, *values)), x=y)
    assert_same(th.information(f"y ~ {text}", dict(zip("abc", values, strict=False))).matrix, expected, 1e-6)


@pytest.mark.parametrize(
    ("text", "values", "log", "ends"),
    [
        ("y ~ negative_binomial(a, b)", (300, 0.3), lambda y, a, b: stats.nbinom.logpmf(y, b, b / (a + b)), (0, 40000)),
        ("y ~ beta_binomial(400, a, b)", (0.6, 0.8), lambda y, a, b: stats.betabinom.logpmf(y, 400, a, b), (0, 401)),
        (
            "y ~ truncated(poisson(a), 9, inf)",
            (2,),
            lambda y, a: stats.poisson.logpmf(y, a) - stats.poisson.logsf(8, a),
            (9, 60),
        ),
        (
            "rounded(y, 2) ~ cauchy(a, b)",
            (0.3, 0.8),
            lambda k, a, b: np.log(np.arctan2(2 * b, b * b + (2 * k - a) ** 2 - 1) / np.pi),
            (-(10**5), 10**5),
        ),
    ],
)
def test_lattices_agree_with_plain_sums(text, values, log, ends):
    found = th.information(text, dict(zip("ab", values, strict=False))).matrix
    assert_same(found, summed(log, values, np.arange(*ends)), 2e-5)


def test_a_threshold_that_is_barely_regular():
    assert th.information("y ~ shifted(gamma(2.2, 1), c)", {"c": 10}).matrix[0, 0] == pytest.approx(1 / 0.2)


def test_values_that_underflow_are_refused():
    with pytest.raises(th.FitError, match="too extreme"):
        th.information("y ~ gamma(k, 1)", {"k": 0.005}, censoring=1)


def test_a_kink_is_integrated_exactly():
    assert th.information("y ~ triangular(0, m, 1)", {"m": 0.3}).matrix[0, 0] == pytest.approx(1 / (0.3 * 0.7))


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(unit):
    def matrix(k):
        return th.information("y ~ student_t(df, m, s)", {"df": 1.5, "m": k, "s": 2 * k}, censoring=3 * k).matrix

    factors = np.array([1, unit, unit])
    assert_same(matrix(unit) * np.outer(factors, factors), matrix(1.0), 1e-9)


RNG = np.random.default_rng(0)
Y, X = RNG.gamma(3, size=12), RNG.normal(size=12)
DATA = {
    "x": X,
    "y": Y,
    "k": RNG.poisson(3, 12) + 1,
    "event": RNG.random(12) < 0.6,
    "g": list("abc") * 4,
    "z": Y * (Y < 3),
    "lo": np.floor(Y),
    "hi": np.floor(Y) + 1,
    "start": Y - 0.3,
    "stop": Y + 0.4,
    "seen": np.where(Y < 2, np.nan, Y),
    "limit": np.maximum(Y, 2),
}


def prepared(text, values):
    model, dataset = prepare(text, DATA, weights="k" if "[g]" in text else None)
    likelihood = make_likelihood(model, dataset.rows)
    return likelihood, likelihood.transform.unconstrain(np.array([values], dtype=float))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("censored(y, event) ~ weibull(k0, exp(a + b*x))", (1.5, 1, 0.3)),
        ("between(lo, hi) ~ lognormal(a, s)", (1, 0.5)),
        ("between(start, stop) ~ normal(a, s)", (3, 0.5)),
        ("between(seen, limit) ~ normal(a + b*x, s)", (2, 0.2, 1.5)),
        ("z ~ zero_inflated(gamma(a, b), p)", (2, 1, 0.2)),
        ("x ~ normal(m, s); y ~ normal(a + b*x, t)", (1, 2, 1, 0.5, 1)),
        ("y ~ logistic(u[g] + b*x, s); 1 ~ normal(b, 0.2)", (1, 2, 3, 0.5, 1)),
    ],
)
def test_information_is_the_variance_of_simulated_scores(text, values):
    likelihood, theta = prepared(text, values)
    simulator, copies = likelihood.simulator(), np.repeat(theta, 12000, axis=0)
    rows = simulator.rows(copies, np.random.default_rng(1))
    score = simulator.likelihood.on(rows).value_grad_hess(copies, np.arange(len(copies)))[1]
    assert_same(score.T @ score / len(score), expected_information(likelihood, theta)[0], 0.06)


@pytest.mark.parametrize("text", ["y ~ gamma(s, exp(a + b*x))", "k ~ poisson(s); y ~ normal(a*k + b*x, 1)"])
def test_rows_add_up_and_batches_agree(text):
    likelihood, theta = prepared(text, (2, 0.5, 0.3))
    factors = row_information(likelihood, theta[0], likelihood.rows)
    both = expected_information(likelihood, np.vstack([theta + 0.3, theta]))
    assert_same(np.einsum("rki,rkj->ij", factors, factors), both[1], 1e-10)
    assert_same(expected_information(likelihood, theta + 0.3)[0], both[0], 1e-10)


def test_a_link_does_not_overflow_far_out():
    x = np.array([-900.0, -1, 2, 900])
    found = th.information("y ~ bernoulli(expit(b*x))", {"b": 1}, data={"x": x}).matrix
    assert found[0, 0] == pytest.approx((x**2 * special.expit(x) * special.expit(-x)).sum())


def partitioned_optimum(text):
    rng = np.random.default_rng(0)
    n = 2 * SAMPLE  # a smaller table would be gathered
    table = pd.DataFrame({"x": rng.normal(size=n), "y": rng.exponential(size=n), "seen": np.arange(n) % 2})
    return table, th.fit(text, dd.from_pandas(table, npartitions=3)).optimum


def test_partitions_add_up_and_an_outside_measurement_counts_once():
    table, optimum = partitioned_optimum("y ~ normal(b*x, 2); 0.4 ~ normal(b, 0.1)")
    assert not optimum.likelihood.has_all_rows
    found = expected_information(optimum.likelihood, optimum.theta[None])
    assert found.item() == pytest.approx((table.x**2).sum() / 4 + 100)


def test_censoring_is_not_estimated_partition_by_partition():
    _, optimum = partitioned_optimum("censored(y, seen) ~ exponential(r)")
    with pytest.raises(th.FitError, match="censored or binned values needs all the rows"):
        expected_information(optimum.likelihood, optimum.theta[None])
