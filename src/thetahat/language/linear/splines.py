"""Natural cubic regression splines: cubic between the knots, and straight beyond the outer ones.

The basis is cardinal (Wood 2017, Generalized Additive Models, section 5.3.1). Coefficient j is the height of the curve
at knot j, less its height at knot 0, so the coefficients are in the units of the predictor and well conditioned.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.engine.graph import Primitive
from thetahat.errors import ModelError
from thetahat.numerics.arrays import Array

Knots = tuple[float, ...]


def place_knots(label: str, values: Array, weights: Array, df: int) -> Knots:
    """df + 1 knots at equally spaced quantiles. If ties merge some, the quantiles are those of the distinct values."""
    finite = np.isfinite(values)
    distinct, codes = np.unique(values[finite], return_inverse=True)
    if len(distinct) <= df:
        raise ModelError(f"{label} needs more than {df} distinct values, but has {len(distinct)}. Give it a lower df.")
    shares = np.linspace(0, 1, df + 1)
    cumulative = np.cumsum(np.bincount(codes, weights[finite]))
    ranks = shares * (cumulative[-1] - 1)
    below = distinct[np.searchsorted(cumulative, np.floor(ranks), side="right")]
    above = distinct[np.searchsorted(cumulative, np.ceil(ranks), side="right")]
    knots = below + (ranks - np.floor(ranks)) * (above - below)
    if (np.diff(knots) <= 0).any():
        knots = np.quantile(distinct, shares)
    return tuple(knots.tolist())


@lru_cache(maxsize=4096)
def basis_function(knots: Knots, at: int, order: int = 0) -> Primitive:
    """The spline that is 1 at knot `at` and 0 at the others, or its derivative of this order."""
    from scipy.interpolate import CubicSpline  # slow to import

    spline = CubicSpline(knots, np.eye(len(knots))[at], bc_type="natural")

    def function(x: Array) -> Array:
        inside = np.clip(x, knots[0], knots[-1])
        if order == 0:
            return np.asarray(spline(inside) + spline(inside, 1) * (x - inside))
        return np.asarray(spline(inside, order) * ((order == 1) | (x == inside)))

    return Primitive(
        "spline",
        function,
        lambda out, x: (basis_function(knots, at, order + 1)(x),),
        knots=knots,
        origin=(basis_function, (knots, at, order)),
    )
