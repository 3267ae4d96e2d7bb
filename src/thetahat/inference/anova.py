"""Type II tests of the terms of a model's formulas (Fox 2016, Applied Regression Analysis, 8.2 and 15.3).

Each term is tested after all the others, except those that contain it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from thetahat.errors import FitError, ModelError, suggestion
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import Simulated, Solver, refit, replicate
from thetahat.findings import Finding
from thetahat.inference.calibration import BUDGET
from thetahat.inference.coefficients import Coefficients, coordinates_of, estimable, n_estimable, without
from thetahat.inference.hypothesis import best_under
from thetahat.inference.normal_errors import NormalErrors, normal_errors
from thetahat.inference.profiles import beats_maximum
from thetahat.inference.satterthwaite import wald_f
from thetahat.inference.sequential import bartlett_pvalue, may_change_verdict
from thetahat.inference.significance import stopped_short, suits_bartlett
from thetahat.inference.test_result import doubts
from thetahat.numerics.arrays import Array
from thetahat.optimize.approximate import approximate_maxima
from thetahat.optimize.result import OptimizeResult
from thetahat.result import Result
from thetahat.tables.output import make_frame
from thetahat.work import run_each

METHODS = ("auto", "chi2")
#: These give the mean of a statistic on one degree of freedom to 4.5 %.
_BARTLETT_REPS = 1000
#: A table has many terms, so each gets a share of what one test may spend: a second or two.
_TERM_BUDGET = BUDGET / 7


@dataclass(frozen=True, repr=False)
class Anova(Result):
    """Each of `df`, `statistic`, `pvalue`, `method` and `denominator_df` maps a term to its value.

    A term's method is "f", and its statistic F; or "chi2" or "bartlett", and its statistic the likelihood ratio's.
    """

    df: dict[str, int]
    statistic: dict[str, float]
    pvalue: dict[str, float]
    method: dict[str, str]
    #: NaN unless the statistic is F.
    denominator_df: dict[str, float]
    findings: tuple[Finding, ...] = ()
    #: Internal: the library whose frame `table` gives.
    frame: str = field(default="polars", compare=False)

    _exported = ("df", "statistic", "pvalue", "method", "denominator_df", "findings")

    def table(self) -> Any:
        """A frame with the columns term, df, statistic, pvalue, method and denominator_df."""
        columns = {key: list(getattr(self, key).values()) for key in self._exported[:-1]}
        return make_frame({"term": list(self.df), **columns}, self.frame)

    def _text(self) -> str:
        from thetahat.report.regression_text import anova_text

        return anova_text(self)


class TermTest(NamedTuple):
    """One row of the table."""

    df: int
    statistic: float
    pvalue: float
    method: str
    denominator_df: float = np.nan


class _Comparison(NamedTuple):
    """A term's free coefficients, and those of the terms that contain it."""

    label: str
    own: Coefficients
    higher: Coefficients

    @property
    def both(self) -> Coefficients:
        return tuple(sorted(self.own + self.higher))


def anova(optimum: Optimum, method: str, seed: int) -> Anova:
    """The tests of every term but the intercepts."""
    if method not in METHODS:
        raise ModelError(f"anova has no method {method!r}.{suggestion(str(method), METHODS)}")
    comparisons = list(_comparisons(optimum))
    if not comparisons:
        raise ModelError(
            'anova tests the terms of linear(...), and this model has none. Use fit.test, as in fit.test("b = 0").'
        )
    tester = _TermTester(optimum, method, seed)
    tests = run_each(tester.test, comparisons, None, "Testing terms")
    rows = {comparison.label: test for comparison, test in zip(comparisons, tests, strict=True)}
    columns: dict[str, Any] = {key: {term: getattr(row, key) for term, row in rows.items()} for key in TermTest._fields}
    return Anova(**columns, findings=tuple(dict.fromkeys(tester.findings)))


def _comparisons(optimum: Optimum) -> Iterator[_Comparison]:
    """With several predictors, a term is labelled as a coefficient is: z[age]."""
    model = optimum.likelihood.model
    estimated = [predictor for predictor in model.predictors.values() if predictor.name in model.parameters]
    predictors = [predictor for predictor in estimated if any(term.variables for term in predictor.terms)]
    for predictor in predictors:
        own = {term.label: coordinates_of(optimum, predictor.name, term.positions) for term in predictor.terms}
        for term in predictor.terms:
            if term.variables and own[term.label]:
                label = term.label if len(predictors) == 1 else f"{predictor.name}[{term.label}]"
                higher = sorted(at for other in term.contained_in for at in own[other])
                yield _Comparison(label, own[term.label], tuple(higher))


