"""How often 95 % intervals hold the truth on small samples: the default, beside Wald's and the plain profile.

    python benchmarks/coverage.py [replicates] [part of a case's name]

Exits with 1 unless the default covers 93.5 to 96.5 % and misses 1.5 to 3.5 % on each side, in every case.
"""

import sys
import time

import numpy as np

import thetahat as th
from thetahat.estimate.refit import Simulated, refit
from thetahat.estimate.status import Status
from thetahat.inference.batch import batch_intervals

RNG = np.random.default_rng(0)
DOSES = np.repeat(np.geomspace(0.03, 30, 8), 2)
END = 100 * np.log(2) ** 0.5  # the median life
LIVES = 100 * RNG.weibull(2, 20)

#: Name -> the model, data that give its design, the true parameters and the target.
CASES = {
    "gamma shape, n = 10": ("y ~ gamma(k, r)", {"y": RNG.gamma(2, 1, 10)}, {"k": 2, "r": 1}, "k"),
    "lognormal mean, n = 10": ("y ~ lognormal(m, s)", {"y": RNG.lognormal(0, 1, 10)}, {"m": 0, "s": 1}, "mean(y)"),
    "EC50, n = 16": (
        "y ~ normal(low + (top - low)/(1 + (ec50/dose)^hill), sd); ec50 > 0; hill > 0",
        {"dose": DOSES, "y": 1 / (1 + 1 / DOSES) + RNG.normal(0, 0.05, 16)},
        {"low": 0, "top": 1, "ec50": 1, "hill": 1.2, "sd": 0.05},
        "ec50",
    ),
    "Weibull B10, n = 20, half censored": (
        "censored(t, failed) ~ weibull(k, s)",
        {"t": np.minimum(LIVES, END), "failed": LIVES < END},
        {"k": 2, "s": 100},
        "quantile(t, 0.1)",
    ),
    "GEV 100-year level, n = 40": (
        "y ~ gev(loc, scale, shape)",
        {"y": RNG.gumbel(10, 2, 40)},
        {"loc": 10, "scale": 2, "shape": 0.1},
        "quantile(y, 0.99)",
    ),
}


def study(text, design, truth, target, reps):
    """Each method's shares of intervals wholly above and wholly below the truth, its unknown ends, and its time."""
    fit = th.fit(text, design)
    likelihood, expr = fit.optimum.likelihood, fit.target(target)
    theta = likelihood.transform.unconstrain(np.array([truth[name] for name in fit.names], dtype=float))
    true = likelihood.evaluate([likelihood.transform.rewrite(expr)], theta[None]).item()
    estimates = refit(Simulated(likelihood.simulator(), theta).draw(reps, np.random.default_rng(1)), theta)
    regular = ~estimates.has(Status.NOT_CONVERGED | Status.NOT_QUADRATIC | Status.AT_BOUND)
    results = {}
    for method in ("wald", "profile", "auto"):
        began = time.process_time()
        found = batch_intervals(estimates[regular], [expr], method=method)
        low, high = found.ends[:, 0].T
        results[method] = np.mean(low > true), np.mean(high < true), np.isnan(found.ends).any(axis=2).mean()
        results[method] += ((time.process_time() - began) / regular.sum(),)
    return results, reps - regular.sum()


def main(reps=10_000, only=""):
    passed = True
    print(f"{reps:,} data sets a case. Each cell: % covered (% too high, % too low). An unknown end counts as a miss.")
    print(f"{'':36}{'Wald':20}{'profile':20}{'default':20}ms each   no regular maximum")
    for name, case in CASES.items():
        if only in name:
            results, left_out = study(*case, reps)
            cells = [f"{100 * (1 - a - b - c):.1f} ({100 * a:.1f}, {100 * b:.1f})" for a, b, c, _ in results.values()]
            above, below, unknown, seconds = results["auto"]
            print(f"{name:36}{''.join(f'{cell:20}' for cell in cells)}{1000 * seconds:<10.2f}{left_out}", flush=True)
            passed &= (
                0.035 <= above + below + unknown <= 0.065 and 0.015 <= min(above, below) <= max(above, below) <= 0.035
            )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*(int(argument) for argument in sys.argv[1:2]), *sys.argv[2:3]))
