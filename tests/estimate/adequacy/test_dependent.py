"""Misfit and outliers in models with latents."""

import numpy as np
import pytest

import thetahat as th
from thetahat.estimate.adequacy.dependent import shift_statistic

LATENT = "; u[g] ~ normal(0, tau)"
NORMAL, POISSON = "y ~ normal(a + u[g], s)" + LATENT, "y ~ poisson(exp(a + u[g]))" + LATENT


def grouped(rng, groups, rows):
    g = np.repeat(np.arange(groups), rows)
    return g, rng.normal(size=groups)[g]


def messages(text, g, y):
    findings = th.fit(text, {"g": g, "y": y}).findings
    return {finding.kind: finding.message for finding in findings if finding.kind in ("misfit", "outliers")}


@pytest.mark.parametrize(
    ("text", "draw", "words"),
    [
        (NORMAL, lambda rng, u: u + rng.standard_t(2, len(u)), "student_t(df, a + u[g], s)"),
        (NORMAL, lambda rng, u: u + rng.exponential(size=len(u)), "skew_normal(a + u[g], s, skew)"),
        (POISSON, lambda rng, u: rng.poisson(np.exp(2 + u / 2) * rng.gamma(2, size=len(u))), "negative_binomial("),
    ],
)
def test_a_wrong_family_is_found_given_the_latents(text, draw, words):
    rng = np.random.default_rng(0)
    g, u = grouped(rng, 20, 15)
    assert words in messages(text, g, draw(rng, u))["misfit"]


@pytest.mark.parametrize(
    ("text", "draw", "shift"),
    [(NORMAL, lambda rng, u: rng.normal(5 * u), 10), (POISSON, lambda rng, u: rng.poisson(np.exp(2 + u / 4)), 70)],
)
def test_a_row_that_is_far_from_its_own_group_is_named(text, draw, shift):
    rng = np.random.default_rng(1)
    g, u = grouped(rng, 12, 6)
    y = draw(rng, u)
    y[20] += shift
    assert "far out in row 21." in messages(text, g, y)["outliers"]


@pytest.mark.parametrize(
    ("text", "draw"),
    [(NORMAL, lambda rng, u: rng.normal(u)), (POISSON, lambda rng, u: rng.poisson(np.exp(3 + u / 4)))],
)
def test_a_group_that_is_far_from_the_others_is_named(text, draw):
    rng = np.random.default_rng(2)
    g, u = grouped(rng, 12, 5)
    assert "u[3] lies far" in messages(text, g, draw(rng, np.where(g == 3, 10, u)))["outliers"]


@pytest.mark.parametrize(
    ("text", "draw"), [(NORMAL, lambda rng, u: rng.normal(u)), (POISSON, lambda rng, u: rng.poisson(np.exp(1 + u)))]
)
def test_data_from_the_model_rarely_get_a_finding_even_in_groups_of_two(text, draw):
    rng = np.random.default_rng(3)
    samples = (grouped(rng, 25, 2) for _ in range(12))
    assert sum(bool(messages(text, g, draw(rng, u))) for g, u in samples) == 0


def test_a_gain_that_a_large_group_has_by_chance_does_not_count():
    assert shift_statistic(2, 3, share=0.5, n_groups=1000, n_parameters=10) == pytest.approx(4, rel=0.01)
    assert shift_statistic(2, 3, share=0.0, n_groups=1000, n_parameters=10) == pytest.approx(10, rel=0.01)
