"""Exponentials, logarithms and powers in vector code without branches. Scalars go to the C library, which is quicker
to build."""

import math

from thetahat.engine.kernel.code import Value, muladd, polynomial, product_residual, select
from thetahat.engine.kernel.library import c_function, rarely

# log 2 in two parts, the first short enough that its product with an exponent is exact (Cody and Waite 1980).
_LOG2_HIGH, _LOG2_LOW = float.fromhex("0x1.62e42fee00000p-1"), float.fromhex("0x1.a39ef35793c76p-33")
_ROUNDER = 1.5 * 2**52  # adding it rounds to a whole number, which is left in the lowest bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_SERIES = [1 / math.factorial(k) for k in range(2, 14)]
_ATANH_SERIES = [2 / k for k in range(3, 23, 2)]
_MULTIPLIED = 8  # the largest exponent that is multiplied out


def _reduce(x: Value, low: Value | None = None) -> tuple[Value, Value]:
    """With x + low = k·log 2 + r: expm1(r), and an integer whose lowest bits are k + 2046."""
    rounded = muladd(x, 1 / math.log(2), _ROUNDER + 2046)
    k = rounded - (_ROUNDER + 2046)
    r = muladd(k, -_LOG2_HIGH, x)
    r = muladd(k, -_LOG2_LOW, r) if low is None else r + muladd(k, -_LOG2_LOW, low)
    return muladd(r * r, polynomial(r, _EXP_SERIES), r), rounded.cast("bitcast", "i64")


def _two_to(biased: Value) -> Value:
    return biased.apply("shl", 52).cast("bitcast", "double")


def exp(x: Value, low: Value | None = None) -> Value:
    """exp(x + low), where `low` is a rounding error of x."""
    if x.lanes == 1 and low is None:
        return c_function("exp", x)
    nothing = x < -745.14  # set apart, since arithmetic that underflows is a hundred times slower
    if low is not None:
        low = select(abs(x) < 746, low, 0)
    excess, k = _reduce(select(nothing, 0, select(x > 710, 710, x)), low)
    half = k.apply("lshr", 1)  # 2^k in two factors reaches the subnormals and infinity
    return select(nothing, 0, (excess + 1) * _two_to(half) * _two_to(k - half))


def expm1(x: Value) -> Value:
    """exp(x) - 1."""
    if x.lanes == 1:
        return c_function("expm1", x)
    excess, k = _reduce(select(x < -40, -40, select(x > 710, 710, x)))
    half = _two_to(k - 1024)
    return select(abs(x) < 0.34, excess, 2 * muladd(half, excess, half - 0.5))


def _log_parts(x: Value) -> tuple[Value, Value, Value]:
    """Three terms of falling size whose sum is log x to about 59 bits, for positive finite x.

    With x = 2^k·(1 + f) and s = f/(2 + f), log x = k·log 2 + 2·atanh s.
    """
    subnormal = x < 2.0**-1022
    bits = select(subnormal, x * 2.0**54, x).cast("bitcast", "i64") + ((1023 << 52) - _SQRT_HALF_BITS)
    f = ((bits & (2**52 - 1)) + _SQRT_HALF_BITS).cast("bitcast", "double") - 1
    biased = (bits.apply("lshr", 52) | (1075 << 52)).cast("bitcast", "double")  # 2^52 + k + 1023
    k = biased - select(subnormal, 2.0**52 + 1023 + 54, 2.0**52 + 1023)
    inverse = 1 / (f + 2)
    s = f * inverse
    square, twice = s * s, s + s
    s_error = inverse * product_residual(-s, f, twice - f)
    rest = muladd(s_error, muladd(square, 2, 2), k * _LOG2_LOW)
    return k * _LOG2_HIGH, twice, muladd(s * square, polynomial(square, _ATANH_SERIES), rest)


def _log_edges(x: Value, ordinary: Value) -> Value:
    edge = select(x.compare("oeq", 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), ordinary, edge)


def log(x: Value, low: Value | None = None) -> Value:
    """log(x + low), where `low` is a rounding error of x."""
    if x.lanes == 1 and low is None:
        return c_function("log", x)
    whole, leading, rest = _log_parts(x)
    return _log_edges(x, whole + (leading + (rest if low is None else rest + low / x)))


def log1p(x: Value) -> Value:
    """log(1 + x)."""
    if x.lanes == 1:
        return c_function("log1p", x)
    rounded = x + 1
    return log(rounded, x - (rounded - 1))


def expit(x: Value) -> Value:
    """1/(1 + exp(-x))."""
    odds = exp(-abs(x))
    return select(x < 0, odds, 1) * (1 / (odds + 1))


