"""What the solver needs of a function in order to maximise it, and two uses of its values alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.bordered import Symmetric
from thetahat.numerics.chunks import chunks


class Objective(Protocol):
    """A function of `theta` (problems × coordinates) and of each problem's data set, `dataset_index` (problems,).

    Where it is undefined it gives NaN or -inf, and never raises or warns. It may also be a `CompactObjective`.
    """

    @property
    def low(self) -> Array:
        """The lower bound of each coordinate."""

    @property
    def high(self) -> Array:
        """The upper bound of each coordinate."""

    @property
    def max_step(self) -> Array:
        """The longest sensible step in each coordinate."""

    def value(self, theta: Array, dataset_index: Index) -> Array:
        """Shape (problems,)."""

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        """The value, the score (its gradient) and the information (minus its Hessian)."""

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> Objective | None:
        """A version with a barrier at each edge and each kink rounded, or None if there are neither.

        It tends to this objective as `barrier_mu` goes to 0.
        """


class CompactObjective(ABC):
    """What an objective adds if its information may be block diagonal in many levels."""

    @abstractmethod
    def compact_derivatives(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Symmetric]:
        """`value_grad_hess`, with a bordered matrix where that is the smaller."""


def compact_derivatives(objective: Objective, theta: Array, dataset_index: Index) -> tuple[Array, Array, Symmetric]:
    """The value, the score and the information, in the smallest form that the objective has."""
    if isinstance(objective, CompactObjective):
        return objective.compact_derivatives(theta, dataset_index)
    return objective.value_grad_hess(theta, dataset_index)


def values_when_moved(objective: Objective, theta: Array, positions: Index, moved: Array) -> Array:
    """The values when one coordinate of `theta` at a time is moved: that at `positions[i]`, to `moved[i]`."""
    values = np.empty(len(positions))
    for some in chunks(len(positions), len(theta)):
        points = np.tile(theta, (some.stop - some.start, 1))
        points[np.arange(len(points)), positions[some]] = moved[some]
        values[some] = objective.value(points, np.zeros(len(points), dtype=np.intp))
    return values


def best_of(objective: Objective, options: Array, dataset_index: Index) -> tuple[Array, Array]:
    """Each problem's best among `options` (options × problems × coordinates), and its value. The first wins ties."""
    options = np.clip(options, objective.low, objective.high)
    values = _values_at(objective, options, dataset_index)
    values = np.where(np.isfinite(values), values, -np.inf)
    chosen = values.argmax(axis=0), np.arange(options.shape[1])
    return options[chosen], values[chosen]


def jiggled(theta: Array) -> Array:
    """Six copies of `theta`, each moved in the last bit or two of its coordinates."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (3, 1, theta.shape[1]))
    return np.asarray(theta * (1 + np.finfo(float).eps * np.concatenate([signs, -signs])))


def rounding_noise(objective: Objective, theta: Array, dataset_index: Index) -> Array:
    """How much the objective changes when its argument changes only by rounding."""
    points = np.clip(np.concatenate([theta[None], jiggled(theta)]), objective.low, objective.high)
    values = _values_at(objective, points, dataset_index)
    with np.errstate(invalid="ignore"):
        changes = np.abs(values - values[0])
    return np.asarray(changes.max(axis=0, where=np.isfinite(changes), initial=0.0))


def _values_at(objective: Objective, points: Array, dataset_index: Index) -> Array:
    count, problems, size = points.shape
    values = objective.value(points.reshape(count * problems, size), np.tile(dataset_index, count))
    return values.reshape(count, problems)
