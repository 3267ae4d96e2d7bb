"""The search on a partitioned table: on its sample, which gains the rows that each maximum turns out to depend on."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.estimate.search import is_unimodal, search
from thetahat.estimate.starts.change_points import scan_switches
from thetahat.likelihood.partitioned.likelihood import PartitionedSum
from thetahat.optimize.result import OptimizeResult, distinct

_ROUNDS = 12


@np.errstate(all="ignore")
def search_partitions(
    likelihood: PartitionedSum, seed: int, start: Mapping[str, float]
) -> tuple[PartitionedSum, OptimizeResult]:
    """As `search`. It also gives the likelihood whose sample holds the rows that a diagnosis will look at."""
    nonlinear = not is_unimodal(likelihood)
    if any(constraint.slack.by_row for constraint in likelihood.row_term.constraints):
        # Cutting planes: rows that the sample's optimum makes impossible join the sample, until there are none.
        for _ in range(_ROUNDS):
            found = search(likelihood.on(likelihood.rows), np.random.default_rng(seed), start)
            theta = found.theta[distinct(found.value, 3)]
            if np.isfinite(likelihood.value(theta)).all():
                break
            likelihood = likelihood.with_nearest(theta, nonlinear)
    found = search(likelihood, np.random.default_rng(seed), start)
    found = found[np.isfinite(found.value)]
    likelihood = likelihood.with_nearest(found.theta, nonlinear)
    if nonlinear and len(found):
        # A change point is tried between the sample's rows, so it is scanned again among its true neighbours.
        for _ in range(_ROUNDS):
            known = len(found)
            found = scan_switches(likelihood, found)
            if len(found) == known:
                break
            likelihood = likelihood.with_nearest(found.theta[known:], nonlinear)
    return likelihood, found
