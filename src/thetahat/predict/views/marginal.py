"""A response that has the same distribution on every row, beside its data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import Expr, column, is_costly
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.base import Distribution
from thetahat.families.traits import ProbabilityPaper, StandardLaw
from thetahat.findings import all_clear
from thetahat.language.factor import Factor
from thetahat.language.new_rows import covariates
from thetahat.likelihood.ranks import on_turn
from thetahat.numerics.arrays import Array
from thetahat.predict.delta_method import only_kinked, propagate, working_covariance
from thetahat.predict.links import fixed_ends, move
from thetahat.predict.row_profiles import profile_rows
from thetahat.predict.views.empirical import (
    Recorded,
    Steps,
    estimate_steps,
    needs_log_scale,
    order_statistic_band,
    sample_histogram,
)
from thetahat.predict.views.plot_data import Histogram, Limits, Series

_AT = column("#at")
_MOST_PROFILED, _MOST_BARS = 5_000, 80


@dataclass(frozen=True)
class DensityPlot:
    """A histogram and the fitted density. With `logged`, both are per unit of the logarithm.

    For counts they are the observed and the fitted share of each bin.
    """

    data: Histogram
    fit: Series
    components: Sequence[Series] = ()
    logged: bool = False


@dataclass(frozen=True)
class Paper:
    """A scale of probability on which a family's distribution functions are straight lines, and its inverse."""

    name: str
    logged: bool
    forward: Callable[[Array], Array]
    back: Callable[[Array], Array]


#: A standard distribution's paper: its names on a linear and on a log scale, its quantile function and its cdf.
_PAPERS: dict[StandardLaw, tuple[str, str, Callable[[Array], Array], Callable[[Array], Array]]] = {
    StandardLaw.NORMAL: ("normal", "lognormal", special.ndtri, special.ndtr),
    StandardLaw.LOGISTIC: ("logistic", "log-logistic", special.logit, special.expit),
    StandardLaw.SMALLEST_EXTREME_VALUE: (
        "extreme value",
        "Weibull",
        lambda p: np.log(-np.log1p(-p)),
        lambda z: -np.expm1(-np.exp(z)),
    ),
    StandardLaw.LARGEST_EXTREME_VALUE: (
        "Gumbel",
        "Fréchet",
        lambda p: -np.log(-np.log(p)),
        lambda z: np.exp(-np.exp(-z)),
    ),
}


def paper_of(distribution: Distribution, logged: bool) -> Paper:
    """The family's probability paper, or else the normal or lognormal one."""
    paper = distribution.probability_paper() or ProbabilityPaper(StandardLaw.NORMAL, logged)
    linear_name, log_name, forward, back = _PAPERS[paper.standard]
    return Paper(log_name if paper.logarithmic else linear_name, paper.logarithmic, forward, back)


def without_entry(factor: Factor, rows: Rows) -> tuple[Distribution, Array | None]:
    """The distribution before any late entry, and each row's entry time if it has one."""
    distribution = factor.distribution.marginal
    if (split := distribution.late_entry()) and not factor.is_between:
        whole, entry = split
        if entry.by_row and not entry.has_parameters:
            return whole, on_rows(entry, rows)
    return distribution, None


def marginal_of(optimum: Optimum, which: int) -> MarginalView | None:
    """The view, or None if the distribution varies by row other than through late entry."""
    factor = optimum.likelihood.observations[which]
    distribution, entry = without_entry(factor, factor.own(optimum.likelihood.rows))
    if any(expr.by_row for expr in covariates([replace(factor, distribution=distribution)])):
        return None
    return MarginalView(optimum, which, distribution, entry)


