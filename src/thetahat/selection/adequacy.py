"""Whether the best families of a ranking fit at all."""

import math
from collections.abc import Mapping
from typing import Any

from thetahat.errors import FitError
from thetahat.findings import Finding
from thetahat.fitting.result import Fit

#: A family with a smaller p-value fits poorly.
POOR = 0.01
_REPS = 199


def adequacy(fit: Fit) -> float:
    """The p-value of the fit's test of goodness, or NaN if it has none."""
    try:
        return float(fit.goodness(reps=_REPS).pvalue)
    except FitError:
        return math.nan


def poor_best(p_values: Mapping[Any, float]) -> list[Finding]:
    """A finding if the first of the tested families is rejected."""
    best, p = next(iter(p_values.items()), (None, math.nan))
    if not p <= POOR:
        return []
    passing = [name for name, other in p_values.items() if other > POOR]
    advice = (
        f"{passing[0]} passes the test."
        if passing
        else "Look at the plot, and try shifted forms, mixtures, covariates, or rounded(y, step) for coarse values."
    )
    return [Finding("misfit", (str(best),), f"Even the best family, {best}, fits poorly (p = {p:.2g}). {advice}")]
