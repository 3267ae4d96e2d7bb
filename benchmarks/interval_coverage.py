"""How often 95 % intervals miss the truth on small samples: the default, beside Wald's and the plain profile.

    python benchmarks/interval_coverage.py [data sets] [part of a design's name]

The data come from NumPy alone, by each design's own rule, and never from thetahat's simulator. Smooth maxima get their
intervals in one batch. Any other data set goes through `fit` and `interval`, and an unknown end counts as a miss.
Exits with 1 unless the default misses 1.5 to 3.5 % on each side, in every design.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import signal, special, stats

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.estimate.refit import refit
from thetahat.estimate.status import Status
from thetahat.inference.batch import batch_intervals

METHODS = {"wald": "Wald", "profile": "Profile", "auto": "Default"}
IRREGULAR = Status.NOT_CONVERGED | Status.NOT_QUADRATIC | Status.AT_BOUND | Status.ON_SPIKE | Status.IRREGULAR_REGION


class Design(NamedTuple):
    """A model, what draws one table for it, the true parameters, the target, and the usual number of data sets."""

    text: str
    draw: Callable[[np.random.Generator], dict]
    truth: dict
    target: str
    reps: int = 4000


def right_censored(lives, limits):
    return {"t": np.minimum(lives, limits), "failed": lives <= limits}


def staggered(n, longest):
    """Weibull(2, 100) lives of units that entered service at random, and have been in it for at most `longest`."""
    return lambda rng: right_censored(100 * rng.weibull(2, n), rng.uniform(0, longest, n))


def stopped_at_a_time(n, share):
    """The test ends when this share of the population has failed."""
    return lambda rng: right_censored(100 * rng.weibull(2, n), 100 * np.sqrt(-np.log1p(-share)))


def stopped_at_fifth_failure(rng):
    lives = 100 * rng.weibull(2, 20)
    return right_censored(lives, np.sort(lives)[4])


def two_arms(rng):
    """Patients drop out at random, and the trial ends at 120."""
    arm = np.arange(30) % 2
    lives = 100 * np.exp(0.5 * arm) * rng.weibull(1.5, 30)
    return {"arm": arm, **right_censored(lives, np.minimum(rng.exponential(150, 30), 120))}


def detection_limits(rng):
    """Three laboratories, each with its own limit. About half of the values are below theirs."""
    values, limits = rng.lognormal(0, 1, 21), np.tile([0.5, 1.0, 2.0], 7)
    return {"lo": np.where(values < limits, np.nan, values), "hi": np.maximum(values, limits)}


def inspected(lives, visits):
    """The last visit before each failure and the first after it. `visits` has a row for each unit."""
    before = np.where(visits < lives[:, None], visits, np.nan)
    after = np.where(visits >= lives[:, None], visits, np.nan)
    return {"lo": np.fmax.reduce(before, axis=1), "hi": np.fmin.reduce(after, axis=1)}


def irregular_visits(rng):
    return inspected(100 * rng.weibull(2, 20), rng.uniform(10, 50, (20, 4)).cumsum(axis=1))


def one_visit(rng):
    return inspected(100 * rng.weibull(2, 40), rng.uniform(20, 180, (40, 1)))


def late_entry(rng):
    """Only those who are alive at their entry are seen, and each is followed for up to 60."""
    lives, entry = 100 * rng.weibull(2, 200), rng.uniform(0, 80, 200)
    kept = np.flatnonzero(lives > entry)[:25]
    return {"entry": entry[kept], **right_censored(lives[kept], entry[kept] + rng.uniform(0, 60, 25))}


def above_a_threshold(rng):
    values = rng.normal(0, 1, 200)
    return {"y": values[values > -1][:30]}


def rare_events(rng):
    """About 6 events in all. The exposures vary between data sets, since one lattice has no tail of just 2.5 %."""
    exposure = rng.uniform(0.2, 1, 10) * rng.uniform(0.7, 1.3)
    return {"exposure": exposure, "n": rng.poisson(exposure)}


def sparse_trend(rng):
    x = rng.uniform(-1, 1, 20)
    return {"x": x, "n": rng.poisson(np.exp(-0.7 + x))}


def binary_trend(rng):
    x = rng.normal(size=30)
    return {"x": x, "y": rng.random(30) < special.expit(x - 0.5)}


def dose_response(rng):
    dose = np.repeat(np.geomspace(0.03, 30, 8), 2)
    return {"dose": dose, "y": 1 / (1 + dose**-1.2) + rng.normal(0, 0.05, 16)}


def unequal_groups(rng):
    group = np.repeat(np.arange(6), [2, 3, 4, 5, 6, 8])
    return {"g": group, "y": rng.normal(size=6)[group] + rng.normal(size=len(group))}


def equal_groups(rng):
    group = np.arange(40) // 5
    return {"g": group, "y": rng.normal(size=8)[group] + rng.normal(size=40)}


def split_plot(rng):
    """Four blocks of two whole plots, one for each level of A. Each has four subplots, two for each level of B."""
    row = np.arange(32)
    block, plot, a, b = row // 8, row // 4, row // 4 % 2, row % 2
    y = a + 0.5 * b + rng.normal(size=4)[block] + rng.normal(0, 0.7, 8)[plot] + rng.normal(0, 0.7, 32)
    return {"block": block, "plot": plot, "A": a, "B": b, "y": y}


def random_slopes(rng):
    subject, x = np.arange(40) // 5, np.arange(40) % 5 - 2.0
    y = rng.normal(size=8)[subject] + rng.normal(1, 0.5, 8)[subject] * x + rng.normal(0, 0.7, 40)
    return {"subject": subject, "x": x, "y": y}


def binary_clusters(rng):
    """Ten clusters of 12, of which five are treated."""
    cluster = np.arange(10)
    treated = cluster % 2
    chance = special.expit(-0.5 + treated + rng.normal(0, 0.8, 10))
    return {"cluster": cluster, "treated": treated, "y": rng.binomial(12, chance)}


def drifting_trend(rng):
    """A line with stationary AR(1) errors, whose coefficient is 0.7."""
    shocks, t = rng.standard_normal(50), np.arange(50)
    shocks[0] /= np.sqrt(1 - 0.7**2)
    return {"t": t, "y": 0.1 * t + signal.lfilter([1], [1, -0.7], shocks)}


WEIBULL, LIFE = "censored(t, failed) ~ weibull(k, s)", {"k": 2, "s": 100}
ENTERED = "censored(t, failed) ~ truncated(weibull(k, s), entry, inf)"
INSPECTED = "between(lo, hi) ~ weibull(k, s)"
GROUPS, SPREADS = "y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", {"m": 0, "s": 1, "tau": 1}
B10 = "quantile(t, 0.1)"

DESIGNS = {
    "gamma shape, n = 10": Design(
        "y ~ gamma(k, r)", lambda rng: {"y": rng.gamma(2, 1, 10)}, {"k": 2, "r": 1}, "k", 10_000
    ),
    "lognormal mean, n = 10": Design(
        "y ~ lognormal(m, s)", lambda rng: {"y": rng.lognormal(0, 1, 10)}, {"m": 0, "s": 1}, "mean(y)", 10_000
    ),
    "EC50, n = 16": Design(
        "y ~ normal(low + (top - low)/(1 + (ec50/dose)^hill), sd); ec50 > 0; hill > 0",
        dose_response,
        {"low": 0, "top": 1, "ec50": 1, "hill": 1.2, "sd": 0.05},
        "ec50",
        10_000,
    ),
    "GEV 100-year level, n = 40": Design(
        "y ~ gev(loc, scale, shape)",
        lambda rng: {"y": stats.genextreme.rvs(-0.1, 10, 2, size=40, random_state=rng)},
        {"loc": 10, "scale": 2, "shape": 0.1},
        "quantile(y, 0.99)",
        10_000,
    ),
    "Weibull B10, stopped at a time, 10 of 20 fail": Design(WEIBULL, stopped_at_a_time(20, 0.5), LIFE, B10, 10_000),
    "Weibull shape, stopped at a time, 6 of 40 fail": Design(WEIBULL, stopped_at_a_time(40, 0.15), LIFE, "k"),
    "Weibull shape, stopped at failure 5 of 20": Design(WEIBULL, stopped_at_fifth_failure, LIFE, "k"),
    "Weibull shape, staggered, 6 of 60 fail": Design(WEIBULL, staggered(60, 58), LIFE, "k"),
    "Weibull shape, staggered, 7 of 15 fail": Design(WEIBULL, staggered(15, 160), LIFE, "k"),
    "Weibull B10, staggered, 8 of 30 fail": Design(WEIBULL, staggered(30, 100), LIFE, B10),
    "lognormal sd, staggered, 7 of 30 fail": Design(
        "censored(t, failed) ~ lognormal(m, s)",
        lambda rng: right_censored(rng.lognormal(0, 1, 30), rng.uniform(0, 1, 30)),
        {"m": 0, "s": 1},
        "s",
    ),
    "Weibull treatment effect, dropouts, 12 of 30 fail": Design(
        "censored(t, failed) ~ weibull(k, exp(a + b*arm))", two_arms, {"k": 1.5, "a": np.log(100), "b": 0.5}, "b"
    ),
    "lognormal sd, left-censored, half of 21 detected": Design(
        "between(lo, hi) ~ lognormal(m, s)", detection_limits, {"m": 0, "s": 1}, "s", 2000
    ),
    "Weibull shape, four irregular inspections, n = 20": Design(INSPECTED, irregular_visits, LIFE, "k", 2000),
    "Weibull shape, one inspection each, n = 40": Design(INSPECTED, one_visit, LIFE, "k", 2000),
    "Weibull shape, late entry, 7 of 25 fail": Design(ENTERED, late_entry, LIFE, "k", 2000),
    "Weibull scale, late entry, 7 of 25 fail": Design(ENTERED, late_entry, LIFE, "s", 2000),
    "normal mean, truncated, n = 30": Design(
        "y ~ truncated(normal(m, s), -1, inf)", above_a_threshold, {"m": 0, "s": 1}, "m"
    ),
    "Poisson rate, 6 events": Design("n ~ poisson(r*exposure)", rare_events, {"r": 1}, "r"),
    "Poisson slope, 12 events in 20 rows": Design("n ~ poisson(exp(a + b*x))", sparse_trend, {"a": -0.7, "b": 1}, "b"),
    "logistic slope, n = 30": Design("y ~ bernoulli(expit(a + b*x))", binary_trend, {"a": -0.5, "b": 1}, "b"),
    "mean of 6 unequal groups": Design(GROUPS, unequal_groups, SPREADS, "m", 1000),
    "sd between 8 groups of 5": Design(GROUPS, equal_groups, SPREADS, "tau", 1000),
    "split plot in 4 blocks, whole-plot effect": Design(
        "y ~ normal(m + a*A + b*B + u[block] + v[plot], s); u[block] ~ normal(0, su); v[plot] ~ normal(0, sv)",
        split_plot,
        {"m": 0, "a": 1, "b": 0.5, "s": 0.7, "su": 1, "sv": 0.7},
        "a",
        1000,
    ),
    "mean slope of 8 subjects": Design(
        "y ~ normal(a + u[subject] + (b + v[subject])*x, s); u[subject] ~ normal(0, su); v[subject] ~ normal(0, sv)",
        random_slopes,
        {"a": 0, "b": 1, "s": 0.7, "su": 1, "sv": 0.5},
        "b",
        1000,
    ),
    "binary outcome in 10 clusters, treatment effect": Design(
        "y ~ binomial(12, expit(a + b*treated + u[cluster])); u[cluster] ~ normal(0, tau)",
        binary_clusters,
        {"a": -0.5, "b": 1, "tau": 0.8},
        "b",
        1000,
    ),
    "trend under AR(1) errors, φ = 0.7, n = 50": Design(
        "order t; y ~ arma(a + b*t, sd, ar=(phi))", drifting_trend, {"a": 0, "b": 0.1, "sd": 1, "phi": 0.7}, "b", 2000
    ),
}


def stacked(rows, tables):
    """The rows of the first table's fit, with a data set for each table in the columns that differ between them."""
    columns = dict(rows.columns)
    for name in tables[0]:
        values = np.array([table[name] for table in tables], dtype=float)
        if (values != values[0]).any():
            np.testing.assert_array_equal(columns[name], values[0])
            columns[name] = values
    return Rows(rows.size, columns)


