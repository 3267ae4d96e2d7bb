"""How far draws can be trusted.

These are the figures of arviz-stats, which the tests hold them to. Its array interface imports scipy.stats and
scipy.signal: 0.55 s, or 0.85 s beside xarray, where a small posterior takes 0.35 s. Its R-hat and ESS also take three
times as long (version 0.8).

R-hat and ESS follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), and the smoothing of importance weights
Vehtari, Simpson, Gelman, Yao and Gabry (2024).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.numerics.arrays import Array
from thetahat.numerics.chunks import chunks


class Mixing(NamedTuple):
    """R-hat and the bulk and tail effective sample sizes, one each a quantity."""

    rhat: Array
    bulk: Array
    tail: Array


def mixing(draws: Array) -> Mixing:
    """For draws of shape (quantities, chains, length). A constant has an R-hat of 1, and every draw counts."""
    with np.errstate(all="ignore"):
        parts = [_mixing(draws[some]) for some in chunks(len(draws), 2 * math.prod(draws.shape[1:]))]
    return Mixing(*np.concatenate([np.empty((3, 0)), *parts], axis=1))


def _mixing(draws: Array) -> Array:
    halves = _split(draws)
    scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    ends = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
    tail = np.minimum(*(effective_size((halves <= end) * 1.0) for end in ends))
    found = np.array([np.maximum(_rhat(scores), _rhat(folded)), effective_size(scores), tail])
    return np.where(np.isnan(draws).any(axis=(1, 2)), np.nan, found)


def _split(draws: Array) -> Array:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: Array) -> Array:
    flat = draws.reshape(len(draws), -1)
    count, order = flat.shape[1], np.argsort(flat, axis=1)
    ordered, place = np.take_along_axis(flat, order, 1), np.arange(count)
    fresh = np.pad(ordered[:, 1:] != ordered[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    first = np.maximum.accumulate(np.where(fresh[:, :-1], place, 0), axis=1)
    last = np.minimum.accumulate(np.where(fresh[:, 1:], place, count)[:, ::-1], axis=1)[:, ::-1]
    table = special.ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))  # ties share their mean rank
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, table[first + last], 1)
    return scores.reshape(draws.shape)


def _rhat(draws: Array) -> Array:
    length = draws.shape[2]
    within, between = draws.var(axis=2, ddof=1).mean(axis=1), draws.mean(axis=2).var(axis=1, ddof=1)
    return np.where(np.ptp(draws, axis=(1, 2)) == 0, 1.0, np.sqrt((length - 1) / length + between / within))


def effective_size(draws: Array) -> Array:
    """The number of independent draws that would give a mean as precise, by Geyer's initial monotone sequence."""
    _, chains, length = draws.shape
    spectrum = np.fft.rfft(draws - draws.mean(axis=2, keepdims=True), 2 * length)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1))[:, :length] / length
    spread = covariance[:, :1] + draws.mean(axis=2).var(axis=1, ddof=1)[:, None]
    with np.errstate(all="ignore"):
        correlation = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / spread
    correlation[:, 0] = 1
    pairs = np.minimum.accumulate(correlation[:, : length - 1 : 2] + correlation[:, 1::2], axis=1)
    time = np.maximum(2 * np.maximum(pairs, 0).sum(axis=1) - 1, 1 / math.log10(chains * length))
    return np.asarray(chains * length / np.where(np.ptp(draws, axis=(1, 2)) == 0, 1.0, time))


def pareto_smooth(log_weights: Array) -> tuple[Array, float]:
    """Log importance weights with the largest set to the quantiles of a Pareto tail, and that tail's shape, k̂."""
    smoothed, shapes = pareto_smooth_each(log_weights[None])
    return smoothed[0], float(shapes[0])


def pareto_smooth_each(log_weights: Array) -> tuple[Array, Array]:
    """`pareto_smooth` for each row. k̂ is -inf if the largest weights are equal, and inf if no tail can be fitted."""
    count = log_weights.shape[1]
    tail = int(min(count / 5, 3 * math.sqrt(count)))
    order = np.argpartition(log_weights, -tail - 1, axis=1)[:, -tail - 1 :]
    order = np.take_along_axis(order, np.take_along_axis(log_weights, order, axis=1).argsort(axis=1), axis=1)
    largest = np.take_along_axis(log_weights, order, axis=1)
    with np.errstate(all="ignore"):
        weights = np.exp(largest - largest[:, -1:])
    excess = weights[:, 1:] - weights[:, :1]
    finite = np.isfinite(largest).all(axis=1)
    equal = finite & (excess[:, -1] < 1e-9)
    shapes = np.where(equal, -np.inf, np.inf)
    fitted = np.flatnonzero(finite & ~equal & (_lower_quartile(excess) > 1e-300))
    shapes[fitted], scales = _pareto_fit(excess[fitted])
    quantiles = scales[:, None] * special.boxcox(1 / (1 - (np.arange(tail) + 0.5) / tail), shapes[fitted, None])
    smoothed = log_weights.copy()
    capped = np.minimum(np.log(weights[fitted, :1] + quantiles), 0)
    smoothed[fitted[:, None], order[fitted, 1:]] = largest[fitted, -1:] + capped
    return smoothed, shapes


def tail_shape(draws: Array) -> float:
    """k̂ of the draws' distance from their median. Past ½ there is no variance, and past 1 no mean."""
    with np.errstate(all="ignore"):
        shape = pareto_smooth(np.log(np.abs(draws - np.median(draws))).ravel())[1]
    return shape if math.isfinite(shape) else -math.inf


def _lower_quartile(ordered: Array) -> Array:
    return ordered[:, int(ordered.shape[1] / 4 + 0.5) - 1]


def _pareto_fit(excess: Array) -> tuple[Array, Array]:
    """Zhang and Stephens's (2009) shape and scale for each sorted row, with the shape drawn a little towards ½."""
    count = excess.shape[1]
    points = 30 + math.isqrt(count)
    grid = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / excess[:, -1:] + grid / (3 * _lower_quartile(excess)[:, None])
    shapes = np.log1p(-rates[..., None] * excess[:, None]).mean(axis=2)
    rate = np.vecdot(special.softmax(count * (np.log(-rates / shapes) - shapes - 1), axis=1), rates)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (count * shape + 5) / (count + 10), -shape / rate
