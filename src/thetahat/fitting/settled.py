"""Groups that a batch settled. Their figures are worked out together, and a Fit is made only when it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.estimate.diagnosis.batches import PlainPeaks
from thetahat.findings import Finding
from thetahat.fitting.groups import Groups
from thetahat.fitting.result import Fit
from thetahat.numerics.arrays import Array, Index


@dataclass(frozen=True, eq=False)
class Settled:
    """Plain peaks, and the group of each."""

    peaks: PlainPeaks
    members: Index
    groups: Groups
    seed: int

    def fit(self, peak: int) -> Fit:
        """One group's Fit."""
        dataset = self.groups.dataset(int(self.members[peak]))
        return Fit(self.peaks.optimum(peak, dataset.rows), dataset, self.seed)


#: A group's Fit, or its place in a batch.
Outcome = Fit | tuple[Settled, int]


class Figures:
    """What a table shows of many fits, in columns. A group that lacks a parameter has NaN for it."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self.n, self.loglik = np.zeros(len(outcomes), dtype=int), np.zeros(len(outcomes))
        self.estimate: dict[str, Array] = {}
        self.se: dict[str, Array] = {}
        #: Those about each optimum.
        self.findings: list[tuple[Finding, ...]] = [()] * len(outcomes)
        batches: dict[Settled, dict[int, int]] = {}
        for row, outcome in enumerate(outcomes):
            if not isinstance(outcome, Fit):
                batches.setdefault(outcome[0], {})[row] = outcome[1]
        for settled, peaks in batches.items():  # first, as they have all the parameters in the model's order
            self._add_batch(np.array(list(peaks)), settled, np.array(list(peaks.values())))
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

    def _add_batch(self, rows: Index, settled: Settled, peaks: Index) -> None:
        plain, likelihood = settled.peaks, settled.peaks.likelihood
        self.n[rows], self.loglik[rows] = settled.groups.counts[settled.members[peaks]], plain.loglik[peaks]
        for name, estimates, errors in zip(likelihood.transform.labels, *plain.parameters(), strict=True):
            self._add(rows, name, estimates[peaks], errors[peaks])
        for name, value in likelihood.model.fixed.items():
            self._add(rows, name, value, 0.0)
        derived, derived_errors = plain.derived()
        for name, estimates, errors in zip(likelihood.model.derived, derived, derived_errors, strict=True):
            self._add(rows, name, estimates[peaks], errors[peaks])
        for at in np.flatnonzero(~(derived_errors[:, peaks] > 0).all(axis=0)):  # a flat target needs a closer look
            self._add_fit(int(rows[at]), settled.fit(int(peaks[at])))
