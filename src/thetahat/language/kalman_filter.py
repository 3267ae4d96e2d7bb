"""The exact likelihood of an ARMA process, by the Kalman filter (Harvey and Phillips 1979; Jones 1980).

Element i of the state vector is the part of x[t+i] that is settled by time t. The recursions carry its mean given the
earlier rows, and its covariance but for the share of the row's own innovation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import TypeAlias

import numpy as np

from thetahat.engine.graph import ONE, ZERO, Expr
from thetahat.engine.ops import sqrt, where
from thetahat.engine.scan import new_state
from thetahat.engine.sweep import Recursion
from thetahat.families.base import POSITIVE, REAL, Argument, Distribution, Sample
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.language.arma import ArmaProcess
from thetahat.language.covariance import dot
from thetahat.numerics.arrays import Array

#: A symmetric matrix, by the entries (i, j) with i <= j.
_Upper: TypeAlias = dict[tuple[int, int], Expr]


class ArmaStep(Member):
    """The normal distribution of one row of an ARMA process, given the rows before it."""

    def __init__(self, conditional: Sequence[Expr], process: ArmaProcess) -> None:
        super().__init__(FAMILIES["normal"], conditional)
        self.process = process
        self.reliable = False

    def __reduce__(self) -> tuple[Callable[..., Member], tuple[object, ...]]:
        return ArmaStep, (self.written, self.process)

    def map(self, change: Callable[[Expr], Expr]) -> ArmaStep:
        return ArmaStep([*map(change, self.written)], self.process.map(change))

    def arguments(self) -> list[Argument]:
        """The filter keeps its own sd positive while that of the innovations is."""
        mean, sd = self.written
        return [
            Argument(mean, REAL, "arma's mean"),
            Argument(sd, REAL, "arma's sd one step ahead"),
            Argument(self.process.sd, POSITIVE, "arma's sd"),
        ]

    @property
    def stationary(self) -> Distribution:
        return Member(self.family, [self.process.mean, self.process.stationary_sd])

    def effective_share(self) -> Expr:
        """The variance over the sum of all the autocovariances."""
        process = self.process
        return process.autocovariances(1)[0] * ((1 - sum(process.ar, ZERO)) / sum(process.ma, ONE)) ** 2

    @property
    def _white_noise(self) -> Member:
        return Member(self.family, [self.process.mean, self.process.sd])

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        return self._white_noise.linked_argument(sample)

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        return self._white_noise.guess(sample, rng)


def kalman_filter(process: ArmaProcess, y: Expr, seen: Expr) -> tuple[ArmaStep, list[Recursion]]:
    """The distribution of y one step ahead, and the recursions of the states in it. They begin stationary."""
    size = max(len(process.ar), len(process.ma) + 1)
    ar = [*process.ar, *[ZERO] * size]
    loadings = [ONE, *process.ma, *[ZERO] * size]
    # An sd that all rows share cancels out of the recursions, which then need no derivatives by it.
    scale, noise = (ONE, process.sd**2) if process.sd.by_row else (process.sd, ONE)
    means = [*(new_state() for _ in range(size)), ZERO]
    pairs = list(combinations_with_replacement(range(size), 2))
    inherited = {pair: new_state() for pair in pairs}

    def covariance(i: int, j: int) -> Expr:
        return inherited.get((i, j), ZERO) + noise * loadings[i] * loadings[j]

    variance = covariance(0, 0)
    slopes = [covariance(0, i + 1) / variance for i in range(size)]
    gains = [ar[i] + slopes[i] for i in range(size)]
    error = where(seen, y - process.mean - means[0], 0)
    recursions = [Recursion(means[i], ZERO, ar[i] * means[0] + means[i + 1] + gains[i] * error) for i in range(size)]
    first = _stationary_covariance(process, ar, loadings, size)
    for i, j in pairs:
        given_y = covariance(i + 1, j + 1) - slopes[i] * covariance(0, j + 1)
        without_y = (1 - seen) * variance * gains[i] * gains[j]
        recursions.append(Recursion(inherited[i, j], noise * first[i, j], given_y + without_y))
    return ArmaStep([process.mean + means[0], scale * sqrt(variance)], process), recursions


def _stationary_covariance(process: ArmaProcess, ar: Sequence[Expr], loadings: Sequence[Expr], size: int) -> _Upper:
    """That of the state vector, less the share of its latest innovation, which has variance 1."""
    autocovariances = process.autocovariances(size + 1)
    impulses = process.impulse_response(size)
    with_first = [dot(ar[i:], autocovariances[1:]) + dot(loadings[i:], impulses) for i in range(size + 1)]
    found: _Upper = {}
    for i, j in reversed(list(combinations_with_replacement(range(size), 2))):
        shifted = found.get((i + 1, j + 1), ZERO) + loadings[i + 1] * loadings[j + 1]
        crossed = ar[i] * with_first[j + 1] + ar[j] * with_first[i + 1]
        found[i, j] = ar[i] * ar[j] * autocovariances[0] + crossed + shifted
    return found
