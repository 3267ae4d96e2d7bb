import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood
from thetahat.optimize.maximise import maximise

RNG = np.random.default_rng(1)
Y = RNG.permutation(stats.norm(5, 2).ppf((np.arange(300) + 0.5) / 300))
NAN = np.nan


def drawn(text, data, truth, reps=200, weights=None, rows=None):
    model, dataset = prepare(text, data, weights=weights)
    likelihood = make_likelihood(model, dataset.rows)
    values = np.array([truth[label] for label in likelihood.transform.labels], dtype=float)
    theta = np.tile(likelihood.transform.unconstrain(values), (reps, 1))
    simulator = likelihood.simulator(rows)
    return simulator, theta, *simulator.draw(theta, np.random.default_rng(0))


def refitted(simulator, theta, rows):
    ends = maximise(simulator.likelihood.on(rows), theta, np.arange(len(theta)))
    assert ends.converged.all()
    return simulator.likelihood.transform.constrain(ends.theta)


VISIT, GAP = RNG.uniform(2, 8, 300), RNG.uniform(1, 2, 300)
START = VISIT + GAP * np.floor((Y - VISIT) / GAP)
SCHEMES = {
    "exact": ("y", {"y": Y}),
    "transformed": ("log(y)", {"y": np.exp(Y)}),
    "censored": ("censored(y, e)", {"y": np.minimum(Y, VISIT), "e": 1.0 * (Y < VISIT)}),
    "labelled": ('censored(y, e == "d")', {"y": np.minimum(Y, 6), "e": np.where(Y < 6, "d", "a")}),
    "rounded": ("rounded(y, 2)", {"y": 2 * np.round(Y / 2)}),
    "bins": ("between(a, b)", {"a": np.floor(Y), "b": np.floor(Y) + 1}),
    "limit": ("between(a, b)", {"a": np.where(Y < 4, NAN, Y), "b": np.maximum(Y, 4)}),
    "limits": ("between(a, b)", {"a": np.where(Y < VISIT, NAN, Y), "b": np.maximum(Y, VISIT)}),
    "status": ("between(a, b)", {"a": np.where(Y < VISIT, NAN, VISIT), "b": np.where(Y < VISIT, VISIT, NAN)}),
    "visits": ("between(a, b)", {"a": START, "b": START + GAP}),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_refits_recover_the_truth_with_the_spread_of_the_observed_design(scheme):
    left, data = SCHEMES[scheme]
    simulator, theta, rows, raw = drawn(f"{left} ~ normal(m, s)", data, {"m": 5, "s": 2})
    estimates = refitted(simulator, theta, rows)
    assert estimates.mean(axis=0) == pytest.approx([5, 2], rel=0.025)
    observed = maximise(simulator.likelihood, theta[:1])
    assert estimates[:, 0].std() == pytest.approx(np.linalg.inv(observed.information[0])[0, 0] ** 0.5, rel=0.2)
    assert stats.kstest(next(iter(raw.values())).ravel(), stats.norm(5, 2).cdf).pvalue > 0.001


def test_a_common_end_of_study_censors_every_row_there():
    _, _, rows, raw = drawn("censored(y, e) ~ normal(m, s)", {"y": np.minimum(Y, 6), "e": Y < 6}, {"m": 5, "s": 2})
    assert np.array_equal(rows.columns["y"], np.minimum(raw["y"], 6))
    assert np.array_equal(rows.columns["e"], raw["y"] <= 6)


def test_weights_become_independent_rows():
    _, _, rows, _ = drawn("y ~ poisson(m)", {"y": [0, 1, 2], "w": [10, 25, 15]}, {"m": 3}, 2000, "w")
    assert rows.columns["y"].mean(axis=1).var() == pytest.approx(3 / 50, rel=0.1)


def test_a_line_uses_the_values_drawn_for_another():
    text = "y ~ normal(b*x, 0.001); log(x) ~ normal(m, 1)"
    _, _, rows, raw = drawn(text, {"x": [1, 2, 3], "y": [2, 4, 6]}, {"b": 2, "m": 0})
    assert rows.columns["y"] == pytest.approx(2 * np.exp(raw["log(x)"]), abs=0.01)


def test_latents_are_shared_within_a_level_and_fresh_in_each_set():
    data = {"y": [1, 2, 3, 4], "g": list("aabb")}
    _, _, rows, _ = drawn("y ~ normal(u[g], 1); u[g] ~ normal(0, t)", data, {"t": 2}, 20000)
    assert np.cov(rows.columns["y"].T) == pytest.approx(np.kron(np.eye(2), np.full((2, 2), 4)) + np.eye(4), abs=0.15)


def test_outside_measurements_are_drawn_too():
    simulator, theta, rows, _ = drawn("y ~ normal(m, 1); 0.5 ~ normal(m, 0.5)", {"y": [1, 2]}, {"m": 1}, 4000)
    assert refitted(simulator, theta, rows).var() == pytest.approx(1 / 6, rel=0.07)


def test_rows_need_no_response():
    data, new = {"y": [1, 2, 3], "e": [1, 1, 0], "x": [0, 1, 2]}, Rows(2, {"x": np.array([10.0, 20.0])})
    _, _, rows, raw = drawn("censored(y, e) ~ normal(b*x, 0.01)", data, {"b": 2}, rows=new)
    assert raw["y"].mean(axis=0) == pytest.approx([20, 40], abs=0.01)
    assert rows.columns["e"].all()


def test_circular_lines_are_refused():
    with pytest.raises(FitError, match="each depend on the other"):
        drawn("y ~ normal(a*x, 1); x ~ normal(a*y, 1)", {"x": [1, 2], "y": [2, 1]}, {"a": 0})


def test_a_vector_keeps_its_total():
    fit = th.fit("(a, b, c) ~ multinomial(p)", {"a": [3, 4], "b": [5, 2], "c": [2, 14]})
    raw = fit.optimum.likelihood.simulator().draw(np.tile(fit.optimum.theta, (2000, 1)), np.random.default_rng(0))[1]
    assert (sum(raw.values()) == [10, 20]).all()
    assert raw["a"].mean(axis=0) == pytest.approx(np.array([10, 20]) * 7 / 30, rel=0.05)
