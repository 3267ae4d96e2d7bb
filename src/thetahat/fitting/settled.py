"""Groups that a batch settled. Their figures are worked out together, and a Fit is made only when it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.estimate.estimates import Estimates
from thetahat.findings import Finding
from thetahat.fitting.groups import Groups
from thetahat.fitting.result import Fit
from thetahat.numerics.arrays import Array, Index


@dataclass(frozen=True, eq=False)
class GroupBatch:
    """Estimates, and the group of each member."""

    estimates: Estimates
    members: Index
    groups: Groups
    seed: int

    def fit(self, member: int) -> Fit:
        """One group's Fit."""
        dataset = self.groups.dataset(int(self.members[member]))
        return Fit(self.estimates.optimum(member, dataset.rows), dataset, self.seed)


#: A group's Fit, or its place in a batch.
Outcome = Fit | tuple[GroupBatch, int]


class Figures:
    """What a table shows of many fits, in columns. A group that lacks a parameter has NaN for it."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self.n, self.loglik = np.zeros(len(outcomes), dtype=int), np.zeros(len(outcomes))
        self.estimate: dict[str, Array] = {}
        self.se: dict[str, Array] = {}
        #: Those about each optimum.
        self.findings: list[tuple[Finding, ...]] = [()] * len(outcomes)
        batches: dict[GroupBatch, dict[int, int]] = {}
        for row, outcome in enumerate(outcomes):
            if not isinstance(outcome, Fit):
                batches.setdefault(outcome[0], {})[row] = outcome[1]
        for batch, members in batches.items():  # first, as they have all the parameters in the model's order
            self._add_batch(np.array(list(members)), batch, np.array(list(members.values())))
        for row, outcome in enumerate(outcomes):
            if isinstance(outcome, Fit):
                self._add_fit(row, outcome)

    def _add(self, rows: Index | int, name: str, estimate: Array | float, se: Array | float) -> None:
        if name not in self.estimate:
            self.estimate[name], self.se[name] = np.full((2, len(self.n)), np.nan)
        self.estimate[name][rows], self.se[name][rows] = estimate, se

    def _add_fit(self, row: int, fit: Fit) -> None:
        self.n[row], self.loglik[row], self.findings[row] = fit.n, fit.loglik, fit.optimum.findings
        for name, estimate in fit.estimate.items():
            self._add(row, name, estimate, fit.se[name])

    def _add_batch(self, rows: Index, batch: GroupBatch, members: Index) -> None:
        estimates, model = batch.estimates, batch.estimates.likelihood.model
        self.n[rows], self.loglik[rows] = batch.groups.counts[batch.members[members]], estimates.loglik[members]
        values, errors = (x[members] for x in estimates.parameters())
        for k, name in enumerate(estimates.likelihood.transform.labels):
            self._add(rows, name, values[:, k], errors[:, k])
        for name, value in model.fixed.items():
            self._add(rows, name, value, 0.0)
        derived = list(model.derived.values())
        values, errors = estimates.values(derived)[members], estimates.errors(derived)[members]
        for k, name in enumerate(model.derived):
            self._add(rows, name, values[:, k], errors[:, k])
        for at in np.flatnonzero(~(errors > 0).all(axis=1)):  # a flat target needs a closer look
            self._add_fit(int(rows[at]), batch.fit(int(members[at])))
