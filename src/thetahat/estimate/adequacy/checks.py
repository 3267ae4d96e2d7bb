"""Whether each family suits its data: the findings misfit, outliers, ties and dependent. Nothing is simulated."""

import numpy as np

from thetahat.engine import ops
from thetahat.engine.interpreter import data_values
from thetahat.estimate.adequacy import dependent
from thetahat.estimate.adequacy.alternatives import Alternatives, Misfit
from thetahat.estimate.adequacy.error_bars import check_error_bars, may_contradict_error_bars
from thetahat.estimate.adequacy.fitted import FittedBatch, FittedFactor
from thetahat.estimate.adequacy.misfit import may_misfit, misfit_finding, smooth_test
from thetahat.estimate.adequacy.outliers import can_have_outliers, find_outliers, may_have_outliers
from thetahat.estimate.adequacy.serial import find_dependence, may_be_dependent
from thetahat.estimate.adequacy.smooths import saturated_smooths
from thetahat.estimate.adequacy.ties import find_ties, may_have_ties
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.traits import Event
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.likelihood.ranks import has_ranks
from thetahat.numerics.arrays import Mask
from thetahat.tables.data import Data
from thetahat.work import progress

#: Fewer rows than this say too little of a distribution's shape for any check but χ².
_FEWEST_ROWS = 8


@progress("Checking the family")
@np.errstate(all="ignore")
def adequacy(optimum: Optimum, dataset: Data) -> tuple[Finding, ...]:
    """The findings about each factor's family. A fit with a grave finding gets none."""
    optimum = optimum.stepwise
    likelihood = optimum.likelihood
    if optimum.has(Status.GRAVE | Status.CONSTANT_RESPONSE):
        return ()
    checked = [
        (FittedFactor(optimum, factor, dataset), _alternatives(optimum, factor, dataset))
        for factor in likelihood.observations
        if dataset.n >= _FEWEST_ROWS and _is_checked(factor)
    ]
    if likelihood.factorises:
        return tuple(_of_independent_rows(optimum, dataset, checked))
    if scatter := check_error_bars(optimum, dataset.table.names, suspected=False):
        return (scatter.finding,)
    return tuple(_of_dependent_rows(optimum, checked)) if checked else ()


@np.errstate(all="ignore")
def may_be_inadequate(estimates: Estimates) -> Mask:
    """The members for which `adequacy` may find something, at a small part of its cost for each.

    They are regular optima, one for each data set in order, whose columns all have a row for each data set.
    """
    likelihood = estimates.likelihood
    factors = list(filter(_is_checked, likelihood.observations))
    if not likelihood.factorises or likelihood.model.series is not None or any(each.is_partial for each in factors):
        return np.ones(len(estimates), dtype=bool)
    suspect = may_contradict_error_bars(estimates)
    for factor in factors:
        batch = FittedBatch(estimates, factor)
        found = may_have_ties(batch) | may_misfit(batch) | may_have_outliers(batch) | may_be_dependent(batch)
        suspect |= found & (batch.n >= _FEWEST_ROWS)
    return suspect


def _is_checked(factor: Factor) -> bool:
    return factor.response.by_row and factor.distribution.event is Event.NUMBER and has_ranks(factor.distribution)


def _alternatives(optimum: Optimum, factor: Factor, dataset: Data) -> Alternatives:
    has_zero = bool(data_values(factor.seen * ops.equal(factor.response, 0), optimum.likelihood.rows).any())
    return Alternatives(optimum.likelihood.model, factor, dataset.table.names, has_zero)


def _of_independent_rows(
    optimum: Optimum, dataset: Data, checked: list[tuple[FittedFactor, Alternatives]]
) -> list[Finding]:
    ties = [find_ties(fitted.on_own_rows, alternatives) for fitted, alternatives in checked]
    # Ranks in a few clumps say nothing of the family until the rounding or the heap is in the model.
    misfits = [None if tied else smooth_test(each.on_own_rows) for (each, _), tied in zip(checked, ties, strict=True)]
    suspected = any(misfit and misfit[0] is not Misfit.SKEW for misfit in misfits)
    scatter = check_error_bars(optimum, dataset.table.names, suspected)
    found = [scatter.finding] if scatter else []
    for (fitted, alternatives), tied, misfit in zip(checked, ties, misfits, strict=True):
        cause = scatter.kind if scatter and scatter.factor is fitted.factor else None
        if misfit and cause is None:
            found.append(misfit_finding(fitted, *misfit, alternatives))
        if cause is not Misfit.SPREAD:  # beside error bars that are too small, ordinary rows look far out
            found += find_outliers(fitted, alternatives)
        found += tied
        found += find_dependence(fitted.on_own_rows, alternatives)
    return found


def _of_dependent_rows(optimum: Optimum, checked: list[tuple[FittedFactor, Alternatives]]) -> list[Finding]:
    predictive = optimum.likelihood.predictive(optimum.theta, optimum.likelihood.rows)
    found = saturated_smooths(optimum.likelihood, predictive)
    far_rows = np.empty(0, dtype=np.intp)
    for fitted, alternatives in checked:
        found += dependent.conditional_misfit(fitted, predictive, alternatives)
        if can_have_outliers(fitted):
            rows = dependent.outlying_rows(fitted, predictive)
            found += dependent.conditional_outliers(fitted, rows, alternatives)
            far_rows = np.append(far_rows, rows)
    return found + dependent.outlying_groups(optimum, predictive, far_rows)
