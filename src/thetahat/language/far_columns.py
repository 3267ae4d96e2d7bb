"""The two places in a formula where the solver cannot centre a column that is far from 0, so that the user must."""

import math
from collections.abc import Sequence

import numpy as np

from thetahat.engine.graph import COLUMN, Expr, walk
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.findings import Finding
from thetahat.language.model import Model

#: In ranges from 0. Past this, a slope by group and its intercept are correlated to within about 1e-8 of 1, and the
#: covariance matrix keeps too few digits.
_FAR_FOR_SLOPES = 2_000
#: In ranges from 0. Past this, a polynomial's terms are close enough to a constant to be taken for one.
_FAR_FOR_CUTS = 10


def _origin(expr: Expr, rows: Rows, ranges: float) -> float | None:
    """A round number near the values, if they are more than so many of their ranges from 0."""
    values = on_rows(expr, rows)
    low, high = float(np.min(values)), float(np.max(values))
    middle = (low + high) / 2
    if not (low < high and abs(middle) > ranges * (high - low)):
        return None
    return round(middle, -math.floor(math.log10(high - low)))


def _centred(label: str, origin: float) -> str:
    return f"I({label} {'-' if origin > 0 else '+'} {abs(origin):.15g})"


def check_group_slopes(model: Model, rows: Rows) -> None:
    """Refuse a slope by group that rounding cannot tell from the group's other coefficients."""
    for predictor in model.predictors.values():
        for group in predictor.groups:
            if sum(len(other.latents) for other in predictor.groups if other.header == group.header) < 2:
                continue
            for label, multiplier in zip(group.coefficients, group.multipliers, strict=True):
                if multiplier.has_parameters or (origin := _origin(multiplier, rows, _FAR_FOR_SLOPES)) is None:
                    continue
                raise ModelError(
                    f"{label} varies by {group.label}, but its values lie close together near {origin:.15g}, so its "
                    "slope cannot be told from an intercept at 0. In the group term, measure it from a point among "
                    f"the data: write {_centred(label, origin)} for {label}."
                )


def far_column_findings(model: Model, rows: Rows, others: Sequence[Finding]) -> tuple[Finding, ...]:
    """The likely cause, if a fit has failed and a far column has only an ordered family's cuts for its intercept."""
    if not any(finding.grave and finding.kind in ("unidentified", "not_converged") for finding in others):
        return ()
    blocks = (block for each in model.predictors.values() if each.intercept_absorbed for block in each.blocks)
    columns = [node for node in walk([block.multiplier for block in blocks]) if node.op is COLUMN]
    findings = []
    for column in columns:
        if (origin := _origin(column, rows, _FAR_FOR_CUTS)) is not None:
            message = (
                f"{column.name} lies close to {origin:.15g} in every row, so rounding may confuse its coefficients "
                f"with the cuts. Write {_centred(column.name, origin)} for {column.name}."
            )
            findings.append(Finding("unidentified", (), message))
    return tuple(findings)
