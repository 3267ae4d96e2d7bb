"""Coordinates for the coefficients of a stationary AR or an invertible MA: partial autocorrelations (Monahan 1984)."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.language.lag_polynomial import LagPolynomial, predictors_by_order
from thetahat.language.parameter import Parameter
from thetahat.likelihood.joint_coordinates import JointCoordinates
from thetahat.numerics.arrays import Array, Mask

#: Within this of ±1, the step down from a partial autocorrelation to the lower ones loses half of the digits.
_ON_EDGE = 1e-8


class PolynomialCoordinates(JointCoordinates):
    """Each ranges over [-1, 1]. They have the coefficients' sign, so the last one is the last coefficient itself."""

    def __init__(self, polynomial: LagPolynomial, parameters: Mapping[str, Parameter]) -> None:
        super().__init__([parameters[name] for name in polynomial.names])
        self._polynomial = polynomial
        self._last = parameters[polynomial.names[-1]]
        sign = polynomial.sign
        partials = [sign * leaf for leaf in self._leaves]
        self._values = [sign * value for value in predictors_by_order(partials)[-1]]
        self.stable_forms = dict(zip(polynomial.partials[:-1], partials, strict=False))
        for lag, (name, partial) in enumerate(zip(polynomial.names, partials, strict=True), 1):
            # Each step of the Durbin-Levinson recursion scales symmetric vectors by 1 - r, and the others by 1 + r.
            self.log_jacobians[name] = lag // 2 * ops.log1p(-partial) + (lag - 1) // 2 * ops.log1p(partial)

    def box(self) -> Array:
        box = np.tile([[-1.0], [1.0]], len(self._leaves))
        box[:, -1] = self._last.low[0], self._last.high[0]
        return box

    def unconstrain(self, values: Array) -> Array:
        """They are NaN or outside the box where a root lies inside the unit circle."""
        graphs = [self._polynomial.sign * partial for partial in self._polynomial.partials]
        partials = self._evaluate(graphs, values)
        # Below one that is ±1 the others are 0/0, unless the roots are first moved outward a little.
        nearby = self._evaluate(graphs, values * (1 - _ON_EDGE) ** np.arange(1, len(graphs) + 1))
        is_inside = (np.abs(partials[..., 1:]) < 1 - _ON_EDGE).all(axis=-1, keepdims=True)
        return np.where(is_inside, partials, nearby)

    def implied_slacks(self) -> Collection[Expr]:
        return self._polynomial.slacks

    def edge(self, coordinates: Array, marked: Mask) -> str:
        return self._polynomial.edge if (np.abs(coordinates[marked]) == 1).any() else ""


def polynomial_coordinates(parameters: Mapping[str, Parameter]) -> list[PolynomialCoordinates]:
    """For each polynomial of two or more free coefficients that have no bounds but those of its roots.

    The last coefficient may have bounds of its own. Any other polynomial is kept valid by the model's conditions.
    """
    polynomials = dict.fromkeys(unknown.polynomial for unknown in parameters.values() if unknown.polynomial)
    return [PolynomialCoordinates(each, parameters) for each in polynomials if _suits(each, parameters)]


def _suits(polynomial: LagPolynomial, parameters: Mapping[str, Parameter]) -> bool:
    own = [parameters[name] for name in polynomial.names if name in parameters]
    if len(own) < len(polynomial.coefficients) or any(unknown.polynomial != polynomial for unknown in own):
        return False
    if any(unknown.positive or unknown.negative for unknown in own):
        return False
    limits = zip(own[:-1], polynomial.limits, strict=False)
    return all(unknown.low[0] == -limit and unknown.high[0] == limit for unknown, limit in limits)
