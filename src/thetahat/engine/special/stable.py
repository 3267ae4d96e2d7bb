"""Forms whose values and derivatives stay accurate where the textbook ones cancel.

Nearly all are built from elementary operations, so they compile. None uses abs, minimum or maximum, which mark kinks.
"""

import math

from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, ONE, Expr, Operand, Primitive, declare, lift
from thetahat.engine.ops import exp, expm1, lgamma, log, log1mexp, log1p, log_expit, log_ndtr, series, times, where

LOG_ROOT_2PI = math.log(2 * math.pi) / 2

#: (log1p(x) - x) / x²
_LOG = [(-1) ** (k + 1) / (k + 2) for k in range(12)]
_EXP = [1 / math.factorial(k + 2) for k in range(10)]
_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
_BESSEL = [math.prod(range(1, 2 * k, 2)) ** 2 / (math.factorial(k) * 8**k) for k in range(22)]


def _small(x: Expr) -> Expr:
    return x * x < 0.01


def is_non_negative(x: Expr, depth: int = 8) -> bool:
    """Whether the form of x shows that it cannot be negative."""
    if x.op is CONSTANT:
        return x.number >= 0
    if x.op is ops.power and x.args[1].op is CONSTANT and x.args[1].number % 2 == 0:
        return True
    if x.op in (ops.multiply, ops.divide, ops.add, ops.power) and depth:
        return all(is_non_negative(arg, depth - 1) for arg in (x.args[:1] if x.op is ops.power else x.args))
    return x.op in (exp, ops.sqrt, ops.expit, ops.ndtr, ops.absolute)


def ln(x: Expr, depth: int = 8) -> Expr:
    """log(x), taken factor by factor wherever their signs allow, so that nothing overflows and exponentials cancel."""
    if depth and x.op in (ops.multiply, ops.divide) and any(is_non_negative(arg) for arg in x.args):
        left, right = (ln(arg, depth - 1) for arg in x.args)
        return left + right if x.op is ops.multiply else left - right
    if depth and x.op is ops.sqrt:
        return ln(x.args[0], depth - 1) / 2
    if depth and x.op is ops.power and not (x.args[1].op is CONSTANT and x.args[1].number % 2 == 0):
        return times(x.args[1], ln(x.args[0], depth - 1))
    if x.op is ops.subtract and x.args[1] is ONE and x.args[0].op is exp:
        return x.args[0].args[0] + log1mexp(-x.args[0].args[0])
    return log(x)


def over(top: Operand, bottom: Expr) -> Expr:
    """top / bottom with a common factor cancelled, so that the derivative by that factor is exactly zero."""
    top = lift(top)
    if bottom.op is ops.divide and bottom.args[0] is top:
        return bottom.args[1]
    if top.op is ops.multiply and bottom.op is ops.multiply and top.args[1] is bottom.args[1]:
        return top.args[0] / bottom.args[0]
    return top / bottom


def lesser(a: Operand, b: Operand) -> Expr:
    """The smaller of the two, for limits: unlike `minimum` it marks no kink, and it drops a constant infinity."""
    a, b = lift(a), lift(b)
    for one, other in ((a, b), (b, a)):
        if one.op is CONSTANT and math.isinf(one.number):
            return other if one.number > 0 else one
    return where(b < a, b, a)


def greater(a: Operand, b: Operand) -> Expr:
    """The larger of the two: see `lesser`."""
    a, b = lift(a), lift(b)
    for one, other in ((a, b), (b, a)):
        if one.op is CONSTANT and math.isinf(one.number):
            return other if one.number < 0 else one
    return where(a < b, b, a)


def logit(p: Expr) -> Expr:
    """log(p / (1 - p))."""
    return log(p) - log1p(-p)


def softplus(x: Expr) -> Expr:
    """log(1 + exp(x))."""
    return -log_expit(-x)


def _tiny(x: Expr) -> Expr:
    """Where the logarithm's series, which converges slowly, holds to the last digit."""
    return x * x < 0.001


def log1pmx(x: Expr, logarithm: Expr) -> Expr:
    """log1p(x) - x, given a form of log1p(x) that is accurate away from x = 0."""
    return where(_tiny(x), series(x, 0, 0, *_LOG), logarithm - x)


def log1p_over(x: Operand, k: Expr) -> Expr:
    """log1p(k·x) / k, which is x at k = 0."""
    kx = k * x
    if k.op is CONSTANT:
        return log1p(kx) / k if k.number else lift(x)
    return where(_tiny(kx), x * series(kx, 1, *_LOG), log1p(kx) * (1 / k))


