"""An optimum's status in words: what happened, to which parameters, and what to try."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from thetahat.errors import listing
from thetahat.estimate.diagnosis.active import ActiveConstraint
from thetahat.estimate.diagnosis.diagnostics import OptimumDiagnostics
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.findings import Finding
from thetahat.language.binding import ROW
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.curvature import conditional_errors

#: Maxima this close in log-likelihood differ only by the solver's error.
_EQUALLY_HIGH = 1e-6

_NONREGULAR_CAUSES = {
    Status.ON_EDGE: "a value lies on {}",
    Status.ON_KINK: "the likelihood has a kink or a step at its maximum",
    Status.ON_CORNER: "the curve's corner lies on a data point",
    Status.IRREGULAR_REGION: "{}, so the largest values fix the upper end",
}


def findings_of(optimum: Optimum, diagnostics: OptimumDiagnostics | None, rival_values: Array) -> tuple[Finding, ...]:
    """One finding for each group of flags. `diagnostics` has the details; an optimum on a spike has none."""
    if diagnostics is None:
        return (_on_spike(optimum),)
    wordings: dict[Status, Callable[[], Finding]] = {
        Status.NO_SIGNAL: lambda: _no_signal(optimum),
        Status.SEPARATED: lambda: _separation(optimum),
        Status.BOUNDARY: lambda: _boundary(optimum, diagnostics.active),
        Status.ON_RIDGE | Status.FLAT: lambda: _unidentified(optimum, diagnostics),
        Status.NONREGULAR: lambda: _nonregular(optimum, diagnostics.active),
        Status.NOT_CONVERGED: lambda: _not_converged(optimum),
        Status.BESIDE_SPIKE: lambda: _beside_spike(optimum),
        Status.MULTIMODAL: lambda: _multimodal(optimum, float(rival_values[0])),
    }
    found = (word() for status, word in wordings.items() if optimum.has(status))
    return tuple(_with_advice_on_latents(optimum, finding) if finding.grave else finding for finding in found)


def _with_advice_on_latents(optimum: Optimum, finding: Finding) -> Finding:
    """Levels with a known law are estimated one by one, which may fail where integrating them out would not."""
    model = optimum.likelihood.model
    groupings = {*model.label_columns, ROW}
    candidates = [name for name in optimum.likelihood.priors if groupings & set(model.index_columns.get(name, ()))]
    if not candidates:
        return finding
    advice = f"{candidates[0]} has a prior. If it is a random effect, start that line with the word latent."
    return replace(finding, message=f"{finding.message} {advice}")


def _labels(optimum: Optimum, parameters: Mask) -> tuple[str, ...]:
    return tuple(optimum.likelihood.transform.labels[at] for at in np.flatnonzero(parameters))


def _names(optimum: Optimum, status: Status) -> tuple[str, ...]:
    """The user's parameters that depend on the coordinates with this status."""
    return _labels(optimum, optimum.likelihood.transform.depends_on(optimum.where(status)))


def _assignments(optimum: Optimum, values: Array, chosen: Mask, symbol: str = "=") -> str:
    labels = optimum.likelihood.transform.labels
    return listing(f"{labels[at]} {symbol} {values[at]:.6g}" for at in np.flatnonzero(chosen))


def _boundary(optimum: Optimum, active: Sequence[ActiveConstraint]) -> Finding:
    transform, estimates = optimum.likelihood.transform, optimum.parameters()
    at_bound, is_gap = optimum.where(Status.AT_BOUND), np.isin(transform.labels, list(transform.gaps))
    places = []
    if (held := transform.with_blocks_on_sides(at_bound & ~is_gap, optimum.theta, at_bound)).any():
        places.append(_assignments(optimum, estimates, held))
    places += transform.edges(optimum.theta, at_bound)
    places += [f"the edge of {transform.gaps[name].label}" for name in _labels(optimum, at_bound & is_gap)]
    places += [constraint.label for constraint in active if constraint.status is Status.ON_CONSTRAINT]
    sentences = []
    if places:
        sentences.append(f"The best fit lies on a bound: {listing(dict.fromkeys(places))}.")
    if optimum.has(Status.DIVERGING):
        diverging = transform.depends_on(np.isin(np.arange(transform.size), list(optimum.diverging)))
        sentences.append(f"The best fit is a limit: {_assignments(optimum, estimates, diverging, '->')}.")
    correlations = transform.positions(transform.correlations)
    if optimum.where(Status.DIVERGING)[correlations].any():
        sentences.append("The covariance matrix is singular.")
    sentences.append("Standard errors do not apply there, and the intervals are one-sided.")
    sentences.append("A simpler model may fit as well.")
    return Finding("boundary", _labels(optimum, optimum.affected(optimum.where(Status.BOUNDARY))), " ".join(sentences))


