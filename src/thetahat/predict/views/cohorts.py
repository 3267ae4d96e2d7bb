"""A fitted function of time, averaged over a group's own covariates and over any frailty.

That is direct standardisation (Makuch 1982). It estimates the same curve as the group's Kaplan-Meier estimate does.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr, column
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.optimum import Optimum
from thetahat.findings import all_clear
from thetahat.numerics.arrays import Array
from thetahat.numerics.differences import central_difference
from thetahat.predict.links import move
from thetahat.predict.predictive_bands import error_directions
from thetahat.predict.views.plot_data import Series

#: A time of the grid, and the one before it.
TIME, PREVIOUS = column("#grid time"), column("#previous time")
#: The rows that stand for a group. Each takes an integral if there are latents.
_MOST_ROWS, _MOST_ROWS_WITH_LATENTS = 150, 40
#: The times that stand for its entries.
_ENTRY_TIMES = 20
_FITTING_ROUNDS = 50
#: The step of the delta method's differences, in standard errors.
_STEP = 1e-3
#: An error below this share of its value is the rounding in those differences.
_ROUNDING = 1e-10


def entry_weights(counts: Array, surviving: Array) -> Array:
    """The shares of some rows in the population, given the chance of each to survive to each of equally common entries.

    Late entry hides those who fail early. If it is independent of the covariates, a row and an entry time occur
    together in proportion to share × frequency × chance, which iterative proportional fitting solves.
    """
    shares = counts
    for _ in range(_FITTING_ROUNDS):
        shares = counts / (surviving @ (1 / (shares @ surviving)))
        shares = shares / shares.sum()
    return shares if np.isfinite(shares).all() else counts / counts.sum()


@dataclass(frozen=True)
class Cohort:
    """Rows of covariates, with shares that add up to 1."""

    optimum: Optimum
    rows: Rows
    shares: Array
    seed: int

    @classmethod
    def of(cls, optimum: Optimum, columns: Mapping[str, Array], weights: Array, seed: int) -> Cohort:
        """The distinct rows among these."""
        stacked = np.nan_to_num([np.zeros(len(weights)), *columns.values()])
        _, first, same = np.unique(stacked, axis=1, return_index=True, return_inverse=True)
        rows = Rows(len(first), {key: values[first] for key, values in columns.items()})
        return cls(optimum, rows, np.bincount(same.ravel(), weights) / weights.sum(), seed)

    def by_row(self, exprs: Sequence[Expr], grid: Array, theta: Array | None = None) -> Array:
        """Expressions in the coordinates and in `TIME`, over any latents: shape (expressions, rows, times)."""
        likelihood, count = self.optimum.likelihood, self.rows.size
        theta = self.optimum.theta if theta is None else theta
        columns = {key: values.repeat(len(grid)) for key, values in self.rows.columns.items()}
        columns[TIME.name] = np.tile(grid, count)
        columns[PREVIOUS.name] = np.tile(np.append(grid[0], grid[:-1]), count)
        rows = Rows(count * len(grid), columns)
        if likelihood.factorises:
            found: Array | None = likelihood.evaluate(exprs, theta[None], rows)
        else:
            found = likelihood.predictive(theta, rows, self.seed).expectations(exprs, np.arange(rows.size))
        if found is None:
            raise FitError('The rows of this model depend on each other, so it has no such curve. Plot "qq".')
        return found.reshape(len(exprs), count, len(grid))

    def averages(self, exprs: Sequence[Expr], grid: Array, theta: Array | None = None) -> Array:
        """The same, averaged over the rows."""
        return np.asarray(self.shares @ self.by_row(exprs, grid, theta))

    def thinned(self, survival: Expr, time: float) -> Cohort:
        """Few enough rows to evaluate often: a systematic sample, in the order of their survival at one time."""
        most = _MOST_ROWS if self.optimum.likelihood.factorises else _MOST_ROWS_WITH_LATENTS
        if self.rows.size <= most:
            return self
        order = np.argsort(self.by_row([survival], np.array([time])).ravel(), kind="stable")
        chosen = np.searchsorted(np.cumsum(self.shares[order]), (np.arange(most) + 0.5) / most)
        distinct, counts = np.unique(order[chosen], return_counts=True)
        return replace(self, rows=self.rows.take(distinct), shares=counts / most)

    def before_entry(self, survival: Expr, entry: Array, weights: Array) -> Cohort:
        """The population that these rows came from, by surviving to their entry times."""
        if self.rows.size == 1:
            return self
        middles = (np.arange(_ENTRY_TIMES) + 0.5) / _ENTRY_TIMES
        times = np.quantile(entry, middles, weights=weights, method="inverted_cdf")
        return replace(self, shares=entry_weights(self.shares, self.by_row([survival], times)[0]))

    @np.errstate(all="ignore")
    def curve(
        self,
        exprs: Sequence[Expr],
        grid: Array,
        combine: Callable[[Array], Array],
        level: float,
        ends: tuple[float, float] = (0, 1),
    ) -> Series:
        """A function of the averages, with Wald's band on a scale that keeps it between the `ends`."""
        optimum = self.optimum

        def along(direction: Array, step: float) -> Array:
            return combine(self.averages(exprs, grid, optimum.theta + step * direction))

        values = np.clip(combine(self.averages(exprs, grid)), *ends)
        if not all_clear(optimum.findings) or not np.isfinite(optimum.loglik):
            return Series(grid, values)
        variance = np.zeros(len(grid))
        for direction in error_directions(optimum):
            variance += central_difference(partial(along, direction), _STEP) ** 2
        half_width = special.ndtri((1 + level) / 2) * np.sqrt(variance)
        half_width[half_width < _ROUNDING * np.abs(values)] = 0.0
        low, high = move(values, np.array([-half_width, half_width]), *ends)
        return Series(grid, values, (low, high))
