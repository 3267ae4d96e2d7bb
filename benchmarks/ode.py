"""A Lotka-Volterra fit with no start, beside random starts of scipy's least_squares on odeint.

python benchmarks/ode.py [--starts 20] [--repeats 3]

The times are CPU seconds after the imports, which a small fit without equations completes. The first data set's time
includes compiling the solver and the equations.
"""

import argparse
import time
import warnings

import numpy as np
from scipy import integrate, optimize

from thetahat import fit
from thetahat.engine.program import can_compile

MODEL = """
dH/dt = (alpha - beta*L)*H; H(0) = H0
dL/dt = (delta*H - gamma)*L; L(0) = L0
hare ~ lognormal(log(H), s); lynx ~ lognormal(log(L), s)
alpha > 0; beta > 0; gamma > 0; delta > 0; H0 > 0; L0 > 0
"""
#: Near the fit to the Hudson's Bay Company's pelts: alpha, beta, gamma, delta, H0 and L0.
TRUTH = np.array([0.54, 0.027, 0.8, 0.024, 34.6, 5.8])
TIMES = np.arange(21.0)


def rates(y, t, alpha, beta, gamma, delta):
    return [(alpha - beta * y[1]) * y[0], (delta * y[0] - gamma) * y[1]]


def solution(values):
    return integrate.odeint(rates, values[4:], TIMES, tuple(values[:4]))


def with_scipy(pelts, starts, rng):
    """The log-likelihood that each start reaches. Rates start within a factor of 5 of the truth, states at the data."""

    def residuals(logs):
        return np.nan_to_num(np.log(pelts / solution(np.exp(logs))).ravel(), nan=50).clip(-50, 50)

    squares = []
    for _ in range(starts):
        start = np.concatenate([np.log(TRUTH[:4]) + np.log(5) * rng.uniform(-1, 1, 4), np.log(pelts[0])])
        squares.append(2 * optimize.least_squares(residuals, start).cost)
    return -pelts.size / 2 * (np.log(2 * np.pi * np.array(squares) / pelts.size) + 1) - np.log(pelts).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--starts", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3, help="the number of simulated data sets")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    fit("y ~ normal(a*exp(-k*t), s)", {"t": TIMES, "y": np.exp(-TIMES / 5) + np.cos(3 * TIMES) / 50})
    can_compile()
    print("| Data set | thetahat | scipy | Times faster | Log-likelihood, less scipy's best | scipy's starts there |")
    print("|---|---|---|---|---|---|")
    for seed in range(options.repeats):
        rng = np.random.default_rng(seed)
        pelts = rng.lognormal(np.log(solution(TRUTH)), 0.22)
        began = time.process_time()
        ours = fit(MODEL, {"t": TIMES, "hare": pelts[:, 0], "lynx": pelts[:, 1]}).loglik
        between = time.process_time()
        theirs = with_scipy(pelts, options.starts, rng)
        own, peer = between - began, time.process_time() - between
        reached = f"{np.sum(theirs > ours - 0.01)} of {options.starts}"
        print(f"| {seed + 1} | {own:.2f} s | {peer:.2f} s | {peer / own:.1f} | {ours - theirs.max():.3f} | {reached} |")


if __name__ == "__main__":
    main()
