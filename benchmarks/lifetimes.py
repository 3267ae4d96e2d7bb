"""What does censoring cost where it needs integrals, and what does a written hazard cost beside a family?

    python benchmarks/lifetimes.py [--rounds 3]

Each job is timed on fresh data sets beside its counterpart, in CPU time, after one round that is not counted.
"""

import argparse
import time
import warnings

import numpy as np

import thetahat as th

DENSITY = "density(t^(k*c - 1)*exp(-(t/s)^c), 0, inf); k > 0; c > 0; s > 0"


def censored(life, limit, **columns):
    return {"t": np.minimum(life, limit), "event": life <= limit, **columns}


def density(rng):
    table = censored(60 * rng.gamma(2.5, size=200) ** (1 / 1.3), rng.uniform(30, 350, 200))
    return lambda: th.fit(f"censored(t, event) ~ {DENSITY}", table), lambda: th.fit(f"t ~ {DENSITY}", table)


def ranking(rng):
    """Whole days, with about 28 % censored, as in a trial on advanced lung cancer."""
    table = censored(np.ceil(420 * rng.weibull(1.3, 228)), np.ceil(rng.uniform(90, 1100, 228)))
    return lambda: th.rank(table, "censored(t, event)"), lambda: th.rank(table, "t", counts=False)


def proportional_hazards(rng):
    x = rng.normal(size=2000)
    table = censored(rng.weibull(1.5, 2000) * np.exp(-0.4 * x), rng.uniform(0.5, 3, 2000), x=x)
    spline = "censored(t, event) ~ hazard(exp(linear(spline(log(t), 3) + x)))"
    return lambda: th.fit(spline, table), lambda: th.fit("censored(t, event) ~ weibull(k, exp(linear(x)))", table)


JOBS = {
    "censored density, against uncensored": density,
    "censored rank, against uncensored": ranking,
    "spline hazard, against a Weibull": proportional_hazards,
}


def seconds(job):
    began = time.process_time()
    job()
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    warnings.simplefilter("ignore")
    for name, make in JOBS.items():
        times = [[seconds(job) for job in make(np.random.default_rng(seed))] for seed in range(rounds + 1)]
        ours, other = np.mean(times[1:], axis=0)
        print(f"{name:38} {ours:6.3f} s and {other:6.3f} s: {ours / other:4.1f} times", flush=True)


if __name__ == "__main__":
    main()
