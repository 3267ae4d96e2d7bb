"""The bases of the density estimators: scores, information criteria and code lengths."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from thetahat.learn.base import Estimator, Floats, Seed, bic_of, check_weights, generator
from thetahat.resolution import CodeLength


class DensityEstimator(DensityMixin, Estimator, ABC):  # type: ignore[misc]
    """An estimator of a density that can be sampled."""

    random_state: Seed

    @abstractmethod
    def score_samples(self, X: Any) -> Floats:
        """The log density of each row."""

    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log density of the rows."""
        scores = self.score_samples(X)
        weights = check_weights(sample_weight, len(scores))
        return float(np.average(scores[weights > 0], weights=weights[weights > 0]))

    def _generator(self, random_state: Seed) -> np.random.Generator:
        """The random numbers of a fitted density: from the given `random_state`, or else from its own."""
        check_is_fitted(self)
        return generator(self.random_state if random_state is None else random_state)


class ParametricDensity(DensityEstimator):
    """A density with `n_parameters_` free parameters, for columns recorded to `recorded_steps_`."""

    n_parameters_: int
    recorded_steps_: Floats

    @abstractmethod
    def _log_density(self, rows: Floats) -> Floats: ...

    def _latent_nats(self, rows: Floats) -> Floats:
        """Each row's Kullback-Leibler divergence of its latents' posterior from their prior."""
        return np.zeros(len(rows))

    def _weighted(self, X: Any, sample_weight: ArrayLike | None) -> tuple[Floats, Floats]:
        rows = self._rows(X)
        weights = check_weights(sample_weight, len(rows))
        kept = (weights > 0) & ~np.isnan(rows).all(axis=1)
        return rows[kept], weights[kept]

    def score_samples(self, X: Any) -> Floats:
        """The log density of each row."""
        return self._log_density(self._rows(X))

    def aic(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's criterion on X. Lower is better."""
        rows, weights = self._weighted(X, sample_weight)
        return -2 * float(weights @ self._log_density(rows)) + 2 * self.n_parameters_

    def bic(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Schwarz's criterion on X. Lower is better."""
        rows, weights = self._weighted(X, sample_weight)
        return bic_of(float(weights @ self._log_density(rows)), self.n_parameters_, float(weights.sum()))

    def code_length(self, X: Any, sample_weight: ArrayLike | None = None) -> CodeLength:
        """The bits that it takes to send X: the parameters, the latents' values, and the errors as recorded.

        A latent is sent only as precisely as its row determines it (the bits-back code of Hinton and van Camp, 1993),
        so totals rank models as BIC does.
        """
        rows, weights = self._weighted(X, sample_weight)
        cells = ~np.isnan(rows) @ np.log(self.recorded_steps_)
        data = -float(weights @ (self._log_density(rows) + cells))
        # Errors smaller than the step are free, but earn nothing.
        latents = min(float(weights @ self._latent_nats(rows)), data)
        parameters = bic_of(0.0, self.n_parameters_, float(weights.sum())) / 2
        return CodeLength(*(max(nats, 0.0) / math.log(2) for nats in (parameters, latents, data - latents)))
