"""average(...): a mean over the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import thetahat as th
from thetahat.engine import ops
from thetahat.engine.averages import average
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import column, gather, parameter
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS, Rows

EFFECT = "average(mean(y, d=1) - mean(y, d=0))"
MODEL = "y ~ bernoulli(expit(linear(x + d + g)))"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.integers(0, 5, 400), "d": rng.integers(0, 2, 400), "g": rng.choice(["p", "q"], 400)})
    return frame.assign(y=rng.binomial(1, special.expit(0.4 * frame.x + frame.d - 1)))


def test_an_average_effect_is_reported_with_its_error(data, tmp_path):
    fit = th.fit(f"{MODEL}; effect = {EFFECT}", data)
    expected = smf.logit("y ~ x + d + g", data).fit(disp=0).get_margeff(dummy=True)
    assert fit.estimate["effect"] == pytest.approx(expected.margeff[2])
    assert fit.se["effect"] == pytest.approx(expected.margeff_se[2])
    assert tuple(fit.intervals["effect"]) == pytest.approx(expected.conf_int()[2], abs=5e-3)
    fit.save(tmp_path / "fit.json")
    for copy in (th.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.interval("effect", method="wald").low == pytest.approx(expected.conf_int()[2, 0])


def test_a_target_counts_the_weights(data):
    counted = data.value_counts().reset_index(name="n")
    weighted, plain = th.fit(MODEL, counted, weights="n"), th.fit(MODEL, data)
    assert tuple(weighted.interval(EFFECT)) == pytest.approx(tuple(plain.interval(EFFECT)), abs=1e-5)
    assert plain.test(f"{EFFECT} = 0").statistic == pytest.approx(plain.test("b[d] = 0").statistic, abs=1e-4)


def test_a_posterior_averages_each_draw(data):
    posterior = th.posterior("y ~ bernoulli(p); p ~ beta(1, 1); scaled = average(p*x)", data)
    expected = data.x.mean() * (data.y.sum() + 1) / (len(data) + 2)
    assert posterior.mean["scaled"] == pytest.approx(expected, rel=3e-3)


def test_a_column_is_centred_on_the_fitted_rows_of_each_group(data):
    model = "y ~ normal(a + k*(x - average(x)), s)"
    fit = th.fit(model, data)
    assert fit.estimate["a"] == pytest.approx(data.y.mean())
    assert fit.predict({"x": data.x.mean()})["mean"][0] == pytest.approx(data.y.mean())
    for label, own in th.fit_each(model, data, by="g").items():
        assert own.estimate["a"] == pytest.approx(data.y[data.g == label].mean())


def test_the_users_own_average_keeps_its_meaning(data):
    own = th.fit("y ~ normal(k*average(x, d), s)", data, functions={"average": lambda a, b: (a + b) / 2})
    named = th.fit("y ~ normal(average*(x + d)/2, s)", data)
    assert own.estimate["k"] == pytest.approx(named.estimate["average"])


def test_derivatives_of_the_first_three_orders():
    x, codes, weights = np.array([0.5, 1.0, 2.0]), np.array([0.0, 1.0, 1.0]), np.array([1.0, 2.0, 3.0])
    k, level = parameter("k"), gather("m", 1)
    node = average(ops.exp(k * column("x") + gather("m", column("g"))), Rows(3, {"x": x, "g": codes}, weights))
    nodes = [node]
    for by in (k, level, k):
        nodes += gradient(nodes[-1], [by])
    found = program(nodes, {"k": 0, "m": 1}).values(np.array([[0.3, 0.0, 0.2]]), NO_ROWS).ravel()
    terms = np.exp(0.3 * x + 0.2 * codes)
    assert found == pytest.approx([np.average(terms * f, weights=weights) for f in (1, x, x * codes, x**2 * codes)])


def test_an_average_of_latents_is_said_not_to_be_reported(data):
    fit = th.fit("y ~ normal(linear(d + (1 | x)), s); level = average(mean(y, d=1))", data)
    assert "level" not in fit.estimate
    assert any(note.startswith("level depends on the latent") for note in fit.notes)
