"""The search on a partitioned table."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.estimate.search import is_simple, search
from thetahat.estimate.starts.change_points import scan_switches
from thetahat.likelihood.partitioned.likelihood import PartitionedProblem
from thetahat.optimize.trust_region import OptimizeResult, distinct, first_dataset

_ROUNDS = 12


@np.errstate(all="ignore")
def search_partitions(problem: PartitionedProblem, seed: int, start: Mapping[str, float]) -> OptimizeResult:
    """As `search`. Afterwards the sample holds the rows that a verdict on the ends will look at."""
    objective = problem.likelihood()
    # Cutting planes: rows that the sample's optimum makes impossible join the sample, until there are none.
    for _ in range(_ROUNDS if any(limit.slack.by_row for limit in objective.terms[0].constraints) else 0):
        ends = search(problem.on(problem.rows), np.random.default_rng(seed), start)
        theta = ends.theta[distinct(ends.value, 3)]
        if np.isfinite(objective.value(theta, first_dataset(len(theta)))).all():
            break
        problem.include_nearest(theta)
    ends = search(problem, np.random.default_rng(seed), start)
    ends = ends[np.isfinite(ends.value)]
    problem.include_nearest(ends.theta)
    # A change point is tried between the sample's rows, so it is scanned again among its true neighbours.
    for _ in range(0 if is_simple(problem) or not len(ends) else _ROUNDS):
        count, ends = len(ends), scan_switches(problem, objective, ends)
        if len(ends) == count:
            break
        problem.include_nearest(ends.theta[count:])
    return ends
