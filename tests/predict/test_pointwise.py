import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th

RNG = np.random.default_rng(0)
LIFE = RNG.weibull(2, 60)
TEST = {"t": np.minimum(LIFE, 1), "seen": LIFE < 1, "w": RNG.integers(1, 3, 60)}


@pytest.fixture(scope="module")
def censored():
    return th.fit("censored(t, seen) ~ weibull(k, s)", TEST, weights="w")


def test_log_predictive_is_the_density_or_the_survival(censored):
    law = stats.weibull_min(censored.estimate["k"], scale=censored.estimate["s"])
    found = censored.log_predictive({"t": [0.5, 0.5, -1, None], "seen": [1, 0, 1, 1]})
    assert_allclose(found, [law.logpdf(0.5), law.logsf(0.5), -np.inf, np.nan])
    assert_allclose(censored.log_predictive() @ TEST["w"], censored.loglik)
    with pytest.raises(th.DataError, match="seen to be 0 or 1"):
        censored.log_predictive({"t": 1, "seen": 2})


def test_scores_are_in_the_parameters_as_written():
    x = 1000 + np.arange(20.0)
    y = x + RNG.normal(size=20)
    fit = th.fit("y ~ normal(a + b*x, sd)", {"x": x, "y": y})
    a, b, sd = fit.estimate.values()
    z = (y - a - b * x) / sd
    assert_allclose(fit.scores(), np.column_stack([z, z * x, z * z - 1]) / sd, 1e-6)


def test_simulated_data_are_recorded_as_the_fitted_were(censored):
    drawn = censored.simulate(reps=200)
    assert drawn.shape == (200 * censored.n, 3)
    assert drawn["t"].max() == 1
    assert_allclose(th.fit(censored.model, drawn).estimate["k"], censored.estimate["k"], 0.03)
    assert drawn.equals(censored.simulate(reps=200))
    assert not censored.simulate(seed=1).equals(censored.simulate(seed=2))


def test_simulation_at_new_rows_keeps_labels_and_empty_rows():
    fit = th.fit("log(y) ~ normal(m[g], s)", {"y": np.exp([1, 1.01, 5, 5.01]), "g": list("aabb")})
    drawn = fit.simulate({"g": ["b", None, "a"]})
    assert drawn["g"].to_list() == ["b", None, "a"]
    assert_allclose(np.log(drawn["y"]), [5, np.nan, 1], atol=0.05)
    with pytest.raises(th.ModelError, match="reps"):
        fit.simulate(reps=0)


def test_vectors_are_simulated_whole():
    counts = RNG.multinomial(10, [0.2, 0.3, 0.5], 30)
    fit = th.fit("(a, b, c) ~ multinomial(p)", dict(zip("abc", counts.T, strict=True)))
    assert (fit.simulate().to_numpy().sum(axis=1) == 10).all()
    assert_allclose(fit.log_predictive(), stats.multinomial.logpmf(counts, 10, counts.sum(axis=0) / 300), 1e-6)
    assert set(th.fit("x ~ categorical(p)", {"x": list("uv" * 20)}).simulate()["x"]) == {"u", "v"}


@pytest.mark.parametrize("wrapper", ["{}", "truncated({}, -9, 9)", "shifted({}, 0)"])
def test_memberships_follow_bayes_rule(wrapper):
    y = np.concatenate([RNG.normal(0, 1, 40), RNG.normal(4, 1, 20)])
    fit = th.fit("y ~ " + wrapper.format("mixture(w, normal(0, 1), normal(4, 1))"), y)
    new = np.array([1, np.nan, 2.5])
    joint = stats.norm.pdf(new[:, None], [0, 4]) * [fit.estimate["w"], 1 - fit.estimate["w"]]
    assert_allclose(fit.memberships(new), joint / joint.sum(axis=1, keepdims=True))


def test_memberships_of_extra_zeros(censored):
    fit = th.fit("y ~ zero_inflated(poisson(m), p)", [0] * 20 + list(RNG.poisson(2, 40)))
    m, p = fit.estimate["m"], fit.estimate["p"]
    assert_allclose(fit.memberships([0, 3])["component_1"], [p / (p + (1 - p) * np.exp(-m)), 0])
    with pytest.raises(th.FitError, match="mixture"):
        censored.memberships()
