"""Equal values where the model has a density: coarse rounding, or a heap on a limit or a code."""

import numpy as np
from scipy import special

from thetahat.engine.interpreter import data_values
from thetahat.estimate.adequacy.alternatives import Alternatives
from thetahat.estimate.adequacy.fitted import FittedBatch, FittedFactor
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.resolution import recorded_step

#: Pairs of equal values are common in any recorded data, so some value must occur this often.
_FEWEST_TIED = 3
#: Rounding matters once a step holds this much probability (about a third of a normal's sd),
_COARSE_MASS = 0.1
#: and the distinct values are fewer than this share of all.
_DISTINCT_SHARE = 0.75
#: A heap that matters has this many rows, this share of all, and this many times the count that rounding explains.
_HEAP_ROWS, _HEAP_SHARE, _HEAP_EXCESS = 5, 0.03, 3
#: The level for all values together. It is strict because a misfit makes the expected counts wrong.
_HEAP_LEVEL = 1e-5
#: Any two heaps lie on some grid, so it takes this many to show a rounding.
_FEWEST_HEAPS = 3
#: A component has collapsed if a step holds this much of it (a normal's sd is then under 1.4 steps), and it has more
#: than one row but a small share of them. In a posterior that must be so in this share of the draws.
_COLLAPSED_MASS, _COLLAPSED_ROWS, _COLLAPSED_SHARE, _COLLAPSED_DRAWS = 0.2, 1.5, 0.25, 0.05


def find_ties(fitted: FittedFactor, alternatives: Alternatives) -> list[Finding]:
    """The finding, if all the values are rounded coarsely or some are heaped."""
    factor = fitted.factor
    if factor.distribution.discrete or not factor.is_exact:
        return []
    y = data_values(factor.response, fitted.optimum.likelihood.rows)
    has_density = y != 0 if factor.distribution.is_semicontinuous else np.full(len(y), True)
    values, value_of_row = np.unique(y[has_density], return_inverse=True)
    weights = fitted.weights[has_density]
    counts = np.bincount(value_of_row, weights).astype(float)
    n = weights.sum()
    if len(values) < 2:
        return []
    if collapse := find_collapse(fitted.optimum.likelihood, factor, fitted.optimum.theta[None], alternatives):
        return [collapse]
    if counts.max() < _FEWEST_TIED:
        return []
    step = recorded_step(values)
    masses = step * fitted.density(factor.response)[has_density]
    if is_coarse(np.average(masses, weights=weights), len(values), n):
        message = (
            f"The {n:,.0f} values of {factor.label} take only {len(values):,} different ones, in steps of {step:.6g}, "
            f"which is coarse beside their scatter. {alternatives.for_ties(step)}"
        )
        return [Finding("ties", (), message)]
    heaped = is_heaped(counts, n * np.bincount(value_of_row, masses * weights) / np.maximum(counts, 1))
    if not heaped.any():
        return []
    top = int(np.argmax(counts * heaped))
    message = f"{counts[top]:,.0f} of the {n:,.0f} values of {factor.label} are exactly {values[top]:.6g}."
    if coarser := heaping_step(values[heaped]):
        advice = alternatives.for_ties(coarser)
    else:
        # A value is a limit only if the family can pass it.
        floor = heaped[0] and np.isfinite(fitted.ranks.below[y == values[0]]).all()
        ceiling = heaped[-1] and np.isfinite(fitted.ranks.above[y == values[-1]]).all()
        low = float(values[0]) if floor else None
        high = float(values[-1]) if ceiling else None
        advice = alternatives.for_heap(float(values[top]), low, high)
    return [Finding("ties", (), f"{message} {advice}")]


def may_have_ties(batch: FittedBatch) -> Mask:
    """The data sets whose values repeat often enough for `find_ties` to find something."""
    distribution = batch.factor.distribution
    if distribution.discrete or not batch.factor.is_exact:
        return np.zeros(len(batch.n), dtype=bool)
    y = batch.data(batch.factor.response)
    weights = batch.weights * (y != 0) if distribution.is_semicontinuous else batch.weights
    order = np.argsort(y, axis=1)
    is_first = np.diff(np.take_along_axis(y, order, axis=1), axis=1, prepend=-np.inf) != 0
    value_of_row = is_first.cumsum(axis=1) - 1 + y.shape[1] * np.arange(len(y))[:, None]
    counts = np.bincount(value_of_row.ravel(), np.take_along_axis(weights, order, 1).ravel(), y.size).reshape(y.shape)
    n, most = counts.sum(axis=1), counts.max(axis=1)
    if distribution.mixture_components():
        return np.asarray(is_first.sum(axis=1) < batch.n)
    coarse = (most >= _FEWEST_TIED) & (np.count_nonzero(counts, axis=1) < _DISTINCT_SHARE * n)
    return np.asarray(coarse | (most >= np.maximum(_HEAP_ROWS, _HEAP_SHARE * n)))


def find_collapse(
    likelihood: LogLikelihood, factor: Factor, theta: Array, alternatives: Alternatives
) -> Finding | None:
    """The finding, if at some of the points a mixture's component rests on tied values and is as narrow as a step."""
    components, rows = factor.distribution.mixture_components(), likelihood.rows
    if not components or factor.distribution.discrete or not factor.is_exact or not factor.by_row:
        return None
    weights = factor.counted(rows).frequencies
    values = np.unique(data_values(factor.response, rows)[weights > 0])
    if not 1 < len(values) < weights.sum():
        return None
    step = recorded_step(values)
    logs = likelihood.evaluate([part.logpdf(factor.response) for _, part in components], theta, rows)
    joint = logs + np.log(likelihood.evaluate([weight for weight, _ in components], theta, rows))
    held = np.nan_to_num(weights * special.softmax(joint, axis=0))
    masses = np.nan_to_num(held * step * np.exp(logs)).sum(axis=2) / held.sum(axis=2)
    if not is_collapsed(masses, held.sum(axis=2), weights.sum()).any(axis=0).mean() > _COLLAPSED_DRAWS:
        return None
    message = (
        f"A component of the mixture is about as narrow as the steps of {step:.6g} in which {factor.label} is "
        f"recorded, so it may describe tied values and no real group. {alternatives.for_ties(step)}"
    )
    return Finding("ties", (), message.strip())


def is_collapsed(mass_of_step: Array, size: Array, n: float) -> Mask:
    """Whether components, which hold `size` of the `n` rows, are a few values on one or two steps."""
    return (mass_of_step > _COLLAPSED_MASS) & (size > _COLLAPSED_ROWS) & (size < _COLLAPSED_SHARE * n)


def heaping_step(heaps: Array) -> float | None:
    """The step to which some values were rounded, if the heaps are three or more of its multiples, some adjacent."""
    if len(heaps) < _FEWEST_HEAPS:
        return None
    step = recorded_step(np.append(heaps, 0.0))
    return step if np.diff(heaps).min() < 1.5 * step else None


def is_coarse(mass_of_step: float, n_distinct: int, n: float) -> bool:
    """Whether values are rounded so much that the model should say so."""
    return mass_of_step > _COARSE_MASS and n_distinct < _DISTINCT_SHARE * n


def is_heaped(counts: Array, expected: Array) -> Mask:
    """The values that occur far more often than expected. Each was seen once at least, so only its repeats count."""
    n = counts.sum()
    large = (counts >= max(_HEAP_ROWS, _HEAP_SHARE * n)) & (counts > _HEAP_EXCESS * expected)
    return np.asarray(large & (special.pdtrc(counts - 2, expected) < _HEAP_LEVEL / n))
