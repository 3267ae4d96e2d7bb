"""What the solver needs of a function in order to maximise it, and two uses of its values alone."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from thetahat.numerics.arrays import Array, Index


class Objective(Protocol):
    """A function of `theta` (problems × coordinates) and of each problem's data set, `dataset_index` (problems,).

    Where it is undefined it gives NaN or -inf, and never raises or warns.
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
