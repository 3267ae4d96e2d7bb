"""The parameters' uncertainty carried to expressions that vary by row, by the delta method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, unknowns
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.bordered_curvature import curvature_of
from thetahat.numerics.covariance import Covariance
from thetahat.numerics.curvature import is_change
from thetahat.predict.driver import row_chunks


@dataclass(frozen=True)
class Propagated:
    """Expressions on rows: `values` (expressions, rows) and their `covariance` (rows, expressions, expressions)."""

    values: Array
    covariance: Array
    #: (expressions, rows): depends on a parameter that has no standard error; changes along a ridge.
    doubtful: Mask
    unidentified: Mask


def has_edges(optimum: Optimum) -> bool:
    """Whether the estimate is non-regular because the parameters move an end of the support."""
    return optimum.has(Status.NONREGULAR) and any(factor.edges() for factor in optimum.likelihood.observations)


def only_kinked(optimum: Optimum) -> bool:
    """Whether the only doubt is a kink, as Laplace errors have. The estimate is then still asymptotically normal."""
    others = Status.BOUNDARY | Status.SEPARATED | Status.UNIDENTIFIED | Status.NOT_CONVERGED
    if not optimum.has(Status.NONREGULAR) or optimum.has(others) or has_edges(optimum):
        return False
    return optimum.likelihood.smoothed(1e-3, optimum.theta[None]) is not None


def working_covariance(optimum: Optimum) -> Covariance:
    """The covariance for bands: 0 for coordinates without a standard error, unless the scores' spread gives one."""
    if only_kinked(optimum):
        return curvature_of(optimum.likelihood.compact_outer_product(optimum.theta[None])[0], optimum.free).inverse()
    covariance, sound = optimum.compact_covariance, ~optimum.doubtful
    if sound.all():
        return covariance
    return (
        np.where(sound & sound[:, None], covariance, 0.0)
        if isinstance(covariance, np.ndarray)
        else covariance.restricted(sound)
    )


def propagate(optimum: Optimum, exprs: Sequence[Expr], rows: Rows, covariance: Covariance) -> Propagated:
    """The delta method for expressions in the coordinates. Its cost does not grow with the number of levels."""
    leaves = sorted(unknowns(exprs), key=lambda leaf: leaf.by_row)
    each = len(leaves) * max(len(exprs), optimum.ridges.shape[1])
    parts = [
        _propagate(optimum, exprs, leaves, some, covariance) for some in row_chunks(optimum.likelihood, rows, each)
    ]
    axes = {"values": 1, "covariance": 0, "doubtful": 1, "unidentified": 1}
    return Propagated(*(np.concatenate([getattr(part, name) for part in parts], axis) for name, axis in axes.items()))


def _propagate(
    optimum: Optimum, exprs: Sequence[Expr], leaves: list[Expr], rows: Rows, whole: Covariance
) -> Propagated:
    likelihood, count, width = optimum.likelihood, len(exprs), len(leaves)
    formulas = [slope for expr in exprs for slope in gradient(expr, leaves)]
    outputs = [*exprs, *formulas, *(leaf.args[0] if leaf.args else ZERO for leaf in leaves)]
    found = likelihood.evaluate(outputs, optimum.theta[None], rows)[:, 0] if outputs else np.empty((0, rows.size))
    slopes = found[count : count * (1 + width)].reshape(count, width, rows.size)
    starts = np.array([likelihood.transform.layout[leaf.name] for leaf in leaves], dtype=np.intp)
    at = starts[:, None] + found[count * (1 + width) :].astype(np.intp)

    # The first `shared` leaves are the same coordinates on every row.
    shared = sum(not leaf.by_row for leaf in leaves)
    same = at[:shared, :1]
    covariance_times_slopes = np.zeros(slopes.shape)
    with np.errstate(all="ignore"):
        covariance_times_slopes[:, :shared] = whole[same, same.T] @ slopes[:, :shared]
        for own in range(shared, width):
            covariance_times_slopes[:, :shared] += whole[same, at[own]] * slopes[:, own, None]
            covariance_times_slopes[:, own] = (whole[at[own], at] * slopes).sum(axis=1)
        covariance = np.einsum("aln,bln->nab", slopes, covariance_times_slopes)

        smooth = np.array([formula is not ZERO for formula in formulas], dtype=bool).reshape(count, width, 1)
        underflown = (slopes == 0).all(axis=1, keepdims=True) & smooth & bool(optimum.diverging)
        doubtful = (optimum.doubtful[at] & ((slopes != 0) | underflown)).any(axis=1)
        unidentified = np.zeros(doubtful.shape, dtype=bool)
        if optimum.ridges.size:
            along = np.abs(np.einsum("aln,lnr->anr", slopes, optimum.ridges[at])).max(axis=2)
            unidentified = is_change(along, np.linalg.norm(slopes * optimum.unit[at], axis=1))
    return Propagated(found[:count], covariance, doubtful, unidentified)
