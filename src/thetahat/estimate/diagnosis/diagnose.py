"""From the ends of a search to a Solution: the best regular maximum, its covariance and its findings."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.estimate.diagnosis import messages
from thetahat.estimate.diagnosis.counting import count_data
from thetahat.estimate.diagnosis.diagnostics import OptimumDiagnostics, names_of
from thetahat.estimate.diagnosis.regularity import is_peak, rising_logarithms, spike_coordinates
from thetahat.estimate.diagnosis.signal import shapeless
from thetahat.estimate.optimum import Optimum
from thetahat.findings import Finding, all_clear
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.optimize.maximise import maximise
from thetahat.optimize.trust_region import OptimizeResult, first_dataset

#: Another maximum within this much log-likelihood lies inside a 95 % interval's reach.
_NEARLY_AS_GOOD = 2.0


@np.errstate(all="ignore")
def diagnose(likelihood: LogLikelihood, ends: OptimizeResult) -> Optimum:
    """Judge the ends of climbs on a problem's own rows, of which earlier ones win ties. At least one must be finite."""
    objective = likelihood
    ends = ends if np.isfinite(ends.value).all() else ends[np.isfinite(ends.value)]
    spikes = _spikes(likelihood, objective, ends, poles=False)
    if 0 < len(spikes) < len(ends):
        spikes = _spikes(likelihood, objective, ends, poles=True)
    optimum = None
    # A climb that stalled a hair above a converged one is the same maximum.
    values = np.where(ends.converged, ends.value, ends.value - 1e-4)
    while optimum is None and len(spikes) < len(ends):
        values[list(spikes)] = -np.inf
        best = int(np.argmax(values >= values.max() - 1e-7 - 1e-13 * abs(values.max())))
        judgement = OptimumDiagnostics(likelihood, objective, ends[[best]])
        if judgement.spike.any():
            spikes[best] = judgement.spike
        elif peak := _peak_beyond(judgement, ends.value[best]):
            return diagnose(likelihood, OptimizeResult.join([peak, ends]))
        else:
            optimum = judgement.optimum()
    if spikes:
        first = min(spikes)
        if (
            optimum is None
            or optimum.has("not_converged", "unidentified")
            or _is_exact(objective, ends.theta[first], optimum)
        ):
            optimum = _on_spike(likelihood, objective, ends[[first]], spikes[first])
        else:
            passed = messages.spike_passed(names_of(likelihood, spikes[first]))
            optimum = replace(optimum, findings=(*optimum.findings, passed))
    assert optimum is not None
    if not np.isinf(optimum.loglik):
        regular = [i for i in range(len(ends)) if ends.converged[i] and i not in spikes]
        optimum = _with_rivals(optimum, ends[regular])
    lacking = [finding for finding in count_data(likelihood) if finding.grave or not optimum.findings]
    if not lacking and all_clear(optimum.findings):
        optimum = _with_signal(optimum)
    return replace(optimum, findings=(*lacking, *likelihood.findings(), *optimum.findings))


def _spikes(likelihood: LogLikelihood, objective: LogLikelihood, ends: OptimizeResult, poles: bool) -> dict[int, Mask]:
    found = {i: spike_coordinates(likelihood, objective, ends[[i]], poles) for i in range(len(ends))}
    return {i: coordinates for i, coordinates in found.items() if coordinates.any()}


def _peak_beyond(judgement: OptimumDiagnostics, value: float) -> OptimizeResult | None:
    """A plain peak, if a walk toward a limit gained much because it came upon one."""
    if not judgement.diverging or not judgement.end.value[0] > value + 1:
        return None
    reached = maximise(judgement.objective, judgement.end.theta, iterations=30)
    return reached if is_peak(judgement.objective, reached, first_dataset(1), judgement.free)[0] else None


def _with_signal(optimum: Optimum) -> Optimum:
    lost = shapeless(optimum.likelihood, optimum.theta[None], first_dataset(1))[0]
    if not lost.any():
        return optimum
    finding = messages.no_signal(names_of(optimum.likelihood, lost))
    return replace(optimum, doubtful=optimum.doubtful | lost, findings=(finding, *optimum.findings))


def _is_exact(objective: LogLikelihood, spike: Array, optimum: Optimum) -> bool:
    """Whether a spike is better on every row, as when a curve passes through all the points."""
    rows = objective.pointwise(np.stack([spike, optimum.theta]))
    return bool((rows[0] >= rows[1]).all())


def _on_spike(likelihood: LogLikelihood, objective: LogLikelihood, end: OptimizeResult, running: Mask) -> Optimum:
    theta, size = end.theta[0], len(running)
    steady = rising_logarithms(likelihood, end)
    diverging = {int(at): float(np.copysign(np.inf, end.score[0, at])) for at in np.flatnonzero(steady)}
    finding = messages.spike(names_of(likelihood, running))
    everything = objective.low < objective.high
    return Optimum(
        likelihood,
        theta,
        np.inf,
        np.inf,
        end.information[0],
        np.zeros((size, size)),
        everything,
        np.empty((size, 0)),
        diverging,
        (finding,),
    )


def _with_rivals(optimum: Optimum, ends: OptimizeResult) -> Optimum:
    """Note the other maxima. One that gives every row the same likelihood is only a relabelling."""
    ends = ends[(ends.theta != optimum.theta).any(axis=1) & (ends.value > optimum.value - 25)]
    if not len(ends):
        return optimum
    ends = ends[np.argsort(-ends.value, kind="stable")]
    rows = optimum.likelihood.pointwise(np.concatenate([optimum.theta[None], ends.theta]))
    kept = [0]
    for i in range(1, len(rows)):
        if all(np.abs(rows[i] - rows[other]).max() > 0.02 for other in kept):
            kept.append(i)
    rivals = ends[np.array(kept[1:], dtype=np.intp) - 1]
    findings: tuple[Finding, ...] = optimum.findings
    if (
        len(rivals)
        and rivals.value[0] > optimum.value - _NEARLY_AS_GOOD
        and not optimum.has("nonregular", "unidentified")
    ):
        findings += (messages.multimodal(optimum, rivals.theta[0], float(rivals.value[0])),)
    return replace(optimum, rivals=rivals.theta, findings=findings)
