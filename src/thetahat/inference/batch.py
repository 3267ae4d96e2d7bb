"""Intervals for many fits of one model at once: groups, or the replicates of a study."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.errors import ModelError
from thetahat.estimate.estimates import Estimates
from thetahat.inference.calibration import Bounds, Effort, batch_bounds, normal_deviates
from thetahat.inference.intervals import check_request
from thetahat.inference.poles import without_poles
from thetahat.numerics.arrays import Array
from thetahat.numerics.chunks import slices

_CHUNK = 1 << 21  # profiles × rows × parameters


def batch_intervals(
    estimates: Estimates,
    exprs: Sequence[Expr],
    level: float = 0.95,
    method: str = "auto",
    side: str = "both",
    seed: int = 0,
) -> Bounds:
    """Intervals for expressions in the user's parameters, at smooth maxima. Every method but "bootstrap" is offered.

    A fit on an edge or at a limit needs its full diagnosis, so give it to `intervals` instead.
    """
    check_request(level, method, side)
    if method == "bootstrap":
        raise ModelError("The bootstrap is a batch of its own: ask each fit for it.")
    estimates = replace(estimates, likelihood=without_poles(estimates.likelihood, estimates.theta))
    z, parts = normal_deviates(level, side), []
    height = max(1, _CHUNK // max(1, 2 * len(exprs) * estimates.rows.size * estimates.theta.shape[1]))
    for at in slices(len(estimates), height):
        if method in ("wald", "sandwich"):
            parts.append(_symmetric(estimates[at], exprs, z, method == "sandwich"))
        else:
            effort = None if method == "profile" else Effort(method == "calibrated", seed=seed)
            parts.append(batch_bounds(estimates[at], exprs, z, effort))
    return Bounds(*(np.concatenate(fields) for fields in zip(*(vars(part).values() for part in parts), strict=True)))


def _symmetric(estimates: Estimates, exprs: Sequence[Expr], z: Array, sandwich: bool) -> Bounds:
    covariance = estimates.covariance
    if sandwich:
        meat = np.nan_to_num(estimates.likelihood.score_outer_product(estimates.theta, estimates.dataset_index))
        covariance = covariance @ meat @ covariance
    errors = estimates.errors(exprs, covariance)
    with np.errstate(all="ignore"):
        ends = estimates.values(exprs)[..., None] + z * errors[..., None]
    none = np.zeros(errors.shape, dtype=np.intp)
    return Bounds(
        np.where(np.isinf(z), z, ends), np.full(errors.shape, ""), np.zeros(errors.shape), none, none, none > 0
    )
