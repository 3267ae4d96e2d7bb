"""Findings about too few groups, and about integrals that are rough."""

import numpy as np
import pytest

import thetahat as th
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.marginal.findings import levels_are_separated

INTERCEPT = "y ~ normal(mu + u[g], s); u[g] ~ normal(0, tau)"
CROSSED = "; u[g] ~ normal(0, tau); v[h] ~ normal(0, omega)"
ROW = np.arange(240)


def found(text, **data):
    model, dataset = prepare(text, data)
    return [(f.kind, f.names, f.grave) for f in make_likelihood(model, dataset.rows).findings()]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (1, [("too_few_data", ("tau",), True)]),
        (2, [("too_few_data", ("tau",), True)]),
        (4, [("few_groups", ("tau",), False)]),
        (5, []),
    ],
)
def test_few_levels(levels, expected):
    assert found(INTERCEPT, y=np.sin(ROW), g=ROW % levels) == expected


def test_a_prior_on_the_spread_makes_up_for_few_levels():
    assert found(INTERCEPT + "; tau ~ half_normal(1)", y=np.sin(ROW), g=ROW % 2) == []


def test_a_model_without_latents_has_nothing_to_count():
    assert found("y ~ normal(mu[g], s)", y=np.sin(ROW), g=ROW % 2) == []


def test_laplace_is_rough_only_for_the_latent_with_few_outcomes():
    data = {"y": 1 * (np.sin(ROW) > 0), "g": ROW // 4, "h": ROW % 7}
    assert found("y ~ bernoulli(expit(u[g] + v[h]))" + CROSSED, **data) == [("approximate", ("tau",), False)]
    assert found("y ~ normal(u[g] + v[h], s)" + CROSSED, **data) == []
    assert found("y ~ bernoulli(expit(u[g])); u[g] ~ normal(0, tau)", **data) == []


def test_a_fit_of_one_group_warns_once_and_still_estimates_the_mean():
    with pytest.warns(th.FitWarning, match="u has 1 level,") as warned:
        fit = th.fit(INTERCEPT, {"y": np.sin(ROW), "g": 0 * ROW})
    assert len(warned) == 1
    assert fit.estimate["mu"] == pytest.approx(np.sin(ROW).mean())


def test_outcomes_that_never_differ_within_a_level_are_separated():
    text = "y ~ bernoulli(expit(a + u[g])); u[g] ~ normal(0, tau)"
    assert found(text, y=ROW // 6 % 2, g=ROW // 6) == [("separation", ("tau",), True)]
    assert found(text + "; tau ~ half_normal(1)", y=ROW // 6 % 2, g=ROW // 6) == []


@pytest.mark.parametrize(
    ("successes", "trials", "separated"),
    [
        ([0, 3, 2], [2, 3, 2], True),
        ([0, 2, 2], [2, 3, 2], False),
        ([2, 3, 2], [2, 3, 2], False),
        ([0, 1, 2], [1, 1, 2], False),
    ],
)
def test_separation_needs_both_outcomes_and_several_trials_a_level(successes, trials, separated):
    assert levels_are_separated(np.array(successes), np.array(trials)) is separated