def fitted_alone(design, table):
    """One table's fit, or None if it is refused."""
    try:
        return th.fit(design.text, table)
    except th.Error:
        return None


def study(design, reps, methods=METHODS):
    """The true target, each method's ends of shape (data sets, 2), and how many data sets were fitted alone."""
    rng = np.random.default_rng(1)
    tables = [design.draw(rng) for _ in range(reps)]
    first = th.fit(design.text, tables[0])
    likelihood, expr = first.optimum.likelihood, first.target(design.target)
    theta = likelihood.transform.unconstrain(np.array([design.truth[name] for name in first.names], dtype=float))
    true = likelihood.evaluate([likelihood.transform.rewrite(expr)], theta[None]).item()
    estimates = refit(likelihood.on(stacked(likelihood.rows, tables)), theta)
    regular = ~estimates.has(IRREGULAR)
    ends, fits = {}, {}
    for method in methods:
        ends[method] = np.full((reps, 2), np.nan)
        ends[method][regular] = batch_intervals(estimates[regular], [expr], method=method).ends[:, 0]
        for at in np.flatnonzero(np.isnan(ends[method]).any(axis=1)):
            if at not in fits:
                fits[at] = fitted_alone(design, tables[at])
            if fits[at] is not None:
                ends[method][at] = tuple(fits[at].interval(design.target, method=method))
    return true, ends, len(fits)


