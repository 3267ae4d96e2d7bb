"""Where a batch of optimisation runs ended, and the rules by which runs are compared and screened."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import BorderedMatrix, Symmetric, concatenate, dense, diagonal

#: A run whose optimistic value is this far below a converged run's value, in log-likelihood, cannot catch up.
_DOMINATED_BY = 30.0
#: A coordinate that is this many standard errors from 0 is determined to within its last few digits.
_SHARP = 1e12
#: A slope per e-fold above this is a real rise. An unbounded likelihood rises by a fraction of 1 or more for each row.
_RISING_SLOPE = 0.1
#: Ratios of curvature to slope below which a rise counts as linear. The strict one is evidence for a finding, from a
#: run that had all its iterations. The loose one discards a quick run, which is stopped before its rise is straight.
STRICTLY_LINEAR = 1e-3
ROUGHLY_LINEAR = 1.0


@dataclass
class OptimizeResult:
    """Where each problem of a batch ended. `value` is -inf for one whose start was impossible."""

    theta: Array
    value: Array
    score: Array
    compact_information: Symmetric
    #: The Newton decrement gᵀH⁻¹g: twice the gain that a full Newton step predicts.
    decrement: Array
    converged: Mask

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, which: Index | Mask | slice | list[int]) -> OptimizeResult:
        return OptimizeResult(*(part[which] for part in vars(self).values()))

    def __setitem__(self, which: Index | Mask, other: OptimizeResult) -> None:
        for name, part in vars(self).items():
            new = getattr(other, name)
            part[which] = new if isinstance(part, BorderedMatrix) else dense(new)

    @property
    def information(self) -> Array:
        """Dense, shape (problems, coordinates, coordinates)."""
        return dense(self.compact_information)

    @property
    def information_diagonal(self) -> Array:
        """Shape (problems, coordinates)."""
        return diagonal(self.compact_information)

    @property
    def sharp(self) -> Mask:
        """Whether some coordinate is determined to within its last few digits, as near an infinite likelihood."""
        with np.errstate(all="ignore"):
            curvature = np.abs(self.information_diagonal)
            standardised = np.abs(self.theta) * np.sqrt(curvature)
            return np.asarray(((standardised > _SHARP) & (curvature < np.inf)).any(axis=1))

    @property
    def best_value(self) -> float:
        """The highest value among the runs that converged and are not `sharp`."""
        return float(self.value.max(where=self.converged & ~self.sharp, initial=-np.inf))

    @property
    def dominated(self) -> Mask:
        """Among runs on one problem, those that cannot be expected to catch up with the best."""
        return is_dominated(self.value, self.decrement, self.best_value)

    def rising_logarithms(self, logged: Mask, linearity: float = STRICTLY_LINEAR) -> Mask:
        """By run and coordinate, the logarithms in which the objective still rose linearly when the run was stopped.

        That is the sign of an unbounded likelihood: a density that collapses on one row grows as -log(scale).
        """
        slope = np.abs(self.score)
        curvature = np.abs(self.information_diagonal)
        return np.asarray(~self.converged[:, None] & logged & (slope > _RISING_SLOPE) & (curvature < linearity * slope))

    @staticmethod
    def join(parts: Sequence[OptimizeResult]) -> OptimizeResult:
        """Several batches as one."""
        joined: list[Any] = [concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])]
        return OptimizeResult(*joined)


def optimistic_value(value: Array, decrement: Array) -> Array:
    """The most that a run can be expected to reach: ten times the gain that its next Newton step predicts."""
    return value + 5 * decrement


def is_dominated(value: Array, decrement: Array, best_value: float) -> Mask:
    """Whether even a run's optimistic value is far below `best_value`."""
    return optimistic_value(value, decrement) < best_value - _DOMINATED_BY


def distinct(values: Array, count: int, apart: float = 1e-4) -> Index:
    """The positions of up to `count` of the largest finite values, skipping near repeats."""
    order = np.argsort(-values, kind="stable")
    order = order[np.isfinite(values[order])]
    ranked = values[order]
    return np.concatenate([order[:1], order[1:][ranked[1:] - ranked[:-1] < -apart]])[:count]
