"""Smoother."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from thetahat.errors import DataError, ModelError, listing
from thetahat.findings import Finding
from thetahat.learn import base
from thetahat.learn.base import ColumnChoice, Estimator, Floats, Seed, WeightedRows
from thetahat.learn.covariance import INVOLVED
from thetahat.learn.kernels import blocks
from thetahat.learn.splines import ReducedProblem
from thetahat.numerics.blas import blas_threads_for
from thetahat.numerics.curvature import DenseCurvature
from thetahat.numerics.splines import SATURATED, SplineBasis
from thetahat.options import check_level, one_of, whole_number
from thetahat.studies.bands import Band

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KNOTS = 100  # by default, over all columns
_LEAST_KNOTS = 8  # by default, for each column
_MOST_COEFFICIENTS = 2000
_MOST_DERIVATIVE = 4
_DRAWS = 4000  # from the posterior, for a simultaneous band
_LEAST_NOISE_DF = 1.5  # fewer residual degrees of freedom say nothing about the noise
_ENOUGH_SPARE_ROWS = 10  # beyond the free coefficients: with these, interpolation is not for lack of rows
_POLYNOMIAL_EDF = 0.01  # splines with fewer degrees of freedom add nothing to the free polynomial


class Smoother(RegressorMixin, Estimator):  # type: ignore[misc]
    """Spline regression that minimises Σ w (y - f(x))² + alpha ∫ f⁽ᵐ⁾², where m is `derivative`.

    The integral runs over the column's range mapped to [0, 1], so `alpha` has no units. If it is None, `criterion`
    chooses it: "evidence" (restricted likelihood) or "gcv". Several columns add up, each with its own curve and
    strength. `n_knots` limits each column's knots, which lie at quantiles of its distinct values.

    Fitted: `alpha_` (a number for one column), `edf_`, `edf_by_column_`, `noise_variance_`, `log_evidence_`, `gcv_`
    and `findings_`.
    """

    def __init__(
        self,
        derivative: int = 2,
        *,
        alpha: ArrayLike | None = None,
        criterion: str = "evidence",
        n_knots: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.derivative = derivative
        self.alpha = alpha
        self.criterion = criterion
        self.n_knots = n_knots
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit y on the columns of X. Whole weights count their rows; others are precisions, such as 1/error²."""
        one_of(self.criterion, "criterion", ("evidence", "gcv"))
        m = whole_number(self.derivative, "derivative")
        if m > _MOST_DERIVATIVE:
            raise ModelError(f"derivative is {m}, and the limit is {_MOST_DERIVATIVE}. The usual penalty is on 2.")
        rows = self._rows(X, fitting=True)
        size, d = rows.shape
        weights = base.check_weights(sample_weight, size)
        if self.n_knots is None:
            knots = max(_KNOTS // d, _LEAST_KNOTS)
        else:
            knots = whole_number(self.n_knots, "n_knots", least=2)
        sample = WeightedRows.tally(np.column_stack([rows, _response(y, size)]), weights, self._names())
        counted = (weights == np.floor(weights)).all()
        n = sample.n if counted else float(np.count_nonzero(weights))
        if d * (min(knots, len(sample.rows)) + m) > _MOST_COEFFICIENTS:
            raise ModelError(
                f"{d} columns of {knots} knots pass the limit of {_MOST_COEFFICIENTS} coefficients. Use fewer."
            )
        self._training = sample
        self._bases = [SplineBasis(column, m, knots) for column in sample.rows.T[:-1]]
        response = sample.rows[:, -1]
        self._centre = float(response[0] + np.average(response - response[0], weights=sample.weights))
        self._unit = float(np.abs(response - self._centre).max()) or 1.0

        free = 1 + sum(basis.powers for basis in self._bases)
        sizes = [basis.size for basis in self._bases]
        triangle: Any = np.zeros((0, free + sum(sizes) + 1))
        with blas_threads_for(len(response), triangle.shape[1]):
            for part in blocks(len(response), triangle.shape[1]):
                block = np.column_stack(
                    [*self._design(sample.rows[part]), (response[part] - self._centre) / self._unit]
                )
                triangle = np.linalg.qr(np.r_[triangle, block * np.sqrt(sample.weights[part, None])], mode="r")
            reduced = ReducedProblem(triangle, free, sizes)
            if self.alpha is None:
                strengths = reduced.best(self.criterion, n)
            else:
                strengths = base.check_by_column("alpha", self.alpha, d)
            self._adopt(reduced, strengths, n)
            if not counted:
                self.log_evidence_ += self._log_jacobian(rows[weights > 0], weights[weights > 0])
            self._report(self._findings(reduced, n))
        return self

    def _adopt(self, reduced: ReducedProblem, strengths: Floats, n: float) -> None:
        ridge = reduced.at(strengths)
        self._ridge = ridge
        self._root = reduced.root
        self._explained = reduced.explained
        self.alpha_ = float(strengths[0]) if len(strengths) == 1 else strengths
        self._spline_edf = reduced.by_column(ridge.edf)
        self.edf_by_column_ = self._spline_edf + [basis.powers for basis in self._bases]
        self.edf_ = reduced.rank + float(self._spline_edf.sum())
        self._df = n - self.edf_ if n - self.edf_ > 1e-6 else math.nan
        self._sd = self._unit * math.sqrt(ridge.rss / self._df)
        self.noise_variance_ = self._sd * self._sd
        self.gcv_ = self.noise_variance_ * n / self._df
        self.log_evidence_ = math.nan
        left = n - reduced.rank
        if left > 0:
            constant = left * (1 + math.log(2 * math.pi / left) + 2 * math.log(self._unit))
            self.log_evidence_ = -(ridge.loss("evidence", left)[0] + constant) / 2

    def _log_jacobian(self, rows: Floats, precisions: Floats) -> float:
        """What turns the evidence of √w·y into that of y: ½ log(|W| |X'X| / |X'WX|) for the free columns X."""
        free = self._free(rows) @ self._root
        return float(np.log(precisions).sum() + DenseCurvature(free.T @ free).log_determinant()) / 2

    def _findings(self, reduced: ReducedProblem, n: float) -> Iterator[Finding]:
        names = self._names()
        interpolates = math.isnan(self._df) or self._df < _LEAST_NOISE_DF
        if interpolates and n - reduced.rank >= _ENOUGH_SPARE_ROWS:
            message = "The curve passes through the rows, as if they had no noise, so its bands say little."
            yield Finding("boundary", names, f"{message} If there is noise, lower n_knots or raise alpha.")
        elif interpolates:
            message = f"The curve takes {self.edf_:.3g} degrees of freedom from {n:.3g} rows, so the noise is unknown."
            yield Finding("too_few_data", names, f"{message} Add rows, or raise alpha.", grave=True)
        elif len(reduced.null_space):
            owners = np.repeat(np.arange(len(names)), [basis.powers for basis in self._bases])
            involved = (reduced.null_space[:, 1:] ** 2).sum(axis=0) > INVOLVED
            related = tuple(names[j] for j in np.unique(owners[involved]))
            message = f"{listing(related)} are exactly related, so their curves cannot be told apart. Drop one of them."
            yield Finding("unidentified", related, message, grave=True)
        for name, basis, spline_edf in zip(names, self._bases, self._spline_edf, strict=True):
            if basis.size and spline_edf < _POLYNOMIAL_EDF and self.alpha is None:
                shape = ("constant", "straight line", "parabola", "cubic")[basis.m - 1]
                yield Finding("boundary", (name,), f"The best curve in {name} is a {shape}: alpha has no upper limit.")
            elif not basis.complete and spline_edf > SATURATED * basis.size:
                message = f"The curve in {name} uses nearly all of its {len(basis.knots)} knots, and may need more."
                yield Finding("misfit", (name,), f"{message} Raise n_knots.")

    def _free(self, rows: Floats) -> Floats:
        """The polynomials that the penalty leaves alone."""
        return np.column_stack([np.ones(len(rows)), *(basis.free(rows[:, j]) for j, basis in enumerate(self._bases))])

    def _design(self, rows: Floats) -> tuple[Floats, Floats]:
        return self._free(rows), np.hstack([basis.penalised(rows[:, j]) for j, basis in enumerate(self._bases)])

    def _curve(self, rows: Floats, errors: bool) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For runs of rows: the curve, and its posterior error in noise units as loadings and a separate variance.

        The posterior is that of Wahba (1983). Past the data, the m-th derivative goes on as white noise.
        """
        ridge = self._ridge
        m = self._bases[0].m
        coefficients = ridge.coefficients
        for part in blocks(len(rows), len(coefficients)):
            free, splines = self._design(rows[part])
            splines = (splines - free @ self._explained[:, :-1]) * ridge.scales
            mean = self._centre + self._unit * (free @ self._explained[:, -1] + splines @ coefficients)
            if not errors:
                yield mean, mean[:0], mean[:0]
                continue
            along = splines @ ridge.axes.T
            loadings = np.hstack([free @ self._root, along * np.sqrt(ridge.shrink), splines - along @ ridge.axes])
            beyond = np.array([b.beyond(x) * (b.size > 0) for b, x in zip(self._bases, rows[part].T, strict=True)])
            extrapolation_variance = (1 / np.atleast_1d(self.alpha_)) @ np.abs(beyond) ** (2 * m - 1)
            yield mean, loadings, extrapolation_variance / ((2 * m - 1) * math.factorial(m - 1) ** 2)

    def _mean(self, rows: Floats) -> Floats:
        return np.concatenate([mean for mean, _, _ in self._curve(rows, False)])

    def _with_errors(self, rows: Floats) -> tuple[Floats, Floats]:
        parts = [
            (mean, (loadings**2).sum(axis=1) + extrapolation_variance)
            for mean, loadings, extrapolation_variance in self._curve(rows, True)
        ]
        mean, variance = np.concatenate(parts, axis=1)
        return mean, self._sd * np.sqrt(variance)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The curve at each row, and with `return_std` its standard error too."""
        rows = self._points(X)
        return self._with_errors(rows) if return_std else self._mean(rows)

    def band(self, X: Any, level: float = 0.95, *, simultaneous: bool = False, observed: bool = False) -> Band:
        """Limits for the curve at each row, for the curve at all rows at once, or for a new observation at each."""
        rows = self._points(X)
        level = check_level(level)
        if simultaneous and observed:
            raise ModelError("A band is either simultaneous, for the curve, or for one new observation. Choose one.")
        return self._band(rows, level, simultaneous, observed)

    def _band(self, rows: Floats, level: float, simultaneous: bool, observed: bool) -> Band:
        mean, se = self._with_errors(rows)
        critical_value = special.stdtrit(self._df, (1 + level) / 2)
        if simultaneous and self._df > 0:
            critical_value = max(critical_value, np.quantile(self._largest_errors(rows), level))
        spread = critical_value * (np.hypot(se, self._sd) if observed else se)
        return Band(mean - spread, mean + spread)

    def _largest_errors(self, rows: Floats) -> Floats:
        """Posterior draws of the largest standardised error over the rows."""
        rng = base.generator(self.random_state)
        largest = np.zeros(_DRAWS)
        noise = rng.standard_normal((self._root.shape[1] + sum(self._ridge.axes.shape) + 1, _DRAWS))
        for _, loadings, extrapolation_variance in self._curve(rows, True):
            loadings = np.column_stack([loadings, np.sqrt(extrapolation_variance)])
            loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
            for part in blocks(len(loadings), _DRAWS):
                largest = np.maximum(largest, np.abs(loadings[part] @ noise).max(axis=0))
        return largest / np.sqrt(rng.chisquare(self._df, _DRAWS) / self._df)

    def plot(self, columns: ColumnChoice | None = None, level: float = 0.95) -> "Figure":
        """Each column's curve and band, with the other columns at their medians and the rows moved to match."""
        from thetahat.learn.curve_views import curves
        from thetahat.report.nonparametric_plots import plot_curves

        check_is_fitted(self)
        return plot_curves(curves(self, columns, check_level(level)))


def _response(y: Any, size: int) -> Floats:
    try:
        values: Floats = column_or_1d(y, dtype=np.float64, warn=True)
    except (TypeError, ValueError) as error:
        raise DataError(f"Smoother needs y as one column of numbers: {error}") from None
    if len(values) != size:
        raise DataError(f"y has {len(values)} values, but X has {size} rows. Give one value for each row.")
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).argmin())
        message = f"y is {values[row]} in row {row + 1}. Drop the rows where it is NaN or infinite."
        raise DataError(message, "y", row + 1, float(values[row]))
    return values
