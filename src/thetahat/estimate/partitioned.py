"""The search and the checks of the family, for a likelihood that holds only a sample of its rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from thetahat.estimate.adequacy.checks import adequacy
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.search import counted_search, is_unimodal, search
from thetahat.estimate.starts.change_points import scan_switches
from thetahat.estimate.status import Status
from thetahat.estimate.tally import SearchResult
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.optimize.maximise import maximise
from thetahat.optimize.result import distinct
from thetahat.tables.data import Data

_ROUNDS = 12


@np.errstate(all="ignore")
def search_partitions(
    likelihood: LogLikelihood, seed: int, start: Mapping[str, float], thorough: bool = False
) -> tuple[LogLikelihood, SearchResult]:
    """As `counted_search`. It also gives the likelihood whose sample has gained the rows that the maxima depend on."""
    nonlinear = not is_unimodal(likelihood)
    if any(constraint.slack.by_row for constraint in likelihood.row_term.constraints):
        # Cutting planes: rows that the sample's optimum makes impossible join the sample, until there are none.
        for _ in range(_ROUNDS):
            found = search(likelihood.on(likelihood.rows), np.random.default_rng(seed), start)
            theta = found.theta[distinct(found.value, 3)]
            if np.isfinite(likelihood.value(theta)).all():
                break
            likelihood = likelihood.with_nearest_rows(theta, nonlinear)
    counted = counted_search(likelihood, np.random.default_rng(seed), start, thorough=thorough)
    possible = np.isfinite(counted.maxima.value)
    found = counted.maxima[possible]
    counted = replace(counted, maxima=found, counts=counted.counts[possible])
    likelihood = likelihood.with_nearest_rows(found.theta, nonlinear)
    if nonlinear and len(found):
        # A change point is tried between the sample's rows, so it is scanned again among its true neighbours.
        for _ in range(_ROUNDS):
            known = len(found)
            found = scan_switches(likelihood, found)
            if len(found) == known:
                break
            likelihood = likelihood.with_nearest_rows(found.theta[known:], nonlinear)
    return likelihood, counted.extended_to(found) if len(found) else counted


def adequacy_on_sample(optimum: Optimum, dataset: Data) -> tuple[Finding, ...]:
    """As `adequacy`. Misfit and ties are judged on the random rows, and outliers are sought in the whole table."""
    if optimum.has(Status.GRAVE | Status.CONSTANT_RESPONSE):
        return ()
    random = dataset.with_sample(optimum.likelihood.with_random_rows().rows)
    where = f" (Seen in a random {random.rows.size:,} of the rows.)"
    shapes = [replace(f, message=f.message + where) for f in _adequacy_of(optimum, random) if f.kind != "outliers"]
    # The least likely rows count once each among a sample that weighs as much as the table.
    weighted = dataset.with_sample(optimum.likelihood.with_least_likely_rows(optimum.theta).rows)
    return (*shapes, *(f for f in _adequacy_of(optimum, weighted) if f.kind == "outliers"))


def _adequacy_of(optimum: Optimum, sample: Data) -> tuple[Finding, ...]:
    """The checks allow for estimation from the same rows, so the model is fitted to these again."""
    likelihood = optimum.likelihood.on(sample.rows)
    result = maximise(likelihood, optimum.theta[None])
    if not np.isfinite(result.value[0]):
        return ()
    refitted = diagnose(likelihood, result)
    # A rare level may be separated in the sample alone, which says nothing against checking the other rows.
    status = refitted.status & ~int(Status.SEPARATED | Status.UNIDENTIFIED)
    return adequacy(replace(refitted, status=status), replace(sample, whole=None))
