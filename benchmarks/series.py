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
from scipy import signal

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


def arma_series(rows, rng):
    values = signal.lfilter([1, 0.4], [1, -1.1, 0.3], rng.standard_normal(rows + 500))
    return {"t": np.arange(rows), "y": 10 + values[500:]}


def our_arma(table):
    return fitted_loglik("order t; y ~ arma(mu, sd, ar=(p1, p2), ma=(q))", table)


def their_arma(table):
    from statsmodels.tsa.arima.model import ARIMA

    fit = ARIMA(table["y"], order=(2, 0, 1)).fit()
    assert np.isfinite(fit.bse).all()
    return fit.llf


def regimes(rows, rng):
    """Three states whose means are 2.5 apart, with standard deviations of 1, 1.2 and 1.4."""
    limits = np.cumsum([[0.9, 0.07], [0.05, 0.9], [0.04, 0.11]], axis=1)
    states = np.zeros(rows, dtype=int)
    for row, chance in enumerate(rng.random(rows)):
        states[row] = np.searchsorted(limits[states[row - 1]], chance)
    return {"t": np.arange(rows), "y": rng.normal(2.5 * states, 1 + 0.2 * states)}


def our_hmm(table):
    return fitted_loglik("order t; state ~ markov(3); y ~ normal(m[state], s[state])", table)


def their_hmm(table):
    """From the sample's quantiles, with hmmlearn's own tolerance. Its estimates are scored with a stationary start."""
    from hmmlearn.hmm import GaussianHMM

    y = table["y"][:, None]
    model = GaussianHMM(3, n_iter=1000, init_params="")
    model.startprob_ = np.full(3, 1 / 3)
    model.transmat_ = 0.7 * np.eye(3) + 0.1
    model.means_ = np.quantile(y, [1 / 6, 1 / 2, 5 / 6])[:, None]
    model.covars_ = np.full((3, 1), y.var() / 4)
    model.fit(y)
    model.startprob_ = model.get_stationary_distribution()
    return model.score(y)


CONTESTS = {
    "arma": Contest(20_000, 3.0, arma_series, our_arma, their_arma),
    "hmm": Contest(50_000, 3.0, regimes, our_hmm, their_hmm),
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
