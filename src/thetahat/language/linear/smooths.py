"""`smooth(x)`: a penalised cubic spline as a mixed model (Wood 2017, Generalized Additive Models, section 5.8).

Its straight line has an ordinary coefficient. The rest is a sum of basis functions whose coefficients are independent
normal latents with one sd, so the marginal likelihood chooses the strength of the penalty.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.engine.graph import Primitive
from thetahat.errors import ModelError
from thetahat.language.linear.splines import Knots
from thetahat.numerics.arrays import Array

if TYPE_CHECKING:
    from thetahat.numerics.splines import SplineBasis

#: The derivative whose square is penalised.
_DERIVATIVE = 2
#: A function that is this small on the rows, as a share of the largest, is rounding error.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class SmoothBasis:
    """The penalised functions of one smooth. On the fitted rows they are orthogonal to every line and to each other.

    Their mean squares add up to 1, so the latents' sd is the typical distance of the curve from its line.
    """

    knots: Knots
    #: The mean of the fitted values of x.
    centre: float
    #: For each function, its coefficients on the columns of `_design`.
    functions: tuple[tuple[float, ...], ...]
    #: Whether every distinct value of x is a knot.
    complete: bool

    @staticmethod
    def from_plain(saved: dict[str, Any]) -> SmoothBasis:
        """The basis whose `dataclasses.asdict` this is, with lists for its tuples."""
        functions = tuple(map(tuple, saved["functions"]))
        return SmoothBasis(tuple(saved["knots"]), saved["centre"], functions, saved["complete"])


def place_smooth(label: str, values: Array, weights: Array, most_knots: int) -> SmoothBasis:
    """The basis of Demmler and Reinsch (1975) for these rows. Rotating the splines leaves their penalty as it is."""
    from thetahat.numerics.splines import SplineBasis  # slow to import

    usable = np.isfinite(values) & (weights > 0)
    distinct, codes = np.unique(values[usable], return_inverse=True)
    placed = SplineBasis(distinct, _DERIVATIVE, most_knots) if len(distinct) else None
    if placed is None or not placed.size:
        raise ModelError(f"{label} needs at least 3 distinct values, but has {len(distinct)}. Use a straight line.")
    shares = np.bincount(codes, weights[usable]) / weights[usable].sum()
    knots = tuple((placed.low + placed.span * placed.knots).tolist())
    line, splines = np.hsplit(np.sqrt(shares)[:, None] * _design(knots, distinct), [_DERIVATIVE])
    explained = np.linalg.lstsq(line, splines, rcond=None)[0]
    _, sizes, axes = np.linalg.svd(splines - line @ explained, full_matrices=False)
    axes = axes[sizes > _NEGLIGIBLE * sizes[0]] / np.linalg.norm(sizes)
    # The sign of a singular vector is arbitrary, and would make seeded draws differ between machines.
    axes *= np.where(axes[:, :1] < 0, -1, 1)
    functions = np.hstack([-axes @ explained.T, axes])
    return SmoothBasis(knots, float(shares @ distinct), tuple(map(tuple, functions.tolist())), placed.complete)


@lru_cache(maxsize=64)
def _splines(knots: Knots) -> SplineBasis:
    from thetahat.numerics.splines import SplineBasis

    return SplineBasis(np.array(knots), _DERIVATIVE, len(knots))


def _design(knots: Knots, x: Array) -> Array:
    """A constant, a line and the splines."""
    splines = _splines(knots)
    return np.column_stack([np.ones(len(x)), splines.free(x), splines.penalised(x)])


@lru_cache(maxsize=4096)
def smooth_function(knots: Knots, coefficients: tuple[float, ...], order: int = 0) -> Primitive:
    """One of the `functions` of a basis, or its derivative of this order."""
    curve = _splines(knots).curve(np.array(coefficients))
    return Primitive(
        "smooth",
        lambda x: curve(x, order),
        lambda out, x: (smooth_function(knots, coefficients, order + 1)(x),),
        knots=knots,
        origin=(smooth_function, (knots, coefficients, order)),
    )
