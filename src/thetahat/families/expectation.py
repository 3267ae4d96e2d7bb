"""The expectation of any expression of a variable, by a sum or an integral that can be differentiated."""

from __future__ import annotations

import math

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, Expr, constant, substitute
from thetahat.engine.implicit import Integral, dependents, frozen
from thetahat.engine.ops import exp, log, times, where
from thetahat.engine.special.stable import greater, is_non_negative, lesser
from thetahat.families.base import POSITIVE, Distribution
from thetahat.families.derived import INF, MINUS_INF, Derived
from thetahat.numerics.quadrature import counting

#: A sum over counts leaves out tails of this log probability. It is far below rounding, as the terms may grow fast.
_LOG_TAIL = -150.0
#: Beside a mass at infinity, it leaves out a tail of this share of that mass.
_BESIDE_INFINITY = 1e-11
#: Operations that have no value for some arguments, and the probability of those that does not spoil a mean.
_PARTIAL = (ops.log, ops.log1p, ops.sqrt, ops.power)
_NEGLIGIBLE = 1e-12


def expectation(distribution: Distribution, value: Expr, y: Expr) -> Expr:
    """E[value], where the leaf y follows the distribution. A mass at infinity counts with the value there."""
    low, high = distribution.span() if isinstance(distribution, Derived) else distribution.support()[:2]
    cap = _cap(value, y)
    if cap is None:
        beyond, log_beyond = INF, distribution.log_mass_at_infinity()
    else:
        beyond = cap
        log_beyond = where(cap < INF, distribution.logsf(cap), distribution.log_mass_at_infinity())
        high = lesser(high, cap)
        if not distribution.discrete:  # a cap below the support leaves nothing to integrate
            high = greater(high, low)
    total = times(exp(log_beyond), substitute([value], {y: beyond})[0])
    if distribution.is_semicontinuous:
        at_zero = exp(distribution.logpdf(ZERO)) * (1 if cap is None else cap >= 0)
        total += times(at_zero, substitute([value], {y: ZERO})[0])
    if distribution.discrete and isinstance(distribution, Derived):
        low, high = _counted_range(distribution, high)

    logpdf = distribution.logpdf_inside(y)
    inputs = [argument.expr for argument in distribution.arguments()]

    def integral(g: Expr) -> Expr:
        if distribution.discrete:
            return exp(Integral(g, y, low, high, counting, [], inputs).log_total())
        return exp(Integral(g, y, low, high, inputs=inputs).log_total())

    for sign in (1,) if is_non_negative(value) else (1, -1):
        total += sign * integral(where(sign * value <= 0, MINUS_INF, logpdf + log(sign * value)))
    if any(node.op in _PARTIAL for node in dependents([value], [y])):  # the integrals would pass over such values
        undefined = integral(where(ops.equal(value, value), MINUS_INF, logpdf))
        total = where(undefined > _NEGLIGIBLE, math.nan, total)
    for argument in distribution.arguments():
        if argument.domain == POSITIVE:  # a scale that has underflowed leaves no density, which is not one of 0
            total = where(argument.expr > 0, total, math.nan)
    return total


def _cap(value: Expr, y: Expr) -> Expr | None:
    """c, if y enters only as min(y, c). What lies beyond c then counts by its probability alone."""
    varying = dependents([value], [y])
    users = [node for node in varying if y in node.args]
    if len(users) != 1 or users[0].op is not ops.minimum:
        return None
    free = [arg for arg in users[0].args if arg not in varying]
    return free[0] if free else None


def _counted_range(distribution: Derived, high: Expr) -> tuple[Expr, Expr]:
    """The counts that hold all but a negligible share of the finite values."""
    tail, rest = constant(_LOG_TAIL), constant(-math.exp(_LOG_TAIL))
    first = distribution.solve(tail, rest)
    never = distribution.log_mass_at_infinity()
    if never is not MINUS_INF:  # the mass at infinity hides any tail that is smaller than its rounding
        tail = ops.logaddexp(tail, never + _BESIDE_INFINITY)
        rest = ops.log1mexp(tail)
    return frozen(first), frozen(ops.floor(lesser(high, distribution.solve(rest, tail))))
