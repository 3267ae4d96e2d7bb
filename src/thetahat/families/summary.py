"""Weighted, robust summaries of a sample, from which a family guesses its arguments."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from thetahat.numerics.arrays import Array

Values: TypeAlias = "Array | float"


class SampleSummary:
    """The usable rows of a sample, and those of a family's arguments that are known on them, by name.

    With a generator, `vary`, `choose` and `locate` are random. Use it with NumPy's warnings off.
    Its summaries are NumPy floats, whose arithmetic never raises.
    """

    def __init__(
        self, values: Array, weights: Array, known: Mapping[str, Array], rng: np.random.Generator | None = None
    ) -> None:
        usable = np.flatnonzero(np.isfinite(values) & (weights > 0))
        self.y: Array = values[usable] if len(usable) else np.array([0.5])
        self.weights: Array = weights[usable] if len(usable) else np.ones(1)
        self.weights = self.weights / self.weights.sum()
        self.known = {name: np.broadcast_to(x, values.shape)[usable] for name, x in known.items() if len(usable)}
        self.rng = rng

    def given(self, name: str, otherwise: Values) -> Values:
        """An argument's values if they are known."""
        return self.known.get(name, otherwise)

    def mean(self, x: Values) -> float:
        """The weighted mean of the finite values."""
        if math.isfinite(mean := np.float64((x * self.weights).sum())):
            return mean
        weights = np.where(np.isfinite(x), self.weights, 0)
        return np.float64(np.where(weights > 0, x * weights, 0).sum() / weights.sum())

    def quantiles(self, x: Values, *levels: float) -> Array:
        """Weighted quantiles of the finite values, interpolated."""
        x = np.asarray(x) if np.shape(x) == self.y.shape else np.full(self.y.shape, x)
        order = x.argsort()
        order = order[np.isfinite(x[order])]
        if not len(order):
            return np.full(len(levels), np.nan)
        weights = self.weights[order]
        # A heavy row is a run of equal values, as it would be if it were written out.
        ends, margin, places = weights.cumsum(), weights.min() / 2, np.empty(2 * len(order))
        places[::2], places[1::2] = ends - weights + margin, ends - margin
        return np.asarray(np.interp(ends[-1] * np.array(levels), places, x[order].repeat(2)))

    def median(self, x: Values) -> float:
        """The weighted median."""
        return np.float64(self.quantiles(x, 0.5)[0] if np.ndim(x) else x)

    def size(self, x: Values, power: float = 1) -> float:
        """The power mean of |x|, as a positive scale: if x is all zeros, the size of the values, or else 1."""
        for candidate in (x, self.y):
            sizes = np.abs(candidate)
            if (top := sizes.max(where=np.isfinite(sizes), initial=0)) > 0:
                return np.float64(top * self.mean((sizes / top) ** power) ** (1 / power))
        return 1.0

    def sd(self, x: Values) -> float:
        """The standard deviation, as a positive scale."""
        return self.size(x - self.mean(x) if np.ptp(x) else 0.0, 2)

    def spread(self, residuals: Values) -> float:
        """The median absolute residual, as a positive scale."""
        middle = self.median(np.abs(residuals))
        return middle if middle > 0 else self.size(residuals)

    def skewness(self, x: Values) -> float:
        """The third standardised moment."""
        return self.mean(((x - self.mean(x)) / self.sd(x)) ** 3)

    def logs(self) -> Array:
        """The logarithms of the values, made positive."""
        return np.log(positive(self.y))

    def log_sd(self, logs: Values) -> float:
        """The standard deviation of some logarithms, or 1 if they are all equal."""
        return self.sd(logs) if np.ptp(logs) > 0 else 1.0

    def locate(self, x: Values) -> float:
        """The median, or a random quantile."""
        return float(self.quantiles(x, self.choose(0.5, 0, 1))[0])

    def choose(self, best: float, low: float, high: float) -> float:
        """The best guess, or a random value from low to high."""
        return best if self.rng is None else float(self.rng.uniform(low, high))

    def vary(self, best: float, spread: float = 0.7) -> float:
        """A positive best guess, or that times a random factor whose logarithm has this standard deviation."""
        return best if self.rng is None else best * math.exp(spread * self.rng.standard_normal())


def positive(values: Array) -> Array:
    """The values, with those that are not positive moved to half the smallest that is."""
    least = np.min(values, where=values > 0, initial=np.inf)
    return np.where(values > 0, values, least / 2 if least < np.inf else 1.0)


def clip(x: float, low: float, high: float) -> float:
    """x, brought between low and high; their middle if x is NaN."""
    return (low + high) / 2 if math.isnan(x) else min(max(x, low), high)


def inside_support(
    summary: SampleSummary, names: tuple[str, str, str], loc: Values, scale: Values, k: Values
) -> tuple[Values, ...]:
    """(loc, scale, k) with 1 + k·(y - loc)/scale > 0 on every row, by changing the last of them that is not known."""
    reach = float(np.max(-k * (summary.y - loc) / scale))
    if reach < 0.9:
        return loc, scale, k
    if names[2] not in summary.known:
        return loc, scale, k * 0.9 / reach
    if names[1] not in summary.known:
        return loc, scale * reach / 0.9, k
    limits = summary.y + 0.9 * scale / np.asarray(k)
    return float(limits.min() if np.mean(k) > 0 else limits.max()), scale, k
