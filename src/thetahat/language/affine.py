"""The range of a parameter, given that of an affine function of it: 0 <= p/100 <= 1 means 0 <= p <= 100."""

import math
from decimal import Context, Decimal, localcontext

from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, GATHER, PARAMETER, Expr, unknowns, walk
from thetahat.families.base import Domain

#: In doubles, p/49 <= 1 would give a bound just above 49, where the condition fails. Spare digits round it to 49.
_PRECISE = Context(prec=40, traps=[])
#: The slope and the intercept of an affine function.
_Coefficients = tuple[Decimal, Decimal]


def preimage(expr: Expr, domain: Domain) -> tuple[Expr, Domain] | None:
    """The one parameter in `expr`, and its values for which `expr` lies in `domain`.

    None unless `expr` is slope * parameter + intercept, with constant coefficients and a slope other than 0.
    """
    if expr.op is PARAMETER or expr.op is GATHER:
        return expr, domain
    leaves = unknowns([expr]) if expr.has_parameters else []
    if len(leaves) != 1:
        return None
    with localcontext(_PRECISE):
        coefficients = _coefficients(expr, leaves[0])
        if coefficients is None:
            return None
        slope, intercept = coefficients
        if slope == 0 or not slope.is_finite() or intercept.is_nan():
            return None
        ends = []
        for end in (domain.low, domain.high):
            shifted = Decimal(end) - intercept if math.isfinite(end) else Decimal(end)
            ends.append(float(shifted / slope) + 0.0)  # -0.0 becomes 0.0
    if slope > 0:
        return leaves[0], Domain(ends[0], ends[1], domain.closed_low, domain.closed_high)
    return leaves[0], Domain(ends[1], ends[0], domain.closed_high, domain.closed_low)


def _coefficients(expr: Expr, leaf: Expr) -> _Coefficients | None:
    found: dict[Expr, _Coefficients] = {}
    for node in walk([expr], stop=[leaf]):
        if node is leaf:
            found[node] = Decimal(1), Decimal(0)
        elif node.op is CONSTANT:
            found[node] = Decimal(0), Decimal(node.number)
        elif (combined := _combined(node, [found[arg] for arg in node.args])) is not None:
            found[node] = combined
        else:
            return None
    return found[expr]


def _combined(node: Expr, arguments: list[_Coefficients]) -> _Coefficients | None:
    """The coefficients of an operation, given those of its arguments, or None if it is not affine."""
    if node.op not in (ops.negative, ops.add, ops.subtract, ops.multiply, ops.divide):
        return None
    slope, intercept = arguments[0]
    other_slope, other_intercept = arguments[-1]
    if node.op is ops.negative:
        return -slope, -intercept
    if node.op is ops.add:
        return slope + other_slope, intercept + other_intercept
    if node.op is ops.subtract:
        return slope - other_slope, intercept - other_intercept
    if node.op is ops.multiply and slope == 0:
        return intercept * other_slope, intercept * other_intercept
    if node.op is ops.divide and other_slope == 0:
        return slope / other_intercept, intercept / other_intercept
    return None  # a product's constant always comes first
