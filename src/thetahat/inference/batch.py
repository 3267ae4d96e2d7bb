"""Intervals for many fits of one model at once: groups, or the replicates of a study."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.errors import ModelError
from thetahat.estimate.estimates import Estimates
from thetahat.inference.calibration import CalibrationOptions
from thetahat.inference.intervals import check_request
from thetahat.inference.poles import without_poles
from thetahat.inference.profile_intervals import batch_ends, normal_deviates
from thetahat.numerics.arrays import Array
from thetahat.numerics.chunks import chunks


class BatchIntervals(NamedTuple):
    """`ends` has shape (members, expressions, 2). Where one is NaN, `intervals` may still find it."""

    ends: Array


def batch_intervals(
    estimates: Estimates,
    exprs: Sequence[Expr],
    level: float = 0.95,
    method: str = "auto",
    side: str = "both",
    seed: int = 0,
) -> BatchIntervals:
    """Intervals for expressions in the user's parameters, at smooth maxima. Every method but "bootstrap" is offered.

    A fit on an edge or at a limit needs its full diagnosis, so give it to `intervals` instead.
    """
    check_request(level, method, side)
    if method == "bootstrap":
        raise ModelError("The bootstrap is a batch of its own: ask each fit for it.")
    estimates = replace(estimates, likelihood=without_poles(estimates))
    z = normal_deviates(level, side)
    options = None if method == "profile" else CalibrationOptions(method == "calibrated", seed=seed)
    ends = np.empty((len(estimates), len(exprs), 2))
    for at in chunks(len(estimates), 2 * len(exprs) * estimates.rows.size * estimates.theta.shape[1]):
        if method in ("wald", "sandwich"):
            ends[at] = _symmetric(estimates[at], exprs, z, method == "sandwich")
        else:
            ends[at] = batch_ends(estimates[at], exprs, z, options)
    return BatchIntervals(ends)


def _symmetric(estimates: Estimates, exprs: Sequence[Expr], z: Array, sandwich: bool) -> Array:
    covariance = estimates.covariance
    if sandwich:
        meat = np.nan_to_num(estimates.likelihood.score_outer_product(estimates.theta, estimates.dataset_index))
        covariance = covariance @ meat @ covariance
    with np.errstate(all="ignore"):
        ends = estimates.values(exprs)[..., None] + z * estimates.errors(exprs, covariance)[..., None]
    return np.where(np.isinf(z), z, ends)