def log_expit(x: Value) -> Value:
    """log expit(x)."""
    return select(x < 0, x, 0) - log1p(exp(-abs(x)))


def gap(a: Value, b: Value) -> Value:
    """a - b, but 0 between equal infinities."""
    return select(a.compare("oeq", b), 0, a - b)


def logaddexp(a: Value, b: Value) -> Value:
    """log(exp(a) + exp(b))."""
    return select(a > b, a, b) + log1p(exp(-abs(gap(a, b))))


def log1mexp(x: Value) -> Value:
    """log(1 - exp(x)), by the two forms of Mächler (2012) with one logarithm between them."""
    near, tail = x > -math.log(2), exp(x)
    rounded = 1 - tail
    return log(select(near, -expm1(x), rounded), select(near, 0, (1 - rounded) - tail))


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    shortfall = expm1(-2 * abs(x))
    return (shortfall / (shortfall + 2)).intrinsic("copysign", x)


def sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    excess = expm1(abs(x))
    return select(abs(x) > 20, _half_exp(abs(x)), 0.5 * (excess + excess / (excess + 1))).intrinsic("copysign", x)


def cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _half_exp(x: Value) -> Value:
    """exp(x)/2, which is still finite a little after exp(x) has overflowed."""
    root = exp(0.5 * x)
    return 0.5 * root * root


def lambertw(x: Value) -> Value:
    """Two steps of Fritsch, Shafer and Crowley (1973), from Winitzki's form or from the series at the branch point."""
    p = (2 * math.e * (x + 1 / math.e)).intrinsic("sqrt")
    series = polynomial(p, [-1, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280])
    logarithm = log1p(x)
    w = select(x < -0.2, series, logarithm * (1 - log1p(logarithm) / (logarithm + 2)))
    for _ in range(2):
        z = log(x / w) - w
        q = 2 * (w + 1) * (w + 1 + z * (2 / 3))
        w = muladd(w, z * (q - z) / ((w + 1) * (q - 2 * z)), w)
    return select(p < 5e-3, series, select((abs(x) < 1e-17) | x.compare("oeq", math.inf), x, w))


def is_multiplied_out(exponent: float) -> bool:
    """Whether a constant exponent is a small whole number or half of one."""
    return 0 < abs(exponent) <= _MULTIPLIED and (2.0 * exponent).is_integer()


def power(a: Value, b: Value) -> Value:
    """a^b, with the special cases of C's pow."""
    if b.number is not None and is_multiplied_out(b.number):
        return _small_power(a, b.number)
    if a.lanes == 1:
        return c_function("pow", a, b)
    size = abs(a)
    whole, leading, rest = _log_parts(size)
    head = whole + leading
    rest = ((whole - head) + leading) + rest
    high = head + rest
    low, high = (head - high) + rest, _log_edges(size, high)
    product = b * high
    result = exp(product, muladd(b, low, product_residual(b, high, product)))
    result = select(size.compare("oeq", 1) | b.compare("oeq", 0), 1, result)
    fraction, half = b.intrinsic("floor").compare("une", b), b * 0.5
    odd = half.intrinsic("floor").compare("une", half)
    undefined = ((a < 0) & (a > -math.inf)) & fraction
    return select(
        undefined, math.nan, select(odd.apply("xor", fraction) & odd, result.intrinsic("copysign", a), result)
    )


def lowered_power(a: Value, b: Value, above: Value) -> Value:
    """a^b from a^(b + 1), as derivatives need it: a division, unless that power overflowed or lost digits."""
    infinite = a.compare("oeq", math.inf)
    edge, growth = infinite | a.cast("bitcast", "i64").compare("eq", 0), select(infinite, b, -b)
    usual = select(edge, select(growth > 0, math.inf, select(growth < 0, 0, growth + 1)), above / a)
    sound = edge | ((a > 0) & (above > 2.0**-1022) & (above < math.inf))
    return rarely(sound.apply("xor", 1), lambda a: c_function("pow", a, b), a, usual)


def _small_power(a: Value, exponent: float) -> Value:
    if exponent < 0:
        return 1 / _small_power(a, -exponent)
    if exponent % 1:
        root = select(a.compare("oeq", -math.inf), math.inf, abs(a.intrinsic("sqrt")))
        return root if exponent < 1 else _small_power(abs(a), exponent - 0.5) * root
    if exponent == 1:
        return a
    half = _small_power(a, exponent // 2)
    return half * half * a if exponent % 2 else half * half
