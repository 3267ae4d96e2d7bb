"""Starts for ARMA coefficients.

The likelihood often has several maxima. Most are a fit of lower order times an AR and an MA factor that nearly cancel,
close to the unit circle, where they fit one peak or trough of the periodogram.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, Expr, column, unknowns
from thetahat.engine.rows import Rows
from thetahat.language.arma import ArmaProcess
from thetahat.language.series import POSITION
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.terms import Term, TermSum
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.trust_region import trust_region_newton

#: The greatest modulus of an inverse root in a start. On the unit circle the score is 0, or the likelihood is.
_LARGEST_ROOT = 0.98
#: The moduli of the AR and the MA factor that make a trough in the spectrum, and those that make a peak.
_TROUGH, _PEAK = (0.85, 0.97), (0.95, 0.8)
#: The most rows on which an sd that varies is matched.
_MOST_MATCHED = 200


class Coefficients(NamedTuple):
    """Numbers for the arguments of an ARMA process."""

    ar: Array
    ma: Array
    sd: float


def arma_starts(
    likelihood: LogLikelihood, y: Expr, process: ArmaProcess, theta: Array, rng: np.random.Generator
) -> Array:
    """The points `theta`, which share their mean, with other coefficients each. The first are Hannan and Rissanen's."""
    rows = likelihood.rows
    residuals = likelihood.evaluate([y - process.mean], theta[:1], rows)[0, 0]
    residuals = np.where(rows.frequencies > 0, residuals, np.nan)
    position = np.atleast_2d(rows.columns[POSITION])[0]
    if not np.nansum(residuals**2) > 0 or np.isinf(residuals).any():
        return theta
    regressions = HannanRissanen(residuals, position, len(process.ar) + len(process.ma))
    ar_lags, ma_lags = (np.flatnonzero([each is not ZERO for each in part]) + 1 for part in (process.ar, process.ma))
    guesses = [regressions.fit(ar_lags, ma_lags)]
    p, q = len(process.ar), len(process.ma)
    if p and q:
        lower = regressions.fit(np.arange(1, p), np.arange(1, q))
        guesses += [_with_factors(lower, [sign], moduli) for moduli in (_TROUGH, _PEAK) for sign in (1, -1)]
    if p > 1 and q > 1:
        lower = regressions.fit(np.arange(1, p - 1), np.arange(1, q - 1))
        count = 2 * len(theta) // 3
        for k, angle in enumerate(np.pi * (rng.permutation(count) + rng.random(count)) / count):
            guesses.append(_with_factors(lower, np.exp([1j * angle, -1j * angle]), _PEAK if k % 3 == 2 else _TROUGH))
    while len(guesses) < len(theta):
        guesses.append(Coefficients(_random_coefficients(p, rng), -_random_coefficients(q, rng), guesses[0].sd))
    return _matched(likelihood, process, theta, guesses[: len(theta)])


class HannanRissanen:
    """Regressions on earlier values, and on earlier innovations as a long autoregression gives them (1982)."""

    def __init__(self, values: Array, position: Array, order: int) -> None:
        self._seen = ~np.isnan(values)
        self._values = np.nan_to_num(values)
        self._position = position
        count = int(self._seen.sum())
        length = min(max(2 * order, int(np.log(count) ** 1.5)), count // 4 + 1)
        self._innovations = self._regress(self._lagged(self._values, np.arange(1, length + 1)))[1]

    def _lagged(self, values: Array, lags: Index) -> Array:
        """A column for each lag. A gap, or a row before its series begins, counts as 0."""
        earlier = np.maximum(np.arange(len(values))[:, None] - lags, 0)
        return np.where(self._position[:, None] >= lags, values[earlier], 0.0)

    def _regress(self, design: Array) -> tuple[Array, Array]:
        used = design[self._seen]
        slopes = np.asarray(np.linalg.lstsq(used.T @ used, used.T @ self._values[self._seen])[0], dtype=float)
        return slopes, np.where(self._seen, self._values - design @ slopes, 0.0)

    def fit(self, ar_lags: Index, ma_lags: Index) -> Coefficients:
        """The coefficients at these lags, with 0 at the others, made stationary and invertible."""
        design = np.hstack([self._lagged(self._values, ar_lags), self._lagged(self._innovations, ma_lags)])
        slopes, errors = self._regress(design)
        ar, ma = np.zeros(ar_lags.max(initial=0)), np.zeros(ma_lags.max(initial=0))
        ar[ar_lags - 1], ma[ma_lags - 1] = np.split(slopes, [len(ar_lags)])
        sd = np.sqrt(np.mean(errors[self._seen] ** 2)) or np.abs(self._values).max()
        return Coefficients(_stable(ar), -_stable(-ma), float(sd))


def _stable(ar: Array) -> Array:
    """The coefficients with all inverse roots shrunk alike, as far as is needed. Those that are 0 stay so."""
    largest = np.abs(np.roots([1, *-ar])).max(initial=_LARGEST_ROOT)
    return np.asarray(ar * (_LARGEST_ROOT / largest) ** np.arange(1, len(ar) + 1))


def _with_factors(base: Coefficients, directions: Array | list[int], moduli: tuple[float, float]) -> Coefficients:
    """With further inverse roots in these directions, in both polynomials."""
    ar_factor, ma_factor = (np.poly(modulus * np.asarray(directions)).real for modulus in moduli)
    return base._replace(ar=-np.convolve([1, *-base.ar], ar_factor)[1:], ma=np.convolve([1, *base.ma], ma_factor)[1:])


def _random_coefficients(order: int, rng: np.random.Generator) -> Array:
    """Those of an autoregression whose partial autocorrelations are uniform."""
    ar = np.empty(0)
    for partial in rng.uniform(-_LARGEST_ROOT, _LARGEST_ROOT, order):
        ar = np.append(ar - partial * ar[::-1], partial)
    return ar


def _matched(likelihood: LogLikelihood, process: ArmaProcess, theta: Array, guesses: list[Coefficients]) -> Array:
    """The coordinates at which the process's arguments are nearest to the guesses, however they are written."""
    exprs = [*process.ar, *process.ma, ops.log(process.sd)]
    wanted = np.array([[*guess.ar, *guess.ma, np.log(guess.sd)] for guess in guesses])
    rows = Rows(1)
    if any(expr.by_row for expr in exprs):
        counted = np.flatnonzero(likelihood.rows.frequencies)
        rows = likelihood.rows.take(counted[:: len(counted) // _MOST_MATCHED + 1])
    targets = {f"#wanted {k}": np.repeat(values[:, None], rows.size, axis=1) for k, values in enumerate(wanted.T)}
    misses = (expr - column(name) for expr, name in zip(exprs, targets, strict=True))
    term = Term(-sum((miss**2 for miss in misses), ZERO), (), (), Rows(rows.size, {**rows.columns, **targets}))
    transform = likelihood.transform
    moving = transform.positions({leaf.name for leaf in unknowns(exprs)})
    held = np.broadcast_to(~np.isin(np.arange(transform.size), moving), theta.shape)
    objective = TermSum([term], transform)
    return trust_region_newton(objective, theta, np.arange(len(theta)), held=held, iterations=20, tolerance=1e-5).theta
