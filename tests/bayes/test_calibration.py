"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018).

If the truth is drawn from the prior and the data from the truth, the truth's rank among posterior draws is uniform.
"""

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th

X = np.linspace(-2, 2, 10)


def regression(rng):
    v = 2 / rng.gamma(3)
    a, b = rng.normal(0, 2 * np.sqrt(v), 2)
    return {"a": a, "b": b, "v": v}, {"x": X, "y": rng.normal(a + b * X, np.sqrt(v))}


def doses(rng):
    a, b = rng.normal(), rng.gamma(2)
    return {"a": a, "b": b}, {"x": X, "y": rng.binomial(3, special.expit(a + b * X))}


def groups(rng):
    tau, g = abs(rng.normal()), np.repeat(np.arange(6), 2)
    u = rng.normal(0, tau, 6)
    return {"tau": tau} | {f"u[{j}]": u[j] for j in range(6)}, {"g": g, "y": rng.normal(u[g], 1)}


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")  # few draws are asked for
@pytest.mark.parametrize(
    ("simulate", "text", "method", "reps"),
    [
        (
            regression,
            "y ~ normal(a + b*x, sqrt(v)); a ~ normal(0, 2*sqrt(v)); b ~ normal(0, 2*sqrt(v)); v ~ inverse_gamma(3, 2)",
            "exact",
            200,
        ),
        (doses, "y ~ binomial(3, expit(a + b*x)); a ~ normal(0, 1); b ~ gamma(2, 1)", "importance", 60),
        (groups, "y ~ normal(u[g], 1); u[g] ~ normal(0, tau); tau ~ half_normal(1)", "nuts", 20),
    ],
)
def test_ranks_are_uniform(simulate, text, method, reps):
    rng, ranks = np.random.default_rng(0), []
    for seed in range(reps):
        truth, data = simulate(rng)
        post = th.posterior(text, data, method=method, draws=96, seed=seed)
        ranks.append([((post.draws[name] < value).sum() + rng.random()) / 97 for name, value in truth.items()])
    for sample in (*np.transpose(ranks), np.ravel(ranks)):
        assert stats.kstest(sample, "uniform").pvalue > 0.002
    # Draws that are too narrow or too wide show in the ranks' distance from the middle.
    assert stats.kstest(np.abs(2 * np.ravel(ranks) - 1), "uniform").pvalue > 0.002
