"""Predictions from a point estimate: `Fit.predict`, `Fit.log_predictive` and `Fit.latent`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.engine.graph import ONE, column_names
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.families.traits import IDENTITY
from thetahat.findings import warn_of
from thetahat.inference.intervals import intervals
from thetahat.language.competing import response_factor
from thetahat.language.new_rows import covariates
from thetahat.likelihood.predictive import LatentEstimate, Predictive
from thetahat.numerics.arrays import Array, Mask
from thetahat.predict.curves import predict_expression
from thetahat.predict.driver import Predictor, row_chunks
from thetahat.predict.expressions import target_bands
from thetahat.predict.factor_bands import FactorBands
from thetahat.predict.predictive_bands import PredictiveBands
from thetahat.predict.targets import PredictedExpression
from thetahat.tables.data import Data
from thetahat.work import progress


class FitPredictor(Predictor):
    """A likelihood that factorises has sharper bands than its predictive distribution alone would give."""

    def __init__(self, optimum: Optimum, fitted: Data, seed: int) -> None:
        super().__init__(optimum.likelihood, fitted, optimum.findings)
        self._optimum = optimum
        self._seed = seed

    def _recognisable(self, rows: Rows) -> Rows:
        """The likelihood knows the fitted rows by their being its own."""
        return self.likelihood.rows if rows is self.fitted.rows else rows

    def predictive(self, rows: Rows) -> Predictive:
        """The distribution of the rows at the estimate."""
        return self.likelihood.predictive(self._optimum.theta, self._recognisable(rows), self._seed)

    def response_bands(self, which: int, rows: Rows, level: float) -> FactorBands | PredictiveBands:
        """The best bands that this kind of likelihood has."""
        if self.likelihood.factorises and not self.likelihood.is_restricted:
            return FactorBands(self._optimum, which, rows, level)
        return PredictiveBands(self._optimum, which, self._recognisable(rows), level, self._seed)

    def _columns(self, which: int, rows: Rows, level: float) -> Array:
        bands = self.response_bands(which, rows, level)
        mean, *variances = bands.moments()
        return np.array([mean, *bands.for_mean(), *bands.for_observation(self._seed), *variances])

    def bands(self, which: int, rows: Rows, level: float) -> tuple[Array, Mapping[str, Mask]]:
        used = column_names(covariates([response_factor(self.likelihood.model.observations, which)]))
        if not self.likelihood.factorises:
            values = self._columns(which, rows, level)
        elif used:
            needed = Rows(rows.size, {name: rows.columns[name] for name in used})
            values = np.hstack([self._columns(which, some, level) for some in row_chunks(self.likelihood, needed, 8)])
        else:
            values = np.repeat(self._without_covariates(which, level), rows.size, axis=1)
        return values, self.predictive(rows).out_of_range(which)

    def _without_covariates(self, which: int, level: float) -> Array:
        """The mean is then one number, and its band is what `fit.interval` gives, unless Student's is exact."""
        values = self._columns(which, Rows(1), level)
        mean, mean_low = values[:2, 0]
        distribution = response_factor(self.likelihood.model.observations, which).distribution
        form = distribution.gaussian()
        if np.isfinite(mean) and not np.isnan(mean_low) and not (form and form.link == IDENTITY):
            ends = np.array(tuple(intervals(self._optimum, {"mean": distribution.mean()}, level, "auto")[0]))
            values[1:3, 0] = np.where(np.isnan(ends), values[1:3, 0], ends)
        return values

    def category_band(self, which: int, category: int, rows: Rows, level: float) -> Array:
        if not self.likelihood.factorises:
            averaged = PredictiveBands(self._optimum, which, self._recognisable(rows), level, self._seed, category)
            return np.array([averaged.moments()[0], *averaged.for_mean()])
        weights = self.likelihood.observations[which].distribution.category_weights()
        assert weights is not None
        probability = weights.probabilities[category]
        indicator = Member(FAMILIES["binomial"], [ONE, probability])
        bands = FactorBands(self._optimum, which, rows if probability.by_row else Rows(1), level, indicator)
        return np.array(np.broadcast_to([bands.moments()[0], *bands.for_mean()], (3, rows.size)))

    def expression_bands(self, target: PredictedExpression, rows: Rows, level: float) -> Array:
        return target_bands(self._optimum, target, self._recognisable(rows), level, self._seed)

    def log_density(self, rows: Rows) -> Array:
        return self.predictive(rows).log_density()


def predict(
    optimum: Optimum,
    fitted: Data,
    new: object,
    level: float,
    response: str | None,
    seed: int,
    of: object = None,
    at: object = None,
) -> Any:
    """The frame that `Fit.predict` returns."""
    predictor = FitPredictor(optimum, fitted, seed)
    with progress("Predicting"):
        if of is None and at is None:
            frame = predictor.predict(new, level, response)
        else:
            frame = predict_expression(predictor, new, level, response, of, at)
    warn_of(optimum.findings)
    return frame


def log_predictive(optimum: Optimum, fitted: Data, new: object) -> Array:
    """What `Fit.log_predictive` returns."""
    values = FitPredictor(optimum, fitted, seed=0).log_predictive(new)
    warn_of(optimum.findings)
    return values


def latent_estimates(optimum: Optimum) -> dict[str, LatentEstimate]:
    """Label, such as "u[north]" -> its estimate and standard error."""
    likelihood = optimum.likelihood
    limit = optimum.theta.copy()
    for at, end in optimum.diverging.items():
        if end == -np.inf and likelihood.transform.logged[at]:  # a spread of 0 leaves the latents at their mean
            limit[at] = -np.inf
    if not np.isfinite(optimum.loglik):
        limit[:] = np.nan
    return likelihood.predictive(optimum.theta, likelihood.rows).latents(limit)
