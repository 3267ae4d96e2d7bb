"""What `Fit.to_dict` gives for the groups of a batch, without the cost of a Fit for each.

The checks of adequacy screen many groups at once. Those in which they may find something are left to their own Fit.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from thetahat.estimate.adequacy.checks import may_be_inadequate
from thetahat.estimate.adequacy.error_bars import chi_squares
from thetahat.estimate.adequacy.misfit import QUADRATURE_POINTS
from thetahat.estimate.estimates import Estimates
from thetahat.fitting.batches import GroupEstimates
from thetahat.fitting.criteria import InformationCriteria
from thetahat.fitting.result import Fit
from thetahat.fitting.summary import GroupSummary, rows_by_batch
from thetahat.language.empty_cells import empty_cell_findings, has_interactions
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.plain import plain


def unremarkable_dicts(fits: Mapping[str, Fit | GroupEstimates], summary: GroupSummary) -> dict[str, dict[str, Any]]:
    """By label, for the groups that have no Fit yet and surely no finding of their own."""
    dicts: dict[str, dict[str, Any]] = {}
    for batch, row_of in rows_by_batch(fits).items():
        labels = np.array(list(row_of), dtype=object)
        labels = labels[_are_unremarkable(batch, labels.tolist())].tolist()
        rows = np.array([row_of[label] for label in labels], dtype=np.intp)
        dicts.update(zip(labels, _dicts(batch, labels, summary, rows), strict=True))
    return dicts


def _are_unremarkable(batch: GroupEstimates, labels: list[str]) -> Mask:
    likelihood, groups = batch.estimates.likelihood, batch.groups
    table = groups.pooled.table
    unremarkable = np.zeros(len(labels), dtype=bool)
    if likelihood.model.series is not None or table.findings(groups.pooled.levels) != table.findings():
        return unremarkable  # each group has its own notes on gaps, or its own share of the labels that look alike
    numbers = np.array([groups.numbers[label] for label in labels])
    theta = batch.estimates.theta[[batch.members[label] for label in labels]]
    for size in np.unique(groups.sizes[numbers]).tolist():
        alike = np.flatnonzero(groups.sizes[numbers] == size)
        for some in chunks(len(alike), size * QUADRATURE_POINTS):
            at = alike[some]
            estimates = Estimates(likelihood.on(groups.stack(numbers[at])), theta[at], np.arange(len(at)))
            unremarkable[at] = ~may_be_inadequate(estimates)
    if has_interactions(likelihood.model):
        unremarkable &= [not empty_cell_findings(likelihood.model, groups.dataset(group)) for group in numbers]
    return unremarkable


def _dicts(batch: GroupEstimates, labels: list[str], summary: GroupSummary, rows: Index) -> Iterator[dict[str, Any]]:
    """The first group's own, and then the same with each other group's numbers. `rows` are theirs in the summary."""
    if not labels:
        return
    first = batch.fit(labels[0]).to_dict(intervals=False)
    estimates = batch.estimates[np.array([batch.members[label] for label in labels])]
    names, free = list(first["estimate"]), estimates.likelihood.free
    values = _listed(np.column_stack([summary.estimate[name][rows] for name in names]))
    errors = _listed(np.column_stack([summary.se[name][rows] for name in names]))
    covariances = _listed(estimates.parameter_covariance()[:, free][..., free])
    logliks, counts, k = summary.loglik[rows].tolist(), summary.n[rows].tolist(), int(free.sum())
    criteria = _listed(np.array([InformationCriteria.of(x, k, n) for x, n in zip(logliks, counts, strict=True)]))
    dropped = batch.groups.dropped[[batch.groups.numbers[label] for label in labels]].tolist()
    #: Each group gets its own copy of these, which a caller may change.
    containers = [key for key, value in first.items() if isinstance(value, list | dict)]
    shared = [key for key in containers if key not in ("estimate", "se", "cov", "chi_square")]
    for i, chi_square in enumerate(chi_squares(estimates)):
        own = first | {key: plain(first[key]) if key == "findings" else first[key].copy() for key in shared}
        own.update(zip(InformationCriteria._fields, criteria[i], strict=True))
        yield own | {
            "estimate": dict(zip(names, values[i], strict=True)),
            "se": dict(zip(names, errors[i], strict=True)),
            "cov": covariances[i],
            "loglik": logliks[i],
            "chi_square": chi_square and chi_square.to_dict(),
            "n": counts[i],
            "dropped": dropped[i],
        }


def _listed(array: Array) -> Any:
    """As `plain`, which has nothing to replace in finite numbers."""
    return array.tolist() if np.isfinite(array).all() else plain(array)
