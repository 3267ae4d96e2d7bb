"""Integrals of one exp(g) over many ranges: it is integrated between neighbouring limits, and the pieces are added.

All is in logarithms and nothing is subtracted, so a range far out in a tail keeps its digits.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.quadrature.integrators import LogIntegrand, adaptive
from thetahat.numerics.quadrature.rules import clenshaw_curtis, tanh_sinh

#: A piece is settled if a rule and the coarser one inside it agree this well. The finer one is then far closer.
_AGREEMENT = 1e-8
#: Nodes stay this far inside a piece, relative to its ends, so that they are on its side of a jump there.
_MARGIN = 1e-14
_EPS = float(np.finfo(float).eps)


class _EmbeddedRule(NamedTuple):
    """A symmetric rule on (0, 1): its points up to ½, all its weights, and their excess over a coarser rule's."""

    half: Array
    weights: Array
    error: Array

    @staticmethod
    def of(points: Array, weights: Array, coarse: Array) -> _EmbeddedRule:
        error = weights.copy()
        error[::2] -= coarse
        return _EmbeddedRule(np.where(points > 0, points, _EPS)[: len(points) // 2 + 1], weights, error)

    def points(self, low: Array, high: Array) -> Array:
        """Each is measured from the nearer end, so that it can come very close to a pole at 0."""
        low, high = low[:, None], high[:, None]
        offsets = (high - low) * self.half
        points = np.hstack([low + offsets, high - offsets[:, -2::-1]])
        return np.asarray(np.clip(points, low + _MARGIN * np.abs(low), high - _MARGIN * np.abs(high)))


def _rules() -> list[_EmbeddedRule]:
    """From cheap to robust: Lobatto-Kronrod (Gander and Gautschi 2000), Clenshaw-Curtis, and tanh-sinh for poles."""
    outer, inner = math.sqrt(2 / 3), math.sqrt(1 / 5)
    lobatto = (1 + np.array([-1, -outer, -inner, 0, inner, outer, 1])) / 2
    logits, log_weights = tanh_sinh(1 / 6, 24)
    return [
        _EmbeddedRule.of(lobatto, np.array([77, 432, 625, 672, 625, 432, 77]) / 2940, np.array([1, 5, 5, 1]) / 12),
        _EmbeddedRule.of(*clenshaw_curtis(24), clenshaw_curtis(12).weights),
        _EmbeddedRule.of(expit(logits), np.exp(log_weights), 2 * np.exp(log_weights[::2])),
    ]


_RULES = _rules()


class Panels(NamedTuple):
    """Rows of nodes: the piece that each row lies in, and each node's share of that piece's integral."""

    piece: Index
    points: Array
    shares: Array


def integrate_pieces(g: LogIntegrand, low: Array, high: Array) -> tuple[Array, list[Panels]]:
    """The log integral over each piece, by the cheapest rule that settles it. NaN if g is NaN in a finite piece."""
    log_mass = np.empty(len(low))
    found = []
    is_finite = np.isfinite(high - low)
    left = np.flatnonzero(is_finite)
    for rule in _RULES:
        if not len(left):
            break
        points = rule.points(low[left], high[left])
        heights = g(left, points)
        top = heights.max(axis=1)
        relative = np.exp(heights - top[:, None])
        area = np.einsum("pn,n->p", relative, rule.weights)
        error = np.abs(np.einsum("pn,n->p", relative, rule.error)) / area
        settled = error < _AGREEMENT + 4 * _EPS * np.abs(top)
        log_mass[left] = np.where(np.isfinite(top), top + np.log(area * (high[left] - low[left])), top)
        found.append(Panels(left[settled], points[settled], relative[settled] * rule.weights / area[settled, None]))
        left = left[~settled & np.isfinite(top)]
    left = np.concatenate([left, np.flatnonzero(~is_finite)])
    if len(left):
        nodes = adaptive(lambda owner, x: g(left[owner], x), low[left], high[left], np.empty((len(left), 0)))
        log_mass[left] = nodes.log_total
        used = nodes.shares.sum(axis=1) > 0
        found.append(Panels(left[nodes.owner[used]], nodes.points[used], nodes.shares[used]))
    return log_mass, [panels for panels in found if len(panels.piece)]


def _log_add(a: Array, b: Array) -> Array:
    """As np.logaddexp, which is several times slower."""
    return np.asarray(np.maximum(a, b) + np.log1p(np.exp(np.fmin(-np.abs(a - b), 0.0))))


def _share(part: Array, whole: Array) -> Array:
    return np.where(whole == -np.inf, 0.0, np.exp(part - whole))


class RangeSums:
    """Sums of the terms from `start` up to `stop`, from their logarithms.

    Level k holds the sum of every run of 2^k terms, and a range takes one run for each binary digit of its length.
    """

    def __init__(self, log_terms: Array, start: Index, stop: Index) -> None:
        length = stop - start
        position = start.copy()
        self.log_total = np.full(len(start), -np.inf)
        #: For each level: its log sums, the ranges that take a run from it, and where those runs begin.
        self._levels: list[tuple[Array, Index, Index]] = []
        runs = log_terms
        for level in range(int(length.max(initial=0)).bit_length()):
            size = 1 << level
            if level:
                runs = _log_add(runs[: -size // 2], runs[size // 2 :])
            ranges = np.flatnonzero(length & size)
            taken = position[ranges]
            position[ranges] += size
            self.log_total[ranges] = _log_add(self.log_total[ranges], runs[taken])
            self._levels.append((runs, ranges, taken))

    @cached_property
    def _shares(self) -> list[tuple[Array, Array, Array]]:
        """For each level: the shares of its runs' two halves, and of the runs taken in their ranges."""
        found = []
        for level, (runs, ranges, taken) in enumerate(self._levels):
            halves = self._levels[max(level - 1, 0)][0]
            first = _share(halves[: len(runs)], runs)
            second = _share(halves[-len(runs) :], runs)
            found.append((first, second, _share(runs[taken], self.log_total[ranges])))
        return found

    def average(self, values: Array) -> Array:
        """Each range's mean of the values, weighted by the terms. It is 0 if they are all 0."""
        found = np.zeros(len(self.log_total))
        for level, ((runs, ranges, taken), shares) in enumerate(zip(self._levels, self._shares, strict=True)):
            if level:
                values = shares[0] * values[: len(runs)] + shares[1] * values[-len(runs) :]
            found[ranges] += shares[2] * values[taken]
        return found


class Subdivision(NamedTuple):
    """Pieces in order of group and place, and each range as the pieces from `start` up to `stop`."""

    group: Index
    low: Array
    high: Array
    #: Whether some range holds the piece. One that leads from a group to the next is in none.
    needed: Mask
    start: Index
    stop: Index


def partition(group: Index, low: Array, high: Array, marks: Array) -> Subdivision:
    """Cut each group's line at the limits of its ranges, and at its row of `marks`. The first three broadcast."""
    sides = [np.broadcast_arrays(group, limit) for limit in (low, high)]
    sides.append(np.broadcast_arrays(np.arange(len(marks))[:, None], np.where(np.isfinite(marks), marks, 0.0)))
    owners = np.concatenate([side[0].ravel() for side in sides])
    cuts = np.concatenate([side[1].ravel() for side in sides])
    cuts[np.isnan(cuts)] = 0.0
    order = np.argsort(cuts)
    if len(marks) > 1:
        order = order[np.argsort(owners[order].astype(np.min_scalar_type(len(marks))), kind="stable")]
    owners, cuts = owners[order], cuts[order]
    is_new = np.append(True, (cuts[1:] != cuts[:-1]) | (owners[1:] != owners[:-1]))
    rank = np.empty(len(order), dtype=np.intp)
    rank[order] = np.cumsum(is_new) - 1
    owners, cuts = owners[is_new], cuts[is_new]

    first, second = np.split(rank, np.cumsum([side[0].size for side in sides]))[:2]
    start, stop = np.broadcast_arrays(first.reshape(sides[0][0].shape), second.reshape(sides[1][0].shape))
    stop = np.where(low < high, stop, start)
    opened = np.bincount(start.ravel(), minlength=len(cuts)) - np.bincount(stop.ravel(), minlength=len(cuts))
    return Subdivision(owners[:-1], cuts[:-1], cuts[1:], np.cumsum(opened)[:-1] > 0, start, stop)
