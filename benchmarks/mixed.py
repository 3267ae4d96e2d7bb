"""Mixed models against R's lme4 and glmmTMB, on simulated tables.

    python benchmarks/mixed.py [--reml] [WORKLOAD ...]

It needs Rscript with both packages. Times are CPU seconds from a table in memory to estimates and standard errors, with
default settings. Each program first fits another table, so that none is timed while it loads or compiles code. With
--reml the normal workloads are fitted by REML, and no target applies.

Exits with 1 if a ratio misses its target, and stops at once if thetahat's log-likelihood is the lower.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, gammaln, logsumexp

import thetahat as th

#: A log-likelihood that is lower by less than this differs only by rounding and the solvers' tolerances.
SAME_LOGLIK = 1e-5

R_PROGRAM = """
arguments <- commandArgs(TRUE)
peer <- arguments[1]; formula <- as.formula(arguments[2]); family <- arguments[3]; reml <- as.logical(arguments[4])
suppressMessages(library(peer, character.only = TRUE))
fit <- function(rows) {
  found <- if (peer == "glmmTMB") glmmTMB(formula, rows, family = family)
    else if (family == "gaussian") lmer(formula, rows, REML = reml)
    else glmer(formula, rows, family = family)
  vcov(found)
  found
}
rows <- read.csv(arguments[5])
invisible(suppressMessages(suppressWarnings(fit(head(rows, 400)))))
seconds <- system.time(found <- fit(rows))
part <- if (peer == "glmmTMB") function(x) x$cond else identity
numbers <- c(seconds[[1]] + seconds[[2]], logLik(found), part(fixef(found)), unlist(part(VarCorr(found))))
cat(sprintf("%.17g", numbers))
"""


def ratings(rng):
    """Students rate lecturers. As in lme4's InstEval, some of each are much busier than others."""
    rows, students, lecturers = 70_000, 3_000, 1_100
    shares = rng.gamma(4.0, size=students), rng.gamma(1.0, size=lecturers) + 0.15
    g, h = (rng.choice(len(share), rows, p=share / share.sum()) for share in shares)
    x = rng.normal(size=rows)
    mean = 3.2 + 0.1 * x + 0.33 * rng.normal(size=students)[g] + 0.52 * rng.normal(size=lecturers)[h]
    return {"y": mean + 1.18 * rng.normal(size=rows), "x": x, "g": g, "h": h}


def answers(rng):
    """Each person answers each item."""
    persons, items = 400, 40
    g, h = np.divmod(np.arange(persons * items), items)
    x = rng.normal(size=len(g))
    logit = 0.2 + 0.5 * x + 1.2 * rng.normal(size=persons)[g] + rng.normal(size=items)[h]
    return {"y": rng.binomial(1, expit(logit)), "x": x, "g": g, "h": h}


def lines(rng, groups, sds):
    """Groups of 10 rows, each with its own intercept and slope, whose correlation is 0.4."""
    g = np.repeat(np.arange(groups), 10)
    x = rng.normal(size=len(g))
    u, v = rng.multivariate_normal([0, 0], np.outer(sds, sds) * [[1, 0.4], [0.4, 1]], groups).T
    return 1 + u[g] + (0.3 + v[g]) * x, {"x": x, "g": g}


def normal_lines(rng):
    mean, columns = lines(rng, 5_000, [1.0, 0.5])
    return columns | {"y": mean + rng.normal(size=len(mean))}


def poisson_lines(rng):
    log_mean, columns = lines(rng, 1_000, [0.5, 0.3])
    return columns | {"y": rng.poisson(np.exp(log_mean))}


def poisson_lines_loglik(data, estimates):
    """The log-likelihood at a peer's estimates, by the trapezoid rule on a fine grid.

    The peers report Laplace's approximation to it, which cannot be compared with thetahat's quadrature.
    """
    z = np.linspace(-7, 7, 141)
    grid = np.stack(np.meshgrid(z, z)).reshape(2, -1)
    lines = estimates[:2, None] + np.linalg.cholesky(estimates[2:].reshape(2, 2)) @ grid
    log_weights = np.log((z[1] - z[0]) ** 2 / (2 * np.pi)) - (grid**2).sum(axis=0) / 2
    total = -gammaln(data["y"] + 1).sum()
    for y, x in zip(data["y"].reshape(-1, 10), data["x"].reshape(-1, 10), strict=True):
        log_means = lines[0] + x[:, None] * lines[1]
        total += logsumexp(y @ log_means - np.exp(log_means).sum(axis=0) + log_weights)
    return total


