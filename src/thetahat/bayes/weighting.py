"""Pareto-smoothed importance sampling from Student's t proposals, for one posterior or a batch of them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from thetahat.bayes.diagnostics import pareto_smooth_each
from thetahat.numerics.arrays import Array, Mask

#: Above this k̂ no practical number of draws makes the weights reliable (Vehtari and others 2024).
UNRELIABLE_K = 0.7
#: This much of a mixture is shared evenly among its parts, in case a mass is underestimated.
_EVEN_SHARE = 0.2


class StandardT(NamedTuple):
    """A spherical multivariate Student's t about 0. The last axis of its points is the coordinates."""

    df: float
    scale: float = 1.0

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Points, in an array of this shape."""
        return rng.standard_normal(shape) * self.scale * np.sqrt(self.df / rng.chisquare(self.df, (*shape[:-1], 1)))

    def log_density(self, squared_lengths: Array, size: int) -> Array:
        """Relative to the standard normal's density at 0, which `Metric.log_volume` accounts for."""
        spread = self.df * self.scale**2
        constant = math.lgamma((self.df + size) / 2) - math.lgamma(self.df / 2) - size * math.log(spread / 2) / 2
        return np.asarray(constant - (self.df + size) / 2 * np.log1p(squared_lengths / spread))


class ImportanceWeights(NamedTuple):
    """Smoothed weights that add up to 1, shape (posteriors, draws), and for each posterior k̂ and the log evidence."""

    weights: Array
    pareto_k: Array
    log_evidence: Array

    @staticmethod
    def of(log_ratios: Array) -> ImportanceWeights:
        """From the log of target / proposal at each draw."""
        smoothed, pareto_k = pareto_smooth_each(log_ratios)
        top = smoothed.max(axis=1)
        weights = np.exp(smoothed - top[:, None])
        total = weights.sum(axis=1)
        return ImportanceWeights(weights / total[:, None], pareto_k, top + np.log(total / weights.shape[1]))

    def are_reliable(self, fewest: float) -> Mask:
        """Whether their tail is light enough, and they are worth at least so many independent draws."""
        return np.asarray((self.pareto_k <= UNRELIABLE_K) & (effective_draws(self.weights) >= fewest))


def effective_draws(weights: Array) -> Array:
    """Kish's effective sample size, along the last axis."""
    return np.asarray(weights.sum(axis=-1) ** 2 / np.vecdot(weights, weights))


def proposal_shares(masses: Array) -> Array:
    """The shares of a mixture's parts, given estimates of their masses that add up to 1. None of them is near 0."""
    return (1 - _EVEN_SHARE) * masses + _EVEN_SHARE / len(masses)
