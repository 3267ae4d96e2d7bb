"""Penalised splines as a ridge regression, with the penalties' strengths chosen by evidence or GCV."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from thetahat.learn.base import EPS, Floats

_RANK_TOLERANCE = 1e-10  # a singular value of the free columns, as a share of the largest
_BARRIER = 50  # log GCV gains this for each degree of freedom that the noise lacks


@dataclass(frozen=True)
class RidgeFit:
    """The fit at given strengths. Coefficients are scaled so that their penalty is their sum of squares."""

    scales: Floats
    axes: Floats  # (directions, coefficients)
    eigenvalues: Floats  # squared singular values
    projections: Floats  # the response along each direction
    rest: float  # the sum of squares that no spline can fit

    @property
    def shrink(self) -> Floats:
        """The share of each direction that is left in the residuals."""
        return 1 / (1 + self.eigenvalues)

    @property
    def coefficients(self) -> Floats:
        """The scaled coefficients."""
        return np.asarray((np.sqrt(self.eigenvalues) * self.shrink * self.projections) @ self.axes)

    @property
    def edf(self) -> Floats:
        """Each coefficient's effective degrees of freedom."""
        return np.asarray((self.eigenvalues * self.shrink) @ self.axes**2)

    @property
    def rss(self) -> float:
        """The residual sum of squares."""
        return self.rest + float(((self.shrink * self.projections) ** 2).sum())

    @property
    def penalised_rss(self) -> float:
        """The residual sum of squares plus the penalty."""
        return self.rest + float(self.shrink @ self.projections**2)

    def stronger(self, factor: float) -> "RidgeFit":
        """The fit with every strength multiplied."""
        return RidgeFit(
            self.scales / math.sqrt(factor), self.axes, self.eigenvalues / factor, self.projections, self.rest
        )

    def loss(self, criterion: str, n: float) -> tuple[float, Floats]:
        """-2 log evidence or n log GCV, up to a constant, and its slope in each coefficient's log strength.

        `n` is the number of rows less that of the free coefficients.
        """
        b = self.coefficients
        if criterion == "evidence":
            value = n * math.log(self.penalised_rss) + float(np.log1p(self.eigenvalues).sum())
            return value, n * b**2 / self.penalised_rss - self.edf
        # GCV has a false minimum at interpolation, so at least one degree of freedom stays with the noise.
        residual_df = max(n - len(self.eigenvalues) + float(self.shrink.sum()), 1e-12)
        lacking = max(1 - residual_df, 0.0)
        value = math.log(self.rss) - 2 * math.log(residual_df) + _BARRIER * lacking
        rss_slopes = 2 * b * ((self.shrink * (self.axes @ b)) @ self.axes)
        df_slopes = (self.eigenvalues * self.shrink**2) @ self.axes**2
        barrier_slope = _BARRIER if lacking > 0 else 0
        slopes = rss_slopes / self.rss - df_slopes * (2 / residual_df + barrier_slope)
        return n * value, n * slopes


class ReducedProblem:
    """A least-squares problem with its free columns projected out.

    `triangle` is R of the QR decomposition of [free columns, each column's splines, the response], weighted.
    """

    def __init__(self, triangle: Floats, free: int, sizes: Sequence[int]) -> None:
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self.count = len(sizes)
        left, singular, right = linalg.svd(triangle[:, :free])
        self.rank = int(np.count_nonzero(singular > _RANK_TOLERANCE * singular[0]))
        self.null_space = right[self.rank :]
        #: The free coefficients' covariance is root @ root.T times the noise variance.
        self.root = right[: self.rank].T / singular[: self.rank]
        rotated = left.T @ triangle[:, free:]
        #: The splines and the response, regressed on the free columns.
        self.explained = self.root @ rotated[: self.rank]
        self._splines = rotated[self.rank :, :-1]
        self._response = rotated[self.rank :, -1]
        self._rounding = 100 * EPS**2 * max(float(triangle[:, -1] @ triangle[:, -1]), 1.0)

    def by_column(self, values: Floats) -> Floats:
        """The sums, over each column's coefficients, of a value for each."""
        return np.asarray(np.bincount(self.owners, values, self.count), dtype=np.float64)

    def at(self, strengths: Floats) -> RidgeFit:
        """The fit with one strength for each column."""
        scales = strengths[self.owners] ** -0.5
        left, singular, right = linalg.svd(self._splines * scales, full_matrices=False, lapack_driver="gesvd")
        projections = left.T @ self._response
        rest = float(((self._response - left @ projections) ** 2).sum()) + self._rounding
        return RidgeFit(scales, right, singular**2, projections, rest)

    def best(self, criterion: str, n: float) -> Floats:
        """The strengths: first the best common multiple on a grid, which finds the global minimum, then each apart."""
        sizes = self.by_column((self._splines**2).sum(axis=0))
        sizes = np.where(sizes > EPS**2 * n, sizes, 1.0)
        n -= self.rank
        if n < 2 or not self._splines.size:
            return np.asarray(sizes * 1e9)
        common = self.at(sizes)
        grid = np.arange(21.0, -56.0, -1.0)
        start = min(grid, key=lambda shift: common.stronger(math.exp(shift)).loss(criterion, n)[0])
        base = common.stronger(math.exp(start)).loss(criterion, n)[0]

        def loss(shifts: Floats) -> tuple[float, Floats]:
            ridge = common.stronger(math.exp(shifts[0])) if self.count == 1 else self.at(sizes * np.exp(shifts))
            value, slopes = ridge.loss(criterion, n)
            return value - base, self.by_column(slopes)

        # Under very strong penalties the loss is flat, and the optimiser would stop where it starts.
        shifts = np.full(self.count, start if self.count == 1 else min(start, 0))
        bounds = [(grid[-1], grid[0])] * self.count
        found = optimize.minimize(loss, shifts, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-11})
        return np.asarray(sizes * np.exp(found.x if found.fun <= 0 else start))
