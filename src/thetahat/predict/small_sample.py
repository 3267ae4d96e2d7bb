"""How much wider than the normal quantile a small sample makes the bands of a prediction."""

from __future__ import annotations

import math
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr, is_costly, unknowns
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import Simulated, replicate
from thetahat.language.factor import Factor
from thetahat.numerics.arrays import Array
from thetahat.optimize.maximise import maximise
from thetahat.predict.delta_method import propagate
from thetahat.predict.form import FormQuantiles

#: The band for a new observation is calibrated below this many informative rows per parameter, and this much work.
_ROWS_PER_PARAMETER = 25
_MOST_WORK = 100_000
_REPLICATES = 1000
_RADII = np.array([0.7, 0.9, 1.05, 1.25, 1.6, 2.5])  # tried, as multiples of the normal quantile

_calibrated: WeakKeyDictionary[Optimum, dict[tuple[int, float, int], dict[int, float] | None]] = WeakKeyDictionary()


def _parameters_in(optimum: Optimum, *exprs: Expr) -> int:
    """How many determined parameters the expressions use."""
    at = optimum.likelihood.transform.positions(names_in(*exprs))
    ridges = (optimum.ridges / optimum.unit[:, None])[at]
    return int(optimum.free[at].sum()) - (int(np.linalg.matrix_rank(ridges, 1e-6)) if ridges.size else 0)


def _uncensored_rows(optimum: Optimum, factor: Factor) -> float:
    """The number of rows, less those censored on one side, of which a quarter count if that is more."""
    rows, (low, high) = factor.own(optimum.likelihood.rows), factor.ends
    counts = rows.frequencies
    return max(float(counts @ (on_rows(factor.seen + (high - low < math.inf), rows) > 0)), float(counts.sum()) / 4)


def degrees_of_freedom(optimum: Optimum, factor: Factor, form: FormQuantiles) -> tuple[float, float]:
    """The informative rows, and how many are left to estimate the spread: infinite if the mean sets the spread."""
    n = _uncensored_rows(optimum, factor)
    if len(form.inner) < 2:
        return n, math.inf
    df = n - max(1, _parameters_in(optimum, *form.inner) - len(form.inner) + 1)
    return n, max(df, n / 2 if optimum.likelihood.has_prior else 1.0)


def student(n: Array | float, df: Array | float, level: float) -> Array:
    """What multiplies a maximum-likelihood standard error: t on `df` degrees of freedom, times √(n/df)."""
    with np.errstate(all="ignore"):
        t = special.stdtrit(df, (1 + level) / 2) * np.sqrt(np.divide(n, df))
    return np.where(np.isinf(df), special.ndtri((1 + level) / 2), np.where(np.greater(df, 0), t, np.inf))


def exact_multiplier(optimum: Optimum, which: int, centre: Expr, sd: Expr, rows: Rows, level: float) -> Array | None:
    """Student's multiplier on each row, if the sd is known but for one factor, overall or per level. Else None."""
    likelihood, factor = optimum.likelihood, optimum.likelihood.observations[which]
    others = [expr for at, other in enumerate(likelihood.observations) if at != which for expr in other.expressions]
    scales = unknowns([sd])
    curve = set(names_in(centre))
    if not scales:
        return student(1.0, math.inf, level)
    shared = set(names_in(*others)) & {*curve, scales[0].name}
    if len(scales) > 1 or scales[0].name in curve or shared or not factor.is_exact or likelihood.has_prior:
        return None
    own = factor.own(likelihood.rows)
    counts = own.frequencies
    used = _parameters_in(optimum, centre)
    fitted = propagate(optimum, [centre, sd, scales[0]], own, optimum.compact_covariance)
    with np.errstate(all="ignore"):
        log_slope = fitted.covariance[:, 1, 2] / fitted.values[1]
    if fitted.doubtful[1].any() or not (scales[0].by_row or np.ptp(log_slope) <= 1e-9 * np.abs(log_slope).max()):
        return None
    if not scales[0].by_row:
        return student(counts.sum(), counts.sum() - used, level)
    groups = on_rows(scales[0].args[0], own).astype(np.intp)
    sizes = np.bincount(groups, counts).astype(float)
    leverages = np.bincount(groups, counts * fitted.covariance[:, 0, 0] / fitted.values[1] ** 2)
    df = sizes - (used * leverages / leverages.sum() if leverages.any() else 0)
    return np.asarray(student(sizes, df, level)[on_rows(scales[0].args[0], rows).astype(np.intp)])


