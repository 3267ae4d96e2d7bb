"""Gaussian."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from thetahat.errors import FitError, ModelError
from thetahat.learn.base import ColumnChoice, Floats, Seed, WeightedRows
from thetahat.learn.covariance import ColumnScales, Ellipsoid
from thetahat.learn.density import ParametricDensity
from thetahat.learn.elliptical import Incomplete, NormalInverseWishart
from thetahat.learn.gaussian_fit import GaussianSolution, Independence, independence, solve, variance_factor
from thetahat.learn.views import pairs
from thetahat.options import number_above, one_of, whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHODS = ("ml", "unbiased", "map", "robust")
_PRIOR = ("mean_prior", "mean_precision_prior", "covariance_prior", "degrees_of_freedom_prior")


class Gaussian(ParametricDensity):
    """The mean and covariance of the columns, with standard errors. Missing cells (NaN) go by EM.

    `method` is "ml", "unbiased", "map" (the joint mode under a normal-inverse-Wishart prior) or "robust" (a
    multivariate t, whose `df` is estimated if None). The prior is Σ ~ IW(covariance_prior, degrees_of_freedom_prior)
    and μ ~ N(mean_prior, Σ / mean_precision_prior); by default the columns' variances, d + 2, their means and 0.01.

    Fitted: `mean_` (also `location_`), `covariance_`, `precision_`, `correlation_`, `mean_se_`, `covariance_se_`,
    the t's `scale_`, `df_` and `df_se_`, `loglik_`, `n_iter_` and `findings_`.
    """

    def __init__(
        self,
        method: str = "ml",
        *,
        df: float | None = None,
        mean_prior: ArrayLike | None = None,
        mean_precision_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        max_iter: int = 5000,
        random_state: Seed = 0,
    ) -> None:
        self.method = method
        self.df = df
        self.max_iter = max_iter
        self.random_state = random_state
        self.mean_prior = mean_prior
        self.mean_precision_prior = mean_precision_prior
        self.covariance_prior = covariance_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the rows of X, each counted `sample_weight` times."""
        one_of(self.method, "method", _METHODS)
        for option, method in {"df": "robust", **dict.fromkeys(_PRIOR, "map")}.items():
            if getattr(self, option) is not None and self.method != method:
                raise ModelError(f'{option} has no effect with method="{self.method}". Use method="{method}".')
        df = self._given_df()
        max_iter = whole_number(self.max_iter, "max_iter")
        sample = self._sample(X, sample_weight)
        columns = ColumnScales.of(sample)
        prior = self._prior(columns) if self.method == "map" else None
        solution = solve(sample, df, prior, self.method == "unbiased", max_iter)
        self._adopt(solution, sample, columns.steps(sample.rows))
        self._report(solution.findings)
        return self

    def _given_df(self) -> float | None:
        if self.method != "robust":
            return math.inf
        return None if self.df is None else number_above(self.df, "df")

    def _prior(self, columns: ColumnScales) -> NormalInverseWishart:
        d = len(columns.scale)
        mean = columns.centre if self.mean_prior is None else _array("mean_prior", self.mean_prior, (d,))
        scale = np.diag(columns.scale**2)
        if self.covariance_prior is not None:
            scale = _array("covariance_prior", self.covariance_prior, (d, d))
            symmetric = np.allclose(scale, scale.T, rtol=1e-8, atol=0)
            if not symmetric or np.diag(scale).min() <= 0 or Ellipsoid.of(scale).flat.any():
                raise ModelError("covariance_prior must be symmetric and positive definite, like a covariance.")
        rows = self.mean_precision_prior
        df = self.degrees_of_freedom_prior
        rows = 0.01 if rows is None else number_above(rows, "mean_precision_prior")
        df = d + 2 if df is None else number_above(df, "degrees_of_freedom_prior", d - 1)
        return NormalInverseWishart(mean, rows, scale, df)

    def _adopt(self, solution: GaussianSolution, sample: WeightedRows | None, steps: Floats) -> None:
        at = solution.estimate
        d = len(steps)
        self._estimate = at
        self._training = sample
        self.recorded_steps_ = steps
        self.mean_ = self.location_ = at.mean
        self.scale_ = at.scale
        self.df_ = at.df
        self.n_iter_ = at.steps
        self.mean_se_ = solution.mean_se
        self.covariance_se_ = solution.covariance_se
        self.df_se_ = solution.df_se
        ellipsoid = Ellipsoid.of(at.scale)
        factor = variance_factor(at.df)
        self.covariance_ = at.scale * factor if at.df > 2 else np.copysign(np.inf, at.scale)
        self.precision_ = ellipsoid.precision / factor
        self.correlation_ = at.scale / np.outer(ellipsoid.sd, ellipsoid.sd)
        self.n_parameters_ = d * (d + 3) // 2
        if self._given_df() is None:
            self.n_parameters_ += 1
        self.loglik_ = math.nan if sample is None else float(sample.weights @ self._log_density(sample.rows))

    def _part(self, kept: list[int], solution: GaussianSolution, sample: WeightedRows | None) -> Self:
        """A fitted Gaussian of some of the columns."""
        part = self._narrowed(kept)
        part._adopt(solution, sample, self.recorded_steps_[kept])
        part.findings_ = self.findings_
        return part

    def _log_density(self, rows: Floats) -> Floats:
        return Incomplete(rows).log_density(self._estimate)

    def mahalanobis(self, X: Any) -> Floats:
        """Each row's squared distance from the mean, over the cells that it has, by `scale_`."""
        return Incomplete(self._rows(X)).distances(self.mean_, self.scale_).squares

    def impute(self, X: Any) -> Floats:
        """The rows of X, with each missing cell at its expected value given the rest of its row."""
        data = Incomplete(self._rows(X))
        return data.filled(self.mean_, self.scale_, data.distances(self.mean_, self.scale_).gradients)

    def marginal(self, columns: ColumnChoice) -> Self:
        """The fitted distribution of some columns, by name or position."""
        check_is_fitted(self)
        kept = self._positions(columns)
        block = np.ix_(kept, kept)
        sample = None if self._training is None else self._training.marginal(kept)
        at = replace(self._estimate, mean=self.mean_[kept], scale=self.scale_[block])
        return self._part(
            kept, GaussianSolution(at, self.mean_se_[kept], self.covariance_se_[block], self.df_se_), sample
        )

    def conditional(self, given: Mapping[Any, float]) -> Self:
        """The fitted distribution of the other columns, given values by name or position. It has no standard errors."""
        check_is_fitted(self)
        if not isinstance(given, Mapping):
            raise ModelError(f"given is {given!r}. Map columns to their values, as in {{{self._names()[0]!r}: 1.5}}.")
        known = self._positions(list(given))
        kept = [column for column in range(self.n_features_in_) if column not in known]
        if not kept:
            raise ModelError("Every column is given, so nothing is left to describe. Use score_samples for a density.")
        # The Schur complement, as a product of roots so that it stays positive.
        root = np.asarray(np.linalg.qr(Ellipsoid.of(self.scale_).root[:, known + kept], mode="r"))
        m = len(known)
        df = self.df_
        values = _array("given", list(given.values()), (m,))
        white = np.linalg.solve(root[:m, :m].T, values - self.mean_[known])
        scale = root[m:, m:].T @ root[m:, m:]
        if math.isfinite(df):
            scale *= (df + white @ white) / (df + m)
        at = replace(self._estimate, mean=self.mean_[kept] + white @ root[:m, m:], scale=scale, df=df + m)
        return self._part(kept, GaussianSolution(at, np.full(len(kept), np.nan), np.full_like(scale, np.nan)), None)

    def test_independence(self, *groups: ColumnChoice) -> Independence:
        """Test that groups of columns are independent (for a t: uncorrelated), by the likelihood alone.

        With no groups, each column is one. With one, it is tested against all other columns.
        """
        check_is_fitted(self)
        if self._training is None:
            raise FitError("A conditional distribution has no rows to test. Test the Gaussian that it came from.")
        everything = range(self.n_features_in_)
        blocks = [self._positions(group) for group in groups or everything]
        if len(blocks) == 1:
            blocks.append([column for column in everything if column not in blocks[0]])
        used = [column for block in blocks for column in block]
        if not blocks[-1] or len(set(used)) < len(used):
            raise ModelError(f"Independence needs two or more groups that share no column, but got {groups}.")
        return independence(self._training, blocks, self._given_df(), self.max_iter)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Random rows. The seed is the estimator's own unless one is given."""
        n_samples = whole_number(n_samples, "n_samples")
        rng = self._generator(random_state)
        rows = rng.standard_normal((n_samples, self.n_features_in_))
        if math.isfinite(self.df_):
            rows /= np.sqrt(rng.chisquare(self.df_, (n_samples, 1)) / self.df_)
        return self.mean_ + rows @ Ellipsoid.of(self.scale_).root

    def plot(self, X: Any = None, columns: ColumnChoice | None = None) -> "Figure":
        """Each column's density and each pair's 50 % and 95 % ellipses, over the rows of X."""
        from thetahat.report.multivariate import plot_pairs

        check_is_fitted(self)
        rows = None if X is None else self._rows(X)
        return plot_pairs(pairs(self, columns, np.ones(1), self.mean_[None], self.scale_[None], self.df_, rows))


def _array(name: str, value: object, shape: tuple[int, ...]) -> Floats:
    """An option that holds finite numbers in a known shape."""
    try:
        array = np.array(value, dtype=np.float64, ndmin=len(shape))
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape != shape or not np.isfinite(array).all():
        raise ModelError(f"{name} must hold finite numbers in shape {shape}, to match the columns, but is {value!r}.")
    return array
