"""Adaptive quadrature on small blocks: a rule placed at each block's peak and scaled by its curvature.

The derivatives are averages over the same nodes (Louis 1982): the score is the mean of the scores given z, and the
information is the mean information given z, less the variance of those scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from thetahat.engine.ops import where
from thetahat.engine.program import Evaluator
from thetahat.likelihood.marginal.blocks import BlockBatch, block_scratch, spans
from thetahat.likelihood.marginal.method import Integrals
from thetahat.likelihood.marginal.modes import LatentMode, find_modes
from thetahat.numerics.arrays import Array, Index

#: The most latents in a block, and the Gauss-Hermite nodes on each axis for two and three of them.
WIDEST = 3
_NODES = {2: 19, 3: 11}
#: The trapezoid rule's error squares when its step is halved, so this gap to the rule of twice the step means 1e-11.
_GAP, _TAIL = 3e-6, 1e-13
_FINEST, _FARTHEST = 5, 4
#: With this gap on the finest rule the integral is unknown, and the point counts as impossible.
_HOPELESS = 1e-3
#: Nodes × rows, from which a compiled kernel repays its cost over a fit and its intervals.
_WORTH_COMPILING = 20_000


class Rule(NamedTuple):
    """Points (nodes, axes), and log weights (nodes, axes): column k is for a block that has k + 1 of the axes."""

    points: Array
    weights: Array


@cache
def hermite(nodes: int, axes: int) -> Rule:
    """The Gauss-Hermite product rule, without the corners that weigh nothing."""
    line, weights = hermegauss(nodes)
    points = np.stack(np.meshgrid(*[line] * axes, indexing="ij"), axis=-1).reshape(-1, axes)
    product = reduce(np.multiply.outer, [weights / weights.sum()] * axes).ravel()
    kept = product > 1e-15
    return Rule(points[kept], np.log(product[kept])[:, None] + np.cumsum(points[kept] ** 2, axis=1) / 2)


@cache
def trapezoid(fineness: int, extent: int) -> Rule:
    """Even steps in t for z = 3·sinh(t/3). Unlike Gauss-Hermite it converges fast on skewed and heavy tails too."""
    step, end = 0.5 ** (fineness + 1), (8, 12, 18, 30, 54)[extent]
    t = np.arange(-end, end + step / 2, step)[:, None]
    return Rule(3 * np.sinh(t / 3), np.log(step * np.cosh(t / 3) / math.sqrt(2 * math.pi)))


class Nodes(NamedTuple):
    """Some problems of a batch on one rule: z (nodes, problems, levels), probabilities (nodes, problems, blocks)."""

    problems: Index
    z: Array
    weights: Array
    #: By problem and block: the log integral, and its distance from that of a rule with half the nodes.
    values: Array
    gaps: Array


class Quadrature:
    """For blocks of up to `width` latents. If they are normal given the data, three nodes an axis are exact."""

    def __init__(self, width: int, gaussian: bool) -> None:
        self._exact = gaussian
        count = 3 if gaussian else _NODES.get(width)
        self._rule = hermite(count, width) if count else None
        self.name = "exact" if gaussian else "quadrature"
        self.effort = 5 + len((self._rule or trapezoid(0, 0)).points)

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        return self.about(find_modes(batch, theta, dataset_index), batch, theta, dataset_index, order)

    def about(self, mode: LatentMode, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        """`integrate`, given the peaks."""
        count, size = theta.shape
        values, scores = np.empty((count, batch.blocks)), np.zeros((count, size, batch.blocks))
        information = np.zeros((count, size, size))
        for nodes in self.nodes(batch, theta, dataset_index, mode):
            at = nodes.problems
            values[at] = nodes.values
            if order:
                scores[at], information[at] = self._derivatives(batch, theta[at], dataset_index[at], nodes, order)
        return Integrals(values, scores, information)

    def nodes(self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode) -> Iterator[Nodes]:
        """Every problem once. With one latent a block, each problem's rule is refined until it has converged."""
        if self._rule is not None:
            yield from self._place(batch, theta, dataset_index, mode, self._rule, np.arange(len(theta)))
            return
        waiting = {(0, 0): np.arange(len(theta))}
        while waiting:
            key = min(waiting)
            for nodes in self._place(batch, theta, dataset_index, mode, trapezoid(*key), waiting.pop(key)):
                counted = np.isfinite(nodes.values) & (batch.copies(dataset_index[nodes.problems]) > 0)
                noise = 1e-13 * np.abs(nodes.values)
                coarse = (counted & (nodes.gaps > _GAP + noise)).any(axis=1) & (key[0] < _FINEST)
                nodes.values[counted & (nodes.gaps > _HOPELESS + noise) & (key[0] == _FINEST)] = -np.inf
                short = (counted & (nodes.weights[[0, -1]].max(axis=0) > _TAIL)).any(axis=1) & (key[1] < _FARTHEST)
                for finer, farther in ((1, 0), (0, 1), (1, 1)):
                    if len(again := nodes.problems[(coarse == finer) & (short == farther)]):
                        later = key[0] + finer, key[1] + farther
                        waiting[later] = np.concatenate([waiting.get(later, again[:0]), again])
                if (kept := ~(coarse | short)).all():
                    yield nodes
                elif kept.any():
                    by_node = nodes.z[:, kept], nodes.weights[:, kept]
                    yield Nodes(nodes.problems[kept], *by_node, nodes.values[kept], nodes.gaps[kept])

    def _place(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode, rule: Rule, chosen: Index
    ) -> Iterator[Nodes]:
        count, widths = len(rule.points), -batch.by_block(np.log(mode.factor.pivots)) / 2
        weights = rule.weights[:, None, np.bincount(batch.block_of_level) - 1]
        for some in spans(len(chosen), count * (batch.n_levels + batch.blocks * theta.shape[1])):
            at = chosen[some]
            z = mode.z[at] + mode.factor.solve_Lt(rule.points[:, None, batch.axis], at)
            if self._exact:
                base = mode.height[at] + widths[at]
                logs = weights - batch.by_block(rule.points[:, None, batch.axis] ** 2) / 2 + np.zeros_like(base)
                yield Nodes(at, z, np.exp(logs), base, np.zeros_like(base))
                continue
            values, shares = self._weigh(batch, theta[at], dataset_index[at], z, weights + widths[at])
            yield Nodes(at, z, shares, values, np.abs(2 * shares[::2].sum(axis=0) - 1))

    def _logs(self, batch: BlockBatch, theta: Array, dataset_index: Index, z: Array) -> Array:
        """The log integrand of each block at each node."""
        inputs, repeated = _inputs(theta, z), np.tile(dataset_index, len(z))
        logs = -batch.by_block(z * z * batch.normal) / 2
        for term in batch.terms:
            logs += term.totals([term.formula], inputs, repeated, self._evaluator(batch)).reshape(logs.shape)
        return np.where(logs < np.inf, logs, -np.inf)

    def _weigh(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, z: Array, weights: Array
    ) -> tuple[Array, Array]:
        """The log integrals and each node's share of them, given the nodes' log weights."""
        logs = np.fmax(weights + self._logs(batch, theta, dataset_index, z), -np.inf)
        top = logs.max(axis=0)
        shares = np.exp(logs - top)
        total, possible = shares.sum(axis=0), top > -np.inf
        return np.where(possible, top + np.log(total), -np.inf), np.where(possible, shares / total, 0.0)

    def _evaluator(self, batch: BlockBatch) -> Evaluator:
        costly = not self._exact and self.effort * batch.terms[0].rows.size > _WORTH_COMPILING
        return "kernel" if costly else "auto"

    def _derivatives(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, nodes: Nodes, order: int
    ) -> tuple[Array, Array]:
        count, size = len(nodes.z), theta.shape[1]
        shares = np.where(nodes.weights > 1e-24, nodes.weights, 0.0)
        weights = shares * batch.copies(dataset_index)
        inputs, repeated = _inputs(theta, nodes.z, weights), np.tile(dataset_index, count)
        scores = sum(term.scores(term.formula, inputs, repeated, self._evaluator(batch)) for term in batch.terms)
        scores = np.reshape(scores, (count, len(theta), size, batch.blocks))
        if not np.isfinite(scores.sum()):
            scores = np.where(shares[:, :, None] > 0, scores, 0.0)
        mean = np.einsum("kbg,kbpg->bpg", shares, scores)
        if order < 2:
            return mean, np.zeros((len(theta), size, size))
        scores -= mean
        scores *= np.sqrt(weights)[:, :, None]
        if not np.isfinite(scores.sum()):
            scores = np.where(weights[:, :, None] > 0, scores, 0.0)
        information = -(scores @ scores.swapaxes(-1, -2))
        for term in batch.terms:
            weighted = where(block_scratch() > 0, block_scratch() * term.formula, 0)
            information += term.curvature(weighted, inputs, repeated).reshape(information.shape)
        return mean, information.sum(axis=0)


def _inputs(theta: Array, *by_node: Array) -> Array:
    """One problem for each node and each row of theta."""
    joined = np.concatenate([np.broadcast_to(theta, (len(by_node[0]), *theta.shape)), *by_node], axis=2)
    return joined.reshape(-1, joined.shape[2])
