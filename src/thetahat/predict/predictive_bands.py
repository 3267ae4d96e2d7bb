"""Bands for any likelihood: its predictive distribution, with the parameters' uncertainty added by the delta method."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.inference.satterthwaite import degrees_of_freedom
from thetahat.language.competing import response_factor
from thetahat.likelihood.predictive import Moments, Predictive
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.blas import eigh
from thetahat.numerics.curvature import is_change
from thetahat.numerics.differences import central_difference
from thetahat.optimize.trust_region import first_dataset
from thetahat.predict.links import fixed_ends, move

#: The step of the delta method's differences, in standard errors.
_STEP = 1e-3
#: The same for a mean that is simulated, whose noise a short step would magnify.
_SIMULATED_STEP = 1.0
#: A logarithm with a greater variance than this belongs to a spread that has vanished, and is held where it is.
_VANISHED_LOG_VARIANCE = 1e4
#: Beyond this normal score, a tail probability is lost in the rounding of a quadrature.
_LARGEST_SCORE = 7


def error_directions(optimum: Optimum) -> Array:
    """Rows whose outer products add up to the covariance, but for coordinates that reach a limit on their own."""
    vanished = np.diag(optimum.covariance) > _VANISHED_LOG_VARIANCE
    held = optimum.doubtful & (vanished | ~optimum.likelihood.transform.logged)
    covariance = optimum.covariance * np.outer(~held, ~held)
    errors = np.sqrt(np.abs(np.diag(covariance)))
    sizes, vectors = eigh(np.nan_to_num(covariance / errors / errors[:, None]))
    return np.asarray((errors[:, None] * vectors * np.sqrt(np.abs(sizes))).T[sizes > 1e-14])


def _changes(moments: Moments, slopes: Moments) -> Mask:
    """The rows whose moments change along a ridge. The data determine the others, as they do an estimable contrast."""
    variance = moments.noise_variance + moments.latent_variance
    of_variances = np.abs(slopes.noise_variance) + np.abs(slopes.latent_variance)
    return is_change(np.abs(slopes.mean), np.sqrt(variance)) | is_change(of_variances, variance)


def _fixed_df(optimum: Optimum, directions: Array, slopes: Array) -> Array:
    """Satterthwaite's df for means that have these slopes (directions, rows) along the error directions."""
    fixed = optimum.likelihood.fixed_effects
    gradients = (slopes.T @ (directions * fixed)) @ optimum.information * fixed
    return degrees_of_freedom(optimum, gradients)


