"""Tables of tests, means and ratios as plain text."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from thetahat.report.text import findings_text, grid, not_shown, number, paragraphs, pvalue_text, standard_error

if TYPE_CHECKING:
    from thetahat.inference.anova import Anova
    from thetahat.inference.quantities import Quantities

_MOST_ROWS = 60
_TESTS = {"f": "F", "chi2": "likelihood ratio, χ²", "bartlett": "likelihood ratio, χ² with Bartlett's correction"}


def anova_text(anova: Anova) -> str:
    """A table of type II tests as it is printed."""
    rows = [["", "df", "statistic", "p"]]
    tests = ["test"]
    for term, df in anova.df.items():
        rows.append([term, str(df), number(anova.statistic[term]), pvalue_text(anova.pvalue[term])])
        denominator = anova.denominator_df[term]
        test = _TESTS.get(anova.method[term], "none")
        tests.append(test if math.isnan(denominator) else f"{test}({df}, {round(denominator, 1):.10g})")
    lines = [f"{line}   {test}" for line, test in zip(grid(rows), tests, strict=True)]
    title = ["Type II tests: each term after all those that do not contain it"]
    return paragraphs(title, lines, findings_text(anova.findings) if anova.findings else [])


def quantities_text(found: Quantities) -> str:
    """Means, their differences, or ratios, as they are printed."""
    tail = 50 * (1 - next(iter(found.intervals.values())).level)
    rows = [["", "estimate", "std. error", f"{tail:g} %", f"{100 - tail:g} %", "p" if found.pvalue else ""]]
    for name, interval in list(found.intervals.items())[:_MOST_ROWS]:
        error = found.se[name]
        ends = [number(end, error) for end in interval]
        pvalue = pvalue_text(found.pvalue[name]) if found.pvalue else ""
        rows.append([name, number(interval.estimate, error), standard_error(error), *ends, pvalue])
    table = grid(rows) + not_shown(len(found.intervals), _MOST_ROWS)
    return paragraphs([found.title], table, findings_text(found.findings) if found.findings else [])
