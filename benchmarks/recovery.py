"""How often a fit with no start values reaches the likelihood of a climb that starts at the truth, beside scipy.

python benchmarks/recovery.py [--count 1200] [--first 0] [--verbose]
"""

import argparse
import time
import warnings
from collections import Counter, defaultdict

import numpy as np
from problems import problem

import thetahat as th
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.optimize.maximise import maximise

#: Findings that say why the best likelihood may not have been reached.
EXPLANATIONS = ("unbounded", "not_converged", "unidentified", "separation", "too_few_data")
CLOSE = 0.01


def from_truth(fit, truth):
    """The log-likelihood that one climb from the truth ends on; that at the truth if the climb meets a spike."""
    likelihood, objective = fit.optimum.likelihood, fit.optimum.likelihood
    start = likelihood.transform.unconstrain(np.array([[truth[name] for name in likelihood.transform.labels]]))
    loglik = diagnose(likelihood, maximise(objective, start)).loglik
    return loglik if np.isfinite(loglik) else objective.value(start, np.zeros(1, dtype=int))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--verbose", action="store_true", help="also list the problems that are explained or slow")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tally = defaultdict(Counter)
    for seed in range(options.first, options.first + options.count):
        case, began = problem(seed), time.process_time()
        fit = th.fit(case.model, case.data)
        seconds, goal = time.process_time() - began, from_truth(fit, case.truth)
        kinds = [finding.kind for finding in fit.optimum.findings]
        explained = any(finding.grave and finding.kind in EXPLANATIONS for finding in fit.optimum.findings)
        outcome = "reached" if goal - CLOSE <= fit.loglik < np.inf else "explained" if explained else "missed"
        if outcome == "missed" or (options.verbose and (not fit.ok or seconds > 3)):
            print(f"{outcome}: seed {seed}, {case.name}, n={fit.n}, {fit.loglik - goal:+.3g}, {kinds}, {seconds:.1f} s")
        counts = ["problems", outcome]
        if case.peer:
            try:
                counts += ["comparable", *["scipy"] * bool(case.peer() >= goal - CLOSE)]
            except (RuntimeError, ValueError):
                counts.append("comparable")
        for kind in (case.kind, "all"):
            tally[kind].update(counts)

    print(
        "| Problems | Number | Reached | Explained by a finding | Missed | scipy reached |\n|---|---|---|---|---|---|"
    )
    for kind, count in sorted(tally.items(), key=lambda item: item[0] == "all"):
        peer = f"{count['scipy']} of {count['comparable']}" if count["comparable"] else "no such fit"
        print(
            f"| {kind} | {count['problems']} | {count['reached']} | {count['explained']} | {count['missed']} | {peer} |"
        )
    print(
        f"\nReached or explained: {100 * (1 - tally['all']['missed'] / tally['all']['problems']):.2f} % (target 99.5 %)"
    )


if __name__ == "__main__":
    main()