class PredictiveBands:
    """Student's multipliers, on Satterthwaite's (1946) degrees of freedom. Unknown latents count as parameters."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        optimum: Optimum,
        which: int,
        rows: Rows,
        level: float,
        seed: int,
        category: int | None = None,
        target: tuple[Expr, Array, Array] | None = None,
    ) -> None:
        """With a `category`, the mean is the probability of that label. With a `target`, it is the mean of an
        expression in the coordinates, which lies between two limits.
        """
        likelihood = optimum.likelihood
        self._which = which
        self._level = level
        self._predictive = likelihood.predictive(optimum.theta, rows, seed)
        if target is not None:
            self._support = target[1:]
        elif category is None:
            self._support = fixed_ends(response_factor(likelihood.observations, which).distribution, rows)
        else:
            self._support = np.zeros(rows.size), np.ones(rows.size)

        def moments_of(predictive: Predictive) -> Moments:
            if target is not None:
                return predictive.expression_moments(target[0])
            return predictive.moments(which) if category is None else predictive.category_moments(which, category)

        self._moments = moments_of(self._predictive)
        is_bounded = category is None and np.isfinite(self._support).any()
        self._linearised = self._predictive.linearised_mean(which) if is_bounded else None

        def moments_along(direction: Array, step: float) -> Array:
            return np.array(moments_of(likelihood.predictive(optimum.theta + step * direction, rows, seed)))

        #: The sampling variances of the estimated mean, and of the estimated variance about it.
        self._of_mean = np.zeros(rows.size)
        self._of_variance = np.zeros(rows.size)
        directions = error_directions(optimum)
        step = _SIMULATED_STEP if self._predictive.is_simulated else _STEP
        mean_slopes = []
        for direction in directions:
            slopes = Moments(*central_difference(partial(moments_along, direction), step))
            if likelihood.is_restricted:
                mean_slopes.append(slopes.mean)
            self._of_mean += slopes.mean**2
            self._of_variance += (slopes.noise_variance + slopes.latent_variance) ** 2
        for ridge in optimum.ridges.T:
            slopes = Moments(*central_difference(partial(moments_along, ridge), _STEP))
            self._of_mean[_changes(self._moments, slopes)] = np.nan
        no_errors = optimum.has(Status.NOT_CONVERGED | Status.NO_SIGNAL | Status.SEPARATED)
        if no_errors or not np.isfinite(optimum.loglik):
            self._of_mean[:] = np.nan
        self._parameter_variance = self._moments.latent_variance + self._of_mean
        #: The degrees of freedom of the mean's sampling variance.
        self._group_df = max(1.0, min(float(likelihood.n_groups(first_dataset(1))[0]) - 1, 1e9))
        #: The same for each row of a REML fit, from its fixed effects.
        self._fixed_df = _fixed_df(optimum, directions, np.array(mean_slopes)) if mean_slopes else None

    def _multiplier(self, variance: Array, its_variance: Array | float) -> Array:
        """For a variance that includes the mean's sampling variance, and whose other part has `its_variance`."""
        if self._fixed_df is not None:
            # Both parts come from the same variance parameters, so their errors add. With one sd that is exact.
            error = np.sqrt(its_variance) + self._of_mean * np.sqrt(2 / self._fixed_df)
            df = np.clip(np.nan_to_num(2 * (variance / error) ** 2, nan=1e9), 1.0, 1e9)
            return np.asarray(special.stdtrit(df, (1 + self._level) / 2))
        df = 2 * variance**2 / (its_variance + 2 * self._of_mean**2 / self._group_df)
        df = np.clip(np.nan_to_num(df, nan=self._group_df), self._group_df, 1e9)
        return np.asarray(special.stdtrit(df, (1 + self._level) / 2))

    def moments(self) -> tuple[Array, Array, Array]:
        """The mean, the variance of the noise, and that of the estimated mean."""
        return self._moments.mean, self._moments.noise_variance, self._parameter_variance

    @np.errstate(all="ignore")
    def for_mean(self) -> tuple[Array, Array]:
        """The ends of the band for the mean."""
        centre, variance = self._moments.mean, self._parameter_variance
        if self._linearised is not None:  # on the scale of a link, the latents' part is symmetric about their mode
            centre, of_latents = self._linearised
            variance = variance * np.nan_to_num(of_latents / self._moments.latent_variance, nan=1.0, posinf=1.0)
        half_width = self._multiplier(self._parameter_variance, 0.0) * np.sqrt(variance)
        low, high = move(centre, np.array([-half_width, half_width]), *self._support)
        return low, high

    @np.errstate(all="ignore")
    def for_observation(self, seed: int) -> tuple[Array, Array]:
        """The ends of the band for one new observation."""
        if not self._predictive.is_normal(self._which):
            return self._predictive.quantiles(self._which, self._tail())
        total = self._moments.noise_variance + self._parameter_variance
        half_width = self._multiplier(total, self._of_variance) * np.sqrt(total)
        return self._moments.mean - half_width, self._moments.mean + half_width

    def covers_observation(self, value: float, seed: int) -> Mask:
        """The rows whose band for one new observation holds the value."""
        if not self._predictive.is_normal(self._which):
            return self._predictive.covers(self._which, self._tail(), value)
        low, high = self.for_observation(seed)
        return (low <= value) & (value <= high)

    @np.errstate(all="ignore")
    def _tail(self) -> Array:
        """The probability that the predictive distribution has beyond each end of the band for an observation."""
        _, noise_variance, latent_variance = self._moments
        total = noise_variance + self._parameter_variance
        inflation = total / (noise_variance + latent_variance)
        score = self._multiplier(total, self._of_variance) * np.sqrt(np.where(np.isfinite(inflation), inflation, 1.0))
        return np.asarray(special.ndtr(-np.minimum(score, _LARGEST_SCORE)))
