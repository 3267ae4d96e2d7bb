"""Starts for a curve that holds several densities along one column, as a spectrum holds lines.

Random draws seldom put every line in its place at once. So the lines are first found with one stand-in shape, by
orthogonal matching pursuit (Pati, Rezaiifar and Krishnaprasad 1993) with a least-squares fit after each new line. The
curve's own densities then take those places and widths, in several orders.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.sampler import WORKING, StartSampler
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.result import distinct
from thetahat.optimize.trust_region import trust_region_newton

#: More rows than this are averaged in runs.
_MOST_ROWS = 600
#: The coefficients of the background, which is a parabola.
_BACKGROUND = 3
#: For each new line: the places that are tried, and the steps that each trial gets.
_PLACES, _ITERATIONS = 2, 12
#: Candidates for the curve itself, and the most orders of the lines among them.
_CANDIDATES, _MOST_ORDERS = 96, 24


def _shapes(z: Array) -> tuple[Array, Array]:
    """A Gaussian and a Lorentzian of height 1 and half width 1."""
    square = z * z
    return np.exp(-math.log(2) * np.minimum(square, 100)), 1 / (1 + square)


class _StandIn:
    """The normal log-likelihood of pseudo-Voigt lines on a parabola, for x from -1 to 1, with the noise profiled out.

    After the background, each line has a height, a centre, a log half width and a Lorentzian share.
    """

    def __init__(self, x: Array, y: Array, weights: Array, lines: int) -> None:
        self.x, self.y, self.roots = x, y, np.sqrt(weights)
        self.low = np.array([-np.inf] * _BACKGROUND + [-np.inf, -1.2, math.log(0.5 / len(x)), 0] * lines)
        self.high = np.array([np.inf] * _BACKGROUND + [np.inf, 1.2, 0, 1] * lines)
        self.max_step = np.array([np.inf] * _BACKGROUND + [np.inf, np.inf, 1, np.inf] * lines)
        self._powers = x ** np.arange(_BACKGROUND)[:, None]

    def residuals_and_slopes(self, theta: Array) -> tuple[Array, Array]:
        """Weighted, with shapes (problems, rows) and (problems, coordinates, rows)."""
        height, centre, log_width, share = (theta[:, _BACKGROUND + i :: 4, None] for i in range(4))
        z = (self.x - centre) * np.exp(-log_width)
        gaussian, lorentzian = _shapes(z)
        shape = gaussian + share * (lorentzian - gaussian)
        falling = 2 * height * z * ((1 - share) * math.log(2) * gaussian + share * lorentzian * lorentzian)
        slopes = np.empty((*theta.shape, len(self.x)))
        slopes[:, :_BACKGROUND] = self._powers
        for i, slope in enumerate((shape, falling * np.exp(-log_width), falling * z, height * (lorentzian - gaussian))):
            slopes[:, _BACKGROUND + i :: 4] = slope
        fitted = theta[:, :_BACKGROUND] @ self._powers + (height * shape).sum(axis=1)
        return (self.y - fitted) * self.roots, slopes * self.roots

    def value(self, theta: Array, dataset_index: Index) -> Array:
        return self.value_grad_hess(theta, dataset_index)[0]

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        residuals, slopes = self.residuals_and_slopes(theta)
        variance = (residuals**2).mean(axis=1) + 1e-20
        score = (slopes @ residuals[..., None])[..., 0] / variance[:, None]
        return -len(self.x) / 2 * np.log(variance), score, slopes @ slopes.swapaxes(1, 2) / variance[:, None, None]

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        return None


def find_lines(x: Array, y: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """The centres, in order, and the half widths of the `count` peaks or dips that explain most."""
    order = np.argsort(x)
    runs = np.arange(len(x)) // math.ceil(len(x) / _MOST_ROWS)
    totals = np.bincount(runs, weights[order])
    x, y = (np.bincount(runs, (weights * values)[order]) / totals for values in (x, y))
    middle, half = (x[0] + x[-1]) / 2, np.ptp(x) / 2
    x, y, weights = (x - middle) / half, (y - y.mean()) / y.std(), totals / totals.mean()

    widths = 0.5 / 2 ** np.arange(max(1, int(np.log2(len(x) / 4))))
    places = np.array([(centre, width) for width in widths for centre in np.arange(-1, 1 + width / 2, width)])
    atoms = np.mean(_shapes((x - places[:, :1]) / places[:, 1:]), axis=0) * np.sqrt(weights)
    best = np.polynomial.polynomial.polyfit(x, y, _BACKGROUND - 1, w=np.sqrt(weights))
    for found in range(count):
        residuals, slopes = _StandIn(x, y, weights, found).residuals_and_slopes(best[None])
        starts = [np.append(best, line) for line in _new_lines(places, atoms, residuals[0], slopes[0])]
        starts += [_split(best, _BACKGROUND + 4 * line) for line in range(found)]
        objective = _StandIn(x, y, weights, found + 1)
        reached = trust_region_newton(objective, np.array(starts), iterations=_ITERATIONS, tolerance=0.1, prune=True)
        best = reached.theta[reached.value.argmax()]
    centres, log_widths = best[_BACKGROUND + 1 :: 4], best[_BACKGROUND + 2 :: 4]
    return middle + half * np.sort(centres), half * np.exp(log_widths[np.argsort(centres)])


def _new_lines(places: Array, atoms: Array, residuals: Array, slopes: Array) -> list[list[float]]:
    """The lines, apart from each other, that explain most of what no change of the present ones can."""
    basis = np.linalg.qr(slopes.T)[0]
    sizes = (atoms**2).sum(axis=1)
    sizes = np.maximum(sizes - ((atoms @ basis) ** 2).sum(axis=1), 1e-2 * sizes + 1e-300)
    overlaps = atoms @ (residuals - basis @ (residuals @ basis))
    gains = overlaps**2 / sizes
    lines = []
    for _ in range(_PLACES):
        at = gains.argmax()
        centre, width = places[at]
        lines.append([overlaps[at] / sizes[at], centre, math.log(width), 0.5])
        gains[np.abs(places[:, 0] - centre) < 2 * np.minimum(places[:, 1], width)] = 0
    return lines


def _split(theta: Array, at: int) -> Array:
    """With one line as two that lie side by side."""
    height, centre, log_width, share = theta[at : at + 4]
    left, right = ([0.7 * height, centre + side * np.exp(log_width), log_width - 0.4, share] for side in (-0.5, 0.5))
    return np.concatenate([theta[:at], left, theta[at + 4 :], right])


def _peaks_of(curve: Expr) -> list[Expr]:
    """The curve's densities, if they all lie along one known column and each has one place."""
    peaks = [node for node in walk([curve]) if node.op is ops.peak]
    columns = {peak.args[1] for peak in peaks}
    if len(columns) != 1 or any(x.has_parameters for x in columns):
        return []
    return [] if any(arg.by_row for peak in peaks for arg in peak.args[2:]) else peaks


