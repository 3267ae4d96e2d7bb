"""Sums of unit normal kernels: exact, or binned and convolved by FFT."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import fft, ndimage, special
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from thetahat.learn.base import Floats, Indices
from thetahat.learn.covariance import LOG_2PI
from thetahat.numerics.chunks import slices

EXACT_ROWS = 5000  # more distinct rows than this are binned, in one or two dimensions
PAIRS = 2**20  # kernel values held at once
_LATTICES = {1: (64, 2**19), 2: (10, 1800)}  # dimensions -> cells per bandwidth, and the most along an axis
_CUTOFF = 9  # bandwidths beyond which a kernel is below rounding
_FFT_FLOOR = 1e-10  # of the highest density: below this the FFT's rounding shows


def blocks(size: int, cost: int) -> Iterator[slice]:
    """Slices of `size` items, each of which takes `cost` kernel values."""
    step = max(PAIRS // max(cost, 1), 1)
    return slices(size, step)


def runs(size: int) -> Iterator[slice]:
    """Slices of a long column that are short enough for their temporaries to stay in the cache."""
    return blocks(size, PAIRS // 2**16)


def bin_ascending(values: Floats, weights: Floats, origin: float, cell: float) -> tuple[Floats, Floats]:
    """Linear binning: whole numbers of cells from the origin, and their weights. A number may occur more than once."""
    found = []
    for run in runs(len(values)):
        offsets = values[run] - origin
        first = np.floor(offsets[0] / cell)
        count = offsets[-1] / cell - first
        if 8 * count < len(offsets):  # many values to a cell: look up the cells' edges instead
            inner = offsets.searchsorted(cell * np.arange(first + 1, first + count))
            edges = np.concatenate([[0], inner, [len(offsets)]])
            firsts = edges[:-1][edges[1:] > edges[:-1]]
        else:
            firsts = np.flatnonzero(np.diff(np.floor(offsets / cell), prepend=-np.inf))
        offsets *= weights[run]
        mass = np.add.reduceat(weights[run], firsts)
        means = np.add.reduceat(offsets, firsts) / (mass * cell)
        floors = np.floor(means)
        found += [(floors, mass * (1 - (means - floors))), (floors + 1, mass * (means - floors))]
    nodes, shares = np.hstack(found)
    return nodes, shares


class Kernels:
    """A weighted sum of standard normal densities. In one dimension the centres must ascend."""

    def __init__(self, centres: Floats, weights: Floats, binned: bool) -> None:
        self.centres = centres
        self.weights = weights
        self.d = centres.shape[1]
        self.lattice = _Lattice(centres, weights) if binned and self.d in _LATTICES else None

    def log_density(self, points: Floats) -> Floats:
        """The log of the sum. Points off the lattice, or where it is next to zero, are summed exactly."""
        result = np.empty(len(points))
        exact = np.ones(len(points), dtype=bool)
        if self.lattice is not None:
            values = self.lattice.read(self.lattice.density, points)
            exact = ~(values > self.lattice.floor)
            result[~exact] = np.log(values[~exact])
        if exact.any():
            with np.errstate(over="ignore", divide="ignore"):
                found = self._exact_1d(points[exact, 0]) if self.d == 1 else self._exact_nd(points[exact])
            result[exact] = found - self.d * LOG_2PI / 2
        return result

    def _exact_nd(self, points: Floats) -> Floats:
        if self.lattice is not None:
            return self._by_tree(points)
        logs = np.log(self.weights)
        parts = (cdist(points[part], self.centres, "sqeuclidean") for part in blocks(len(points), len(logs)))
        return np.concatenate([special.logsumexp(logs - squares / 2, axis=1) for squares in parts])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.centres)

    def _by_tree(self, points: Floats) -> Floats:
        radii = np.hypot(self._tree.query(points)[0], _CUTOFF) * (1 + 1e-12)
        result = np.empty(len(points))
        for i, (point, radius) in enumerate(zip(points, radii, strict=True)):
            near = self._tree.query_ball_point(point, radius)
            halves = ((self.centres[near] - point) ** 2).sum(axis=1) / 2
            result[i] = np.log(self.weights[near] @ np.exp(halves.min() - halves)) - halves.min()
        return result

    def _windows(self, points: Floats) -> Iterator[tuple[slice, Indices, Indices, Floats, Floats]]:
        """For runs of points: where each one's pairs begin, the centres that matter, the distances to them, and the
        distance to the nearest."""
        centres = self.centres[:, 0]
        right = np.searchsorted(centres, points).clip(max=len(centres) - 1)
        left = (right - 1).clip(min=0)
        nearest = np.minimum(np.abs(points - centres[left]), np.abs(points - centres[right]))
        radii = np.hypot(nearest, _CUTOFF)
        starts = np.minimum(np.searchsorted(centres, points - radii), left)
        sizes = np.maximum(np.searchsorted(centres, points + radii), right + 1) - starts
        for part in blocks(len(points), int(sizes.max(initial=1))):
            firsts = np.cumsum(sizes[part]) - sizes[part]
            which = np.arange(sizes[part].sum()) + np.repeat(starts[part] - firsts, sizes[part])
            yield part, firsts, which, np.repeat(points[part], sizes[part]) - centres[which], nearest[part]

    def _exact_1d(self, points: Floats) -> Floats:
        result = np.empty(len(points))
        for part, firsts, which, gaps, nearest in self._windows(points):
            least = np.repeat(nearest, np.diff(firsts, append=len(which)))
            terms = self.weights[which] * np.exp((least - gaps) * (least + gaps) / 2)
            result[part] = np.log(np.add.reduceat(terms, firsts)) - nearest**2 / 2
        return result

    @cached_property
    def _cumulative_weights(self) -> Floats:
        return np.cumulative_sum(self.weights, include_initial=True)

    def _exact_mass(self, points: Floats) -> Floats:
        result = np.empty(len(points))
        for part, firsts, which, gaps, _ in self._windows(points):
            result[part] = self._cumulative_weights[which[firsts]] + np.add.reduceat(
                self.weights[which] * special.ndtr(gaps), firsts
            )
        return result

    @cached_property
    def _masses(self) -> Floats:
        assert self.lattice is not None
        density = np.maximum(self.lattice.density, 0)
        running = (np.cumsum(density) - (density + density[0]) / 2) / self.lattice.cells
        return np.asarray(self._exact_mass(self.lattice.origin) + running)

    def mass_below(self, points: Floats) -> Floats:
        """In one dimension, the integral of the sum up to each point."""
        result = np.full(len(points), np.nan)
        if self.lattice is not None:
            result = self.lattice.read(self._masses, points[:, None])
        exact = ~(result > _FFT_FLOOR * self._cumulative_weights[-1])
        result[exact] = self._exact_mass(points[exact])
        return result


class _Lattice:
    """The sum on an even grid around the origin, by linear binning (Wand 1994). A long tail is left off the grid."""

    def __init__(self, centres: Floats, weights: Floats) -> None:
        d = centres.shape[1]
        self.cells, most = _LATTICES[d]
        if d == 1:  # the same result, sooner
            nodes, weights = bin_ascending(centres[:, 0], weights, 0.0, 1 / self.cells)
            centres = nodes[:, None] / self.cells
        margin = _CUTOFF * self.cells
        limit = most / self.cells - 4 * _CUTOFF
        first, last = centres.min(axis=0) - _CUTOFF, centres.max(axis=0) + _CUTOFF
        low = np.maximum(first, np.minimum(-limit / 2, last - limit))
        high = np.minimum(last, low + limit)
        self.origin = np.floor(low * self.cells) / self.cells
        shape = tuple(np.ceil((high - self.origin) * self.cells).astype(int) + 2 + 2 * margin)
        places = (centres - (self.origin - _CUTOFF)) * self.cells
        if (low > first).any() or (high < last).any():
            inside = ((places >= 0) & (places < np.array(shape) - 1)).all(axis=1)
            places = places[inside]
            weights = weights[inside]
        corners = places.astype(np.intp)
        places -= corners
        cells = corners[:, 0] if d == 1 else corners[:, 0] * shape[1] + corners[:, 1]
        counts = np.zeros(shape)
        for sides in itertools.product((0, 1), repeat=d):
            shares = weights
            for axis, side in enumerate(sides):
                shares = shares * (places[:, axis] if side else 1 - places[:, axis])
            counts += np.roll(np.bincount(cells, shares, counts.size).reshape(shape), sides, tuple(range(d)))
        for axis, size in enumerate(shape):
            padded = fft.next_fast_len(int(size), real=True)
            kernel = self.cells * np.exp(-2 * (np.pi * self.cells * fft.rfftfreq(padded)) ** 2)
            smooth = fft.irfft(fft.rfft(np.moveaxis(counts, axis, -1), padded) * kernel, padded)
            counts = np.moveaxis(smooth[..., margin : size - margin], -1, axis)
        self.density = np.ascontiguousarray(counts)
        self.floor = _FFT_FLOOR * max(float(self.density.max()), 0.0)

    @property
    def error(self) -> float:
        """A bound on the error of the sum, for each unit of weight.

        Binning and reading off each interpolate linearly, and so each errs by at most δ²/8 times a second derivative
        per axis. A kernel's second derivative never exceeds its peak.
        """
        d = self.density.ndim
        return float(d / (4 * self.cells**2) * math.exp(-d * LOG_2PI / 2))

    def read(self, table: Floats, points: Floats) -> Floats:
        """A table's values at the points, or NaN off the grid."""
        places = np.clip(points - self.origin, -1, max(table.shape)).T * self.cells
        return np.asarray(ndimage.map_coordinates(table, places, order=1, cval=np.nan))
