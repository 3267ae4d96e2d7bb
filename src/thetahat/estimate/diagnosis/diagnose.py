"""From the results of a search to an Optimum: the best regular maximum, its status and its findings."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.estimate.diagnosis import messages
from thetahat.estimate.diagnosis.bounds import higher_off_bounds
from thetahat.estimate.diagnosis.counting import count_data
from thetahat.estimate.diagnosis.diagnostics import OptimumDiagnostics
from thetahat.estimate.diagnosis.regularity import spike_coordinates
from thetahat.estimate.diagnosis.signal import without_signal
from thetahat.estimate.diagnosis.twins import APART, is_relabelling
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status, flag
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.covariance import FactoredCovariance
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

# All of these are in units of log-likelihood.
#: Another maximum within this much lies inside a 95 % interval, and is reported.
_NEARLY_AS_GOOD = 2.0
#: Other maxima within this much are kept, as starts for constrained fits.
_WORTH_KEEPING = 25.0
#: Two maxima that give each unit the same log-likelihood to within this are twins.
_SAME_SOLUTION = 0.02
#: A run that stalled less than this above a converged one found the same maximum.
_STALLED_MARGIN = 1e-4
#: Values this close, absolutely and relatively, are a tie.
_TIE, _RELATIVE_TIE = 1e-7, 1e-13
#: How often the diagnosis starts again from a higher point.
_MOST_RESTARTS = 4


@np.errstate(all="ignore")
def diagnose(likelihood: LogLikelihood, results: OptimizeResult) -> Optimum:
    """Judge the results of runs on a likelihood's own rows. Earlier ones win ties. At least one must be finite."""
    if likelihood.stepwise is not None:
        return replace(diagnose(likelihood.stepwise, results), likelihood=likelihood)
    if not np.isfinite(results.value).all():
        results = results[np.isfinite(results.value)]
    spikes = _spikes(likelihood, results)
    diagnostics = None
    restarts = 0
    while diagnostics is None and len(spikes) < len(results):
        best = best_result(results, excluded=list(spikes))
        result = results[[best]]
        candidate = OptimumDiagnostics(likelihood, result)
        if candidate.spike.any():
            spikes[best] = candidate.spike
        elif restarts < _MOST_RESTARTS and (higher := _higher_start(candidate, result)):
            restarts += 1
            results = results[np.arange(len(results))]
            results[np.array([best])] = higher
            spikes = _spikes(likelihood, results) | spikes
        else:
            diagnostics = candidate

    optimum = None if diagnostics is None else diagnostics.optimum()
    if spikes:
        first = min(spikes)
        if optimum is not None and _stands_beside_spike(optimum, results.theta[first]):
            optimum = optimum.with_status(flag(Status.BESIDE_SPIKE, spikes[first]))
        else:
            optimum, diagnostics = _on_spike(likelihood, results[[first]], spikes[first]), None
    assert optimum is not None

    rivals = results[:0]
    if not np.isinf(optimum.loglik):
        rivals = distinct_rivals(
            optimum, results[[i for i in np.flatnonzero(results.converged).tolist() if i not in spikes]]
        )
        optimum = _with_rivals(optimum, rivals)
    # A finding that is not grave would only repeat what any other says.
    lacking = [finding for finding in count_data(likelihood) if finding.grave or not optimum.status.any()]
    if not lacking and not optimum.has(Status.GRAVE):
        noise = without_signal(likelihood, optimum.theta[None], first_dataset(1))[0]
        optimum = optimum.with_status(flag(Status.NO_SIGNAL | Status.NO_STANDARD_ERROR, noise))
    if optimum.status.any():
        optimum = replace(optimum, findings=messages.findings_of(optimum, diagnostics, rivals.value))
    return optimum.with_findings([*lacking, *likelihood.findings()])


def best_result(results: OptimizeResult, excluded: list[int]) -> int:
    """The position of the highest result. Among ties, the first that converged."""
    values = np.where(results.converged, results.value, results.value - _STALLED_MARGIN)
    values[excluded] = -np.inf
    return int(np.argmax(values >= values.max() - _TIE - _RELATIVE_TIE * abs(values.max())))


