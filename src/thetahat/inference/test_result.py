"""The result of a test."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from thetahat.errors import FitError
from thetahat.estimate.optimum import Optimum
from thetahat.findings import Finding
from thetahat.inference.bootstrap import USUAL_FAILURES, failures
from thetahat.inference.sequential import exceeds, stopping_point
from thetahat.numerics.arrays import Array
from thetahat.plain import plain
from thetahat.result import Result
from thetahat.tables.output import make_frame

_HOW = {"chi2": "χ²", "f": "F", "bartlett": "χ² with Bartlett's correction"}
_HOW |= {"chernoff": "half χ²", "look_elsewhere": "allowing for the search"}


@dataclass(frozen=True, repr=False)
class Test(Result):
    """A statistic, and the probability of one at least as large if `null` holds.

    `method` is "chi2", "f", "bartlett", "simulation", "chernoff" or "look_elsewhere". `df` counts the constraints, and
    is None for a test of fit. Of `reps` replicates, the `failed` ones were left out and not drawn again.
    """

    __test__ = False  # for pytest, in the modules that import it

    name: str
    null: str
    statistic: float
    df: int | None
    pvalue: float
    method: str
    findings: tuple[Finding, ...] = ()
    reps: int = 0
    failed: int = 0
    #: Internal: the library whose frame `table` gives.
    frame: str = field(default="polars", compare=False)
    #: Satterthwaite's, for the F test of a REML fit. Otherwise None.
    denominator_df: float | None = None
    #: Whether the null is on a bound, so that the estimate can leave it in one direction only.
    one_sided: bool = False
    #: Internal: the logarithm of a p-value that may underflow.
    log_pvalue: float | None = field(default=None, compare=False)
    #: If `method` is "look_elsewhere": the significance that a peak at a place known beforehand would have.
    local_sigma: float | None = None

    _exported = (
        "name",
        "null",
        "statistic",
        "df",
        "pvalue",
        "method",
        "findings",
        "reps",
        "failed",
        "sigma",
        "one_sided",
    )

    @property
    def p_value(self) -> float:
        """The same as `pvalue`."""
        return self.pvalue

    @property
    def sigma(self) -> float:
        """The significance: the normal deviate that has this p-value in one tail if `one_sided`, and else in both."""
        with np.errstate(divide="ignore"):
            return in_sigmas(np.log(self.pvalue) if self.log_pvalue is None else self.log_pvalue, self.one_sided)

    def table(self) -> Any:
        """A frame of one row, with the columns name, null, statistic, df, pvalue and method."""
        keys = ("name", "null", "statistic", "df", "pvalue", "method")
        return make_frame({key: [getattr(self, key)] for key in keys}, self.frame)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values. `denominator_df` is among them if the test has one."""
        record = super().to_dict()
        return record if self.denominator_df is None else record | {"denominator_df": plain(self.denominator_df)}

    def plot(self, *, ax: Any = None) -> Any:
        """A matplotlib figure of the p-value among the usual levels."""
        from thetahat.report.outcome_plots import plot_test

        return plot_test(self, ax)

    def _text(self) -> str:
        how = _HOW.get(self.method, self.method) + (f", {self.reps:,} replicates" if self.reps else "")
        least = self.method == "simulation" and self.pvalue * (self.reps - self.failed + 1) < 1.5
        df = "" if self.df is None else f" on {self.df} df"
        if self.denominator_df is not None:
            df = f" on {self.df} and {self.denominator_df:.4g} df"
        result = f"statistic {self.statistic:.5g}{df}, p {'<=' if least else '='} {self.pvalue:.3g} ({how})"
        sides = "one-sided" if self.one_sided else "two-sided"
        significance = f"significance {'>= ' if least else ''}{self.sigma:.2f} σ, {sides}"
        if self.local_sigma is not None:
            significance += f" (locally {self.local_sigma:.2f} σ)"
        lines = [result] if self.df is None else [result, significance]
        return "\n".join([f"{self.name} test of {self.null}", *lines, *map(str, self.findings)])


def in_sigmas(log_pvalue: float, one_sided: bool) -> float:
    """The normal deviate beyond which lies this probability. It is 0 for an effect in the wrong direction."""
    return float(np.maximum(-special.ndtri_exp(log_pvalue if one_sided else log_pvalue - np.log(2)), 0.0) + 0.0)


def doubts(*optima: Optimum) -> tuple[Finding, ...]:
    """The findings of fits that carry over to a test of them. A fit with no finite maximum cannot be tested."""
    if not all(np.isfinite(optimum.loglik) for optimum in optima):
        raise FitError("This fit has no finite maximum, so it cannot be tested. Its findings say what to change.")
    return tuple(dict.fromkeys(finding for optimum in optima for finding in optimum.findings if finding.grave))


def simulated(
    name: str,
    null: str,
    statistic: float,
    df: int | None,
    drawn: Array,
    found: tuple[Finding, ...],
    most_reps: int | None = None,
) -> Test:
    """The test whose p-value is the statistic's rank among simulated ones, of which the failed are NaN.

    With `most_reps`, they were drawn until their `stopping_point`, or until there were that many.
    """
    stop = None if most_reps is None else stopping_point(statistic, most_reps, drawn)
    drawn = drawn[:stop]
    usable = drawn[~np.isnan(drawn)]
    itself = int(stop is None)  # at a stopping point, the last one drawn takes the place of the observed one
    pvalue = (itself + np.count_nonzero(exceeds(usable, statistic))) / (itself + len(usable)) if len(usable) else np.nan
    failed = len(drawn) - len(usable)
    found += failures("the statistic", failed, len(drawn), quiet=USUAL_FAILURES)
    return Test(name, null, statistic, df, float(pvalue), "simulation", found, len(drawn), failed)
