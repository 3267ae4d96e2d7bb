"""How often a fit with no start values reaches the likelihood of a fit that starts at the truth, beside scipy.

python benchmarks/recovery.py [--set standard|random|ode] [--count N] [--first SEED] [--log FILE] [--search thorough]

With --log, each result is added to the file as a line of JSON, and the problems that it holds are not fitted again. So
a run can be stopped and resumed, and several ranges of seeds can share a file.
"""

import argparse
import json
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from problems import problem
from random_models import random_model
from random_odes import random_ode

import thetahat as th
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.optimize.maximise import maximise

#: Name -> the problem of a seed, and the usual first seed and number. The search was developed on other random models.
SETS = {"standard": (problem, 0, 1200), "random": (random_model, 60_000, 2001)}
SETS["ode"] = (random_ode, 1000, 200)
#: Findings that say that the best likelihood may not have been reached.
ADMISSIONS = ("search_failed", "not_converged")
CLOSE = 0.01


def from_truth(fit, truth):
    """The log-likelihood on which one run from the truth ends; that at the truth if the run meets a spike."""
    likelihood = fit.optimum.likelihood
    start = likelihood.transform.unconstrain(np.array([[truth[name] for name in likelihood.transform.labels]]))
    loglik = diagnose(likelihood, maximise(likelihood, start)).loglik
    return loglik if np.isfinite(loglik) else likelihood.value(start)[0]


def outcomes(seed, case, options):
    """What one problem adds to the counts."""
    began = time.process_time()
    fit = th.fit(case.model, case.data, functions=case.functions, search=options.search)
    seconds = time.process_time() - began
    goal = from_truth(fit, case.truth)
    kinds = [finding.kind for finding in fit.optimum.findings]
    if goal - CLOSE <= fit.loglik < np.inf:
        outcome = "reached"
    else:
        outcome = "admitted" if any(kind in ADMISSIONS for kind in kinds) else "missed"
    if outcome != "reached" or (options.verbose and (not fit.ok or seconds > 3)):
        facts = f"n={fit.n}, {fit.loglik - goal:+.3g}, {fit.starts}, {kinds}, {seconds:.1f} s"
        print(f"{outcome}: seed {seed}, {case.kind}, {case.name}, {facts}", flush=True)
    counts = Counter({"problems": 1, outcome: 1, "seconds": seconds})
    counts["false alarms"] = int(outcome == "reached" and "search_failed" in kinds)
    if case.peer and seed % options.peer_every == 0:
        counts["comparable"] = 1
        try:
            counts["scipy"] = int(case.peer() >= goal - CLOSE)
        except (RuntimeError, ValueError):
            counts["scipy"] = 0
    return counts


def results(draw, seeds, options):
    """Each problem's kind and counts, from the log or else from a fit."""
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    logged = {record["seed"]: record for record in map(json.loads, lines)}
    for seed in seeds:
        record = logged.get(seed)
        if record is None:
            case = draw(seed)
            record = {"seed": seed, "kind": case.kind, "counts": outcomes(seed, case, options)}
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(record), file=log)
        yield record["kind"], record["counts"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--set", choices=SETS, default="standard")
    parser.add_argument("--count", type=int)
    parser.add_argument("--first", type=int, help="the first seed")
    parser.add_argument("--log", type=Path, help="a file of results, for one set and one kind of search")
    parser.add_argument("--peer-every", type=int, default=1, help="run scipy on one seed in this many")
    parser.add_argument("--search", default="auto")
    parser.add_argument("--verbose", action="store_true", help="also list the fits that are slow or not ok")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    draw, first, count = SETS[options.set]
    first = first if options.first is None else options.first
    tally = defaultdict(Counter)
    for own_kind, counts in results(draw, range(first, first + (options.count or count)), options):
        for kind in (own_kind, "all"):
            tally[kind].update(counts)

    print("| Problems | Number | Reached | Missed, and said so | Missed | scipy reached | CPU seconds each |")
    print("|---|---|---|---|---|---|---|")
    for kind, each in sorted(tally.items(), key=lambda item: item[0] == "all"):
        peer = f"{each['scipy']} of {each['comparable']}" if each["comparable"] else ""
        cells = [kind, *(each[key] for key in ("problems", "reached", "admitted", "missed")), peer]
        print(f"| {' | '.join(map(str, cells))} | {each['seconds'] / each['problems']:.2f} |")
    print(f"\nReached, and yet search_failed: {tally['all']['false alarms']}")


if __name__ == "__main__":
    main()
