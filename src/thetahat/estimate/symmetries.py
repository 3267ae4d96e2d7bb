"""Points that give the same curve as a given one, and may yet differ in the whole likelihood.

A latent on a height makes the two directions of a sigmoid unequal, and one on a period or a phase does so to the
epochs t + kP of a wave. A latent, a prior or a second response can tell two peaks of one form apart.
"""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import PARAMETER, unknowns, walk
from thetahat.estimate.starts.like_terms import like_terms
from thetahat.estimate.tally import SAME_MAXIMUM
from thetahat.language.factor import arguments_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.result import OptimizeResult, distinct
from thetahat.optimize.trust_region import trust_region_newton

#: The most coordinates whose sign is changed.
_MOST_MIRRORED = 20
#: How many places along the rows are offered as a wave's epoch.
_EPOCHS = 5
#: The most exchanges of like terms that are followed up at once, and the most times that one may lead to the next.
_MOST_EXCHANGES, EXCHANGE_ROUNDS = 6, 10
#: An exchange that changes the log-likelihood by less than this only relabels the terms.
_RELABELLED = 1e-6


def mirror_images(likelihood: LogLikelihood, maximum: OptimizeResult) -> OptimizeResult:
    """The maxima that tie with one after a change of sign, as a sigmoid does when its ends swap."""
    theta = maximum.theta[0]
    flippable = (maximum.information_diagonal[0] > 0) & (likelihood.low < -theta) & (-theta < likelihood.high)
    flipped = np.flatnonzero(flippable & ~likelihood.transform.logged)[:_MOST_MIRRORED, None] == np.arange(len(theta))
    if not len(flipped):
        return maximum[:0]
    images = trust_region_newton(likelihood, np.where(flipped, -theta, theta), held=flipped, iterations=40)
    return images[np.abs(images.value - maximum.value[0]) < SAME_MAXIMUM]


def term_exchanges(likelihood: LogLikelihood, theta: Array, pilot: LogLikelihood | None = None) -> Array:
    """The best points at which two like terms of a curve have changed places, of those that the likelihood tells apart.

    If there is a `pilot`, the terms need only be alike in that.
    """
    transform = likelihood.transform
    points = [theta]
    for argument in arguments_of((pilot or likelihood).observations):
        like = like_terms(argument, transform, list(transform.layout)) if argument.by_row else None
        for one, other in combinations(like.positions(transform), 2) if like else ():
            exchanged = theta.copy()
            exchanged[one], exchanged[other] = theta[other], theta[one]
            points.append(exchanged)
    if len(points) == 1:
        return np.empty((0, len(theta)))
    values = likelihood.value(np.array(points))
    values[np.abs(values - values[0]) < _RELABELLED] = -np.inf
    return np.array(points)[distinct(values, _MOST_EXCHANGES, apart=0.0)]


class PhaseShifts(NamedTuple):
    """The equal values of one phase or epoch. They lie `step` apart: half a turn, or else a whole one."""

    theta: Array
    at: int
    step: float
    #: What the coordinates are multiplied by in an odd number of steps. After half a turn a height changes its sign.
    signs: Array
    #: The numbers of steps that are worth a first trial.
    likely: Index

    def points(self, steps: Index) -> Array:
        """The points that lie these numbers of steps away."""
        points = np.where(steps[:, None] % 2, self.signs * self.theta, self.theta)
        points[:, self.at] += steps * self.step
        return points


def phase_shifts(likelihood: LogLikelihood, theta: Array) -> list[PhaseShifts]:
    """One for each parameter that moves the angle of a wave alike on all rows, and does nothing else."""
    found = {}
    for node in walk(arguments_of(likelihood.observations)):
        if node.op not in (ops.sin, ops.cos) or not node.by_row:
            continue
        angle = node.args[0]
        leaves = [leaf for leaf in unknowns([angle]) if leaf.op is PARAMETER]
        for leaf, slope in zip(leaves, gradient(angle, leaves), strict=True):
            if slope.by_row or leaf in unknowns([slope]):
                continue
            at = likelihood.transform.layout[leaf.name]
            angles, slopes = likelihood.evaluate([angle, slope], theta[None], likelihood.rows)[:, 0]
            if shifts := _shifts_of(likelihood, theta, at, np.pi / slopes[0], angles):
                found[at] = shifts
    return list(found.values())


def _shifts_of(likelihood: LogLikelihood, theta: Array, at: int, half_turn: float, angles: Array) -> PhaseShifts | None:
    if not np.isfinite(half_turn * angles).all():
        return None
    signs = np.vstack([np.ones(len(theta)), 1 - 2 * np.eye(min(len(theta), _MOST_MIRRORED), len(theta))])
    signs[:, at] = 1.0
    half_turns = np.array([2, *np.ones(len(signs) - 1)])
    trials = signs * theta
    trials[:, at] += half_turns * half_turn
    values = likelihood.value(np.vstack([theta, trials]))
    inside = np.delete((likelihood.low <= trials) & (trials <= likelihood.high), at, axis=1).all(axis=1)
    ties = np.flatnonzero(inside & (np.abs(values[1:] - values[0]) < SAME_MAXIMUM))
    if not len(ties):
        return None
    chosen = ties[-1]
    step = half_turns[chosen] * half_turn
    # The values that are nearest to 0, and those at which the angle is 0 somewhere along the rows.
    smallest = np.rint(-theta[at] / step) + np.arange(-1, 2)
    among_rows = np.rint(-np.linspace(angles.min(), angles.max(), _EPOCHS) / (np.pi * half_turns[chosen]))
    return PhaseShifts(theta, at, step, signs[chosen], np.union1d(smallest, among_rows).astype(np.intp))
