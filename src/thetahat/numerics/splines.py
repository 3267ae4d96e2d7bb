"""The basis of a penalised spline, in the form in which its penalty is a sum of squares (Wood 2017, section 5.8)."""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.interpolate import BSpline

from thetahat.numerics.arrays import Array

_CLOSEST = 1e-9  # knots, as a share of the range
#: Splines that use this share of their degrees of freedom may have too few knots.
SATURATED = 0.85


class SplineBasis:
    """Splines of degree 2m - 1 in one column, whose range is mapped to [0, 1].

    The polynomials below degree m are free. The other functions have orthonormal m-th derivatives, so the penalty
    ∫ f⁽ᵐ⁾² is the sum of their squared coefficients. Past the data they run on as polynomials, which costs nothing.
    """

    def __init__(self, values: Array, m: int, most_knots: int) -> None:
        distinct = np.unique(values)
        self.m = m
        self.low = float(distinct[0])
        self.span = float(distinct[-1] - distinct[0]) or 1.0
        places = (distinct - self.low) / self.span
        if len(places) <= most_knots:
            places = places[np.r_[True, np.diff(places) > _CLOSEST]]
        self.powers = min(m, len(places)) - 1
        self.complete = len(places) <= most_knots
        knots = places[np.linspace(0, len(places) - 1, min(most_knots, len(places))).round().astype(np.intp)]
        clear = np.minimum(np.diff(knots)[:-1], np.diff(knots)[1:]) > _CLOSEST
        self.knots = knots = np.r_[0.0, knots[1:-1][clear], 1.0]
        self.size = len(knots) + m - 2 if len(places) > m else 0
        if self.size:
            padded = np.pad(knots, m - 1, mode="edge")
            nodes, weights = np.polynomial.legendre.leggauss(m)
            halves = np.diff(knots)[:, None] / 2
            design = BSpline.design_matrix((knots[:-1, None] + halves * (1 + nodes)).ravel(), padded, m - 1).toarray()
            root = linalg.cholesky(design.T @ (design * (halves * weights).reshape(-1, 1)))
            self._splines = BSpline(padded, linalg.solve_triangular(root, np.eye(self.size)), m - 1).antiderivative(m)

    def free(self, values: Array) -> Array:
        """The polynomials, without the constant."""
        return np.asarray((2 * (values[:, None] - self.low) / self.span - 1) ** np.arange(1, self.powers + 1))

    def beyond(self, values: Array) -> Array:
        """How far past the data each value lies, with its sign."""
        places = (values - self.low) / self.span
        return np.asarray(places - places.clip(0, 1))

    def penalised(self, values: Array) -> Array:
        """The splines."""
        if not self.size:
            return np.empty((len(values), 0))
        inside = ((values - self.low) / self.span).clip(0, 1)
        beyond = self.beyond(values)
        result = np.asarray(self._splines(inside))
        out = beyond != 0
        if not out.any():
            return result
        for order in range(1, self.m):
            result[out] += self._splines(inside[out], order) * beyond[out, None] ** order / math.factorial(order)
        return result

    def curve(self, coefficients: Array) -> Callable[[Array, int], Array]:
        """A combination of the constant, `free` and `penalised`, as a function of x and the order of a derivative."""
        free, penalised = np.split(coefficients, [self.powers + 1])
        polynomial = np.polynomial.Polynomial(free, domain=[0, 1])
        spline = BSpline(self._splines.t, self._splines.c @ penalised, self._splines.k)

        def at(values: Array, order: int) -> Array:
            inside = np.clip((values - self.low) / self.span, 0, 1)
            beyond = (values - self.low) / self.span - inside
            total = polynomial.deriv(order)(inside + beyond)
            for further in range(self.m - order):
                total = total + spline(inside, order + further) * beyond**further / math.factorial(further)
            if order >= self.m:
                total = total + spline(inside, order) * (beyond == 0)
            return np.asarray(total / self.span**order)

        return at
