"""Estimates without a model as plain text: statistics, distribution functions, densities and classifiers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.errors import listing
from thetahat.report.text import (
    findings_text,
    grid,
    not_shown,
    number,
    paragraphs,
    printable,
    rows_used,
)

if TYPE_CHECKING:
    from thetahat.studies.ecdf import ECDF
    from thetahat.studies.functional import Functional

METHOD_NAMES = {"bca": "BCa", "percentile": "percentile", "basic": "basic"}
_MOST_LINES = 40


def _tails(level: float) -> list[str]:
    return [f"{50 * (1 + side * level):.6g} %" for side in (-1, 1)]


def _table(rows: list[list[str]], left: int = 1) -> list[str]:
    lines = grid([[printable(cell).replace("\n", " ") for cell in row] for row in rows[: _MOST_LINES + 1]], left)
    return lines + not_shown(len(rows) - 1, _MOST_LINES, hint="")


def functional_text(result: Functional) -> str:
    """A statistic with its bootstrap errors."""
    table = [["", "estimate", "bias", "std. error", *_tails(result.level)]]
    figures = map(np.ravel, (result.estimate, result.bias, result.se, result.low, result.high))
    for name, estimate, bias, se, low, high in zip(result.names, *figures, strict=True):
        table.append([name, number(estimate, se), f"{bias:.2g}", f"{se:.4g}", number(low, se), number(high, se)])
    head = f"{result.name} of {listing(result.columns)} ({rows_used(result.n, result.dropped)})"
    foot = f"Plug-in estimate, {METHOD_NAMES[result.method]} interval from {len(result.replicates):,} resamples"
    return paragraphs([head], _table(table), [foot], findings_text(result.findings))


def ecdf_text(result: ECDF) -> str:
    """A few steps of an empirical distribution function."""
    values = np.unique(result.quantile([0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]))
    gap = float(np.diff(values).min(initial=np.inf))
    steps = zip(values, result(values), *result.band(values), strict=True)
    table = [[number(value, gap / 10), *(f"{share:.4f}" for share in shares)] for value, *shares in steps]
    head = f"Empirical distribution of {result.column} ({rows_used(result.n, result.dropped)})"
    foot = f"{100 * result.level:g} % simultaneous band: ±{result.margin:.3g}"
    return paragraphs(
        [head], _table([["value", "cdf", "low", "high"], *table], 0), [foot], findings_text(result.findings)
    )


def density_text(facts: Mapping[str, Any]) -> str:
    """A column's kernel density, at some of its quantiles."""
    width, (low, high) = facts["bandwidth"], facts["bounds"]
    head = [
        f"Density of {facts['column']} ({rows_used(facts['n'], facts['dropped'])})",
        f"bandwidth:  {width:.4g} ({facts['rule']})",
        *([f"bounds:     {number(low)} to {number(high)}"] if np.isfinite([low, high]).any() else []),
        f"mode:       {number(facts['mode'], width / 10)}",
        *([f"binning:    changes the density by under {facts['binning_error']:.1g}"] if facts["binning_error"] else []),
    ]
    table = [["share below", "value", "density", *_tails(facts["level"])]]
    for share, value, *heights in zip(*facts["quantiles"].values(), strict=True):
        table.append([f"{100 * share:g} %", number(value, width / 10), *(f"{height:.4g}" for height in heights)])
    return paragraphs(head, _table(table, 0), findings_text(facts["findings"]))


def classifier_text(facts: Mapping[str, Any]) -> str:
    """A classifier's columns, and how it did on rows that it had not seen."""
    kinds: dict[str, list[str]] = {}
    for name, kind in facts["families"].items():
        kinds.setdefault(kind, []).append(name)
    head = [f"Naive Bayes for {facts['target']} ({rows_used(facts['n'], facts['dropped'])})"]
    head += _table([[f"{kind}:", listing(names)] for kind, names in kinds.items()], 2)
    scores = [[f"{facts['folds']}-fold cross-validation", "estimate", "std. error", "without the columns"]]
    for name, key in (("accuracy", "accuracy"), ("log-loss", "log_loss")):
        scores.append([name, *(f"{facts[form.format(key)]:.4f}" for form in ("{}", "{}_se", "baseline_{}"))])
    classes = [["class", "rows", "recall", "most often taken for"]]
    by_class = zip(facts["classes"], facts["class_count"], facts["confusion"], strict=True)
    for k, (name, count, row) in enumerate(by_class):
        wrong = np.where(np.arange(len(row)) == k, 0, row)
        rival = f"{facts['classes'][wrong.argmax()]} ({wrong.max():,.0f})" if wrong.any() else "-"
        classes.append([name, f"{count:,.0f}", f"{row[k] / row.sum():.3f}" if row.any() else "-", rival])
    return paragraphs(head, _table(scores), _table(classes), findings_text(facts["findings"]))
