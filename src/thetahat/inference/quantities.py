"""A table of quantities that derive from a fit, and the ratios of a regression as one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from thetahat.findings import Finding
from thetahat.inference.intervals import Interval
from thetahat.result import Result
from thetahat.tables.output import make_frame


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Quantities(Result):
    """Each of `estimate`, `se`, `intervals` and `pvalue` maps a name to its value. `pvalue` may be empty."""

    title: str
    se: dict[str, float]
    intervals: dict[str, Interval]
    pvalue: dict[str, float] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    #: Internal: the library whose frame `table` gives.
    frame: str = "polars"

    _exported = ("title", "estimate", "se", "intervals", "pvalue", "findings")

    @property
    def estimate(self) -> dict[str, float]:
        """Name -> value."""
        return {name: interval.estimate for name, interval in self.intervals.items()}

    def table(self) -> Any:
        """A frame with the columns name, estimate, se, low and high, and pvalue if there are tests."""
        low, high = np.array([tuple(interval) for interval in self.intervals.values()]).T.tolist()
        columns = {"estimate": self.estimate.values(), "se": self.se.values(), "low": low, "high": high}
        if self.pvalue:
            columns["pvalue"] = self.pvalue.values()
        numbers = {key: np.fromiter(values, float) for key, values in columns.items()}
        return make_frame({"name": list(self.intervals), **numbers}, self.frame)

    def _text(self) -> str:
        from thetahat.report.regression_text import quantities_text

        return quantities_text(self)


@np.errstate(all="ignore")
def ratios(
    intervals: Mapping[str, Interval], se: Mapping[str, float], pvalues: Mapping[str, float], frame: str
) -> Quantities:
    """The exponentials of the coefficients that have these intervals."""
    found = {}
    for name, interval in intervals.items():
        estimate, low, high = np.exp([interval.estimate, *interval]).tolist()
        found[name] = replace(interval, target=f"exp({name})", estimate=estimate, low=low, high=high, frame=frame)
    return Quantities(
        title="exp of each coefficient: an odds ratio under a logit link, and a rate ratio under a log link",
        se={name: interval.estimate * se[name] for name, interval in found.items()},
        intervals=found,
        pvalue=dict(pvalues),
        findings=tuple(dict.fromkeys(finding for interval in found.values() for finding in interval.findings)),
        frame=frame,
    )
