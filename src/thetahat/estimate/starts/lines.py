"""Starts for a curve that holds several densities along one column, as a spectrum holds lines.

Random draws seldom put every line in its place at once. So the lines are first found with one stand-in shape, by
orthogonal matching pursuit (Pati, Rezaiifar and Krishnaprasad 1993) with a least-squares fit after each new line. The
curve's own densities then take those places and widths, in several orders.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.sampler import WORKING, StartSampler
from thetahat.estimate.starts.structure import has_serial_structure
from thetahat.estimate.tally import best_of_each
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.result import OptimizeResult, distinct
from thetahat.optimize.trust_region import trust_region_newton

#: More rows than this are averaged in runs.
_MOST_ROWS = 600
#: The coefficients of the background, which is a parabola.
_BACKGROUND = 3
#: The coordinates of a line: a height, a centre, a log half width and a Lorentzian share.
_PER_LINE = 4
#: For each new line: the places that are tried, and the steps that each trial gets.
_PLACES, _ITERATIONS = 2, 12
#: The sets of lines that are handed on.
_SETS = 2
#: Candidates for the curve itself, the most orders of the lines among them, and those that are handed on.
_CANDIDATES, _MOST_ORDERS, _REFINED = 72, 24, 6


def _shapes(z: Array) -> tuple[Array, Array]:
    """A Gaussian and a Lorentzian of height 1 and half width 1."""
    square = z * z
    return np.exp(-math.log(2) * np.minimum(square, 100)), 1 / (1 + square)


class _StandIn:
    """The normal log-likelihood of pseudo-Voigt lines on a parabola, for x from -1 to 1, with the noise profiled out.

    Its coordinates are those of the background, and then those of each line.
    """

    def __init__(self, x: Array, y: Array, weights: Array, lines: int, sign: float) -> None:
        self.x, self.y, self.roots = x, y, np.sqrt(weights)
        self.low = np.array(
            [-np.inf] * _BACKGROUND + [0 if sign > 0 else -np.inf, -1.2, math.log(0.5 / len(x)), 0] * lines
        )
        self.high = np.array([np.inf] * _BACKGROUND + [0 if sign < 0 else np.inf, 1.2, 0, 1] * lines)
        self.max_step = np.array([np.inf] * _BACKGROUND + [np.inf, np.inf, 1, np.inf] * lines)
        self._powers = x ** np.arange(_BACKGROUND)[:, None]

    def residuals_and_slopes(self, theta: Array) -> tuple[Array, Array]:
        """Weighted, with shapes (problems, rows) and (problems, coordinates, rows)."""
        height, centre, log_width, share = (theta[:, _BACKGROUND + i :: _PER_LINE, None] for i in range(_PER_LINE))
        z = (self.x - centre) * np.exp(-log_width)
        gaussian, lorentzian = _shapes(z)
        shape = gaussian + share * (lorentzian - gaussian)
        falling = 2 * height * z * ((1 - share) * math.log(2) * gaussian + share * lorentzian * lorentzian)
        slopes = np.empty((*theta.shape, len(self.x)))
        slopes[:, :_BACKGROUND] = self._powers
        for i, slope in enumerate((shape, falling * np.exp(-log_width), falling * z, height * (lorentzian - gaussian))):
            slopes[:, _BACKGROUND + i :: _PER_LINE] = slope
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


class Lines(NamedTuple):
    """Each has a row for each set of lines, in which they are in the order of their centres."""

    heights: Array
    centres: Array
    half_widths: Array
    lorentzian_shares: Array

    def width_terms(self, count: int) -> list[Array]:
        """The width as one term, or as a Voigt profile's two: sigma and gamma."""
        if count != 2:
            return [0.9 * self.half_widths / count] * count
        shares = self.lorentzian_shares.clip(0.1, 0.9)
        return [0.85 * self.half_widths * np.sqrt(1 - shares), 0.9 * self.half_widths * shares]