def misses(true, ends):
    """The percentages of lower ends that are not below the truth, and of upper ends that are not above it."""
    return 100 * np.mean(~(ends[:, 0] <= true)), 100 * np.mean(~(ends[:, 1] >= true))


def main(reps=0, only=""):
    warnings.simplefilter("ignore", th.FitWarning)
    print("Each cell: % of intervals that are too high, % too low. ± is the default's Monte Carlo standard error.\n")
    print(f"| Design | Data sets | {' | '.join(METHODS.values())} | Unknown | Fitted alone | CPU seconds |")
    print("|---" * 8 + "|")
    passed = True
    for name, design in DESIGNS.items():
        if only not in name:
            continue
        began, count = time.process_time(), reps or design.reps
        true, ends, alone = study(design, count)
        cells = ["{:.1f}, {:.1f}".format(*misses(true, ends[method])) for method in ("wald", "profile")]
        tails = misses(true, ends["auto"])
        cells.append(", ".join(f"{tail:.1f} ± {np.sqrt(tail * (100 - tail) / count):.1f}" for tail in tails))
        cells += [np.isnan(ends["auto"]).any(axis=1).sum(), alone, round(time.process_time() - began)]
        print(f"| {name} | {count:,} | {' | '.join(map(str, cells))} |", flush=True)
        passed &= all(1.5 <= tail <= 3.5 for tail in tails)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*(int(argument) for argument in sys.argv[1:2]), *sys.argv[2:3]))
