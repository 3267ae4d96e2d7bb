"""Audits as plain text."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from thetahat.errors import listing
from thetahat.report.text import facts_text, findings_text, grid, model_lines, number, printable, wrapped

if TYPE_CHECKING:
    from thetahat.studies.audits.result import Audit, CurveAudit, Study

_MOST_LINES = 60


def with_error(value: float, error: float = math.nan) -> str:
    """A figure to the second digit of its error, which follows in brackets: 0.0312(14) is 0.0312 ± 0.0014."""
    if not math.isfinite(value):
        return number(value)
    if not (math.isfinite(error) and error > 1e-7 * abs(value)):
        return f"{value:.4g}"
    last, size = math.floor(math.log10(error)) - 1, math.floor(math.log10(max(abs(value), error)))
    digits = f"({round(error / 10.0**last)})"
    if -7 <= last <= 0:
        return f"{value:.{-last}f}{digits}"
    return f"{value / 10.0**size:.{size - last}f}{digits}e{size:+03d}"


def _cell(row: Mapping[str, Any], key: str) -> str:
    value = row[key]
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "unclear"}[value]
    if isinstance(value, float):
        return with_error(value, row.get(f"{key}_se", math.nan))
    return f"{value:,}" if isinstance(value, int) else str(value)


def _table(rows: Sequence[Mapping[str, Any]], names: str, figures: str, title: str = "") -> list[str]:
    """The columns that say something: n only if it varies, and a figure only if some row has it."""
    if not rows:
        return []
    left = [key for key in names.split() if key != "n" or len({row["n"] for row in rows}) > 1]
    keys = left + [key for key in figures.split() if any(_cell(row, key) != "-" for row in rows)]
    cells = [
        [key.replace("_", " ") for key in keys],
        *([_cell(row, key) for key in keys] for row in rows[:_MOST_LINES]),
    ]
    more = [f"and {len(rows) - _MOST_LINES:,} more: see .table()"] * (len(rows) > _MOST_LINES)
    return [*[title] * bool(title), *grid(cells, len(left)), *more, ""]


def _page(study: Study, tables: list[str]) -> str:
    facts = [("true model", "; ".join(model_lines(study.true_model)))] if study.true_model else []
    if study.truth:
        facts.append(("truth", listing(f"{name} = {number(value)}" for name, value in study.truth.items())))
    facts.append(("replicates", f"{study.reps:,} of n = {listing(map(str, study.n))}"))
    head = [*model_lines(study.model), "", *facts_text(facts)]
    foot = map(wrapped, ["In brackets: the Monte Carlo error of the last digits.", *study.notes])
    return printable("\n".join([*head, "", *tables, *foot, *findings_text(study.findings)]))


def audit_text(audit: Audit) -> str:
    """The tables of estimators, of their distributions, of intervals, and of the course with n."""
    names, course = "n estimator target", "rate consistent nonnormality_first nonnormality_last"
    misses = "coverage miss_below miss_above width failed"
    return _page(
        audit,
        _table(audit.rows, names, "bias variance mse bound efficiency failed")
        + _table(audit.rows, names, "biased_bound pull_mean pull_sd skewness kurtosis")
        + _table(audit.intervals, "n estimator interval target", misses, f"{100 * audit.level:g} % intervals")
        + _table(audit.convergence, "estimator target", course, "Across n, the root mse falls as 1/n^rate"),
    )


def curves_text(audit: CurveAudit) -> str:
    """The parts of each estimator's integrated squared error."""
    how = "integrated" if audit.curve == "density" else "averaged over the covariates"
    figures = "bias_squared variance mse noise prediction_error failed"
    table = _table(audit.rows, "n estimator", figures, f"Squared error of the {audit.curve}, {how}")
    return _page(
        audit, table + [f"The least is that of {audit.best}."] * (audit.best is not None and len(audit.rows) > 1)
    )
