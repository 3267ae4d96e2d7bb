"""The wording of a fit's findings: what happened, to which parameters, and what to try."""

from collections.abc import Sequence

import numpy as np

from thetahat.errors import listing
from thetahat.estimate.diagnosis.active import ActiveConstraint
from thetahat.estimate.optimum import Optimum
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array, Mask

Names = tuple[str, ...]


def _assignments(labels: list[str], values: Array, chosen: Mask, symbol: str = "=") -> str:
    return listing(f"{labels[at]} {symbol} {values[at]:.6g}" for at in np.flatnonzero(chosen))


def boundary(
    names: Names, optimum: Optimum, on_bound: Mask, running: Mask, touching: Sequence[ActiveConstraint]
) -> Finding:
    """The best fit is on a bound, or is approached in a limit."""
    transform, estimates = optimum.likelihood.transform, optimum.parameters()
    gaps = np.isin(transform.labels, list(transform.gaps))
    places = [_assignments(transform.labels, estimates, on_bound & ~gaps)] if (on_bound & ~gaps).any() else []
    places += [f"the edge of {transform.gaps[transform.labels[at]].label}" for at in np.flatnonzero(on_bound & gaps)]
    places += [contact.label for contact in touching if contact.kind == "limit"]
    parts = [f"The best fit lies on a bound: {listing(dict.fromkeys(places))}."] if places else []
    if running.any():
        runs = _assignments(transform.labels, estimates, transform.depends_on(running), "->")
        parts.append(f"The best fit is a limit: {runs}.")
    advice = "Standard errors do not apply there, and the intervals are one-sided. A simpler model may fit as well."
    return Finding("boundary", names, " ".join([*parts, advice]))


def separation(names: Names, optimum: Optimum) -> Finding:
    """A predictor splits the outcomes."""
    estimates = optimum.parameters()
    runs = _assignments(optimum.likelihood.transform.labels, estimates, np.isinf(estimates), "->")
    message = (
        f"A predictor splits the outcomes, so the fit improves without end ({runs or listing(names)}). "
        'For finite estimates use prior="jeffreys", or merge the levels that have only one outcome.'
    )
    return Finding("separation", names, message, grave=True)


def unidentified(tangled: Names, determined: Sequence[str], idle: Names) -> Finding:
    """Some parameters trade off exactly, or have no effect."""
    idle, tangled = (idle, tangled) if determined else (tuple(dict.fromkeys(tangled + idle)), ())
    parts = []
    if tangled:
        parts.append(f"The data cannot tell {listing(tangled)} apart. They determine only {listing(determined)}.")
    if idle:
        parts.append(f"The fit stays the same over a range of {listing(idle)}, which the data do not determine.")
    advice = "The values shown are one choice among many. Remove or fix a parameter, or give it a prior."
    return Finding("unidentified", tuple(dict.fromkeys(tangled + idle)), " ".join([*parts, advice]), grave=True)


def no_signal(names: Names) -> Finding:
    """The curve may be nothing but noise."""
    message = (
        f"The curve is not clearly better than a flat line, so its shape may be noise, and the data do not "
        f"determine {listing(names)}. Check that there is a response, or collect more data."
    )
    return Finding("unidentified", names, message, grave=True)


def nonregular(names: Names, touching: Sequence[ActiveConstraint]) -> Finding:
    """The likelihood is not smooth at its maximum."""
    causes = {
        "edge": "a value lies on {}",
        "kink": "the likelihood has a kink or a step at its maximum",
        "bend": "the curve's corner lies on a data point",
        "shape": "{} is -1/2 or less, so the largest values fix the upper end",
    }
    found = dict.fromkeys(causes[c.kind].format(c.label) for c in touching if c.kind in causes)
    cause = "; ".join(found) or "the likelihood has no curvature at its maximum"
    advice = "Use the intervals, which come by simulation."
    message = f"The usual standard errors do not hold for {listing(names)}: {cause}. {advice}"
    return Finding("nonregular", names, message)


def spike(names: Names) -> Finding:
    """The likelihood has no regular maximum."""
    message = (
        f"The likelihood grows without limit through {listing(names)}, and has no regular maximum: the model can put "
        "all its density on values that it fits exactly. The values shown are where the search stopped. If the data "
        "are rounded, say so with rounded(y, step). Otherwise bound or fix these parameters, or give them priors."
    )
    return Finding("unbounded", names, message, grave=True)


def spike_passed(names: Names) -> Finding:
    """The likelihood has a spike, and a regular maximum beside it."""
    message = (
        f"The likelihood grows without limit through {listing(names)}, where the density piles up on single values. "
        "The estimates are the best regular maximum. rounded(y, step), a bound or a prior would remove the spike."
    )
    return Finding("unbounded", names, message)


def not_converged(names: Names) -> Finding:
    """The solver stopped short of a maximum."""
    message = (
        "The search stopped short of a maximum, so the estimates may be wrong. Try start values, bounds that rule out "
        "absurd values, another seed, or a model with fewer parameters."
    )
    return Finding("not_converged", names, message, grave=True)


def multimodal(optimum: Optimum, rival: Array, value: float) -> Finding:
    """Another maximum is nearly as high."""
    transform = optimum.likelihood.transform
    values = transform.constrain(rival)
    with np.errstate(invalid="ignore"):
        errors = np.sqrt(np.diag(optimum.parameter_covariance()))
        apart = ~(np.abs(values - transform.constrain(optimum.theta)) < 0.5 * errors)
    apart = (apart if apart.any() else ~apart) & optimum.free
    message = (
        f"Another maximum is only {max(0.0, optimum.value - value):.2g} lower in log-likelihood: "
        f"{_assignments(transform.labels, values, apart)}. The errors describe the best one alone. "
        "If other knowledge rules one out, add a bound."
    )
    return Finding("multimodal", tuple(transform.labels[at] for at in np.flatnonzero(apart)), message)
