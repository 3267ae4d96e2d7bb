"""Statements with ~: a latent whose spread is held at 0, and a density of an expression."""

import numpy as np
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
G = np.repeat(np.arange(10), 5)
DATA = {"g": G, "y": 3 + RNG.normal(size=10)[G] / 2 + RNG.normal(size=50)}


@pytest.mark.parametrize("law", ["normal(m, tau)", "normal(m, sd=tau)", "lognormal(m, tau)"])
def test_a_latent_without_spread_gives_the_pooled_fit(law):
    fit = th.fit(f"y ~ normal(u[g], s); u[g] ~ {law}", DATA, fixed={"tau": 0})
    assert (*fit.latent["u[3]"], fit.estimate["s"]) == pytest.approx((DATA["y"].mean(), 0, DATA["y"].std()))
    assert np.isfinite(fit.simulate()["y"].to_numpy()).all()


def test_it_is_nested_in_the_fit_with_a_spread():
    text = "y ~ normal(u[g], s); u[g] ~ normal(m, tau)"
    free, held = th.fit(text, DATA), th.fit(text, DATA, fixed={"tau": 0})
    assert "u (10 levels), integrated out exactly" in str(free)
    found = free.test(held, reps=50)
    assert (found.statistic, found.findings) == (pytest.approx(2 * (free.loglik - held.loglik)), ())


def test_a_posterior_refuses_it():
    with pytest.raises(th.ModelError, match="leaves u no spread"):
        th.posterior("y ~ normal(u[g], 1); u[g] ~ normal(m, tau)", DATA, fixed={"tau": 0}, prior="flat")


def test_a_density_cannot_hold_part_of_its_response_fixed():
    data = {"y": [1.2, 1.5, 2.1, 1.1, 1.9]}
    with pytest.raises(th.ModelError, match="y cannot also stand apart"):
        th.fit("log(y) ~ density(y*exp(-a*log(y)), 0, inf)", data)
    rate = th.fit("log(y) ~ density(exp(-a*log(y)), 0, inf)", data).estimate["a"]
    assert rate == pytest.approx(1 / np.log(data["y"]).mean())
