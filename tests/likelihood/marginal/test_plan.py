"""The method of integration follows from what a distribution can do, however it is named or spelt."""

import numpy as np
import pytest
from scipy import stats

from thetahat.families import FAMILIES
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood

ROW = np.arange(12)
DATA = {"y": np.sin(ROW), "k": ROW % 5, "g": ROW // 3, "h": ROW}


def at_ones(text):
    """The method, and the log-likelihood where every parameter is 1."""
    model, dataset = prepare(text, DATA)
    likelihood = make_likelihood(model, dataset.rows)
    theta = likelihood.transform.unconstrain(np.ones((1, likelihood.transform.size)))
    return likelihood.method, likelihood.loglik(theta)[0]


@pytest.mark.parametrize(
    "text",
    [
        "y ~ mine(m + u[g], s); u[g] ~ mine(0, tau)",
        "y ~ shifted(normal(0, s), m + u[g]); u[g] ~ scaled(normal(0, 1), tau)",
    ],
)
def test_any_normal_has_exact_latents(text, monkeypatch):
    monkeypatch.setitem(FAMILIES, "mine", type("Mine", (type(FAMILIES["normal"]),), {"name": "mine"})())
    expected = stats.multivariate_normal(np.ones(3), np.eye(3) + 1).logpdf(DATA["y"].reshape(4, 3)).sum()
    assert at_ones(text) == ("exact", pytest.approx(expected))


@pytest.mark.parametrize("latent", ["gamma(a, b)", "scaled(gamma(a, 1), s)", "exponential(b)"])
def test_any_gamma_is_conjugate_to_the_poisson(latent):
    expected = stats.nbinom(1, 0.5).logpmf(DATA["k"]).sum()
    assert at_ones(f"k ~ poisson(f[h]); f[h] ~ {latent}") == ("exact", pytest.approx(expected))
