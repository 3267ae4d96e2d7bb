"""Maximum likelihood against maximum a posteriori as the data grow. The data are simulated.

    python examples/ml_against_map.py [picture.png]

For a normal mean with sd 1 and the prior normal(0, α), the MAP estimate is Σx/(n + 1/α²): the prior counts as 1/α²
observations of 0. It steadies the estimate while the data are few, and is forgotten once they are many.
"""

import sys

import numpy as np

import thetahat as th

TRUTH, ALPHA = 0.6, 0.5
MODEL = f"x ~ normal(mu, 1); mu ~ normal(0, {ALPHA})"

x = np.random.default_rng(3).normal(TRUTH, 1, 1000)
sizes, results = [2, 3, 5, 10, 20, 50, 100, 300, 1000], []
print("    n      ML     MAP  formula  95 % credible interval")
for n in sizes:
    ml, peak = (th.fit(MODEL, {"x": x[:n]}, method=method).estimate["mu"] for method in ("ml", "map"))
    low, high = th.posterior(MODEL, {"x": x[:n]}).interval("mu")
    results.append((ml, peak, low, high))
    print(f"{n:5}{ml:8.3f}{peak:8.3f}{x[:n].sum() / (n + 1 / ALPHA**2):9.3f}  [{low:6.3f}, {high:6.3f}]")

if len(sys.argv) > 1:
    from matplotlib import pyplot

    ml, peak, low, high = np.transpose(results)
    figure, axes = pyplot.subplots(layout="constrained")
    axes.fill_between(sizes, low, high, alpha=0.2, label="95 % credible interval")
    axes.plot(sizes, peak, "o-", label="MAP")
    axes.plot(sizes, ml, "s--", label="ML")
    axes.axhline(TRUTH, color="grey", linewidth=1, label="truth")
    axes.set(xscale="log", xlabel="observations", ylabel="mu")
    axes.legend()
    figure.savefig(sys.argv[1])
