"""The Fisher information of one exactly seen value, for the families that have it in closed form.

Each matrix is given in whichever functions of the arguments keep it simple: the logarithm of a scale, the logit of a
probability. Links then cancel in the graph, so nothing overflows far out in a tail. An infinite entry marks an
argument that moves an end of the support.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import Expr, Operand, substitute
from thetahat.engine.implicit import variable
from thetahat.engine.ops import digamma, exp, lgamma, log1p, polygamma, series, times, where
from thetahat.engine.special.stable import ln, log_i0e, logit, over

_EULER_GAP = 1 - np.euler_gamma
_EXTREME = _EULER_GAP**2 + math.pi**2 / 6
_LOGISTIC = (math.pi**2 + 3) / 9
_UPPER = [(i, j) for i in range(3) for j in range(i, 3)]


class Fisher(NamedTuple):
    """The information about `inputs`: its entries that are not zero, keyed by positions (i, j) with i <= j."""

    inputs: tuple[Expr, ...]
    entries: Mapping[tuple[int, int], Operand]


def diagonal(*pairs: tuple[Expr, Operand]) -> Fisher:
    """Orthogonal inputs, each with its information."""
    return Fisher(tuple(x for x, _ in pairs), {(i, i): entry for i, (_, entry) in enumerate(pairs)})


def _pair(x: Expr, y: Expr, xx: Operand, xy: Operand, yy: Operand) -> Fisher:
    return Fisher((x, y), {(0, 0): xx, (0, 1): xy, (1, 1): yy})


def _location_scale(location: float, scale: float) -> Callable[[Expr, Expr], Fisher]:
    return lambda loc, spread: diagonal((loc, location * spread**-2), (ln(spread), scale))


def _trials(n: Operand, p: Expr) -> Fisher:
    return diagonal((logit(p), n * p * (1 - p)))


def _gamma(shape: Expr, rate: Expr) -> Fisher:
    large = series(1 / shape, 1 / 2, 1 / 6, 0, -1 / 30, 0, 1 / 42, 0, -1 / 30)
    own = where(shape > 50, large, shape * (shape * polygamma(1, shape) - 1))
    return diagonal((ln(shape), own), (ln(over(shape, rate)), shape))


def _beta(a: Expr, b: Expr) -> Fisher:
    both = polygamma(1, a + b)
    return _pair(a, b, polygamma(1, a) - both, -both, polygamma(1, b) - both)


def _student_t(df: Expr, loc: Expr, scale: Expr) -> Fisher:
    """Lange, Little and Taylor (1989). The entry of df cancels to 3.5/df⁴, so a series takes over."""
    exact = (polygamma(1, df / 2) - polygamma(1, (df + 1) / 2)) / 4 - (df + 5) / (2 * df * (df + 1) * (df + 3))
    own = where(df > 100, series(1 / df, 0, 0, 3.5, -13, 39.5, -119, 363.5, -1101), df * df * exact)
    share = 1 / (1 + 3 / df)
    entries = {(0, 0): own, (0, 2): -2 * share / (df + 1), (1, 1): (1 + 1 / df) * share * scale**-2, (2, 2): 2 * share}
    return Fisher((ln(df), loc, ln(scale)), entries)


def _gpd(scale: Expr, shape: Expr) -> Fisher:
    first = where(shape > -0.5, 1 / (1 + 2 * shape), math.inf)
    both = where(shape > -0.5, first / (1 + shape), math.inf)
    return _pair(ln(scale), shape, first, both, 2 * both)


def _gev_entries(k: Any, gamma: Callable[[Any], Any], psi: Callable[[Any], Any]) -> list[Any]:
    """Prescott and Walden (1980), at scale 1."""
    g, p = gamma(2 + k), (1 + k) ** 2 * gamma(1 + 2 * k)
    q = g * (psi(1 + k) + (1 + k) / k)
    mixed = -(_EULER_GAP + (1 - g) / k - q + p / k) / k**2
    last = (math.pi**2 / 6 + (_EULER_GAP + 1 / k) ** 2 - 2 * q / k + p / k**2) / k**2
    return [p, (g - p) / k, (p / k - q) / k, (1 - 2 * g + p) / k**2, mixed, last]


@cache
def _gev_series() -> list[list[float]]:
    """The entries' Taylor coefficients at shape 0, where the formulas cancel: Cauchy's integral on a circle."""
    radius, points, terms = 0.3, 128, 24
    entries = _gev_entries(radius * np.exp(2j * np.pi * np.arange(points) / points), special.gamma, special.digamma)
    return list((np.fft.fft(entries).real[:, :terms] / points / radius ** np.arange(terms)).tolist())


def _gev(loc: Expr, scale: Expr, shape: Expr) -> Fisher:
    exact = _gev_entries(shape, lambda x: exp(lgamma(x)), digamma)
    entries = {
        key: where(shape > -0.5, where(shape * shape < 0.01, series(shape, *near), far), math.inf)
        * scale ** -key.count(0)
        for key, near, far in zip(_UPPER, _gev_series(), exact, strict=True)
    }
    return Fisher((loc, ln(scale), shape), entries)


def _von_mises(loc: Expr, kappa: Expr) -> Fisher:
    (first,) = gradient(log_i0e(x := variable()), [x])
    first, second = substitute([first, *gradient(first, [x])], {x: kappa})
    return diagonal((loc, times(kappa, 1 + first)), (kappa, second))


#: A family's name -> its information, given its usual arguments.
CLOSED_FORMS: dict[str, Callable[..., Fisher]] = {
    "normal": _location_scale(1, 2),
    "student_t": _student_t,
    "cauchy": _location_scale(1 / 2, 1 / 2),
    "laplace": _location_scale(1, 1),
    "logistic": _location_scale(1 / 3, _LOGISTIC),
    "gumbel": lambda loc, scale: _pair(loc, ln(scale), scale**-2, -_EULER_GAP / scale, _EXTREME),
    "gev": _gev,
    "exponential": lambda rate: diagonal((ln(rate), 1)),
    "gamma": _gamma,
    "inverse_gamma": _gamma,
    "inverse_gaussian": lambda mean, shape: diagonal((ln(mean), shape / mean), (ln(shape), 1 / 2)),
    "lognormal": _location_scale(1, 2),
    "weibull": lambda shape, scale: _pair(ln(shape), ln(scale), _EXTREME, -_EULER_GAP * shape, shape * shape),
    "rayleigh": lambda scale: diagonal((ln(scale), 4)),
    "loglogistic": lambda shape, scale: diagonal((ln(shape), _LOGISTIC), (ln(scale), shape * shape / 3)),
    "half_normal": lambda scale: diagonal((ln(scale), 2)),
    "half_cauchy": lambda scale: diagonal((ln(scale), 1 / 2)),
    "pareto": lambda shape, scale: diagonal((ln(shape), 1), (scale, math.inf)),
    "lomax": lambda shape, scale: _pair(ln(shape), ln(scale), 1, -shape / (shape + 1), shape / (shape + 2)),
    "gpd": _gpd,
    "uniform": lambda low, high: diagonal((low, math.inf), (high, math.inf)),
    "beta": _beta,
    "von_mises": _von_mises,
    "bernoulli": lambda p: _trials(1, p),
    "binomial": _trials,
    "poisson": lambda mean: diagonal((ln(mean), mean)),
    "geometric": lambda p: diagonal((log1p(-p), (1 - p) / (p * p))),
}
