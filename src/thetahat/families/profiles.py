"""What a family needs to find the maxima of a plain sample's likelihood from a profile over one argument.

The other arguments then follow in closed form, or from a concave problem. A grid sees every maximum of such a profile,
which random starts only make likely.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from thetahat.numerics.arrays import Array, Index

#: Each point holds the usual arguments of a family, in order.
Points = list[tuple[float, ...]]
#: Given z and a column of shapes: the standard log density, and its first two derivatives by z.
StandardLaw = Callable[[Array, Array], tuple[Array, Array, Array]]

#: A shape so large that the family is its own limit, but for rounding.
NEAR_LIMIT = 1e16
#: The blocks into which a sample is condensed.
_BLOCKS = 56
#: A maximum this far below the best, in log-likelihood, is of no interest.
_OUT_OF_REACH = 25.0
#: Newton's method ends at this decrement for one observation, or after so many steps.
_TOLERANCE, _MOST_STEPS = 1e-12, 40


@dataclass(frozen=True, eq=False)
class SortedSample:
    """The distinct values `y` of `n` observations in rising order, and the share of each."""

    y: Array
    shares: Array
    n: float

    @staticmethod
    def of(values: Array, weights: Array) -> SortedSample:
        """For rows that occur so many times."""
        y, position = np.unique(values[weights > 0], return_inverse=True)
        counts = np.bincount(position, weights[weights > 0])
        return SortedSample(y, counts / counts.sum(), float(counts.sum()))

    def with_values(self, y: Array) -> SortedSample:
        """The sample after a rising transformation."""
        return SortedSample(y, self.shares, self.n)

    def average(self, values: Array) -> Array:
        """Over the observations, which are the last axis."""
        return values @ self.shares

    @cached_property
    def mean(self) -> float:
        """Of the values."""
        return float(self.average(self.y))

    @cached_property
    def sd(self) -> float:
        """Of the values, whose squares may overflow."""
        width = self.y[-1] - self.y[0]
        return float(width * np.sqrt(self.average(np.square((self.y - self.mean) / width))))

    def standardised(self) -> SortedSample:
        """With mean 0 and variance 1."""
        return self.with_values((self.y - self.mean) / self.sd)

    def condensed(self) -> SortedSample:
        """About a hundred values, over which a smooth function has nearly the same average.

        Each block of neighbours gives way to its two-point Gauss rule, which keeps three moments. The blocks shrink
        towards the ends, where single values matter.
        """
        count = len(self.y)
        if count <= 2 * _BLOCKS:
            return self
        reach = math.log(2 * count)
        edges = np.unique(np.round(count * special.expit(np.linspace(-reach, reach, _BLOCKS + 1))).astype(np.intp))
        firsts, sizes = edges[:-1], np.diff(edges)
        shares = np.add.reduceat(self.shares, firsts)
        within = self.shares / shares.repeat(sizes)
        low, high = self.y[firsts], self.y[edges[1:] - 1]
        widths = np.where(high > low, high - low, 1.0)
        places = (self.y - low.repeat(sizes)) / widths.repeat(sizes)
        middle = np.add.reduceat(within * places, firsts)
        offsets = places - middle.repeat(sizes)
        variance, third = (np.add.reduceat(within * offsets * offsets * power, firsts) for power in (1, offsets))
        shift = third / np.where(variance > 0, 2 * variance, 1.0)
        gap = np.sqrt(variance + shift**2)
        upper_share = 0.5 - shift / np.where(gap > 0, 2 * gap, 1.0)
        nodes = (low + widths * (middle + shift + [[-1], [1]] * gap)).clip(low, high)
        return SortedSample(nodes.T.ravel(), (shares * [1 - upper_share, upper_share]).T.ravel(), self.n)


def is_within_reach(value: float, best: float, n: float) -> bool:
    """Whether one mean log-likelihood is a rival of another."""
    return bool(n * value > n * best - _OUT_OF_REACH)


def peaks(profile: Array, n: float, ends_are_poles: bool = False) -> Index:
    """Where a profile of one observation's mean log-likelihood has the local maxima that matter, the highest first.

    They include an end towards which it rises. A pole is infinitely high for all that, so it counts only if no true
    maximum is as high as the profile has got by then.
    """
    if not np.isfinite(profile).all():
        return np.empty(0, dtype=np.intp)
    padded = np.pad(n * profile, 1, constant_values=-np.inf)
    values = padded[1:-1]
    at = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
    is_pole = ends_are_poles & ((at == 0) | (at == len(values) - 1))
    best = values[at].max(where=~is_pole, initial=-np.inf)
    at = at[values[at] > best - np.where(is_pole, 0.0, _OUT_OF_REACH)]
    return np.asarray(at[np.argsort(-values[at])])


def refined(grid: Array, profile: Array, at: Index) -> Array:
    """The vertex of the parabola through each peak and its neighbours, on an evenly spaced grid."""
    inner = at.clip(1, len(grid) - 2)
    before, here, after = profile[inner - 1], profile[inner], profile[inner + 1]
    offset = np.where(inner == at, (after - before) / (2 * (2 * here - before - after)), 0.0)
    return np.asarray(grid[at] + offset * (grid[1] - grid[0]))


def location_scale_maxima(
    sample: SortedSample, law: StandardLaw, shapes: Array, location: Array, scale: Array
) -> tuple[Array, Array, Array]:
    """For each shape of a log-concave law, from a start: the best location and scale, and the mean log-likelihood.

    In a = location/scale and b = 1/scale it is concave (Pratt 1981), so Newton's method needs only to halve its steps.
    The likelihood is NaN where that did not converge.
    """
    y, powers = sample.y, sample.shares[:, None] * sample.y[:, None] ** np.arange(3)
    point = np.column_stack([location / scale, 1 / scale])
    step = np.zeros(point.shape)
    value = np.full(len(shapes), -np.inf)
    live = np.arange(len(shapes))
    for _ in range(_MOST_STEPS):
        a, b = (point[live] + step[live]).T
        density, slope, bend = law(b[:, None] * y - a[:, None], shapes[live, None])
        reached = np.log(b) + sample.average(density)
        slopes, bends = slope @ powers[:, :2], -bend @ powers
        by_a, by_b = -slopes[:, 0], slopes[:, 1] + 1 / b
        aa, ab, bb = bends[:, 0], -bends[:, 1], bends[:, 2] + 1 / b**2
        newton = np.column_stack([bb * by_a - ab * by_b, aa * by_b - ab * by_a]) / (aa * bb - ab * ab)[:, None]
        is_better = reached > value[live] - _TOLERANCE
        better = live[is_better]
        point[better] += step[better]
        value[better] = reached[is_better]
        step[live] = np.where(is_better[:, None], newton, step[live] / 2)
        live = live[~(is_better & (newton[:, 0] * by_a + newton[:, 1] * by_b < _TOLERANCE))]
        if not len(live):
            break
    value[live] = np.nan
    return point[:, 0] / point[:, 1], 1 / point[:, 1], value
