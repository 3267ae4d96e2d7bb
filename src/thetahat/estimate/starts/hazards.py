"""Starts for a hazard that is written as an expression: it is drawn so that it is near the crude rate of events."""

from __future__ import annotations

import math

import numpy as np

from thetahat.engine.graph import GATHER, ZERO, gather, substitute, unknowns
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.sampler import StartSampler
from thetahat.language.factor import Factor
from thetahat.language.model import Model

#: The standard deviation of the logarithm of a random candidate's hazard, about the crude rate.
_LOG_SPREAD = 0.7


def crude_rate(factor: Factor, rows: Rows) -> float:
    """Events over the time at risk: the estimate of a constant hazard."""
    entry = factor.distribution.support().low
    exposure = on_rows(factor.latest - (ZERO if entry.has_parameters else entry), rows)
    events = on_rows(factor.seen + (factor.ends[1] < math.inf), rows) > 0 if not factor.is_exact else 1.0
    usable = np.isfinite(exposure) & (exposure > 0)
    weights = rows.frequencies * usable
    total = float(weights @ np.where(usable, exposure, 0.0))
    return max(float(np.sum(weights * events)), 0.5) / total if total > 0 else 1.0


def match_hazards(sampler: StartSampler, factor: Factor, model: Model) -> None:
    """Draw the open parameters of the factor's written hazards. In a formula all but the intercept start at 0."""
    for hazard in factor.distribution.written_hazards(factor.latest):
        leaves = [leaf for leaf in unknowns([hazard.value]) if leaf.op is GATHER and leaf.name in sampler.open]
        formulas = {
            leaf.name
            for leaf in leaves
            if leaf.name in model.predictors and model.predictors[leaf.name].coefficients[0] == "Intercept"
        }
        slopes = [leaf for leaf in leaves if leaf.name in formulas and leaf is not gather(leaf.name, 0)]
        scatter = _LOG_SPREAD * sampler.rng.standard_normal(sampler.count) * sampler.random_mask
        target = crude_rate(factor, sampler.rows) * np.exp(scatter)
        sampler.match(substitute([hazard.value], dict.fromkeys(slopes, ZERO))[0], target)
        for name in formulas - sampler.open:
            at = sampler.transform.positions([name])[1:]
            sampler.theta[:, at] = np.clip(0.0, sampler.transform.low[at], sampler.transform.high[at])