class _Pursuit:
    """Adds lines one at a time, for x from -1 to 1. Their heights have this `sign`, or either if it is 0."""

    def __init__(self, x: Array, y: Array, weights: Array, sign: float) -> None:
        self.x, self.y, self.weights, self.sign = x, y, weights, sign
        widths = 0.5 / 2 ** np.arange(max(1, int(np.log2(len(x) / 4))))
        #: The centres and the half widths that a new line may start with, and its shape for each.
        self.places = np.array([(centre, width) for width in widths for centre in np.arange(-1, 1 + width / 2, width)])
        self.atoms = np.mean(_shapes((x - self.places[:, :1]) / self.places[:, 1:]), axis=0) * np.sqrt(weights)

    def objective(self, theta: Array) -> _StandIn:
        """For as many lines as `theta` has."""
        return _StandIn(self.x, self.y, self.weights, (len(theta) - _BACKGROUND) // _PER_LINE, self.sign)

    def run(self, count: int) -> OptimizeResult:
        """Fits of `count` lines. One may only make up for another's shape, so one too many is found, and one leaves."""
        theta: Array = np.polyfit(self.x, self.y, _BACKGROUND - 1, w=np.sqrt(self.weights))[::-1]
        for _ in range(count + 1):
            splits = [_split(theta, at) for at in range(_BACKGROUND, len(theta), _PER_LINE)]
            reached = self._fitted([*self._with_new_line(theta), *splits])
            theta = reached.theta[reached.value.argmax()]
        return self._fitted(
            [np.delete(theta, slice(at, at + _PER_LINE)) for at in range(_BACKGROUND, len(theta), _PER_LINE)]
        )

    def _fitted(self, starts: list[Array]) -> OptimizeResult:
        objective = self.objective(starts[0])
        return trust_region_newton(objective, np.array(starts), iterations=_ITERATIONS, tolerance=0.1, prune=True)

    def _with_new_line(self, theta: Array) -> Iterator[Array]:
        """With a line at each of the few places that explain most of what no change of the present lines can."""
        residuals, slopes = (each[0] for each in self.objective(theta).residuals_and_slopes(theta[None]))
        basis = np.linalg.qr(slopes.T)[0]
        sizes = (self.atoms**2).sum(axis=1)
        sizes = np.maximum(sizes - ((self.atoms @ basis) ** 2).sum(axis=1), 1e-2 * sizes + 1e-300)
        overlaps = self.atoms @ (residuals - basis @ (residuals @ basis))
        gains = np.where(overlaps * self.sign < 0, 0, overlaps**2 / sizes)
        for _ in range(_PLACES):
            at = gains.argmax()
            centre, width = self.places[at]
            yield np.append(theta, [overlaps[at] / sizes[at], centre, math.log(width), 0.5])
            gains[np.abs(self.places[:, 0] - centre) < 2 * np.minimum(self.places[:, 1], width)] = 0


def find_lines(x: Array, y: Array, weights: Array, count: int) -> Lines:
    """A few sets of `count` lines that explain most.

    A peak less a narrower dip can pass for two peaks, so both signs are allowed only if one leaves structure.
    """
    order = np.argsort(x)
    runs = np.arange(len(x)) // math.ceil(len(x) / _MOST_ROWS)
    totals = np.bincount(runs, weights[order])
    x, y = (np.bincount(runs, (weights * values)[order]) / totals for values in (x, y))
    middle, half = (x[0] + x[-1]) / 2, np.ptp(x) / 2
    x, y, weights = (x - middle) / half, (y - y.mean()) / y.std(), totals / totals.mean()

    departures = y - np.polyval(np.polyfit(x, y, 1), x)
    pursuit = _Pursuit(x, y, weights, 1.0 if (departures**3).sum() >= 0 else -1.0)
    reached = pursuit.run(count)
    best = reached.theta[reached.value.argmax()]
    if has_serial_structure(pursuit.objective(best).residuals_and_slopes(best[None])[0][0], [x]):
        mixed = _Pursuit(x, y, weights, 0.0).run(count)
        reached = OptimizeResult.join([reached[[int(reached.value.argmax())]], mixed[[int(mixed.value.argmax())]]])
    lines = reached.theta[distinct(reached.value, _SETS, apart=1.0), _BACKGROUND:].reshape(-1, count, _PER_LINE)
    lines = np.take_along_axis(lines, np.argsort(lines[:, :, 1:2], axis=1), axis=1)
    heights, centres, log_widths, shares = np.moveaxis(lines, 2, 0)
    return Lines(heights, middle + half * centres, half * np.exp(log_widths), shares)


def _split(theta: Array, at: int) -> Array:
    """With one line as two that lie side by side."""
    height, centre, log_width, share = theta[at : at + _PER_LINE]
    left, right = ([0.7 * height, centre + side * np.exp(log_width), log_width - 0.4, share] for side in (-0.5, 0.5))
    return np.concatenate([theta[:at], left, theta[at + _PER_LINE :], right])


def _peaks_of(curve: Expr) -> list[Expr]:
    """The curve's densities, if they all lie along one known column and each has one place."""
    peaks = [node for node in walk([curve]) if node.op is ops.peak]
    columns = {peak.args[1] for peak in peaks}
    if len(columns) != 1 or any(x.has_parameters for x in columns):
        return []
    # Under m1 < m2 the second place is the first plus a gap, so the places with fewer parameters come first.
    peaks.sort(key=lambda peak: len(names_in(peak.args[2])))
    return [] if any(arg.by_row for peak in peaks for arg in peak.args[2:]) else peaks


def placed_lines(
    curve: Expr, rows: Rows, base: Array, sampler_of: Callable[[Array], StartSampler], value: Callable[[Array], Array]
) -> Array:
    """Candidates with the curve's densities on the lines of the data: the best by `value`. There may be none."""
    peaks = _peaks_of(curve)
    if not peaks:
        return np.empty((0, len(base)))
    x = np.broadcast_to(data_values(peaks[0].args[1], rows), rows.size)
    usable = np.isfinite(x) & (rows.frequencies > 0)
    x, y = x[usable], rows.columns[WORKING][usable]
    if len(np.unique(x)) <= _BACKGROUND + _PER_LINE * (len(peaks) + 1) or not np.ptp(y):
        return np.empty((0, len(base)))
    found = find_lines(x, y, rows.frequencies[usable], len(peaks))

    theta = np.tile(base, (_CANDIDATES, 1))
    sampler = sampler_of(theta)
    rng = sampler.rng
    orders = np.array(list(itertools.islice(itertools.permutations(range(len(peaks))), _MOST_ORDERS)))
    if math.factorial(len(peaks)) > _MOST_ORDERS:
        orders[_MOST_ORDERS // 2 :] = rng.permuted(orders[_MOST_ORDERS // 2 :], axis=1)
        orders[1 : _MOST_ORDERS // 2] = orders[0]
    chosen = orders[np.arange(_CANDIDATES) % len(orders)].T
    sets = np.where(np.arange(_CANDIDATES) < _CANDIDATES - _MOST_ORDERS, 0, len(found.centres) - 1)
    lines = Lines(*(each[sets, chosen] for each in found))
    # Each term of a width -> its logarithm as each line that has it suggests, with the line's height.
    suggested: dict[Expr, list[tuple[Array, Array]]] = {}
    for k, peak in enumerate(peaks):
        terms = ops.terms(peak.args[3])
        for term, widths in zip(terms, lines.width_terms(len(terms)), strict=True):
            suggested.setdefault(term, []).append((np.log(widths[k]), np.abs(lines.heights[k]) + 1e-9))
    for term, pairs in suggested.items():
        logs, heights = np.swapaxes(pairs, 0, 1)
        sampler.match(term, np.exp(np.average(logs, axis=0, weights=heights) + rng.normal(0, 0.1, _CANDIDATES)))
    for k, peak in enumerate(peaks):
        sampler.match(peak.args[2], lines.centres[k] + lines.half_widths[k] * rng.normal(0, 0.05, _CANDIDATES))
    sampler.match_curve(curve)
    values = value(theta)
    return theta[np.union1d(distinct(values, _REFINED, apart=0.0), best_of_each(values, sets))]
