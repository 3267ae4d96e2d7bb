"""Does `rank` find the family that 2,000 values were drawn from, and how fast is it beside a loop over scipy's `fit`?

    python benchmarks/ranking.py [--rounds 5] [--timed 6]

Each round draws once from every family, with random arguments and units. A draw succeeds if the true family, or one
nested with it, is within 2 BIC units of the best.
"""

import argparse
import time
import warnings
from contextlib import suppress

import numpy as np
from problems import FAMILIES, Dice
from scipy import stats

import thetahat as th

SIZE = 2_000
#: Family -> its special cases and limits.
CONTAINS = {
    "student_t": ("normal", "cauchy"),
    "skew_normal": ("normal", "half_normal"),
    "gev": ("gumbel",),
    "pearson3": ("normal", "gamma", "exponential"),
    "gamma": ("exponential",),
    "weibull": ("exponential", "rayleigh"),
    "gompertz": ("exponential",),
    "lomax": ("exponential",),
    "burr": ("loglogistic", "lomax", "weibull"),
    "gpd": ("exponential", "lomax"),
    "beta": ("gamma",),
    "von_mises": ("normal",),
    "negative_binomial": ("poisson", "geometric"),
}


def relatives(name):
    return {name, *CONTAINS.get(name, ()), *(other for other, cases in CONTAINS.items() if name in cases)}


def scipy_twin(name):
    """The family in scipy, and the options that leave the same parameters free."""
    if name == "generalized_gamma":  # it is ranked, but never drawn from
        return stats.gengamma, {"floc": 0}
    draw, twin, options = FAMILIES[name]
    return twin(*draw(Dice(0))).dist, options


def scipy_loop(names, values):
    """Fit each family with scipy, with the same parameters free, and take its log-likelihood."""
    for name in names:
        family, options = scipy_twin(name)
        with suppress(Exception):
            family.logpdf(values, *family.fit(values, **options)).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--timed", type=int, default=6, help="time scipy's loop on every so-manieth continuous draw")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    warm = np.random.default_rng(0).gamma(3, 1, SIZE)
    scipy_loop(th.rank(warm).names, warm)

    hits, seconds = [], []
    for seed, name in enumerate(list(FAMILIES) * options.rounds):
        (draw, twin, peer), dice = FAMILIES[name], Dice(seed)
        values = twin(*draw(dice)).rvs(SIZE, random_state=dice.rng)
        began = time.process_time()
        choice = th.rank(values)
        ours = time.process_time() - began
        hits.append(any(choice.differences.get(other, np.nan) <= 2 for other in relatives(name)))
        if peer is not None and seed % options.timed == 0:
            began = time.process_time()
            scipy_loop(choice.names, values)
            seconds.append((ours, time.process_time() - began))
        print(f"{name:18} {'found' if hits[-1] else 'MISSED':7} best: {choice.best!s:18} {ours:6.2f} s", flush=True)

    ours, theirs = np.mean(seconds, axis=0)
    print(f"\nFound in {sum(hits)} of {len(hits)} draws: {100 * np.mean(hits):.1f} % (target: 95 %)")
    print(f"rank {ours:.2f} s, scipy's loop {theirs:.2f} s of CPU time: {theirs / ours:.2f} times as fast (target: 5)")


if __name__ == "__main__":
    main()
