"""A discrete latent, summed out over a window of whole numbers that each block finds for itself.

A window is a start and a stride. It moves until it holds all the terms that count. Where those are very many they vary
slowly, and every stride-th term stands for its neighbours, as in the trapezoid rule.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import CONSTANT
from thetahat.errors import ModelError, listing
from thetahat.likelihood.marginal.blocks import BlockBatch, LevelBlocks
from thetahat.likelihood.marginal.method import Integrals
from thetahat.likelihood.marginal.quadrature import Nodes, Quadrature
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks

#: The terms in a window, at first and at most.
_FEWEST_TERMS, _MOST_TERMS = 32, 8192
#: A term with a smaller share of the sum is lost in rounding.
_NEGLIGIBLE_TERM = 1e-16
#: A strided sum is accepted if its even terms alone give the same to this share. Its own error is far smaller.
_SMOOTH_GAP = 1e-5
#: A window that holds no possible value, or ends too soon, grows by this factor; but not past this many whole numbers.
_GROWTH, _LONGEST = 8, 1e13
_MOST_MOVES = 60
#: On a bound such as psi = 1 a term vanishes, but its slope does not. Derivatives are taken this far inside.
_INSIDE = 1e-9


class Window(NamedTuple):
    """By problem and block: the first value, and the step between values."""

    start: Array
    stride: Array


class Summation(Quadrature):
    """For blocks of one discrete latent, whose standard variable is its own value."""

    resolves_breaks = True

    def __init__(self, grouping: LevelBlocks) -> None:
        integrand = grouping.integrand
        discrete = dict.fromkeys(effect.name for effect in integrand.effects if effect.distribution.discrete)
        if grouping.width > 1:
            raise ModelError(
                f"A discrete latent is summed out only where it is the one latent of its rows, but these rows have "
                f"several: {listing([*dict.fromkeys([*discrete, *integrand.latents])])}. Give the other levels a "
                "parameter each, or use a family that has the extra scatter built in, such as negative_binomial."
            )
        super().__init__(1, gaussian=False)
        self.is_exact = True
        self._support = low, high = integrand.effects[0].distribution.support()[:2]
        self._terms = _FEWEST_TERMS
        if low.op is CONSTANT and high.op is CONSTANT:
            self._terms = int(min(high.number - low.number + 1, _FEWEST_TERMS))
        self.effort = self._terms

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        box = batch.integrand.transform
        margin = _INSIDE * np.minimum(box.high - box.low, 1 + np.abs(theta))
        inside = np.clip(theta, box.low + margin, box.high - margin) if order else theta
        found = self.averages(self.nodes(batch, inside, dataset_index), batch, inside, dataset_index, order)
        if np.array_equal(inside, theta):
            return found
        return found._replace(values=self.integrate(batch, theta, dataset_index, 0).values)

    def nodes(self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: object = None) -> Iterator[Nodes]:
        for some in chunks(len(theta), _FEWEST_TERMS * batch.blocks * (theta.shape[1] + 1)):
            yield from self._converged(batch, theta, dataset_index, np.arange(len(theta))[some])

    def conditional_nodes(self, batch: BlockBatch, theta: Array, dataset_index: Index) -> Nodes:
        (nodes,) = self.nodes(batch, theta, dataset_index)
        return nodes

    def _converged(self, batch: BlockBatch, theta: Array, dataset_index: Index, at: Index) -> Iterator[Nodes]:
        """The problems `at`, each as soon as its sums are found. A block whose sum is not found is impossible."""
        low, high = batch.first_rows.values(self._support, theta[at], dataset_index[at])
        low, high = np.ceil(low), np.floor(high)
        window, count = Window(low, np.ones_like(low)), self._terms
        for moves_left in reversed(range(_MOST_MOVES)):
            z = window.start + window.stride * np.arange(count)[:, None, None]
            log_weights = np.where(z - window.stride < high, np.log(window.stride), -np.inf)
            z = np.minimum(z, high)
            values, weights = self._sum(batch, theta[at], dataset_index[at], z, log_weights)
            moved, settled = next_window(window, z, weights, low, high)
            rough = (window.stride > 1) & (np.abs(2 * weights[::2].sum(axis=0) - 1) > _SMOOTH_GAP) & (values > -np.inf)
            found = settled & ~rough
            done = (found if count < _MOST_TERMS else settled).all(axis=1) | (moves_left == 0)
            if done.any():
                values = np.where(found, values, -np.inf)[done]
                yield Nodes(at[done], z[:, done], weights[:, done], values, np.zeros_like(values))
            if done.all():
                return
            if settled.all():
                moved, count = Window(window.start, np.ceil(window.stride / 2)), 2 * count
            at, low, high = at[~done], low[~done], high[~done]
            window = Window(moved.start[~done], moved.stride[~done])


def draw_from(z: Array, weights: Array, rng: np.random.Generator) -> Array:
    """One value from each window, given its terms' shares along the first axis. A term stands for a whole stride."""
    chosen = np.argmax(np.log(weights) + rng.gumbel(size=weights.shape), axis=0)
    stride = np.diff(z, axis=0).max(axis=0, initial=1)
    within_stride = np.floor(stride * rng.random(stride.shape)) - stride // 2
    return np.asarray(np.maximum(np.take_along_axis(z, chosen[None], axis=0)[0] + within_stride, z[0]))


def next_window(window: Window, z: Array, weights: Array, low: Array, high: Array) -> tuple[Window, Mask]:
    """A better window, given each term's share of the sum along the first axis; and where there is none."""
    count = len(z)
    counts = weights > _NEGLIGIBLE_TERM
    first = np.where(counts, z, np.inf).min(axis=0) - window.stride
    last = np.where(counts, z, -np.inf).max(axis=0) + window.stride
    starts_late = counts[0] & (z[0] > low)
    ends_early = (counts[-1] | ~counts.any(axis=0)) & (z[-1] < high) & (z[-1] - z[0] < _LONGEST)
    # Shrinking only by a quarter or more keeps a window from going back and forth.
    narrower = np.ceil((np.minimum(last, high) - np.maximum(first, low)) / (count - 1))
    shrinks = counts.any(axis=0) & (np.maximum(narrower, 1) <= 0.75 * window.stride)
    wider = _GROWTH * window.stride
    start = np.select(
        [starts_late, ends_early, shrinks], [window.start - count * wider // 2, window.start, first], window.start
    )
    stride = np.select([starts_late | ends_early, shrinks], [wider, np.maximum(narrower, 1)], window.stride)
    return Window(np.maximum(start, low), stride), ~(starts_late | ends_early | shrinks)
