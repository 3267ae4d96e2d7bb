"""Any expression of a fit on new rows, with a band that stays in its range.

Over latents, a function of a response is that of the mixture: the survival is E[S], and the hazard is E[h·S]/E[S].
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, column, substitute, unknowns
from thetahat.engine.interpreter import on_rows
from thetahat.engine.ops import exp, times
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.estimate.optimum import Optimum
from thetahat.language.summaries import ResponseSummary, SummaryFunction, survival
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.roots import real_zero
from thetahat.predict.factor_bands import SIDES, FactorBands
from thetahat.predict.links import fixed_ends
from thetahat.predict.predictive_bands import PredictiveBands
from thetahat.predict.targets import AT, PredictedExpression


def expression_bands(
    optimum: Optimum, text: str, rows: Rows, level: float, seed: int = 0, at: Array | None = None
) -> Array:
    """The estimate, its standard error and the ends of its band, shape (4, rows). `at` has one value for each row."""
    if at is not None:
        rows = Rows(rows.size, {**rows.columns, AT: np.asarray(at, dtype=float)})
    target = PredictedExpression(optimum.likelihood.model, text, optimum.likelihood.rows)
    return target_bands(optimum, target, rows, level, seed)


@np.errstate(all="ignore")
def target_bands(optimum: Optimum, target: PredictedExpression, rows: Rows, level: float, seed: int) -> Array:
    """The same, for an expression that has been read."""
    which = next(at for at, factor in enumerate(optimum.likelihood.observations) if factor.by_row)
    limits = target.limits(rows)
    if target.has_latents:
        mixture = _OverLatents(optimum, rows, seed)
        expr = mixture.linearised(target)
        averaged = PredictiveBands(optimum, which, mixture.rows, level, seed, target=(expr, *limits))
        estimate, _, variance = averaged.moments()
        low, high = averaged.for_mean()
        estimate = np.where(np.isinf(mixture.estimate), mixture.estimate, estimate)
    else:
        expr = optimum.likelihood.transform.rewrite(target.expr)
        bands = _ExpressionBands(optimum, which, rows, level, expr, limits)
        estimate, variance = bands.estimate()
        low, high = bands.for_mean()
    # A step function of the parameters, such as a quantile of counts, has no error that a slope would show.
    is_step = expr.has_parameters and all(slope is ZERO for slope in gradient(expr, unknowns([expr])))
    errors = np.where(is_step | ~np.isfinite(estimate), np.nan, [np.sqrt(variance), low, high])
    return np.vstack([estimate, errors])


class _ExpressionBands(FactorBands):
    """The bands of a mean, for another expression in the coordinates."""

    def __init__(
        self, optimum: Optimum, which: int, rows: Rows, level: float, expr: Expr, limits: tuple[Array, Array]
    ) -> None:
        super().__init__(optimum, which, rows, level)
        self._mean = expr
        self._limits = limits
        self._gaussian = None

    @cached_property
    def _range(self) -> dict[int, Array]:
        return dict(zip(SIDES, self._limits, strict=True))


class _OverLatents:
    """Turns an expression into one whose mean over the latents has its value and its slopes at the estimate."""

    def __init__(self, optimum: Optimum, rows: Rows, seed: int) -> None:
        self._optimum = optimum
        self._seed = seed
        #: The rows, with a column for each number that is held at its value at the estimate.
        self.rows = rows
        self.estimate = np.full(rows.size, np.nan)

    def _mean(self, expr: Expr, rows: Rows | None = None) -> Array:
        likelihood = self._optimum.likelihood
        predictive = likelihood.predictive(self._optimum.theta, rows or self.rows, self._seed)
        return predictive.expression_moments(likelihood.transform.rewrite(expr)).mean

    def _held(self, values: Array) -> Expr:
        name = f"#held{len(self.rows.columns)}"
        self.rows = Rows(self.rows.size, {**self.rows.columns, name: values})
        return column(name)

    def linearised(self, target: PredictedExpression) -> Expr:
        """In the coordinates."""
        nodes = list(target.summaries)
        parts = [self._summary(summary) for summary in target.summaries.values()]
        values = {node: value for node, (value, _) in zip(nodes, parts, strict=True)}
        outer, *slopes = substitute([target.outer, *gradient(target.outer, nodes)], values)
        if not outer.has_parameters:
            self.estimate = on_rows(outer, self.rows)
        changes = (times(slope, change) for slope, (_, change) in zip(slopes, parts, strict=True))
        return self._optimum.likelihood.transform.rewrite(sum(changes, outer))

    def _summary(self, summary: ResponseSummary) -> tuple[Expr, Expr]:
        """The mixture's value, and its influence function: an expression of mean 0 that carries its slopes."""
        if summary.function is SummaryFunction.QUANTILE:
            return self._quantile(summary)
        if summary.function is SummaryFunction.HAZARD:
            at_risk = summary.at_risk
            share = self._held(self._mean(at_risk))
            value = self._held(self._mean(times(summary.expr, at_risk) / share))
            return value, times(summary.expr - value, at_risk) / share
        if summary.function is SummaryFunction.SD:
            square = summary.expr**2 + (summary.mean - self._held(self._mean(summary.mean))) ** 2
            value = self._held(np.sqrt(self._mean(square)))
            return value, (square - value**2) / (2 * value)
        value = self._held(self._mean(summary.expr))
        return value, summary.expr - value

    def _quantile(self, summary: ResponseSummary) -> tuple[Expr, Expr]:
        distribution = summary.distribution
        if distribution.discrete or summary.argument.has_parameters:
            raise ModelError(
                "Over latents, a quantile is predicted only for a continuous response and a known probability. "
                "Predict cdf(...) at some values, or use the columns low and high that predict gives without `of`."
            )
        point = column("#point")
        wanted = on_rows(1 - summary.argument, self.rows)
        never = self._mean(exp(distribution.log_mass_at_infinity())) >= wanted
        low, high = fixed_ends(distribution, self.rows)
        inside = np.flatnonzero(~never & (wanted < 1))

        def excess(some: Index, points: Array) -> tuple[Array, Array]:
            chosen = inside[some]
            rows = Rows(len(chosen), {**self.rows.take(chosen).columns, point.name: points})
            above = self._mean(survival(distribution, point), rows)
            return np.log(wanted[chosen] / above), self._mean(exp(distribution.logpdf(point)), rows) / above

        values = np.where(never, high, low)
        if len(inside):
            values[inside] = real_zero(excess, low[inside], high[inside], self._mean(summary.expr)[inside])
        value = self._held(values)
        density = self._held(self._mean(exp(distribution.logpdf(value))))
        return value, times(survival(distribution, value) - (1 - summary.argument), 1 / density)
