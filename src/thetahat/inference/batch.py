"""Intervals for many fits of one model at once: groups, or the replicates of a study."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.inference.calibration import Bounds, Effort, bounds_of_peaks, normal_deviates
from thetahat.inference.intervals import check_request
from thetahat.inference.poles import without_poles
from thetahat.inference.profiles import Peaks
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import slices
from thetahat.numerics.curvature import DenseCurvature

_CHUNK = 1 << 21  # profiles × rows × parameters


def batch_intervals(
    likelihood: LogLikelihood,
    rows: Rows,
    theta: Array,
    exprs: Sequence[Expr],
    level: float = 0.95,
    method: str = "auto",
    side: str = "both",
    *,
    dataset_index: Index | None = None,
    seed: int = 0,
) -> Bounds:
    """Intervals for expressions in the user's parameters, where `theta[b]` is a smooth maximum on its data set.

    By default the b-th maximum belongs to the b-th set. Every method but "bootstrap" is offered. A fit on an edge or
    at a limit needs its findings, so give it to `intervals` instead.
    """
    check_request(level, method, side)
    if method == "bootstrap":
        raise ModelError("The bootstrap is a batch of its own: ask each fit for it.")
    dataset_index = np.arange(len(theta)) if dataset_index is None else dataset_index
    likelihood = without_poles(likelihood, theta)
    objective, z = likelihood.on(rows), normal_deviates(level, side)
    height, parts = max(1, _CHUNK // max(1, 2 * len(exprs) * rows.size * theta.shape[1])), []
    for at in slices(len(theta), height):
        peaks = Peaks(likelihood, rows, objective, theta[at], dataset_index[at])
        if method in ("wald", "sandwich"):
            parts.append(_symmetric(peaks, exprs, z, method == "sandwich"))
        else:
            effort = None if method == "profile" else Effort(method == "calibrated", seed=seed)
            parts.append(bounds_of_peaks(peaks, exprs, z, effort))
    return Bounds(*(np.concatenate(fields) for fields in zip(*(vars(part).values() for part in parts), strict=True)))


def _symmetric(peaks: Peaks, exprs: Sequence[Expr], z: Array, sandwich: bool) -> Bounds:
    likelihood, covariance = peaks.likelihood, DenseCurvature(peaks.expansion[2], peaks.inside(peaks.theta)).inverse()
    if sandwich:
        covariance = (
            covariance
            @ np.nan_to_num(peaks.objective.score_outer_product(peaks.theta, peaks.dataset_index))
            @ covariance
        )
    internal = [likelihood.transform.rewrite(expr) for expr in exprs]
    gradients = np.stack([likelihood.jacobian(expr, peaks.theta)[:, 0] for expr in internal], axis=1)
    with np.errstate(all="ignore"):
        errors = np.sqrt(((gradients @ covariance) * gradients).sum(axis=2))
        ends = likelihood.evaluate(internal, peaks.theta).swapaxes(0, 1) + z * errors[..., None]
    none = np.zeros(errors.shape, dtype=np.intp)
    return Bounds(
        np.where(np.isinf(z), z, ends), np.full(errors.shape, ""), np.zeros(errors.shape), none, none, none > 0
    )
