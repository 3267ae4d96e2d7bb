"""Audits as plain text."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from thetahat.errors import listing
from thetahat.report.text import (
    facts_text,
    findings_text,
    grid,
    model_lines,
    not_shown,
    number,
    paragraphs,
    rounded,
    wrapped,
)

if TYPE_CHECKING:
    from thetahat.studies.audits.result import Audit, CurveAudit, Study

_MOST_LINES = 60


def _cell(row: Mapping[str, Any], key: str) -> str:
    value = row[key]
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "unclear"}[value]
    if isinstance(value, float):
        return rounded(value, row.get(f"{key}_se", math.nan), brackets=True)
    return f"{value:,}" if isinstance(value, int) else str(value)


def _table(rows: Sequence[Mapping[str, Any]], names: str, figures: str, title: str = "") -> list[str]:
    """The columns that say something: n only if it varies, and a figure only if some row has it."""
    if not rows:
        return []
    left = [key for key in names.split() if key != "n" or len({row["n"] for row in rows}) > 1]
    keys = left + [key for key in figures.split() if any(_cell(row, key) != "-" for row in rows)]
    header = [key.replace("_", " ") for key in keys]
    cells = [[_cell(row, key) for key in keys] for row in rows[:_MOST_LINES]]
    lines = grid([header, *cells], len(left)) + not_shown(len(rows), _MOST_LINES)
    return [title, *lines] if title else lines


def _study_text(study: Study, *tables: list[str], verdict: Sequence[str] = ()) -> str:
    facts = [("true model", "; ".join(model_lines(study.true_model)))] if study.true_model else []
    if study.truth:
        facts.append(("truth", listing(f"{name} = {number(value)}" for name, value in study.truth.items())))
    facts.append(("replicates", f"{study.reps:,} of n = {listing(map(str, study.n))}"))
    notes = map(wrapped, ["In brackets: the Monte Carlo error of the last digits.", *study.notes])
    foot = [*verdict, *notes, *findings_text(study.findings)]
    return paragraphs(model_lines(study.model), facts_text(facts), *tables, foot)


def audit_text(audit: Audit) -> str:
    """The tables of estimators, of their distributions, of intervals, and of the course with n."""
    names, course = "n estimator target", "rate consistent nonnormality_first nonnormality_last"
    misses = "coverage miss_below miss_above width failed"
    return _study_text(
        audit,
        _table(audit.rows, names, "bias variance mse bound efficiency failed"),
        _table(audit.rows, names, "biased_bound pull_mean pull_sd skewness kurtosis"),
        _table(audit.intervals, "n estimator interval target", misses, f"{100 * audit.level:g} % intervals"),
        _table(audit.convergence, "estimator target", course, "Across n, the root mse falls as 1/n^rate"),
    )


def curves_text(audit: CurveAudit) -> str:
    """The parts of each estimator's integrated squared error."""
    how = "integrated" if audit.curve == "density" else "averaged over the covariates"
    figures = "bias_squared variance mse noise prediction_error failed"
    table = _table(audit.rows, "n estimator", figures, f"Squared error of the {audit.curve}, {how}")
    verdict = [f"The least is that of {audit.best}."] if audit.best is not None and len(audit.rows) > 1 else []
    return _study_text(audit, table, verdict=verdict)
