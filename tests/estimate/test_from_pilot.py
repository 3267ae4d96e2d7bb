"""Maxima that the pooled model cannot tell apart, or does not have, are found once the latents are fitted."""

import numpy as np
import pytest

import thetahat as th
from thetahat.estimate.from_pilot import steps_to_try
from thetahat.optimize.maximise import maximise

GROUPS = np.arange(96) % 8


def from_truth(fit, truth):
    likelihood = fit.optimum.likelihood
    start = likelihood.transform.unconstrain(np.array([[truth[name] for name in likelihood.transform.labels]]))
    return maximise(likelihood, start).value[0]


def test_the_search_over_steps_ends_on_the_best_whole_number():
    heights = {0: -(37.0**2), 1: -(36.0**2)}
    while len(steps := steps_to_try(heights)):
        heights |= {step: -((step - 37.0) ** 2) for step in steps.tolist()}
    assert max(heights, key=heights.get) == 37
    assert len(heights) < 25


def test_a_latent_period_tells_the_epochs_of_a_wave_apart():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, len(GROUPS))
    periods = 9 * np.exp(rng.normal(0, 0.006, 8))
    y = 2 * np.sin(2 * np.pi * (x - 83) / periods[GROUPS]) + rng.normal(0, 0.05, len(x))
    text = "y ~ normal(a*sin(2*pi*(x - t)/(P*exp(u[g]))), sd); u[g] ~ normal(0, spread)"
    fit = th.fit(text, {"x": x, "y": y, "g": GROUPS})
    assert fit.estimate["t"] == pytest.approx(83, abs=0.1)
    assert fit.loglik > from_truth(fit, {"a": 2, "t": 83, "P": 9, "sd": 0.05, "spread": 0.006}) - 1e-3


def test_two_decays_that_only_a_latent_height_separates():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 100, len(GROUPS))
    heights = 44 * np.exp(rng.normal(0, 0.12, 8))
    y = 213 + 77 * np.exp(-x / 29) + heights[GROUPS] * np.exp(-x / 59) + rng.normal(0, 0.6, len(x))
    text = """y ~ normal(b + a0*exp(-x/t0) + a1*exp(u[g])*exp(-x/t1), sd); u[g] ~ normal(0, spread)
    a0 > 0; a1 > 0; t0 > 0; t1 > 0"""
    fit = th.fit(text, {"x": x, "y": y, "g": GROUPS})
    truth = {"b": 213, "a0": 77, "t0": 29, "a1": 44, "t1": 59, "sd": 0.6, "spread": 0.12}
    assert fit.loglik > from_truth(fit, truth) - 1e-3


def test_the_latents_can_be_held_at_their_conditional_means():
    y = np.random.default_rng(2).normal(0, 1, 8)[GROUPS] + np.cos(np.arange(len(GROUPS)))
    fit = th.fit("y ~ normal(m + u[g], sd); u[g] ~ normal(0, spread)", {"y": y, "g": GROUPS})
    m, sd, spread = (fit.estimate[name] for name in ("m", "sd", "spread"))
    shrunk = (np.bincount(GROUPS, y) / 12 - m) * spread**2 / (spread**2 + sd**2 / 12)
    expected = np.sum(-(((y - m - shrunk[GROUPS]) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi)))
    given = fit.optimum.likelihood.given_latents(fit.optimum.theta)
    assert given.value(fit.optimum.theta[None])[0] == pytest.approx(expected)


@pytest.mark.parametrize(("varying", "steady"), [(3, 7), (7, 3)])
def test_a_latent_goes_to_the_peak_that_varies(varying, steady):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, len(GROUPS))
    centres = varying + rng.normal(0, 0.05, 8)
    y = np.exp(-((x - centres[GROUPS]) ** 2)) + 0.7 * np.exp(-((x - steady) ** 2)) + rng.normal(0, 0.005, len(x))
    model = "y ~ normal(arctan(a*exp(-p*(x - c - u[g])^2) + b*exp(-q*(x - d)^2)), s); u[g] ~ normal(0, tau)"
    fit = th.fit(model, {"x": x, "y": np.arctan(y), "g": GROUPS})
    assert (fit.estimate["c"], fit.estimate["d"]) == pytest.approx((varying, steady), abs=0.2)
