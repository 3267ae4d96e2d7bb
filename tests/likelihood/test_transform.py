"""The solver's and the sampler's coordinates: inverses, and Jacobians against differences."""

import numpy as np
import pytest

import thetahat as th
from thetahat.engine.program import program
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.unconstrained import UnconstrainedTransform

DATA = {"y": [1.2, 0.4, 2.9, 1.7, 3.3, 0.8], "t": [100.0, 101, 102, 103, 104, 105], "g": list("abcabc")}
MODELS = [
    "y ~ normal(m, s); 1 < m < 4",
    "y ~ normal(m, -s); m < 2; s > -9",
    "y ~ normal(a + b*t + c*t^2, s)",
    "y ~ mixture(p, normal(m1, 1), normal(m2, 1)); m1 < m2",
    "g ~ categorical(p)",
    "y ~ normal(u[g], 1); u[g] ~ normal(m, tau)",
    "y ~ exponential(u[g]); u[g] ~ gamma(a, b)",
]


def likelihood_of(text):
    model, dataset = prepare(text, DATA)
    return make_likelihood(model, dataset.rows, joint=True)


def sampler_point(text):
    """The sampler's transform, partly non-centred, and a point of shape (1, size)."""
    transform = UnconstrainedTransform(likelihood_of(text).transformed)
    for name in transform.noncentred:
        transform = transform.with_measurement(name, np.array([0.5, -1, 2]), np.array([0, 1, 30.0]))
    free = transform.inner.low < transform.inner.high
    return transform, np.random.default_rng(0).normal(size=(1, transform.size)) * free, free


def differences(function, point, step=1e-5):
    steps = step * np.eye(point.size)
    return (function(point + steps) - function(point - steps)).T / (2 * step)


@pytest.mark.parametrize("text", MODELS)
def test_unconstrain_undoes_constrain_and_the_graphs_agree(text):
    transform, v, _ = sampler_point(text)
    values = transform.constrain(v)
    assert transform.unconstrain(values) == pytest.approx(v, abs=1e-8)
    assert transform.inner.unconstrain(values) == pytest.approx(transform.to_inner(v), abs=1e-8)
    graphs = {name: transform.rewrite(transform.leaf(name)) for name in transform.rows}
    assert transform.by_element(v, graphs) == pytest.approx(values)


@pytest.mark.parametrize("text", MODELS)
def test_jvp_and_its_inverse(text):
    transform, v, free = sampler_point(text)
    inner, theta = transform.inner, transform.to_inner(v)[0]
    jacobian = inner.jvp(theta, np.diag(free * 1.0))
    assert jacobian[:, free] == pytest.approx(differences(inner.constrain, theta)[:, free], rel=1e-6, abs=1e-6)
    assert inner.inverse_jacobian(theta) @ jacobian == pytest.approx(np.diag(free * 1.0), abs=1e-9)


@pytest.mark.parametrize("text", MODELS)
def test_log_jacobian(text):
    transform, v, free = sampler_point(text)
    total = 0.0
    for name, rows in transform.rows.items():
        log_jacobian = transform.stages(transform.leaf(name)).log_jacobian
        total += program([log_jacobian], transform.layout).values(transform.inputs(v), rows).sum()
    expected = np.linalg.slogdet(differences(transform.constrain, v)[np.ix_(free, free)])[1]
    standard_normal_at_zero = -np.log(2 * np.pi) / 2  # each coordinate that is not free has this density
    assert total == pytest.approx(expected + (~free).sum() * standard_normal_at_zero, abs=1e-4)


@pytest.mark.parametrize(
    ("argument", "count"), [("1 - v", 0), ("v/100", 0), ("exp(-v); v > 0", 0), ("exp(v)", 1), ("v + w", 2)]
)
def test_an_argument_gets_a_constraint_only_where_the_box_does_not_hold_it(argument, count):
    argument, _, bound = argument.partition(";")
    model, dataset = prepare(f"y ~ bernoulli({argument});{bound}", {"y": [1, 1, 0]})
    assert len(make_likelihood(model, dataset.rows).row_term.constraints) == count


def test_a_negative_parameter_mirrors_a_positive_one(tmp_path):
    positive = th.fit("y ~ normal(m, s)", DATA)
    th.fit("y ~ normal(m, -s)", DATA).save(tmp_path / "fit.json")
    negative = th.load(tmp_path / "fit.json")
    assert negative.estimate["s"] == pytest.approx(-np.std(DATA["y"]))
    assert negative.se["s"] == pytest.approx(positive.se["s"])
    low, high = positive.interval("s", method="profile")
    assert tuple(negative.interval("s", method="profile")) == pytest.approx((-high, -low), rel=1e-4)