def _spikes(likelihood: LogLikelihood, results: OptimizeResult) -> dict[int, Mask]:
    """The position of each run that ended in an infinite likelihood -> the coordinates that took it there."""

    def find(poles: bool) -> dict[int, Mask]:
        found = {i: spike_coordinates(likelihood, results[[i]], poles) for i in range(len(results))}
        return {i: coordinates for i, coordinates in found.items() if coordinates.any()}

    spikes = find(poles=False)
    return find(poles=True) if 0 < len(spikes) < len(results) else spikes


def _higher_start(diagnostics: OptimumDiagnostics, result: OptimizeResult) -> OptimizeResult | None:
    """A point from which to diagnose again: one off a bound that is no maximum, or one to which the scans led."""
    reached = diagnostics.result
    if higher := higher_off_bounds(diagnostics.likelihood, reached):
        return higher
    moved = reached.value[0] > result.value[0] + _NEARLY_AS_GOOD
    return reached if moved and reached.converged[0] and not diagnostics.limits else None


def _stands_beside_spike(optimum: Optimum, spike: Array) -> bool:
    """Whether a maximum is worth reporting although the likelihood is infinite elsewhere.

    It is not if the spike is better on every row, as when a curve passes through all the points.
    """
    if optimum.has(Status.NOT_CONVERGED | Status.UNIDENTIFIED):
        return False
    on_spike, at_optimum = optimum.likelihood.pointwise(np.stack([spike, optimum.theta]))
    return not (on_spike >= at_optimum).all()


def _on_spike(likelihood: LogLikelihood, result: OptimizeResult, spike: Mask) -> Optimum:
    size, blocks = len(spike), likelihood.blocks
    rising = np.flatnonzero(result.rising_logarithms(likelihood.transform.logged)[0]).tolist()
    return Optimum(
        likelihood,
        result.theta[0],
        value=np.inf,
        loglik=np.inf,
        compact_information=result.compact_information[0],
        compact_covariance=np.zeros((size, size)) if blocks is None else FactoredCovariance.zeros(blocks),
        status=flag(Status.ON_SPIKE, spike) | flag(Status.NO_STANDARD_ERROR, likelihood.free),
        ridges=np.empty((size, 0)),
        diverging={at: float(np.copysign(np.inf, result.score[0, at])) for at in rising},
    )


def distinct_rivals(optimum: Optimum, maxima: OptimizeResult) -> OptimizeResult:
    """Those of the maxima that are other solutions, each once, best first."""
    maxima = maxima[(maxima.theta != optimum.theta).any(axis=1) & (maxima.value > optimum.value - _WORTH_KEEPING)]
    if not len(maxima):
        return maxima
    maxima = maxima[np.argsort(-maxima.value, kind="stable")]
    own, *others = optimum.likelihood.pointwise(np.vstack([optimum.theta, maxima.theta]))
    seen: list[Array] = []
    kept = []
    for i, pointwise in enumerate(others):
        if any(_are_twins(pointwise, earlier) for earlier in seen):
            continue
        if _are_twins(pointwise, own) and (optimum.has(Status.GRAVE) or is_relabelling(optimum, maxima.theta[i])):
            continue
        seen.append(pointwise)
        kept.append(i)
    return maxima[kept]


def _are_twins(pointwise: Array, other: Array) -> bool:
    return not np.abs(pointwise - other).max() > _SAME_SOLUTION


def _with_rivals(optimum: Optimum, rivals: OptimizeResult) -> Optimum:
    if not len(rivals):
        return optimum
    optimum = replace(optimum, rivals=rivals.theta)
    if rivals.value[0] <= optimum.value - _NEARLY_AS_GOOD or optimum.has(Status.NONREGULAR | Status.UNIDENTIFIED):
        return optimum
    transform = optimum.likelihood.transform
    distances = np.abs(transform.constrain(rivals.theta[0]) - transform.constrain(optimum.theta))
    apart = ~(distances < APART * optimum.parameter_errors()) & optimum.free
    return optimum.with_status(flag(Status.MULTIMODAL, apart if apart.any() else optimum.free))
