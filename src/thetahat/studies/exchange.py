"""Which rows to add to an information matrix: a greedy choice, improved by exchanges (Wynn 1970, Fedorov 1972)."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.blas import eigh

#: Keeps the matrix invertible while too few rows are chosen. An even spread of the runs has the identity.
_RIDGE = 1e-8
#: An exchange that gains less than this is rounding error, and could cycle.
_GAIN = 1e-9
_RESTARTS = 30
_RESTART_WORK = 30_000_000


@dataclass(frozen=True, eq=False)
class ExchangeSearch:
    """Candidate i adds FᵢᵀFᵢ to `base`. The loss is the log of the summed variance of `targets`, or else -log det."""

    base: Array
    #: Shapes (candidates, rank, directions) and (targets, directions).
    factors: Array
    targets: Array | None
    repeats: bool

    @property
    def work(self) -> int:
        """Roughly the operations that weighing all the candidates once takes."""
        return int(self.factors.size * (self.factors.shape[2] + 10 * self.factors.shape[1])) + 30_000

    def matrix(self, chosen: list[int]) -> Array:
        """The information with the chosen rows."""
        rows, counts = np.unique(np.array(chosen, dtype=np.intp), return_counts=True)
        added = (self.factors[rows] * np.sqrt(counts)[:, None, None]).reshape(-1, len(self.base))
        return np.asarray(self.base + added.T @ added + _RIDGE * np.eye(len(self.base)))

    def loss(self, matrix: Array) -> float:
        """What is to be made small."""
        if self.targets is None:
            return -float(np.linalg.slogdet(matrix)[1])
        return float(np.log(np.trace(self.targets @ np.linalg.solve(matrix, self.targets.T))))

    def gains(self, matrix: Array) -> Array:
        """How much each candidate would lower the loss."""
        values, vectors = eigh(matrix)
        root = vectors / np.sqrt(np.maximum(values, _RIDGE))
        whitened: Array = (self.factors.reshape(-1, len(matrix)) @ root).reshape(self.factors.shape)
        inner = np.einsum("nap,nbp->nab", whitened, whitened) + np.eye(self.factors.shape[1])
        if self.targets is None:
            return np.asarray(np.log(inner[:, 0, 0]) if self.factors.shape[1] == 1 else np.linalg.slogdet(inner)[1])
        targets = self.targets @ root
        moved = (whitened.reshape(-1, len(matrix)) @ targets.T).reshape(*whitened.shape[:2], -1)
        solved = moved / inner if self.factors.shape[1] == 1 else np.linalg.solve(inner, moved)
        return np.asarray(-np.log1p(-np.minimum((moved * solved).sum(axis=(1, 2)) / (targets**2).sum(), 1 - 1e-15)))

    def _best(self, matrix: Array, taken: list[int]) -> tuple[int, Array]:
        gains = self.gains(matrix)
        if not self.repeats:
            gains[taken] = -np.inf
        return int(np.argmax(gains >= gains.max() * (1 - 1e-12))), gains

    def _own(self, row: int) -> Array:
        return np.asarray(self.factors[row].T @ self.factors[row])

    def _filled(self, chosen: list[int], runs: int) -> list[int]:
        matrix = self.matrix(chosen)
        while len(chosen) < runs:
            chosen.append(self._best(matrix, chosen)[0])
            matrix += self._own(chosen[-1])
        return chosen

    def _exchanged(self, chosen: list[int]) -> list[int]:
        for _ in range(200):
            before = list(chosen)
            for row in dict.fromkeys(before):
                rest = list(chosen)
                rest.remove(row)
                best, gains = self._best(self.matrix(rest), rest)
                if gains[best] > gains[row] + _GAIN:
                    chosen[chosen.index(row)] = best
            if Counter(chosen) == Counter(before):
                break
        return chosen

    def choose(self, runs: int, rng: np.random.Generator) -> Index:
        """The best rows found, from the greedy start and, where the work is small, from random ones too."""
        designs = [self._exchanged(self._filled([], runs))]
        for _ in range(min(_RESTARTS, _RESTART_WORK // (runs * self.work)) if runs > 1 else 0):
            size = min(runs, len(self.factors), 2 * len(self.base))
            start = rng.choice(len(self.factors), size, replace=False).tolist()
            designs.append(self._exchanged(self._filled(start, runs)))
        losses = np.array([self.loss(self.matrix(chosen)) for chosen in designs])
        return np.sort(np.array(designs[int(np.argmax(losses <= losses.min() + 1e-7))], dtype=np.intp))
