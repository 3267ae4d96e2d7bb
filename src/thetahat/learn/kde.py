"""KDE."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from thetahat.errors import DataError, ModelError, listing
from thetahat.findings import Finding
from thetahat.learn import bandwidth, base
from thetahat.learn.bandwidth import ValueCounts
from thetahat.learn.base import ColumnChoice, Floats, Seed, WeightedRows
from thetahat.learn.bounds import check_within, read_bounds
from thetahat.learn.covariance import Ellipsoid
from thetahat.learn.density import DensityEstimator
from thetahat.learn.kde_fit import KernelEstimate
from thetahat.numerics.blas import blas_threads_for
from thetahat.options import check_level, one_of, whole_number
from thetahat.studies.bands import Band, check_shares

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BAND_VALUES = 50_000_000
_LEAST_ROWS = 5  # fewer say nothing about a shape
_SIZES = (1e-290, 1e290)  # of a column's range, between which its density is a float


class KDE(DensityEstimator):
    """A density that assumes only smoothness: a normal kernel on each row.

    `bandwidth` is the kernel's standard deviation in the columns' units (one number, or one for each column), or a
    rule: "sheather-jones", "silverman", "scott" or "cv". "auto" is Sheather-Jones for one column and Silverman for
    several, where a rule also orients the kernel along the columns' correlation. `bounds` is (low, high) with None for
    an open end: one pair, a pair for each column, or a mapping from columns to pairs.

    Fitted: `bandwidth_` (a number for one column), `covariance_` (the kernel's), `binning_error_` and `findings_`.
    """

    def __init__(self, bandwidth: str | ArrayLike = "auto", *, bounds: Any = None, random_state: Seed = 0) -> None:
        self.bandwidth = bandwidth
        self.bounds = bounds
        self.random_state = random_state

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the rows of X, or one sequence of values.

        Whole weights count their rows. Others are relative, and stand for Kish's effective number of rows.
        """
        rows = self._rows(base.as_column(X) if y is None else X, fitting=True)
        weights = None if sample_weight is None else _as_counts(base.check_weights(sample_weight, len(rows)))
        low, high = read_bounds(self.bounds, self._names())
        if self.bounds is not None:
            counted = rows if weights is None else np.where(weights[:, None] > 0, rows, np.nan)
            check_within(counted, low, high, self._names())
        if rows.shape[1] == 1:
            kept = slice(None) if weights is None else weights > 0
            tallies = [ValueCounts.of(rows[kept, 0], None if weights is None else weights[kept])]
            sample = WeightedRows(tallies[0].values[:, None], tallies[0].counts, self._names())
        else:
            sample = WeightedRows.tally(rows, np.ones(len(rows)) if weights is None else weights, self._names())
            tallies = [ValueCounts.of(column, sample.weights) for column in sample.rows.T]
        for name, tally in zip(sample.names, tallies, strict=True):
            span = float(tally.values[-1]) - float(tally.values[0])
            if span and not _SIZES[0] < span < _SIZES[1]:
                raise DataError(
                    f"Column {name} spans {span:.3g}, so its density does not fit a float. Rescale it.", name
                )
        with blas_threads_for(*sample.rows.shape):
            root, findings = self._kernel(sample, tallies, low, high)
            self._adopt(KernelEstimate(sample, np.array([tally.median for tally in tallies]), root, low, high))
        self._report(findings)
        return self

    def _adopt(self, estimate: KernelEstimate) -> None:
        self._estimate = estimate
        widths = np.hypot.reduce(estimate.root, axis=1)
        self.bandwidth_ = float(widths[0]) if len(widths) == 1 else widths
        with np.errstate(over="ignore", invalid="ignore"):
            self.covariance_ = estimate.root @ estimate.root.T
            self.binning_error_ = estimate.binning_error

    def _kernel(
        self, sample: WeightedRows, tallies: list[ValueCounts], low: Floats, high: Floats
    ) -> tuple[Floats, list[Finding]]:
        """The triangular root of the kernel's covariance."""
        d = len(tallies)
        rule = self.bandwidth
        if not isinstance(rule, str):
            return np.diag(base.check_by_column("bandwidth", rule, d)), []
        one_of(rule, "bandwidth", bandwidth.RULES)
        columns = zip(tallies, sample.names, low.tolist(), high.tolist(), strict=True)
        chosen = [bandwidth.choose(tally, rule, name, a, b, d) for tally, name, a, b in columns]
        widths = np.array([width for width, _ in chosen])
        findings = [f for _, found in chosen for f in found]
        if sample.n < _LEAST_ROWS:
            what = f"The shape of a density needs {_LEAST_ROWS} rows or more, not {sample.n:.3g}."
            message = f"{what} Collect more, or fit a family."
            findings.append(Finding("too_few_data", sample.names, message, grave=True))
        if d == 1:
            return widths[None], findings
        # A correlated or a narrower kernel would open the gaps between tied values again.
        with_ties = {finding.names[0] for finding in findings if finding.kind == "ties"}
        tied = np.array(
            [tally.constant or name in with_ties for tally, name in zip(tallies, sample.names, strict=True)]
        )
        correlation_root, dependent = _correlation_root(sample, tallies, ~tied & np.isinf(low) & np.isinf(high))
        if dependent:
            message = f"{listing(dependent)} are exactly related, so they have no joint density. Drop one of them."
            findings.append(Finding("unbounded", dependent, message, grave=True))
        if rule == "cv" and not tied.all():
            scaled = (sample.rows - [tally.median for tally in tallies]) / widths
            factor = bandwidth.common_factor(np.linalg.solve(correlation_root, scaled.T).T, sample.weights)
            widths = np.minimum(widths * np.where(tied, max(factor, 1.0), factor), (high - low) / 3)
        return widths[:, None] * correlation_root, findings

    def score_samples(self, X: Any) -> Floats:
        """The log density of each row."""
        rows = self._points(X)
        return self._estimate.log_density(rows)

    def pdf(self, X: Any) -> Floats:
        """The density of each row."""
        return np.exp(self.score_samples(X))

    def cdf(self, X: Any) -> Floats:
        """For each row, the probability that no column exceeds its value there."""
        rows = self._points(X, infinite=True)
        return self._estimate.cdf(rows)

    def quantile(self, p: ArrayLike) -> Any:
        """The values below which the shares `p` of the mass lie, in the shape of `p`. One column only."""
        check_is_fitted(self)
        if self.n_features_in_ > 1:
            raise ModelError("A quantile belongs to one column. Use marginal(column).quantile(p).")
        shares = check_shares("p", p)
        return self._estimate.quantile(shares.ravel()).reshape(shares.shape)[()]

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Random rows. The seed is the estimator's own unless one is given."""
        n_samples = whole_number(n_samples, "n_samples")
        rng = self._generator(random_state)
        return self._estimate.draw(n_samples, rng)

    def band(self, X: Any, level: float = 0.95, *, simultaneous: bool = False, n_resamples: int = 1000) -> Band:
        """Bootstrap limits for the density at each row of X, or at all of them at once.

        They cover the density as blurred by the kernel, which is lower than the true one at a sharp peak.
        """
        rows = self._points(X)
        level = check_level(level)
        n_resamples = whole_number(n_resamples, "n_resamples", least=20)
        if n_resamples * len(rows) > _MOST_BAND_VALUES:
            raise ModelError(f"A band holds up to {_MOST_BAND_VALUES:,} resampled values. Ask for it at fewer points.")
        draws = self._estimate.resampled(rows, n_resamples, base.generator(self.random_state))
        if not simultaneous:
            return Band(*np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0))
        # The square root of a density estimate has the same variance everywhere, but for the bounds.
        root = np.exp(self._estimate.log_density(rows) / 2)
        half_width = np.quantile(np.abs(np.sqrt(draws) - root).max(axis=1), level)
        return Band(np.maximum(root - half_width, 0) ** 2, (root + half_width) ** 2 * self._estimate.contains(rows))

    def marginal(self, columns: ColumnChoice) -> Self:
        """The estimate for some columns, by name or position, with the same kernel."""
        check_is_fitted(self)
        kept = self._positions(columns)
        whole = self._estimate
        part = self._narrowed(kept)
        sample = whole.sample.marginal(kept)
        widths = np.atleast_1d(self.bandwidth_)[kept, None]
        unit = whole.root[kept] / widths
        root = widths * np.linalg.cholesky(unit @ unit.T)
        part._adopt(KernelEstimate(sample, whole.origin[kept], root, whole.low[kept], whole.high[kept]))
        part.findings_ = tuple(finding for finding in self.findings_ if set(finding.names) <= set(sample.names))
        return part

    def plot(self, columns: ColumnChoice | None = None, level: float = 0.95) -> "Figure":
        """Each column's density with its band over a histogram, and each pair's contours over the rows."""
        from thetahat.learn.curve_views import densities
        from thetahat.report.nonparametric_plots import plot_densities

        check_is_fitted(self)
        return plot_densities(densities(self, columns, level))


