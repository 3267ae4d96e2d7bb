"""Competing risks: censored factors that share one time, each with an event of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from thetahat.engine.graph import ZERO
from thetahat.errors import ModelError
from thetahat.families.competing import FirstOf
from thetahat.language.factor import Factor


def compete(first: Factor, second: Factor) -> bool:
    """Whether two factors describe different events on one time."""
    both_censored = first.is_censored and second.is_censored and first.response.by_row
    return both_censored and first.response is second.response and first.seen is not second.seen


def check_cause(factor: Factor) -> None:
    """Refuse a competing cause whose times could tie with another's."""
    distribution = factor.distribution
    if distribution.discrete or distribution.is_semicontinuous or distribution.is_circular:
        raise ModelError(
            f"Competing risks on {factor.label} need continuous times, which cannot tie, but this {distribution.name} "
            "gives none. Use a family of lifetimes, such as weibull(shape, scale)."
        )


def causes_of(observations: Sequence[Factor], which: int) -> list[int]:
    """The positions of the factors that share the time of this one, itself included."""
    return [at for at, other in enumerate(observations) if at == which or compete(observations[which], other)]


def response_factor(observations: Sequence[Factor], which: int) -> Factor:
    """The factor of a response alone, which a prediction is about. Under competing risks it is the first time."""
    causes = [observations[at] for at in causes_of(observations, which)]
    if len(causes) == 1:
        return causes[0].marginal
    seen = sum((cause.seen for cause in causes), ZERO)
    distribution = FirstOf([cause.distribution for cause in causes])
    return replace(causes[0], parts=(causes[0].response, seen), distribution=distribution, event_label="")
