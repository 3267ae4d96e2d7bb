"""When a test may stop simulating. The rules apply only to defaults, and only if the whole simulation is not quick."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from thetahat.numerics.arrays import Array

#: The refitted rows, as `evaluation_cost` counts them, that take a fraction of a second.
_QUICK = 5e5
#: A smaller chunk of replicates would spend its time outside the likelihood.
_LEAST_CHUNK = 25
#: The levels at which a p-value is usually judged.
_USUAL_LEVELS = np.array([0.01, 0.05, 0.1])
#: An asymptotic p-value below this is too far from the usual levels for a small sample to explain.
_FAR_BELOW_LEVELS = 1e-3
#: A simulated p-value up to this level rests on all the replicates.
_FULL_PRECISION = 0.05
#: A simulated mean is relied on from this many replicates, to within this many of its standard errors.
_FEWEST_FOR_MEAN, _MEAN_ERRORS = 200, 2.5
#: A simulated statistic this near the observed one is the same outcome, refitted less precisely.
_TIE = 1e-3


def is_quick(cost: float, reps: int) -> bool:
    """Whether that many replicates, each as long as a fit to `cost` rows, take too little time to be worth saving."""
    return cost * reps <= _QUICK


def between_checks(cost: float) -> int:
    """How many replicates to draw before asking again whether they suffice."""
    return max(_LEAST_CHUNK, int(_QUICK // cost))


def is_far_below_levels(pvalue: float) -> bool:
    """Whether an asymptotic p-value rejects at the usual levels, whatever a simulation would make of it."""
    return pvalue <= _FAR_BELOW_LEVELS


def may_change_verdict(pvalue: float) -> bool:
    """Whether Bartlett's correction could take a p-value across a usual level. In a small sample χ² is too eager."""
    return not is_far_below_levels(pvalue) and pvalue < _USUAL_LEVELS[-1]


def bartlett_pvalue(statistic: float, df: int, mean: Array | float) -> Array:
    """The χ² tail of a statistic that is scaled by its mean under the null."""
    return np.asarray(special.chdtrc(df, statistic * df / mean))


def mean_suffices(statistic: float, df: int, chunks: Sequence[Array]) -> bool:
    """Whether the error of the simulated statistics' mean leaves Bartlett's p-value on one side of each usual level."""
    drawn = np.concatenate(chunks)
    drawn = drawn[~np.isnan(drawn)]
    if len(drawn) < _FEWEST_FOR_MEAN or not drawn.mean() > 0:
        return False
    margin = _MEAN_ERRORS * drawn.std() / drawn.mean() / math.sqrt(len(drawn))
    low, high = bartlett_pvalue(statistic, df, drawn.mean() * np.exp([-margin, margin]))
    return not ((low <= _USUAL_LEVELS) & (high >= _USUAL_LEVELS)).any()


def exceeds(drawn: Array, statistic: float) -> Array:
    """Which simulated statistics are at least the observed one. A failed one, NaN, is not."""
    return np.asarray(drawn >= statistic - _TIE)


def stopping_point(statistic: float, reps: int, drawn: Array) -> int | None:
    """How many of the statistics drawn so far settle a Monte Carlo p-value, or None if it needs more, up to `reps`.

    It stops at the h-th that exceeds the observed one, and h over their number is then an exact p-value (Besag and
    Clifford 1991). With h a twentieth of the replicates, no p-value of 0.05 or less changes.
    """
    exceeding = np.flatnonzero(exceeds(drawn, statistic))
    enough = math.ceil(_FULL_PRECISION * (reps + 1))
    return int(exceeding[enough - 1]) + 1 if len(exceeding) >= enough else None


def rank_suffices(statistic: float, reps: int, chunks: Sequence[Array]) -> bool:
    """Whether the simulation has reached its `stopping_point`."""
    return stopping_point(statistic, reps, np.concatenate(chunks)) is not None
