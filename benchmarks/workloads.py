"""The speed workloads. Each gives our call, with no start, and its peer's, with a good one."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import optimize, special, stats

import thetahat as th


@dataclass
class Race:
    """`ours` and `theirs` are timed. `score` turns what `theirs` returned into a log-likelihood, off the clock."""

    name: str
    peer: str
    target: float
    ours: Callable[[], float]
    theirs: Callable[[], object]
    score: Callable[[object], float]
    repeats: int = 3
    #: Calls in a row in each turn. A call of milliseconds is slowed by finding the other side's code in the caches.
    burst: int = 1


def _total(fits):
    """The table holds every estimate and its error, so making it is on the clock."""
    return fits.table()["loglik"].sum()


def one_gev(rng):
    y = stats.genextreme(-0.1, 10, 2).rvs(100, rng)
    return Race(
        "One GEV, 100 rows, warm",
        "`genextreme.fit`",
        3,
        lambda: th.fit("gev", y).loglik,
        lambda: stats.genextreme.fit(y, -0.1, loc=10, scale=2),
        lambda p: stats.genextreme.logpdf(y, *p).sum(),
        repeats=15,
        burst=5,
    )


def weibull(rng):
    y = 3 * rng.weibull(1.7, 1_000_000)
    return Race(
        "Weibull, 1e6 rows",
        "`weibull_min.fit(floc=0)`",
        15,
        lambda: th.fit("weibull", y).loglik,
        lambda: stats.weibull_min.fit(y, 1.7, floc=0, scale=3),
        lambda p: stats.weibull_min.logpdf(y, *p).sum(),
    )


def peak(rng):
    from iminuit import Minuit, cost

    y = np.where(
        rng.random(1_000_000) < 0.2, rng.normal(5, 0.3, 1_000_000), stats.truncexpon(3, 0, 10 / 3).rvs(1_000_000, rng)
    )
    model = "y ~ mixture(w, truncated(normal(m, s), 0, 10), truncated(exponential(r), 0, 10))"

    def density(y, w, m, s, r):
        signal = np.exp(-(((y - m) / s) ** 2) / 2) / (
            s * np.sqrt(2 * np.pi) * (special.ndtr((10 - m) / s) - special.ndtr(-m / s))
        )
        return w * signal + (1 - w) * r * np.exp(-r * y) / -np.expm1(-10 * r)

    def theirs():
        minuit = Minuit(cost.UnbinnedNLL(y, density), w=0.25, m=4.9, s=0.35, r=0.35)
        minuit.limits["w"], minuit.limits["s", "r"] = (0, 1), (0, None)
        return minuit.migrad().hesse().values

    return Race(
        "Truncated normal peak on an exponential, 1e6 rows",
        "iminuit `UnbinnedNLL` on a NumPy density",
        50,
        lambda: th.fit(model, y).loglik,
        theirs,
        lambda p: np.log(density(y, *p)).sum(),
    )


def logistic(rng):
    from sklearn.linear_model import LogisticRegression

    x = rng.normal(size=(1_000_000, 10))
    y = (rng.random(1_000_000) < special.expit(x @ np.linspace(-1, 1, 10) - 0.5)) * 1.0
    data = {f"x{i}": np.ascontiguousarray(x[:, i]) for i in range(10)} | {"y": y}
    model = f"y ~ bernoulli(expit(a + {' + '.join(f'b{i}*x{i}' for i in range(10))}))"
    return Race(
        "Logistic regression, 1e6 × 10",
        "scikit-learn `newton-cholesky`",
        2,
        lambda: th.fit(model, data).loglik,
        lambda: LogisticRegression(C=np.inf, solver="newton-cholesky").fit(x, y),
        lambda peer: special.log_expit((2 * y - 1) * peer.decision_function(x)).sum(),
    )


def gev_groups(rng):
    centres = rng.uniform(8, 12, 200)
    y = stats.genextreme(-0.1, centres[:, None], 2).rvs((200, 100), rng)
    data = {"g": np.repeat(np.arange(200), 100), "y": y.ravel()}
    return Race(
        "200 groups of 100, GEV",
        "a loop of `genextreme.fit`",
        100,
        lambda: _total(th.fit_each("y ~ gev(loc, scale, shape)", data, by="g")),
        lambda: [stats.genextreme.fit(row, -0.1, loc=centre, scale=2) for row, centre in zip(y, centres, strict=True)],
        lambda found: sum(stats.genextreme.logpdf(row, *p).sum() for row, p in zip(y, found, strict=True)),
        repeats=2,
    )


def _least_squares_loglik(residuals):
    return stats.norm.logpdf(residuals, 0, np.sqrt(np.mean(residuals**2))).sum()


def curves(rng):
    def curve(x, low, top, ec50, hill):
        return low + (top - low) / (1 + (ec50 / x) ** hill)

    x = np.geomspace(0.01, 100, 16)
    truths = rng.uniform([0, 1.5, 0.3, 0.8], [0.3, 2.5, 3, 1.6], (1000, 4))
    y = curve(x, *truths.T[..., None]) + rng.normal(0, 0.04, (1000, 16))
    data = {"well": np.repeat(np.arange(1000), 16), "x": np.tile(x, 1000), "y": y.ravel()}
    model = "y ~ normal(low + (top - low)/(1 + (ec50/x)^hill), sd); ec50 > 0"
    return Race(
        "1,000 four-parameter curves of 16 points",
        "a loop of `curve_fit`",
        10,
        lambda: _total(th.fit_each(model, data, by="well")),
        lambda: [optimize.curve_fit(curve, x, row, [0.15, 2, 1, 1.2])[0] for row in y],
        lambda found: sum(_least_squares_loglik(row - curve(x, *p)) for row, p in zip(y, found, strict=True)),
    )


def command(rng):
    folder = tempfile.TemporaryDirectory()
    path = str(Path(folder.name) / "flow.csv")
    np.savetxt(path, rng.gamma(30, 30, 200), header="flow", comments="", fmt="%.2f")
    script = (
        "import sys, pandas; from scipy import stats; y = pandas.read_csv(sys.argv[1]).flow; "
        "print(stats.gamma.logpdf(y, *stats.gamma.fit(y, floc=0)).sum())"
    )

    def run(*arguments, keep=folder):
        return subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout

    return Race(
        "`thetahat fit` on 200 rows, whole process",
        "a script with pandas and scipy.stats",
        1.3,
        lambda: json.loads(run("-m", "thetahat", "fit", "flow ~ gamma(shape, rate)", path, "--json"))["loglik"],
        lambda: run("-c", script, path),
        float,
        repeats=5,
    )


RACES = [one_gev, weibull, peak, logistic, gev_groups, curves, command]
