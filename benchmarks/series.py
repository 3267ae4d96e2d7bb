"""Series models against the packages that specialise in them. thetahat gets no start values.

    python benchmarks/series.py [--scale 0.1] [--repeats 3] [NAME ...]

Each time is the median CPU time of a fit with its standard errors, after one fit that is not timed, in which thetahat
compiles the model. Exits with 1 unless each ratio reaches its target, at no lower likelihood.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import thetahat as th

#: A log-likelihood may fall short of the peer's by this much, for rounding.
ROUNDING = 1e-6


class Contest(NamedTuple):
    """`table(rows, rng)` makes the data. `ours` and `theirs` fit them, and give the log-likelihood."""

    rows: int
    target: float
    table: Callable
    ours: Callable
    theirs: Callable


def fitted_loglik(model, table):
    fit = th.fit(model, table)
    assert np.isfinite(list(fit.se.values())).all()
    return fit.loglik


def returns(rows, rng):
    """A GARCH(1,1) series whose variance is 1."""
    values, variance = np.empty(rows), 1.0
    for row, shock in enumerate(rng.standard_normal(rows)):
        values[row] = np.sqrt(variance) * shock
        variance = 0.05 + 0.1 * values[row] ** 2 + 0.85 * variance
    return {"day": np.arange(rows), "r": 0.05 + values}


def our_garch(table):
    model = """
    order day
    h = w + a*lag((r - mu)^2, first=1) + b*lag(h, first=1)
    r ~ normal(mu, sqrt(h))
    w > 0; a > 0; b > 0; a + b < 1
    """
    return fitted_loglik(model, table)


def their_garch(table):
    from arch import arch_model

    fit = arch_model(table["r"]).fit(disp="off", backcast=1.0, cov_type="classic")
    assert np.isfinite(fit.std_err).all()
    return fit.loglikelihood


CONTESTS = {
    "garch": Contest(20_000, 2.0, returns, our_garch, their_garch),
}


def timed(fit, table):
    """CPU seconds, and the log-likelihood reached."""
    began = time.process_time()
    loglik = fit(table)
    return time.process_time() - began, loglik


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(CONTESTS)}; by default all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of rows")
    parser.add_argument("--repeats", type=int, default=5, help="how many tables are fitted")
    options = parser.parse_args()
    print("model     rows  first fit s  thetahat s  peer s  ratio  target  least log-likelihood gained")
    passed = True
    for name in options.names or CONTESTS:
        contest = CONTESTS[name]
        rows = round(contest.rows * options.scale)
        warm_up, *tables = (contest.table(rows, np.random.default_rng(seed)) for seed in range(options.repeats + 1))
        first = timed(contest.ours, warm_up)[0]
        contest.theirs(warm_up)
        results = np.array([[timed(contest.ours, table), timed(contest.theirs, table)] for table in tables])
        ours, theirs = np.median(results[:, :, 0], axis=0)
        gained = (results[:, 0, 1] - results[:, 1, 1]).min()
        times = f"{first:11.2f}  {ours:10.3f}  {theirs:6.3f}"
        print(f"{name:6} {rows:7,}  {times}  {theirs / ours:5.1f}  {contest.target:6g}  {gained:27.2g}")
        passed = passed and theirs >= contest.target * ours and gained >= -ROUNDING
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
