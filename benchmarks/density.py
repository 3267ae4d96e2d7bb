"""KDE against scipy and KDEpy: the error on Marron and Wand's densities, and the time for a million values.

    pip install KDEpy
    python benchmarks/density.py

Exits with 1 unless the default's error is, in the geometric mean, below that of each peer's automatic rule, and a
million values take no longer than in KDEpy's FFT with its data-driven (ISJ) bandwidth.
"""

import sys
import time

import numpy as np
from KDEpy import FFTKDE
from scipy import stats

from thetahat.learn import KDE

ROWS, SAMPLES, LARGE, REPEATS = 1000, 20, 1_000_000, 11
GRID = np.linspace(-7, 7, 2048)

#: (weight, mean, sd) of each component, from table 1 of Marron and Wand (1992).
DENSITIES = {
    "Gaussian": [(1, 0, 1)],
    "Skewed unimodal": [(1 / 5, 0, 1), (1 / 5, 1 / 2, 2 / 3), (3 / 5, 13 / 12, 5 / 9)],
    "Strongly skewed": [(1 / 8, 3 * ((2 / 3) ** k - 1), (2 / 3) ** k) for k in range(8)],
    "Kurtotic unimodal": [(2 / 3, 0, 1), (1 / 3, 0, 1 / 10)],
    "Outlier": [(1 / 10, 0, 1), (9 / 10, 0, 1 / 10)],
    "Bimodal": [(1 / 2, -1, 2 / 3), (1 / 2, 1, 2 / 3)],
    "Separated bimodal": [(1 / 2, -3 / 2, 1 / 2), (1 / 2, 3 / 2, 1 / 2)],
    "Skewed bimodal": [(3 / 4, 0, 1), (1 / 4, 3 / 2, 1 / 3)],
    "Trimodal": [(9 / 20, -6 / 5, 3 / 5), (9 / 20, 6 / 5, 3 / 5), (1 / 10, 0, 1 / 4)],
    "Claw": [(1 / 2, 0, 1), *((1 / 10, k / 2 - 1, 1 / 10) for k in range(5))],
    "Double claw": [(0.49, -1, 2 / 3), (0.49, 1, 2 / 3), *((1 / 350, (k - 3) / 2, 1 / 100) for k in range(7))],
    "Asymmetric claw": [(1 / 2, 0, 1), *((2 ** (1 - k) / 31, k + 1 / 2, 2.0**-k / 10) for k in range(-2, 3))],
    "Asymmetric double claw": [
        *((0.46, 2 * k - 1, 2 / 3) for k in range(2)),
        *((1 / 300, -k / 2, 1 / 100) for k in range(1, 4)),
        *((7 / 300, k / 2, 7 / 100) for k in range(1, 4)),
    ],
    "Smooth comb": [(2 ** (5 - k) / 63, (65 - 96 / 2**k) / 21, 32 / 63 / 2**k) for k in range(6)],
    "Discrete comb": [
        *((2 / 7, (12 * k - 15) / 7, 2 / 7) for k in range(3)),
        *((1 / 21, 2 * k / 7, 1 / 21) for k in range(8, 11)),
    ],
}

METHODS = {
    "thetahat": lambda values: KDE().fit(values).pdf(GRID),
    "thetahat cv": lambda values: KDE("cv").fit(values).pdf(GRID),
    "scipy": lambda values: stats.gaussian_kde(values)(GRID),
    "KDEpy ISJ": lambda values: FFTKDE(bw="ISJ").fit(values).evaluate(GRID),
    "KDEpy Silverman": lambda values: FFTKDE(bw="silverman").fit(values).evaluate(GRID),
}


def errors(components, rng):
    """Each method's mean integrated squared error."""
    weights, means, sds = np.array(components).T
    truth, found = stats.norm.pdf(GRID[:, None], means, sds) @ weights, []
    for _ in range(SAMPLES):
        which = rng.choice(len(weights), ROWS, p=weights)
        values = rng.normal(means[which], sds[which])
        found.append([np.trapezoid((method(values) - truth) ** 2, GRID) for method in METHODS.values()])
    return np.mean(found, axis=0)


def seconds(method, values):
    """The CPU time to fit and to evaluate on the grid."""
    began = time.process_time()
    method(values)
    return time.process_time() - began


def line(name, figures):
    print(f"{name:24}" + "".join(f"{figure:>17}" for figure in figures))


def main():
    rng, table = np.random.default_rng(0), []
    line("1000 × error", METHODS)
    for name, components in DENSITIES.items():
        table.append(errors(components, rng))
        line(name, [f"{1000 * error:.2f}" for error in table[-1]])
    means = stats.gmean(table)
    line("geometric mean", [f"{1000 * error:.2f}" for error in means])

    values = rng.normal(size=LARGE)
    timed = [name for name in METHODS if name != "scipy"]
    rounds = [[seconds(METHODS[name], values) for name in timed] for _ in range(REPEATS)]
    times = dict(zip(timed, np.median(rounds, axis=0), strict=True))
    line(f"ms for {LARGE:,}", [f"{1000 * times[name]:.0f}" if name in times else "-" for name in METHODS])
    print(f"{times['KDEpy ISJ'] / times['thetahat']:.2f} times as fast as KDEpy with ISJ (target 1).")
    return 0 if means[0] < means[2:].min() and times["thetahat"] <= times["KDEpy ISJ"] else 1


if __name__ == "__main__":
    sys.exit(main())