class _TermTester:
    """Fits each reduced model once, and collects the doubts about those fits."""

    def __init__(self, optimum: Optimum, method: str, seed: int) -> None:
        self._optimum = optimum
        self._method = method
        self._seed = seed
        self._errors = normal_errors(Estimates.of(optimum)) if method == "auto" else None
        self._fits: dict[Coefficients, OptimizeResult] = {}
        self.findings = list(doubts(optimum))

    def test(self, comparison: _Comparison) -> TermTest:
        optimum = self._optimum
        df = n_estimable(optimum, comparison.both) - n_estimable(optimum, comparison.higher)
        if df == 0:
            message = f"{comparison.label} adds nothing that the other terms lack, so it has no test."
            self.findings.append(Finding("unidentified", (), message))
            return TermTest(0, np.nan, np.nan, "")
        if optimum.likelihood.is_restricted and optimum.likelihood.fixed_effects[list(comparison.both)].any():
            if self._method == "chi2":
                raise FitError('REML has no likelihood ratio for fixed effects. Use anova(), or fit by method="ml".')
            return _wald_test(optimum, comparison, df)
        larger = self._maximum(comparison.higher, comparison.label)
        smaller = self._maximum(comparison.both, comparison.label)
        if beats_maximum(max(smaller - larger, larger - optimum.value), optimum.value):
            message = f"A model without {comparison.label} fits better than one with it. Try another seed."
            self.findings.append(Finding("not_converged", (), message, grave=True))
        deviance = max(2 * (larger - smaller), 0.0)
        errors = self._errors
        if errors is not None and errors.df[0] > 0 and errors.curve[list(comparison.both)].all():
            return f_test(deviance, 2 * (optimum.value - larger), df, errors)
        pvalue = float(special.chdtrc(df, deviance))
        if self._method == "auto" and may_change_verdict(pvalue) and suits_bartlett(optimum, _TERM_BUDGET):
            mean = self._mean_deviance(comparison)
            if mean > 0:
                return TermTest(df, deviance, float(bartlett_pvalue(deviance, df, mean)), "bartlett")
        return TermTest(df, deviance, pvalue, "chi2")

    def _mean_deviance(self, comparison: _Comparison) -> float:
        """The statistic's mean on data that are drawn without the term. NaN if most fits to them fail."""
        optimum, theta = self._optimum, self._fits[comparison.both].theta[0]
        smaller = partial(without(optimum, comparison.both).maximise, rough=False)
        larger: Solver = partial(approximate_maxima, rough=False)
        if comparison.higher:
            larger = partial(without(optimum, comparison.higher).maximise, rough=False)

        def deviances(reduced: Estimates, rng: np.random.Generator) -> Array:
            full = refit(reduced.likelihood, reduced.theta, larger)
            return np.asarray(2 * np.maximum(full.value - reduced.value, 0))[reduced.converged & full.converged]

        source = Simulated(optimum.likelihood.simulator(), theta)
        drawn = np.concatenate(replicate(source, theta, deviances, _BARTLETT_REPS, self._seed, solver=smaller))
        return float(drawn.mean()) if 2 * len(drawn) > _BARTLETT_REPS else np.nan

    def _maximum(self, dropped: Coefficients, label: str) -> float:
        """The highest value with these coefficients at 0."""
        if not dropped:
            return self._optimum.value
        if dropped not in self._fits:
            best = self._fits[dropped] = best_under(self._optimum, without(self._optimum, dropped), self._seed)
            if np.isfinite(best.value[0]) and stopped_short(best.converged[0], best.decrement[0]):
                message = f"A fit for the test of {label} did not converge, so its statistic may be wrong."
                self.findings.append(Finding("not_converged", (), message, grave=True))
        return float(self._fits[dropped].value[0])


def _wald_test(optimum: Optimum, comparison: _Comparison, df: int) -> TermTest:
    """Of the part of a term and its higher terms that is uncorrelated with the estimates of the higher terms."""
    exprs = [optimum.likelihood.transform.leaf(at) for at in comparison.both]
    gradients = optimum.gradients(exprs)
    covariance = gradients @ optimum.covariance @ gradients.T
    tested = estimable(optimum, comparison.both)
    if comparison.higher:
        higher = estimable(optimum, comparison.higher) @ np.equal.outer(comparison.higher, comparison.both)
        tested, higher = (_standardised(rows, covariance) for rows in (tested, higher))
        tested = np.linalg.svd(tested @ covariance @ higher.T)[0][:, -df:].T @ tested
    found = wald_f(optimum, tested @ gradients, tested @ optimum.values(exprs))
    return TermTest(df, found.statistic, found.pvalue, "f", found.denominator_df)


def _standardised(combinations: Array, covariance: Array) -> Array:
    """The combinations, each scaled to a variance of 1."""
    return np.asarray(combinations / np.sqrt((combinations @ covariance * combinations).sum(axis=1, keepdims=True)))


def f_test(deviance: float, higher_deviance: float, df: int, errors: NormalErrors) -> TermTest:
    """A term's mean square over the full model's residual one. A deviance is n·log of a ratio of sums of squares."""
    n, residual_df = float(errors.n[0]), float(errors.df[0])
    statistic = float(np.expm1(deviance / n) * np.exp(higher_deviance / n) * residual_df / df)
    return TermTest(df, statistic, float(special.fdtrc(df, residual_df, statistic)), "f", residual_df)
