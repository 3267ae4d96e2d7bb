"""Adaptive quadrature on small blocks: a rule placed at each block's mode and scaled by its curvature.

The derivatives are averages over the same nodes (Louis 1982): the score is the mean of the scores given z, and the
information is the mean information given z, less the variance of those scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import eval_hermitenorm

from thetahat.likelihood.marginal.blocks import BlockBatch
from thetahat.likelihood.marginal.method import Integrals, IntegrationMethod
from thetahat.likelihood.marginal.modes import LAST_DECREMENT, LatentMode, find_modes
from thetahat.likelihood.marginal.node_sums import NodeSums, node_sums
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.numerics.quadrature.rules import gauss_hermite, sinh_trapezoid

#: The most latents in a block, and the Gauss-Hermite nodes on each axis for two and three of them.
WIDEST = 3
_NODES = {2: 19, 3: 11}
#: The same for a rule whose maximum is usually within a hundredth of a standard error of the other's.
_COARSE_NODES = {1: 9, 2: 7, 3: 5}
#: A step of this Newton decrement ends near enough to a mode for such a rule.
_COARSE_DECREMENT = 0.03
#: The nodes on each of two axes for an integrand that is far from normal, and the most rows on which they are used.
MORE_NODES, _FEW_ROWS = 35, 1000
#: The last Hermite coefficients that a rule sees are 0 for a normal integrand. At this size its error nears 1e-6.
_UNRESOLVED = 0.5
#: The trapezoid rule's error squares when its step is halved, so this gap to the rule of twice the step means 1e-11.
_CONVERGED_GAP = 3e-6
#: With this gap on the finest rule the integral is unknown, and the point counts as impossible.
_FAILED_GAP = 1e-3
#: A rule whose outermost node has more probability than this stops too soon.
_NEGLIGIBLE_TAIL = 1e-13
_FINEST, _FARTHEST = 5, 4
#: A node with less probability than this adds nothing to the derivatives, even if they are not finite there.
_NEGLIGIBLE_NODE = 1e-24
#: Nodes × rows, from which a compiled kernel repays its cost over a fit and its intervals.
_WORTH_COMPILING = 20_000


class LogRule(NamedTuple):
    """Points (nodes, axes), and log weights (nodes, axes): column k is for a block that has k + 1 of the axes."""

    points: Array
    weights: Array


@cache
def hermite(nodes: int, axes: int, corners: bool = False) -> LogRule:
    """The Gauss-Hermite product rule, for an integrand that includes the normal density."""
    points, weights = gauss_hermite(nodes, axes, corners)
    return LogRule(points, np.log(weights)[:, None] + np.cumsum(points**2, axis=1) / 2)


@cache
def trapezoid(fineness: int, extent: int) -> LogRule:
    """The sinh-trapezoid rule, for an integrand that lacks the normal's factor 1/√(2π)."""
    points, weights = sinh_trapezoid(fineness, extent)
    return LogRule(points, np.log(weights / math.sqrt(2 * math.pi))[:, None])


def is_unresolved(probabilities: Array, corners: bool = False) -> Mask:
    """Where the usual rule on two axes is too coarse, given its nodes' probabilities along the first axis."""
    points = hermite(_NODES[2], 2, corners).points
    degrees = (_NODES[2] - 2, _NODES[2] - 1)
    polynomials = np.hstack([eval_hermitenorm(n, points) / math.sqrt(math.factorial(n)) for n in degrees])
    return np.asarray(np.abs(np.tensordot(polynomials, probabilities, (0, 0))).max(axis=0) > _UNRESOLVED)


class Nodes(NamedTuple):
    """Some problems of a batch on one rule: z (nodes, problems, levels), probabilities (nodes, problems, blocks)."""

    problems: Index
    z: Array
    weights: Array
    #: By problem and block: the log integral, and its distance from that of a rule with half the nodes.
    values: Array
    gaps: Array

    def take(self, kept: Index) -> Nodes:
        """Those of some of the problems."""
        return Nodes(self.problems[kept], self.z[:, kept], self.weights[:, kept], self.values[kept], self.gaps[kept])


