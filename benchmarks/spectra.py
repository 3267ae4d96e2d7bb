"""Three Voigt lines with no start values, against lmfit from good ones; and the recovery of random spectra.

python benchmarks/spectra.py [--repeats 5] [--spectra 40]
"""

import argparse
import time
import warnings

import numpy as np
from lmfit.models import LinearModel, VoigtModel
from scipy import special, stats

import thetahat as th

X = np.linspace(650, 662, 481)
#: The most time, in units of lmfit's.
MOST_RATIO = 3


def text_of(count):
    lines = " + ".join(f"a{k}*pdf(voigt(m{k}, s, g{k}), x)" for k in range(count))
    return f"y ~ normal(c0 + c1*(x - 656) + {lines}, sigma)"


def spectrum(areas, centres, gammas, width, rng):
    """A table, and the true values."""
    truth = {"c0": 12.0, "c1": -0.4, "s": width, "sigma": 1.5}
    y = 12 - 0.4 * (X - 656) + rng.normal(0, 1.5, len(X))
    for k, (area, centre, gamma) in enumerate(zip(areas, centres, gammas, strict=True)):
        y += area * special.voigt_profile(X - centre, width, gamma)
        truth |= {f"a{k}": area, f"m{k}": centre, f"g{k}": gamma}
    return {"x": X, "y": y}, truth


def with_lmfit(table):
    """The log-likelihood from starts that are read off a plot."""
    model = LinearModel() + VoigtModel(prefix="a") + VoigtModel(prefix="b") + VoigtModel(prefix="c")
    start = model.make_params(slope=0, intercept=10)
    for line, centre, area in zip("abc", (654, 656.2, 657.2), (50, 100, 40), strict=True):
        start[f"{line}center"].set(centre)
        start[f"{line}amplitude"].set(area, min=0)
        start[f"{line}sigma"].set(0.2, expr="" if line == "a" else "asigma")
        start[f"{line}gamma"].set(0.15, vary=True, expr="", min=0)
    residuals = model.fit(table["y"], start, x=X).residual
    return stats.norm.logpdf(residuals, scale=np.sqrt(np.mean(residuals**2))).sum()


def timed(run, repeats):
    """The least log-likelihood and the median time, after one call that loads the modules."""
    run(0)
    values, seconds = [], []
    for seed in range(repeats):
        began = time.process_time()
        values.append(run(seed))
        seconds.append(time.process_time() - began)
    return min(values), float(np.median(seconds))


def recovery(count):
    """The share of spectra of 2 to 5 lines on which the search does as well as a start at the truth, and its time."""
    rng, reached, seconds = np.random.default_rng(0), 0, []
    for _ in range(count):
        lines = int(rng.integers(2, 6))
        areas, gammas = np.exp(rng.uniform(np.log([5, 0.03]), np.log([150, 0.4]), (lines, 2))).T
        table, truth = spectrum(areas, rng.uniform(651, 661, lines), gammas, rng.uniform(0.05, 0.25), rng)
        began = time.process_time()
        found = th.fit(text_of(lines), table).loglik
        seconds.append(time.process_time() - began)
        reached += found > th.fit(text_of(lines), table, start=truth).loglik - 0.01
    return reached, float(np.median(seconds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--spectra", type=int, default=40)
    options = parser.parse_args()
    warnings.simplefilter("ignore", th.FitWarning)
    table, _ = spectrum([60, 110, 35], [654.1, 656.3, 657.15], [0.12, 0.25, 0.1], 0.18, np.random.default_rng(4))
    theirs, their_time = timed(lambda seed: with_lmfit(table), options.repeats)
    ours, our_time = timed(lambda seed: th.fit(text_of(3), table, seed=seed).loglik, options.repeats)
    print(f"lmfit from good starts  {their_time:.3f} s  log-likelihood {theirs:.4f}")
    print(f"thetahat with no start  {our_time:.3f} s  log-likelihood {ours:.4f}  ratio {our_time / their_time:.2f}")
    if options.spectra:
        reached, seconds = recovery(options.spectra)
        print(f"random spectra: {reached} of {options.spectra} reach a fit from the truth, in a median {seconds:.2f} s")
    return 0 if our_time <= MOST_RATIO * their_time and ours > theirs - 1e-6 else 1


if __name__ == "__main__":
    raise SystemExit(main())
