"""A normal approximation, kept as the linear map from standard normal values. It is NUTS's metric too."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.blas import eigh
from thetahat.numerics.curvature import DenseCurvature

#: Up to this many unknowns, Hessians and the metric are dense.
DENSE = 250
#: The share of its scale that a coordinate gets if the points do not vary in it: chains that stuck need shorter steps.
_STUCK_SCALE = 0.1
#: The share of its variance that a coordinate outside the head keeps as its own, however well the head explains it.
_LEAST_OWN_VARIANCE = 0.05


@dataclass(frozen=True, eq=False)
class Metric:
    """v = centre + diagonal·x + x[head] @ loadings. Any correlation runs through the head, where the diagonal is 0.

    Usually the head is everything. With thousands of latents it is the few parameters that they share.
    """

    centre: Array
    head: Index
    loadings: Array
    diagonal: Array

    @staticmethod
    def of_scales(centre: Array, scales: Array, head: Index) -> Metric:
        """Independent coordinates."""
        loadings = np.zeros((len(head), len(centre)))
        loadings[np.arange(len(head)), head] = scales[head]
        diagonal = scales.copy()
        diagonal[head] = 0.0
        return Metric(centre, head, loadings, diagonal)

    @staticmethod
    def of_information(centre: Array, information: Array) -> Metric:
        """The normal with this precision. A curvature that is not positive counts by its size."""
        curvature = DenseCurvature(np.nan_to_num(information, posinf=0, neginf=0))
        values, vectors = curvature.spectrum
        spread = 1 / np.sqrt(np.where(np.abs(values) > curvature.threshold, np.abs(values), 1.0))
        return Metric(centre, np.arange(len(centre)), (vectors * spread).T, np.zeros(len(centre)))

    @cached_property
    def dense(self) -> bool:
        """Whether the head is everything."""
        return len(self.head) == len(self.centre)

    @cached_property
    def scales(self) -> Array:
        """Each coordinate's standard deviation."""
        return np.asarray(np.sqrt(self.diagonal**2 + (self.loadings**2).sum(axis=0)))

    @cached_property
    def log_volume(self) -> float:
        """Minus the log of the normal density at its centre."""
        rest = np.log(np.delete(self.diagonal, self.head)).sum()
        head = np.linalg.slogdet(self.loadings[:, self.head])[1]
        return float(head + rest) + len(self.centre) * math.log(math.tau) / 2

    @cached_property
    def inverse(self) -> Array:
        """The inverse of the head's own loadings. They are scaled first, as the coordinates' units may differ."""
        unit = self.scales[self.head]
        return np.asarray(np.linalg.inv(self.loadings[:, self.head] / unit) / unit[:, None])

    def forward(self, x: Array) -> Array:
        """v for each row of x."""
        if self.dense:
            return self.centre + x @ self.loadings
        return self.centre + (x[:, self.head] @ self.loadings + x * self.diagonal)

    def vjp(self, gradient: Array) -> Array:
        """A gradient by v, as one by x."""
        if self.dense:
            return gradient @ self.loadings.T
        by_x = gradient * self.diagonal
        by_x[:, self.head] = gradient @ self.loadings.T
        return by_x

    def whiten(self, v: Array) -> Array:
        """The inverse of `forward`."""
        offset = v - self.centre
        head = offset[:, self.head] @ self.inverse
        if self.dense:
            return np.asarray(head)
        x = (offset - head @ self.loadings) / np.where(self.diagonal > 0, self.diagonal, 1.0)
        x[:, self.head] = head
        return np.asarray(x)

    def refit(self, v: Array, count: float, weights: Array | None = None) -> Metric:
        """The metric of points that are worth `count` independent ones.

        It keeps of their correlations in this metric the share that stands above the noise (Ledoit and Wolf 2004).
        """
        weights = np.full(len(v), 1 / len(v)) if weights is None else weights / weights.sum()
        x = self.whiten(v)
        x -= weights @ x
        sd = np.sqrt(weights @ x**2)
        sd = np.where(sd > 0, sd, _STUCK_SCALE)
        x /= sd
        correlation = (x[:, self.head].T * weights) @ x
        correlation[np.arange(len(self.head)), self.head] = 0.0
        signal = (correlation**2).sum(axis=1) / max(1, x.shape[1] - 1) * count
        if self.dense:
            signal[:] = signal.mean()
        kept = np.sqrt(np.clip(1 - 1 / np.maximum(signal, 1), 0, 1 - 1 / (count + 1)))
        correlation *= kept[:, None] ** 2
        block = correlation[:, self.head]
        values, vectors = eigh((block + block.T) / 2 + np.eye(len(block)))
        root = np.sqrt(np.maximum(values, 1 / (count + 1)))
        loadings = (vectors / root).T @ correlation
        loadings[:, self.head] = (vectors * root).T
        rest = np.sqrt(np.maximum(1 - (loadings**2).sum(axis=0), _LEAST_OWN_VARIANCE)) * sd
        origin = replace(self, centre=np.zeros(len(sd)))
        return Metric(weights @ v, self.head, origin.forward(loadings * sd), rest * self.diagonal)
