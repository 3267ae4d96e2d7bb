"""What the plain values of many groups cost, beside their fit.

    python benchmarks/groups.py [GROUPS]

Times are CPU seconds, after a first fit that compiles. Exits with 1 if `Fits.to_dict` takes more than a tenth of the
time that a Fit for each group does, as estimated from the first hundred.
"""

import sys
import time
import warnings

import numpy as np

import thetahat as th

ALONE, TARGET = 100, 10.0


def tables(groups, rng):
    """Name -> a model, and for each column a row for each group."""
    dose = np.tile(np.geomspace(0.01, 100, 16), (groups, 1))
    low, top, ec50, hill = rng.uniform([0, 1.5, 0.3, 0.8], [0.3, 2.5, 3, 1.6], (groups, 4)).T[..., None]
    response = low + (top - low) / (1 + (ec50 / dose) ** hill) + rng.normal(0, 0.04, dose.shape)
    x = rng.normal(size=(groups, 30))
    curve = "y ~ normal(low + (top - low)/(1 + (ec50/x)^hill), sd); ec50 > 0"
    return {
        "curves of 16 points": (curve, {"x": dose, "y": response}),
        "lines of 30 points": ("y ~ normal(a + b*x, sd)", {"x": x, "y": x + rng.normal(size=x.shape)}),
        "gamma samples of 50": ("y ~ gamma(shape, rate)", {"y": rng.gamma(3, 1, (groups, 50))}),
    }


def timed(call, *arguments):
    began = time.process_time()
    result = call(*arguments)
    return time.process_time() - began, result


def one_by_one(fits):
    return [fits[label].to_dict(intervals=False) for label in list(fits)[:ALONE]]


def main():
    groups = int(sys.argv[1]) if len(sys.argv) > 1 else 2_000
    warnings.simplefilter("ignore")
    print(f"{'':22}fit_each  to_dict  a Fit for each")
    ratios = []
    for name, (model, columns) in tables(groups, np.random.default_rng(0)).items():
        data = {"g": np.arange(groups).repeat(columns["y"].shape[1])} | {key: x.ravel() for key, x in columns.items()}
        alone = timed(one_by_one, th.fit_each(model, data, "g"))[0] * groups / min(groups, ALONE)
        fitting, fits = timed(th.fit_each, model, data, "g")
        together = timed(fits.to_dict)[0]
        ratios.append(alone / together)
        print(f"{name:22}{fitting:8.2f}{together:9.2f}{alone:16.1f}", flush=True)
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
