"""A response that has the same distribution on every row, beside its data."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import Expr, column, walk
from thetahat.engine.interpreter import on_rows
from thetahat.engine.opaque import opaque_functions
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.base import Distribution
from thetahat.families.combinators.mixture import Mixture
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.derived import INF
from thetahat.families.member import Member
from thetahat.findings import all_clear
from thetahat.language.new_rows import covariates
from thetahat.numerics.arrays import Array
from thetahat.predict.delta_method import only_kinked, propagate, working_covariance
from thetahat.predict.links import fixed_ends, move
from thetahat.predict.row_profiles import profile_rows
from thetahat.predict.views.empirical import Recorded, Steps, estimate_steps, histogram, is_multiplicative

_AT = column("#at")
_MOST_PROFILED, _MOST_BARS = 5_000, 80


@dataclass(frozen=True)
class Density:
    """A histogram and the fitted density. With `logged`, both are per unit of the logarithm."""

    edges: Array
    heights: Array
    grid: Array
    density: Array
    components: list[Array]
    logged: bool
    #: The observations that the histogram leaves out.
    hidden: int


@dataclass(frozen=True)
class Masses:
    """The observed and the fitted share of each run of `width` counts, which starts at `values`."""

    values: Array
    width: int
    observed: Array
    fitted: Array
    hidden: int


@dataclass(frozen=True)
class Quantiles:
    """Fitted quantiles with a pointwise band, and how that was found. With no band the method is empty."""

    p: Array
    fitted: Array
    low: Array
    high: Array
    method: str


@dataclass(frozen=True)
class Paper:
    """A scale of probability on which a family's distribution functions are straight lines, and its inverse."""

    name: str
    logged: bool
    forward: Callable[[Array], Array]
    back: Callable[[Array], Array]


_NORMAL = Paper("normal", False, special.ndtri, special.ndtr)
_WEIBULL = Paper("Weibull", True, lambda p: np.log(-np.log1p(-p)), lambda z: -np.expm1(-np.exp(z)))
_GUMBEL = Paper("Gumbel", False, lambda p: -np.log(-np.log(p)), lambda z: np.exp(-np.exp(-z)))
_PAPERS = {
    **dict.fromkeys(("weibull", "exponential", "rayleigh", "gompertz"), _WEIBULL),
    **dict.fromkeys(("gumbel", "gev"), _GUMBEL),
    "normal": _NORMAL,
    "logistic": Paper("logistic", False, special.logit, special.expit),
    "loglogistic": Paper("log-logistic", True, special.logit, special.expit),
}


def marginal_of(optimum: Optimum, which: int) -> Marginal | None:
    """The view, or None if the distribution varies by row other than through late entry."""
    law = optimum.likelihood.observations[which]
    distribution, entry = law.distribution.marginal, None
    late = isinstance(distribution, Truncated) and distribution.low.by_row and not distribution.low.has_parameters
    if late and isinstance(distribution, Truncated) and distribution.high is INF and law.kind != "between":
        entry, distribution = on_rows(distribution.below, optimum.likelihood.rows), distribution.inner
    if any(expr.by_row for expr in covariates([replace(law, distribution=distribution)])):
        return None
    return Marginal(optimum, which, distribution, entry)