class MarginalView:
    """The fitted distribution of one response, and the estimate that assumes no family."""

    def __init__(self, optimum: Optimum, which: int, distribution: Distribution, entry: Array | None) -> None:
        factor = optimum.likelihood.observations[which]
        self.optimum, self.distribution, self.entry = optimum, distribution, entry
        self.label = factor.label
        self.data = Recorded.of(factor, factor.own(optimum.likelihood.rows), unround=True)
        #: Whether the values are neither censored nor truncated.
        self.complete = bool(self.data.seen.all()) and entry is None
        if distribution.period and self.complete:
            turned = self._at(on_turn(distribution, _AT), self.data.low)
            self.data = replace(self.data, low=turned, high=turned)
        ends = np.concatenate([self.data.low, self.data.high])
        #: The finite values and limits in the data.
        self.values = ends[np.isfinite(ends)]

    def _at(self, expr: Expr, points: Array) -> Array:
        rows = Rows(len(points), {_AT.name: np.ascontiguousarray(points, dtype=float)})
        return np.asarray(self.optimum.likelihood.evaluate([expr], self.optimum.theta[None], rows)[0, 0])

    def cdf(self, values: Array) -> Array:
        """The fitted distribution function."""
        return np.exp(self._at(self.distribution.logcdf(_AT), values))

    def quantile(self, p: Array) -> Array:
        """The fitted quantiles."""
        return self._at(self.distribution.quantile(_AT), p)

    @cached_property
    def steps(self) -> Steps:
        """The Kaplan-Meier or Turnbull estimate. Before the first late entry the fitted model has to stand in."""
        steps = estimate_steps(self.data, self.entry)
        if self.entry is None:
            return steps
        early = self.cdf(self.entry.min(keepdims=True))[0]
        return replace(steps, before=early + (1 - early) * steps.before, after=early + (1 - early) * steps.after)

    @property
    def _is_positive(self) -> bool:
        return bool(self._at(self.distribution.support()[0], np.zeros(1))[0] >= 0)

    @property
    def paper(self) -> Paper:
        """The family's probability paper, or else the normal or lognormal one."""
        return paper_of(self.distribution, self._is_positive and bool((self.steps.stop > 0).all()))

    @cached_property
    def bins(self) -> Histogram | None:
        """The data as a histogram, if they came as one: in finite bins that do not overlap."""
        if self.data.seen.any() or self.entry is not None or self.distribution.discrete:
            return None
        edges = np.unique([self.data.low, self.data.high])
        overlap = np.searchsorted(edges, self.data.high) - np.searchsorted(edges, self.data.low) > 1
        if not np.isfinite(edges).all() or overlap.any():
            return None
        return Histogram.of((self.data.low + self.data.high) / 2, edges, self.data.weights)

    def density(self) -> DensityPlot:
        """The histogram of a complete or binned sample. A hurdle's zeros have no density, so they are left out."""
        if self.distribution.discrete:
            return self._masses()
        values, weights = self.data.low, self.data.weights
        if self.distribution.is_semicontinuous and values.any():
            values, weights = values[values != 0], weights[values != 0]
        logged = not self.bins and needs_log_scale(values)
        bars = self.bins or sample_histogram(np.log(values) if logged else values, weights, self.data.weights.sum())
        margin = np.ptp(bars.edges) / 15
        grid = np.linspace(bars.edges[0] - margin, bars.edges[-1] + margin, 500)
        if logged:
            grid = np.exp(grid)
            bars = replace(bars, edges=np.exp(bars.edges))
        terms = [ops.exp(self.distribution.logpdf(_AT))]
        if not self.distribution.is_semicontinuous:  # whose components are the zeros and the curve itself
            terms += [weight * ops.exp(part.logpdf(_AT)) for weight, part in self.distribution.mixture_components()]
        fit, *components = (Series(grid, self._at(term, grid) * (grid if logged else 1)) for term in terms)
        return DensityPlot(bars, fit, components, logged)

    def _masses(self) -> DensityPlot:
        values, weights = self.data.low, self.data.weights
        low, high = np.quantile(values, [0, 0.99], weights=weights, method="inverted_cdf")
        first, last = np.nan_to_num(self.quantile(np.array([0.002, 0.998])), nan=low, posinf=high)
        low, high = min(low, first), min(max(values.max(), last), 2 * high - low + 5)
        width = math.ceil((high - low + 1) / _MOST_BARS)
        edges = np.arange(low, high + width + 1, width) - 0.5
        bars = Histogram.of(values, edges, weights)
        fit = self.bin_probabilities(edges)
        below = [weight * ops.exp(part.logcdf(_AT)) for weight, part in self.distribution.mixture_components()]
        components = [Series(fit.x, np.diff(self._at(term, edges))) for term in below]
        return DensityPlot(replace(bars, heights=bars.heights * width), fit, components)

    def bin_probabilities(self, edges: Array) -> Series:
        """The fitted probability of each bin, at its middle."""
        return Series((edges[:-1] + edges[1:]) / 2, np.diff(self.cdf(edges)))

    def quantiles(self, p: Array, level: float) -> Series:
        """Quantiles at increasing probabilities, named by their band's method: the profile, unless that is slow."""
        optimum = self.optimum
        expr = self.distribution.quantile(_AT)
        bare = Series(p, self.quantile(p))
        if self.distribution.discrete or not expr.has_parameters or not all_clear(optimum.findings):
            return bare
        roots = special.ndtri((1 + level) / 2) * np.array([-1.0, 1.0])
        slow = is_costly([expr])
        regular = not optimum.doubtful.any() or only_kinked(optimum)
        if regular and (slow or only_kinked(optimum) or optimum.likelihood.rows.size > _MOST_PROFILED):
            rows = Rows(len(p), {_AT.name: p})
            variances = propagate(optimum, [expr], rows, working_covariance(optimum)).covariance[:, 0, 0]
            low, high = move(bare.y, roots[:, None] * np.sqrt(np.abs(variances)), *fixed_ends(self.distribution, rows))
            return replace(bare, band=(low, high), name="Wald")
        if slow or optimum.has(Status.NONREGULAR):
            return bare
        return replace(bare, band=self._profiled(expr, p, bare.y, roots), name="profile")

    def _profiled(self, expr: Expr, p: Array, fitted: Array, roots: Array) -> Limits:
        """Ends at some of the probabilities. In between, their distance from the fit is interpolated."""
        scale = special.logit(p)
        knots = np.linspace(scale[0], scale[-1], 25)
        rows, centre = Rows(len(knots), {_AT.name: special.expit(knots)}), self.quantile(special.expit(knots))
        positive = self._is_positive and centre.min() > 0
        ends = profile_rows(self.optimum, ops.log(expr) if positive else expr, rows, roots).target.reshape(2, -1)
        with np.errstate(all="ignore"):
            offsets = [np.interp(scale, knots, end - (np.log(centre) if positive else centre)) for end in ends]
            low, high = (fitted * np.exp(offset) if positive else fitted + offset for offset in offsets)
        return low, high

    def qq(self, level: float) -> Series:
        """The data against the fitted quantiles, with a pointwise band if the sample is complete."""
        points = self.steps.points()
        found = Series(self.quantile(points.y), points.x)
        if not self.complete:
            return found
        low, high = order_statistic_band(points.y, self.data.weights.sum(), level)
        return replace(found, band=(self.quantile(low), self.quantile(high)))

    def on_paper(self, level: float) -> tuple[Series, Series]:
        """The fitted quantiles and the data, each against its height on the probability paper."""
        paper = self.paper
        points = self.steps.points()
        p = points.y
        top = max(0.98, (1 + p.max(initial=0)) / 2)
        if len(p) and p.max() < 0.3:  # few have failed, so the upper part of the paper would be bare
            top = 0.6
        low, high = paper.forward(np.array([min(0.02, p.min(initial=1) / 2), top]))
        heights = np.linspace(low, high, 120)
        return replace(self.quantiles(paper.back(heights), level), x=heights), Series(paper.forward(p), points.x)

    def return_levels(self, level: float, rate: float = 1.0) -> tuple[Series, Series]:
        """The fitted quantiles and the data, each against its return period, at `rate` observations a year."""
        points = self.steps.points()
        longest = max(rate * 10 ** max(2.5, np.ceil(np.log10(4 * self.data.weights.sum() / rate))), 10)
        periods = 1 + np.geomspace(0.02, longest - 1, 150)
        fitted = replace(self.quantiles(1 - 1 / periods, level), x=periods / rate)
        return fitted, Series(1 / (1 - points.y) / rate, points.x)

    def observed_tail(self, upper: bool) -> Series:
        """The estimated probability of each value or more, or of each value or less."""
        steps = self.steps
        if self.distribution.discrete:
            below = Series(steps.stop, steps.before if upper else steps.after)
        else:
            below = steps.points()
        shares = 1 - below.y if upper else below.y
        shown = np.isfinite(below.x) & (shares > 0)
        return Series(below.x[shown], shares[shown])

    def fitted_tail(self, values: Array, upper: bool) -> Series:
        """The same under the fit."""
        step = 1 if self.distribution.discrete else 0
        return Series(values, 1 - self.cdf(values - step) if upper else self.cdf(values))
