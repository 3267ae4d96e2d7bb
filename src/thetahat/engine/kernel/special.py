"""The gamma and normal functions that likelihoods call on every row, in vector code. Scalars go to scipy."""

import math
from functools import partial

from scipy import special

from thetahat.engine.kernel.code import Value, muladd, polynomial, product_residual, select
from thetahat.engine.kernel.elementary import exp, log
from thetahat.engine.kernel.library import c_function, rarely, scipy_function
from thetahat.engine.ops import FAR_TAIL, tail_polynomial
from thetahat.engine.special.stable import LOG_ROOT_2PI

_LARGE = 10  # from here on the asymptotic series are exact to rounding
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
#: lgamma(2 + t)/t, from Abramowitz and Stegun 6.1.33.
_LGAMMA_SERIES = [float(special.digamma(2)), *((-1) ** k * float(special.zetac(k)) / k for k in range(2, 27))]
#: (1 + x) times Mills' ratio as a polynomial in (x - 5)/(x + 5), the form of Shepherd and Laframboise (1981).
#: Interpolated at 25 Chebyshev points in 40-digit arithmetic.
_MILLS = [
    1.1568486282918946, -0.22948753825211318, 0.07778159886873558, 0.02507217930163978,
    -0.06617760077899582, 0.061505045840161206, -0.03802659218771832, 0.016348231281331425,
    -0.004201290311078416, 1.9530636365484052e-05, 0.0004570438205116078, -0.0001343742704194541,
    -2.480546663097941e-05, 2.270959149359291e-05, -1.7721527238693433e-07, -3.2772513658038686e-06,
    3.2194150125726876e-07, 4.919558007942762e-07, -6.735246707235891e-08, -7.755689282319666e-08,
    1.006273629203449e-08, 1.1020770424653135e-08, -1.0770966817867951e-09, -9.545215884456858e-10,
    6.163047198655167e-11,
]  # fmt: skip


def lgamma(x: Value) -> Value:
    """log |Γ(x)|. Small x are moved to within 1/2 of 2, which keeps the roots at 1 and 2 exact."""
    if x.lanes == 1:
        return scipy_function("gammaln", x)
    small, nearest = x < _LARGE, x.intrinsic("rint")
    t = x - nearest
    product = select(nearest < 1, muladd(x, x, x), select(nearest < 2, x, 1))
    for k in range(2, _LARGE):
        product = select(nearest > k, product * (t + k), product)
    logarithm, inverse = log(select(small, product, x)), 1 / x
    near = muladd(t, polynomial(t, _LGAMMA_SERIES), select(nearest < 2, -logarithm, logarithm))
    series = polynomial(inverse * inverse, [b / (k * (k - 1)) for k, b in _BERNOULLI.items()])
    far = muladd(x - 0.5, logarithm - 1, muladd(inverse, series, LOG_ROOT_2PI - 0.5))
    return rarely(x < 0, partial(scipy_function, "gammaln"), x, select(small, near, far))


def _shift(x: Value, squared: bool) -> tuple[Value, Value]:
    """x moved into the asymptotic range, and the sum of the reciprocals (or their squares) of the steps."""
    above, below = x.like(0), x.like(1)
    for k in range(_LARGE):
        step = (x + k) * (x + k) if squared else x + k
        above, below = (muladd(above, step, below), below * step) if k else (below, step)
    return select(x < _LARGE, x + _LARGE, x), select(x < _LARGE, above / below, 0)


def digamma(x: Value) -> Value:
    """The derivative of lgamma."""
    if x.lanes == 1:
        return scipy_function("psi", x)
    large, steps = _shift(x, squared=False)
    inverse = 1 / large
    series = polynomial(inverse * inverse, [b / k for k, b in _BERNOULLI.items()])
    usual = log(large) - muladd(inverse, muladd(inverse, series, 0.5), steps)
    return rarely(x.compare("ole", 0), partial(scipy_function, "psi"), x, usual)


def trigamma(x: Value) -> Value:
    """The derivative of digamma."""
    large, steps = _shift(select(x < 0, 1 - x, x), squared=True)
    inverse = 1 / large
    series = polynomial(inverse * inverse, list(_BERNOULLI.values()))
    usual = muladd(inverse, muladd(inverse, muladd(inverse, series, 0.5), 1), steps)

    def reflect(x: Value) -> Value:
        cosecant = math.pi / c_function("sin", math.pi * select(x > -math.inf, x - x.intrinsic("rint"), 0))
        return cosecant * cosecant - usual

    return rarely(x < 0, reflect, x, usual)


def _mills(x: Value) -> Value:
    """The normal tail beyond |x| over the density there."""
    size = abs(x)
    t = select(size > 1e20, 1, (size - 5) / (size + 5))
    return muladd(t, polynomial(t, _MILLS[1:]), _MILLS[0]) / (size + 1)


def _density(x: Value) -> Value:
    size = abs(x)
    half = size * -0.5
    return exp(half * size, product_residual(half, size, half * size)) * (1 / math.sqrt(2 * math.pi))


def ndtr(x: Value) -> Value:
    """The standard normal distribution function."""
    if x.lanes == 1:
        return scipy_function("ndtr", x)
    tail = _density(x) * _mills(x)
    return select(x < 0, tail, 1 - tail)


def log_ndtr(x: Value) -> Value:
    """The logarithm of ndtr."""
    if x.lanes == 1:
        return scipy_function("log_ndtr", x)
    tail = _density(x) * _mills(x)
    rounded = 1 - tail
    logarithm = log(select(x < 0, _mills(x), rounded), select(x < 0, 0, (1 - rounded) - tail))
    return logarithm - select(x < 0, muladd(x * 0.5, x, LOG_ROOT_2PI), 0)


def normal_hazard(x: Value) -> Value:
    """The normal density over the upper tail."""
    return select(x < 0, _density(x), 1) / select(x < 0, 1 - _density(x) * _mills(x), _mills(x))


def normal_ratio(order: Value, x: Value) -> Value:
    """See ops.normal_ratio."""
    assert order.number is not None
    k, ratio, inverse = int(order.number), normal_hazard(x) - x, 1 / x
    for j in range(1, k):
        ratio = j / ratio - x
    above, below = (polynomial(inverse * inverse, tail_polynomial(j)) for j in (k + 1, k))
    return select(x < FAR_TAIL, ratio, k * inverse * (above / below))


def normal_hazard_slope(x: Value) -> Value:
    """The derivative of normal_hazard."""
    return select(x > 1e20, 1, select(x < -1e20, 0, normal_hazard(x) * normal_ratio(x.like(1), x)))
