"""Random intercepts against statsmodels' MixedLM, and the growth of time and memory from 1e4 to 1e5 groups.

    python benchmarks/latent.py

Exits with 1 unless thetahat is 20 times as fast at no lower likelihood, and ten times the groups cost at most 15 times
the time and the memory.
"""

import sys
import time
import tracemalloc

import numpy as np
from statsmodels.regression.mixed_linear_model import MixedLM

import thetahat as th

TABLES, TARGET, GROWTH = 3, 20.0, 15.0
MODELS = {
    "normal": "y ~ normal(a + b*x + u[g], sd); u[g] ~ normal(0, tau)",
    "poisson": "k ~ poisson(exp(a + b*x + u[g])); u[g] ~ normal(0, tau)",
    "nested": "y ~ normal(a + b*x + u[g] + v[school], sd); u[g] ~ normal(0, tau); v[school] ~ normal(0, omega)",
}


def table(groups, each, seed):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), each)
    x = rng.normal(size=len(g))
    mean = 1 + 0.5 * x + 0.5 * rng.normal(size=groups)[g] + 0.3 * rng.normal(size=groups)[g // 10]
    return {"y": mean + rng.normal(size=len(g)), "k": rng.poisson(np.exp(mean)), "x": x, "g": g, "school": g // 10}


def timed(function, *args):
    """CPU seconds, and the result."""
    began = time.process_time()
    result = function(*args)
    return time.process_time() - began, result


def peak(function, *args):
    """CPU seconds, and the most megabytes held at once."""
    tracemalloc.start()
    seconds = timed(function, *args)[0]
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, most / 1e6


def mixed_lm(data):
    return MixedLM(data["y"], np.column_stack([np.ones(len(data["x"])), data["x"]]), data["g"]).fit(reml=False)


def against_statsmodels():
    """One fit by each comes first, so that neither is timed while it imports or compiles."""
    first = timed(th.fit, MODELS["normal"], table(2_000, 10, TABLES))[0]
    mixed_lm(table(50, 10, TABLES))
    print(f"2,000 groups of 10. The first fit, with imports and compiling: {first:.2f} s")
    print("table  thetahat s  MixedLM s  ratio  log-likelihood gained")
    results = []
    for seed in range(TABLES):
        data = table(2_000, 10, seed)
        (ours, fit), (theirs, peer) = timed(th.fit, MODELS["normal"], data), timed(mixed_lm, data)
        results.append((ours, theirs, fit.loglik - peer.llf))
        print(f"{seed:5}  {ours:10.3f}  {theirs:9.2f}  {theirs / ours:5.0f}  {fit.loglik - peer.llf:21.1e}")
    ours, theirs, gains = np.array(results).T
    print(f"In all, {theirs.sum() / ours.sum():.0f} times as fast (target {TARGET:g}).")
    return theirs.sum() >= TARGET * ours.sum() and gains.min() > -1e-8


def growth():
    print("\nGroups of 3    1e4: s     MB    1e5: s     MB    ratio: time  memory")
    tables, worst = [table(groups, 3, 0) for groups in (10_000, 100_000)], 0.0
    for name, model in MODELS.items():
        th.fit(model, table(9_000, 3, 0))
        (t4, m4), (t5, m5) = (peak(th.fit, model, data) for data in tables)
        print(f"{name:11} {t4:9.2f} {m4:6.0f} {t5:9.2f} {m5:6.0f} {t5 / t4:14.1f} {m5 / m4:7.1f}")
        worst = max(worst, t5 / t4, m5 / m4)
    return worst <= GROWTH


if __name__ == "__main__":
    sys.exit(0 if all([against_statsmodels(), growth()]) else 1)
