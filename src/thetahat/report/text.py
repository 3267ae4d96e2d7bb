"""Results as plain text, for a terminal or a notebook."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from thetahat.errors import listing
from thetahat.findings import Finding

if TYPE_CHECKING:
    from thetahat.fitting.result import Fit

WIDTH = 100
#: A fit with many levels prints only the first few coefficients of any parameter or term that has more than this.
_MOST_LEVELS, _FIRST_LEVELS = 50, 5


def printable(text: str) -> str:
    """Users' text with control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " if c.isspace() else repr(c)[1:-1] for c in text)


def _exponent(value: float) -> int:
    """The power of ten of the leading digit."""
    return math.floor(math.log10(abs(value)))


def number(value: float, error: float = math.nan) -> str:
    """A value to five significant digits, or as many more as reach the second digit of its error. NaN is a dash."""
    if math.isnan(value):
        return "-"
    digits = 7 if 1e5 <= abs(value) < 1e7 else 5
    if math.isfinite(value) and value != 0 and 0 < error < math.inf:
        digits = max(digits, min(15, _exponent(value) - _exponent(error) + 2))
    return f"{value:.{digits}g}"


def rounded(value: float, error: float, *, brackets: bool = False) -> str:
    """A simulated value, down to the third digit of its error.

    With `brackets` it ends at the second, and the error follows: 0.0312(14) is 0.0312 ± 0.0014.
    """
    negligible = 1e-7 * abs(value) if brackets else 0
    if not (math.isfinite(value) and negligible < error < math.inf):
        return "-" if math.isnan(value) else f"{value:.{4 if brackets else 5}g}"
    decimals = (1 if brackets else 2) - _exponent(error)
    if brackets:
        power = 0 if 0 <= decimals <= 7 else _exponent(max(abs(value), error))
        text = f"{value / 10.0**power:.{power + decimals}f}({round(error / 10.0**-decimals)})"
        return f"{text}e{power:+03d}" if power else text
    if -4 <= decimals <= 7 and abs(value) < 1e12:
        return f"{value:.{max(decimals, 0)}f}"
    return f"{value:.{min(max(decimals + _exponent(value or error), 1), 15)}e}"


def counted(n: float, noun: str) -> str:
    """A count and its noun: 1 row, 2 rows."""
    return f"{n:,.0f} {noun}" if n == 1 else f"{n:,.0f} {noun}s"


def paragraphs(*blocks: Sequence[str]) -> str:
    """A printed result, from blocks of lines. A blank line parts them, and empty blocks are left out."""
    return printable("\n\n".join("\n".join(lines) for lines in blocks if lines))


def not_shown(count: int, most: int, hint: str = ": see .table()") -> list[str]:
    """The last line of a table that is cut to `most` of its `count` rows, if it is."""
    return [f"and {count - most:,} more{hint}"] if count > most else []


