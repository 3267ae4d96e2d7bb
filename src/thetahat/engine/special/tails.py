"""Logarithms of incomplete gamma and beta functions and their kin: both tails, with derivatives in every argument.

In a suitable variable each integrand is log-concave. The smaller tail is then its height at the limit, in a stable
form, times a well-behaved integral that starts at height 1. That cannot underflow, and costs the same for any shape.
Where scipy's value is sound it is used instead, since it is faster.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, Primitive, constant, declare
from thetahat.engine.implicit import Integral, blank, compute, fill, variable
from thetahat.engine.ops import (
    erf,
    exp,
    expit,
    expm1,
    log,
    log1mexp,
    log1p,
    log_expit,
    log_ndtr,
    normal_hazard,
    sqrt,
    where,
)
from thetahat.engine.special import stable
from thetahat.engine.special.stable import LOG_ROOT_2PI, lesser
from thetahat.numerics.arrays import Array
from thetahat.numerics.quadrature import decaying

_LARGE_SHAPE = 1e4  # past this, scipy's series lose digits in the tails
_LINEAR = 300  # past this, log1p(x·expm1(s)) is a straight line in s, and the square of expm1 is about to overflow


class Tails(NamedTuple):
    """The logarithms of the probability below a point and above it."""

    lower: Expr
    upper: Expr


def _log_integral(g: Callable[[Expr], Expr], steepness: Expr, *inputs: Expr) -> Expr:
    s = variable()
    return Integral(g(s), s, ZERO, constant(math.inf), decaying, [1 / steepness], inputs).log_total()


def _both(side: Expr, tail: Expr) -> Tails:
    """From one tail: the upper where `side` is 1, and the lower where it is -1."""
    rest = log1mexp(lesser(tail, 0))
    return Tails(where(side < 0, tail, rest), where(side < 0, rest, tail))


def _gamma(a: Expr, log_ratio: Expr) -> Tails:
    ratio = exp(log_ratio)
    side = where(a * (ratio - 1) < 1, -1, 1)
    steepness = 1 + a * abs(ratio - 1) + sqrt(a * ratio)
    integral = _log_integral(lambda s: a * (side * s - ratio * expm1(side * s)), steepness)
    return _both(side, stable.log_gamma_kernel(a, ratio, log_ratio) + integral)


def _beta(a: Expr, b: Expr, logit: Expr) -> Tails:
    mirrored = logit > 0  # the integrand is accurate for x <= ½
    a, b, logit = where(mirrored, b, a), where(mirrored, a, b), where(mirrored, -logit, logit)
    x, side = expit(logit), where(exp(logit) * (b + 1) < a + 1, -1, 1)

    def g(s: Expr) -> Expr:
        step = lesser(side * s, _LINEAR)
        return a * step - (a + b) * log1p(x * expm1(step)) - b * (side * s - step)

    integral = _log_integral(g, 1 + abs(a - (a + b) * x) + sqrt((a + b) * x), a, b, x, side)
    kernel = stable.log_beta_kernel(a, b, x, expit(-logit), log_expit(logit), log_expit(-logit))
    return _both(where(mirrored, -side, side), kernel + integral)


def log_student_density(df: Expr, z: Expr) -> Expr:
    """The log density of Student's t, which is the normal's at df = inf."""
    k = stable.over(1, df)
    height = (stable.log1p_over(1, k) - 1) / 2 + (stable.stirling((df + 1) / 2) - stable.stirling(df / 2))
    return (height - LOG_ROOT_2PI) - (1 + k) / 2 * stable.log1p_over(z * z, k)


def _student(df: Expr, z: Expr) -> Tails:
    # With z = √df·sinh θ, the density of θ is proportional to cosh(θ)^-df.
    df, side = lesser(df, 1e40), where(z < 0, -1, 1)
    radius = sqrt(df + z * z)
    tanh = side * z / radius

    def g(s: Expr) -> Expr:
        step = lesser(s, _LINEAR)
        rise = expm1(step)
        return -df * (log1p(rise * (tanh + (1 - tanh) / 2 * -expm1(-step))) + (s - step))

    integral = _log_integral(g, 1 + df * tanh + sqrt(df * abs(1 - tanh * tanh)), df, tanh)
    return _both(side, log_student_density(df, z) + log(radius) + integral)


def _gamma_tail_over_density(k: Expr, z: Expr, root_ratio: Expr, *inputs: Expr) -> tuple[Expr, Expr]:
    """The side of the smaller tail, and its log over the density of log(1 + k·z)/k. `root_ratio` is √(1 + k·z)."""
    side = where(z < k, -1, 1)
    integral = _log_integral(
        lambda s: -stable.expm1mx_over(side * s, k) - z * stable.expm1_over(side * s, k),
        abs(k) + abs(z) + root_ratio,
        *inputs,
        side,
    )
    return side, integral


def _standard_gamma(k: Expr, z: Expr) -> Tails:
    side, integral = _gamma_tail_over_density(k, z, sqrt(1 + k * z), k, z)
    return _both(side, stable.log1pmx_over(z, k) - stable.stirling(1 / (k * k)) - LOG_ROOT_2PI + integral)


def log_gamma_density(q: Expr, w: Expr) -> Expr:
    """The log density of W, where exp(q·W)/q² is a gamma with shape 1/q². It is the normal's at q = 0."""
    return -stable.expm1mx_over(w, q) - (stable.stirling(1 / (q * q)) + LOG_ROOT_2PI)