def placed_lines(
    curve: Expr, rows: Rows, base: Array, sampler_of: Callable[[Array], StartSampler], value: Callable[[Array], Array]
) -> Array:
    """Candidates with the curve's densities on the lines of the data, best first by `value`. There may be none."""
    peaks = _peaks_of(curve)
    if not peaks:
        return np.empty((0, len(base)))
    x = np.broadcast_to(data_values(peaks[0].args[1], rows), rows.size)
    usable = np.isfinite(x) & (rows.frequencies > 0)
    x, y = x[usable], rows.columns[WORKING][usable]
    if len(np.unique(x)) <= _BACKGROUND + 4 * len(peaks) or not np.ptp(y):
        return np.empty((0, len(base)))
    centres, widths = find_lines(x, y, rows.frequencies[usable], len(peaks))

    theta = np.tile(base, (_CANDIDATES, 1))
    sampler = sampler_of(theta)
    rng = sampler.rng
    orders = np.array(list(itertools.islice(itertools.permutations(range(len(peaks))), _MOST_ORDERS)))
    if math.factorial(len(peaks)) > _MOST_ORDERS:
        orders[_MOST_ORDERS // 2 :] = rng.permuted(orders[_MOST_ORDERS // 2 :], axis=1)
        orders[1 : _MOST_ORDERS // 2] = orders[0]
    chosen = orders[np.arange(_CANDIDATES) % len(orders)].T
    # Under m1 < m2 the second place is the first plus a gap, so the places with fewer parameters come first.
    for peak, line in zip(sorted(peaks, key=lambda peak: len(names_in(peak.args[2]))), chosen, strict=True):
        parts = ops.terms(peak.args[3])
        for part in parts:
            sampler.match(part, widths[line] / math.sqrt(len(parts)) * np.exp(rng.normal(-0.1, 0.2, _CANDIDATES)))
        sampler.match(peak.args[2], centres[line] + widths[line] * rng.normal(0, 0.05, _CANDIDATES))
    sampler.match_curve(curve)
    return theta[distinct(value(theta), _CANDIDATES // 12, apart=0.0)]
