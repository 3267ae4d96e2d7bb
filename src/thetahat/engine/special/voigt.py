"""The Voigt profile, its derivatives of any order, and its upper tail.

With ζ = x + i·gamma, the profile is the real part of F(ζ) = w(ζ/(sigma·√2)) / (sigma·√(2π)), where w is Faddeeva's
function. F is analytic in ζ and obeys the heat equation in sigma², so each derivative by x, sigma or gamma is a real
or an imaginary part of some F⁽ᵏ⁾. Those obey sigma²·F⁽ᵏ⁺¹⁾ = -ζ·F⁽ᵏ⁾ - k·F⁽ᵏ⁻¹⁾ (Abramowitz and Stegun 7.1.20). The
recurrence runs forwards near the centre, and backwards in the wings, where it holds at sigma = 0 too. Both directions
keep the real part's relative accuracy as gamma goes to 0.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import hermite_e, legendre
from scipy import special

from thetahat.engine.graph import Expr, Operand, Primitive, declare
from thetahat.engine.ops import times
from thetahat.numerics.arrays import Array, Mask

ROOT_2, ROOT_PI = math.sqrt(2), math.sqrt(math.pi)
#: The wings begin where the argument of w has this size. `_DEPTH` steps backwards then reach full precision.
WINGS, _DEPTH = 7.0, 16
#: The backward recurrence misses the Gaussian. That counts if the argument's imaginary part is below the first of
#: these, until the Gaussian underflows at the second.
THIN, UNDERFLOW = 1e-3, 27.0
#: The orders that a Hessian needs, which are computed together.
_USUAL_ORDER = 4


def forwards(order: int, z: Any, w: Any) -> list[Any]:
    """Faddeeva's function and its derivatives up to `order`, from its value w at z."""
    found = [w]
    for k in range(order):
        product = z * found[k]
        found.append(-2.0 * (product + float(k) * found[k - 1] if k else product + -1j / ROOT_PI))
    return found


def backwards(order: int, inverse: Any, variance: Any) -> list[Any]:
    """F and its derivatives up to `order`, given 1/ζ and sigma², by Miller's algorithm.

    Each is its value at sigma = 0 times a factor G, for which G[k - 1] = G[k] - (k + 1)·sigma²/ζ²·G[k + 1], G[-1] = 1.
    """
    ratio = (inverse * inverse) * variance
    factors = {_DEPTH: float(-_DEPTH - 2) * ratio + 1.0}
    factors[_DEPTH - 1] = factors[_DEPTH] + float(-_DEPTH - 1) * ratio
    for k in range(_DEPTH - 1, -1, -1):
        factors[k - 1] = factors[k] + float(-k - 1) * (ratio * factors[k + 1])
    cauchy = (1j / math.pi) * inverse / factors[-1]
    found = [cauchy * factors[0]]
    for k in range(1, order + 1):
        cauchy = cauchy * (float(-k) * inverse)
        found.append(cauchy * factors[k])
    return found


def _is_central(z: Any) -> Mask:
    return np.asarray((np.abs(z) < WINGS) | ((z.imag < THIN) & (np.abs(z.real) < UNDERFLOW)))


def _argument(x: Array, sigma: Array, gamma: Array) -> Any:
    z = np.empty(x.shape, dtype=complex)
    z.real = x / (ROOT_2 * sigma)
    z.imag = gamma / (ROOT_2 * sigma)
    return z


@lru_cache(maxsize=8)
def _derivatives(order: int, *packed: bytes) -> Any:
    x, sigma, gamma = map(np.frombuffer, packed)
    found = np.empty((order + 1, len(x)), dtype=complex)
    z = _argument(x, sigma, gamma)
    near = _is_central(z)
    if near.any():
        scales = (ROOT_2 * sigma[near]) ** -np.arange(1.0, order + 2)[:, None] / ROOT_PI
        found[:, near] = np.array(forwards(order, z[near], special.wofz(z[near]))) * scales
    if not near.all():
        found[:, ~near] = backwards(order, 1 / (x[~near] + 1j * gamma[~near]), sigma[~near] ** 2)
    found[:, (sigma < 0) | (gamma < 0)] = complex(math.nan, math.nan)
    return found


def _derivative(order: Any, *args: Any) -> Any:
    k = int(np.max(order))
    arrays = np.broadcast_arrays(*args)
    packed = (np.asarray(array, dtype=float).tobytes() for array in arrays)
    with np.errstate(all="ignore"):
        return _derivatives(max(k, _USUAL_ORDER) if k else 0, *packed)[k].reshape(arrays[0].shape)


def _real_partials(out: Expr, k: Expr, x: Expr, sigma: Expr, gamma: Expr) -> tuple[Operand, ...]:
    args = x, sigma, gamma
    return 0, voigt_real(k + 1, *args), times(sigma, voigt_real(k + 2, *args)), -voigt_imag(k + 1, *args)


def _imag_partials(out: Expr, k: Expr, x: Expr, sigma: Expr, gamma: Expr) -> tuple[Operand, ...]:
    args = x, sigma, gamma
    return 0, voigt_imag(k + 1, *args), times(sigma, voigt_imag(k + 2, *args)), voigt_real(k + 1, *args)


#: (k, x, sigma, gamma) for a constant k: the parts of F⁽ᵏ⁾. voigt_real(0, ...) is the profile.
voigt_real: Primitive = declare(
    Primitive("voigt_real", lambda *args: _derivative(*args).real.copy(), _real_partials, weight=40)
)
voigt_imag: Primitive = declare(
    Primitive("voigt_imag", lambda *args: _derivative(*args).imag.copy(), _imag_partials, weight=40)
)

_HERMITE = hermite_e.hermegauss(_DEPTH)
#: The Gauss-Legendre rules for imaginary parts up to 1, and up to `WINGS`.
_SHORT_RULE, _LONG_RULE = legendre.leggauss(10), legendre.leggauss(24)


def _upper_tail(*args: Any) -> Array:
    """Near the centre, the normal's tail plus the integral of its slope in gamma. Beyond, a mean of Cauchy tails."""
    arrays = np.broadcast_arrays(*args)
    x, sigma, gamma = (np.asarray(array, dtype=float).ravel() for array in arrays)
    found = np.zeros(len(x))
    with np.errstate(all="ignore"):
        z = _argument(x, sigma, gamma)
        near = _is_central(z)
        for chosen, (nodes, weights) in ((near & (z.imag <= 1), _SHORT_RULE), (near & (z.imag > 1), _LONG_RULE)):
            real, imag = z.real[chosen], z.imag[chosen]
            slopes = special.wofz(real[:, None] + 0.5j * imag[:, None] * (nodes + 1)).imag
            found[chosen] = (special.erfc(real) + imag * (slopes * weights).sum(axis=1) / ROOT_PI) / 2
        nodes, weights = _HERMITE
        angles = np.arctan2(gamma[~near, None], x[~near, None] - sigma[~near, None] * nodes)
        found[~near] = (angles * weights).sum(axis=1) / (math.pi * weights.sum())
    return np.where((sigma < 0) | (gamma < 0), np.nan, found).reshape(arrays[0].shape)


def _upper_tail_partials(out: Expr, x: Expr, sigma: Expr, gamma: Expr) -> tuple[Operand, ...]:
    args = x, sigma, gamma
    return -voigt_real(0, *args), -times(sigma, voigt_real(1, *args)), voigt_imag(0, *args)


#: (x, sigma, gamma): the profile's integral from x >= 0 to infinity.
voigt_tail: Primitive = declare(Primitive("voigt_tail", _upper_tail, _upper_tail_partials))
