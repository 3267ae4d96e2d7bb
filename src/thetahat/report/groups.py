"""The fits of many groups, as text and as a plot."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import listing
from thetahat.findings import all_clear
from thetahat.report.text import grid, model_lines, number, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from thetahat.fitting.each import Fits

_MOST_GROUPS, _MOST_NAMES, _MOST_MESSAGES = 400, 12, 10


def groups_text(fits: Fits) -> str:
    """A line per group, and then what is wrong with the doubtful ones."""
    summary, first = fits.summary, next(iter(fits.values()))
    names = list(summary.estimate)[:_MOST_NAMES]
    table = [["/".join(fits.by), "n", *names, "findings"]]
    for row, label in enumerate(list(fits)[:_MOST_GROUPS]):
        pairs = [(summary.estimate[name][row], summary.se[name][row]) for name in names]
        cells = [number(value, error) + (f" ± {error:.2g}" if error > 0 else "") for value, error in pairs]
        kinds = ", ".join(finding.kind.upper() if finding.grave else finding.kind for finding in summary.findings[row])
        table.append([label, str(summary.n[row]), *cells, kinds])
    lines = [
        *model_lines(first.model),
        "",
        f"columns:     {listing(first.columns)} ({len(fits):,} groups)",
        "",
        *grid(table),
    ]
    if len(fits) > _MOST_GROUPS:
        lines.append(f"... and {len(fits) - _MOST_GROUPS:,} more groups, which the table and the JSON hold.")
    if fits.unlabelled:
        lines.append(f"{fits.unlabelled:,} rows have no label and were left out.")
    lines += [*fits.notes, *map(str, fits.data_findings)]
    grave = [finding for finding in fits.findings if finding.grave]
    counts = Counter(finding.kind for finding in grave)
    verdict = (
        f"Grave findings: {listing(f'{count} {kind}' for kind, count in counts.items())}."
        if grave
        else "No grave findings."
    )
    lines += ["", f"Estimate ± standard error. {verdict}", *(finding.message for finding in grave[:_MOST_MESSAGES])]
    return printable("\n".join(lines))


def plot_groups(fits: Fits) -> Figure:
    """A panel per estimate. A group with a grave finding is a mark on the axis, not a value."""
    from thetahat.report import canvas
    from thetahat.report.plot_numbers import record

    summary = fits.summary
    names = list(summary.estimate)[:_MOST_NAMES]
    order = np.array(fits.drawing_order or range(len(fits)))
    sound = np.array([all_clear(own) for own in summary.findings])[order]
    labels = list(fits)
    figure, panels = canvas.panels(len(names), columns=2, width=5.0, height=2.8)
    for name, axes in zip(names, panels, strict=True):
        values, errors = summary.estimate[name][order], summary.se[name][order]
        at, lost = np.flatnonzero(sound & np.isfinite(values)), np.flatnonzero(~sound)
        bars = axes.vlines(at, (values - 2 * errors)[at], (values + 2 * errors)[at], color=canvas.MODEL, alpha=0.5)
        record(bars, "± 2 standard errors")
        canvas.dots(axes, at, values[at], canvas.MODEL, "estimate")
        alarm = canvas.legible(axes, canvas.ALARM)
        axes.plot(
            lost,
            np.full(len(lost), 0.03),
            "x",
            color=alarm,
            transform=axes.get_xaxis_transform(),
            label="grave finding",
        )
        canvas.categories(axes.xaxis, [labels[at] for at in order])
        canvas.label(axes, "/".join(fits.by), name)
    canvas.heading(figure, "Estimates ± 2 standard errors" + ("" if sound.all() else " (×: a grave finding)"))
    return figure
