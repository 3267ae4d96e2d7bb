"""The elementary operations: each one's NumPy form, its derivatives and its simplifications.

Comparisons give 0 or 1. Derivatives are chained with `times`, for which 0·inf = 0·NaN = 0, so a branch that is not
taken, or a dose of zero in (ec50/dose)^hill, leaves the gradient finite.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr, Operand, Primitive, constant, register
from thetahat.numerics.arrays import Array

_MINUS_ONE, _HALF, _TWO = constant(-1), constant(0.5), constant(2)


def _is_one_plus(x: Expr, op: Primitive) -> Expr | None:
    """z, if x is 1 + op(z)."""
    if x.op is add and ONE in x.args:
        other = x.args[x.args[0] is ONE]
        return other.args[0] if other.op is op else None
    return None


def _add(a: Expr, b: Expr) -> Expr | None:
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    return a - b.args[0] if b.op is negative else None


def _subtract(a: Expr, b: Expr) -> Expr | None:
    if a is ZERO or b is ZERO:
        return -b if a is ZERO else a
    if a is ONE and b.op is exp:
        return -expm1(b.args[0])
    if a is ONE and b.op in (expit, ndtr):
        return b.op(-b.args[0])
    return a + b.args[0] if b.op is negative else None


def _multiply(a: Expr, b: Expr) -> Expr | None:
    if b.op is CONSTANT:
        return b * a
    if a is ZERO or a is ONE:
        return a if a is ZERO else b
    if a is _HALF and (z := _is_one_plus(b, erf)) is not None:
        return ndtr(math.sqrt(2) * z)
    return -b if a is _MINUS_ONE else None


def _times(a: Expr, b: Expr) -> Expr | None:
    if any(x.op is CONSTANT and math.isfinite(x.number) for x in (a, b)):
        return a * b
    if a.op is negative or b.op is negative:
        return -times(a.args[0], b) if a.op is negative else -times(a, b.args[0])
    return None


def _divide(a: Expr, b: Expr) -> Expr | None:
    if b is ONE or b is _TWO:
        return a if b is ONE else _HALF * a
    z = _is_one_plus(b, exp)
    if z is not None and (a is ONE or a is exp(z)):
        return expit(-z if a is ONE else z)
    return None


def _power(a: Expr, b: Expr) -> Expr | None:
    return ONE if b is ZERO else a if b is ONE else sqrt(a) if b is _HALF else None


def _log(x: Expr) -> Expr | None:
    if x.op is exp:
        return x.args[0]
    if x.op is expit or x.op is ndtr:
        return (log_expit if x.op is expit else log_ndtr)(x.args[0])
    if x.op is negative and x.args[0].op is expm1:
        return log1mexp(x.args[0].args[0])
    if x.op is add and ONE in x.args:
        return log1p(x.args[x.args[0] is ONE])
    return log1p(-x.args[1]) if x.op is subtract and x.args[0] is ONE else None


def _log1p(x: Expr) -> Expr | None:
    if x.op is expm1:
        return x.args[0]
    if x.op is exp:
        return -log_expit(-x.args[0])
    if x.op is negative and x.args[0].op in (exp, expit, ndtr):
        return log(1 - x.args[0])
    return None


def _where(condition: Expr, yes: Expr, no: Expr) -> Expr | None:
    if condition.op is CONSTANT:
        return no if condition is ZERO else yes
    return yes if yes is no else None


def _strong_product(a: Array, b: Array) -> Array:
    product = np.multiply(a, b)
    lost = product != product
    return np.where((a == 0) | (b == 0), 0.0, product) if (lost.any() if lost.ndim else lost) else product


def _log1mexp(x: Array) -> Array:
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))  # Mächler (2012)


# These three are built on NumPy's SIMD exp and log1p: several times faster than scipy's, and than np.logaddexp.
def _expit(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _log_expit(x: Array) -> Any:
    return np.minimum(x, 0.0) - np.log1p(np.exp(-np.abs(x)))


def _logaddexp(a: Array, b: Array) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(np.fmin(-np.abs(a - b), 0.0)))  # fmin drops the NaN of inf - inf


def _indicator(test: np.ufunc) -> Callable[[Array, Array], Any]:
    return lambda a, b: test(a, b) * 1.0


def _first(*args: Array) -> Array:
    return np.array(np.broadcast_arrays(*args)[0])


def _polygamma(order: Array, x: Array) -> Array:
    return np.asarray((-1.0) ** (order + 1) * special.gamma(order + 1) * special.zeta(order + 1, x))


def _lambertw(x: Array) -> Array:
    z: Any = x
    at_branch = np.where(x == -1 / math.e, -1.0, np.nan)  # scipy gives NaN there
    return np.where(x > -1 / math.e, special.lambertw(z).real, at_branch)


def _normal_hazard(x: Array) -> Array:
    return np.asarray(math.sqrt(2 / math.pi) / special.erfcx(x / math.sqrt(2)))


#: From here on the continued fraction of `normal_ratio` has converged; below, its recurrence loses few digits.
FAR_TAIL = 4.0


@cache
def tail_polynomial(order: int) -> tuple[float, ...]:
    """Coefficients, lowest first, of the P for which normal_ratio(k, x) = k·P[k+1](1/x²) / (x·P[k](1/x²)).

    These are the convergents of Laplace's continued fraction for the normal tail.
    """
    current: Any = np.ones(1)
    later = current
    for k in range(40, order, -1):
        later, current = current, polynomial.polyadd(current, k * polynomial.polymulx(later))
    return tuple(current.tolist())


def _normal_ratio(order: float, x: Array, hazard: Array | None = None) -> Array:
    k, x = int(order), np.asarray(x)
    ratio = (_normal_hazard(x) if hazard is None else hazard) - x
    for j in range(1, k):
        ratio = j / ratio - x
    ratio, far = np.asarray(ratio), x >= FAR_TAIL
    if far.any():
        above, below = (polynomial.polyval(x[far] ** -2.0, tail_polynomial(j)) for j in (k + 1, k))
        ratio[far] = k * above / below / x[far]
    return ratio


def _hazard_slope(x: Array) -> Array:
    hazard = _normal_hazard(x)
    return np.where(x == math.inf, 1.0, _strong_product(hazard, _normal_ratio(1, x, hazard)))


def _hazard_slope_partials(out: Expr, x: Expr) -> tuple[Operand, ...]:
    first, second, third = (normal_ratio(k, x) for k in (1, 2, 3))
    return (times(out, first * second * (third - second)),)  # 2·first - second, which would cancel


def _series(x: Array, *coefficients: float) -> Array:
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    return total + coefficients[0]


def _series_partials(out: Expr, x: Expr, *coefficients: Expr) -> tuple[Operand, ...]:
    slopes = [k * coefficient for k, coefficient in enumerate(coefficients)][1:]
    return series(x, *slopes) if len(slopes) > 1 else slopes[0], *(0 for _ in coefficients)


def _power_partials(out: Expr, a: Expr, b: Expr) -> tuple[Operand, ...]:
    return times(b, a ** (b - 1)), times(out, log(a))


add: Primitive = register("add", np.add, lambda out, a, b: (1, 1), _add)
subtract: Primitive = register("subtract", np.subtract, lambda out, a, b: (1, -1), _subtract)
multiply: Primitive = register("multiply", np.multiply, lambda out, a, b: (b, a), _multiply)
#: The product in which zero beats infinity and NaN.
times: Primitive = register("times", _strong_product, lambda out, a, b: (b, a), _times)
divide: Primitive = register("divide", np.divide, lambda out, a, b: (1 / b, -times(out, 1 / b)), _divide)
negative: Primitive = register(
    "negative", np.negative, lambda out, x: (-1,), lambda x: x.args[0] if x.op is negative else None
)
power: Primitive = register("power", np.power, _power_partials, _power)
#: series(x, c0, c1, ...) = c0 + c1·x + ... for two or more constants. As one node, it keeps its derivatives small.
series: Primitive = register("series", _series, _series_partials)
sqrt: Primitive = register("sqrt", np.sqrt, lambda out, x: (0.5 / out,))

exp: Primitive = register("exp", np.exp, lambda out, x: (out,))
expm1: Primitive = register("expm1", np.expm1, lambda out, x: (exp(x),))
log: Primitive = register("log", np.log, lambda out, x: (1 / x,), _log)
log1p: Primitive = register("log1p", np.log1p, lambda out, x: (1 / (1 + x),), _log1p)
#: log(1 - exp(x)) for x <= 0.
log1mexp: Primitive = register("log1mexp", _log1mexp, lambda out, x: (-1 / expm1(-x),))
#: a - b, but 0 between equal infinities.
gap: Primitive = register("gap", lambda a, b: np.where(a == b, 0.0, a - b), lambda out, a, b: (1, -1))
logaddexp: Primitive = register("logaddexp", _logaddexp, lambda out, a, b: (expit(gap(a, b)), expit(-gap(a, b))))
expit: Primitive = register("expit", _expit, lambda out, x: (out * expit(-x),))
log_expit: Primitive = register("log_expit", _log_expit, lambda out, x: (expit(-x),))

sin: Primitive = register("sin", np.sin, lambda out, x: (cos(x),))
cos: Primitive = register("cos", np.cos, lambda out, x: (-sin(x),))
tan: Primitive = register("tan", np.tan, lambda out, x: (1 + out**2,))
arctan: Primitive = register("arctan", np.arctan, lambda out, x: (1 / (1 + x**2),))
arcsin: Primitive = register("arcsin", np.arcsin, lambda out, x: (1 / sqrt((1 - x) * (1 + x)),))
arccos: Primitive = register("arccos", np.arccos, lambda out, x: (-1 / sqrt((1 - x) * (1 + x)),))
arctan2: Primitive = register("arctan2", np.arctan2, lambda out, y, x: (x / (x**2 + y**2), -y / (x**2 + y**2)))
sinh: Primitive = register("sinh", np.sinh, lambda out, x: (cosh(x),))
cosh: Primitive = register("cosh", np.cosh, lambda out, x: (sinh(x),))
#: The principal branch of Lambert's W, which is real from -1/e on.
lambertw: Primitive = register("lambertw", _lambertw, lambda out, x: (exp(-out) / (1 + out),))
tanh: Primitive = register("tanh", np.tanh, lambda out, x: (4 * expit(2 * x) * expit(-2 * x),))

erf: Primitive = register("erf", special.erf, lambda out, x: (2 / math.sqrt(math.pi) * exp(-(x**2)),))
#: The standard normal distribution function, its logarithm, and density over upper tail.
ndtr: Primitive = register("ndtr", special.ndtr, lambda out, x: (exp(-(x**2) / 2) / math.sqrt(2 * math.pi),))
log_ndtr: Primitive = register("log_ndtr", special.log_ndtr, lambda out, x: (normal_hazard(-x),))
normal_hazard: Primitive = register("normal_hazard", _normal_hazard, lambda out, x: (normal_hazard_slope(x),))
normal_hazard_slope: Primitive = register("normal_hazard_slope", _hazard_slope, _hazard_slope_partials)
#: normal_ratio(k, x) = E[(Z - x)^k | Z > x] / E[(Z - x)^(k-1) | Z > x] for a constant k >= 1. The first is
#: normal_hazard(x) - x, without the cancellation.
normal_ratio: Primitive = register(
    "normal_ratio", _normal_ratio, lambda out, k, x: (0, times(out, out - normal_ratio(k + 1, x)))
)
lgamma: Primitive = register("lgamma", special.gammaln, lambda out, x: (digamma(x),))
digamma: Primitive = register("digamma", special.digamma, lambda out, x: (polygamma(1, x),))
#: polygamma(order, x) for a constant order >= 1.
polygamma: Primitive = register("polygamma", _polygamma, lambda out, order, x: (0, polygamma(order + 1, x)))

less: Primitive = register("less", _indicator(np.less))
less_equal: Primitive = register("less_equal", _indicator(np.less_equal))
#: a < b, where that chooses between two forms of one smooth function. Unlike `less`, it marks no step.
seam: Primitive = register("seam", _indicator(np.less))
#: peak(value, x, centre, width) is `value`. The rest tells the search for starts where along x it is large.
peak: Primitive = register("peak", _first, lambda out, *args: (1, 0, 0, 0))
equal: Primitive = register("equal", _indicator(np.equal))
sign: Primitive = register("sign", np.sign)
floor: Primitive = register("floor", np.floor)
absolute: Primitive = register("absolute", np.abs, lambda out, x: (sign(x),))
minimum: Primitive = register("minimum", np.minimum, lambda out, a, b: (a <= b, b < a))
maximum: Primitive = register("maximum", np.maximum, lambda out, a, b: (b <= a, a < b))
#: where(condition, yes, no): `yes` wherever the condition is not 0.
where: Primitive = register(
    "where",
    np.where,
    lambda out, condition, yes, no: (0, 1 - equal(condition, 0), equal(condition, 0)),
    _where,
)


def erfc(x: Expr) -> Expr:
    """The complementary error function."""
    return 2 * ndtr(-math.sqrt(2) * x)


def terms(x: Expr) -> list[Expr]:
    """The signed terms whose sum is x, from left to right."""
    found, stack = [], [(x, False)]
    while stack:
        node, negated = stack.pop()
        if node.op is add or node.op is subtract:
            stack += [(node.args[1], negated ^ (node.op is subtract)), (node.args[0], negated)]
        elif node.op is negative:
            stack.append((node.args[0], not negated))
        else:
            found.append(-node if negated else node)
    return found