def _log_gamma(w: Expr, q: Expr) -> Tails:
    z = stable.expm1_over(w, q)
    side, integral = _gamma_tail_over_density(q, z, exp(q * w / 2), q, w)
    return _both(side, log_gamma_density(q, w) + integral)


def _log_gamma_slopes(upper: bool, tail: Expr, w: Expr, q: Expr) -> list[Expr | None]:
    hazard = exp(log_gamma_density(q, w) - tail)
    return [-hazard if upper else hazard, None]


def _skew_normal(shape: Expr, z: Expr) -> Tails:
    # Mirrored to a positive shape, both tails follow from the thin one, since f(z) + f(-z) = 2φ(z).
    sign = where(shape < 0, -1, 1)
    shape, z = sign * shape, sign * z
    far = where(z < 0, -z, z)
    steepness = 1 + shape + far * (1 + shape * shape)
    at_limit = log(normal_hazard(shape * far))
    integral = _log_integral(
        lambda s: at_limit - log(normal_hazard(shape * (far + s))) - (1 + shape * shape) * s * (far + s / 2),
        steepness,
        shape,
        far,
    )
    thin = math.log(2) - LOG_ROOT_2PI - far * far / 2 + log_ndtr(-shape * far) + integral
    both = math.log(2) + log_ndtr(-far)
    thick = both + log1mexp(thin - both)
    lower = where(z < 0, thin, where(z < 1, log(erf(far / math.sqrt(2)) + exp(thin)), log1mexp(thick)))
    upper = where(z < 1, log1mexp(lower), thick)
    return Tails(where(sign < 0, upper, lower), where(sign < 0, lower, upper))


def _skew_normal_slopes(upper: bool, tail: Expr, shape: Expr, z: Expr) -> list[Expr | None]:
    """The cdf is Φ(z) - 2·T(z, shape), and both derivatives of Owen's T are elementary."""
    widening = log1p(shape * shape)
    by_shape = exp(-(z * z + (shape * z) ** 2) / 2 - widening - math.log(math.pi) - tail)
    by_z = exp(math.log(2) - LOG_ROOT_2PI - z * z / 2 + log_ndtr(shape * z) - tail)
    return [by_shape, -by_z] if upper else [-by_shape, by_z]


def _scipy_skew_normal(upper: bool, shape: Array, z: Array) -> Array:
    shape, z = (-shape, -z) if upper else (shape, z)
    normal = special.ndtr(z)
    tail = normal - 2 * special.owens_t(z, shape)
    return np.where((tail > 0.01 * normal) & (np.abs(z) < 6), tail, np.nan)  # else it cancels, or T has lost digits


def _scipy_gamma(upper: bool, a: Array, log_ratio: Array) -> Array:
    x = np.where((a < _LARGE_SHAPE) & (log_ratio > -600), a * np.exp(log_ratio), np.nan)
    return np.asarray(special.gammaincc(a, x) if upper else special.gammainc(a, x))


