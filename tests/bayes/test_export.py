"""A posterior in ArviZ."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th

pytestmark = pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")

Y, W = np.array([1.2, 0.4, 2.9, 3.3, 2.0]), np.array([1, 2, 0, 3, 1])
DATA = {"y": Y, "x": [0, 1, 2, 3, 4], "g": list("aabbc"), "w": W}


def test_levels_are_a_dimension_and_a_weighted_row_is_repeated():
    text = "y ~ normal(m[g] + b*x, s); m[g] ~ normal(0, 3); b ~ normal(0, 1); twice = 2*b"
    post = th.posterior(text, DATA, weights="w", fixed={"s": 0.7}, draws=400)
    held = post.to_arviz()
    assert set(held.posterior.data_vars) == {"m", "b", "twice"}
    assert held.posterior["m"].sel(g="b").values == pytest.approx(post.draws["m[b]"])
    assert held.observed_data["y"].values == pytest.approx(Y.repeat(W))
    last = stats.norm.logpdf(2.0, post.draws["m[c]"] + 4 * post.draws["b"], 0.7)
    assert held.log_likelihood["y"].shape == (*last.shape, W.sum())
    assert held.log_likelihood["y"].values[..., -1] == pytest.approx(last)


def test_arviz_finds_the_leave_one_out_score_of_a_normal_mean():
    import arviz

    y = np.random.default_rng(0).normal(size=30)
    post = th.posterior("y ~ normal(m, 1); m ~ normal(0, 1)", {"y": y})
    truth = stats.norm.logpdf(y, (y.sum() - y) / 30, np.sqrt(1 + 1 / 30)).sum()
    found = arviz.loo(post.to_arviz())
    assert (found.elpd if hasattr(found, "elpd") else found.elpd_loo) == pytest.approx(truth, abs=0.1)


@pytest.mark.parametrize(
    ("text", "data", "seen"),
    [
        ("g ~ categorical(p); p ~ dirichlet(1)", DATA, {"g"}),
        ("(a, b) ~ multinomial(p); p ~ dirichlet(1)", {"a": [1, 2], "b": [3, 0]}, {"a", "b"}),
        ("censored(y, e) ~ exponential(r); r ~ gamma(1, 1)", {"y": Y, "e": W > 0}, {"y", "e"}),
        ("between(lo, y) ~ normal(m, 1); m ~ normal(0, 1)", {"lo": Y - 1, "y": Y}, {"lo", "y"}),
        ("log(y) ~ normal(draw, 1); draw ~ normal(0, 1)", DATA, {"y"}),
        ("y ~ normal(m[chain], 1); m[chain] ~ normal(0, 1)", {"y": Y, "chain": list("aabbc")}, {"y"}),
        ("y ~ normal(m*row, 1); m ~ normal(0, 1)", {"y": Y, "row": W}, {"y"}),
    ],
)
def test_every_kind_of_response_is_observed_data(text, data, seen):
    post = th.posterior(text, data, draws=400)
    held = post.to_arviz()
    assert set(held.observed_data.data_vars) == seen
    assert sum(x.size for x in held.posterior.data_vars.values()) == 400 * len(post.draws)
    (loglik,) = held.log_likelihood.data_vars.values()
    assert loglik.shape[2] == post.n