class Marginal:
    """The fitted distribution of one response, and the estimate that assumes no family."""

    def __init__(self, optimum: Optimum, which: int, distribution: Distribution, entry: Array | None) -> None:
        law = optimum.likelihood.observations[which]
        self.optimum, self.distribution, self.entry = optimum, distribution, entry
        self.label, self.data = law.label, Recorded.of(law, optimum.likelihood.rows, unround=True)
        #: Whether the values are a plain sample of the distribution.
        self.complete = bool(self.data.seen.all()) and entry is None
        if isinstance(distribution, Member) and (period := distribution.family.period) and self.complete:
            start = self._at(distribution.span()[0], np.zeros(1))
            turned = start + (self.data.low - start) % period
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
    def paper(self) -> Paper:
        """The probability paper that suits the family."""
        positive = self._at(self.distribution.support()[0], np.zeros(1))[0] >= 0 and (self.steps.stop > 0).all()
        other = replace(_NORMAL, name="lognormal", logged=True) if positive else _NORMAL
        return _PAPERS.get(self.distribution.name, other)

    def density(self) -> Density:
        """The histogram of a complete sample. A hurdle's zeros have no density, so they are left out."""
        shown = (self.data.low != 0) | (not self.distribution.hurdle) | (self.data.low == 0).all()
        values, weights, total = self.data.low[shown], self.data.weights[shown], self.data.weights.sum()
        logged = bool(values.min() > 0 and is_multiplicative(values) and values.max() > 20 * np.median(values))
        edges, counts = histogram(np.log(values) if logged else values, weights)
        grid = np.linspace(edges[0] - np.ptp(edges) / 15, edges[-1] + np.ptp(edges) / 15, 500)
        grid, heights = np.exp(grid) if logged else grid, counts / total / np.diff(edges)
        terms = [ops.exp(self.distribution.logpdf(_AT))]
        if type(law := self.distribution) is Mixture:
            terms += [w * ops.exp(part.logpdf(_AT)) for w, part in zip(law.weights, law.components, strict=True)]
        curves = [self._at(term, grid) * (grid if logged else 1) for term in terms]
        edges = np.exp(edges) if logged else edges
        return Density(edges, heights, grid, curves[0], curves[1:], logged, round(total - counts.sum()))

    def masses(self) -> Masses:
        """The shares of a complete sample of counts."""
        values, weights = self.data.low, self.data.weights
        low, high = np.quantile(values, [0, 0.99], weights=weights, method="inverted_cdf")
        first, last = np.nan_to_num(self.quantile(np.array([0.002, 0.998])), nan=low, posinf=high)
        low, high = min(low, first), min(max(values.max(), last), 2 * high - low + 5)
        width = math.ceil((high - low + 1) / _MOST_BARS)
        edges = np.arange(low, high + width + 1, width) - 0.5
        counts = np.histogram(values, edges, weights=weights)[0]
        hidden = round(weights.sum() - counts.sum())
        return Masses(edges[:-1] + 0.5, width, counts / weights.sum(), np.diff(self.cdf(edges)), hidden)

    def quantiles(self, p: Array, level: float) -> Quantiles:
        """Quantiles at increasing probabilities. The band is the profile's, unless that would take long."""
        optimum, expr, fitted = self.optimum, self.distribution.quantile(_AT), self.quantile(p)
        if self.distribution.discrete or not expr.has_parameters or not all_clear(optimum.findings):
            return Quantiles(p, fitted, fitted * np.nan, fitted * np.nan, "")
        roots = special.ndtri((1 + level) / 2) * np.array([-1.0, 1.0])
        slow = opaque_functions([expr]) or any(node.op.name in ("root", "log_integral") for node in walk([expr]))
        regular = not optimum.doubtful.any() or only_kinked(optimum)
        if not regular or not (slow or only_kinked(optimum) or optimum.likelihood.rows.size > _MOST_PROFILED):
            if slow or optimum.has(Status.NONREGULAR):
                return Quantiles(p, fitted, fitted * np.nan, fitted * np.nan, "")
            return Quantiles(p, fitted, *self._profiled(expr, p, fitted, roots), "profile")
        rows = Rows(len(p), {_AT.name: p})
        errors = np.sqrt(np.abs(propagate(optimum, [expr], rows, working_covariance(optimum)).covariance[:, 0, 0]))
        low, high = move(fitted, roots[:, None] * errors, *fixed_ends(self.distribution, rows))
        return Quantiles(p, fitted, low, high, "Wald")

    def _profiled(self, expr: Expr, p: Array, fitted: Array, roots: Array) -> tuple[Array, Array]:
        """Ends at some of the probabilities. In between, their distance from the fit is interpolated."""
        scale = special.logit(p)
        knots = np.linspace(scale[0], scale[-1], 25)
        rows, centre = Rows(len(knots), {_AT.name: special.expit(knots)}), self.quantile(special.expit(knots))
        positive = self._at(self.distribution.support()[0], np.zeros(1))[0] >= 0 and centre.min() > 0
        ends = profile_rows(self.optimum, ops.log(expr) if positive else expr, rows, roots).target.reshape(2, -1)
        with np.errstate(all="ignore"):
            offsets = [np.interp(scale, knots, end - (np.log(centre) if positive else centre)) for end in ends]
            low, high = (fitted * np.exp(offset) if positive else fitted + offset for offset in offsets)
        return low, high

    def envelope(self, p: Array, level: float) -> tuple[Array, Array]:
        """Between which values the order statistics at these plotting positions fall, each with that probability."""
        n = self.data.weights.sum()
        low, high = (self.quantile(rank_quantile(p, n, tail)) for tail in ((1 - level) / 2, (1 + level) / 2))
        return low, high


def rank_quantile(p: Array, n: float, tail: float) -> Array:
    """A quantile of the uniform order statistic whose plotting position among n is p."""
    return np.asarray(special.betaincinv(n * p + 0.5, n * (1 - p) + 0.5, tail))