class Workload(NamedTuple):
    table: Callable
    #: R's formula and family, and thetahat's statement with a place for the predictor.
    terms: str
    family: str
    response: str
    #: The same predictor and its latents, written out.
    by_hand: tuple[str, str]
    peers: tuple[str, ...]
    target: float
    loglik_at: Callable | None = None


CROSSED = "x + (1 | g) + (1 | h)"
CROSSED_BY_HAND = "a + b*x + u[g] + v[h]", "u[g] ~ normal(0, tau); v[h] ~ normal(0, omega)"
SLOPES = "x + (1 + x | g)"
SLOPES_BY_HAND = "u[g] + v[g]*x", "(u[g], v[g]) ~ multi_normal((a, b), S)"
NORMAL, BOTH = "y ~ normal({}, sd)", ("lme4", "glmmTMB")
WORKLOADS = {
    "normal-crossed": Workload(ratings, CROSSED, "gaussian", NORMAL, CROSSED_BY_HAND, ("lme4",), 8),
    "binary-crossed": Workload(answers, CROSSED, "binomial", "y ~ bernoulli(expit({}))", CROSSED_BY_HAND, BOTH, 5),
    "normal-slopes": Workload(normal_lines, SLOPES, "gaussian", NORMAL, SLOPES_BY_HAND, ("lme4",), 10),
    "poisson-slopes": Workload(
        poisson_lines, SLOPES, "poisson", "y ~ poisson(exp({}))", SLOPES_BY_HAND, BOTH, 3, poisson_lines_loglik
    ),
}


def spellings(workload):
    predictor, latents = workload.by_hand
    return {
        "linear": workload.response.format(f"linear({workload.terms})"),
        "by hand": f"{workload.response.format(predictor)}; {latents}",
    }


def in_thetahat(text, data, reml):
    """CPU seconds, and the log-likelihood."""
    began = time.process_time()
    fit = th.fit(text, data, method="reml" if reml else None)
    if not np.isfinite(list(fit.se.values())).all():
        sys.exit(f"{text} has no standard errors.")
    return time.process_time() - began, fit.loglik


def in_r(peer, workload, data, reml):
    """CPU seconds, and the log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        program, table = Path(folder, "peer.R"), Path(folder, "table.csv")
        program.write_text(R_PROGRAM)
        pd.DataFrame(data).to_csv(table, index=False)
        command = ["Rscript", program, peer, f"y ~ {workload.terms}", workload.family, str(reml).upper(), table]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, loglik, *estimates = map(float, printed.split())
    return seconds, workload.loglik_at(data, np.array(estimates)) if workload.loglik_at else loglik


def meets_target(name, reml):
    workload = WORKLOADS[name]
    data, other = (workload.table(np.random.default_rng(seed)) for seed in (0, 1))
    print(f"\n{name}: y ~ {workload.terms}, {len(data['y']):,} rows")
    peers = {peer: in_r(peer, workload, data, reml) for peer in workload.peers}
    for peer, (seconds, loglik) in peers.items():
        print(f"  {peer:18} {seconds:7.3f} s  log-likelihood {loglik:.6f}")
    fastest = min(seconds for seconds, _ in peers.values())
    highest = max(loglik for _, loglik in peers.values())
    ratios = []
    for spelling, text in spellings(workload).items():
        first = in_thetahat(text, other, reml)[0]
        seconds, loglik = in_thetahat(text, data, reml)
        ratios.append(fastest / seconds)
        print(
            f"  {'thetahat, ' + spelling:18} {seconds:7.3f} s  log-likelihood {loglik:.6f}  "
            f"{ratios[-1]:5.1f} times as fast (its first fit took {first:.2f} s)"
        )
        if loglik < highest - SAME_LOGLIK:
            sys.exit(f"thetahat's log-likelihood is lower by {highest - loglik:.2g}.")
    if not reml:
        print(f"  target {workload.target:g}: {'met' if min(ratios) >= workload.target else 'MISSED'}")
    return reml or min(ratios) >= workload.target


def main():
    parser = argparse.ArgumentParser(description="Mixed models against lme4 and glmmTMB.")
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--reml", action="store_true", help="fit the normal workloads by REML")
    options = parser.parse_args()
    offered = [name for name, workload in WORKLOADS.items() if workload.family == "gaussian" or not options.reml]
    if unknown := [name for name in options.names if name not in offered]:
        parser.error(f"choose among {', '.join(offered)}, not {', '.join(unknown)}")
    results = [meets_target(name, options.reml) for name in options.names or offered]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
