"""Maximum likelihood for common factors, with the loadings profiled out (Jöreskog, 1967).

The data enter as `root`, any matrix whose root'·root is their covariance. The loss is -2·loglik/n less its constant.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.optimize import minimize

from thetahat.learn.base import Floats
from thetahat.learn.covariance import FLAT

_SAME = 1e-7  # losses this close belong to one maximum
_OTHER_NOISE = 0.05  # a maximum is another one if some standardised noise variance differs by this
_NEAR_ZERO = 0.03  # a search that ends with a root share of noise below this is tried at zero too
_CONVERGED_SLOPE = 1e-3  # of the loss, in the log of a noise variance
_UNBOUNDED_SLOPE = 0.5  # at zero noise that slope tends to 1 if the likelihood is unbounded, and else to 0
_QUICK_NOISE = 1e-4  # the least noise variance at which the leading eigenvalues keep enough digits


@dataclass(frozen=True)
class Factors:
    """Loadings (factors, columns) and noise variances.

    `noiseless` marks the columns whose noise is at zero, and `unbounded` says that the likelihood is infinite there.
    `runner_up_gap` is how much higher the loss is at the next best maximum.
    """

    loadings: Floats
    noise: Floats
    noiseless: NDArray[np.bool_]
    unbounded: bool
    steps: int = 1
    converged: bool = True
    runner_up_gap: float = np.inf


def equal_noise(root: Floats, size: int, floor: float) -> Factors:
    """Probabilistic PCA, in closed form (Tipping and Bishop, 1999)."""
    d = root.shape[1]
    variances = np.linalg.svd(root, compute_uv=False) ** 2
    level = float(variances[min(size, d - 1) :].sum()) / max(d - size, 1)
    noise = np.full(d, max(level, floor))
    return Factors(_loadings(root, noise, size), noise, noise <= floor, level <= floor)


def own_noise(root: Floats, size: int, starts: int, max_iter: int, rng: np.random.Generator) -> Factors:
    """Factor analysis of standardised columns, from Jöreskog's start and random ones."""
    d = root.shape[1]
    if size == 0:
        return Factors(np.empty((0, d)), np.ones(d), np.zeros(d, dtype=bool), False)
    _, values, axes = np.linalg.svd(root, full_matrices=False)
    regular = len(values) == d and values[-1] ** 2 > FLAT
    # A column's noise is about what regression on the others leaves. The search is over the root of its share of
    # that: in the root, unlike the logarithm, a noise of zero is an ordinary minimum.
    unexplained = np.ones(d)
    if regular:
        precision_diagonal = ((axes / values[:, None]) ** 2).sum(axis=0)
        unexplained = np.maximum(1 / precision_diagonal, 4 * FLAT)
    low, high = np.sqrt(FLAT / unexplained), np.sqrt(1 / unexplained)

    correlation = root.T @ root if len(root) > max(20, d / 2, size) else None

    def loss(shares: Floats) -> tuple[float, Floats]:
        noise = unexplained * shares**2
        if correlation is not None and noise.min() > _QUICK_NOISE:
            value, slopes = _quick_profile(correlation, noise, size)
        else:
            value, slopes = _profile(root, noise, size)
        return value, 2 * slopes / shares

    def minimise(start: Floats) -> tuple[float, Floats, int]:
        options = {"maxiter": max_iter, "ftol": 1e-15, "gtol": 1e-8, "maxcor": 20}
        result = minimize(
            loss, start, jac=True, method="L-BFGS-B", bounds=np.column_stack([low, high]), options=options
        )  # type: ignore[call-overload]
        return result.fun, result.x, result.nit

    found: list[tuple[float, Factors]] = []
    for attempt in range(starts):
        start = np.sqrt(rng.uniform(0.02, 1, d) if attempt else np.full(d, 1 - size / d / 2))
        value, shares, steps = minimise(np.clip(start, low, high))
        for column in np.flatnonzero((shares < _NEAR_ZERO) & (shares > low)):
            trial = np.where(np.arange(d) == column, low, shares)
            trial_value = loss(trial)[0]
            if trial_value <= value + _SAME / 10:
                value, shares = trial_value, trial
        noiseless = shares <= low
        noise = unexplained * shares**2
        slopes = _profile(root, noise, size)[1]
        unbounded = bool(slopes[noiseless].sum() > _UNBOUNDED_SLOPE)
        stationary = bool(np.abs(slopes[~noiseless]).max(initial=0) < _CONVERGED_SLOPE)
        converged = stationary or (unbounded and steps < max_iter)
        found.append((value, Factors(_loadings(root, noise, size), noise, noiseless, unbounded, steps, converged)))
    return _best(found)


def _best(found: list[tuple[float, Factors]]) -> Factors:
    """Of pairs (loss, factors), the factors of least loss, if possible among those that converged and are bounded."""
    found = [(value, each) for value, each in found if each.converged] or found
    found = [(value, each) for value, each in found if not each.unbounded] or found
    least = min(value for value, _ in found)
    best = next(each for value, each in found if value <= least + _SAME)
    gaps = [value - least for value, each in found if np.abs(each.noise - best.noise).max() > _OTHER_NOISE]
    return replace(best, runner_up_gap=min(gaps, default=np.inf))


def _profile(root: Floats, noise: Floats, size: int) -> tuple[float, Floats]:
    """The loss at the best loadings, and its slopes in the log of each noise."""
    _, values, axes = np.linalg.svd(root / np.sqrt(noise), full_matrices=False)
    variances = values**2
    common = (np.arange(len(values)) < size) & (variances > 1)
    value = np.log(noise).sum() + (np.log(variances[common]) + 1).sum() + variances[~common].sum()
    return float(value), 1 - np.where(common, 1, variances) @ axes**2


def _quick_profile(correlation: Floats, noise: Floats, size: int) -> tuple[float, Floats]:
    """The same from the leading eigenvalues alone, which loses digits when some noise is very small."""
    scaled = correlation / np.sqrt(np.outer(noise, noise))
    variances, axes = eigh(scaled, subset_by_index=(len(noise) - size, len(noise) - 1))
    excess = np.maximum(variances - 1, 0)
    value = np.log(noise).sum() + np.trace(scaled) + (np.log1p(excess) - excess).sum()
    return float(value), 1 - np.diag(scaled) + axes**2 @ excess


def _loadings(root: Floats, noise: Floats, size: int) -> Floats:
    """The best loadings for this noise, strongest factor first, each signed to have a positive sum."""
    _, values, axes = np.linalg.svd(root / np.sqrt(noise), full_matrices=False)
    loadings = np.zeros((size, len(noise)))
    loadings[: len(values)] = np.sqrt(np.maximum(values[:size, None] ** 2 - 1, 0)) * axes[:size] * np.sqrt(noise)
    tie_breaker = np.linspace(1.01, 1, len(noise))  # so that rounding cannot flip a balanced contrast
    return np.asarray(loadings * np.where(loadings @ tie_breaker < 0, -1, 1)[:, None])
