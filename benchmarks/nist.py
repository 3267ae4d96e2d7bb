"""The cost of a fit with no start on NIST's nonlinear problems, in calls of scipy's curve_fit from NIST's second start.

    python benchmarks/nist.py FOLDER

FOLDER holds a JSON file per problem, with its "model", the path of its CSV "data", its "starts" and the certified
log-likelihood under "expect". Each fit is timed on its first call, so parsing and differentiating the model count.
"""

import json
import re
import sys
import timeit
import warnings
from pathlib import Path

import numpy as np
from scipy import optimize

import thetahat as th


def peer_seconds(case, table):
    start, curve = case["starts"][1], re.fullmatch(r"y ~ normal\((.*), sigma\)", case["model"])[1].replace("^", "**")
    f = eval(f"lambda _, {', '.join(start)}: {curve}", vars(np) | table)  # the peer needs the curve as plain NumPy
    return (
        min(
            timeit.repeat(
                lambda: optimize.curve_fit(f, table["y"], table["y"], list(start.values())), number=3, repeat=3
            )
        )
        / 3
    )


def main(folder):
    warnings.simplefilter("ignore")
    th.fit("y ~ normal(a/(b + x), s)", {"x": np.arange(9), "y": np.cos(np.arange(9) / 5)})  # loads the library
    ratios = []
    for path in sorted(folder.glob("*.json")):
        case = json.loads(path.read_text("utf-8"))
        rows = np.genfromtxt(folder / case["data"], delimiter=",", names=True)
        table = {name: rows[name].copy() for name in rows.dtype.names}
        began = timeit.default_timer()
        fit = th.fit(case["model"], table)
        seconds = timeit.default_timer() - began
        if not fit.loglik > case["expect"]["loglik"] - max(1e-3, case["rtol"]["loglik"] * abs(fit.loglik)):
            raise SystemExit(f"{path.stem}: the certified optimum was missed")
        ratios.append(seconds / peer_seconds(case, table))
        print(f"{path.stem:10} {1000 * seconds:6.0f} ms {ratios[-1]:6.0f} calls")
    print(f"median: {np.median(ratios):.0f} calls (target: at most 200)")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