def grid(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Aligned lines. The first `left` columns are set flush left, the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = (
        [cell.ljust(w) if i < left else cell.rjust(w) for i, (cell, w) in enumerate(zip(row, widths, strict=True))]
        for row in rows
    )
    return ["   ".join(row).rstrip() for row in cells]


def standard_error(value: float) -> str:
    """To four significant digits. NaN is a dash."""
    return "-" if math.isnan(value) else f"{value:.4g}"


def pvalue_text(value: float) -> str:
    """To three significant digits, or two below 0.001. NaN is a dash."""
    if math.isnan(value):
        return "-"
    return "<1e-16" if value < 1e-16 else f"{value:.{3 if value >= 1e-3 else 2}g}"


def wrapped(text: str) -> str:
    """A paragraph with a hanging indent."""
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def model_lines(model: str) -> list[str]:
    """A model text without the indentation of the code that held it."""
    return [line.strip() for line in model.strip().splitlines()]


def model_title(model: str) -> str:
    """A model text on one line, without its comments."""
    return "; ".join(filter(None, (line.split("#")[0].strip() for line in model.splitlines())))


def rows_used(n: float, dropped: int) -> str:
    """How many rows count, and how many were left out."""
    return counted(n, "row") + (f", {dropped:,} more dropped for empty cells" if dropped else "")


def facts_text(facts: Iterable[tuple[str, str]]) -> list[str]:
    """Short named values, one a line."""
    return [f"{name + ':':13}{text}" for name, text in facts]


def findings_text(findings: Iterable[Finding]) -> list[str]:
    """One paragraph per finding."""
    return [wrapped(f"GRAVE {finding}" if finding.grave else str(finding)) for finding in findings] or ["No findings."]


def fit_facts(fit: Fit) -> list[tuple[str, str]]:
    """Which names are what, and how any latents were integrated out."""
    model = fit.optimum.likelihood.model
    facts = [
        ("columns", f"{listing(fit.columns)} ({rows_used(fit.n, fit.dropped)})"),
        ("parameters", listing(fit.names) or "none"),
    ]
    if model.latents:
        parts = {name: "basis functions" if name in model.smooth_latents else "levels" for name in model.latents}
        sizes = listing(f"{name} ({latent.size:,} {parts[name]})" for name, latent in model.latents.items())
        how = {"exact": "exactly", "quadrature": "by quadrature", "laplace": "by Laplace's method"}
        facts.append(("latents", f"{sizes}, integrated out {how[fit.method.partition('(')[2][:-1]]}"))
    if fit.starts and fit.starts.reached < fit.starts.tried:
        facts.append(("search", f"{fit.starts.reached} of {fit.starts.tried} independent starts reached this optimum"))
    return facts + [("note", note) for note in fit.notes]


def _levels_left_out(fit: Fit) -> list[list[str]]:
    """The names of the rows that are not printed, for each parameter or term that is cut short."""
    likelihood = fit.optimum.likelihood
    if likelihood.blocks is None:
        return []
    runs = []
    for name, unknown in likelihood.model.parameters.items():
        labels, predictor = unknown.labels, likelihood.model.predictors.get(name)
        runs += [[labels[at] for at in term.positions] for term in predictor.terms] if predictor else [labels]
    return [run[_FIRST_LEVELS:] for run in runs if len(run) > _MOST_LEVELS]


def estimate_rows(fit: Fit) -> list[list[str]]:
    """The table of estimates, with its header."""
    rows = [["", "estimate", "std. error", "2.5 %", "97.5 %"]]
    runs = _levels_left_out(fit)
    counts, left_out = {run[0]: len(run) for run in runs}, set(chain.from_iterable(runs))
    for name, value in fit.estimate.items():
        if name in counts:
            rows.append([f"and {counts[name]:,} more", "", "", "", ""])
        elif name in left_out:
            continue
        elif name in fit.intervals:
            error = fit.se[name]
            ends = [number(end, error) for end in fit.intervals[name]]
            rows.append([name, number(value, error), standard_error(error), *ends])
        else:
            rows.append([name, number(value), "fixed", "", ""])
    if fit.pvalues:
        cells = ["p", *(pvalue_text(fit.pvalues[name]) if name in fit.pvalues else "" for name, *_ in rows[1:])]
        rows = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    return rows


def estimate_blocks(fit: Fit) -> list[list[str]]:
    """The lines of that table. The spreads and correlations of a formula's group terms are a block of their own."""
    model = fit.optimum.likelihood.model
    matrices = [f"{name}.{part}" for name, each in model.predictors.items() if each.groups for part in ("sd", "cor")]
    header, *rows = estimate_rows(fit)
    grouped = [row for row in rows if row[0].partition("[")[0] in matrices]
    others = [header, *(row for row in rows if row[0].partition("[")[0] not in matrices)]
    if not grouped:
        return [grid(others)]
    lines = grid([*others, ["Group terms", *header[1:5], *[""] * len(header[5:])], *grouped])
    return [lines[: len(others)], lines[len(others) :]]


def pvalue_remarks(fit: Fit) -> list[str]:
    """Which tests gave the p-values of a regression."""
    method = fit.coefficient_tests.method
    return [f"The p-values are from {method} tests."] if method else []


def fit_method(fit: Fit) -> str:
    """How the estimates and their intervals were found."""
    estimator = "Maximum likelihood" if fit.method.startswith("ml") else "Maximum a posteriori"
    if fit.optimum.likelihood.is_restricted:
        return _restricted_method(fit)
    methods = dict.fromkeys(interval.method for interval in fit.intervals.values())
    if "wald" in methods:
        return f"{estimator}, Wald intervals, to save time: fit.interval(name) gives better ones."
    if not methods:
        return estimator
    text = f"{estimator}, {' and '.join(methods)} intervals"
    return f"{text}, to save time: fit.interval(name) may give better ones." if _saved_time(fit) else text


def _restricted_method(fit: Fit) -> str:
    text = "Restricted maximum likelihood (REML), Satterthwaite's t intervals for the fixed effects"
    others = {interval.method for interval in fit.intervals.values() if not interval.detail}
    if "wald" in others:
        return f"{text} and Wald intervals for the rest, to save time: fit.interval(name) gives better ones."
    return f"{text} and profile intervals for the rest" if others else text


def _saved_time(fit: Fit) -> bool:
    """Whether an interval that calls for calibration has none, or rests on fewer replicates than usual."""
    from thetahat.estimate.estimates import Estimates
    from thetahat.estimate.status import Status
    from thetahat.inference.bootstrap import REPS
    from thetahat.inference.calibration import SMALL_SAMPLE, rows_per_parameter

    optimum, shown = fit.optimum, fit.intervals.values()
    if not fit.ok or not optimum.likelihood.has_all_rows:
        return False
    if any(0 < interval.reps < REPS for interval in shown):
        return True
    if optimum.has(Status.NONREGULAR):
        return any(not interval.reps for interval in shown)
    if optimum.likelihood.has_prior or not any(each.method == "profile" and each.low != each.high for each in shown):
        return False
    return bool(rows_per_parameter(Estimates.of(optimum))[0] < SMALL_SAMPLE)


def interval_remarks(fit: Fit) -> list[str]:
    """What the printed intervals met that the fit did not. A missing Wald interval is explained by `fit_method`."""
    met = (finding for each in fit.intervals.values() if each.method != "wald" for finding in each.findings)
    return [f"Of the intervals: {finding.message}" for finding in dict.fromkeys(met) if finding not in fit.findings]


def chi_square_text(fit: Fit) -> list[str]:
    """The test of a fit with known errors, if there is one."""
    return [] if fit.chi_square is None else [f"{fit.chi_square}, p = {fit.chi_square.pvalue:.2g}"]


def fit_text(fit: Fit) -> str:
    """A fit as it is printed."""
    foot = ["fit.table() has all the levels."] if _levels_left_out(fit) else []
    foot += [wrapped(fit_method(fit)), *pvalue_remarks(fit), *map(wrapped, interval_remarks(fit))]
    foot += [f"log-likelihood {fit.loglik:.3f}   AIC {fit.aic:.2f}   BIC {fit.bic:.2f}", *chi_square_text(fit)]
    foot += findings_text(fit.findings)
    return paragraphs(model_lines(fit.model), facts_text(fit_facts(fit)), *estimate_blocks(fit), foot)
