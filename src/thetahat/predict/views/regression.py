"""A response that varies with covariates: fitted values, residuals, and curves with their bands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from thetahat.engine.graph import ONE, Expr, column, column_names, constant, walk
from thetahat.engine.interpreter import on_rows
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.engine.whole_table import UnplacedRowsError
from thetahat.estimate.optimum import Optimum
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.traits import IDENTITY
from thetahat.language.new_rows import covariates
from thetahat.likelihood.ranks import on_turn
from thetahat.numerics.arrays import Array, Index
from thetahat.predict.factor_bands import FactorBands
from thetahat.predict.from_fit import FitPredictor, latent_estimates
from thetahat.predict.views.components import peak_components
from thetahat.predict.views.covariates import CovariateView
from thetahat.predict.views.empirical import Recorded, order_statistic_band, thinned
from thetahat.predict.views.plot_data import Series
from thetahat.tables.data import Data

MOST_CURVES = 8
_MOST_RESIDUALS = 200_000


def normal_qq(residuals: Array, level: float) -> Series:
    """The sorted residuals against normal quantiles, with the pointwise band in which they should fall."""
    scores = np.sort(residuals[np.isfinite(residuals)])
    at = thinned(len(scores))
    p = (at + 0.5) / max(len(scores), 1)
    low, high = special.ndtri(order_statistic_band(p, len(scores), level))
    return Series(special.ndtri(p), scores[at], (low, high))


class RegressionView(CovariateView):
    """One response on the fitted rows. Latents are taken at their conditional estimates."""

    def __init__(self, optimum: Optimum, dataset: Data, which: int, seed: int) -> None:
        super().__init__(optimum, dataset, which, seed)
        self._own = shown = self.factor.distribution.marginal
        if isinstance(shown, Truncated) and (shown.low.by_row or shown.high.by_row):
            shown = shown.inner
        elif (split := shown.late_entry()) and split[1].by_row:
            shown = split[0]
        binomial = shown.binomial_trials()
        #: A number of trials that varies by row, or else 1. The response is shown as a share of it.
        self._trials = trials = binomial.n if binomial and binomial.n.by_row and not binomial.n.has_parameters else ONE
        counted = trials is not ONE
        self._shown = shown.map(lambda expr: ONE if expr is trials else expr) if counted else shown
        self.label = f"{self.factor.label} / {trials.name or 'trials'}" if counted else self.factor.label
        self.binary = not counted and shown.discrete and shown.support()[:2] == (constant(0), ONE)

        recorded = Recorded.of(self.factor, self.rows, unround=True)
        with np.errstate(all="ignore"):
            size = on_rows(trials, self.rows)
            self.data = replace(recorded, low=recorded.low / size, high=recorded.high / size)
        held = covariates([replace(self.factor, distribution=self._shown)])
        varying = [name for name in column_names(held) if name in self.covariates]
        moving = column_names([self._centre])
        uncertain = column_names(expr for expr in held if expr.has_parameters)
        #: The columns that move the centre, or failing that any uncertain argument.
        self.covariates = [n for n in varying if n in moving] or [n for n in varying if n in uncertain]
        self.covariates = list(dict.fromkeys([*self.point_columns, *self.covariates]))
        #: Whether the covariates alone settle the band for a new observation.
        self._is_predictable = not counted and not self.binary and set(varying) <= set(self.covariates)
        gaussian = shown.gaussian()
        known_sd = gaussian and gaussian.link == IDENTITY and not self._is_predictable
        #: Each row's sd, where it comes from a column of its own.
        self.errors = self._values(shown.variance() ** 0.5) if known_sd else None
        #: Whether a curve had to be drawn at the fitted rows, so that no covariate is held.
        self.follows_rows = False
        self._has_factor_bands = optimum.likelihood.factorises and not optimum.likelihood.is_restricted

    @cached_property
    def _point(self) -> tuple[Array, dict[str, int]]:
        likelihood, theta = self.optimum.likelihood, self.optimum.theta
        layout = dict(likelihood.transform.layout)
        if not likelihood.factorises:
            found = latent_estimates(self.optimum)
            for name, latent in likelihood.model.latents.items():
                layout[name], theta = len(theta), np.append(theta, [found[label][0] for label in latent.labels])
        return theta[None], layout

    def _values(self, expr: Expr, rows: Rows | None = None) -> Array:
        theta, layout = self._point
        return np.asarray(program([expr], layout).values(theta, rows or self.rows)[0, 0])

    @cached_property
    def _no_mean(self) -> bool:
        return not np.isfinite(self._values(self._shown.mean())).any()

    @cached_property
    def _centre(self) -> Expr:
        return self._shown.quantile(constant(0.5)) if self._no_mean else self._shown.mean()

    @property
    def drawn(self) -> Sequence[Expr]:
        """The arguments on which the centre depends. The centre itself may hide them in an integral."""
        reached = set(walk([self._centre]))
        return [expr for expr in super().drawn if expr in reached] or [self._centre]

    @property
    def centre_name(self) -> str:
        """What the centre is called: "mean", or "median" for a family that has no mean."""
        return "median" if self._no_mean else "mean"

    def centre(self, rows: Rows | None = None) -> Array:
        """The fitted mean or median, by default on the fitted rows."""
        return self._values(self._centre, rows)

    @cached_property
    def residuals(self) -> tuple[Index, Array]:
        """Rows, each as often as its weight, and their normal scores under the fit (Dunn and Smyth 1996).

        A count, or a censored or rounded value, gets a random score from the range that it allows.
        """
        rng, data = np.random.default_rng(self.seed), Recorded.of(self.factor, self.rows)
        if self.rows.weights is None:
            which = np.arange(self.rows.size)
        elif data.weights.sum() <= _MOST_RESIDUALS:
            which = np.repeat(np.arange(self.rows.size), data.weights.astype(np.intp))
        else:
            which = np.sort(rng.choice(self.rows.size, _MOST_RESIDUALS, p=data.weights / data.weights.sum()))
        own = self._own
        at = column("#at")
        high = data.high

        def values_at(expr: Expr, x: Array) -> Array:
            return self._values(expr, Rows(len(x), {**self.rows.columns, at.name: x}))

        mass = data.seen & (own.discrete | (own.is_semicontinuous & (data.low == 0)))
        low = np.where(mass, data.low - 1 if own.discrete else -np.finfo(float).tiny, data.low)
        if own.period:
            finite_end = np.where(np.isfinite(low), low, high)
            turns = finite_end - values_at(on_turn(own, at), finite_end)
            low, high = low - turns, high - turns
        share = rng.uniform(2.0**-53, 1, len(which))

        def tail(expr: Expr) -> Array:
            first, last = values_at(expr, low), values_at(expr, high)
            return np.logaddexp(np.log1p(-share) + first[which], np.log(share) + last[which])

        with np.errstate(all="ignore"):
            below, above = tail(own.logcdf(at)), tail(own.logsf(at))
            return which, np.where(below < above, special.ndtri_exp(below), -special.ndtri_exp(above))

    def qq(self, level: float) -> Series:
        """The residuals against normal quantiles."""
        return normal_qq(self.residuals[1], level)

    def binned(self, x: Array, rows: Index) -> Series:
        """The mean x and response in up to ten groups of the given rows, by x."""
        x, weights = x[rows], self.data.weights[rows]
        cuts = np.quantile(x, np.linspace(0, 1, int(np.clip(weights.sum() // 15, 3, 10)) + 1)[1:-1])
        few = len(np.unique(x)) <= 10
        groups = np.unique(x if few else np.searchsorted(cuts, x), return_inverse=True)[1]
        means = [np.bincount(groups, weights * v) / np.bincount(groups, weights) for v in (x, self.data.low[rows])]
        return Series(means[0], means[1])

    def layout(self, x: str | None = None) -> tuple[str | None, str | None, list[str]]:
        """The covariate for the x axis, one that splits the rows into a few curves, and the rest."""
        distinct = {key: len(np.unique(self.rows.columns[key])) for key in self.covariates}
        keys = sorted(distinct, key=lambda key: (self.levels(key) is not None, -distinct[key]))
        keys = [key for key in keys if self.levels(key) is None or self.name(key) not in keys]
        x = x or next(iter(keys), None)
        rest = [key for key in keys if key != x]
        few = [key for key in rest if distinct[key] <= (4 if self.levels(key) is None else MOST_CURVES)]
        by = few[0] if few and len(rest) == 1 else None
        return x, by, [key for key in rest if key != by]

    def groups(self, by: str | None) -> Index:
        """For each row, the position of its curve."""
        if by is None:
            return np.zeros(self.rows.size, np.intp)
        return np.unique(self.places(by, self.rows.columns[by]), return_inverse=True)[1]

    def centres(self, rows: Rows, level: float) -> Array:
        if self._has_factor_bands:
            bands = FactorBands(self.optimum, self.which, rows, level, self._shown)
            ends = np.full((2, rows.size), np.nan) if self._no_mean else bands.for_mean()
            return np.array([[self.centre(rows), *ends]])
        averaged = FitPredictor(self.optimum, self.dataset, self.seed).response_bands(self.which, rows, level)
        counts = np.array([[averaged.moments()[0], *averaged.for_mean()]])
        return np.asarray(counts / on_rows(self._trials, rows))

    def curves(self, x: str, by: str | None, held: Mapping[str, float], level: float) -> list[Series]:
        """The fitted centre along x, for each value of `by`. With latents it is that of a new group."""
        values = self.distinct(by) if by else np.empty(0)
        settings = [{**held, by: value} for value in values] if by else [held]
        try:
            curves = [self._curve(x, setting, level) for setting in settings]
        except UnplacedRowsError:  # a convolution has no values between its rows
            self.follows_rows = True
            curves = self._curves_at_rows(x, by, level)
        curves = [replace(curve, x=self.places(x, curve.x)) for curve in curves]
        if by is None:
            return curves
        return [replace(curve, name=self.setting_text(by, v)) for curve, v in zip(curves, values, strict=True)]

    def components(self, x: str, held: Mapping[str, float]) -> list[Series]:
        """Along x: the mean of each component of a mixture, or else the peaks of the curve and their background."""
        likelihood = self.optimum.likelihood
        if self.is_discrete(x) or not likelihood.factorises or needs_all_rows([self._centre]):
            return []
        grid, rows = self._grid_rows(x, held)
        parts = [part.mean() for _, part in self._shown.mixture_components()]
        if sum(part.has_parameters for part in parts) > 1:  # a mass at 0 is no curve
            return [Series(grid, self._values(part, rows), name=f"component {k}") for k, part in enumerate(parts, 1)]
        if likelihood.model.predictors:  # the terms of a spline look like peaks
            return []
        return peak_components(self._centre, grid, lambda expr: self._values(expr, rows))

    def _curves_at_rows(self, x: str, by: str | None, level: float) -> list[Series]:
        whole = self._along(self.rows.columns[x], self.rows, level)
        order = np.argsort(whole.x, kind="stable")
        groups = self.groups(by)[order]
        curves = []
        for rows in (order[groups == group] for group in np.unique(groups)):
            bands = [ends and (ends[0][rows], ends[1][rows]) for ends in (whole.band, whole.prediction_band)]
            curves.append(Series(whole.x[rows], whole.y[rows], bands[0], bands[1]))
        return curves

    def _curve(self, x: str, held: Mapping[str, float], level: float) -> Series:
        return self._along(*self._grid_rows(x, held), level)

    def _grid_rows(self, x: str, held: Mapping[str, float]) -> tuple[Array, Rows]:
        grid = self.grid(x)
        columns = {key: np.full(len(grid), value) for key, value in held.items()}
        return grid, Rows(len(grid), columns | {x: grid})

    def _along(self, grid: Array, rows: Rows, level: float) -> Series:
        if not self._has_factor_bands:
            predictor = FitPredictor(self.optimum, self.dataset, self.seed)
            found = predictor.columns(self.which, replace(self.dataset, rows=rows, kept=None, steps=None), level)
            size = on_rows(self._trials, rows)
            for_new = (found["low"], found["high"]) if self._is_predictable else None
            return Series(grid, found["mean"] / size, (found["mean_low"] / size, found["mean_high"] / size), for_new)
        bands = FactorBands(self.optimum, self.which, rows, level, self._shown)
        for_mean = None if self._no_mean else bands.for_mean()
        for_new = bands.for_observation(self.seed) if self._is_predictable else None
        return Series(grid, self.centre(rows), for_mean, for_new)