def _as_counts(weights: Floats) -> Floats:
    if (weights == np.floor(weights)).all():
        return weights
    shares = weights / weights.max()
    return np.asarray(shares * shares.sum() / (shares @ shares))


def _correlation_root(
    sample: WeightedRows, tallies: list[ValueCounts], free: np.ndarray
) -> tuple[Floats, tuple[str, ...]]:
    """The root of the free columns' correlation, and the names of those that are exactly related.

    Far values are drawn in, and the matrix is shrunk by one row's worth for each column, so it is never singular.
    """
    correlation = np.eye(len(tallies))
    chosen = np.flatnonzero(free)
    if len(chosen) < 2:
        return correlation, ()
    scaled = np.column_stack([(sample.rows[:, j] - tallies[j].median) / tallies[j].sd for j in chosen])
    limits = np.array([4 * tallies[j].scale / tallies[j].sd for j in chosen])

    def correlate(values: Floats) -> Floats:
        covariance = np.cov(values.T, aweights=sample.weights, ddof=0)
        return np.asarray(covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))))

    kept_share = sample.n / (sample.n + len(chosen))
    shrunk = kept_share * correlate(scaled.clip(-limits, limits)) + (1 - kept_share) * np.eye(len(chosen))
    correlation[np.ix_(chosen, chosen)] = shrunk
    related: Any = chosen[Ellipsoid.of(correlate(scaled)).dependent] if len(scaled) > len(chosen) else []
    return np.asarray(np.linalg.cholesky(correlation), np.float64), tuple(sample.names[j] for j in related)
