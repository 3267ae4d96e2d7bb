"""A latent that moves a kink or a jump, beside other latents."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import thetahat as th
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.marginal.quadrature import hermite, is_unresolved

T = np.arange(6.0)
CURVES = {"max(t - k[g], 0)": lambda k: np.maximum(T - k, 0), "(t > k[g])": lambda k: 1.0 * (k < T)}


def table(y):
    return {"g": np.repeat(np.arange(len(y)), len(T)), "t": np.tile(T, len(y)), "y": y.ravel()}


def over_change_point(density, m, s):
    """The log of each group's integral, piece by piece between the times."""
    nodes, weights = special.roots_legendre(30)
    ends = np.array([-9, *T, 14])
    k = (ends[:-1, None] + np.diff(ends)[:, None] * (nodes + 1) / 2).ravel()
    weights = (np.diff(ends)[:, None] * weights / 2).ravel() * stats.norm.pdf(k, m, s)
    return np.log(weights @ np.array([density(each) for each in k])).sum()


@pytest.mark.parametrize("curve", CURVES)
def test_a_random_level_and_change_point_converge(curve):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(3, 1, (6, 1)) - 2 * CURVES[curve](rng.normal(2.5, 1, (6, 1))), 0.5)
    fit = th.fit(f"y ~ normal(u[g] + b*{curve}, sd); u[g] ~ normal(a, su); k[g] ~ normal(m, s)", table(y))

    def loglik(a, b, sd, su, m, s):
        noise = stats.multivariate_normal(cov=su**2 + sd**2 * np.eye(len(T)))
        return over_change_point(lambda k: noise.pdf(y - a - b * CURVES[curve](k)), m, s)

    assert not fit.findings
    assert fit.loglik == pytest.approx(loglik(**fit.estimate), abs=1e-6)
    for name in ("m", "s"):
        up, down = (loglik(**{**fit.estimate, name: fit.estimate[name] + step}) for step in (1e-4, -1e-4))
        assert abs(up - down) / 2e-4 < 1e-3


def test_the_other_latent_need_not_be_normal_given_the_data():
    y = np.random.default_rng(1).poisson(np.exp(1 + 0.3 * np.maximum(T - 2, 0)), (3, len(T)))
    text = "y ~ poisson(exp(u[g] + b*min(t, k[g]))); u[g] ~ normal(1, su); k[g] ~ normal(2.5, s)"
    model, data = prepare(text, table(y))
    likelihood = make_likelihood(model, data.rows)
    u = np.linspace(-3, 5, 161)

    def density(k):
        masses = stats.poisson.pmf(y[..., None], np.exp(u + 0.2 * np.minimum(T, k)[:, None])).prod(axis=1)
        return integrate.trapezoid(masses * stats.norm.pdf(u, 1, 0.5), u)

    theta = likelihood.transform.unconstrain(np.array([[0.2, 0.5, 1.0]]))
    assert likelihood.value(theta)[0] == pytest.approx(over_change_point(density, 2.5, 1), abs=1e-6)


def test_a_correlated_change_point_may_stand_anywhere_in_its_vector():
    rng = np.random.default_rng(2)
    y = rng.normal(3 - 2 * np.maximum(T - 2.5, 0), 1, (3, len(T)))
    given = {"sd": 0.8, "S.sd[u]": 1.0, "S.sd[v]": 0.3, "S.sd[k]": 1.2}
    for first, second, correlation in (("u", "v", 0.2), ("u", "k", -0.6), ("v", "k", 0.4)):
        given[f"S.cor[{first},{second}]"] = given[f"S.cor[{second},{first}]"] = correlation
    values = []
    for latents in ("k[g], u[g], v[g]", "u[g], k[g], v[g]", "u[g], v[g], k[g]"):
        text = f"y ~ normal(3 + u[g] + (v[g] - 2)*max(t - 2.5 - k[g], 0), sd); ({latents}) ~ multi_normal(0, S)"
        model, data = prepare(text, table(y))
        likelihood = make_likelihood(model, data.rows)
        theta = likelihood.transform.unconstrain(np.array([[given[label] for label in likelihood.transform.labels]]))
        values.append(likelihood.value(theta)[0])
    assert values[1:] == pytest.approx([values[0]] * 2, abs=1e-6)


def test_only_a_heavy_tail_calls_for_more_nodes():
    rule = hermite(19, 2)
    radii = (rule.points**2).sum(axis=1)
    for log_density, expected in ((-radii / 2, False), (-5 * np.log1p(radii / 10), True)):
        assert is_unresolved(special.softmax(rule.weights[:, 1] + log_density)) == expected
