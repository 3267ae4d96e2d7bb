"""Item response models, whose pooled fit says nothing of the loadings, are found with no start."""

import numpy as np
import pytest
from scipy import special

import thetahat as th
from thetahat.likelihood.marginal.factor_scores import rest_scores

SLOPES, PLACES = np.array([1.5, 1.2, -1.3, 1.0, 1.6]), np.array([-1.0, 0.8, 0.5, -0.6, 0.1])
PERSON, ITEM = np.divmod(np.arange(1000), 5)
RNG = np.random.default_rng(0)
ABILITY = RNG.normal(size=200)[PERSON]
Y = RNG.binomial(1, special.expit(SLOPES[ITEM] * (ABILITY - PLACES[ITEM])))


def test_rest_scores_follow_the_latent_although_an_item_is_reversed():
    assert np.corrcoef(rest_scores(Y, ITEM, PERSON), ABILITY)[0, 1] > 0.6


def test_a_two_parameter_model_reaches_the_maximum_of_its_linear_form():
    table, law = {"y": Y, "item": ITEM, "person": PERSON}, "; latent u[person] ~ normal(0, 1)"
    fit = th.fit("y ~ bernoulli(expit(a[item]*(u[person] - b[item])))" + law, table)
    assert fit.ok
    slopes, places = np.reshape(list(fit.estimate.values()), (2, 5))
    errors = np.reshape(list(fit.se.values()), (2, 5))
    assert (np.abs([slopes - SLOPES, places - PLACES]) < 3.5 * errors).all()
    linear = th.fit("y ~ bernoulli(expit(a[item]*u[person] + c[item]))" + law, table)
    assert fit.loglik == pytest.approx(linear.loglik, abs=1e-6)