def log1pmx_over(x: Expr, k: Expr) -> Expr:
    """(log1p(k·x) - k·x) / k², which is -x²/2 at k = 0."""
    kx = k * x
    return where(_tiny(kx), x * x * series(kx, *_LOG), (log1p(kx) - kx) * (1 / (k * k)))


def expm1_over(x: Operand, k: Expr) -> Expr:
    """expm1(k·x) / k, which is x at k = 0."""
    kx = k * x
    if k.op is CONSTANT:
        return expm1(kx) / k if k.number else lift(x)
    return where(_small(kx), x * series(kx, 1, *_EXP), expm1(kx) * (1 / k))


def expm1mx_over(x: Expr, k: Expr) -> Expr:
    """(expm1(k·x) - k·x) / k², which is x²/2 at k = 0."""
    kx = k * x
    return where(_small(kx), x * x * series(kx, *_EXP), (expm1(kx) - kx) / (k * k))


def deviance(ratio: Expr, logarithm: Expr) -> Expr:
    """log(r) - r + 1, given a form of log(r) that does not underflow.

    Near r = 1 both terms come from the same rounded r, so a huge multiple of the result is still accurate.
    """
    if ratio.op is exp:  # the logarithm would cancel it, and so escape its rounding
        return ratio.args[0] - expm1(ratio.args[0])
    return where(ratio > 0.5, log(ratio), logarithm) - (ratio - 1)


def stirling(x: Expr) -> Expr:
    """What Stirling's formula leaves out: lgamma(x) - (x - ½) log x + x - log √(2π)."""
    inverse = over(1, x)
    direct = lgamma(x) - (x - 0.5) * log(x) + x - LOG_ROOT_2PI
    return where(x < 10, direct, inverse * series(inverse * inverse, *_STIRLING))


def lgamma_remainder(x: Expr) -> Expr:
    """(lgamma(1 - x) - γx) / x², which is π²/12 at x = 0."""
    near = series(x, *(float(special.zeta(k)) / k for k in range(2, 19)))
    return where(_small(x), near, (lgamma(1 - x) + float(special.digamma(1)) * x) / (x * x))


def log_gamma_ratio(x: Expr, step: Operand) -> Expr:
    """lgamma(x + step) - lgamma(x) - step·log(x), which goes to 0 as x grows."""
    ratio = step / x
    logarithm = log1p(ratio)
    return times(x, log1pmx(ratio, logarithm)) + (step - 0.5) * logarithm + (stirling(x + step) - stirling(x))


def log_gamma_kernel(a: Expr, ratio: Expr, logarithm: Expr) -> Expr:
    """log(xᵃ e⁻ˣ / Γ(a)) at x = a·ratio, given log(ratio) too."""
    return a * deviance(ratio, logarithm) + (ln(a) / 2 - LOG_ROOT_2PI - stirling(a))


def log_beta_kernel(a: Expr, b: Expr, x: Expr, rest: Expr, log_x: Expr, log_rest: Expr) -> Expr:
    """log(xᵃ (1 - x)ᵇ / B(a, b)), given x, 1 - x and their logarithms."""
    b_to_a, a_to_b = over(b, a), over(a, b)
    left = a * deviance(x * (1 + b_to_a), log_x + log1p(b_to_a))
    right = b * deviance(rest * (1 + a_to_b), log_rest + log1p(a_to_b))
    return left + right + ((ln(a) - log1p(a_to_b)) / 2 - LOG_ROOT_2PI + stirling(a + b) - stirling(a) - stirling(b))


def log1mexp_exp(x: Expr) -> Expr:
    """log(1 - exp(-exp(x)))."""
    return where(x < -30, x - exp(x) / 2, log1mexp(-exp(x)))


def log_mills(x: Expr) -> Expr:
    """The log of the normal upper tail over the normal density."""
    return where(x > 0, -log(ops.normal_hazard(x)), log_ndtr(-x) + x * x / 2 + LOG_ROOT_2PI)


#: The x whose log_ndtr is given.
ndtri_exp: Primitive = declare(Primitive("ndtri_exp", special.ndtri_exp, lambda out, x: (1 / ops.normal_hazard(-out),)))
_ive: Primitive = declare(
    Primitive(
        "ive", special.ive, lambda out, order, x: (0, (_ive(abs(order - ONE), x) + _ive(order + ONE, x)) / 2 - out)
    )
)


def log_i0e(x: Expr) -> Expr:
    """log(I₀(x)) - x for x >= 0, where I₀ is the modified Bessel function."""
    return where(x < 25, log(_ive(0, lesser(x, 25))), log(series(1 / x, *_BESSEL)) - ln(x) / 2 - LOG_ROOT_2PI)