def radii(optimum: Optimum, which: int, form: FormQuantiles, level: float, seed: int) -> dict[int, float]:
    """Side -> the radius for `FormQuantiles.quantile`."""
    likelihood, factor = optimum.likelihood, optimum.likelihood.observations[which]
    n, df = degrees_of_freedom(optimum, factor, form)
    size = int(optimum.free.sum())
    z = float(special.ndtri((1 + level) / 2))
    regular = not (optimum.doubtful.any() or optimum.ridges.size or likelihood.has_prior)
    quick = likelihood.rows.frequencies.sum() * size**2 <= _MOST_WORK
    formulas = [
        *(each.loglik() for each in likelihood.observations),
        factor.distribution.marginal.logcdf(factor.response),
    ]
    quick &= not is_costly(formulas)
    if regular and quick and n < _ROWS_PER_PARAMETER * size and not factor.distribution.discrete:
        known = _calibrated.setdefault(optimum, {})
        if (which, level, seed) not in known:
            known[which, level, seed] = _calibrate(optimum, factor, form, z, seed)
        if found := known[which, level, seed]:
            return found
    df = df if math.isfinite(df) or regular else max(n - 1, 1.0)
    wide = max(z * math.sqrt(n / df), float(special.stdtrit(df, (1 + level) / 2))) if df < math.inf else z
    return {-1: wide, 1: wide}


def _calibrate(optimum: Optimum, factor: Factor, form: FormQuantiles, z: float, seed: int) -> dict[int, float] | None:
    """The radii at which bands from refits to simulated data miss as often as they should (Beran 1990)."""
    likelihood = optimum.likelihood
    simulator = likelihood.simulator()
    rng = np.random.default_rng(seed)

    def converged(estimates: Estimates, _: np.random.Generator) -> tuple[Array, Array]:
        return estimates.theta[estimates.converged], estimates.covariance[estimates.converged]

    solver = partial(maximise, iterations=30, tolerance=1e-6)
    parts = replicate(Simulated(simulator, optimum.theta), optimum.theta, converged, _REPLICATES, seed, solver=solver)
    theta, covariance = (np.concatenate(part) for part in zip(*parts, strict=True))
    if (count := len(theta)) < _REPLICATES / 2:
        return None

    base = factor.own(simulator.base)
    rows = base.take(np.resize(rng.permutation(base.size), count))  # one to each refit
    own_rows = Rows(1, {name: values[:, None] for name, values in rows.columns.items()})
    centre = likelihood.evaluate(form.inner, theta, own_rows, np.arange(count))[..., 0]
    slopes = np.stack(
        [likelihood.jacobian(expr, theta, own_rows, np.arange(count))[:, 0] for expr in form.inner], axis=1
    )
    with np.errstate(all="ignore"):
        spread = slopes @ covariance @ slopes.swapaxes(1, 2)
    each = np.tile(np.arange(count), len(_RADII))
    tried = np.repeat(z * _RADII, count)
    actual = likelihood.evaluate(form.inner, optimum.theta[None], rows)[:, 0, each]
    rows = rows.take(each)
    found = {}
    for side in (-1, 1):
        ends_at = form.quantile(rows, centre[:, each], spread[each], tried, side)
        missed = np.exp(form.log_tail(rows, actual, ends_at, side)).reshape(len(_RADII), count)
        if not (usable := np.isfinite(missed).all(axis=0)).any():
            return None
        scores = -special.ndtri(np.clip(missed[:, usable].mean(axis=1), 1e-300, 1))
        # Where the end is a point mass, as a hurdle's 0 is, the radius has no effect and stays as it was.
        found[side] = float(np.interp(z, np.maximum.accumulate(scores), z * _RADII)) if scores[0] < z else z
    return found
