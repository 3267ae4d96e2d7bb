"""Many fixed levels: a Poisson regression against pyfixest's fepois, the cost of an interval, and the growth to 1e5.

    python benchmarks/levels.py [peer] [interval] [growth]

Exits with 1 unless thetahat is as fast as fepois at no lower likelihood, a slope's default interval costs at most 10
fits, and ten times the levels cost at most 15 times the time and the memory.
"""

import sys
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import thetahat as th

TABLES, TARGET, MOST_FITS, GROWTH = 3, 1.0, 10.0, 15.0
INDEXED = "k ~ poisson(exp(a[g] + b1*x1 + b2*x2))"
FORMULA = "k ~ poisson(exp(linear(x1 + x2 + factor(g))))"
#: Name -> our model, the peer's, and whether it counts toward the target.
CASES = {
    "indexed": (INDEXED, "k ~ x1 + x2 | g", True),
    "formula": (FORMULA, "k ~ x1 + x2 | g", True),
    "5 % of the levels all 0": (INDEXED.replace("k ~", "rare ~"), "rare ~ x1 + x2 | g", False),
    "aliased with an intercept": (INDEXED.replace("a[g]", "a + m[g]"), "k ~ x1 + x2 | g", False),
    "and 20 more levels": (FORMULA.replace("(g)", "(g) + factor(year)"), "k ~ x1 + x2 | g + year", False),
    "and 500 more levels": (FORMULA.replace("(g)", "(g) + factor(firm)"), "k ~ x1 + x2 | g + firm", False),
}


def table(levels, seed, each=20):
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(levels), each))
    x1, x2 = rng.normal(size=(2, len(g)))
    k = rng.poisson(np.exp(1.5 + 0.4 * rng.normal(size=levels)[g] + 0.3 * x1 - 0.2 * x2))
    others = {"year": rng.integers(20, size=len(g)), "firm": rng.integers(500, size=len(g))}
    return pd.DataFrame({"k": k, "rare": k * (g % 20 != 7), "x1": x1, "x2": x2, "g": g, **others})


def timed(function, *args):
    """CPU seconds, and the result."""
    began = time.process_time()
    result = function(*args)
    return time.process_time() - began, result


def fit_with_errors(model, data):
    """The peer gives its standard errors at once, so ours are timed too."""
    fit = th.fit(model, data)
    return fit, fit.se


def fepois(formula, data):
    import pyfixest

    return pyfixest.fepois(formula, data, vcov="iid")


def peer_loglik(peer, counts):
    """It drops the levels whose counts are all 0. Their rows have probability 1."""
    return stats.poisson.logpmf(counts[peer._data.index], np.ravel(peer._Y_hat_response)).sum()


def against_pyfixest():
    """One fit by each comes first, so that neither is timed while it imports or compiles."""
    print("Poisson, 5,000 levels, 100,000 rows   thetahat s  fepois s  ratio  least log-likelihood gained")
    first, *tables = (table(5_000, seed) for seed in range(1 + TABLES))
    passed = True
    for name, (model, formula, has_target) in CASES.items():
        fit_with_errors(model, first), fepois(formula, first)
        results = []
        for data in tables if has_target else tables[:1]:
            (ours, (fit, _)), (theirs, peer) = timed(fit_with_errors, model, data), timed(fepois, formula, data)
            results.append((ours, theirs, fit.loglik - peer_loglik(peer, data[formula.split()[0]])))
        ours, theirs, gains = np.array(results).T
        ratio = theirs.sum() / ours.sum()
        print(f"{name:37} {ours.mean():10.3f} {theirs.mean():9.3f} {ratio:6.1f} {gains.min():28.1e}")
        passed &= gains.min() > -1e-6 and (ratio >= TARGET or not has_target)
    return passed


def interval():
    th.fit(INDEXED, table(2_000, 0)).interval("b1")
    fitting, fit = timed(th.fit, INDEXED, table(2_000, 1))
    seconds, found = timed(fit.interval, "b1")
    print(f"\n2,000 levels, 40,000 rows: the fit takes {fitting:.3f} s, and this {seconds:.3f} s.\n{found}")
    return seconds <= MOST_FITS * fitting


def fit_print_interval(model, data):
    fitting, fit = timed(th.fit, model, data)
    return fitting, timed(repr, fit)[0], timed(fit.interval, "b1")[0]


def growth():
    """The memory has a run of its own, since tracing it slows the reading of the levels."""
    print("\n levels       rows   fit s  print s  interval s  peak MB")
    fit_print_interval(INDEXED, table(9_000, 0))
    costs = []
    for levels in (10_000, 100_000):
        data = table(levels, 0)
        seconds = fit_print_interval(INDEXED, data)
        tracemalloc.start()
        fit_print_interval(INDEXED, data)
        most = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{levels:7,} {len(data):10,} {seconds[0]:7.2f} {seconds[1]:8.2f} {seconds[2]:11.2f} {most:8.0f}")
        costs.append((sum(seconds), most))
    in_time, in_memory = np.divide(costs[1], costs[0])
    print(f"Ten times the levels take {in_time:.1f} times as long, and {in_memory:.1f} times the memory.")
    return max(in_time, in_memory) <= GROWTH


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"peer": against_pyfixest, "interval": interval, "growth": growth}
    passed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(passed) else 1)
