"""FactorAnalysis."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from thetahat.errors import ModelError, listing
from thetahat.findings import Finding
from thetahat.learn import base
from thetahat.learn.base import Floats, Seed, WeightedRows
from thetahat.learn.covariance import FLAT, LOG_2PI, ColumnScales, Ellipsoid, singular
from thetahat.learn.density import ParametricDensity
from thetahat.learn.factor_fit import Factors, equal_noise, own_noise
from thetahat.learn.views import Loadings
from thetahat.numerics.blas import blas_threads_for
from thetahat.options import one_of, whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PATIENCE = 2  # with no sizes given, stop once BIC has failed to fall this many times running


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ParametricDensity):  # type: ignore[misc]
    """Columns as a few standard normal factors times loadings, plus independent noise, by maximum likelihood.

    `n_components` is a number, or a list to choose from by BIC; None chooses by BIC from 1 upwards, and 0 makes the
    columns independent. `noise` is "diagonal" (each column its own) or "equal" (probabilistic PCA). `n_init` is the
    number of starts (None: up to 12, fewer for many columns).

    Fitted: `n_components_`, `mean_`, `components_` (factors, columns), `noise_variance_`, `loglik_`, `bic_by_size_`,
    `n_iter_` and `findings_`.
    """

    def __init__(
        self,
        n_components: int | Iterable[int] | None = None,
        *,
        noise: str = "diagonal",
        n_init: int | None = None,
        max_iter: int = 1000,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.n_init = n_init
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the rows of X, each counted `sample_weight` times."""
        one_of(self.noise, "noise", ("diagonal", "equal"))
        max_iter = whole_number(self.max_iter, "max_iter")
        sample = self._sample(X, sample_weight)
        with blas_threads_for(*sample.rows.shape):
            self._fit_best_size(sample, max_iter)
        return self

    def _fit_best_size(self, sample: WeightedRows, max_iter: int) -> None:
        d = len(sample.names)
        columns = ColumnScales.of(sample)
        starts = int(np.clip(600 // d, 2, 12)) if self.n_init is None else whole_number(self.n_init, "n_init")
        sizes = self._sizes(d)
        varying = ~columns.constant
        scaled = columns.standardise(sample.rows) * np.sqrt(sample.weights / sample.n)[:, None]
        root = np.asarray(np.linalg.qr(scaled * varying, mode="r"))
        self.mean_ = columns.centre
        self.bic_by_size_: dict[int, float] = {}
        tried: dict[int, Factors] = {}

        def preference(size: int) -> tuple[bool, float, int]:
            """A size never wins through an unbounded likelihood. Of sizes that fit alike, the smallest wins."""
            if tried[size].unbounded:
                return True, 0, size
            return False, round(self.bic_by_size_[size], 3), size

        for size in sizes:
            tried[size] = self._solve(root, columns, size, starts, max_iter)
            self._adopt(tried[size], sample)
            self.bic_by_size_[size] = base.bic_of(self.loglik_, self.n_parameters_, sample.n)
            if self.n_components is None and size - min(tried, key=preference) >= _PATIENCE:
                break
        chosen = min(tried, key=preference)
        self._adopt(tried[chosen], sample)
        self.bic_by_size_.update({size: np.nan for size in tried if tried[size].unbounded and size != chosen})
        self.recorded_steps_ = columns.steps(sample.rows)
        self._report(self._findings(tried[chosen], sample, columns, root))

    def _covariance_parameters(self, size: int, d: int) -> int:
        """The parameters of the covariance, less the rotations of the factors."""
        return d * size - size * (size - 1) // 2 + (1 if self.noise == "equal" else d)

    def _sizes(self, d: int) -> list[int]:
        if self.n_components is None:  # Ledermann's bound
            return [size for size in range(1, d) if self._covariance_parameters(size, d) <= d * (d + 1) // 2] or [1]
        sizes = base.check_sizes(self.n_components, least=0)
        if sizes[0] > d:
            raise ModelError(f"n_components is {sizes[0]}, but there are only n_features = {d} columns. Ask for fewer.")
        return [size for size in sizes if size <= d]

    def _solve(self, root: Floats, columns: ColumnScales, size: int, starts: int, max_iter: int) -> Factors:
        """The factors in the data's units."""
        varying = ~columns.constant
        d = len(columns.scale)
        if self.noise == "equal" and varying.any():
            return equal_noise(root * columns.scale, size, FLAT * float(columns.scale[varying].min()) ** 2)
        loadings = np.zeros((size, d))
        noise = np.full(d, FLAT)
        noiseless = np.zeros(d, dtype=bool)
        found = Factors(loadings, noise, noiseless, False)
        if varying.any():
            found = own_noise(root[:, varying], size, starts, max_iter, base.generator(self.random_state))
            loadings[:, varying] = found.loadings
            noise[varying] = found.noise
            noiseless[varying] = found.noiseless
        return replace(found, loadings=loadings * columns.scale, noise=noise * columns.scale**2, noiseless=noiseless)

    def _adopt(self, factors: Factors, sample: WeightedRows) -> None:
        self.components_ = factors.loadings
        self.noise_variance_ = factors.noise
        self.n_iter_ = max(factors.steps, 1)
        size, d = factors.loadings.shape
        self.n_components_ = self._n_features_out = size
        self.n_parameters_ = d + min(self._covariance_parameters(size, d), d * (d + 1) // 2)
        self.loglik_ = float(sample.weights @ self._log_density(sample.rows))

    def _findings(
        self, factors: Factors, sample: WeightedRows, columns: ColumnScales, root: Floats
    ) -> Iterable[Finding]:
        size, d = factors.loadings.shape
        constant = columns.constant & (self.noise == "diagonal" or columns.constant.all())
        yield from singular(sample, constant, np.zeros(d, dtype=bool))
        names = sample.named(factors.noiseless)
        both = ("components_", "noise_variance_")
        if factors.unbounded:
            what = f"The factors reproduce {listing(names)} exactly, so the likelihood has no maximum."
            yield Finding("unbounded", names, f"{what} Drop columns that others determine, or use fewer factors.", True)
        elif names:
            what = f"The noise of {listing(names)} is estimated as zero (a Heywood case)."
            yield Finding("boundary", names, f"{what} There may be too many factors, or too few rows.")
        if not factors.unbounded and len(sample.rows) > d:
            related = sample.named(Ellipsoid.of(root.T @ root + np.diag(columns.constant)).dependent)
            if related:
                message = (
                    f"An exact linear relation ties {listing(related)}, so enough factors would have infinite "
                    "likelihood. This is the best regular maximum. Drop one of them."
                )
                yield Finding("unbounded", related, message)
        if not factors.converged:
            what = f"The search was still moving after {factors.steps} steps."
            yield Finding("not_converged", both, f"{what} Raise max_iter, or use fewer factors.", True)
        varying = d - int(constant.sum())
        gap = factors.runner_up_gap * sample.n / 2  # in log-likelihood
        if size and (size >= varying or self._covariance_parameters(size, varying) > varying * (varying + 1) // 2):
            what = f"{varying} varying columns cannot separate {size} factor(s) from noise"
            rest = "Only get_covariance() and the likelihood are determined."
            yield Finding("unidentified", both, f'{what}. {rest} Use fewer factors or noise="equal".', True)
        elif gap < base.NEARLY_AS_LIKELY and not factors.unbounded:
            what = f"Other loadings fit nearly as well ({max(gap, 0):.2g} lower in log-likelihood)."
            yield Finding("multimodal", both, f"{what} There may be too many factors.")

    def _posterior(self, rows: Floats) -> tuple[Floats, Floats]:
        """The factors' means given each row, and their precisions, which are uncorrelated in this rotation."""
        weighted = self.components_ / self.noise_variance_
        precisions = 1 + (weighted * self.components_).sum(axis=1)
        return (rows - self.mean_) @ weighted.T / precisions, precisions

    def _log_density(self, rows: Floats) -> Floats:
        means, precisions = self._posterior(rows)
        errors = rows - self.mean_ - means @ self.components_
        squares = errors**2 @ (1 / self.noise_variance_) + (means**2).sum(axis=1)
        return np.asarray(-(squares + np.log(precisions).sum() + (np.log(self.noise_variance_) + LOG_2PI).sum()) / 2)

    def _latent_nats(self, rows: Floats) -> Floats:
        # However little noise a column has, it determines the factors no finer than it was recorded.
        sd = np.sqrt(np.maximum(self.noise_variance_, self.recorded_steps_**2 / (2 * np.pi * np.exp(1))))
        _, strengths, axes = np.linalg.svd(self.components_ / sd, full_matrices=False)
        precisions = 1 + strengths**2
        means = (rows - self.mean_) / sd @ axes.T * strengths / precisions
        return np.asarray((means**2 + 1 / precisions - 1 + np.log(precisions)).sum(axis=1) / 2)

    def transform(self, X: Any) -> Floats:
        """The expected factors of each row."""
        return self._posterior(self._rows(X))[0]

    def get_covariance(self) -> Floats:
        """The covariance that the model implies."""
        check_is_fitted(self)
        return self.components_.T @ self.components_ + np.diag(self.noise_variance_)

    def get_precision(self) -> Floats:
        """The inverse of the covariance that the model implies."""
        return Ellipsoid.of(self.get_covariance()).precision

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Random rows. The seed is the estimator's own unless one is given."""
        n_samples = whole_number(n_samples, "n_samples")
        rng = self._generator(random_state)
        factors = rng.standard_normal((n_samples, self.n_components_))
        noise = rng.standard_normal((n_samples, self.n_features_in_)) * np.sqrt(self.noise_variance_)
        return np.asarray(self.mean_ + factors @ self.components_ + noise)

    def plot(self, X: Any = None) -> "Figure":
        """Each column's correlation with each factor and its share of noise, BIC by size, and the factors of X."""
        from thetahat.report.multivariate import plot_loadings

        check_is_fitted(self)
        variances = (self.components_**2).sum(axis=0) + self.noise_variance_
        correlations = self.components_ / np.sqrt(variances)
        shares = self.noise_variance_ / variances
        scores = None if X is None else self._posterior(self._rows(X))[0]
        return plot_loadings(Loadings(self._names(), correlations, shares, self.bic_by_size_, scores))
