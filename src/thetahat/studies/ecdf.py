"""`ecdf`: the empirical distribution function, with a band that holds everywhere at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thetahat.errors import DataError, listing
from thetahat.findings import Finding, warn_of
from thetahat.numerics.arrays import Array
from thetahat.options import check_level
from thetahat.result import Result
from thetahat.studies.bands import Band, check_shares
from thetahat.studies.observed import observe
from thetahat.tables import make_frame


def ecdf(data: object, column: str | None = None, *, weights: object = None, level: float = 0.95) -> ECDF:
    """The share of the values at or below each point, with Kolmogorov's simultaneous band.

    Args:
        data: A sequence of values, a path, a frame or a dict of columns.
        column: The column to use, if there are several.
        weights: How often each row occurred: a column's name, or a sequence of whole numbers.
        level: The chance that the band holds the whole true function. With tied values it is higher.
    """
    from scipy import stats

    level = check_level(level)
    if not isinstance(column, str | None):
        raise DataError(f"column is the name of a column, not a {type(column).__name__}. Give other options by name.")
    seen = observe([data] if column is None else [data, column], weights)
    if len(seen.names) > 1:
        raise DataError(f"The data have the columns {listing(seen.names)}. Name one: ecdf(data, {seen.names[0]!r}).")
    values, places = np.unique(seen.values[0], return_inverse=True)
    counts = np.cumsum(np.bincount(places, seen.counts))
    n = seen.n
    findings = list(seen.findings)
    margin = float(stats.kstwo.ppf(level, n))
    if margin >= 0.5:
        message = f"With {n} values the band is ±{margin:.2f}, which says next to nothing. Collect more."
        findings.append(Finding("too_few_data", seen.names, message, grave=True))
    warn_of(findings)
    shares = counts / n
    values.flags.writeable = shares.flags.writeable = False
    return ECDF(seen.names[0], values, shares, n, seen.dropped, level, margin, tuple(findings), seen.kind)


@dataclass(frozen=True, eq=False, repr=False)
class ECDF(Result):
    """A step function that rises to `cdf` at each of the distinct `values`. Call it to read it at any points."""

    _exported = ("column", "values", "cdf", "low", "high", "n", "dropped", "level", "margin", "findings")

    column: str
    values: Array
    cdf: Array
    n: int
    dropped: int
    level: float
    #: Half the band's height.
    margin: float
    findings: tuple[Finding, ...]
    _kind: str = "polars"

    def __call__(self, x: ArrayLike) -> Any:
        try:
            points = np.asarray(x, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise DataError(f"The distribution function is read at numbers: {error}") from None
        places = np.searchsorted(self.values, points, "right")
        return np.where(np.isnan(points), np.nan, np.where(places > 0, self.cdf[places - 1], 0.0))[()]

    def band(self, x: ArrayLike) -> Band:
        """The band's limits at any points."""
        shares = self(x)
        return Band(np.maximum(shares - self.margin, 0), np.minimum(shares + self.margin, 1))

    @property
    def low(self) -> Array:
        """The band's lower limit at each of `values`."""
        return self.band(self.values).low

    @property
    def high(self) -> Array:
        """The band's upper limit at each of `values`."""
        return self.band(self.values).high

    def quantile(self, p: ArrayLike) -> Any:
        """The smallest value at which the function reaches `p`."""
        return self.values[np.searchsorted(self.cdf, check_shares("p", p))]

    def table(self) -> Any:
        """A frame with the columns value, cdf, low and high."""
        return make_frame({"value": self.values, "cdf": self.cdf, "low": self.low, "high": self.high}, self._kind)

    def plot(self, ax: Any = None) -> Any:
        """A matplotlib figure of the steps in their band."""
        from thetahat.report.plug_in_plots import plot_ecdf

        return plot_ecdf(self, ax)

    def _text(self) -> str:
        from thetahat.report.plug_in import ecdf_text

        return ecdf_text(self)
