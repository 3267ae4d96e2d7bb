"""Getting near a mode without a Hessian, which is all that the chains need to start."""

from __future__ import annotations

import numpy as np

from thetahat.bayes.metric import DENSE, Metric
from thetahat.bayes.target import Target
from thetahat.numerics.arrays import Array, Index

#: Past DENSE unknowns, correlations run through at most so many.
_HEAD = 50
NONE_HELD: Index = np.empty(0, dtype=np.intp)


def diagonal_metric(target: Target, v: Array) -> Metric:
    """The metric at one point, shape (1, size), from the curvature of each coordinate alone."""
    curvature = np.abs(np.hstack([target.curvatures(v, name)[1][0] for name in target.likelihood.transform.parameters]))
    scales = 1 / np.sqrt(np.where((curvature > 0) & (curvature < np.inf), curvature, 1.0))
    return Metric.of_scales(v[0], np.where(target.bounded, np.minimum(scales, 1), scales), _head(target))


def _head(target: Target) -> Index:
    if target.size <= DENSE:
        return np.arange(target.size)
    transform = target.likelihood.transform
    names = sorted(transform.parameters, key=lambda name: len(transform.parameters[name].low))
    counts = np.cumsum([len(transform.parameters[name].low) for name in names])
    return transform.positions(name for name, count in zip(names, counts, strict=True) if count <= _HEAD)


def lbfgs_steps(target: Target, v: Array, held: Index = NONE_HELD) -> Array:
    """Retune the target at one point, and take some steps of L-BFGS from there."""
    from scipy.optimize import minimize

    metric = diagonal_metric(target, target.retune(v))

    def cost(x: Array) -> tuple[float, Array]:
        found = target.gradient_and_value(metric.forward(x[None]))
        if not np.isfinite(found).all():
            return 1e300, np.zeros(len(x))
        found[:, held] = 0.0
        return -found[0, -1], -metric.vjp(found[:, :-1])[0]

    end = minimize(cost, np.zeros(target.size), method="L-BFGS-B", jac=True, options={"maxiter": 40})
    return metric.forward(end.x[None])
