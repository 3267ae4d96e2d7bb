"""Type II tests of the terms of a model's formulas (Fox 2016, Applied Regression Analysis, 8.2 and 15.3).

Each term is tested after all the others, except those that contain it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from thetahat.errors import ModelError, suggestion
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.findings import Finding
from thetahat.inference.coefficients import Coefficients, coordinates_of, estimable, without
from thetahat.inference.hypothesis import best_under
from thetahat.inference.normal_errors import NormalErrors, normal_errors
from thetahat.inference.profiles import beats_maximum
from thetahat.inference.significance import stopped_short
from thetahat.inference.test_result import doubts
from thetahat.optimize.result import OptimizeResult
from thetahat.result import Result
from thetahat.tables.output import make_frame

METHODS = ("auto", "chi2")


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
    rows = {comparison.label: tester.test(comparison) for comparison in comparisons}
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
        df = len(estimable(optimum, comparison.both)) - len(estimable(optimum, comparison.higher))
        if df == 0:
            message = f"{comparison.label} adds nothing that the other terms lack, so it has no test."
            self.findings.append(Finding("unidentified", (), message))
            return TermTest(0, np.nan, np.nan, "")
        larger = self._maximum(comparison.higher, comparison.label)
        smaller = self._maximum(comparison.both, comparison.label)
        if beats_maximum(max(smaller - larger, larger - optimum.value), optimum.value):
            message = f"A model without {comparison.label} fits better than one with it. Try another seed."
            self.findings.append(Finding("not_converged", (), message, grave=True))
        deviance = max(2 * (larger - smaller), 0.0)
        errors = self._errors
        if errors is not None and errors.df[0] > 0 and errors.curve[list(comparison.both)].all():
            return f_test(deviance, 2 * (optimum.value - larger), df, errors)
        return TermTest(df, deviance, float(special.chdtrc(df, deviance)), "chi2")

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


def f_test(deviance: float, higher_deviance: float, df: int, errors: NormalErrors) -> TermTest:
    """A term's mean square over the full model's residual one. A deviance is n·log of a ratio of sums of squares."""
    n, residual_df = float(errors.n[0]), float(errors.df[0])
    statistic = float(np.expm1(deviance / n) * np.exp(higher_deviance / n) * residual_df / df)
    return TermTest(df, statistic, float(special.fdtrc(df, residual_df, statistic)), "f", residual_df)