def _separation(optimum: Optimum) -> Finding:
    names, estimates = _names(optimum, Status.SEPARATED), optimum.parameters()
    limits = _assignments(optimum, estimates, np.isinf(estimates), "->")
    # Jeffreys' prior needs a dense matrix.
    remedy = 'use prior="jeffreys"' if optimum.likelihood.blocks is None else "give the levels a prior"
    message = (
        f"A predictor splits the outcomes, so the fit improves without end ({limits or listing(names)}). "
        f"For finite estimates {remedy}, or merge the levels that have only one outcome."
    )
    return Finding("separation", names, message, grave=True)


def _unidentified(optimum: Optimum, diagnostics: OptimumDiagnostics) -> Finding:
    scale, determined = conditional_errors(diagnostics.curvature), diagnostics.ridges.determined
    confounded = _labels(optimum, optimum.likelihood.transform.changes_along(optimum.theta, optimum.ridges, scale))
    flat = _names(optimum, Status.FLAT)
    names = tuple(dict.fromkeys(confounded + flat))
    sentences = []
    if determined:
        sentences.append(
            f"The data cannot tell {listing(confounded)} apart. They determine only {listing(determined)}."
        )
    if undetermined := flat if determined else names:
        sentences.append(
            f"The fit stays the same over a range of {listing(undetermined)}, which the data do not determine."
        )
    sentences.append("The values shown are one choice among many. Remove or fix a parameter, or give it a prior.")
    return Finding("unidentified", names, " ".join(sentences), grave=True)


def _no_signal(optimum: Optimum) -> Finding:
    names = _names(optimum, Status.NO_SIGNAL)
    message = (
        f"The curve is not clearly better than a flat line, so its shape may be noise, and the data do not "
        f"determine {listing(names)}. Check that there is a response, or collect more data."
    )
    return Finding("unidentified", names, message, grave=True)


def _nonregular(optimum: Optimum, active: Sequence[ActiveConstraint]) -> Finding:
    names = _names(optimum, Status.NONREGULAR)
    causes = (_NONREGULAR_CAUSES[each.status].format(each.label) for each in active if each.status & Status.NONREGULAR)
    cause = "; ".join(dict.fromkeys(causes)) or "the likelihood has no curvature at its maximum"
    advice = "Use the intervals, which come by simulation."
    return Finding(
        "nonregular", names, f"The usual standard errors do not hold for {listing(names)}: {cause}. {advice}"
    )


def _on_spike(optimum: Optimum) -> Finding:
    names = _names(optimum, Status.ON_SPIKE)
    message = (
        f"The likelihood grows without limit through {listing(names)}, and has no regular maximum: the model can put "
        "all its density on values that it fits exactly. The values shown are where the search stopped. If the data "
        "are rounded, say so with rounded(y, step). Otherwise bound or fix these parameters, or give them priors."
    )
    return Finding("unbounded", names, message, grave=True)


def _beside_spike(optimum: Optimum) -> Finding:
    names = _names(optimum, Status.BESIDE_SPIKE)
    message = (
        f"The likelihood grows without limit through {listing(names)}, where the density piles up on single values. "
        "The estimates are the best regular maximum. rounded(y, step), a bound or a prior would remove the spike."
    )
    return Finding("unbounded", names, message)


def _not_converged(optimum: Optimum) -> Finding:
    message = (
        "The search stopped short of a maximum, so the estimates may be wrong. Try start values, bounds that rule out "
        "absurd values, another seed, or a model with fewer parameters."
    )
    return Finding("not_converged", _names(optimum, Status.NOT_CONVERGED), message, grave=True)


def _multimodal(optimum: Optimum, rival_value: float) -> Finding:
    apart = optimum.where(Status.MULTIMODAL)
    rival = _assignments(optimum, optimum.likelihood.transform.constrain(optimum.rivals[0]), apart)
    gap = optimum.value - rival_value
    height = "fits equally well" if gap < _EQUALLY_HIGH else f"is only {gap:.2g} lower in log-likelihood"
    message = (
        f"Another maximum {height}: {rival}. "
        "The errors describe the one shown alone. If other knowledge rules one out, add a bound."
    )
    return Finding("multimodal", _labels(optimum, apart), message)
