"""The estimates of many groups in columns, without the cost of a Fit for each."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.findings import Finding
from thetahat.fitting.batches import GroupEstimates
from thetahat.fitting.result import Fit
from thetahat.numerics.arrays import Array, Index


def rows_by_batch(fits: Mapping[str, Fit | GroupEstimates]) -> dict[GroupEstimates, dict[str, int]]:
    """For each batch: the labels of its groups that have no Fit yet, and their positions among all the groups."""
    rows_of: dict[GroupEstimates, dict[str, int]] = {}
    for row, (label, found) in enumerate(fits.items()):
        if isinstance(found, GroupEstimates):
            rows_of.setdefault(found, {})[label] = row
    return rows_of


class GroupSummary:
    """A row for each group. One that lacks a parameter has NaN for it."""

    def __init__(self, fits: Mapping[str, Fit | GroupEstimates]) -> None:
        self.n = np.zeros(len(fits), dtype=int)
        self.loglik = np.zeros(len(fits))
        self.estimate: dict[str, Array] = {}
        self.se: dict[str, Array] = {}
        #: Those about each optimum.
        self.findings: list[tuple[Finding, ...]] = [()] * len(fits)
        for batch, rows in rows_by_batch(fits).items():  # first, as they have all the parameters in the model's order
            self._add_batch(batch, rows)
        for row, found in enumerate(fits.values()):
            if not isinstance(found, GroupEstimates):
                self._add_fit(row, found)

    def _add(self, rows: Index | int, name: str, estimate: Array | float, se: Array | float) -> None:
        if name not in self.estimate:
            self.estimate[name], self.se[name] = np.full((2, len(self.n)), np.nan)
        self.estimate[name][rows] = estimate
        self.se[name][rows] = se

    def _add_fit(self, row: int, fit: Fit) -> None:
        self.n[row] = fit.n
        self.loglik[row] = fit.loglik
        self.findings[row] = fit.optimum.findings
        for name, estimate in fit.estimate.items():
            self._add(row, name, estimate, fit.se[name])

    def _add_batch(self, batch: GroupEstimates, row_of: Mapping[str, int]) -> None:
        estimates, model = batch.estimates, batch.estimates.likelihood.model
        labels, rows = list(row_of), np.array(list(row_of.values()))
        members = np.array([batch.members[label] for label in labels])
        self.n[rows] = batch.groups.counts[[batch.groups.numbers[label] for label in labels]]
        self.loglik[rows] = estimates.loglik[members]
        values, errors = estimates.parameters()
        for k, name in enumerate(estimates.likelihood.transform.labels):
            self._add(rows, name, values[members, k], errors[members, k])
        for name, value in model.fixed.items():
            self._add(rows, name, value, 0.0)
        derived = list(model.derived.values())
        values, errors = estimates.values(derived)[members], estimates.errors(derived)[members]
        for k, name in enumerate(model.derived):
            self._add(rows, name, values[:, k], errors[:, k])
        for at in np.flatnonzero(~(errors > 0).all(axis=1)):  # the delta method fails where a gradient is 0
            self._add_fit(int(rows[at]), batch.fit(labels[at]))