class Quadrature(IntegrationMethod):
    """For blocks of up to `width` latents. If they are normal given the data, three nodes an axis are exact."""

    def __init__(self, width: int, gaussian: bool, coarse: bool = False) -> None:
        self.is_exact, self._is_coarse = gaussian, coarse
        self.points_per_axis = count = 3 if gaussian else (_COARSE_NODES if coarse else _NODES).get(width)
        self._rule = hermite(count, width) if count else None
        self.effort = 5 + len((self._rule or trapezoid(0, 0)).points)

    @property
    def has_coarse_form(self) -> bool:
        return not (self.is_exact or self.resolves_breaks or self._is_coarse)

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        last_decrement = _COARSE_DECREMENT if self._is_coarse else LAST_DECREMENT
        mode = find_modes(batch, theta, dataset_index, last_decrement=last_decrement)
        return self.about(mode, batch, theta, dataset_index, order)

    def about(self, mode: LatentMode, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        """`integrate`, given the modes."""
        return self.averages(self.nodes(batch, theta, dataset_index, mode), batch, theta, dataset_index, order)

    def conditional_nodes(self, batch: BlockBatch, theta: Array, dataset_index: Index) -> Nodes:
        """The nodes of one problem, which describe its latents given the data."""
        return next(self.nodes(batch, theta, dataset_index, find_modes(batch, theta, dataset_index)))

    def averages(
        self, placed: Iterable[Nodes], batch: BlockBatch, theta: Array, dataset_index: Index, order: int
    ) -> Integrals:
        """`integrate`, given the nodes of every problem."""
        count, size = theta.shape
        values = np.empty((count, batch.blocks))
        scores = np.zeros((count, size, batch.blocks))
        information = np.zeros((count, size, size))
        for nodes in placed:
            at = nodes.problems
            values[at] = nodes.values
            if order:
                scores[at], information[at] = self._derivatives(batch, theta[at], dataset_index[at], nodes, order)
        return Integrals(values, scores, information)

    def nodes(self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode) -> Iterator[Nodes]:
        """Every problem once. With one latent a block, each problem's rule is refined until it has converged."""
        if self._rule is not None:
            yield from self._hermite_nodes(batch, theta, dataset_index, mode, self._rule)
            return
        waiting = {(0, 0): np.arange(len(theta))}
        while waiting:
            fineness, extent = key = min(waiting)
            for nodes in self._place(batch, theta, dataset_index, mode, trapezoid(*key), waiting.pop(key)):
                counted = np.isfinite(nodes.values) & (batch.copies(dataset_index[nodes.problems]) > 0)
                gaps = np.where(counted, nodes.gaps - 1e-13 * np.abs(nodes.values), 0.0)  # less their rounding error
                if fineness == _FINEST:
                    nodes.values[gaps > _FAILED_GAP] = -np.inf
                tails = np.where(counted, nodes.weights[[0, -1]].max(axis=0), 0.0)
                coarse = (gaps > _CONVERGED_GAP).any(axis=1) & (fineness < _FINEST)
                short = (tails > _NEGLIGIBLE_TAIL).any(axis=1) & (extent < _FARTHEST)
                for finer, farther in ((1, 0), (0, 1), (1, 1)):
                    if len(again := nodes.problems[(coarse == finer) & (short == farther)]):
                        later = fineness + finer, extent + farther
                        waiting[later] = np.concatenate([waiting.get(later, again[:0]), again])
                finished = ~(coarse | short)
                if finished.any():
                    yield nodes if finished.all() else nodes.take(np.flatnonzero(finished))

    def needs_more_nodes(self, batch: BlockBatch, probabilities: Array, corners: bool = False) -> Mask:
        """For each problem: whether to follow the first product rule with one of `MORE_NODES` an axis."""
        if self.points_per_axis != _NODES[2] or batch.table.rows.size > _FEW_ROWS:
            return np.zeros(probabilities.shape[1], dtype=bool)
        return np.asarray(is_unresolved(probabilities, corners).any(axis=1))

    def _hermite_nodes(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode, rule: LogRule
    ) -> Iterator[Nodes]:
        for nodes in self._place(batch, theta, dataset_index, mode, rule, np.arange(len(theta))):
            rough = self.needs_more_nodes(batch, nodes.weights)
            if not rough.all():
                yield nodes.take(np.flatnonzero(~rough)) if rough.any() else nodes
            if rough.any():
                finer = hermite(MORE_NODES, 2, corners=True)
                yield from self._place(batch, theta, dataset_index, mode, finer, nodes.problems[rough])

    def _place(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode, rule: LogRule, chosen: Index
    ) -> Iterator[Nodes]:
        """One rule, at the modes of the chosen problems."""
        log_volume = mode.log_volume(batch)
        log_weights = rule.weights[:, None, np.bincount(batch.block_of_level) - 1]
        axes = np.eye(rule.points.shape[1])[:, None, batch.axis]
        for some in chunks(len(chosen), len(rule.points) * (batch.n_levels + batch.blocks * theta.shape[1])):
            at = chosen[some]
            steps = np.moveaxis(mode.factor.solve_Lt(axes, at), 0, -1) @ rule.points.T
            z = np.moveaxis(steps + mode.z[at, :, None], -1, 0)  # in memory the nodes stay side by side
            if self.is_exact:
                values = mode.value[at] + log_volume[at]
                logs = log_weights - batch.by_block(rule.points[:, None, batch.axis] ** 2) / 2 + np.zeros_like(values)
                yield Nodes(at, z, np.exp(logs), values, np.zeros_like(values))
            else:
                values, weights = self._sum(batch, theta[at], dataset_index[at], z, log_weights + log_volume[at])
                yield Nodes(at, z, weights, values, np.abs(2 * weights[::2].sum(axis=0) - 1))

    def _log_integrand(self, batch: BlockBatch, theta: Array, dataset_index: Index, z: Array) -> Array:
        """Of each block at each node."""
        logs = -batch.by_block(z * z * batch.normal) / 2
        for term in self._node_sums(batch, theta, dataset_index, z):
            logs = term.values() + logs
        return np.where(logs < np.inf, logs, -np.inf)

    def _sum(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, z: Array, log_weights: Array
    ) -> tuple[Array, Array]:
        """The log integrals, and each node's probability given the data."""
        return normalised(log_weights + self._log_integrand(batch, theta, dataset_index, z))

    def _node_sums(self, batch: BlockBatch, theta: Array, dataset_index: Index, z: Array) -> list[NodeSums]:
        costly = not self.is_exact and self.effort * batch.table.rows.size > _WORTH_COMPILING
        return [node_sums(term, theta, dataset_index, z, "kernel" if costly else "auto") for term in batch.terms]

    def _derivatives(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, nodes: Nodes, order: int
    ) -> tuple[Array, Array]:
        terms, copies = self._node_sums(batch, theta, dataset_index, nodes.z), batch.copies(dataset_index)
        mean, variance = score_moments(reduce(np.add, (term.scores() for term in terms)), nodes.weights, copies, order)
        if order < 2:
            return mean, variance
        weights = np.where(nodes.weights > _NEGLIGIBLE_NODE, nodes.weights, 0.0) * copies
        return mean, sum(term.information(weights) for term in terms) - variance


def normalised(logs: Array) -> tuple[Array, Array]:
    """The log of the sum of exp(logs) over the nodes, which run along the first axis, and each node's share."""
    weights = np.fmax(logs, -np.inf)
    largest = weights.max(axis=0)
    possible = largest > -np.inf
    weights -= np.where(possible, largest, 0.0)
    total = np.where(possible, np.exp(weights, out=weights).sum(axis=0), 1.0)
    weights /= total
    return largest + np.log(total), weights


def score_moments(scores: Array, probabilities: Array, copies: Array, order: int) -> tuple[Array, Array]:
    """Each block's mean score over the nodes, and for the second order the sum of their variances.

    It overwrites the `scores`, which have the shape (problems, coordinates, blocks, nodes).
    """
    count, size = scores.shape[:2]
    probabilities = np.moveaxis(np.where(probabilities > _NEGLIGIBLE_NODE, probabilities, 0.0), 0, -1)
    if not np.isfinite(scores.sum()):
        scores = np.where(probabilities[:, None] > 0, scores, 0.0)
    mean = np.einsum("bgk,bpgk->bpg", probabilities, scores)
    if order < 2:
        return mean, np.zeros((count, size, size))
    weights = probabilities * copies[..., None]
    scores -= mean[..., None]
    scores *= np.sqrt(weights)[:, None]
    if not np.isfinite(scores.sum()):
        scores = np.where(weights[:, None] > 0, scores, 0.0)
    scores = scores.reshape(count, size, -1)
    return mean, scores @ scores.swapaxes(1, 2)