def _scipy_log_gamma(upper: bool, w: Array, q: Array) -> Array:
    found = np.empty(q.shape)
    for chosen, is_upper in ((q > 0, upper), (~(q > 0), not upper)):
        found[chosen] = _scipy_gamma(is_upper, q[chosen] ** -2.0, q[chosen] * w[chosen])
    return found


def _scipy_beta(upper: bool, a: Array, b: Array, logit: Array) -> Array:
    a, b, logit = (b, a, -logit) if upper else (a, b, logit)
    sound = (a + b < _LARGE_SHAPE) & (logit > -600) & (logit < 7)  # nearer to 1, x has lost digits of 1 - x
    return np.asarray(special.betainc(a, b, np.where(sound, special.expit(logit), np.nan)))


def _scipy_student(upper: bool, df: Array, z: Array) -> Array:
    return np.asarray(special.stdtr(np.where(df < _LARGE_SHAPE, df, np.nan), -z if upper else z))


_TAILS: set[Primitive] = set()


def takes_integral(node: Expr) -> bool:
    """Whether an operation, or a derivative of it, may take an integral or a search on each row."""
    return node.op.costly or node.op in _TAILS


def tail_primitives(
    name: str,
    formula: Callable[..., tuple[Expr, Expr]],
    size: int,
    quick: Callable[..., Array] | None,
    slopes: Callable[..., list[Expr | None]] | None = None,
) -> Callable[..., Tails]:
    """Both tails as primitives. `quick(upper, ...)` is a tail's probability, or NaN where it is unsound.

    `slopes(upper, tail, ...)` are the derivatives of a log tail that need no integral, and None for the others. Those
    that it gives should be by the first arguments, so that the mixed second derivatives need none either.
    """
    blanks = [blank(i) for i in range(size)]
    bodies = cache(lambda: formula(*blanks))

    def primitive(upper: bool) -> Primitive:
        def function(*args: Any) -> Array:
            arrays = np.broadcast_arrays(*args)
            found = np.full(arrays[0].shape, np.nan)
            if quick:
                with np.errstate(all="ignore"):
                    tail = quick(upper, *arrays)
                    found = np.where(tail > 1e-280, np.log(tail), np.nan)
                    most = tail > 0.9
                    found[most] = np.log1p(-quick(not upper, *(x[most] for x in arrays)))
            if (left := np.isnan(found) & np.isfinite(arrays[-1])).any():
                found[left] = compute([bodies()[upper]], {b: x[left] for b, x in zip(blanks, arrays, strict=True)})[0]
            return found

        def partials(out: Expr, *args: Expr) -> list[Expr]:
            closed = slopes(upper, out, *args) if slopes else [None] * size
            wanted = [leaf for leaf, slope in zip(blanks, closed, strict=True) if slope is None]
            others = iter(fill(gradient(bodies()[upper], wanted), args) if wanted else ())
            return [next(others) if slope is None else slope for slope in closed]

        label = f"log_{name}_{'upper' if upper else 'lower'}"
        tail = declare(Primitive(label, function, partials))
        _TAILS.add(tail)
        return tail

    lower, upper = primitive(False), primitive(True)
    return lambda *args: Tails(lower(*args), upper(*args))


#: (a, log(x/a)): the regularised incomplete gamma functions at x.
gamma_tails = tail_primitives("gamma", _gamma, 2, _scipy_gamma)
#: (a, b, logit(x)): the regularised incomplete beta functions at x.
beta_tails = tail_primitives("beta", _beta, 3, _scipy_beta)
#: (df, z): Student's t.
student_tails = tail_primitives("student", _student, 2, _scipy_student)
#: (k, z): the gamma distribution with mean 0, variance 1 and skewness 2k of either sign, for 1 + k·z > 0.
standard_gamma_tails = tail_primitives("standard_gamma", _standard_gamma, 2, None)
#: (w, q): the variable of `log_gamma_density`.
log_gamma_tails = tail_primitives("log_gamma", _log_gamma, 2, _scipy_log_gamma, _log_gamma_slopes)
#: (shape, z): the skew normal.
skew_normal_tails = tail_primitives("skew_normal", _skew_normal, 2, _scipy_skew_normal, _skew_normal_slopes)
