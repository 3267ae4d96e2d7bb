"""Information and designs as plain text."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from thetahat.errors import listing
from thetahat.report.text import (
    counted,
    findings_text,
    grid,
    model_lines,
    not_shown,
    number,
    paragraphs,
    printable,
    standard_error,
)

if TYPE_CHECKING:
    from thetahat.studies.design import Design
    from thetahat.studies.information import Information

_WIDEST_MATRIX, _MOST_LINES, _MOST_COLUMNS = 7, 30, 8


def information_text(info: Information) -> str:
    """The bounds, and the matrix if it is small."""
    head = f"Expected Fisher information of {counted(info.n, 'row')}"
    if info.simulation_error:
        head += f", simulated to within about {100 * info.simulation_error:.2g} %"
    table = [["", "value", "least variance", "least std. error"]]
    table += [
        [name, number(value), standard_error(info.se[name] ** 2), standard_error(info.se[name])]
        for name, value in info.at.items()
    ]
    matrix = []
    if len(info.names) <= _WIDEST_MATRIX:
        rows = [[name, *map(number, row)] for name, row in zip(info.names, info.matrix.tolist(), strict=True)]
        matrix = grid([["", *info.names], *rows])
    bounds = ["Cramér-Rao bounds", "", *grid(table)]
    return paragraphs(model_lines(info.model), [head], matrix, bounds, findings_text(info.findings))


def targets_text(bounds: Mapping[str, float], sizes: Mapping[str, int], se: float | None) -> str:
    """Further targets' bounds, and the rows that each needs for the standard error `se`."""
    table = [["target", "least variance", "least std. error", *([] if se is None else [f"rows for {se:g}"])]]
    for name, bound in bounds.items():
        size = [f"{sizes[name]:,}"] if sizes else []
        table.append([name, standard_error(bound), standard_error(math.sqrt(bound)), *size])
    return printable("\n".join(["", "", *grid(table)])) if bounds else ""


def aim(design: Design) -> str:
    """What a design makes small, in words."""
    if design.targets:
        what = "summed variance" if len(design.targets) > 1 else "variance"
        return f"the {what} of {listing(design.targets)}"
    return "the generalised variance (D-optimal)" if design.criterion == "D" else "the summed variance (A-optimal)"


def design_text(design: Design) -> str:
    """The chosen candidates with their numbers of runs, and the standard errors before and after."""
    counts, names = Counter(design.indices), design.covariates[:_MOST_COLUMNS]
    columns = [design.cells(name) for name in names]
    table = [["index", *names, "runs"]]
    for index, runs in list(counts.items())[:_MOST_LINES]:
        cells = (f"{x[index]:.10g}" if isinstance(x[index], float) else str(x[index]) for x in columns)
        table.append([str(index), *cells, str(runs)])
    chosen = grid(table, 0) + not_shown(len(counts), _MOST_LINES)
    errors = [["std. error", "before", "after"]]
    for name, after in design.se.items():
        errors.append([name, standard_error(design.se_before[name]), standard_error(after)])
    head = f"{counted(design.runs, 'run')} among {len(design.gains):,} candidates, to shrink {aim(design)}"
    foot = findings_text(design.findings)
    if math.isfinite(design.efficiency):
        foot.insert(0, f"An even spread over the candidates would leave {design.efficiency:,.2f} times this variance.")
    return paragraphs(model_lines(design.model), [head], chosen, grid(errors), foot)
